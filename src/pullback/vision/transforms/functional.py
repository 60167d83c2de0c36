"""Transforms as functions. They take PIL images, and tensors of shape (..., C, H, W), which keep their gradients."""

# ruff: noqa: F401
from pullback.vision.transforms._colour import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    adjust_sharpness,
    autocontrast,
    equalize,
    gaussian_blur,
    invert,
    posterize,
    rgb_to_grayscale,
    solarize,
)
from pullback.vision.transforms._convert import (
    convert_image_dtype,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    normalize,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from pullback.vision.transforms._geometry import (
    InterpolationMode,
    affine,
    center_crop,
    crop,
    erase,
    five_crop,
    hflip,
    pad,
    perspective,
    resize,
    resized_crop,
    rotate,
    ten_crop,
    vflip,
)

to_grayscale = rgb_to_grayscale
