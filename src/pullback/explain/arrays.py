"""Measuring arrays without ops, so that no graph, observer or random stream notices."""

from __future__ import annotations

import math

import numpy as np

from pullback import _kernels as kernels
from pullback._core.memory import Array


def is_finite(array: Array) -> bool:
    if array.size == 1:
        return math.isfinite(array.item())
    # A sum is one threaded pass without a temporary. It can only err by overflowing.
    is_worth_summing = array.size > 8192 and array.itemsize >= 4
    if is_worth_summing and math.isfinite(kernels.sum(array, tuple(range(array.ndim)), False).item()):
        return True
    return bool(np.isfinite(array).all())


def norm(array: Array) -> float:
    if array.size == 1:
        return abs(float(array.item()))
    flat = array.ravel("K")
    # Unlike dot, einsum wakes no BLAS threads to compete with ours.
    if flat.itemsize >= 4 and 1e-30 < (squares := float(np.einsum("i,i", flat, flat))) < math.inf:
        return math.sqrt(squares)
    if not flat.any():
        return 0.0
    with np.errstate(all="ignore"):
        wide = flat.astype(np.float64)
        largest = float(np.abs(wide).max())
        return largest * math.sqrt(np.square(wide / largest).sum()) if math.isfinite(largest) else largest


def owner(array: Array) -> Array:
    """The array that holds the memory of a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
