"""The arguments and the results of compiled functions whose Python is skipped, and when they are recorded."""

import collections
import copy
import dataclasses
import gc
import io
import pickle
import sys
import time
import warnings

import numpy as np
import pytest
from replay_modes import causes, replay, twins

import pullback as torch
from pullback import distributions, nn

CALLS = 7  # enough to trace, to record and to skip


def test_arguments_that_become_aliases():
    def run():
        @torch.compile
        def function(first, second):
            first.add_(1)
            return first * second, first is second

        results = []
        for alias in (torch.clone, lambda x: x, torch.detach, lambda x: x.flip(0), lambda x: x[:]):
            for _ in range(CALLS):
                x = torch.rand(4)
                results.append([function(x, alias(x)), x])
        return results

    assert twins(run).skipped >= 12


def test_fourier_transforms():
    def run():
        weight = torch.randn(6, 5, dtype=torch.cfloat, requires_grad=True)

        @torch.compile
        def function(x):
            spectrum = torch.fft.rfft2(x) * weight * torch.fft.rfftfreq(8)
            loss = torch.fft.fftshift(torch.fft.irfft2(spectrum))[0].square().sum()
            return torch.autograd.grad(loss, weight)

        return [function(torch.randn(6, 8)) for _ in range(CALLS)]

    assert twins(run).skipped == CALLS - 3


def test_result_that_views_the_base_of_an_argument():
    def run():
        function, weight = torch.compile(lambda x: x.view(2, 2)), torch.ones(2, requires_grad=True)
        bases = [torch.ones(1, 4) for _ in range(CALLS)]
        return [function(base[0]).mul_(weight) for base in bases], bases

    assert "a result is a view" in causes(twins(run))


def test_argument_that_is_made_to_require_grad():
    def run():
        @torch.compile
        def function(x):
            x.requires_grad_().sin().sum().backward()

        points = [torch.rand(2, 3)[0] for _ in range(CALLS)]
        return [(function(x), x, x.grad, x._base) for x in points]

    assert twins(run).skipped == CALLS - 3


def test_grad_mode_that_a_call_leaves_changed():
    def run():
        function, modes = torch.compile(lambda: torch.set_grad_enabled(False) and None), []
        for _ in range(CALLS):
            with torch.enable_grad():
                modes.append((function(), torch.is_grad_enabled()))
        return modes

    assert "grad mode" in causes(twins(run))


def test_result_that_is_a_distribution():
    def run():
        layer, results = nn.Linear(2, 3), []
        policy = torch.compile(lambda state: distributions.Categorical(logits=layer(state)))
        for _ in range(CALLS):
            choices = policy(torch.rand(2))
            results.append(torch.autograd.grad(choices.log_prob(choices.sample()) + choices.entropy(), layer.weight))
        return results

    assert twins(run).skipped == CALLS - 3


def test_class_attribute_of_an_argument():
    def run():
        class Scaled(nn.Parameter):
            scale = 2.0

        function, results = torch.compile(lambda x: x * x.scale), []
        for Scaled.scale in (2.0, 3.0):
            results += [function(Scaled(torch.ones(2))) for _ in range(CALLS)]
        return results

    assert twins(run).skipped >= 8


def test_returned_argument_is_the_one_given():
    known = [1.0]
    function = torch.compile(lambda items: (items, known))
    with replay("on"):
        for items in [known] * CALLS + [[1.0]]:
            assert function(items)[0] is items


def test_batch_in_a_named_tuple():
    Batch = collections.namedtuple("Batch", "state reward")

    def run():
        function = torch.compile(lambda batch: batch.state.sum(1) + batch.reward)
        return [function(Batch(torch.rand(4, 2), torch.rand(4))) for _ in range(CALLS)]

    assert twins(run).skipped == CALLS - 3


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}])
def test_result_that_is_a_dataclass(options):
    @dataclasses.dataclass(**options)
    class Output:
        loss: torch.Tensor
        extras: dict
        name: str = "output"

    function = torch.compile(lambda x: Output(x.sum(), {"twice": x * 2}))
    with replay("on"):
        outputs = [function(torch.full((2,), float(call))) for call in range(CALLS)]
        assert torch.replay.report().skipped == CALLS - 3, torch.replay.report()
    assert [(type(each), each.loss.item(), each.name) for each in outputs] == [
        (Output, 2.0 * call, "output") for call in range(CALLS)
    ]
    assert len({id(each.extras) for each in outputs}) == CALLS


