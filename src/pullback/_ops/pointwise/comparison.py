"""Comparisons, logic, and the pointwise ops that choose between values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import flat, pointwise, primitive
from pullback._core.native import Promotion, plainly_filled
from pullback._core.op.promotion import require_room_for, scalar_tensor
from pullback._core.rules.repair import none_of
from pullback._kernels import specs
from pullback._kernels.device import HOST
from pullback._kernels.reference.pointwise import ufunc
from pullback._ops.export import binary, describe, export, function, members, method, operator, unary

for _name, _aliases in {
    "eq": (),
    "ne": ("not_equal",),
    "lt": ("less",),
    "le": ("less_equal",),
    "gt": ("greater",),
    "ge": ("greater_equal",),
}.items():
    _comparison = pointwise(
        _name, "self other", getattr(kernels, _name), finds_nan=_name == "ne", takes_complex=_name in ("eq", "ne")
    )
    operator(_name, binary(_comparison, *_aliases), reflected=False)
members(__hash__=object.__hash__)


def _shift(name: str) -> Any:
    """Naming the dtype refuses bools, which NumPy would shift as int8."""
    return lambda xp, a, b: getattr(xp, name)(a, b, dtype=xp.result_type(a, b))


for _name in ("and", "or", "xor"):
    binary(
        pointwise(
            f"logical_{_name}",
            "self other",
            ufunc(f"logical_{_name}"),
            spec=specs.PREDICATE,
            complex_adapter="on_truths",
        )
    )
    operator(_name, binary(pointwise(f"bitwise_{_name}", "self other", ufunc(f"bitwise_{_name}"))))
operator("lshift", binary(pointwise("bitwise_left_shift", "self other", _shift("left_shift"))))
operator("rshift", binary(pointwise("bitwise_right_shift", "self other", _shift("right_shift"))))
unary(pointwise("logical_not", "self", ufunc("logical_not"), spec=specs.PREDICATE, complex_adapter="on_truths"))
unary(pointwise("bitwise_not", "self", ufunc("invert")), "__invert__")
for _name in ("isnan", "isinf", "isfinite"):
    unary(
        pointwise(_name, "self", ufunc(_name), spec=specs.PREDICATE, finds_nan=True, holomorphic=True), in_place=False
    )


def selected(g: Tensor, mask: Tensor) -> Tensor:
    """The gradient of what `mask` selects. The rest is cut off from the loss (rule 5)."""
    return _where(mask, g, none_of(g))


_where: Primitive = pointwise(
    "where",
    "condition self other",
    kernels.where,
    None,
    lambda g, condition: selected(g, condition),
    lambda g, condition: _where(condition, none_of(g), g),
    numbers="self other",
    linear="self+other",
    selects=True,
    scales=False,
    passes_reach=False,
    holomorphic=True,
)
# This gives zero outside the mask even for a NaN, as the flat side of clamp does. Unlike selection, it does not cut
# those elements off, so a later rule may still turn the zero into a NaN.
keep: Primitive = pointwise(
    "keep", "self mask", kernels.keep, lambda g, mask: keep(g, mask), linear="self", scales=False, holomorphic=True
)


def _as_mask(name: str, mask: Tensor) -> Tensor:
    if not isinstance(mask, Tensor):
        raise TypeError(f"{name}(): the mask must be a Tensor, not {type(mask).__name__}")
    if mask.dtype is dtypes.bool:
        return mask
    if mask.dtype is dtypes.uint8:
        return mask != 0
    raise RuntimeError(f"{name} expected a boolean tensor as its mask, but got a tensor with dtype {mask.dtype}")


@function()
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where `condition` is true, and `other` elsewhere, with broadcasting.

    The side that was not chosen adds exactly zero to any gradient, even if its value or slope is NaN. PyTorch gives NaN
    there. With `condition` alone, this is `nonzero(condition, as_tuple=True)`.
    """
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return _where(_as_mask("where", condition), input, other)


@method(name="where")
def _where_method(input: Tensor, condition: Tensor, other: Any) -> Tensor:
    """This tensor where `condition` is true, and `other` elsewhere: `torch.where(condition, self, other)`."""
    return where(condition, input, other)


def fill_value(name: str, value: Any, dtype: dtypes.dtype) -> Tensor:
    """A number or 0-d tensor as a 0-d tensor of `dtype`."""
    if (made := plainly_filled((), value, dtype, HOST)) is not None:
        return made
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"{name} only supports a 0-dimensional value tensor, but got {value.ndim} dimensions")
        return value.to(dtype)
    dtypes.of_number(value)
    require_room_for(name, value, dtype, may_be_negative=True)
    value = value if dtype.is_complex or dtype is dtypes.bool else value.real
    return scalar_tensor(float(value) if dtype.is_floating_point else value, dtype)


