"""Image datasets, from local files in the places where MXNet kept them. Nothing is downloaded."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pullback._core.memory import Array
from pullback.mxnet import ndarray as nd
from pullback.mxnet.gluon.data.dataset import Dataset
from pullback.vision import idx

Transform = Callable[[Any, Any], Any] | None
_CIFAR_PIXELS = 3 * 32 * 32


class _InMemory(Dataset):
    _folder: str

    def __init__(self, root: Any = None, train: bool = True, transform: Transform = None) -> None:
        default = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "datasets", self._folder)
        images, labels = self._read(Path(root or default).expanduser(), train)
        self._data, self._label, self._transform = nd.array(images, dtype="uint8"), labels.astype(np.int32), transform

    def _read(self, root: Path, train: bool) -> tuple[Array, Array]:
        raise NotImplementedError

    def _missing(self, root: Path, example: str) -> FileNotFoundError:
        return FileNotFoundError(
            f"{type(self).__name__} was not found, and pullback.mxnet downloads nothing. Put its files, such as "
            f"{example}, in {root}, or pass their folder as root."
        )

    def __getitem__(self, index: Any) -> Any:
        sample = self._data[index], self._label[index]
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_InMemory):
    _folder, _torchvision_name = "mnist", "MNIST"

    def _read(self, root: Path, train: bool) -> tuple[Array, Array]:
        if (files := idx.find_split(root, train, self._torchvision_name)) is None:
            raise self._missing(root, f"{'train' if train else 't10k'}-images-idx3-ubyte.gz")
        images, labels = idx.read_split(*files)
        return images[..., None], labels


class FashionMNIST(MNIST):
    _folder, _torchvision_name = "fashion-mnist", "FashionMNIST"


class CIFAR10(_InMemory):
    """From the "binary version": each record is its labels, a byte each, then three planes of pixels."""

    _folder, _label_count, _label_index = "cifar10", 1, 0
    _train_files, _test_files = [f"data_batch_{number}.bin" for number in range(1, 6)], ["test_batch.bin"]

    def _read(self, root: Path, train: bool) -> tuple[Array, Array]:
        parts, width = [], self._label_count + _CIFAR_PIXELS
        for name in self._train_files if train else self._test_files:
            if (path := next(iter([*root.glob(name), *root.glob(f"cifar-*/{name}")]), None)) is None:
                raise self._missing(root, name)
            parts.append(np.fromfile(path, np.uint8))
            if len(parts[-1]) % width:
                raise RuntimeError(f"{path} is not whole: its {len(parts[-1])} bytes are not records of {width}")
        records = np.concatenate(parts).reshape(-1, width)
        return records[:, self._label_count :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[
            :, self._label_index
        ]


class CIFAR100(CIFAR10):
    _folder, _label_count = "cifar100", 2
    _train_files, _test_files = ["train.bin"], ["test.bin"]

    def __init__(
        self, root: Any = None, fine_label: bool = False, train: bool = True, transform: Transform = None
    ) -> None:
        self._label_index = int(fine_label)
        super().__init__(root, train, transform)


class ImageFolderDataset(Dataset):
    """Images in root/class/, read with Pillow: in colour, or with `flag=0` in grey."""

    def __init__(self, root: Any, flag: int = 1, transform: Transform = None) -> None:
        from pullback.vision.datasets.folder import ImageFolder

        self._images, self._flag, self._transform = ImageFolder(root), flag, transform
        self.synsets, self.items = self._images.classes, self._images.samples

    def __getitem__(self, index: Any) -> Any:
        path, label = self.items[index]
        pixels = np.atleast_3d(self._images.loader(path).convert("RGB" if self._flag else "L"))
        sample = nd.array(pixels, dtype="uint8"), label
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self.items)
