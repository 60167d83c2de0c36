"""The release of PyTorch whose API this is."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

_RELEASE = re.compile(r"\s*v?(\d+(?:\.\d+)*)[-._]?(a|b|rc|dev|post)?", re.IGNORECASE)


def _order(version: object) -> tuple[list[int], int] | None:
    """A key that sorts versions: the numbers without trailing zeros, then pre-release, release, post-release."""
    found = _RELEASE.match(".".join(map(str, version)) if isinstance(version, (tuple, list)) else str(version))
    if found is None:
        return None
    numbers = [int(part) for part in re.sub(r"(\.0+)+$", "", found[1]).split(".")]
    return numbers, {"": 0, "post": 1}.get((found[2] or "").lower(), -1)


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: object) -> bool:
        theirs = _order(other)
        return compare(str(self), other) if theirs is None else compare(_order(self), theirs)

    return method


class TorchVersion(str):
    """A string that compares as a version with strings, tuples and version objects: "2.13.0" is above "2.8"."""

    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))
    __hash__ = str.__hash__


__version__ = TorchVersion("2.13.0")
