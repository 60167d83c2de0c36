"""The functionals that PyTorch also has as `torch.X`, where some take their arguments in another order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pullback._core import Tensor
from pullback._ops.export import describe, function, members, top_level
from pullback.nn import functional as F
from pullback.nn.functional._dropout import feature_dropout
from pullback.nn.functional._recurrent import CELLS
from pullback.nn.utils.weight_norm import _weight_norm, norm_except_dim

Optional = Tensor | None


def _reduction(number: int) -> str:
    if number not in (0, 1, 2):
        raise ValueError(f"reduction must be 0 for none, 1 for the mean or 2 for the sum, not {number!r}")
    return ("none", "mean", "sum")[number]


_ALIKE = """
    adaptive_avg_pool1d avg_pool1d bilinear celu celu_ channel_shuffle conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d conv_transpose3d cosine_similarity hardshrink max_pool1d max_pool1d_with_indices max_pool2d
    max_pool3d pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm rrelu rrelu_ selu selu_ threshold
    threshold_
"""
top_level(**{name: getattr(F, name) for name in _ALIKE.split()})
top_level(adaptive_max_pool1d=F.adaptive_max_pool1d_with_indices, native_channel_shuffle=F.channel_shuffle)
members(hardshrink=F.hardshrink, prelu=F.prelu)
top_level(_weight_norm, norm_except_dim)


@function()
def batch_norm(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.batch_norm`, with the weight and the bias before the running statistics."""
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@function()
def instance_norm(
    input: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.instance_norm`, with the weight and the bias before the running statistics."""
    return F.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@function()
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """`nn.functional.layer_norm`, with one more argument that has no effect."""
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


@function()
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.group_norm`, with one more argument that has no effect."""
    return F.group_norm(input, num_groups, weight, bias, eps)


@function()
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """`nn.functional.embedding`, with the table first. A negative `padding_idx` means none."""
    return F.embedding(indices, weight, None if padding_idx < 0 else padding_idx, None, 2, scale_grad_by_freq, sparse)


@function()
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Optional,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d` by the rank of `weight`, or with `transposed` their transposes."""
    if weight.ndim not in (3, 4, 5):
        raise RuntimeError(f"convolution: the weight must have 3 to 5 dimensions, but has shape {list(weight.shape)}")
    if transposed:
        convolve = getattr(F, f"conv_transpose{weight.ndim - 2}d")
        return convolve(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{weight.ndim - 2}d")(input, weight, bias, stride, padding, dilation, groups)


@function()
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with its modes as numbers.

    From 0 on, `interpolation_mode` is bilinear, nearest or bicubic, and `padding_mode` zeros, border or reflection.
    """
    mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    return F.grid_sample(input, grid, mode, ("zeros", "border", "reflection")[padding_mode], align_corners)


def _cell(mode: str) -> Callable[..., Any]:
    def cell(input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Optional = None, b_hh: Optional = None) -> Any:
        state = tuple(hx) if mode == "LSTM" else (hx,)
        incoming, recurrent = F.linear(input, w_ih, b_ih), F.linear(state[0], w_hh, b_hh)
        if incoming.ndim != 2 or incoming.shape != recurrent.shape or state[0].shape != state[-1].shape:
            raise RuntimeError(f"{mode} cell: input {list(input.shape)} and state {list(state[0].shape)} do not fit")
        state = CELLS[mode](incoming, recurrent, state)
        return state if mode == "LSTM" else state[0]

    return cell


def _dropout(layer: Callable[..., Tensor], inplace: bool) -> Callable[..., Tensor]:
    def dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return layer(input, p, train, inplace)

    dropout.__doc__ = None if inplace else layer.__doc__
    return dropout


@function()
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Optional = None, pos_weight: Optional = None, reduction: int = 1
) -> Tensor:
    """`nn.functional.binary_cross_entropy_with_logits`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for
    the sum.
    """
    return F.binary_cross_entropy_with_logits(input, target, weight, None, None, _reduction(reduction), pos_weight)


@function()
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """`nn.functional.cosine_embedding_loss`, with `reduction` as a number: 0 for none, 1 for the mean, 2
    for the sum.
    """
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_reduction(reduction))


@function()
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    """`nn.functional.ctc_loss`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity)


@function()
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Tensor:
    """`nn.functional.hinge_embedding_loss`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.hinge_embedding_loss(input, target, margin, reduction=_reduction(reduction))


@function()
def kl_div(input: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Tensor:
    """`nn.functional.kl_div`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.kl_div(input, target, reduction=_reduction(reduction), log_target=log_target)


@function()
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """`nn.functional.margin_ranking_loss`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_reduction(reduction))


@function()
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, eps: float = 1e-8, reduction: int = 1
) -> Tensor:
    """`nn.functional.poisson_nll_loss`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_reduction(reduction))


@function()
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Tensor:
    """`nn.functional.triplet_margin_loss`, with `reduction` as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, reduction=_reduction(reduction))


for _mode in CELLS:
    function(name=f"{_mode.lower()}_cell")(_cell(_mode))
for _name in ("dropout", "alpha_dropout", "feature_dropout", "feature_alpha_dropout"):
    _layer = feature_dropout if _name == "feature_dropout" else getattr(F, _name)
    function(name=_name)(_dropout(_layer, False))
    function(name=f"{_name}_")(_dropout(_layer, True))


describe(
    lstm_cell="One step of `nn.LSTMCell`, with its weights as arguments. `hx` and the result are pairs `(h, c)`.",
    gru_cell="One step of `nn.GRUCell`, with its weights as arguments.",
    rnn_tanh_cell="`tanh(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`, one step of `nn.RNNCell`.",
    rnn_relu_cell="`relu(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`, one step of `nn.RNNCell`.",
)
