"""A small profiler of one thread's primitive ops.

The core reports an op when it ends, so an op's time runs from the end of the one before and includes the Python
between them. Ops that are composed of others appear as their parts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import time
from typing import Any, Self

from pullback import _absent
from pullback._core import Primitive, Tensor, thread_state
from pullback._core.observer import Observer

emit_nvtx = emit_itt = _absent.no_effect_within


def _microseconds() -> float:
    return time.perf_counter_ns() / 1000


@dataclasses.dataclass
class FunctionEvent:
    """An op, a `record_function` block, or the sum of `count` of them. Times are in microseconds."""

    key: str
    start: float
    cpu_time_total: float
    self_cpu_time_total: float
    input_shapes: list[list[int]]
    count: int = 1

    @property
    def name(self) -> str:
        return self.key

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count


class EventList(list[FunctionEvent]):
    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        totals: dict[tuple[str, str], FunctionEvent] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shape else []
            total = totals.setdefault((event.key, str(shapes)), FunctionEvent(event.key, event.start, 0, 0, shapes, 0))
            total.count += event.count
            total.cpu_time_total += event.cpu_time_total
            total.self_cpu_time_total += event.self_cpu_time_total
        return EventList(totals.values())

    def table(self, sort_by: str | None = None, row_limit: int = 100, **layout: Any) -> str:
        if sort_by not in (None, "count", "cpu_time", "cpu_time_total", "self_cpu_time_total"):
            raise ValueError(f"pullback's profiler measures calls and CPU time alone, so it cannot sort by {sort_by!r}")
        events = sorted(self, key=lambda event: -getattr(event, sort_by)) if sort_by else self
        lines = [f"{'Name':<32}{'Self CPU':>14}{'CPU total':>14}{'# of Calls':>12}"]
        for event in events[: row_limit if row_limit >= 0 else None]:
            times = f"{event.self_cpu_time_total / 1000:>12.3f}ms{event.cpu_time_total / 1000:>12.3f}ms"
            lines.append(f"{event.key:<32}{times}{event.count:>12}  {event.input_shapes or ''}".rstrip())
        return "\n".join([*lines, f"Self CPU time total: {self.self_cpu_time_total / 1000:.3f}ms"])

    __str__ = table


class profile(Observer):
    """Options for devices, memory and stacks are accepted, and add nothing to the report."""

    def __init__(self, enabled: bool = True, *, record_shapes: bool = False, **options: Any) -> None:
        self.enabled, self.record_shapes = enabled, record_shapes
        self.function_events = EventList()

    def __enter__(self) -> Self:
        self._last = _microseconds()
        return super().__enter__()

    def op(self, primitive: Primitive, args: tuple[Any, ...], result: Any) -> None:
        if self.enabled:
            spent = _microseconds() - self._last
            shapes = [list(each.shape) for each in args if isinstance(each, Tensor)] if self.record_shapes else []
            self.function_events.append(FunctionEvent(primitive.name, self._last, spent, spent, shapes))
        super().op(primitive, args, result)
        self._last = _microseconds()

    def events(self) -> EventList:
        return self.function_events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        return self.function_events.key_averages(group_by_input_shape)

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.function_events.table(*args, **kwargs)

    __str__ = table

    @property
    def self_cpu_time_total(self) -> float:
        return self.function_events.self_cpu_time_total

    def export_chrome_trace(self, path: str) -> None:
        spans = [
            {"name": event.key, "ph": "X", "ts": event.start, "dur": event.cpu_time_total, "pid": 0, "tid": 0}
            for event in self.function_events
        ]
        with open(path, "w") as file:
            json.dump({"traceEvents": spans}, file)


class record_function(contextlib.ContextDecorator):
    """Adds a named block to the report of the innermost open profile. Its own time belongs to its ops."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name
        self._starts: list[float] = []

    def __enter__(self) -> Self:
        self._starts.append(_microseconds())
        return self

    def __exit__(self, *exception: object) -> None:
        start, observer = self._starts.pop(), thread_state().observer
        while observer is not None and not isinstance(observer, profile):
            observer = observer.outer
        if observer is not None and observer.enabled:
            observer.function_events.append(FunctionEvent(self.name, start, _microseconds() - start, 0, []))
