"""Where a tensor lives and how its memory is arranged. Every tensor is a strided one on the CPU."""

from __future__ import annotations

import operator
from typing import Any

from pullback._core import Tensor
from pullback._ops.export import PUBLIC, attribute, function, method

_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu", "meta", "xla", "hpu", "mtia", "hip", "ipu")


class device:
    __module__ = "pullback"

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if isinstance(type, int):
            type = f"cuda:{type}"
        if not isinstance(type, (str, device)):
            raise TypeError(f"device() expects a string, an int or a device, but got {type!r}")
        self.type, colon, number = str(type).partition(":")
        if self.type not in _DEVICE_TYPES or (colon and (index is not None or not number.isdecimal())):
            raise RuntimeError(f"Invalid device string: {str(type)!r}; expected one of {', '.join(_DEVICE_TYPES)}")
        self.index = int(number) if colon else None if index is None else operator.index(index)
        if self.index is not None and self.index < 0:
            raise RuntimeError(f"Device index must not be negative, but got {self.index}")

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + ("" if self.index is None else f", index={self.index}") + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> device:
        require_cpu(self)
        return self

    def __exit__(self, *exception: object) -> None:
        """The CPU is the default device before and after."""


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name
        PUBLIC[name] = self

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class layout(_Named):
    __module__ = "pullback"


class memory_format(_Named):
    __module__ = "pullback"


CPU = device("cpu")
strided, sparse_coo, sparse_csr = layout("strided"), layout("sparse_coo"), layout("sparse_csr")
contiguous_format, preserve_format = memory_format("contiguous_format"), memory_format("preserve_format")
channels_last, channels_last_3d = memory_format("channels_last"), memory_format("channels_last_3d")
PUBLIC.update(device=device, layout=layout, memory_format=memory_format)


def require_cpu(where: Any) -> None:
    if where is not None and where is not CPU and device(where).type != "cpu":
        raise RuntimeError(f"pullback has no '{device(where)}' device: its tensors live on the CPU")


def require_strided(wanted: layout | None) -> None:
    if wanted is not None and wanted is not strided:
        raise NotImplementedError(f"pullback has no sparse tensors, so it cannot make one with layout {wanted}")


def axis_order(format: memory_format, ndim: int) -> tuple[int, ...]:
    """The axes from outermost to innermost in memory."""
    if format is contiguous_format:
        return tuple(range(ndim))
    if format not in (channels_last, channels_last_3d):
        raise RuntimeError(f"{format!r} is not a memory format that this op can give")
    if ndim != (4 if format is channels_last else 5):
        raise RuntimeError(f"{format} needs a tensor of rank {4 if format is channels_last else 5}, not {ndim}")
    return (0, *range(2, ndim), 1)


for _name, _value in {"device": CPU, "layout": strided, "is_cpu": True}.items():
    setattr(Tensor, _name, _value)
for _name in (*_DEVICE_TYPES[1:], "sparse", "sparse_csr", "quantized", "nested", "mkldnn"):
    setattr(Tensor, f"is_{_name}", False)


@method()
def cpu(input: Tensor, memory_format: memory_format = preserve_format) -> Tensor:
    return input.to(memory_format=memory_format)


@method()
def cuda(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return input.to("cuda")


@method()
def get_device(input: Tensor) -> int:
    return -1


@function()
def get_default_device() -> device:
    return CPU


@function()
def set_default_device(device: Any) -> None:
    require_cpu(device)


@attribute()
def itemsize(input: Tensor) -> int:
    return input.dtype.itemsize


@attribute()
def nbytes(input: Tensor) -> int:
    return input.numel() * input.dtype.itemsize
