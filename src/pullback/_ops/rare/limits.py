"""The numerical limits of each dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._core import dtypes
from pullback._ops.export import PUBLIC

# Bits of the fraction, the largest exponent, and decimal digits.
_FORMATS = {
    dtypes.float16: (10, 15, 3),
    dtypes.bfloat16: (7, 127, 2),
    dtypes.float32: (23, 127, 6),
    dtypes.float64: (52, 1023, 15),
}


class _Limits:
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class finfo(_Limits):
    __module__ = "pullback"

    def __init__(self, type: Any = None) -> None:
        kind = dtypes.resolve(type)
        if kind not in _FORMATS:
            raise TypeError(f"torch.finfo() requires a floating point type. Use torch.iinfo to handle '{kind}'")
        fraction, exponent, digits = _FORMATS[kind]
        self.resolution, self.eps = 10.0**-digits, 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.smallest_normal = self.tiny = 2.0 ** (1 - exponent)
        self.bits, self.dtype = 8 * kind.itemsize, kind.name


class iinfo(_Limits):
    __module__ = "pullback"

    def __init__(self, type: Any) -> None:
        kind = dtypes.resolve(type)
        if kind.category != dtypes.INTEGER:
            raise TypeError(f"torch.iinfo() requires an integer type, not '{kind}'")
        limits = np.iinfo(kind.numpy)
        self.min, self.max, self.bits, self.dtype = int(limits.min), int(limits.max), limits.bits, kind.name


PUBLIC.update(finfo=finfo, iinfo=iinfo)
