"""Gathering and scattering along one dimension: single elements, and whole slices."""

from __future__ import annotations

from typing import Any

from pullback import _kernels as kernels
from pullback._core import Addend, Primitive, Tensor, dtypes, wrap
from pullback._core.define import linear_map, primitive, unchanged
from pullback._core.memory import Array
from pullback._core.native import Promotion, lies_within, replaced_length
from pullback._core.op.widening import in_float32
from pullback._core.rules.repair import none_of
from pullback._kernels import indexing
from pullback._kernels.specs import INT64
from pullback._ops.arguments import Number, Shape, axis_of
from pullback._ops.batching import padded
from pullback._ops.creation.factories import arange
from pullback._ops.export import export, method
from pullback._ops.indexing.subscripts import batched_like, put, put_add, take
from pullback._ops.pointwise.comparison import fill_value, selected
from pullback._ops.shape.views import broadcast_tensors, expanded, reshaped


def scattering(name: str, kernel: kernels.Kernel, *vjp: Any, **options: Any) -> Primitive:
    """An op that brings `src`, which is 0-d or has the shape of `index`, into `self`."""
    op: Primitive = primitive(
        name,
        "self src axis index",
        kernel,
        vjp,
        promotion=Promotion.SAME,
        updates=True,
        batch=lambda x, src, axis, index: op(x, expanded(padded(src, index.ndim), index.shape), axis + 1, index),
        **options,
    )
    return op


def _stays(shape: Shape, axis: int, index: Tensor) -> Tensor:
    """Whether no later element of `index` picks the same place."""
    turns = arange(index.shape[axis], device=index.device)
    turns = expanded(reshaped(turns, turns.shape + (1,) * (index.ndim - 1 - axis)), index.shape)
    blank = wrap(kernels.full.on(index._device, tuple(shape), 0, INT64))
    return gathered(scattered.consuming(blank, turns, axis, index), axis, index) == turns


# These take an int64 `index` that has been checked.
gathered: Primitive = linear_map(
    "gather",
    "self axis index",
    indexing.gather,
    lambda g, axis, index: Addend(scatter_summed, g, axis, index),
    batch=lambda x, axis, index: gathered(x, axis + 1, index),
    holomorphic=True,
)
scattered: Primitive = scattering(
    "scatter",
    indexing.scatter,
    lambda g, axis, index: scattered.reusing(g, none_of(g), axis, index),
    lambda g, axis, index: selected(gathered(g, axis, index), _stays(g.shape, axis, index)),
    linear="self+src",
    holomorphic=True,
)
scatter_summed: Primitive = scattering(
    "scatter_add",
    indexing.scatter_sum,
    unchanged,
    lambda g, axis, index: gathered(g, axis, index),
    linear="self+src",
    covering="self",
    holomorphic=True,
)


def require_below(name: str, index: Array, length: int, error: type[Exception], least: int = 0) -> None:
    def explain(bad: int) -> Exception:
        return error(f"{name}(): index {bad} is out of bounds for a dimension with size {length}")

    kernels.require_within(index, least, length - 1, explain)


def checked_index(
    name: str, index: Tensor, length: int, error: type[Exception] = RuntimeError, least: int = 0
) -> Tensor:
    """`index` as int64. Unlike `[]`, most of these ops take no negative index."""
    if index.dtype is not dtypes.int64:
        if index.dtype is not dtypes.int32 and index.numel():
            raise RuntimeError(f"{name}(): Expected dtype int32 or int64 for index, but got {index.dtype}")
        index = index.to(dtypes.int64)
    require_below(name, index._physical, length, error, least)
    return index


