"""Hand-written CUDA for the common kernels, by name."""

from collections.abc import Callable
from typing import Any

FUSED: dict[str, Callable[..., Any]] = {}
