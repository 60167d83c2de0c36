"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback._core import Primitive, Tensor
from pullback._core.define import flat, floating
from pullback._kernels.reference.complex import widest
from pullback._kernels.reference.pointwise import ufunc
from pullback._ops.arguments import as_floating
from pullback._ops.export import binary, describe, export, unary
from pullback._ops.reductions.totals import direction


def _inverse(name: str, rule: Callable[..., Tensor], **traits: Any) -> Callable[..., Tensor]:
    return unary(floating(f"a{name}", "self", ufunc(f"arc{name}"), rule, **traits), f"arc{name}")


tan = unary(floating("tan", "self", ufunc("tan"), lambda g, result: g * (1 + result * result), holomorphic=True))
sinh = unary(floating("sinh", "self", ufunc("sinh"), lambda g, self: g * self.cosh(), holomorphic=True))
cosh = unary(floating("cosh", "self", ufunc("cosh"), lambda g, self: g * self.sinh(), holomorphic=True))
asin = _inverse("sin", lambda g, self: g * ((1 - self) * (1 + self)).rsqrt(), holomorphic=True)
acos = _inverse("cos", lambda g, self: -g * ((1 - self) * (1 + self)).rsqrt(), holomorphic=True)
atan = _inverse("tan", lambda g, self: g / (1 + self * self), holomorphic=True)
asinh = _inverse("sinh", lambda g, self: g / hypot(self, 1.0), complex_stand_in="asinh")
acosh = _inverse("cosh", lambda g, self: g * ((self - 1).rsqrt() * (self + 1).rsqrt()), holomorphic=True)
atanh = _inverse("tanh", lambda g, self: g / ((1 - self) * (1 + self)), holomorphic=True)

hypot: Callable[..., Tensor] = binary(
    floating(
        "hypot",
        "self other",
        ufunc("hypot"),
        lambda g, self, result: g * direction(self, result),
        lambda g, other, result: g * direction(other, result),
    )
)


def _over_squared_radius_kernel(xp: Any, x: Any, y: Any) -> Any:
    radius = xp.hypot(x, y)  # its square could overflow or vanish
    return xp.where(radius == 0, 0, x / radius / radius)


def _radial_slope(g: Tensor, self: Tensor, other: Tensor, result: Tensor) -> Tensor:
    across = _over_squared_radius(other, self)
    return g * (across - result) * (across + result)


# x / (x^2 + y^2), and 0 at the origin.
_over_squared_radius: Primitive = floating(
    "over_squared_radius",
    "self other",
    _over_squared_radius_kernel,
    _radial_slope,
    lambda g, self, other, result: g * result * _over_squared_radius(other, self) * -2,
)
atan2 = binary(
    floating(
        "atan2",
        "self other",
        ufunc("arctan2"),
        lambda g, self, other: g * _over_squared_radius(other, self),
        lambda g, self, other: -g * _over_squared_radius(self, other),
    ),
    "arctan2",
)
# log(1 + x^2), also where the square overflows.
log1p_square = floating(
    "log1p_square",
    "self",
    lambda xp, x: xp.where(xp.isinf(x * x), 2 * xp.log(abs(x)), xp.log1p(x * x)),
    lambda g, self: g * (2 * _over_squared_radius(self, self.new_ones(()))),
)
angle = unary(
    floating("angle", "self", lambda xp, x: xp.where(x < 0, math.pi, xp.minimum(x, 0)), flat, complex_stand_in="angle"),
    in_place=False,
)


def _sinc_derivative(xp: Any, x: Any, order: int) -> Any:
    """For f(u) = sin(u) / u, the derivatives obey u f_k + k f_(k-1) = sin_k(u). Near 0 a series is steadier."""
    u = math.pi * x.astype(widest(x.dtype))
    result = xp.sin(u) / u
    for k in range(1, order + 1):
        result = ((xp.cos(u) if k % 2 else xp.sin(u)) * (-1) ** (k // 2) - k * result) / u
    series = xp.zeros_like(u)
    for power in range(order % 2, 20 + 3 * order, 2):
        series += (-1) ** ((power + order) // 2) / (math.factorial(power) * (power + order + 1)) * u**power
    return (xp.where(abs(u) < 1 + order / 2, series, result) * math.pi**order).astype(x.dtype)


_higher_sinc: Primitive = floating(
    "sinc_derivative",
    "self order",
    _sinc_derivative,
    lambda g, self, order: g * _higher_sinc(self, order + 1),
    holomorphic=True,
)
_sinc_slope = floating(
    "sinc_slope",
    "self",
    lambda xp, x: _sinc_derivative(xp, x, 1),
    lambda g, self: g * _higher_sinc(self, 2),
    holomorphic=True,
)
_sinc = floating(
    "sinc", "self", lambda xp, x: _sinc_derivative(xp, x, 0), lambda g, self: g * _sinc_slope(self), holomorphic=True
)


@export(in_place=True)
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * x) / (pi * x)` for each element, and 1 at 0."""
    return _sinc(input)


@export(in_place=True)
def deg2rad(input: Tensor) -> Tensor:
    """`x * pi / 180` for each element."""
    return as_floating(input) * (math.pi / 180)


@export(in_place=True)
def rad2deg(input: Tensor) -> Tensor:
    """`x * 180 / pi` for each element."""
    return as_floating(input) * (180 / math.pi)


describe(
    tan="`sin(x) / cos(x)` for each element, an angle in radians.",
    sinh="`(exp(x) - exp(-x)) / 2` for each element.",
    cosh="`(exp(x) + exp(-x)) / 2` for each element.",
    asin="The angle in `[-pi / 2, pi / 2]` whose sine is each element. A real number outside `[-1, 1]` gives NaN.",
    acos="The angle in `[0, pi]` whose cosine is each element. A real number outside `[-1, 1]` gives NaN.",
    atan="The angle in `[-pi / 2, pi / 2]` whose tangent is each element.",
    asinh="`log(x + sqrt(x ** 2 + 1))` for each element, which undoes `sinh`.",
    acosh="`log(x + sqrt(x ** 2 - 1))` for each element, which undoes `cosh`. A real number below 1 gives NaN.",
    atanh="`log((1 + x) / (1 - x)) / 2` for each element, which undoes `tanh`.",
    hypot="`sqrt(input ** 2 + other ** 2)`, even where the squares would overflow.",
    atan2="The angle in `[-pi, pi]` from the x axis to each point with `x = other` and `y = input`.",
    angle="The phase of each element in radians. It is pi for a negative real number, and 0 for any other real one.",
)
