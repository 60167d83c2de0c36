"""Dropout masks and random numbers, from the same words as on the host."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...reference import Array, Shape
from ..room import empty
from .launch import WIDE_FLOATS, Program, fused, grid_for, launch

program = Program("dropout.cu", WIDE_FLOATS)


def _draw(kernel: Any, shape: Shape, dtype: Any, seed: int, *args: Any, per_thread: int = 1) -> Array:
    result = empty(shape, dtype)
    if result.size:
        launch(kernel, grid_for(result.size // per_thread), result.size, np.uint64(seed % 2**64), result, *args)
    return result


@fused
def dropout_mask(gpu: Any, shape: Shape, dtype: Any, p: float, seed: int) -> Array:
    kernel = program.kernel("dropout_mask", np.dtype(dtype))
    scale = 1 / (1 - float(p)) if p < 1 else 0.0
    return _draw(kernel, shape, dtype, seed, math.floor(p * 2**32), scale, per_thread=2)


@fused
def random_words(gpu: Any, shape: Shape, seed: int) -> Array:
    return _draw(program.kernel("random_words", np.dtype(np.float32)), shape, np.uint64, seed)


@fused
def uniform(gpu: Any, shape: Shape, dtype: Any, seed: int) -> Array:
    return _draw(program.kernel("draw_uniform", np.dtype(dtype)), shape, dtype, seed)


@fused
def normal(gpu: Any, shape: Shape, dtype: Any, seed: int) -> Array:
    return _draw(program.kernel("draw_normal", np.dtype(dtype)), shape, dtype, seed)
