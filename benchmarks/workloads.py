"""The benchmark's training steps, as ordinary PyTorch programs.

`python workloads.py NAME` times one and prints a JSON line. Every input and weight
comes from NumPy's generator, so two libraries must give the same losses and gradients.
"""

import argparse
import contextlib
import itertools
import json
import math
import random
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

rng = np.random.default_rng(0)
WORKLOADS = {}
BATCH_SCALE = 1  # multiplies the batches of dcgan, bert and llama
MIXED = contextlib.nullcontext  # around their forward passes
TRAINED = []  # the parameters of the workload in this process


def workload(build):
    WORKLOADS[build.__name__] = build
    return build


def normal(*shape):
    return torch.tensor(rng.standard_normal(shape).astype(np.float32))


def integers(high, *shape):
    return torch.tensor(rng.integers(0, high, shape))


def seeded(model):
    with torch.no_grad():
        for name, p in model.named_parameters():
            if p.dim() > 1:
                p.copy_(normal(*p.shape) / math.sqrt(p.numel() / p.shape[0]))
            else:
                p.fill_(1.0 if name.endswith("weight") else 0.0)
    return model


def mlp_of(sizes, activation):
    layers = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        layers += [nn.Linear(fan_in, fan_out), activation()]
    return seeded(nn.Sequential(*layers[:-1]))


def descend(optimizer, loss):
    if not TRAINED:
        TRAINED.extend(optimizer.param_groups[0]["params"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def descend_from(optimizer, forward):
    with MIXED():
        loss = forward()
    return descend(optimizer, loss)


@workload
def pendulum():
    """Fit a damped pendulum through 200 Euler steps: 1,600 four-element operations."""
    gravity = torch.tensor([9.0], requires_grad=True)
    damping = torch.tensor([0.3], requires_grad=True)
    start, target = normal(4), normal(4)
    optimizer = torch.optim.SGD([gravity, damping], lr=1e-2)

    def step():
        angle, speed = start, torch.zeros(4)
        for _ in range(200):
            speed = speed - 0.01 * (gravity * torch.sin(angle) + damping * speed)
            angle = angle + 0.01 * speed
        return descend(optimizer, ((angle - target) ** 2).mean())

    return step


@workload
def maml():
    """Second-order meta-learning: 8 sine tasks, 3 inner steps, a 1-40-40-1 network."""
    weights = list(mlp_of([1, 40, 40, 1], nn.ReLU).parameters())
    tasks = [(normal(10, 1), normal(10, 1), float(rng.uniform(0, 3))) for _ in range(8)]
    optimizer = torch.optim.Adam(weights, lr=1e-3)

    def error(w, x, phase):
        h = F.relu(F.linear(F.relu(F.linear(x, w[0], w[1])), w[2], w[3]))
        return F.mse_loss(F.linear(h, w[4], w[5]), torch.sin(x + phase))

    def step():
        total = 0
        for support, query, phase in tasks:
            fast = weights
            for _ in range(3):
                grads = torch.autograd.grad(error(fast, support, phase), fast, create_graph=True)
                fast = [w - 0.01 * g for w, g in zip(fast, grads)]
            total = total + error(fast, query, phase)
        return descend(optimizer, total / len(tasks))

    return step


@workload
def pinn():
    """Burgers' equation on 2,048 points: a loss on first and second derivatives."""
    net = mlp_of([2, 32, 32, 32, 32, 1], nn.Tanh)
    x, t = normal(2048, 1).requires_grad_(), normal(2048, 1).requires_grad_()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)

    def step():
        u = net(torch.cat([x, t], dim=1))
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        return descend(optimizer, ((u_t + u * u_x - 0.01 * u_xx) ** 2).mean())

    return step


@workload
def mlp():
    """A 784-256-256-10 classifier, batch 128, with Adam."""
    net = mlp_of([784, 256, 256, 10], nn.ReLU)
    x, y = normal(128, 784), integers(10, 128)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)
    return lambda: descend(optimizer, F.cross_entropy(net(x), y))


