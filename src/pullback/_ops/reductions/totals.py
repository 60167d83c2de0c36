"""Sums, means, extremes and norms over dimensions."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes, errors
from pullback._core.define import constant, floating, unchanged
from pullback._core.memory import broadcasts
from pullback._core.native import sum_to
from pullback._kernels import specs
from pullback._kernels.dispatch import tuned
from pullback._kernels.specs import BOOL, INT64, Spec
from pullback._ops.arguments import Dims, Shape, axes_of, axis_of, integers, kept_shape, real, require_inexact
from pullback._ops.batching import axiswise
from pullback._ops.export import describe, export, method
from pullback._ops.pointwise.arithmetic import mul_consuming
from pullback._ops.pointwise.comparison import maximum, minimum, selected
from pullback._ops.reductions import sums_of_powers
from pullback._ops.reductions.choices import choice, chosen
from pullback._ops.reductions.summing import reduction, restored, summed
from pullback._ops.return_types import RETURN_TYPES
from pullback._ops.shape.views import expanded, reshaped


@method(name="sum_to_size")
def _sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """Add up along each dimension that broadcasting from `size` would have stretched."""
    shape = integers(size)
    if not broadcasts(shape, input.shape):
        raise RuntimeError(f"size {list(shape)} is not expandable to size {list(input.shape)}.")
    return input if shape == input.shape else sum_to(input, shape)


# A sum in int64, with no copy in that dtype.
_COUNTED = dtypes.bool, dtypes.uint8, dtypes.int32
_count = reduction(
    "count",
    kernels.tuned(
        "count",
        lambda xp, x, axes, keepdim: x.sum(axes, "int64", keepdims=keepdim),
        widen=False,
        spec=specs.reduction(dtypes.int64.numpy),
    ),
)


def as_summand(input: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """The operand of a sum or product: integers count in int64."""
    if dtype is not None:
        return input.to(dtypes.resolve(dtype))
    return input if input.dtype.is_differentiable else input.to(dtypes.int64)


def count_of(input: Tensor, axes: Shape) -> int:
    shape, count = tuple(input.shape), 1
    for axis in axes:
        count *= shape[axis]
    return count


@export()
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Add up all the elements, or those along `dim`. Integers and bools add up in int64.

    `dim` may list several dimensions. `keepdim` leaves them in the shape, with size 1.
    """
    if dtype is None and input.dtype in _COUNTED and input._device.is_host:
        return _count(input, axes_of(dim, input.ndim), keepdim)
    total = summed(as_summand(input, dtype), axes_of(dim, input.ndim), keepdim)
    return total if dim is None else total._named("SumBackward1")


def _mean_kernel(xp: Any, x: Any, axes: Shape, keepdim: bool) -> Any:
    total = kernels.sum(x, axes, keepdim)
    kernels.div.into(total, total, float(math.prod([x.shape[axis] for axis in axes])))
    return total


def _mean_slope(g: Tensor, self_shape: Shape, axes: Shape) -> Tensor:
    count = math.prod([length for axis, length in enumerate(self_shape) if axis in axes])
    return expanded(restored(g / count, self_shape, axes), self_shape)


_mean = reduction(
    "mean",
    tuned("mean", _mean_kernel, spec=specs.reduction(), is_composite=True),
    _mean_slope,
    linear="self",
    keeps_terms=True,
    holomorphic=True,
)


@export()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum divided by the count, of all the elements or along `dim`. Integers need a float `dtype`."""
    values = input if dtype is None else input.to(dtype)
    require_inexact("mean", values)
    result = _mean(values, axes_of(dim, input.ndim), keepdim)
    return result if dim is None else result._named("MeanBackward1")


def _share_among_extremes(g: Tensor, self: Tensor, result: Tensor, axes: Shape) -> Tensor:
    values = constant(self)
    winners = (values == restored(constant(result), self.shape, axes)) | values.isnan()
    return selected(restored(g, self.shape, axes) / summed(winners.to(g.dtype), axes, True), winners)


_amax = reduction("amax", kernels.amax, _share_among_extremes)
_amin = reduction("amin", kernels.amin, _share_among_extremes)


def filled_axes(name: str, input: Tensor, dim: Dims) -> Shape:
    axes = axes_of(dim, input.ndim)
    if not input.numel() and not count_of(input, axes):
        kind = RuntimeError if dim is None or dim == () else IndexError
        raise kind(f"{name}(): cannot reduce over an empty dimension; the shape is {list(input.shape)}")
    return axes


@export()
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest values along the dimensions `dim`, without indices. Equal ones share the gradient."""
    return _amax(input, filled_axes("amax", input, dim), keepdim)


