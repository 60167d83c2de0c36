import numpy as np
import pytest
from optim_cases import OPTIMIZERS, SCHEDULES, Fit, follow, two_groups

import pullback

pytestmark = pytest.mark.oracle


@pytest.fixture
def torch():
    import torch

    return torch


def converted(value, library):
    if hasattr(value, "requires_grad"):
        return library.tensor(value.detach().numpy())
    if isinstance(value, dict):
        return {key: converted(item, library) for key, item in value.items()}
    return [converted(item, library) for item in value] if isinstance(value, list) else value


def tolerance(name):
    return 2e-2 if name == "Muon" else 1e-7  # PyTorch's Muon works in bfloat16


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_twenty_steps_follow_pytorch(torch, name, options):
    ours, theirs = Fit(pullback, name, options), Fit(torch, name, options)
    np.testing.assert_allclose(ours.run(20), theirs.run(20), atol=tolerance(name), rtol=tolerance(name))
    ours, theirs = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    assert ours["param_groups"] == theirs["param_groups"]
    assert ours["state"].keys() == theirs["state"].keys()
    for index, state in theirs["state"].items():
        assert ours["state"][index].keys() == state.keys() - {"al"}  # scratch space of LBFGS
        for key, value in state.items() if name != "LBFGS" else ():
            np.testing.assert_allclose(ours["state"][index][key], value, atol=tolerance(name), strict=True)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize("to_pytorch", [False, True])
def test_state_moves_between_libraries(torch, name, options, to_pytorch):
    source, target = (pullback, torch) if to_pytorch else (torch, pullback)
    first, second = Fit(source, name, options), Fit(target, name, options)
    first.run(4)
    second.optimizer.load_state_dict(converted(first.optimizer.state_dict(), target))
    for param, value in zip(second.params, converted(first.params, target)):
        param.data.copy_(value)
    np.testing.assert_allclose(second.run(4), first.run(4), atol=tolerance(name))


def test_repr(torch):
    assert repr(two_groups(pullback, "Adam")) == repr(two_groups(torch, "Adam"))


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_schedules_follow_pytorch(torch, name, optimizer):
    ours, theirs = (SCHEDULES[name](lib.optim.lr_scheduler, two_groups(lib, optimizer)) for lib in (pullback, torch))
    np.testing.assert_allclose(follow(ours, range(10)), follow(theirs, range(10)), atol=1e-14)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    our_state, their_state = ours.state_dict(), theirs.state_dict()
    ours.load_state_dict(their_state)
    theirs.load_state_dict(our_state)
    np.testing.assert_allclose(follow(ours, range(10, 20)), follow(theirs, range(10, 20)), atol=1e-14)


# PyTorch resumes growing restarts at the wrong point of the cycle; the rest take no `last_epoch` here.
@pytest.mark.parametrize("name", [n for n in SCHEDULES if not n.startswith(("growing", "plateau", "chained", "seq"))])
@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_resuming_and_jumping_follow_pytorch(torch, name):
    def path(library):
        optimizer = two_groups(library)
        follow(SCHEDULES[name](library.optim.lr_scheduler, optimizer), range(7))
        resumed = SCHEDULES[name](library.optim.lr_scheduler, optimizer, last_epoch=7)
        before = follow(resumed, range(4))
        resumed.step(14)
        return before + follow(resumed, range(3))

    np.testing.assert_allclose(path(pullback), path(torch), atol=1e-14)


@pytest.mark.parametrize("options", [{}, {"anneal_epochs": 0}, {"anneal_epochs": 4, "anneal_strategy": "linear"}])
def test_swa_schedule_follows_pytorch(torch, options):
    ours, theirs = (lib.optim.swa_utils.SWALR(two_groups(lib), 0.02, **options) for lib in (pullback, torch))
    np.testing.assert_allclose(follow(ours, range(20)), follow(theirs, range(20)), atol=1e-14)
