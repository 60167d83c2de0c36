"""Each thread's recording and training flags, and the listeners on gradient buffers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback._core import user_site

if TYPE_CHECKING:
    from pullback._core.native import Site
    from pullback.mxnet.ndarray import NDArray


class Recording:
    """One entry into an outermost `record()`."""

    def __init__(self) -> None:
        self.site = user_site()


class _Flags(threading.local):
    recording: Recording | None = None
    enclosing: Recording | None = None  # stays set while paused
    training = False
    arrivals: list[Any] | None = None  # the variables that the backward pass in progress has reached
    freed_up_to = 0  # a backward pass may have freed the nodes up to this sequence number
    is_notifying = False


class GradientEvent(NamedTuple):
    kind: str
    buffer: NDArray
    grad_req: str
    recording: Recording | None
    site: Site


flags = _Flags()
gradient_listeners: list[Callable[[GradientEvent], object]] = []
step_listeners: list[Callable[[], object]] = []  # called after each step of a Trainer


def notify(kind: str, buffer: NDArray, grad_req: str, recording: Recording | None = None) -> None:
    if flags.is_notifying:
        return
    event, flags.is_notifying = GradientEvent(kind, buffer, grad_req, recording, user_site()), True
    try:
        for listener in list(gradient_listeners):
            listener(event)
    finally:
        flags.is_notifying = False


def note_reads(values: Iterable[Any]) -> None:
    """Report the gradient buffers among `values` as read."""
    if gradient_listeners:
        for value in values:
            if variables := getattr(value, "_buffer_of", None):
                notify("read", value, variables[-1].grad_req)
