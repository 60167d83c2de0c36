"""Discrete Fourier transforms, by ducc on our threads. The references use NumPy's pocketfft or CuPy's cuFFT.

A transform of real numbers keeps the bins 0 to n / 2 of its last axis. Each of the inner ones among them also stands
for its mirror image, so the usual inverse counts it twice, and the usual forward transform once. With the same
`counts_twice`, `real_to_spectrum` and `spectrum_to_real` are each other's adjoints.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .dispatch import Kernel, tuned
from .reference import Array, Namespace, Shape
from .reference.complex import complex_dtype, real_dtype
from .specs import Layout, Spec

_UNSCALED = {"fft": "backward", "rfft": "backward", "ifft": "forward", "irfft": "forward"}


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _along(xp: Namespace, name: str, x: Array, axis: int, n: int, scale: float) -> Array:
    """One of NumPy's four transforms, of length `n`, times `scale`."""
    shape = _resized(x.shape, axis, n // 2 + 1 if name == "rfft" else n)
    dtype = real_dtype(x.dtype) if name == "irfft" else complex_dtype(x.dtype)
    if not x.size:
        return xp.zeros(shape, dtype)
    result = getattr(xp.fft, name)(x, n, axis, _UNSCALED[name])
    return xp.asarray(result if scale == 1 else result * scale, dtype, "C")


def _outer_bins(spectrum: Array, axis: int, n: int) -> Array:
    """The bins that are their own mirror images: the first, and for an even length the last."""
    return spectrum[(*[slice(None)] * axis, slice(None, None, n if n % 2 else n // 2))]


def _transform(xp: Namespace, x: Array, axes: Shape, is_inverse: bool, scale: float) -> Array:
    for axis in reversed(axes):
        x, scale = _along(xp, "ifft" if is_inverse else "fft", x, axis, x.shape[axis], scale), 1.0
    return x


def _real_to_spectrum(xp: Namespace, x: Array, axes: Shape, scale: float, counts_twice: bool) -> Array:
    n = x.shape[axes[-1]]
    spectrum = _along(xp, "rfft", x, axes[-1], n, 2 * scale if counts_twice else scale)
    if counts_twice:
        _outer_bins(spectrum, axes[-1], n)[...] *= 0.5
    return _transform(xp, spectrum, axes[:-1], False, 1.0)


def _spectrum_to_real(xp: Namespace, x: Array, axes: Shape, n: int, scale: float, counts_twice: bool) -> Array:
    spectrum = _transform(xp, x, axes[:-1], True, 1.0)
    if not counts_twice or xp is not np:  # unlike pocketfft, cuFFT does not ignore the imaginary parts of these bins
        spectrum = x.copy() if spectrum is x else spectrum
        outer = _outer_bins(spectrum, axes[-1], n)
        outer[...] = outer.real * (1 if counts_twice else 2)
    return _along(xp, "irfft", spectrum, axes[-1], n, scale if counts_twice else scale / 2)


def _half_layout(x: Array, axes: Shape, *options: Any) -> Layout:
    return Layout(_resized(x.shape, axes[-1], x.shape[axes[-1]] // 2 + 1), complex_dtype(x.dtype))


def _real_layout(x: Array, axes: Shape, n: int, *options: Any) -> Layout:
    return Layout(_resized(x.shape, axes[-1], n), real_dtype(x.dtype))


transform = tuned("fft_c2c", _transform, spec=Spec(lambda x, *options: Layout(x.shape, complex_dtype(x.dtype))))
real_to_spectrum = tuned("fft_r2c", _real_to_spectrum, spec=Spec(_half_layout))
spectrum_to_real = tuned("fft_c2r", _spectrum_to_real, spec=Spec(_real_layout))


def _frequencies(xp: Namespace, n: int, spacing: float, is_half: bool, dtype: Any) -> Array:
    cycles = xp.arange(n // 2 + 1 if is_half else n, dtype=np.float64)
    if not is_half:
        cycles[(n + 1) // 2 :] -= n
    return (cycles / (n * spacing)).astype(dtype)


frequencies = Kernel(
    "fftfreq",
    _frequencies,
    spec=Spec(lambda n, spacing, is_half, dtype: Layout((n // 2 + 1 if is_half else n,), dtype)),
)
