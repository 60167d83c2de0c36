"""Attention and a mixer written with einops' functions and layers."""

import torch
from common import gradients, normal, report, seeded
from einops import einsum, pack, rearrange, reduce, repeat, unpack
from einops.layers.torch import EinMix, Rearrange, Reduce

x = normal(2, 3, 4, 4).requires_grad_()
tokens, shapes = pack([rearrange(x, "b c h w -> b (h w) c"), repeat(normal(3), "c -> b c", b=2)], "b * c")
weights = einsum(tokens, tokens, "b i c, b j c -> b i j").softmax(-1)
patches, summary = unpack(einsum(weights, tokens, "b i j, b j c -> b i c"), shapes, "b * c")
pooled = [reduce(patches, "b (n k) c -> b c", how, k=4) for how in ("max", "min", "mean", "sum", "prod")]
mixer = seeded(
    torch.nn.Sequential(
        Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2),
        EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=12, d=5),
        Reduce("b t d -> b d", "max"),
    )
)
loss = rearrange(pooled, "n b c -> (n b c)").square().sum() + summary.sum() + mixer(x).square().sum()
loss.backward()
report(loss=loss, input=x.grad, mixer=gradients(mixer))
