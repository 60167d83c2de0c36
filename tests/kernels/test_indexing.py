"""Native gathers, scatters, masks and range checks against their references, in any layout and on any threads."""

import itertools

import numpy as np
import pytest

import pullback as torch
from pullback import _kernels as kernels
from pullback._kernels import categories, indexing

from .checks import DeclinedError, native, scattered

# The table, the index and the axis. The last two are large enough for threads.
PICKS = [
    ((5,), (9,), 0),
    ((4, 6, 3), (3, 8, 2), 1),
    ((3, 2), (3, 1), 1),
    ((90, 200), (90, 300), 1),
    ((40, 300), (90, 300), 0),
]


def values(rng, dtype, *shape):
    return (rng.standard_normal(shape) * 3).astype(dtype)


def each_thread_count():
    for threads in (1, 3):
        kernels.set_num_threads(threads)
        yield threads


@pytest.mark.parametrize(("shape", "picks", "axis"), PICKS)
@pytest.mark.parametrize("kind", ["bool", "float16", "float32", "int64"])
def test_gather(shape, picks, axis, kind, rng):
    table, index = values(rng, kind, *shape), rng.integers(-shape[axis], shape[axis], picks)
    covered = table[tuple(slice(None if dim == axis else length) for dim, length in enumerate(picks))]
    expected = np.take_along_axis(covered, index, axis)
    np.testing.assert_array_equal(indexing.gather.run_reference(table, axis, index), expected, strict=True)
    for _ in each_thread_count():
        for operands in (table, index), (scattered(rng, table), scattered(rng, index)):
            np.testing.assert_array_equal(
                native(indexing.gather)(operands[0], axis, operands[1]), expected, strict=True
            )


@pytest.mark.parametrize(("shape", "picks", "axis"), PICKS)
@pytest.mark.parametrize("name", ["scatter", "scatter_sum", "scatter_prod", "scatter_amax", "scatter_amin"])
@pytest.mark.parametrize("kind", ["float32", "int32"])
def test_scatters_combine_repeats_in_order(shape, picks, axis, name, kind, rng):
    kernel, index = getattr(indexing, name), rng.integers(-shape[axis], shape[axis], picks)
    table, items = values(rng, kind, *shape), values(rng, kind, *picks)
    if kind == "float32":
        table.flat[0] = items.flat[1] = np.nan
    for source in items, items[(*[0] * items.ndim, ...)]:
        kernel.run_reference(expected := table.copy(), source, axis, index)
        for _ in each_thread_count():
            native(kernel)(found := scattered(rng, table), scattered(rng, source), axis, scattered(rng, index))
            np.testing.assert_array_equal(found, expected)


def test_an_index_expanded_over_long_rows_moves_whole_rows(rng):
    table, rows = values(rng, "float32", 50, 64), rng.integers(0, 50, 400)
    index, items = np.broadcast_to(rows[:, None], (400, 64)), values(rng, "float32", 400, 64)
    with pytest.raises(DeclinedError):
        native(indexing.gather)(table, 0, index)
    np.testing.assert_array_equal(indexing.gather(table, 0, index), table[rows])
    np.add.at(expected := table.copy(), rows, items)
    indexing.scatter_sum(table, items, 0, index)
    np.testing.assert_array_equal(table, expected)


@pytest.mark.parametrize("bad", [3, -4, 2**62, -(2**63)])
def test_a_bad_index_reaches_no_memory(bad):
    table, index = np.zeros((2, 3)), np.array([[0], [bad]])
    for call in lambda: indexing.gather(table, 1, index), lambda: indexing.scatter(table, np.ones(()), 1, index):
        with pytest.raises(IndexError, match="out of bounds"):
            call()
    assert not table[1].any()


@pytest.mark.parametrize("shape", [(1,), (2500,), (3, 1), (4, 3, 21), (2, 1030)])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 1])
def test_the_places_and_ranks_of_a_mask(shape, share, rng):
    mask = scattered(rng, rng.random(shape) < share)
    count = int(mask.sum())
    np.testing.assert_array_equal(native(indexing.true_places)(mask, count), np.argwhere(mask), strict=True)
    np.testing.assert_array_equal(native(indexing.true_ranks)(mask, count), mask.cumsum().reshape(shape) - 1)
    if count:
        for kernel in indexing.true_places, indexing.true_ranks:
            with pytest.raises(DeclinedError):
                native(kernel)(mask, count - 1)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5, 3), (3, 7), (3, 90, 200)])
