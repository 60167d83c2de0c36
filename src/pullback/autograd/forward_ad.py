"""Forward mode with dual tensors. Levels may be nested."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from pullback._core import Tensor
from pullback._ops import forward_mode

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]

_entered: list[tuple[int, contextlib.ExitStack]] = []
# A dual holds a copy of its tangent. By that copy: the tensor that was given, and the versions of both at the time.
_given: dict[Tensor, tuple[Tensor, int, int]] = {}


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def enter_dual_level() -> int:
    scope = contextlib.ExitStack()
    _entered.append((scope.enter_context(forward_mode.new_level()), scope))
    return len(_entered) - 1


def exit_dual_level(*, level: int | None = None) -> None:
    if not _entered or level not in (None, len(_entered) - 1):
        raise RuntimeError("only the forward AD level that was entered last can be exited")
    _entered.pop()[1].close()


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    level = enter_dual_level()
    try:
        yield level
    finally:
        exit_dual_level(level=level)


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    if not _entered:
        raise RuntimeError("Trying to create a dual Tensor for forward AD but no level exists; use dual_level().")
    number, scope = _entered[-1 if level is None else level]
    dual = forward_mode.dual(tensor, tangent, number)
    if tangent.dtype is tensor.dtype and tangent.stride() == tensor.stride() and not tangent.is_inference():
        copy = (dual._tangents or {})[number]
        _given[copy] = tangent, tangent._version, copy._version
        scope.callback(_given.pop, copy)
    return dual


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    if not _entered:
        return UnpackedDualTensor(tensor, None)
    number = _entered[-1 if level is None else level][0]
    primal, tangent = forward_mode.split(tensor, number)
    if (copy := forward_mode.tangent_at(tensor, number)) is not None and copy in _given:
        given, *versions = _given[copy]
        if versions == [given._version, copy._version]:  # PyTorch gives back the very tensor, and programs check that
            tangent = given
    return UnpackedDualTensor(primal, tangent)
