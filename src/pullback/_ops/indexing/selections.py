"""Reading and writing by flat places, by masks and with reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import constant, primitive
from pullback._core.native import replaced_length
from pullback._core.op.promotion import scalar_tensor
from pullback._kernels import indexing as kernels
from pullback._ops.arguments import axis_of, broadcast_shapes, require_same_dtype
from pullback._ops.creation.factories import arange
from pullback._ops.export import export
from pullback._ops.indexing import subscripts as indexing
from pullback._ops.indexing.scatter import (
    checked_index,
    covered_part,
    elements_along,
    gathered,
    scatter_summed,
    scattered,
    scattering,
    slices_for,
    with_axis,
)
from pullback._ops.indexing.subscripts import ALL, batched_like, put_add
from pullback._ops.nn.fused import backward_kernel
from pullback._ops.pointwise.comparison import keep
from pullback._ops.random.draws import whole_numbers
from pullback._ops.reductions.scans import delayed, recurrence
from pullback._ops.shape.joining import cat
from pullback._ops.shape.views import expanded, reshaped


def _flat_places(name: str, index: Tensor, length: int) -> Tensor:
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}(): Expected a long tensor for index, but got {index.dtype}")
    return checked_index(name, index, length, IndexError, -length)


@export()
def take(input: Tensor, index: Tensor) -> Tensor:
    """`input.flatten()[index]`, which has the shape of `index`."""
    return indexing.take(reshaped(input, (input.numel(),)), 0, _flat_places("take", index, input.numel()))


@export(in_place=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`input` with `source` at the places `index` of its flattened form. `accumulate` adds to what is there."""
    if index.numel() != source.numel():
        raise IndexError(f"put(): the index has {index.numel()} elements, but the source has {source.numel()}")
    places, write = _flat_places("put", index, input.numel()).reshape(-1), put_add if accumulate else indexing.put
    return write(input.reshape(-1), source.reshape(-1), 0, places).view(input.shape)


@export()
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with broadcasting in the other dimensions. It suits the indices from `argsort`."""
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    if input.ndim != indices.ndim or indices.dtype is not dtypes.int64:
        raise RuntimeError(
            f"take_along_dim(): expected int64 indices with {input.ndim} dimensions, but got {indices.dtype} "
            f"{list(indices.shape)}"
        )
    axis, length = indexing.axis_with_length("take_along_dim", input, dim)
    indices = checked_index("take_along_dim", indices, length, least=-length)
    input_lines, index_lines = replaced_length(input.shape, axis, 1), replaced_length(indices.shape, axis, 1)
    if input_lines != index_lines:
        shape = replaced_length(broadcast_shapes(input_lines, index_lines), axis, -1)
        input, indices = input.expand(shape), indices.expand(shape)
    return gathered(input, axis, indices)


_true_ranks = primitive("true_ranks", "mask supply", kernels.true_ranks)


@export(in_place=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input` with the places where `mask` is true filled, in order, from the flattened `source`."""
    require_same_dtype("masked_scatter", input, source)
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"masked_scatter needs a boolean mask, not {mask.dtype}; convert it with .bool()")
    chosen = mask if mask.shape == input.shape else expanded(mask, broadcast_shapes(input.shape, mask.shape))
    supply = source if source.ndim == 1 else reshaped(source, (source.numel(),))
    if not supply.numel():  # the ranks of what is not chosen need a place too
        supply = cat([supply, supply.new_zeros(1)])
    return indexing.take(supply, 0, _true_ranks(chosen, source.numel())).where(mask, input)


def _replaced(name: str, input: Tensor, src: Tensor, region: Callable[[Tensor], Tensor]) -> Tensor:
    result = batched_like(input, src)
    part = region(result)
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: expected src to have the size {list(part.shape)}, but it is {list(src.shape)}")
    part.copy_(src)
    return result


