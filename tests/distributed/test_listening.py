"""What the engine tells a listener. See Note [Listening]."""

import pytest

import pullback as torch
from pullback._core.native import set_listener


class Recorder:
    def __init__(self):
        self.events, self.totals = [], {}

    def begin(self, to_leaves, targets):
        return self

    def expect(self, leaves):
        self.events.append(len(leaves))

    def complete(self, leaf, gradient):
        self.events.append((leaf.item(), None if gradient is None else gradient.item()))

    def finish(self):
        self.events.append("finish")
        return dict(self.totals)

    def end(self):
        self.events.append("end")


@pytest.fixture
def recorder():
    set_listener(recorder := Recorder())
    yield recorder
    set_listener(None)


def leaves(*values):
    return [torch.tensor(value, requires_grad=True) for value in values]


def test_a_leaf_is_complete_after_its_last_use_and_its_hooks(recorder):
    tied, late = leaves(2.0, 3.0)
    late.register_hook(lambda gradient: gradient * 10)
    inner = tied * 5
    inner.register_hook(lambda _: recorder.events.append("inner"))
    (inner * late * tied).backward()
    assert recorder.events == [2, (3.0, 200.0), "inner", (2.0, 60.0), "finish", "end"]
    assert (tied.grad.item(), late.grad.item()) == (60.0, 200.0)


def test_grad_and_inputs_leave_other_leaves_out(recorder):
    a, b = leaves(2.0, 3.0)
    torch.autograd.grad(a * b, a)
    (a * b).backward(inputs=[b])
    assert recorder.events == ["end", 1, (3.0, 2.0), "finish", "end"]


def test_totals_are_in_place_before_the_hooks_run(recorder):
    used, unused, postponed = everything = leaves(1.0, 2.0, 3.0)
    used.grad = before = torch.tensor(100.0)
    seen = []
    for leaf in everything:
        leaf.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.item()))
    totals = torch.tensor(7.0), torch.tensor(8.0), None
    recorder.totals = {leaf._edge[0]: total for leaf, total in zip(everything, totals)}
    (used * postponed).backward()
    assert seen == [7.0, 8.0]
    assert used.grad is before and (unused.grad.item(), postponed.grad.item()) == (8.0, 1.0)


def test_a_failed_pass_ends_and_changes_no_grad(recorder):
    early, late = leaves(2.0, 3.0)
    inner = early * 5
    inner.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (inner * late).backward()
    assert recorder.events == [2, (3.0, 10.0), "end"] and late.grad is None
