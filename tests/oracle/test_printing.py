"""Tensors print character for character as PyTorch's do."""

import itertools

import numpy as np
import pytest

import pullback

pytestmark = pytest.mark.oracle

SHAPES = [(), (0,), (2, 0), (1,), (7,), (9,), (40,), (3, 4), (2, 15), (2, 3, 2), (2000,), (40, 40), (11, 2, 60)]
OPTIONS = [
    {},
    {"profile": "short"},
    {"precision": 8, "linewidth": 50},
    {"sci_mode": True},
    {"sci_mode": False},
    {"threshold": 5, "edgeitems": 1},
]


def arrays():
    rng = np.random.default_rng(0)
    for shape, scale in itertools.product(SHAPES, [0, 1e-6, 1, 300, 1e9]):
        values = np.array(rng.standard_normal(shape) * scale)
        special = np.where(rng.random(shape) < 0.3, rng.choice([np.nan, np.inf, -np.inf, 0], shape), values)
        for each in (values, np.array(values.round()), special):
            yield from (each, each.astype(np.float32))
        yield from (np.array(values > 0), values.astype(np.int64), values.clip(-99, 99).astype(np.int8))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_values(options):
    import torch

    try:
        for library in (torch, pullback):
            library.set_printoptions(**options)
        for array in map(np.asarray, arrays()):
            assert repr(pullback.tensor(array)) == repr(torch.tensor(array))
    finally:
        for library in (torch, pullback):
            library.set_printoptions(profile="default")


@pytest.mark.parametrize("length", range(1, 20))
def test_notes(length):
    import torch

    def texts(library):
        class Tagged(library.Tensor):
            pass

        x = (library.arange(length, dtype=library.float64) / 8).requires_grad_()
        tensors = [x, x * 2, x.sum(), x.half(), x.bfloat16().detach(), x.detach().as_subclass(Tagged)]
        return [*map(repr, tensors), f"{x.sum()} {x.sum():.2f} {x} {x.long().sum():03d}"]

    assert texts(pullback) == texts(torch)
