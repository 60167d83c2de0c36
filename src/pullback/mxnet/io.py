"""`NDArrayIter`, the iterator that Gluon scripts from before DataLoader use."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from pullback.mxnet import ndarray as nd
from pullback.mxnet.base import choose


class DataDesc(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataBatch:
    def __init__(self, data: Any, label: Any = None, pad: int | None = None, index: Any = None) -> None:
        self.data, self.label, self.pad, self.index = data, label, pad, index


def _named(arrays: Any, default: str) -> list[tuple[str, nd.NDArray]]:
    if not isinstance(arrays, dict):
        listed = arrays if isinstance(arrays, list) else [] if arrays is None else [arrays]
        arrays = {f"_{index}_{default}" if len(listed) > 1 else default: each for index, each in enumerate(listed)}
    return [(name, nd.array(arrays[name], getattr(arrays[name], "context", None))) for name in sorted(arrays)]


class NDArrayIter:
    """Batches of arrays in memory. Call `reset()` before each further epoch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        choose("last_batch_handle", last_batch_handle, dict.fromkeys(("pad", "discard", "roll_over")))
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        lengths = {len(array) for _, array in self.data + self.label}
        if len(lengths) != 1 or batch_size < 1:
            raise ValueError(f"cannot make batches of {batch_size} from arrays of the lengths {sorted(lengths)}")
        self.batch_size, self.shuffle, self.last_batch_handle = batch_size, shuffle, last_batch_handle
        self.provide_data, self.provide_label = (
            [DataDesc(name, (batch_size, *array.shape[1:])) for name, array in part] for part in (self.data, self.label)
        )
        self.num_data = lengths.pop()
        self._order, self._pending = np.arange(self.num_data), np.arange(0)
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            np.random.shuffle(self._order)
        rolls_over = self.last_batch_handle == "roll_over" and len(self._pending) < self.batch_size
        self._pending = np.concatenate([self._pending if rolls_over else self._pending[:0], self._order])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        rows = self._pending[: self.batch_size]
        missing = self.batch_size - len(rows)
        if not len(rows) or (missing and self.last_batch_handle != "pad"):
            raise StopIteration
        self._pending, rows = self._pending[len(rows) :], np.concatenate([rows, np.resize(self._order, missing)])
        return DataBatch([array[rows] for _, array in self.data], [array[rows] for _, array in self.label], missing)

    next = __next__
