"""What the image datasets share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from pullback.utils.data import Dataset

Transform = Callable[..., Any] | None


class VisionDataset(Dataset[Any]):
    def __init__(
        self,
        root: Any = None,
        transforms: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("Only transforms or transform/target_transform can be passed as argument")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        if transform is not None or target_transform is not None:
            transforms = StandardTransform(transform, target_transform)
        self.transforms = transforms

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        """Programs assign to `transform` later, so it is looked up for each sample."""
        return StandardTransform(self.transform, self.target_transform)(image, target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must implement __len__")

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"Dataset {type(self).__name__}", f"Number of datapoints: {len(self)}"]
        lines += [f"Root location: {self.root}"] * (self.root is not None) + self.extra_repr().splitlines()
        lines += f"Transform: {self.transform}".splitlines() * (self.transform is not None)
        return "\n    ".join(lines)


class StandardTransform:
    def __init__(self, transform: Transform = None, target_transform: Transform = None) -> None:
        self.transform, self.target_transform = transform, target_transform

    def __call__(self, input: Any, target: Any) -> tuple[Any, Any]:
        return (
            input if self.transform is None else self.transform(input),
            target if self.target_transform is None else self.target_transform(target),
        )
