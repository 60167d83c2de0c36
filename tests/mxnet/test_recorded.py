"""Operators, layers and training loops give what MXNet 1.9.1 gave."""

import numpy as np
import pytest

import pullback.mxnet as mx

from .recorded import CASES, read


@pytest.mark.parametrize("name", CASES)
def test_matches_mxnet(name):
    mx.random.seed(0)
    for position, (ours, theirs) in enumerate(zip(CASES[name](mx), read()[name], strict=True)):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, strict=True, err_msg=f"result {position}")
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
