"""Tensors as text."""

from pullback._core import Tensor
from pullback._ops.export import method


@method()
def __repr__(input: Tensor) -> str:
    return f"tensor({input._physical.tolist()})"
