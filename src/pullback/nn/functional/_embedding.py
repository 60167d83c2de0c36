"""Looking rows up in a table."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import pullback
from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import constant, linear_map, primitive
from pullback._core.modes import no_grad
from pullback._core.op.widening import in_float32, widened
from pullback._kernels.specs import INT64, Layout
from pullback._ops.arguments import Shape, real, require_true
from pullback._ops.creation.factories import arange
from pullback._ops.devices import require_dense
from pullback._ops.indexing.scatter import checked_index, scattered
from pullback._ops.indexing.subscripts import take
from pullback._ops.nn.masking import fill_masked, reaching_everywhere
from pullback._ops.nn.shortcuts import is_constant, native_kernel, tried_first
from pullback._ops.pointwise.comparison import fill_value
from pullback._ops.reductions.totals import vector_norm
from pullback._ops.shape.joining import cat
from pullback.nn.functional._checks import not_a_tensor

_BAG_MODES = ("sum", "mean", "max")


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For int64 labels `[*]`, the int64 `[*, num_classes]` with a 1 at each label. The default is `max + 1` classes."""
    if tensor.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot needs int64 labels, not {tensor.dtype}; convert them with .long()")
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("one_hot: an empty tensor does not tell how many classes there are; pass num_classes")
        num_classes = max(int(tensor.max()) + 1, 1)
    labels = checked_index("one_hot", tensor, num_classes)
    blank, one = labels.new_zeros(*labels.shape, num_classes), fill_value("one_hot", 1, dtypes.int64)
    return scattered.consuming(blank, one, labels.ndim, labels.unsqueeze(-1))


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise AssertionError(f"padding_idx {padding_idx} must be within num_embeddings {rows}")
    return padding_idx % rows


