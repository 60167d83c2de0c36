"""Outside the kernel layer, a tensor's array is only handed to kernels, read at the read point, or asked its layout.

The check follows each `._array`, `._physical` and `._writable_array()` through views, local variables and calls of
pullback's own functions. It reads the Python sources, and so does not see the compiled core.
"""

import ast
import functools
import importlib
import inspect
import sys
from pathlib import Path
from unittest import mock

import pytest

import pullback
from pullback._kernels import Kernel

pytestmark = pytest.mark.host
ROOT = Path(pullback.__file__).parent
LAYOUT = {"shape", "ndim", "size", "dtype", "strides", "itemsize", "nbytes", "flags", "ctypes"}
VIEWS = {"diagonal", "reshape", "squeeze", "swapaxes", "transpose", "view"}
# Whatever these modules define is a kernel, the read point or a layout helper.
TRUSTED_MODULES = ("pullback._kernels", "pullback._core.memory", "pullback._core.native")
TRUSTED_NAMES = {"id", "isinstance", "len", "type", "_over", "over", "laid_out", "fits", "may_share_memory"}
# What is let off, by the start of "file function", and why.
EXCUSED = {
    "explain/": "it measures arrays by itself, so that the program that it watches launches and reads nothing more",
    "serialization/tensors.py array": "loading fills new memory from a file",
    "_ops/shells.py shell_of": "a shell stands where the array would, and has no values to read",
    "_ops/autocast.py _cast_weight": "the cache keeps the array only to compare its identity",
    "_ops/random/draws.py variates": "the kernel is a parameter, which the check cannot look up",
}


class Source:
    def __init__(self, text, namespace):
        self.tree, self.namespace = ast.parse(text), namespace
        self.callers = {}  # by a function that an array has been followed into: the source and the node of that call
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def scope_of(self, node):
        while node is not self.tree and not isinstance(node, ast.FunctionDef):
            node = self.parents[node]
        return node

    def raw_arrays(self):
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Attribute) and node.attr in ("_array", "_physical", "_writable_array"):
                yield self.parents[node] if node.attr == "_writable_array" else node

    def violations(self):
        """The function and the line of each array that is misused."""
        misused = [node for node in self.raw_arrays() if not self.is_fine(node, frozenset())]
        return sorted((getattr(self.scope_of(node), "name", ""), node.lineno) for node in misused)

    def is_fine(self, node, seen):
        """Whether the array that `node` gives is used as it may be. `seen` holds the uses that led here."""
        if node in seen:
            return True
        seen |= {node}
        match parent := self.parents[node]:
            case ast.Attribute(attr=name):
                return name in LAYOUT or (name in VIEWS and self.is_fine(self.parents[parent], seen))
            case ast.Subscript(ctx=ast.Load()) if node is parent.value:
                return self.is_fine(parent, seen)
            case ast.IfExp() if node is not parent.test:
                return self.is_fine(parent, seen)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.Expr():
                return True
            case ast.Tuple(elts=items) if targets := self.unpacked_into(parent):
                return self.is_fine_as(targets[items.index(node)], seen)
            case ast.Tuple() | ast.List() | ast.Starred() | ast.ListComp():
                return self.is_fine(parent, seen)
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) | ast.NamedExpr(target=target):
                is_statement = isinstance(parent, ast.stmt)
                return self.is_fine_as(target, seen) and (is_statement or self.is_fine(parent, seen))
            case ast.Return() if caller := self.callers.get(self.scope_of(node)):
                return Source.is_fine(*caller, seen)
            case ast.Call() if node in parent.args:
                return self.is_fine_argument(parent, parent.args.index(node), seen)
        return False

    def unpacked_into(self, items):
        match self.parents[items]:
            case ast.Assign(targets=[ast.Tuple(elts=targets)]) if len(targets) == len(items.elts):
                return targets
        return None

    def is_fine_as(self, target, seen):
        return isinstance(target, ast.Name) and self.is_fine_variable(self.scope_of(target), target.id, seen)

    def is_fine_variable(self, scope, name, seen):
        uses = [each for each in ast.walk(scope) if isinstance(each, ast.Name) and each.id == name]
        if any(isinstance(self.parents[use], ast.AugAssign) for use in uses):
            return False
        return all(self.is_fine(use, seen) for use in uses if isinstance(use.ctx, ast.Load))

    def is_fine_argument(self, call, position, seen):
        if getattr(call.func, "attr", getattr(call.func, "id", None)) in TRUSTED_NAMES:
            return True
        callee = self.value_of(call.func)
        if isinstance(getattr(callee, "__self__", callee), Kernel):
            return True
        module = getattr(callee, "__module__", None) or ""
        if module.startswith(TRUSTED_MODULES):
            return True
        if not inspect.isfunction(callee) or not (
            module.startswith("pullback") or callee.__globals__ is self.namespace
        ):
            return False
        source = self if callee.__globals__ is self.namespace else source_of(module)
        for definition in source.tree.body:
            if isinstance(definition, ast.FunctionDef) and definition.name == callee.__name__:
                parameter = [*definition.args.args[position:], definition.args.vararg][0]
                with mock.patch.dict(source.callers, {definition: (self, call)}):
                    return source.is_fine_variable(definition, parameter.arg, seen)
        return False

    def value_of(self, node):
        """What a dotted name means, if it is global or a local variable that stands for a global one."""
        if isinstance(node, ast.Attribute):
            return getattr(self.value_of(node.value), node.attr, None)
        if not isinstance(node, ast.Name):
            return None
        for each in ast.walk(self.scope_of(node)):
            if isinstance(each, ast.Assign):
                targets, values = (getattr(side, "elts", [side]) for side in (each.targets[0], each.value))
                for target, value in zip(targets, values):
                    if getattr(target, "id", None) == node.id and isinstance(value, ast.Attribute):
                        return self.value_of(value)
        return self.namespace.get(node.id)


