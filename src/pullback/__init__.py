"""pullback: automatic differentiation with PyTorch's API."""

import importlib
from math import e, inf, nan, pi
from typing import Any

from pullback import _ops
from pullback._core import Size, Tensor
from pullback._core.dtypes import (
    bfloat16,
    bool,
    can_cast,
    complex64,
    complex128,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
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
from pullback._ops import deferred as _deferred
from pullback._ops.export import PUBLIC as _PUBLIC

globals().update(_PUBLIC)
half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
cfloat, cdouble = complex64, complex128
newaxis = None

# Submodules, and these names from them, load on first use to keep the import quick.
_ELSEWHERE = {
    "vmap": "func",
    "save": "serialization",
    "load": "serialization",
    "install": "_runner.aliases",
    "__version__": "version",
}


def __getattr__(name: str) -> Any:
    if _deferred.load_function(name):
        globals()[name] = _PUBLIC[name]
        return _PUBLIC[name]
    if name in _ELSEWHERE:
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_ELSEWHERE[name]}"), name)
        return globals()[name]
    if not name.startswith("__") and name.isidentifier():
        try:
            return importlib.import_module(f"{__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise AttributeError(f"module 'pullback' has no attribute '{name}': pullback does not provide torch.{name}")
