"""Convolution and its two gradients, as cuBLAS products with a matrix of patches that is built piece by piece.

Images and patches are seen as [images, groups, rows, positions]. Large images each get a product of their own. Small
ones are *joined*: they lie side by side as [groups, rows, images * positions], and share one product.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...reference import Array, Shape
from ..room import empty
from .launch import expect, expect_like, fused, launch
from .memory import contiguous, copy_into
from .pointwise import add_to
from .products import expect_factors, multiply
from .reductions import SUM, reduce
from .windows import plan_patches, plan_windows, program

WORKSPACE_BYTES = 1 << 28  # for the patches of one piece
MANY_POSITIONS = 128  # the width of a large cuBLAS tile
MANY_IMAGES = 64


class _Piece(NamedTuple):
    images: slice
    positions: slice

    def of(self, matrices: Array) -> Array:
        return matrices[self.images, :, :, self.positions]


class _Convolution:
    def __init__(self, dtype: Any, shape: Shape, weight_shape: Shape, geometry: tuple[Shape, ...], groups: int) -> None:
        expect(len(shape) == len(weight_shape) >= 3 and min(*shape, *weight_shape, groups) >= 1)
        expect(shape[1] == groups * weight_shape[1] and weight_shape[0] % groups == 0)
        self.windows = windows = plan_windows(shape[2:], weight_shape[2:], *map(tuple, geometry))
        self.dtype, self.groups, self.images, self.channels = dtype, groups, shape[0], shape[1]
        self.output_shape = (shape[0], weight_shape[0], *windows.output_size)
        self.weight_matrices = (groups, weight_shape[0] // groups, weight_shape[1] * windows.taps)
        self.is_joined = windows.outputs < max(MANY_POSITIONS, self.weight_matrices[1])
        self.is_pointwise = windows.taps == max(geometry[0]) == 1 and not any(geometry[1])
        room = max(1, WORKSPACE_BYTES // (self.channels * windows.taps * dtype.itemsize))  # in positions
        self.piece_images = min(self.images, max(1, room // windows.outputs))
        self.piece_positions = min(room, windows.outputs)

    @property
    def images_are_patches(self) -> bool:
        return self.is_pointwise and not self.is_joined

    def pieces(self) -> Iterator[_Piece]:
        for image in range(0, self.images, self.piece_images):
            images = slice(image, min(image + self.piece_images, self.images))
            for first in range(0, self.windows.outputs, self.piece_positions):
                yield _Piece(images, slice(first, min(first + self.piece_positions, self.windows.outputs)))

    def matrices(self, images: Array) -> Array:
        return contiguous(images).reshape(self.images, self.groups, images.shape[1] // self.groups, -1)

    def factor(self, piece: _Piece, matrices: Array) -> Array:
        """A piece of the output's gradient, laid out for a product."""
        part = piece.of(matrices)
        return contiguous(part.transpose(1, 2, 0, 3)).reshape(*part.shape[1:3], -1) if self.is_joined else part

    def new_patches(self, piece: _Piece, threads_per_plane: int | None = None) -> tuple[Array, Shape, Any]:
        """Room for the patches of a piece, and the grid and the record with which to unfold or fold them."""
        images, count = (span.stop - span.start for span in piece)
        rows, taps = self.weight_matrices[2], self.windows.taps
        shape: Shape
        if self.is_joined:
            shape, strides = (self.groups, rows, images * count), (count, taps * images * count, images * count)
        else:
            shape, strides = (images, self.groups, rows, count), (self.channels * taps * count, taps * count, count)
        plan = plan_patches(images, self.channels, threads_per_plane or count, piece.positions.start, count, strides)
        return empty(shape, self.dtype), *plan

    def unfold(self, piece: _Piece, x: Array) -> Array:
        if self.images_are_patches:
            return piece.of(x)
        patches, grid, record = self.new_patches(piece)
        launch(program.kernel("unfold", self.dtype), grid, self.windows.record, record, x[piece.images], patches)
        return patches


@fused
def conv(gpu: Any, x: Array, w: Array, stride: Shape, padding: Shape, dilation: Shape, groups: int) -> Array:
    expect_factors(x, w)
    plan = _Convolution(x.dtype, x.shape, w.shape, (stride, padding, dilation), groups)
    y = empty(plan.output_shape, x.dtype)
    inputs, outputs, weights = plan.matrices(x), plan.matrices(y), contiguous(w).reshape(plan.weight_matrices)
    for piece in plan.pieces():
        target = piece.of(outputs)
        if plan.is_joined:
            target = target.transpose(1, 2, 0, 3)
            joined = empty(target.shape, x.dtype)
            multiply(joined.reshape(*target.shape[:2], -1), weights, plan.unfold(piece, inputs))
            copy_into(target, joined)
        else:
            multiply(target, weights, plan.unfold(piece, inputs))
    return y


@fused
def conv_input_grad(
    gpu: Any, g: Array, w: Array, input_shape: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    expect_factors(g, w)
    plan = _Convolution(g.dtype, tuple(input_shape), w.shape, (stride, padding, dilation), groups)
    expect_like(g.dtype, plan.output_shape, g)
    dx = empty(input_shape, g.dtype)
    slopes, weights = plan.matrices(g), contiguous(w).reshape(plan.weight_matrices).swapaxes(1, 2)
    if plan.images_are_patches:
        multiply(plan.matrices(dx), weights, slopes)
        return dx
    for piece in plan.pieces():
        patches, grid, record = plan.new_patches(piece, plan.windows.inputs)
        multiply(patches, weights, plan.factor(piece, slopes))
        launch(program.kernel("fold", g.dtype), grid, plan.windows.record, record, patches, dx[piece.images])
        del patches  # so that the next piece gets its memory
    return dx


@fused
def conv_weight_grad(
    gpu: Any, g: Array, x: Array, weight_shape: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    expect_factors(g, x)
    plan = _Convolution(x.dtype, x.shape, tuple(weight_shape), (stride, padding, dilation), groups)
    expect_like(x.dtype, plan.output_shape, g)
    # A small result fills a GPU only if its long sum is split: among many images, or by cuBLAS in one product.
    plan.is_joined |= groups == 1 and plan.piece_images < MANY_IMAGES
    slopes, inputs = plan.matrices(g), plan.matrices(x)
    dw: Array = None
    for piece in plan.pieces():
        factor = plan.factor(piece, slopes)
        term = empty((*factor.shape[:-3], *plan.weight_matrices), x.dtype)
        multiply(term, factor, plan.unfold(piece, inputs).swapaxes(-1, -2))
        if not plan.is_joined:
            term = reduce(SUM, gpu, term, (0,), False)
        if dw is None:
            dw = term
        else:
            add_to(dw, term)
    return dw.reshape(weight_shape)
