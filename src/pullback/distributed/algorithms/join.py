"""Training with a different number of batches on each rank."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any


class Join:
    """`model.join(...)` for each of several DistributedDataParallel models."""

    def __init__(
        self,
        joinables: Sequence[Any],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        divide_by_initial_world_size: bool = True,
    ) -> None:
        if not joinables or not all(hasattr(each, "no_sync") for each in joinables):
            raise ValueError("Join takes a list of DistributedDataParallel models")
        self._joinables, self._stack = joinables, contextlib.ExitStack()
        self._options = divide_by_initial_world_size, enable, throw_on_early_termination

    def __enter__(self) -> None:
        for model in self._joinables:
            self._stack.enter_context(model.join(*self._options))

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)
