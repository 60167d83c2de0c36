"""Filling, copying, converting and joining arrays."""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from ...reference import Array, Shape
from ..room import empty
from .launch import C_TYPES, WORD_OF_SIZE, DeclinedError, Program, expect, fused, launch
from .layouts import empty_in_order, memory_order, plan_views, view_of

ZERO = np.uint64(0)

program = Program("memory.cu", tuple(C_TYPES), SOURCE_TYPES=", ".join(C_TYPES.values()))


@functools.cache
def _type_number(dtype: np.dtype) -> int:
    expect(dtype.name in C_TYPES)
    return list(C_TYPES).index(dtype.name)


def word_for(dtype: np.dtype) -> np.dtype:
    expect(dtype.itemsize in WORD_OF_SIZE)
    return WORD_OF_SIZE[dtype.itemsize]


def bits_of(value: Any, dtype: np.dtype) -> np.uint64:
    if type(value) is int and value == 0:
        return ZERO
    with np.errstate(all="ignore"):
        return np.uint64(np.full((), value, dtype).view(word_for(dtype))[()])


def fill(out: Array, value: Any) -> Array:
    bits = bits_of(value, out.dtype)
    if out.size:
        grid, runs = plan_views(view_of(out), None)
        launch(program.kernel("copy_bits", word_for(out.dtype)), grid, runs, out, None, bits)
    return out


def _transfer(out: Array, x: Array) -> Array:
    grid, runs = plan_views(view_of(out), view_of(x))
    if not out.size:
        return out
    if out.dtype == x.dtype:
        launch(program.kernel("copy_bits", word_for(x.dtype)), grid, runs, out, x, ZERO)
    else:
        launch(program.kernel("convert", out.dtype), grid, runs, out, x, _type_number(x.dtype))
    return out


def copy_into(out: Array, x: Array) -> Array:
    """For use within other launchers: this never declines. The arrays must not overlap."""
    try:
        _transfer(out, x)
    except DeclinedError:
        cupy.copyto(out, x)
    return out


def contiguous(x: Array) -> Array:
    """`x` itself if it is in C order, or None."""
    return x if x is None or x.flags.c_contiguous else copy_into(empty(x.shape, x.dtype), x)


def apart_from(out: Array, x: Array) -> Array:
    """`x`, in memory that writing to `out` cannot change."""
    return copy_into(empty(x.shape, x.dtype), x) if cupy.may_share_memory(out, x) else x


@fused
def full(gpu: Any, shape: Shape, value: Any, dtype: Any) -> Array:
    expect(isinstance(value, (int, float, np.generic)))
    return fill(empty(shape, dtype), value)


@fused
def copy(gpu: Any, x: Array) -> Array:
    return _transfer(empty(x.shape, x.dtype), x)


@fused
def cast(gpu: Any, x: Array, dtype: Any) -> Array:
    return _transfer(empty_in_order(x.shape, dtype, None if x.flags.c_contiguous else memory_order(view_of(x))), x)


@fused
def assign(gpu: Any, out: Array, x: Any) -> None:
    if isinstance(x, cupy.ndarray):
        _transfer(out, apart_from(out, x))
    else:
        expect(isinstance(x, (int, float, np.generic)))
        fill(out, np.asarray(x))


@fused
def concatenate(gpu: Any, axis: int, *arrays: Array) -> Array:
    first = arrays[0]
    expect(-first.ndim <= axis < first.ndim)
    axis %= first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in arrays:
        expect(part.ndim == first.ndim and part.dtype == first.dtype)
        expect(part.shape[:axis] == before and part.shape[axis + 1 :] == after)
    result = empty((*before, sum(part.shape[axis] for part in arrays), *after), first.dtype)
    leading, start = (slice(None),) * axis, 0
    for part in arrays:
        _transfer(result[(*leading, slice(start, start + part.shape[axis]))], part)
        start += part.shape[axis]
    return result
