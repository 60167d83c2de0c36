"""Datasets: anything with `__getitem__` and `__len__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pullback.mxnet.ndarray import NDArray


class Dataset:
    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """`fn` of each sample, whose fields are its arguments."""
        transformed = _Transformed(self, fn)
        return transformed if lazy else SimpleDataset([transformed[index] for index in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        return self.transform(lambda first, *rest: (fn(first), *rest) if rest else fn(first), lazy)

    def sample(self, sampler: Iterable[int]) -> Dataset:
        return _Subset(self, list(sampler))

    def filter(self, fn: Callable[[Any], bool]) -> Dataset:
        return self.sample(index for index in range(len(self)) if fn(self[index]))

    def take(self, count: int | None) -> Dataset:
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Dataset:
        return self.sample(np.array_split(np.arange(len(self)), num_shards)[index].tolist())


class SimpleDataset(Dataset):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _Transformed(SimpleDataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        self._data, self._fn = data, fn

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _Subset(SimpleDataset):
    def __init__(self, whole: Dataset, indices: list[int]) -> None:
        self._whole, self._data = whole, indices

    def __getitem__(self, idx: Any) -> Any:
        return self._whole[self._data[idx]]


class ArrayDataset(Dataset):
    """Sample `i` is the tuple of each argument's item `i`. A vector gives numbers, not arrays of shape (1,)."""

    def __init__(self, *args: Any) -> None:
        if len({len(field) for field in args}) != 1:
            raise AssertionError(f"expected arrays of one length, but the lengths are {[len(each) for each in args]}")
        self._data = [field.asnumpy() if isinstance(field, NDArray) and field.ndim == 1 else field for field in args]

    def __getitem__(self, idx: Any) -> Any:
        return self._data[0][idx] if len(self._data) == 1 else tuple(field[idx] for field in self._data)

    def __len__(self) -> int:
        return len(self._data[0])
