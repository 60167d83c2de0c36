"""Meta-gradients through unrolled optimizers, for a convolutional and a recurrent model."""

import higher
import torch
from common import gradients, normal, report, seeded
from torch import nn


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 5, batch_first=True), nn.Linear(5, 2)

    def forward(self, images):
        return self.head(self.lstm(images[:, 0])[0][:, -1])


def convolutional():
    return nn.Sequential(
        nn.Conv2d(1, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 2)
    )


results = {}
support, query, labels = normal(4, 1, 6, 6), normal(4, 1, 6, 6), torch.tensor([0, 1, 1, 0])
for make in (convolutional, Reader):
    for kind, options in ((torch.optim.SGD, {"momentum": 0.9}), (torch.optim.Adam, {"eps": 1e-3})):
        model = seeded(make())
        inner = kind(model.parameters(), lr=0.05, **options)
        with higher.innerloop_ctx(model, inner, copy_initial_weights=False) as (adapted, optimizer):
            for _ in range(3):
                optimizer.step(nn.functional.cross_entropy(adapted(support), labels))
            nn.functional.cross_entropy(adapted(query), labels).backward()
        results[f"{make.__name__} {kind.__name__}"] = gradients(model)
report(**results)
