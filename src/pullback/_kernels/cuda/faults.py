"""Errors that only the data can show, such as an index out of range, found without waiting for the GPU.

A kernel that checks its data is given a slot on the GPU. It marks the slot and carries on within its own memory.
The slots are read whenever the host waits anyway, so no result leaves the GPU ahead of an error before it.
Until then `any_failed` is up, and indexed writes and optimizer steps do nothing, as if the program had stopped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy

from .. import checks

SLOTS = 4096


class Faults:
    """The checks of one GPU that have not been read. The caller holds that GPU's lock."""

    def __init__(self) -> None:
        self.slots = cupy.zeros((SLOTS, 2), cupy.int64)  # whether it failed, and the offending value
        self.any_failed = cupy.zeros((), cupy.int64)
        self.unread: list[tuple[checks.Explain, Callable[[], str]]] = []

    def new_slot(self, explain: checks.Explain) -> Any:
        if len(self.unread) == SLOTS:
            self.raise_first()
        self.unread.append((explain, checks.note_place()))
        return self.slots[len(self.unread) - 1]

    def raise_first(self) -> None:
        if not self.unread:
            return
        found = self.slots[: len(self.unread)].get()
        unread, self.unread = self.unread, []
        for failed in found[:, 0].nonzero()[0][:1]:
            self.slots.fill(0)
            self.any_failed.fill(0)
            explain, place = unread[failed]
            error = explain(int(found[failed, 1]))
            raise type(error)(f"{error}{place()}\nThe GPU runs behind the program, so this error comes late.")
