"""Defining a primitive: a kernel, its vjp rules, and the family that gives the rest.

A rule's parameter names say what it reads, and so what the op saves:

    g            the gradient of the result (a tuple, if there are several differentiable results)
    self, other  an argument, by its name in the signature
    self_shape   just that argument's shape
    result       an output, by its name in `outputs`
    needs        in a joint rule: for each differentiable argument, whether its gradient is wanted

Rules are written in pullback ops, so they can be differentiated again. They need not undo broadcasting or
promotion. They may return ZERO, or an Addend. See docs/architecture.md.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pullback._core import errors
from pullback._core.native import (
    ZERO,
    Flag,
    Node,
    Primitive,
    Promotion,
    Rule,
    Saved,
    SlotKind,
    Tensor,
    promote_as_before,
)
from pullback._core.op.promotion import promote
from pullback._core.op.widening import apply_widened, in_float32
from pullback._kernels import Kernel
from pullback._kernels.dispatch import tuned
from pullback._kernels.plans.values import is_ours
from pullback._kernels.pointwise_table import CPU_ONLY
from pullback._kernels.specs import POINTWISE, Spec

Function = Callable[..., Any]
PRIMITIVES: dict[str, Primitive] = {}
_promote = functools.partial(promote_as_before, promote)

# What a primitive may declare about itself, with the defaults. Other code asks for these, and never matches its name.
TRAITS: dict[str, Any] = {
    "elementwise": False,  # each element of the result depends on the same element of the broadcast operands
    "is_view": False,  # the result shares the memory of the first argument
    "is_subscript": False,  # it is a view whose kernel is `x[key]`, which the op entry then works out itself
    "updates": False,  # the kernel edits its first argument
    "alone": None,  # for an op that adds to its first argument, the op that gives only the addend; see Addend
    "folded": None,  # for such an op, given args with a batch axis: args whose addend is the sum over that axis
    "fills_gradients": True,  # the rules get zeros, not None, for an output that has no gradient
    "moves_levels": False,  # it is one of vmap's own ops, which hide or show a batch axis
    "passes_reach": False,  # the result has the reach of the operand; see Note [Reach]
    "scales": False,  # it multiplies its linear arguments by values, so it can turn a zero into NaN
    "exact_numbers": False,  # a number among its operands is a bound or an exponent, and must not wrap around
    "selects": False,  # a mask picks each element from the second argument or the third
    "is_addition": False,  # it adds or subtracts its linear arguments
    "is_product": False,  # it multiplies or divides its two arguments
    "is_assignment": False,  # it stands for copying the second argument into the first
    "is_cast": False,  # it changes only the dtype
    "is_transfer": False,  # it changes only the device
    "keeps_terms": False,  # it copies, negates, joins or sums all its elements, so a term of a loss stays a term
    "holomorphic": False,  # its kernel and rules are right for complex operands too; see Note [Complex numbers]
    "takes_complex": False,  # so are they, but it is not holomorphic, and its rules conjugate what they must
    "complex_stand_in": None,  # or else the function of _ops/complex/functions.py that computes it for those
    "complex_adapter": None,  # or else the function of _ops/complex/adapters.py that is given the op and those
    "finds_nan": False,  # programs call it to test for NaN or infinity
}


def constant(tensor: Tensor) -> Tensor:
    """`tensor` without its history, for a value on which the result does not depend, such as a shift for stability."""
    return tensor._over(tensor._physical, tensor._levels)


def flat() -> object:
    """The rule for an argument in which the op is piecewise constant."""
    return ZERO


def unchanged(g: object) -> object:
    """The rule that passes the gradient on. The engine spares the call."""
    return g


def parameter_names(rule: Function) -> Sequence[str]:
    return getattr(rule, "reads", None) or rule.__code__.co_varnames[: rule.__code__.co_argcount]


def primitive(
    name: str,
    signature: str,
    kernel: Kernel | Function,
    vjp: Sequence[Function | None] = (),
    *,
    joint: Function | None = None,
    inputs: str = "",
    read_for: Mapping[str, str] | None = None,
    outputs: str = "result",
    extras: str = "",
    promotion: Promotion = Promotion.AS_GIVEN,
    promoted: str | None = None,
    numbers: str = "",
    linear: str = "",
    covering: str = "",
    batch: Function | None = None,
    composition: Function | None = None,
    any_layout: Function | None = None,
    diagnose: Function | None = None,
    node: str | None = None,
    rounds_once: bool = False,
    spec: Spec | None = None,
    **traits: Any,
) -> Primitive:
    """Define an op.

    signature    argument names; the last may be `*name`
    kernel       a Kernel, or a function of the array namespace and the arguments
    spec         if `kernel` is a function, what it gives; see Note [Specs]. The `meta` device needs it
    vjp          a rule, or None, for each leading argument
    joint        instead, one rule that returns the gradients of all the arguments named in `inputs`
    read_for     for `joint`: values that only some gradients read; otherwise the rule gets None for them
    outputs      the differentiable results; `extras` follow them and take no gradient
    promotion    how the dtypes of `promoted` (by default the differentiable arguments) are made to agree
    numbers      promoted arguments that may stay Python numbers; the others become 0-d tensors
    linear       arguments in which the op is linear: "a b" in each alone, "a+b" in both together. Rule 5 puts
                 NaNs into these and ones into the other floating operands, so the kernel must propagate NaN
    covering     linear arguments that reach every element of the result
    batch        the op on arguments that all have a new first axis; without it vmap uses `composition`, or loops
    composition  the same op in plain ops; gives forward mode, batching and rule 5 to a fused kernel
    any_layout   for a view that only some strides allow: the same map for all strides, used on tangents and reaches
    diagnose     given arguments that the kernel refused, the message for the user, or None
    rounds_once  each rule is one kernel, or exact, and so needs no float32 copies of 16-bit values
    traits       any of TRAITS
    """
    if unknown := sorted(traits.keys() - TRAITS.keys()):
        raise TypeError(f"primitive {name} has no option {unknown[0]!r}. Its traits can be: {', '.join(TRAITS)}")
    if name in PRIMITIVES:
        raise ValueError(f"primitive {name} is defined twice")
    if spec is not None and isinstance(kernel, Kernel):
        raise TypeError(f"primitive {name} has a Kernel, so the spec must be given to that")
    made = Primitive(name, kernel if isinstance(kernel, Kernel) else Kernel(name, kernel, spec=spec))
    for trait, value in (TRAITS | traits).items():
        setattr(made, trait, value)
    made.takes_complex |= made.holomorphic
    names = made.names = signature.replace("*", "").split()

    def mask(listed: str) -> int:
        bits = 0
        for each in listed.replace("+", " ").split():
            bits |= 1 << _position(made, each)
        return bits

    made.arity, made.variadic = len(names), "*" in signature
    made.differentiable_mask = mask(inputs) | sum(1 << i for i, rule in enumerate(vjp) if rule is not None)
    made.output_names = outputs.split() + extras.split()
    made.differentiable_outputs = len(outputs.split()) if made.differentiable_mask else 0
    made.smooth = joint is not None or any(rule not in (None, flat) for rule in vjp)
    made.promotion, made.promote, made.apply_widened = promotion, _promote, apply_widened
    made.flags = Flag.HAS_LEVELS if made.moves_levels else 0
    made.promoted_mask = made.differentiable_mask if promoted is None else mask(promoted)
    made.wrapped_mask = made.promoted_mask & ~mask(numbers)
    made.scalar_mask = mask(" ".join(names[made.updates : len(names) - made.variadic]))
    made.linear_mask, made.covering_mask = mask(linear), mask(linear if made.is_addition else covering)
    made.linear_groups = [mask(group) for group in linear.split()]
    made.batch, made.composition, made.diagnose = batch, composition and in_float32(composition), diagnose
    made.any_layout = any_layout or made
    made.node_name = node or name.title().replace("_", "") + "Backward0"
    made.is_builtin = all(is_ours(rule) for rule in (*vjp, joint) if rule is not None)
    made.node_attributes = functools.partial(_node_attributes, made)

    slots: dict[str, int] = {}  # name -> whose gradients read it

    def compiled(rule: Function, readers: Callable[[str], int], is_adjoint: bool = False) -> Rule:
        for read in parameter_names(rule):
            if read != "g":
                slots[read] = slots.get(read, 0) | readers(read)
        order = list(slots)
        reads = [-1 if read == "g" else order.index(read) for read in parameter_names(rule)]
        return Rule(rule, reads, rule is unchanged, rounds_once or is_adjoint or rule in (unchanged, flat))

    rules: list[Rule | None] = [None] * len(names)
    for position, rule in enumerate(vjp):
        if rule is not None:
            is_linear = bool(made.linear_mask >> position & 1)
            rules[position] = compiled(rule, lambda _, bit=1 << position: bit, is_linear)  # type: ignore[misc]
    if joint is not None:
        made.joint_rule = compiled(joint, lambda read: mask((read_for or {}).get(read, inputs)))
    if unread := sorted((read_for or {}).keys() - slots.keys()):
        raise ValueError(f"primitive {name} lists {unread[0]!r} in read_for, but its rule has no such parameter")
    made.slot_names = list(slots)
    made._set_rules([(*_locate(made, read), readers) for read, readers in slots.items()], rules)
    PRIMITIVES[name] = made
    return made


def _position(op: Primitive, argument: str) -> int:
    if argument not in op.names:
        raise ValueError(f"primitive {op.name} has no argument {argument!r}. Its arguments are: {', '.join(op.names)}")
    return op.names.index(argument)


def _locate(op: Primitive, read: str) -> tuple[SlotKind, int]:
    if read == "needs":
        return SlotKind.NEEDS, 0
    if read in op.output_names:
        return SlotKind.OUTPUT, op.output_names.index(read)
    wants_shape = read not in op.names
    position = _position(op, read.removesuffix("_shape") if wants_shape else read)
    if op.variadic and position == op.arity - 1:
        return SlotKind.SHAPE_TAIL if wants_shape else SlotKind.ARGUMENT_TAIL, position
    return SlotKind.SHAPE if wants_shape else SlotKind.ARGUMENT, position


def _node_attributes(op: Primitive) -> dict[str, Any]:
    """The `_saved_*` properties of an op's nodes."""

    def saved(node: Node, slot: int) -> Any:
        if node._freed_at is not None:
            raise errors.freed_graph(node, None)
        value = node._values[slot]
        if op.variadic and op.slot_names[slot] == op.names[-1] and value is not None:
            return tuple(item.unpack(node) if isinstance(item, Saved) else item for item in value)
        return value.unpack(node) if isinstance(value, Saved) else value

    return {
        f"_saved_{name}": property(functools.partial(saved, slot=slot))
        for slot, name in enumerate(op.slot_names)
        if name != "needs"
    }


