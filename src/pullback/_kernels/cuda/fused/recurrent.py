"""The pointwise part of an LSTM cell."""

from __future__ import annotations

from typing import Any

from ...reference import Array, Shape
from ..room import empty
from .launch import FLOATS, Program, expect, expect_like, fused, grid_for, launch
from .memory import contiguous

program = Program("recurrent.cu", FLOATS)


def _run(name: str, first_shape: Shape, gates: Array, c: Array, *gradients: Array) -> tuple[Array, Array]:
    kernel = program.kernel(name, c.dtype)
    expect(c.ndim and c.size)
    expect_like(c.dtype, (*c.shape[:-1], 4 * c.shape[-1]), gates)
    expect_like(c.dtype, c.shape, *gradients)
    results = empty(first_shape, c.dtype), empty(c.shape, c.dtype)
    launch(kernel, grid_for(c.size), c.size, c.shape[-1], *map(contiguous, (gates, c, *gradients)), *results)
    return results


@fused
def lstm_cell(gpu: Any, gates: Array, c: Array) -> tuple[Array, Array]:
    return _run("lstm_cell", c.shape, gates, c)


@fused
def lstm_cell_backward(gpu: Any, gh: Array, gc: Array, gates: Array, c: Array) -> tuple[Array, Array]:
    return _run("lstm_cell_backward", gates.shape, gates, c, gh, gc)
