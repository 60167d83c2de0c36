"""The situations that pullback exists for, with the numbers that must come out."""

import inspect
import re

import numpy as np
import pytest

import pullback as torch
import pullback.nn.functional as F
from pullback import nn
from pullback.autograd import Variable, grad


def line_here():
    return inspect.currentframe().f_back.f_lineno


def assert_names(error, *lines):
    for line in lines:
        assert re.search(rf"test_core_scenarios\.py\D{{1,12}}{line}\b", str(error.value)), error.value


def filled_linear(weight, bias):
    layer = nn.Linear(3, 3)
    layer.weight.data.fill_(weight)
    layer.bias.data.fill_(bias)
    return layer


def normal(rng, *shape):
    return torch.tensor(rng.standard_normal(shape).astype(np.float32))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, g):
        return 2 * ctx.saved_tensors[0] * g


# ---- The same as PyTorch ----


@pytest.mark.parametrize("style", ["one by one", "summed", "as a list"])
def test_several_losses_give_one_gradient_however_they_are_combined(style):
    layer = filled_linear(0.1, 0.0)
    a, b = torch.ones(3, 3, requires_grad=True), torch.full((3, 3), 0.2, requires_grad=True)
    losses = [layer(a).sum(), layer(2 * b).sum()]
    if style == "one by one":
        losses[0].backward()
        np.testing.assert_allclose(layer.weight.grad.numpy(), np.full((3, 3), 3.0))
        losses[1].backward()
    elif style == "summed":
        sum(losses).backward()
    else:
        torch.autograd.backward(losses)
    for tensor, value in ((a, 0.3), (b, 0.6), (layer.weight, 4.2)):
        np.testing.assert_allclose(tensor.grad.numpy(), np.full((3, 3), value), rtol=1e-6)


def test_one_layer_used_twice_keeps_both_uses():
    layer, x = filled_linear(0, 0), Variable(torch.ones(2, 3))
    for offsets, value in (([-1], -2), ([1], 2), ([-1, 1], 0)):
        layer.weight.grad = None
        sum((layer(x) + offset).abs().sum() for offset in offsets).backward()
        assert layer.weight.grad.tolist() == [[value] * 3] * 3


def test_retained_graph_accumulates_and_minus_one_subtracts():
    w = torch.tensor([3.0], requires_grad=True)
    loss = w**2
    loss.backward(retain_graph=True)
    loss.backward(retain_graph=True)
    assert w.grad.item() == 12
    loss.backward(torch.FloatTensor([-1]).to(w.device))
    assert w.grad.item() == 6


@pytest.mark.parametrize(("inner", "expected"), [("number", 16838), ("cleared", 16826), ("graph", 197258)])
def test_gradient_used_in_a_later_loss(inner, expected):
    w = torch.tensor([2.0], requires_grad=True)
    loss = (3 * w - 4) ** 2
    if inner == "graph":
        (g,) = grad(loss, w, create_graph=True)
    else:
        loss.backward()
        g = w.grad.item()
    if inner == "cleared":
        w.grad.zero_()
    assert g == 12
    ((w - (g + w**2) * g + 11) ** 2).backward()
    assert w.grad.item() == expected


def test_leaf_may_be_written_only_without_recording():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        x.zero_()
    with torch.no_grad():
        x.zero_()
    assert x.tolist() == [0, 0]


def test_grad_returns_what_backward_accumulates():
    w, other = torch.tensor(2.0, requires_grad=True), torch.tensor(5.0, requires_grad=True)
    loss = w**3 * other
    assert grad(loss, [w, torch.ones(1, requires_grad=True)], retain_graph=True, allow_unused=True) == (60, None)
    assert w.grad is None
    loss.backward(inputs=[w])
    assert (w.grad, other.grad) == (60, None)


