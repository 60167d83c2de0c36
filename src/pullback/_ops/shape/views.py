"""Ops that show the same memory in another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pullback._core import Primitive, Size, Tensor, dtypes, errors
from pullback._core.define import view as define_view
from pullback._core.native import (
    can_be_viewed,
    conjugated,
    expand_kernel,
    expanded_shape,
    inferred_shape,
    reshape_kernel,
    squeezed_shape,
    unsqueezed_shape,
)
from pullback._ops import arguments
from pullback._ops.arguments import Dims, Shape, axis_of, integers, ordered_axes, shifted
from pullback._ops.batching import padded
from pullback._ops.export import attribute, export, function, method


def _cannot_view(input: Tensor, shape: Shape) -> str:
    return (
        f"view size {list(shape)} is not compatible with the input's size {list(input.shape)} and stride "
        f"{list(input.stride())}. Use .reshape(...) instead."
    )


_view: Primitive = define_view(
    "view",
    "self shape",
    reshape_kernel,
    lambda g, self_shape: reshaped(g, self_shape),
    batch=lambda x, shape: _view(x, (x.shape[0], *shape)),
    any_layout=lambda x, shape: reshaped(x, shape),
    diagnose=_cannot_view,
)
_permute: Primitive = define_view(
    "permute",
    "self dims",
    lambda xp, x, dims: x.transpose(dims),
    lambda g, dims: _permute(g, tuple(sorted(range(len(dims)), key=dims.__getitem__))),
    batch=lambda x, dims: _permute(x, (0, *shifted(dims))),
)
_transpose: Primitive = define_view(
    "transpose",
    "self dim0 dim1",
    lambda xp, x, dim0, dim1: x.swapaxes(dim0, dim1),
    lambda g, dim0, dim1: _transpose(g, dim0, dim1),
    batch=lambda x, dim0, dim1: _transpose(x, dim0 + 1, dim1 + 1),
)
expanded: Primitive = define_view(
    "expand",
    "self shape",
    expand_kernel,
    lambda g: g,
    batch=lambda x, shape: expanded(padded(x, len(shape) + 1), (x.shape[0], *shape)),
    passes_reach=True,
)
alias = define_view("alias", "self", lambda xp, x: x.view(), lambda g: g, batch=lambda x: x, passes_reach=True)


def reshaped(input: Tensor, shape: Sequence[int]) -> Tensor:
    """`reshape` for a shape that is known to fit."""
    return _view(input if can_be_viewed(input, shape) else input.contiguous(), shape)


@method()
def view(input: Tensor, *shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The same memory in another shape, in which one size may be -1, or read as another dtype.

    It raises if the strides do not allow that shape, where `reshape` would copy.
    """
    if dtype is not None or (shape and type(shape[0]) is dtypes.dtype):
        return input._view_dtype(dtype or shape[0])
    return _view(input, inferred_shape(integers(shape, size), input.numel()))


@export()
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1. It is a view if possible, or else a copy."""
    return reshaped(input, inferred_shape(integers(sizes, shape), input.numel()))


@method()
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view(other.shape)`."""
    return view(input, other.shape)