def replaced(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    """`masked_fill` for pointwise ops, which keep the order of their operand in memory."""
    return _where(mask, fill_value("masked_fill", value, input.dtype), input)._named("MaskedFillBackward0")


@export(in_place=True)
def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    """`input` with `value`, a number or a 0-d tensor, wherever the bool `mask` is true.

    What was replaced adds exactly zero to any gradient, even if it was NaN.
    """
    filling = fill_value("masked_fill", value, input.dtype)
    return _where(_as_mask("masked_fill", mask), filling, input).contiguous()._named("MaskedFillBackward0")


def _extreme(name: str, loses: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def share(g: Tensor, self: Tensor, other: Tensor) -> Tensor:
        """Equal operands each get half."""
        return keep(g * _where(self == other, scalar_tensor(0.5, g.dtype), 1.0), ~loses(self, other))

    rules = share, lambda g, self, other: share(g, other, self)
    return binary(pointwise(name, "self other", getattr(kernels, name), *rules, exact_numbers=True), in_place=False)


maximum: Callable[..., Tensor] = _extreme("maximum", Tensor.__lt__)
minimum: Callable[..., Tensor] = _extreme("minimum", Tensor.__gt__)

# At a bound, the whole gradient goes to the input.
_clamp_min = pointwise(
    "clamp_min",
    "self min",
    kernels.maximum,
    lambda g, self, min: keep(g, self >= min),
    lambda g, self, min: keep(g, self < min),
    numbers="min",
    exact_numbers=True,
    rounds_once=True,
)
_clamp_max = pointwise(
    "clamp_max",
    "self max",
    kernels.minimum,
    lambda g, self, max: keep(g, self <= max),
    lambda g, self, max: keep(g, self > max),
    numbers="max",
    exact_numbers=True,
    rounds_once=True,
)


# Between two numbers, in one pass.
_clamp_backward: Primitive = pointwise(
    "clamp_backward",
    "grad self min max",
    kernels.clamp_backward,
    lambda g, self, min, max: _clamp_backward.reusing(g, self, min, max),
    flat,
    linear="grad",
    scales=False,
)
_clamp = pointwise(
    "clamp",
    "self min max",
    kernels.clamp,
    lambda g, self, min, max: _clamp_backward.reusing(g, self, min, max),
    promoted="self min max",
    numbers="min max",
    exact_numbers=True,
    node="ClampBackward1",
)
_NUMBERS = (float, int)


@export(in_place=True)
def clamp_min(input: Tensor, min: Any) -> Tensor:
    """`max(x, min)` for each element. The bound may be a number or a tensor."""
    return _clamp_min(input, min)


@export(in_place=True)
def clamp_max(input: Tensor, max: Any) -> Tensor:
    """`min(x, max)` for each element. The bound may be a number or a tensor."""
    return _clamp_max(input, max)


@export("clip", in_place=True)
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Raise each element to at least `min`, and then lower it to at most `max`. One bound may be left out.

    The bounds may be numbers or tensors. An element that lies on a bound keeps its gradient.
    """
    if min is None and max is None:
        raise RuntimeError("clamp got no bound; pass min, max or both")
    # A 16-bit float is compared with a bound as that would be rounded, which `_clamp` does not do.
    if type(min) in _NUMBERS and type(max) in _NUMBERS and min <= max and input.dtype.itemsize != 2:
        return _clamp(input, min, max)
    raised = input if min is None else _clamp_min(input, min)
    return (raised if max is None else _clamp_max(raised, max))._named("ClampBackward1")


_isclose = pointwise(
    "isclose",
    "self other rtol atol",
    lambda xp, a, b, rtol, atol: xp.isclose(a, b, rtol, atol),
    promoted="self other",
    numbers="",
    spec=specs.PREDICATE,
    holomorphic=True,
)
_equal = primitive(
    "equal",
    "self other",
    kernels.tuned("equal", lambda xp, a, b: kernels.eq(a, b).all(), widen=False, spec=specs.VERDICT),
    promotion=Promotion.COMMON,
    promoted="self other",
    holomorphic=True,
)


@export()
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """True where `|input - other| <= atol + rtol * |other|`. With `equal_nan`, two NaNs count as close."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: {input.dtype} did not match {other.dtype}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: rtol and atol must be at least zero, but got {rtol} and {atol}")
    close = _isclose(input, other, rtol, atol)
    return close | (input.isnan() & other.isnan()) if equal_nan else close


@export()
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `|input - other| <= atol + rtol * |other|` holds everywhere, as a Python bool."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@export()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the values agree, as a Python bool. A NaN makes it False."""
    return input.ndim == other.ndim and input.shape == other.shape and bool(_equal(input, other))


describe(
    eq="`input == other` as a bool tensor, with broadcasting. `equal` gives one answer for the whole.",
    ne="`input != other` as a bool tensor, with broadcasting. NaN differs from everything, itself included.",
    lt="`input < other` as a bool tensor, with broadcasting.",
    le="`input <= other` as a bool tensor, with broadcasting.",
    gt="`input > other` as a bool tensor, with broadcasting.",
    ge="`input >= other` as a bool tensor, with broadcasting.",
    logical_and="True where both operands are nonzero.",
    logical_or="True where at least one operand is nonzero.",
    logical_xor="True where exactly one operand is nonzero.",
    logical_not="True where the element is zero.",
    bitwise_and="`input & other`, for integers and bools.",
    bitwise_or="`input | other`, for integers and bools.",
    bitwise_xor="`input ^ other`, for integers and bools.",
    bitwise_not="`~input`, for integers and bools.",
    bitwise_left_shift="`input << other` for integers, which multiplies by `2 ** other`.",
    bitwise_right_shift="`input >> other` for integers, which divides by `2 ** other` and rounds toward -inf.",
    isnan="A bool tensor that marks each NaN.",
    isinf="A bool tensor that marks each inf and -inf.",
    isfinite="A bool tensor that marks all but NaN, inf and -inf.",
    maximum="The larger of each pair of elements, or NaN if either is NaN. Equal ones each get half of the gradient.",
    minimum="The smaller of each pair of elements, or NaN if either is NaN. Equal ones each get half of the gradient.",
)
