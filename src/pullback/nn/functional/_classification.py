"""Losses on class labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback._core import Tensor, dtypes, thread_state
from pullback._kernels.specs import Layout
from pullback._ops.arguments import Shape, integers
from pullback._ops.creation.factories import arange, placed
from pullback._ops.devices import require_dense
from pullback._ops.indexing.scatter import checked_index, picked
from pullback._ops.indexing.subscripts import take
from pullback._ops.linalg.products import linear
from pullback._ops.nn.losses import MEAN, NONE, SUM, nll, weighted_log
from pullback._ops.nn.shortcuts import is_constant, with_shortcut
from pullback._ops.reductions.softmax import log_softmax
from pullback._ops.shape.joining import stack
from pullback.nn.functional._checks import not_a_tensor, require_shape
from pullback.nn.functional._losses import Flag, chosen_reduction, reduced
from pullback.nn.functional._padding import pad

_REDUCTIONS = {"none": NONE, "mean": MEAN, "sum": SUM}


def _as_batch(name: str, scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Scores of [N, C, *] or [C] as [N, C, *], and int64 labels of [N, *]."""
    if not scores.ndim or (scores.ndim > 1 and target.ndim and scores.shape[0] != target.shape[0]):
        raise ValueError(
            f"{name}: Expected input batch_size ({list(scores.shape)}) to match target ({list(target.shape)})"
        )
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"{name}: expected scalar type Long for the target, but found {target.dtype}")
    if scores.ndim > 1 or target.shape != (1,):
        require_shape(name, "a target", target, (scores.shape[0], *scores.shape[2:]) if scores.ndim > 1 else ())
    labels = target if target.dtype is dtypes.int64 else target.to(dtypes.int64)
    return (scores, labels) if scores.ndim > 1 else (scores.unsqueeze(0), labels.view(1))


def _check_weight(name: str, weight: Tensor | None, classes: int, dtype: dtypes.dtype) -> None:
    require_shape(name, "a weight", weight, (classes,))
    if weight is not None and weight.dtype is not dtype:
        raise RuntimeError(f"{name}: expected a weight of {dtype}, but found {weight.dtype}")


def _nll(
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    smoothing: float,
    ignore: int,
    reduction: str,
    is_softmax: bool,
) -> Tensor:
    shape = scores.shape
    if (
        not smoothing
        and target.dtype is dtypes.int64
        and reduction in _REDUCTIONS
        and len(shape) > 1
        and target.shape == ((shape[0],) if len(shape) == 2 else (shape[0], *shape[2:]))
        and 0 not in shape
        and scores.dtype.is_floating_point
        and (weight is None or (weight.shape == (shape[1],) and weight.dtype is scores.dtype and is_constant(weight)))
    ):
        return nll(scores, target, weight, ignore, _REDUCTIONS[reduction], is_softmax)
    name = "cross_entropy" if is_softmax else "nll_loss"
    batch, labels = _as_batch(name, scores, target)
    classes, counted = batch.shape[1], labels != ignore
    _check_weight(name, weight, classes, scores.dtype)
    labels = checked_index(name, labels.where(counted, 0), classes, IndexError)
    losses, shares = -picked(batch, 1, labels), counted
    if weight is not None:
        shares = take(weight, 0, labels).where(counted, 0)
        losses = weighted_log(shares, losses)
    if smoothing:
        weighted = batch if weight is None else weighted_log(weight.view(classes, *[1] * (batch.ndim - 2)), batch)
        losses = losses * (1 - smoothing) - weighted.sum(1) * (smoothing / classes)
    losses = losses.where(counted, 0) if scores.ndim > 1 else losses.where(counted, 0).view(())
    result = losses.sum() / shares.sum() if reduction == "mean" else reduced(losses, reduction)
    return result._named("NllLossBackward0")


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """`-weight[c] * input[n, c]` for each sample n and its label c, where `input` holds log-probabilities.

    `input` is `[N, C, *]` or `[C]`, and the int64 `target` lacks the C. A label of `ignore_index` adds nothing, even if
    its scores are NaN. `reduction` is "sum", "none", or "mean", which divides by the labels' total weight.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not isinstance(target, Tensor):
        raise not_a_tensor("nll_loss", "target", target)
    if (observer := thread_state().observer) is not None:
        observer.call_loss("nll_loss", input, target)
    return _nll(input, target, weight, 0.0, ignore_index, reduction, False)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    ignore_index: int = -100,
    reduce: Flag = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss(log_softmax(input, 1), target)`: minus the log-probability of the right class, from raw logits.

    `input` is `[N, C, *]` or `[C]`. `target` holds int64 labels and lacks the C, or holds probabilities in the shape of
    `input`. `label_smoothing` spreads that share of each target evenly over the classes. A label of `ignore_index` adds
    nothing, even if its scores are NaN. `reduction` is "sum", "none", or "mean", which for labels divides by their
    total `weight`.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not isinstance(target, Tensor):
        raise not_a_tensor("cross_entropy", "target", target)
    if (observer := thread_state().observer) is not None:
        observer.call_loss("cross_entropy", input, target)
    axis = 1 if input.ndim > 1 else 0
    scores = log_softmax(input, axis)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}")
    if input.shape != target.shape or not input.ndim or not target.is_floating_point():
        return _nll(scores, target, weight, label_smoothing, ignore_index, reduction, True)
    if ignore_index >= 0:
        raise RuntimeError("cross_entropy: ignore_index is not supported for floating point target")
    classes = input.shape[axis]
    require_shape("cross_entropy", "a weight", weight, (classes,))
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / classes
    if weight is not None:
        target = target * weight.view(classes, *[1] * (input.ndim - 1 - axis))
    return reduced(-weighted_log(target, scores).sum(axis), reduction)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`. The logits are made in full."""
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, linear_weight.shape[:-1])
    ignore_index = -100 if ignore_index is None else ignore_index
    return cross_entropy(logits, target, weight, None, ignore_index, None, reduction, label_smoothing)


