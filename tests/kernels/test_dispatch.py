"""Kernel objects, and what happens to arguments that native code does not serve."""

import warnings

import numpy as np
import pytest

from pullback import _kernels as kernels
from pullback._kernels import Kernel
from pullback._kernels.dispatch import contains_nan

from .checks import DeclinedError, as_tuple, assert_close, configurations, native, normal, scattered


def valid_calls(dtype):
    """Arguments that suit each kernel but the pointwise ones, which a few stand for."""

    def x(*shape):
        return np.linspace(0.5, 2, int(np.prod(shape))).astype(dtype).reshape(shape)

    geometry, window, heads = ((1, 2), (1, 0), (1, 1), 2), ((2, 2), (2, 2), (0, 1)), (2, 2, 3, 4)
    return {
        "addcmul": (x(2, 3), x(3), x(2, 1), 0.5),
        "pow": (x(2, 3), 2),
        "where": (x(3) > 1, x(2, 3), 0.0),
        "empty": ((0, 3), dtype),
        "full": ((2, 3), 1.5, dtype),
        "copy": (x(2, 3),),
        "cast": (x(2, 3), dtype),
        "assign": (x(2, 3), x(3)),
        "concatenate": (1, x(2, 3), x(2, 1)),
        **dict.fromkeys(["sum", "amax", "amin"], (x(2, 3, 4), (0, 2), False)),
        **dict.fromkeys(["softmax", "log_softmax"], (x(2, 3), 1)),
        **dict.fromkeys(["softmax_backward", "log_softmax_backward"], (x(2, 3), x(2, 3), 0)),
        "matmul": (x(2, 3, 4), x(5, 4), False, True),
        "matmul_add": (x(3, 5), x(3, 4), x(4, 5), False, False),
        "matvec": (x(3, 4), x(4)),
        "linear": (x(3, 4), x(5, 4), x(5)),
        "conv": (x(2, 4, 5, 5), x(6, 2, 3, 3), *geometry),
        "conv_input_grad": (x(2, 6, 5, 2), x(6, 2, 3, 3), (2, 4, 5, 5), *geometry),
        "conv_weight_grad": (x(2, 6, 5, 2), x(2, 4, 5, 5), (6, 2, 3, 3), *geometry),
        "max_pool": (x(2, 3, 4, 4), *window, (1, 1), (2, 3)),
        "max_pool_backward": (x(2, 3, 2), np.ones((2, 3, 2), np.int64), (2, 3, 4)),
        "sum_pool": (x(2, 3, 4, 4), *window, (2, 3)),
        "sum_pool_backward": (x(2, 3, 2, 3), (2, 3, 4, 4), *window),
        "batch_norm": (x(2, 3, 4), x(3), x(3), 0.1),
        "batch_norm_backward": (x(2, 3, 4), x(2, 3, 4), x(3), x(3), x(3), 0.1),
        "layer_norm": (x(2, 3), x(3), x(3), 0.1),
        "layer_norm_backward": (x(2, 3), x(2, 3), x(3), x(2, 1), x(2, 1), 0.1),
        "take_rows": (x(2, 4, 3), 1, np.array([1, -1]), np.array([[0], [2]])),
        "put_rows": (x(4, 3), x(2, 3), 0, np.array([1, 1])),
        "add_rows": (x(4, 3), x(2, 3), 0, np.array([1, 1])),
        "last_writes": ((4,), np.array([1, -3, 2])),
        "cumsum": (x(2, 3), 1, True),
        "cumprod": (x(2, 3), 0, False),
        "adam": (x(5), x(5), x(5), x(5), x(5), 1, 0.1, 0.9, 0.99, 1e-3, 0.1, False, False),
        "sgd": (x(5), x(5), x(5), False, 0.1, 0.9, 0.0, 0.1, True, False),
        "lstm_cell": (x(2, 12), x(2, 3)),
        "lstm_cell_double_backward": (x(2, 12), x(2, 3), x(2, 3), x(2, 3), x(2, 12), x(2, 3)),
        "lstm_cell_backward": (x(2, 3), x(2, 3), x(2, 12), x(2, 3)),
        "attention": (x(*heads), x(*heads), x(*heads), x(3, 3), 0.5, True),
        "attention_backward": (*[x(*heads) for _ in range(4)], x(3, 3), x(2, 2, 3) + 4, 0.5, False),
    }


every_kernel = pytest.mark.parametrize("name", valid_calls(np.dtype(np.float32)))


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def outcome(name, args):
    """The arrays that a kernel returns, or else those that it may have changed."""
    result = getattr(kernels, name)(*args)
    return [arg for arg in args if isinstance(arg, np.ndarray)] if result is None else as_tuple(result)


