"""Deep graphs, long runs, threads and interruptions."""

import contextlib
import gc
import signal
import subprocess
import sys
import threading
import weakref

import memory_use
import pytest

import pullback as torch
from pullback._core.observer import Observer

DEEP_CHAIN = """
import threading
import pullback as torch

def run():
    x = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    y = x
    for _ in range(250_000):
        y = (-(y * 1.000001) - 0).abs()
    (slope,) = torch.autograd.grad(y[0], x, retain_graph=True)
    y[0].backward(retain_graph=True)
    del y
    print(slope[0].item(), x.grad[0].item(), torch.memory_allocated())

threading.stack_size(128 * 1024)
thread = threading.Thread(target=run)
thread.start()
thread.join()
"""


@contextlib.contextmanager
def collector_off():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.host
def test_million_ops_run_backward_and_are_freed_on_a_small_stack():
    done = subprocess.run([sys.executable, "-c", DEEP_CHAIN], capture_output=True, text=True, check=True)
    slope, accumulated, kept = map(float, done.stdout.split())
    assert slope == accumulated == pytest.approx(1.000001**250_000)
    assert kept < 10_000


class Work(Observer):
    """Counts the elements of the new arrays that ops fill, which stands in for time."""

    elements = 0

    def op(self, primitive, args, result):
        is_new = not primitive.is_view and result._physical is not getattr(args[0], "_physical", None)
        self.elements += result.numel() if is_new else 1


def recurrence_cost(steps, order):
    w = torch.full((8,), 0.5, requires_grad=True)
    memory_use.reset_peak()
    before = memory_use.now()
    buffer = torch.ones(steps, 8)
    for t in range(1, steps):
        buffer[t] = (buffer[t - 1] * w).tanh()
    loss = buffer.sum()
    with Work() as work:
        for _ in range(order - 1):
            loss = torch.autograd.grad(loss, w, create_graph=True)[0].sum()
        loss.backward()
    return work.elements, memory_use.peak() - before


@pytest.mark.parametrize("order", [1, 2])
def test_loop_over_a_buffer_costs_in_proportion_to_its_length(order):
    small, large = recurrence_cost(200, order), recurrence_cost(2000, order)
    assert large[0] <= 12 * small[0]
    assert large[1] <= 12 * small[1]


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = x**3
        ctx.save_for_backward(x, ctx.result)
        return ctx.result

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2


def plain_step(w):
    hidden = (w * 2).tanh()
    hidden[:1].mul_(w[1])
    hidden.sum().backward()


def second_order_step(w):
    Cube.apply(w.exp()[:2]).sum().backward(create_graph=True)
    hidden = w.sigmoid()
    hidden.retain_grad()
    hidden.sum().backward(create_graph=True)


def checkpointed_step(w):
    torch.utils.checkpoint.checkpoint(lambda x: (x * w).tanh(), w.sin()).sum().backward()


@pytest.mark.parametrize(
    ("step", "count"),
    [pytest.param(plain_step, 100_000, marks=pytest.mark.host), (second_order_step, 2000), (checkpointed_step, 2000)],
)
def test_memory_is_flat_with_the_cycle_collector_off(step, count):
    w = torch.ones(3, requires_grad=True)

    def held_after(steps):
        for _ in range(steps):
            step(w)
            with torch.no_grad():
                w.sub_(w.grad, alpha=1e-6)
            w.grad = None
        return sys.getallocatedblocks(), memory_use.now()

    with collector_off():
        warm, late = held_after(2500), held_after(count)  # the first steps fill Python's free lists
    assert late[0] - warm[0] < 200
    assert late[1] == warm[1]


def test_leaf_with_a_differentiable_grad_dies_at_once():
    with collector_off():
        before = memory_use.now()
        w = torch.ones(1000, requires_grad=True)
        (w**3).sum().backward(create_graph=True)
        watched = weakref.ref(w)
        del w
        assert watched() is None
        assert memory_use.now() == before


@pytest.mark.parametrize("hooked_first", [True, False])
def test_cycle_through_a_hook_is_collected(hooked_first):
    def run():
        hidden, losses = torch.ones(1000, requires_grad=True).exp(), []
        if hooked_first:
            hidden.register_hook(losses.append)
        losses.append((hidden.sin() * hidden).sum())
        if not hooked_first:
            hidden.register_hook(losses.append)
        return weakref.ref(losses[0])

    watched = run()
    gc.collect()
    assert watched() is None


def peak_of(train):
    memory_use.reset_peak()
    before = memory_use.now()
    train()
    return memory_use.peak() - before


def test_two_backward_calls_peak_lower_than_one_on_the_sum():
    w, x = torch.ones((), requires_grad=True), torch.rand(100_000)

    def loss():
        y = x * w
        for _ in range(10):
            y = y.tanh()
        return y.sum()

    assert peak_of(lambda: (loss().backward(), loss().backward())) < 0.6 * peak_of(lambda: (loss() + loss()).backward())


def test_backward_frees_saved_values_as_it_passes():
    y, held = torch.rand(100_000, requires_grad=True) * 1, []
    y.register_hook(lambda g: held.append(memory_use.now()))
    for _ in range(10):
        y = y.tanh()
    before = memory_use.now()
    y.sum().backward()
    assert held[0] <= before - 7 * y.nbytes


@pytest.mark.parametrize("size", [8, 300_000])
def test_threads_lose_no_contribution(size):
    w, rounds = torch.ones(size, requires_grad=True), 300 if size < 100 else 30

    def work(factor):
        for _ in range(rounds):
            (w * w * factor).sum().backward()

    threads = [threading.Thread(target=work, args=(factor,)) for factor in (1.0, 2.0, 4.0)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert (w.grad == 14 * rounds).all()


class Failing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fail, in_forward):
        ctx.fail = fail
        if in_forward:
            fail()
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return ctx.fail(), None, None


@pytest.mark.parametrize("where", ["hook", "forward", "backward"])
@pytest.mark.parametrize(
    ("kind", "fail"),
    [(KeyboardInterrupt, lambda: signal.raise_signal(signal.SIGINT)), (ZeroDivisionError, lambda: 1 / 0)],
)
def test_engine_is_usable_after_an_interruption(kind, fail, where):
    w = torch.tensor(2.0, requires_grad=True)
    with pytest.raises(kind):
        y = w * 3 if where == "hook" else Failing.apply(w, fail, where == "forward")
        if where == "hook":
            y.register_hook(lambda g: fail())
        (y + w).backward()
    assert torch.is_grad_enabled()
    assert w.grad is None
    (w**2).backward()
    assert w.grad.item() == 4
