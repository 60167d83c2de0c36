"""Scaled dot-product attention on [B, H, L, D] operands."""

from . import Array, Namespace
from .reductions import peaks


def _scores(xp: Namespace, q: Array, k: Array, bias: Array | None, scale: float, causal: bool) -> Array:
    scores = q @ k.swapaxes(-1, -2) * scale
    if bias is not None:
        scores += bias
    if causal:
        scores = xp.where(xp.tri(*scores.shape[-2:], dtype=bool), scores, -xp.inf)
    return scores


def attention(
    xp: Namespace, q: Array, k: Array, v: Array, bias: Array | None, scale: float, causal: bool
) -> tuple[Array, Array]:
    """A fully masked row has a logsumexp of 0, so that exp(scores - logsumexp) gives its weights of 0."""
    scores = _scores(xp, q, k, bias, scale, causal)
    peak = peaks(xp, scores, -1)
    masked = peak == -xp.inf
    peak = xp.where(masked, 0, peak)
    weights = xp.exp(scores - peak)
    total = xp.where(masked, 1, weights.sum(axis=-1, keepdims=True))
    out = weights / total @ v
    return xp.ascontiguousarray(out.swapaxes(1, 2)).swapaxes(1, 2), (peak + xp.log(total))[..., 0]


def attention_backward(
    xp: Namespace,
    g: Array,
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    out: Array,
    logsumexp: Array,
    scale: float,
    causal: bool,
) -> tuple[Array, Array, Array]:
    weights = xp.exp(_scores(xp, q, k, bias, scale, causal) - logsumexp[..., None])
    dscores = weights * (g @ v.swapaxes(-1, -2) - (g * out).sum(axis=-1, keepdims=True)) * scale
    return dscores @ k, dscores.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ g