@every_kernel
@pytest.mark.parametrize("variant", ["float16", "unaligned", "byte-swapped"])
def test_unusual_arrays_give_the_same_results(name, variant):
    args = valid_calls(np.dtype(np.float16 if variant == "float16" else np.float32))[name]
    change = {"unaligned": unaligned, "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder())}.get(variant, np.copy)
    results = outcome(name, [change(arg) if isinstance(arg, np.ndarray) else arg for arg in args])
    exact = outcome(name, valid_calls(np.dtype(np.float64))[name])
    for position, (actual, expected) in enumerate(zip(results, exact, strict=True)):
        is_statistic = position > 0 and name in ("attention", "batch_norm", "layer_norm")
        assert actual.dtype.kind != "f" or actual.itemsize == (2 if variant == "float16" and not is_statistic else 4)
        assert_close(actual.astype(results[0].dtype) if is_statistic else actual, expected, 32)


def spoiled(arg):
    """Things to pass in place of `arg`."""
    yield from (None, "text", -1, 0, 7, 2**70, float("nan"), (), np.ones((), np.float32))
    if isinstance(arg, np.ndarray):
        yield from (arg.T, arg[None], arg[0, ...], arg.astype(np.float64), arg.astype(np.int8), arg * 1000)
        yield np.broadcast_to(arg.flat[0], arg.shape)
        for axis in range(arg.ndim):
            yield from (arg.take(indices, axis) for indices in (np.arange(0), [0], [0] * 9))
    if isinstance(arg, tuple):
        yield from (arg[1:], arg * 2, arg * 40)
        for position in range(len(arg)):
            yield from ((*arg[:position], value, *arg[position + 1 :]) for value in (-1, 0, 1, 9, 2**62, -(2**63)))


@every_kernel
def test_native_code_declines_a_wrong_number_of_arguments(name):
    kernel, args = native(getattr(kernels, name)), valid_calls(np.dtype(np.float32))[name]
    kernel(*args)
    for count in (*range(len(args) - 1), len(args) + 1):
        with pytest.raises(DeclinedError):
            kernel(*(*args, None)[:count])


@every_kernel
def test_native_code_accepts_only_what_the_reference_accepts(name):
    kernel = getattr(kernels, name)
    for position, arg in enumerate(valid_calls(np.dtype(np.float32))[name]):
        for replacement in spoiled(arg):
            args = list(valid_calls(np.dtype(np.float32))[name])
            args[position] = replacement
            try:
                result = native(kernel)(*args)
            except (DeclinedError, TypeError, ValueError, kernels.OutOfMemoryError):
                continue
            if result is not None and not isinstance(arg, bool | float):
                expected = Kernel("plain", kernel.reference)(*args)
                assert [x.shape for x in as_tuple(result)] == [x.shape for x in as_tuple(expected)], args


def test_references_run_quietly_and_leave_numpy_as_it_was():
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        assert Kernel("log", lambda xp, x: xp.log(x))(np.zeros(1)) == -np.inf
        assert np.geterr()["divide"] == "raise"


def test_results_are_arrays_in_new_memory():
    x = np.arange(6.0)
    for result in Kernel("several", lambda xp, x: (x, x[::2], x.sum(), 1.5))(x):
        assert type(result) is np.ndarray
        assert result.flags.owndata
        assert not np.shares_memory(result, x)


def test_widening_computes_in_float32():
    x = np.array([300], np.float16)
    assert Kernel("ratio", lambda xp, x: x * x / x)(x) == np.inf
    np.testing.assert_array_equal(Kernel("ratio", lambda xp, x: x * x / x, widen=True)(x), x, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (19,), (3, 5, 4), (300, 301)], ids=str)
def test_contains_nan(shape, dtype, rng):
    for _ in configurations():
        x = scattered(rng, normal(rng, dtype, *shape))
        x.flat[0] = np.inf
        assert not contains_nan(x)
        x.flat[rng.integers(x.size)] = np.nan
        assert contains_nan(x)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_an_imaginary_part_that_is_not_finite(dtype):
    z = np.ones((4, 6), dtype)
    z[1, 2], z[3, 3] = complex(0, np.inf), complex(0, np.nan)
    assert [contains_nan(part) for part in (z, z[:, ::2], z[:0])] == [True, False, False]
    assert [contains_nan(part, True) for part in (z[:, ::2], z[::2])] == [True, False]


def test_arrays_that_cannot_hold_nan():
    assert not any(contains_nan(x) for x in (np.ones(3, np.int64), np.ones(3, np.int8), np.empty((0, 3))))


def test_settings_are_checked():
    with pytest.raises(ValueError, match="mmx"):
        kernels.use_instruction_set("mmx")
    with pytest.raises(RuntimeError, match="positive"):
        kernels.set_num_threads(0)
