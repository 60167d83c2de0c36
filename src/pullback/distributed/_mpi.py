"""Loading and starting MPI, which is optional and can be started once in a process."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import importlib.util
import os
from typing import Any

from pullback._runner import ranks

_started_in: int | None = None


def is_installed() -> bool:
    try:
        return importlib.util.find_spec("mpi4py") is not None
    except ImportError:
        return False


@functools.cache
def library() -> Any:
    """The module `mpi4py.MPI`."""
    try:
        # Left to mpi4py, the import would wait for all ranks, and a forked child would finalize its parent's MPI.
        importlib.import_module("mpi4py").rc(initialize=False, finalize=False)
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the latter where mpi4py finds no MPI library
        raise ImportError(
            f"pullback.distributed runs on MPI, which did not load ({error}). Install it: pip install mpi4py mpich"
        ) from error


def _wait_for_every_rank_to_start(timeout: float) -> None:
    """MPI_Init holds the GIL, so only faulthandler can time it out. Its traceback shows this function's name."""
    if ranks.has_process_manager():
        faulthandler.dump_traceback_later(timeout, exit=True, file=2)
    try:
        library().Init_thread()
    finally:
        if ranks.has_process_manager():
            faulthandler.cancel_dump_traceback_later()


def start(timeout: float) -> None:
    global _started_in
    if not library().Is_initialized():
        _wait_for_every_rank_to_start(timeout)
    _started_in = os.getpid()


def is_forked() -> bool:
    return _started_in not in (None, os.getpid())


def is_running() -> bool:
    return _started_in == os.getpid() and not library().Is_finalized()


def free(communicator: Any) -> None:
    if is_running():
        communicator.Free()
