"""Resizing images, and sampling them at arbitrary points."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback._core import Tensor, dtypes, errors, wrap
from pullback._core.define import constant
from pullback._core.op.widening import in_float32
from pullback._kernels import cast
from pullback._kernels.device import Device
from pullback._kernels.reference.resampling import AxisMap
from pullback._kernels.specs import Layout
from pullback._kernels.transfer import moved
from pullback._ops.arguments import Shape, require_floating
from pullback._ops.creation.factories import arange
from pullback._ops.indexing.subscripts import take
from pullback._ops.nn.pooling import sum_pool_backward
from pullback._ops.nn.resampling import LONG_AXIS, Maps, rearrange, resample
from pullback._ops.nn.shortcuts import with_shortcut
from pullback.nn.functional import _pooling
from pullback.nn.functional._checks import per_axis, remembered, require_room
from pullback.nn.functional._padding import pad

_CORNERS_BY_DEFAULT = (
    "Default grid_sample and affine_grid behavior is align_corners=False, but code older than PyTorch 1.3 expects "
    "True. Pass it to both."
)
_GRID_MODES = {"bilinear": 0, "nearest": 1, "bicubic": 2}
_GRID_PADDINGS = {"zeros": 0, "border": 1, "reflection": 2}
_MANY_CHANNELS = 8
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}


def _cubic_near(x: Any, a: float) -> Any:
    """Keys' cubic kernel for a distance in [0, 1]."""
    return ((a + 2) * x - (a + 3)) * x * x + 1


def _cubic_far(x: Any, a: float) -> Any:
    """Keys' cubic kernel for a distance in [1, 2]."""
    return (((x - 5) * x + 8) * x - 4) * a


def _neighbours(fraction: Any, cubic: bool) -> list[tuple[int, Any]]:
    """The offset and the weight of each pixel around a point that lies `fraction` past pixel 0."""
    if not cubic:
        return [(0, 1 - fraction), (1, fraction)]
    near = _cubic_near(fraction, -0.75), _cubic_near(1 - fraction, -0.75)
    return [(-1, _cubic_far(1 + fraction, -0.75)), (0, near[0]), (1, near[1]), (2, _cubic_far(2 - fraction, -0.75))]


# For each mode that can antialias: how many pixels its kernel reaches, and its weight at a distance within that.
_FILTERS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, lambda x: np.where(x < 1, _cubic_near(x, -0.5), _cubic_far(x, -0.5))),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


def _antialiased_taps(length: int, count: int, step: float, mode: str) -> tuple[Any, Any]:
    """The kernel is stretched to the size of an output pixel, and renormalized at the edges."""
    stretch, centres = max(step, 1.0), (np.arange(count)[:, None] + 0.5) * step
    radius, weight_at = _FILTERS[mode]
    support = stretch * radius
    positions = np.maximum((centres - support + 0.5).astype(np.int64), 0) + np.arange(2 * math.ceil(support) + 1)
    x = np.abs(positions + 0.5 - centres) / stretch
    weights = weight_at(x) * (x < radius) * (positions < length)
    return positions, weights / weights.sum(1, keepdims=True)


def _in_fixed_point(weights: Any) -> Any:
    """PyTorch weighs bytes with 16-bit integers. The same weights give a pretrained model the same pixels."""
    largest = weights.max()
    unit = 2.0 ** max(bits for bits in range(23) if largest * 2**bits + 0.5 < 2**15)
    return np.trunc(weights * unit + np.copysign(0.5, weights)) / unit


def _nearest(length: int, count: int, step: float, mode: str, rank: int) -> AxisMap | None:
    # PyTorch finds the source in float32, which decides where the quotient is close to a whole number.
    outputs = np.arange(count)
    sources: Any = (outputs + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32) * np.float32(step)
    if mode == "nearest" and rank == 2 and count in (length, 2 * length):
        sources = outputs * length // count
    sources = np.minimum(sources.astype(np.int64), length - 1)
    is_identity = count == length and (sources == outputs).all()
    return None if is_identity else AxisMap.of_terms(length, np.ones_like(sources), sources, 1)


def _blending(
    length: int, count: int, step: float, mode: str, aligned: bool, smooth: bool, is_bytes: bool
) -> AxisMap | None:
    if count == length and not smooth and mode != "bicubic":
        return None
    if smooth:
        positions, weights = _antialiased_taps(length, count, step, mode)
    else:
        points = np.arange(count) * step if aligned else (np.arange(count) + 0.5) * step - 0.5
        below = np.floor(points).astype(np.int64)
        offsets, shares = zip(*_neighbours(points - below, mode == "bicubic"))
        positions, weights = below[:, None] + offsets, np.stack(shares, 1)
    weights = _in_fixed_point(weights) if is_bytes else weights
    kept = (weights != 0) | (not smooth)
    return AxisMap.of_terms(length, kept.sum(1), positions[kept].clip(0, length - 1), weights[kept])


