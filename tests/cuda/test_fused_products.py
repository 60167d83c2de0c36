"""The GPU's kernels that call cuBLAS: products, convolution and attention."""

import itertools

import numpy as np
import pytest
from fused_checks import assert_close, both_widths, check, declines, on_gpu, on_host, run_fused
from kernels.checks import normal, scattered

from pullback._kernels.cuda.fused import attention, convolution, products, windows


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.setattr(products, "copy_into", lambda *args: pytest.fail("an operand was copied"))


@both_widths
@pytest.mark.parametrize(
    "batches",
    [[(), ()], [(3,), ()], [(), (3,)], [(2, 3), (2, 3)], [(5, 1), (6,)], [(2, 1, 3), (2, 3)], [(0,), ()]],
    ids=str,
)
def test_matmul(batches, dtype, rng):
    for m, k, n in [(4, 5, 3), (1, 5, 3), (4, 1, 3), (4, 5, 1), (1, 1, 1), (2, 0, 3), (0, 2, 3)]:
        for flips in itertools.product([False, True], repeat=2):
            a = normal(rng, dtype, *batches[0], *((k, m) if flips[0] else (m, k)))
            b = normal(rng, dtype, *batches[1], *((n, k) if flips[1] else (k, n)))
            check("matmul", a, b, *flips)
            check("matmul", scattered(rng, a), scattered(rng, b), *flips)


def test_expanded_operands(rng):
    a, b = normal(rng, np.float32, 3, 4, 4), normal(rng, np.float32, 3, 4, 4)
    for key in itertools.product([slice(None), slice(1)], repeat=3):
        check("matmul", np.broadcast_to(a[key], a.shape), b, False, False)
        check("matmul", a, np.broadcast_to(b[key], b.shape), True, False)


def test_transposes_gaps_and_few_heads_need_no_copy(no_copies, rng):
    x, packed = normal(rng, np.float32, 9, 9), normal(rng, np.float32, 6, 7, 3, 2, 4)
    check("matmul", x[1:6, 2:], x[:4, :7].T, False, False)
    check("matmul", x[::2], x[:5, 1:], True, False)
    check("linear", packed[:, :, 0], x[:5, :4], x[0, :5])
    check("attention", *packed.transpose(2, 0, 3, 1, 4), None, 0.5, False)


def test_matmul_add_has_the_bits_of_two_steps(rng):
    a, b, total = (normal(rng, np.float32, 7, 7) for _ in range(3))
    out = on_gpu(scattered(rng, total))
    run_fused("matmul_add", out, on_gpu(a), on_gpu(b), True, False)
    assert_close(on_host(out), total + on_host(run_fused("matmul", on_gpu(a), on_gpu(b), True, False)), 0)


@both_widths
@pytest.mark.parametrize("leading", [(), (0,), (1,), (6,), (2, 1), (5, 6, 2)], ids=str)
def test_linear(leading, dtype, rng):
    x, weight, bias = normal(rng, dtype, *leading, 4), normal(rng, dtype, 3, 4), normal(rng, dtype, 3)
    check("linear", x, weight, None)
    for _ in range(4):
        check("linear", scattered(rng, x), scattered(rng, weight), scattered(rng, bias))


def test_misshapen_products_are_left_to_the_references():
    x, images = np.ones((2, 3)), np.ones((1, 2, 3, 3))
    assert declines("matmul", x, x, False, False)
    assert declines("matmul", x, x.astype(np.float32), False, True)
    assert declines("matmul_add", x, x, x, False, True)
    assert declines("linear", x, x, x[0])
    assert declines("conv", images, np.ones((1, 2, 4, 4)), (1, 1), (0, 0), (1, 1), 1)
    assert declines("conv_input_grad", images, images, (1, 2, 3, 3), (1, 1), (0, 0), (1, 1), 1)
    assert declines("attention", images, images, images, x, 1.0, False)


