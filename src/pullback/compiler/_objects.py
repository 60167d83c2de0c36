"""Which Python objects are constants, which show all their state, and which hide some.

Classes are taken from `type`, since `isinstance` believes what a proxy says of itself.
"""

from __future__ import annotations

import builtins
import collections
import functools
import itertools
import math
import operator
import types
from typing import Any, Generic

import numpy as np

from pullback._core import Primitive, Size
from pullback._core.native import TensorBase
from pullback._kernels.plans.values import is_ours, is_plain
from pullback._ops import devices
from pullback.compiler._tracing import is_library, module_of

C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
C_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)

# What instances of these classes hold, and never change.
FIXED_PARTS: dict[type, tuple[str, ...]] = {
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
    staticmethod: ("__func__",),
}
# Classes written in C whose instances the walk can see through.
OPEN_CLASSES: set[Any] = {
    *FIXED_PARTS,
    *(object, type, Generic, int, float, complex, str, bytes, tuple, frozenset, list, set, dict),
    *(collections.OrderedDict, collections.defaultdict, types.SimpleNamespace, types.ModuleType, types.FunctionType),
    TensorBase,
}

_FIELD_GETTER = type(vars(collections.namedtuple("Fields", "first"))["first"])
_CONSTANT_CLASSES = {
    *(bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType, types.NotImplementedType),
    *(Size, devices.device, _FIELD_GETTER),
}
_PURE_BUILTINS = """
    abs all any bool callable dict divmod enumerate filter float frozenset int isinstance issubclass iter len list map
    max min next object pow range reversed round set slice sorted str sum super tuple type zip
"""
# What these give depends on their arguments alone. Some make objects with a hidden state, which die with the call.
PURE_CALLABLES = {
    id(each): each
    for each in (
        *[getattr(builtins, name) for name in _PURE_BUILTINS.split()],
        *[value for module in (math, operator, itertools) for value in vars(module).values() if callable(value)],
        *[value for value in vars(np).values() if type(value) is np.ufunc],
        functools.reduce,
        collections.deque,
        types.GenericAlias,
    )
    if each not in (operator.attrgetter, operator.methodcaller)
}

# The closures of these modules' functions hold only ops.
_CLOSED_MODULES = ("pullback._ops", "pullback._tensor_api", "pullback.nn.functional")


def is_constant(value: Any) -> bool:
    kind = type(value)
    if kind in _CONSTANT_CLASSES or id(value) in PURE_CALLABLES:
        return True
    if kind is Primitive:
        return value.is_builtin and is_ours(value.kernel.reference)
    if issubclass(kind, (np.dtype, np.generic)):
        return kind is not np.void and kind.__module__.startswith(("numpy", "ml_dtypes"))  # a void views its array
    return is_library(kind.__module__) and not issubclass(kind, (type, tuple, list)) and is_plain(value)


def hides_state(cls: type) -> bool:
    """Whether this class, leaving its bases aside, gives instances a state that is not in their attributes."""
    if cls in OPEN_CLASSES or cls is Size:  # whose one compiled method only reads the tuple
        return False
    return cls.__module__ == "weakref" or any(_is_c_method_of(cls, value) for value in vars(cls).values())


def _is_c_method_of(cls: type, value: Any) -> bool:
    if type(value) is types.BuiltinFunctionType:
        return value.__self__ is cls
    return type(value) in C_METHODS and value.__objclass__ is cls


def has_closed_functions(module: str) -> bool:
    return module.startswith(_CLOSED_MODULES)


def is_our_code(value: Any) -> bool:
    """Whether this member of a class is a method or a descriptor of ours that holds nothing of the user's."""
    kind = type(value)
    function = value.fget if kind is property else value.__func__ if kind in (staticmethod, classmethod) else value
    if type(function) is not types.FunctionType:
        return is_library(kind.__module__) and hasattr(kind, "__get__") and not kind.__module__.endswith("_skipping")
    module = module_of(function.__globals__)
    return is_library(module) and (function.__closure__ is None or has_closed_functions(module))
