"""Learning rates as functions of the number of updates so far, which starts at 1."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from pullback.mxnet.base import choose


class LRScheduler:
    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_steps < 0 or warmup_begin_lr > base_lr:
            raise ValueError(f"cannot warm up from {warmup_begin_lr} to {base_lr} in {warmup_steps} steps")
        choose("warmup_mode", warmup_mode, dict.fromkeys(("linear", "constant")))
        # An optimizer's learning_rate replaces base_lr alone, as in MXNet. The end of the warm-up stays.
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * progress

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


def _require_decay(steps: Sequence[int], factor: float) -> None:
    if not steps or any(later <= earlier for earlier, later in itertools.pairwise([0, *steps])) or factor > 1:
        raise ValueError(f"steps must be positive and rising, and factor at most 1, but got {steps} and {factor}")


class FactorScheduler(LRScheduler):
    """Multiplies by `factor` after every `step` updates."""

    def __init__(self, step: int, factor: float = 1, stop_factor_lr: float = 1e-8, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _require_decay([step], factor)
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _after_warmup(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr) if drops > 0 else self.base_lr


class MultiFactorScheduler(LRScheduler):
    """Multiplies by `factor` after each number of updates in `step`."""

    def __init__(self, step: Sequence[int], factor: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _require_decay(step, factor)
        self.step, self.factor = step, factor

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Annealing(LRScheduler):
    """Falls from the `base_lr` that it was made with to `final_lr`, and stays there."""

    def __init__(self, max_update: int, base_lr: float = 0.01, final_lr: float = 0, *args: Any, **kwargs: Any) -> None:
        super().__init__(base_lr, *args, **kwargs)
        if max_update <= self.warmup_steps:
            raise ValueError(f"max_update is {max_update}, but must exceed the {self.warmup_steps} steps of warm-up")
        self.base_lr_orig, self.max_update, self.final_lr = base_lr, max_update, final_lr

    def _after_warmup(self, num_update: int) -> float:
        progress = min(1, (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps))
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._height(progress)

    def _height(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    def __init__(self, max_update: int, base_lr: float = 0.01, pwr: float = 2, *args: Any, **kwargs: Any) -> None:
        super().__init__(max_update, base_lr, *args, **kwargs)
        self.power = pwr

    def _height(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Annealing):
    def _height(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
