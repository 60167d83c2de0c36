"""Watching every op and write of one thread, for checkpointing and for diagnosis."""

from __future__ import annotations

from typing import Any, Self

from pullback._core.native import Primitive, Tensor, thread_state


class Observer:
    """A context manager. Subclasses extend the events they want; `super()` passes each to the enclosing observer."""

    outer: Observer | None = None

    def __enter__(self) -> Self:
        state = thread_state()
        self.outer, state.observer = state.observer, self
        return self

    def __exit__(self, *exception: object) -> None:
        thread_state().observer, self.outer = self.outer, None

    def op(self, primitive: Primitive, args: tuple[Any, ...], result: Any) -> None:
        """An op has run. For a copy into `args[0]`, it is about to."""
        if self.outer is not None:
            self.outer.op(primitive, args, result)

    def write(self, target: Tensor) -> None:
        """The memory of `target` is about to change."""
        if self.outer is not None:
            self.outer.write(target)

    def rebind(self, target: Tensor) -> None:
        """`target.data` is about to be replaced."""
        if self.outer is not None:
            self.outer.rebind(target)

    def accumulate(self, target: Tensor, gradient: Tensor) -> None:
        """`gradient` is about to be added to `target.grad`."""
        if self.outer is not None:
            self.outer.accumulate(target, gradient)

    def draw(self, generator: Any) -> None:
        """Random numbers are about to be drawn from `generator`."""
        if self.outer is not None:
            self.outer.draw(generator)
