"""Rearranging, repeating, stacking and splitting."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from pullback._core import Addend, Primitive, Tensor, dtypes, errors, wrap
from pullback._core.define import view
from pullback._core.memory import Array
from pullback._core.native import replaced_length, views_along
from pullback._kernels import Kernel, specs
from pullback._kernels.dispatch import device_of
from pullback._kernels.specs import INT64, Layout, Spec
from pullback._ops.arguments import Number, axis_of, integers, new_shape, ordered_axes, require_same_dtype, require_true
from pullback._ops.creation.factories import arange, placed
from pullback._ops.devices import contiguous_format, require_dense
from pullback._ops.export import describe, export, function
from pullback._ops.indexing.subscripts import ALL, axis_with_length, put_add, sliced, take
from pullback._ops.reductions.counting import searchsorted
from pullback._ops.shape.joining import cat, stack, tensor_list
from pullback._ops.shape.views import expanded, reshaped


def _windows(xp: Any, x: Array, axis: int, size: int, step: int) -> Array:
    shape, strides, length, stride = [*x.shape, size], list(x.strides), x.shape[axis], x.strides[axis]
    shape[axis], strides[axis] = (length - size) // step + 1, stride * (step if step < length else length)
    return device_of(x).restrided(x, tuple(shape), (*strides, stride))


def _fold(g: Tensor, axis: int, size: int, step: int) -> Addend:
    places = arange(g.shape[axis], device=g.device).unsqueeze(1) * step + arange(size, device=g.device)
    return Addend(put_add, g.movedim(-1, axis + 1), axis, places)


_unfold: Primitive = view(
    "unfold", "self axis size step", _windows, _fold, batch=lambda x, axis, size, step: _unfold(x, axis + 1, size, step)
)


@export(function=False)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` elements that start every `step` along `dimension`.

    That dimension then counts the `(length - size) // step + 1` windows, and a new last one runs through each.
    """
    axis, size, step = axis_of(dimension, input.ndim), operator.index(size), operator.index(step)
    length = input.shape[axis] if input.ndim else 1
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(f"unfold: cannot take windows of size {size} and step {step} from a length of {length}")
    return _unfold(input, axis, size, step) if input.ndim else input.view(1)[:size]


@export()
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """Move the elements `shifts` places up along `dims`, and wrap around. Without `dims`, in flattened order."""
    steps, axes = integers((shifts,)), () if dims is None else integers((dims,))
    if len(steps) != (len(axes) or 1):
        raise RuntimeError(f"roll: shifts {list(steps)} and dims {list(axes)} must align")
    if not axes:
        return roll(input.reshape(-1), steps, 0).view(input.shape)
    if not input.numel():
        return input.clone()
    for step, dim in zip(steps, axes):
        axis, length = axis_with_length("roll", input, dim)
        input = cat(views_along(input, axis, (length - step % length, step % length), sliced)[::-1], axis)
    return input


