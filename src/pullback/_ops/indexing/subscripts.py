"""Reading and writing with `[]`, and the slicing ops.

A key is applied in two steps. Ints, slices and None make a view. Index tensors then read or write
adjacent axes of that view, through `take`, `put` and `put_add`. The core reads the commonest keys itself.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Addend, Primitive, Tensor, dtypes, memory, wrap
from pullback._core.define import linear_map, primitive, view
from pullback._core.memory import Array
from pullback._core.native import Promotion, plain_selection, plain_view, views_along
from pullback._core.op.promotion import scalar_tensor
from pullback._core.rules.repair import none_of
from pullback._kernels import indexing, specs
from pullback._ops.arguments import Shape, axis_of, broadcast_shapes
from pullback._ops.batching import padded
from pullback._ops.creation.factories import arange, tensor
from pullback._ops.devices import CPU
from pullback._ops.export import export, method
from pullback._ops.pointwise.comparison import fill_value, selected
from pullback._ops.shape.views import reshaped

ALL = slice(None)
_KEY_PARTS = (Tensor, list, tuple, slice, type(None), type(...))  # a short list with one of these is read as a tuple
_REALS = (int, float, np.integer, np.floating)
Key = tuple[Any, ...]  # ints, slices and None, with an Ellipsis so that the result is an array


def _add_at(xp: Any, x: Array, value: Array, key: Key) -> None:
    part = x[key]
    kernels.add.into(part, part, value)


def _basic(name: str) -> Primitive:
    op: Primitive = view(
        name,
        "self key",
        lambda xp, x, key: x[key],
        lambda g, key: Addend(slice_add, g, key),
        batch=lambda x, key: op(x, (ALL, *key)),
        is_subscript=True,
    )
    return op


selected_place: Primitive = _basic("select")
sliced: Primitive = _basic("slice")
slice_add: Primitive = primitive(
    "slice_add",
    "self value key",
    kernels.Kernel("slice_add", _add_at, spec=specs.writing(0), is_composite=True),
    [lambda g: g, lambda g, key: sliced(g, key).clone()],  # a view would keep the engine from reusing g
    linear="self+value",
    covering="self",
    updates=True,
    batch=lambda x, value, key: slice_add(x, value, (ALL, *key)),
    holomorphic=True,
)


_winners = primitive("last_writes", "sizes *indices", kernels.last_writes)


def _put_values_gradient(g: Tensor, axis: int, indices: Sequence[Tensor]) -> Tensor:
    end = axis + len(indices)
    wins = _winners(g.shape[axis:end], *indices)
    return selected(take(g, axis, *indices), wins.view(*wins.shape, *[1] * (g.ndim - end)))


def _per_sample(x: Tensor, axis: int, indices: Sequence[Tensor]) -> list[Tensor]:
    """Batched indices for `axis` of a sample, as indices of all the axes of `x` up to the last indexed one."""
    rank = max(index.ndim for index in indices) + axis
    leading = [arange(n, device=x.device).view(n, *[1] * (rank - 1 - i)) for i, n in enumerate(x.shape[: axis + 1])]
    return [*leading, *[padded(index, rank) for index in indices]]


def _batched_write(op: Any, x: Tensor, values: Tensor, axis: int, indices: Sequence[Tensor]) -> Tensor:
    every = _per_sample(x, axis, indices)
    return op(x, padded(values, every[0].ndim + x.ndim - len(every)), 0, *every)


take: Primitive = linear_map(
    "index",
    "self axis *indices",
    kernels.take_rows,
    lambda g, axis, indices: Addend(put_add, g, axis, *indices),
    batch=lambda x, axis, *indices: take(x, 0, *_per_sample(x, axis, indices)),
    holomorphic=True,
)
put: Primitive = primitive(
    "index_put",
    "self values axis *indices",
    kernels.put_rows,
    [lambda g, axis, indices: put.reusing(g, none_of(g), axis, *indices), _put_values_gradient],
    linear="self+values",
    promotion=Promotion.SAME,
    updates=True,
    batch=lambda x, values, axis, *indices: _batched_write(put, x, values, axis, indices),
    holomorphic=True,
)
put_add: Primitive = primitive(
    "index_add",
    "self values axis *indices",
    kernels.add_rows,
    [lambda g: g, lambda g, axis, indices: take(g, axis, *indices)],
    linear="self+values",
    covering="self",
    promotion=Promotion.SAME,
    updates=True,
    batch=lambda x, values, axis, *indices: _batched_write(put_add, x, values, axis, indices),
    holomorphic=True,
)


@export("argwhere")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements, as `[count, ndim]`, or with `as_tuple` as a vector for each dimension."""
    places = wrap(indexing.nonzero(input._array, not input.ndim))
    if as_tuple:
        return views_along(places, 1, None, selected_place)
    return places if input.ndim else wrap(kernels.copy(places._array[:, :0]))