def _renormalize(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        indices = indices._over(indices._physical, ())  # under vmap, this holds the indices of all samples
        rows = weight[indices]  # a row that is named twice gets the same new values twice
        lengths = vector_norm(widened(rows), norm_type, -1, True)
        weight[indices] = (rows * (max_norm / (lengths + 1e-7))).to(rows.dtype).where(lengths > max_norm, rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`weight[input]`: indices `[*]` into a table `[count, dim]` give `[*, dim]`.

    The row `padding_idx` gets no gradient. With `max_norm`, longer rows that are looked up are first scaled down in the
    table itself. `scale_grad_by_freq` divides a row's gradient by the number of its uses.
    """
    if not isinstance(input, Tensor):
        raise not_a_tensor("embedding", "input", input)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: 'weight' must be 2-D, but has shape {list(weight.shape)}")
    count = weight.shape[0]
    indices = checked_index("embedding", input, count, IndexError)
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, count)
    if max_norm is not None:
        _renormalize(weight, indices, real(max_norm, "max_norm"), norm_type)
    if sparse:
        from pullback._ops.sparse.gradients import looked_up

        rows = looked_up(weight, [indices], padding_idx)
    else:
        rows = take(weight, 0, indices)
    if scale_grad_by_freq:
        flat = indices.flatten()
        uses = flat.new_zeros(count).index_add(0, flat, flat.new_ones(flat.shape))
        rows = constant(rows) + (rows - constant(rows)) / uses[indices].unsqueeze(-1)
    if padding_idx is not None and not is_constant(rows):  # padding keeps its values, and loses their history
        rows = fill_masked.consuming(rows, (indices == padding_idx).unsqueeze(-1), constant(weight)[padding_idx])
    return rows._named("EmbeddingBackward0")


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. An index that is in no bag gets that number."""
    require_dense(input)
    places = arange(input.numel(), device=input.device)
    if input.ndim == 2 and offsets is None:
        return places // (input.shape[1] or 1), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1 or offsets.is_floating_point():
        raise ValueError("embedding_bag takes a 2D input without offsets, or a 1D input with 1D integer offsets")
    given = offsets.to(input.device, dtypes.int64)
    bounds = cat([given, given.new_full((1,), len(input))])
    complaint = f"embedding_bag: offsets must rise from 0 to at most {len(input)}"
    require_true(len(given) or not include_last_offset, complaint)
    require_true(cat([given[:1] == 0, bounds[:-1] <= bounds[1:]]), complaint)
    count = len(given) - bool(include_last_offset)
    return pullback.searchsorted(bounds[1 : count + 1], places, right=True), count


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` that each bag of indices names, as `[bags, dim]`.

    The bags are the rows of a 2-d `input`, or the runs of a 1-d one that start at `offsets`. An empty bag gives zeros,
    and the index `padding_idx` is left out.
    """
    if weight.dtype is dtypes.int64 and input.is_floating_point():  # PyTorch 0.4 took these two in the other order
        input, weight = weight, input
    if mode not in _BAG_MODES:
        raise ValueError(f"embedding_bag: mode is {mode!r}; choose 'sum', 'mean' or 'max'")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"embedding_bag: per_sample_weights needs mode='sum', not {mode!r}")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ValueError(f"embedding_bag: per_sample_weights must have the input's shape {list(input.shape)}")
    padding = -1 if padding_idx is None else padding_row(padding_idx, len(weight))
    args = input, offsets, per_sample_weights, _BAG_MODES.index(mode), include_last_offset, padding
    if max_norm is not None or scale_grad_by_freq or sparse or not is_constant(per_sample_weights):
        return _bags_of_rows(
            lambda indices: embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse), *args
        )
    if input.dtype is dtypes.int32:
        args = input.long(), None if offsets is None else offsets.long(), *args[2:]
    return (_bag_maxima if mode == "max" else _bag_sums)(weight, *args)


def _bags_of_rows(
    look_up: Callable[[Tensor], Tensor],
    input: Tensor,
    offsets: Tensor | None,
    shares: Tensor | None,
    mode: int,
    has_end: bool,
    padding: int,
) -> Tensor:
    (bags, count), indices, name = _bags(input, offsets, has_end), input.flatten(), _BAG_MODES[mode]
    if padding >= 0:
        bags = bags.masked_fill(indices == padding, count)
    rows = look_up(indices)
    if input.ndim == 2 and input.numel() and padding < 0 and shares is None:
        table = rows.unflatten(0, input.shape)
        return table.max(1).values if name == "max" else table.sum(1) if name == "sum" else table.mean(1)
    return _pooled(rows, shares, bags.to(rows.device), count, name)


def _bags_of_table(
    weight: Tensor, input: Tensor, offsets: Tensor | None, shares: Tensor | None, mode: int, has_end: bool, padding: int
) -> Tensor:
    return _bags_of_rows(lambda indices: embedding(indices, weight), input, offsets, shares, mode, has_end, padding)


def _bags_layout(weight: Any, input: Any, offsets: Any, shares: Any, mode: int, has_end: bool, padding: int) -> Layout:
    count = len(input) if offsets is None else len(offsets) - bool(has_end)
    return Layout((count, weight.shape[1]), INT64 if _BAG_MODES[mode] == "max" else weight.dtype)


def _table_gradient(g: Tensor, weight_shape: Shape, *args: Any) -> Tensor:
    return _bags_to_table(g if g._reach is not None else reaching_everywhere(g), *args, weight_shape[0])


# The CPU pools bags without copying their rows; see Note [Shortcuts]. For "max" the kernel gives the winning rows.
_BAG_ARGUMENTS = "input offsets shares mode has_end padding"
_table_gradient.reads = ("g", "weight_shape", *_BAG_ARGUMENTS.split())  # type: ignore[attr-defined]
_bag_kernel = native_kernel("embedding_bag", _bags_layout)
_table_to_bags: Primitive = linear_map(
    "embedding_bag", f"weight {_BAG_ARGUMENTS}", _bag_kernel, _table_gradient, composition=_bags_of_table
)
_bags_to_table: Primitive = linear_map(
    "embedding_bag_backward",
    f"grad {_BAG_ARGUMENTS} rows",
    native_kernel("embedding_bag_backward", lambda g, *args: Layout((args[-1], g.shape[1]), g.dtype)),
    lambda g, input, offsets, shares, mode, has_end, padding: _table_to_bags(
        g, input, offsets, shares, mode, has_end, padding
    ),
)
_bag_winners = primitive("embedding_bag_winners", f"weight {_BAG_ARGUMENTS}", _bag_kernel)


def _rows_that_win(weight: Tensor, *args: Any) -> Tensor:
    winners = _bag_winners(constant(weight), *args)
    return weight.gather(0, winners.clamp_min(0)).masked_fill(winners < 0, 0)


_bag_sums, _bag_maxima = tried_first(_table_to_bags, _bags_of_table), tried_first(_rows_that_win, _bags_of_table)


@in_float32
def _pooled(rows: Tensor, shares: Tensor | None, bags: Tensor, count: int, mode: str) -> Tensor:
    (length, width), values = rows.shape, constant(rows)
    if mode == "max":  # the first of equal rows wins, and an empty bag gets an added row of zeros
        spread = bags.unsqueeze(1).expand(length, width)
        peaks = values.new_full((count + 1, width), -math.inf).scatter_reduce(0, spread, values, "amax")
        places = arange(length, device=rows.device).unsqueeze(1).where((values == peaks[bags]) | values.isnan(), length)
        winners = places.new_full(peaks.shape, length).scatter_reduce(0, spread, places, "amin")
        return cat([rows, rows.new_zeros(1, width)]).gather(0, winners[:count])
    if shares is not None:
        rows = rows * shares.reshape(length, 1)
    totals = rows.new_zeros(count + 1, width).index_add(0, bags, rows)[:count]
    if mode == "sum":
        return totals.clone()  # so that the result is not a view
    return totals / bags.new_zeros(count + 1).index_add(0, bags, bags.new_ones(length))[:count, None].clamp_min(1)
