"""Transforms that change the values of pixels."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as torch
from pullback._core import Tensor, dtypes
from pullback.vision._pillow import pillow
from pullback.vision.transforms._convert import (
    as_float_batch,
    convert_image_dtype,
    get_image_num_channels,
    is_tensor_image,
    like_image,
    max_value,
    pil_to_tensor,
    to_pil_image,
)
from pullback.vision.transforms._geometry import pad, pair


def _is_tensor(img: Any) -> bool:
    """`is_tensor_image`, for transforms that know only grey and RGB tensors."""
    if is_tensor_image(img) and get_image_num_channels(img) not in (1, 3):
        raise TypeError(f"the image should have shape (..., 1 or 3, H, W), but has {list(img.shape)}")
    return isinstance(img, Tensor)


def _require_non_negative(name: str, value: float) -> None:
    if value < 0:
        raise ValueError(f"{name} ({value}) is not non-negative.")


def _require_bytes(name: str, img: Tensor) -> None:
    if img.dtype is not dtypes.uint8:
        raise TypeError(f"{name} supports only torch.uint8 image tensors, but got {img.dtype}")


def _blend(img: Tensor, other: Any, weight: float) -> Tensor:
    return (float(weight) * img + (1.0 - weight) * other).clamp(0, max_value(img.dtype)).to(img.dtype)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels should be either 1 or 3, not {num_output_channels}")
    if not _is_tensor(img):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    if img.ndim == 2:
        img = img[None]
    elif img.shape[-3] == 3:
        red, green, blue = img.unbind(-3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype).unsqueeze(-3)
    return torch.cat([img] * num_output_channels, -3)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    _require_non_negative("brightness_factor", brightness_factor)
    if _is_tensor(img):
        return _blend(img, 0, brightness_factor)
    return pillow("ImageEnhance").Brightness(img).enhance(brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    _require_non_negative("contrast_factor", contrast_factor)
    if not _is_tensor(img):
        return pillow("ImageEnhance").Contrast(img).enhance(contrast_factor)
    grey = rgb_to_grayscale(img)
    mean = (grey if img.is_floating_point() else grey.float()).mean((-2, -1), True)
    return _blend(img, mean, contrast_factor).reshape(img.shape)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    _require_non_negative("saturation_factor", saturation_factor)
    if not _is_tensor(img):
        return pillow("ImageEnhance").Color(img).enhance(saturation_factor)
    return img if get_image_num_channels(img) == 1 else _blend(img, rgb_to_grayscale(img), saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the hue by a fraction of the colour wheel."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor ({hue_factor}) is not in [-0.5, 0.5].")
    if not _is_tensor(img):
        if img.mode in ("L", "1", "I", "F"):
            return img
        hue, *others = img.convert("HSV").split()
        turned = hue.point([(value + int(hue_factor * 255)) % 256 for value in range(256)])
        return pillow().merge("HSV", (turned, *others)).convert(img.mode)
    if get_image_num_channels(img) == 1:
        return img
    rgb = img if img.is_floating_point() else convert_image_dtype(img)
    red, green, blue = rgb.split(1, -3)
    top = rgb.amax(-3, True)
    chroma = top - rgb.amin(-3, True)
    divisor = torch.where(chroma == 0, 1, chroma)
    sixths = torch.where(
        top == red,
        (green - blue) / divisor,
        torch.where(top == green, 2 + (blue - red) / divisor, 4 + (red - green) / divisor),
    )
    phase = (sixths + 6 * hue_factor + rgb.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return convert_image_dtype(top - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1), img.dtype)


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    _require_non_negative("gamma", gamma)
    if not _is_tensor(img):
        table = [int((256 - 1e-3) * gain * (value / 255) ** gamma) for value in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    values = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)


def _filtered(img: Tensor, weights: Any) -> Tensor:
    """Each channel's correlation with `weights`, where they fit."""
    batch = as_float_batch(img)
    kernel = batch.new_tensor(weights).expand(batch.shape[1], 1, -1, -1)
    return like_image(torch.nn.functional.conv2d(batch, kernel, groups=batch.shape[1]), img)


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    _require_non_negative("sharpness_factor", sharpness_factor)
    if not _is_tensor(img):
        return pillow("ImageEnhance").Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) <= 2:
        return img
    smooth = img.clone()
    smooth[..., 1:-1, 1:-1] = _filtered(img, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13)
    return _blend(img, smooth, sharpness_factor)


def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """`kernel_size` and `sigma` are one number, or (x, y)."""
    sizes = pair(kernel_size, "kernel_size")
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else pair(sigma, "sigma")
    if any(size < 0 or size % 2 == 0 for size in sizes) or min(sigmas) <= 0:
        raise ValueError(f"kernel_size should be odd and positive and sigma positive, but got {sizes} and {sigmas}")
    if not is_tensor_image(img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), sizes, sigmas), img.mode)
    across, down = (np.exp(-0.5 * ((np.arange(size) - size // 2) / width) ** 2) for size, width in zip(sizes, sigmas))
    weights = np.outer(down / down.sum(), across / across.sum())
    return _filtered(pad(img, [size // 2 for size in sizes], padding_mode="reflect"), weights)


def invert(img: Any) -> Any:
    return max_value(img.dtype) - img if _is_tensor(img) else pillow("ImageOps").invert(img)


def posterize(img: Any, bits: int) -> Any:
    if not 0 <= bits <= 8:
        raise ValueError(f"The number of bits should be between 0 and 8. Got {bits}")
    if not _is_tensor(img):
        return pillow("ImageOps").posterize(img, bits)
    _require_bytes("posterize", img)
    return img & (256 - 2 ** (8 - bits))


def solarize(img: Any, threshold: float) -> Any:
    if not _is_tensor(img):
        return pillow("ImageOps").solarize(img, threshold)
    if threshold > max_value(img.dtype):
        raise TypeError(f"the threshold {threshold} is above the range of a {img.dtype} image")
    return torch.where(img >= threshold, invert(img), img)


def autocontrast(img: Any) -> Any:
    if not _is_tensor(img):
        return pillow("ImageOps").autocontrast(img)
    values, top = img if img.is_floating_point() else img.float(), max_value(img.dtype)
    low, high = values.amin((-2, -1), True), values.amax((-2, -1), True)
    scale = torch.where(high == low, top, high - low).reciprocal() * top
    return torch.where(high == low, values, (values - low) * scale).clamp(0, top).to(img.dtype)


def _equalized(pixels: Tensor) -> Tensor:
    """Pillow's rule, for each row at once: the pixels below the brightest value are dealt into 255 equal steps."""
    counts = pixels.new_zeros((*pixels.shape[:-1], 256)).scatter_add(-1, pixels, torch.ones_like(pixels))
    darker = (counts.cumsum(-1) - counts).gather(-1, pixels)
    step = darker.amax(-1, True) // 255
    return torch.where(step == 0, pixels, ((darker + step // 2) // step.clamp_min(1)).clamp_max(255))


def equalize(img: Any) -> Any:
    if not _is_tensor(img):
        return pillow("ImageOps").equalize(img)
    _require_bytes("equalize", img)
    if img.is_cuda:
        return _equalized(img.flatten(-2).long()).to(img.dtype).reshape(img.shape)
    planes = [pil_to_tensor(equalize(to_pil_image(plane))) for plane in img.reshape(-1, *img.shape[-2:])]
    return torch.cat(planes).reshape(img.shape)


def grayscale_to_rgb(img: Any) -> Any:
    if not is_tensor_image(img):
        return img.convert("RGB")
    return img if get_image_num_channels(img) >= 3 else rgb_to_grayscale(img, 3)
