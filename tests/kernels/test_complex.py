"""The native kernels on complex64, and the Fourier transforms, against their references in double precision."""

import itertools

import numpy as np
import pytest

from pullback import _kernels as kernels
from pullback._core.define import PRIMITIVES
from pullback._kernels import fourier
from pullback._ops.complex import functions  # noqa: F401
from pullback._ops.pointwise import activations, elementary, trigonometry  # noqa: F401

from .checks import DeclinedError, configurations, native, normal, scattered

UNARY = "neg conj exp log sqrt sin cos sinh cosh tanh phase_factor modulus argument"


def complex_normal(rng, *shape, dtype=np.complex64):
    return np.asarray(normal(rng, float, *shape) + 1j * normal(rng, float, *shape), dtype)


def in_double(args):
    return [
        a.astype(np.result_type(a, 1.0, np.float64)) if isinstance(a, np.ndarray) and a.dtype.kind != "b" else a
        for a in args
    ]


def check(kernel, *args, ulps=4, each_alone=False):
    """The error is measured against the largest result, or with `each_alone` against the size of each."""
    with np.errstate(all="ignore"):
        expected = np.asarray(kernel.reference(np, *in_double(args)))
        layout = kernel.spec.results(*args)
        for configuration in configurations():
            found = native(kernel)(*args)
            assert (found.shape, found.dtype, layout.has_order_of(found)) == (layout.shape, layout.dtype, True)
            rounded = expected.astype(found.dtype)
            finite = np.isfinite(rounded)
            assert not np.isfinite(found[~finite]).any(), configuration
            scale = abs(expected[finite]) if each_alone else abs(expected[finite]).max(initial=0)
            limit = ulps * np.finfo(found.dtype).eps * scale + 2 * np.finfo(np.float32).smallest_subnormal
            assert (abs(found[finite] - expected[finite]) <= limit).all(), (kernel.name, configuration)


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_at_every_magnitude(name, rng):
    parts = [0.0, -0.0, 1.0, -1.0, 1e-42, -1e-30, 1e-10, 0.999, np.pi / 2, 30, -90, 1e10, -1e30, 3e38]
    edges = np.array([complex(*pair) for pair in itertools.product(parts, parts)], np.complex64)
    wide = complex_normal(rng, 2000) * (10 ** rng.uniform(-3, 1.5, 2000)).astype(np.float32)
    for z in (edges, wide, scattered(rng, complex_normal(rng, 5, 37)), complex_normal(rng)):
        check(PRIMITIVES[name].kernel, z, ulps=8, each_alone=True)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_arithmetic_broadcasts_in_any_layout(name, rng):
    for first, second in [((3, 19), (3, 19)), ((4, 1), (33,)), ((), (7,)), ((130, 140), (130, 140))]:
        a, b = (scattered(rng, complex_normal(rng, *shape)) for shape in (first, second))
        check(getattr(kernels, name), a, b)
        check(getattr(kernels, name), 1.5, b)


def test_quotients_whose_squares_leave_the_range(rng):
    a, b = (complex_normal(rng, 500) * (10.0 ** rng.uniform(-36, 36, 500)).astype(np.float32) for _ in range(2))
    check(kernels.div, a, b, each_alone=True)


def test_powers_selection_and_joining(rng):
    z, mask = scattered(rng, complex_normal(rng, 6, 21)), normal(rng, float, 21) > 0
    check(kernels.pow, z, 2.0)
    check(kernels.pow, z, 0.5)
    check(kernels.where, mask, z, z[0], ulps=0)
    check(kernels.where, mask, 0.0, z, ulps=0)
    check(PRIMITIVES["complex"].kernel, z.imag, z.real[0], ulps=0)
    with pytest.raises(DeclinedError):
        native(kernels.add)(z, z.astype(np.complex128))


def test_moving_and_filling(rng):
    z, kind = scattered(rng, complex_normal(rng, 6, 21)), np.dtype(np.complex64)
    np.testing.assert_array_equal(native(kernels.copy)(z), z, strict=True)
    np.testing.assert_array_equal(native(kernels.cast)(z, kind), z, strict=True)
    np.testing.assert_array_equal(native(kernels.cast)(z.real, kind), z.real.astype(kind), strict=True)
    np.testing.assert_array_equal(native(kernels.concatenate)(1, z, z), np.hstack([z, z]), strict=True)
    np.testing.assert_array_equal(
        native(kernels.full)((3, 5), 1 - 2j, kind), np.full((3, 5), 1 - 2j, kind), strict=True
    )
    np.testing.assert_array_equal(kernels.cast(z, np.dtype(np.complex128)), z)
    kernels.assign(wide := np.zeros(z.shape, np.complex128), z)
    kernels.assign(narrow := np.zeros(z.shape, kind), wide)
    np.testing.assert_array_equal(narrow, z)


