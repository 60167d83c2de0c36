"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes, errors, wrap
from pullback._core.define import primitive, view
from pullback._core.memory import Array
from pullback._core.native import diagonal_kernel
from pullback._core.rules.repair import none_of, nothing
from pullback._kernels import Kernel, indexing, specs
from pullback._kernels.device import HOST
from pullback._ops import devices
from pullback._ops.arguments import Shape, new_shape, ordered_axes, shifted
from pullback._ops.batching import padded
from pullback._ops.creation.factories import finish, zeros
from pullback._ops.devices import require_dense
from pullback._ops.export import export, function, method
from pullback._ops.indexing.subscripts import batched_like, sliced
from pullback._ops.reductions.totals import as_summand


def _near(offset: int) -> int:
    """An offset that a kernel can hold. No matrix reaches that far."""
    return offset if type(offset) is int and abs(offset) < 2**60 else max(-(2**60), min(operator.index(offset), 2**60))


def _with_diagonal(xp: Any, x: Array, values: Array, offset: int, dims: Shape) -> None:
    kernels.assign(diagonal_kernel(xp, x, offset, *dims), values)


_diagonal: Primitive = view(
    "diagonal",
    "self offset dim1 dim2",
    diagonal_kernel,
    lambda g, self_shape, offset, dim1, dim2: _diagonal_put.consuming(
        nothing(self_shape, g.dtype, g._device), g, offset, (dim1, dim2)
    ),
    batch=lambda x, offset, dim1, dim2: _diagonal(x, offset, dim1 + 1, dim2 + 1),
)
_diagonal_put: Primitive = primitive(
    "diagonal_put",
    "self values offset dims",
    Kernel("diagonal_put", _with_diagonal, spec=specs.writing(0), is_composite=True),
    [
        lambda g, offset, dims: _diagonal_put.reusing(g, none_of(g), offset, dims),
        lambda g, offset, dims: _diagonal(g, offset, *dims).clone(),
    ],
    linear="self+values",
    updates=True,
    batch=lambda x, values, offset, dims: _diagonal_put(x, padded(values, x.ndim - 1), offset, shifted(dims)),
    node="DiagEmbedBackward0",
    holomorphic=True,
)


@export()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the elements at `(i, i + offset)` in `dim1` and `dim2`. Those go, and a new last dimension holds i."""
    first, second = ordered_axes((dim1, dim2), input.ndim)
    return _diagonal(input, _near(offset), first, second)


@export()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros with the last dimension of `input` on a diagonal: `[*, n]` gives `[*, n, n]`.

    A positive `offset` lies above the main diagonal, and each side grows by `|offset|`.
    """
    require_dense(input)
    axes, offset, shape = ordered_axes((dim1, dim2), input.ndim + 1), operator.index(offset), list(input.shape)
    side = shape.pop() + abs(offset)
    for axis in sorted(axes):
        shape.insert(axis, side)
    blank = wrap(kernels.full.on(input._device, new_shape(shape), 0, input.dtype.numpy))
    return _diagonal_put.consuming(blank, input, offset, axes)


@export()
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """For a vector, the square matrix with it on a diagonal. For a matrix, a copy of that diagonal.

    `diagonal` counts up from the main one, or down if it is negative.
    """
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag(): Supports 1D or 2D tensors. Got {input.ndim}D")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@export()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The square matrix with all the elements of `input`, flattened, on the diagonal at `offset`."""
    return diag_embed(input.reshape(-1), offset)


@export()
def trace(input: Tensor) -> Tensor:
    """The sum of `input[i, i]` over i, for a single matrix."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got a tensor of shape {list(input.shape)}")
    return as_summand(_diagonal(input, 0, 0, 1), None).sum()


@method()
def fill_diagonal_(input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    """Write `fill_value` where all indices are equal. `wrap` starts again further down a tall matrix."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_ needs a matrix, or dimensions of equal length, not {list(input.shape)}")
    for start in range(0, input.shape[0], input.shape[1] + 1) if wrap and input.ndim == 2 else (0,):
        line = input[start:]
        while line.ndim > 1:
            line = _diagonal(line, 0, 0, 1)
        line.fill_(fill_value)
    return input


# What lies outside the triangle is cut off from the loss (rule 5), as by `where`.
_triangle: Primitive = primitive(
    "triangle",
    "self filler offset is_upper",
    indexing.triangle,
    [lambda g, offset, is_upper: _triangle(g, none_of(g), offset, is_upper)],
    linear="self+filler",
    batch=lambda x, filler, *cut: _triangle(x, padded(filler, x.ndim) if isinstance(filler, Tensor) else filler, *cut),
    node="TrilBackward0",
    holomorphic=True,
)


def _no_matrix(name: str, input: Tensor) -> RuntimeError:
    return RuntimeError(f"{name}: input tensor must have at least 2 dimensions, but has shape {list(input.shape)}")


@export(in_place=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Keep the elements with `column - row <= diagonal` in each matrix, and put zeros above them."""
    if input.ndim < 2:
        raise _no_matrix("tril", input)
    return _triangle(input, 0, _near(diagonal), False)


@export(in_place=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Keep the elements with `column - row >= diagonal` in each matrix, and put zeros below them."""
    if input.ndim < 2:
        raise _no_matrix("triu", input)
    return _triangle(input, 0, _near(diagonal), True)._named("TriuBackward0")


def _index_pairs(
    row: int, col: int, offset: int, is_upper: bool, dtype: Any, *, device: Any = None, **options: Any
) -> Tensor:
    pairs = wrap(indexing.triangle_places(*new_shape((row, col)), _near(offset), is_upper))
    place = devices.resolve(device)
    if place is HOST and dtype is None and not options:
        return pairs
    return finish(pairs.to(devices.of(place), dtypes.resolve(dtype, dtypes.int64)), **options)


@function()
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, **options: Any) -> Tensor:
    """The rows and the columns, as `[2, count]`, of what `tril` keeps of a `[row, col]` matrix."""
    return _index_pairs(row, col, offset, False, dtype, **options)


@function()
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, **options: Any) -> Tensor:
    """The rows and the columns, as `[2, count]`, of what `triu` keeps of a `[row, col]` matrix."""
    return _index_pairs(row, col, offset, True, dtype, **options)


@function()
def block_diag(*tensors: Tensor) -> Tensor:
    """One matrix with the given ones corner to corner, and zeros elsewhere. A vector counts as one row."""
    if not tensors:
        return zeros(1, 0, device=None)
    require_dense(*tensors)
    blocks, kind, rows, columns = [], tensors[0].dtype, 0, 0
    for tensor in tensors:
        if tensor.ndim > 2:
            raise RuntimeError(
                f"block_diag: each input has at most 2 dimensions, not {[list(t.shape) for t in tensors]}"
            )
        if tensor._device is not tensors[0]._device:
            raise errors.mixed_devices("block_diag", tensors)
        block = tensor if tensor.ndim == 2 else tensor.reshape(1, tensor.numel())
        height, width = block.shape
        blocks.append((block, (slice(rows, rows + height), slice(columns, columns + width))))
        kind, rows, columns = dtypes.promote_types(kind, block.dtype), rows + height, columns + width
    result = wrap(kernels.full.on(tensors[0]._device, (rows, columns), 0, kind.numpy))
    if any([tensor._levels for tensor in tensors]):  # noqa: C419
        result = batched_like(result, *tensors)
    for block, place in blocks:
        sliced(result, place)._copy(block)
    return result