@workload
def captioner():
    """An attention LSTM over 12 words whose loss includes its own input gradient."""
    net = seeded(
        nn.ModuleDict(
            {
                "embed": nn.Embedding(1000, 128),
                "query": nn.Linear(128, 128),
                "cell": nn.LSTMCell(256, 128),
                "word": nn.Linear(128, 1000),
            }
        )
    )
    boxes, scores = normal(16, 36, 128).requires_grad_(), normal(16, 36)
    words = integers(1000, 16, 13)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)

    def step():
        h = c = torch.zeros(16, 128)
        surprise = 0
        for i in range(12):
            attention = torch.bmm(boxes, net["query"](h).unsqueeze(2)).softmax(dim=1)
            seen = (attention * boxes).sum(dim=1)
            h, c = net["cell"](torch.cat([net["embed"](words[:, i]), seen], dim=1), (h, c))
            surprise = surprise + F.cross_entropy(net["word"](h), words[:, i + 1])
        (saliency,) = torch.autograd.grad(surprise, boxes, create_graph=True)
        return descend(optimizer, surprise / 12 + F.mse_loss(saliency.sum(dim=2), scores))

    return step


def critic_of(norm):
    layers = [nn.Conv2d(3, 32, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True)]
    for c in (32, 64, 128):
        layers += [nn.Conv2d(c, 2 * c, 4, 2, 1, bias=False), norm(2 * c), nn.LeakyReLU(0.2, inplace=True)]
    return seeded(nn.Sequential(*layers, nn.Conv2d(256, 1, 4, bias=False), nn.Flatten(0)))


@workload
def dcgan():
    """DCGAN on 64x64 images, batch 32: real and fake losses, each with its own backward."""
    layers = [nn.ConvTranspose2d(100, 256, 4, bias=False), nn.BatchNorm2d(256), nn.ReLU(True)]
    for c in (256, 128, 64):
        layers += [nn.ConvTranspose2d(c, c // 2, 4, 2, 1, bias=False), nn.BatchNorm2d(c // 2), nn.ReLU(True)]
    maker = seeded(nn.Sequential(*layers, nn.ConvTranspose2d(32, 3, 4, 2, 1, bias=False), nn.Tanh()))
    critic = critic_of(nn.BatchNorm2d)
    batch = int(32 * BATCH_SCALE)
    real, noise, label = normal(batch, 3, 64, 64).tanh(), normal(batch, 100, 1, 1), torch.ones(batch)
    for_maker = torch.optim.Adam(maker.parameters(), lr=2e-5, betas=(0.5, 0.999))
    for_critic = torch.optim.Adam(critic.parameters(), lr=2e-5, betas=(0.5, 0.999))

    def judged(images, truth):
        with MIXED():
            scores = critic(images)
        return F.binary_cross_entropy(scores.float().sigmoid(), label.fill_(truth))

    def step():
        for_critic.zero_grad()
        judged(real, 1).backward()
        with MIXED():
            fake = maker(noise)
        judged(fake.detach(), 0).backward()
        for_critic.step()
        return descend(for_maker, judged(fake, 1))

    return step


@workload
def wgan_gp():
    """A convolutional critic with a gradient penalty, 64x64 images, batch 16."""
    critic = critic_of(lambda channels: nn.InstanceNorm2d(channels, affine=True))
    real, fake = normal(16, 3, 64, 64).tanh(), normal(16, 3, 64, 64).tanh()
    share = normal(16, 1, 1, 1).sigmoid()
    optimizer = torch.optim.Adam(critic.parameters(), lr=2e-5, betas=(0.0, 0.9))

    def step():
        mixed = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
        return descend(optimizer, critic(fake).mean() - critic(real).mean() + 10 * penalty)

    return step


@workload
def bert():
    """A 4-layer, 256-wide BERT classifier, 16 sequences of 128 tokens, with AdamW."""

    def block():
        return nn.ModuleDict(
            {
                "qkv": nn.Linear(256, 768),
                "out": nn.Linear(256, 256),
                "norm1": nn.LayerNorm(256),
                "up": nn.Linear(256, 1024),
                "down": nn.Linear(1024, 256),
                "norm2": nn.LayerNorm(256),
            }
        )

    net = seeded(
        nn.ModuleDict(
            {
                "embed": nn.Embedding(8000, 256, padding_idx=0),
                "norm": nn.LayerNorm(256),
                "blocks": nn.ModuleList([block() for _ in range(4)]),
                "head": nn.Linear(256, 2),
            }
        )
    )
    batch = int(16 * BATCH_SCALE)
    tokens, labels = integers(8000, batch, 128), integers(2, batch)
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-5)

    def forward():
        h = net["norm"](net["embed"](tokens))
        for b in net["blocks"]:
            q, k, v = b["qkv"](h).view(batch, 128, 3, 4, 64).permute(2, 0, 3, 1, 4).unbind(0)
            mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, 128, 256)
            h = b["norm1"](h + b["out"](mixed))
            h = b["norm2"](h + b["down"](F.gelu(b["up"](h))))
        return F.cross_entropy(net["head"](h[:, 0]), labels)

    return lambda: descend_from(optimizer, forward)


