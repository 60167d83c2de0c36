"""Reductions over a set of axes, and scans and softmax along one."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ...reference import Array, Shape
from ..room import empty
from .launch import FLOATS, Program, expect, expect_like, fused, grid_for, launch, real_of, register
from .layouts import Groups, View, plan_groups, planned, reduced_axes, strides_of, view_of
from .memory import contiguous

SUM, AMAX, AMIN = range(3)

program = Program("reductions.cu", FLOATS)


@planned
def _plan(view: View, axes: Shape, keepdims: bool) -> tuple[Shape, Groups | None]:
    """The result's shape, and the groups if one launch can walk them."""
    shape = view[0]
    expect(len(set(axes)) == len(axes) and all(0 <= axis < len(shape) for axis in axes))
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes)
    strides = strides_of(view, shape)
    return kept, plan_groups(shape, axes, strides, True) if len(reduced_axes(shape, strides, axes)) <= 2 else None


def combine_partials(partials: Array, out: Array, reducer: int = SUM) -> None:
    """Reduce the first axis of `partials`, a contiguous matrix of `Real`."""
    groups = plan_groups(partials.shape, (0,))
    launch(program.kernel("reduce_partials", out.dtype), groups.grid, groups.record, reducer, partials, out)


def reduce(reducer: int, gpu: Any, x: Array, axes: Shape, keepdims: bool) -> Array:
    kernel = program.kernel("reduce_elements", x.dtype)
    shape, groups = _plan(view_of(x), tuple(axes), keepdims)
    if groups is None:
        longest = max(axes, key=x.shape.__getitem__)
        return reduce(reducer, gpu, reduce(reducer, gpu, x, (longest,), True), axes, keepdims)
    out = empty(shape, x.dtype)
    partials = empty((groups.splits, groups.total), real_of(x.dtype)) if groups.splits > 1 else None
    launch(kernel, groups.grid, groups.record, reducer, x, out, partials)
    if partials is not None:
        combine_partials(partials, out, reducer)
    return out


def _along(name: str, axis: int, flags: tuple[bool, ...], *arrays: Array) -> Array:
    first = arrays[0]
    kernel = program.kernel(name, first.dtype)
    expect(-first.ndim <= axis < first.ndim)
    expect_like(first.dtype, first.shape, *arrays)
    groups = plan_groups(first.shape, (axis % first.ndim,))
    result = empty(first.shape, first.dtype)
    launch(kernel, groups.grid, groups.record, *flags, *map(contiguous, arrays), result)
    return result


def _scan(multiplies: bool, gpu: Any, x: Array, axis: int, backwards: bool) -> Array:
    return _along("scan", axis, (multiplies, bool(backwards)), x)


@fused
def recurrence(gpu: Any, terms: Array, factors: Array, axis: int) -> Array:
    kernel = program.kernel("recurrence", terms.dtype)
    expect(terms.size and 0 <= axis < terms.ndim)
    expect_like(terms.dtype, terms.shape, factors)
    result, length = empty(terms.shape, terms.dtype), terms.shape[axis]
    lines, inner = terms.size // length, math.prod(terms.shape[axis + 1 :])
    launch(kernel, grid_for(lines), lines, length, inner, contiguous(terms), contiguous(factors), result)
    return result


def _softmax(logarithm: bool, gpu: Any, x: Array, axis: int) -> Array:
    return _along("softmax", axis, (logarithm,), x)


def _softmax_backward(logarithm: bool, gpu: Any, g: Array, y: Array, axis: int) -> Array:
    return _along("softmax_backward", axis, (logarithm,), g, y)


register("sum", partial(reduce, SUM))
register("amax", partial(reduce, AMAX))
register("amin", partial(reduce, AMIN))
register("cumsum", partial(_scan, False))
register("cumprod", partial(_scan, True))
register("softmax", partial(_softmax, False))
register("log_softmax", partial(_softmax, True))
register("softmax_backward", partial(_softmax_backward, False))
register("log_softmax_backward", partial(_softmax_backward, True))
