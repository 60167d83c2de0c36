"""Helpers for data-parallel training."""

from pullback.distributed.algorithms.join import Join
