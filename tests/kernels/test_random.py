"""The kernels that make random numbers and summaries on whichever device holds the data."""

import numpy as np
import pytest

from pullback import _kernels as kernels

from .checks import normal, scattered

COUNT = 100_000


def test_words_are_threefry_of_their_position():
    words = kernels.random_words((2, 3), 0)
    assert words.dtype == np.uint64 and words[0, 0] == 0x99BA4EFE_6B200159  # the generator's published test vector
    assert np.array_equal(words.ravel()[:4], kernels.random_words((4,), 0))
    assert not np.isin(words, kernels.random_words((6,), 1 << 40)).any()


def test_uniform_fills_the_unit_interval(dtype):
    x = kernels.uniform((COUNT,), dtype, 5)
    assert x.dtype == dtype and x.min() >= 0 and x.max() < 1
    assert np.abs(np.sort(x) - np.linspace(0, 1, COUNT)).max() < 2 / COUNT**0.5


def test_normal_has_the_right_moments(dtype):
    x = kernels.normal((COUNT,), dtype, 5)
    assert x.dtype == dtype
    np.testing.assert_allclose([x.mean(), x.var(), (x**4).mean() / 3, (x[1:] * x[:-1]).mean()], [0, 1, 1, 0], 0, 0.03)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_degenerate_shapes(shape, dtype):
    for result in (kernels.uniform(shape, dtype, 1), kernels.normal(shape, dtype, 1)):
        assert (result.shape, result.dtype) == (shape, dtype)


def test_a_nan_flag_is_never_cleared():
    flag = np.zeros((), np.int64)
    for values, expected in [([1, np.inf], False), ([], False), ([0, np.nan], True), ([1], True)]:
        kernels.flag_nan(flag, np.array(values, np.float16))
        assert bool(flag) == expected


def test_checksum_sees_bits_and_positions_but_not_layout(rng, dtype):
    x = normal(rng, dtype, 4, 5, 3)
    x[0, 0, 0] = 0
    assert {int(kernels.checksum(scattered(rng, x))) for _ in range(5)} == {int(kernels.checksum(x))}
    signed = x.copy()
    signed[0, 0, 0] = -0.0
    assert len({int(kernels.checksum(each)) for each in (x, signed, x[::-1], x[:0], x[0, 0, 0, ...])}) == 5
