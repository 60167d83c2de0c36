import math

import numpy as np
import pytest
from lines import here

import pullback as torch
from pullback import explain, nn


def test_a_gradient_is_split_by_backward_call():
    with explain.watch():
        w = torch.tensor([2.0], requires_grad=True)
        first, _ = here(), ((3 * w - 4) ** 2).backward()
        g = w.grad.item()
        second, _ = here(), ((w - (g + w**2) * g + 11) ** 2).backward()
    answer = explain.grad_sources(w)
    assert [(each.place.line, each.value.item()) for each in answer.contributions] == [(first, 12), (second, 16826)]
    assert "w.grad = 16838 = 12 + 16826" in repr(answer)
    assert "<table>" in answer._repr_html_()


def test_shares_start_at_the_last_clearing_and_include_edits():
    w = torch.ones(10, requires_grad=True)
    with explain.watch():
        (7 * w).sum().backward()
        cleared, _ = here(), w.grad.zero_()
        for _ in range(4):
            w.sum().backward()
        w.grad.mul_(0.5)
        answer = explain.grad_sources(w)
    assert answer.cleared_at.line == cleared
    assert [(each.calls, each.share) for each in answer.contributions] == [(4, 2), (1, -1)]
    w.grad = None
    assert "is None" in repr(explain.grad_sources(w))


def test_a_large_gradient_is_given_by_its_norm():
    w = torch.ones(40000, requires_grad=True)
    with explain.watch():
        w.sum().backward()
    assert explain.grad_sources(w).contributions[0].norm == 200
    assert "has norm 200" in repr(explain.grad_sources(w))


@pytest.mark.parametrize(
    ("cut", "words"),
    [
        (lambda h: h.detach(), "detach()"),
        (lambda h: h.sum().item() / 3, ".item()"),
        (lambda h: h.argmax(), "argmax"),
        (lambda h: h.floor(), "floor() has slope zero"),
        (lambda h: (-h).relu(), "relu() passes back zero"),
    ],
)
def test_why_there_is_no_gradient(cut, words):
    w, other = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    with explain.watch() as report:
        hidden = w * 1.2345678
        loss = (other * cut(hidden)).sum()
        for tensor in (w, hidden):
            reason = explain.why_no_grad(loss, tensor)
            assert not reason.has_gradient and words in repr(reason)
            assert reason.places[0].line == cut.__code__.co_firstlineno
    assert w.grad is None and not report.findings


def test_why_without_a_watch():
    w, unused, frozen = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (w * frozen).sum()
    assert explain.why_no_grad(loss, w).has_gradient
    assert "not computed from unused" in repr(explain.why_no_grad(loss, unused))
    assert "frozen does not require grad" in repr(explain.why_no_grad(loss, frozen))
    assert "cut by detach()" in repr(explain.why_no_grad(loss.detach(), w))
    with pytest.raises(TypeError, match=r"\.item\(\)"):
        explain.why_no_grad(loss.item(), w)


def test_losses_are_compared_by_layer():
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    fit = net(torch.randn(5, 3)).pow(2).mean()
    losses = {"fit": fit, "against": -100 * fit, "decay": net[0].weight.pow(2).sum(), "constant": fit.detach()}
    answer = explain.compare_losses(losses, net)
    assert answer.cosines["fit", "against"] == pytest.approx(-1) and math.isnan(answer.cosines["fit", "constant"])
    assert answer.norms["decay"] == {"0": pytest.approx(2 * net[0].weight.norm().item()), "2": 0}
    assert "100 times" in repr(answer) and "conflict" in repr(answer) and "constant gives no gradient" in repr(answer)
    assert list(explain.compare_losses(losses).norms["fit"]) == ["net.0", "net.2"]
    assert net[0].weight.grad is None
    fit.backward()
    assert answer.totals["fit"] == pytest.approx(np.linalg.norm([p.grad.norm().item() for p in net.parameters()]))


def test_memory_is_counted_once_by_line():
    w = torch.ones(1000, requires_grad=True)
    first, h = here(), (w * w).tanh()
    second, loss = here(), (h * h).expand(50, 1000).exp().sum()
    answer = explain.graph_memory(loss)
    assert [(place.line, count) for place, count in answer.by_line.items()] == [(second, 200000), (first, 4000)]
    assert "204.0 kB" in repr(answer)
    loss.backward()
    assert explain.graph_memory(loss).total == 0
