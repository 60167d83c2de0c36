"""Packages whose submodules load on first use."""

from __future__ import annotations

import importlib
from types import ModuleType


def submodule(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`: the submodule `name`, or an AttributeError that says what is missing."""
    if not name.startswith("__") and name.isidentifier():
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
    alias = package.replace("pullback", "torch", 1)
    raise AttributeError(f"module '{package}' has no attribute '{name}': pullback does not provide {alias}.{name}")
