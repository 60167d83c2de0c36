"""The handle that registering a hook returns."""

from pullback._core.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
