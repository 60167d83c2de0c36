"""Distances and similarities between vectors."""

from __future__ import annotations

from pullback._core import Tensor
from pullback._ops.devices import require_dense
from pullback._ops.reductions.distances import pair_distances
from pullback._ops.reductions.totals import divided_by_norm, vector_norm, within_unit_range
from pullback._ops.shape.views import broadcast_tensors


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """`(x1 * x2).sum(dim)`, divided by both norms, each taken as at least `eps`. It never leaves `[-1, 1]`."""
    if x1.shape != x2.shape:
        x1, x2 = broadcast_tensors(x1, x2)
    first = divided_by_norm(x1, vector_norm(x1, 2, dim, True).clamp_min(eps), 2, dim)
    second = divided_by_norm(x2, vector_norm(x2, 2, dim, True).clamp_min(eps), 2, dim)
    return within_unit_range((first * second).sum(dim))


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    x1 = (
        x1 if x1.dtype.is_differentiable or x2.dtype.is_differentiable else x1.long()
    )  # a difference of bytes would wrap
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance between the rows i and j of `[N, D]` for each `i < j`, as `[N * (N - 1) / 2]`."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist needs a 2D tensor and p >= 0, but got shape {list(input.shape)} and p={p}")
    require_dense(input)
    return pair_distances(input, p)
