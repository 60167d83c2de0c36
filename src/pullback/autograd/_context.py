"""The `ctx` of a custom Function, which is also its node in the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from pullback._core import Node, Saved, Tensor, errors, thread_state, user_site
from pullback._core.define import constant
from pullback._core.memory import broadcasts
from pullback._core.modes import modes
from pullback._core.native import DependencyWatch, Scope, inherit_cut
from pullback._core.rules.repair import nothing
from pullback._transforms import forward_mode
from pullback.autograd._kept import PLAIN, Guard, guards_for, lost_write, may_hold_arrays, numbers_in, run_guarded

_NOTHING: Mapping[Any, Any] = MappingProxyType({})

_Outputs = dict[int, tuple[Tensor, int]]  # by the id of a tensor that forward returned: that output, and its index


class FunctionCall:
    """What the library knows of one call, kept apart from the attributes that the user sets on `ctx`.

    Most calls leave most of these as the class has them, so they are replaced and never edited.
    """

    needs_input_grad: tuple[bool, ...]
    input_shapes: Sequence[tuple[int, ...] | None]
    output_kinds: Sequence[Any] = ()  # (shape, dtype, device); for a shell, what makes its zeros; or else None
    watch: DependencyWatch  # only if the call is traced
    to_save: tuple[Tensor | None, ...] = ()
    for_forward: tuple[Tensor | None, ...] = ()
    saved: list[Saved | None] | None = None
    kept: Mapping[str, Any] = _NOTHING  # attribute -> a Kept, or a tuple with some
    guards: tuple[Guard, ...] = ()  # for what the attributes hold further inside
    given_numbers: Mapping[int, Any] = _NOTHING  # by id: those in the arguments, which forward did not compute
    dirty: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    materialize = True
    escaped_in_forward = 0


class Kept:
    """A tensor left on `ctx` as an attribute. Rule 1 covers it, but backward may also use it as a place to write."""

    def __init__(self, saved: Saved, live: Tensor | None) -> None:
        self.saved, self.live = saved, live
        self.stand_in: tuple[Tensor, int] | None = None

    def read(self, ctx: Node) -> Tensor:
        if self.live is not None and self.saved.moved_by_backward:
            return self.live
        tensor = self.saved.unpack(ctx)
        if self.live is not None and self.saved.moved and self.saved.written_at is not None:
            self.stand_in = self.stand_in or (tensor, tensor._version)
        return tensor

    def lost_a_write(self) -> bool:
        stand_in, self.stand_in = self.stand_in, None
        return stand_in is not None and stand_in[0]._version != stand_in[1]


class FunctionCtx:
    _call: FunctionCall

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`. Backward sees their present values, even after a write."""
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                _tensors("save_for_backward", tensors)
        self._call.to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors that `jvp` finds in `saved_tensors`."""
        self._call.for_forward = _tensors("save_for_forward", tensors)

    def mark_dirty(self, *args: Tensor) -> None:
        """Declare the inputs that forward changed in place. Forward must return them."""
        self._call.dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declare outputs that do not require grad, such as indices."""
        self._call.non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        """With False, backward gets None in place of zeros for an output that the loss does not use."""
        self._call.materialize = value

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        """For each argument of forward, whether backward has to give it a gradient."""
        return self._call.needs_input_grad


def _tensors(method: str, values: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
    for position, value in enumerate(values):
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"{method} can only save tensors, but argument {position} is {type(value).__name__}")
    return values


