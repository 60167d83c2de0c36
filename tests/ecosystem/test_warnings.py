"""Warnings about likely mistakes, and small names that public scripts need."""

import io
import math
import pickle
import warnings

import numpy as np
import pytest

import pullback as torch
import pullback.nn.functional as F
from pullback import nn
from pullback._core.native import count_skips
from pullback.nn.utils import clip_grad_norm_

MISTAKES = {
    "batchmean": (lambda x: F.kl_div(x, x), lambda x: F.kl_div(x, x, reduction="batchmean")),
    "std.*degrees of freedom": (lambda x: x[:1].std(0), lambda x: x[:1].std(0, correction=0)),
    "cov.*degrees of freedom": (lambda x: x[:, :1].cov(), lambda x: x.cov()),
    "To copy construct": (lambda x: torch.tensor(x), lambda x: (torch.as_tensor(x), torch.asarray(x, copy=True))),
    "copy construct from a tensor": (lambda x: x.new_tensor(x), lambda x: x.new(x)),
    "Using a target size": (lambda x: F.mse_loss(x, x[0]), lambda x: F.mse_loss(x, x)),
    "Implicit dimension choice": (lambda x: nn.Softmax()(x), lambda x: nn.Softmax(1)(x)),
    "Received a 3D input": (lambda x: F.dropout2d(x[None]), lambda x: F.dropout2d(x[None, None])),
    "was resized": (lambda x: torch.exp(x, out=x[0].clone()), lambda x: torch.exp(x, out=x.new_empty(0))),
    "Received a 2D input": (lambda x: F.dropout3d(x), lambda x: F.dropout3d(x[None, None])),
    "empty generator": (lambda x: clip_grad_norm_((each for each in ()), 1), lambda x: clip_grad_norm_([], 1)),
}
HABITS = {
    "torch.meshgrid: in an upcoming release": (
        lambda x: torch.meshgrid(*x),
        lambda x: (torch.meshgrid(*x, indexing="ij"), torch.cartesian_prod(*x)),
    ),
    "Using torch.cross without": (lambda x: x.cross(x), lambda x: (x.cross(x, 1), torch.linalg.cross(x, x))),
    "Converting a tensor with requires_grad=True to a scalar": (
        lambda x: math.exp(x.requires_grad_().sum()),
        lambda x: (float(x.sum()), (y := x.requires_grad_().sum()).item(), f"{y:.1f}", torch.no_grad()(float)(y)),
    ),
    "requires_grad=True to a scalar": (lambda x: complex(x.requires_grad_().sum()), lambda x: complex(x.sum())),
    "drops its history": (lambda x: torch.tensor([x.requires_grad_().sum()]), lambda x: torch.tensor([x.sum()])),
    "The use of `x.T`": (lambda x: x[None].T, lambda x: (x.T, x[0].T, x[None].mT)),
    "Default grid_sample and affine_grid behavior": (
        lambda x: F.affine_grid(x[None], (1, 1, 2, 2)),
        lambda x: F.affine_grid(x[None], (1, 1, 2, 2), False),
    ),
    "align_corners=False": (
        lambda x: F.grid_sample(x[None, None], x.T[None, None]),
        lambda x: F.grid_sample(x[None, None], x.T[None, None], align_corners=False),
    ),
    "does not match num_features": (lambda x: nn.InstanceNorm1d(3)(x), lambda x: nn.InstanceNorm1d(2)(x)),
    "A window was not provided": (
        lambda x: x.stft(2, 1, return_complex=True),
        lambda x: x.stft(2, 1, window=x[:, 0], return_complex=True),
    ),
    "torch.range is deprecated": (lambda x: torch.range(0, 2), lambda x: torch.arange(0, 2)),
}


@pytest.fixture
def as_in_a_new_process():
    torch.set_warn_always(True)
    torch.set_warn_always(False)
    yield
    torch.set_warn_always(False)


@pytest.mark.parametrize("words", HABITS)
def test_a_risky_habit_warns_once_in_a_process_unless_asked_for_more(words, as_in_a_new_process):
    habit, remedy = HABITS[words]
    with warnings.catch_warnings(action="error"):
        remedy(torch.ones(2, 3))
    for always, count in (False, 1), (True, 2):
        torch.set_warn_always(always)
        with pytest.warns(UserWarning, match=words) as caught:
            habit(torch.ones(2, 3)), habit(torch.ones(2, 3))
        assert [each.filename for each in caught] == [__file__] * count and torch.is_warn_always_enabled() is always


def test_pullback_reads_a_metric_without_a_warning(as_in_a_new_process):
    weight = torch.ones(1, requires_grad=True)
    with warnings.catch_warnings(action="error"):
        torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([weight])).step(weight.sum())


@pytest.mark.host
def test_a_compiled_function_is_skipped_once_its_habit_has_warned(as_in_a_new_process):
    def area(x):
        rows, columns = torch.meshgrid(x, x)
        return rows * columns

    compiled, x = torch.compile(area), torch.arange(3.0)
    with pytest.warns(UserWarning, match="meshgrid"):
        compiled(x)
    before = count_skips()
    assert all(compiled(x).equal(x.outer(x)) for _ in range(20)) and count_skips() > before


@pytest.mark.parametrize("words", MISTAKES)
def test_a_likely_mistake_warns_at_the_users_line_and_its_remedy_does_not(words):
    mistake, remedy = MISTAKES[words]
    with pytest.warns(UserWarning, match=words) as caught:
        mistake(torch.ones(2, 3))
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        remedy(torch.ones(2, 3))


def test_the_environment_changes_only_the_default_of_weights_only(monkeypatch):
    torch.save(np.arange(3), file := io.BytesIO())
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.warns(UserWarning, match="may run code"):
        assert torch.load(io.BytesIO(file.getvalue())).tolist() == [0, 1, 2]
    with pytest.raises(pickle.UnpicklingError):
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.host
def test_a_loader_counts_the_batches_in_flight():
    batches = iter(torch.utils.data.DataLoader(range(3), num_workers=1, prefetch_factor=2))
    assert [batches._send_idx - batches._rcvd_idx for _ in batches] == [2, 1, 0]


def test_a_scripted_module_says_how_to_save_it():
    module = pickle.loads(pickle.dumps(torch.jit.script(nn.Linear(2, 2))))
    with pytest.raises(NotImplementedError, match=r"torch\.save"):
        module.save("module.pt")


@pytest.mark.host
def test_a_storage_copies_a_buffer_in_either_byte_order():
    assert torch.ByteTensor(torch.ByteStorage.from_buffer(b"\x01\x02")).tolist() == [1, 2]
    assert torch.ShortStorage.from_buffer(b"\x00\x01\x02", "big", offset=1).tolist() == [258]
    assert torch.UntypedStorage.from_buffer(b"\x01\x02", "big", dtype=torch.int16).tolist() == [2, 1]


def test_reversed_gives_a_tensor():
    assert reversed(torch.arange(4).view(2, 2)).tolist() == [[2, 3], [0, 1]]
    assert reversed(torch.tensor(1)).tolist() == 1
