"""The one place that wraps ops for users, and installs them on Tensor and in the public modules.

Note [Publication]. An op declares its names with a decorator of `_ops/export.py`, and `publish` receives the
declaration when the op's module is imported. For example, `@export()` on `flatten` gives

    pullback.flatten    the op inside `_wrapped`, which adds `out=`, NumPy's spellings, autocast and float32 copies
    Tensor.flatten      the bare op, or a wrapper of its own if the method needs one too

Whatever must see every call of a public name belongs here, as `__torch_function__` does (Note [Overriding]). Calls from
one op to another do not pass through here.

`import pullback` loads only the basic ops. The generated `index.py` says which module declares each other name, and
that module is imported on the first use of the name. A name that the user has assigned is never overwritten.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from pullback._core import Tensor, dtypes, errors
from pullback._core.native import holds_narrow, speed_up_operators
from pullback._core.op.widening import in_float32
from pullback._ops import autocast, export, overriding, precision
from pullback._ops.arguments import blame_argument
from pullback._ops.autocast import ARMED
from pullback._ops.pointwise.outputs import computed_in
from pullback._tensor_api import index
from pullback._tensor_api.help import DeferredSignature, share_with_in_place

Op = Callable[..., Any]
# Libraries that find their backend by the module of a tensor's class call ours as they would NumPy.
_NUMPY_SPELLINGS = {"axis": "dim", "axes": "dims", "keepdims": "keepdim"}


# ---- Wrappers ----


def write_out(name: str, result: Any, out: Any) -> Any:
    """Honour `out=`. With grad enabled the write is recorded like any other."""
    if type(out) is Tensor is type(result) and result.dtype is out.dtype and result.shape == out.shape:
        return out._copy(result)
    if isinstance(result, (tuple, list)):
        if not isinstance(out, (tuple, list)) or len(out) != len(result):
            raise TypeError(f"{name}(): argument 'out' must be a tuple of {len(result)} Tensors")
        written = [write_out(name, part, target) for part, target in zip(result, out)]
        return getattr(type(result), "_make", tuple)(written)
    if not isinstance(out, Tensor):
        raise TypeError(f"{name}(): argument 'out' must be Tensor, not {type(out).__name__}")
    if not dtypes.can_cast(result.dtype, out.dtype):
        raise errors.unfit_dtype(result.dtype, out.dtype)
    if out.shape != result.shape:
        if out.numel():
            errors.warn(f"{name}(): out= had elements but another shape, and was resized to {list(result.shape)}.")
        out.resize_(result.shape)
    return out._copy(result)


def _parameters(op: Op) -> tuple[str, ...]:
    relay = (op.__kwdefaults__ or {}).get("_relay")
    code = (op if relay is None else relay.plain).__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _wrapped(op: Op, spellings: Mapping[str, str] = _NUMPY_SPELLINGS, adds_out: bool = True) -> Op:
    """`op` with `out=`, other `spellings` of its keywords, autocast, and float32 copies of 16-bit operands."""
    name, parameters = op.__name__, _parameters(op)
    renames = [(theirs, ours) for theirs, ours in spellings.items() if ours in parameters and theirs != ours]
    adds_out, takes_dtype = adds_out and "out" not in parameters, "dtype" in (op.__kwdefaults__ or ())
    widening = in_float32(op, name not in precision.AS_GIVEN_ON_GPU) if precision.needs_float32(op) else op
    special = frozenset([*dict(renames), *["out"] * adds_out])

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        out = None
        if kwargs and not special.isdisjoint(kwargs):
            out = kwargs.pop("out", None) if adds_out else None
            if takes_dtype and isinstance(out, Tensor) and kwargs.get("dtype") is None:
                kwargs["dtype"] = out.dtype
            for theirs, ours in renames:
                if theirs in kwargs and ours not in kwargs:
                    kwargs[ours] = kwargs.pop(theirs)
        try:
            if out is not None and not kwargs and computed_in(out, name, args):
                return out
            if ARMED and name in ARMED and out is None and autocast.applies():
                return autocast.run(name, widening, args, kwargs)
            if widening is not op and (holds_narrow(args) or (kwargs and holds_narrow(kwargs))):
                result = widening(*args, **kwargs)
            elif kwargs:
                result = op(*args, **kwargs)
            else:
                result = op(*args)
        except Exception as error:
            if overriding.has_stranger(args, kwargs):
                return overriding.dispatch(call, args, kwargs if out is None else kwargs | {"out": out})
            if isinstance(error, AttributeError):
                raise blame_argument(name, error) from None
            raise
        return result if out is None else write_out(name, result, out)

    vars(call)["adds_out"] = adds_out  # for its signature
    return call


# A primitive checks and widens its own operands, so these two do less than `_wrapped`, and with a fixed signature.


def _unary(name: str, op: Op) -> Op:
    def call(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        try:
            if out is not None:
                return out if computed_in(out, name, (input,)) else write_out(name, op(input), out)
            return autocast.run(name, op, (input,), {}) if name in ARMED and autocast.applies() else op(input)
        except Exception:
            if not overriding.has_stranger((input,)):
                raise
            return overriding.dispatch(call, (input,), {} if out is None else {"out": out})

    return call


def _binary(name: str, op: Op) -> Op:
    def call(input: Any, other: Any, *, out: Tensor | None = None) -> Tensor:
        try:
            if out is not None:
                return out if computed_in(out, name, (input, other)) else write_out(name, op(input, other), out)
            if name in ARMED and autocast.applies():
                return autocast.run(name, op, (input, other), {})
            return op(input, other)
        except Exception:
            if not overriding.has_stranger((input, other)):
                raise
            return overriding.dispatch(call, (input, other), {} if out is None else {"out": out})

    return call


def _in_place(op: Op) -> Op:
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        try:
            return input._overwrite(op(input, *args, **kwargs))
        except AttributeError as error:
            raise blame_argument(update.__name__, error) from None

    return update


def _with_autocast(name: str, operator: Op) -> Op:
    @functools.wraps(operator)
    def call(self: Tensor, other: Any) -> Any:
        return autocast.run(name, operator, (self, other), {}) if autocast.applies() else operator(self, other)

    return _named(call, f"Tensor.{name}")


def _arm_operators() -> None:
    """Python looks an operator up on each use, so operators need no check until autocast is first switched on."""
    for name in autocast.OPERATORS:
        setattr(Tensor, name, _with_autocast(name, getattr(Tensor, name)))


# ---- Installing ----

# All that has been published, whatever the user has assigned since.
FUNCTIONS: dict[str, Any] = {}
METHODS: dict[str, Any] = {}
_ops: list[Op] = []
_op_watchers: list[Callable[[Op], None]] = [_ops.append]


def overridable(*ops: Op) -> None:
    """Let `__torch_function__` take these functions over."""
    for op in ops:
        for watch in _op_watchers:
            watch(op)


def watch_ops(watch: Callable[[Op], None]) -> None:
    """Call `watch` with each public op, of those published so far and of those to come."""
    _op_watchers.append(watch)
    for op in _ops:
        watch(op)


def set_member(name: str, value: Any) -> None:
    """Put `value` in front of a member that Tensor inherits. None takes it away again."""
    if value is None:
        delattr(Tensor, name)
    else:
        setattr(Tensor, name, value)


def add_base(base: type, last: bool = False) -> None:
    """Give Tensor another base. Its metaclass does not pass to Tensor, as it would in a class statement."""
    Tensor.__bases__ = (*Tensor.__bases__, base) if last else (base, *Tensor.__bases__)
    speed_up_operators(Tensor)  # the assignment has undone that


def _named(op: Op, path: str, module: str = "pullback") -> Op:
    """Pickle and `help` know a function by these attributes."""
    op.__module__, op.__qualname__, op.__name__ = module, path, path.rpartition(".")[2]
    vars(op)["__signature__"] = DeferredSignature.of(op)
    overridable(op)
    return op


def _copy_of(op: Any) -> Op:
    """The same code under another name, which costs no frame."""
    copy = FunctionType(op.__code__, op.__globals__, None, op.__defaults__, op.__closure__)
    copy.__kwdefaults__ = op.__kwdefaults__
    return functools.update_wrapper(copy, op)


def _function_and_method(declared: export.Declaration) -> tuple[Op, Op]:
    """These are two objects, so that `__torch_function__` can tell `x.sum()` from `torch.sum(x)`."""
    op, name = declared.target, declared.names[0]
    if declared.form != "op":
        wrap = _unary if declared.form == "unary" else _binary
        return _named(wrap(name, op), name), _named(wrap(name, op), f"Tensor.{name}")
    parameters = _parameters(op)
    needs_autocast = name in autocast.NAMED_OPS and not declared.checks_autocast
    method_is_wrapped = needs_autocast or "dim" in parameters or precision.needs_float32(op)
    if not declared.function:
        method = _named(_wrapped(op) if method_is_wrapped else op, f"Tensor.{name}")
        return method, method
    function = _named(_wrapped(op) if method_is_wrapped or "out" not in parameters else op, name)
    if not declared.method:
        return function, function
    return function, _named(_wrapped(op) if method_is_wrapped else _copy_of(op), f"Tensor.{name}")


def _install(declared: export.Declaration, name: str, function: Any, method: Any) -> None:
    is_operator = declared.method and name.startswith("__")
    if declared.function and not is_operator:
        FUNCTIONS[name] = function
        vars(sys.modules["pullback"]).setdefault(name, function)
    if declared.method:
        METHODS[name] = method
        if name not in vars(Tensor) or isinstance(vars(Tensor)[name], _DeferredMember):
            setattr(Tensor, name, method)


def publish(declared: export.Declaration) -> None:
    if declared.form != "text":
        _publish_names(declared)
    name = declared.names[0]
    for published in (FUNCTIONS, METHODS):
        if declared.form == "text" and name in published:
            published[name].__doc__ = declared.target
        share_with_in_place(name, published)


def _publish_names(declared: export.Declaration) -> None:
    function, method = (declared.target,) * 2 if declared.form == "value" else _function_and_method(declared)
    for name in declared.names:
        _install(declared, name, function, method)
    if declared.in_place:
        update = _named(_in_place(method), f"{'' if declared.function else 'Tensor.'}{declared.names[0]}_")
        for name in declared.names:
            _install(declared, f"{name}_", update, update)


def publish_in(module: str, *ops: Op, first_operand: tuple[str, ...] = (), **renamed: Op) -> None:
    """Make ops the functions of a module such as `linalg`. `first_operand` lists keywords for their first parameter."""
    for name, op in ({op.__name__: op for op in ops} | renamed).items():
        spellings = _NUMPY_SPELLINGS | {theirs: ours for theirs in first_operand for ours in _parameters(op)[:1]}
        setattr(sys.modules[module], name, _named(_wrapped(op, spellings), name, module))


def publish_layers(module: str, bare: tuple[str, ...]) -> None:
    """Wrap the functions that `nn.functional` has imported, except the `bare` ones. They take no added keywords."""
    namespace = vars(sys.modules[module])
    for name, op in list(namespace.items()):
        if name[0].islower():
            namespace[name] = _named(op if name in bare else _wrapped(op, {}, adds_out=False), name, module)
    for name in namespace:
        share_with_in_place(name, namespace)


# ---- Loading on first use ----

DEFERRED_FUNCTIONS = {name: module for module, names in index.FUNCTIONS.items() for name in names.split()}


def _loaded(name: str, module: str, published: dict[str, Any]) -> Any:
    importlib.import_module(f"pullback.{module}")
    if name not in published:
        raise ImportError(f"the index lists {name} under {module}, which has not declared it; run `make stubs`")
    return published[name]


def load_function(name: str) -> Any:
    return _loaded(name, DEFERRED_FUNCTIONS[name], FUNCTIONS)


class _DeferredMember:
    """Holds a member's place on Tensor until its module loads. One that a patch has saved goes on working after."""

    def __init__(self, name: str, module: str) -> None:
        self.name, self.module = name, module

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        member = _loaded(self.name, self.module, METHODS)
        return member.__get__(tensor, owner) if hasattr(member, "__get__") else member

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__get__(None, Tensor)(*args, **kwargs)


for _module, _names in index.METHODS.items():
    for _name in _names.split():
        setattr(Tensor, _name, _DeferredMember(_name, _module))
export.subscribers.append(publish)
autocast.on_first_use.append(_arm_operators)
overriding.on_stranger.append(lambda: importlib.import_module("pullback._tensor_api.relays").expect_strangers())
