"""Native kernels plan before they run, so they can write to `out`, and a plan can run on other addresses."""

import functools
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pullback as torch
from pullback import _kernels as kernels
from pullback._core import dtypes
from pullback._kernels import Kernel, pointwise_table, twister
from pullback._kernels.dispatch import Plan, Routine
from pullback._kernels.recording import Recorder
from pullback.nn import functional as F

from .checks import FOR_BITS, as_tuple, native, scattered
from .test_dispatch import valid_calls


def is_array(arg):
    return isinstance(arg, np.ndarray)


class FirstLaunches(Recorder, dict):
    """The arguments with which each kernel was first launched."""

    def run(self, launch):
        self.setdefault(launch.kernel.name, launch.args)
        return launch.run()


LAYERS = """class_margins class_margins_backward col2im ctc_loss ctc_loss_backward embedding_bag embedding_bag_backward
fft_c2c fft_c2r fft_r2c gamma_slope grid_sample grid_sample_backward group_norm group_norm_backward im2col
max_pool_values nll nll_backward pad rearrange resample to_channels_last total_loss total_loss_backward
uneven_max_pool"""


def calls_of_layers(dtype):
    with torch.device("cpu"), FirstLaunches() as launches:
        x = torch.tensor(np.linspace(0.1, 0.9, 120, dtype=dtype).reshape(2, 2, 5, 6), requires_grad=True)
        rows, labels = x[0, 0].clone(), torch.tensor([1, 0, 2, 1, 3])
        results = [
            F.multi_margin_loss(rows, labels),
            F.nll_loss(rows, labels, rows[0].detach()),
            F.huber_loss(x, x.detach() / 2),
            F.ctc_loss(rows[:, None].log_softmax(2), labels[None, :1], [5], [1]),
            F.embedding_bag(labels, rows, torch.tensor([0, 2])),
            F.unfold(x, 2),
            F.grid_sample(x, x[..., :2].clone(), align_corners=False),
            F.group_norm(x, 1, x[0, :, 0, 0].clone()),
            F.max_pool2d(x.detach(), 2),
            F.adaptive_max_pool2d(x, 4),
            F.pad(x, (1, 2, 0, 1), "reflect"),
            F.pixel_unshuffle(x[:, :, :4].clone(), 2),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            x.contiguous(memory_format=torch.channels_last),
            torch.fft.irfft(torch.fft.fft(torch.fft.rfft(x))),
            torch.distributions.Gamma(x, 1.0).rsample(),
        ]
        sum(result.sum() for result in results).backward()
    return {name: launches[name] for name in LAYERS.split()}


