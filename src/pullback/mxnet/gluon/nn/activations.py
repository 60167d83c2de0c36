"""Activation layers."""

from __future__ import annotations

from typing import Any

from pullback._core import Tensor
from pullback.mxnet import initializer
from pullback.mxnet.base import choose
from pullback.mxnet.gluon.block import HybridBlock
from pullback.mxnet.ndarray import NDArray
from pullback.mxnet.ndarray._layers import ACTIVATIONS


class Activation(HybridBlock):
    def __init__(self, activation: str, **kwargs: Any) -> None:
        choose("the activation", activation, ACTIVATIONS)
        self._act_type = activation
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    _summary = _alias

    def _is_plain(self) -> bool:
        return type(self) is Activation

    def _on_tensor(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self._act_type](x)

    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.Activation(x, self._act_type)


class LeakyReLU(HybridBlock):
    def __init__(self, alpha: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def _summary(self) -> str:
        return str(self._alpha)

    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.LeakyReLU(x, slope=self._alpha)


class PReLU(HybridBlock):
    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get(
            "alpha", shape=(in_channels,), init=alpha_initializer or initializer.Constant(0.25)
        )

    def hybrid_forward(self, F: Any, x: NDArray, alpha: NDArray) -> NDArray:
        return F.LeakyReLU(x, alpha, "prelu")


class ELU(HybridBlock):
    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.LeakyReLU(x, act_type="selu")


class GELU(HybridBlock):
    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.LeakyReLU(x, act_type="gelu")


class Swish(HybridBlock):
    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return x * F.sigmoid(x * self._beta)
