import copy
import math
import pickle

import pytest
from distribution_cases import CASES, make, parameters, provided

import pullback as torch
from pullback import distributions as d
from pullback.distributions import constraints

COUNT = 6000


def assert_mean(samples, expected):
    error = samples.std(0) / math.sqrt(len(samples))
    assert ((samples.mean(0) - expected).abs() <= 4.5 * error + 1e-9).all(), (samples.mean(0), expected)


@pytest.mark.parametrize("name", CASES)
def test_samples_agree_with_the_density_and_the_moments(name):
    given = parameters(torch)
    p = make(torch, name, given)
    x = p.sample((COUNT,))
    assert x.shape == (COUNT, 2, *p.event_shape) and not x.requires_grad and p.support.check(x).all()
    mean, variance, entropy = (provided(p, what) for what in ("mean", "variance", "entropy"))
    if mean is not None and mean.isfinite().all() and name != "VonMises":
        assert_mean(x, mean)
        assert_mean((x - mean) ** 2, variance)
    if entropy is not None:
        assert_mean(-p.log_prob(x), entropy)
    if (share := provided(p, "cdf", x)) is not None:
        assert_mean(share, 0.5)
        if (again := provided(p, "icdf", share)) is not None:
            assert torch.allclose(again, x, rtol=1e-6)
    if name not in ("Uniform", "Pareto"):  # where the support is fixed, the score has mean zero
        nudged = make(torch, name, [given[0] + 1e-6, given[1] - 2e-6])
        assert_mean((nudged.log_prob(x) - p.log_prob(x)) / 1e-6, 0)


@pytest.mark.parametrize("name", [name for name in CASES if make(torch, name).has_rsample and "Cauchy" not in name])
def test_rsample_gradients_are_unbiased(name):
    """The pathwise estimate of the gradient of a mean equals the score-function estimate, or the exact one."""
    given = parameters(torch)
    p = make(torch, name, given)
    x, differences = p.rsample((10, 400)), []
    value = x.reshape(10, 400, 2, -1)[..., 0]
    for group, samples in zip(value, x.detach()):
        if name in ("Uniform", "Pareto"):
            other = p.mean
        else:
            other = ((group - value.mean((0, 1))).detach() * p.log_prob(samples)).mean(0)
        differences.append(torch.cat(torch.autograd.grad((group.mean(0) - other).sum(), given, retain_graph=True)))
    assert_mean(torch.stack(differences), 0)


@pytest.mark.parametrize("name", CASES)
def test_expanding_and_pickling_keep_the_density(name):
    p = make(torch, name, [each.detach() for each in parameters(torch)])
    wide = p.expand((3, 2))
    x = wide.sample()
    assert x.shape == (3, 2, *p.event_shape) and p.batch_shape == (2,)
    for other in wide, copy.deepcopy(p), pickle.loads(pickle.dumps(p)):
        assert torch.allclose(other.log_prob(x), p.log_prob(x))


def has_divergence(p, q):
    return provided(d, "kl_divergence", make(torch, p), make(torch, q)) is not None


PAIRS = [(name, name) for name in CASES if name not in ("Uniform", "Pareto") and has_divergence(name, name)]
PAIRS += [(p, q) for p in ("Beta", "Exponential", "Pareto", "Uniform") for q in ("Normal", "Exponential", "Gamma")]


@pytest.mark.parametrize(("p", "q"), [*PAIRS, ("Normal", "Laplace"), ("LowRank", "MultivariateNormal")])
def test_divergence_is_the_mean_log_ratio(p, q):
    p, q = make(torch, p), make(torch, q, parameters(torch, [(1.1, 1.9), (1.3, 1.2)]))
    x = p.sample((COUNT,))
    assert_mean(p.log_prob(x) - q.log_prob(x), d.kl_divergence(p, q))


def test_divergence_is_infinite_only_where_q_is_impossible():
    certain, fair = torch.tensor([1.0, 0.0]), torch.tensor([0.5, 0.5])
    assert d.kl_divergence(d.Categorical(fair), d.Categorical(certain)) == math.inf
    assert d.kl_divergence(d.Categorical(certain), d.Categorical(fair)).item() == pytest.approx(math.log(2))
    assert d.kl_divergence(d.Bernoulli(0.5), d.Bernoulli(1.0)) == math.inf
    assert d.kl_divergence(d.Bernoulli(0.5), d.Bernoulli(logits=200.0)).item() == pytest.approx(100 - math.log(2))
    assert d.kl_divergence(d.Normal(0, 1), d.Exponential(1)) == math.inf
    assert d.kl_divergence(d.Uniform(0, 1), d.Uniform(0, 2)).item() == pytest.approx(math.log(2))


def test_masked_logits_give_finite_gradients():
    logits = torch.tensor([0.3, 0.0, -0.5], requires_grad=True)

    def objective(values, other):
        p = d.Categorical(logits=values)
        return p.entropy() + p.log_prob(torch.tensor(0)) + d.kl_divergence(p, d.Categorical(logits=other * 2))

    masked = logits + torch.tensor([0, -math.inf, 0])
    (found,), (expected,) = (torch.autograd.grad(objective(x, x), logits) for x in (masked, logits[::2]))
    assert torch.allclose(found, expected)


def test_tiny_concentrations_give_valid_samples_and_gradients():
    concentration = torch.full((3,), 1e-4, requires_grad=True)
    x = d.Dirichlet(concentration).rsample((3000,))
    assert_mean(x, 1 / 3)
    (x[:, 0].sum() + d.Gamma(concentration, 1).rsample((100,)).sum()).backward()
    assert concentration.grad.isfinite().all()


def test_the_kumaraswamy_mode_is_the_peak():
    p, x = d.Kumaraswamy(2.0, 3.0), torch.linspace(0.01, 0.99, 981)
    assert p.mode.item() == pytest.approx(x[p.log_prob(x).argmax()].item(), abs=1e-3)


def test_straight_through_samples_are_one_hot_with_the_gradient_of_probs():
    logits = torch.zeros(2, requires_grad=True)
    x = d.OneHotCategoricalStraightThrough(logits=logits).rsample()
    x[0].backward()
    assert sorted(x.tolist()) == [0, 1] and logits.grad.tolist() == [0.25, -0.25]


class Waiting(d.ExponentialFamily):
    """The exponential distribution, as a third party would define it."""

    _mean_carrier_measure = 0

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    @property
    def _natural_params(self):
        return (-self.rate,)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_an_exponential_family_gets_differentiable_entropy_and_divergence():
    a, b = parameters(torch)
    ours, known = (kind(a).entropy() + d.kl_divergence(kind(a), kind(b)) for kind in (Waiting, d.Exponential))
    assert torch.allclose(ours, known)
    assert all(map(torch.allclose, *(torch.autograd.grad(each.sum(), (a, b)) for each in (ours, known))))


def test_the_most_specific_rule_is_used():
    class Special(d.Normal):
        pass

    assert d.kl_divergence(Special(0, 1), Special(2, 1)) == 2
    d.register_kl(Special, d.Normal)(lambda p, q: "special")
    assert d.kl_divergence(Special(0, 1), Special(2, 1)) == "special"
    with pytest.raises(NotImplementedError, match="Special and q type Poisson"):
        d.kl_divergence(Special(0, 1), d.Poisson(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: d.Normal(0, -1), "parameter scale"),
        (lambda: d.Normal(math.nan, 1), "parameter loc"),
        (lambda: d.Normal([0], 1), "list"),
        (lambda: d.Uniform(1, 1), "parameter low"),
        (lambda: d.Geometric(0.0), "parameter probs"),
        (lambda: d.Bernoulli(0.5, 0.0), "not both"),
        (lambda: d.Categorical(torch.tensor([-1.0, 2.0])), "Simplex"),
        (lambda: d.Categorical(torch.ones(3)).log_prob(torch.tensor(3)), "support"),
        (lambda: d.Normal(0, 1).log_prob(0.5), "must be a Tensor"),
        (lambda: d.Normal(torch.zeros(2), 1).log_prob(torch.zeros(3)), "broadcastable"),
        (lambda: d.Dirichlet(torch.ones(2)).log_prob(torch.ones(3) / 3), "event_shape"),
        (lambda: d.MultivariateNormal(torch.zeros(2), -torch.eye(2)), "PositiveDefinite"),
        (lambda: d.Independent(d.Normal(0, 1), 1), "reinterpret"),
        (lambda: d.MixtureSameFamily(d.Categorical(torch.ones(3)), d.Normal(torch.zeros(2), 1)), "do not fit"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_validation_can_be_turned_off():
    assert d.Uniform(0, 1, validate_args=False).log_prob(torch.tensor(2.0)) == -math.inf


BIJECTIONS = [
    d.ExpTransform(),
    d.SigmoidTransform(),
    d.SoftplusTransform(),
    d.TanhTransform(),
    d.StickBreakingTransform(),
    d.AffineTransform(1.0, -2.0),
    d.ComposeTransform([d.ExpTransform(), d.PowerTransform(-2.0), d.StickBreakingTransform()]),
    d.ComposeTransform([d.SigmoidTransform(), d.CumulativeDistributionTransform(d.Normal(0, 1)).inv]),
    d.IndependentTransform(d.ExpTransform(), 1),
    d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    d.StackTransform([d.ExpTransform(), d.TanhTransform(), d.identity_transform], -1),
]


@pytest.mark.parametrize("transform", BIJECTIONS, ids=repr)
def test_inverse_and_determinant(transform):
    x = torch.randn(3, dtype=torch.float64) / 2
    y, jacobian = transform(x), torch.autograd.functional.jacobian(transform, x)
    assert transform.codomain.check(y).all() and transform.forward_shape(x.shape) == y.shape
    assert torch.allclose(transform.inv(y), x)
    assert torch.allclose(transform.log_abs_det_jacobian(x, y).sum(), jacobian[:3].slogdet()[1])


def test_a_cache_inverts_what_rounding_has_lost():
    transform, x = d.TanhTransform(cache_size=1), torch.tensor(30.0)
    assert transform.inv(transform(x)) is x


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.positive,
        constraints.less_than(-2.0),
        constraints.interval(3.0, 4.0),
        constraints.simplex,
        constraints.lower_cholesky,
        constraints.positive_definite,
        constraints.independent(constraints.unit_interval, 1),
    ],
    ids=repr,
)
def test_transform_to_reaches_the_constraint(constraint):
    x = torch.randn(5, 3, 3, dtype=torch.float64)
    assert not constraint.check(x).all() and constraint.check(d.transform_to(constraint)(x)).all()