@functools.cache
def calls(dtype):
    """Arguments that suit each native kernel."""
    x, state = np.linspace(0.1, 0.9, 6, dtype=dtype).reshape(2, 3), twister.seeded(7)
    pointwise = {
        name: tuple(x > 0.5 if position == op.mask_position else x / (1 + position) for position in range(op.arity))
        for name, op in pointwise_table.OPS.items()
    }
    pointwise |= {name: (x > 0.5,) * pointwise_table.OPS[name].arity for name in FOR_BITS}
    pointwise |= dict.fromkeys(["any", "all", "count"], (x > 0.5, (1,), False))
    pointwise["equal"] = x, x.copy()
    pointwise["to_copy"] = x, dtypes.from_numpy(dtype)
    draws = {
        "state": (7,),
        "uniform": (state, (5,), dtype, 0, 1, 0, 1),
        "fine_uniform": (state, (5,)),
        "normal": (state, (2, 17), dtype, 0, 1, twister.BLOCKS),
        "bernoulli": (state, (9,), dtype, 0.5, 2),
        "integers": (state, (5,), 3, 100, False),
        "slopes": (state, x - 0.5, 0.1, 0.3),
        "permutations": (state, (2, 5)),
        **dict.fromkeys(["log_gamma", "poisson"], (state, 9 * x.astype(np.float64))),
        "binomial": (state, np.full((2, 3), 9.0), x.astype(np.float64)),
    }
    square = np.array([[[4, 1], [1, 3]]] * 3, dtype)
    matrices = {
        **dict.fromkeys(["det", "slogdet", "cofactors", "qr"], (square,)),
        **dict.fromkeys(["inv", "cholesky"], (square, True)),
        "solve": (square, x, True),
        "solve_triangular": (square, x, True, False),
        "cholesky_backward": (square + 1, square),
        "lu_factor": (square, True, True),
        "pivot_order": (np.array([[2, 3], [1, 2]], np.int32), 3, True),
    }
    lines = {
        **dict.fromkeys(["sort", "median", "nanmedian", "mode", "max", "min", "argmax", "argmin"], (x, 1, False)),
        **dict.fromkeys(["topk", "kthvalue"], (x, 1, 2, True)),
        **dict.fromkeys(["cummax", "cummin", "logcumsumexp"], (x, 1)),
        **dict.fromkeys(["recurrence", "reverse_recurrence", "cross"], (x, x * x, 1)),
        **dict.fromkeys(["mean", "euclidean_norm", "nansum", "prod"], (x + 1, (1,), False)),
        **dict.fromkeys(["var", "std"], (x, (0,), True, 2.0)),
        "searchsorted": (x, x * x, True),
        "isin": (x, x[0].copy()),
        "cdist": (x, x * x, 2.0),
        "pdist": (x, 1.0),
        "cdist_backward": (square[0] + 1, x, x * x, square[0] + 2, 2.0),
        "pdist_backward": (np.ones(1, dtype), x, np.ones(1, dtype), 2.0),
    }
    places = np.array([1, 0, 1]), np.array([0, 1, 1])
    matrices |= {"sparse_product": (x[0], x, *places, 3), "sampled_product": (x, 2 * x, *places)}
    matrices |= {
        "extreme_terms": (x[0], x, np.array([0, 0, 2]), places[1], 3, True),
        "group_softmax": (x[0], places[0], 2, False),
        "group_softmax_backward": (x[1], x[0], places[0], 2, True),
        "sorted_keys": (places[0], 2),
        "numbered_entries": (np.stack(places), (2, 2)),
        "matching_ranges": (*places, 2),
        "expanded_ranges": (np.array([1, 0]), np.array([0, 2, 3]), np.array([2, 0, 1]), 3),
        "decompressed_indices": (np.array([0, 2, 3]), places[0], 0, 2, "sparse_csr_tensor"),
        "checked_indices": (np.stack(places), (2, 2), "sparse_coo_tensor"),
    }
    index = np.array([[2, 0], [1, 1]])
    selections = {
        "clone": (x,),
        "stack": (1, x, x / 2),
        "gather": (x, 1, index),
        **dict.fromkeys(SCATTERS, (x, x[:, :2] + 1, 1, index)),
        "run_lengths": (np.array([4, 4, 7]), 2),
        **dict.fromkeys(["true_places", "true_ranks"], (np.eye(2, 3, dtype=bool), 2)),
        "triangle_places": (3, 4, 1, True),
        "full_like": (x, 2, dtype),
        "triangle": (x, 0, 1, False),
        "steps": (5, 1, 0.5, dtype),
        "require_within": (x, 0, 1, None),
        "require_weights": (x,),
        "pick_classes": (x, np.full((2, 4), 0.4)),
    }
    return (
        pointwise
        | matrices
        | lines
        | selections
        | valid_calls(dtype)
        | calls_of_layers(dtype)
        | {f"twister_{name}": args for name, args in draws.items()}
    )


SCATTERS = ("scatter", "scatter_sum", "scatter_prod", "scatter_cumprod", "scatter_amax", "scatter_amin")
CALLS = calls(np.dtype(np.float32))
IN_PLACE = ("assign", "matmul_add", "put_rows", "add_rows", "adam", "sgd")  # these have no outputs
IN_PLACE += (*SCATTERS, "require_within", "require_weights")
every_layout = pytest.mark.parametrize("seed", [None, 0, 1, 2, 3], ids=lambda seed: f"layout {seed}")


def kernel_named(name):
    return native(Kernel(name, None))


