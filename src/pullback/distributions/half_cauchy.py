"""The absolute value of a Cauchy variable."""

from __future__ import annotations

import math

from pullback import full_like
from pullback._core import Tensor
from pullback.distributions._folded import Folded
from pullback.distributions.cauchy import Cauchy


class HalfCauchy(Folded):
    _symmetric = Cauchy

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean
