"""Mixed precision, switched off. Asked for on the CPU it is refused; on another device it warns."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from pullback import _absent
from pullback._core import dtypes, errors
from pullback._ops import devices

is_autocast_enabled = is_autocast_cpu_enabled = is_autocast_available = _absent.never
custom_fwd = custom_bwd = _absent.unchanged


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    return dtypes.bfloat16 if devices.device(device_type).type == "cpu" else dtypes.float16


def get_autocast_cpu_dtype() -> dtypes.dtype:
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    return get_autocast_dtype("cuda")


def _switch_off(what: str, device_type: str) -> None:
    if device_type == "cpu":
        raise NotImplementedError(
            f"pullback has no {what} on the CPU, and leaving it out would change the results. Pass enabled=False."
        )
    errors.warn(f"{what} is disabled: pullback has no mixed precision, so ops on '{device_type}' keep their dtypes")


class autocast(contextlib.ContextDecorator):
    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast(): device_type must be a str, not {type(device_type).__name__}")
        self.device = devices.device(device_type).type
        if enabled and dtype not in (dtypes.float32, dtypes.float64):  # PyTorch casts to neither
            _switch_off("autocast", self.device)

    def __enter__(self) -> autocast:
        return self

    def __exit__(self, *exception: object) -> None:
        """Nothing was switched on."""


class GradScaler:
    """A disabled scaler: losses keep their scale, and `step` is the optimizer's."""

    def __init__(
        self,
        device: Any = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled:
            _switch_off("GradScaler", devices.device(device).type)

    unscale_ = update = load_state_dict = _absent.no_effect
    is_enabled = _absent.never

    def scale(self, outputs: Any) -> Any:
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def get_scale(self) -> float:
        return 1.0

    def state_dict(self) -> dict[str, Any]:
        return {}
