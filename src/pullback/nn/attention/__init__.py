"""Choosing an attention kernel. There is one, which takes every case, so the choice has no effect."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Sequence


class SDPBackend(enum.Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False
) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