def test_once_differentiable_function_off_the_path_does_no_harm():
    x, w = torch.tensor(3.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    (slope,) = grad(Square.apply(x) + w * x, x, create_graph=True)
    assert grad(slope**2, w)[0] == 16


@pytest.mark.parametrize("identity", [lambda x: x.sqrt() ** 2, lambda x: x.log().exp()])
def test_infinite_slope_times_computed_zero_is_not_passed_off_as_zero(identity):
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    identity(x)[0].backward()
    assert x.grad[0].isnan() or x.grad[0] == 1
    assert x.grad[1] == 0


@pytest.mark.parametrize("flatten", [F.relu, lambda x: x.clamp(min=0)])
def test_flat_side_stops_an_infinite_gradient(flatten):
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    flatten(x).sqrt().sum().backward()
    assert x.grad.tolist() == [0, 0.25]


def test_curvature_survives_at_an_exact_minimum():
    x = torch.tensor([0.5, 2.0], requires_grad=True)
    (slope,) = grad(((x.sin().detach() - x.sin()) ** 2)[0], x, create_graph=True)
    assert slope.tolist() == [0, 0]
    assert grad(slope.sum(), x)[0].tolist() == pytest.approx([2 * np.cos(0.5) ** 2, 0])


def test_mask_kept_on_ctx_is_no_obstacle_to_a_second_derivative():
    class Rectify(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = (x > 0).float()
            return x * ctx.mask

        @staticmethod
        def backward(ctx, g):
            return g * ctx.mask

    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    (slope,) = grad((Rectify.apply(x) ** 3).sum(), x, create_graph=True)
    assert grad(slope.sum(), x)[0].tolist() == [0, 12]


# ---- Better than PyTorch ----


@pytest.mark.parametrize("through_data", [True, False])
def test_one_label_tensor_refilled_between_two_losses(through_data):
    w, label = torch.tensor([0.0], requires_grad=True), torch.ones(1)
    on_real = F.binary_cross_entropy(torch.sigmoid(2 * w), label)
    (label.data if through_data else label).fill_(0)
    on_fake = F.binary_cross_entropy(torch.sigmoid(6 * w), label)
    (on_real + on_fake).backward()
    assert w.grad.item() == pytest.approx(-1 + 3)


def test_row_left_out_of_the_loss_cannot_poison_the_weights():
    w = torch.tensor([[1.0], [2.0]], requires_grad=True)
    rows = torch.tensor([[3.0, 4.0], [float("nan"), 1.0]])
    ((rows @ w) ** 2)[0].sum().backward()
    assert w.grad.tolist() == [[66.0], [88.0]]


def test_second_backward_names_the_first_and_the_remedies():
    shared, made = torch.ones(2, requires_grad=True).exp(), line_here()
    _, freed = shared.sum().backward(), line_here()
    with pytest.raises(RuntimeError, match="retain_graph") as error:
        shared.mean().backward()
    assert_names(error, made, freed)


def test_broken_graph_names_the_line_that_cut_it():
    w = torch.tensor(2.0, requires_grad=True)
    cut, line = (w * w).detach(), line_here()
    with pytest.raises(RuntimeError, match="detach") as error:
        (3 * cut + 1).backward()
    assert_names(error, line)


def test_write_to_a_leaf_suggests_its_grad():
    x = torch.ones(2, requires_grad=True)
    x.sum().backward()
    with pytest.raises(RuntimeError, match=r"(?s)no_grad.*grad\.zero_|grad\.zero_.*no_grad"):
        x.zero_()


@pytest.mark.parametrize("call", ["grad", "backward"])
def test_once_differentiable_function_on_the_path_is_named_by_both_calls(call):
    w = torch.tensor(2.0, requires_grad=True)
    x = torch.tensor(3.0, requires_grad=True)
    y, line = Square.apply(w * x), line_here()
    (slope,) = grad(y, x, create_graph=True)
    with pytest.raises(RuntimeError, match="Square") as error:
        grad(slope**2, w, allow_unused=True) if call == "grad" else (slope**2).backward()
    assert_names(error, line)


def test_create_graph_changes_no_bit_of_the_gradient():
    rng = np.random.default_rng(0)
    net = nn.Sequential(
        nn.Embedding(20, 16, padding_idx=0),
        nn.LayerNorm(16),
        nn.Linear(16, 16),
        nn.GELU(),
        nn.GroupNorm(2, 8),
        nn.Conv1d(8, 8, 3),
        nn.SiLU(),
        nn.BatchNorm1d(8),
        nn.Mish(),
        nn.Softmax(dim=2),
        nn.Flatten(),
        nn.Linear(112, 3),
    )
    with torch.no_grad():
        for p in net.parameters():
            p.copy_(normal(rng, *p.shape))
    loss = F.cross_entropy(net(torch.tensor(rng.integers(0, 20, (4, 8)))), torch.tensor([0, 1, 2, 0]))
    plain = grad(loss, list(net.parameters()), retain_graph=True)
    graphed = grad(loss, list(net.parameters()), create_graph=True)
    assert plain[0].abs().sum() > 0
    assert all(torch.equal(a, b) for a, b in zip(plain, graphed))
