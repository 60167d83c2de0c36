"""The single-process runs that the ranks are held against give PyTorch's weights."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.oracle
PROGRAM = Path(__file__).parents[1] / "distributed/programs/training.py"


def test_the_reference_runs_are_pytorchs(tmp_path):
    for folder, runner in (("ours", ["-m", "pullback", "run"]), ("theirs", [])):
        (tmp_path / folder).mkdir()
        command = [sys.executable, *runner, PROGRAM, tmp_path / folder, "plain"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    files = list((tmp_path / "ours").iterdir())
    assert len(files) > 20
    for file in files:
        ours, theirs = np.load(file), np.load(tmp_path / "theirs" / file.name)
        for key in theirs:
            np.testing.assert_allclose(ours[key], theirs[key], rtol=0, atol=1e-9, err_msg=file.stem)