@workload
def epoch():
    """An epoch as scripts write it: a loader with a short last batch, clipping, a schedule, logging and validation."""
    net = seeded(nn.ModuleList([nn.Linear(3, 16), nn.Linear(16, 16), nn.Linear(16, 1)]))
    loader = DataLoader(TensorDataset(normal(100, 30, 3), normal(100, 1)), batch_size=16)
    unseen, truth = normal(20, 30, 3), normal(20, 1)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
    TRAINED.extend(net.parameters())

    def predict(x):
        state = torch.zeros(len(x), 16)
        for t in range(x.shape[1]):
            state = 0.8 * state + 0.2 * torch.tanh(net[0](x[:, t]) + net[1](state))
        return net[2](state)

    def train(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(predict(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        return loss

    def step():
        total = 0.0
        net.train()
        for x, y in loader:
            total += train(x, y).item()
            schedule.step()
        net.eval()
        with torch.no_grad():
            return F.mse_loss(predict(unseen), truth) + total

    return step


@workload
def wandering():
    """Eight expression trees that never come again, so that nothing can be replayed."""
    net = seeded(nn.ModuleList([nn.Linear(32, 16) for _ in range(3)]))
    leaves, chance = normal(10, 16), random.Random(0)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)

    def tree(size):
        if size == 1:
            return leaves[chance.randrange(10)]
        left = chance.randrange(1, size)
        joined = chance.choice(net)(torch.cat([tree(left), tree(size - left)]))
        return chance.choice([torch.tanh, torch.sigmoid, torch.sin])(joined)

    return lambda: descend(optimizer, sum(tree(30).square().mean() for _ in range(8)))


@workload
def neural_ode():
    """25 RK4 steps of a 3-64-64-2 vector field on 64 trajectories."""
    net = mlp_of([3, 64, 64, 2], nn.ELU)
    start, target, times = normal(64, 2), normal(25, 64, 2), torch.linspace(0, 1, 26)
    optimizer = torch.optim.RMSprop(net.parameters(), lr=1e-4)

    def field(t, y):
        return net(torch.cat([y, t.expand(len(y), 1)], dim=1))

    def step():
        y, path = start, []
        for t, h in zip(times, times.diff()):
            k1 = field(t, y)
            k2 = field(t + h / 2, y + h / 2 * k1)
            k3 = field(t + h / 2, y + h / 2 * k2)
            k4 = field(t + h, y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            path.append(y)
        return descend(optimizer, (torch.stack(path) - target).abs().mean())

    return step


class LlamaBlock(nn.Module):
    """256 wide, with 8 query heads and 2 heads of keys and values, in plain ops."""

    def __init__(self, length):
        super().__init__()
        self.first_weight, self.second_weight = nn.Parameter(torch.ones(256)), nn.Parameter(torch.ones(256))
        self.q, self.k, self.v, self.o = (nn.Linear(256, outs, bias=False) for outs in (256, 64, 64, 256))
        self.gate, self.up = nn.Linear(256, 688, bias=False), nn.Linear(256, 688, bias=False)
        self.down = nn.Linear(688, 256, bias=False)
        angles = torch.outer(torch.arange(float(length)), 10000 ** (-torch.arange(0, 32, 2) / 32)).repeat(1, 2)
        self.cos, self.sin = angles.cos(), angles.sin()
        self.future = torch.ones(length, length, dtype=torch.bool).triu(1)

    def forward(self, x, cache=None, start=0):
        def normed(x, weight):
            return weight * (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6))

        def rotated(x):
            return x * self.cos[start:end] + torch.cat([-x[..., 16:], x[..., :16]], dim=-1) * self.sin[start:end]

        end, h = start + x.shape[1], normed(x, self.first_weight)
        q, k, v = (project(h).unflatten(2, (-1, 32)).transpose(1, 2) for project in (self.q, self.k, self.v))
        q, k = rotated(q), rotated(k)
        if cache is not None:
            cache[0, :, :, start:end], cache[1, :, :, start:end] = k, v
            k, v = cache[:, :, :, :end]
        k, v = k.repeat_interleave(4, dim=1), v.repeat_interleave(4, dim=1)
        scores = (q @ k.transpose(2, 3) / math.sqrt(32)).masked_fill(self.future[start:end, :end], -math.inf)
        x = x + self.o((scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v).transpose(1, 2).flatten(2))
        h = normed(x, self.second_weight)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


@workload
def llama():
    """A Llama block on 8 sequences of 128 tokens: RMSNorm, rotary embedding, grouped queries and SwiGLU."""
    block = seeded(LlamaBlock(128))
    batch = int(8 * BATCH_SCALE)
    x, target = normal(batch, 128, 256), normal(batch, 128, 256)
    optimizer = torch.optim.AdamW(block.parameters(), lr=1e-5)
    return lambda: descend_from(optimizer, lambda: F.mse_loss(block(x), target))


@workload
def llama_autocast():
    """The same under bfloat16 autocast."""
    block, x, target = seeded(LlamaBlock(128)), normal(8, 128, 256), normal(8, 128, 256)
    optimizer = torch.optim.AdamW(block.parameters(), lr=1e-5)
    forward = torch.autocast("cpu", torch.bfloat16)(lambda: F.mse_loss(block(x), target))
    return lambda: descend(optimizer, forward())


@workload
def decode():
    """Greedy decoding of 32 tokens after a prompt of 16, by four Llama blocks with a cache of keys and values."""
    net = seeded(nn.ModuleList([nn.Embedding(2000, 256), nn.Linear(256, 2000), *(LlamaBlock(48) for _ in range(4))]))
    embed, head, *blocks = net
    prompts, caches = itertools.cycle(integers(2000, 7, 1, 16)), torch.zeros(4, 2, 1, 2, 48, 32)

    @torch.no_grad()
    def step():
        tokens, start, surprise = next(prompts), 0, 0
        for _ in range(32):
            h = embed(tokens)
            for block, cache in zip(blocks, caches):
                h = block(h, cache, start)
            start += tokens.shape[1]
            best = head(h[:, -1]).log_softmax(-1).topk(5)
            tokens, surprise = best.indices[:, :1], surprise - best.values[0, 0]
        return surprise

    return step


@workload
def gaussian_process():
    """The marginal likelihood of an exact Matern process on 600 points in 8 dimensions."""
    x = normal(600, 8)
    y = x[:, :1].sin() + 0.1 * normal(600, 1)
    raw_lengths, raw_scales = torch.ones(8, requires_grad=True), torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.Adam([raw_lengths, raw_scales], lr=1e-3)

    def step():
        scaled, (signal, noise) = x / F.softplus(raw_lengths), F.softplus(raw_scales)
        r = math.sqrt(5) * torch.cdist(scaled, scaled)
        factor = torch.linalg.cholesky(signal * (1 + r + r**2 / 3) * torch.exp(-r) + noise * torch.eye(600))
        fit = (y * torch.cholesky_solve(y, factor)).sum() / 2
        return descend(optimizer, (fit + factor.diagonal().log().sum()) / 600)

    return step


@workload
def poisson_pinn():
    """Poisson's equation in 10 dimensions on 512 points, with one call of autograd.grad for each second derivative."""
    net = mlp_of([10, 64, 64, 64, 1], nn.Tanh)
    x, edge = normal(512, 10).tanh().requires_grad_(), normal(128, 10).sign()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)

    def step():
        (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        laplacian = sum(torch.autograd.grad(slope[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(10))
        source = torch.sin(math.pi * x.detach()).sum(dim=1)
        return descend(optimizer, ((laplacian + source) ** 2).mean() + net(edge).square().mean())

    return step


@workload
def graph_convolution():
    """Two graph convolutions of width 64 on 100,000 nodes and a million random edges, held as a CSR matrix."""
    nodes, edges = 100_000, 1_000_000
    ends = integers(nodes, 2, edges)
    degrees = torch.bincount(ends.flatten(), minlength=nodes) / 2
    weights = (degrees[ends[0]] * degrees[ends[1]]).rsqrt()
    links = torch.sparse_coo_tensor(ends, weights, (nodes, nodes), check_invariants=True).to_sparse_csr()
    net = seeded(nn.ModuleList([nn.Linear(64, 64), nn.Linear(64, 64)]))
    x, y = normal(nodes, 64), integers(64, nodes)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    return lambda: descend(optimizer, F.cross_entropy(links @ net[1](F.relu(links @ net[0](x))), y))


@workload
def pinn64():
    """A Poisson problem in float64 on 1,000 points, with a wider network."""
    net = mlp_of([2, 64, 64, 64, 1], nn.Tanh).double()
    points = normal(1000, 2).double().requires_grad_()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)

    def step():
        (slope,) = torch.autograd.grad(net(points).sum(), points, create_graph=True)
        curves = [torch.autograd.grad(slope[:, i].sum(), points, create_graph=True)[0][:, i] for i in range(2)]
        boundary = (net(points[:100]) ** 2).mean()
        return descend(optimizer, ((sum(curves) - points[:, 0].sin()) ** 2).mean() + boundary)

    return step


@workload
def wide_mlp():
    """A 1000-2000-1000-100 classifier, batch 500, with momentum."""
    net = mlp_of([1000, 2000, 1000, 100], nn.SiLU)
    x, y = normal(500, 1000), integers(100, 500)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9)
    return lambda: descend(optimizer, F.cross_entropy(net(x), y))


@workload
def convnet():
    """The classic digit classifier: two 3x3 convolutions and max pooling, batch 64."""
    layers = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    net = seeded(nn.Sequential(*layers, nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10), nn.LogSoftmax(1)))
    x, y = normal(64, 1, 28, 28), integers(10, 64)
    optimizer = torch.optim.Adadelta(net.parameters(), lr=0.01)
    return lambda: descend(optimizer, F.nll_loss(net(x), y))


@workload
def resnet_block():
    """A plain and a downsampling residual block on 64 channels of 32x32, batch 16."""

    def normed(*conv):
        return [nn.Conv2d(*conv, bias=False), nn.BatchNorm2d(conv[1])]

    net = seeded(
        nn.ModuleList(
            [
                nn.Sequential(*normed(64, 64, 3, 1, 1), nn.ReLU(inplace=True), *normed(64, 64, 3, 1, 1)),
                nn.Sequential(*normed(64, 128, 3, 2, 1), nn.ReLU(inplace=True), *normed(128, 128, 3, 1, 1)),
                nn.Sequential(*normed(64, 128, 1, 2)),
                nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
            ]
        )
    )
    x, y = normal(16, 64, 32, 32), integers(10, 16)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)

    def step():
        h = F.relu(net[0](x) + x)
        out = net[1](h)
        out += net[2](h)
        return descend(optimizer, F.cross_entropy(net[3](F.relu(out)), y))

    return step


