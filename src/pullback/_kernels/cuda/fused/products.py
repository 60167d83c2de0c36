"""Matrix products, on cuBLAS.

cuBLAS reads matrices by columns, so it sees ours transposed, and is asked for C' = B' A'. Its handles start in the
math mode that keeps all of float32's digits, and give the same bits for the same call.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import cupy
import numpy as np

from ...reference import Array, Shape
from ..room import empty
from .launch import expect, expect_like, fused
from .layouts import View, broadcast_shape, merged_axes, planned, strides_of, view_of
from .memory import copy_into, fill
from .pointwise import add_to

INT_MAX = 2**31 - 1
PLAIN, TRANSPOSED = 0, 1  # cublasOperation_t
# One call covers one batch axis. Further axes take a loop of calls if those are few or long, and otherwise copies.
FEW_CALLS, LONG_CALL = 4, 1 << 27  # the latter in multiplications
FACTORS: dict[np.dtype, np.ndarray] = {np.dtype(name): np.array([1, 0], name) for name in ("float32", "float64")}

Storage = tuple[int, int]  # PLAIN or TRANSPOSED, and the leading dimension


class _Calls(NamedTuple):
    sizes: Shape  # n, m, k
    storages: tuple[Storage, ...]  # here and below: of the result, a and b
    batch: int
    strides: Shape
    offsets: list[Shape]  # for each call, in bytes


class _Copies(NamedTuple):
    """For the result, a and b: the shape of the copy that must stand in for it, if any."""

    shapes: list[Shape | None]


def _storage(rows: int, columns: int, row_stride: int, column_stride: int) -> Storage | None:
    if (columns == 1 or column_stride == 1) and (rows == 1 or columns <= row_stride <= INT_MAX):
        return PLAIN, row_stride if rows > 1 else columns
    if (rows == 1 or row_stride == 1) and (columns == 1 or rows <= column_stride <= INT_MAX):
        return TRANSPOSED, column_stride if columns > 1 else rows
    return None


def _storages(m: int, n: int, k: int, row_strides: Shape, strides: list[Shape]) -> list[Storage | None]:
    sizes = (m, n), (m, k), (k, n)
    found = [_storage(*size, row_stride, own[-1]) for size, row_stride, own in zip(sizes, row_strides, strides)]
    return [found[0] if found[0] and found[0][0] == PLAIN else None, *found[1:]]


@planned
def _plan(*views: View) -> _Calls | _Copies:
    batch_shape, (m, n), k = views[0][0][:-2], views[0][0][-2:], views[1][0][-1]
    expect(max(m, n, k, math.prod(batch_shape)) <= INT_MAX)
    shapes = [batch_shape + view[0][-2:] for view in views]
    strides = [strides_of(view, shape) for view, shape in zip(views, shapes)]
    row_strides = tuple(own[-2] for own in strides)
    storages = _storages(m, n, k, row_strides, strides)
    unfit = [storage is None or min(own) < 0 for storage, own in zip(storages, strides)]
    if any(unfit):
        return _Copies([view[0] if is_unfit else None for view, is_unfit in zip(views, unfit)])

    axes = merged_axes(batch_shape, *[own[:-2] for own in strides])
    size, steps = axes[0]
    if steps[2] == 0 and m * size <= INT_MAX and (m == 1 or steps[:2] == (m * row_strides[0], m * row_strides[1])):
        # Matrices that share `b` and follow one another are one taller matrix.
        taller = _storages(m * size, n, k, (*steps[:2], row_strides[2]) if m == 1 else row_strides, strides)
        if None not in taller:
            m, storages, axes[0] = m * size, taller, (1, (0, 0, 0))
    *looped, (batch, steps) = sorted(axes)
    if math.prod(size for size, _ in looped) > FEW_CALLS and batch * m * n * k < LONG_CALL:
        is_ragged = [len(merged_axes(batch_shape, own[:-2])) > 1 for own in strides]
        return _Copies([shape if ragged else None for shape, ragged in zip(shapes, is_ragged)])

    itemsize = views[0][2].itemsize
    offsets = [
        tuple(itemsize * sum(i * axis[1][operand] for i, axis in zip(place, looped)) for operand in range(3))
        for place in itertools.product(*[range(size) for size, _ in looped])
    ]
    return _Calls((n, m, k), tuple(filter(None, storages)), batch, steps, offsets)


@functools.cache
def _routines(dtype: np.dtype) -> tuple[Any, Any, int, int]:
    """gemm, its batched form, and the addresses of 1 and 0. Importing cuBLAS loads a large library."""
    from cupy_backends.cuda.libs import cublas

    letter, one = "s" if dtype == np.float32 else "d", FACTORS[dtype].ctypes.data
    return getattr(cublas, f"{letter}gemm"), getattr(cublas, f"{letter}gemmStridedBatched"), one, one + dtype.itemsize


def _packed(x: Array, shape: Shape | None) -> Array:
    """A dense copy with the given shape. Matrices that lie by columns stay so."""
    if shape is None:
        return x
    if abs(x.strides[-2]) < abs(x.strides[-1]):
        return copy_into(empty((*shape[:-2], shape[-1], shape[-2]), x.dtype).swapaxes(-1, -2), x)
    return copy_into(empty(shape, x.dtype), x)


def multiply(out: Array, a: Array, b: Array) -> Array:
    """Write `a @ b` to `out`, which overlaps neither. All three may be strided, and the batch axes broadcast."""
    if not (a.size and b.size):
        return fill(out, 0)
    plan = _plan(view_of(out), view_of(a), view_of(b))
    if isinstance(plan, _Copies):
        a, b = _packed(a, plan.shapes[1]), _packed(b, plan.shapes[2])
        if plan.shapes[0] is None:
            return multiply(out, a, b)
        return copy_into(out, multiply(empty(out.shape, out.dtype), a, b))

    gemm, batched_gemm, one, zero = _routines(out.dtype)
    (_, c_lead), (a_form, a_lead), (b_form, b_lead) = plan.storages
    c_step, a_step, b_step = plan.strides
    head = cupy.cuda.device.get_cublas_handle(), b_form, a_form, *plan.sizes, one
    for c_offset, a_offset, b_offset in plan.offsets:
        c_at, a_at, b_at = out.data.ptr + c_offset, a.data.ptr + a_offset, b.data.ptr + b_offset
        if plan.batch == 1:
            gemm(*head, b_at, b_lead, a_at, a_lead, zero, c_at, c_lead)
        else:
            batched_gemm(*head, b_at, b_lead, b_step, a_at, a_lead, a_step, zero, c_at, c_lead, c_step, plan.batch)
    return out


def expect_factors(a: Array, b: Array) -> None:
    expect(a.dtype == b.dtype and a.dtype in FACTORS)


@planned
def _product_shape(a: Shape, b: Shape) -> Shape:
    expect(a[-1] == b[-2])
    return (*broadcast_shape(a[:-2], b[:-2]), a[-2], b[-1])


@fused
def matmul(gpu: Any, a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    expect_factors(a, b)
    expect(a.ndim >= 2 and b.ndim >= 2)
    a = a.swapaxes(-1, -2) if transpose_a else a
    b = b.swapaxes(-1, -2) if transpose_b else b
    return multiply(empty(_product_shape(a.shape, b.shape), a.dtype), a, b)


@fused
def matmul_add(gpu: Any, out: Array, a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> None:
    """This must give the bits of `matmul` followed by `add`, which cuBLAS does not promise if it does the adding."""
    expect_factors(out, a)
    add_to(out, matmul(gpu, a, b, transpose_a, transpose_b))


@fused
def linear(gpu: Any, x: Array, weight: Array, bias: Array | None) -> Array:
    expect_factors(x, weight)
    expect(x.ndim >= 1 and weight.ndim == 2 and x.shape[-1] == weight.shape[1])
    expect_like(x.dtype, weight.shape[:1], bias)
    y = empty((*x.shape[:-1], weight.shape[0]), x.dtype)
    if x.ndim == 1:
        multiply(y[None], x[None], weight.T)
    else:
        multiply(y, x, weight.T)
    if bias is not None:
        add_to(y, bias)
    return y
