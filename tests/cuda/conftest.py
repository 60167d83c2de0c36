import pytest

import pullback as torch


@pytest.fixture
def two_gpus():
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")


@pytest.fixture
def traffic():
    """A context manager that lists the copies between host and GPU, and the waits."""
    import cupy

    if not hasattr(cupy, "traffic"):
        pytest.skip("only the stand-in keeps a log")
    return cupy.traffic
