"""A pickle reader that builds plain data, calls only what it is told is safe, and bounds the work it does.

Python's own reader cannot be made safe by `find_class` alone: a few bytes can make it allocate terabytes
(`bytearray(n)`, a memo index), hash a tuple for centuries, overflow the C stack, or set attributes on a class.
"""

from __future__ import annotations

import codecs
import collections
import pickle
import pickletools
from collections.abc import Callable, Iterable
from typing import Any

from pullback._core import Size, Tensor
from pullback._ops import devices
from pullback.serialization import tensors
from pullback.serialization.source import CorruptFileError, Source
from pullback.serialization.tensors import require

# The memo lets a pickle use one value many times, so copying and hashing are paid for out of an allowance.
_FREE_STEPS, _STEPS_PER_BYTE = 1 << 20, 8
_DEEPEST_KEY = 100
_KEYS_PER_HASH = 64

_LITERALS = frozenset(
    ("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE")
    + ("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8")
)
_FRESH: dict[str, Callable[[], Any]] = {
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
    "NEWFALSE": bool,
    "NEWTRUE": lambda: True,
}
_SIGNATURES: dict[Any, list[tuple[type, ...]]] = {
    collections.OrderedDict: [(), (list,)],
    collections.Counter: [(), (dict,)],
    set: [(), (list,)],
    frozenset: [(), (list,)],
    bytes: [()],
    bytearray: [(), (bytes,), (str, str)],
    codecs.encode: [(str, str)],
    complex: [(float, float)],
    Size: [(tuple,), (list,)],
    devices.device: [(str,), (str, int)],
}


