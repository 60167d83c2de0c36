"""Autocast and GradScaler on the CPU. tests/cuda has the tests of the state and the cache, which both devices share."""

import math

import numpy as np
import pytest
from autocast_calls import CALLS, dtype_of
from replay_modes import twins

import pullback as torch
from pullback import nn
from pullback.nn import functional as F
from pullback.utils.checkpoint import checkpoint

pytestmark = pytest.mark.host


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    yield
    assert not torch.is_autocast_enabled("cpu")


def test_each_call_has_pytorchs_dtype():
    assert {call: dtype_of(torch, call) for call in CALLS} == CALLS


@pytest.mark.parametrize("lower", [torch.bfloat16, torch.float16], ids=str)
def test_a_product_is_that_of_the_rounded_operands(lower):
    w, x = torch.randn(5, 4, requires_grad=True), torch.randn(3, 5)
    with torch.cpu.amp.autocast(dtype=lower):
        result = x @ w
    assert torch.equal(result, x.to(lower) @ w.to(lower))
    result.sum().backward()
    assert torch.equal(w.grad, x.to(lower).sum(0).float()[:, None].expand(5, 4))


def test_another_dtype_warns_and_stays_off():
    with pytest.warns(UserWarning, match="bfloat16 or float16"), torch.autocast("cpu", torch.float32):
        assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("through", ["optimizer", "numpy"])
def test_an_updated_weight_is_cast_anew_and_backward_sees_the_old_one(through):
    w, x = torch.ones(2, 2, requires_grad=True), torch.ones(1, 2, requires_grad=True)
    w.grad = torch.ones(2, 2)
    alias = w.detach().numpy() if through == "numpy" else None
    with torch.autocast("cpu"):
        before = x @ w
        torch.optim.SGD([w], 2.0).step() if alias is None else alias.fill(-1)
        assert (x @ w).tolist() == [[-2, -2]]
    assert torch.autograd.grad(before.sum(), x)[0].tolist() == [[2, 2]]


def test_what_selection_cuts_off_gives_zero():
    w, x = torch.ones(2, 2, requires_grad=True), torch.tensor([[1.0, 2.0], [math.nan, 1.0]])
    with torch.autocast("cpu"):
        loss = (x @ w).exp().log()[0].sum() + (x @ w)[0].sum()
    loss.backward()
    torch.testing.assert_close(w.grad, torch.tensor([[2.0, 2], [4, 4]]), rtol=2e-2, atol=0)


def test_higher_orders_and_transforms_follow_float32():
    w, xs = torch.rand(3, 3, requires_grad=True), torch.rand(4, 3)

    def loss(w, x):
        return F.linear(F.linear(x, w).tanh(), w).float().logsumexp(-1).sum()

    def results():
        (first,) = torch.autograd.grad(loss(w, xs), w, create_graph=True)
        assert torch.equal(first, torch.autograd.grad(loss(w, xs), w)[0])
        return (
            *torch.autograd.grad(first.square().sum(), w),
            torch.vmap(torch.func.grad(loss), (None, 0))(w, xs),
            torch.func.jvp(lambda w: loss(w, xs), (w,), (torch.ones_like(w),))[1],
        )

    with torch.autocast("cpu"):
        mixed = results()
    for ours, exact in zip(mixed, results()):
        assert not torch.equal(ours, exact)
        torch.testing.assert_close(ours, exact, rtol=5e-2, atol=5e-2)


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_a_checkpoint_recomputes_under_autocast(use_reentrant):
    layer, x = nn.Linear(3, 3), torch.rand(2, 3, requires_grad=True)

    def gradients(run):
        with torch.autocast("cpu"):
            loss = run(lambda x: layer(layer(x).tanh()).softmax(1), layer(x))[:, 0].sum()
        return torch.autograd.grad(loss, (x, *layer.parameters()))

    checkpointed = gradients(lambda block, x: checkpoint(block, x, use_reentrant=use_reentrant))
    assert all(map(torch.equal, checkpointed, gradients(lambda block, x: block(x))))


@pytest.mark.parametrize("wrap", [lambda step: step, torch.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize("block", ["around the model", "around the step", "around the loop", "off around the loop"])
def test_replay_changes_no_bit(block, wrap):
    def run():
        first, norm, last = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2)
        optimizer = torch.optim.Adam([*first.parameters(), *norm.parameters(), *last.parameters()], 0.1)
        is_inside = block in ("around the model", "off around the loop")

        def forward(x):
            return F.mse_loss(last(norm(first(F.silu(first(x))))).softmax(1), x[:, :2])

        @wrap
        def step(x):
            optimizer.zero_grad()
            if is_inside:
                with torch.autocast("cpu"):
                    loss = forward(x)
            else:
                loss = forward(x)
            loss.backward()
            optimizer.step()
            return loss.detach()

        if block.endswith("loop"):
            with torch.autocast("cpu", enabled=not is_inside):
                return [step(torch.randn(5, 4)) for _ in range(8)]
        outer = step if is_inside else torch.autocast("cpu")(step)
        return [outer(torch.randn(5, 4)) for _ in range(8)]

    report = twins(run)
    assert report.followed + report.skipped >= 3, str(report)


def test_the_scaler_saves_small_gradients_and_skips_an_overflow():
    w = torch.ones(2, 1, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([w], 2.0**28), torch.GradScaler("cpu")
    for factor, scale in [(2.0**-30, 2.0**16), (1.0, 2.0**15)]:  # 2 ** 16 is beyond float16
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = (torch.ones(1, 2) @ w).float().sum() * factor
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert w.tolist() == [[0.75], [0.75]] and scaler.get_scale() == scale


@pytest.mark.parametrize("export", [torch.Tensor.numpy, np.from_dlpack])
def test_a_weight_written_through_a_passing_array_is_cast_anew(export):
    w, x = torch.ones(2, 2, requires_grad=True), torch.ones(1, 2)
    with torch.autocast("cpu"):
        assert (x @ w).tolist() == [[2, 2]]
        export(w.detach())[0, 0] = 3
        assert (x @ w).tolist() == [[4, 2]]
