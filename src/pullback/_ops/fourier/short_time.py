"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

import operator

from pullback._core import Tensor, dtypes, errors
from pullback._core.define import constant
from pullback._ops.arguments import require_inexact, require_true
from pullback._ops.complex.parts import view_as_real
from pullback._ops.creation.factories import arange, zeros
from pullback._ops.export import export
from pullback._ops.fourier import transforms
from pullback._ops.indexing.subscripts import put_add, slice_add
from pullback._ops.shape.arranging import constant_pad_nd
from pullback._ops.shape.joining import cat

_SMALLEST_OVERLAP = 1e-11  # of the squared windows, below which a sample cannot be recovered
_SAMPLES_PER_ADDITION = 2000  # from which adding slices of the frames is quicker than adding by index


def _padded(signal: Tensor, width: int, mode: str) -> Tensor:
    if mode == "constant":
        return constant_pad_nd(signal, (width, width))
    length = signal.shape[-1]
    if not length or width > {"reflect": length - 1, "circular": length, "replicate": width}.get(mode, -1):
        raise RuntimeError(f"stft: cannot pad {length} samples by {width} in the mode {mode!r}")
    if mode == "reflect":
        before, after = signal[..., 1 : width + 1].flip(-1), signal[..., length - 1 - width : -1].flip(-1)
    elif mode == "circular":
        before, after = signal[..., length - width :], signal[..., :width]
    else:
        before, after = (edge.expand(*signal.shape[:-1], width) for edge in (signal[..., :1], signal[..., -1:]))
    return cat([before, signal, after], -1)


def _framing(
    name: str, input: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The step between frames, and the window in the middle of `n_fft` points."""
    hop = n_fft // 4 if hop_length is None else operator.index(hop_length)
    width = n_fft if win_length is None else operator.index(win_length)
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(f"{name}: expected hop_length={hop} > 0, and 0 < win_length={width} <= n_fft={n_fft}")
    if window is None:
        errors.warn_once(
            f"A window was not provided to {name}, so frames are cut off sharply and each frequency leaks into the "
            "others. Pass torch.hann_window, or torch.ones if that is meant."
        )
        window = input.new_ones(width, dtype=input.dtype.to_real())
    elif window.shape != (width,):
        raise RuntimeError(f"{name}: the window must have the shape [{width}], not {list(window.shape)}")
    start = (n_fft - width) // 2
    return hop, window if width == n_fft else constant_pad_nd(window, (start, n_fft - width - start))


@export()
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of overlapping frames of a signal, as [batch,] frequency, frame."""
    require_inexact("stft", input)
    hop, weights = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.dtype.is_complex or weights.dtype.is_complex
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: for a real signal, pass return_complex=True, or False for pairs of real numbers")
    if onesided and is_complex:
        raise RuntimeError(
            "stft: the spectrum of a complex signal or window is not symmetric, so it cannot be onesided"
        )
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    if input.ndim not in (1, 2):
        raise RuntimeError(f"stft: expected a 1D or 2D signal, but got the shape {list(input.shape)}")
    signal = _padded(input, n_fft // 2, pad_mode) if center else input
    if align_to_window and win_length is not None:
        margin = (n_fft - win_length) // 2
        signal = constant_pad_nd(signal, (margin, n_fft - win_length - margin))
    if signal.shape[-1] < n_fft:
        raise RuntimeError(f"stft: a signal of {signal.shape[-1]} samples is shorter than n_fft={n_fft}")
    transform = transforms.full if is_complex or onesided is False else transforms.from_real
    frames = signal.unfold(-1, n_fft, hop) * weights
    spectra = transform("stft", frames, None, -1, "ortho" if normalized else None, False).transpose(-2, -1)
    return view_as_real(spectra) if return_complex is False else spectra


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """The sum of frames that start `hop` apart."""
    *batch, count, width = frames.shape
    parts, length = -(-width // hop), width + hop * (count - 1)
    if frames.numel() < parts * _SAMPLES_PER_ADDITION:
        places = arange(count, device=frames.device).unsqueeze(1) * hop + arange(width, device=frames.device)
        blank = zeros(*batch, length, dtype=frames.dtype, device=frames.device)
        return put_add.consuming(blank, frames, len(batch), places)
    rows = frames.new_zeros(*batch, count + parts - 1, hop)  # the signal, with a row for each hop
    for shift, part in enumerate(frames.split(hop, -1)):
        rows = slice_add.consuming(rows, part, (..., slice(shift, shift + count), slice(part.shape[-1])))
    return rows.flatten(-2)[..., :length]


def _gains(weights: Tensor, hop: int, count: int, start: int, end: int) -> Tensor:
    """What each frame is multiplied by before they are added up. The samples from `start` to `end` must be covered.

    Away from both ends all frames have the same gains, so those are worked out for a shorter signal.
    """
    n_fft = len(weights)
    margin, cut_off = -(-n_fft // hop), max(count - end // hop, 0)
    repeats = max(count - cut_off - 2 * margin - 1, 0)
    wide = weights.to(dtypes.promote_types(weights.dtype, dtypes.float64))
    peak = constant(wide).abs().amax()  # the square of a large window could overflow
    relative = wide / peak
    overlap = _overlapped(relative.square().expand(count - repeats, n_fft), hop)
    require_true(
        ~(constant(overlap)[start : end - repeats * hop].abs() * peak * peak < _SMALLEST_OVERLAP),  # a NaN goes on
        "istft: the windows do not cover every sample. Use a smaller hop_length, or center=True",
    )
    gains = relative / overlap.masked_fill(constant(overlap) == 0, 1).unfold(0, n_fft, hop) / peak
    gains = gains.to(dtypes.promote_types(weights.dtype, dtypes.float32))
    return cat([gains[:margin], gains[margin].expand(repeats, n_fft), gains[margin:]]) if repeats else gains


@export()
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse of `stft`. Where frames overlap, they are averaged with the squares of the window as weights."""
    if not input.dtype.is_complex or input.ndim not in (2, 3) or not input.numel():
        raise RuntimeError(f"istft: expected complex spectra in 2D or 3D, but got {input.dtype} {list(input.shape)}")
    hop, weights = _framing("istft", input, n_fft, hop_length, win_length, window)
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {bins} frequencies do not fit n_fft={n_fft} with onesided={onesided}")
    if (onesided and return_complex) or (weights.dtype.is_complex and not return_complex):
        raise RuntimeError("istft: a complex window needs return_complex=True, and that needs both sides of a spectrum")
    transform = transforms.full if return_complex else transforms.to_real
    frames = transform("istft", input.transpose(-2, -1), (n_fft,), -1, "ortho" if normalized else None, True)
    start = n_fft // 2 if center else 0
    end = n_fft + hop * (count - 1) - start if length is None else start + operator.index(length)
    signal = _overlapped(frames * _gains(weights, hop, count, start, end), hop)[..., start:end]
    return (
        signal
        if length is None or length == signal.shape[-1]
        else constant_pad_nd(signal, (0, length - signal.shape[-1]))
    )
