"""The layer that interleaves groups of channels."""

from __future__ import annotations

from pullback._core import Tensor
from pullback.nn import functional as F
from pullback.nn.modules._layer import shows
from pullback.nn.modules.module import Module


class ChannelShuffle(Module):
    extra_repr = shows("groups")

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
