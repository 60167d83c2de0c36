"""Streams and events. All of a GPU's work runs in the order of the program, which any use of streams allows."""

from __future__ import annotations

import contextlib
from typing import Any

from pullback import _absent
from pullback._ops import devices
from pullback.cuda import _devices


class Stream:
    """Stands for the one queue of a GPU, so there is never another to wait for."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self._gpu, self.priority = _devices.named(device), priority
        self.device = devices.of(self._gpu)

    wait_stream = wait_event = _absent.no_effect

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._gpu is self._gpu

    def __hash__(self) -> int:
        return hash(self._gpu)

    @property
    def cuda_stream(self) -> int:
        with self._gpu:
            return self._gpu.xp.cuda.get_current_stream().ptr

    def query(self) -> bool:
        return self.record_event().query()

    def synchronize(self) -> None:
        self._gpu.wait()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("pullback cannot share an event between processes")
        self._gpu, self._is_timed = _devices.named(None), enable_timing
        self._event: Any = None

    wait = _absent.no_effect

    def record(self, stream: Stream | None = None) -> None:
        self._gpu = _devices.named(None) if stream is None else stream._gpu
        with self._gpu:
            self._event = self._gpu.xp.cuda.Event(disable_timing=not self._is_timed)
            self._event.record()

    def query(self) -> bool:
        return self._event is None or self._event.done

    def synchronize(self) -> None:
        if self._event is not None:
            self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if not all(each._is_timed and each._event is not None for each in (self, end_event)):
            raise ValueError("Both events must be created with enable_timing=True, and recorded")
        self.synchronize()
        end_event.synchronize()
        return self._gpu.xp.cuda.get_elapsed_time(self._event, end_event._event)


def current_stream(device: Any = None) -> Stream:
    return Stream(device)


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[None]:
    return _devices.device(None if stream is None else stream.device)


def set_stream(stream: Stream | None) -> None:
    _devices.set_device(None if stream is None else stream.device)


default_stream, StreamContext = current_stream, stream
