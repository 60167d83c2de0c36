"""Image files as uint8 tensors of shape (C, H, W)."""

from __future__ import annotations

import enum
import io
from typing import Any

from pullback._core import Tensor, dtypes
from pullback.vision._pillow import pillow
from pullback.vision.transforms.functional import pil_to_tensor


class ImageReadMode(enum.Enum):
    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)
    RGBA = RGB_ALPHA


_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")


def decode_image(input: Any, mode: ImageReadMode | str = "UNCHANGED", apply_exif_orientation: bool = False) -> Tensor:
    """`input` is a path, or the bytes of a file as a flat uint8 tensor."""
    if isinstance(input, Tensor):
        if input.dtype is not dtypes.uint8 or input.ndim != 1:
            raise RuntimeError(f"decode_image() needs a flat uint8 tensor, not {input.dtype} {list(input.shape)}")
        input = io.BytesIO(input._host.tobytes())
    wanted = _PILLOW_MODES[(ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).value]
    with pillow().open(input) as file:
        picture = pillow("ImageOps").exif_transpose(file) if apply_exif_orientation else file
        wanted = wanted or ("RGB" if file.format == "GIF" else "L" if picture.mode == "1" else picture.mode)
        return pil_to_tensor(picture.convert(wanted))


def read_image(path: Any, mode: ImageReadMode | str = "UNCHANGED", apply_exif_orientation: bool = False) -> Tensor:
    return decode_image(path, mode, apply_exif_orientation)