@pytest.mark.parametrize("offset", [-(2**60), -2, 0, 1, 6, 2**60])
def test_triangles(shape, offset, rng):
    x, near = scattered(rng, values(rng, "float32", *shape)), np.clip(offset, -999, 999)
    for _ in each_thread_count():
        for is_upper, expected in enumerate([np.tril(x, near), np.triu(x, near)]):
            np.testing.assert_array_equal(native(indexing.triangle)(x, 0, offset, bool(is_upper)), expected)
            np.testing.assert_array_equal(indexing.triangle.run_reference(x, 0, offset, bool(is_upper)), expected)
    assert indexing.triangle(x, np.full((), 7, "float32"), -999, False).min() == 7


@pytest.mark.parametrize(
    ("kind", "low", "high", "bad"),
    [
        *[("int64", -3, 5, bad) for bad in (-4, 6, 2**63 - 1, -(2**63))],
        *[(kind, 0, 1, bad) for kind in ("float32", "float64") for bad in (-1e-30, 1.001, np.nan)],
        ("bool", 1, 1, False),
    ],
)
def test_a_range_check_finds_one_bad_element_anywhere(kind, low, high, bad, rng):
    good = rng.choice([low, high], (2, 19)).astype(kind)
    native(kernels.require_within)(scattered(rng, good), low, high, None)
    for place in range(good.size):
        (x := good.copy()).flat[place] = bad
        for operand in x, scattered(rng, x):
            with pytest.raises(KeyError):
                kernels.require_within(operand, low, high, KeyError)


@pytest.mark.parametrize("classes", [1, 2, 7, 64])
def test_a_class_is_found_by_the_running_sum(classes, dtype, rng):
    weights, fractions = (
        (rng.random((5, classes)) * (rng.random((5, classes)) < 0.7)).astype(dtype),
        rng.random((5, 40)),
    )
    weights[:, classes // 2], fractions[:, 0] = 1, 0
    bounds = weights.astype(np.float64).cumsum(1)
    expected = [np.searchsorted(row, each * row[-1], "right") for row, each in zip(bounds, fractions)]
    for pick in native(categories.pick_classes), categories.pick_classes.run_reference:
        np.testing.assert_array_equal(pick(weights, fractions), expected)


@pytest.mark.parametrize(("shape", "picks", "axis"), PICKS)
def test_each_factor_finds_the_product_of_those_before_it(shape, picks, axis, rng):
    table, items, index = rng.integers(-2, 4, shape), rng.integers(-2, 4, picks), rng.integers(0, shape[axis], picks)
    indexing.scatter_cumprod.run_reference(*(expected := (table.copy(), items.copy())), axis, index)
    for _ in each_thread_count():
        native(indexing.scatter_cumprod)(*(found := (scattered(rng, table), scattered(rng, items))), axis, index)
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("size", [(0, 3), (1, 1), (4, 7), (7, 4)])
@pytest.mark.parametrize("offset", [-9, -1, 0, 2, 9])
def test_the_places_of_a_triangle(size, offset):
    for is_upper, places in (False, np.tril_indices), (True, np.triu_indices):
        expected, args = np.stack(places(size[0], offset, size[1])), (*size, offset, is_upper)
        for kernel in native(indexing.triangle_places), indexing.triangle_places.run_reference:
            np.testing.assert_array_equal(kernel(*args), expected, strict=True)
        assert indexing.triangle_places.spec.results(*args).shape == expected.shape


@pytest.mark.parametrize("kind", ["float16", "int64"])
def test_rows_of_other_dtypes_are_added_natively_and_rounded_once(kind):
    table, terms = np.full((3, 2), 2048, kind), np.ones((6, 2), kind)
    native(kernels.add_rows)(table, terms, 0, np.array([0, 0, 0, 0, -1, 2]))
    assert table.tolist() == [[2052] * 2, [2048] * 2, [2050] * 2]


@pytest.mark.parametrize("kind", ["float32", "int64"])
@pytest.mark.parametrize("length", [1, 2, 5, 19])
def test_rows_are_copied_backwards(kind, length, rng):
    x = values(rng, kind, 3, length)[:, ::-1]
    np.testing.assert_array_equal(native(kernels.copy)(x), x)


@pytest.mark.parametrize("spread", [1, 2, 1000])
def test_run_lengths(spread, rng):
    x = rng.integers(spread, size=500)
    runs = [(value, len(list(run))) for value, run in itertools.groupby(x)]
    for kernel in native(indexing.run_lengths), indexing.run_lengths:
        assert list(zip(*kernel(x, len(runs)))) == runs
    assert list(zip(*indexing.run_lengths(x.astype(np.int16), len(runs)))) == runs


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize("spread", [3, 255, None])
def test_unique_integers_by_counting_and_by_sorting(dtype, spread, rng):
    ends = np.iinfo(dtype)
    x = rng.integers(ends.min if spread is None else ends.max - spread, ends.max, (40, 50), dtype, endpoint=True)
    for found, expected in zip(torch.tensor(x).unique(return_counts=True), np.unique(x, return_counts=True)):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
