import re
import textwrap

import pytest

from pullback import explain

PRELUDE = """\
import copy, math, threading
import numpy as np
import pullback as torch
import pullback.nn as nn
import pullback.nn.functional as F
x, y = torch.randn(8, 4), torch.randn(8, 4)
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
opt = torch.optim.SGD(net.parameters(), lr=0.01)
def train(loss, opt=opt):
    opt.zero_grad()
    loss.backward()
    opt.step()
"""


@pytest.fixture
def watched(tmp_path):
    """Runs source under a watch. `«a¦b»` stands for a in the faulty script and for b in its corrected twin."""

    def run(source, corrected=False):
        chosen = re.sub(r"«(.*?)¦(.*?)»", r"\2" if corrected else r"\1", textwrap.dedent(source), flags=re.S)
        path = tmp_path / f"script_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(PRELUDE + chosen)
        with explain.watch() as report:
            exec(compile(path.read_text(), str(path), "exec"), {"__name__": "script"})
        assert report.failure is None, report.failure
        report.marked = {number for number, line in enumerate(path.read_text().splitlines(), 1) if "# <-" in line}
        return report

    return run
