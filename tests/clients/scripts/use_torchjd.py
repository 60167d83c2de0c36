"""Jacobian descent on several losses."""

import torch
from common import flat, gradients, mlp, normal, report
from torchjd.aggregation import MGDA, UPGrad, UPGradWeighting
from torchjd.autogram import Engine
from torchjd.autojac import backward, jac_to_grad, mtl_backward

x, target = normal(6, 4), normal(6, 2)
results = {}

model = mlp()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    backward((model(x) - target).square().mean(0))
    results["jacobian"] = flat(parameter.jac for parameter in model.parameters())
    jac_to_grad(model.parameters(), UPGrad())
    optimizer.step()
results["weights"] = flat(model.parameters())

trunk, heads = mlp(4, 3), [mlp(3, 1), mlp(3, 1)]
features = trunk(x)
losses = [(head(features)[:, 0] - target[:, task]).square().mean() for task, head in enumerate(heads)]
mtl_backward(losses, features=features)
jac_to_grad(trunk.parameters(), MGDA())
results |= {"trunk": gradients(trunk), "head": gradients(heads[1])}

model = mlp()
engine = Engine(model, batch_dim=0)
losses = (model(x) - target).square().mean(1)
gramian = engine.compute_gramian(losses)
losses.backward(UPGradWeighting()(gramian))
report(1e-7, gramian=gramian, weighted=gradients(model), **results)
