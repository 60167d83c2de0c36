"""Bessel functions of integer order, from SciPy. The derivative of each is a mean of its neighbours."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pullback._core import Primitive, Tensor
from pullback._core.define import floating
from pullback._core.memory import Array
from pullback._ops.export import export
from pullback._ops.rare.portable import by_way_of_host
from pullback._ops.rare.scalar_functions import from_scipy, in_float64

_FAR = 500.0


def _scaled_growing_on_gpu(xp: Any, x: Array, order: int) -> Array:
    """CuPy scales I only after computing it, which overflows. Far out, Hankel's expansion serves."""
    series = xp.ones_like(x)
    for k in range(7, 0, -1):
        series = 1 + series * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k)) / abs(x)
    far = series / math.sqrt(math.tau) / xp.sqrt(abs(x))
    return xp.where(abs(x) > _FAR, xp.copysign(far, x) if order else far, from_scipy(f"i{order}e")(xp, x))


def _on_gpu(xp: Any, theirs: str, x: Array, order: int) -> Array:
    """CuPy has the orders 0 and 1. J and Y are odd in an odd order; I and K are even."""
    if abs(order) > 1:
        return by_way_of_host(functools.partial(from_scipy(theirs), np, order), x)
    if theirs == "ive":
        return _scaled_growing_on_gpu(xp, x, abs(order))
    result = from_scipy(theirs.replace("v", str(abs(order))))(xp, x)
    return -result if order < 0 and theirs in ("jv", "yv") else result


def _family(name: str, theirs: str, lower: float, upper: float, scaling: Any = None) -> Primitive:
    """f_n' = lower f_(n-1) + upper f_(n+1), plus scaling(x) f_n for a family that carries an exponential factor."""

    def kernel(xp: Any, x: Array, order: int) -> Array:
        if xp is not np:
            return _on_gpu(xp, theirs, x, order)
        if order in (0, 1) and theirs != "jv":  # SciPy's special cases are quicker and hold for all x
            return from_scipy(theirs.replace("v", str(order)))(xp, x)
        return from_scipy(theirs)(xp, order, x)

    def slope(g: Tensor, self: Tensor, order: int) -> Tensor:
        total = lower * op(self, order - 1) + upper * op(self, order + 1)
        return g * (total if scaling is None else total + scaling(self) * op(self, order))

    op: Primitive = floating(name, "self order", in_float64(kernel), slope)
    return op


first_kind = _family("bessel_j", "jv", 0.5, -0.5)
second_kind = _family("bessel_y", "yv", 0.5, -0.5)
growing = _family("bessel_i", "iv", 0.5, 0.5)
decaying = _family("bessel_k", "kv", -0.5, -0.5)
scaled_growing = _family("scaled_bessel_i", "ive", 0.5, 0.5, lambda x: -x.sign())
scaled_decaying = _family("scaled_bessel_k", "kve", -0.5, -0.5, lambda x: 1)


@export(in_place=True)
def i0(input: Tensor) -> Tensor:
    return growing(input, 0)