@workload
def unet():
    """A U-Net of three levels, 32 to 128 channels wide, on 4 images of 64x64."""

    def level(ins, outs):
        layers = [nn.Conv2d(ins, outs, 3, padding=1), nn.GroupNorm(8, outs), nn.SiLU()]
        return nn.Sequential(*layers, nn.Conv2d(outs, outs, 3, padding=1), nn.SiLU())

    down, up = [level(3, 32), level(32, 64), level(64, 128)], [level(192, 64), level(96, 32)]
    net = seeded(nn.ModuleList([*down, *up, nn.Conv2d(32, 3, 1)]))
    x, target = normal(4, 3, 64, 64), normal(4, 3, 64, 64)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-5)

    def step():
        skips = [down[0](x)]
        for layer in down[1:]:
            skips.append(layer(F.max_pool2d(skips[-1], 2)))
        h = skips.pop()
        for layer in up:
            h = layer(torch.cat([F.interpolate(h, scale_factor=2, mode="bilinear"), skips.pop()], dim=1))
        return descend(optimizer, F.mse_loss(net[-1](h), target))

    return step


@workload
def mobilenet():
    """Three inverted residual blocks with depthwise convolutions, on 16 images of 28x28 with 32 channels."""

    def block():
        widen = [nn.Conv2d(32, 192, 1, bias=False), nn.BatchNorm2d(192), nn.ReLU6()]
        mix = [nn.Conv2d(192, 192, 3, padding=1, groups=192, bias=False), nn.BatchNorm2d(192), nn.Hardswish()]
        return nn.Sequential(*widen, *mix, nn.Conv2d(192, 32, 1))

    net = seeded(nn.ModuleList([block() for _ in range(3)]))
    x, y = normal(16, 32, 28, 28), integers(32, 16)
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9)

    def step():
        h = x
        for layer in net:
            h = h + layer(h)
        return descend(optimizer, F.cross_entropy(h.mean((2, 3)), y))

    return step


