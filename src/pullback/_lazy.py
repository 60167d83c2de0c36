"""Keeping imports quick, mostly by loading the submodules of a package on first use."""

import contextlib
import functools
import gc
import importlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pullback import _missing


def submodule(package: str, name: str) -> ModuleType:
    """The submodule `name`, or an error that says what is missing."""
    if name.isidentifier() and (name == "__config__" or not name.startswith("__")):
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
    raise _missing.attribute(package, name)


def submodules(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for `package`."""
    return functools.partial(submodule, package)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For imports that make thousands of lasting objects, which the cycle collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # which leaves the objects in the oldest generation, without a scan
        if was_enabled:
            gc.enable()


class _LoadedModules:
    """Finds a module of ours that has run but has left `sys.modules`, so that its ops are not defined twice.

    `mock.patch.dict(sys.modules)` drops whatever was first used within it. The module's package still holds it.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in sys.modules or not name.startswith("pullback."):
            return None
        package, _, child = name.rpartition(".")
        module = getattr(sys.modules.get(package), "__dict__", {}).get(child)
        if type(module) is not ModuleType or module.__name__ != name:
            return None
        return ModuleSpec(name, self, loader_state=(module, module.__spec__))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        return spec.loader_state[0]

    def exec_module(self, module: Any) -> None:
        module.__spec__ = module.__spec__.loader_state[1]


sys.meta_path.insert(0, _LoadedModules())
