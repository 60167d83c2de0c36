"""Batch and layer normalisation. Variances are biased."""

import math

from . import Array, Namespace, Shape


def _mean(x: Array, axes: Shape) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    return (x.sum(axis=axes, keepdims=True, dtype="float64") / count).astype(x.dtype)


def _normalise(
    xp: Namespace, x: Array, weight: Array | None, bias: Array | None, eps: float, axes: Shape
) -> tuple[Array, Array, Array]:
    mean = _mean(x, axes)
    centred = x - mean
    var = _mean(centred * centred, axes)
    y = centred / xp.sqrt(var + eps)
    if weight is not None:
        y *= weight
    if bias is not None:
        y += bias
    return y, mean, var


def _normalise_backward(
    xp: Namespace, g: Array, x: Array, weight: Array | None, mean: Array, var: Array, eps: float, axes: Shape
) -> tuple[Array, Array]:
    """The gradient of x, and x normalised."""
    scale = 1 / xp.sqrt(var + eps)
    unit = (x - mean) * scale
    h = g if weight is None else g * weight
    return (h - _mean(h, axes) - unit * _mean(h * unit, axes)) * scale, unit


def _per_channel(vector: Array | None, x: Array) -> Array | None:
    return None if vector is None else vector.reshape(x.shape[1], *[1] * (x.ndim - 2))


def batch_norm(
    xp: Namespace, x: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    y, mean, var = _normalise(xp, x, _per_channel(weight, x), _per_channel(bias, x), eps, (0, *range(2, x.ndim)))
    return y, mean.flatten(), var.flatten()


def batch_norm_backward(
    xp: Namespace, g: Array, x: Array, weight: Array | None, mean: Array, var: Array, eps: float
) -> tuple[Array, Array, Array]:
    axes = (0, *range(2, x.ndim))
    weight, mean, var = _per_channel(weight, x), _per_channel(mean, x), _per_channel(var, x)
    dx, unit = _normalise_backward(xp, g, x, weight, mean, var, eps, axes)
    return dx, (g * unit).sum(axis=axes), g.sum(axis=axes)


def layer_norm(
    xp: Namespace, x: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    return _normalise(xp, x, weight, bias, eps, (x.ndim - 1,))


def layer_norm_backward(
    xp: Namespace, g: Array, x: Array, weight: Array | None, mean: Array, var: Array, eps: float
) -> tuple[Array, Array, Array]:
    dx, unit = _normalise_backward(xp, g, x, weight, mean, var, eps, (x.ndim - 1,))
    leading = tuple(range(x.ndim - 1))
    return dx, (g * unit).sum(axis=leading), g.sum(axis=leading)
