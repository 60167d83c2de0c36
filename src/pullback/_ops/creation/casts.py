"""Copies, changes of dtype and layout, and the way out to NumPy and Python."""

from __future__ import annotations

import builtins
import sys
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes, errors, links, memory
from pullback._core.define import linear_map
from pullback._core.memory import Array
from pullback._core.native import public_strides
from pullback._core.op.promotion import common_dtype
from pullback._kernels import specs
from pullback._kernels.specs import Layout, Spec
from pullback._kernels.transfer import transfer
from pullback._ops import devices
from pullback._ops.arguments import axis_of
from pullback._ops.batching import axiswise
from pullback._ops.devices import axis_order, contiguous_format, preserve_format
from pullback._ops.export import export, function, is_recorded, members, method, top_level

_CAST = Spec(
    lambda x, dtype=None: Layout(x.shape, x.dtype if dtype is None else dtype.numpy, specs.order_of(x)), is_ordered=True
)


def _copy(name: str, signature: str, kernel: Any, **options: Any) -> Primitive:
    """The gradient passes as it is, since the engine takes it back to the dtype and the device that it is wanted in."""
    return axiswise(name, signature, kernel, lambda g: g, linear="self", passes_reach=True, **options)


_to_dtype = kernels.tuned(
    "to_copy", lambda xp, x, dtype: kernels.cast(x, dtype.numpy), widen=False, spec=_CAST, is_composite=True
)
_cast = links.cast = _copy("to_copy", "self dtype", _to_dtype, is_cast=True, complex_adapter="converted")
_transfer = links.transfer = _copy(
    "transfer", "self place", transfer, is_transfer=True, node="ToCopyBackward0", holomorphic=True
)
_same_order = kernels.tuned("clone", lambda xp, x: kernels.cast(x, x.dtype), widen=False, spec=_CAST, is_composite=True)
_clone = links.clone = _copy("clone", "self", _same_order, keeps_terms=True, holomorphic=True)
_compact = _copy("contiguous", "self", kernels.copy, keeps_terms=True, node="CloneBackward0", holomorphic=True)


def _with_channels_inside(xp: Any, x: Array) -> Array:
    return kernels.cast(xp.moveaxis(kernels.copy(xp.moveaxis(x, 1, -1)), -1, 1), x.dtype)


_CHANNELS_INSIDE = Spec(lambda x: Layout(x.shape, x.dtype, (0, *range(2, x.ndim), 1)), is_ordered=True)
_channels_last = linear_map(
    "to_channels_last",
    "self",
    kernels.tuned("to_channels_last", _with_channels_inside, widen=False, spec=_CHANNELS_INSIDE),
    lambda g: g,
    batch=lambda x: _clone(_compact(x.movedim(2, -1)).movedim(-1, 2)),
    holomorphic=True,
    passes_reach=True,
    keeps_terms=True,
    node="CloneBackward0",
)


@export()
def clone(input: Tensor, *, memory_format: devices.memory_format | None = None) -> Tensor:
    """A copy in new memory, through which gradients flow back. `detach().clone()` has no history."""
    if memory_format in (None, preserve_format):
        return _clone(input)
    if memory_format is contiguous_format:
        return _compact(input)
    axis_order(memory_format, input.ndim)  # which checks both
    return _channels_last(input)


@method()
def is_contiguous(input: Tensor, memory_format: devices.memory_format = contiguous_format) -> bool:
    """Whether the elements lie in memory without gaps, in the order of `memory_format`."""
    if memory_format is contiguous_format:
        return input._physical.flags.c_contiguous
    rank = 4 if memory_format is devices.channels_last else 5
    return input.ndim == rank and input._array.transpose(axis_order(memory_format, rank)).flags.c_contiguous


@method()
def contiguous(input: Tensor, memory_format: devices.memory_format = contiguous_format) -> Tensor:
    """This tensor if its memory already has that order, row-major by default, or else a copy that does."""
    return input if is_contiguous(input, memory_format) else clone(input, memory_format=memory_format)


