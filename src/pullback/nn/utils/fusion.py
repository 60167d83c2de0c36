"""Folding a batch norm in evaluation mode into the layer before it."""

from __future__ import annotations

import copy

from pullback._core.modes import no_grad
from pullback.nn.modules.module import Module
from pullback.nn.parameter import Parameter
from pullback.nn.utils.weight_norm import M


@no_grad()
def fuse_conv_bn_eval(conv: M, bn: Module, transpose: bool = False) -> M:
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusion needs both layers in evaluation mode, and running statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    shift = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale + (0 if bn.bias is None else bn.bias)
    weight = conv.weight.unflatten(0, (conv.groups, -1)) if transpose else conv.weight
    leading = (conv.groups, 1, -1) if transpose else (-1,)
    scaled = weight * scale.view(*leading, *[1] * (weight.ndim - len(leading)))
    fused = copy.deepcopy(conv)
    fused.weight = Parameter(scaled.reshape(conv.weight.shape), conv.weight.requires_grad)
    fused.bias = Parameter(shift, conv.weight.requires_grad)
    return fused


def fuse_linear_bn_eval(linear: M, bn: Module) -> M:
    return fuse_conv_bn_eval(linear, bn)
