"""Module hooks. Backward hooks must see the right gradients and change nothing else."""

import gc
import itertools
import weakref

import pytest

import pullback as torch
from pullback import nn
from pullback.utils.checkpoint import checkpoint


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def watch(module):
    seen = []
    module.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
    return seen


def scale_first_row(x):
    x[0].mul_(3)
    return x


def zero_first_column(x):
    x[:, 0] = 0
    return x


def stale_view(x):
    view = x[1:]
    x.mul_(x.sin())
    return view


WRITES = [torch.relu_, scale_first_row, zero_first_column, lambda x: x.t().sin_().t()]
BEFORE = [lambda x: x[:2] * 1, stale_view, lambda x: x[:2].relu_()]
INSIDE = [torch.sin, lambda x: x.sin().t().contiguous().t(), *WRITES, lambda x: scale_first_row(x).sin()]
AFTER = [lambda x: x, *WRITES]


def leaf():
    return torch.tensor([[0.5, -1.0], [2.0, -0.3], [-0.7, 1.1]], dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(("before", "inside", "after"), list(itertools.product(BEFORE, INSIDE, AFTER)))
def test_full_backward_hook_around_writes(before, inside, after):
    def run(module):
        x = leaf()
        root = x * 2
        given = before(root)
        entering = given.detach().clone()
        loss = (after(module(given)) ** 3).sum()
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        return entering, [loss, root, slope, *torch.autograd.grad((slope**2).sum(), x)]

    hooked = Call(inside)
    seen = watch(hooked)
    entering, found = run(hooked)
    assert all(map(torch.allclose, found, run(Call(inside))[1]))

    middle = inside(entering.requires_grad_().clone())
    expected = torch.autograd.grad((after(middle.clone()) ** 3).sum(), (entering, middle))
    (grad_input,), (grad_output,) = seen[0]
    assert torch.allclose(grad_input, expected[0]) and torch.allclose(grad_output, expected[1])


@pytest.mark.parametrize("inside", [torch.sin, lambda x: x, torch.flatten])
def test_hooks_see_only_what_passes_through_the_module(inside):
    module, x = Call(inside), leaf()
    seen = watch(module)
    module.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 0,))
    h = x * 1
    (module(h).sum() + 5 * h.sum()).backward()
    assert (seen[0][1][0] == 1).all() and (x.grad == 5).all()


def test_a_hooked_view_layer_still_shares_memory_with_its_input():
    flatten, x = nn.Flatten(0), leaf()
    seen = watch(flatten)
    h = x * 1
    flatten(h).relu_()
    h.sum().backward()
    assert h.min() == 0 and torch.equal(x.grad, (x > 0).double()) and torch.equal(seen[0][0][0], x.grad)


def test_a_hooked_in_place_layer_returns_its_input():
    relu, h = nn.ReLU(inplace=True), leaf() * 1
    watch(relu)
    assert relu(h) is h


def test_several_inputs_and_outputs():
    module, x = Call(lambda a, number, b: (a * number, "text", a + b, a * 0)), leaf()
    seen = watch(module)
    module.register_full_backward_pre_hook(lambda module, outputs: (outputs[0] * 10, *outputs[1:]))
    first, _, second, _ = module(x, 2, x.detach())
    (first + second).sum().backward()
    [(inputs, outputs)] = seen
    assert [each is None for each in (*inputs, *outputs)] == [False, True, True, False, True, False, True]
    assert (x.grad == 21).all()


def test_hook_runs_when_no_input_requires_grad():
    layer = nn.Linear(2, 1)
    seen = watch(layer)
    layer(torch.ones(2)).backward()
    assert seen[0][0] == (None,) and seen[0][1][0].item() == 1


def test_hooks_keep_rule_5_and_work_under_transforms():
    module = Call(torch.sqrt)
    seen = watch(module)

    def loss(x):
        return module(x).where(x > 0, 0.0).sum()

    x = torch.tensor([[4.0, -1.0], [1.0, 0.0]])
    expected = torch.tensor([[0.25, 0], [0.5, 0]])
    assert torch.equal(torch.func.vmap(torch.func.grad(loss))(x), expected)
    checkpoint(loss, x.requires_grad_(), use_reentrant=False).backward()
    assert torch.equal(x.grad, expected) and len(seen) == 2


@pytest.mark.parametrize("returned", [(), (torch.ones(7),)])
def test_a_backward_hook_must_return_gradients_that_fit(returned):
    module = nn.Tanh()
    module.register_full_backward_hook(lambda *args: returned)
    with pytest.raises(RuntimeError, match="backward hook"):
        module(leaf()).sum().backward()


def test_backward_hooks_make_no_reference_cycle():
    module = Call(scale_first_row)
    module.register_full_backward_hook(lambda *args: None)
    gc.disable()
    try:
        output = module(leaf() * 1)
        output.sum().backward()
        node = weakref.ref(output.grad_fn)
        del output
        assert node() is None
    finally:
        gc.enable()


def test_the_old_backward_hook_sees_the_last_op_and_excludes_the_full_one():
    module, seen = nn.Tanh(), []
    module.register_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0]))
    x = leaf()
    module(x).sum().backward()
    assert torch.equal(seen[0], x.grad)
    with pytest.raises(RuntimeError, match="both"):
        watch(module)


def test_forward_hooks_run_in_order_and_can_be_removed():
    module = nn.Identity()
    handles = [
        module.register_forward_pre_hook(lambda module, args: args[0] + "a"),
        module.register_forward_pre_hook(lambda module, args, kwargs: ((args[0] + "b",), {}), with_kwargs=True),
        module.register_forward_hook(lambda module, args, result: result + "c"),
        module.register_forward_hook(lambda module, args, kwargs, result: result + "d", prepend=True, with_kwargs=True),
    ]
    with nn.modules.module.register_module_forward_hook(lambda module, args, result: result + "g"):
        assert module("", dropped=1) == "abgdc"
    for handle in handles:
        handle.remove()
    assert module("") == "" and not module._forward_hooks_with_kwargs


def test_always_call_hooks_run_when_forward_fails():
    module, seen = Call(lambda: 1 / 0), []
    module.register_forward_hook(lambda *args: seen.append("plain"))
    module.register_forward_hook(lambda *args: seen.append("always"), always_call=True)
    with pytest.raises(ZeroDivisionError):
        module()
    assert seen == ["always"]
