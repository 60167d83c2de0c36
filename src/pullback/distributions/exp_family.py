"""Distributions with a density of the form exp(<t(x), theta> - F(theta) + k(x))."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pullback
from pullback import enable_grad, is_grad_enabled
from pullback._core import Tensor
from pullback.distributions.distribution import Distribution
from pullback.distributions.utils import _sum_rightmost


class ExponentialFamily(Distribution):
    """A subclass that gives theta, F and the mean of k gets its entropy and KL divergence from the gradient of F."""

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    @property
    def _mean_carrier_measure(self) -> float:
        raise self._lacks("_mean_carrier_measure")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    def _tangent_at(self, point: Sequence[Any]) -> Tensor:
        """The tangent plane of F at this distribution's parameters, evaluated at `point`."""
        own = self._natural_params
        is_recorded = is_grad_enabled() and any(each.requires_grad for each in own)
        with enable_grad():
            inputs = [each.clone().requires_grad_() for each in own]
            height = self._log_normalizer(*inputs)
            slopes = pullback.autograd.grad(height.sum(), inputs, create_graph=is_recorded)
        rises = [_sum_rightmost((to - at) * slope, at.ndim - height.ndim) for to, at, slope in zip(point, own, slopes)]
        return sum(rises, height if is_recorded else height.detach())

    def entropy(self) -> Tensor:
        return self._tangent_at([0] * len(self._natural_params)) - self._mean_carrier_measure
