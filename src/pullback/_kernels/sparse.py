"""The kernels of sparse tensors. A matrix is a list of entries in any order, as arrays of rows, columns and values.

A key is the place that an entry would have in the flattened tensor. The rows and columns that come here were checked
when their tensor was made.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator

import numpy as np

from . import checks, require_within, take_rows
from .dispatch import Kernel, tuned
from .reference import Array, Namespace, Shape
from .reference.rows import add_at
from .specs import INT64, SHAPED_BY_VALUES, Layout, Spec, same

_MOST_TERMS = 1 << 22  # that a product holds at once


def _stretches(count: int, length: int) -> Iterator[slice]:
    step = max(1, _MOST_TERMS // max(length, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def _sparse_product(xp: Namespace, values: Array, dense: Array, rows: Array, columns: Array, height: int) -> Array:
    """out[rows[k]] += values[k] * dense[columns[k]]"""
    if xp is not np and values.dtype.kind in "fc" and values.size and dense.size and max(height, len(dense)) < 2**31:
        coo_matrix = importlib.import_module("cupyx.scipy.sparse").coo_matrix
        matrix = coo_matrix((values, (rows, columns)), shape=(height, len(dense))).tocsr()
        return xp.ascontiguousarray(matrix @ dense)
    out = xp.zeros((height, dense.shape[1]), dense.dtype)
    for part in _stretches(len(values), dense.shape[1]):
        add_at(xp, out, (rows[part],), values[part, None] * dense[columns[part]])
    return out


def _sampled_product(xp: Namespace, left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """out[k] = dot(left[rows[k]], right[columns[k]])"""
    out = xp.empty(len(rows), left.dtype)
    for part in _stretches(len(rows), left.shape[1]):
        out[part] = (left[rows[part]] * right[columns[part]]).sum(1, dtype=left.dtype)
    return out


def _sorted_keys(xp: Namespace, keys: Array, limit: int) -> tuple[Array, Array]:
    """Keys below `limit` in rising order, and where each was. Equal ones keep their order."""
    order = xp.argsort(keys, kind="stable").astype(xp.int64)
    return keys[order], order


def _keys(xp: Namespace, indices: Array, sizes: Shape) -> Array:
    keys = indices[0].copy() if sizes else xp.zeros(indices.shape[1], xp.int64)
    for axis in range(1, len(sizes)):
        keys *= sizes[axis]
        keys += indices[axis]
    return keys


def _numbered(xp: Namespace, indices: Array, sizes: Shape) -> tuple[Array, Array, Array]:
    """The number of each entry among the distinct places, the first entry at each and then zeros, and their count."""
    keys, order = sorted_keys(_keys(xp, indices, sizes), math.prod(sizes))
    is_first = xp.empty(len(keys), bool)
    is_first[:1], is_first[1:] = True, keys[1:] != keys[:-1]
    found, numbers, firsts = order[is_first], xp.empty_like(order), xp.zeros_like(order)
    numbers[order], firsts[: len(found)] = is_first.cumsum() - 1, found
    return numbers, firsts, xp.full((), len(found), xp.int64)


def _merged(xp: Namespace, indices: Array, sizes: Shape) -> tuple[Array, Array, Array]:
    """The distinct indices in order, the number among them of each entry, and the first entry that has each."""
    numbers, firsts, count = numbered(indices, sizes)
    if (count := int(count)) < len(firsts):
        firsts = firsts[:count].copy()
    return take_rows(indices, 1, firsts), numbers, firsts


def _offsets(xp: Namespace, lines: Array, count: int) -> Array:
    """Where each of 0 to `count` would start among `lines`, which rise."""
    if xp is not np:
        return xp.searchsorted(lines, xp.arange(count + 1)).astype(xp.int64)
    offsets = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(lines, minlength=count), out=offsets[1:])
    return offsets


def _lines(xp: Namespace, offsets: Array, count: int) -> Array:
    """The inverse of `_offsets`, for `count` entries."""
    if xp is np:
        return np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])
    return xp.searchsorted(offsets, xp.arange(count), side="right").astype(xp.int64) - 1


def _require_below(name: str, index: Array, length: int) -> None:
    def explain(bad: int) -> Exception:
        return RuntimeError(f"{name}(): index {bad} is out of bounds for a dimension with size {length}")

    require_within(index, 0, length - 1, explain)


def _checked_copy(xp: Namespace, indices: Array, sizes: Shape, name: str) -> Array:
    for axis, length in enumerate(sizes):
        _require_below(name, indices[axis], length)
    return indices.copy()


def _decompressed(xp: Namespace, offsets: Array, plain: Array, axis: int, limit: int, name: str) -> Array:
    """The rows and columns of CSR, if `axis` is 0, or else of CSC. The `plain` indices must be below `limit`."""
    complaint = f"{name}(): the compressed indices must rise from 0 to the number of values, {len(plain)}"
    if not len(offsets):
        raise RuntimeError(complaint)
    rises = (offsets[1:] >= offsets[:-1]).all() & (offsets[0] == 0) & (offsets[-1] == len(plain))
    checks.require(rises, lambda _: RuntimeError(complaint))
    _require_below(name, plain, limit)
    return xp.stack([_lines(xp, offsets, len(plain)), plain][:: -1 if axis else 1])


def _divisors(xp: Namespace, lines: Array, count: int) -> Array:
    """A column with the number of entries in each of `count` lines, or 1 if it has none."""
    return xp.maximum(xp.diff(_offsets(xp, xp.sort(lines), count)), 1).reshape(count, 1)


def _matching_ranges(xp: Namespace, left: Array, right: Array, limit: int) -> tuple[Array, Array, Array]:
    """The j at which right[j] is left[i] lie in `order` from starts[i] on. There are offsets[i + 1] - offsets[i]."""
    keys, order = sorted_keys(right, limit)
    starts, ends = xp.searchsorted(keys, left), xp.searchsorted(keys, left, side="right")
    offsets = xp.zeros(len(left) + 1, xp.int64)
    offsets[1:] = xp.cumsum(ends - starts)
    return starts.astype(xp.int64), offsets, order


def _expanded_ranges(xp: Namespace, starts: Array, offsets: Array, order: Array, count: int) -> tuple[Array, Array]:
    lefts = _lines(xp, offsets, count)
    return lefts, order.take((starts - offsets[:-1]).take(lefts) + xp.arange(count))


def _pairs(xp: Namespace, left: Array, right: Array, limit: int) -> tuple[Array, Array]:
    """Each i and j at which left[i] == right[j], in the order of i and then of j. The keys are below `limit`."""
    starts, offsets, order = matching_ranges(left, right, limit)
    return expanded_ranges(starts, offsets, order, int(offsets[-1]))


def _corners(xp: Namespace, rows: Array, lefts: Array, columns: Array, rights: Array) -> Array:
    """The indices of the terms of a product: the row of each left entry, and the column of each right one."""
    if xp is not np:
        return xp.stack([rows[lefts], columns[rights]])
    indices = np.empty((2, len(lefts)), np.int64)
    take_rows.into(indices[0], rows, 0, lefts)
    take_rows.into(indices[1], columns, 0, rights)
    return indices


def _lists(*counts: int) -> tuple[Layout, ...]:
    return tuple([Layout((count,), INT64) for count in counts])


sparse_product = tuned(
    "sparse_product",
    _sparse_product,
    spec=Spec(lambda values, dense, rows, columns, height: Layout((height, dense.shape[1]), dense.dtype)),
)
sampled_product = tuned(
    "sampled_product", _sampled_product, spec=Spec(lambda left, right, rows, columns: same(rows, left.dtype))
)
sorted_keys = tuned("sorted_keys", _sorted_keys, widen=False, spec=Spec(lambda keys, limit: (same(keys), same(keys))))
keys = Kernel("sparse_keys", _keys, spec=Spec(lambda indices, sizes: Layout(indices.shape[1:], INT64)))
numbered = tuned(
    "numbered_entries",
    _numbered,
    widen=False,
    spec=Spec(lambda indices, sizes: (*_lists(indices.shape[1], indices.shape[1]), Layout((), INT64))),
)
merged = Kernel("merged_entries", _merged, spec=SHAPED_BY_VALUES)
offsets = Kernel("line_offsets", _offsets, spec=Spec(lambda lines, count: Layout((count + 1,), INT64)))
divisors = Kernel("line_divisors", _divisors, spec=Spec(lambda lines, count: Layout((count, 1), INT64)))
checked_copy = tuned("checked_indices", _checked_copy, widen=False, spec=Spec(lambda indices, *options: same(indices)))
decompressed = tuned(
    "decompressed_indices",
    _decompressed,
    widen=False,
    spec=Spec(lambda offsets, plain, *options: Layout((2, plain.shape[0]), INT64)),
)
matching_ranges = tuned(
    "matching_ranges",
    _matching_ranges,
    widen=False,
    spec=Spec(lambda left, right, limit: _lists(left.shape[0], left.shape[0] + 1, right.shape[0])),
)
expanded_ranges = tuned(
    "expanded_ranges", _expanded_ranges, widen=False, spec=Spec(lambda starts, offsets, order, n: _lists(n, n))
)
pairs = Kernel("equal_pairs", _pairs, spec=SHAPED_BY_VALUES)
corners = Kernel("term_indices", _corners, spec=Spec(lambda rows, lefts, *others: Layout((2, lefts.shape[0]), INT64)))
