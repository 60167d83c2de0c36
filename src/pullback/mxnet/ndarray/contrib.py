"""The few operators of `nd.contrib` that ordinary training scripts use."""

from __future__ import annotations

import math
from typing import Any

from pullback._core import Tensor
from pullback.mxnet.ndarray.ndarray import lift
from pullback.nn import functional as F


@lift
def isnan(data: Tensor) -> Tensor:
    return data.isnan().to(data.dtype)


@lift
def isinf(data: Tensor) -> Tensor:
    return data.isinf().to(data.dtype)


@lift
def isfinite(data: Tensor) -> Tensor:
    return data.isfinite().to(data.dtype)


@lift
def div_sqrt_dim(data: Tensor) -> Tensor:
    return data / math.sqrt(data.shape[-1])


@lift
def boolean_mask(data: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return data.movedim(axis, 0)[index != 0].movedim(0, axis)


@lift
def AdaptiveAvgPooling2D(data: Tensor, output_size: Any = 1) -> Tensor:
    return F.adaptive_avg_pool2d(data, output_size)


@lift
def BilinearResize2D(data: Tensor, *, height: int, width: int, align_corners: bool = True) -> Tensor:
    return F.interpolate(data, (height, width), mode="bilinear", align_corners=align_corners)
