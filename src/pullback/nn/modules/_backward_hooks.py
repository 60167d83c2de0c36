"""Full backward hooks: one identity node on a module's inputs and one on its outputs.

Nothing is copied, so the forward pass computes and mutates what it would without hooks. The module gets views of
its inputs, whose history leads through the first node. A new output takes the second node into its own history, as
if by an in-place op, so that later writes through any view of it keep the node on their path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pullback._core import Node, Tensor, links, memory, thread_state, user_site
from pullback._ops.reach import none_of, nothing
from pullback._ops.views import alias

Gradients = Sequence[Tensor | None]


class BackwardHookFunctionBackward(Node):
    def __init__(self, edges: Sequence[Any], rule: Callable[[Gradients], Gradients], output_count: int) -> None:
        self._rule = rule
        self._connect(edges, output_count, user_site())

    def _backward(self, gradients: Gradients, needs: tuple[bool, ...]) -> Gradients:
        return self._rule(gradients)

    def _release(self) -> bool:
        return False


def _through_node(values: Sequence[Any], rule: Callable[[Gradients], Gradients]) -> dict[int, Tensor]:
    """By position, a view of each value that needs a gradient. Their gradients pass through `rule` together."""
    edges = [value._edge if isinstance(value, Tensor) else None for value in values]
    if not any(edges):
        return {}
    views = {position: alias(values[position]) for position, edge in enumerate(edges) if edge}
    node = BackwardHookFunctionBackward(edges, rule, len(values))
    for position, view in views.items():
        node._attach(view, position)
    return views


def _root(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _replaced(hook: Callable[..., Any], old: Gradients, new: Any) -> Gradients:
    if new is None:
        return old
    name = getattr(hook, "__name__", hook)
    if not isinstance(new, (tuple, list)) or len(new) != len(old):
        raise RuntimeError(f"backward hook '{name}' must return None or a tuple of {len(old)} gradients")
    for before, after in zip(old, new):
        if before is not None and after is not None and getattr(after, "shape", None) != before.shape:
            raise RuntimeError(f"backward hook '{name}' must keep the shape {list(before.shape)} of a gradient")
    return tuple(new)


class BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, before: list[Callable[..., Any]], after: list[Callable[..., Any]]) -> None:
        self.module, self.before, self.after = module, before, after
        self.is_active = bool(before or after) and thread_state().recording
        self.grad_outputs: Gradients | None = None
        self.diverted: dict[int, Tensor | None] = {}

    def on_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self.is_active:
            return args
        self.start = BackwardHookFunctionBackward((), list, 1)._sequence_nr()
        views = _through_node(args, self._at_inputs) if self.after else {}
        self.input_count, self.sees_inputs = len(args), bool(views)
        self.inputs = [(args[position], view, view._edge, _root(view)._edge) for position, view in views.items()]
        return tuple(views.get(position, arg) for position, arg in enumerate(args))

    def on_outputs(self, result: Any) -> Any:
        if not self.is_active:
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        for given, view, edge, root_edge in self.inputs:
            if _root(view)._edge != root_edge:
                self._divert(view, edge, root_edge)
            outputs = [given if output is view and view._edge != edge else output for output in outputs]
        self.inputs = []
        storages = [output._storage for output in outputs if isinstance(output, Tensor)]
        for position, view in _through_node(outputs, self._at_outputs).items():
            if self._is_new(outputs[position]) and storages.count(view._storage) == 1:
                outputs[position]._rebase(view)
            else:
                outputs[position] = view
        return getattr(type(result), "_make", tuple)(outputs) if isinstance(result, tuple) else outputs[0]

    def _is_new(self, output: Tensor) -> bool:
        """Whether the module wrote this memory, so that every later use of it is a use of the module's output."""
        root = _root(output)
        arrays = output._physical, root._physical
        repeats = any(memory.repeats_elements(array.shape, memory.element_strides(array)) for array in arrays)
        return root.grad_fn is not None and root.grad_fn._sequence_nr() > self.start and not repeats

    def _divert(self, view: Tensor, edge: Any, root_edge: Any) -> None:
        """The module wrote to its input. What it left unwritten must reach the input node too, not the old root."""
        root = _root(view)
        write = root.grad_fn
        while write is not None and write._edges and write._edges[0] != root_edge:
            write = write._edges[0][0]
        if write is None or write._primitive is not links.window_put:
            return
        window = memory.Window.between(view._physical, root._physical, len(view._levels))
        write.register_hook(functools.partial(self._take_window, edge[1], window))
        # The input node must run even if no other path leads to it.
        kind, renewed = (view.shape, view.dtype, view._gpu), alias(root)
        node = BackwardHookFunctionBackward([root._edge, edge], lambda g: (g[0], nothing(*kind)), 1)
        node._attach(renewed, 0)
        root._rebase(renewed)

    def _take_window(self, position: int, window: memory.Window, results: Gradients, _: Gradients) -> Any:
        if (rest := results[0]) is None:
            return None
        self.diverted[position] = links.window(rest, window)
        return links.window_put(rest, none_of(rest), window), *results[1:]

    def _at_outputs(self, gradients: Gradients) -> Gradients:
        for hook in self.before:
            gradients = _replaced(hook, gradients, hook(self.module, gradients))
        if self.sees_inputs:
            self.grad_outputs = gradients
            return [None if gradient is None else gradient.clone() for gradient in gradients]
        for hook in self.after:
            returned = hook(self.module, (None,) * self.input_count, gradients)
            if returned is not None and any(gradient is not None for gradient in returned):
                raise RuntimeError("no input of this module requires grad, so its backward hook can return no gradient")
        return gradients

    def _at_inputs(self, arrived: Gradients) -> Gradients:
        gradients: Any = list(arrived)
        while self.diverted:
            position, part = self.diverted.popitem()
            gradients[position] = part if gradients[position] is None else gradients[position] + part
        grad_outputs, self.grad_outputs = self.grad_outputs, None
        if grad_outputs is not None:  # a second derivative can get here without passing the outputs
            for hook in self.after:
                gradients = _replaced(hook, gradients, hook(self.module, tuple(gradients), grad_outputs))
        return gradients
