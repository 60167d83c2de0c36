"""Gathering and scattering along an axis, and selecting by a mask or by place.

The indices of `gather` and the scatters have been checked, and a negative one counts from the end. The references hand
their work to the kernels for rows, which a GPU has too.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from . import add_rows, checks, copy, mul, put_rows, specs, take_rows, where
from .dispatch import Kernel, tuned
from .portable import doublings
from .reference import Array, Shape
from .specs import INT64, Layout, Spec


def _coordinates(xp: Any, shape: Shape, axis: int, index: Array) -> list[Array]:
    """An index array for each axis: `index` along `axis`, and the element's own place elsewhere.

    Trailing axes that `index` was expanded to cover are left out, so that whole rows move at once.
    """
    if not 0 <= axis < index.ndim == len(shape):
        raise ValueError(f"an index of shape {index.shape} does not suit axis {axis} of the shape {shape}")
    while (last := index.ndim - 1) > axis and index.strides[last] == 0 and 0 < index.shape[last] == shape[last]:
        index = index[..., 0]
    return [
        index if dim == axis else xp.arange(length, dtype=xp.int64).reshape((length,) + (1,) * (last - dim))
        for dim, length in enumerate(index.shape)
    ]


def _gather(xp: Any, x: Array, axis: int, index: Array) -> Array:
    return take_rows(x, 0, *_coordinates(xp, x.shape, axis, index))


def _scatter(write: Kernel, xp: Any, out: Array, values: Array, axis: int, index: Array) -> None:
    write(out, values, 0, *_coordinates(xp, out.shape, axis, index))


def _scan_groups(xp: Any, ufunc: str, out: Array, values: Array, axis: int, index: Array) -> tuple[Array, Array]:
    """Sort the elements of `out` and then `values` by their places, scan each group, and leave its result in `out`.

    Gives the order and the running results. CuPy has no atomic product, and its atomic extremes pass over NaN.
    """
    own = xp.arange(out.size, dtype=xp.int64)
    groups = xp.concatenate([own, gather(own.reshape(out.shape), axis, index).ravel()])
    order = xp.argsort(groups, kind="stable")
    ranked, running = groups[order], xp.concatenate([out.ravel(), xp.broadcast_to(values, index.shape).ravel()])[order]
    for span in doublings(len(order)):
        combined = getattr(xp, ufunc)(running[span:], running[:-span])
        running[span:] = xp.where(ranked[span:] == ranked[:-span], combined, running[span:])
    out[...] = running[xp.searchsorted(ranked, own, "right") - 1].reshape(out.shape)
    return order, running


def _scatter_with(ufunc: str, xp: Any, out: Array, values: Array, axis: int, index: Array) -> None:
    if xp is np:
        getattr(np, ufunc).at(out, tuple(_coordinates(xp, out.shape, axis, index)), values)
    elif out.size:
        _scan_groups(xp, ufunc, out, values, axis, index)


def _scatter_cumprod(xp: Any, out: Array, values: Array, axis: int, index: Array) -> None:
    """`scatter_prod`, which also replaces each value by the product that it found at its place."""
    if values.size:
        order, running = _scan_groups(xp, "multiply", out, values, axis, index)
        values[...] = running[xp.argsort(order)[out.size :] - 1].reshape(values.shape)


def _scatter_prod_backward(xp: Any, g: Array, x: Array, src: Array, axis: int, index: Array) -> tuple[Array, Array]:
    """For each factor, `g` times the others at its place: those before it and those after. Nothing is divided."""
    backwards = (slice(None),) * axis + (slice(None, None, -1),)
    before, after, totals = copy(src), copy(src), copy(g)
    scatter_cumprod(copy(x), before, axis, index)
    scatter_cumprod(totals, after[backwards], axis, index[backwards])
    return totals, mul(before, after)


_WRITES = specs.writing(0)
gather = tuned("gather", _gather, widen=False, spec=Spec(lambda x, axis, index: Layout(index.shape, x.dtype)))
scatter = tuned("scatter", functools.partial(_scatter, put_rows), widen=False, spec=_WRITES)  # the last write stays
scatter_sum = tuned("scatter_sum", functools.partial(_scatter, add_rows), spec=_WRITES)
scatter_prod = tuned("scatter_prod", functools.partial(_scatter_with, "multiply"), spec=_WRITES)
scatter_cumprod = tuned("scatter_cumprod", _scatter_cumprod, spec=specs.writing(0, 1))
scatter_prod_backward = Kernel(
    "scatter_prod_backward",
    _scatter_prod_backward,
    True,
    spec=Spec(lambda g, x, src, *_: (specs.same(x), specs.same(src))),
)
scatter_amax = tuned("scatter_amax", functools.partial(_scatter_with, "maximum"), spec=_WRITES)
scatter_amin = tuned("scatter_amin", functools.partial(_scatter_with, "minimum"), spec=_WRITES)


def _true_places(xp: Any, mask: Array, count: int) -> Array:
    return xp.stack(xp.nonzero(mask), 1).astype(xp.int64, copy=False)


true_places = tuned("true_places", _true_places, spec=Spec(lambda mask, count: Layout((count, mask.ndim), INT64)))


def _nonzero(xp: Any, x: Array, is_flat: bool) -> Array:
    """A row of coordinates for each element that is not zero. With `is_flat`, `x` counts as a vector."""
    mask = x.reshape(-1) if is_flat else x
    if mask.dtype != specs.BOOL:
        mask = mask != 0
    return true_places(mask, np.count_nonzero(mask)) if xp is np else _true_places(xp, mask, -1)


nonzero = Kernel("nonzero", _nonzero, True, spec=specs.SHAPED_BY_VALUES)


def _true_ranks(xp: Any, mask: Array, supply: int) -> Array:
    """How many true elements came before each, or -1 up to the first. There must be no more than `supply`."""
    counts = mask.ravel().cumsum(dtype=xp.int64)
    needed = counts[-1] if counts.size else xp.zeros((), "int64")
    complaint = f"masked_scatter: the mask selects {{}} elements, but the source has {supply}"
    checks.require(needed <= supply, lambda count: RuntimeError(complaint.format(count)), needed)
    return xp.minimum(counts, supply).reshape(mask.shape) - 1


true_ranks = tuned("true_ranks", _true_ranks, spec=specs.like(0, INT64))


def _run_lengths(xp: Any, x: Array, count: int) -> tuple[Array, Array]:
    """The value and the length of each run of equal neighbours in a vector that has `count` of them, at least one."""
    (ends,) = xp.nonzero(xp.append(x[1:] != x[:-1], True))
    return x[ends], xp.diff(ends, prepend=-1)


run_lengths = tuned(
    "run_lengths", _run_lengths, spec=Spec(lambda x, count: (Layout((count,), x.dtype), Layout((count,), INT64)))
)


def _triangle(xp: Any, x: Array, filler: Any, offset: int, is_upper: bool) -> Array:
    """`x` on and below a diagonal, or on and above it, and `filler` elsewhere."""
    rows, columns = x.shape[-2:]
    is_below = xp.tri(rows, columns, max(-rows, min(offset - is_upper, columns)), bool)
    filler = filler if specs.is_array(filler) else xp.full((), filler, x.dtype)
    result = where(is_below, filler, x) if is_upper else where(is_below, x, filler)
    return result if result.flags.c_contiguous else copy(result)


triangle = tuned("triangle", _triangle, widen=False, spec=specs.like(0))


def _triangle_places(xp: Any, rows: int, columns: int, offset: int, is_upper: bool) -> Array:
    inside = _triangle(xp, xp.ones((rows, columns), bool), False, offset, is_upper)
    return xp.stack(xp.nonzero(inside)).astype(xp.int64, copy=False)


def _triangle_size(rows: int, columns: int, offset: int, is_upper: bool) -> Layout:
    below = int(np.clip(np.arange(rows) + (offset + (not is_upper)), 0, columns).sum())
    return Layout((2, rows * columns - below if is_upper else below), INT64)


triangle_places = tuned("triangle_places", _triangle_places, spec=Spec(_triangle_size))
