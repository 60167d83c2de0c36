"""Initializers. A subclass defines `_init_weight(name, arr)`, which fills `arr` in place."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pullback.mxnet import ndarray as nd
from pullback.mxnet.base import Registry, choose
from pullback.mxnet.ndarray import NDArray

_registry = Registry("initializer")
register = _registry.register
_FILLS_BY_SUFFIX = {"bias": 0, "beta": 0, "gamma": 1, "mean": 0, "var": 1}


def create(initializer: Any, **kwargs: Any) -> Any:
    return _registry.create(initializer, **kwargs) if isinstance(initializer, str) else initializer


class InitDesc(str):
    """A parameter's name. `attrs["__init__"]` is the initializer chosen for it, if any."""

    attrs: dict[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: dict[str, Any] | None = None, global_init: Any = None) -> Self:
        described = super().__new__(cls, name)
        described.attrs, described.global_init = attrs or {}, global_init
        return described


class Initializer:
    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: NDArray) -> None:
        chosen = create(getattr(desc, "attrs", {}).get("__init__"))
        if isinstance(chosen, Initializer):
            chosen._init_weight(desc, arr)
        elif chosen is not None:
            chosen(InitDesc(desc), arr)
        elif desc.endswith("weight"):
            self._init_weight(desc, arr)
        else:
            arr[:] = choose(f"the end of the name {desc!r}", desc.rpartition("_")[2], _FILLS_BY_SUFFIX)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight")


@register
class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


@register
class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


_registry.classes.update(zeros=Zero, ones=One)


@register
class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        nd.random.uniform(-self.scale, self.scale, out=arr)


@register
class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        nd.random.normal(0, self.sigma, out=arr)


@register
class Orthogonal(Initializer):
    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: NDArray) -> None:
        sample, *parameters = choose(
            "rand_type", self.rand_type, {"uniform": (nd.random.uniform, -1, 1), "normal": (nd.random.normal, 0, 1)}
        )
        drawn = sample(*parameters, (len(arr), arr.size // len(arr)), "float64").asnumpy()
        left, _, right = np.linalg.svd(drawn, full_matrices=False)
        arr[:] = self.scale * (left @ right).reshape(arr.shape)


@register
class Xavier(Initializer):
    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ValueError(f"Xavier needs at least two axes, but {name} has shape {arr.shape}. Give it its own init.")
        fan_in, fan_out = arr.size / arr.shape[0], arr.size / arr.shape[1]
        fan = choose("factor_type", self.factor_type, {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out})
        distribution = choose("rnd_type", self.rnd_type, {"uniform": Uniform, "gaussian": Normal})
        distribution(math.sqrt(self.magnitude / fan))._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))


@register
class Bilinear(Initializer):
    """The kernels with which a transposed convolution interpolates."""

    def _init_weight(self, name: str, arr: NDArray) -> None:
        factor = math.ceil(arr.shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        arr[:] = np.outer(*[1 - abs(np.arange(length) / factor - centre) for length in arr.shape[2:]])


@register
class LSTMBias(Initializer):
    """Zeros, but for the forget gate."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = np.repeat([0, self.forget_bias, 0, 0], len(arr) // 4)


class Mixed(Initializer):
    """Uses the initializer of the first regular expression that matches the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Initializer]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        chosen = next((initializer for pattern, initializer in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ValueError(f"no pattern matches the parameter {name}. End the list with '.*' to give a default.")
        create(chosen)._init_weight(name, arr)
