"""Moving arrays between the host and GPUs. Wherever a GPU is asked for, None stands for the host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .dispatch import gpu_of, guarded
from .reference import Array

if TYPE_CHECKING:
    from .cuda.device import Gpu


def moved(array: Array, target: Gpu | None) -> Array:
    """`array` if it is on `target`, and otherwise a copy there."""
    source = gpu_of(array)
    if source is target:
        return array
    if target is not None:
        return guarded(target.upload if source is None else target.fetch, (array,))
    assert source is not None
    return guarded(source.download, (array,))


def on_host(array: Array) -> Array:
    return moved(array, None)
