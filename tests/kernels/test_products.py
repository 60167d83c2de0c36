import itertools

import ml_dtypes
import numpy as np
import pytest

from pullback import _kernels as kernels

from .checks import check, check_in_place, configurations, native, normal, scattered, spiked

SIZES = [
    (1, 1, 1),
    (10, 40, 40),
    (1, 300, 700),
    (700, 300, 1),
    (1, 9000, 1),
    (3, 1030, 290),
    (130, 1, 270),
    (16, 128, 1000),
    (1000, 32, 2),
    (32, 2050, 31),
    (401, 270, 67),
    (70, 1024, 200),
    (45, 33, 1100),
    (30, 530, 600),
    (130, 530, 450),
]
FLAGS = list(itertools.product([False, True], repeat=2))


def operands(rng, dtype, m, k, n, transpose_a, transpose_b):
    a = normal(rng, dtype, *((k, m) if transpose_a else (m, k)))
    return a, normal(rng, dtype, *((n, k) if transpose_b else (k, n))), transpose_a, transpose_b


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_matmul(sizes, dtype, rng):
    for flags in FLAGS:
        check(kernels.matmul, *operands(rng, dtype, *sizes, *flags), ulps=200)


def test_random_small_sizes_and_layouts(dtype, rng):
    for _ in range(150):
        a, b, *flags = operands(rng, dtype, *rng.integers(1, rng.choice([8, 80], 3)), *FLAGS[rng.integers(4)])
        check(kernels.matmul, scattered(rng, a), scattered(rng, b), *flags)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_adding_in_place_gives_the_bits_of_a_separate_addition(sizes, dtype, rng):
    before = normal(rng, dtype, sizes[0], sizes[2])
    for flags in FLAGS:
        args = operands(rng, dtype, *sizes, *flags)
        for _ in configurations():
            out = before.copy()
            kernels.matmul_add(out, *args)
            np.testing.assert_array_equal(out, before + kernels.matmul(*args))


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_linear(sizes, dtype, rng):
    x, weight, *_ = operands(rng, dtype, *sizes, False, True)
    check(kernels.linear, x, weight, normal(rng, dtype, len(weight)), ulps=200)
    check(kernels.linear, x[0], weight, None, ulps=200)


@pytest.mark.parametrize(
    "shapes",
    [
        [(16, 36, 128), (16, 128, 1)],
        [(16, 36, 1), (16, 1, 128)],
        [(2, 1, 5, 7), (3, 7, 4)],
        [(4, 3, 5, 7), (7, 19)],
        [(5, 1, 7), (7, 3)],
        [(5, 7), (2, 3, 7, 4)],
        [(2, 400, 70), (2, 70, 90)],
    ],
    ids=str,
)
def test_batches(shapes, dtype, rng):
    a, b = (normal(rng, dtype, *shape) for shape in shapes)
    out = np.ones_like(a @ b)
    check(kernels.matmul, a, b, False, False)
    check(kernels.matmul, scattered(rng, a), scattered(rng, b), False, False)
    check_in_place(kernels.matmul_add, [0], out, a, b, False, False)
    check_in_place(kernels.matmul_add, [0], scattered(rng, out), a, b, False, False)


def test_broadcast_operands(dtype, rng):
    column = normal(rng, dtype, 50, 1)
    check(kernels.matmul, np.broadcast_to(column, (50, 70)), np.broadcast_to(column, (50, 70)), True, False)


def test_output_may_be_an_operand(dtype, rng):
    x = normal(rng, dtype, 70, 70)
    check_in_place(kernels.matmul_add, [0], x, x, x, False, True)


@pytest.mark.parametrize("sizes", [(7, 9, 21), (40, 50, 1), (100, 40, 3)], ids=str)
def test_zero_times_infinity_is_nan_and_stays_in_place(sizes, dtype, rng):
    for flags in FLAGS:
        a, b, *_ = operands(rng, dtype, *sizes, *flags)
        check(kernels.matmul, spiked(rng, a), np.maximum(b, 0), *flags)
        check(kernels.matmul, np.maximum(a, 0), spiked(rng, b), *flags)


def test_empty_products():
    assert kernels.matmul(np.ones((2, 0)), np.ones((0, 1)), False, False).tolist() == [[0], [0]]
    assert kernels.linear(np.ones((0, 3)), np.ones((2, 3)), np.ones(2)).shape == (0, 2)


@pytest.mark.parametrize("shape", [(5,), (9000,), (700, 300), (3, 4, 5), (2000, 3)], ids=str)
def test_matvec(shape, dtype, rng):
    a, vector = normal(rng, dtype, *shape), normal(rng, dtype, shape[-1])
    check(kernels.matvec, a, vector, ulps=200)
    check(kernels.matvec, scattered(rng, a), scattered(rng, vector), ulps=200)


def test_a_tall_matrix_with_short_rows_is_not_read_past_its_end(dtype, rng):
    points = scattered(rng, normal(rng, dtype, 1025, 3))
    check(kernels.matmul, points, points, True, False, ulps=200)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_products_round_exact_sums_once(narrow, rng):
    def laid_out(x):
        return x.astype(narrow) if rng.random() < 0.6 else scattered(rng, x.astype(narrow))

    small = [tuple(rng.integers(1, rng.choice([8, 80], 3))) for _ in range(30)]
    for m, k, n in SIZES + small:
        batch = (2,) if m < 50 and rng.random() < 0.3 else ()
        a, b, bias = (rng.integers(-9, 10, shape) / 8 for shape in [(*batch, m, k), (k, n), n])
        flip_a, flip_b = FLAGS[rng.integers(4)]
        args = laid_out(a.mT.copy() if flip_a else a), laid_out(b.T.copy() if flip_b else b), flip_a, flip_b
        x, weight, product = laid_out(a), laid_out(b.T.copy()), a @ b
        for configuration in configurations():
            total = np.ones(product.shape, narrow)
            native(kernels.matmul_add)(total, *args)
            results = native(kernels.matmul)(*args), total, native(kernels.linear)(x, weight, bias.astype(narrow))
            for actual, wanted in zip(results, (product, product + 1, product + bias)):
                assert actual.dtype == narrow and (actual == wanted.astype(narrow)).all(), (m, k, n, configuration)
