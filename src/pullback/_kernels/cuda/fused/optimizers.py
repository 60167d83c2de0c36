"""One optimizer step on one parameter, in place."""

from __future__ import annotations

import math
from typing import Any

from ...reference import Array
from .launch import FLOATS, Program, expect, expect_like, fused, launch
from .layouts import plan_views, view_of

program = Program("optimizers.cu", FLOATS)


def _step(gpu: Any, name: str, arrays: tuple[Array, ...], flags: tuple[bool, ...], numbers: tuple[float, ...]) -> None:
    param = arrays[0]
    kernel = program.kernel(name, param.dtype)
    expect_like(param.dtype, param.shape, *arrays)
    grid, runs = plan_views(*[None if array is None else view_of(array) for array in arrays])
    if param.size:
        launch(kernel, grid, runs, *arrays, *map(bool, flags), *map(float, numbers), gpu.any_failed)


@fused
def adam(
    gpu: Any,
    param: Array,
    grad: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    max_exp_avg_sq: Array | None,
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
) -> None:
    first_bias, second_bias = 1 - beta1**step, 1 - beta2**step
    expect(first_bias > 0 and second_bias > 0)
    decay = (1 - lr * weight_decay, 0) if decoupled else (1, weight_decay)
    numbers = *decay, 1 - beta1, beta2, 1 - beta2, lr / first_bias, 1 / math.sqrt(second_bias), eps
    _step(gpu, "adam", (param, grad, exp_avg, exp_avg_sq, max_exp_avg_sq), (maximize,), numbers)


@fused
def sgd(
    gpu: Any,
    param: Array,
    grad: Array,
    momentum_buffer: Array | None,
    first_step: bool,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
    maximize: bool,
) -> None:
    numbers = lr, momentum, 1 - dampening, weight_decay
    _step(gpu, "sgd", (param, grad, momentum_buffer), (first_step, nesterov, maximize), numbers)
