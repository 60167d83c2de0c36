"""Kernels made from the standard library's functions of one float, or from SciPy's."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._core.memory import Array


def mapped(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """A kernel that computes `function` in float64, and rounds to the dtype of its first operand."""

    def kernel(xp: Any, *args: Any) -> Array:
        wide = [arg.astype(np.float64) if isinstance(arg, np.ndarray) else arg for arg in args]
        return np.asarray(function(*wide)).astype(args[0].dtype, copy=False)

    return kernel


def from_scipy(name: str) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        try:
            special = importlib.import_module("scipy.special")
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"this function needs SciPy's {name}: pip install scipy") from error
        return getattr(special, name)(*args)

    return call
