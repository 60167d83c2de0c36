"""Scaled dot-product attention on [B, H, L, D] operands, as cuBLAS products around one softmax kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cupy

from ...reference import Array
from ..room import empty
from .launch import WIDE_FLOATS, Program, expect, expect_like, fused, launch
from .layouts import View, empty_in_order, plan_groups, plan_layout, planned, strides_of, view_of
from .memory import contiguous
from .products import multiply

WORKSPACE_BYTES = 1 << 28  # for the scores of one piece, unless those of one head need more
HEADS_INSIDE = (0, 2, 1, 3)  # the order of the results' axes in memory, so that merging the heads needs no copy

program = Program("attention.cu", WIDE_FLOATS)


def _checked_bias(q: Array, k: Array, v: Array, bias: Array | None) -> Array | None:
    """Declines operands that do not fit. The bias comes back with the shape of the scores."""
    expect(q.ndim == k.ndim == v.ndim == 4 and q.size and v.size)
    expect_like(q.dtype, (*q.shape[:2], k.shape[2], q.shape[3]), k)
    expect_like(q.dtype, (*k.shape[:3], v.shape[3]), v)
    if bias is None:
        return None
    shape = (*q.shape[:3], k.shape[2])
    expect(bias.dtype == q.dtype and strides_of(view_of(bias), shape))
    return cupy.broadcast_to(bias, shape)


def _pieces(q: Array, k: Array, *others: Array | None) -> Iterator[tuple[Array, ...]]:
    """The arrays, cut alike along the first two axes. Pieces of a contiguous array are contiguous."""
    arrays = (q, k, *others)
    batch, heads, queries, _ = q.shape
    room = max(1, WORKSPACE_BYTES // (queries * k.shape[2] * q.itemsize))  # in heads
    if room >= batch * heads:
        yield arrays
        return
    samples = max(1, room // heads)
    for sample in range(0, batch, samples):
        for head in range(0, heads, room):
            key = slice(sample, sample + samples), slice(head, head + room)
            yield tuple(None if array is None else array[key] for array in arrays)


@planned
def _plan_rows(shape: tuple[int, ...], *views: View | None) -> tuple[Any, ...]:
    """The `Layout` of the views' rows, then each view's step along a row."""
    strides = [strides_of(view, (*shape, view[0][-1] if view else 1)) for view in views]
    return plan_layout(shape, *[own[:-1] for own in strides]).record, *[own[-1] for own in strides]


def _products(a: Array, b: Array) -> Array:
    return multiply(empty((*a.shape[:3], b.shape[2]), a.dtype), a, b.swapaxes(2, 3))


def _weigh(kernel: Any, products: Array, bias: Array, step: int, scale: float, causal: bool, *args: Any) -> None:
    groups = plan_groups(products.shape, (3,))
    queries = products.shape[2] if causal else 0
    launch(kernel, groups.grid, groups.record, products, bias, step, queries, float(scale), *args)


@fused
def attention(
    gpu: Any, q: Array, k: Array, v: Array, bias: Array | None, scale: float, causal: bool
) -> tuple[Array, Array]:
    kernel = program.kernel("weigh_scores", q.dtype)
    bias = _checked_bias(q, k, v, bias)
    results = empty_in_order((*q.shape[:3], v.shape[3]), q.dtype, HEADS_INSIDE), empty(q.shape[:3], q.dtype)

    def attend(q: Array, k: Array, v: Array, bias: Array, out: Array, logsumexp: Array) -> None:
        weights = _products(q, k)
        rows, bias_step = _plan_rows(q.shape[:3], None if bias is None else view_of(bias))
        _weigh(kernel, weights, bias, bias_step, scale, causal, rows, logsumexp)
        multiply(out, weights, v)

    for piece in _pieces(q, k, v, bias, *results):
        attend(*piece)
    return results


@fused
def attention_backward(
    gpu: Any,
    g: Array,
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    out: Array,
    logsumexp: Array,
    scale: float,
    causal: bool,
) -> tuple[Array, ...]:
    kernel = program.kernel("weigh_scores_backward", q.dtype)
    bias = _checked_bias(q, k, v, bias)
    expect_like(q.dtype, (*q.shape[:3], v.shape[3]), g, out)
    expect_like(q.dtype, q.shape[:3], logsumexp)
    results = tuple(empty_in_order(x.shape, x.dtype, HEADS_INSIDE) for x in (q, k, v))

    def differentiate(q: Array, k: Array, v: Array, bias: Array, g: Array, out: Array, *others: Array) -> None:
        logsumexp, dq, dk, dv = others
        weights, slopes = _products(q, k), _products(g, v)
        views = None if bias is None else view_of(bias), view_of(g), view_of(out)
        rows, bias_step, g_step, out_step = _plan_rows(q.shape[:3], *views)
        args = rows, logsumexp, slopes, v.shape[3], g, g_step, out, out_step
        _weigh(kernel, weights, bias, bias_step, scale, causal, *args)
        multiply(dq, slopes, k)
        multiply(dk, slopes.swapaxes(2, 3), q)
        multiply(dv, weights.swapaxes(2, 3), g)

    for piece in _pieces(q, k, v, bias, g, out, contiguous(logsumexp), *results):
        differentiate(*piece)
    return results
