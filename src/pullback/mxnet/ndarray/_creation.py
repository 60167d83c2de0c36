"""New arrays. They are float32 unless told otherwise."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback
from pullback._core import Tensor, wrap
from pullback._ops.arguments import new_shape
from pullback.mxnet.base import require_dense
from pullback.mxnet.context import require_cpu
from pullback.mxnet.ndarray.ndarray import NDArray, engine_dtype, operator


def array(source_array: Any, ctx: Any = None, dtype: Any = None) -> NDArray:
    """A copy of nested lists, a NumPy array, a pullback Tensor or an NDArray. Only the last keeps its type."""
    require_cpu(ctx)
    if isinstance(source_array, NDArray):
        return source_array.astype(dtype or source_array.dtype)
    if isinstance(source_array, Tensor):
        source_array = source_array._escape()
    return NDArray(wrap(np.array(source_array, engine_dtype(dtype).numpy, order="C", ndmin=1), from_outside=True))


@operator("full")
def _full(shape: Any, val: float, ctx: Any = None, dtype: Any = None) -> Tensor:
    require_cpu(ctx)
    return pullback.full(new_shape((shape,)), val, dtype=engine_dtype(dtype))


@operator("zeros", "empty")
def _zeros(shape: Any, ctx: Any = None, dtype: Any = None, stype: str | None = None) -> Tensor:
    require_dense(stype)
    return _full(shape, 0, ctx, dtype)


@operator("ones")
def _ones(shape: Any, ctx: Any = None, dtype: Any = None) -> Tensor:
    return _full(shape, 1, ctx, dtype)


@operator("arange")
def _arange(
    start: float, stop: float | None = None, step: float = 1.0, repeat: int = 1, ctx: Any = None, dtype: Any = None
) -> Tensor:
    require_cpu(ctx)
    start, stop = (0, start) if stop is None else (start, stop)
    values = pullback.arange(start, stop, step, dtype=pullback.float64).to(engine_dtype(dtype))
    return values if repeat == 1 else values.repeat_interleave(repeat)


@operator("linspace")
def _linspace(start: float, stop: float, num: int, endpoint: bool = True, ctx: Any = None, dtype: Any = None) -> Tensor:
    require_cpu(ctx)
    return pullback.linspace(start, stop, num + (not endpoint), dtype=pullback.float64)[:num].to(engine_dtype(dtype))


@operator("eye")
def _eye(N: int, M: int = 0, k: int = 0, ctx: Any = None, dtype: Any = None) -> Tensor:
    require_cpu(ctx)
    return (pullback.arange(N).unsqueeze(1) + k == pullback.arange(M or N)).to(engine_dtype(dtype))


def waitall() -> None:
    """Operators run at once, so there is nothing to wait for."""
