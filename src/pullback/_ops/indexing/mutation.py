"""Writes, and the ops that stand for them in the graph. See Note [Views]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pullback import _kernels as kernels
from pullback._core import ZERO, Addend, Primitive, Tensor, links, memory, wrap
from pullback._core.define import linear_map, primitive
from pullback._core.memory import Array, Window, flat_block, reinterpreted
from pullback._core.native import public_strides
from pullback._core.rules.repair import none_of
from pullback._kernels import specs
from pullback._kernels.dispatch import device_of, view_within
from pullback._kernels.reference.complex import parts_of
from pullback._kernels.specs import Layout, Spec
from pullback._ops.arguments import integers, new_shape
from pullback._ops.batching import padded
from pullback._ops.export import export, function, method
from pullback._ops.pointwise.comparison import fill_value


def _copied(xp: Any, target: Array, source: Array) -> Array:
    result = kernels.empty.on(device_of(target), target.shape, target.dtype)
    kernels.assign(result, source)
    return result


def _put(xp: Any, root: Array, value: Array, window: Window) -> Array | None:
    arranged = window.laid_out(root)
    kernels.assign(window.over(arranged), value)
    return None if arranged is root else arranged


def _add(xp: Any, root: Array, value: Array, window: Window) -> Array | None:
    arranged = window.laid_out(root)
    part = window.over(arranged)
    if window.pairing > 0 and memory.repeats_elements(window.shape, window.strides):
        _add(xp, arranged, parts_of(value), window.in_parts())
    elif memory.repeats_elements(window.shape, window.strides):
        offsets = window.offset + sum(grid * step for grid, step in zip(xp.indices(part.shape), window.strides))
        flat = memory.strided(arranged, (memory.span(window.root_shape, window.root_strides),), (1,))
        kernels.add_rows(flat.view(part.dtype), value, 0, offsets)
    else:
        kernels.add.into(part, part, value)
    return None if arranged is root else arranged


def _rearranged(root: Array, value: Array, window: Window) -> Layout | None:
    """A root that lacks the window's strides is not written, but replaced by one that has them."""
    order = sorted(range(root.ndim), key=lambda axis: -window.root_strides[axis])
    return None if window.fits(root) else Layout(root.shape, root.dtype, order)


_WRITES_WINDOW = Spec(_rearranged, writes=(0,), is_ordered=True)
links.copy = primitive(
    "copy",
    "self source",
    _copied,
    [lambda: ZERO, lambda g: g],
    linear="self+source",
    batch=lambda target, source: padded(source, target.ndim).expand_as(target).to(target.dtype, copy=True),
    is_assignment=True,
    node="CopyBackwards",
    spec=specs.like(0),
    holomorphic=True,
)
_window = links.window = linear_map(
    "window",
    "self window",
    lambda xp, root, window: kernels.copy(window.over(window.laid_out(root))),
    lambda g, window: Addend(window_add, g, window),
    node="AsStridedBackward0",
    spec=Spec(lambda root, window: Layout(window.shape, window.dtype_over(root.dtype))),
    holomorphic=True,
)
window_add: Primitive = primitive(
    "window_add",
    "self value window",
    _add,
    [lambda g: g, lambda g, window: _window(g, window)],
    linear="self+value",
    covering="self",
    updates=True,
    spec=_WRITES_WINDOW,
    holomorphic=True,
)


def _without_window(g: Tensor, window: Window) -> Tensor:
    return _window_put.reusing(g, none_of(g).real if window.pairing < 0 else none_of(g), window)


_window_put: Primitive = primitive(
    "window_put",
    "self value window",
    _put,
    [_without_window, lambda g, window: _window(g, window)],
    linear="self+value",
    updates=True,
    spec=_WRITES_WINDOW,
    node="CopySlices",
    holomorphic=True,
)
links.window_put = _window_put


def _for_each_sample(x: Tensor, window: Window) -> Window:
    whole = Window.between(x._physical, x._physical, len(x._levels))
    shape, strides = (whole.shape[0], *window.shape), (whole.strides[0], *window.strides)
    return whole._replace(shape=shape, strides=strides, offset=window.offset)


