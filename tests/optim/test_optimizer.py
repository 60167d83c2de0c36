import copy
import pickle

import pytest

import pullback as torch
from pullback.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook, required


class SignDescent(torch.optim.Optimizer):
    def __init__(self, params, lr=required):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, scale=1):
        for group in self.param_groups:
            for param in group["params"]:
                param -= scale * group["lr"] * param.grad.sign()


class Extended(torch.optim.SGD):
    def step(self):
        return super().step()


class WithoutInit(torch.optim.Optimizer):
    def __init__(self, params, lr):
        self.param_groups = [{"params": params, "lr": lr}]

    def step(self):
        self.param_groups[0]["params"][0].data -= 1


def parameter():
    param = torch.ones(1, requires_grad=True)
    param.grad = torch.ones(1)
    return param


@pytest.mark.parametrize("kind", [torch.optim.SGD, SignDescent, Extended, WithoutInit])
def test_hooks_run_once_around_a_step(kind):
    param, seen = parameter(), []
    optimizer = kind([param], lr=1)

    def note(label):
        return lambda stepped, args, kwargs: seen.append((label, stepped is optimizer, param.item()))

    with (
        register_optimizer_step_pre_hook(note("global pre")),
        register_optimizer_step_post_hook(note("global post")),
        optimizer.register_step_pre_hook(note("pre")),
        optimizer.register_step_post_hook(note("post")),
    ):
        optimizer.step()
    optimizer.step()
    assert seen == [("global pre", True, 1), ("pre", True, 1), ("post", True, 0), ("global post", True, 0)]


def test_a_pre_hook_replaces_arguments():
    param = parameter()
    optimizer = SignDescent([param], lr=1)
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"scale": 3}))
    optimizer.step()
    assert param.item() == -2


def test_state_dict_hooks():
    optimizer = torch.optim.SGD([parameter()], lr=1)
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"order": state["order"] + "b"})
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"order": "a"}, prepend=True)
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["param_groups"][0].update(lr=state["order"]))
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.param_groups[0]["lr"] == "ab"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_their_own_state(duplicate):
    optimizer = torch.optim.Adam([parameter()])
    optimizer.step()
    twin = duplicate(optimizer)
    (param,) = twin.param_groups[0]["params"]
    param.grad = torch.ones(1)
    twin.step()
    assert [state["step"].item() for each in (optimizer, twin) for state in each.state.values()] == [1, 2]


def test_zero_grad():
    param = parameter()
    optimizer = torch.optim.SGD([param])
    param.grad = grad = param * 2
    optimizer.zero_grad(set_to_none=False)
    assert param.grad is grad and grad.item() == 0 and not grad.requires_grad
    optimizer.zero_grad()
    assert param.grad is None


def test_a_failing_closure_leaves_grad_mode_alone():
    with torch.no_grad():
        with pytest.raises(ZeroDivisionError):
            torch.optim.SGD([parameter()]).step(lambda: 1 / 0)
        assert not torch.is_grad_enabled()


def test_names_are_kept():
    assert torch.optim.SGD([("w", parameter())]).state_dict()["param_groups"][0]["param_names"] == ["w"]


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        (lambda p: p, TypeError, "iterable of Tensors"),
        (lambda p: [], ValueError, "empty"),
        (lambda p: [1.0], TypeError, "float"),
        (lambda p: [p * 2], ValueError, "non-leaf"),
        (lambda p: [{"params": {p}}], TypeError, "set"),
        (lambda p: [{"params": p, "lr": 1}, {"params": p, "lr": 1}], ValueError, "more than one"),
        (lambda p: [("w", p), parameter()], ValueError, "names"),
        (lambda p: [p], ValueError, "required optimization parameter lr"),
    ],
)
def test_bad_parameters_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        SignDescent(params(parameter()))


def test_a_state_dict_of_another_size_changes_nothing():
    optimizer = torch.optim.SGD([parameter()], lr=1)
    with pytest.raises(ValueError, match="doesn't match the size"):
        optimizer.load_state_dict(torch.optim.SGD([parameter(), parameter()], lr=2).state_dict())
    assert optimizer.param_groups[0]["lr"] == 1
