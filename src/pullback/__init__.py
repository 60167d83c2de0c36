"""pullback: automatic differentiation with PyTorch's API. Ops arrive here by way of Note [Publication]."""

import sys as _sys
from math import e, inf, nan, pi
from types import ModuleType as _ModuleType
from typing import Any as _Any

import numpy as _numpy  # first, since it loads a third more slowly from the bottom of our own chain of imports

from pullback import _lazy

with _lazy.collector_paused():
    from pullback import _tensor_api

from pullback._core import Size, Tensor
from pullback._core.dtypes import can_cast, dtype, get_default_dtype, promote_types, set_default_dtype
from pullback._core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from pullback._kernels import (
    OutOfMemoryError,
    empty_cache,
    get_num_threads,
    max_memory_allocated,
    memory_allocated,
    set_num_threads,
)
from pullback._kernels import reset_peak_memory as reset_peak_memory_stats
from pullback._tensor_api import publication as _publication

__path__.append(f"{__path__[0]}/_compat")
newaxis = None


# The names above hide the builtins of the same spelling, such as `any`, `int` and `max`, from the code below.
def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return [each for each in __dir__() if each[0] != "_" and not isinstance(globals().get(each), _ModuleType)]
    if name in _publication.DEFERRED_FUNCTIONS:
        return _publication.load_function(name)
    if name == "torch":
        return _sys.modules["pullback"]
    return _lazy.submodule("pullback", name)  # `install` changes `__name__`


def __dir__() -> list[str]:
    return sorted({*globals(), *_publication.DEFERRED_FUNCTIONS})