def _view_of_root(xp: Any, root: Array, window: Window) -> Array:
    view = None if window.pairing else view_within(root, window.shape, window.strides, window.offset)
    return window.over(root) if view is None else view


_strided: Primitive = linear_map(
    "as_strided",
    "self window",
    _view_of_root,
    lambda g, window: Addend(window_add, g, window),
    is_view=True,
    any_layout=_window,
    batch=lambda x, window: _strided(x, _for_each_sample(x, window)),
    holomorphic=True,
)


@export()
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view whose element `[i, j, ...]` lies at `storage_offset + i * stride[0] + j * stride[1] + ...`.

    Places count elements from the start of the storage. The offset defaults to that of `input`.
    """
    shape, strides = new_shape((size,)), integers((stride,))
    if len(shape) != len(strides):
        raise RuntimeError(f"as_strided: sizes {list(shape)} and strides {list(strides)} differ in length")
    array, start = input._physical, storage_offset or 0
    is_whole = array is input._storage.array and input._base is None and not input._levels
    if is_whole and view_within(array, shape, strides, start) is not None:
        return _strided(input, tuple.__new__(Window, (array.shape, public_strides(input), shape, strides, start, 0)))
    root = input._base if input._base is not None and input._base.requires_grad == input.requires_grad else input
    root = root if root.dtype is input.dtype else input
    start = input.storage_offset() if storage_offset is None else storage_offset
    whole = Window.between(root._physical, root._physical, len(root._levels))
    extent = memory.span(whole.shape, whole.strides)
    is_within = 0 <= start - root.storage_offset() <= extent - memory.span(shape, strides)
    # A view within its root follows any history that the root gains later. One that reaches beyond has none.
    if not (root.requires_grad or root._tangents or root._levels or is_within):
        root = input._over(reinterpreted(flat_block(input), input._array.dtype), ())
        whole = Window.between(root._physical, root._physical)
    if root.requires_grad and memory.repeats_elements(whole.shape, whole.strides):
        raise RuntimeError("as_strided cannot differentiate a tensor whose elements share memory; clone() it first")
    window = whole._replace(shape=shape, strides=strides, offset=start - root.storage_offset())
    if root._levels and not (is_within and extent == root.numel()):  # a view could reach into other samples
        return _window(root, window)
    return _strided(root, window)


@method()
def copy_(input: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `src`, which is broadcast, cast and moved to fit. Gradients flow to `src`."""
    return input._copy(src if isinstance(src, Tensor) else fill_value("copy_", src, input.dtype))


@export()
def fill_(input: Tensor, value: Any) -> Tensor:
    """Overwrite every element with `value`, a number or a 0-d tensor."""
    return input._copy(fill_value("fill_", value, input.dtype))._named("FillBackward2")


@function()
def fill(input: Tensor, value: Any) -> Tensor:
    """A new tensor like `input`, with `value` everywhere."""
    return fill_(input.clone(), value)


@export()
def zero_(input: Tensor) -> Tensor:
    """Overwrite every element with 0."""
    return fill_(input, 0)


@method()
def resize_(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """Change the shape and the number of elements. The leading ones in memory stay, and new ones are zero."""
    shape = new_shape(sizes, size)
    if shape == input.shape:
        return input
    if input.requires_grad:
        raise RuntimeError("cannot resize variables that require grad")
    count, block, start = math.prod(shape), input._storage.array, input.storage_offset()
    kept = memory.strided(block, (memory.span(block.shape, memory.element_strides(block)),), (1,))
    kept = kept.view(input._array.dtype)[start : start + count]
    if len(kept) == count:
        input._reshape_as(input._over(kept.reshape(shape), ()))  # a view stays a view of its base
    else:
        grown = kernels.full.on(input._device, shape, 0, kept.dtype)
        kernels.assign(grown.reshape(-1)[: len(kept)], kept)
        input.data = wrap(grown)
    return input


@method()
def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """`resize_(the_template.shape)`."""
    return resize_(input, the_template.shape)
