"""Transposing, joining and selecting from sparse tensors. Only the transpose of CSR or CSC shares the values."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from pullback._core import Tensor
from pullback._ops.arguments import axis_of, integers, ordered_axes
from pullback._ops.devices import sparse_coo, sparse_csc
from pullback._ops.indexing.scatter import checked_index
from pullback._ops.indexing.subscripts import nonzero, take
from pullback._ops.shape import joining
from pullback._ops.sparse.construction import relaid
from pullback._ops.sparse.pattern import Pattern, equal_pairs
from pullback._ops.sparse.tensor import (
    SparseTensor,
    assembled,
    countable,
    is_sparse,
    not_offered,
    offer,
    pattern_of,
    stored,
)


def _replaced(items: Sequence[Any], place: int, *new: Any) -> list[Any]:
    changed = list(items)
    changed[place : place + 1] = new
    return changed


@offer()
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    pattern, axes = pattern_of(input), ordered_axes(integers(order, dims), input.ndim)
    rank = len(pattern.sizes)
    if len(axes) != input.ndim:
        raise RuntimeError(f"permute(): {list(axes)} is no order of {input.ndim} dimensions")
    if any(axis >= rank for axis in axes[:rank]):
        raise NotImplementedError(not_offered("exchanging a sparse dimension with a dense one"))
    values = stored(input)
    if rank < input.ndim:
        values = values.permute(0, *[axis - rank + 1 for axis in axes[rank:]])
    return assembled(pattern.permuted(axes[:rank]), values.clone() if pattern.layout is sparse_coo else values)


@offer("swapaxes", "swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    order, first, second = list(range(input.ndim)), axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    if order:
        order[first], order[second] = second, first
    return permute(input, order)


@offer()
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t() takes a tensor of at most 2 dimensions, not {input.ndim}")
    return transpose(input, 0, -1)


SparseTensor.T = property(lambda input: permute(input, range(input.ndim)[::-1]))  # type: ignore[assignment, method-assign]
SparseTensor.mT = property(lambda input: transpose(input, -2, -1))  # type: ignore[assignment, method-assign]
SparseTensor.H = property(lambda input: t(input).conj())  # type: ignore[assignment, method-assign]
SparseTensor.mH = property(lambda input: input.mT.conj())  # type: ignore[assignment, method-assign]


@offer()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    pattern, values, axis = pattern_of(input), stored(input).clone(), axis_of(dim, input.ndim + 1)
    if axis > len(pattern.sizes):
        return assembled(pattern, values.unsqueeze(axis - len(pattern.sizes) + 1))
    old, sizes = pattern.indices, pattern.sizes
    indices = joining.cat([old[:axis], old.new_zeros(1, pattern.count), old[axis:]])
    is_sorted = pattern.is_coalesced and pattern.layout is not sparse_csc
    return assembled(Pattern(indices, (*sizes[:axis], 1, *sizes[axis:]), is_sorted), values)


@offer("concat", "concatenate", method=False)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if not all(map(is_sparse, tensors)):
        raise NotImplementedError(not_offered("cat() with a dense tensor"))
    if len({each.dtype for each in tensors}) > 1:
        tensors = [countable(each) for each in tensors]
    first, patterns = tensors[0], [pattern_of(each) for each in tensors]
    axis, rank = axis_of(dim, first.ndim), len(patterns[0].sizes)
    if len({(len(pattern_of(each).sizes), *_replaced(each.shape, axis, 0)) for each in tensors}) > 1:
        shapes = ", ".join(str(list(each.shape)) for each in tensors)
        raise RuntimeError(f"cat(): the shapes {shapes}, or their sparse dimensions, differ apart from dimension {dim}")
    *starts, length = itertools.accumulate([each.shape[axis] for each in tensors], initial=0)
    parts, indices = [stored(each) for each in tensors], [pattern.indices for pattern in patterns]
    for place, start in enumerate(starts):
        if axis < rank and start:
            indices[place] = indices[place].clone()
            indices[place][axis].add_(start)
        elif axis >= rank:
            part, inner = parts[place], axis - rank + 1
            margins = start, length - start - part.shape[inner]
            before, after = (part.new_zeros(_replaced(part.shape, inner, margin)) for margin in margins)
            parts[place] = joining.cat([before, part, after], inner)
    sizes = _replaced(first.shape, axis, length)[:rank]
    is_sorted = axis == 0 < rank and all(each.is_coalesced and each.layout is not sparse_csc for each in patterns)
    return relaid(Pattern(joining.cat(indices, 1), sizes, is_sorted), joining.cat(parts), first.layout)


@offer(method=False)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat([each.unsqueeze(dim) for each in tensors], dim)


@offer("row_stack", method=False)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([each.unsqueeze(0) if each.ndim == 1 else each for each in tensors])


@offer(method=False)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(tensors, 0 if tensors[0].ndim == 1 else 1)


@offer()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if not is_sparse(input) or is_sparse(index):
        raise NotImplementedError(not_offered("serving as an index"))
    pattern, axis = pattern_of(input), axis_of(dim, input.ndim)
    if axis >= len(pattern.sizes):
        return assembled(pattern, stored(input).index_select(axis - len(pattern.sizes) + 1, index))
    if index.ndim > 1:
        raise IndexError(f"index_select(): the index must be a vector, but has the shape {list(index.shape)}")
    length = pattern.sizes[axis]
    index = checked_index("index_select", index if index.ndim else index.view(1), length, IndexError, -length)
    index._device.wait()
    if index._device is not input._device:
        index = index.to(input.device)
    places, entries = equal_pairs(index % (length or 1), pattern.axes[axis], (length,))
    indices = take(pattern.indices, 1, entries)
    indices[axis] = places
    chosen = Pattern(indices, _replaced(pattern.sizes, axis, index.shape[0]))
    return relaid(chosen, take(stored(input), 0, entries), pattern.layout)


@offer("narrow_copy")
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    pattern, axis = pattern_of(input), axis_of(dim, input.ndim)
    if axis >= len(pattern.sizes):
        return assembled(pattern, stored(input).narrow(axis - len(pattern.sizes) + 1, start, length).clone())
    size, first, length = pattern.sizes[axis], operator.index(start), operator.index(length)
    first += size if first < 0 else 0
    if not 0 <= first <= first + length <= size:
        raise IndexError(f"narrow(): {length} elements from {start} on do not lie within a dimension of size {size}")
    (entries,) = nonzero((pattern.axes[axis] >= first) & (pattern.axes[axis] < first + length), as_tuple=True)
    indices = take(pattern.indices, 1, entries)
    indices[axis] -= first
    chosen = pattern.but(indices=indices, sizes=_replaced(pattern.sizes, axis, length))
    return assembled(chosen, take(stored(input), 0, entries))


@offer()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    axis, index = axis_of(dim, input.ndim), operator.index(index)
    if not input.ndim or not -input.shape[axis] <= index < input.shape[axis]:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} of the shape {list(input.shape)}")
    line = narrow(input, axis, index, 1)
    pattern, values = pattern_of(line), stored(line)
    if axis >= len(pattern.sizes):
        return assembled(pattern, values.squeeze(axis - len(pattern.sizes) + 1))
    if not (rest := _replaced(range(len(pattern.sizes)), axis)):
        return values.sum(0, dtype=values.dtype)
    return assembled(Pattern(pattern.picked(rest), _replaced(pattern.sizes, axis), pattern.is_coalesced), values)


@offer()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple([select(input, dim, index) for index in range(input.shape[dim])])


@offer()
def __iter__(input: Tensor) -> Any:
    return (select(input, 0, index) for index in range(len(input)))


@offer()
def __getitem__(input: Tensor, key: Any) -> Tensor:
    """For ints, slices without a step, None, and at most one vector of indices."""
    parts, axis, result = list(key) if isinstance(key, tuple) else [key], 0, input
    named = sum(part is not None and part is not ... for part in parts)
    if named > input.ndim:
        raise IndexError(f"too many indices for a tensor of {input.ndim} dimensions")
    parts = [
        input.new_tensor(part, dtype=pattern_of(input).indices.dtype) if _is_int_list(part) else part for part in parts
    ]
    vectors = [part for part in parts if isinstance(part, Tensor) and part.ndim]
    for part in parts:
        if part is ...:
            axis += input.ndim - named
        elif part is None:
            result, axis = result.unsqueeze(axis), axis + 1
        elif isinstance(part, slice) and part.step in (None, 1):
            start, stop, _ = part.indices(result.shape[axis])
            is_whole = stop - start == result.shape[axis]
            result, axis = result if is_whole else result.narrow(axis, start, max(stop - start, 0)), axis + 1
        elif len(vectors) == 1 and part is vectors[0] and part.ndim == 1 and part.dtype.name.startswith("int"):
            result, axis = (
                result.index_select(axis, part) if is_sparse(result) else take(result, axis, part.long()),
                axis + 1,
            )
        elif hasattr(part, "__index__") and not getattr(part, "ndim", 0) and not _is_truth(part):
            result = result.select(axis, part)
        else:
            raise NotImplementedError(not_offered("this kind of indexing"))
    return result


def _is_int_list(part: Any) -> bool:
    return isinstance(part, list) and all(type(each) is int for each in part)


def _is_truth(part: Any) -> bool:
    return isinstance(part, bool) or "bool" in str(getattr(part, "dtype", ""))
