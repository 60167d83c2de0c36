"""Each rank draws its own graphs. Every rank also plays all ranks on plain copies, and takes the mean."""

import contextlib
import copy
import random
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

dist.init_process_group()
RANK, SIZE = dist.get_rank(), dist.get_world_size()
torch.set_default_dtype(torch.float64)


class Reentrant(torch.autograd.Function):
    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer = layer
        ctx.save_for_backward(x)
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            ctx.layer(x).backward(gradient)
        return None, x.grad


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(4))
        self.register_buffer("scale", torch.ones(3))

    def forward(self, x, draw, may_nest):
        uses = [
            lambda layer, x: layer(x),
            lambda layer, x: x * layer.weight[1],
            lambda layer, x: x + nn.functional.embedding(torch.tensor([0, 0]), layer.weight),
            lambda layer, x: x + layer(x).detach(),
            lambda layer, x: torch.where(x > 9, layer(x), x),
            lambda layer, x: x + layer(x[:0]).sum(),
            lambda layer, x: checkpoint(layer, x, use_reentrant=False),
            lambda layer, x: checkpoint(layer, x, use_reentrant=True),
            Reentrant.apply,
            lambda layer, x: Reentrant.apply(lambda x: layer(Reentrant.apply(layer, x)), x),
        ]
        for _ in range(draw.randrange(4)):
            x = draw.choice(uses if may_nest else uses[:7])(draw.choice(self.layers), x).tanh() * self.scale
        return x


def loss_of(models, key):
    draw = random.Random(key)
    x = start = torch.tensor([[draw.gauss(0, 1) for _ in range(3)] for _ in range(2)], requires_grad=True)
    has_penalty = draw.random() < 0.3
    for model in draw.choices(models, k=draw.randrange(3)) + models:
        x = model(x, draw, not has_penalty) if draw.random() < 0.7 else model(x, draw, False).detach() + x
    loss = x.sin().sum()
    return loss + torch.autograd.grad(loss, start, create_graph=True)[0].square().sum() if has_penalty else loss


def play(models, key, rank, no_sync):
    """One step's passes. Only those inside no_sync differ in number among the ranks."""
    common, own = random.Random(key), random.Random(f"{key} {rank}")
    for part in range(common.randint(1, 2)):
        with contextlib.ExitStack() as stack:
            for model in models:
                stack.enter_context(no_sync(model))
            for extra in range(own.randrange(3) * common.randrange(2)):
                loss_of(models, f"{key} {rank} {part} {extra}").backward()
        loss = loss_of(models, f"{key} {rank} {part}")
        for _ in range(common.randrange(2)):
            loss.backward(retain_graph=True)
        loss.backward()


def check(seed):
    common = random.Random(seed)
    torch.manual_seed(seed)
    plain = [Net() for _ in range(common.randint(1, 2))]
    caps = [0, 1e-4, 25]
    models = [DistributedDataParallel(copy.deepcopy(net), bucket_cap_mb=common.choice(caps)) for net in plain]
    pairs = list(zip(nn.ModuleList(models).parameters(), nn.ModuleList(plain).parameters()))
    for step in range(4):
        clearing = common.choice(["none", "zeros", "keep"])
        for pair in pairs:
            is_trained = common.random() < 0.85
            for each in pair:
                each.requires_grad_(is_trained)
                if each.grad is not None and clearing != "keep":
                    each.grad = None if clearing == "none" else each.grad.zero_()
        play(models, f"{seed} {step}", RANK, lambda model: model.no_sync())
        for _, wanted in pairs:
            wanted.grad = None if wanted.grad is None else wanted.grad * SIZE
        for rank in range(SIZE):
            play(plain, f"{seed} {step}", rank, contextlib.nullcontext)
        for found, wanted in pairs:
            assert (found.grad is None) == (wanted.grad is None), (seed, step)
            if wanted.grad is not None:
                wanted.grad /= SIZE
                assert torch.allclose(found.grad, wanted.grad, rtol=1e-10, atol=1e-10), (seed, step)
                found.data -= found.grad / 50
                wanted.data -= wanted.grad / 50
    dist.all_gather_object(weights := [None] * SIZE, [found.tolist() for found, _ in pairs])
    assert weights == weights[:1] * SIZE, seed


for seed in range(*map(int, sys.argv[1:])):
    check(seed)
