import collections

import numpy as np
import pytest
from serialization.samples import summary

import pullback

pytestmark = pytest.mark.oracle
SAMPLES = [
    1,
    0.5,
    True,
    "text",
    np.float32(2),
    np.float64(2),
    np.ones((2, 1), np.uint8),
    (1, [2.0, "a"]),
    collections.OrderedDict(a=np.zeros(()), b={"c": range(2)}),
]


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: type(sample).__name__)
def test_batches(sample, batch_size):
    import torch

    ours, theirs = (list(library.utils.data.DataLoader([sample] * 3, batch_size)) for library in (pullback, torch))
    assert summary(ours) == summary(theirs)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("length", [1, 5, 8])
def test_distributed_shares(length, drop_last):
    import torch

    for rank in range(4):
        arguments = range(length), 4, rank, False, 0, drop_last
        ours, theirs = (list(library.utils.data.DistributedSampler(*arguments)) for library in (pullback, torch))
        assert ours == theirs