@functools.cache
def source_of(module):
    importlib.import_module(module)
    return Source(Path(sys.modules[module].__file__).read_text(), vars(sys.modules[module]))


def violations():
    for path in sorted(ROOT.rglob("*.py")):
        parts = path.relative_to(ROOT).with_suffix("").parts
        module = ".".join(("pullback", *[part for part in parts if part not in ("_compat", "__init__")]))
        if parts[0] != "_kernels" and any(Source(path.read_text(), {}).raw_arrays()):
            for function, line in source_of(module).violations():
                yield f"{'/'.join(parts)}.py {function}", line


def test_no_array_is_read_outside_the_kernels_and_the_read_point():
    found = list(violations())
    assert [f"{place}, line {line}" for place, line in found if not place.startswith(tuple(EXCUSED))] == []
    assert [start for start in EXCUSED if not any(place.startswith(start) for place, _ in found)] == []


PRELUDE = """
import numpy as np
from pullback import _kernels as kernels
from pullback._kernels.dispatch import read
def total(array): return array.sum()
def flipped(array): return array.transpose()
def doubled(array): return kernels.mul(array, 2.0)
def planted(x):
"""


def check(body):
    text, namespace = f"{PRELUDE}    {body}", {}
    exec(text, namespace)
    return Source(text, namespace).violations()


@pytest.mark.parametrize(
    "body",
    [
        "return x._array.sum()",
        "return x._physical",
        "return float(x._array[0])",
        "return np.isnan(x._physical[..., :1]).any()",
        "return (x._physical == 0).any()",
        "return 1 if x._array else 0",
        "return total(x._array)",
        "return flipped(x._array).sum()",
        "return kernels.neg(x._array * 2)",
        "x._writable_array()[()] = 1",
        "values = x._writable_array(); values += 1",
        "values = x._physical.view(np.uint64); return values.max()",
        "shape, values = x.shape, x._array; other = values; return other.item()",
        "return (values := x._array).size and values.any()",
        "x.kept = x._array",
    ],
)
def test_a_planted_violation_is_caught(body):
    assert [function for function, _ in check(body)] == ["planted"]


@pytest.mark.parametrize(
    "body",
    [
        "return read(x._physical).sum()",
        "return x._array.transpose().flags.c_contiguous",
        "return doubled(flipped(x._array))",
        "values, add = x._writable_array(), kernels.add; add.into(values, values, 1)",
    ],
)
def test_a_proper_use_passes(body):
    assert check(body) == []
