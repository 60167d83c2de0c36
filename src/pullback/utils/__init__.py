"""Utilities. Each submodule loads on first use."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if not name.startswith("__") and name.isidentifier():
        try:
            return importlib.import_module(f"{__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise AttributeError(f"module '{__name__}' has no attribute '{name}': pullback does not provide torch.utils.{name}")
