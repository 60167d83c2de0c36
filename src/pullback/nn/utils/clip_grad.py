"""Limiting the size of gradients in place."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from types import GeneratorType
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, errors, thread_state
from pullback._core.define import primitive
from pullback._core.memory import Array
from pullback._core.modes import no_grad
from pullback._kernels.specs import Layout, Spec, writing
from pullback._ops.creation.factories import zeros
from pullback._ops.devices import CPU, strided
from pullback._ops.reductions.sums_of_powers import norm, wide_norm
from pullback._ops.reductions.totals import vector_norm
from pullback._ops.shape.joining import stack

Tensors = Tensor | Iterable[Tensor]
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_SHRINK = 2.0**-64
_SMALLEST_FACTOR = 1e-37  # that float32 holds with all its digits


def _joint_norm(xp: Any, arrays: Iterable[Array], p: float) -> Array:
    lengths = [wide_norm(xp, x, tuple(range(x.ndim)), p).reshape(1) for x in arrays]
    return wide_norm(xp, kernels.concatenate(0, *lengths), (0,), p).reshape(())


def _measure(xp: Any, p: float, max_norm: float, eps: float, *arrays: Array) -> tuple[Any, Any]:
    """The p-norm of all the elements, and the factor of at most 1 that brings it within `max_norm`."""
    if xp is not np:
        total: Any = _joint_norm(xp, arrays, p)
        return total, xp.minimum(max_norm / (total + eps), 1.0)
    widened = (kernels.cast(x, _FLOAT32) if x.itemsize == 2 else x for x in arrays)
    lengths = [norm(np, x, tuple(range(x.ndim)), False, p).item() for x in widened]
    total = math.hypot(*lengths) if p == 2 else _joint_norm(np, [np.array(lengths)], p).item()
    if total != math.inf:
        return total, min(max_norm / (total + eps), 1.0)  # a NaN stays
    shrunk = _joint_norm(np, (kernels.mul(kernels.cast(x, _FLOAT64), _SHRINK) for x in arrays), p)
    return shrunk / _SHRINK, max_norm * _SHRINK / shrunk if shrunk > max_norm * _SHRINK else 1.0


def _scale(xp: Any, x: Array, factor: Array) -> None:
    """A NaN factor spreads to every gradient, as in PyTorch."""
    if xp is np and factor.item() > _SMALLEST_FACTOR:
        if factor.item() < 1:
            kernels.mul.into(x, x, factor.item())
    elif x.itemsize == 2:
        kernels.assign(x, kernels.mul(kernels.cast(x, _FLOAT64), factor))
    else:
        xp.multiply(x, factor, out=x)


_norm_and_factor = primitive(
    "clip_measure",
    "p max_norm eps *tensors",
    _measure,
    spec=Spec(lambda *args: (Layout((), _FLOAT64),) * 2),
    complex_adapter="on_sizes",
)
_scaled = primitive(
    "clip_scale",
    "self factor",
    kernels.Kernel("clip_scale", _scale, spec=writing(0), never_fails=True),
    updates=True,
    holomorphic=True,
)


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _distinct(tensors: list[Tensor]) -> list[Tensor]:
    return list({id(tensor): tensor for tensor in tensors}.values())


def _gradients(parameters: Tensors, limit: float) -> list[Tensor]:
    """A tied weight counts once, however many of the modules that share it were listed."""
    distinct = _distinct(_listed(parameters))
    if not distinct and isinstance(parameters, GeneratorType):
        errors.warn("`parameters` is an empty generator, so nothing is clipped. Call parameters() anew for each use.")
    if (observer := thread_state().observer) is not None:
        observer.clip_gradients(distinct, float(limit))
    gradients = [gradient for parameter in distinct if (gradient := parameter.grad) is not None]
    return [each if each.layout is strided else each._summed_values() for each in gradients]


def _checked(total: Tensor, norm_type: float, error_if_nonfinite: bool) -> Tensor:
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"The total norm of order {norm_type} of the gradients is non-finite, so it cannot be clipped"
        )
    return total


@no_grad()
def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the elements of `tensors`, as if they were one vector."""
    p = float(norm_type)
    norms = [vector_norm(tensor, p) for tensor in _listed(tensors) if tensor.numel()]
    norms = [each if each._device is norms[0]._device else each.to(norms[0].device) for each in norms]
    return _checked(vector_norm(stack(norms), p) if norms else zeros((), device=CPU), norm_type, error_if_nonfinite)


def norm_and_factor(tensors: list[Tensor], max_norm: float, p: float, eps: float) -> tuple[Tensor, Tensor]:
    """The joint norm, and the factor that clips it. Both are float64, since either may be beyond float32."""
    if p == 0 or math.isinf(p):
        tensors, p = [get_total_norm(tensors, p)], 2.0
    first = tensors[0]
    parts = [
        each if each._device is first._device else _norm_and_factor(p, max_norm, eps, each)[0].to(first.device)
        for each in tensors
    ]
    return _norm_and_factor(p, max_norm, eps, *parts)


def scale_all(tensors: list[Tensor], factor: Tensor) -> None:
    for each in _distinct(tensors):  # two parameters may have been given one gradient
        _scaled.in_place(each, factor if factor._device is each._device else factor.to(each.device))


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale each `.grad` by `max_norm / (total_norm + 1e-6)`, if that is below 1."""
    factor = (float(max_norm) / (total_norm.double().reshape(()) + 1e-6)).clamp_max(1)
    scale_all(_gradients(parameters, max_norm), factor)


@no_grad()
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale all the gradients by one factor, so that their joint norm is at most `max_norm`.

    It returns the norm before clipping. A parameter that is listed twice counts once.
    """
    gradients = [each for each in _gradients(parameters, max_norm) if each.numel()]
    if not gradients:
        return zeros((), device=CPU)
    total, factor = norm_and_factor(gradients, float(max_norm), float(norm_type), 1e-6)
    dtype = functools.reduce(dtypes.promote_types, {gradient.dtype for gradient in gradients})
    total = _checked(total.to(dtype.to_real()), norm_type, error_if_nonfinite)
    scale_all(gradients, factor)
    return total


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of each `.grad` to `[-clip_value, clip_value]`."""
    for gradient in _gradients(parameters, clip_value):
        gradient.clamp_(-float(clip_value), float(clip_value))


clip_grad_norm = clip_grad_norm_