@export()
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest values along the dimensions `dim`, without indices. Equal ones share the gradient."""
    return _amin(input, filled_axes("amin", input, dim), keepdim)


def _publish_extreme(name: str, extreme: kernels.Kernel, overall: Primitive, pairwise: Any) -> tuple[Any, Any]:
    """Declare and give `name` and `argname`."""
    arg_name, result_type, node_name = f"arg{name}", RETURN_TYPES[name], f"{name.title()}Backward1"

    def first_extreme(xp: Any, x: Any, axis: int, keepdim: bool = True) -> Any:
        """The first NaN wins over any number. CuPy does not promise that."""
        if xp is np:
            return getattr(x, arg_name)(axis, keepdims=keepdim)
        length = x.shape[axis]
        places = xp.arange(length, dtype=xp.int64).reshape(length, *[1] * (x.ndim - 1 - axis))
        wins = kernels.eq(x, extreme(x, (axis,), True)) | kernels.ne(x, x)
        return kernels.amin(kernels.where(wins, places, length), (axis,), keepdim)

    spec = Spec(lambda x, axis, keepdim: specs.reduced(x, (axis,), keepdim, INT64))
    position = axiswise(arg_name, "self axis keepdim", tuned(arg_name, first_extreme, spec=spec))
    with_position = choice(name, "keepdim", first_extreme)

    def locate(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if dim is None or not input.ndim:
            axis_of(dim or 0, input.ndim)
            flat = input.reshape(-1)
            found = position(flat, filled_axes(arg_name, flat, 0)[0], False)
            return found.view((1,) * input.ndim) if keepdim else found
        if not input.numel():
            filled_axes(arg_name, input, dim)
        return position(input, axis_of(dim, input.ndim), bool(keepdim))

    def find(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            return pairwise(input, dim if other is None else other)
        if dim is None:
            return overall(input, filled_axes(name, input, None), False)._named(node_name)
        if not input.numel():
            filled_axes(name, input, dim)
        return chosen(with_position, result_type, input, dim, bool(keepdim))

    return export(name=name)(find), export(name=arg_name)(locate)


max, argmax = _publish_extreme("max", kernels.amax, _amax, maximum)
min, argmin = _publish_extreme("min", kernels.amin, _amin, minimum)


def _quantifier(name: str) -> Any:
    def reference(xp: Any, x: Any, axes: Shape, keepdim: bool) -> Any:
        return getattr(x, name)(axes, keepdims=keepdim)

    op = reduction(name, kernels.tuned(name, reference, widen=False, spec=specs.reduction(BOOL)), takes_complex=True)

    def test(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        answer = op(input, () if dim in ((), []) else axes_of(dim, input.ndim), keepdim)
        return answer.to(dtypes.uint8) if input.dtype is dtypes.uint8 else answer

    return export(name=name)(test)


all, any = _quantifier("all"), _quantifier("any")

# x / |x|, taken as zero at the origin: the smallest subgradient of a norm. Its own derivatives are those of the
# plain quotient. They are infinite there, and a finite stand-in would give |x| ** 2 a Hessian of zero.
direction = floating(
    "direction",
    "self length",
    lambda xp, x, length: kernels.keep(kernels.div(x, length), length != 0),
    lambda g, length: g / length,
    lambda g, result, length: -g * (result / length),
)
# This is `direction` for the p-norm over `axes`. It is right even if that norm overflowed.
_unit_vector = axiswise(
    "unit_vector",
    "self length axes p",
    kernels.Kernel("unit_vector", sums_of_powers.unit_vector, widen=True, spec=specs.POINTWISE),
    lambda g, length: g / length,
    lambda g, result, length: -g * result / length,
    composition=lambda x, length, axes, p: direction(x, length),
    scales=True,
    complex_adapter="over_length",
)


def _direction_from(x: Tensor, length: Tensor, axes: Shape, p: float) -> Tensor:
    return _unit_vector(x, length if length.ndim == x.ndim else reshaped(length, kept_shape(x.shape, axes)), axes, p)


def divided_by_norm(x: Tensor, length: Tensor, p: float, dim: Dims) -> Tensor:
    """`x / length`, for the p-norm of `x` over `dim`, which may have been given a floor. Zero stays zero."""
    return _direction_from(x, length, axes_of(dim, x.ndim), float(p))


def _euclidean_slope(g: Tensor, self: Tensor, result: Tensor, axes: Shape) -> Tensor:
    return restored(g, self.shape, axes) * _direction_from(self, result, axes, 2)


def _p_norm_slope(g: Tensor, self: Tensor, result: Tensor, axes: Shape, p: float) -> Tensor:
    ratio = _direction_from(self, result, axes, p)
    slope = ratio ** (p - 1) if p % 2 == 0 else ratio.sign() * ratio.abs() ** (p - 1)  # an even power has no kink
    return restored(g, self.shape, axes) * (slope if p > 1 else slope.masked_fill(self == 0, 0))


_euclidean = reduction(
    "norm",
    tuned("euclidean_norm", sums_of_powers.norm, spec=specs.reduction()),
    _euclidean_slope,
    node="LinalgVectorNormBackward0",
)
_p_norm = axiswise(
    "p_norm",
    "self axes keepdim p",
    kernels.Kernel("p_norm", sums_of_powers.norm, widen=True, spec=specs.reduction()),
    _p_norm_slope,
    node="LinalgVectorNormBackward0",
)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum(|x| ** ord) ** (1 / ord)`, over all elements or along `dim`, even where the powers would overflow.

    Order inf gives the largest magnitude, -inf the smallest, and 0 the number of nonzero elements.
    """
    values = x if dtype is None else x.to(dtype)
    if not values.is_floating_point():
        require_inexact("norm", values)
        return vector_norm(values.abs(), ord, dim, keepdim)
    axes, ord = axes_of(dim, x.ndim), real(ord, "the order of a norm")
    if ord == 2:
        return _euclidean(values, axes, keepdim)
    if ord in (0, 1):
        return summed(values.abs() if ord else values.sign().abs().where(~values.isnan(), 1), axes, keepdim)
    if math.isinf(ord):
        return (_amax if ord > 0 else _amin)(values.abs(), filled_axes("norm", x, dim), keepdim)
    return _p_norm(values, axes, keepdim, ord)


