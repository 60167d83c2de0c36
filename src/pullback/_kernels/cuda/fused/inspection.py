"""Summaries of an array that stay on the GPU."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...reference import Array
from ..room import empty
from .launch import FLOATS, WORDS, Program, expect, fused, launch
from .layouts import BUSY_BLOCKS, dense_strides, plan_layout, plan_views, strides_of, view_of
from .memory import bits_of, fill, word_for

program = Program("inspection.cu", WORDS)


@functools.cache
def _infinity_bits(dtype: np.dtype) -> np.uint64:
    expect(dtype.name in FLOATS)
    return bits_of(np.inf, dtype)


@fused
def flag_nan(gpu: Any, flag: Array, x: Array) -> None:
    expect(flag.size == 1 and flag.dtype == np.int64)
    if x.size and x.dtype.kind not in "biu":
        grid, runs = plan_views(view_of(x))
        launch(program.kernel("flag_nan", word_for(x.dtype)), grid, runs, x, _infinity_bits(x.dtype), flag)


@fused
def checksum(gpu: Any, x: Array) -> Array:
    kernel = program.kernel("checksum", word_for(x.dtype))
    result = fill(empty((), np.uint64), 0)
    if x.size:
        (blocks,), layout = plan_layout(x.shape, strides_of(view_of(x), x.shape), dense_strides(x.shape), reorder=True)
        launch(kernel, (min(blocks, BUSY_BLOCKS),), layout, x, result)
    return result
