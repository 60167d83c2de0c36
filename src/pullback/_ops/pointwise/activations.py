"""Activations with fused kernels. Each backward kernel is a primitive too, so any order follows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor
from pullback._core.define import flat, floating, pointwise
from pullback._kernels.reference.activations import SELU_ALPHA, SELU_SCALE
from pullback._ops.export import describe, unary
from pullback._ops.pointwise.arithmetic import mul_consuming as _times
from pullback._ops.pointwise.comparison import keep, selected, where

tanh_backward: Primitive = floating(
    "tanh_backward",
    "grad output",
    kernels.tanh_backward,
    lambda g, output: tanh_backward.reusing(g, output),
    lambda g, grad, output: _minus_twice(g, grad, output),
    linear="grad",
    holomorphic=True,
)
tanh = unary(
    floating(
        "tanh",
        "self",
        kernels.tanh,
        lambda g, result: tanh_backward.reusing(g, result),
        rounds_once=True,
        holomorphic=True,
    )
)


def _minus_twice(g: Tensor, grad: Tensor, output: Tensor) -> Tensor:
    product = g * grad
    return _times(_times(product, output), -2.0)


sigmoid_backward: Primitive = floating(
    "sigmoid_backward",
    "grad output",
    kernels.sigmoid_backward,
    lambda g, output: sigmoid_backward.reusing(g, output),
    lambda g, grad, output: g * grad * (1 - 2 * output),
    linear="grad",
)
sigmoid = unary(
    floating(
        "sigmoid",
        "self",
        kernels.sigmoid,
        lambda g, result: sigmoid_backward.reusing(g, result),
        rounds_once=True,
        complex_stand_in="sigmoid",
    )
)


def _gate(name: str, signature: str, adjoint: Callable[..., Tensor]) -> Primitive:
    """The backward kernel of an activation made of straight pieces, whose slope is flat in what it reads."""
    return floating(name, signature, getattr(kernels, name), adjoint, flat, linear="grad", scales=False)


_relu_backward: Primitive = _gate("relu_backward", "grad output", lambda g, output: _relu_backward.reusing(g, output))
relu = unary(
    pointwise("relu", "self", kernels.relu, lambda g, result: _relu_backward.reusing(g, result), rounds_once=True)
)

_leaky_relu_backward: Primitive = _gate(
    "leaky_relu_backward", "grad self slope", lambda g, self, slope: _leaky_relu_backward.reusing(g, self, slope)
)
_leaky_relu = floating(
    "leaky_relu",
    "self slope",
    kernels.leaky_relu,
    lambda g, self, slope: _leaky_relu_backward.reusing(g, self, slope),
    rounds_once=True,
)
# With a positive slope the result has the input's sign. So the rule saves the result, as the next layer will.
_rising_leaky_relu = floating(
    "rising_leaky_relu",
    "self slope",
    kernels.leaky_relu,
    lambda g, result, slope: _leaky_relu_backward.reusing(g, result, slope),
    node="LeakyReluBackward0",
    rounds_once=True,
)


def leaky_relu(input: Tensor, slope: float, inplace: bool = False) -> Tensor:
    op = _rising_leaky_relu if slope > 0 else _leaky_relu
    return op.in_place(input, slope) if inplace else op(input, slope)


def _prelu_weight_slope(g: Tensor, self: Tensor) -> Tensor:
    return keep(g * self, ~(self > 0))


# As `leaky_relu`, for slopes that are a tensor.
_prelu_backward: Primitive = floating(
    "prelu_backward",
    "grad self weight",
    kernels.leaky_relu_backward,
    lambda g, self, weight: _prelu_backward(g, self, weight),
    flat,
    lambda g, grad, self: keep(g * grad, ~(self > 0)),
    linear="grad",
)
prelu = pointwise(
    "prelu",
    "self weight",
    kernels.leaky_relu,
    lambda g, self, weight: _prelu_backward.reusing(g, self, weight),
    _prelu_weight_slope,
    node="PreluKernelBackward0",
)

_elu_backward: Primitive = floating(
    "elu_backward",
    "grad self alpha",
    kernels.elu_backward,
    lambda g, self, alpha: _elu_backward.reusing(g, self, alpha),
    lambda g, grad, self, alpha: _elu_backward(g * grad, self, alpha).masked_fill(self > 0, 0),
    linear="grad",
)
elu = floating(
    "elu", "self alpha", kernels.elu, lambda g, self, alpha: _elu_backward.reusing(g, self, alpha), rounds_once=True
)

_celu_backward: Primitive = floating(
    "celu_backward",
    "grad self alpha",
    kernels.celu_backward,
    lambda g, self, alpha: _celu_backward.reusing(g, self, alpha),
    lambda g, grad, self, alpha: _celu_backward(g * grad / alpha, self, alpha).masked_fill(self > 0, 0),
    linear="grad",
)
celu = floating(
    "celu", "self alpha", kernels.celu, lambda g, self, alpha: _celu_backward.reusing(g, self, alpha), rounds_once=True
)

# What it replaces is cut off from the loss, as by `where`.
threshold = floating(
    "threshold",
    "self threshold value",
    kernels.threshold,
    lambda g, self, threshold: selected(g, ~(self <= threshold)),
)

_shrink_backward: Primitive = _gate(
    "shrink_backward", "grad self lambd", lambda g, self, lambd: _shrink_backward.reusing(g, self, lambd)
)
hardshrink, softshrink = (
    floating(
        name,
        "self lambd",
        getattr(kernels, name),
        lambda g, self, lambd: _shrink_backward.reusing(g, self, lambd),
        rounds_once=True,
    )
    for name in ("hardshrink", "softshrink")
)

_hardsigmoid_backward: Primitive = _gate(
    "hardsigmoid_backward", "grad self", lambda g, self: _hardsigmoid_backward.reusing(g, self)
)
hardsigmoid = floating(
    "hardsigmoid", "self", kernels.hardsigmoid, lambda g, self: _hardsigmoid_backward.reusing(g, self), rounds_once=True
)

# self * sigmoid(gate)
gated: Primitive = floating(
    "gated",
    "self gate",
    kernels.gated,
    lambda g, gate: gated.reusing(g, gate),
    lambda g, self, gate: sigmoid_backward(g * self, sigmoid(gate)),
    linear="self",
    node="GluBackward0",
)

_hardtanh_backward: Primitive = _gate(
    "hardtanh_backward", "grad self low high", lambda g, self, low, high: _hardtanh_backward.reusing(g, self, low, high)
)
hardtanh = floating(
    "hardtanh",
    "self low high",
    kernels.hardtanh,
    lambda g, self, low, high: _hardtanh_backward.reusing(g, self, low, high),
    rounds_once=True,
)


def _gelu_curvature(x: Tensor) -> Tensor:
    return (-0.5 * x * x).exp() * (2 - x * x) / math.sqrt(2 * math.pi)


def _gelu_tanh_curvature(x: Tensor) -> Tensor:
    # gelu(x) = x (1 + tanh u) / 2, with u = scale (x + cubic x^3)
    scale, cubic = math.sqrt(2 / math.pi), 0.044715
    t = tanh(scale * (x + cubic * x**3))
    du = scale * (1 + 3 * cubic * x * x)
    return (1 - t * t) * (du + x * (3 * scale * cubic * x - t * du * du))


def _silu_curvature(x: Tensor) -> Tensor:
    s = sigmoid(x)
    return s * (1 - s) * (2 + x * (1 - 2 * s))


def _smooth(name: str, curvature: Callable[[Tensor], Tensor], **traits: Any) -> Primitive:
    """An activation whose kernels `name` and `name_backward` read its input."""
    backward: Primitive = floating(
        f"{name}_backward",
        "grad self",
        getattr(kernels, f"{name}_backward"),
        lambda g, self: backward.reusing(g, self),
        lambda g, grad, self: g * grad * curvature(self),
        linear="grad",
    )
    return floating(
        name, "self", getattr(kernels, name), lambda g, self: backward.reusing(g, self), rounds_once=True, **traits
    )


gelu = _smooth("gelu", _gelu_curvature)
gelu_tanh = _smooth("gelu_tanh", _gelu_tanh_curvature)
silu = _smooth("silu", _silu_curvature, complex_stand_in="silu")
hardswish = _smooth("hardswish", lambda x: (x.abs() < 3).to(x.dtype) / 3)

selu = _smooth("selu", lambda x: (SELU_SCALE * SELU_ALPHA * x.clamp_max(0).exp()).masked_fill(x > 0, 0))


def _softplus_curvature(g: Tensor, grad: Tensor, self: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = self * beta
    return (g * grad * (beta * sigmoid(scaled) * sigmoid(-scaled))).masked_fill(scaled > threshold, 0)


def _softplus_slope(g: Tensor, self: Tensor, beta: float, threshold: float) -> Tensor:
    return _softplus_backward.reusing(g, self, beta, threshold)


_softplus_backward: Primitive = floating(
    "softplus_backward",
    "grad self beta threshold",
    kernels.softplus_backward,
    _softplus_slope,
    _softplus_curvature,
    linear="grad",
)
softplus = floating("softplus", "self beta threshold", kernels.softplus, _softplus_slope, rounds_once=True)


def _variance(p: Tensor) -> Tensor:
    """p (1 - p), to divide by. PyTorch's floor of 1e-12 would cut the slope of a rare event, so it stands in only
    where the quotient would overflow: at 0, at 1, and for subnormal numbers."""
    variance = p * (1 - p)
    return where(variance <= (2.0**-1022 if p.dtype.itemsize == 8 else 2.0**-126), 1e-12, variance)


binary_cross_entropy = floating(
    "binary_cross_entropy",
    "self target",
    kernels.binary_cross_entropy,
    lambda g, self, target: g * ((self - target) / _variance(self)),
    lambda g, self: g * (_clamped_log(1 - self) - _clamped_log(self)),
)


def _clamped_log(p: Tensor) -> Tensor:
    return p.log().masked_fill(p < math.exp(-100), -100)


_logistic_slope = floating(
    "logistic_slope",
    "self target",
    kernels.logistic_slope,
    lambda g, self: g * (sigmoid(self) * sigmoid(-self)),
    lambda g: -g,
)
logistic_loss = floating(
    "logistic_loss",
    "self target",
    kernels.logistic_loss,
    lambda g, self, target: g * _logistic_slope(self, target),
    lambda g, self: -g * self,
)
huber = floating("huber", "self delta", kernels.huber, lambda g, self, delta: g * hardtanh(self, -delta, delta))


describe(
    tanh="`(exp(x) - exp(-x)) / (exp(x) + exp(-x))` for each element, which lies between -1 and 1.",
    sigmoid="`1 / (1 + exp(-x))` for each element, which lies between 0 and 1.",
    relu="`max(x, 0)` for each element. The slope at 0 is 0.",
)
