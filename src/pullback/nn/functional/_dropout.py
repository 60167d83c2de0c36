"""Dropping elements or whole channels at random."""

from __future__ import annotations

from pullback._core import Tensor, errors
from pullback._kernels.reference.activations import SELU_ALPHA, SELU_SCALE
from pullback._ops.arguments import Shape, real, require_floating
from pullback._ops.devices import require_dense
from pullback._ops.overriding import dispatch, has_stranger
from pullback._ops.pointwise.arithmetic import scaled_product
from pullback._ops.random.draws import Request, dropout_mask, request_like
from pullback.nn.functional._checks import written


def require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability is {p}, but must lie between 0 and 1")


def _drop(input: Tensor, shape: Shape | None, p: float, training: bool, inplace: bool, alpha: bool = False) -> Tensor:
    """Drop with a mask of `shape`, or each element alone. `alpha` drops to SELU's limit, keeping mean and variance."""
    require_probability(p)
    if not training or p == 0:
        return input
    require_floating("dropout", input)
    p = real(p, "the dropout probability")
    if p == 1:
        return written(input, input * 0, inplace)
    mask = dropout_mask(request_like(input) if shape is None else Request(shape, input._device), input.dtype, p)
    if not alpha:
        is_scaled = input.dtype.itemsize > 2
        return written(input, input * mask if is_scaled else scaled_product(mask, input, 1 / (1 - p)), inplace)
    limit = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * limit**2)) ** -0.5
    return written(input, (input.masked_fill(mask == 0, limit) - p * limit) * scale, inplace)


def _channels(name: str, input: Tensor, leading: int) -> tuple[int, ...]:
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, but the input has shape {list(input.shape)}")
    require_dense(input)
    return (*input.shape[:leading], *[1] * (input.ndim - leading))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and scale the others by `1 / (1 - p)`."""
    try:
        return _drop(input, None, p, training, inplace)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input,)):
            raise
        return dispatch(dropout, (input,), {"p": p, "training": training, "inplace": inplace})


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `[N, C, L]` or `[C, L]`, chosen anew for each sample."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: Expected 2D or 3D input, but received a {input.ndim}D input")
    return _drop(input, _channels("dropout1d", input, input.ndim - 1), p, training, inplace)


def feature_dropout(input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    """`dropout` of whole channels of `[N, C, *]`, chosen anew for each sample."""
    return _drop(input, _channels("dropout2d", input, 2), p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `[N, C, H, W]`, chosen anew for each sample."""
    if input.ndim != 4:
        errors.warn(f"dropout2d: Received a {input.ndim}D input, and takes it as [batch, channels, ...].")
    return feature_dropout(input, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `[N, C, D, H, W]` or `[C, D, H, W]`, chosen anew for each sample."""
    if input.ndim not in (4, 5):
        errors.warn(f"dropout3d: Received a {input.ndim}D input, and takes it as [channels, ...].")
    return _drop(input, _channels("dropout3d", input, 2 if input.ndim == 5 else 1), p, training, inplace)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """In training, set each element to the lower limit of `selu` with probability `p`.

    The result is then scaled and shifted, so that an input of mean 0 and variance 1 keeps those.
    """
    return _drop(input, None, p, training, inplace, alpha=True)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of `[N, C, *]`, chosen anew for each sample."""
    return _drop(input, _channels("feature_alpha_dropout", input, 2), p, training, inplace, alpha=True)
