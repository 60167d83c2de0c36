"""Seeding, and the samplers of `nd.random`."""

from __future__ import annotations

import operator
from typing import Any

import pullback
from pullback.mxnet.ndarray.random import *  # noqa: F403


def seed(seed_state: int, ctx: Any = "all") -> None:
    """Seed pullback's generator, of which there is one for every context."""
    pullback.manual_seed(operator.index(seed_state))