def parse_destination(args: tuple[Any, ...], device: Any, dtype: Any) -> tuple[Any, dtypes.dtype | None, list[bool]]:
    """The device and the dtype that the arguments of `to` ask for, and the flags that follow them."""
    flags = []
    for value in args:
        if isinstance(value, builtins.bool):
            flags.append(value)
        elif isinstance(value, Tensor):
            device, dtype = value.device, value.dtype
        elif isinstance(value, (dtypes.dtype, type)):
            if dtype is not None:
                raise TypeError(f"to() takes one dtype, but got {dtype} and {value}")
            dtype = value
        elif value is not None:
            device = value
    return device, None if dtype is None else dtypes.resolve(dtype), flags


@method()
def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: devices.memory_format | None = None,
) -> Tensor:
    """The values with another dtype or on another device: `to(dtype)`, `to(device, dtype)` or `to(other)`.

    If nothing has to change, the result is this very tensor, unless `copy` is set. Gradients flow back.
    """
    if len(args) == 1 and type(args[0]) is dtypes.dtype and device is None:
        dtype = args[0]
    else:
        device, dtype, flags = parse_destination(args, device, dtype)
        copy = copy or flags[1:] == [True]
    result = input if dtype is None or dtype is input.dtype else _cast(input, dtype)
    if device is not None and (place := devices.resolve(device)) is not input._device:
        result = _transfer(result, place)
    if memory_format is not None and memory_format is not preserve_format:
        result = contiguous(result, memory_format)
    return _clone(input) if copy and result is input else result


def _caster(name: str, dtype: dtypes.dtype) -> None:
    def cast(input: Tensor, memory_format: devices.memory_format | None = None) -> Tensor:
        if memory_format is None:
            return input if input.dtype is dtype else _cast(input, dtype)
        return to(input, dtype, memory_format=memory_format)

    cast.__doc__ = f"`to({dtype})`. A tensor that has this dtype already is returned as it is."
    method(name=name)(cast)


# As in `FloatTensor`, `FloatStorage` and `Tensor.float`.
TYPE_PREFIXES = {
    dtypes.bool: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
}
for _dtype, _prefix in TYPE_PREFIXES.items():
    _caster(_prefix.lower(), _dtype)
_caster("cfloat", dtypes.complex64)
_caster("cdouble", dtypes.complex128)


@method()
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """`to(other)`, which takes both the dtype and the device of `other`."""
    return to(input, other)


