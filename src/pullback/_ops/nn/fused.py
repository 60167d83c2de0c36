"""The derivative of a fused backward kernel, taken from its plain composition. This is how rule 3 holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback._core import ZERO, Primitive, Tensor, thread_state
from pullback._core.define import primitive
from pullback._core.modes import modes
from pullback._core.native import run_backward
from pullback._core.op.widening import in_float32
from pullback._kernels import Kernel
from pullback._ops.shape.views import alias


def backward_kernel(
    kernel: Kernel,
    signature: str,
    composition: Callable[..., Any],
    *,
    inputs: str,
    outputs: str,
    linear: str,
    shortcut: Callable[..., Any] | None = None,
    **traits: Any,
) -> Primitive:
    """A primitive that runs `kernel` and is differentiated by recomputing `composition`.

    The composition works out again whatever the kernel was handed to save time (a mean, say), so that only
    `inputs` need be differentiable. `shortcut(g, *args)` may give all the gradients more quickly, or None.
    """
    names, composition = signature.split(), in_float32(composition)
    positions = [names.index(name) for name in inputs.split()]

    def rule(g: Any, needs: tuple[bool, ...], *given: Any) -> list[Any]:
        if shortcut is not None and (gradients := shortcut(g, *given)) is not None:
            return list(gradients)
        args, wanted = list(given), [position for position, need in zip(positions, needs) if need]
        create = thread_state().grad_enabled
        with modes(grad_enabled=True, saved_hooks=None):
            for position in wanted:  # each gets a node of its own, even if two are the same tensor
                args[position] = alias(args[position])
            results = composition(*args)
        if isinstance(results, Tensor):
            results, g = (results,), (g,)
        pairs = [(result._edge, seed) for result, seed in zip(results, g) if seed is not None and result.requires_grad]
        targets = [args[position]._edge for position in wanted]
        roots, seeds = [edge for edge, _ in pairs], [seed for _, seed in pairs]
        found = dict(zip(wanted, run_backward(roots, seeds, targets, create, create, False)))
        return [ZERO if found.get(position) is None else found[position] for position in positions]

    rule.reads = ("g", "needs", *names)  # type: ignore[attr-defined]
    return primitive(
        kernel.name,
        signature,
        kernel,
        joint=rule,
        inputs=inputs,
        outputs=outputs,
        linear=linear,
        composition=composition,
        rounds_once=True,
        scales=True,
        fills_gradients=False,
        **traits,
    )
