"""Custom Functions, and rule 4: no term is dropped in silence."""

import numpy as np
import pytest
from lines import assert_names, here

import pullback as torch
from pullback import func
from pullback.autograd import Function, grad, gradcheck, gradgradcheck
from pullback.autograd.function import once_differentiable


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def function(forward, backward, **others):
    members = {"forward": forward, "backward": backward, **others}
    return type("Custom", (Function,), {name: staticmethod(each) for name, each in members.items()}).apply


def saving_sine(ctx, x):
    ctx.save_for_backward(x)
    return x.sin()


def keeping(make):
    def forward(ctx, x):
        ctx.kept = make(x)
        return x.sin()

    return forward


def saving_the_slope(ctx, x):
    ctx.save_for_backward(x.cos())
    return x.sin()


def numpy_sine(ctx, x):
    ctx.save_for_backward(x)
    return torch.from_numpy(np.sin(x.detach().numpy())).to(x.device)


def numpy_backward(ctx, g):
    return torch.tensor(g.detach().numpy() * np.cos(ctx.saved_tensors[0].detach().numpy()))


def backward_into_an_export(ctx, g):
    out = torch.zeros_like(g)
    np.cos(ctx.saved_tensors[0].detach().numpy(), out=out.numpy())
    return out * g


def backward_through_data(ctx, g):
    out = torch.zeros_like(g)
    out.data.copy_(ctx.saved_tensors[0].data.cos())
    return out * g


def reentrant_backward(ctx, g):
    x = ctx.saved_tensors[0].detach().requires_grad_()
    with torch.enable_grad():
        return grad(x.sin(), x, g, create_graph=True)


def nested_backward(ctx, g):
    with torch.enable_grad():
        return grad(ctx.saved_tensors[0].sin(), ctx.saved_tensors, g, create_graph=True)


def exact(ctx, g):
    return g * ctx.saved_tensors[0].cos()


def logging_backward(ctx, g):
    ctx.log = g.norm().item()
    return exact(ctx, g)


LEAVES_THE_GRAPH = {
    "once_differentiable": (saving_sine, once_differentiable(exact)),
    "no_grad": (saving_sine, torch.no_grad(exact)),
    "detach": (saving_sine, lambda ctx, g: g * ctx.saved_tensors[0].detach().cos()),
    "numpy": (saving_sine, numpy_backward),
    "item": (saving_sine, lambda ctx, g: g * np.cos(ctx.saved_tensors[0].item())),
    "exported buffer": pytest.param((saving_sine, backward_into_an_export), marks=pytest.mark.host),
    "data": (saving_sine, backward_through_data),
    "reentrant": (saving_sine, reentrant_backward),
    "saved intermediate": (saving_the_slope, lambda ctx, g: g * ctx.saved_tensors[0]),
    "kept tensor": (keeping(torch.cos), lambda ctx, g: g * ctx.kept),
    "kept in a list": (keeping(lambda x: [x.cos()]), lambda ctx, g: g * ctx.kept[0]),
    "kept as a parameter": (keeping(lambda x: torch.nn.Parameter(x.cos(), False)), lambda ctx, g: g * ctx.kept),
    "kept in place": (keeping(lambda x: torch.ones_like(x).mul_(x.cos())), lambda ctx, g: g * ctx.kept),
    "kept array": (keeping(lambda x: np.cos(x.numpy())), lambda ctx, g: g * torch.from_numpy(ctx.kept).to(g.device)),
    "kept from an array": (
        keeping(lambda x: torch.from_numpy(np.cos(x.numpy())).to(x.device)),
        lambda ctx, g: g * ctx.kept,
    ),
    "kept number": (keeping(lambda x: x.cos().item()), lambda ctx, g: g * ctx.kept),
}
STAYS_IN_THE_GRAPH = {
    "saved input": (saving_sine, exact),
    "numpy forward": (numpy_sine, exact),
    "kept input": (keeping(lambda x: x), lambda ctx, g: g * ctx.kept.cos()),
    "kept mask": (keeping(lambda x: (x, (x > 0).double())), lambda ctx, g: g * ctx.kept[0].cos() * ctx.kept[1]),
    "kept sign": (keeping(lambda x: (x, x.sign())), lambda ctx, g: g * ctx.kept[0].cos() * ctx.kept[1]),
    "kept constant": (keeping(lambda x: (x, torch.ones_like(x))), lambda ctx, g: g * ctx.kept[0].cos() * ctx.kept[1]),
    "unused intermediate": (keeping(lambda x: (x, x.cos())), lambda ctx, g: g * ctx.kept[0].cos()),
    "logging": (saving_sine, logging_backward),
    "backward in backward": (saving_sine, nested_backward),
}


