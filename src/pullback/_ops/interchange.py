"""Sharing memory with other libraries. It leaves by `_export` and enters by `from_numpy`, so the barrier knows."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._core import Tensor, dtypes, errors
from pullback._core.memory import Array
from pullback._ops import devices
from pullback._ops.creation import finish, from_numpy, tensor
from pullback._ops.export import function, method
from pullback._ops.storage import TypedStorage, UntypedStorage

_DLPACK_CPU = (1, 0)


@method()
def __array_wrap__(input: Tensor, array: Array, context: Any = None, return_scalar: bool = False) -> Tensor:
    """NumPy's functions give a tensor for a tensor."""
    return _adopted(array)


def _adopted(array: Array) -> Tensor:
    return from_numpy(array) if _can_share(array) else tensor(array)


def _can_share(array: Array) -> bool:
    return array.dtype.isnative and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)


def _require_no_gradient(input: Tensor) -> None:
    if input.requires_grad:
        raise BufferError(
            "Can't export tensors that require gradient, use tensor.detach()" + errors.here("it is exported")
        )


@method()
def __dlpack__(input: Tensor, *, stream: Any = None, **options: Any) -> Any:
    _require_no_gradient(input)
    return input._export().__dlpack__(stream=None if stream == -1 else stream, **options)


@method()
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    return _DLPACK_CPU


@function()
def to_dlpack(tensor: Tensor) -> Any:
    return tensor._export().__dlpack__()


class _Capsule:
    """A bare DLPack capsule, behind the protocol that NumPy reads."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class _Writable:
    """NumPy takes a capsule from before DLPack 1.0 as read-only. Such capsules cannot say, and PyTorch writes."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


@function()
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    devices.require_cpu(device)
    if isinstance(ext_tensor, Tensor):
        _require_no_gradient(ext_tensor)
        return ext_tensor.detach().to(copy=bool(copy))
    if hasattr(ext_tensor, "__dlpack__"):
        array = np.from_dlpack(ext_tensor)
    elif 'capsule object "dltensor' in repr(ext_tensor):
        is_versioned = "versioned" in repr(ext_tensor)
        array = np.from_dlpack(_Capsule(ext_tensor))
        array = array if is_versioned else np.asarray(_Writable(array))
    else:
        raise RuntimeError(f"from_dlpack() needs an object with __dlpack__ or an unused capsule, not {ext_tensor!r}")
    return asarray(array, copy=copy)


@function()
def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A flat tensor on the buffer's own memory. It refuses writes if the buffer is read-only."""
    if not _is_buffer(buffer):
        raise ValueError(f"frombuffer(): {type(buffer).__name__} does not implement the buffer protocol")
    array = np.frombuffer(buffer, dtypes.resolve(dtype).numpy, count, offset)
    if not array.size:
        raise ValueError(f"frombuffer(): the buffer has no elements at offset {offset} with count {count}")
    return finish(from_numpy(array), requires_grad=requires_grad)


def _is_buffer(obj: Any) -> bool:
    try:
        memoryview(obj).release()
    except TypeError:
        return False
    return True


def _sharing(obj: Any, dtype: Any) -> Tensor | None:
    """A tensor on the memory of `obj`, if it has any that a tensor can show."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, (np.ndarray, np.generic)):
        return from_numpy(obj) if isinstance(obj, np.ndarray) and _can_share(obj) else None
    if isinstance(obj, (TypedStorage, UntypedStorage)):
        return obj._seen_as(dtypes.resolve(dtype, obj.dtype))
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return from_dlpack(obj)
    return frombuffer(obj, dtype=dtype) if _is_buffer(obj) else None


@function()
def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None, requires_grad: bool | None = None
) -> Tensor:
    """Shares memory and history with `obj` where it can. `copy` demands a copy, or forbids one."""
    devices.require_cpu(device)
    shared = _sharing(obj, dtype)
    if copy is False and (shared is None or dtypes.resolve(dtype, shared.dtype) is not shared.dtype):
        raise ValueError(f"asarray(): can't alias this {type(obj).__name__} into a tensor without a copy")
    made = tensor(obj, dtype=dtype) if shared is None else shared.to(dtype=dtype, copy=bool(copy))
    if requires_grad is False and made.requires_grad:
        return made._detached("asarray(requires_grad=False)")
    return finish(made, requires_grad=bool(requires_grad))


@method()
def pin_memory(input: Tensor, device: Any = None) -> Tensor:
    """Pinning concerns copies to a GPU, so it changes nothing."""
    return input


@method()
def is_pinned(input: Tensor, device: Any = None) -> bool:
    return False
