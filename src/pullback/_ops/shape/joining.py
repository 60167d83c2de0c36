"""Joining tensors, cutting them into parts, and repeating them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor
from pullback._core.native import Promotion, have_one_rank, views_along
from pullback._kernels import layer_specs, specs
from pullback._kernels.specs import Layout, Spec
from pullback._ops.arguments import Shape, axis_of, integers, new_shape, ordered_axes
from pullback._ops.batching import axiswise
from pullback._ops.devices import contiguous_format
from pullback._ops.export import export, function, method
from pullback._ops.indexing.subscripts import ALL, axis_with_length, selected_place, sliced
from pullback._ops.shape.views import expanded, reshaped


def _parts(input: Tensor, axis: int, lengths: Sequence[int], node: str = "SplitBackward0") -> tuple[Tensor, ...]:
    return views_along(input, axis, lengths, sliced, node)


def _lengths(total: int, longest: int) -> list[int]:
    whole, rest = divmod(total, longest)
    return [longest] * whole + [rest] * (rest > 0)


def _cannot_join(axis: int, *tensors: Tensor) -> str:
    shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors[:8])
    return f"cat: Sizes of tensors must match except in dimension {axis}, but they are {shapes}"


_cat: Primitive = axiswise(
    "cat",
    "axis *tensors",
    kernels.concatenate,
    None,
    lambda g, axis, tensors_shape: _parts(g, axis, [shape[axis] for shape in tensors_shape]),
    linear="tensors",
    keeps_terms=True,
    promotion=Promotion.COMMON,
    diagnose=_cannot_join,
    holomorphic=True,
)


def _with_new_axis(axis: int, *arrays: Any) -> tuple[Any, ...]:
    key = (ALL,) * axis + (None,)
    return axis, *[array[key] for array in arrays]


stack_arrays = kernels.tuned(
    "stack",
    lambda xp, *args: kernels.concatenate(*_with_new_axis(*args)),
    widen=False,
    spec=Spec(lambda *args: layer_specs.joined(*_with_new_axis(*args))),
)
_stack: Primitive = axiswise(
    "stack",
    "axis *tensors",
    stack_arrays,
    None,
    lambda g, axis: views_along(g, axis, None, selected_place),
    linear="tensors",
    keeps_terms=True,
    promotion=Promotion.COMMON,
    holomorphic=True,
)


def tensor_list(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{name}(): argument 'tensors' must be tuple of Tensors, not {type(tensors).__name__}")
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(f"{name}(): expected a non-empty list of Tensors")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}(): expected Tensor as element {position}, but got {type(tensor).__name__}")
    return tensors


@function("concat", "concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors end to end along the existing dimension `dim`. Their other sizes must agree."""
    if have_one_rank(tensors) and (shape := tensors[0].shape) != (0,):
        return _cat(axis_of(dim, len(shape)), *tensors)
    for first in tensor_list("cat", tensors):
        if first.shape != (0,):
            break
    else:
        return _cat(0, *tensors)
    if not first.ndim:
        raise RuntimeError("cat: zero-dimensional tensors cannot be concatenated; use stack")
    axis = axis_of(dim, first.ndim)
    if first.ndim > 1 and (0,) in [tensor.shape for tensor in tensors]:  # an empty vector joins any shape
        hollow = (*first.shape[:axis], 0, *first.shape[axis + 1 :])
        tensors = [tensor.view(hollow) if tensor.shape == (0,) else tensor for tensor in tensors]
    return _cat(axis, *tensors)


@function()
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension, which takes the position `dim`."""
    if have_one_rank(tensors, True):
        return _stack(axis_of(dim, tensors[0].ndim + 1), *tensors)
    shape = tensor_list("stack", tensors)[0].shape
    for position, tensor in enumerate(tensors):
        if tensor.shape != shape:
            raise RuntimeError(
                f"stack needs tensors of equal size, but entry 0 is {list(shape)} and entry {position} is "
                f"{list(tensor.shape)}; pad them, or join them with cat"
            )
    return _stack(axis_of(dim, len(shape) + 1), *tensors)


@export()
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut `dim` into views of the given lengths, which must add up to its size."""
    axis, length = axis_with_length("split", input, dim)
    lengths = integers((split_sizes,))
    if sum(lengths) != length or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: the sizes {list(lengths)} must sum exactly to {length}, the size of dim {dim}")
    return _parts(input, axis, lengths, "SplitWithSizesBackward0")


@export()
def split(tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None) -> Any:
    """Cut `dim` into views of one length, the last of which may be shorter, or of the lengths in a list."""
    size = split_size if split_size_or_sections is None else split_size_or_sections
    if isinstance(size, (tuple, list)):
        return split_with_sizes(tensor, size, dim)
    axis, length = axis_with_length("split", tensor, dim)
    size = operator.index(size)
    if size < 0 or (size == 0 and length):
        raise RuntimeError(f"split: split_size must be positive for a dimension of size {length}, but got {size}")
    return _parts(tensor, axis, _lengths(length, size) if length else [0])


@export()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut `dim` into views of length `ceil(size / chunks)`. There may be fewer than `chunks` of them."""
    axis, length = axis_with_length("chunk", input, dim)
    if operator.index(chunks) <= 0:
        raise RuntimeError(f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    if not length and chunks >= 2**31:
        raise RuntimeError(f"chunk: cannot make {chunks} chunks")
    return _parts(input, axis, _lengths(length, -(-length // operator.index(chunks))) if length else [0] * chunks)


@export()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that dimension. This undoes `stack`."""
    axis, _ = axis_with_length("unbind", input, dim)
    return views_along(input, axis, None, selected_place, "UnbindBackward0")


@method()
def repeat(input: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """Lay copies side by side, with a count for each dimension: `[2, 3]` by `(4, 2)` gives `[8, 6]`.

    Extra counts add leading dimensions. `expand` does the same without a copy for dimensions of size 1.
    """
    times = new_shape(counts, repeats)
    if len(times) < input.ndim:
        raise RuntimeError(f"repeat: {list(times)} has fewer dimensions than the tensor {list(input.shape)}")
    shape = (1,) * (len(times) - input.ndim) + tuple(input.shape)
    spaced = reshaped(input, tuple([n for length in shape for n in (1, length)]))
    copies = expanded(spaced, tuple([n for pair in zip(times, shape) for n in pair])).clone(
        memory_format=contiguous_format
    )
    return reshaped(copies, tuple(map(operator.mul, times, shape)))._named("RepeatBackward0")


def _flipped(xp: Any, x: Any, dims: Shape) -> Any:
    key = [ALL] * x.ndim
    for axis in dims:
        key[axis] = slice(None, None, -1)
    view = x[(*key, ...)]
    return kernels.copy(view) if xp is np and x.flags.c_contiguous else view.copy("K")


_flip: Primitive = axiswise(
    "flip",
    "self dims",
    _flipped,
    lambda g, dims: _flip(g, dims),
    linear="self",
    spec=Spec(lambda x, dims: Layout(x.shape, x.dtype, specs.order_of(x)), is_ordered=True),
    holomorphic=True,
)


@export()
def flip(input: Tensor, *which: Any, dims: Any = None) -> Tensor:
    """A copy with each of the given dimensions in reverse order."""
    axes: Shape = ordered_axes(integers(which, dims), input.ndim)
    return _flip(input, axes if input.ndim else ())


@method()
def __reversed__(input: Tensor) -> Tensor:
    return flip(input, 0)
