"""Third-party optimizers for ten steps each, and a moving average of the weights."""

import lion_pytorch
import pytorch_optimizer
import schedulefree
from common import flat, mlp, normal, report
from ema_pytorch import EMA

OPTIMIZERS = {
    "Lion": lion_pytorch.Lion,
    **{name: getattr(schedulefree, name) for name in ("AdamWScheduleFree", "SGDScheduleFree", "RAdamScheduleFree")},
    **{
        name: getattr(pytorch_optimizer, name)
        for name in ("AdaBelief", "Adan", "AdamP", "Lamb", "MADGRAD", "Ranger", "Prodigy", "Shampoo", "AdaFactor")
    },
}
x, target = normal(16, 4), normal(16, 2)
results = {}
for name, kind in OPTIMIZERS.items():
    model = mlp()
    optimizer, average = kind(model.parameters(), lr=0.02), EMA(model, update_after_step=2, update_every=1)
    if hasattr(optimizer, "train"):
        optimizer.train()
    for _ in range(10):
        optimizer.zero_grad()
        (model(x) - target).square().mean().backward()
        optimizer.step()
        average.update()
    results |= {name: flat(model.parameters()), f"{name} average": average(x)}
report(1e-6, **results)
