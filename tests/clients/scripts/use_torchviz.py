"""Draw the graphs of a loss and of a gradient, and walk them for the parameters."""

import re

import torch
from common import mlp, normal, report
from torchviz import make_dot


def labels(dot):
    return sorted(re.findall(r'label=("[^"]*"|\w+)', dot.source))


x, w = normal(3, 4).requires_grad_(), normal(4, 2).requires_grad_()
y = ((x @ w).tanh() * x[:, :2].exp()).sum()
model = mlp()
named = dict(model.named_parameters())
(slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
detailed = make_dot(x.sin() * x.cos(), show_attrs=True, show_saved=True).source
report(
    expression=str(labels(make_dot(y, {"x": x, "w": w}))),
    view=str(labels(make_dot((x * 2).view(-1)))),
    parameters=str([label for label in labels(make_dot(model(x).mean(), named)) if label[1].isdigit()]),
    parameters_of_slope=str([label for label in labels(make_dot(slope, named)) if label[1].isdigit()]),
    saved=[detailed.count("[saved tensor]"), detailed.count("orange")],
)