@export()
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum(|x| ** p) ** (1 / p)`, over all elements or along `dim`, even where the powers would overflow.

    "fro" means 2, inf gives the largest magnitude, and "nuc" the sum of a matrix's singular values.
    """
    if isinstance(p, str):
        if p == "nuc":
            return input._nuclear_norm(dim, keepdim, dtype)
        p = 2.0 if p == "fro" else float(p)
    return vector_norm(input, 2.0 if p is None else p, dim, keepdim, dtype=dtype)


def _inverse_length_slope(g: Tensor, self: Tensor, result: Tensor, divisor: float) -> Tensor:
    return (g * result * result / -divisor) * (self * result)  # the cube of the result could vanish


# (sum(x ** 2) / divisor + eps) ** -0.5, with the axes kept.
inverse_length = axiswise(
    "inverse_length",
    "self axes divisor eps",
    kernels.Kernel(
        "inverse_length",
        sums_of_powers.inverse_length,
        widen=True,
        spec=Spec(lambda x, axes, *options: specs.reduced(x, axes, True)),
    ),
    _inverse_length_slope,
)


def inverse_rms(x: Tensor, axes: Shape, eps: float) -> Tensor:
    """(mean(x ** 2) + eps) ** -0.5, with the axes kept."""
    return inverse_length(x, axes, float(count_of(x, axes) or 1), float(eps))


centred: Primitive = axiswise(
    "centred",
    "self axes",
    kernels.Kernel("centred", sums_of_powers.centred, widen=True, spec=specs.POINTWISE, is_composite=True),
    lambda g, axes: centred(g, axes),
    linear="self",
    holomorphic=True,
)


def _var_slope(g: Tensor, self: Tensor, axes: Shape, freedom: float) -> Tensor:
    return restored(g / (freedom / 2), self.shape, axes) * centred(self, axes)


def _std_slope(g: Tensor, self: Tensor, result: Tensor, axes: Shape, freedom: float) -> Tensor:
    root = math.sqrt(freedom)
    return restored(g / root, self.shape, axes) * _direction_from(centred(self, axes), result * root, axes, 2)


def _spread(name: str, slope: Any, takes_root: bool) -> Any:
    def reference(xp: Any, x: Any, axes: Shape, keepdim: bool, freedom: float) -> Any:
        return sums_of_powers.spread(xp, x, axes, keepdim, freedom, takes_root)

    kernel, node_name = tuned(name, reference, widen=False, spec=specs.reduction()), f"{name.title()}Backward0"
    op = axiswise(name, "self axes keepdim freedom", kernel, slope, node=None if takes_root else "SumBackward0")

    def measure(
        input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: Any = None
    ) -> Tensor:
        if not input.is_floating_point():
            require_inexact(name, input)
            first, second = (
                measure(x, dim, unbiased, keepdim, correction=correction) for x in (input.real, input.imag)
            )
            return first.hypot(second) if takes_root else first + second
        if isinstance(dim, bool):  # the oldest spelling is (input, unbiased)
            dim, unbiased = None, dim
        if correction is None:
            correction = 1.0 if unbiased is None else float(unbiased)
        axes = axes_of(dim, input.ndim)
        count, values = float(count_of(input, axes)), input if input.dtype.itemsize >= 4 else input.float()
        freedom = builtins.max(0.0, count - real(correction, "correction"))
        if not freedom:
            errors.warn(f"{name}(): degrees of freedom is <= 0, so the result is not finite. Pass correction=0.")
        if takes_root:
            result = op(values, axes, keepdim, freedom)
        else:  # the sum of each squared deviation's share, times Bessel's factor
            result = mul_consuming(op(values, axes, keepdim, count), count / freedom if freedom else math.inf)
        return (result if values is input else result.to(input.dtype))._named(node_name)

    return export(name=name)(measure)


var, std = _spread("var", _var_slope, takes_root=False), _spread("std", _std_slope, takes_root=True)

# This clamps a cosine to [-1, 1]. Only rounding takes one outside, so the slope is 1 there too.
within_unit_range = floating(
    "within_unit_range",
    "self",
    lambda xp, x: kernels.hardtanh(x, -1.0, 1.0),
    unchanged,
    scales=False,
    complex_adapter="on_each_part",
)


describe(
    argmax="The index of the largest element along `dim`, or in the flattened tensor. The first of equal ones wins.",
    argmin="The index of the smallest element along `dim`, or in the flattened tensor. The first of equal ones wins.",
    max="The largest element of all, or `(values, indices)` along `dim`. With a second tensor it is `maximum`.",
    min="The smallest element of all, or `(values, indices)` along `dim`. With a second tensor it is `minimum`.",
    all="Whether every element is nonzero, in the whole tensor or along `dim`. It is true if there are none.",
    any="Whether some element is nonzero, in the whole tensor or along `dim`.",
    var="`sum((x - mean(x)) ** 2) / (n - correction)`, over all elements or along `dim`. `correction` defaults to 1.",
    std="The square root of `var`, over all elements or along `dim`. It divides by `n - 1` unless told otherwise.",
)