@method()
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape(other.shape)`."""
    return reshape(input, other.shape)


@export()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included. It is a view if the strides allow."""
    shape, first, last = tuple(input.shape), axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim)
    if first > last:
        raise RuntimeError(f"flatten() has invalid args: start_dim {start_dim} cannot come after end_dim {end_dim}")
    if first == last and shape:
        return input
    return reshaped(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@export()
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with `dim` split into `sizes`, of which one may be -1."""
    shape, axis = tuple(input.shape), axis_of(dim, input.ndim)
    if not len(sizes) or not shape:
        raise RuntimeError("unflatten: the sizes must be non-empty, and the tensor must have a dimension")
    return _view(input, (*shape[:axis], *inferred_shape(integers((sizes,)), shape[axis]), *shape[axis + 1 :]))


@export()
def ravel(input: Tensor) -> Tensor:
    """All the elements as one contiguous vector. It is a view if `input` is contiguous."""
    return _view(input.contiguous(), (input.numel(),))


@export()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1 at the position `dim`."""
    return _view(input, unsqueezed_shape(input, dim))._named("UnsqueezeBackward0")


@export()
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """A view without the dimensions of size 1: all of them, or only those among `dim`."""
    shape = squeezed_shape(input, (dim, *more) if more else dim)
    return _view(input, shape)._named("SqueezeBackward0" if dim is None else "SqueezeBackward1")


@export()
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view whose dimension i is dimension `dims[i]` of `input`."""
    given = integers(order, dims)
    if len(given) != input.ndim:
        raise RuntimeError(f"permute: the tensor has {input.ndim} dimensions, but the order is {list(given)}")
    return _permute(input, ordered_axes(given, input.ndim))


@export("swapaxes", "swapdims")
def transpose(input: Tensor, dim0: int | Sequence[int], dim1: int | None = None) -> Tensor:
    """A view with `dim0` and `dim1` swapped. As in NumPy, `dim0` alone may list all dimensions in a new order."""
    if dim1 is None:
        if not isinstance(dim0, (tuple, list)):
            raise TypeError("transpose() needs two dimensions to swap")
        return permute(input, dim0)
    first, second = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)  # type: ignore[arg-type]
    return _transpose(input, first, second) if input.ndim else alias(input)


@export()
def t(input: Tensor) -> Tensor:
    """A view of a matrix with rows and columns swapped. A vector or a 0-d tensor keeps its shape."""
    if input.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {input.ndim}D")
    return (_transpose(input, 0, input.ndim - 1) if input.ndim else alias(input))._named("TBackward0")


@attribute()
def T(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order. `mT` swaps only the last two."""
    if input.ndim == 2:
        return _permute(input, (1, 0))
    if input.ndim > 2:
        errors.warn_once("The use of `x.T` on tensors of dimension above 2 moves the batch too. x.mT keeps it first.")
    return _permute(input, tuple(reversed(range(input.ndim))))


@attribute()
def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"tensor.H needs a matrix, but the shape is {list(input.shape)}; a batch of them has .mH")
    return conjugated(input.T)


@attribute()
def mT(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError(
            f"tensor.mT needs two dimensions to swap, but the shape is {list(input.shape)}; for a column, use "
            "unsqueeze(1)"
        )
    return transpose(input, -2, -1) if input.ndim else input


@attribute()
def mH(input: Tensor) -> Tensor:
    """The last two dimensions swapped, and complex values conjugated."""
    return conjugated(mT(input))


@export("moveaxis")
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the dimensions `source` at the positions `destination`. The others keep their order."""
    if type(source) is type(destination) is int and (order := list(range(input.ndim))):
        moved = order.pop(axis_of(source, input.ndim))
        order.insert(axis_of(destination, input.ndim), moved)
        return _permute(input, tuple(order))
    sources, destinations = ordered_axes(source, input.ndim), ordered_axes(destination, input.ndim)
    if len(sources) != len(destinations):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must have as many dims")
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return _permute(input, tuple(order[: input.ndim]))


@method(name="expand")
@export(name="broadcast_to")
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view in which dimensions of size 1 repeat to the given sizes. A size of -1 stays as it is.

    Extra sizes add leading dimensions. The repeats share memory, so `clone` the result before you write to it.
    """
    return expanded(input, expanded_shape(input.shape, integers(sizes, size)))


@method()
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand(other.shape)`."""
    return expand(input, other.shape)


@function()
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that a pointwise op would give for operands of these shapes."""
    listed = [arguments.integers((shape,)) for shape in shapes]
    if any(length < 0 for shape in listed for length in shape):
        raise ValueError(f"broadcast_shapes: a size cannot be negative, but the shapes are {listed}")
    return Size(arguments.broadcast_shapes(*listed))


@function()
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, each expanded to the shape that they broadcast to."""
    shape = arguments.broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple([tensor if tensor.shape == shape else expanded(tensor, shape) for tensor in tensors])


def _in_place(op: Any, *aliases: str) -> None:
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return input._reshape_as(op(input, *args, **kwargs))

    update.__doc__ = f"Give this tensor the shape and the strides of `{op.__name__}`'s result. No element moves."
    method(*aliases, name=op.__name__ + "_")(update)


for _op in (squeeze, unsqueeze, t):
    _in_place(_op)
_in_place(transpose, "swapaxes_", "swapdims_")
