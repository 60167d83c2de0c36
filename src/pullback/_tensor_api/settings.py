"""Process-wide flags that scripts set. Only the precision of products changes what pullback computes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pullback._core import errors
from pullback._kernels.cuda import flags as gpu_flags
from pullback._ops import devices
from pullback._ops.export import function

_flags: dict[str, Any] = {"deterministic": False, "warn_only": False, "precision": "highest", "interop_threads": 1}


@function()
def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Remember `mode` and `warn_only` for programs that ask. They change no computation here."""
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms(): mode must be a bool, not {type(mode).__name__}")
    _flags.update(deterministic=mode, warn_only=warn_only)


@function()
def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` last given to `use_deterministic_algorithms`, at first False."""
    return _flags["deterministic"]


@function()
def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` last given to `use_deterministic_algorithms`, at first False."""
    return _flags["warn_only"]


_DEBUG_MODES = ("default", "warn", "error")


@function()
def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """Set both flags of `use_deterministic_algorithms`: 0 or "default", 1 or "warn", 2 or "error"."""
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(f"debug_mode must be 0, 1, 2 or one of {', '.join(_DEBUG_MODES)}, not {debug_mode!r}")
    use_deterministic_algorithms(debug_mode not in (0, "default"), warn_only=debug_mode in (1, "warn"))


@function()
def get_deterministic_debug_mode() -> int:
    """The flags of `use_deterministic_algorithms` as a number: 0 if off, 1 with `warn_only`, or 2."""
    return (1 if _flags["warn_only"] else 2) if _flags["deterministic"] else 0


@function()
def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", a GPU multiplies float32 matrices as TF32. The CPU keeps every digit."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"matmul precision must be 'highest', 'high' or 'medium', not {precision!r}")
    _flags["precision"] = precision
    gpu_flags.set_precision("matmul", "ieee" if precision == "highest" else "tf32")


@function()
def get_float32_matmul_precision() -> str:
    """Gives "highest" while a GPU multiplies float32 matrices with every digit, or else "high" or "medium"."""
    if not gpu_flags.current.matmul_tf32:
        return "highest"
    return "medium" if _flags["precision"] == "medium" else "high"


@function()
def set_num_interop_threads(count: int) -> None:
    """Remember `count` for programs that ask. Only `set_num_threads` changes how ops run here."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads expects a positive integer, not {count}")
    _flags["interop_threads"] = count


@function()
def get_num_interop_threads() -> int:
    """The count last given to `set_num_interop_threads`, at first 1."""
    return _flags["interop_threads"]


@function()
def set_flush_denormal(mode: bool) -> bool:
    """Changes nothing and returns False, which means that the mode cannot be set."""
    return False


@function()
def set_warn_always(b: bool, /) -> None:
    """With True, the warnings that come only once in a process come at each call."""
    if not isinstance(b, bool):
        raise TypeError(f"set_warn_always() takes a bool, not {type(b).__name__}")
    errors.warns_always = b
    if b:
        errors.given_once.clear()


@function()
def is_warn_always_enabled() -> bool:
    """The value last given to `set_warn_always`, at first False."""
    return errors.warns_always


@function()
def get_device_module(device: Any = None) -> ModuleType:
    """`torch.cpu` or `torch.cuda`, whichever serves `device`. The default is the CPU."""
    return importlib.import_module(f"pullback.{devices.device('cpu' if device is None else device).type}")


@function()
def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@function()
def _check(cond: bool, message: Callable[[], str] | None = None) -> None:
    if not cond:
        raise RuntimeError("Expected cond to be True, but got False" if message is None else message())
