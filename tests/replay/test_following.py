"""Loops as people write them, and mishaps in the middle of them, each against an eager twin.

A loop is a function that builds its model and returns one step. The step runs as it is, and under `torch.compile`.
"""

import collections
import copy
import gc
import inspect
import itertools
import math
import multiprocessing
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from replay_modes import causes, fingerprint, graph_of, replay, twins

import pullback as torch
import pullback.nn.functional as F
from pullback import distributions, mxnet, nn
from pullback._kernels.recording import Recorder

STEPS = 12
LOOPS = []
PLAIN_AND_COMPILED = pytest.mark.parametrize("wrap", [lambda step: step, torch.compile], ids=["plain", "compiled"])


def loop(followed=STEPS - 3, skipped=STEPS - 3):
    """The least hits of each kind. Instead of a count of skipped calls, the cause that there are none."""
    return lambda build: LOOPS.append(pytest.param(build, followed, skipped, id=build.__name__))


def mlp(*sizes):
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def adam(*modules):
    return torch.optim.Adam([weight for module in modules for weight in module.parameters()], lr=0.01)


def descend(optimizer, loss, **options):
    optimizer.zero_grad()
    loss.backward(**options)
    optimizer.step()
    return loss.detach()


def trainer(model, make_loss):
    optimizer = adam(model)
    return lambda: descend(optimizer, make_loss())


@loop(followed=STEPS - 5)
def gan():
    generator, critic = mlp(2, 4, 3), mlp(3, 4, 1)
    for_generator, for_critic = adam(generator), adam(critic)

    def step():
        fake, ones = generator(torch.randn(5, 2)), torch.ones(5, 1)
        loss = F.binary_cross_entropy_with_logits(critic(torch.rand(5, 3)), ones)
        descend(for_critic, loss + F.binary_cross_entropy(critic(fake.detach()).sigmoid(), 1 - ones))
        return descend(for_generator, F.softplus(-critic(fake)).mean())

    return step


