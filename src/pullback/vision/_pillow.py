"""Pillow, which is an optional dependency."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def pillow(module: str = "Image") -> Any:
    try:
        return sys.modules.get(f"PIL.{module}") or importlib.import_module(f"PIL.{module}")
    except ImportError as error:
        raise ImportError("this part of pullback.vision needs Pillow: pip install pillow") from error


def is_picture(value: Any) -> bool:
    """Whether `value` is a PIL image."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))
