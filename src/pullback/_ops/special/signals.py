"""The windows of spectral analysis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._core import Tensor, wrap
from pullback._ops.arguments import new_shape, require_floating
from pullback._ops.creation.factories import finish, zeros
from pullback._ops.export import function

_known_hanning = functools.lru_cache(8)(np.hanning)


def _hanning(n: int) -> Any:
    """Programs often make the same short window for each call of `stft`."""
    return _known_hanning(n) if n <= 1 << 14 else np.hanning(n)


def _window(
    name: str,
    length: int,
    periodic: bool,
    shape: Callable[[int], Any],
    *,
    dtype: Any = None,
    device: Any = None,
    **options: Any,
) -> Tensor:
    """`shape(n)` gives the symmetric window of n points. A periodic one lacks the last point of the next longer."""
    (length,) = new_shape((length,))
    made = zeros(length, dtype=dtype, device=device)
    require_floating(name, made)
    return finish(made.copy_(wrap(np.array(shape(length + (periodic and length > 1))[:length]))), **options)


@function()
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """`0.5 - 0.5 * cos(2 * pi * n / N)` for each n below `window_length`.

    N is that length if `periodic`, as spectra need, and one less for a symmetric window.
    """
    return _window("hann_window", window_length, periodic, _hanning, **options)


@function()
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha - beta * cos(2 * pi * n / N)` for each n below `window_length`.

    N is that length if `periodic`, as spectra need, and one less for a symmetric window.
    """

    def shape(n: int) -> Any:
        return np.ones(1) if n == 1 else alpha - beta * (1 - 2 * _hanning(n))

    return _window("hamming_window", window_length, periodic, shape, **options)


@function()
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """The triangle `1 - |2 * n / N - 1|` for each n below `window_length`.

    N is that length if `periodic`, as spectra need, and one less for a symmetric window.
    """
    return _window("bartlett_window", window_length, periodic, np.bartlett, **options)


@function()
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """`0.42 - 0.5 * cos(2 * pi * n / N) + 0.08 * cos(4 * pi * n / N)` for each n below `window_length`.

    N is that length if `periodic`, as spectra need, and one less for a symmetric window.
    """
    return _window("blackman_window", window_length, periodic, np.blackman, **options)


@function()
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """`i0(beta * sqrt(1 - (2 * n / N - 1) ** 2)) / i0(beta)` for each n below `window_length`.

    N is that length if `periodic`, as spectra need, and one less for a symmetric window.
    """
    return _window("kaiser_window", window_length, periodic, lambda n: np.kaiser(n, beta), **options)