def _output_size(size: Any, scale_factor: Any, current: Sequence[int]) -> tuple[Sequence[int], Sequence[float | None]]:
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: exactly one of size and scale_factor should be defined")
    given = scale_factor if size is None else size
    values = list(given) if np.ndim(given) else [given] * len(current)
    if len(values) != len(current):
        raise ValueError(f"interpolate: {values} must have one entry for each spatial dimension of {list(current)}")
    scales = [None if size is not None else float(value) for value in values]
    sizes = [value if scale is None else math.floor(n * scale) for n, value, scale in zip(current, values, scales)]
    return per_axis("interpolate", "the output size", sizes, len(current), 1), scales


@remembered
def _resizing(
    shape: Shape,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
    dtype: dtypes.dtype,
    device: Device,
) -> tuple[Shape, Shape | None, Maps]:
    """The output's size; the factors, if the pixels are best repeated; and the maps, if those change anything."""
    rank, current = len(shape) - 2, tuple(shape)[2:]
    if rank not in (1, 2, 3) or _RANKS.get(mode, rank if mode in ("nearest", "nearest-exact", "area") else 0) != rank:
        raise NotImplementedError(f"interpolate: mode {mode!r} is not supported for a {len(shape)}D input")
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"align_corners can only be set with the modes {' | '.join(_RANKS)}, not {mode}")
    if antialias and mode not in _FILTERS:
        raise ValueError(f"antialias is restricted to the bilinear, bicubic and lanczos modes, not {mode}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: the lanczos mode needs antialias=True, and cannot align corners")
    if recompute_scale_factor and size is not None:
        raise ValueError("recompute_scale_factor is not meaningful with an explicit size.")
    if 0 in current:
        raise RuntimeError(f"interpolate: the spatial dimensions cannot be empty, but the input is {list(shape)}")
    sizes, scales = _output_size(size, scale_factor, current)
    require_room((*shape[:2], *sizes) if device.has_values else [max(sizes)])
    factors = tuple(count // n for count, n in zip(sizes, current))
    is_whole = all(n * k == count and scale in (None, k) for n, k, count, scale in zip(current, factors, sizes, scales))
    if (
        mode.startswith("nearest")
        and is_whole
        and dtype.is_floating_point
        and (not device.is_host or max(sizes) > LONG_AXIS)
    ):
        return tuple(sizes), factors, ()
    maps, aligned, is_bytes = [], bool(align_corners), dtype is dtypes.uint8
    for length, count, scale in zip(current, sizes, scales) if mode != "area" else ():
        step = 1 / scale if scale and not recompute_scale_factor else length / count
        step = (length - 1) / max(count - 1, 1) * (count > 1) if aligned else step
        if mode in _RANKS:
            maps.append(_blending(length, count, step, mode, aligned, antialias, is_bytes))
        else:
            maps.append(_nearest(length, count, step, mode, rank))
    return tuple(sizes), None, tuple(maps) if any(maps) else ()


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one to three dimensions after `[N, C]` to `size`, or by `scale_factor`.

    The modes "nearest", "nearest-exact" and "area" suit any number of them, "linear" one, "bilinear" and "bicubic" two,
    and "trilinear" three. `align_corners` lines up the centres of the outermost pixels, and not their edges.
    """
    dtype, device = input.dtype, input._device
    sizes, factors, maps = _resizing(
        input.shape, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, dtype, device
    )
    if mode == "area":
        pool = getattr(_pooling, f"adaptive_avg_pool{len(sizes)}d")
        return (pool if device.is_host else in_float32(pool))(input, sizes)
    if factors:  # repeating is the adjoint of summing
        return sum_pool_backward(input, (*input.shape[:2], *sizes), factors, factors, (0,) * len(sizes))
    if not dtype.is_floating_point and mode in _RANKS:
        x = input.to(dtypes.float32) if dtype is dtypes.uint8 else input
        require_floating("interpolate", x)
        for following, mapping in enumerate(reversed(maps)):
            if mapping:  # rounded after each axis, as in PyTorch and Pillow, so that a cubic's overshoot stops there
                x = resample(x, (mapping, *[None] * following)).add_(0.5).floor_().clamp_(0, 255)
        return x.to(dtypes.uint8)
    return resample(input, maps) if maps else input.clone()


def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """The older spelling of `interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """The older spelling of `interpolate` in the mode "bilinear", with `align_corners=True`."""
    return interpolate(input, size, scale_factor, "bilinear", True)


def _brought_inside(points: Tensor, length: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return points
    low, span = (0.0, length - 1) if aligned else (-0.5, length)
    if padding_mode == "reflection" and span:
        travelled = points - low
        laps = (constant(travelled) / span).floor()
        rest = travelled - laps * span
        points = rest.where(laps % 2 == 0, span - rest) + low
    return points.masked_fill(points <= 0, 0).masked_fill(points >= length - 1, length - 1)


def _grid_taps(grid: Tensor, length: int, mode: str, padding_mode: str, aligned: bool) -> list[tuple[Tensor, Any]]:
    """Along one axis: each neighbour's position, as a float that may lie outside, and its weight."""
    points = (grid + 1) / 2 * (length - 1) if aligned else ((grid + 1) * length - 1) / 2
    if mode != "bicubic":
        points = _brought_inside(points, length, padding_mode, aligned)
    if mode == "nearest":
        return [(constant(points).round(), 1.0)]
    below = constant(points).floor()
    taps = [(below + offset, weight) for offset, weight in _neighbours(points - below, mode == "bicubic")]
    if mode == "bicubic":
        return [(_brought_inside(position, length, padding_mode, aligned), weight) for position, weight in taps]
    return taps


def _sampled(input: Tensor, grid: Tensor, mode_number: int, padding_number: int, align_corners: bool) -> Tensor:
    mode, padding_mode = list(_GRID_MODES)[mode_number], list(_GRID_PADDINGS)[padding_number]
    rank, size = input.ndim - 2, tuple(input.shape)[2:]
    fits = rank in (2, 3) and grid.ndim == input.ndim and (len(grid), grid.shape[-1]) == (len(input), rank)
    if not fits or 0 in size or grid.dtype is not input.dtype or (mode == "bicubic" and rank == 3):
        raise RuntimeError(
            f"grid_sample: cannot sample {input.dtype} {list(input.shape)} with a grid of {grid.dtype} "
            f"{list(grid.shape)} in mode {mode!r}"
        )
    # Every neighbour that lies outside reads a zero, which follows the last pixel of each axis.
    axes, stride = list[list[tuple[Tensor, Any]]](), 1
    for each, length in zip(grid.unbind(-1), reversed(size)):  # a grid lists x first
        taps = _grid_taps(each.contiguous(), length, mode, padding_mode, align_corners)
        places = [at.where((at >= 0) & (at < length), float(length)).to(dtypes.int64) * stride for at, _ in taps]
        axes.insert(0, [(place, weight) for place, (_, weight) in zip(places, taps)])
        stride *= length + 1
    images = arange(len(input), device=input.device).view(-1, *[1] * rank) * stride
    # Many channels move fastest as the rows of a table. With few, such rows would be too short to loop over.
    channel_axis = -1 if input.shape[1] >= _MANY_CHANNELS else 0
    count, channels = input.shape[:2]
    order, merged = ((0, 2, 1), (count * stride, channels)) if channel_axis else ((1, 0, 2), (channels, count * stride))
    pixels = rearrange(pad(input, (0, 1) * rank), (count, channels, stride), order, merged)
    total: Any = None
    for corner in itertools.product(*axes):
        values = take(pixels, 1 + channel_axis, sum((place for place, _ in corner), images))
        if mode != "nearest":
            values = values * functools.reduce(operator.mul, [weight for _, weight in corner]).unsqueeze(channel_axis)
        total = values if total is None else total + values
    return total.movedim(channel_axis, 1).contiguous()


_grid_sample = with_shortcut(
    "grid_sample", _sampled, "input grid", lambda x, grid, *options: Layout((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
)


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    if mode not in _GRID_MODES or padding_mode not in _GRID_PADDINGS:
        raise ValueError(f"grid_sample: mode={mode!r} with padding_mode={padding_mode!r} is not supported")
    if align_corners is None:
        errors.warn_once(_CORNERS_BY_DEFAULT)
    return _grid_sample(input, grid, _GRID_MODES[mode], _GRID_PADDINGS[padding_mode], bool(align_corners))


@remembered
def _pixel_centres(size: Shape, aligned: bool) -> np.ndarray:
    """A row (x, y, 1) or (x, y, z, 1) for each pixel."""
    require_room((*size, len(size)))
    centres = [(2 * np.arange(n) - (n - 1)) / (max(n - 1, 1) if aligned else n) for n in size]
    return np.stack([*reversed(np.meshgrid(*centres, indexing="ij")), np.ones(size)], -1).reshape(-1, len(size) + 1)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that takes each output point `(x, y)` to `theta @ (x, y, 1)`.

    `theta` is `[N, 2, 3]` for a `size` of `[N, C, H, W]`, and `[N, 3, 4]` for volumes.
    """
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1) or min(size) < 1 or not theta.is_floating_point():
        raise ValueError(f"affine_grid: theta of {theta.dtype} {list(theta.shape)} does not fit size {list(size)}")
    if align_corners is None:
        errors.warn_once(_CORNERS_BY_DEFAULT)
    points = wrap(moved(cast(_pixel_centres(tuple(size[2:]), bool(align_corners)), theta.dtype.numpy), theta._device))
    return (points.unsqueeze(0) @ theta.mT).view(size[0], *size[2:], rank)
