"""Making public ops ask `__torch_function__`, only while somebody may answer. See Note [Overriding].

Programs keep ops in tables, as in `HANDLED[torch.add]`, and import them by name. So an op keeps its identity: its code
is exchanged for that of a relay, which either dispatches the call or passes it to a copy of the op as it was.

| While there is                                   | these are relayed                                   |
| a mode, a proxy or an overriding tensor          | all functions, methods and operators                |
| a known overriding class that is no tensor       | functions, and methods with a second tensor operand |
"""

from __future__ import annotations

import enum
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from pullback._core import Tensor
from pullback._core.native import TensorBase
from pullback._ops import overriding
from pullback._ops.export import is_operand
from pullback._ops.overriding import PLAIN_TYPES, claimants, dispatch
from pullback._tensor_api import publication

Op = Callable[..., Any]


class Extent(enum.IntEnum):
    NOTHING = 0
    OPERANDS = 1
    EVERYTHING = 2


_SETTINGS_MODULES = ("_tensor_api.settings", "_ops.random.generators", "amp._settings", "autograd.anomaly_mode")
_NOT_OPS = """
    __init__ __iter__ as_subclass from_numpy get_default_device is_storage is_tensor set_default_device
    set_default_tensor_type set_printoptions typename
""".split()  # noqa: SIM905
_READ_DATA_AS_IT_IS = ("tensor", "as_tensor", "asarray")  # only modes see these
# An operator is reported as the method that does the same.
_METHOD_FOR = {
    f"__{operator}__": method
    for pair in """
        add:add radd:add sub:sub mul:mul rmul:mul truediv:div mod:remainder pow:pow matmul:matmul neg:neg pos:positive
        abs:abs iadd:add_ isub:sub_ imul:mul_ itruediv:div_ ipow:pow_ imod:remainder_ ifloordiv:floor_divide_
        ne:ne lt:lt le:le gt:gt ge:ge
    """.split()  # noqa: SIM905
    for operator, method in [pair.split(":")]
}
# Installing every relay costs about as much as passing this many calls through them. Waiting for as many before
# removing them keeps a loop that enters a mode, or makes one short-lived tensor, from paying for it each time round.
_IDLE_CALLS = 2000

_RELAY_SOURCE = """
def enclose({cells}):
    def relay(*args, _relay, **kwargs):
        {claim_cells}
        return _relay.dispatch(args, kwargs) if _relay.is_claimed(args, kwargs) else _relay.plain(*args, **kwargs)
    return relay
"""


@functools.cache
def _relay_code(cell_count: int) -> CodeType:
    """A function accepts only code with as many free variables as its own has."""
    cells = ", ".join(f"cell{number}" for number in range(cell_count))
    source = _RELAY_SOURCE.format(cells=cells, claim_cells=cells and f"nonlocal {cells}")
    namespace: dict[str, Any] = {}
    exec(compile(source, os.path.join(os.path.dirname(__file__), "<relay>"), "exec"), namespace)
    return namespace["enclose"](*[None] * cell_count).__code__


class _Relay:
    """Decides, for one public op, whether a call goes to `plain` or to somebody's `__torch_function__`."""

    def __init__(self, public: Op, plain: Op, name: str) -> None:
        self.public, self.plain, self.name = public, plain, name

    def is_claimed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if _state.holders:
            if overriding.has_mode():
                return True
        elif _state.extent is Extent.EVERYTHING:
            _state.note_idle_call()
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) not in PLAIN_TYPES or type(value) is slice:
                return self.name not in _READ_DATA_AS_IT_IS and bool(claimants((*args, *kwargs.values())))
        return False

    def dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.name not in _METHOD_FOR:
            return dispatch(self.public, args, kwargs, [] if self.name in _READ_DATA_AS_IT_IS else None)
        if len(args) == 2 and not (is_operand(args[1]) or overriding.overrides(type(args[1]))):
            return NotImplemented
        return dispatch(getattr(Tensor, _METHOD_FOR[self.name]), args, kwargs)


class _FunctionRelay(_Relay):
    def __init__(self, op: Any) -> None:
        plain = FunctionType(op.__code__, op.__globals__, op.__name__, op.__defaults__, op.__closure__)
        plain.__kwdefaults__, plain.__annotations__ = op.__kwdefaults__, op.__annotations__
        plain.__qualname__ = op.__qualname__
        super().__init__(op, plain, op.__name__)
        self.needs_signature = not hasattr(op, "__wrapped__")
        self.extent = Extent.OPERANDS if _may_meet_a_stranger(op) else Extent.EVERYTHING

    def install(self) -> None:
        op: Any = self.public
        if self.needs_signature:
            op.__wrapped__ = self.plain
        op.__kwdefaults__ = {**(self.plain.__kwdefaults__ or {}), "_relay": self}  # first, for other threads' calls
        op.__code__ = _relay_code(len(op.__closure__ or ()))

    def remove(self) -> None:
        op: Any = self.public
        op.__code__ = self.plain.__code__
        op.__kwdefaults__ = self.plain.__kwdefaults__
        if self.needs_signature:
            del op.__wrapped__