def with_axis(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.view(1)


def picked(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """The element at `index` of each line along `axis`. `index` is valid, and may lack that axis."""
    if index.ndim == input.ndim:
        return gathered(input, axis, index)
    shape = index.shape
    return reshaped(gathered(input, axis, reshaped(index, (*shape[:axis], 1, *shape[axis:]))), shape)


def elements_along(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    """The axis and the checked index, for an op on single elements. Both tensors have an axis."""
    axis = axis_of(dim, input.ndim)
    if not lies_within(index, input, axis):
        raise RuntimeError(
            f"{name}(): the index {list(index.shape)} must have as many dimensions as the input "
            f"{list(input.shape)}, and be no larger apart from dimension {dim}"
        )
    return axis, checked_index(name, index, input.shape[axis])


@export()
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Pick elements along `dim`. For a matrix and `dim=1`, `result[i, j] = input[i, index[i, j]]`.

    `index` has as many dimensions as `input`, and the result has its shape.
    """
    if sparse_grad and input.ndim == index.ndim > 0:
        from pullback._ops.sparse.gradients import gathered_sparsely

        return gathered_sparsely(input, dim, index)
    if input.ndim == index.ndim > 0:
        return gathered(input, *elements_along("gather", input, dim, index))
    if not index.numel():
        return input.new_zeros(index.shape)
    source = with_axis(input)
    return gathered(source, *elements_along("gather", source, dim, with_axis(index))).view(index.shape)


def covered_part(name: str, src: Tensor, index: Tensor) -> Tensor:
    """The leading part of `src` that has the shape of `index`."""
    if src.shape == index.shape:
        return src
    src = with_axis(src)
    if not lies_within(index, src):
        raise RuntimeError(f"{name}(): the index {list(index.shape)} must fit inside src {list(src.shape)}")
    return src[tuple(map(slice, index.shape))]


def _scatter(name: str, op: Primitive, input: Tensor, dim: int, index: Tensor, src: Any, in_place: bool) -> Tensor:
    if not index.numel():
        return input if in_place else input.clone()
    target, index = with_axis(input), with_axis(index)
    src = covered_part(name, src, index) if isinstance(src, Tensor) else fill_value(name, src, input.dtype)
    result = (op.in_place if in_place else op)(target, src, *elements_along(name, target, dim, index))
    return input if in_place else result if target is input else result.view(())


def _scatter_op(reduce: str | None) -> Primitive:
    if reduce not in (None, "add"):
        raise RuntimeError(f"scatter(): reduce must be either 'add' or 'multiply', not {reduce!r}")
    return scattered if reduce is None else scatter_summed


@method()
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Number | None = None, reduce: str | None = None
) -> Tensor:
    source = value if src is None else src
    if reduce == "multiply":
        factors = source if isinstance(source, Tensor) else input.new_full(index.shape, source)
        return input.scatter_reduce_(dim, index, factors, "prod")
    return _scatter("scatter", _scatter_op(reduce), input, dim, index, source, True)


@export()
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Number | None = None, reduce: str | None = None
) -> Tensor:
    """`input` with elements written along `dim`. For a matrix and `dim=1`, `result[i, index[i, j]] = src[i, j]`.

    `src` may be a number. With `reduce`, "add" or "multiply", the values combine with what is there. Without it, of
    several values for one place only the one that stays gets a gradient.
    """
    if reduce == "multiply":
        return scatter_(batched_like(input, index, src), dim, index, src, value=value, reduce=reduce)
    return _scatter("scatter", _scatter_op(reduce), input, dim, index, value if src is None else src, False)


@method()
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter("scatter_add", scatter_summed, input, dim, index, src, True)


@export()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input` with elements added along `dim`. For a matrix and `dim=1`, `result[i, index[i, j]] += src[i, j]`."""
    return _scatter("scatter_add", scatter_summed, input, dim, index, src, False)


def slices_along(
    name: str, input: Tensor, dim: int, index: Tensor, may_be_negative: bool = False
) -> tuple[Tensor, int, Tensor]:
    if index.ndim > 1:
        raise IndexError(f"{name}(): Index is supposed to be a vector, but has shape {list(index.shape)}")
    target = input if input.ndim else input.view(1)
    axis = axis_of(dim, target.ndim)
    length = target.shape[axis]
    return target, axis, checked_index(name, with_axis(index), length, IndexError, -length * may_be_negative)


@export()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A copy of the slices along `dim` that the vector `index` lists. For `dim=1`, `input[:, index]`."""
    taken = take(*slices_along("index_select", input, dim, index))
    return (taken if input.ndim else taken.view(()))._named("IndexSelectBackward0")


def slices_for(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, int, Tensor]:
    """The arguments of a primitive that writes the slices of `source`."""
    target, axis, index = slices_along(name, input, dim, index)
    expected = replaced_length(target.shape, axis, index.numel())
    if (source.shape or (1,)) != expected:
        raise RuntimeError(f"{name}(): the source must have shape {list(expected)}, but has {list(source.shape)}")
    return target, source, axis, index


def _shaped_as(input: Tensor, result: Tensor) -> Tensor:
    return result if input.ndim else result.view(())


@in_float32
def _add_scaled_slices(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number) -> Tensor:
    put_add.in_place(*slices_for("index_add", input, dim, index, source * fill_value("index_add", alpha, source.dtype)))
    return input


@method()
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    if alpha != 1:
        return _add_scaled_slices(input, dim, index, source, alpha)
    put_add.in_place(*slices_for("index_add", input, dim, index, source))
    return input


@export()
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """`input` with slices added along `dim`. For `dim=0`, `result[index[i]] += alpha * source[i]`."""
    if alpha != 1:
        return _add_scaled_slices(batched_like(input, index, source), dim, index, source, alpha)
    return _shaped_as(input, put_add(*slices_for("index_add", input, dim, index, source)))


@method()
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    put.in_place(*slices_for("index_copy", input, dim, index, source))
    return input


@export()
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input` with slices replaced along `dim`. For `dim=0`, `result[index[i]] = source[i]`."""
    return _shaped_as(input, put(*slices_for("index_copy", input, dim, index, source)))


@method()
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    target, axis, index = slices_along("index_fill", input, dim, index, True)
    put.in_place(target, fill_value("index_fill", value, input.dtype), axis, index)
    return input


@export()
def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """`input` with `value` throughout the slices along `dim` that the vector `index` lists."""
    target, axis, index = slices_along("index_fill", input, dim, index, True)
    return _shaped_as(input, put(target, fill_value("index_fill", value, input.dtype), axis, index))


@export()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements at which the bool `mask` is true. The two broadcast together."""
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"masked_select: expected BoolTensor for mask, but got {mask.dtype}")
    values, chosen = (input, mask) if input.shape == mask.shape else broadcast_tensors(input, mask)
    return values[chosen]
