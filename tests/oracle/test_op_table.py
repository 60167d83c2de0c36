"""The op table against real PyTorch: values, dtypes and gradients."""

import op_checks
import pytest

pytestmark = pytest.mark.oracle


@pytest.mark.parametrize("case", [case for case in op_checks.all_samples() if case.like_pytorch], ids=lambda c: c.name)
def test_sample_agrees_with_pytorch(case):
    import torch

    for order in (0, 1):
        ours = op_checks.derivative(case, op_checks.leaves(case.arrays()), order)
        theirs = op_checks.derivative(case, op_checks.leaves(case.arrays(), library=torch), order, library=torch)
        assert [str(each.dtype) for each in ours] == [str(each.dtype) for each in theirs]
        op_checks.assert_close(list(map(op_checks.values, ours)), list(map(op_checks.values, theirs)), 1e-9)
