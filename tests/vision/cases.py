"""Calls of the functional transforms, and the script that recorded torchvision's answers in torchvision.npz.

python tests/vision/cases.py    # needs real PyTorch and torchvision; the file comes from 0.28
"""

import sys
import types
from pathlib import Path

import numpy as np
from PIL import Image

ANSWERS = Path(__file__).with_name("torchvision.npz")
PIXELS = np.random.default_rng(0).integers(256, size=(7, 10, 3), dtype=np.uint8)
KINDS = ("picture", "bytes", "floats")
CORNERS = [[0, 0], [9, 0], [9, 6], [0, 6]]
CALLS = [
    ("resize", 4),
    ("resize", [9, 13]),
    ("resize", [5], 3, 6),
    ("resize", [3, 4], 0),
    ("resize", [3, 4], 2, None, False),
    ("resized_crop", 1, 2, 5, 6, [4, 4]),
    ("crop", -1, 6, 4, 6),
    ("center_crop", 4),
    ("center_crop", [10, 5]),
    ("pad", [1, 2], 1),
    ("pad", [1, -2, 0, 1]),
    ("pad", 2, 0, "reflect"),
    ("pad", [2, 0, 1, 3], 0, "symmetric"),
    ("pad", 1, 0, "edge"),
    ("hflip",),
    ("vflip",),
    ("rotate", 33),
    ("rotate", 90, 0, True),
    ("rotate", -20, 2, True, [2, 3], [1.0, 0.0, 1.0]),
    ("affine", 15, [1, -2], 1.2, [10, -5], 2),
    ("affine", -40, [0, 1], 0.8, 7, 0, [1.0], [3, 2]),
    ("perspective", CORNERS, [[1, 2], [8, 0], [9, 6], [2, 5]]),
    ("rgb_to_grayscale", 3),
    ("adjust_brightness", 1.3),
    ("adjust_contrast", 0.6),
    ("adjust_saturation", 1.7),
    ("adjust_hue", -0.2),
    ("adjust_gamma", 0.7, 0.9),
    ("adjust_sharpness", 2.0),
    ("gaussian_blur", [3, 5]),
    ("invert",),
    ("solarize", 0.5),
    ("autocontrast",),
    ("posterize", 3),
    ("equalize",),
]
CASES = {
    f"{name}{arguments} {kind}": (name, arguments, kind)
    for name, *arguments in CALLS
    for kind in (KINDS[:2] if name in ("posterize", "equalize") else KINDS)
}


def answer(functional, name, arguments, kind):
    picture = Image.fromarray(PIXELS)
    image = {"picture": picture, "bytes": functional.pil_to_tensor(picture), "floats": functional.to_tensor(picture)}
    result = getattr(functional, name)(image[kind], *arguments)
    return np.asarray(result) if kind == "picture" else result.numpy()


if __name__ == "__main__":
    # Its compiled ops are not used here, and load only with the very build of PyTorch that they were made for.
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("unused")
    from torchvision.transforms import functional

    np.savez_compressed(ANSWERS, **{key: answer(functional, *case) for key, case in CASES.items()})
