"""CIFAR-10 and CIFAR-100, from their "python version": pickles, which are read without running code."""

from __future__ import annotations

import io
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from pullback._core.memory import Array
from pullback.serialization import names
from pullback.serialization.source import Source
from pullback.serialization.unpickler import SafeUnpickler
from pullback.vision._pillow import pillow
from pullback.vision.datasets.utils import fetch
from pullback.vision.datasets.vision import Transform, VisionDataset

_LARGEST_BATCH = 1 << 28


class _Recorded:
    """Takes the place of a NumPy array or dtype, and only keeps what the pickle says about it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments: Any = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> Array:
        if self.state is None:  # protocol 5
            data, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, is_fortran, data = self.state
            order = "F" if is_fortran else "C"
        if dtype.arguments[0] not in ("u1", "i4", "i8"):
            raise ValueError("an array does not hold integers")
        data = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(data, dtype.arguments[0]).reshape(shape, order=order)


def _find(module: str, name: str) -> tuple[Any, bool]:
    if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
        return _Recorded, True
    if (module, name) == ("_codecs", "encode"):
        return names.find_safe(module, name)
    raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str.__str__(value)


def _unpickle(data: bytes) -> dict[str, Any]:
    batch = SafeUnpickler(Source(io.BytesIO(data)), _find, encoding="latin-1").load()
    return {_text(key): value.array() if isinstance(value, _Recorded) else value for key, value in batch.items()}


class CIFAR10(VisionDataset):
    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    meta = {"filename": "batches.meta", "key": "label_names"}
    _label_key = "labels"
    _train_files, _test_files = [f"data_batch_{number}" for number in range(1, 6)], ["test_batch"]

    def __init__(
        self,
        root: str | Path,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        wanted = [self.meta["filename"], *(self._train_files if train else self._test_files)]
        try:
            meta, *batches = map(_unpickle, self._contents(wanted, download))
            self.classes = [_text(name) for name in meta[self.meta["key"]]]
            rows = np.concatenate([np.ndarray.view(batch["data"]) for batch in batches])
            self.data = np.ascontiguousarray(rows.reshape(len(rows), 3, 32, 32).transpose(0, 2, 3, 1))
            self.targets = [int(label) for batch in batches for label in batch[self._label_key]]
            if len(self.targets) != len(self.data) or self.data.dtype != np.uint8:
                raise ValueError(f"it has {len(self.targets)} labels for {len(self.data)} images of {self.data.dtype}")
        except (
            pickle.PickleError,
            tarfile.TarError,
            zlib.error,
            EOFError,
            LookupError,
            ValueError,
            TypeError,
            AttributeError,
        ) as error:
            raise RuntimeError(f"the {type(self).__name__} dataset in {self.root} is corrupted: {error}") from error
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def _contents(self, wanted: list[str], download: bool) -> list[bytes]:
        """The named files, from a folder or straight from the archive, which is never unpacked onto the disk."""
        root = Path(self.root).expanduser()
        for folder in (root / self.base_folder, root):
            if all((folder / name).is_file() for name in wanted):
                return [(folder / name).read_bytes() for name in wanted]
        if download:
            self.download()
        if not (root / self.filename).is_file():
            raise RuntimeError(
                f"Dataset not found. Put {self.filename}, or the folder {self.base_folder} with {', '.join(wanted)}, "
                f"in {root}. You can use download=True to download it"
            )
        found = {}
        with tarfile.open(root / self.filename) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if name in wanted and member.size <= _LARGEST_BATCH and (file := archive.extractfile(member)):
                    found[name] = file.read()
        return [found[name] for name in wanted]

    def download(self) -> None:
        fetch([self.url], Path(self.root, self.filename).expanduser(), self.tgz_md5)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._transformed(pillow().fromarray(self.data[index]), self.targets[index])

    def __len__(self) -> int:
        return len(self.data)

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"


class CIFAR100(CIFAR10):
    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    meta = {"filename": "meta", "key": "fine_label_names"}
    _label_key = "fine_labels"
    _train_files, _test_files = ["train"], ["test"]
