"""The sum, by which the engine undoes broadcasting, and what every reduction shares with it."""

from __future__ import annotations

from typing import Any

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, links
from pullback._ops.arguments import Shape, kept_shape
from pullback._ops.batching import axiswise
from pullback._ops.shape.views import expanded, reshaped


def restored(reduced: Tensor, shape: Shape, axes: Shape) -> Tensor:
    """A reduction's result, or its gradient, shaped to broadcast against the input."""
    if reduced.ndim == len(shape) or not axes or axes[-1] == len(axes) - 1:
        return reduced
    return reshaped(reduced, kept_shape(shape, axes))


def reduction(name: str, kernel: Any, rule: Any = None, **options: Any) -> Primitive:
    """A primitive with the signature (self, axes, keepdim)."""
    return axiswise(name, "self axes keepdim", kernel, rule, **options)


summed = reduction(
    "sum",
    kernels.sum,
    lambda g, self_shape, axes: expanded(restored(g, self_shape, axes), self_shape),
    linear="self",
    keeps_terms=True,
    holomorphic=True,
)
links.sum = summed
