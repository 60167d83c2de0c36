"""Sums, norms and softmax of sparse tensors."""

from __future__ import annotations

import math
from typing import Any

from pullback._core import Tensor
from pullback._core.define import constant
from pullback._core.op.widening import in_float32
from pullback._kernels.specs import same
from pullback._ops.arguments import Dims, axes_of, axis_of, kept_shape, require_floating
from pullback._ops.indexing.subscripts import take
from pullback._ops.nn.shortcuts import is_served, with_shortcut
from pullback._ops.sparse.construction import relaid
from pullback._ops.sparse.pattern import Pattern
from pullback._ops.sparse.tensor import (
    assembled,
    countable,
    distinct,
    is_sparse,
    merged_values,
    not_offered,
    offer,
    pattern_of,
    stored,
    summed,
)

_LINES_PER_ENTRY = 8  # up to which a sum for every line costs less than numbering the lines that store something


def _require_sparse(name: str, input: Tensor) -> None:
    if not is_sparse(input):
        raise TypeError(f"sparse.{name}() needs a sparse tensor; use {name}() for a dense one")


@offer(name="sum")
def total(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    input = countable(input) if dtype is None else input.to(dtype)
    pattern, values, axes = pattern_of(input), stored(input), axes_of(dim, input.ndim)
    rank = len(pattern.sizes)
    dense_axes = [axis - rank + 1 for axis in axes if axis >= rank]
    kept = [axis for axis in range(rank) if axis not in axes]
    if not kept and not keepdim:
        return values.sum([0, *dense_axes], dtype=dtype)
    if dense_axes:
        values = values.sum(dense_axes, keepdim, dtype=dtype)
    elif dtype is None and not values.dtype.is_differentiable:
        values = values.long()
    if len(kept) == rank:
        return assembled(pattern, values)
    merged, values = merged_values(pattern.projected(tuple(kept)).merged, values)
    if not keepdim:
        return assembled(merged, values)
    indices = merged.indices.new_zeros(rank, merged.count)
    indices[kept] = merged.indices
    return relaid(Pattern(indices, kept_shape(pattern.sizes, axes), True), values, pattern.layout)


def sum(input: Tensor, dim: Dims = None, dtype: Any = None) -> Tensor:
    """The sum of a sparse tensor over `dim`. It is dense if no sparse dimension remains."""
    _require_sparse("sum", input)
    return total(input, dim, dtype=dtype)


@offer("linalg.vector_norm")
def norm(input: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False, **options: Any) -> Tensor:
    p = options.pop("ord", 2 if p in (None, "fro") else p)
    if len(axes_of(dim, input.ndim)) < input.ndim or keepdim or isinstance(p, str) or p < 0:
        raise NotImplementedError(not_offered("a norm other than a p-norm of all the elements"))
    values = distinct(input)[1]
    return (values if values.numel() else values.sum()).reshape(-1).norm(p, **options)


@offer()
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if dim is not None or keepdim:
        raise NotImplementedError(not_offered("any() along a dimension"))
    return distinct(input)[1].any()


def _plain_softmax(values: Tensor, groups: Tensor, count: int, takes_log: bool) -> Tensor:
    spread = groups.view(-1, *[1] * (values.ndim - 1)).expand(values.shape)
    peaks = values.new_full((count, *values.shape[1:]), -math.inf).scatter_reduce(0, spread, constant(values), "amax")
    shifted = values - take(peaks, 0, groups)
    weights = shifted.exp()
    totals = summed(weights, groups, count)
    return shifted - take(totals.log(), 0, groups) if takes_log else weights / take(totals, 0, groups)


_native_softmax = with_shortcut("group_softmax", _plain_softmax, "values", lambda values, *groups: same(values))


@in_float32
def _normalised(values: Tensor, groups: Tensor, count: int, takes_log: bool) -> Tensor:
    return (_native_softmax if values.ndim == 1 and is_served(values) else _plain_softmax)(
        values, groups, count, takes_log
    )


def _softmax(name: str, input: Tensor, dim: int, dtype: Any) -> Tensor:
    _require_sparse(name, input)
    pattern, values = distinct(input if dtype is None else input.to(dtype))
    axis, rank = axis_of(dim, input.ndim), len(pattern.sizes)
    require_floating(name, values)
    if axis >= rank:
        return assembled(pattern, getattr(values, name)(axis - rank + 1))
    if rank == 2 and pattern.sizes[1 - axis] <= _LINES_PER_ENTRY * pattern.count:
        groups, count = pattern.axes[1 - axis], pattern.sizes[1 - axis]
    else:
        lines = pattern.projected(tuple([each for each in range(rank) if each != axis])).merged
        groups, count = lines.numbers, lines.pattern.count
    return assembled(pattern, _normalised(values, groups, count, name == "log_softmax"))


def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The softmax of the stored values along `dim`. A place that stores nothing counts as minus infinity."""
    return _softmax("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The logarithm of `sparse.softmax` at the places that store a value."""
    return _softmax("log_softmax", input, dim, dtype)