def _numbered(reduction: str) -> int:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return _REDUCTIONS[reduction]


def _margin_rows(name: str, input: Tensor) -> Tensor:
    if input.ndim == 2 and input.shape[1]:
        return input
    if input.ndim > 2 or 0 in input.shape[-1:]:
        raise RuntimeError(f"{name}: expected a non-empty vector or a matrix, but got shape {list(input.shape)}")
    return input.reshape(1, -1)


def _plain_margins(
    rows: Tensor, labels: Tensor, weight: Tensor | None, margin: float, p: int, reduction: int
) -> Tensor:
    """`labels` has one class for each row, or a list of them that ends with -1."""
    require_dense(rows)
    classes = arange(rows.shape[1], device=rows.device)
    if labels.ndim == 1:
        excess = (margin - rows.gather(1, labels[:, None]) + rows).relu().masked_fill(labels[:, None] == classes, 0)
        losses = (excess**p).mean(1) if weight is None else (excess**p).mean(1) * weight[labels]
    else:
        checked_index("multilabel_margin_loss", labels.masked_fill(labels == -1, 0), len(classes))
        listed = ((labels < 0).cumsum(1) == 0).unsqueeze(2)
        is_label = (listed & (labels.unsqueeze(2) == classes)).any(1, True)
        excess = (margin - rows.gather(1, labels.clamp_min(0)).unsqueeze(2) + rows.unsqueeze(1)).relu()
        losses = excess.where(listed & ~is_label, 0.0).sum((1, 2)) / len(classes)
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


_margins = with_shortcut(
    "class_margins", _plain_margins, "rows", lambda x, *rest: Layout(x.shape[:1] if rest[-1] == NONE else (), x.dtype)
)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """For scores `[N, C]` and labels y: the sum of `relu(margin - x[y] + x[i]) ** p` over `i != y`, divided by C.

    `weight[y]` scales each sample. `reduction` is "mean", "sum" or "none".
    """
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: only p == 1 and p == 2 are supported, not {p}")
    rows = _margin_rows("multi_margin_loss", input)
    labels = target if target.ndim == 1 else target.flatten()
    if labels.shape != (rows.shape[0],) or weight is not None:
        require_shape("multi_margin_loss", "a target", labels, (rows.shape[0],))
        _check_weight("multi_margin_loss", weight, rows.shape[1], input.dtype)
    number = _numbered(chosen_reduction(size_average, reduce, reduction))
    is_fixed = not isinstance(margin, Tensor) and is_constant(weight)
    losses = (_margins if is_fixed else _plain_margins)(rows, labels, weight, margin, p, number)
    return losses if labels is target or number != NONE else losses.view(target.shape)


def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """The sum of `relu(1 - x[y] + x[i])` over a sample's classes y and the other classes i, divided by C.

    Both operands are `[N, C]`. Each row of `target` lists its classes, and ends the list with -1. `reduction` is
    "mean", "sum" or "none".
    """
    rows = _margin_rows("multilabel_margin_loss", input)
    labels = _margin_rows("multilabel_margin_loss", target)
    require_shape("multilabel_margin_loss", "a target", labels, rows.shape)
    losses = _margins(rows, labels, None, 1.0, 1, _numbered(chosen_reduction(size_average, reduce, reduction)))
    return losses if input.ndim == 2 else losses.view(())


