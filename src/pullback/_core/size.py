"""The shape of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex


class Size(tuple[int, ...]):
    """The tuple of integers that `Tensor.shape` gives. `numel()` is their product."""

    __module__ = "pullback"
    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = ()) -> Size:
        return super().__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        return math.prod(self)

    if TYPE_CHECKING:  # memory/arrays.pxi adds it

        def __getitem__(self, key: Any) -> Any: ...

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> Size:
        return Size(tuple.__mul__(self, count))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"
