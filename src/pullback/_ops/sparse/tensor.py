"""The sparse tensor, and the two ways between it and its values.

Note [Sparse tensors]. A sparse tensor is a shell (Note [Shells]) around a Pattern and a dense tensor of values. Every
sparse op takes the values out with `stored`, works on them with dense ops, and ends with `assembled`:

    assembled(pattern, stored(x).sin())

So the contract, forward mode and vmap hold as they do for those dense ops. The history and the tangents belong to the
sparse tensor itself, so that leaves, hooks and Functions treat it as any other. `stored` and `assembled` each add a
node, and each is the other's backward. A gradient therefore has the pattern of its tensor, without the repeats.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from pullback._core import Node, Primitive, Saved, Size, Tensor, dtypes, errors, memory, thread_state, user_site
from pullback._core.define import constant
from pullback._core.native import Shell, TensorBase, inherit_cut, nothing, shell_tensor
from pullback._kernels.device import Device
from pullback._ops import devices
from pullback._ops.creation.factories import zero_derivative
from pullback._ops.export import is_recorded
from pullback._ops.indexing.subscripts import put, put_add, take
from pullback._ops.overriding import NoArrayError, Op, _disabled_torch_function_impl
from pullback._ops.shells import NoArray, operands, public_name, shell_of
from pullback._ops.sparse.pattern import Merged, Pattern, equal_pairs

F = TypeVar("F", bound=Op)
_OFFERED: dict[str, Op] = {}  # by the name of the public op
# Each is given a primitive, its arguments and whether to work in place, and gives a result or NotImplemented.
primitive_handlers: list[Callable[[Primitive, tuple[Any, ...], bool], Any]] = []


def not_offered(what: str) -> str:
    return f"{what} is not offered for sparse tensors. If the dense tensor fits in memory, call to_dense() first"


class Entries(NoArray):
    """What the aliases of a sparse tensor share."""

    values: Tensor  # without history

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        Shell.__init__(self, (*pattern.sizes, *values.shape[1:]), values.dtype.numpy, values._device)
        self.hold(pattern, values)

    def hold(self, pattern: Pattern, values: Tensor) -> None:
        held = constant(values)
        self.pattern, self.values, held._reach = pattern, held, values._reach
        root = values if values._base is None else values._base
        self._weights = values._alias() if root.requires_grad and root.is_leaf else None

    def to_record(self, tensor: Tensor) -> Tensor:
        """A new alias of the values, to be given a node. Rule 2 applies to it if they are a leaf's."""
        if self._weights is None and tensor.is_leaf:
            self._weights = constant(self.values).requires_grad_()
        alias = (self.values if self._weights is None else self._weights)._alias()
        alias._tangents = None
        return alias

    def blank_alias(self, tensor: Tensor) -> Tensor:
        return TensorBase.__new__(SparseTensor)

    def unused_gradient(self, shape: Size, dtype: dtypes.dtype, device: Device) -> Callable[[], Tensor]:
        return functools.partial(_nothing_at, self.pattern, shape[len(self.pattern.sizes) :], dtype, device)

    def problem(self) -> str:
        return not_offered("this op")

    def apply(self, op: Primitive, args: tuple[Any, ...], in_place: bool = False) -> Any:
        for handle in primitive_handlers:
            if (result := handle(op, args, in_place)) is not NotImplemented:
                return result
        raise NoArrayError(not_offered(f"{op.name}() with these operands"), self.take_over)

    def apply_in_place(self, op: Primitive, args: tuple[Any, ...]) -> Any:
        return self.apply(op, args, True)

    def take_over(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (name := public_name(op)) not in _OFFERED or not any(map(is_sparse, operands(args, kwargs))):
            raise NotImplementedError(not_offered(f"{name}() with these operands")) from None
        out = kwargs.pop("out", None)
        result = _OFFERED[name](*args, **kwargs)
        return result if out is None else out.copy_(result)

    def saved(self, tensor: Tensor) -> Entries:
        return _SavedEntries(self.pattern, self.to_record(tensor) if tensor.requires_grad else self.values)


class _SavedEntries(Entries):
    def hold(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self._saved = pattern, Saved(values, -1, False)

    @property
    def values(self) -> Tensor:  # type: ignore[override]
        return constant(self._saved.unpack())

    def to_record(self, tensor: Tensor) -> Tensor:
        return self._saved.unpack()._alias()

    @contextlib.contextmanager
    def put_back_in(self, live: Tensor) -> Iterator[None]:
        """Let `live` hold the saved entries for a while, if it has changed."""
        now = shell_of(live)
        before = dict(vars(now))
        if self.has_changed_in(live):
            now.hold(self.pattern, self.values)
        try:
            yield
        finally:
            vars(now).update(before)

    def has_changed_in(self, live: Tensor) -> bool:
        now = shell_of(live)
        if now.pattern is not self.pattern:
            return True
        then: Any = self._saved.array
        return then is not now.values._physical and not memory.same_bits(then, now.values._physical)


class SparseTensor(Tensor):
    """The class of the tensors in a sparse layout. `offer` gives it most of its methods."""

    __torch_function__: Any = _disabled_torch_function_impl

    @property
    def layout(self) -> Any:  # type: ignore[override]
        return pattern_of(self).layout

    @property
    def is_sparse(self) -> Any:  # type: ignore[override]
        return self.layout is devices.sparse_coo

    @property
    def is_sparse_csr(self) -> Any:  # type: ignore[override]
        return self.layout is devices.sparse_csr

    @property
    def data(self) -> Any:
        return self._detached(".data")

    @data.setter
    def data(self, value: Tensor) -> None:
        if not is_sparse(value):
            raise RuntimeError("the data of a sparse tensor must be a sparse tensor")
        vars(TensorBase)["data"].__set__(self, value)

    def _refuse(self, *args: Any) -> NoReturn:
        raise shell_of(self).refuse()

    _array: Any = property(_refuse)
    stride: Any = _refuse  # an op that lays a new tensor out like this one would make it dense
    _export: Any = _refuse
    _writable_array: Any = _refuse

    def _over(self, array: Any, levels: Any) -> Any:
        return shell_tensor(SparseTensor, array)

    def _as(self, cls: Any) -> Any:
        return vars(TensorBase)["_as"](self, _sparse_class(cls))

    def _overwrite(self, result: Any) -> Any:
        if result is self:
            return self
        if result._device is not self._device:
            raise errors.mixed_devices("an in-place op", [self, result])
        if result.dtype is not self.dtype and not dtypes.can_cast(result.dtype, self.dtype):
            raise errors.unfit_dtype(result.dtype, self.dtype)
        return self._copy(result)

    def _copy(self, source: Any) -> Any:
        if not is_sparse(source):
            raise NotImplementedError(not_offered("writing a dense tensor in place"))
        if source.shape != self.shape:
            raise errors.unfit_result(source.shape, self.shape)
        source = source.to(self.device, self.dtype).to_sparse(layout=self.layout)
        entries, new = shell_of(self), shell_of(source)
        is_tracked = is_recorded(self) or is_recorded(source)
        self._rebase(source)
        if new.pattern.has_entries_of(entries.pattern) and not is_tracked and 0 not in entries.values.stride():
            entries.values.copy_(new.values)
            entries.pattern = new.pattern
        else:  # a tensor that shares the old values must not get new ones without their history
            entries.hold(new.pattern, new.values.clone())
        return self

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        if not self.is_leaf:
            raise RuntimeError("only a leaf can be copied with deepcopy; use clone() or detach().clone()")
        made = memo[id(self)] = self.detach().clone()._as(type(self)).requires_grad_(self.requires_grad)
        made.grad = copy.deepcopy(self.grad, memo)
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        pattern, cls = pattern_of(self), Tensor if type(self) is SparseTensor else type(self).__bases__[-1]
        fields = pattern.indices, pattern.sizes, pattern.is_coalesced, pattern.layout, pattern.index_dtype
        return rebuild, (cls, fields, shell_of(self).values, self.requires_grad), vars(self) or None


def rebuild(cls: type[Tensor], fields: tuple[Any, ...], values: Tensor, requires_grad: bool) -> Tensor:
    return assembled(Pattern(*fields), values)._as(cls).requires_grad_(requires_grad)


@functools.cache
def _sparse_class(cls: type[Tensor]) -> type[Tensor]:
    """The class of a sparse tensor that is also a `cls`, such as a Parameter."""
    if issubclass(SparseTensor, cls) or issubclass(cls, SparseTensor):
        return SparseTensor if cls is Tensor else cls
    return type(cls)(cls.__name__, (SparseTensor, cls), {"__module__": cls.__module__})  # type: ignore[misc]


def offer(*aliases: str, name: str | None = None, method: bool = True) -> Callable[[F], F]:
    """Declare what a public op, under its name and each alias, does for a sparse tensor."""

    def declare(op: F) -> F:
        for each in (name or op.__name__, *aliases):
            _OFFERED[each] = op
            if method and "." not in each:
                setattr(SparseTensor, each, op)
        return op

    return declare


def is_sparse(value: object) -> bool:
    return isinstance(value, SparseTensor)


def pattern_of(tensor: Tensor) -> Pattern:
    return shell_of(tensor).pattern


# ---- The two nodes ----


class PatternNode(Node):
    """A node that keeps only a pattern, and so may run any number of times."""

    pattern: Pattern

    def begin(self, pattern: Pattern, source: Tensor, result: Tensor) -> None:
        self.pattern = pattern
        self._connect([source._edge], 1, user_site())
        self._attach(result, 0)

    def _release(self) -> bool:
        return False


class SparseTensorBackward0(PatternNode):
    def _backward(self, gradients: tuple[Any, ...], needs: tuple[bool, ...]) -> list[Tensor | None]:
        return [None if gradients[0] is None else values_at(gradients[0], self.pattern)]


class ValuesBackward0(PatternNode):
    def _backward(self, gradients: tuple[Any, ...], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if (g := gradients[0]) is None or self.pattern.is_coalesced:
            return [None if g is None else assembled(self.pattern, g)]
        merged = self.pattern.merged  # the entries of one place have one gradient, which must count once
        return [assembled(merged.pattern, take(g, 0, merged.firsts))]


def _pass_cut(source: Tensor, result: Tensor) -> None:
    """For rules 4 and 6."""
    is_cut = source.requires_grad and not result.requires_grad
    inherit_cut(result, (source,), "no_grad" if is_cut else None)
    if is_cut:
        result._note_cut("no_grad")


def assembled(pattern: Pattern, values: Tensor) -> Tensor:
    """The sparse tensor on the memory of `values`."""
    made = shell_tensor(SparseTensor, Entries(pattern, values))
    if values.requires_grad and is_recorded(values):
        SparseTensorBackward0().begin(pattern, values, made)
    if values._tangents and thread_state().forward_enabled:
        made._tangents = {level: assembled(pattern, each) for level, each in values._tangents.items()}
    _pass_cut(values, made)
    return made


def stored(tensor: Tensor) -> Tensor:
    """The values of a sparse tensor, on its memory and with its history. They are not to be written."""
    entries, state = shell_of(tensor), thread_state()
    if state.observer is not None:
        state.observer.open_shell(tensor)
    if not (tensor.requires_grad or tensor._tangents or state.watch is not None):
        return entries.values
    if is_recorded(tensor):
        values, node = entries.to_record(tensor), ValuesBackward0()
        node.begin(entries.pattern, tensor, values)
        node._takes_zeros = True  # the engine's own zeros would be dense
    else:
        values = entries.values._alias()
    if tensor._tangents and state.forward_enabled:
        values._tangents = {level: _tangent_values(each, entries.pattern) for level, each in tensor._tangents.items()}
    _pass_cut(tensor, values)
    return values


def zeros_at_entries(tensor: Tensor) -> Tensor:
    entries = shell_of(tensor)
    return assembled(entries.pattern, zero_derivative(entries.values))


def _nothing_at(pattern: Pattern, value_shape: Sequence[int], dtype: dtypes.dtype, device: Device) -> Tensor:
    places = pattern if pattern.is_coalesced else pattern.merged.pattern
    return assembled(places, nothing((places.count, *value_shape), dtype, device))


def _tangent_values(tangent: Tensor, pattern: Pattern) -> Tensor:
    if is_sparse(tangent) and pattern_of(tangent).has_entries_of(pattern):
        return stored(tangent)
    if pattern.is_coalesced:
        return values_at(tangent, pattern)
    once = values_at(tangent, pattern.merged.pattern)
    return put(once.new_zeros(pattern.count, *once.shape[1:]), once, 0, pattern.merged.firsts)


# ---- Repeats, and looking values up ----


def summed(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The sum of the values in each of `count` groups."""
    return put_add.consuming(nothing((count, *values.shape[1:]), values.dtype, values._device), values, 0, groups)


def merged_values(merged: Merged, values: Tensor) -> tuple[Pattern, Tensor]:
    """The entries in order, with the values of each place added up."""
    pattern, numbers, firsts = merged
    if pattern.count == values.shape[0]:
        return pattern, take(values, 0, firsts)
    return pattern, summed(values, numbers, pattern.count)


def distinct(tensor: Tensor) -> tuple[Pattern, Tensor]:
    """The pattern and the values of a sparse tensor, with no place twice."""
    pattern, values = pattern_of(tensor), stored(tensor)
    return (pattern, values) if pattern.is_coalesced else merged_values(pattern.merged, values)


def countable(tensor: Tensor) -> Tensor:
    """The same tensor, with values that may be widened one by one. True twice in one place is still 1, and not 2."""
    if tensor.dtype is dtypes.bool and not pattern_of(tensor).is_coalesced:
        return assembled(*distinct(tensor))
    return tensor


def values_at(tensor: Tensor, pattern: Pattern) -> Tensor:
    """The elements of a dense or sparse tensor at the entries of `pattern`."""
    if not is_sparse(tensor):
        return take(tensor, 0, *pattern.axes) if pattern.sizes else tensor.expand(pattern.count, *tensor.shape).clone()
    own, values = distinct(tensor)
    if own.sizes != pattern.sizes:
        raise RuntimeError(f"expected {len(pattern.sizes)} sparse dimensions, but a tensor has {len(own.sizes)}")
    if own.has_entries_of(pattern):
        return values
    if not pattern.is_coalesced and own is pattern.merged.pattern:
        return take(values, 0, pattern.merged.numbers)
    wanted, found = equal_pairs(pattern.keys, own.keys, pattern.sizes)
    return summed(take(values, 0, found), wanted, pattern.count)
