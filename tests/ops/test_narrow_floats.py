"""16-bit floats are computed in float32 and rounded once."""

import pytest

import pullback as torch

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@pytest.mark.parametrize(
    "op", [torch.sum, torch.mean, torch.var, torch.norm, lambda x: x @ x, lambda x: x.cumsum(0), lambda x: x.softmax(0)]
)
def test_long_sums_keep_their_small_terms(op, dtype):
    torch.manual_seed(0)
    x = torch.rand(5000).to(dtype)
    assert op(x).dtype is dtype
    assert torch.allclose(op(x).float(), op(x.float()), rtol=2 * torch.finfo(dtype).eps)


def test_selection_hides_a_nan(dtype):
    x = torch.tensor([-1.0, 4.0], dtype=dtype, requires_grad=True)
    x.sqrt()[1].backward()
    assert x.grad.tolist() == [0, 0.25]
