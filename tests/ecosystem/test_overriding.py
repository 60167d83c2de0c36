"""`__torch_function__` on subclasses, on other objects and on modes."""

import copy
import gc
import inspect
import pickle
import subprocess
import sys
import textwrap
import threading

import pytest
from pullback.overrides import TorchFunctionMode, handle_torch_function, has_torch_function, resolve_name

import pullback as torch
import pullback.nn.functional as F
from pullback import cat, nn

CAPTURED_EARLY = {torch.add, torch.Tensor.detach, torch.Tensor.sum, F.relu, torch.linalg.inv}


class Plain(torch.Tensor):
    pass


class Logged(torch.Tensor):
    calls = []

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        cls.calls.append(func)
        return super().__torch_function__(func, types, args, kwargs)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x


class Log(TorchFunctionMode):
    def __init__(self):
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(resolve_name(func))
        return func(*args, **kwargs or {})


def in_fresh_process(code):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda s, x: s + 1,
        lambda s, x: x * s,
        lambda s, x: 2 / s,
        lambda s, x: x @ s,
        lambda s, x: x.add(other=s),
        lambda s, x: cat([x, s]),
        lambda s, x: x[s.long() * 0],
        lambda s, x: s.max(0).values,
        lambda s, x: s.chunk(2)[1],
        lambda s, x: next(iter(s)),
        lambda s, x: s.T,
        lambda s, x: s.data,
        lambda s, x: s.detach(),
        lambda s, x: nn.Linear(2, 2)(s),
        lambda s, x: nn.LSTM(2, 2)(s)[1][0],
        lambda s, x: Square.apply(s.requires_grad_()),
        lambda s, x: torch.utils.data.default_collate([s, s]),
        lambda s, x: F.softmax(s, 0),
        lambda s, x: torch.special.expit(s),
        lambda s, x: copy.deepcopy(s),
        lambda s, x: pickle.loads(pickle.dumps(s)),
    ],
)
def test_results_keep_the_subclass(call):
    assert type(call(torch.ones(2, 2).as_subclass(Plain), torch.ones(2, 2))) is Plain


def test_gradients_pass_through_a_subclass():
    w = torch.tensor([1.0, 2.0], requires_grad=True)
    (w.as_subclass(Plain) ** 2).sum().backward()
    assert type(w.grad) is torch.Tensor and w.grad.tolist() == [2, 4]


def test_each_call_is_reported_once_and_as_the_object_that_programs_hold():
    x = torch.eye(2).as_subclass(Logged)
    Logged.calls.clear()
    torch.add(x, x), x.detach(), x.sum(), F.relu(x), torch.linalg.inv(x)
    assert len(Logged.calls) == 5 and set(Logged.calls) == CAPTURED_EARLY
    Logged.calls.clear()
    1 + x, x.shape, F.mse_loss(x, x)
    assert Logged.calls == [torch.Tensor.add, torch.Tensor.shape.__get__, F.mse_loss]


def test_a_subclass_is_asked_before_its_base_and_unrelated_classes_do_not_mix():
    class Child(Plain):
        pass

    x = torch.ones(1)
    assert type(x.as_subclass(Plain) + x.as_subclass(Child)) is Child
    with pytest.raises(TypeError, match=r"no implementation found for 'add'.*Plain, Logged"):
        torch.add(x.as_subclass(Plain), x.as_subclass(Logged))


def test_an_operator_still_defers_to_the_other_operand():
    class Reflecting:
        def __radd__(self, other):
            return "reflected"

    assert torch.ones(1).as_subclass(Plain) + Reflecting() == "reflected"


def test_a_parameter_of_a_subclass_keeps_its_class_and_trains():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight = nn.Parameter(torch.ones(1, 1).as_subclass(Plain))
    assert type(layer.weight) is Plain and isinstance(layer.weight, nn.Parameter)
    layer(torch.ones(1)).backward()
    torch.optim.SGD(layer.parameters(), 0.5).step()
    assert layer.weight.item() == 0.5


