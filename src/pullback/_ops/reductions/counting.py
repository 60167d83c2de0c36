"""Searching, counting and binning values."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, wrap
from pullback._core.define import constant, primitive
from pullback._core.memory import Array
from pullback._core.op.promotion import common_dtype
from pullback._kernels import Kernel, indexing, specs
from pullback._kernels.dispatch import tuned
from pullback._kernels.portable import doublings, sortable
from pullback._kernels.specs import BOOL, INT64, Layout, Spec
from pullback._ops.arguments import Dims, Number, new_shape, require_floating, require_same_dtype
from pullback._ops.batching import axiswise
from pullback._ops.creation.factories import evenly, linspace, tensor, zeros
from pullback._ops.export import export, function, has_derivative
from pullback._ops.indexing.subscripts import axis_with_length, put_add, take
from pullback._ops.reductions.sorting import sort_lines


def _bisected(xp: Any, bounds: Array, values: Array, side: str) -> Array:
    """A binary search in all rows at once. NaN lies above every number."""

    def below(a: Array, b: Array) -> Array:
        return (a < b) | ((a == a) & (b != b))

    length, passed = bounds.shape[-1], xp.zeros(values.shape, "int64")
    for step in reversed(doublings(length + 1)):
        further = passed + step
        bound = xp.take_along_axis(bounds, xp.minimum(further, length) - 1, -1)
        passes = below(bound, values) if side == "left" else ~below(values, bound)
        passed = xp.where(passes & (further <= length), further, passed)
    return passed


def _search(xp: Any, bounds: Array, values: Array, right: bool) -> Array:
    side = "right" if right else "left"
    if xp is not np and (not bounds.size or not values.size):
        return xp.zeros(values.shape, "int64")
    if xp is not np and bounds.ndim > 1:
        return _bisected(xp, bounds, values.reshape(*bounds.shape[:-1], -1), side).reshape(values.shape)
    found = xp.empty(values.shape, "int64")
    for row in np.ndindex(bounds.shape[:-1]):
        found[row] = xp.searchsorted(bounds[row], values[row], side)
    return found


_searchsorted = axiswise(
    "searchsorted", "bounds values right", tuned("searchsorted", _search, spec=specs.like(1, INT64))
)


def _comparable(first: Any, second: Any) -> Sequence[Tensor]:
    operands = first, second
    if isinstance(first, Tensor) and isinstance(second, Tensor) and first.dtype is second.dtype:
        return operands if not (first.requires_grad or second.requires_grad) else (constant(first), constant(second))
    kind, device = common_dtype(operands), next((x.device for x in operands if isinstance(x, Tensor)), None)
    return [constant(x).to(kind) if isinstance(x, Tensor) else tensor(x, dtype=kind, device=device) for x in operands]


@function()
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """For each value, how many entries of the rising last dimension of `sorted_sequence` lie below it.

    With `right` or `side="right"`, equal entries count too. `sorter` is the `argsort` of an unsorted sequence.
    """
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"searchsorted(): side must be 'left' or 'right' and agree with right={right}, not {side!r}")
    bounds, values = _comparable(sorted_sequence, input)
    if not bounds.ndim or (bounds.ndim > 1 and tuple(bounds.shape)[:-1] != tuple(values.shape)[:-1]):
        raise RuntimeError(
            f"searchsorted(): the boundaries {list(bounds.shape)} must be a vector, or match the values "
            f"{list(values.shape)} in all but the last dimension"
        )
    if sorter is not None:
        if sorter.shape != bounds.shape:
            raise RuntimeError(f"searchsorted(): the sorter has shape {list(sorter.shape)}, not {list(bounds.shape)}")
        bounds = bounds.gather(-1, sorter)
    found = _searchsorted(bounds, values, bool(right) or side == "right")
    return found.to(dtypes.int32) if out_int32 else found


@function()
def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """For each value, how many of the rising `boundaries` lie below it. With `right`, equal ones count too."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize(): boundaries must have 1 dimension, but has shape {list(boundaries.shape)}")
    found = _searchsorted(*_comparable(boundaries, input), bool(right))
    return found.to(dtypes.int32) if out_int32 else found


_isin = primitive(
    "isin",
    "elements tests",
    tuned("isin", lambda xp, x, tests: xp.isin(x, tests), spec=specs.like(0, BOOL)),
)


