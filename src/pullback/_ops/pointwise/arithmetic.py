"""Sums, products, quotients and powers of elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback import _kernels as kernels
from pullback._core import ZERO, Primitive, Tensor, dtypes, links
from pullback._core.define import flat, floating, pointwise, unchanged
from pullback._core.op.promotion import common_dtype
from pullback._ops import autocast
from pullback._ops.arguments import Number, number
from pullback._ops.autocast import ARMED
from pullback._ops.export import describe, export, method, operator, unary
from pullback._ops.overriding import dispatch, has_stranger
from pullback._ops.pointwise.rounding import rounded_quotient
from pullback._ops.precision import with_float32_result

_BOTH = "self other"
_add = pointwise(
    "add",
    _BOTH,
    kernels.add,
    unchanged,
    unchanged,
    numbers=_BOTH,
    linear="self+other",
    is_addition=True,
    holomorphic=True,
)
_sub = pointwise(
    "sub",
    _BOTH,
    kernels.sub,
    unchanged,
    lambda g: -g,
    numbers=_BOTH,
    linear="self+other",
    is_addition=True,
    holomorphic=True,
)
_add_scaled = pointwise(
    "add_scaled",
    "self other alpha",
    kernels.add_scaled,
    unchanged,
    lambda g, alpha: g * alpha,
    linear="self+other",
    is_addition=True,
    node="AddBackward0",
    holomorphic=True,
)
_mul: Primitive = pointwise(
    "mul",
    _BOTH,
    kernels.mul,
    lambda g, other: mul_reusing(g, other),
    lambda g, self: mul_reusing(g, self),
    numbers=_BOTH,
    linear=_BOTH,
    is_product=True,
    holomorphic=True,
)
_div: Primitive = floating(
    "div",
    _BOTH,
    kernels.div,
    lambda g, other: _div.reusing(g, other),
    lambda g, self, other: _quotient_slope(g, self, other),
    numbers=_BOTH,
    linear="self",
    is_product=True,
    holomorphic=True,
)
_neg: Primitive = pointwise(
    "neg",
    "self",
    kernels.neg,
    lambda g: _neg.reusing(g),
    linear="self",
    scales=False,
    keeps_terms=True,
    holomorphic=True,
)
links.add, links.sub, links.mul, links.div, links.neg = _add, _sub, _mul, _div, _neg
add_consuming, mul_consuming = _add.consuming, _mul.consuming
mul_reusing: Callable[..., Tensor] = _mul.reusing


def _quotient_slope(g: Tensor, dividend: Any, divisor: Tensor) -> Tensor:
    """-g a / b^2, as the gradient of a times the quotient. Other groupings overflow sooner."""
    return mul_consuming(-g / divisor, dividend / divisor)


def _rsqrt_slope(g: Tensor, result: Tensor) -> Tensor:
    """One factor at a time: each product then lies between g and the gradient, where a cube could overflow."""
    return mul_consuming(mul_consuming(mul_consuming(g * result, result), result), -0.5)


neg = unary(_neg, "negative")
sign = unary(pointwise("sign", "self", kernels.sign, flat, complex_stand_in="phase_factor"), "sgn")
abs = unary(
    pointwise("abs", "self", kernels.abs, lambda g, self: g * sign(self), rounds_once=True, complex_stand_in="modulus"),
    "absolute",
    "__abs__",
)
sqrt = unary(floating("sqrt", "self", kernels.sqrt, lambda g, result: g / (2 * result), holomorphic=True))
rsqrt = unary(floating("rsqrt", "self", kernels.rsqrt, _rsqrt_slope, holomorphic=True))
reciprocal = unary(
    floating("reciprocal", "self", kernels.reciprocal, lambda g, result: -g * result * result, holomorphic=True)
)


@export("__pos__")
def positive(input: Tensor) -> Tensor:
    """`+input`, which is the same tensor and no copy. A bool tensor is refused."""
    if input.dtype is dtypes.bool:
        raise RuntimeError("The `+` operator, on a bool tensor is not supported.")
    return input


def _scaled_sum(input: Any, other: Any, legacy: Any, alpha: Any, sign: int) -> tuple[Any, ...]:
    """The primitive and arguments of `input + sign * alpha * other`. The old spelling is (input, alpha, other)."""
    if legacy is not None:
        alpha, other = other, legacy
    alpha = number(alpha, "alpha", True)
    if type(alpha) is complex:
        if not common_dtype((input, other)).is_complex:
            raise RuntimeError(f"alpha={alpha} is complex, but neither operand is")
    elif alpha != 1 and isinstance(other, Tensor) and other.dtype.is_differentiable:
        return _add_scaled, input, other, sign * alpha
    if isinstance(alpha, float) and not common_dtype((input, other)).is_differentiable:
        raise RuntimeError(
            f"alpha must be an integer when both operands are, but is {alpha}; convert one with .float()"
        )
    if alpha != 1:
        dtype = common_dtype((input, other))  # in a narrower dtype, the product could wrap around
        other = (other.to(dtype) if isinstance(other, Tensor) else other) * (
            bool(alpha) if dtype is dtypes.bool else alpha
        )
    return _add if sign > 0 else _sub, input, other


@export()
def add(input: Any, other: Any, legacy: Tensor | None = None, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`, with broadcasting. `legacy` serves the old spelling `add(input, alpha, other)`."""
    try:
        if legacy is None and type(alpha) is int and alpha == 1:
            return _add(input, other)
        op, *args = _scaled_sum(input, other, legacy, alpha, 1)
        return op(*args)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input, other)):
            raise
        return dispatch(Tensor.add, (input, other), {} if alpha == 1 else {"alpha": alpha})


