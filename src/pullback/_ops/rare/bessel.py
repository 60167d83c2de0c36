"""Bessel functions of integer order, from SciPy. The derivative of each is a mean of its neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._core import Primitive, Tensor
from pullback._core.define import floating
from pullback._core.memory import Array
from pullback._ops.export import export
from pullback._ops.rare.scalar_functions import from_scipy, in_float64


def _family(name: str, theirs: str, lower: float, upper: float, scaling: Any = None) -> Primitive:
    """f_n' = lower f_(n-1) + upper f_(n+1), plus scaling(x) f_n for a family that carries an exponential factor."""

    def kernel(x: Array, order: int) -> Array:
        if order in (0, 1) and theirs != "jv":  # SciPy's special cases are quicker and hold for all x
            return from_scipy(theirs.replace("v", str(order)))(x)
        return np.asarray(from_scipy(theirs)(order, x))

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