def _lengths(what: str, values: Any, count: int, limit: int) -> tuple[int, ...]:
    """These are read, since they decide the shape of the recursion and its number of steps."""
    lengths = integers((values.flatten().tolist() if isinstance(values, Tensor) else values,))
    if len(lengths) != count or (count and not 0 <= min(lengths) <= max(lengths) <= limit):
        raise RuntimeError(f"ctc_loss: {what} must be {count} values in [0, {limit}], but is {list(lengths)}")
    return lengths


def _ctc_states(targets: Tensor, lengths: np.ndarray, blank: int) -> Tensor:
    """Each sample's labels with a blank before, between and after them."""
    if targets.ndim == 1 and lengths.sum() > len(targets):
        raise RuntimeError(f"ctc_loss: target_lengths sum to {lengths.sum()}, but there are {len(targets)} targets")
    starts = np.cumsum(lengths) - lengths if targets.ndim == 1 else np.arange(len(lengths)) * targets.shape[1]
    state = np.arange(2 * lengths.max(initial=0) + 1)
    places = np.where((state % 2 == 1) & (state < 2 * lengths[:, None]), starts[:, None] + state // 2, -1)
    return pad(targets.flatten(), (0, 1), value=blank)[placed(places, targets)]


def _ctc_recursion(
    scores: Tensor, targets: Tensor, durations: Shape, lengths: Shape, blank: int, zero_infinity: bool
) -> Tensor:
    """Each sample's loss. The gradient of this recursion is the true one, even if the scores are not normalized."""
    steps, count, _ = scores.shape
    states = _ctc_states(targets, np.array(lengths, np.int64), blank).to(scores.device)
    width = states.shape[1]
    skip_barred = states == pad(states, (2, 0))[:, :-2]  # the first two states have nothing to skip from anyway
    ends, last = (placed(each, scores).unsqueeze(1) for each in (np.array(durations), 2 * np.array(lengths)))
    emitted = scores.gather(2, states.expand(steps, count, width))
    places = arange(width, device=scores.device)
    paths = (
        emitted.sum(0).masked_fill(places > 0, -math.inf).masked_fill(places == 0, 0)
    )  # with a history, even for no steps
    for step in range(max(durations, default=0)):
        shifted = pad(paths, (2, 0), value=-math.inf)
        arriving = stack([paths, shifted[:, 1:-1], shifted[:, :-2].masked_fill(skip_barred, -math.inf)])
        paths = (arriving.logsumexp(0) + emitted[step]).where(ends > step, paths)
    losses = -paths.masked_fill((places > last) | (places < last - 1), -math.inf).logsumexp(1)
    return losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses


_ctc = with_shortcut("ctc_loss", _ctc_recursion, "scores", lambda x, *rest: Layout(x.shape[1:2], x.dtype))


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of all the paths that spell `targets` once repeats merge and `blank` is dropped.

    `log_probs` is `[T, N, C]`. `targets` is `[N, S]`, or all N joined end to end. "mean" first divides each loss by its
    target's length, and `zero_infinity` gives 0 for a target that no path spells. Unlike in PyTorch, the gradient is
    the true one even if `log_probs` is not normalized.
    """
    scores = log_probs.unsqueeze(1) if log_probs.ndim == 2 else log_probs
    if scores.ndim != 3 or not 0 <= blank < scores.shape[2]:
        raise RuntimeError(f"ctc_loss: log_probs {list(log_probs.shape)} must be [T, N, C], with blank={blank} below C")
    if (observer := thread_state().observer) is not None:
        observer.call_loss("ctc_loss", scores, targets)
    steps, count, _ = scores.shape
    durations = _lengths("input_lengths", input_lengths, count, steps)
    if targets.ndim not in (1, 2) or (targets.ndim == 2 and len(targets) != count):
        raise RuntimeError(f"ctc_loss: targets of shape {list(targets.shape)} do not fit a batch of {count}")
    lengths = _lengths("target_lengths", target_lengths, count, targets.shape[-1])
    if scores.requires_grad and min(durations, default=steps) < steps:  # the later steps are cut off, for rule 5
        scores = scores.where(placed(np.arange(steps)[:, None, None] < np.array(durations)[:, None], scores), 0.0)
    losses = _ctc(scores, targets.long(), durations, lengths, blank, zero_infinity)
    if reduction == "mean":
        losses = losses / placed(np.array([length or 1 for length in lengths], np.int64), scores)
    return reduced(losses if log_probs.ndim == 3 else losses.view(()), reduction)