class SafeUnpickler:
    """`find(module, name)` gives a global, and whether it may be called with any arguments."""

    def __init__(
        self,
        source: Source,
        find: Callable[[str, str], tuple[Any, bool]],
        persistent_load: Callable[[Any], Any] | None = None,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> None:
        self.source, self.find, self.persistent_load = source, find, persistent_load
        self.encoding, self.errors = encoding, errors
        self.stack: list[Any] = []
        self.outer_stacks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.trusted: dict[int, Any] = {}  # by id, like the next; holding the values keeps their ids unique
        self.unfinished: dict[int, Any] = {}  # made by a call here, and so open to BUILD
        self.keys_by_hash: dict[int, list[Any]] = {}
        self.steps = 0

    def load(self) -> Any:
        try:
            for opcode, argument, _ in pickletools.genops(self.source):  # type: ignore[arg-type]
                if opcode.name in _LITERALS:
                    self.stack.append(argument)
                else:
                    self._execute(opcode.name, argument)
            require(len(self.stack) == 1 and not self.outer_stacks, "its pickle does not end with one value")
        except (pickle.UnpicklingError, NotImplementedError, ImportError, OSError, MemoryError):
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {str(error)[:300]}"
            raise CorruptFileError(f"its pickle is invalid near byte {self.source.consumed} ({problem})") from error
        return self.stack[0]

    def _execute(self, operation: str, argument: Any) -> None:
        stack = self.stack
        match operation:
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = stack[-1]
            case "MEMOIZE":
                self.memo[len(self.memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MARK":
                self.outer_stacks.append(stack)
                self.stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(operation[-1]))))
            case "TUPLE" | "FROZENSET":
                items = self._pop_to_mark()
                self.stack.append(tuple(items) if operation == "TUPLE" else frozenset(self._keys(items)))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if operation == "APPEND" else self._pop_to_mark()
                target = self._container(list, collections.deque)
                type(target).extend(target, items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if operation == "SETITEM" else self._pop_to_mark()
                target = self._container(dict)
                for key, value in zip(self._keys(items[::2]), items[1::2], strict=True):
                    target[key] = value
            case "ADDITEMS":
                items = self._pop_to_mark()
                set.update(self._container(set), self._keys(items))
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = argument.split(" ", 1) if operation == "GLOBAL" else self._pop(2)
                require(type(module) is type(name) is str and len(module + name) < 1000, "a global has no valid name")
                found, is_trusted = self.find(module, name)
                if is_trusted:
                    self.trusted[id(found)] = found
                stack.append(found)
            case "REDUCE" | "NEWOBJ":
                function, arguments = self._pop(2)
                stack.append(self._call(function, arguments, operation == "NEWOBJ"))
            case "BUILD":
                self._build(stack[-2], stack.pop())
            case "BINPERSID" if self.persistent_load is not None:
                stack.append(self.persistent_load(stack.pop()))
            case "BINSTRING" | "SHORT_BINSTRING":  # Python 2's str
                raw = argument.encode("latin-1")
                stack.append(raw if self.encoding == "bytes" else raw.decode(self.encoding, self.errors))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                require(operation in _FRESH, f"its pickle uses {operation}, which weights_only=True does not allow")
                stack.append(_FRESH[operation]())

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.outer_stacks.pop()
        return items

    def _container(self, *kinds: type) -> Any:
        target = self.stack[-1]
        require(isinstance(target, kinds), f"its pickle adds items to a {type(target).__name__}")
        return target

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _FREE_STEPS + _STEPS_PER_BYTE * self.source.consumed:
            raise CorruptFileError(f"its pickle expands past the limit of {_STEPS_PER_BYTE} items for each byte")

    def _spend_on_copying(self, value: Any, depth: int = 2) -> None:
        if isinstance(value, (str, bytes, bytearray, tuple, list, dict, set, frozenset)):
            self._spend(len(value))
        if depth and isinstance(value, tuple):
            for part in value:
                self._spend_on_copying(part, depth - 1)

    def _spend_on_hashing(self, key: Any, depth: int = 0) -> None:
        if isinstance(key, (tuple, frozenset)):
            require(depth < _DEEPEST_KEY, f"a key is nested past the limit of {_DEEPEST_KEY} levels")
            self._spend(8 + len(key))
            for part in key:
                self._spend_on_hashing(part, depth + 1)
        elif isinstance(key, (int, str, bytes)):
            self._spend((key.bit_length() if isinstance(key, int) else len(key)) >> 8)

    def _keys(self, keys: Iterable[Any]) -> Iterable[Any]:
        """`keys`, once it is certain that a dict can take them in reasonable time."""
        for key in keys:
            self._spend_on_hashing(key)
            if type(key) is not str and not (type(key) is int and abs(key) < 2**60):  # these cannot be made to collide
                alike = self.keys_by_hash.setdefault(hash(key), [])
                if key not in alike:
                    alike.append(key)
                    require(len(alike) <= _KEYS_PER_HASH, f"more than the limit of {_KEYS_PER_HASH} keys share a hash")
        return keys

    def _call(self, function: Any, arguments: Any, allocates_only: bool) -> Any:
        require(type(arguments) is tuple and callable(function), "its pickle calls something that is not a function")
        self._spend_on_copying(arguments)
        if id(function) in self.trusted:
            made = function.__new__(function, *arguments) if allocates_only else function(*arguments)
        elif function in tensors.REBUILDERS:
            made = function(*arguments)
            self._protect_methods(made)
        elif function is tensors.parameter_class():
            made = tensors._rebuild_parameter(*arguments)
        else:
            self._check_arguments(function, arguments)
            made = function(*arguments)
        if id(function) in self.trusted or isinstance(made, (collections.OrderedDict, Tensor)):
            self.unfinished[id(made)] = made
        return made

    def _check_arguments(self, function: Any, arguments: tuple[Any, ...]) -> None:
        kinds = tuple(map(type, arguments))
        name = getattr(function, "__name__", type(function).__name__)
        require(kinds in _SIGNATURES.get(function, ()), f"its pickle calls {name} in a way that is not allowed")
        if kinds == (str, str):
            require(arguments[1] in ("latin1", "latin-1"), "its pickle uses an encoding other than latin1")
        elif arguments and function is collections.OrderedDict:
            require(all(type(pair) in (list, tuple) for pair in arguments[0]), "an OrderedDict has invalid items")
            self._keys([pair[0] for pair in arguments[0]])
        elif arguments and function in (set, frozenset, collections.Counter):
            self._keys(arguments[0])

    def _build(self, target: Any, state: Any) -> None:
        require(self.unfinished.pop(id(target), self) is target, f"its pickle alters a {type(target).__name__}")
        self._spend_on_copying(state)
        tensors.set_state(target, state)
        self._protect_methods(target)

    def _protect_methods(self, target: Any) -> None:
        if type(target) is collections.OrderedDict or isinstance(target, Tensor):
            for name in vars(target):
                if callable(getattr(type(target), name, None)):
                    raise CorruptFileError(f"its pickle replaces the method {type(target).__name__}.{name}")