@loop()
def gradient_penalty():
    critic = mlp(3, 4, 1)

    def loss():
        x = torch.lerp(torch.rand(5, 3), torch.randn(5, 3), torch.rand(5, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
        return ((slope.norm(2, dim=1) - 1) ** 2).mean()

    return trainer(critic, loss)


@loop()
def accumulation_and_clipping():
    model = mlp(3, 4, 2)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        for _ in range(3):
            (F.cross_entropy(model(torch.randn(4, 3)), torch.randint(2, (4,))) / 3).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return norm

    return step


@loop(followed=STEPS - 5)
def two_losses_with_retain_graph():
    model = mlp(3, 4, 2)
    optimizer = adam(model)

    def step():
        first, second = model(torch.randn(4, 3)).unbind(1)
        optimizer.zero_grad()
        first.square().mean().backward(retain_graph=True)
        second.abs().mean().backward()
        optimizer.step()
        return first.detach().clone()

    return step


@loop(skipped="changes state")
def truncated_backpropagation():
    model = nn.ModuleList([nn.Embedding(5, 3), nn.LSTM(3, 4, 2, dropout=0.2), nn.Linear(4, 5)])
    optimizer, state = adam(model), (torch.zeros(2, 2, 4), torch.zeros(2, 2, 4))

    def step():
        nonlocal state
        words = torch.randint(5, (4, 2))
        output, state = model[1](model[0](words[:-1]), tuple(each.detach() for each in state))
        return descend(optimizer, F.cross_entropy(model[2](output).flatten(0, 1), words[1:].flatten()))

    return step


@loop()
def recurrent_cells():
    cells = nn.ModuleList([nn.GRUCell(2, 3), nn.LSTMCell(3, 3)])

    def loss():
        hidden, state, outputs = None, None, torch.zeros(3, 2, 3)
        for time, x in enumerate(torch.randn(3, 2, 2)):
            hidden = cells[0](x, hidden)
            state = cells[1](hidden, state)
            outputs[time] = state[0]
        return outputs.pow(2).mean()

    return trainer(cells, loss)


@loop()
def convolutions_and_norms():
    layers = [nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.ConvTranspose2d(2, 2, 2), nn.GroupNorm(1, 2), nn.Dropout2d(0.2), nn.AdaptiveAvgPool2d(1)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.LogSoftmax(1))
    return trainer(model, lambda: F.nll_loss(model(torch.randn(3, 1, 4, 4)), torch.randint(2, (3,))))


@loop()
def causal_attention():
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    return trainer(model, lambda: model(torch.randn(2, 3, 4), mask)[:, -1].sin().sum())


@loop()
def bfloat16_weights():
    model = nn.Sequential(mlp(3, 4, 4), nn.LayerNorm(4), nn.GELU()).bfloat16()
    return trainer(model, lambda: F.mse_loss(model(torch.randn(2, 3).bfloat16()), torch.ones(2, 4).bfloat16()))


@loop()
def float16_weights():
    model = mlp(3, 4, 2).half()
    return trainer(model, lambda: F.cross_entropy(model(torch.randn(2, 3).half()), torch.randint(2, (2,))))


@loop()
def kalman_filter():
    weights = nn.ParameterDict({"motion": torch.eye(2) * 0.9, "noise": torch.zeros(2)})

    def loss():
        mean, covariance, total = torch.zeros(2), torch.eye(2), 0
        for seen in torch.randn(3, 2):
            mean, covariance = weights.motion @ mean, weights.motion @ covariance @ weights.motion.T + torch.eye(2)
            spread = covariance + torch.diag(weights.noise.exp())
            total = total - distributions.MultivariateNormal(mean, spread).log_prob(seen)
            gain = torch.linalg.solve(spread, covariance).T
            mean, covariance = mean + gain @ (seen - mean), covariance - gain @ spread @ gain.T
        return total + torch.logdet(covariance) + torch.inverse(spread).trace()

    return trainer(weights, loss)


@loop()
def particle_filter():
    model = nn.Linear(1, 1)

    def loss():
        particles, total = torch.randn(8, 1), 0
        for seen in torch.randn(3):
            particles = model(particles) + 0.1 * torch.randn_like(particles)
            scores = distributions.Normal(particles[:, 0], 1.0).log_prob(seen)
            total -= torch.logsumexp(scores, 0) - math.log(8)
            particles = particles[torch.multinomial(scores.softmax(0), 8, replacement=True)]
        return total

    return trainer(model, loss)


@loop()
def hamiltonian_monte_carlo():
    position = torch.zeros(3)

    def energy(q):
        return (q**2).sum() / 2 + q.cos().prod()

    def force(q):
        q = q.detach().requires_grad_()
        return -torch.autograd.grad(energy(q), q)[0]

    def step():
        q, p = position, torch.randn(3)
        before = energy(q) + p @ p / 2
        for _ in range(3):
            p = p + 0.1 * force(q)
            q = q + 0.1 * p
        is_accepted = torch.rand(()).log() < before - energy(q) - p @ p / 2
        return position.copy_(torch.where(is_accepted, q, position)).clone()

    return step


@loop()
def langevin_sampler():
    x = torch.zeros(4, requires_grad=True)
    target = distributions.StudentT(3.0, torch.ones(4), 2.0)

    def step():
        target.log_prob(x).sum().backward()
        x.data += 0.01 * x.grad + 0.1 * torch.randn(4)
        x.grad.zero_()
        return x.detach().clone()

    return step


@loop(skipped="value of a tensor")
def reinforce():
    policy = nn.Sequential(mlp(2, 4, 3), nn.Softmax(-1))

    def loss():
        state, terms = torch.rand(2), []
        for _ in range(3):
            choices = distributions.Categorical(policy(state))
            action = choices.sample()
            terms.append(-choices.log_prob(action) * torch.tensor(action.item() - 0.5))
            state = state.roll(1) + action.item()
        return torch.stack(terms).sum()

    return trainer(policy, loss)


@loop(followed=STEPS - 7, skipped="value of a tensor")
def reinforce_with_returns_as_numbers():
    policy = mlp(2, 4, 3)

    def loss():
        choices = [distributions.Categorical(logits=policy(torch.rand(2))) for _ in range(3)]
        return sum(-each.log_prob(each.sample()) * torch.rand(()).item() for each in choices)

    return trainer(policy, loss)


@loop()
def deep_q_learning():
    online = mlp(2, 4, 3)
    target, optimizer = copy.deepcopy(online), torch.optim.RMSprop(online.parameters())

    def step():
        values = online(torch.randn(5, 2)).gather(1, torch.randint(3, (5, 1))).squeeze(1)
        with torch.no_grad():
            wanted = torch.rand(5) + 0.9 * target(torch.randn(5, 2)).max(1).values * (torch.rand(5) > 0.2)
        loss = descend(optimizer, F.smooth_l1_loss(values, wanted))
        for slow, fast in zip(target.parameters(), online.parameters()):
            slow.data.copy_(0.9 * slow.data + 0.1 * fast.data)
        return loss

    return step


@loop()
def proximal_policy_optimization():
    model = nn.ModuleList([mlp(2, 4, 3), mlp(2, 4, 1)])
    states, actions, old, returns = torch.randn(9, 2), torch.randint(3, (9,)), -torch.rand(9), torch.randn(9)

    def loss():
        batch = torch.randperm(9)[:4]
        choices, values = distributions.Categorical(logits=model[0](states[batch])), model[1](states[batch]).view(-1)
        ratio, gain = (choices.log_prob(actions[batch]) - old[batch]).exp(), returns[batch] - values.detach()
        gain = (gain - gain.mean()) / (gain.std() + 1e-8)
        objective = torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        return F.mse_loss(values, returns[batch]) - objective - 0.01 * choices.entropy().mean()

    return trainer(model, loss)


@loop()
def graph_network():
    model = nn.ModuleList([nn.Linear(3, 3), nn.Linear(6, 1)])

    def loss():
        x, (source, target) = model[0](torch.randn(5, 3)), torch.randint(5, (2, 8))
        scores = F.leaky_relu(model[1](torch.cat([x[source], x.index_select(0, target)], 1))).exp()
        totals = torch.zeros(5, 1).scatter_add_(0, target[:, None], scores)
        x = torch.zeros_like(x).index_add_(0, target, x[source] * scores / totals[target])
        return x.new_zeros(2, 3).scatter_reduce(0, torch.randint(2, (5, 3)), x, "amax").sum()

    return trainer(model, loss)


@loop(followed=STEPS - 7, skipped="changes epoch")
def autoencoder_with_annealing():
    model, epoch = nn.ModuleList([mlp(3, 4, 4), mlp(2, 4, 3)]), 0

    def loss():
        nonlocal epoch
        epoch += 1
        mean, spread = model[0](x := torch.rand(4, 3)).chunk(2, 1)
        posterior = distributions.Normal(mean, F.softplus(spread))
        divergence = distributions.kl_divergence(posterior, distributions.Normal(0.0, 1.0)).sum()
        return F.mse_loss(model[1](posterior.rsample()), x) + min(1.0, epoch / 100) * divergence

    return trainer(model, loss)


@loop()
def physics_informed_network():
    model = mlp(1, 4, 1)

    def loss():
        x = torch.rand(6, 1, requires_grad=True)
        (slope,) = torch.autograd.grad(u := model(x), x, torch.ones_like(u), create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + np.pi**2 * torch.sin(np.pi * x)).pow(2).mean() + model(torch.zeros(1, 1)).square().sum()

    return trainer(model, loss)


@loop()
def writes_to_views():
    model = nn.Linear(3, 4)

    def loss():
        y = model(torch.randn(2, 3))
        y[:, :2].mul_(y[:, 2:].sigmoid())
        y.T[0] += 1
        y[y > 1] = 0
        return y.exp().add_(1).log_().sum()

    return trainer(model, loss)


@loop(skipped="it uses .numpy")
def batches_in_one_numpy_buffer():
    model, buffer = mlp(3, 4, 1), np.zeros((2, 3), np.float32)

    def loss():
        buffer[:] = torch.randn(2, 3).numpy()
        hidden = model[:2](torch.from_numpy(buffer))
        buffer[:] = hidden.detach().numpy()[:, :3]
        hidden.detach().numpy()[0] = 0
        return model[2](hidden).sum()

    return trainer(model, loss)


@loop(skipped="hook")
def hooks_on_weights():
    model = mlp(3, 4, 1)
    model[0].weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    model[2].bias.register_post_accumulate_grad_hook(lambda weight: weight.grad.mul_(2) is None or None)
    return trainer(model, lambda: model(torch.randn(2, 3)).sum())


@pytest.mark.parametrize(("build", "followed", "skipped"), LOOPS)
def test_loop(build, followed, skipped):
    outcomes, reports = [], []
    for mode, wrap in [("off", None), ("on", None), ("on", torch.compile)]:
        torch.manual_seed(0)
        with replay(mode):
            step = build() if wrap is None else wrap(build())
            outcomes.append(fingerprint([[step() for _ in range(STEPS)], torch.get_rng_state()]))
            reports.append(torch.replay.report())
    assert outcomes[1] == outcomes[0]
    assert outcomes[2] == outcomes[0]
    assert reports[1].followed >= followed, f"{reports[1]}\n{reports[2]}"
    assert skipped in causes(reports[2]) if isinstance(skipped, str) else reports[2].skipped >= skipped, str(reports[2])


def test_front_end_of_mxnet():
    def run():
        mxnet.random.seed(0)
        net = mxnet.gluon.nn.Sequential()
        net.add(mxnet.gluon.nn.Dense(4, activation="relu"), mxnet.gluon.nn.LayerNorm(), mxnet.gluon.nn.Dense(2))
        net.initialize()
        gluon_trainer, losses = mxnet.gluon.Trainer(net.collect_params(), "adam"), []
        for _ in range(STEPS):
            with mxnet.autograd.record():
                output = net(mxnet.nd.random.normal(shape=(3, 2)))
                loss = mxnet.gluon.loss.SoftmaxCrossEntropyLoss()(output, mxnet.nd.array([0, 1, 1]))
            loss.backward()
            gluon_trainer.step(3)
            losses.append(loss.asnumpy().tobytes())
        return losses

    report = twins(run)
    assert report.followed >= STEPS - 4, str(report)


def test_compiled_modules_inside_a_followed_step():
    def run():
        encoder, head = torch.compile(nn.Sequential(mlp(3, 4, 3), nn.BatchNorm1d(3), nn.Dropout())), nn.Linear(3, 1)
        step = trainer(nn.ModuleList([encoder, head]), lambda: head(encoder(encoder(torch.randn(4, 3)))).sum())
        return [step() for _ in range(2 * STEPS)], list(encoder.state_dict().values())

    report = twins(run)
    assert report.followed >= STEPS and report.skipped >= STEPS, str(report)


# ---- Mishaps in one step of many ----


def interrupt(model, hidden):
    raise KeyboardInterrupt


def interrupt_in_a_hook(model, hidden):
    handle = model[0].weight.register_hook(lambda gradient: handle.remove() or interrupt(model, hidden))


def use_on_another_thread(model, hidden):
    thread = threading.Thread(target=lambda: hidden.sum().backward(retain_graph=True))
    thread.start()
    thread.join()


def train_another_model(model, hidden):
    other = mlp(3, 4, 1)
    return trainer(other, lambda: other(torch.ones(2, 3)).sum())()


MISHAPS = {
    "interrupt": interrupt,
    "interrupt in a hook": interrupt_in_a_hook,
    "another thread": use_on_another_thread,
    "another model": train_another_model,
    "wrong shape": lambda model, hidden: hidden @ hidden,
    "early backward": lambda model, hidden: hidden.sum().backward(),
    "stale weight": lambda model, hidden: model[2].weight.data.add_(1),
    "replaced weight": lambda model, hidden: setattr(model[2].weight, "data", torch.ones(4, 4)),
    "frozen weight": lambda model, hidden: model[0].bias.requires_grad_(False),
    "other dtype": lambda model, hidden: model.double().float() and None,
    "zeroed activation": lambda model, hidden: hidden.data.zero_(),
    "NaN": lambda model, hidden: hidden.data.fill_(math.nan),
    "detached in place": lambda model, hidden: hidden.detach_(),
    "shared memory": lambda model, hidden: hidden.share_memory_(),
    "resized storage": lambda model, hidden: hidden.detach().untyped_storage().resize_(256) and None,
    "hook": lambda model, hidden: hidden.register_hook(lambda gradient: 2 * gradient) and None,
    "retained gradient": lambda model, hidden: hidden.retain_grad(),
    "printed": lambda model, hidden: repr(hidden),
    "graph": lambda model, hidden: graph_of(hidden),
    "copied": lambda model, hidden: copy.deepcopy(model)[0].weight,
    "reset": lambda model, hidden: torch.replay.reset(),
}


@pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)
@PLAIN_AND_COMPILED
def test_mishap_in_the_middle_of_a_step(mishap, wrap):
    def run():
        model, seen = mlp(3, 4, 4, 1), []
        optimizer, body = adam(model), wrap(model[:4])
        for index in range(20):
            try:
                hidden = body(torch.randn(2, 3))
                seen.append(mishap(model, hidden) if index == 10 else None)
                seen.append(descend(optimizer, model[4](hidden).square().sum()))
            except (RuntimeError, KeyboardInterrupt) as error:
                seen.append(repr(error))
            seen.append(fingerprint([weight.grad for weight in model.parameters()]))
        return seen

    report = twins(run)
    assert report.followed >= 4, str(report)


@PLAIN_AND_COMPILED
def test_interrupt_at_any_call(wrap):
    """Wherever Ctrl-C lands, in a recording too, later steps are right and are replayed."""
    model, x = mlp(2, 2, 1), torch.rand(2, 2)
    weights = list(model.parameters())
    with replay("off"):
        expected = fingerprint(torch.autograd.grad(model(x).sum(), weights))
    for deadline in range(1, 2500, 83):
        calls = iter(range(deadline))

        def count(frame, event, _, calls=calls):
            if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR and next(calls, None) is None:
                raise KeyboardInterrupt

        with replay("on"):
            step = wrap(lambda: torch.autograd.grad(model(x).sum(), weights))
            try:
                sys.setprofile(count)
                for _ in range(4):
                    step()
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            assert [fingerprint(step()) for _ in range(8)] == [expected] * 8
            assert torch.replay.report().hits, f"{deadline} {torch.replay.report()}"


@PLAIN_AND_COMPILED
def test_interrupt_as_a_recording_ends(wrap, monkeypatch):
    weight = torch.ones(2, requires_grad=True)
    with replay("on"):
        step = wrap(lambda: weight.sin().sum().backward())
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Recorder, "__exit__", lambda self, *exception: interrupt(None, None))
            for _ in range(3):
                step()
        for _ in range(6):
            step()
        assert torch.replay.report().hits


