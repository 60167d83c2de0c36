"""What the user calls a tensor."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pullback._core import Tensor
from pullback.explain.places import user_frames
from pullback.nn import Module

Names = dict[int, str]  # by the id of a tensor


def _within(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    kind = type(value)  # isinstance would ask a lazy proxy for its class
    if issubclass(kind, Tensor):
        yield name, value
    elif issubclass(kind, Module) and "_modules" in vars(value):
        yield from Module.named_parameters(value, name)
    elif kind in (list, tuple, dict) and len(value) <= 256:
        for key, item in list(value.items() if kind is dict else enumerate(value)):
            if issubclass(type(item), (Tensor, Module)):
                yield from _within(f"{name}[{key!r}]", item)


def given(named: Module | Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, value in named.items() if isinstance(named, Mapping) else [("", named)]:
        yield from _within(str(name), value)


def in_scope(with_locals: bool) -> Names:
    """Names from the variables of the user's frames. Reading locals prolongs their lives, so detectors do not."""
    names: Names = {}
    scopes = [frame.f_locals if with_locals else frame.f_globals for frame in user_frames()]
    for scope in {id(each): each for each in scopes}.values():
        found: Names = {}
        variables = [(name, value) for name, value in list(scope.items()) if not str(name).startswith(("_", "@"))]
        # A model's name for a parameter beats a variable that happens to hold it, such as a loop's.
        for name, value in sorted(variables, key=lambda item: not issubclass(type(item[1]), Module)):
            for path, tensor in _within(name, value):
                found.setdefault(id(tensor), path)
        names = found | names
    return names


def layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def without_indices(name: str) -> str:
    """`blocks.3.up` as `blocks.*.up`."""
    return re.sub(r"(?<![^.\[])\d+(?![^.\]])", "*", name)