@method()
def _view_dtype(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    """The same bits read as another type, which has no derivative."""
    if dtype is input.dtype:
        return input.view(input.shape)
    ratio = dtype.itemsize // input.dtype.itemsize
    if ratio > 1 and any(step % ratio for step in (*stride(input)[:-1], storage_offset(input))):
        raise RuntimeError(
            f"cannot view {input.dtype} as {dtype}: the offset {storage_offset(input)} and all but the last of the "
            f"strides {list(stride(input))} must be divisible by {ratio}; clone() it first"
        )
    try:
        array = input._array.view(dtype.numpy)
    except ValueError as error:
        raise RuntimeError(f"cannot view {input.dtype} {list(input.shape)} as {dtype}: {error}") from None
    return input._over(array, ())._detached("view(dtype)")


@function()
def result_type(tensor1: Any, tensor2: Any) -> dtypes.dtype:
    """The dtype of `tensor1 + tensor2`. Either may be a number."""
    return common_dtype((tensor1, tensor2))


@method()
def size(input: Tensor, dim: int | None = None) -> Any:
    """The shape, or the length of the dimension `dim`."""
    if dim is None:
        return input.shape
    if not input.ndim:
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    return input.shape[axis_of(dim, input.ndim)]


@method()
def stride(input: Tensor, dim: int | None = None) -> Any:
    """How many elements apart neighbours lie in memory, for each dimension or for `dim`."""
    return public_strides(input) if dim is None else public_strides(input)[axis_of(dim, input.ndim)]


@method()
def storage_offset(input: Tensor) -> int:
    """How many elements of the storage lie before this tensor's first."""
    return memory.offset_in(input._physical, input._storage.array)


@method()
def element_size(input: Tensor) -> int:
    """The number of bytes in one element."""
    return input.dtype.itemsize


@function()
def numel(input: Tensor) -> int:
    """The number of elements, which is the product of the shape."""
    return input.numel()


@function()
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype holds real floats. Complex dtypes do not count."""
    return input.is_floating_point()


@export()
def is_complex(input: Tensor) -> bool:
    """Whether the dtype has a real and an imaginary part."""
    return input.dtype.is_complex


@export()
def is_signed(input: Tensor) -> bool:
    """Whether the dtype can hold a negative number."""
    return input.dtype.is_signed


@function()
def is_tensor(obj: object) -> bool:
    """`isinstance(obj, Tensor)`."""
    return isinstance(obj, Tensor)


top_level(**dtypes.BY_NAME)
top_level(half=dtypes.float16, float=dtypes.float32, double=dtypes.float64)
top_level(short=dtypes.int16, int=dtypes.int32, long=dtypes.int64, cfloat=dtypes.complex64, cdouble=dtypes.complex128)
members(nelement=Tensor.numel, ndimension=Tensor.dim, __array_priority__=1000, volatile=False)


def _only_element(input: Tensor, error: type[Exception]) -> None:
    if input.numel() != 1:
        raise error(f"a Tensor with {input.numel()} elements cannot be converted to a Python scalar")


@method()
def item(input: Tensor) -> Any:
    """The only element, as a Python number. It has no history, and reading it waits for a GPU."""
    _only_element(input, RuntimeError)
    return input._escape().item()


@method()
def tolist(input: Tensor) -> Any:
    """The values as nested lists of Python numbers. A 0-d tensor gives a bare number."""
    return input._escape().tolist()


def _without_imaginary_part(value: builtins.complex) -> float:
    if value.imag:
        raise RuntimeError(f"{value} cannot be converted to a real number; take .real or .abs() first")
    return value.real


def _warn_of_lost_history(input: Tensor) -> None:
    """Only the program's own conversions warn, and not those by which pullback reads an option or a metric."""
    package = sys._getframe(2).f_globals.get("__package__") or ""
    if is_recorded(input) and package.partition(".")[0] != "pullback":
        errors.warn_once(errors.SCALAR_WITHOUT_HISTORY)


@method()
def __float__(input: Tensor) -> float:
    _only_element(input, ValueError)
    if input.requires_grad and errors.SCALAR_WITHOUT_HISTORY not in errors.given_once:
        _warn_of_lost_history(input)
    value = input._escape().item()
    return _without_imaginary_part(value) if type(value) is complex else float(value)


@method()
def __complex__(input: Tensor) -> builtins.complex:
    _only_element(input, ValueError)
    if input.requires_grad:
        _warn_of_lost_history(input)
    return complex(input._escape().item())


@method()
def __int__(input: Tensor) -> int:
    _only_element(input, ValueError)
    value = input._host.item()
    return int(_without_imaginary_part(value) if type(value) is complex else value)


@method()
def __index__(input: Tensor) -> int:
    if input.dtype.is_differentiable or input.numel() != 1:
        raise TypeError(f"an index must be one integer, but this tensor is {input.dtype} {list(input.shape)}")
    return int(input._host.item())


@export("__bool__")
def is_nonzero(input: Tensor) -> bool:
    """`bool(input)`, for a tensor of exactly one element."""
    if input.numel() != 1:
        raise RuntimeError(f"Boolean value of Tensor with {input.numel()} values is ambiguous")
    return bool(input._host.item())


@method()
def numpy(input: Tensor, *, force: bool = False) -> Array:
    """A NumPy array on the same memory. Backward still sees the old values if either side writes.

    The tensor must be on the CPU and not require grad. `force` lifts both conditions, and copies from a GPU.
    """
    if is_recorded(input) and not force:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad, since NumPy would lose its history. Call detach() "
            "first." + errors.here("it is called")
        )
    if input._device.is_host:
        return input._export()
    if not force:
        raise TypeError(
            f"can't convert {input.device} device type tensor to numpy, which reads only the host's memory. Call "
            ".cpu() first." + errors.here("it is converted")
        )
    return input._escape()


@method()
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(numpy(input), dtype=dtype, copy=copy)
