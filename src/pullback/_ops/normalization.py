"""The fused kernels behind every normalization layer. Shapes are checked by `nn.functional`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor
from pullback._core.define import primitive
from pullback._core.native import Promotion
from pullback._ops.arguments import Shape
from pullback._ops.export import constant
from pullback._ops.fused import backward_kernel


def _standardized(x: Tensor, axes: Shape, eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """(x - mean) * scale, then the scale, the mean and the variance."""
    mean = x.mean(axes, True)
    centred = x - mean
    var = (centred**2).mean(axes, True)
    scale = (var + eps).rsqrt()
    return centred * scale, scale, mean, var


def _norm(name: str, axes_of: Callable[[Tensor], Shape], feature_axis: int, flat_statistics: bool) -> Primitive:
    """Normalize over `axes_of(x)`, then scale and shift each feature. Returns the result, the mean and the variance."""

    def per_feature(vector: Tensor, x: Tensor) -> Tensor:
        return vector.view(len(vector), *[1] * (x.ndim - 1 - feature_axis % x.ndim))

    def over_features(x: Tensor) -> Tensor:
        return x.sum([axis for axis in range(x.ndim) if axis != feature_axis % x.ndim]) if x.ndim > 1 else x

    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, ...]:
        result, _, mean, var = _standardized(x, axes_of(x), eps)
        if weight is not None:
            result = result * per_feature(weight, x)
        if bias is not None:
            result = result + per_feature(bias, x)
        return result, *(constant(each).flatten() if flat_statistics else constant(each) for each in (mean, var))

    def backward(g: Tensor, x: Tensor, weight: Tensor | None, mean: Any, var: Any, eps: float) -> tuple[Tensor, ...]:
        axes = axes_of(x)
        unit, scale, _, _ = _standardized(x, axes, eps)
        h = g if weight is None else g * per_feature(weight, x)
        dx = (h - h.mean(axes, True) - unit * (h * unit).mean(axes, True)) * scale
        return dx, over_features(g * unit), over_features(g)

    gradients = backward_kernel(
        getattr(kernels, f"{name}_backward"),
        "grad input weight mean var eps",
        backward,
        inputs="grad input weight",
        outputs="dinput dweight dbias",
        linear="grad",
    )
    return primitive(
        name,
        "input weight bias eps",
        getattr(kernels, name),
        joint=lambda g, input, weight, mean, var, eps: gradients(g, input, weight, mean, var, eps),
        inputs="input weight bias",
        read_for={"weight": "input"},
        extras="mean var",
        promotion=Promotion.SAME,
        composition=forward,
        node=f"Native{name.title().replace('_', '')}Backward0",
    )


batch_norm = _norm("batch_norm", lambda x: (0, *range(2, x.ndim)), 1, flat_statistics=True)
layer_norm = _norm("layer_norm", lambda x: (x.ndim - 1,), -1, flat_statistics=False)
