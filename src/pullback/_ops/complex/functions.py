"""What stands in for the real ops whose formulas compare numbers or take their signs.

A primitive names one of these as its `complex_stand_in`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback._core import Primitive, Tensor
from pullback._core.define import constant, floating
from pullback._core.memory import Array
from pullback._kernels import specs, tuned
from pullback._kernels.reference.complex import real_dtype
from pullback._ops.arguments import Shape
from pullback._ops.complex.construction import from_parts
from pullback._ops.shape.joining import cat


def _real_layout(z: Array) -> specs.Layout:
    return specs.elementwise(real_dtype(z.dtype)).results(z)  # type: ignore[misc]


_GIVES_REAL = specs.Spec(_real_layout, is_ordered=True)
modulus = floating(
    "modulus",
    "self",
    tuned("modulus", lambda xp, z: xp.abs(z), spec=_GIVES_REAL),
    lambda g, self: g * phase_factor(self),
    takes_complex=True,
    node="AbsBackward0",
)


def _phase_factor(xp: Any, z: Array) -> Array:
    """Each part is divided alone, since a complex quotient would multiply by a reciprocal, which may overflow."""
    size, result = xp.abs(z), xp.empty_like(z)
    size = xp.where(size == 0, 1, size)
    overflowed = xp.isinf(size) & xp.isfinite(z)
    if xp is not np or overflowed.any():
        z = xp.where(overflowed, z / 2, z)
        size = xp.where(overflowed, xp.abs(z), size)
    xp.divide(z.real, size, out=result.real)
    xp.divide(z.imag, size, out=result.imag)
    return result


def _size_or_one(z: Tensor) -> Tensor:
    size = modulus(z)
    return size.masked_fill(size == 0, 1)


def _turning(g: Tensor, self: Tensor, result: Tensor) -> Tensor:
    """z / |z| changes only across the ray that z lies on. At zero the slope counts as zero, as for a real sign."""
    return quarter_turn(result) * ((result.conj() * g).imag / _size_or_one(self))


phase_factor: Primitive = floating(
    "phase_factor",
    "self",
    tuned("phase_factor", _phase_factor, spec=specs.POINTWISE),
    _turning,
    takes_complex=True,
    node="SgnBackward0",
)


def quarter_turn(z: Tensor) -> Tensor:
    """i z, with the signs of zeros, which choose the side of a branch cut."""
    return from_parts(-z.imag, z.real)


angle = floating(
    "argument",
    "self",
    tuned("argument", lambda xp, z: xp.arctan2(z.imag, z.real), spec=_GIVES_REAL),
    lambda g, self: quarter_turn(phase_factor(self)) * (g / _size_or_one(self)),
    takes_complex=True,
    node="AngleBackward0",
)


def asinh(z: Tensor) -> Tensor:
    return -quarter_turn(quarter_turn(z).asin())


def _log1p(xp: Any, z: Array) -> Array:
    """NumPy rounds 1 + z first. Near zero, |1 + z|^2 - 1 = x (2 + x) + y^2 keeps the digits."""
    result, x, y = xp.asarray(xp.log(1 + z)), z.real, z.imag
    result.real[...] = xp.where(xp.abs(z) < 0.5, xp.log1p(x * (2 + x) + y * y) / 2, result.real)
    return result


log1p = floating(
    "complex_log1p", "self", _log1p, lambda g, self: g / (self + 1), holomorphic=True, node="Log1PBackward0"
)


def sigmoid(z: Tensor) -> Tensor:
    is_left = z.real < 0
    small = z.where(is_left, -z).exp()
    return small.where(is_left, 1) / (1 + small)


def silu(z: Tensor) -> Tensor:
    return z * sigmoid(z)


def slogdet(A: Tensor) -> Any:
    from pullback._ops.linalg.eigenvalues import complex_slogdet

    return complex_slogdet(A)


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    is_first = a.real >= b.real
    larger, smaller = a.where(is_first, b), b.where(is_first, a)
    return larger + log1p((smaller - larger.masked_fill(larger.real == -math.inf, 0)).exp())


def logsumexp(z: Tensor, axes: Shape, keepdim: bool) -> Tensor:
    if not axes:
        return z.real + (z - z.real).exp().log()
    sizes = constant(z).real
    peak = (sizes.amax(axes, True) if z.numel() else sizes.sum(axes, True)).nan_to_num(0, 0, 0)
    result = (z - peak).exp().sum(axes, True).log() + peak
    return result if keepdim else result.squeeze(axes)


def logcumsumexp(z: Tensor, axis: int) -> Tensor:
    rows = list(z.split(1, axis))
    for step in range(1, len(rows)):
        rows[step] = logaddexp(rows[step - 1], rows[step])
    return cat(rows, axis)