class _CompiledMethodRelay(_Relay):
    """Stands on Tensor in front of a method of the compiled core, to which it is equal."""

    extent = Extent.EVERYTHING

    def __init__(self, name: str) -> None:
        super().__init__(self, getattr(TensorBase, name), name)
        self.__name__, self.__qualname__ = name, f"Tensor.{name}"

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        return self if tensor is None else MethodType(self, tensor)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.dispatch(args, kwargs) if self.is_claimed(args, kwargs) else self.plain(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.plain

    def __hash__(self) -> int:
        return hash(self.plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (Tensor, self.name)

    def install(self) -> None:
        if self.name not in vars(Tensor):
            publication.set_member(self.name, self)

    def remove(self) -> None:
        if vars(Tensor).get(self.name) is self:
            publication.set_member(self.name, None)


def _is_op(op: Any) -> bool:
    home = getattr(inspect.unwrap(op), "__globals__", {}).get("__name__", "").removeprefix("pullback.")
    is_setting = home in _SETTINGS_MODULES and op.__name__ != "_assert"
    return isinstance(op, FunctionType) and not is_setting and op.__name__ not in _NOT_OPS


def _may_meet_a_stranger(op: Op) -> bool:
    """A method's first operand is a tensor, and an operator lets the other operand's reflected method answer."""
    if not op.__qualname__.startswith("Tensor."):
        return True
    later = [(name, str(kind)) for name, kind in list(op.__annotations__.items())[1:] if name != "return"]
    return not op.__name__.startswith("__") and any(name == "other" or "Tensor" in kind for name, kind in later)


def _is_public(name: str) -> bool:
    return not name.startswith("_") or (name.endswith("__") and name not in vars(object))


class _State:
    """Which relays stand, and for whom."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.extent = self.least_extent = Extent.NOTHING
        self.holders: dict[int, Any] = {}  # weak references, by id
        self.idle_calls = 0
        compiled = [name for name, member in vars(TensorBase).items() if callable(member) and _is_public(name)]
        self.relays: list[Any] = list(map(_CompiledMethodRelay, compiled))
        self.covered: set[Op] = set()

    def cover(self, op: Op) -> None:
        with self.lock:
            if _is_op(op) and op not in self.covered:
                self.covered.add(op)
                self.relays.append(relay := _FunctionRelay(op))
                if relay.extent <= self.extent:
                    relay.install()

    def _change_to(self, extent: Extent) -> None:
        for relay in self.relays:
            if self.extent < relay.extent <= extent:
                relay.install()
            elif extent < relay.extent <= self.extent:
                relay.remove()
        self.extent = extent

    def require(self, extent: Extent) -> None:
        with self.lock:
            self.idle_calls = 0
            if extent > self.extent:
                self._change_to(extent)

    def note_idle_call(self) -> None:
        self.idle_calls += 1
        if self.idle_calls > _IDLE_CALLS:
            with self.lock:
                if not self.holders:
                    self._change_to(self.least_extent)


_state = _State()
publication.watch_ops(_state.cover)


def hold(holder: object) -> None:
    """Relay every op for as long as `holder` lives."""
    key, holders = id(holder), _state.holders
    holders[key] = weakref.ref(holder, lambda _: holders.pop(key, None))
    _state.require(Extent.EVERYTHING)


def expect_strangers() -> None:
    _state.least_extent = Extent.OPERANDS
    _state.require(Extent.OPERANDS)


class _Entry:
    """Lives from the entry of a mode to its exit."""


def push_mode(mode: Any) -> None:
    entries = vars(overriding.thread).setdefault("entries", [])
    entries.append(_Entry())
    hold(entries[-1])
    overriding.thread.modes.append(mode)


def pop_mode() -> Any:
    mode = overriding.thread.modes.pop()
    vars(overriding.thread)["entries"].pop()
    return mode


# ---- Subclasses of Tensor ----


def _relayed_attribute(attribute: Any) -> property:
    def access(action: Op) -> Op:
        def call(*args: Any) -> Any:
            asked = claimants(args)
            return dispatch(action, args, {}, asked, asks_mode=False) if asked else action(*args)

        return call

    return property(access(attribute.__get__), access(attribute.__set__), access(attribute.__delete__))


def _rows(tensor: Tensor) -> Any:
    return iter(tensor.unbind(0)) if tensor.ndim else Tensor.__iter__(tensor)


def _set_class(tensor: Tensor, cls: type[Tensor]) -> None:
    vars(object)["__class__"].__set__(tensor, cls)
    if overriding.overrides(cls):
        hold(tensor)


class _WatchedTensor:
    """A base for Tensor that notices the two ways in which a tensor gets a subclass.

    It is a base because only a class statement can define `__class__`.
    """

    __slots__ = ()
    __class__ = property(type, _set_class)

    def _as(self, cls: type[Tensor]) -> Tensor:
        made = vars(TensorBase)["_as"](self, cls)
        if overriding.overrides(cls):
            hold(made)
        return made


def prepare_subclass(cls: type[Tensor]) -> None:
    """Watch for instances of an overriding class. Its attributes are relayed on it, which spares plain tensors."""
    if _WatchedTensor not in Tensor.__bases__:
        publication.add_base(_WatchedTensor)
    for name in filter(_is_public, dir(Tensor)):
        member = inspect.getattr_static(Tensor, name)
        if inspect.isdatadescriptor(member) and name[0] != "_" and inspect.getattr_static(cls, name) is member:
            setattr(cls, name, _relayed_attribute(member))
    if cls.__iter__ is Tensor.__iter__:
        cls.__iter__ = _rows  # type: ignore[assignment, method-assign]
