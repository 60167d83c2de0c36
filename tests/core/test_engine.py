"""What `backward` and `grad` compute, and what they say when they cannot (rule 6)."""

import functools
import threading

import pytest
from lines import assert_names, here

import pullback as torch
from pullback.autograd import grad


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


@pytest.mark.parametrize("style", ["one by one", "summed", "as a list"])
def test_several_losses(style):
    w = leaf(2.0)
    losses = [(w**2).sum(), (3 * w).sum()]
    if style == "as a list":
        torch.autograd.backward(losses)
    else:
        for loss in losses if style == "one by one" else [sum(losses)]:
            loss.backward()
    assert w.grad.item() == 7


def test_same_root_twice_and_a_root_inside_another():
    w = leaf(2.0)
    inner = w**2
    torch.autograd.backward([inner, inner, 3 * inner], [None, torch.tensor([0.5]), None])
    assert w.grad.item() == 4 * 4.5


def test_leaf_as_its_own_root():
    w, seed = leaf(1.0, 2.0), torch.tensor([3.0, 4.0])
    w.backward(seed)
    w.backward(seed)
    assert (w.grad.tolist(), seed.tolist()) == ([6, 8], [3, 4])


def test_inputs_limit_what_is_filled():
    a, b = leaf(2.0), leaf(3.0)
    middle = a * b
    (middle**2).backward(inputs=[b, middle])
    assert (a.grad, b.grad.item(), middle.grad.item()) == (None, 24, 12)


def test_unused_inputs():
    w, idle = leaf(2.0), leaf(1.0, 1.0)
    loss, line = w * 2, here()
    with pytest.raises(RuntimeError, match="allow_unused") as error:
        grad(loss, [w, idle])
    assert_names(error, line)
    assert grad(loss, [idle], allow_unused=True) == (None,)
    assert grad(loss, [idle], materialize_grads=True)[0].tolist() == [0, 0]


def test_gradients_share_no_memory():
    a, b, seed = leaf(1.0, 2.0), leaf(3.0, 4.0), torch.ones(2)
    first, second, again = grad(a + b, [a, b, a], seed)
    first.zero_()
    assert second.tolist() == again.tolist() == seed.tolist() == [1, 1]


def test_grad_is_laid_out_like_its_leaf_and_updated_in_place():
    w = torch.ones(3, 2).t().requires_grad_()
    (w * torch.ones(2, 3)).sum().backward()
    first = w.grad
    w.sum().backward()
    assert first.stride() == w.stride()
    assert first.tolist() == [[2] * 3] * 2


def test_backward_with_create_graph_gives_a_differentiable_grad():
    w = leaf(2.0)
    for _ in range(2):
        (w**3).backward(create_graph=True)
    assert grad(w.grad, w)[0].item() == 24


def test_piecewise_linear_function_has_a_second_derivative_of_zero():
    x = leaf(-1.0, 2.0)
    (slope,) = grad(x.relu().sum() + x.abs().sum(), x, create_graph=True)
    assert grad(slope.sum(), x)[0].tolist() == [0, 0]


def test_gradient_takes_the_dtype_of_its_leaf():
    narrow, wide = torch.ones(2, dtype=torch.float16, requires_grad=True), leaf(3.0).double().detach().requires_grad_()
    (narrow * wide).sum().backward()
    assert (narrow.grad.dtype, narrow.grad.tolist(), wide.grad.dtype) == (torch.float16, [3, 3], torch.float64)


def test_second_backward_names_the_op_and_the_first_backward():
    shared, made = leaf(1.0).exp(), here()
    _, freed = shared.sum().backward(), here()
    with pytest.raises(RuntimeError, match="retain_graph") as error:
        shared.mean().backward()
    assert_names(error, made, freed)


def test_graph_that_saved_nothing_can_run_again():
    w = leaf(1.0)
    loss = (2 * w + 1).sum()
    loss.backward()
    loss.backward()
    assert w.grad.item() == 4


def under_no_grad(w):
    with torch.no_grad():
        return w * 2, here()


@pytest.mark.parametrize(
    ("cause", "cut"),
    [
        ("detach", lambda w: (w.detach(), here())),
        (".data", lambda w: (w.data, here())),
        ("no_grad", under_no_grad),
        ("argmax", lambda w: (w.argmax().float(), here())),
        ("torch.tensor", lambda w: (torch.tensor(w), here())),
    ],
)
def test_cut_graph_names_the_cut(cause, cut):
    value, line = cut(leaf(1.0))
    with pytest.raises(RuntimeError, match=f"(?s)does not require grad.*cut by {cause}") as error:
        (3 * value + 1).sum().backward()
    assert_names(error, line)


