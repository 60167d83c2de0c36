"""Operations in flight, and waiting for them.

An operation is a generator that posts non-blocking MPI calls and yields their requests. MPI moves data only while it
is being called, so whoever waits advances every operation, and a thread does so while nobody waits. The generators
therefore touch NumPy arrays only. Results reach tensors in `deliver`, on the thread that waits.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from pullback._core import errors, user_site
from pullback.distributed import _mpi
from pullback.distributed._errors import ADVICE, DistBackendError
from pullback.distributed._stalls import Need, Watchman

T = TypeVar("T")
Steps = Generator[list[Any], None, T]

TICK = 1e-3  # seconds between looks, for the thread and for a rank that has stopped spinning
_SPIN_FOR_RANKS = 2e-3
_SPIN_FOR_DATA = 0.1  # longer, since this rank's own polling moves the data
_PATIENCE = 0.5  # before a wait is reported, and again before it is given up as hopeless


class Operation:
    """Runs once those before it in `queue` have ended, since MPI matches collectives by their order."""

    def __init__(self, name: str, queue: deque[Operation], timeout: float, need: Need | None = None) -> None:
        self.name, self.queue, self.timeout, self.need = name, queue, timeout, need
        self.site = user_site()
        self.done = False
        self.may_lapse = False  # if it needs a rank that has exited, it ends with an empty list
        self.result: Any = None
        self.error: BaseException | None = None
        self._requests: list[Any] = []

    def start(self, steps: Steps[Any], deliver: Callable[[Any], Any] | None = None) -> Operation:
        self._steps, self._deliver = steps, deliver
        with progress.lock:
            self._previous = self.queue[-1] if self.queue else None
            self.queue.append(self)
            progress.add(self)
        return self

    def advance(self) -> bool:
        """Returns whether a step was taken."""
        if self._previous is not None and not self._previous.done:
            return False
        self._previous, moved = None, False
        if self.may_lapse and progress.watchman.first_lost(self.need) is not None:
            if self._requests:
                progress.abandoned.append(self)
            self.result, self.done = [], True
            return True
        try:
            while _mpi.library().Request.Testall(self._requests):
                moved = True
                self._requests = next(self._steps)
        except StopIteration as stop:
            self.result, self.done = stop.value, True
        except BaseException as error:
            self.error, self.done = error, True
            progress.unheard[self] = None
            if not isinstance(error, Exception):
                raise
        return moved

    def wait(self, timeout: float | None = None) -> Any:
        if not self.done:
            progress.wait(self, self.timeout if timeout is None else timeout)
        with progress.lock:
            while self.queue and self.queue[0].done:
                self.queue.popleft()._hand_over()
            progress.unheard.pop(self, None)
        if isinstance(self.error, DistBackendError):
            raise self.error.with_traceback(None)  # the frames of a generator say nothing about the cause
        if self.error is not None:
            raise self.error
        return self.result

    def _hand_over(self) -> None:
        deliver, self._deliver = self._deliver, None
        if deliver is not None and self.error is None:
            try:
                self.result = deliver(self.result)
            except Exception as error:
                self.error = error
                progress.unheard[self] = None

    def doing(self) -> str:
        return errors.place(f"rank {progress.watchman.rank} waits in {self.name}", self.site)


class _Progress:
    watchman: Watchman

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pending: list[Operation] = []
        self.unheard: dict[Operation, None] = {}  # those that failed, until someone waits for them
        self.abandoned: list[Operation] = []  # MPI cannot cancel a collective, so its buffers must stay
        self._has_work = threading.Event()
        self._thread: threading.Thread | None = None
        self._last_look = self._last_listen = 0.0

    def add(self, operation: Operation) -> None:
        self.pending.append(operation)
        self.advance()

    def advance(self) -> bool:
        with self.lock:
            moved = False
            for operation in self.pending:
                moved |= not operation.done and operation.advance()
            if moved:
                self.pending = [operation for operation in self.pending if not operation.done]
            self._last_look = time.monotonic()
            return moved

    def keep_going(self) -> None:
        """The caller is about to compute, with operations in flight."""
        if self._thread is None and _mpi.library().Query_thread() == _mpi.library().THREAD_MULTIPLE:
            self._thread = threading.Thread(target=self._in_background, name="pullback.distributed", daemon=True)
            self._thread.start()
        if self.pending:
            self._has_work.set()

    def _in_background(self) -> None:
        while self._has_work.wait():
            time.sleep(TICK)
            with self.lock:
                if not self.pending or not _mpi.is_running():
                    self._has_work.clear()
                elif time.monotonic() - self._last_look > TICK / 2:
                    self.advance()

    def listen(self) -> None:
        with self.lock:
            self.watchman.listen()
        self._last_listen = time.monotonic()

    def wait(self, operation: Operation, timeout: float) -> None:
        try:
            self._poll(operation, timeout)
        finally:
            with self.lock:
                self.watchman.take_back()

    def _poll(self, operation: Operation, timeout: float) -> None:
        """MPI's own waits spin, which starves the working ranks where there are more ranks than cores."""
        began = moved_at = time.monotonic()
        hopeless_since, has_told = math.inf, False
        while not operation.done:
            moved, now = self.advance(), time.monotonic()
            if moved or operation.done:
                moved_at = now
            elif now - began > timeout:
                raise DistBackendError(f"Timed out after {timeout:g} s.{operation.doing()}")
            elif now - moved_at < (_SPIN_FOR_DATA if operation.need is None else _SPIN_FOR_RANKS):
                os.sched_yield()
            else:
                time.sleep(min(TICK, (now - moved_at) / 16))
            if now - self._last_listen < _PATIENCE / 10:
                continue
            self.listen()
            with self.lock:
                if operation.done or operation.need is None or now - began < _PATIENCE:
                    continue
                if not has_told:
                    self.watchman.tell(operation.need, operation.doing())
                has_told, reason = True, self.watchman.why_hopeless(operation.need, operation.doing())
            hopeless_since = math.inf if reason is None else min(hopeless_since, now)
            if now - hopeless_since > _PATIENCE:
                raise DistBackendError(f"{reason}{ADVICE}")


progress = _Progress()
os.register_at_fork(after_in_child=lambda: setattr(progress, "lock", threading.RLock()))  # the thread may have held it
