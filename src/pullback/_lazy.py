"""Keeping imports quick, mostly by loading the submodules of a package on first use."""

import contextlib
import functools
import gc
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType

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
