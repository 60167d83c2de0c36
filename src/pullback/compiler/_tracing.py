"""Finding which code a call runs, and which names are on the lines that it runs.

Code is of three kinds. The user's is read line by line. Ours is judged by its module. That of the standard library and
NumPy is trusted where ours is the caller, and counts as the user's otherwise.

Code objects go by their ids here, since two of them compare equal even if they come from different files.
"""

from __future__ import annotations

import builtins
import dataclasses
import gc
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from pullback._kernels.plans.values import Unplannable
from pullback.compiler._bytecode import Lookup, Scope, lookups_in

Namespace = dict[str, Any]


def _ours(names: str) -> tuple[str, ...]:
    return tuple(f"pullback.{name}" for name in names.split())


# Our modules and functions that act on tensors alone, in ways that a recording sees. Each is the start of a full name.
_PURE = _ours("""
    _core. _kernels. _lazy. _ops. _transforms. _tensor_api.construction. _tensor_api.history. _tensor_api.publication.
    _tensor_api.interchange. _tensor_api.settings._assert _tensor_api.settings._check _absent.never _absent.no_effect
    _absent.unchanged autograd._ autograd.forward_ad. autograd.functional. autograd.variable. compiler. fft. func.
    linalg. nn._top_level. nn.functional. nn.grad. nn.init. special.
""")
# Those that also read the attributes of their objects, and tables of their own.
_WITH_STATE = _ours("""
    amp. autograd.function. compiler._optimized_module. distributions. nn.modules. nn.parameter. nn.utils. optim.
    utils._pytree.
""")
# Of both, these are left out. They read what no name on their lines leads to, or ask the operating system.
_IMPURE = _ours("optim.lr_scheduler. _ops.random.generators.Generator.seed")
_IMPURE_METHODS = ("__repr__", "state_dict")  # of objects with state

_STANDARD_FILES = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_NUMERICAL_PACKAGES = {"numpy", "scipy", "ml_dtypes"}
# The core calls these, and has no frame to show for it. The walk refuses weak containers.
_ALWAYS_TRUSTED = {"abc", "enum", "weakref"}

# These tell where a tensor lies or what it has been through, or read attributes that no line names.
_TELLING_NAMES = {
    *("_base", "_is_view", "_version", "grad_fn", "is_inference", "output_nr", "retains_grad"),
    *("data_ptr", "is_pinned", "is_set_to", "is_shared", "numpy", "storage_offset"),
    *("format", "format_map"),
}
_HARMLESS_DUNDERS = {
    *("__call__", "__enter__", "__exit__", "__getitem__", "__init__", "__iter__", "__len__", "__setitem__"),
    *("__class__", "__doc__", "__name__"),
}


def is_library(module: str) -> bool:
    return module.partition(".")[0] == "pullback"


def has_state(module: str) -> bool:
    """Whether this is a module of ours whose code reads attributes by the names in `Names.library_attributes`."""
    return f"{module}.".startswith(_WITH_STATE)


def module_of(namespace: Namespace) -> str:
    return name if type(name := namespace.get("__name__")) is str else ""


class Global(NamedTuple):
    namespace: Namespace
    name: str
    path: str  # as the user wrote it, such as "np.pi"


Globals = dict[tuple[int, str], Global]  # by the id of the namespace, and the name


