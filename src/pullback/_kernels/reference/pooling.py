"""Pooling over the trailing axes, with windows that may hang over any edge."""

import math

from ..checks import require
from . import Array, Namespace, Shape
from .convolution import taps
from .rows import add_at


def _margins(
    shape: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, output_size: Shape
) -> list[tuple[int, int]]:
    """The padding before and after each axis that makes room for every window."""
    spans = zip(shape[-len(kernel) :], kernel, stride, padding, dilation, output_size, strict=True)
    margins = [(p, max(0, (out - 1) * s + d * (k - 1) + 1 - p - n)) for n, k, s, p, d, out in spans]
    return [(0, 0)] * (len(shape) - len(kernel)) + margins


def max_pool(
    xp: Namespace, x: Array, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, output_size: Shape
) -> tuple[Array, Array]:
    """The first maximum or the last NaN of each window; a window that misses the input has index -1."""
    rank = len(kernel)
    margins = _margins(x.shape, kernel, stride, padding, dilation, output_size)
    padded = xp.pad(x, margins)
    positions = xp.arange(math.prod(x.shape[-rank:]), dtype=xp.int64).reshape(x.shape[-rank:])
    positions = xp.pad(positions, margins[-rank:], constant_values=-1)
    shape = (*x.shape[:-rank], *output_size)
    best = xp.full(shape, -xp.inf if x.dtype.kind == "f" else 0, dtype=x.dtype)
    indices = xp.full(shape, -1, dtype=xp.int64)
    for _, window in taps(kernel, stride, dilation, output_size):
        value, position = padded[window], positions[window]
        wins = (position >= 0) & ((indices < 0) | (value > best) | (value != value))
        xp.copyto(best, value, where=wins)
        xp.copyto(indices, position, where=wins)
    return best, indices


def bad_pooling_index(plane_size: int) -> IndexError:
    return IndexError(f"a pooling index is out of range for planes of size {plane_size}")


def max_pool_backward(xp: Namespace, g: Array, indices: Array, input_shape: Shape) -> Array:
    """`g` and `indices` are [N, C, *]."""
    planes, plane_size, outputs = math.prod(input_shape[:2]), math.prod(input_shape[2:]), math.prod(g.shape[2:])
    inside = (indices >= -1) & (indices < plane_size)
    require(inside.all(), lambda _: bad_pooling_index(plane_size))
    indices = xp.where(inside, indices, -1)
    dx = xp.zeros((planes, plane_size + 1), dtype=g.dtype)  # the last column absorbs index -1
    add_at(xp, dx, (xp.arange(planes)[:, None], indices.reshape(planes, outputs)), g.reshape(planes, outputs))
    return dx[:, :-1].reshape(input_shape).copy()


def sum_pool(xp: Namespace, x: Array, kernel: Shape, stride: Shape, padding: Shape, output_size: Shape) -> Array:
    adjacent = (1,) * len(kernel)
    padded = xp.pad(x, _margins(x.shape, kernel, stride, padding, adjacent, output_size))
    y = xp.zeros((*x.shape[: -len(kernel)], *output_size), dtype=x.dtype)
    for _, window in taps(kernel, stride, adjacent, output_size):
        y += padded[window]
    return y


def sum_pool_backward(
    xp: Namespace, g: Array, input_shape: Shape, kernel: Shape, stride: Shape, padding: Shape
) -> Array:
    adjacent, output_size = (1,) * len(kernel), g.shape[-len(kernel) :]
    margins = _margins(input_shape, kernel, stride, padding, adjacent, output_size)
    padded = xp.pad(xp.zeros(input_shape, dtype=g.dtype), margins)
    for _, window in taps(kernel, stride, adjacent, output_size):
        padded[window] += g
    return padded[tuple(slice(before, before + n) for (before, _), n in zip(margins, input_shape))].copy()
