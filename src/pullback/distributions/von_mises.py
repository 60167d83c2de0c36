"""The von Mises distribution of angles."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pullback
from pullback._core import Tensor
from pullback._ops.random import draw
from pullback.distributions import constraints
from pullback.distributions.distribution import Distribution
from pullback.distributions.utils import broadcast_all


def _log_bessel_i0(x: Tensor) -> Tensor:
    return pullback.special.i0e(x).log() + x


class VonMises(Distribution):
    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _batched = ("loc", "concentration")

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance."""
        return 1 - pullback.special.i1e(self.concentration) / pullback.special.i0e(self.concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        loc, concentration = self.loc.double()._host, self.concentration.double()._host
        drawn = draw(
            self._extended_shape(sample_shape),
            None,
            lambda source, n: source.vonmises(loc, concentration, n),
            self.loc._gpu,
        )
        return drawn.to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        log_normalizer = math.log(math.tau) + _log_bessel_i0(self.concentration)
        return self.concentration * (self._checked(value) - self.loc).cos() - log_normalizer
