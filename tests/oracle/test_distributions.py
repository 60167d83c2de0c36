import itertools

import numpy as np
import pytest
from distribution_cases import CASES, make, parameters, provided

import pullback

pytestmark = pytest.mark.oracle


def assert_same(torch, compute):
    """`compute(library, parameters)` has PyTorch's values, shape and gradients, wherever PyTorch has an answer."""
    results = []
    for library in (torch, pullback):
        given = parameters(library)
        value = compute(library, given)
        if value is None and library is torch:
            return
        gradients = []
        if value.requires_grad and value.isfinite().all():
            try:
                gradients = library.autograd.grad(value.sum(), given, materialize_grads=True)
            except NotImplementedError:
                assert library is torch or len(results[0]) == 1
        results.append([each.detach().numpy() for each in (value, *gradients)])
    for theirs, ours in zip(*results):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("batch", [(2,), (3, 2)])
def test_values_and_gradients_match(name, batch):
    import torch

    def build(library, given=None):
        made = make(library, name, given)
        return made if batch == (2,) else made.expand(batch)

    pullback.manual_seed(0)
    ours, theirs = build(pullback), build(torch)
    for attribute in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    sample = ours.sample((4,)).numpy()
    np.testing.assert_array_equal(0 * sample, 0 * theirs.sample((4,)).numpy(), strict=True)
    arguments = {"log_prob": [sample], "cdf": [sample], "icdf": [np.array([0.2, 0.9])]}
    for method in ("mean", "mode", "variance", "stddev", "entropy", "enumerate_support", *arguments):
        if (name, method) == ("Kumaraswamy", "mode") or (name, method, batch) == ("Multinomial", "entropy", (3, 2)):
            continue  # PyTorch gives NaN for the first, and fails on the second
        args = arguments.get(method, [])
        assert_same(torch, lambda t, given: provided(build(t, given), method, *map(t.tensor, args)))  # noqa: B023


FAMILIES = ["Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Normal", "Pareto", "Uniform"]
PAIRS = [
    *[(name, name) for name in CASES],
    *itertools.product(FAMILIES, ["Normal", "Exponential", "Gamma", "Uniform"]),
    *itertools.permutations(["MultivariateNormal", "MultivariateNormal precision", "LowRank"], 2),
    ("Normal", "Laplace"),
    ("Bernoulli", "Poisson"),
    ("Bernoulli", "Bernoulli logits"),
]


@pytest.mark.parametrize(("p", "q"), PAIRS)
def test_divergences_match(p, q):
    import torch

    def divergence(t, given):
        return provided(t.distributions, "kl_divergence", make(t, p, given), make(t, q, [given[1] / 2, given[0] * 3]))

    assert_same(torch, divergence)