def pointwise(name: str, signature: str, kernel: Kernel | Function, *vjp: Function | None, **options: Any) -> Primitive:
    """An op on each element of its broadcast operands. Forward mode and batching follow from the rules."""
    defaults: dict[str, Any] = {"promotion": Promotion.COMMON, "passes_reach": True}
    defaults["scales"] = not options.get("is_addition")  # a needless True costs only a scan for NaN
    if not vjp:
        defaults |= {"promoted": signature, "numbers": signature}
    if not isinstance(kernel, Kernel):
        make = tuned if name in CPU_ONLY and is_ours(kernel) else Kernel  # a row of the table, with its reference
        kernel = make(name, kernel, widen=True, spec=options.pop("spec", POINTWISE))
    return primitive(name, signature, kernel, vjp, elementwise=True, **(defaults | options))


def floating(name: str, signature: str, kernel: Kernel | Function, *vjp: Function | None, **options: Any) -> Primitive:
    """A pointwise op whose result is floating even for integer operands."""
    return pointwise(name, signature, kernel, *vjp, promotion=Promotion.FLOATING, **options)


def linear_map(name: str, signature: str, kernel: Kernel | Function, adjoint: Function, **options: Any) -> Primitive:
    """An op that is linear in its first argument, with constant coefficients."""
    return primitive(name, signature, kernel, [adjoint], linear=signature.split()[0], **options)


def view(name: str, signature: str, kernel: Function, adjoint: Function, **options: Any) -> Primitive:
    """A linear map whose result shares the memory of its first argument."""
    return linear_map(name, signature, kernel, adjoint, is_view=True, **({"holomorphic": True} | options))


def bilinear(name: str, signature: str, kernel: Kernel | Function, *adjoints: Function, **options: Any) -> Primitive:
    """A sum of products of the elements of its first two arguments."""
    linear = " ".join(signature.split()[:2])
    return primitive(name, signature, kernel, adjoints, linear=linear, scales=True, promotion=Promotion.SAME, **options)
