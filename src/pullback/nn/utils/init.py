"""Building a module whose weights are about to be overwritten."""

from __future__ import annotations

from typing import Any

from pullback.nn.utils.weight_norm import M


def skip_init(module_cls: type[M], *args: Any, **kwargs: Any) -> M:
    """A module whose initial values are unspecified. They are zeros."""
    return module_cls(*args, **kwargs).to_empty(device=kwargs.get("device", "cpu"))
