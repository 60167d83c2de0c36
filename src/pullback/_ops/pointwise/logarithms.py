"""Sums in log space, and products with logarithms."""

from __future__ import annotations

import math
from typing import Any

from pullback._core import Primitive, Tensor
from pullback._core.define import constant, floating
from pullback._kernels import specs
from pullback._kernels.dispatch import tuned
from pullback._kernels.portable import accumulated
from pullback._kernels.reference.pointwise import ufunc
from pullback._ops.arguments import as_floating
from pullback._ops.batching import axiswise
from pullback._ops.export import binary, describe, export, unary
from pullback._ops.pointwise.activations import gated
from pullback._ops.pointwise.comparison import replaced, selected
from pullback._ops.reductions.scans import along, delayed, recur_backwards, recurrence

exp2 = unary(floating("exp2", "self", ufunc("exp2"), lambda g, result: g * (result * math.log(2)), holomorphic=True))


def _is_limit(x: Tensor, y: Tensor) -> Tensor:
    return ((x == math.inf) & (y == math.inf)) | (x == -math.inf)


# x - y, with the limits that logsumexp needs: it is 0 if both are +inf, and -inf if x is -inf.
_excess = floating(
    "log_excess",
    "self other",
    lambda xp, x, y: xp.where(x == -math.inf, x, xp.where(x == y, 0, x - y)),
    lambda g, self, other: selected(g, ~_is_limit(self, other)),
    lambda g, self, other: selected(-g, ~_is_limit(self, other)),
)


def _log_of_sum(name: str, scale: float, **traits: Any) -> Any:
    def share(g: Tensor, self: Tensor, other: Tensor) -> Tensor:
        excess = _excess(self, other)
        return gated(g, excess if scale == 1 else excess * scale)

    rules = share, lambda g, self, other: share(g, other, self)
    return binary(floating(name, "self other", ufunc(name), *rules, **traits), in_place=False)


logaddexp = _log_of_sum("logaddexp", 1.0, complex_stand_in="logaddexp")
logaddexp2 = _log_of_sum("logaddexp2", math.log(2))


def _logcumsumexp_slope(g: Tensor, self: Tensor, axis: int) -> Tensor:
    # Each prefix is shifted by its own maximum. The saved result cannot serve, since its rounding hides small terms.
    peak = constant(self).cummax(axis).values
    terms, decay = _excess(self, peak).exp(), _excess(delayed(peak, axis, -math.inf), peak).exp()
    totals = recurrence(terms, decay, axis).masked_fill(peak == -math.inf, 1)
    return terms * recur_backwards(g / totals, decay, axis)


_logcumsumexp = axiswise(
    "logcumsumexp",
    "self axis",
    tuned(
        "logcumsumexp",
        lambda xp, x, axis: accumulated(xp, "logaddexp", x.astype("float64"), axis).astype(x.dtype),
        spec=specs.like(0),
    ),
    _logcumsumexp_slope,
    complex_stand_in="logcumsumexp",
)


@export()
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input), dim))`, even where the powers would overflow."""
    return along(_logcumsumexp, as_floating(input), dim)


# x / y, and zero for every y where x is zero.
_vanishing_quotient: Primitive = floating(
    "vanishing_quotient",
    "self other",
    lambda xp, x, y: xp.where((x == 0) & (y == y), 0, x / y),
    lambda g, other: g / other,
    lambda g, result, other: -g * _vanishing_quotient(result, other),
)


def _times_log(name: str, log: str, shift: int) -> Primitive:
    return floating(
        name,
        "self other",
        lambda xp, x, y: xp.where((x == 0) & (y == y), 0, x * getattr(xp, log)(y)),
        lambda g, self, other: g * getattr(other, log)().masked_fill((self == 0) & (other <= -shift), 0),
        lambda g, self, other: g * _vanishing_quotient(self, other + shift),
    )


xlogy = binary(_times_log("xlogy", "log", 0))
xlog1py = _times_log("xlog1py", "log1p", 1)
entr = floating(
    "entr",
    "self",
    lambda xp, x: xp.where(x < 0, -xp.inf, xp.where(x == 0, 0, -x * xp.log(x))),
    lambda g, self: -g * (1 + self.log()),
)
_logit_backward: Primitive = floating(
    "logit_backward",
    "grad self",
    lambda xp, g, p: g / xp.where(p * (1 - p) < 0, math.nan, p * (1 - p)),
    lambda g, self: _logit_backward.reusing(g, self),
    lambda g, self, result: _logit_backward(g * result * (2 * self - 1), self),
    linear="grad",
)
_logit = floating(
    "logit",
    "self",
    lambda xp, x: xp.log(x / (1 - x)),
    lambda g, self: _logit_backward.reusing(g, self),
    rounds_once=True,
)


@export(in_place=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """`log(x / (1 - x))`, which undoes `sigmoid`. With `eps`, each x is first clamped to `[eps, 1 - eps]`."""
    values = as_floating(input)
    if eps is not None and eps >= 0:
        values = values.clamp(eps, 1 - eps) if eps <= 0.5 else replaced(values.clamp_max(1 - eps), values < eps, eps)
    return _logit(values)


describe(
    exp2="`2 ** x` for each element.",
    logaddexp="`log(exp(input) + exp(other))`, even where the powers would overflow.",
    logaddexp2="`log2(2 ** input + 2 ** other)`, even where the powers would overflow.",
    xlogy="`input * log(other)`, which is taken as 0 where `input` is 0 and `other` is not NaN.",
)