def test_threads_that_share_a_model():
    def run():
        model, results = mlp(3, 4, 1), collections.defaultdict(list)

        def work(x):
            for index in range(STEPS):
                results[x].append(torch.autograd.grad(model(x + index).sum(), list(model.parameters())))

        threads = [threading.Thread(target=work, args=(x,)) for x in torch.rand(3, 2, 3)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        return sorted(fingerprint(list(results.values())), key=repr)

    assert twins(run).followed == 3 * (STEPS - 3)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_in_the_middle_of_a_step():
    def run():
        model, context = mlp(3, 4, 1), multiprocessing.get_context("fork")
        step, (receiver, sender) = trainer(model, lambda: model(torch.randn(2, 3)).sum()), context.Pipe()
        for _ in range(5):
            step()
        loss = model(torch.randn(2, 3)).sum()
        child = context.Process(
            target=lambda: sender.send([loss.backward(), model[0].bias.grad.tolist(), step().item()])
        )
        child.start()
        child.join()
        return receiver.poll() and receiver.recv(), child.exitcode, loss.backward(), model[0].bias.grad

    assert twins(run).followed == 3


# ---- Memory ----


def test_memory_is_freed_when_eager_frees_it():
    def run():
        model, alive = mlp(3, 4, 1), []
        for _ in range(STEPS):
            x = torch.randn(2, 3)
            loss, batch = model(x).sum(), weakref.ref(x._array)
            del x
            alive.append(batch() is not None)
            loss.backward()
            alive.append(batch() is not None)
        weight = weakref.ref(model[0].weight)
        del model, loss
        return alive, weight() is None

    gc.disable()
    try:
        assert twins(run).followed == STEPS - 3
    finally:
        gc.enable()


def growth(step, count):
    """Bytes per step, once as many steps have warmed it up."""
    for index in range(count):
        step(index)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            for index in range(count):
                step(index)
            gc.collect()  # which also empties Python's free lists
            sizes.append(tracemalloc.get_traced_memory()[0])
        return (sizes[1] - sizes[0]) / count
    finally:
        tracemalloc.stop()


@PLAIN_AND_COMPILED
@pytest.mark.parametrize("shapes", [1, 3])
def test_memory_is_flat(wrap, shapes):
    model = mlp(3, 4, 1)
    with replay("on"):
        step = wrap(lambda x: model(x).sum().backward())
        assert growth(lambda index: step(torch.ones(1 + index % shapes, 3)), 300) < 16
        assert torch.replay.report().hits > 800, str(torch.replay.report())


def test_losses_in_a_list_hold_no_more_than_eager_ones():
    model, losses = mlp(3, 4, 4, 1), []

    def step(index):
        losses.append(model(torch.ones(64, 3)).sum())
        losses[-1].backward()

    with replay("off"):
        eager = growth(step, 100)
    with replay("on"):
        assert growth(step, 100) < 1.5 * eager
        assert torch.replay.report().followed > 290


def test_forward_passes_without_a_backward_pass_hold_nothing():
    model = mlp(3, 4, 1)
    with replay("on"):
        for _ in range(5):
            model(torch.ones(2, 3)).sum().backward()
        assert growth(lambda index: model(torch.ones(2, 3)), 300) < 16
        assert torch.replay.report().followed == 2


# ---- The report ----


@pytest.mark.parametrize(
    ("deviate", "cause"),
    [
        (lambda y: y.grad_fn, "grad_fn"),
        (lambda y: y.register_hook(print).remove(), "hook"),
        (lambda y: y.cos(), "another op"),
    ],
)
def test_report_names_the_line_that_deviates(deviate, cause):
    weight = torch.ones(2, requires_grad=True)
    with replay("on"):
        for index in range(6):
            y = weight.sin()
            if index == 5:
                deviate(y)
            y.sum().backward()
        misses = [miss for miss in torch.replay.report().misses if cause in miss.cause]
        assert [miss[2:] for miss in misses] == [(__file__, deviate.__code__.co_firstlineno)], torch.replay.report()


def test_report_does_not_blame_an_earlier_step_alone_for_a_transform():
    weight = torch.ones(2, requires_grad=True)
    with replay("on"):
        torch.func.grad(lambda x: (x * weight).sin().sum())(torch.ones(2)).sum().backward()
        assert "torch.func" in causes(torch.replay.report())
