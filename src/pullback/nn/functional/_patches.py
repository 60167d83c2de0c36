"""Rearranging the pixels and channels of images."""

from __future__ import annotations

import math

from pullback._core import Tensor
from pullback._ops.arguments import Shape, integers
from pullback._ops.devices import require_dense
from pullback._ops.nn.resampling import col2im, im2col, rearrange
from pullback.nn.functional._checks import Sizes, per_axis, remembered, require_room, spatial_size


def _windows(
    name: str, size: Shape, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> tuple[int, tuple[Shape, ...]]:
    """The number of patches, and the arguments of the kernel."""
    kernel, spacing, steps = (
        per_axis(name, what, value, 2, 1)
        for what, value in [("kernel_size", kernel_size), ("dilation", dilation), ("stride", stride)]
    )
    margins = per_axis(name, "padding", padding, 2, 0)
    counts = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in zip(size, kernel, spacing, margins, steps)]
    if min(counts) < 1:
        raise RuntimeError(f"{name}: a kernel of size {list(kernel)} does not fit an image of size {list(size)}")
    require_room((*kernel, *counts))
    return math.prod(counts), (size, kernel, steps, margins, spacing)


@remembered
def _unfolding(shape: Shape, *options: Sizes) -> tuple[Shape, ...]:
    return _windows("unfold", spatial_size("unfold", shape, 2), *options)[1]


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Copy each sliding window of `[N, C, H, W]` into a column of `[N, C * kernel_h * kernel_w, windows]`.

    The windows are those of `conv2d`, in row-major order.
    """
    require_dense(input)
    return im2col(input, *_unfolding(input.shape, kernel_size, dilation, padding, stride))


@remembered
def _folding(shape: Shape, output_size: Sizes, *options: Sizes) -> tuple[Shape, ...]:
    count, geometry = _windows("fold", per_axis("fold", "output_size", output_size, 2, 1), *options)
    taps = math.prod(geometry[1])
    if len(shape) not in (2, 3) or shape[-2] % taps or shape[-1] != count:
        raise RuntimeError(f"fold: expected an input of shape [N, C * {taps}, {count}], but got {list(shape)}")
    return geometry


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The adjoint of `unfold`: add each column of `[N, C * kernel_h * kernel_w, windows]` into its window.

    The result is `[N, C, *output_size]`. Where windows overlap, their values add up.
    """
    return col2im(input, *_folding(input.shape, output_size, kernel_size, dilation, padding, stride))


def _of_images(shape: Shape, split: Shape, order: Shape, merged: Shape) -> tuple[Shape, ...]:
    """The arguments of `rearrange`, from those for the last three axes."""
    leading = tuple(shape)[:-3]
    axes = (*range(len(leading)), *[len(leading) + axis for axis in order])
    return (*leading, *integers(split)), axes, (*leading, *integers(merged))


@remembered
def _shuffling(shape: Shape, r: int) -> tuple[Shape, ...]:
    if len(shape) < 3 or r < 1 or shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: the channels of {list(shape)} must be divisible by {r} squared")
    channels, height, width = shape[-3] // (r * r), shape[-2], shape[-1]
    return _of_images(shape, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r))


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange `[*, C * r * r, H, W]` into `[*, C, H * r, W * r]`, for `r = upscale_factor`."""
    return rearrange(input, *_shuffling(input.shape, upscale_factor))


@remembered
def _unshuffling(shape: Shape, r: int) -> tuple[Shape, ...]:
    if len(shape) < 3 or r < 1 or shape[-2] % r or shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: the height and width of {list(shape)} must be divisible by {r}")
    channels, height, width = shape[-3], shape[-2] // r, shape[-1] // r
    return _of_images(shape, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Rearrange `[*, C, H * r, W * r]` into `[*, C * r * r, H, W]`, for `r = downscale_factor`."""
    return rearrange(input, *_unshuffling(input.shape, downscale_factor))


@remembered
def _interleaving(shape: Shape, groups: int) -> tuple[Shape, ...]:
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: the channels of {list(shape)} must be divisible by {groups}")
    return integers((shape[0], groups, shape[1] // groups, math.prod(shape[2:]))), (0, 2, 1, 3), tuple(shape)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave `groups` equal runs of the channels of `[N, C, *]`: with two, `0 1 2 3` becomes `0 2 1 3`."""
    return rearrange(input, *_interleaving(input.shape, groups))
