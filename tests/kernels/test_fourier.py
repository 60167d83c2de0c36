"""The native Fourier transforms, against NumPy's in double precision."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pullback import _kernels as kernels
from pullback._kernels import fourier

from .checks import native, scattered
from .complex_checks import check, complex_normal


def check_all_kinds(z, axes):
    for flag in (False, True):
        check(fourier.transform, z, axes, flag, 0.5, ulps=8)
        check(fourier.transform, z.real, axes, flag, 1.0, ulps=8)
        check(fourier.real_to_spectrum, z.imag.copy(), axes, 0.25, flag, ulps=8)
        for n in {max(2 * z.shape[axes[-1]] - 2, 1), 2 * z.shape[axes[-1]] - 1}:
            check(fourier.spectrum_to_real, z, axes, n, 2.0, flag, ulps=8)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1,), (0,)),
        ((2, 2), (0, 1)),
        ((6, 3, 9), (2, 0)),
        ((150, 4, 5), (1, 2)),
        ((19, 12, 15), (0, 1, 2)),
        ((3, 34, 37), (2, 1)),
        ((700, 3), (1,)),
        ((130, 1, 40), (0,)),
    ],
)
def test_any_axes_in_any_layout(shape, axes, dtype, rng):
    z = complex_normal(rng, *shape, dtype=np.result_type(dtype, 1j))
    check_all_kinds(z, axes)
    check_all_kinds(scattered(rng, z), axes)


@pytest.mark.parametrize("lines", [1, 2, 3, 5, 9, 17])
@pytest.mark.parametrize("n", [8, 202, 1024, 1270])
def test_every_number_of_lanes(lines, n, dtype, rng):
    z = complex_normal(rng, lines, n, dtype=np.result_type(dtype, 1j))
    check_all_kinds(z, (1,))
    check(fourier.transform, z.T.copy(), (0,), False, 1.0, ulps=8)


@pytest.mark.parametrize(("shape", "axes"), [((10_007,), (0,)), ((120_120,), (0,)), ((530, 20, 21), (1, 2))])
def test_large_transforms_have_the_same_bits_on_any_number_of_threads(shape, axes, rng):
    z = complex_normal(rng, *shape)
    for kernel, args in [
        (fourier.transform, (z, axes, True, 1.0)),
        (fourier.spectrum_to_real, (z, axes, 2 * shape[-1] - 2, 1.0, True)),
    ]:
        check(kernel, *args, ulps=8)
        kernels.set_num_threads(1)
        alone = kernel(*args)
        kernels.set_num_threads(5)
        np.testing.assert_array_equal(kernel(*args), alone)


def test_threads_that_use_more_lengths_than_plans_are_kept(rng):
    lines = [complex_normal(rng, 4, n) for n in range(1, 80)] * 3
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(lambda z: native(fourier.transform)(z, (1,), False, 1.0), lines))
    for z, spectrum in zip(lines, found):
        np.testing.assert_allclose(spectrum, np.fft.fft(z), atol=1e-4)


def test_a_line_that_is_not_finite_spoils_no_other(rng):
    z = complex_normal(rng, 100, 37)
    z[40, 3] = np.nan
    for spectrum in (fourier.transform(z, (1,), False, 1.0), fourier.real_to_spectrum(z.real, (1,), 1.0, False)):
        assert np.flatnonzero(np.isnan(spectrum).any(1)).tolist() == [40]
