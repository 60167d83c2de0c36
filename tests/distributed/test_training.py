"""Ranks reach the weights of one process that sees all the data."""

import re
from pathlib import Path

import numpy as np
import pytest

SCENARIOS = re.findall(r"@scenario\ndef (\w+)", (Path(__file__).parent / "programs/training.py").read_text())


def train(launch, folder, ranks):
    return folder, launch(ranks, "training.py", folder, "plain" if ranks is None else "parallel")


@pytest.fixture(scope="module")
def expected(launch, tmp_path_factory):
    folder, job = train(launch, tmp_path_factory.mktemp("plain"), None)
    assert job.returncode == 0, job.stdout
    return folder


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_reach_the_same_weights(launch, expected, tmp_path, ranks):
    folder, job = train(launch, tmp_path, ranks)
    assert job.returncode == 0, job.stdout
    assert len(SCENARIOS) > 20
    for name in SCENARIOS:
        wanted = np.load(expected / f"{name}-0.npz")
        first, *others = (np.load(folder / f"{name}-{rank}.npz") for rank in range(ranks))
        assert first.files == wanted.files, name
        for key in wanted:
            np.testing.assert_allclose(first[key], wanted[key], rtol=0, atol=1e-9, equal_nan=False, err_msg=name)
            assert all(np.array_equal(other[key], first[key]) for other in others), name
