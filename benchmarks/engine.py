"""The engine's own figures: import time, how cost grows with the graph, and the gain from vmap."""

import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import pullback as torch
from pullback import func, nn


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def import_seconds(module: str) -> float:
    program = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
    return float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)


def chain(length: int) -> None:
    y = torch.ones(4, requires_grad=True)
    for _ in range(length):
        y = y.sin()
    y.sum().backward()


def buffer_loop(length: int) -> None:
    w, buffer = torch.full((8,), 0.5, requires_grad=True), torch.ones(length, 8)
    for t in range(1, length):
        buffer[t] = (buffer[t - 1] * w).tanh()
    buffer.sum().backward()


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def per_sample_gain(sizes: tuple[int, int, int]) -> float:
    net = nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))
    weights = {name: weight.detach() for name, weight in net.named_parameters()}
    xs, labels = torch.randn(64, sizes[0]), torch.randint(sizes[2], (64,))

    def loss(weights: dict[str, torch.Tensor], x: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(func.functional_call(net, weights, x[None]), label[None])

    def looped() -> list[torch.Tensor]:
        losses = (nn.functional.cross_entropy(net(x[None]), label[None]) for x, label in zip(xs, labels))
        return [torch.stack(each) for each in zip(*[torch.autograd.grad(x, [*net.parameters()]) for x in losses])]

    return seconds(looped, 50) / seconds(partial(func.vmap(func.grad(loss), (None, 0, 0)), weights, xs, labels), 50)


def main() -> None:
    ratio = statistics.median(import_seconds("pullback") / import_seconds("numpy") for _ in range(21))
    print(f"import pullback takes {ratio:.2f} times as long as import numpy")
    for work, length in ((chain, 100_000), (buffer_loop, 10_000)):
        small, large = partial(work, length), partial(work, 10 * length)
        print(
            f"{work.__name__}, {length:,} to {10 * length:,} steps: {seconds(large, 3) / seconds(small, 5):.1f} times "
            f"the time, {peak_bytes(large) / peak_bytes(small):.1f} times the memory"
        )
    for sizes in ((20, 64, 10), (784, 128, 10)):
        print(f"per-sample gradients of a {sizes} MLP, 64 samples: vmap is {per_sample_gain(sizes):.1f} times as fast")


if __name__ == "__main__":
    main()
