"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pullback._core import Tensor

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_SMALLEST_MOVE = 1e-9


class Trial(NamedTuple):
    """The objective at a step length along the search direction."""

    length: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """The minimum of the cubic through two trials, within bounds; the middle of the bounds if it has none."""
    left, right = (a, b) if a.length <= b.length else (b, a)
    width = right.length - left.length
    try:
        d1 = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        d2 = math.sqrt(d1 * d1 - left.slope * right.slope)
        minimum = right.length - width * (right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        minimum = math.nan
    return (lowest + highest) / 2 if math.isnan(minimum) else min(max(minimum, lowest), highest)


def strong_wolfe(evaluate: Callable[[float], Trial], start: Trial, length: float, reach: float, retries: int) -> Trial:
    """The first trial that meets the conditions, or the best found when the retries run out.

    `reach` is the largest element of the direction. A loss that is NaN counts as too high, so the search backs off.
    """

    def falls_enough(trial: Trial) -> bool:
        return trial.loss <= start.loss + _SUFFICIENT_DECREASE * trial.length * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    def by_loss(a: Trial, b: Trial) -> tuple[Trial, Trial]:
        return (b, a) if b.loss < a.loss else (a, b)

    # Lengthen the step until an interval must hold an acceptable one.
    previous, trial, used = start, evaluate(length), 0
    while True:
        if used >= retries:
            return by_loss(start, trial)[0]
        if not falls_enough(trial) or (used > 1 and trial.loss >= previous.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        least = trial.length + 0.01 * (trial.length - previous.length)
        previous, trial = trial, evaluate(_cubic_minimum(previous, trial, least, 10 * trial.length))
        used += 1

    # Narrow the interval. A trial may fall in its outer tenths once, but not twice running.
    (best, other), hugged_an_end = by_loss(previous, trial), False
    for _ in range(retries - used):
        low, high = sorted((best.length, other.length))
        if (high - low) * reach < _SMALLEST_MOVE:
            break
        length, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        hugs_an_end = min(high - length, length - low) < margin
        if hugs_an_end and (hugged_an_end or not low < length < high):
            length, hugs_an_end = high - margin if high - length < length - low else low + margin, False
        trial, hugged_an_end = evaluate(length), hugs_an_end
        if not falls_enough(trial) or trial.loss >= best.loss:
            best, other = by_loss(best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best