@pytest.mark.parametrize(
    "leave", [torch.Tensor.item, torch.Tensor.tolist, functools.partial(torch.Tensor.numpy, force=True)]
)
def test_value_rebuilt_from_numbers_names_where_they_left(leave):
    numbers, line = leave(leaf(1.0) * 2), here()
    with pytest.raises(RuntimeError, match="does not require grad") as error:
        torch.tensor(numbers).backward()
    assert_names(error, line)


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (RuntimeError, "only for scalar outputs", lambda y: y.backward()),
        (RuntimeError, "Mismatch in shape", lambda y: y.backward(torch.ones(3))),
        (RuntimeError, "Mismatch in shape", lambda y: y.backward(torch.ones(()))),
        (TypeError, "Tensors or None", lambda y: y.backward([1.0])),
        (RuntimeError, "2 tensors and 1 gradients", lambda y: torch.autograd.backward([y, y], [torch.ones(2)])),
        (RuntimeError, "cannot be empty", lambda y: y.sum().backward(inputs=[])),
        (RuntimeError, "does not require grad", lambda y: grad(y.sum(), torch.ones(1))),
        (RuntimeError, "leaf variables", lambda y: y.requires_grad_(False)),
        (RuntimeError, "detach", lambda y: y.numpy()),
        (RuntimeError, "floating point", lambda y: y.long().requires_grad_()),
        (RuntimeError, "must be the same", lambda y: setattr(y, "grad", torch.ones(3))),
        (RuntimeError, "outside the graph", lambda y: setattr(y, "data", torch.ones(3))),
    ],
)
def test_bad_calls_leave_grad_alone(kind, message, call):
    w = leaf(1.0, 2.0)
    with pytest.raises(kind, match=message):
        call(w * 2)
    assert w.grad is None


def test_leaf_reshaped_after_forward_is_refused():
    w = leaf(1.0, 2.0)
    loss = (w + 1).sum()
    w.data = torch.ones(1)
    with pytest.raises(RuntimeError, match="no longer fits"):
        loss.backward()
    (w * 3).backward()
    assert w.grad.tolist() == [3]


def test_graph_objects():
    w = leaf(1.0, 2.0)
    y = (w.exp() * 2).sum()
    assert [type(y.grad_fn).__name__, y.grad_fn.name()] == ["SumBackward0"] * 2
    product = y.grad_fn.next_functions[0][0]
    exponential, constant = product.next_functions
    assert (product.name(), constant, product._saved_other) == ("MulBackward0", (None, 0), 2)
    assert exponential[0]._saved_result.grad_fn is exponential[0]
    accumulator = exponential[0].next_functions[0][0]
    assert (type(accumulator).__name__, accumulator.next_functions) == ("AccumulateGrad", ())
    assert accumulator.variable is w
    assert w.sin().grad_fn._saved_self is w
    assert (w.is_leaf, y.is_leaf, w[0]._base is w, w._base) == (True, False, True, None)


def test_node_can_be_called():
    a, b = leaf(2.0), leaf(3.0, 4.0)
    assert [each.tolist() for each in (a * b).grad_fn(torch.ones(2))] == [[7], [2, 2]]
    assert b[1].grad_fn(torch.tensor(5.0)).tolist() == [0, 5]
    assert (a.grad, b.grad) == (None, None)


def test_modes():
    w = leaf(1.0)
    with torch.no_grad():
        with torch.enable_grad():
            assert (w * 2).requires_grad
        assert not (w * 2).requires_grad
    with torch.inference_mode(), torch.enable_grad():
        made = w * 2
    assert (made.requires_grad, made.is_inference()) == (False, True)
    assert grad(made * w, w)[0].item() == 2
    assert not torch.no_grad(lambda: w * 2)().requires_grad
    assert not torch.set_grad_enabled(False)(lambda: w * 2)().requires_grad
    assert torch.is_grad_enabled()


def test_decorated_generator_leaves_its_caller_alone():
    @torch.no_grad()
    def states():
        yield torch.is_grad_enabled()
        yield torch.is_grad_enabled()

    assert [(inside, torch.is_grad_enabled()) for inside in states()] == [(False, True)] * 2


def test_grad_mode_is_per_thread():
    seen = []
    with torch.no_grad():
        thread = threading.Thread(target=lambda: seen.append(torch.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


@pytest.mark.parametrize(
    "breaks, line",
    [
        (lambda x: torch.tensor([x[0], x[1]]), here()),
        (lambda x: torch.special.gammainc(x, x.detach()), here()),
    ],
)
def test_error_names_a_list_of_tensors_or_an_op_without_a_derivative(breaks, line):
    with pytest.raises(RuntimeError) as error:
        breaks(torch.ones(2, requires_grad=True)).sum().backward()
    assert_names(error, line)