@function()
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """True for each of `elements` that occurs anywhere in `test_elements`, or with `invert` that does not."""
    found = _isin(*_comparable(elements, test_elements))
    return ~found if invert else found


@export()
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """`(input != 0).sum(dim)`."""
    return (input != 0).sum(dim)


@export()
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut off or padded with `fill_value` to exactly `size` rows."""
    result = input.new_full((size, input.ndim), fill_value, dtype=dtypes.int64)
    if input._device.has_values:
        found = input.nonzero()[:size]
        result[: len(found)] = found
    return result


def _runs(xp: Any, rows: Array, sorts: bool, has_inverse: bool, has_counts: bool) -> list[Array]:
    """Give the first row of each run of equal rows, and if wanted the run of each row and the length of each run."""
    length = len(rows)
    if not sorts or not rows.size:
        ranked, order = rows, None
    elif rows.ndim == 1:
        ranked, order = sort_lines.kernel(rows, 0, False)
    else:
        ranked = rows[order := xp.lexsort(sortable(xp, rows).T[::-1])]
    changes, is_edge = ranked[1:] != ranked[:-1], xp.empty(length + 1, bool)
    is_edge[:: length or 1], is_edge[1:length] = True, changes if rows.ndim == 1 else changes.any(1)
    edges = indexing.nonzero(is_edge, True)[:, 0]
    found = [edges[:-1] if order is None else order[edges[:-1]]]
    if has_inverse:
        is_edge[0] = False
        found.append(runs := kernels.cumsum(kernels.cast(is_edge[:-1], INT64), 0, False))
        if order is not None:
            found[1] = xp.empty_like(runs)
            found[1][order] = runs
    return [*found, kernels.sub(edges[1:], edges[:-1])] if has_counts else found


_find_runs = Kernel("runs", _runs, widen=True, spec=specs.SHAPED_BY_VALUES)


def _integer_runs(xp: Any, x: Array, sorts: bool) -> tuple[Array, Array]:
    ranked = x.reshape(-1)
    if sorts and x.size > 1000 and int(x.max()) - int(least := x.min()) < x.size:  # as for labels: count, don't sort
        counts = np.bincount(np.subtract(ranked, least, dtype=np.int64, casting="unsafe"))
        (offsets,) = counts.nonzero()
        return np.add(offsets, least, dtype=x.dtype, casting="unsafe"), counts[offsets]
    if sorts:
        ranked = sort_lines.kernel(ranked, 0, False)[0]
    return indexing.run_lengths(ranked, 1 + int(np.count_nonzero(ranked[1:] != ranked[:-1])))


# For the CPU. Equal integers cannot be told apart and have no gradient, so their places are not needed.
_count_integers = Kernel("count_integers", _integer_runs, spec=specs.SHAPED_BY_VALUES)


def _distinct(input: Tensor, sorts: bool, return_inverse: bool, return_counts: bool, dim: int | None) -> Any:
    is_plain = dim is None and not return_inverse and input.dtype.category == dtypes.INTEGER
    if is_plain and input.numel() and _is_on_host_alone(input):
        values, counts = map(wrap, _count_integers(constant(input)._array, sorts))
        return (values, counts) if return_counts else values
    if dim is None:
        rows = source = input if input.ndim == 1 else input.reshape(-1)
        axis = 0
    else:
        source, (axis, length) = input, axis_with_length("unique", input, dim)
        rows = constant(input).movedim(axis, 0).reshape(length, input.numel() // (length or 1))
    firsts, *others = map(wrap, _find_runs(constant(rows)._array, sorts, bool(return_inverse), bool(return_counts)))
    if return_inverse and dim is None and input.ndim != 1:
        others[0] = others[0].view(input.shape)
    values = take(source, axis, firsts)
    return (values, *others) if others else values


@export()
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """The distinct values, or the distinct slices along `dim`, always in rising order.

    `return_inverse` adds each element's index among them, and `return_counts` how often each occurs. The first
    occurrence of a value takes its gradient.
    """
    return _distinct(input, True, return_inverse, return_counts, dim)


@export()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """One value for each run of equal neighbours, or of equal slices along `dim`.

    `return_inverse` adds each element's run, and `return_counts` the length of each run.
    """
    return _distinct(input, False, return_inverse, return_counts, dim)


def _tally(length: int, places: Tensor, weights: Tensor) -> Tensor:
    return put_add(zeros(length, dtype=weights.dtype, device=weights.device), weights, 0, places)


_BINCOUNT_NEEDS = "bincount needs a vector of integers that are not negative, and a minlength of at least 0"


def _count_places(xp: Any, places: Array, weights: Array | None, least_length: int) -> Array:
    try:
        counts = np.bincount(places, weights, least_length)
    except ValueError:
        if places.min(initial=0) < 0:
            raise RuntimeError(_BINCOUNT_NEEDS) from None
        raise
    return counts if weights is None else counts.astype(weights.dtype, copy=False)


# For the CPU, and for weights that need no gradient.
_bincount = Kernel("bincount", _count_places, spec=specs.SHAPED_BY_VALUES)


@export()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of its `weights`."""
    if input.ndim != 1 or input.dtype.category != dtypes.INTEGER or minlength < 0:
        raise RuntimeError(_BINCOUNT_NEEDS)
    if weights is not None:
        if weights.shape != input.shape:
            raise RuntimeError(f"bincount: the weights {list(weights.shape)} must match the input {list(input.shape)}")
        weights = weights if weights.dtype is dtypes.float32 else weights.double()
    if _is_on_host_alone(input) and (weights is None or (_is_on_host_alone(weights) and not has_derivative(weights))):
        return wrap(_bincount(input._array, None if weights is None else weights._array, operator.index(minlength)))
    if (input < 0).any():
        raise RuntimeError(_BINCOUNT_NEEDS)
    length = max(minlength, int(input.max()) + 1 if len(input) else 0)
    return _tally(length, input.long(), input.new_ones(input.shape, dtype=dtypes.int64) if weights is None else weights)


