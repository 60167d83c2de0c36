"""Helpers for writing layers, under the names that other packages import."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(values: Iterable[Any], n: int) -> tuple[Any, ...]:
    return tuple(value for value in reversed(list(values)) for _ in range(n))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strip `prefix` from the keys in place, as for a checkpoint saved from a DataParallel."""
    metadata = getattr(state_dict, "_metadata", {})
    for table in (state_dict, metadata):
        for key in [key for key in table if key.startswith(prefix)]:
            table[key.removeprefix(prefix)] = table.pop(key)
    if prefix.rstrip(".") in metadata:
        metadata[""] = metadata.pop(prefix.rstrip("."))
