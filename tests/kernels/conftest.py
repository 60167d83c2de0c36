import numpy as np
import pytest

from pullback import _kernels as kernels


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(autouse=True)
def restore_settings():
    instruction_set, threads = kernels.current_instruction_set(), kernels.get_num_threads()
    yield
    kernels.use_instruction_set(instruction_set)
    kernels.set_num_threads(threads)
