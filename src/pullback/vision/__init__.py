"""Image datasets, transforms and models with torchvision's API. See docs/data.md.

Submodules load on first use, so those that need no Pillow work without it.
"""

import importlib
from types import ModuleType

__version__ = "0.28.0"  # the torchvision that goes with the PyTorch whose API pullback has
__all__ = ["datasets", "io", "models", "transforms", "utils"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}': pullback does not provide torchvision.{name}")