@export()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy of `input` whose part `select(dim, index)` holds `src`."""
    return _replaced("select_scatter", input, src, lambda x: x.select(dim, index))


@export()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    """A copy of `input` whose part `start:end:step` along `dim` holds `src`."""
    key = (*[ALL] * axis_of(dim, input.ndim), slice(start, end, step))
    return _replaced("slice_scatter", input, src, lambda x: x[key])


@export()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy of `input` whose part `diagonal(offset, dim1, dim2)` holds `src`."""
    return _replaced("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


@export()
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy of `input` whose part `as_strided(size, stride, storage_offset)` holds `src`."""
    return _replaced("as_strided_scatter", input, src, lambda x: x.as_strided(size, stride, storage_offset))


def _share_among_winners(
    g: Tensor, self: Tensor, src: Tensor, axis: int, index: Tensor, result: Tensor, counts_self: bool
) -> tuple[Tensor, Tensor]:
    """Equal winners share the gradient, and so do NaNs."""
    best = constant(result)
    self_wins, src_wins = (self == best) | (self != self), (src == gathered(best, axis, index)) | (src != src)
    if not counts_self:
        self_wins = scattered.consuming(self_wins, scalar_tensor(False, dtypes.bool), axis, index)
    share = g / scatter_summed.consuming(self_wins.to(g.dtype), src_wins.to(g.dtype), axis, index)
    return keep(share, self_wins), keep(gathered(share, axis, index), src_wins)


def _others_in_group(g: Tensor, self: Tensor, src: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Tensor]:
    """For each factor, the product of the others at its place. Scans from both ends avoid dividing by a zero."""
    own = arange(self.numel(), device=self.device)
    groups = cat([own, gathered(own.view(self.shape), axis, index).view(-1)])
    ranked, order = groups.sort()
    factors = cat([self.reshape(-1), src.reshape(-1)])[order]

    def before(factors: Tensor, ranked: Tensor) -> Tensor:
        starts = ranked != delayed(ranked, 0, -1)
        return recurrence(starts.to(g.dtype), delayed(factors, 0, 0).masked_fill(starts, 0), 0)

    others = before(factors, ranked) * before(factors.flip(0), ranked.flip(0)).flip(0)
    for_self, for_src = (g.reshape(-1)[groups] * others[order.argsort()]).split([self.numel(), src.numel()])
    return for_self.view(self.shape), for_src.view(src.shape)


def _reducing(reduce: str, rule: Callable[..., Any], counts_self: bool = True, **traits: Any) -> Primitive:
    name, kernel = f"scatter_{reduce}{'' if counts_self else '_of_src'}", getattr(kernels, f"scatter_{reduce}")
    return scattering(name, kernel, joint=rule, inputs="self src", node="ScatterReduceBackward0", **traits)


def _extreme(reduce: str, counts_self: bool) -> Primitive:
    """Without `counts_self`, the indexed places of `self` hold a stand-in, which may tie but must get no share."""

    def rule(g: Tensor, self: Tensor, src: Tensor, axis: int, index: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        return _share_among_winners(g, self, src, axis, index, result, counts_self)

    return _reducing(reduce, rule, counts_self)


_product_backward = backward_kernel(
    kernels.scatter_prod_backward,
    "g_out self src axis index",
    _others_in_group,
    inputs="g_out self src",
    outputs="for_self for_src",
    linear="g_out",
    complex_adapter="composed",
)
_product = _reducing(
    "prod", lambda g, self, src, axis, index: _product_backward(g, self, src, axis, index), holomorphic=True
)
# By `reduce` and `include_self`.
_REDUCTIONS = {
    (reduce, own): _extreme(reduce, own) if reduce.startswith("a") else _product if reduce == "prod" else scatter_summed
    for reduce in ("sum", "mean", "prod", "amax", "amin")
    for own in (True, False)
}


def _neutral(reduce: str, dtype: dtypes.dtype) -> Tensor:
    if reduce not in ("amax", "amin"):
        return scalar_tensor(int(reduce == "prod"), dtype)
    least, most = (-math.inf, math.inf) if dtype.is_floating_point else whole_numbers(dtype)
    return scalar_tensor(least if reduce == "amax" else most, dtype)


def _reduced(target: Tensor, src: Tensor, axis: int, index: Tensor, reduce: str, include_self: bool) -> Tensor:
    start = target if include_self else scattered(target, _neutral(reduce, target.dtype), axis, index)
    result = _REDUCTIONS[reduce, bool(include_self)](start, src, axis, index)
    if reduce != "mean":
        return result
    own, one = target.new_full(target.shape, int(include_self), dtype=dtypes.int32), scalar_tensor(1, dtypes.int32)
    terms = scatter_summed.consuming(own, one, axis, index).to(
        target.dtype if target.dtype.is_differentiable else dtypes.int64
    )
    terms = terms if include_self else terms.clamp_min(1)
    return result / terms if target.dtype.is_differentiable else (result // terms).to(target.dtype)


@export(in_place=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter`, but all that arrives at one place is combined by `reduce`.

    That is "sum", "prod", "mean", "amax" or "amin". Without `include_self`, the old value of such a place is left out.
    """
    require_same_dtype("scatter_reduce", input, src)
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if (reduce, True) not in _REDUCTIONS:
        raise RuntimeError(f"scatter_reduce(): reduce is {reduce!r}; choose among sum, mean, prod, amin and amax")
    if not index.numel():
        return input.clone()
    target, index = with_axis(input), with_axis(index)
    src, (axis, index) = (
        covered_part("scatter_reduce", src, index),
        elements_along("scatter_reduce", target, dim, index),
    )
    result = _reduced(target, src, axis, index, reduce, include_self).contiguous()
    return result if input.ndim else result.view(())


@export(in_place=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `index_add`, but the slices are combined by "prod", "mean", "amax" or "amin".

    Without `include_self`, the old values of a listed slice are left out.
    """
    require_same_dtype("index_reduce", input, source)
    if reduce == "sum" or (reduce, True) not in _REDUCTIONS:
        raise RuntimeError(
            f"index_reduce(): reduce is {reduce!r}; choose among mean, prod, amin and amax, or use index_add"
        )
    target, source, axis, index = slices_for("index_reduce", input, dim, index, source)
    source = with_axis(source)
    index = expanded(reshaped(index, index.shape + (1,) * (source.ndim - 1 - axis)), source.shape)
    result = _reduced(target, source, axis, index, reduce, include_self).contiguous()
    return result if input.ndim else result.view(())
