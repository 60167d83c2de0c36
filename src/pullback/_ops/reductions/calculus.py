"""Differences and integrals of sampled functions."""

from __future__ import annotations

import math
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes
from pullback._core.memory import Array
from pullback._kernels import specs
from pullback._kernels.specs import Spec
from pullback._ops.arguments import Shape, as_floating, axis_of, ordered_axes
from pullback._ops.batching import axiswise
from pullback._ops.export import export, function
from pullback._ops.indexing.subscripts import ALL, sliced
from pullback._ops.pointwise.arithmetic import mul_consuming
from pullback._ops.reductions.totals import as_summand
from pullback._ops.shape.joining import cat


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    before = (ALL,) * axis_of(dim, x.ndim)
    return sliced(x, (*before, slice(None, -1), ...)), sliced(x, (*before, slice(1, None), ...))


@export()
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """`x[i + 1] - x[i]` along `dim`, taken `n` times. `prepend` and `append` are joined to the ends first."""
    if not input.ndim or n < 0:
        raise RuntimeError(f"diff needs at least one dimension and n >= 0, but got {list(input.shape)} and n={n}")
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(min(n, input.shape[axis_of(dim, input.ndim)] or 1)):
        earlier, later = _neighbours(input, dim)
        input = later ^ earlier if input.dtype is dtypes.bool else later - earlier
    return input


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Any, dim: int) -> tuple[Tensor, int]:
    """The area over each interval, and the dim that they lie along."""
    if y.dtype is dtypes.bool or not y.ndim or (x is not None and (dx is not None or x.dtype is dtypes.bool)):
        raise RuntimeError(f"{name}: expected y with a dimension, at most one of x and dx, and no bool tensor")
    dim = axis_of(dim, y.ndim) - y.ndim
    left, right = _neighbours(as_summand(y, None), dim)
    if x is None:
        return (left + right) * (1 if dx is None else dx) / 2, dim
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"{name}: there must be one x for each of the {y.shape[dim]} samples, not {len(x)}")
        x = x.view(len(x), *[1] * (-1 - dim)) if dim < -1 else x
    elif x.ndim < y.ndim:
        x = x[(None,) * (y.ndim - x.ndim)]
    starts, ends = _neighbours(as_summand(x, None), dim)
    return mul_consuming(left + right, ends - starts) / 2, dim


def _sum_with_halved_ends(xp: Any, y: Any, axis: int) -> Array:
    total, before = kernels.sum(y, (axis,), False), (slice(None),) * axis
    excess = kernels.add(kernels.mul(y[*before, 0, ...], 0.5), kernels.mul(y[*before, -1, ...], 0.5))
    return kernels.sub(total, kernels.keep(excess, kernels.ne(kernels.abs(total), math.inf)))


def _to_each_sample(g: Tensor, y_shape: Shape, axis: int) -> Tensor:
    weights = cat([half := g.new_full((1,), 0.5), g.new_ones(y_shape[axis] - 2), half])
    return g.unsqueeze(axis) * weights.view(-1, *[1] * (g.ndim - axis))


# The area under two samples or more that are 1 apart.
_unit_trapezoid = axiswise(
    "trapezoid",
    "y axis",
    kernels.Kernel(
        "trapezoid", _sum_with_halved_ends, widen=True, spec=Spec(lambda y, axis: specs.reduced(y, (axis,), False))
    ),
    _to_each_sample,
    linear="y",
    holomorphic=True,
)


@function("trapz")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    """The area under `y` along `dim`: the sum of `(y[i] + y[i + 1]) / 2 * (x[i + 1] - x[i])`.

    Without `x` the points are `dx` apart, by default 1.
    """
    is_even = x is None and not isinstance(dx, Tensor)
    if is_even and y.ndim and y.is_floating_point() and y.shape[axis := axis_of(dim, y.ndim)] > 1:
        return _unit_trapezoid(y, axis) if dx is None else _unit_trapezoid(y, axis) * dx
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


@function()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    """The running total of the areas that `trapezoid` adds up. `dim` gets shorter by one."""
    areas, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis: the slope of the parabola through each point and its neighbours."""
    count = y.shape[-1]
    if count <= edge_order:
        raise RuntimeError(
            f"torch.gradient with edge_order={edge_order} needs {edge_order + 1} samples or more along each dimension, "
            f"but one has {count}"
        )
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != (count,):
            raise RuntimeError(f"torch.gradient expected {count} coordinates, but got shape {list(spacing.shape)}")
        steps = diff(as_summand(spacing, None))
    else:
        steps = as_floating(y.new_ones(count - 1)) * spacing
    chords = diff(y) / steps
    bends = diff(chords) / (steps[1:] + steps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return cat([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@function()
def gradient(input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Slopes of sampled values by central differences, a tensor for each of `dim`. This is not autograd.

    `spacing` gives the distance between samples, or their coordinates. The ends use one-sided differences of
    `edge_order` 1 or 2.
    """
    axes = range(input.ndim) if dim is None else ordered_axes(dim, input.ndim)
    spacings = spacing if isinstance(spacing, (tuple, list)) else [1 if spacing is None else spacing] * len(axes)
    if edge_order not in (1, 2) or len(spacings) != len(axes) or input.dtype is dtypes.uint8:
        raise RuntimeError(
            f"torch.gradient needs signed values, an edge_order of 1 or 2, and {len(axes)} spacings; "
            f"got {input.dtype}, {edge_order} and {len(spacings)}"
        )
    values = as_summand(input, None)  # integers are subtracted before they are rounded
    return tuple(_slopes(values.movedim(axis, -1), h, edge_order).movedim(-1, axis) for axis, h in zip(axes, spacings))
