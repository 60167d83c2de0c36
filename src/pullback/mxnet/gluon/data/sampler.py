"""Samplers: the order in which a dataset is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pullback.mxnet.base import choose


class Sampler:
    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class _Listed(Sampler):
    _indices: Sequence[int]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SequentialSampler(_Listed):
    def __init__(self, length: int, start: int = 0) -> None:
        self._indices = range(start, start + length)


class FilterSampler(_Listed):
    def __init__(self, fn: Callable[[Any], bool], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]


class RandomSampler(_Listed):
    """Shuffles with NumPy's global generator, so that `np.random.seed` gives the order that MXNet gives."""

    def __init__(self, length: int) -> None:
        self._indices = range(length)

    def __iter__(self) -> Iterator[int]:
        return iter(np.random.permutation(len(self)).tolist())


class BatchSampler(Sampler):
    """A short last batch is kept, discarded, or rolled over into the next epoch."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        choose("last_batch", last_batch, dict.fromkeys(("keep", "discard", "rollover")))
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive, but got {batch_size}")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._left_over: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self._left_over = self._left_over, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._left_over = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        count = (len(self._left_over) + len(self._sampler)) / self._batch_size
        return math.ceil(count) if self._last_batch == "keep" else math.floor(count)