def test_sums(rng):
    for shape, axes in [((40_001,), (0,)), ((5, 3, 70), (1, 2)), ((5, 30, 7), (1,)), ((9, 1), (0,))]:
        check(kernels.sum, scattered(rng, complex_normal(rng, *shape) + 1), axes, len(shape) == 3)


@pytest.mark.parametrize(("flip_a", "flip_b"), list(itertools.product((False, True), repeat=2)))
def test_products(flip_a, flip_b, rng):
    for first, second in [((5, 7), (7, 3)), ((2, 1, 33, 4), (3, 4, 1)), ((4, 1, 50), (4, 50, 40))]:
        a, b = complex_normal(rng, *first), complex_normal(rng, *second)
        args = scattered(rng, a.mT if flip_a else a), scattered(rng, b.mT if flip_b else b), flip_a, flip_b
        check(kernels.matmul, *args)
        native(kernels.matmul_add)(total := np.ones((a @ b).shape, a.dtype), *args)
        np.testing.assert_allclose(total, 1 + a @ b, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1,), (0,)), ((7,), (0,)), ((5, 8), (1,)), ((6, 3, 9), (2, 0)), ((150, 4, 5), (1, 2)), ((3, 50, 40), (0, 1, 2))],
)
def test_fourier_transforms(shape, axes, dtype, rng):
    z = scattered(rng, complex_normal(rng, *shape, dtype=np.result_type(dtype, 1j)))
    for flag in (False, True):
        check(fourier.transform, z, axes, flag, 0.5, ulps=8)
        check(fourier.transform, z.real, axes, flag, 1.0, ulps=8)
        check(fourier.real_to_spectrum, z.imag, axes, 0.25, flag, ulps=8)
        for n in {max(2 * shape[axes[-1]] - 2, 1), 2 * shape[axes[-1]] - 1}:
            check(fourier.spectrum_to_real, z, axes, n, 2.0, flag, ulps=8)


@pytest.mark.parametrize(("shape", "axes"), [((19, 12, 15), (0, 1, 2)), ((3, 34, 37), (2, 1)), ((700, 3), (1,))])
def test_many_short_lines(shape, axes, dtype, rng):
    test_fourier_transforms(shape, axes, dtype, rng)
    z = complex_normal(rng, *shape, dtype=np.result_type(dtype, 1j))
    check(fourier.transform, z, axes, False, 1.0, ulps=8)
    check(fourier.real_to_spectrum, z.real.copy(), axes, 1.0, False, ulps=8)


@pytest.mark.parametrize("n", [202, 404, 1270])
def test_real_lines_with_a_large_prime_factor(n, dtype, rng):
    z = complex_normal(rng, 5, n, dtype=np.result_type(dtype, 1j))
    x = z.real.copy()
    for flag in (False, True):
        for signal, axes in ((x, (1,)), (x.T, (1, 0)), (x[2], (0,))):
            check(fourier.real_to_spectrum, signal, axes, 0.25, flag, ulps=8)
            check(fourier.transform, signal, axes, flag, 1.0, ulps=8)
        for spectrum in (z[:, : n // 2 + 1], np.asfortranarray(z[:, : n // 2 + 1])):
            check(fourier.spectrum_to_real, spectrum, (1,), n, 2.0, flag, ulps=8)


def test_a_line_that_is_not_finite_spoils_no_other(rng):
    z = complex_normal(rng, 100, 37)
    z[40, 3] = np.nan
    assert np.flatnonzero(np.isnan(fourier.transform(z, (1,), False, 1.0)).any(1)).tolist() == [40]


@pytest.mark.parametrize("columns", [0, 1, 13, 19])
def test_spectra_that_end_in_zeros(columns, rng):
    z = np.zeros((3, 6, 20), np.complex64)
    z[1:, -2, :columns] = complex_normal(rng, 2, columns)
    check(fourier.spectrum_to_real, z, (1, 2), 38, 1.0, True, ulps=8)