def test_a_mode_sees_each_outermost_call():
    with Log() as outer, Log() as inner:
        x = torch.ones(2, 2, requires_grad=True)
        F.cross_entropy(x * 2, torch.tensor([0, 1])).backward()
    torch.ones(1)
    wanted = "ones Tensor.mul tensor nn.functional.cross_entropy Tensor.backward"
    assert outer.names == inner.names == [f"torch.{name}" for name in wanted.split()]


def test_a_mode_belongs_to_its_thread_and_can_be_disabled():
    with Log() as log:
        worker = threading.Thread(target=torch.ones, args=(1,))
        worker.start()
        worker.join()
        with torch._C.DisableTorchFunction():
            torch.zeros(1)
    assert log.names == []


def test_a_function_of_ones_own_can_be_taken_over():
    def double(x):
        return handle_torch_function(double, (x,), x) if has_torch_function((x,)) else x * 2

    Logged.calls.clear()
    assert type(double(torch.ones(1).as_subclass(Logged))) is Logged and Logged.calls == [double]


def test_signatures_stay_while_ops_are_relayed():
    ops = F.relu, torch.Tensor.add, torch.cat
    with Log():
        assert [next(iter(inspect.signature(op).parameters)) for op in ops] == ["input", "input", "tensors"]


def test_relays_leave_once_nobody_can_answer():
    in_fresh_process("""
        import pullback as torch

        class Mine(torch.Tensor):
            pass

        def ops():
            return torch.exp.__code__, torch.Tensor.view.__code__, torch.Tensor.__add__ is own_add

        x, own_add = torch.ones(1), torch.Tensor.__add__
        before = ops()
        assert "relay" not in torch.exp.__code__.co_name
        kept = torch.ones(1)
        kept.__class__ = Mine
        for _ in range(3000):
            x + x
        assert type(torch.exp(kept)) is Mine and ops() != before
        del kept
        for _ in range(3000):
            x + x
        assert ops() == before
        assert type(torch.exp(x.as_subclass(Mine))) is Mine
    """)


@pytest.mark.host
def test_an_object_that_is_no_tensor_is_found_by_the_first_op_that_meets_it():
    in_fresh_process("""
        import os
        import pullback as torch
        import pullback.nn.functional as F

        class Scalar:
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return func, args, kwargs

        x, s, Tensor = torch.ones(2, 2), Scalar(), torch.Tensor
        calls = [(op, (x, s), {}) for op in (torch.add, torch.matmul, torch.atan2, F.mse_loss)]
        calls += [(op, (x, s), {}) for op in (Tensor.add, Tensor.sub, Tensor.mul, Tensor.div, Tensor.matmul)]
        calls += [(torch.exp, (s,), {}), (torch.cat, ([x, s],), {"dim": 1}), (torch.linalg.solve, (x, s), {})]
        calls += [(F.relu, (s,), {"inplace": False}), (F.linear, (x, s, None), {}), (torch.tril, (s,), {"out": x})]
        for func, args, kwargs in calls:
            if not os.fork():
                os._exit(not all(func(*args, **kwargs) == (func, args, kwargs) for _ in range(2)))
            assert os.wait()[1] == 0, func
    """)


def test_autocast_sees_through_a_relay():
    if not torch.cuda.is_available():
        pytest.skip("autocast needs a GPU")
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert torch.mm(x.as_subclass(Plain), x).dtype is (x @ x).dtype is F.linear(x, x).dtype is torch.float16


@pytest.fixture(autouse=True, scope="module")
def without_relays_afterwards():
    yield
    gc.collect()
    for _ in range(3000):
        torch.empty(0, device="cpu")


@pytest.mark.parametrize(("name", "operands"), [("sum", 1), ("exp", 1), ("flatten", 1), ("maximum", 2), ("add", 2)])
def test_a_mode_tells_a_method_from_the_function_of_its_name(name, operands):
    seen, tensors = [], [torch.ones(2)] * operands

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    with Noting():
        getattr(tensors[0], name)(*tensors[1:]), getattr(torch, name)(*tensors)
    assert seen == [getattr(torch.Tensor, name), getattr(torch, name)] and seen[0] is not seen[1]
    assert list(map(torch.overrides.resolve_name, seen)) == [f"torch.Tensor.{name}", f"torch.{name}"]