@workload
def gpt_block():
    """Two causal Transformer blocks with dropout, 192 wide, on 8 sequences of 256 tokens."""

    def block():
        attend = nn.Sequential(nn.LayerNorm(192), nn.Linear(192, 576))
        mix = nn.Sequential(nn.Linear(192, 192), nn.Dropout(0.1))
        feed = [nn.LayerNorm(192), nn.Linear(192, 768), nn.GELU(), nn.Linear(768, 192), nn.Dropout(0.1)]
        return nn.ModuleList([attend, mix, nn.Sequential(*feed)])

    net = seeded(nn.ModuleList([nn.Embedding(500, 192), nn.Linear(192, 500), block(), block()]))
    tokens = integers(500, 8, 257)
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-4)

    def step():
        h = net[0](tokens[:, :-1])
        for attend, mix, feed in net[2:]:
            q, k, v = (part.view(8, 256, 6, 32).transpose(1, 2) for part in attend(h).split(192, dim=2))
            seen = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
            h = h + mix(seen.transpose(1, 2).contiguous().view(8, 256, 192))
            h = h + feed(h)
        return descend(optimizer, F.cross_entropy(net[1](h).view(-1, 500), tokens[:, 1:].reshape(-1)))

    return step


@workload
def lstm():
    """A two-layer nn.LSTM language model, 200 wide, on 20 sequences of 35 words."""
    net = seeded(nn.ModuleList([nn.Embedding(2000, 200), nn.LSTM(200, 200, 2), nn.Linear(200, 2000)]))
    words = integers(2000, 36, 20)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

    def step():
        states, _ = net[1](net[0](words[:-1]))
        return descend(optimizer, F.cross_entropy(net[2](states).view(-1, 2000), words[1:].view(-1)))

    return step


