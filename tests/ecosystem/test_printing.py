import pytest

import pullback as torch


def test_values_and_notes():
    x = torch.tensor([[1.0, -2.5], [float("nan"), 0.0]], dtype=torch.float64, requires_grad=True)
    assert repr(x * 2) == ("tensor([[ 2., -5.],\n        [nan,  0.]], dtype=torch.float64, grad_fn=<MulBackward0>)")
    assert repr(torch.tensor([1e-5, 1.0])) == "tensor([1.0000e-05, 1.0000e+00])"
    assert repr(torch.zeros(2, 0, dtype=torch.int64)) == "tensor([], size=(2, 0), dtype=torch.int64)"


def test_a_summary_reads_only_the_edges():
    assert repr(torch.ones(1).expand(10**12)) == "tensor([1., 1., 1.,  ..., 1., 1., 1.])"


def test_options():
    try:
        torch.set_printoptions(precision=2)
        assert repr(torch.tensor(0.126)) == "tensor(0.13)"
    finally:
        torch.set_printoptions(profile="default")
    with pytest.raises(ValueError, match="profile"):
        torch.set_printoptions(profile="long")


def test_format():
    assert f"{torch.tensor(0.5)} {torch.tensor(0.5):.2f} {torch.tensor([1])}" == "0.5 0.50 tensor([1])"
    with pytest.raises(TypeError):
        format(torch.ones(2), ".2f")