def _range(name: str, values: Tensor, bins: int, bounds: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """`bounds`, or else the extremes of `values`. If they are equal, they are moved apart by `margin`."""
    has_values = values.numel() and values._device.has_values
    low, high = bounds or ((float(values.min()), float(values.max())) if has_values else (0, 1))
    if bins <= 0 or not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise RuntimeError(f"{name}: cannot make {bins} bins over the range [{low}, {high}]")
    margin *= low == high
    return float(low) - margin, float(high) + margin


def _edges(name: str, values: Tensor, bins: Any, bounds: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        require_same_dtype(name, values, bins)
        if bins.ndim != 1 or len(bins) < 2 or bounds is not None:
            raise RuntimeError(f"{name}: edges must be a vector of two or more, with no range; got {list(bins.shape)}")
        return bins.detach().clone()
    low, high = _range(name, values, bins, bounds, 0.5)
    if values._device.is_host:  # the same as below, without the cost of reading options
        return wrap(kernels.cast(evenly(low, high, operator.index(bins) + 1), values.dtype.numpy))
    return linspace(low, high, bins + 1, dtype=values.dtype, device=values.device)


def _binned(points: Tensor, edges: Sequence[Tensor], weight: Tensor | None, density: bool) -> Tensor:
    """`points` has a column for each vector of edges. The last bin includes its right edge."""
    shape = [len(each) - 1 for each in edges]
    places = zeros(len(points), dtype=dtypes.int64, device=points.device)
    inside = points.new_ones(len(points), dtype=dtypes.bool)
    for column, bounds, count in zip(points.unbind(1), edges, shape):
        inside = inside & (column >= bounds[0]) & (column <= bounds[-1])
        places = places * count + (searchsorted(bounds, column, right=True) - 1).clamp(0, count - 1)
    if weight is not None and (weight.numel() != len(points) or weight.dtype is not points.dtype):
        raise RuntimeError(f"histogram: expected {len(points)} weights of {points.dtype}, not {list(weight.shape)}")
    weights = inside if weight is None else weight.reshape(-1).where(inside, 0)
    counts = _tally(math.prod(shape), places, weights.double()).view(shape)
    if density:
        counts = counts / counts.sum()
        for axis, bounds in enumerate(edges):
            counts = counts / bounds.diff().view(-1, *[1] * (len(shape) - 1 - axis))
    return counts.to(points.dtype)


def _count_between_edges(xp: Any, x: Array, edges: Array) -> Array:
    counts = np.bincount(_searchsorted.kernel(edges, x, True), None, len(edges) + 1)
    if counts[-1]:  # the last bin includes its right edge
        counts[-2] += np.count_nonzero(x == edges[-1])
    return counts[1:-1].astype(x.dtype)


def _count_in_equal_bins(xp: Any, x: Array, bins: int, low: float, high: float) -> Array:
    low, high = x.dtype.type(low), x.dtype.type(high)
    places = (x[(x >= low) & (x <= high)] - low) * bins / (high - low)
    counts = np.bincount(places.astype(np.int64), None, bins + 1)
    counts[bins - 1] += counts[bins]
    return counts[:bins].astype(x.dtype)


# The plainest histograms, in fewer steps than their ops take. These are for the CPU.
_histogram = Kernel(
    "histogram", _count_between_edges, widen=True, spec=Spec(lambda x, edges: Layout((len(edges) - 1,), x.dtype))
)
_histc = Kernel("histc", _count_in_equal_bins, widen=True, spec=Spec(lambda x, bins, *_: Layout((bins,), x.dtype)))


def _is_on_host_alone(x: Tensor) -> bool:
    return x._device.is_host and not x._levels


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Any


@export()
def histogram(
    input: Tensor, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Histogram:
    """`(hist, bin_edges)`: how many elements, or how much `weight`, falls into each bin.

    `bins` is a vector of edges, or a number of equal bins over `range`, by default that of the data. Only the last bin
    includes its right edge. `density` scales the area to 1.
    """
    require_floating("histogram", input)
    values = constant(input).flatten()
    edges = _edges("histogram", values, bins, range)
    if weight is None and not density and _is_on_host_alone(values) and _is_on_host_alone(edges):
        return Histogram(wrap(_histogram(values._array, edges._array)), edges)
    return Histogram(_binned(values.unsqueeze(1), [edges], weight, density), edges)


@function()
def histogramdd(
    input: Tensor, bins: Any, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Histogram:
    """`histogram` for points of shape `[*, D]`, with bins along each of the D coordinates.

    `range` lists the lower and the upper end for each coordinate in turn.
    """
    require_floating("histogramdd", input)
    points = constant(input).flatten(0, -2)
    rank = points.shape[1]
    bins = [bins] * rank if isinstance(bins, int) else bins
    if len(bins) != rank or (range is not None and len(range) != 2 * rank):
        raise RuntimeError(f"histogramdd: points in {rank} dimensions need {rank} bins and {2 * rank} bounds")
    edges = tuple(
        _edges("histogramdd", points[:, i], each, range and range[2 * i : 2 * i + 2]) for i, each in enumerate(bins)
    )
    return Histogram(_binned(points, edges, weight, density), edges)


@export()
def histc(input: Tensor, bins: int = 100, min: Number = 0, max: Number = 0) -> Tensor:
    """The counts in `bins` equal bins from `min` to `max`. If those two are equal, the data's extremes are used."""
    values = constant(input)
    if not input._device.is_host and input.dtype.category == dtypes.INTEGER:  # PyTorch accepts integers only on a GPU
        values = values.double()
    require_floating("histc", values)
    start, end = _range("histc", values, operator.index(bins), None if min == max else (min, max), 1)
    is_moderate = 1e-5 * abs(start) + 1e-30 < end - start < 1e30 / bins and bins < 2**22  # for float32 arithmetic
    if is_moderate and _is_on_host_alone(values):
        return wrap(_histc(values._array, bins, start, end))
    values, (low, high) = values.reshape(-1), values.new_tensor([start, end])
    inside = (values >= low) & (values <= high)
    unit = low.new_ones(()).masked_fill(((high - low) * bins).isinf(), 2.0**-64)  # against overflow in the product
    places = ((values * unit - low * unit) * bins / (high * unit - low * unit)).where(inside, 0).long()
    return _tally(bins, places.clamp(0, bins - 1), inside.long()).to(input.dtype)


@function()
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """For places in the flattened form of `shape`, their coordinates: a tensor for each dimension."""
    sizes = new_shape((shape,))
    if indices.dtype.category != dtypes.INTEGER:
        raise TypeError(f"unravel_index: expected integer indices, but got {indices.dtype}")
    return tuple(indices.long() // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))
