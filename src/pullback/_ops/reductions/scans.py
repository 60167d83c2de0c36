"""Running sums and products. Zeros among the factors are no special case for any derivative."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import constant
from pullback._kernels import specs
from pullback._kernels.dispatch import tuned
from pullback._kernels.reference.complex import widest
from pullback._ops.arguments import Shape, axes_of, axis_of, in_double
from pullback._ops.batching import axiswise
from pullback._ops.export import export
from pullback._ops.nn.fused import backward_kernel
from pullback._ops.reductions.summing import reduction, restored
from pullback._ops.reductions.sums_of_powers import all_between
from pullback._ops.reductions.totals import as_summand, count_of
from pullback._ops.shape.joining import cat


def delayed(x: Tensor, axis: int, first: float) -> Tensor:
    """Shift `x` one step along `axis`, and put `first` at the start."""
    if not x.shape[axis]:
        return x
    return cat([x.new_full(x.narrow(axis, 0, 1).shape, first), x.narrow(axis, 0, x.shape[axis] - 1)], axis)


def _reverse_recurrence(xp: Any, terms: Any, factors: Any, axis: int) -> Any:
    later = xp.roll(xp.flip(factors, axis), 1, axis)  # the first is never read
    return xp.flip(kernels.recurrence(xp.flip(terms, axis), later, axis), axis).copy()


def _recur_in_ops(terms: Tensor, factors: Tensor, axis: int) -> Tensor:
    rows = list(terms.split(1, axis))
    for step in range(1, len(rows)):
        rows[step] = rows[step] + rows[step - 1] * factors.narrow(axis, step, 1)
    return cat(rows, axis)


# y[i] = terms[i] + factors[i] * y[i - 1]. Its derivatives are recurrences of the same form.
recurrence: Primitive = axiswise(
    "recurrence",
    "terms factors axis",
    kernels.recurrence,
    lambda g, factors, axis: recur_backwards(g, factors, axis),
    lambda g, factors, result, axis: recur_backwards(g, factors, axis) * delayed(result, axis, 0),
    linear="terms",
    scales=True,
    composition=_recur_in_ops,
    holomorphic=True,
)
# Its transpose: s[i] = terms[i] + factors[i + 1] * s[i + 1].
recur_backwards: Primitive = axiswise(
    "reverse_recurrence",
    "terms factors axis",
    tuned("reverse_recurrence", _reverse_recurrence, spec=specs.like(0)),
    lambda g, factors, axis: recurrence(g, factors, axis),
    lambda g, factors, result, axis: delayed(recurrence(g, factors, axis), axis, 0) * result,
    linear="terms",
    scales=True,
    composition=lambda terms, factors, axis: recurrence(
        terms.flip(axis), delayed(factors.flip(axis), axis, 1), axis
    ).flip(axis),
    holomorphic=True,
)
_cumsum: Primitive = axiswise(
    "cumsum",
    "self axis backwards",
    kernels.cumsum,
    lambda g, axis, backwards: _cumsum(g, axis, not backwards),
    linear="self",
    holomorphic=True,
)
_cumprod = axiswise(
    "cumprod",
    "self axis",
    lambda xp, x, axis: kernels.cumprod(x, axis, False),
    lambda g, self, result, axis: recur_backwards(g, self, axis) * delayed(result, axis, 1),
    spec=specs.like(0),
    holomorphic=True,
)


def along(op: Any, input: Tensor, dim: int) -> Tensor:
    """Apply `op(tensor, axis)`, treating a 0-d tensor as a vector of one element."""
    axis = axis_of(dim, input.ndim)
    return op(input, axis) if input.ndim else op(input.view(1), 0).view(())


@export(in_place=True)
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`x[0] + ... + x[i]` at each position i along `dim`. Integers add up in int64."""
    return along(lambda x, axis: _cumsum(x, axis, False), as_summand(input, dtype), dim)


@export(in_place=True)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`x[0] * ... * x[i]` at each position i along `dim`. Integers multiply in int64."""
    return along(_cumprod, as_summand(input, dtype), dim)


def _product_of_the_others(g: Tensor, self: Tensor, product: Tensor, axes: Shape) -> Tensor:
    front = tuple(range(len(axes)))
    moved = self.movedim(axes, front)
    factors = in_double(moved.reshape(count_of(self, axes), *moved.shape[len(axes) :]))  # partial products may overflow
    before = delayed(_cumprod(factors, 0), 0, 1)
    after = delayed(_cumprod(factors.flip(0), 0), 0, 1).flip(0)
    return g * (before * after).to(self.dtype).reshape(moved.shape).movedim(front, axes)


def _prod_slope_kernel(xp: Any, g: Any, x: Any, product: Any, axes: Shape) -> Any:
    if xp is np and _is_normal(product):  # so no factor is zero or infinite
        return kernels.mul(g, kernels.div(product, x))
    wide = kernels.cast(x, np.dtype(np.float64))
    if xp is np and _is_normal(product := _prod.kernel(wide, axes, True)):
        return kernels.mul(g, kernels.cast(kernels.div(product, wide), x.dtype))
    front = tuple(range(len(axes)))
    moved = xp.moveaxis(wide, axes, front)
    factors = moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])
    others = xp.ones_like(factors)
    others[1:] *= kernels.cumprod(factors[:-1], 0, False)
    others[:-1] *= kernels.cumprod(factors[1:], 0, True)
    return kernels.mul(g, xp.moveaxis(others.reshape(moved.shape), front, axes).astype(x.dtype, "C"))


def _is_normal(x: Any) -> bool:
    return all_between(abs(x), np.finfo(x.dtype).tiny, np.inf)


_prod_backward = backward_kernel(
    kernels.Kernel("prod_backward", _prod_slope_kernel, widen=True, spec=specs.like(1)),
    "grad self product axes",
    _product_of_the_others,
    inputs="grad self",
    outputs="result",
    linear="grad",
)


def _prod_slope(g: Tensor, self: Tensor, result: Tensor, axes: Shape) -> Tensor:
    backward = _product_of_the_others if self.dtype.is_complex else _prod_backward
    return backward(restored(g, self.shape, axes), self, restored(constant(result), self.shape, axes), axes)


def _prod_kernel(xp: Any, x: Any, axes: Shape, keepdim: bool) -> Any:
    return xp.prod(x, axes, widest(x.dtype), keepdims=keepdim).astype(x.dtype)


_prod = reduction("prod", tuned("prod", _prod_kernel, spec=specs.reduction()), _prod_slope, holomorphic=True)


@export()
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """All the elements multiplied together, or those along `dim`. Integers multiply in int64."""
    result = _prod(as_summand(input, dtype), axes_of(dim, input.ndim), keepdim)
    return result if dim is None else result._named("ProdBackward1")
