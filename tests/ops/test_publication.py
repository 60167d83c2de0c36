"""How ops become public names: loading on first use, users' patches, pickles, and the generated files."""

import gc
import inspect
import pickle
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import pullback as torch
from pullback._ops import autocast
from pullback._tensor_api import index

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.host


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def in_fresh_process(code):
    done = python("-c", "import sys\nimport pullback as torch\n" + textwrap.dedent(code))
    assert done.returncode == 0, done.stderr


def test_the_index_and_the_stubs_are_current():
    done = python(ROOT / "tools" / "make_stubs.py", "--check")
    assert done.returncode == 0, done.stderr


def test_a_new_op_needs_one_file_and_one_command(tmp_path):
    for folder in ("src", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    package, tool = tmp_path / "src" / "pullback", tmp_path / "tools" / "make_stubs.py"
    (package / "_ops" / "pointwise" / "cubes.py").write_text(
        "from pullback._core import Tensor\nfrom pullback._ops.export import export\n\n"
        "@export()\ndef cubed(input: Tensor, scale: float = 1.5) -> Tensor:\n    return input**3 * scale\n"
    )
    checked = python(tool, "--check")
    assert checked.returncode and "_tensor_api/index.py" in checked.stderr and "make stubs" in checked.stderr
    assert python(tool).returncode == 0
    assert (package / "_tensor_api" / "index.py").read_text().count('"_ops.pointwise.cubes": "cubed"') == 2
    methods = (package / "_tensor_api" / "methods.pyi").read_text()
    assert "def cubed(self, scale: builtins.float = 1.5) -> Tensor" in methods


def test_each_deferred_module_can_load_first_and_declares_what_the_index_lists():
    in_fresh_process("""
        import importlib, os
        from pullback._tensor_api import index, publication

        for module in {*index.FUNCTIONS, *index.METHODS}:
            functions, methods = (set(table.get(module, "").split()) for table in (index.FUNCTIONS, index.METHODS))
            assert not functions & set(publication.FUNCTIONS) and not methods & set(publication.METHODS), module
            if not os.fork():
                importlib.import_module(f"pullback.{module}")
                os._exit(not (functions <= set(vars(torch)) and methods <= set(publication.METHODS)))
            assert os.wait()[1] == 0, module
    """)


def test_asking_for_a_missing_name_loads_nothing():
    in_fresh_process("""
        before = set(sys.modules)
        assert not hasattr(torch, "no_such_op") and "conv2d" in dir(torch)
        assert set(sys.modules) == before
    """)


PATCHES = {
    "replaced": """
        torch.Tensor.topk = torch.sort = mine = lambda x: "mine"
        x.argsort()
        assert x.topk() == "mine" and torch.sort is mine and x.sort().values.tolist() == [1, 2]
    """,
    "wrapped": """
        old = torch.Tensor.topk
        torch.Tensor.topk = lambda self, k: old(self, k).values
        x.argsort()
        assert x.topk(1).tolist() == [2]
    """,
    "wrapped before it loads": """
        old = vars(torch.Tensor)["topk"]
        torch.Tensor.topk = lambda self, k: old(self, k).values
        assert x.topk(1).tolist() == x.topk(1).tolist() == [2]
    """,
    "restored after it loads": """
        from unittest import mock
        with mock.patch.object(torch.Tensor, "topk", "mine"), mock.patch.object(torch, "load", "mine"):
            x.argsort()
            assert x.topk == torch.load == "mine"
        assert x.topk(1).values.tolist() == [2] and torch.load is torch.serialization.load
    """,
    "on a subclass": """
        class Mine(torch.Tensor):
            pass
        Mine.topk = lambda self, k: super(Mine, self).topk(k).values
        assert x.as_subclass(Mine).topk(1).tolist() == x.topk(1).values.tolist() == [2]
        assert x.as_subclass(Mine).topk(1).tolist() == [2]
    """,
    "an operator, when autocast is first used": """
        from pullback._ops import autocast
        torch.Tensor.__matmul__ = lambda self, other: "mine"
        autocast.use_settings(autocast.settings().switched("cuda", True))
        assert x @ x == "mine"
    """,
}


@pytest.mark.parametrize("code", PATCHES.values(), ids=PATCHES)
def test_a_patch_outlasts_the_loading_of_its_module(code):
    assert "topk" in index.METHODS["_ops.reductions.sorting"].split()
    in_fresh_process("x = torch.tensor([2, 1])\n" + textwrap.dedent(code))


@pytest.mark.parametrize("owner", [torch, torch.Tensor, torch.nn.functional, torch.linalg, torch.special])
def test_ops_pickle_by_public_names(owner):
    if owner is torch.Tensor:
        names = set(vars(owner)) - {"__new__", "_make_subclass"}
    else:
        names = re.findall(r"^def (\w+)", Path(owner.__file__).with_suffix(".pyi").read_text(), re.MULTILINE)
    ops = [op for name in names if inspect.isfunction(op := getattr(owner, name))]
    assert len(ops) > 30
    for op in ops:
        assert pickle.loads(pickle.dumps(op)) is op and "._" not in op.__module__, op


def test_a_method_pickles_as_a_member_of_tensor():
    assert re.search(rb"pullback.*Tensor\.reshape", pickle.dumps(torch.Tensor.reshape), re.DOTALL)
    with pytest.raises(TypeError, match=r"^reshape\(\)"):
        torch.reshape(torch.ones(1), sides=2)


def test_the_former_home_of_linear_is_still_found():
    assert pickle.loads(b"cpullback._ops.products\nlinear\n.") is torch.nn.functional.linear


@pytest.fixture
def before_any_autocast():
    """An earlier test may have used autocast, after which the ops that it lists ask whether it is on."""
    armed = set(autocast.ARMED)
    autocast.ARMED.clear()
    yield
    autocast.ARMED.update(armed)


@pytest.mark.usefixtures("before_any_autocast")
@pytest.mark.parametrize(
    ("call", "frames"),
    [(lambda x: x.tanh(), 1), (lambda x: torch.exp(x), 1), (lambda x: x.mul(x), 1), (lambda x: x < x, 1)],
)
def test_hot_calls_pass_through_few_python_frames(call, frames):
    x, entered = torch.ones(2), []
    gc.collect()
    for _ in range(3000):  # an earlier test's subclass or mode leaves its relays for that long
        call(x)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        call(x)
    finally:
        sys.setprofile(None)
    assert len(entered) - 1 == frames, entered


def test_only_the_publication_point_assigns_to_tensor():
    assigning = re.compile(r"setattr\(\s*Tensor\b|^\s*Tensor\.\w+ = ", re.MULTILINE)
    found = [path.name for path in (ROOT / "src").rglob("*.py") if assigning.search(path.read_text())]
    assert found == ["publication.py"]


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_the_import_defers_most_ops_and_leaves_the_collector_as_it_was(before):
    done = python(
        "-c",
        f"import gc, sys; {before}\n"
        "state = lambda: (gc.isenabled(), gc.get_freeze_count() > 0)\n"
        "found = state(); import pullback; assert state() == found\n"
        "assert not {'pullback._ops.reductions.totals', 'pullback._transforms.gradients'} & sys.modules.keys()\n"
        "x = pullback.ones(2, requires_grad=True)\n"
        "(x * pullback.ones(3, 2)).backward(pullback.ones(3, 2)); assert x.grad.tolist() == [3, 3]",
    )
    assert done.returncode == 0, done.stderr


def test_ops_that_were_first_used_while_sys_modules_was_patched_go_on_working():
    done = python(
        "-c",
        "import sys; from unittest import mock; import pullback as torch\n"
        "x = torch.ones(2, 2)\n"
        "with mock.patch.dict(sys.modules): x.sum(); kind = torch.nn.Linear\n"
        "assert x.cumsum(0).sum() == 6 and torch.linalg.norm(x) == 2\n"
        "from pullback.nn.modules.linear import Linear\n"
        "assert Linear is kind and sys.modules['pullback.nn'].__spec__.origin",
    )
    assert done.returncode == 0, done.stderr
