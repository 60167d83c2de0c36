"""The log of copies between host and device and of waits for the device. Real CuPy has no such log."""

import contextlib
import os
import sys
from typing import NamedTuple

_HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_logs = {}


class Entry(NamedTuple):
    kind: str  # "upload", "download" (which also waits) or "sync"
    nbytes: int
    cause: str
    line: str  # "path:number" of the nearest caller outside the stand-in


@contextlib.contextmanager
def traffic():
    """Yields a list that receives an Entry for each transfer or wait, on any thread, while the block runs."""
    log = []
    _logs[id(log)] = log
    try:
        yield log
    finally:
        del _logs[id(log)]


def record(kind, cause, nbytes=0):
    if _logs:
        frame = sys._getframe(1)
        while frame.f_back and (frame.f_code.co_filename.startswith(_HOME) or _is_errstate(frame)):
            frame = frame.f_back
        entry = Entry(kind, nbytes, cause, f"{frame.f_code.co_filename}:{frame.f_lineno}")
        for log in list(_logs.values()):
            log.append(entry)


def _is_errstate(frame):
    return frame.f_globals.get("__name__") == "numpy._core._ufunc_config"
