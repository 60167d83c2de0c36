"""New arrays, and copies to, from and between devices."""

import math

import numpy as np

from cupy._array import (
    PYTHON_SCALARS,
    allocate_like,
    cast,
    checked,
    fresh,
    method,
    ndarray,
    quiet,
    raw,
    scalar,
    supported,
)
from cupy._device import state
from cupy._indexing import assign
from cupy._memory import GARBAGE, MemoryPointer, UnownedMemory
from cupy._traffic import record

__all__ = [
    *("arange", "array", "asarray", "ascontiguousarray", "asfortranarray", "asnumpy", "copy", "copyto", "empty"),
    *("empty_like", "eye", "full", "full_like", "identity", "indices", "linspace", "ones", "ones_like", "tri"),
    *("fromiter", "zeros", "zeros_like"),
]


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def zeros(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 0)


def ones(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 1)


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, ndarray) else np.array(fill_value).dtype
    return _filled(empty(shape, dtype, order), fill_value)


def empty_like(prototype, /, dtype=None, order="K"):
    x = allocate_like(checked(prototype)._host, prototype.dtype if dtype is None else supported(dtype), order)
    x.data.memset_async(GARBAGE, x.nbytes)
    return x


def zeros_like(a, dtype=None, order="K"):
    return _filled(empty_like(a, dtype, order), 0)


def ones_like(a, dtype=None, order="K"):
    return _filled(empty_like(a, dtype, order), 1)


def full_like(a, fill_value, dtype=None, order="K"):
    return _filled(empty_like(a, dtype, order), fill_value)


def _filled(x, value):
    copyto(x, value, "unsafe")
    return x


@quiet
def arange(start, stop=None, step=1, dtype=None):
    if dtype is None:
        dtype = float if any(isinstance(each, (float, np.floating)) for each in (start, stop, step)) else int
    if stop is None:
        start, stop = 0, start
    dtype = supported(dtype)
    if dtype.kind == "b":
        raise TypeError("arange of booleans")
    x = empty(max(0, math.ceil((scalar(stop) - scalar(start)) / scalar(step))), dtype)
    if x.size:  # the start and the step are rounded to the dtype first
        x._host[...] = dtype.type(start) + np.arange(x.size).astype(dtype) * dtype.type(step)
    return x


def linspace(start, stop, num=50, endpoint=True, *, dtype=None):
    return fresh(np.linspace(scalar(start), scalar(stop), num, endpoint, dtype=dtype))


def eye(N, M=None, k=0, dtype=float):
    return fresh(np.eye(N, M, k, dtype))


def identity(n, dtype=float):
    return eye(n, dtype=dtype)


def tri(N, M=None, k=0, dtype=float):
    return fresh(np.tri(N, M, k, dtype))


def indices(dimensions, dtype=int):
    return fresh(np.indices(dimensions, dtype))


@quiet
def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if not isinstance(obj, (ndarray, np.ndarray)) and hasattr(obj, "__cuda_array_interface__"):
        obj = _from_interface(obj)
    if isinstance(obj, ndarray):
        if obj._memory.device_id != state.device:
            obj, copy = obj.copy(order or "K"), None
        result = obj.astype(obj.dtype if dtype is None else dtype, order, copy=bool(copy))
        if copy is False and result is not obj:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        return result
    if isinstance(obj, (list, tuple)) and obj and all(isinstance(each, ndarray) for each in obj):
        return fresh(np.array([raw(each) for each in obj], dtype), "F" if order == "F" else "C")
    if copy is False:
        raise ValueError("a host array cannot be moved to the device without a copy")
    host = np.asarray(obj, dtype)
    host = host.astype(host.dtype.newbyteorder("=") if host.dtype.kind != "V" else host.dtype, copy=False)
    if not host.ndim:  # travels as a kernel argument, not as a copy
        x = empty((), host.dtype)
        x.fill(host[()])
        return x
    x = fresh(host, order if order in ("C", "F") else "F" if host.flags.fnc else "C")
    if x.size:
        record("upload", "array", x.nbytes)
    if blocking:
        record("sync", "blocking upload")
    return x


def fromiter(*args, **kwargs):
    return array(np.fromiter(*args, **kwargs))


def _from_interface(obj):
    interface = obj.__cuda_array_interface__
    if interface.get("stream") is not None:
        record("sync", "__cuda_array_interface__")
    pointer = MemoryPointer(UnownedMemory(interface["data"][0], 0, obj), 0)
    return ndarray(interface["shape"], interface["typestr"], pointer, interface.get("strides"))


@method
def __reduce__(self):
    return array, (self.get(order="A"),)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order, blocking=blocking)


def ascontiguousarray(a, dtype=None):
    return _contiguous(checked(a), dtype, "C")


def asfortranarray(a, dtype=None):
    return _contiguous(checked(a), dtype, "F")


def _contiguous(a, dtype, order):
    return (a if a.ndim else a.reshape(1)).astype(a.dtype if dtype is None else dtype, order, copy=False)


def asnumpy(a, stream=None, order="C", out=None):
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = _from_interface(a)
    if isinstance(a, ndarray):
        return a.get(stream, order, out)
    if out is not None:
        raise TypeError("the stand-in takes `out` for device arrays only")
    return np.asarray(a, order=order)


def copy(a, order="K"):
    return checked(a).copy(order)


@quiet
def copyto(dst, src, casting="same_kind", where=None):
    """Without `where`, an array may be copied between any two devices."""
    if type(src) in PYTHON_SCALARS:
        np.copyto(np.empty((), checked(dst).dtype), src, casting)
        values = np.array(src)
        supported(values.dtype)
    else:
        values = src._host if isinstance(src, ndarray) else np.array(scalar(src))
        if not np.can_cast(values.dtype, checked(dst).dtype, casting):
            raise TypeError(f"Cannot cast {values.dtype} to {dst.dtype} in {casting} casting mode")
    if where is not None:
        values = raw(src) if isinstance(src, ndarray) else values
        np.copyto(raw(dst), cast(values, dst.dtype), where=raw(where))
    elif isinstance(src, ndarray):
        assign(dst._host, values)
    else:
        raw(dst)[...] = cast(values, dst.dtype)
