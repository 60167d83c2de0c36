"""Whether linear algebra reads cuSOLVER's status. Each thread has its own setting."""

import contextlib
import threading


class _State(threading.local):
    linalg = "ignore"


state = _State()


@contextlib.contextmanager
def errstate(*, linalg):
    if linalg not in ("ignore", "raise"):
        raise NotImplementedError(linalg)
    before, state.linalg = state.linalg, linalg
    try:
        yield
    finally:
        state.linalg = before