@method()
def add_(input: Tensor, other: Any, legacy: Tensor | None = None, *, alpha: Number = 1) -> Tensor:
    if legacy is None and type(alpha) is int and alpha == 1:
        return _add.in_place(input, other)
    op, *args = _scaled_sum(input, other, legacy, alpha, 1)
    return op.in_place(*args)


@export("subtract")
def sub(input: Any, other: Any, legacy: Tensor | None = None, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`, with broadcasting. `legacy` serves the old spelling `sub(input, alpha, other)`."""
    try:
        if legacy is None and type(alpha) is int and alpha == 1:
            return _sub(input, other)
        op, *args = _scaled_sum(input, other, legacy, alpha, -1)
        return op(*args)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input, other)):
            raise
        return dispatch(Tensor.sub, (input, other), {} if alpha == 1 else {"alpha": alpha})


@method("subtract_")
def sub_(input: Tensor, other: Any, legacy: Tensor | None = None, *, alpha: Number = 1) -> Tensor:
    if legacy is None and type(alpha) is int and alpha == 1:
        return _sub.in_place(input, other)
    op, *args = _scaled_sum(input, other, legacy, alpha, -1)
    return op.in_place(*args)


@export("multiply")
def mul(input: Any, other: Any) -> Tensor:
    """`input * other`, element by element, with broadcasting."""
    try:
        return _mul(input, other)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input, other)):
            raise
        return dispatch(Tensor.mul, (input, other), {})


@method("multiply_")
def mul_(input: Tensor, other: Any) -> Tensor:
    return _mul.in_place(input, other)


@export("divide", "true_divide")
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, with broadcasting. Integers give floats unless there is a `rounding_mode`.

    With "trunc" the quotient is rounded toward zero, and with "floor" toward -inf.
    """
    try:
        if rounding_mode is None:
            return _div(input, other)
        return rounded_quotient(input, other, rounding_mode)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input, other)):
            raise
        return dispatch(Tensor.div, (input, other), {"rounding_mode": rounding_mode} if rounding_mode else {})


@method("divide_", "true_divide_")
def div_(input: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _div.in_place(input, other)
    return input._overwrite(div(input, other, rounding_mode=rounding_mode))


def _power_slope(g: Tensor, self: Tensor, exponent: Number) -> Any:
    if exponent == 0:
        return ZERO
    if exponent == 1:
        return g
    if exponent < 0:  # x ** (e - 1) overflows long before the gradient does
        return mul_consuming(mul_consuming(_power(self, exponent), g), exponent / self)
    return g * (exponent * (self if exponent == 2 else _power(self, exponent - 1)))


_power = pointwise(
    "power",
    "self exponent",
    kernels.pow,
    _power_slope,
    promoted="self exponent",
    numbers="exponent",
    exact_numbers=True,
    node="PowBackward0",
    holomorphic=True,
)


def _base_slope(g: Tensor, self: Tensor, exponent: Tensor) -> Tensor:
    # x ** 0 is constant, at x = 0 too, where e * x ** (e - 1) would be 0 * inf.
    return g * (exponent * _pow(self, (exponent - 1).masked_fill((exponent == 0) & (self == 0), 0)))


def _exponent_slope(g: Tensor, self: Tensor, exponent: Tensor) -> Tensor:
    return g * _pow_log(self, exponent, 1).masked_fill((exponent == 0) & (self == 0), 0)


def _pow_log_slope(g: Tensor, self: Tensor, exponent: Tensor, logs: int) -> Tensor:
    lower = _pow(self, exponent - 1) if logs == 1 else _pow_log(self, exponent - 1, logs - 1)
    return g * (exponent * _pow_log(self, exponent - 1, logs) + logs * lower)


_pow = pointwise(
    "pow",
    "self exponent",
    kernels.pow,
    _base_slope,
    _exponent_slope,
    exact_numbers=True,
    node="PowBackward1",
    holomorphic=True,
)
# x ** e * log(x) ** k, the k-th derivative of a power by its exponent. Its limit at x = 0 is 0 for e > 0.
_pow_log: Primitive = floating(
    "pow_log",
    "self exponent logs",
    lambda xp, x, e, logs: xp.where((x == 0) & (e > 0), 0, x**e * xp.log(x) ** logs),
    _pow_log_slope,
    lambda g, self, exponent, logs: g * _pow_log(self, exponent, logs + 1),
    holomorphic=True,
)


_exponential = with_float32_result(
    pointwise(
        "exponential_of",
        "base exponent",
        kernels.pow,
        None,
        lambda g, result, base: mul_reusing(g, result * math.log(base)),
        node="PowBackward2",
        holomorphic=True,
    )
)


@export(in_place=True, checks_autocast=True)
def pow(input: Any, exponent: Any) -> Tensor:
    """`input ** exponent`, with broadcasting. Either may be a number."""
    if ARMED and autocast.applies():
        return autocast.run("pow", pow, (input, exponent), {})
    if not isinstance(exponent, (int, float)) or not isinstance(input, Tensor):
        is_usual_base = type(input) in (float, int) and 1e-30 < input < 1e30
        if is_usual_base and isinstance(exponent, Tensor) and exponent.is_floating_point():
            return exponent.exp2()._named("PowBackward2") if input == 2 else _exponential(float(input), exponent)
        result = _pow(input, exponent)
        return result if isinstance(input, Tensor) else result._named("PowBackward2")
    if isinstance(exponent, int) and exponent < 0 and not input.dtype.is_differentiable:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    return _power(input, exponent)


operator("pow", pow)


@export(in_place=True, checks_autocast=True)
def square(input: Tensor) -> Tensor:
    """`x * x` for each element."""
    if ARMED and autocast.applies():
        return autocast.run("square", square, (input,), {})
    return _power(input, 2)


_addcmul = pointwise(
    "addcmul",
    "self tensor1 tensor2 value",
    kernels.addcmul,
    unchanged,
    lambda g, tensor2, value: g * (tensor2 if value == 1 else tensor2 * value),
    lambda g, tensor1, value: g * (tensor1 if value == 1 else tensor1 * value),
    holomorphic=True,
)
_addcdiv = floating(
    "addcdiv",
    "self tensor1 tensor2 value",
    kernels.addcdiv,
    unchanged,
    lambda g, tensor2, value: g * (value / tensor2),
    lambda g, tensor1, tensor2, value: _quotient_slope(g * value, tensor1, tensor2),
    holomorphic=True,
)


_scaled_product: Primitive = pointwise(
    "scaled_product",
    "zero self other scale",
    kernels.addcmul,
    None,
    lambda g, other, scale: scaled_product(other, g, scale),
    lambda g, self, scale: scaled_product(self, g, scale),
    linear="self other",
    node="MulBackward0",
    holomorphic=True,
)


def scaled_product(first: Tensor, second: Tensor, scale: float) -> Tensor:
    """`scale * first * second` in one kernel, and so with one rounding. Adding -0.0 keeps the sign of a zero."""
    return _scaled_product(-0.0, first, second, scale)


def _term(input: Tensor, tensor1: Any, tensor2: Tensor, legacy: Tensor | None, value: Any) -> tuple[Any, ...]:
    """The old spelling is (input, value, tensor1, tensor2)."""
    if legacy is not None:
        value, tensor1, tensor2 = tensor1, tensor2, legacy
    value = number(value, "value", True)
    if type(value) is complex:
        return input, tensor1 * value, tensor2, 1
    is_integral = not (input.dtype.is_differentiable or common_dtype((tensor1, tensor2)).is_differentiable)
    return input, tensor1, tensor2, int(value) if is_integral else value


@export()
def addcmul(input: Tensor, tensor1: Any, tensor2: Tensor, legacy: Tensor | None = None, *, value: Any = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`. `legacy` serves the old spelling, in which `value` comes second."""
    return _addcmul(*_term(input, tensor1, tensor2, legacy, value))


@method()
def addcmul_(input: Tensor, tensor1: Any, tensor2: Tensor, legacy: Tensor | None = None, *, value: Any = 1) -> Tensor:
    return _addcmul.in_place(*_term(input, tensor1, tensor2, legacy, value))


def _require_true_division(args: tuple[Any, ...]) -> tuple[Any, ...]:
    if not common_dtype(args[1:3]).is_differentiable:
        raise RuntimeError("addcdiv does not divide integers; cast tensor1 or tensor2 to a floating point type")
    return args


@export()
def addcdiv(input: Tensor, tensor1: Any, tensor2: Tensor, legacy: Tensor | None = None, *, value: Any = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`. `legacy` serves the old spelling, in which `value` comes second."""
    return _addcdiv(*_require_true_division(_term(input, tensor1, tensor2, legacy, value)))


@method()
def addcdiv_(input: Tensor, tensor1: Any, tensor2: Tensor, legacy: Tensor | None = None, *, value: Any = 1) -> Tensor:
    return _addcdiv.in_place(*_require_true_division(_term(input, tensor1, tensor2, legacy, value)))


_lerp = floating(
    "lerp",
    "self end weight",
    kernels.lerp,
    lambda g, weight: g * (1 - weight),
    lambda g, weight: g * weight,
    lambda g, self, end: g * (end - self),
    numbers="weight",
    holomorphic=True,
)


@export()
def lerp(input: Tensor, end: Tensor, weight: Tensor | Number) -> Tensor:
    """`input + weight * (end - input)`, which moves from `input` at weight 0 to `end` at weight 1."""
    return _lerp(input, end, weight)


@method()
def lerp_(input: Tensor, end: Tensor, weight: Tensor | Number) -> Tensor:
    return _lerp.in_place(input, end, weight)


describe(
    neg="`-x` for each element.",
    sign="`x / |x|` for each element, and 0 for zero. A real number gives -1, 0 or 1.",
    abs="`|x|` for each element. The slope at 0 is 0.",
    sqrt="`x ** 0.5` for each element. A negative real number gives NaN.",
    rsqrt="`1 / sqrt(x)` for each element.",
    reciprocal="`1 / x` for each element. Integers give floats.",
)
