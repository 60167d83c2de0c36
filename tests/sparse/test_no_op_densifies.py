"""An op that is not offered refuses a sparse tensor before it makes anything of the dense size."""

import importlib
import warnings

import pytest

import pullback as torch
from pullback._kernels import dispatch
from pullback._ops.sparse.tensor import SparseTensor
from pullback._tensor_api import index, publication

SIDE = 2**20
CALLS = [
    ((SIDE,), lambda s: (s,)),
    ((SIDE,), lambda s: (s.long(),)),
    ((SIDE, SIDE), lambda s: (s,)),
    ((SIDE, SIDE), lambda s: (s, 0)),
    ((SIDE, SIDE), lambda s: (s, 0.5)),
    ((SIDE, SIDE), lambda s: (s, s)),
    ((SIDE, SIDE), lambda s: (s.long(), s)),
    ((SIDE, SIDE), lambda s: (s, s, s)),
    ((2, SIDE, SIDE), lambda s: (s, 1)),
]
# Their results have an item, or a dense row, for each row of the operand.
LARGE_BY_NATURE = {"to_dense", "unbind", "unbind_copy", "svd_lowrank", "pca_lowrank"}


def public_ops():
    for module in (*index.FUNCTIONS, *index.METHODS, "linalg", "special", "fft", "sparse", "nn.functional"):
        importlib.import_module(f"pullback.{module}")
    found = []
    publication.watch_ops(found.append)
    return [op for op in found if op.__name__ not in LARGE_BY_NATURE]


def takes_dense_memory(op, args):
    dispatch.reset_peak_memory()
    before = dispatch.memory_allocated()
    try:
        op(*args)
    except (MemoryError, dispatch.OutOfMemoryError):
        return True
    except Exception:  # a refusal, or arguments that do not suit this op
        pass
    return dispatch.max_memory_allocated() - before >= SIDE


@pytest.mark.host
def test_every_public_op(monkeypatch):
    monkeypatch.setattr(SparseTensor, "__iter__", None)  # or it would be read as a list of a million sizes
    ops, greedy = public_ops(), set()
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        for shape, arguments in CALLS:
            model = torch.sparse_coo_tensor([[0, 1]] * len(shape), [1.0, 2.0], shape)
            greedy |= {op.__name__ for op in ops if takes_dense_memory(op, arguments(model.clone()))}
    assert len(ops) > 1000 and not greedy


@pytest.mark.parametrize(
    "call",
    [
        torch.block_diag,
        torch.diag_embed,
        torch.cholesky_inverse,
        torch.nn.functional.pdist,
        lambda s: torch.repeat_interleave(s.long()),
        lambda s: torch.linalg.matrix_power(s, 0),
    ],
)
def test_the_error_names_to_dense(call):
    with pytest.raises(NotImplementedError, match=r"to_dense\(\)"):
        call(torch.sparse_coo_tensor([[0], [1]], [1.0], (SIDE, SIDE)))
