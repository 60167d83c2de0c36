"""Reading and writing through indices. Index arrays wrap around, masks wait for the device, host arrays are refused."""

import numpy as np

from cupy._array import cast, fresh, method, ndarray, quiet, raw, scalar, view_of
from cupy._memory import address_of, memcpy
from cupy._traffic import record


def wrapped(indices, length):
    if indices.dtype.kind not in "iu":
        raise IndexError(f"arrays used as indices must be of integer or boolean type, got {indices.dtype}")
    # An empty axis is left for NumPy to refuse.
    return np.asarray(indices.astype(np.int64) % length) if length else indices


def _host_key(shape, key):
    """The NumPy index for `key`, always with an Ellipsis so that it gives an array, and whether it holds arrays."""
    key = list(key) if isinstance(key, tuple) else [key]
    advanced = ellipsis = False
    for position, entry in enumerate(key):
        if entry is Ellipsis:
            ellipsis = True
        elif type(entry) is ndarray:
            key[position], advanced = raw(entry), True
        elif isinstance(entry, (bool, np.bool_)):
            key[position], advanced = np.array(entry), True
        elif entry is not None and not isinstance(entry, (slice, int, np.integer)):
            raise TypeError(f"Unsupported index {type(entry)}: CuPy would upload or refuse it")
    if not ellipsis:
        key.append(Ellipsis)
    if advanced:
        widths = [_width(entry) for entry in key]
        if sum(widths) > len(shape):
            raise IndexError(f"too many indices for an array of shape {shape}")
        axis = 0
        for position, (entry, width) in enumerate(zip(key, widths)):
            if type(entry) is np.ndarray and entry.dtype == bool:
                record("sync", "boolean mask")
            elif type(entry) is np.ndarray:
                key[position] = wrapped(entry, shape[axis])
            axis += len(shape) - sum(widths) if entry is Ellipsis else width
    return tuple(key), advanced


def _width(entry):
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if type(entry) is np.ndarray and entry.dtype == bool else 1


@method
def __getitem__(self, key):
    key, advanced = _host_key(self.shape, key)
    return fresh(raw(self)[key]) if advanced else view_of(self, self._host[key])


@method
@quiet
def __setitem__(self, key, value):
    host_key, advanced = _host_key(self.shape, key)
    if advanced:
        target = raw(self)
        values = _scattered(self, key, value)
        while values.ndim and len(values) == 1:
            values = values[0, ...]
        positions = np.arange(self.size).reshape(self.shape)[host_key]
        # Which of several writes to one element wins is undefined on a GPU. The first does here, the last on NumPy.
        target.flat[positions.ravel()[::-1]] = np.broadcast_to(values, positions.shape).ravel()[::-1]
    elif type(value) is ndarray:
        target, source = raw(self)[host_key], raw(value)
        if target.strides != source.strides or target.shape != source.shape:
            target[...] = cast(source, target.dtype)
        elif address_of(target) != address_of(source):
            assign(target, source)
    else:
        view_of(self, self._host[host_key]).fill(value)


def assign(target, source):
    same_layout = (target.flags.c_contiguous and source.flags.c_contiguous) or (target.flags.fnc and source.flags.fnc)
    if same_layout and target.dtype == source.dtype and target.size == source.size:
        if address_of(target) != address_of(source):
            memcpy(target, source)
    else:
        target[...] = cast(source, target.dtype)


def _scattered(target, key, value):
    for operand in (*(key if isinstance(key, tuple) else (key,)), value):
        if type(operand) is ndarray and operand.dtype != bool and np.shares_memory(operand._host, target._host):
            raise RuntimeError("a scatter that reads the memory it writes is a data race on a GPU")
    return cast(raw(value), target.dtype) if type(value) is ndarray else np.asarray(scalar(value), target.dtype)


@quiet
def scatter_at(host_ufunc, target, key, value):
    host_key, _ = _host_key(target.shape, key)
    values = np.broadcast_to(_scattered(target, key, value), raw(target)[host_key].shape)
    host_ufunc.at(target._host, host_key, values)
