"""Time one training step of an MLP through Gluon and through the PyTorch API, on one thread."""

import itertools
import statistics
import time

import pullback as torch
from pullback.mxnet import autograd, gluon, init, nd

NETWORKS = [((20, 32, 10), 16), ((64, 64, 64, 10), 32), ((784, 128, 64, 10), 64), ((784, 256, 256, 10), 128)]
RATE = 1e-5  # so small that the work of a step stays the same


def gluon_step(sizes, inputs, labels, optimizer):
    net = gluon.nn.HybridSequential()
    net.add(*[gluon.nn.Dense(size, "relu") for size in sizes[1:-1]], gluon.nn.Dense(sizes[-1]))
    net.initialize(init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": RATE})
    criterion, inputs, labels = gluon.loss.SoftmaxCrossEntropyLoss(), nd.array(inputs), nd.array(labels)

    def step():
        with autograd.record():
            loss = criterion(net(inputs), labels)
        loss.backward()
        trainer.step(inputs.shape[0])

    return step


def pytorch_step(sizes, inputs, labels, optimizer):
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    net, criterion = torch.nn.Sequential(*layers[:-1]), torch.nn.CrossEntropyLoss()
    trainer = getattr(torch.optim, optimizer)(net.parameters(), RATE)

    def step():
        trainer.zero_grad()
        criterion(net(inputs), labels).backward()
        trainer.step()

    return step


def microseconds(step):
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e6


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Layers | Batch | Optimizer | Gluon, µs | PyTorch API, µs | Ratio |\n" + "| --- " * 6 + "|")
    for (sizes, batch), optimizer in itertools.product(NETWORKS, ("SGD", "Adam")):
        problem = sizes, torch.randn(batch, sizes[0]), torch.randint(sizes[-1], (batch,)), optimizer
        steps = gluon_step(*problem), pytorch_step(*problem)
        timings = zip(*[list(map(microseconds, steps)) for _ in range(1000)])
        ours, theirs = (statistics.quantiles(each)[0] for each in timings)  # the lower quartile resists other load
        print(
            f"| {'-'.join(map(str, sizes))} | {batch} | {optimizer} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} |"
        )
