"""Convolution and pooling layers, over one, two or three axes."""

from __future__ import annotations

from typing import Any

from pullback._ops.arguments import integers
from pullback.mxnet.base import ShapeError
from pullback.mxnet.gluon.block import HybridBlock
from pullback.mxnet.gluon.nn.basic_layers import Affine
from pullback.mxnet.ndarray import NDArray
from pullback.mxnet.ndarray._layers import is_channels_last


def _sizes(rank: int, **given: Any) -> dict[str, Any]:
    """Each value as a tuple with one length for each axis."""
    sizes = {
        name: integers((value,)) if hasattr(value, "__len__") else (value,) * rank for name, value in given.items()
    }
    for name, size in sizes.items():
        if len(size) != rank:
            raise ValueError(f"{name} must be a number or {rank} of them, but got {given[name]}")
    return sizes


class _Conv(Affine):
    _rank: int
    _operator = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._channels, self._is_channels_last = channels, is_channels_last(layout, self._rank)
        self._kwargs = _sizes(self._rank, kernel=kernel_size, stride=strides, pad=padding, dilate=dilation)
        self._kwargs |= {"num_filter": channels, "num_group": groups, "no_bias": not use_bias, "layout": layout}
        inits = weight_initializer, bias_initializer
        self._make_parts(self._weight_shape(in_channels), channels, inits, use_bias, activation, "float32")

    def _alias(self) -> str:
        return "conv"

    def _summary(self) -> str:
        options, shape = self._kwargs, self.weight.shape
        parts = [f"{shape[1] or None} -> {shape[0]}, kernel_size={options['kernel']}, stride={options['stride']}"]
        for label, name, default in (("padding", "pad", 0), ("dilation", "dilate", 1), ("output_padding", "adj", 0)):
            if any(size != default for size in options.get(name, ())):
                parts.append(f"{label}={options[name]}")
        parts += [f"groups={options['num_group']}"] * (options["num_group"] != 1) + ["bias=False"] * options["no_bias"]
        return ", ".join([*parts, str(self.act)] if self.act else parts)

    def _weight_shape(self, in_channels: int) -> tuple[int, ...]:
        first, second = (
            (self._channels, in_channels) if self._operator == "Convolution" else (in_channels, self._channels)
        )
        second, kernel = second // self._kwargs["num_group"], self._kwargs["kernel"]
        return (first, *kernel, second) if self._is_channels_last else (first, second, *kernel)

    def infer_shape(self, x: NDArray, *rest: Any) -> None:
        if x.ndim != self._rank + 2:
            raise ShapeError(f"{type(self).__name__} takes {self._rank + 2} axes, but the input has shape {x.shape}")
        self.weight.shape = self._weight_shape(x.shape[-1 if self._is_channels_last else 1])

    def hybrid_forward(self, F: Any, x: NDArray, weight: NDArray, bias: NDArray | None = None) -> NDArray:
        result = getattr(F, self._operator)(x, weight, bias, **self._kwargs)
        return result if self.act is None else self.act(result)


class _ConvTranspose(_Conv):
    _operator = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs |= _sizes(self._rank, adj=output_padding)


class _Pooling(HybridBlock):
    _rank: int
    _kwargs: dict[str, Any]

    def _set_window(
        self, kind: str, size: Any, strides: Any, padding: Any, ceil_mode: bool, layout: str | None
    ) -> None:
        is_channels_last(layout, self._rank)
        self._kwargs = _sizes(self._rank, kernel=size, stride=size if strides is None else strides, pad=padding)
        self._kwargs |= {"pool_type": kind, "pooling_convention": "full" if ceil_mode else "valid", "layout": layout}

    def _alias(self) -> str:
        return "pool"

    def _summary(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._kwargs.items() if value is not None)

    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.Pooling(x, **self._kwargs)


class _MaxPool(_Pooling):
    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set_window("max", pool_size, strides, padding, ceil_mode, layout)


class _AvgPool(_Pooling):
    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set_window("avg", pool_size, strides, padding, ceil_mode, layout)
        self._kwargs["count_include_pad"] = count_include_pad


class _GlobalPool(_Pooling):
    _kind: str

    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"pool_type": self._kind, "global_pool": True, "layout": layout}


class ReflectionPad2D(HybridBlock):
    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = (0,) * 4 + (padding,) * 4 if isinstance(padding, int) else padding

    def hybrid_forward(self, F: Any, x: NDArray) -> NDArray:
        return F.pad(x, "reflect", self._padding)


class Conv1D(_Conv):
    _rank = 1


class Conv2D(_Conv):
    _rank = 2


class Conv3D(_Conv):
    _rank = 3


class Conv1DTranspose(_ConvTranspose):
    _rank = 1


class Conv2DTranspose(_ConvTranspose):
    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    _rank = 3


class MaxPool1D(_MaxPool):
    _rank = 1


class MaxPool2D(_MaxPool):
    _rank = 2


class MaxPool3D(_MaxPool):
    _rank = 3


class AvgPool1D(_AvgPool):
    _rank = 1


class AvgPool2D(_AvgPool):
    _rank = 2


class AvgPool3D(_AvgPool):
    _rank = 3


class GlobalMaxPool1D(_GlobalPool):
    _kind = "max"


class GlobalMaxPool2D(_GlobalPool):
    _kind = "max"


class GlobalMaxPool3D(_GlobalPool):
    _kind = "max"


class GlobalAvgPool1D(_GlobalPool):
    _kind = "avg"


class GlobalAvgPool2D(_GlobalPool):
    _kind = "avg"


class GlobalAvgPool3D(_GlobalPool):
    _kind = "avg"
