"""GPUs, through CuPy, which is imported on first use. See docs/cuda.md."""

from __future__ import annotations

import functools
import os
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .device import Gpu

in_use: dict[int, Gpu] = {}  # by index
_starting = threading.Lock()
_first_user: int | None = None  # the process that started CUDA


@functools.cache
def _survey() -> tuple[int, str]:
    """How many GPUs there are, and if none, why."""
    try:
        import cupy
    except ImportError as error:
        return 0, f"CuPy cannot be imported ({error}). Install it with `pip install 'cupy-cuda13x[ctk]'`, or cuda12x"
    if int(cupy.__version__.partition(".")[0]) < 14:
        return 0, f"CuPy 14 or later is needed, but {cupy.__version__} is installed"
    try:
        return cupy.cuda.runtime.getDeviceCount(), "CuPy finds no GPU"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return 0, f"CuPy finds no GPU ({error})"


def device_count() -> int:
    return _survey()[0]


def require_gpus() -> None:
    count, reason = _survey()
    if not count:
        raise RuntimeError(f"pullback has no 'cuda' device here: {reason}.")
    if _first_user not in (None, os.getpid()):
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. Keep a DataLoader's samples on the CPU, or start "
            "processes with the 'spawn' method."
        )


def current_index() -> int:
    """The GPU that plain "cuda" means in this thread."""
    require_gpus()
    import cupy

    return cupy.cuda.runtime.getDevice()


def make_current(index: int) -> None:
    import cupy

    cupy.cuda.runtime.setDevice(index)


def wait_for_all() -> None:
    for each in list(in_use.values()):
        each.wait()


def gpu(index: int | None = None) -> Gpu:
    global _first_user
    index = current_index() if index is None else index
    if index not in in_use:
        require_gpus()
        if not 0 <= index < device_count():
            raise RuntimeError(f"invalid device ordinal: there is no cuda:{index} among {device_count()} GPUs")
        from .device import Gpu

        with _starting:
            if index not in in_use:
                in_use[index], _first_user = Gpu(index), os.getpid()
    return in_use[index]


os.register_at_fork(after_in_child=in_use.clear)  # CUDA does not survive a fork, so `gpu` must refuse there