@export()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Make `k` quarter turns in the plane of `dims`, which for a printed matrix are counterclockwise."""
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise RuntimeError(f"rot90: expected two dims of a tensor of shape {list(input.shape)}, but got {list(dims)}")
    first, second = ordered_axes(dims, input.ndim)
    turned = input.flip([(), (second,), (first, second), (first,)][k % 4])
    return turned.transpose(first, second) if k % 2 else turned


def _require_rank(name: str, input: Tensor, rank: int) -> None:
    if input.ndim < rank:
        raise RuntimeError(f"{name} requires a tensor with at least {rank} dimensions, not {list(input.shape)}")


@export()
def fliplr(input: Tensor) -> Tensor:
    """A copy with dimension 1 reversed: the columns of a matrix."""
    _require_rank("fliplr", input, 2)
    return input.flip(1)


@export()
def flipud(input: Tensor) -> Tensor:
    """A copy with dimension 0 reversed: the rows of a matrix."""
    _require_rank("flipud", input, 1)
    return input.flip(0)


@export()
def adjoint(input: Tensor) -> Tensor:
    """`input.mH`: the last two dimensions swapped, and complex values conjugated."""
    return input.mH


@export()
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """Lay copies side by side, as many along each dimension as the counts say. Missing leading counts are 1."""
    times = integers(counts, dims)
    return input.repeat((1,) * (input.ndim - len(times)) + times)


_repeated_places = Kernel(
    "repeated_places", lambda xp, counts: xp.repeat(xp.arange(len(counts)), counts), spec=specs.SHAPED_BY_VALUES
)


def _places_of_copies(counts: Tensor, total: int) -> Tensor:
    if counts._device.is_host:
        return wrap(_repeated_places(counts._array))
    # CuPy's repeat would wait for the GPU.
    return searchsorted(counts.cumsum(0), arange(total, device=counts.device), right=True)


@export()
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each element in place: `[1, 2]` with `repeats=2` gives `[1, 1, 2, 2]`.

    `repeats` is a number, or a vector with a count for each position along `dim`. Without `dim` the input is flattened.
    Given only a vector of counts, this repeats each index i `input[i]` times. `output_size`, the sum of the counts,
    spares a wait for the GPU.
    """
    if repeats is None:
        require_dense(input)
        return repeat_interleave(
            arange(input.numel(), dtype=input.dtype, device=input.device), input, output_size=output_size
        )
    source = input.reshape(-1) if dim is None else input
    axis, length = axis_with_length("repeat_interleave", source, dim or 0)
    is_promised = output_size is not None and isinstance(repeats, Tensor) and not repeats._device.is_host
    if is_promised and length and repeats.shape == (length,) and repeats.dtype.numpy.kind == "i":
        (total,) = new_shape((output_size,))  # so the counts need not be read
        fits = ((repeats >= 0) & (repeats.long() <= total)).all() & (repeats.sum() == total)
        require_true(fits, f"repeat_interleave: repeats must be non-negative integers that sum to output_size={total}")
        return take(source, axis, _places_of_copies(repeats, total))
    counts = repeats.tolist() if isinstance(repeats, Tensor) else operator.index(repeats)
    is_valid = not isinstance(repeats, Tensor) or (repeats.dtype.numpy.kind == "i" and repeats.ndim <= 1)
    counts = counts if isinstance(counts, list) else [counts]
    if not is_valid or len(counts) not in (1, length) or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat_interleave: repeats must be 1 or {length} non-negative integers, but got {repeats}")
    (total,) = new_shape((counts[0] * length if len(counts) == 1 else sum(counts),))
    if output_size not in (None, total):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but the repeats sum to {total}")
    if len(counts) != 1:
        return take(source, axis, _places_of_copies(repeats, total))
    return reshaped(_side_by_side(source, axis + 1, counts[0]), replaced_length(source.shape, axis, total))


def _side_by_side(input: Tensor, axis: int, count: int) -> Tensor:
    """`count` copies along a new axis. A few that lie innermost are written one by one, so that the loops are long."""
    if 0 < count <= 4 and axis == input.ndim:
        return stack([input] * count, axis)
    spaced = input.unsqueeze(axis)
    return expanded(spaced, replaced_length(spaced.shape, axis, count)).clone(memory_format=contiguous_format)


def _listed(tensors: tuple[Any, ...]) -> Sequence[Tensor]:
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)) else tensors


@function()
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """For vectors of lengths `n1, n2, ...`, one view of shape `[n1, n2, ...]` for each, which varies along its axis.

    With `indexing="xy"` the first two dimensions are swapped.
    """
    lines = tensor_list("meshgrid", _listed(tensors))
    require_same_dtype("meshgrid", *lines)
    if indexing not in (None, "ij", "xy") or any(line.ndim > 1 for line in lines):
        shapes = [list(line.shape) for line in lines]
        raise RuntimeError(f"meshgrid: expected vectors and indexing 'ij' or 'xy', but got {shapes} and {indexing!r}")
    if indexing is None:
        errors.warn_once(
            "torch.meshgrid: in an upcoming release of PyTorch, indexing must be given. Without it the order is 'ij', "
            "where NumPy's is 'xy'."
        )
    shape, grids = tuple(map(Tensor.numel, lines)), []
    for axis, line in enumerate(lines):
        grid = expanded(reshaped(line, (shape[axis],) + (1,) * (len(shape) - 1 - axis)), shape)
        grids.append(grid.transpose(0, 1) if indexing == "xy" and len(shape) > 1 else grid)
    return tuple(grids)


@function()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from each vector, as in `itertools.product`."""
    if any(tensor.ndim != 1 for tensor in tensors):
        raise RuntimeError(f"cartesian_prod: expected vectors, but got shapes {[list(t.shape) for t in tensors]}")
    if len(tensors) == 1:
        return tensors[0]
    return stack([grid.flatten() for grid in meshgrid(*tensors, indexing="ij")], 1)


_listing = Kernel(
    "listing",
    lambda xp, rows, count: xp.fromiter(itertools.chain.from_iterable(rows), "int64", count),
    spec=Spec(lambda rows, count: Layout((count,), INT64)),
)


@function()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector, as in `itertools.combinations`."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations: expected a vector and r >= 0, but got {list(input.shape)} and {r}")
    if r == 0:
        return input.new_empty(0)
    if r > len(input) and not with_replacement:
        return input.new_empty(0, r)
    require_dense(input)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    count = math.comb(len(input) + (r - 1) * with_replacement, r)
    places = _listing(choose(range(len(input)), r), new_shape((count * r,))[0])
    return take(input, 0, placed(places, input).view(count, r))


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(0 if tensor.ndim < 2 else 2)
    return tensor


def _publish_atleast(rank: int) -> None:
    def atleast(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return _with_rank(tensors[0], rank)
        return tuple(_with_rank(tensor, rank) for tensor in _listed(tensors))

    function(name=f"atleast_{rank}d")(atleast)


for _rank in (1, 2, 3):
    _publish_atleast(_rank)


@function()
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 1, or along 0 if the tensors are vectors."""
    parts = [_with_rank(tensor, 1) for tensor in tensor_list("hstack", tensors)]
    return cat(parts, int(parts[0].ndim > 1))