def arguments(name, dtype, seed=None):
    """New arrays each time, in layouts that `seed` chooses. Those that the kernel changes stay contiguous."""
    args, rng = [arg.copy("K") if is_array(arg) else arg for arg in calls(dtype)[name]], np.random.default_rng(seed)
    changed = {"adam": (0, 2, 3, 4), "sgd": (0, 2), "put_rows": (0,), "add_rows": (0,)}.get(name, ())
    return tuple(
        scattered(rng, arg) if seed is not None and is_array(arg) and at not in changed and arg.dtype != "u1" else arg
        for at, arg in enumerate(args)
    )


def results_of(name, args):
    result = kernel_named(name)(*args)
    return () if result is None else as_tuple(result)


def blank(x):
    """An array with the strides of `x`, and every bit set."""
    return np.ndarray(x.shape, x.dtype, np.full(x.nbytes, 255, np.uint8), strides=x.strides)


def bits(*values):
    return [value.tobytes() for value in values if is_array(value)]


def test_every_binding_has_a_call():
    sources = (Path(__file__).parents[2] / "csrc" / "binding").glob("*.cpp")
    bound = {name for path in sources for name in re.findall(r"^BIND\w*\((\w+)", path.read_text(), re.MULTILINE)}
    bound -= {"require_answer", "require_finite"}  # only plans hold these; see tests/replay
    assert bound | set(pointwise_table.OPS) == set(CALLS)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in IN_PLACE])
@every_layout
def test_out_gets_the_same_bits(name, seed, dtype):
    first, second = (arguments(name, dtype, seed) for _ in range(2))
    expected = results_of(name, first)
    outputs = tuple(map(blank, expected))
    # A kernel that declined `out` would be run again without it, and its results copied.
    with mock.patch.object(np, "copyto", side_effect=AssertionError("the native code declined `out`")):
        kernel_named(name).into(outputs if len(outputs) > 1 else outputs[0], *second)
    assert bits(*outputs, *second) == bits(*expected, *first)


@pytest.mark.parametrize("name", CALLS)
@every_layout
def test_a_kept_plan_runs_on_other_addresses(name, seed, dtype):
    first, second, planned = (arguments(name, dtype, seed) for _ in range(3))
    for arg in filter(is_array, planned):
        arg[...] = 99  # no valid index, probability or state, so planning must not look
    untouched = bits(*planned)
    expected = results_of(name, first)
    outputs = tuple(map(blank, expected))
    routine, arrays = Routine(kernel_named(name), planned, None, outputs), [*filter(is_array, second), *outputs]
    assert routine.is_native
    places = [(2 + position, 0) for position in range(len(arrays))]
    assert Plan([(routine, places)], 0, np.zeros(1), [], [], 1)(*arrays) == []
    assert bits(*outputs, *second) == bits(*expected, *first)
    assert bits(*planned) == untouched


def test_an_out_that_was_not_planned_is_filled_by_a_copy():
    x = np.linspace(0, 1, 9, dtype=np.float32).reshape(3, 3)
    expected, strided = kernels.matmul(x, x, False, False), np.zeros((3, 6), np.float32)[:, ::2]
    for out in (np.zeros((3, 3), np.float32).T, strided, np.zeros((3, 3)), np.zeros((2, 3, 3), np.float32), x):
        kernels.matmul.into(out, x, x, False, False)
        np.testing.assert_array_equal(out, np.broadcast_to(expected, out.shape))


def test_several_outs_must_be_as_many_writable_and_apart():
    gates, c = CALLS["lstm_cell"]
    h, c_new = kernels.lstm_cell(gates, c)
    room = np.zeros((3, 3), np.float32)
    with mock.patch.object(np, "copyto", wraps=np.copyto) as copyto:
        kernels.lstm_cell.into((room[:2], room[1:]), gates, c)
    assert copyto.call_count == 2
    np.testing.assert_array_equal(room, np.concatenate([h[:1], c_new]))
    with pytest.raises(ValueError, match="longer"):
        kernels.lstm_cell.into((blank(h),), gates, c)
    with pytest.raises(ValueError, match="read-only"):
        kernels.lstm_cell.into((blank(h), np.broadcast_to(c_new, c.shape)), gates, c)


def test_more_arguments_than_the_planner_has_room_for_on_the_stack():
    parts = [np.full(2, part) for part in range(300)]
    np.testing.assert_array_equal(native(kernels.concatenate)(0, *parts), np.repeat(np.arange(300), 2))