# The input's shape, the weight's, then the stride, padding, dilation and groups.
CONVOLUTIONS = [
    ((3, 2, 11), (4, 2, 3), (2,), (1,), (1,), 1),
    ((2, 4, 9, 8), (6, 2, 3, 2), (2, 3), (1, 2), (2, 1), 2),
    ((2, 2, 13, 12), (3, 2, 4, 3), (4, 6), (5, 3), (3, 4), 1),
    ((3, 3, 4, 4), (5, 3, 4, 4), (1, 1), (0, 0), (1, 1), 1),
    ((2, 2, 4, 5, 6), (3, 2, 2, 3, 2), (1, 2, 3), (1, 0, 1), (2, 1, 1), 1),
    ((2, 3, 3, 3), (4, 3, 1, 1), (1, 1), (0, 0), (1, 1), 1),
    # Images large enough for a product each:
    ((2, 2, 25, 24), (3, 2, 4, 4), (2, 2), (1, 1), (1, 1), 1),
    ((65, 1, 130), (2, 1, 3), (1,), (0,), (1,), 1),
    ((5, 6, 12, 12), (6, 1, 3, 3), (1, 1), (1, 1), (1, 1), 6),
    ((2, 4, 12, 12), (6, 2, 1, 1), (1, 1), (0, 0), (1, 1), 2),
]


def check_convolution(rng, dtype, shape, weight_shape, *geometry):
    x, w = (scattered(rng, normal(rng, dtype, *each)) for each in (shape, weight_shape))
    g = scattered(rng, normal(rng, dtype, *check("conv", x, w, *geometry).shape))
    check("conv_input_grad", g, w, shape, *geometry)
    check("conv_weight_grad", g, x, weight_shape, *geometry, ulps=64)


@both_widths
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolution(case, dtype, rng):
    check_convolution(rng, dtype, *case)


@pytest.mark.parametrize("workspace", [400, 12_000])
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolution_in_pieces(case, workspace, monkeypatch, rng):
    monkeypatch.setattr(convolution, "WORKSPACE_BYTES", workspace)
    check_convolution(rng, np.float32, *case)


def test_threads_that_serve_several_planes(monkeypatch, rng):
    monkeypatch.setattr(windows, "BUSY_BLOCKS", 0)
    check_convolution(rng, np.float32, (7, 3, 5, 6), (2, 3, 3, 3), (1, 2), (1, 1), (1, 1), 1)


def check_attention(rng, dtype, batch, heads, queries, keys, bias_shape, causal):
    q, k, v = (normal(rng, dtype, batch, heads, *each) for each in [(queries, 5), (keys, 5), (keys, 3)])
    bias = None
    if bias_shape is not None:
        bias = np.where(rng.random(bias_shape) < 0.3, -np.inf, rng.standard_normal(bias_shape)).astype(dtype)
    q, k, v = (scattered(rng, x) for x in (q, k, v))
    out, logsumexp = check("attention", q, k, v, bias, 0.4, causal)
    g = scattered(rng, normal(rng, dtype, *out.shape))
    check("attention_backward", g, q, k, v, bias, out, scattered(rng, logsumexp), 0.4, causal, ulps=32)


@both_widths
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "case",
    [(1, 1, 1, 1, None), (2, 3, 4, 6, (4, 6)), (5, 6, 7, 3, (5, 1, 1, 3)), (1, 2, 3, 300, None), (2, 2, 9, 4, (9, 1))],
    ids=str,
)
def test_attention(case, causal, dtype, rng):
    check_attention(rng, dtype, *case, causal)


@pytest.mark.parametrize("heads_at_once", [0, 2, 7])
def test_attention_in_pieces(heads_at_once, monkeypatch, rng):
    monkeypatch.setattr(attention, "WORKSPACE_BYTES", heads_at_once * 4 * 6 * 4)
    check_attention(rng, np.float32, 3, 3, 4, 6, (3, 1, 4, 6), True)
