"""Python's multiprocessing, plus `spawn`. Tensors travel as copies, unless `share_memory_()` was called on them."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
import traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from typing import Any

_STRATEGIES = {"file_descriptor", "file_system"}
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return set(_STRATEGIES)


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Remembered, without effect: shared tensors always travel as descriptors."""
    global _strategy
    if new_strategy not in _STRATEGIES:
        raise ValueError(f"the sharing strategy must be one of {sorted(_STRATEGIES)}, not {new_strategy!r}")
    _strategy = new_strategy


class ProcessRaisedException(Exception):
    """A spawned function raised an exception."""


class ProcessExitedException(Exception):
    """A spawned process was killed, or exited with a status other than zero."""


def _call(function: Callable[..., Any], index: int, args: tuple[Any, ...], report: Any) -> None:
    try:
        function(index, *args)
    except Exception:
        report.send(traceback.format_exc())
        raise SystemExit(1) from None


class ProcessContext:
    def __init__(self, processes: list[Any], reports: list[Any]) -> None:
        self.processes, self._running = processes, dict(enumerate(reports))

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for a process to end. Returns whether all have. If one failed, stops the others and raises."""
        ends = {self.processes[index].sentinel: index for index in self._running}
        ends.update({report: index for index, report in self._running.items()})
        for index in {ends[ready] for ready in multiprocessing.connection.wait(list(ends), timeout if ends else 0)}:
            self._finish(index)
        return not self._running

    def _finish(self, index: int) -> None:
        with self._running.pop(index) as report:
            try:
                failure = report.recv() if report.poll() else None
            except EOFError:
                failure = None
        self.processes[index].join()
        if status := self.processes[index].exitcode:
            for process in self.processes:
                process.terminate()
                process.join()
            if failure is not None:
                raise ProcessRaisedException(f"Process {index} terminated with the following error:\n{failure}")
            raise ProcessExitedException(f"process {index} terminated with exit code {status}")


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` new processes."""
    context: Any = multiprocessing.get_context(start_method)
    processes, reports = [], []
    for index in range(nprocs):
        reader, writer = context.Pipe(duplex=False)
        with writer:
            processes.append(context.Process(target=_call, args=(fn, index, args, writer), daemon=daemon))
            processes[-1].start()
        reports.append(reader)
    running = ProcessContext(processes, reports)
    while join and not running.join():
        pass
    return None if join else running


start_processes = spawn
