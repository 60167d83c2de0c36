"""A refusal, since there are no sparse gradients."""

from __future__ import annotations

from typing import Any

from pullback.optim.optimizer import Optimizer


class SparseAdam(Optimizer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("SparseAdam needs sparse gradients, which pullback does not have; use Adam")
