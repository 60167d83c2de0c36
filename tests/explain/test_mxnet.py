import pytest

SETUP = """
from pullback.mxnet import autograd, gluon, nd
model = gluon.nn.Dense(2)
model.initialize()
trainer = gluon.Trainer(model.collect_params(), "adam")
for _ in range(5):
    with autograd.record():
        out = model(nd.ones((3, 4)))
        a, b = (out * out).sum(), out.abs().sum()
"""
STEP = """
    trainer.step(3)
    print(a.asscalar(), model(nd.ones((3, 4))).asnumpy())
"""


def test_a_second_backward_loses_the_first(watched):
    report = watched(SETUP + "    a.backward(retain_graph=True)  # <-\n    b.backward()  # <-" + STEP)
    (finding,) = report.findings
    assert (finding.kind, finding.severity, finding.count) == ("lost-gradient", "problem", 5)
    assert {place.line for place in finding.places} == report.marked


@pytest.mark.parametrize(
    "backward",
    [
        "autograd.backward([a, b])",
        "with autograd.record(): (a + b).backward()",
        "a.backward(retain_graph=True); model.weight.grad().copy(), model.bias.grad().asnumpy(); b.backward()",
        "all = model.collect_params(); all.setattr('grad_req', 'add'); all.zero_grad()\n"
        "    with autograd.record(): a, b = model(out.detach().tile((1, 2))).sum(), model(nd.ones((3, 4))).sum()\n"
        "    a.backward(); b.backward()",
    ],
)
def test_the_ways_to_keep_both_are_clean(watched, backward):
    report = watched(f"{SETUP}    {backward}{STEP}")
    assert not report.findings, report


def test_separate_recordings_may_overwrite(watched):
    assert not watched(SETUP + "    a.backward()").findings


def test_a_trainer_step_is_a_step(watched):
    assert watched(f"{SETUP}    autograd.backward([a, b]){STEP}").summary.endswith("5 backward passes and 5 steps.")
