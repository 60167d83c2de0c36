import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


class Run:
    def __init__(self, name, arguments, out):
        command = [sys.executable, "-m", "pullback", "run", EXAMPLES / f"{name}.py", "--out", out, *map(str, arguments)]
        self.process = subprocess.run(command, capture_output=True, text=True, timeout=600)
        self.out = out

    @property
    def output(self):
        assert self.process.returncode == 0, self.process.stderr
        return self.process.stdout

    @property
    def error(self):
        assert self.process.returncode != 0 and "Traceback" not in self.process.stderr, self.process.stderr
        return self.process.stderr

    def figures(self, label):
        """The numbers on the line of output that has `label`."""
        return [float(each) for each in re.search(f"{label}: (.*)", self.output)[1].split("->")]

    def drew(self, *names):
        return all((self.out / name).read_bytes().startswith(b"\x89PNG") for name in names)


@pytest.fixture
def run(tmp_path):
    return lambda name, *arguments: Run(name, arguments, tmp_path / "out")