class SpectralConvolution(nn.Module):
    """Mixes the channels of the lowest Fourier modes, as in Li and others (2021)."""

    def __init__(self, width, modes):
        super().__init__()
        self.modes, shape = modes, (width, width, modes, modes)
        self.upper, self.lower = (nn.Parameter(torch.complex(normal(*shape), normal(*shape)) / width) for _ in range(2))

    def forward(self, x):
        spectrum, m = torch.fft.rfft2(x), self.modes
        mixed = torch.zeros(spectrum.shape, dtype=spectrum.dtype, device=x.device)
        mixed[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.upper)
        mixed[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -m:, :m], self.lower)
        return torch.fft.irfft2(mixed, s=x.shape[-2:])


@workload
def fno():
    """A Fourier neural operator of four layers: batch 16, 64 x 64, width 32, 12 modes."""
    lift, project = mlp_of([3, 32], nn.GELU), mlp_of([32, 128, 1], nn.GELU)
    spectral = nn.ModuleList(SpectralConvolution(32, 12) for _ in range(4))
    local = seeded(nn.ModuleList(nn.Conv2d(32, 32, 1) for _ in range(4)))
    optimizer = torch.optim.Adam(nn.ModuleList([lift, spectral, local, project]).parameters(), 1e-3)
    fields, solutions = normal(16, 64, 64, 3), normal(16, 64, 64, 1)

    def step():
        x = lift(fields).permute(0, 3, 1, 2)
        for layer in range(4):
            x = spectral[layer](x) + local[layer](x)
            x = F.gelu(x) if layer < 3 else x
        return descend(optimizer, F.mse_loss(project(x.permute(0, 2, 3, 1)), solutions))

    return step