@function("row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 0. A vector counts as one row."""
    return cat([_with_rank(tensor, 2) for tensor in tensor_list("vstack", tensors)])


@function()
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 2, after `atleast_3d`."""
    return cat([_with_rank(tensor, 3) for tensor in tensor_list("dstack", tensors)], 2)


@function()
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 1. A vector counts as one column."""
    return cat([t if t.ndim > 1 else t.reshape(t.numel(), 1) for t in tensor_list("column_stack", tensors)], 1)


@export()
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, *, sections: Any = None, indices: Any = None
) -> tuple[Tensor, ...]:
    """Cut `dim` into views: at each of a list of indices, or into exactly so many sections.

    If the sections cannot be equal, the first ones are longer by one.
    """
    _require_rank("tensor_split", input, 1)
    axis, length = axis_with_length("tensor_split", input, dim)
    cuts = indices_or_sections if indices_or_sections is not None else indices if sections is None else sections
    if isinstance(cuts, Tensor):
        if cuts.ndim > 1 or cuts.dtype is not dtypes.int64:
            raise RuntimeError(f"tensor_split: expected an int64 number or vector, not {cuts.dtype} {list(cuts.shape)}")
        cuts = cuts.tolist()
    if not hasattr(cuts, "__len__"):
        count = operator.index(cuts)
        if not 0 < count < 2**31:
            raise RuntimeError(f"tensor_split: number of sections must be larger than 0 and below 2**31, got {count}")
        size, longer = divmod(length, count)
        return views_along(input, axis, [size + 1] * longer + [size] * (count - longer), sliced)
    bounds = itertools.pairwise((0, *integers((cuts,)), length))
    return tuple(sliced(input, (*[ALL] * axis, slice(*pair), ...)) for pair in bounds)


def _publish_split(name: str, rank: int, dim: int) -> None:
    def split(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
        _require_rank(name, input, rank)
        axis, count = min(dim, input.ndim - 1), indices_or_sections
        if isinstance(count, int) and (count == 0 or input.shape[axis] % count):
            raise RuntimeError(f"{name}: a dimension of size {input.shape[axis]} is not divisible by {count}")
        return tensor_split(input, indices_or_sections, axis)

    export(name=name)(split)


_publish_split("hsplit", 1, 1)
_publish_split("vsplit", 2, 0)
_publish_split("dsplit", 3, 2)


@function()
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    """Surround `input` with `value`. `pad` holds a pair of widths for each dimension, the last one first."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad {list(pad)} must hold a pair for each of at most {input.ndim} dimensions")
    for axis, before, after in zip(reversed(range(input.ndim)), pad[::2], pad[1::2]):
        kept = input.shape[axis] + min(before, 0) + min(after, 0)
        if kept < 0:
            raise RuntimeError(f"the padding ({before}, {after}) cuts more than the {input.shape[axis]} elements there")
        first, last = (
            input.new_full((*input.shape[:axis], max(width, 0), *input.shape[axis + 1 :]), value)
            for width in (before, after)
        )
        input = cat([first, input.narrow(axis, max(-before, 0), kept), last], axis)
    return input if len(pad) else input.clone()


describe(
    atleast_1d="Each tensor with one dimension or more: a 0-d one gets the shape `[1]`. Several give a tuple.",
    atleast_2d="Each tensor with two dimensions or more: `[N]` becomes `[1, N]`. Several give a tuple.",
    atleast_3d="Each tensor with three dimensions or more: `[N]` becomes `[1, N, 1]`, and `[M, N]` becomes "
    "`[M, N, 1]`.",
    hsplit="`tensor_split` along dimension 1, or 0 for a vector. A number of sections must divide the size.",
    vsplit="`tensor_split` along dimension 0 of two or more. A number of sections must divide the size.",
    dsplit="`tensor_split` along dimension 2. A number of sections must divide the size.",
)
