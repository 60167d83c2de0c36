"""A few tiny steps of each example, with `--device`."""

import re
import subprocess
import sys

import numpy as np
import pytest
from examples.conftest import EXAMPLES
from examples.test_bert import folder  # noqa: F401
from examples.test_training import idx

import pullback as torch

SMALL = "--data . --batch-size 2"
OPTIONS = {
    "bert": "[MASK] --model . --text vocab.txt --length 4 --save-arrays",
    "captioner": f"{SMALL} --test-scenes 2",
    "dcgan": f"{SMALL} --width 1",
    "maml": "--data . --tasks 1 --test-tasks 2",
    "mxnet_two_losses": "--data .",
    "pinn": "--lbfgs-steps 1",
    "wgan_gp": f"{SMALL} --width 1",
}
# Runs an example, and then says where the gradients were.
WATCHING = """
import runpy, sys
from pullback._core.observer import Observer

class Devices(Observer):
    seen = set()

    def accumulate(self, target, gradient):
        self.seen.add(str(gradient.device))

sys.argv.pop(0)
with Devices():
    runpy.run_path(sys.argv[0], run_name="__main__")
print("gradients on", *Devices.seen)
"""


@pytest.mark.parametrize("name", OPTIONS)
def test_it_trains_on_the_gpu(name, folder):  # noqa: F811
    (folder / "train-images-idx3-ubyte").write_bytes(idx(np.random.default_rng(0).integers(256, size=(200, 28, 28))))
    (folder / "train-labels-idx1-ubyte").write_bytes(idx(np.arange(200) % 3))
    (folder / "watching.py").write_text(f"import sys; sys.path.insert(0, {str(EXAMPLES)!r}){WATCHING}")
    device = f"cuda:{torch.cuda.device_count() - 1}"
    command = [sys.executable, "-m", "pullback", "run", "watching.py", EXAMPLES / f"{name}.py", *OPTIONS[name].split()]
    done = subprocess.run(
        [*command, "--steps", "2", "--device", device], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"gradients on {device}\n") and not re.search(r"\b(nan|inf)\b", done.stdout)
    assert list(folder.glob("out/*.png"))
