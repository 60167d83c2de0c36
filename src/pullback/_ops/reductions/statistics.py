"""Moments, covariances, and reductions that skip NaNs."""

from __future__ import annotations

from typing import Any, NamedTuple

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, errors
from pullback._core.define import constant
from pullback._kernels import specs
from pullback._kernels.dispatch import tuned
from pullback._ops.arguments import Dims, as_floating, axes_of, axis_of, require_inexact, require_true
from pullback._ops.export import describe, export, function
from pullback._ops.pointwise.arithmetic import mul_consuming
from pullback._ops.pointwise.comparison import selected
from pullback._ops.reductions.summing import reduction, restored
from pullback._ops.reductions.totals import (
    centred,
    divided_by_norm,
    std,
    var,
    vector_norm,
    within_unit_range,
)


def _with_mean(name: str, spread: Any) -> None:
    def moments(
        input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: Any = None
    ) -> tuple[Tensor, Tensor]:
        deviation = spread(input, dim, unbiased, keepdim, correction=correction)
        return deviation, input.mean(None if isinstance(dim, bool) else dim, keepdim)

    function(name=name)(moments)


_with_mean("var_mean", var)
_with_mean("std_mean", std)


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@export()
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """The pair `(min, max)`, of all the elements or along `dim`."""
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


_nansum = reduction(
    "nansum",
    tuned(
        "nansum",
        lambda xp, x, axes, keepdim: kernels.sum(kernels.keep(x, kernels.eq(x, x)), axes, keepdim),
        spec=specs.reduction(),
    ),
    lambda g, self, axes: selected(restored(g, self.shape, axes), self == self),
)


@export()
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`sum`, with each NaN counted as zero."""
    if dtype in (None, input.dtype) and input.is_floating_point():
        return _nansum(input, axes_of(dim, input.ndim), keepdim)
    numbers = input.where(input == input, 0.0) if input.dtype.is_differentiable else input
    return numbers.sum(dim, keepdim, dtype=dtype)


@export()
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`mean` of the elements that are not NaN."""
    require_inexact("nanmean", input)
    wide = dtype or dtypes.promote_types(input.dtype, dtypes.float32)
    return (nansum(input, dim, keepdim, dtype=wide) / (input == input).sum(dim, keepdim)).to(dtype or input.dtype)


def _checked_weights(name: str, weights: Tensor | None, count: int, are_floats: bool) -> Tensor | int:
    if weights is None:
        return 1
    if weights.ndim > 1 or weights.numel() != count or weights.is_floating_point() != are_floats:
        raise RuntimeError(
            f"cov(): expected {name} to be a vector of {count} {'floats' if are_floats else 'integers'}, but got "
            f"{weights.dtype} {list(weights.shape)}"
        )
    require_true(~(weights < 0), f"cov(): {name} cannot be negative")
    return weights


@export()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The `[V, V]` covariances of V variables in rows, from N observations in columns.

    The divisor is `N - correction`. `fweights` says how often each observation occurred, and `aweights` how much it
    counts.
    """
    if input.ndim > 2 or input.dtype is dtypes.bool:
        raise RuntimeError(f"cov(): expected a matrix or vector of numbers, but got {input.dtype} {list(input.shape)}")
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    if not rows.dtype.is_differentiable:  # large integers, such as times, would round to one float
        rows = as_floating(rows.long() - rows[:, :1].long())
    count = rows.shape[1]
    if fweights is None and aweights is None:
        if count <= correction:
            errors.warn("cov(): degrees of freedom is <= 0, so the result is not finite. Pass more values.")
        deviations = centred(rows, (1,))
        return (deviations @ deviations.mH / float(max(count - correction, 0))).squeeze()
    repeats = _checked_weights("fweights", fweights, count, False)
    reliability = _checked_weights("aweights", aweights, count, True)
    weights = (rows.real.new_ones(count) * repeats * reliability).to(rows.dtype.to_real())
    total = weights.sum()
    if count:
        require_true(total != 0, "cov(): weights sum to zero, can't be normalized")
    shifted = rows - (constant(rows) * constant(weights)).sum(1, True) / constant(total)  # since the mean was rounded
    deviations = shifted - (shifted * weights).sum(1, True) / total
    freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
    return (deviations * weights @ deviations.mH / freedom.clamp_min(0)).squeeze()


@export()
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's `cov[i, j] / sqrt(cov[i, i] * cov[j, j])`, for variables in rows and observations in columns."""
    if (
        input.dtype.is_differentiable and input.numel() and input.ndim in (1, 2)
    ):  # scaling does not change a correlation
        input = centred(input, (input.ndim - 1,))
        input = input / constant(input).abs().amax(-1, True)
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().real.sqrt()
    return within_unit_range(covariance / deviation / deviation.unsqueeze(1))


@export()
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`, over all elements."""
    return vector_norm(input - other, p)


@export(in_place=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm exceeds `maxnorm`, so that it has that norm."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(
            f"renorm needs at least 2 dimensions, p > 0 and maxnorm >= 0; got {list(input.shape)}, {p} and {maxnorm}"
        )
    kept = axis_of(dim, input.ndim)
    others = 1 - kept if input.ndim == 2 else (*range(kept), *range(kept + 1, input.ndim))
    norms = vector_norm(input, p, others, True)
    return mul_consuming(divided_by_norm(input, norms + 1e-7, p, others), maxnorm).where(norms > maxnorm, input)


describe(
    var_mean="The pair `(var(input, ...), mean(input, ...))`.",
    std_mean="The pair `(std(input, ...), mean(input, ...))`.",
)
