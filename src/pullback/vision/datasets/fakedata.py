"""Noise, for trying a program without data."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.vision.datasets.vision import Transform, VisionDataset
from pullback.vision.transforms._convert import to_pil_image


class FakeData(VisionDataset):
    """Each sample depends only on its index and `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, ...] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if not -self.size <= index < self.size:
            raise IndexError(f"{type(self).__name__} index {index} is out of range")
        source = np.random.default_rng((int(index) % self.size + self.random_offset) % 2**64)
        pixels = source.integers(256, size=(*self.image_size[-2:], *self.image_size[:-2]), dtype=np.uint8)
        return self._transformed(to_pil_image(pixels), int(source.integers(self.num_classes)))

    def __len__(self) -> int:
        return self.size