@pytest.mark.parametrize("parts", LEAVES_THE_GRAPH.values(), ids=LEAVES_THE_GRAPH)
def test_missing_term_is_refused_exactly_on_its_path(parts):
    x, w = leaf(0.7), leaf(2.0)
    y, line = function(*parts)(x), here()
    (slope,) = grad(y + w * x**2, x, create_graph=True)
    assert slope.item() == pytest.approx(np.cos(0.7) + 2.8)
    assert grad(slope, w, retain_graph=True)[0].item() == 1.4
    for ask in (lambda: grad(slope, x, retain_graph=True, allow_unused=True), slope.backward):
        with pytest.raises(RuntimeError, match="Custom cannot be differentiated twice") as error:
            ask()
        assert_names(error, line)
    assert (x.grad, w.grad) == (None, None)


@pytest.mark.parametrize("parts", STAYS_IN_THE_GRAPH.values(), ids=STAYS_IN_THE_GRAPH)
def test_second_derivative_is_given_where_it_exists(parts):
    x = leaf(0.7)
    (slope,) = grad(function(*parts)(x), x, create_graph=True)
    assert grad(slope, x)[0].item() == pytest.approx(-np.sin(0.7))


def test_incoming_gradient_is_a_dependency_too():
    x, w = leaf(0.7), leaf(2.0)
    (slope,) = grad(function(saving_sine, once_differentiable(exact))(x) * w, x, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        grad(slope, w)


def test_forward_over_reverse_refuses_a_lost_tangent():
    def jvp(ctx, t):
        return t * ctx.kept

    sine = function(keeping(torch.cos), lambda ctx, g: g * ctx.kept, jvp=jvp)
    assert func.jacfwd(sine)(torch.zeros(1)).item() == 1
    for second in (func.hessian, lambda f: func.jacfwd(func.jacfwd(f)), lambda f: func.jacrev(func.jacfwd(f))):
        with pytest.raises(RuntimeError, match="twice"):
            second(sine)(torch.ones(1))


@pytest.mark.parametrize("keep", ["save", "attribute"])
def test_kept_output_is_differentiable_and_survives_a_write(keep):
    def forward(ctx, x):
        result = torch.zeros_like(x).copy_(x.exp())
        ctx.save_for_backward(result) if keep == "save" else setattr(ctx, "result", result)
        return result

    x = leaf(0.5)
    y = function(forward, lambda ctx, g: g * (ctx.saved_tensors[0] if keep == "save" else ctx.result))(x)
    (slope,) = grad(y.mul_(2), x, create_graph=True)
    assert [slope.item(), grad(slope, x)[0].item()] == pytest.approx([2 * np.exp(0.5)] * 2)


def test_input_kept_as_an_attribute_survives_a_write():
    x = leaf(0.7)
    hidden = x * 1
    y = function(*STAYS_IN_THE_GRAPH["kept input"])(hidden)
    hidden.zero_()
    assert grad(y, x)[0].item() == pytest.approx(np.cos(0.7))


def test_backward_may_write_to_a_tensor_on_ctx():
    def backward(ctx, g):
        ctx.kept.add_(g)
        return g

    total, x = torch.zeros(1, dtype=torch.float64), leaf(0.0)
    apply = function(keeping(lambda x: total), backward)
    (apply(x) + 2 * apply(x)).backward()
    assert total.item() == 3
    y = apply(x)
    total.zero_()
    with pytest.raises(RuntimeError, match=r"wrote to ctx\.kept"):
        y.backward()


class Scale(Function):
    @staticmethod
    def forward(x, y, factor=2.0):
        return x * y * factor, x > 0, "label"

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, y, ctx.factor = inputs
        ctx.save_for_backward(x, y)
        ctx.save_for_forward(x, y)

    @staticmethod
    def backward(ctx, g, *unused):
        Scale.needs = ctx.needs_input_grad
        x, y = ctx.saved_tensors
        return g * y * ctx.factor, g * x * ctx.factor, None

    @staticmethod
    def jvp(ctx, tx, ty, _):
        x, y = ctx.saved_tensors
        return (tx * y + x * ty) * ctx.factor, None, None


def test_setup_context_style_passes_every_check():
    inputs = leaf(0.5, -1.0), leaf(3.0)
    checks = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(lambda x, y: Scale.apply(x, y, factor=3.0), inputs, check_forward_ad=True, **checks)
    assert gradgradcheck(Scale.apply, inputs, check_fwd_over_rev=True)
    product, positive, label = Scale.apply(*inputs)
    assert (product.grad_fn.name(), positive.requires_grad, label) == ("ScaleBackward", False, "label")
    assert len(product.grad_fn.next_functions) == 2


def test_needs_input_grad_honours_inputs():
    x, y = leaf(1.0), leaf(2.0)
    Scale.apply(x, y)[0].backward(inputs=[y])
    assert Scale.needs == (False, True, False)


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("through_view", [True, False])
def test_input_changed_in_place(marked, through_view):
    def forward(ctx, x):
        if marked:
            ctx.mark_dirty(x)
        ctx.save_for_backward(x.exp_())
        return x

    def run(x):
        whole = x * 1
        part = whole[:1] if through_view else whole
        assert function(forward, lambda ctx, g: g * ctx.saved_tensors[0])(part) is part
        return whole

    assert gradcheck(run, leaf(0.5, 1.0))
    assert gradgradcheck(run, leaf(0.5, 1.0))


def test_dirty_leaf_is_refused():
    with pytest.raises(RuntimeError, match="leaf"):
        function(lambda ctx, x: (ctx.mark_dirty(x), x)[1], lambda ctx, g: g)(leaf(1.0))


def test_input_returned_as_it_is_may_be_written():
    x = leaf(1.0)
    hidden = x * 1
    reversed_ = function(lambda ctx, x: x.view_as(x), lambda ctx, g: -g)(hidden)
    assert grad(reversed_.mul_(3) + hidden, x)[0].item() == -2


@pytest.mark.parametrize("materialize", [True, False])
def test_unused_and_non_differentiable_outputs(materialize):
    seen = []

    def forward(ctx, x):
        outputs = x * 2, x * 3, x * 4
        ctx.mark_non_differentiable(outputs[2])
        ctx.set_materialize_grads(materialize)
        return outputs

    outputs = function(forward, lambda ctx, *gs: seen.extend(gs) or gs[0] * 2)(leaf(1.0))
    outputs[0].backward()
    assert not outputs[2].requires_grad
    assert [None if g is None else g.item() for g in seen] == ([1, 0, 0] if materialize else [1, None, None])


def test_backward_runs_even_if_its_gradient_is_zero():
    x = leaf(1.0)
    injecting = function(lambda ctx, x: x * 1, lambda ctx, g: g + 3)
    assert grad(injecting(x).floor(), x)[0].item() == 3


def test_backward_may_edit_its_gradient():
    x = leaf(1.0, 2.0)
    doubled = function(lambda ctx, x: x * 2, lambda ctx, g: g.mul_(2))
    assert grad((x * 5 + doubled(x)).sum(), x)[0].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("kind", "backward"),
    [
        (RuntimeError, lambda ctx, g: g),
        (RuntimeError, lambda ctx, g: (g, None, g)),
        (RuntimeError, lambda ctx, g: (g, g)),
        (RuntimeError, lambda ctx, g: (g[:1], None)),
        (RuntimeError, lambda ctx, g: (g.sum(), None)),
        (TypeError, lambda ctx, g: (g.numpy(), None)),
    ],
)
def test_wrong_gradients_name_the_function(kind, backward):
    y, line = function(lambda ctx, x, k: x * k, backward)(leaf(1.0, 2.0), 2), here()
    with pytest.raises(kind, match="CustomBackward") as error:
        y.sum().backward()
    assert_names(error, line)