def count_flops(name):
    from torch.utils.flop_counter import FlopCounterMode

    step = WORKLOADS[name]()
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


def warmed_up(name, gradients=None, device=None, compiled=False):
    """The step, and the losses of its first four calls."""
    torch.manual_seed(0)
    TRAINED.clear()
    # Only the steps of dcgan, bert and llama can do without a default device, which slows each of PyTorch's calls.
    with torch.device(device) if device else contextlib.nullcontext():
        step = WORKLOADS[name]()
    if compiled:
        step = torch.compile(step)
    losses = [step().item()]
    if gradients:
        np.savez(gradients, *[p.grad.cpu().numpy() for p in TRAINED])
    return step, losses + [step().item() for _ in range(3)]


def timed(step, losses, seconds):
    step().item()  # wakes the threads and fills the caches
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        began = time.perf_counter()
        step().item()
        times.append(time.perf_counter() - began)
    return {
        "library": "pullback" if hasattr(torch.version, "pullback") else "torch",
        "losses": losses,
        "ms": 1000 * statistics.median(times),
        # The figure of getrusage would include the peak of the parent process.
        "peak_mb": int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024,
    }


def measure(name, seconds, gradients=None, device=None):
    return timed(*warmed_up(name, gradients, device), seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=WORKLOADS, help="without one, list them")
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--gradients", metavar="FILE", help="save the first step's gradients")
    parser.add_argument("--turns", action="store_true", help="time the step once for each line of input")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--avx2", action="store_true", help="hold pullback's kernels to AVX2")
    parser.add_argument("--flops", action="store_true", help="print the floating point operations of a step")
    options = parser.parse_args()
    if options.avx2:
        torch._kernels.use_instruction_set("avx2")
    if not options.name:
        print(json.dumps(list(WORKLOADS)))
    elif options.flops:
        print(count_flops(options.name))
    else:
        ready = warmed_up(options.name, options.gradients, compiled=options.compiled)
        for _ in sys.stdin if options.turns else [None]:
            print(json.dumps(timed(*ready, options.seconds)), flush=True)
