"""The error bounds that docs/kernels.md states."""

import numpy as np
import pytest

from pullback import _kernels as kernels

from .checks import configurations, native

BOUNDS = {"exp": 1.5, "expm1": 3, "log": 1.5, "log1p": 2, "sin": 3, "cos": 3, "tanh": 3, "sigmoid": 3, "erf": 2.5}


def arguments(rng, dtype):
    """Every magnitude from subnormal to huge, the usual range densely, and the hard cases of sin, cos and log."""
    info = np.finfo(dtype)
    magnitudes = np.ldexp(rng.uniform(1, 1.99, 20000), rng.integers(info.minexp - info.nmant, info.maxexp, 20000))
    moderate = [rng.uniform(0, top, 20000) for top in (1, 4, 110, 760, 2e6)]
    quarter_turns = np.concatenate([np.arange(1, 5000), rng.integers(1, 10**6, 20000)]) * (np.pi / 2)
    near_one = 1 + rng.standard_normal(5000) * 10 ** rng.uniform(-15, -1, 5000)
    x = np.concatenate([magnitudes, *moderate, quarter_turns, near_one]).astype(dtype)
    return np.concatenate([x, -x])


def errors_in_ulps(actual, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite])
        return np.where(finite, np.abs(actual - exact) / np.spacing(np.abs(rounded)), 0)


def oracle(name, *operands):
    """The reference in extended precision, and how many ulps of the operands' dtype it may itself be off."""
    wide = np.float64 if name in ("erf", "gelu") else np.longdouble
    with np.errstate(all="ignore"):
        exact = getattr(kernels, name).reference(np, *[x.astype(wide) for x in operands])
    return exact, 1 if np.finfo(wide).nmant == np.finfo(operands[0].dtype).nmant else 0


@pytest.mark.parametrize("name", BOUNDS)
def test_ulp_bounds(name, dtype, rng):
    x = arguments(rng, dtype)
    exact, slack = oracle(name, x)
    for configuration in configurations():
        errors = errors_in_ulps(native(getattr(kernels, name))(x), exact)
        assert errors.max() <= BOUNDS[name] + slack, (configuration, x[errors.argmax()])


def test_pow(dtype, rng):
    base = rng.choice(arguments(rng, dtype), 40000)
    exponent = np.concatenate([rng.standard_normal(20000) * 3, rng.integers(-9, 9, 20000)]).astype(dtype)
    exact, slack = oracle("pow", base, exponent)
    for _ in configurations():
        assert errors_in_ulps(native(kernels.pow)(base, exponent), exact).max() <= 2 + slack


def test_gelu_is_accurate_in_its_tail(dtype, rng):
    x = rng.uniform(-12, 12, 20000).astype(dtype)
    exact, slack = oracle("gelu", x)
    for _ in configurations():
        assert (errors_in_ulps(native(kernels.gelu)(x), exact) <= (8 + x * x) * (1 + slack)).all()


@pytest.mark.parametrize("name", ["expm1", "log1p", "sin", "tanh", "erf", "sqrt"])
def test_the_sign_of_zero_survives(name, dtype):
    for _ in configurations():
        assert np.signbit(getattr(kernels, name)(np.array([0.0, -0.0], dtype))).tolist() == [False, True]


@pytest.mark.parametrize("shape", [(3_000_000, 1), (1_000_000, 3)], ids=str)
def test_long_sums_do_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    exact = float(x[0, 0]) * len(x)
    for _ in configurations():
        np.testing.assert_allclose(kernels.sum(x, (0,), False), exact, rtol=1e-6)
        np.testing.assert_allclose(kernels.batch_norm(x, None, None, 1e-5)[1], 0.1, rtol=1e-5)