class BackwardCFunction(FunctionCtx, Node):
    _function: Any

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._freed_at is not None:
            raise errors.freed_graph(self, None)
        if self._call.saved is None:
            return self._call.for_forward or self._call.to_save
        return tuple([None if saved is None else saved.unpack(self) for saved in self._call.saved])

    saved_variables = saved_tensors

    @property
    def _tensor_positions(self) -> list[int]:
        return [position for position, shape in enumerate(self._call.input_shapes) if shape is not None]

    def __getattr__(self, name: str) -> Any:
        if name == "_call" or name not in self._call.kept:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        kept = self._call.kept[name]
        if isinstance(kept, Kept):
            return kept.read(self)
        return tuple(each.read(self) if isinstance(each, Kept) else each for each in kept)

    def __delattr__(self, name: str) -> None:
        if name not in self._call.kept:
            return super().__delattr__(name)
        self._call.kept = {other: kept for other, kept in self._call.kept.items() if other != name}

    def _save(self, tensor: Tensor, args: Sequence[Any], outputs: _Outputs, use_hooks: bool) -> Saved:
        if id(tensor) in outputs:
            return Saved(*outputs[id(tensor)], use_hooks)
        for arg in args:
            if arg is tensor:
                return Saved(tensor, -1, use_hooks)
        tensor = tensor._alias()
        with Scope({"watch": self._call.watch}):
            inherit_cut(tensor, (tensor,))
        return Saved(tensor, -1, use_hooks)

    def _keep(self, args: Sequence[Any], outputs: _Outputs) -> None:
        """Save what forward left."""
        call, saved = self._call, []
        for tensor in call.to_save:
            saved.append(None if tensor is None else self._save(tensor, args, outputs, True))
        call.saved = saved
        for value in vars(self).values():
            if value is not call and (call.watch.escaped or may_hold_arrays(value)):
                self._keep_attributes(args, outputs)
                break
        call.to_save = call.for_forward = call.dirty = call.non_differentiable = ()
        call.given_numbers = _NOTHING

    def _keep_attributes(self, args: Sequence[Any], outputs: _Outputs) -> None:
        def keep(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            return Kept(self._save(value, args, outputs, False), None if id(value) in outputs else value)

        call = self._call
        attributes = {
            name: value for name, value in vars(self).items() if type(value) not in PLAIN and value is not call
        }
        for name, value in attributes.items():
            if isinstance(value, Tensor) or (type(value) is tuple and any(isinstance(each, Tensor) for each in value)):
                call.kept = {**call.kept, name: tuple(map(keep, value)) if type(value) is tuple else keep(value)}
                del vars(self)[name]
                value = [each for each in value if not isinstance(each, Tensor)] if type(value) is tuple else None
            if may_hold_arrays(value):
                operands = [each for each in args if isinstance(each, Tensor)] + [each for each, _ in outputs.values()]
                call.guards += tuple(guards_for(name, value, set(map(id, args)), operands))
        if call.watch.escaped and numbers_in(attributes.values()).keys() - call.given_numbers.keys():
            call.escaped_in_forward = call.watch.escaped

    def _release(self) -> bool:
        for guard in self._call.guards:
            guard.release()
        held = any(self._call.saved or ())
        if held:
            self._call.saved = []
        return held

    def _backward(self, gradients: tuple[Tensor | None, ...], needs: tuple[bool, ...]) -> list[Tensor | None]:
        call, function = self._call, self._function
        if call.materialize and (len(gradients) > 1 or gradients[0] is None):
            gradients = tuple(
                gradient if gradient is not None or not kind else kind() if callable(kind) else nothing(*kind)
                for gradient, kind in zip(gradients, call.output_kinds)
            )
        moving = bool(forward_mode.open_levels)
        recorded_needs, call.needs_input_grad = call.needs_input_grad, needs

        def backward() -> list[Tensor | None]:
            return self._watched(lambda: self._checked(function._derivative(self, *gradients), needs), moving)

        try:
            results = run_guarded(self, call.guards, (vars(self), call.kept), backward) if call.guards else backward()
        finally:
            call.needs_input_grad = recorded_needs
        for name, kept in call.kept.items():
            if any(
                isinstance(each, Kept) and each.lost_a_write() for each in (kept if type(kept) is tuple else [kept])
            ):
                raise lost_write(self, name)
        return results

    def _checked(self, returned: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
        results = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        shapes, name = self._call.input_shapes, type(self).__name__
        extras = results[len(shapes) :]
        if len(results) < len(shapes) or (extras and any(extra is not None for extra in extras)):
            raise RuntimeError(
                f"function {name} returned an incorrect number of gradients (expected {len(shapes)}, got "
                f"{len(results)}).{errors.origin(self)}\nReturn one, or None, for each argument of forward."
            )
        del results[len(shapes) :]
        for position, (result, shape) in enumerate(zip(results, shapes)):
            if result is None:
                continue
            if shape is None:
                raise RuntimeError(
                    f"function {name} returned a gradient different than None at position {position + 1}, but the "
                    f"corresponding forward input was not a Variable.{errors.origin(self)}"
                )
            if not isinstance(result, Tensor):
                raise TypeError(
                    f"function {name} must return Tensors or None, but gradient {position} is "
                    f"{type(result).__name__}.{errors.origin(self)}"
                )
            if not needs[position]:
                results[position] = None
            elif shape != result.shape and not broadcasts(shape, result.shape):
                raise RuntimeError(
                    f"Function {name} returned an invalid gradient at index {position} - got {list(result.shape)} "
                    f"but expected shape compatible with {list(shape)}.{errors.origin(self)}"
                )
            elif result.ndim or not result._device.is_host:
                self._require_device(position, result)
        return results

    def _require_device(self, position: int, gradient: Tensor) -> None:
        node, index = self._edges[position]
        if node is not None and (wanted := node._outputs[index]) is not None and gradient._device is not wanted[2]:
            raise RuntimeError(
                f"Function {type(self).__name__} returned an invalid gradient at index {position} - expected device "
                f"{wanted[2].name} but got {gradient.device}.{errors.origin(self)}"
            )

    def _watched(self, derive: Callable[[], list[Any]], needs_tangents: bool) -> list[Any]:
        """Run the user's derivative. If it may be differentiated, mark what it computed outside the graph (rule 4)."""
        state, watch = thread_state(), self._call.watch
        if not state.recording and not needs_tangents:
            return [constant(each) if each is not None and each.requires_grad else each for each in derive()]
        watch.escaped = self._call.escaped_in_forward
        known = len(watch.bits)
        try:
            with modes(watch=watch):
                results = derive()
            return [None if each is None else Gap.around(each, self, watch, needs_tangents) for each in results]
        finally:
            watch.forget_since(known)  # some of those edges lead to this node, which would be a cycle


def _ends_within(start: Node, sources: set[int]) -> bool:
    """Whether `start` leads only to `sources`, by which nobody outside the Function can differentiate."""
    waiting, seen, oldest = [start], {start}, min(sources, default=math.inf)
    while waiting:
        node = waiting.pop()
        children = {child for child, _ in node._edges if child is not None}
        if node._sequence_nr() < oldest or not (children or node._sequence_nr() in sources):
            return False
        waiting.extend(children - seen)
        seen |= children
    return True


class Gap(Node):
    """Stands where a Function's derivative left the graph. Its first edge is what the graph does show."""

    _message: str

    @classmethod
    def around(cls, tensor: Tensor, ctx: Node, watch: DependencyWatch, needs_tangents: bool) -> Tensor:
        lost, cut = watch.lost_by(tensor)
        lost = [edge for edge in lost if edge is None or not _ends_within(edge[0], watch.own_sources)]
        if not lost:
            return tensor
        message = (
            f"{type(ctx).__name__.removesuffix('Backward')} cannot be differentiated twice: part of its derivative "
            "was computed outside the graph (once_differentiable, no_grad, NumPy, or a value kept from forward), so "
            "a term would be missing."
            + errors.origin(ctx)
            + (errors.place(f"the value left the graph through {cut.cause}", cut.site) if cut else "")
            + "\nWrite backward in tensor ops on what save_for_backward was given: the Function's inputs and outputs."
        )
        if None in lost and needs_tangents:  # forward mode cannot wait to be asked
            raise RuntimeError(message)
        edges = [edge for edge in lost if edge is not None]
        if not edges or not thread_state().recording:
            return tensor
        gap, result = cls(), constant(tensor)
        gap._message = message
        gap._connect([tensor._edge, *edges], 1, ctx._site or user_site())
        gap._attach(result, 0)
        result._tangents = tensor._tangents
        return result

    def _backward(self, gradients: tuple[Tensor | None, ...], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if any(needs[1:]):
            raise RuntimeError(self._message + errors.here("the second derivative was asked for"))
        return [gradients[0], *[None] * (len(needs) - 1)]

    def _release(self) -> bool:
        return False
