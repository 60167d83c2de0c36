"""Batches from a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback.mxnet import ndarray as nd
from pullback.mxnet.gluon.data.dataset import ArrayDataset
from pullback.mxnet.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler


def _as_array(values: Any) -> nd.NDArray:
    return values if isinstance(values, nd.NDArray) else nd.array(values, dtype=values.dtype)


def default_batchify_fn(data: Any) -> Any:
    """Stack samples, field by field. NumPy's types are kept."""
    if isinstance(data[0], tuple):
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    return nd.stack(*data) if isinstance(data[0], nd.NDArray) else _as_array(np.asarray(data))


class DataLoader:
    """Loads in the calling process. The options from `num_workers` on would change no batch, and do nothing."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is not None:
            if shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
                raise ValueError("a batch_sampler takes the place of batch_size, shuffle, sampler and last_batch")
        elif batch_size is None or (shuffle and sampler is not None):
            raise ValueError("pass a batch_size or a batch_sampler, and not both of shuffle and sampler")
        else:
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        dataset = self._dataset
        takes_rows_at_once = (
            type(dataset) is ArrayDataset
            and self._batchify_fn is default_batchify_fn
            and all(isinstance(field, (nd.NDArray, np.ndarray)) for field in dataset._data)
        )
        for indices in self._batch_sampler:
            if takes_rows_at_once:
                fields = [_as_array(field[list(indices)]) for field in dataset._data]
                yield fields if len(fields) > 1 else fields[0]
            else:
                yield self._batchify_fn([dataset[index] for index in indices])