@dataclasses.dataclass
class Names:
    """What the lines that ran look up."""

    attributes: set[str] = dataclasses.field(default_factory=set)
    library_attributes: set[str] = dataclasses.field(default_factory=set)  # of our code with state, on any of its lines
    cells: set[str] = dataclasses.field(default_factory=set)
    globals: Globals = dataclasses.field(default_factory=dict)
    # Of `np.pi` and of `getattr(x, "y")`, the first name. Nothing else is done with its value.
    passed_globals: Globals = dataclasses.field(default_factory=dict)
    library_globals: Globals = dataclasses.field(default_factory=dict)
    user_codes: dict[int, CodeType] = dataclasses.field(default_factory=dict)
    library_codes: dict[int, CodeType] = dataclasses.field(default_factory=dict)
    trusted_codes: dict[int, CodeType] = dataclasses.field(default_factory=dict)

    def covers(self, other: Names) -> bool:
        """The codes are left out, since a recording runs more than a trace. The walk checks those that it meets."""
        kinds = [kind for kind in vars(self) if not kind.endswith("_codes")]
        return all(set(vars(other)[kind]) <= set(vars(self)[kind]) for kind in kinds)

    def __or__(self, other: Names) -> Names:
        return Names(**{kind: found | vars(other)[kind] for kind, found in vars(self).items()})

    def add_user_code(self, code: CodeType, namespace: Namespace, lines: set[int]) -> None:
        self.user_codes[id(code)] = code
        for lookup in lookups_in(code, lines):
            where = f"{code.co_filename}:{lookup.line}"
            if lookup.scope is Scope.UNKNOWN:
                raise Unplannable(f"it imports, or defines or matches a class, at {where}")
            if lookup.scope is Scope.CELL:
                self.cells.add(lookup.name)
                continue
            attributes = self._add_global(lookup, namespace) if lookup.scope is Scope.GLOBAL else (lookup.name,)
            for name in attributes:
                if name in _TELLING_NAMES or (name.startswith("__") and name not in _HARMLESS_DUNDERS):
                    raise Unplannable(f"it uses .{name} at {where}")
                self.attributes.add(name)

    def _add_global(self, lookup: Lookup, namespace: Namespace) -> tuple[str, ...]:
        """Go through modules as far as the attributes after the name lead, and return the rest of these.

        Otherwise `np.pi * x.sum()` would count as a use of `np.sum`.
        """
        name, path, rest = lookup.name, lookup.name, lookup.attributes
        if name not in namespace:
            self.passed_globals[id(namespace), name] = Global(namespace, name, path)
            namespace = vars(builtins)
        while rest and type(value := namespace.get(name)) is ModuleType and rest[0] in vars(value):
            if rest[0].startswith("__") or (rest[0] in _TELLING_NAMES and is_library(value.__name__)):
                break
            self.passed_globals[id(namespace), name] = Global(namespace, name, path)
            namespace, name, path, rest = vars(value), rest[0], f"{path}.{rest[0]}", rest[1:]
        is_passed = lookup.has_literal_name and namespace.get(name) in (getattr, hasattr)
        (self.passed_globals if is_passed else self.globals)[id(namespace), name] = Global(namespace, name, path)
        return rest

    def add_library_code(self, code: CodeType, namespace: Namespace, lines: set[int]) -> None:
        self.library_codes[id(code)] = code
        module = module_of(namespace)
        full_name = f"{module}.{code.co_qualname}"
        if lines and any("warn" in (each.name, *each.attributes) for each in lookups_in(code, lines)):
            raise Unplannable(f"{code.co_name} gives a warning")
        is_known = full_name.startswith(_PURE + _WITH_STATE) or code.co_name == "__getattr__"  # which loads a name
        if not is_known or full_name.startswith(_IMPURE) or (has_state(module) and code.co_name in _IMPURE_METHODS):
            raise Unplannable(f"it calls {full_name.replace('pullback', 'torch', 1)}, which may have other effects")
        if has_state(module):
            self.library_attributes.update(code.co_names)
            for name in namespace.keys() & code.co_names:
                self.library_globals[id(namespace), name] = Global(namespace, name, name)


class Tracer:
    """Notes the frames and the lines that one call runs on this thread."""

    def __init__(self) -> None:
        self._lines: defaultdict[int, set[int]] = defaultdict(set)  # by code
        self._frames: dict[tuple[int, int], tuple[CodeType, Namespace, Any]] = {}  # each with what traces its lines
        self._trusted: dict[int, CodeType] = {}
        self._is_complete = False

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        on_call, was_collecting = self._on_call, gc.isenabled()
        gc.disable()  # or the collector's callbacks and other objects' finalizers would count as the function's code
        try:
            sys.settrace(on_call)
            return function(*args, **kwargs)
        finally:
            self._is_complete = sys.gettrace() is on_call
            if self._is_complete:  # a debugger that was started in the call stays
                sys.settrace(None)
            if was_collecting:
                gc.enable()

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code, namespace = frame.f_code, frame.f_globals
        if (known := self._frames.get(key := (id(code), id(namespace)))) is None:
            module = module_of(namespace)
            if self._is_trusted(frame, module):
                self._trusted[id(code)] = code
                return None
            has_lines = not is_library(module) or "warn" in code.co_names
            known = self._frames[key] = code, namespace, self._on_line if has_lines else None
        return known[2]

    def _is_trusted(self, frame: FrameType, module: str) -> bool:
        package, caller = module.partition(".")[0], frame.f_back
        is_standard = package in sys.stdlib_module_names and frame.f_code.co_filename.startswith(_STANDARD_FILES)
        if module.startswith("namedtuple_") or (is_standard and module in _ALWAYS_TRUSTED):
            return True
        if caller is None or not (is_standard or package in _NUMERICAL_PACKAGES):
            return False
        if is_library(calling_module := module_of(caller.f_globals)):
            return not calling_module.startswith("pullback.compiler")  # which calls the user's function
        return id(caller.f_code) in self._trusted and (id(caller.f_code), id(caller.f_globals)) not in self._frames

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            self._lines[id(frame.f_code)].add(frame.f_lineno)
        return self._on_line

    def names(self) -> Names:
        """Raises Unplannable at anything that no guard could stand for."""
        if not self._is_complete:
            raise Unplannable("a debugger took over in the call")
        names = Names(trusted_codes=self._trusted)
        for code, namespace, _ in self._frames.values():
            add = names.add_library_code if is_library(module_of(namespace)) else names.add_user_code
            add(code, namespace, self._lines[id(code)])
        return names
