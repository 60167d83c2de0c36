"""Grouping lists of tensors for the `_foreach_` functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pullback._core import Tensor


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Tensor | None]], with_indices: bool = False
) -> dict[tuple[Any, Any], tuple[list[list[Tensor | None]], list[int]]]:
    """Split parallel lists by the device and dtype in the first. An empty list stays empty in each group."""
    leaders = tensorlistlist[0]
    if any(len(tensors) not in (0, len(leaders)) for tensors in tensorlistlist):
        raise RuntimeError(f"the lists must be equally long, or empty, but have {list(map(len, tensorlistlist))} items")
    positions: dict[tuple[Any, Any], list[int]] = {}
    for index, leader in enumerate(leaders):
        if leader is None:
            raise RuntimeError(f"the first list must hold tensors alone, but item {index} is None")
        positions.setdefault((leader.device, leader.dtype), []).append(index)
    return {
        key: (
            [[tensors[index] for index in indices] if tensors else [] for tensors in tensorlistlist],
            indices if with_indices else [],
        )
        for key, indices in positions.items()
    }


def _has_foreach_support(tensors: Sequence[Tensor | None], device: Any) -> bool:
    return all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors)


def _device_has_foreach_support(device: Any) -> bool:
    return device.type == "cpu"
