"""Transforms of images, as blocks. Until `ToTensor`, the last three axes are height, width and channel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback._core import Tensor
from pullback.mxnet import ndarray as nd
from pullback.mxnet.base import choose
from pullback.mxnet.context import cpu
from pullback.mxnet.gluon.block import Block
from pullback.mxnet.gluon.nn import Sequential
from pullback.mxnet.ndarray import NDArray
from pullback.mxnet.ndarray.ndarray import lift
from pullback.nn.functional import interpolate

_INTERPOLATIONS = {0: "nearest", 1: "bilinear", 2: "bicubic"}


class Compose(Sequential):
    def __init__(self, transforms: Sequence[Block]) -> None:
        super().__init__()
        self.add(*transforms)


class Cast(Block):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def forward(self, x: NDArray) -> NDArray:
        return x.astype(self._dtype)


class ToTensor(Block):
    """To float32 in [0, 1], with the channels first."""

    @lift
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(-1, -3).contiguous().float() / 255


class Normalize(Block):
    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = (nd.array(np.reshape(each, (-1, 1, 1))) for each in (mean, std))

    def forward(self, x: NDArray) -> NDArray:
        mean, std = (each.astype(x.dtype, False).as_in_context(x.context) for each in (self._mean, self._std))
        return nd.divide(nd.subtract(x, mean), std)


@lift
def _resized(x: Tensor, width: int, height: int, mode: str) -> Tensor:
    planes = x.reshape(-1, *x.shape[-3:]).movedim(-1, 1).float()
    result = interpolate(planes, (height, width), mode=mode).movedim(1, -1).reshape(*x.shape[:-3], height, width, -1)
    return (result if x.is_floating_point() else result.round().clamp(0, 255)).to(x.dtype).contiguous()


class _Sized(Block):
    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._width, self._height = map(int, (size, size) if isinstance(size, int) else size)
        self._mode = choose("interpolation", interpolation, _INTERPOLATIONS)


class Resize(_Sized):
    """To `size`, a number or (width, height). With `keep_ratio`, a number is the length of the shorter side."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(size, interpolation)
        self._keeps_ratio = keep_ratio and isinstance(size, int)

    def forward(self, x: NDArray) -> NDArray:
        if not self._keeps_ratio:
            return _resized(x, self._width, self._height, self._mode)
        height, width = (length * self._width // min(x.shape[-3:-1]) for length in x.shape[-3:-1])
        return _resized(x, width, height, self._mode)


class CenterCrop(_Sized):
    """An image that is too small gives its largest crop of the same proportions, enlarged."""

    def forward(self, x: NDArray) -> NDArray:
        rows, columns = x.shape[-3:-1]
        scale = min(1, rows / self._height, columns / self._width)
        height, width = int(self._height * scale), int(self._width * scale)
        top, left = (rows - height) // 2, (columns - width) // 2
        return _resized(x[..., top : top + height, left : left + width, :], self._width, self._height, self._mode)


class RandomFlipLeftRight(Block):
    def forward(self, x: NDArray) -> NDArray:
        return x.flip(-2) if nd.random.randint(0, 2, ctx=cpu()) else x


class RandomFlipTopBottom(Block):
    def forward(self, x: NDArray) -> NDArray:
        return x.flip(-3) if nd.random.randint(0, 2, ctx=cpu()) else x