def _plain_slice(item: slice) -> slice:
    start, stop, step = [None if part is None else operator.index(part) for part in (item.start, item.stop, item.step)]
    if step is not None and step <= 0:
        raise ValueError("step must be greater than zero")
    return slice(start, stop, step)


def _plain_item(item: Any) -> Any:
    """One part of a key as an int, a slice, None, Ellipsis, or an int64 or bool tensor."""
    if type(item) is int or item is None or item is ...:
        return item
    if type(item) is slice:
        return ALL if item.start is item.stop is item.step is None else _plain_slice(item)
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        is_empty = isinstance(item, (list, tuple, range)) and not len(item)
        item = tensor(item, dtype=dtypes.int64 if is_empty else None, device=CPU)
    if not isinstance(item, Tensor):
        if not hasattr(item, "__index__"):
            raise IndexError(
                f"cannot index with a {type(item).__name__}; valid indices are integers, slices, `...`, None, and "
                "tensors or lists of integers or bools"
            )
        return operator.index(item)
    if item.dtype.is_differentiable:
        raise IndexError(f"tensors used as indices must hold integers or bools, not {item.dtype}; convert with .long()")
    if item.dtype is dtypes.bool or (item.dtype is dtypes.int64 and item.ndim):
        return item
    if item.dtype is dtypes.uint8:
        return item.to(dtypes.bool)
    return item.to(dtypes.int64) if item.ndim or item._levels else int(item)


def _span(item: Any) -> int:
    """How many axes a part of a key uses up."""
    if isinstance(item, Tensor):
        return item.ndim if item.dtype is dtypes.bool else 1
    return int(item is not None and item is not ...)


def _masked_places(mask: Tensor, is_written: bool) -> Sequence[Tensor]:
    """A write changes no shape, so a mask without values may stand for any one place."""
    if is_written and mask.is_meta:
        return [mask.new_zeros(1, dtype=dtypes.int64)] * max(mask.ndim, 1)
    return nonzero(mask, as_tuple=True)


