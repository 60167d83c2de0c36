"""Exponentials, logarithms and trigonometric functions."""

from __future__ import annotations

import math

from pullback import _kernels as kernels
from pullback._core.define import floating
from pullback._ops.export import describe, unary
from pullback._ops.pointwise.arithmetic import mul_reusing

exp = unary(
    floating("exp", "self", kernels.exp, lambda g, result: mul_reusing(g, result), rounds_once=True, holomorphic=True)
)
expm1 = unary(floating("expm1", "self", kernels.expm1, lambda g, self: g * exp(self), holomorphic=True))
log = unary(floating("log", "self", kernels.log, lambda g, self: g / self, rounds_once=True, holomorphic=True))
log1p = unary(floating("log1p", "self", kernels.log1p, lambda g, self: g / (self + 1), complex_stand_in="log1p"))
log2 = unary(
    floating("log2", "self", lambda xp, x: xp.log2(x), lambda g, self: g / (self * math.log(2)), holomorphic=True)
)
log10 = unary(
    floating("log10", "self", lambda xp, x: xp.log10(x), lambda g, self: g / (self * math.log(10)), holomorphic=True)
)
sin = unary(floating("sin", "self", kernels.sin, lambda g, self: mul_reusing(g, self.cos()), holomorphic=True))
cos = unary(floating("cos", "self", kernels.cos, lambda g, self: mul_reusing(g, -sin(self)), holomorphic=True))
erf = unary(floating("erf", "self", kernels.erf, lambda g, self: g * (2 / math.sqrt(math.pi) * exp(-self * self))))


describe(
    exp="`e ** x` for each element.",
    expm1="`exp(x) - 1` for each element, without the loss of digits near 0.",
    log="The logarithm to base e of each element: -inf at 0, and NaN for a negative real number.",
    log1p="`log(1 + x)` for each element, without the loss of digits near 0.",
    log2="`log(x) / log(2)` for each element.",
    log10="`log(x) / log(10)` for each element.",
    sin="The sine of each element, an angle in radians.",
    cos="The cosine of each element, an angle in radians.",
    erf="The error function: `2 / sqrt(pi)` times the integral of `exp(-t ** 2)` from 0 to each element.",
)
