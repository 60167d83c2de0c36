"""Each script does real work through a PyPI package, once under `pullback run` and once on PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.oracle
SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("use_*.py"))


def results(runner, script, folder):
    done = subprocess.run([sys.executable, *runner, script], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_package_gets_pytorchs_numbers(script, tmp_path):
    ours, theirs = results(["-m", "pullback", "run"], script, tmp_path), results([], script, tmp_path)
    assert (ours.pop("library"), theirs.pop("library")) == ("pullback", "torch")
    assert ours.keys() == theirs.keys()
    tolerance = theirs.pop("tolerance")
    for name, expected in theirs.items():
        if isinstance(expected, str):
            assert ours[name] == expected, name
        else:
            assert np.isfinite(expected).all(), name
            np.testing.assert_allclose(ours[name], expected, rtol=tolerance, atol=tolerance, err_msg=name)
