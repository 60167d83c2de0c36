"""Softmax, its logarithm, and logsumexp."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import constant
from pullback._kernels import specs
from pullback._kernels.dispatch import contains_nan
from pullback._ops.arguments import Dims, Shape, as_floating, axes_of, require_floating
from pullback._ops.batching import axiswise
from pullback._ops.export import export, function
from pullback._ops.precision import with_float32_result
from pullback._ops.reductions.scans import along
from pullback._ops.reductions.summing import reduction, restored, summed


def _total(x: Tensor, axis: int) -> Tensor:
    return summed(x, (axis,), True)


softmax_backward: Primitive = axiswise(
    "softmax_backward",
    "grad output axis",
    kernels.softmax_backward,
    lambda g, output, axis: softmax_backward(g, output, axis),
    lambda g, grad, output, axis: g * (grad - _total(grad * output, axis)) - grad * _total(g * output, axis),
    linear="grad",
    scales=True,
)
_softmax = axiswise("softmax", "self axis", kernels.softmax, lambda g, result, axis: softmax_backward(g, result, axis))
_log_softmax_backward = axiswise(
    "log_softmax_backward",
    "grad output axis",
    kernels.log_softmax_backward,
    lambda g, output, axis: g - _total(g * output.exp(), axis),
    lambda g, grad, output, axis: g * output.exp() * -_total(grad, axis),
    linear="grad",
    scales=True,
)
_log_softmax = axiswise(
    "log_softmax", "self axis", kernels.log_softmax, lambda g, result, axis: _log_softmax_backward(g, result, axis)
)

_narrow_softmax, _narrow_log_softmax = with_float32_result(_softmax), with_float32_result(_log_softmax)


@export()
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(x) / exp(x).sum(dim)`: positive weights that add up to 1 along `dim`. Large inputs do not overflow."""
    values = input if dtype is None else input.to(dtype)
    require_floating("softmax", values)
    return along(_softmax if values.dtype.itemsize > 2 else _narrow_softmax, values, dim)


@export()
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`x - logsumexp(x, dim)`, which keeps the digits that `softmax(x).log()` loses."""
    values = input if dtype is None else input.to(dtype)
    require_floating("log_softmax", values)
    return along(_log_softmax if values.dtype.itemsize > 2 else _narrow_log_softmax, values, dim)


def weights_at_extremes(x: Tensor, axes: Shape) -> Tensor:
    """Softmax over `axes`, in the limit: entries of +inf share all the weight, and a row of -inf has none."""
    if not x.numel():
        return x
    peak = constant(x).amax(axes, True) if axes else constant(x)
    limit = x.new_zeros(()).where(x == math.inf, -math.inf)
    powers = limit.where(peak.isinf(), x - peak).exp()
    return powers / summed(powers, axes, True).masked_fill(peak == -math.inf, 1)


def _logsumexp_kernel(xp: Any, x: Any, axes: Shape, keepdim: bool) -> Any:
    peak = kernels.amax(x, axes, True) if x.size else kernels.sum(x, axes, True)
    peak = kernels.keep(peak, kernels.ne(kernels.abs(peak), math.inf))
    powers = kernels.sub(x, peak)
    kernels.exp.into(powers, powers)
    total = kernels.sum(powers, axes, keepdim)
    return kernels.add(kernels.log(total), peak.reshape(total.shape))


def _weights_kernel(xp: Any, x: Any, axis: int) -> Any:
    if xp is np and not contains_nan(weights := kernels.softmax(x, axis)):
        return weights
    peak = kernels.amax(x, (axis,), True)
    limit = kernels.where(kernels.eq(x, math.inf), xp.zeros_like(x), -math.inf)
    weights = kernels.softmax(kernels.where(kernels.eq(peak, math.inf), limit, x), axis)
    return kernels.keep(weights, kernels.ne(peak, -math.inf))


# `weights_at_extremes` along one axis, in one kernel.
_weights = axiswise(
    "softmax_at_extremes",
    "self axis",
    kernels.Kernel("softmax_at_extremes", _weights_kernel, widen=True, spec=specs.like(0)),
    lambda g, result, axis: softmax_backward(g, result, axis),
)


def _logsumexp_slope(g: Tensor, self: Tensor, axes: Shape) -> Tensor:
    weights = _weights(self, axes[0]) if len(axes) == 1 and self.numel() else weights_at_extremes(self, axes)
    return restored(g, self.shape, axes) * weights


_logsumexp = reduction(
    "logsumexp",
    kernels.Kernel("logsumexp", _logsumexp_kernel, widen=True, spec=specs.reduction()),
    _logsumexp_slope,
    complex_stand_in="logsumexp",
)


@export()
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(exp(x).sum(dim))`, even where the powers would overflow. A row of -inf has a gradient of zero."""
    return _logsumexp(as_floating(input), axes_of(dim, input.ndim), keepdim)


@function()
def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Tensor:
    """The gradient of softmax's input, for Functions that write their own backward."""
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)
