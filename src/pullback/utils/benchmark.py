"""`timeit`, with a warm-up and a chosen number of threads."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
import textwrap
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import pullback
from pullback._kernels import cuda


def timer() -> float:
    """The time in seconds, once the GPUs have done what they were asked."""
    cuda.wait_for_all()
    return timeit.default_timer()


@dataclasses.dataclass(repr=False)
class Measurement:
    """`raw_times` has the seconds of each block of `number_per_run` runs."""

    number_per_run: int
    raw_times: list[float]
    title: str
    num_threads: int

    @property
    def times(self) -> list[float]:
        return [each / self.number_per_run for each in self.raw_times]

    @property
    def mean(self) -> float:
        return statistics.mean(self.times)

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    def __repr__(self) -> str:
        counts = f"{len(self.raw_times)} x {self.number_per_run} runs, num_threads={self.num_threads}"
        return f"{self.title}\n  {self.median * 1e6:.2f} us ({counts})"


class Timer:
    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        *,
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
    ) -> None:
        stmt, setup = textwrap.dedent(stmt).strip(), textwrap.dedent(setup).strip()
        self._timer = timeit.Timer(stmt, setup, timer, {"torch": pullback, **(globals or {})})
        self._title = ": ".join(filter(None, (label or stmt, sub_label, description, env)))
        self._num_threads = num_threads

    @contextlib.contextmanager
    def _threads(self) -> Iterator[None]:
        before = pullback.get_num_threads()
        pullback.set_num_threads(self._num_threads)
        try:
            yield
        finally:
            pullback.set_num_threads(before)

    def timeit(self, number: int = 1_000_000) -> Measurement:
        with self._threads():
            self._timer.timeit(max(number // 100, 2))
            return Measurement(number, [self._timer.timeit(number)], self._title, self._num_threads)

    def blocked_autorange(self, *, min_run_time: float = 0.2) -> Measurement:
        """Time blocks of runs until they add up to `min_run_time` seconds."""
        with self._threads():
            number = 1
            while self._timer.timeit(number) < min_run_time / 100:
                number *= 10
            times = [self._timer.timeit(number)]
            while sum(times) < min_run_time:
                times.append(self._timer.timeit(number))
            return Measurement(number, times, self._title, self._num_threads)