def _split_key(input: Tensor, key: Any, is_written: bool = False) -> tuple[Key, dict[int, Tensor]]:
    """The part of the key that makes a view, and the index tensor for each indexed axis of that view."""
    is_nested = (
        type(key) is list
        and len(key) < 32
        and any(isinstance(item, _KEY_PARTS) or (isinstance(item, np.ndarray) and item.ndim) for item in key)
    )
    items = [_plain_item(item) for item in (key if isinstance(key, tuple) or is_nested else (key,))]
    shape = input.shape
    spare = len(shape) - sum(map(_span, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {len(shape)}")
    basic: list[Any] = []
    advanced: dict[int, Tensor] = {}
    axis = dropped = 0
    for item in items:
        if item is ...:
            basic += [ALL] * spare
            axis, spare = axis + spare, 0
            continue
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index {item} is out of bounds for dimension {axis} with size {shape[axis]}")
            dropped += 1
        if not isinstance(item, Tensor):
            basic.append(item)
        else:
            if item.dtype is dtypes.bool and item.shape != shape[axis : axis + item.ndim]:
                raise IndexError(
                    f"The shape of the mask {list(item.shape)} does not match that of the tensor {list(shape)} from "
                    f"dimension {axis} on"
                )
            for index in _masked_places(item, is_written) if item.dtype is dtypes.bool else (item,):
                advanced[len(basic) - dropped] = index
                basic.append(ALL if _span(item) else None)
        axis += _span(item)
    return (*basic, ...), advanced


def _on_device_of(input: Tensor, index: Tensor) -> Tensor:
    """Move an index to the device of `input`. As in PyTorch, an index may be on the host."""
    return index.to(input.device) if not input._device.is_host and index._device.is_host else index


def _adjacent(input: Tensor, key: Key, advanced: dict[int, Tensor]) -> tuple[Tensor, int, list[Tensor]]:
    """The view that the index tensors apply to, with their axes side by side; and the first of those axes."""
    part = input if key.count(ALL) == len(key) - 1 else sliced(input, key)
    axes, indices = list(advanced), list(advanced.values())
    if not input._device.is_host:
        indices = [_on_device_of(input, index) for index in indices]
    if len(indices) > 1:
        try:
            broadcast_shapes(*[index.shape for index in indices])
        except RuntimeError:
            shapes = ", ".join(str(list(index.shape)) for index in indices)
            raise IndexError(
                f"shape mismatch: the index tensors must broadcast together, but have the shapes {shapes}"
            ) from None
    if axes[-1] - axes[0] >= len(axes):
        return part.movedim(axes, list(range(len(axes)))), 0, indices
    return part, axes[0], indices


def _viewed(input: Tensor, key: Key) -> Tensor:
    last = key[-2] if key[-1] is ... and len(key) > 1 else key[-1]
    result = (selected_place if type(last) is int else sliced)(input, key)
    return result._named("UnsqueezeBackward0") if last is None else result


def _is_leading_mask(input: Tensor, key: Any) -> bool:
    """Whether `key` is a mask of the first axes, which can be run together at no cost."""
    if not isinstance(key, Tensor) or key.dtype is not dtypes.bool or key._device is not input._device:
        return False
    return key.ndim > 0 and key.shape == input.shape[: key.ndim] and (key.ndim == 1 or input.is_contiguous())


@method()
def __getitem__(input: Tensor, key: Any) -> Tensor:
    try:
        if (result := plain_view(input, key, selected_place, sliced)) is not None:
            return result
        selection = plain_selection(input, key, sliced)
    except IndexError:
        selection = None  # `_split_key` raises the error
    if selection is not None:
        return take(*selection)
    if _is_leading_mask(input, key):
        rows = input if key.ndim == 1 else reshaped(input, (key.numel(), *input.shape[key.ndim :]))
        return take(rows, 0, wrap(indexing.nonzero(key._array, True)[:, 0]))
    basic, advanced = _split_key(input, key)
    if not advanced:
        return _viewed(input, basic)
    part, axis, indices = _adjacent(input, basic, advanced)
    return take(part, axis, *indices)


def _fitted(value: Any, shape: Shape, target: Tensor) -> Tensor:
    """Convert a value for assignment to a region of `target` with `shape`. Leading axes of length one are dropped."""
    if type(value) is float and target.is_floating_point():
        return scalar_tensor(value, target.dtype)
    if isinstance(value, Tensor) and value.shape == shape:
        return value
    if isinstance(value, (np.ndarray, list, tuple)):
        value = tensor(value, dtype=target.dtype, device=target.device)
    if not isinstance(value, Tensor):
        if isinstance(value, _REALS) and target.is_floating_point():  # as in PyTorch, it may overflow
            return scalar_tensor(float(value), target.dtype)
        return fill_value("assignment", value, target.dtype)
    if value.ndim > len(shape) and math.prod(value.shape[: value.ndim - len(shape)]) == 1:
        value = value.view(value.shape[value.ndim - len(shape) :])
    if not memory.broadcasts(value.shape, shape):
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(value.shape)} cannot be broadcast to indexing result "
            f"of shape {list(shape)}"
        )
    return value


