"""Less common ways to make a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pullback._core import Tensor, dtypes, errors, memory
from pullback._core.op.promotion import common_dtype
from pullback._ops.arguments import integers, new_shape
from pullback._ops.creation.factories import arange, finish, linspace, zeros
from pullback._ops.export import function, method


@function()
def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    """`base ** linspace(start, end, steps)`."""
    is_complex = common_dtype((start, end)).is_complex
    exponents = linspace(start, end, steps, dtype=dtypes.complex128 if is_complex else dtypes.float64, device=device)
    default = dtypes.get_default_dtype()
    return finish((base**exponents).to(dtypes.resolve(dtype, default.to_complex() if is_complex else None)), **options)


@function(name="range")
def _inclusive_range(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    """Like `arange`, but it includes `end` if a step lands there, and gives floats by default."""
    errors.warn_once("torch.range is deprecated, since it includes its end, unlike Python's range. Use torch.arange.")
    return arange(
        start,
        start + (math.floor((end - start) / (step or 1)) + 0.5) * step,
        step,
        dtype=dtypes.resolve(dtype),
        **options,
    )


@function()
def empty_strided(
    size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    """Zeros of shape `size`, laid out in memory with `stride`, which counts elements."""
    shape, strides = new_shape((size,)), integers((stride,))
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(f"empty_strided: the strides {list(strides)} do not fit the size {list(shape)}")
    block = zeros(memory.span(shape, strides), dtype=dtype, device=device)
    return finish(block.as_strided(shape, strides).detach(), **options)


@method()
def new_empty_strided(
    input: Tensor, size: Any, stride: Any, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    """`empty_strided`, by default with this tensor's dtype and device."""
    where = input.device if device is None else device
    return empty_strided(size, stride, dtype=dtype or input.dtype, device=where, **options)
