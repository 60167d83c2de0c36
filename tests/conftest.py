import pytest

import pullback as torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