def _written_part(input: Tensor, key: Any) -> tuple[Any, ...]:
    """The view that `key` writes to. Then the first axis of it that index tensors select from, and those, if any."""
    try:
        if (part := plain_view(input, key, sliced, sliced)) is not None:
            return part, 0
        if (selection := plain_selection(input, key, sliced)) is not None:
            return selection
    except IndexError:
        pass  # `_split_key` raises the error
    basic, advanced = _split_key(input, key, is_written=True)
    if not advanced:
        return sliced(input, basic), 0
    part, axis, indices = _adjacent(input, basic, advanced)
    return part, axis, *indices


def _assign(input: Tensor, key: Any, value: Any, accumulate: bool) -> None:
    part, axis, *indices = _written_part(input, key)
    if not indices:
        value = _fitted(value, part.shape, input)
        part.add_(value) if accumulate else part._copy(value)
        return
    spread = indices[0].shape if len(indices) == 1 else broadcast_shapes(*[index.shape for index in indices])
    shape = (*part.shape[:axis], *spread, *part.shape[axis + len(indices) :])
    value = _fitted(value, shape, input)
    if value.numel() > 1 and value.dtype.category > max(input.dtype.category, dtypes.INTEGER):
        raise RuntimeError(f"cannot put {value.dtype} values into a tensor of {input.dtype}; convert them with .to()")
    (put_add if accumulate else put).in_place(part, value.to(input.dtype), axis, *indices)


@method()
def __setitem__(input: Tensor, key: Any, value: Any) -> None:
    is_whole_mask = isinstance(key, Tensor) and key.dtype is dtypes.bool and key.shape == input.shape
    if is_whole_mask and isinstance(value, (int, float)):  # needs no count of the mask, so it works under vmap
        input.masked_fill_(_on_device_of(input, key), _fitted(value, (), input))
    else:
        _assign(input, key, value, False)


@method()
def __delitem__(input: Tensor, key: Any) -> None:
    raise TypeError("Tensor does not support deleting items")


@export()
def index_put_(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    _assign(input, tuple([ALL if index is None else index for index in indices]), values, accumulate)
    return input


@export()
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input` after `input[indices] = values`, for a tuple of index tensors. `accumulate` adds each value instead."""
    return index_put_(batched_like(input, values, *indices), indices, values, accumulate)


def batched_like(input: Tensor, *others: Any) -> Tensor:
    """A copy of `input` that can take writes from `others`, under vmap too."""
    for other in others:
        if isinstance(other, Tensor) and other._levels and not set(other._levels) <= set(input._levels):
            input = input.where(other.new_ones((), dtype=dtypes.bool), input)
    return input.clone()


@method()
def __len__(input: Tensor) -> int:
    if not input.ndim:
        raise TypeError("len() of a 0-d tensor")
    return input.shape[0]


@method()
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return (selected_place(input, (place, ...)) for place in range(input.shape[0]))


@method()
def __contains__(input: Tensor, element: Any) -> bool:
    return bool(input.eq(element).any())


def axis_with_length(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    if not (shape := input.shape):
        raise IndexError(f"{name}() cannot be applied to a 0-dim tensor.")
    axis = axis_of(dim, len(shape))
    return axis, shape[axis]


@export()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of the slice at `index` along `dim`, without that dimension. For `dim=1`, `input[:, index]`."""
    axis, length = axis_with_length("select", input, dim)
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"select(): index {index} out of range for tensor of size {list(input.shape)} at dim {dim}")
    return selected_place(input, (*[ALL] * axis, index, ...))


@export()
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` positions along `dim`, from `start` on."""
    axis, size = axis_with_length("narrow", input, dim)
    start, length = operator.index(start), operator.index(length)
    if not -size <= start <= size:
        raise IndexError(f"narrow(): start out of range: got {start}, where a size of {size} allows {-size} to {size}")
    start += size if start < 0 else 0
    if length < 0 or start + length > size:
        raise RuntimeError(f"narrow(): start ({start}) + length ({length}) does not fit dimension size ({size}).")
    return sliced(input, (*[ALL] * axis, slice(start, start + length), ...))