def test_results_belong_to_their_caller():
    def run():
        function, results = torch.compile(lambda x: [torch.tensor([1.0, 2.0]), torch.zeros(2), x + 1]), []
        for _ in range(CALLS):
            results.append(result := function(torch.rand(2)))
            result.append(result[0].add_(result[1].add_(1)))
        return results

    assert twins(run).skipped == CALLS - 3


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_rate_that_numpy_works_out(kind):
    def run():
        layer, rates = nn.Linear(3, 1), []
        optimizer = kind(layer.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: np.cos(epoch / 10))
        step = torch.compile(lambda x: [optimizer.zero_grad(), layer(x).sin().sum().backward(), optimizer.step()])
        for _ in range(CALLS):
            step(torch.rand(3))
            rates.append(repr((rate := optimizer.param_groups[0]["lr"], type(rate))))
            scheduler.step()
        return rates, layer.weight

    assert twins(run).skipped == CALLS - 3


def test_calls_that_take_turns():
    def run():
        @torch.compile
        def function(x, is_critic):
            if is_critic:
                return x.sin()
            return x.cos()

        return [function(torch.rand(2), call % 2 == 0) for call in range(40)]

    assert twins(run).skipped >= 25


def test_shapes_that_last_a_few_calls_are_seldom_recorded():
    compiled, recordings = torch.compile(lambda x: x.tanh().sum()), set()
    with replay("on"):
        for call in range(1000):
            compiled(torch.ones(1 + call // 5))
            recordings.update(compiled._calls)
    assert 8 < len(recordings) < 25


def test_bad_data_raises_and_leaves_what_eager_leaves():
    def run():
        total, table, results = torch.zeros(()), torch.rand(3), []

        @torch.compile
        def function(index):
            total.add_(torch.rand(()))
            return table[index]

        for index in [0, 1, 2, 0, 1, 7, 2]:
            try:
                results.append(function(torch.tensor([index])))
            except IndexError as error:
                results.append(str(error))
        return results, total

    assert twins(run).skipped == 3


def test_compiled_methods_copies_and_pickles():
    def run():
        model, results = torch.compile(nn.Sequential(nn.Linear(3, 3), nn.Tanh())), []
        for copied in (lambda same: same, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))):
            model = copied(model)
            model._orig_mod[0].weight.data.add_(1)
            results += [model(torch.rand(3)) for _ in range(CALLS)]
        torch.save(model, io.BytesIO())
        return results

    assert twins(run).skipped == 3 * (CALLS - 3)


def test_debugger_started_in_the_call_stays():
    def tracer(*event):
        return None

    function = torch.compile(lambda x: sys.settrace(tracer))
    with replay("always"):
        try:
            function(torch.ones(1))
            assert sys.gettrace() is tracer
        finally:
            sys.settrace(None)


def test_fullgraph_warns_once_with_the_cause():
    function = torch.compile(lambda x: x.sum().item(), fullgraph=True)
    with replay("on"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(40):
            function(torch.ones(2))
    assert ["value of a tensor" in str(each.message) for each in caught] == [True]


def test_what_the_collector_runs_is_not_the_functions_code():
    times, thresholds = [], gc.get_threshold()

    @torch.compile
    def scaled(x):
        return x * len([[x] for _ in range(50)])

    gc.callbacks.append(lambda *_: times.append(time.perf_counter()))
    gc.set_threshold(1)
    try:
        with replay("on"):
            for _ in range(6):
                scaled(torch.ones(2))
            report = torch.replay.report()
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert times and gc.isenabled() and report.skipped, report