def test_vmap_rule_serves_a_numpy_function():
    def rule(info, in_dims, x):
        assert (info.batch_size, in_dims) == (3, (0,))
        return sine(x), 0

    sine, x = function(numpy_sine, exact, vmap=rule), torch.rand(2, 3)
    assert torch.allclose(func.vmap(func.grad(lambda row: sine(row).sum()), 1, 1)(x), x.cos())
    with pytest.raises(RuntimeError, match="vmap"):
        func.vmap(function(numpy_sine, exact))(x)


CONTAINERS = {
    "list": (lambda k: [k], lambda kept: kept[0]),
    "dict": (lambda k: {"k": k}, lambda kept: kept["k"]),
    "nested": (lambda k: ([(k, 1)], None), lambda kept: kept[0][0][0]),
    "array": pytest.param(lambda k: k.numpy(), torch.from_numpy, marks=pytest.mark.host),
}


@pytest.mark.parametrize("put, get", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("write", [lambda k: k.add_(5), lambda k: setattr(k, "data", k + 5)])
def test_value_kept_in_a_container_survives_a_write(put, get, write):
    def forward(ctx, x, k):
        ctx.kept = put(k)
        return x * k

    x, k = leaf(1.0), torch.tensor([2.0])
    y = function(forward, lambda ctx, g: (g * get(ctx.kept), None))(x, k)
    write(k)
    assert grad(y, x)[0].item() == 2


def test_backward_may_write_to_a_list_that_the_caller_passed():
    def forward(ctx, x, log):
        ctx.log = log
        return x * 2

    def backward(ctx, g):
        ctx.log[0].add_(g)
        return 2 * g, None

    log = [torch.ones(1)]
    y = function(forward, backward)(leaf(1.0), log)
    log[0].zero_()
    (3 * y).backward()
    assert log[0].item() == 3


def test_backward_may_return_a_buffer_that_it_reuses():
    buffer, x, w = torch.zeros(1).double(), leaf(1.0), leaf(1.0)
    double = function(lambda ctx, x: x * 2, lambda ctx, g: torch.mul(g, 2, out=buffer))
    (3 * double(x) + 5 * double(w)).backward()
    assert (x.grad.item(), w.grad.item()) == (6, 10)


@pytest.mark.parametrize(
    "attach",
    [
        lambda y, through: y.register_hook(through),
        lambda y, through: y.grad_fn.register_prehook(lambda g: (through(g[0]),)),
        lambda y, through: y.grad_fn.register_hook(lambda g, _: (through(g[0]),)),
    ],
)
def test_hook_may_return_a_buffer_that_it_reuses(attach):
    buffer, x, w = torch.zeros(1).double(), leaf(1.0), leaf(1.0)
    a, b = x.clone(), w.clone()
    for each in (a, b):
        attach(each, buffer.copy_)
    (3 * a + 5 * b).backward()
    assert (x.grad.item(), w.grad.item()) == (3, 5)
