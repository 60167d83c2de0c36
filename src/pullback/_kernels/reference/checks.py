"""Checking the data that a reference is given."""

from collections.abc import Callable

from . import Array


def require(ok: Array, explain: Callable[[int], Exception], value: Array = None) -> None:
    if not ok:
        raise explain(0 if value is None else int(value))
