"""Instance normalization layers."""

from __future__ import annotations

from typing import Any

from pullback._core import Tensor, errors
from pullback.nn import functional as F
from pullback.nn.modules.batchnorm import _LazyNormBase, _NormBase


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        x = input.unsqueeze(0) if input.ndim == self._ranks[0] else input
        if x.shape[1] != self.num_features:
            if self.affine:
                raise ValueError(f"expected an input with {self.num_features} channels, but got {list(input.shape)}")
            errors.warn_once("input's size at dim=1 does not match num_features. Do the channels lie elsewhere?")
        uses_input = self.training or not self.track_running_stats
        terms = self.running_mean, self.running_var, self.weight, self.bias
        result = F.instance_norm(x, *terms, uses_input, self.momentum or 0.0, self.eps)
        return result if x is input else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with statistics for each sample and channel of `[N, C, *]`.

    Running statistics, if there are any, follow their mean over the batch, and can take their place in evaluation.

    This layer applies `functional.instance_norm`. It takes `[N, C, L]` or `[C, L]`, and learns only with `affine`.
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with statistics for each sample and channel of `[N, C, *]`.

    Running statistics, if there are any, follow their mean over the batch, and can take their place in evaluation.

    This layer applies `functional.instance_norm`. It takes `[N, C, H, W]` or `[C, H, W]`, and learns only with
    `affine`.
    """

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with statistics for each sample and channel of `[N, C, *]`.

    Running statistics, if there are any, follow their mean over the batch, and can take their place in evaluation.

    This layer applies `functional.instance_norm`. It takes `[N, C, D, H, W]` or `[C, D, H, W]`, and learns only with
    `affine`.
    """

    _ranks = (4, 5)


class _LazyInstanceNorm(_LazyNormBase, _InstanceNorm):
    def initialize_parameters(self, input: Tensor) -> None:
        super().initialize_parameters(input.unsqueeze(0) if input.ndim == self._ranks[0] else input)


class LazyInstanceNorm1d(_LazyInstanceNorm):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""

    cls_to_become, _ranks = InstanceNorm1d, InstanceNorm1d._ranks


class LazyInstanceNorm2d(_LazyInstanceNorm):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""

    cls_to_become, _ranks = InstanceNorm2d, InstanceNorm2d._ranks


class LazyInstanceNorm3d(_LazyInstanceNorm):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""

    cls_to_become, _ranks = InstanceNorm3d, InstanceNorm3d._ranks
