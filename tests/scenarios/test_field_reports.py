"""Gradient faults that people have reported against autograd libraries.

Every expected value is a closed form or a finite difference of a NumPy function.
None was recorded from a library, and PyTorch itself fails many of these tests.

Rules the tests assume:
  * overwriting a tensor saved for backward leaves the gradient of the forward pass
    that actually ran, however the write is made;
  * if that tensor is a leaf that requires grad, RuntimeError is raised instead;
  * autograd errors name the user's source lines;
  * a value that does not reach the loss does not put NaN into the gradient.
"""

import contextlib
import gc
import inspect
import os
import re
import sys
import threading
import weakref

import numpy as np
import pytest

import pullback as torch
from pullback.utils.checkpoint import checkpoint

F = torch.nn.functional
grad = torch.autograd.grad


def const(values):
    return torch.tensor(np.array(values, dtype=np.float64))


def leaf(values):
    return const(values).requires_grad_()


def check(actual, expected, tol=1e-10):
    assert actual is not None, "no gradient was produced"
    actual, expected = actual.detach().numpy(), np.asarray(expected, dtype=np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol, equal_nan=False)


def numeric_grad(f, at, h=1e-4):
    """Central differences of a scalar NumPy function."""
    at = np.array(at, dtype=np.float64)
    out = np.zeros_like(at)
    for i in np.ndindex(at.shape):
        step = np.zeros_like(at)
        step[i] = h
        out[i] = (f(at + step) - f(at - step)) / (2 * h)
    return out


def numeric_slope(f, at, direction, h=1e-4):
    """Central difference of a scalar NumPy function along one direction."""
    return (f(at + h * direction) - f(at - h * direction)) / (2 * h)


@contextlib.contextmanager
def must_refuse():
    """The block must raise RuntimeError. A missing feature is not a refusal."""
    with pytest.raises(RuntimeError) as caught:
        yield caught
    assert not isinstance(caught.value, NotImplementedError)


@contextlib.contextmanager
def may_refuse():
    """The block must pass its checks or raise RuntimeError; a wrong number fails."""
    try:
        yield
    except NotImplementedError:
        raise
    except RuntimeError:
        pass


# ---- Writes to saved tensors, views and shared memory ----


def test_saved_output_overwritten_through_data():
    """Aliasing: a write through .data corrupts an output that backward needs."""
    a = np.array([0.3, -0.8, 1.1])
    x = leaf(a)
    y = torch.tanh(x)
    loss = y.sum()
    y.data.fill_(5.0)
    loss.backward()
    check(y, [5.0, 5.0, 5.0])
    check(x.grad, 1 - np.tanh(a) ** 2)


@pytest.mark.host
def test_numpy_staging_buffer_refilled_between_batches():
    """Aliasing: refilling a from_numpy buffer makes every batch look like the last."""
    batches = np.array([[1.0, 2.0], [-3.0, 0.5], [4.0, -1.0]])
    w = leaf([0.5, -0.25])
    staging = np.empty(2)
    loss = 0.0
    for batch in batches:
        staging[:] = batch
        loss = loss + (w * torch.from_numpy(staging)).sum()
    loss.backward()
    check(w.grad, batches.sum(axis=0))


def test_column_assigned_from_a_product_of_itself():
    """In-place: assigning to a slice destroys the operand saved by the right-hand side."""
    a, s = np.array([[1.0, 2.0], [3.0, -4.0]]), np.array([0.5, 3.0])
    x, scale = leaf(a), leaf(s)
    h = x * 2
    h[:, 0] = h[:, 0] * scale
    h.sum().backward()
    check(scale.grad, 2 * a[:, 0])
    check(x.grad, np.stack([2 * s, [2.0, 2.0]], axis=1))


def test_optimizer_step_before_second_loss_is_refused():
    """Stale weights: one player steps before the other's loss is backpropagated."""
    maker, critic = leaf([0.5, -1.0]), leaf([2.0, 3.0])
    optimizer = torch.optim.SGD([critic], lr=0.1)
    score = (torch.tanh(maker) * critic).sum()
    score.backward(retain_graph=True)
    with must_refuse():
        optimizer.step()
        (-score).backward()


def test_leaf_overwritten_through_data_is_refused():
    """Stale weights: a saved leaf is changed through .data before backward."""
    w = leaf([1.5, -2.0])
    loss = (w**3).sum()
    with must_refuse():
        w.data.clamp_(-0.1, 0.1)
        loss.backward()


def test_stale_leaf_error_names_the_use_and_the_write():
    """Diagnostics: the in-place error does not say which lines are at fault."""
    w = leaf([1.0, 2.0])
    use_line = inspect.currentframe().f_lineno + 1
    loss = torch.sin(w).sum()
    with must_refuse() as caught:
        with torch.no_grad():
            write_line = inspect.currentframe().f_lineno + 1
            w.sub_(0.5)
        loss.backward()
    message = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    name = re.escape(os.path.basename(__file__))
    for line in (use_line, write_line):
        assert re.search(rf"{name}\D{{1,12}}{line}\b", message), message


def test_batch_norm_statistics_updated_after_an_eval_pass():
    """Hidden write: a training pass changes statistics that an eval pass saved."""
    rng = np.random.default_rng(1)
    c = rng.normal(size=(4, 2))
    norm = torch.nn.BatchNorm1d(2, eps=1e-5, momentum=0.5).double()
    x = leaf(rng.normal(size=(4, 2)))
    loss = (norm.eval()(x) * const(c)).sum()
    norm.train()(const(10 * rng.normal(size=(4, 2))))
    loss.backward()
    check(x.grad, c / np.sqrt(1 + 1e-5))


def test_in_place_op_on_expanded_view_is_refused():
    """Views: an in-place op on a broadcast view hits one element several times."""
    wide = (leaf([0.4, 0.9]) * 1).expand(3, 2)
    with must_refuse():
        wide.mul_(const([[1.0], [2.0], [3.0]]))
        wide.sum().backward()


# ---- NaN gradients and singular points ----


def test_where_ignores_the_branch_not_taken():
    """NaN gradient: the unselected branch of where is outside its domain."""
    x = leaf([-2.0, 0.0, 0.5, 9.0])
    torch.where(x > 1, torch.sqrt(x), 3 * x).sum().backward()
    check(x.grad, [3.0, 3.0, 3.0, 1 / 6])


def test_division_by_zero_overwritten_before_the_loss():
    """NaN gradient: entries divided by zero are replaced, yet poison backward."""
    totals, counts = leaf([6.0, 5.0, -2.0]), const([3.0, 0.0, 4.0])
    means = totals / counts
    means[counts == 0] = 0.0
    means.sum().backward()
    check(totals.grad, [1 / 3, 0.0, 1 / 4])


def test_logsumexp_with_an_unreachable_state():
    """NaN gradient: one row of a log-space recursion is entirely -inf."""
    a = np.array([[0.2, -0.7], [1.3, 0.4]])
    scores = leaf(a)
    blocked = const([[0.0, 0.0], [-np.inf, -np.inf]])
    per_state = torch.logsumexp(scores + blocked, dim=1)
    torch.logsumexp(per_state, dim=0).backward()
    check(scores.grad, [np.exp(a[0]) / np.exp(a[0]).sum(), [0.0, 0.0]])


def test_polynomial_with_tensor_exponents_at_zero():
    """NaN gradient: higher derivatives of pow at a zero base."""
    x = leaf(0.0)
    y = (const([7.0, -2.0, 5.0, 4.0]) * x ** const([0.0, 1.0, 2.0, 3.0])).sum()
    for expected in (-2.0, 10.0, 24.0):
        (y,) = grad(y, x, create_graph=True)
        check(y, expected)


def test_prod_hessian_with_two_zero_factors():
    """Second order: the gradient of prod vanishes but its Hessian does not."""
    x = leaf([0.0, 5.0, 0.0, -1.5])
    (g,) = grad(x.prod(), x, create_graph=True)
    check(g, np.zeros(4))
    (hv,) = grad((g * const([1.0, 2.0, 3.0, 4.0])).sum(), x)
    check(hv, [-7.5 * 3, 0.0, -7.5 * 1, 0.0])


def test_squared_norm_at_origin_gives_no_wrong_finite_hessian():
    """Second order: hiding the NaN of norm at zero yields 0 where the Hessian is 2I."""
    x = leaf([0.0, 0.0])
    (g,) = grad(torch.linalg.norm(x), x)
    check(g, [0.0, 0.0])  # documented convention: the smallest subgradient
    with may_refuse():
        (g,) = grad(torch.linalg.norm(x) ** 2, x, create_graph=True)
        (hv,) = grad((g * const([1.0, -3.0])).sum(), x)
        # The chain rule cannot reach 2I through the kink, so NaN is an honest answer.
        if not np.isnan(hv.detach().numpy()).all():
            check(hv, [2.0, -6.0])


def test_determinant_of_a_singular_matrix():
    """Wrong gradient: det is a polynomial, yet its gradient is lost when det is 0."""
    m = leaf([[2.0, -1.0], [-4.0, 2.0]])
    torch.linalg.det(m).backward()
    check(m.grad, [[2.0, 4.0], [1.0, 2.0]])  # the cofactors


# ---- Layers, first and higher order ----


def test_embedding_padding_row_in_double_backward():
    """Second order: the padding row leaks back in when the gradient is differentiated."""
    rng = np.random.default_rng(2)
    table, v = rng.normal(size=(2, 4, 2))
    c = rng.normal(size=(5, 2))
    ids, pad = np.array([2, 1, 0, 2, 1]), 1
    w, scale = leaf(table), leaf(c)
    loss = (F.embedding(torch.tensor(ids), w, padding_idx=pad) ** 3 * scale).sum()
    (g,) = grad(loss, w, create_graph=True)
    d_w, d_scale = grad((g * const(v)).sum(), (w, scale))

    live = (ids != pad)[:, None]  # documented convention: padding gets no gradient
    rows = np.eye(4)[ids].T
    check(g, rows @ (live * 3 * table[ids] ** 2 * c))
    check(d_w, rows @ (live * 6 * table[ids] * c * v[ids]))
    check(d_scale, live * 3 * table[ids] ** 2 * v[ids])


def test_batch_norm_second_and_third_derivatives():
    """Third order: saved batch statistics are treated as constants."""
    a, v, c = np.random.default_rng(3).normal(size=(3, 5, 2))

    def reference(t):
        z = a + t * v
        return ((z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5) * c).sum()

    t = leaf(0.0)
    out = F.batch_norm(const(a) + t * const(v), None, None, training=True, eps=1e-5)
    (d1,) = grad((out * const(c)).sum(), t, create_graph=True)
    (d2,) = grad(d1, t, create_graph=True)
    h = 1e-3
    f = {k: reference(k * h) for k in range(-2, 3)}
    check(d2, (f[1] - 2 * f[0] + f[-1]) / h**2, tol=1e-4)
    (d3,) = grad(d2, t)
    check(d3, (f[2] - 2 * f[1] + 2 * f[-1] - f[-2]) / (2 * h**3), tol=1e-3)


def test_grouped_strided_conv_double_backward():
    """Second order: convolution with groups, stride, dilation and a leftover column."""
    rng = np.random.default_rng(4)
    image, v = rng.normal(size=(2, 1, 4, 4, 6))
    kernel = 0.3 * rng.normal(size=(2, 2, 2, 2))

    def reference(z, k):
        z = np.pad(z[0], ((0, 0), (1, 1), (1, 1)))
        return sum(
            np.tanh((z[2 * o : 2 * o + 2, i : i + 3 : 2, j : j + 3 : 2] * k[o]).sum())
            for o in range(2)
            for i in (0, 2)
            for j in (0, 2, 4)
        )

    x, w = leaf(image), leaf(kernel)
    loss = torch.tanh(F.conv2d(x, w, stride=2, padding=1, dilation=2, groups=2)).sum()
    check(loss, reference(image, kernel))
    (g,) = grad(loss, x, create_graph=True)
    (d_w,) = grad((g * const(v)).sum(), w)
    expected = numeric_grad(lambda k: numeric_slope(lambda z: reference(z, k), image, v), kernel)
    check(d_w, expected, tol=1e-5)


def test_avg_pool_window_hanging_over_the_edge():
    """Wrong gradient: backward divides a clipped ceil_mode window by the full size."""
    x = leaf(np.arange(9.0).reshape(1, 1, 3, 3))
    out = F.avg_pool2d(x, 2, ceil_mode=True)
    check(out[0, 0], [[2.0, 3.5], [6.5, 8.0]])
    (out * const([[4.0, 6.0], [10.0, 7.0]])).sum().backward()
    check(x.grad[0, 0], [[1.0, 1.0, 3.0], [1.0, 1.0, 3.0], [5.0, 5.0, 7.0]])


def test_attention_double_backward():
    """Second order: fused attention has no derivative for its own backward."""
    q0, k0, val, v, c = np.random.default_rng(5).normal(size=(5, 1, 1, 3, 2))

    def reference(q, k):
        e = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(2)))
        return (e / e.sum(-1, keepdims=True) @ val * c).sum()

    q, k = leaf(q0), leaf(k0)
    out = F.scaled_dot_product_attention(q, k, const(val), is_causal=True)
    (g,) = grad((out * const(c)).sum(), q, create_graph=True)
    (d_k,) = grad((g * const(v)).sum(), k)
    expected = numeric_grad(lambda kk: numeric_slope(lambda qq: reference(qq, kk), q0, v), k0)
    check(d_k, expected, tol=1e-5)


def test_lstm_double_backward():
    """Second order: an input-gradient penalty through a recurrent layer."""
    rng = np.random.default_rng(6)
    steps, v = rng.normal(size=(2, 3, 1, 2))
    w_in, w_rec = rng.normal(size=(2, 8, 2))

    def reference(z, recurrent):
        h, cell, total = np.zeros(2), np.zeros(2), 0.0
        for row in z[:, 0]:
            pre = (w_in @ row + recurrent @ h).reshape(4, 2)
            gate = 1 / (1 + np.exp(-pre))
            cell = gate[1] * cell + gate[0] * np.tanh(pre[2])
            h = gate[3] * np.tanh(cell)
            total += h.sum()
        return total

    lstm = torch.nn.LSTM(2, 2, bias=False).double()
    lstm.load_state_dict({"weight_ih_l0": const(w_in), "weight_hh_l0": const(w_rec)})
    x = leaf(steps)
    (g,) = grad(lstm(x)[0].sum(), x, create_graph=True)
    (g * const(v)).sum().backward()
    expected = numeric_grad(lambda w: numeric_slope(lambda z: reference(z, w), steps, v), w_rec)
    check(lstm.weight_hh_l0.grad, expected, tol=1e-5)


# ---- Hooks and gradient accumulation ----


def test_retain_grad_follows_an_in_place_op_and_hooks_do_not():
    """Hooks: retain_grad reports the gradient of a value the tensor no longer holds."""
    x = leaf([1.0, -2.0])
    h = x + 1
    seen = []
    h.register_hook(lambda g: seen.append(g.clone()))
    h.retain_grad()
    h.mul_(5)
    (h * const([2.0, 3.0])).sum().backward()
    check(h.grad, [2.0, 3.0])
    assert len(seen) == 1
    check(seen[0], [10.0, 15.0])  # documented: a hook stays with the earlier value
    check(x.grad, [10.0, 15.0])


def test_module_backward_hook_before_an_in_place_relu():
    """Hooks: a full backward hook breaks when the next layer works in place."""
    w = np.array([[1.0, 2.0], [-3.0, 0.5]])
    layer = torch.nn.Linear(2, 2, bias=False).double()
    layer.load_state_dict({"weight": const(w)})
    seen = []
    layer.register_full_backward_hook(lambda module, g_in, g_out: seen.append(g_out[0].clone()))
    x = leaf([[1.0, 1.0]])
    (F.relu(layer(x), inplace=True) * const([4.0, 7.0])).sum().backward()
    assert len(seen) == 1
    check(seen[0], [[4.0, 0.0]])
    check(x.grad, [4 * w[0]])


def test_two_leaves_do_not_share_a_grad_buffer():
    """Accumulation: gradients that arrive as views end up sharing one .grad buffer."""
    a, b = leaf([1.0, 2.0, 3.0, 4.0]), leaf([0.0, -1.0, 5.0, 2.0])
    c = np.array([[1.0, 2.0], [3.0, 4.0]])
    for _ in range(2):
        ((a.view(2, 2) + b.view(2, 2)) * const(c)).sum().backward()
    check(a.grad, 2 * c.ravel())
    check(b.grad, 2 * c.ravel())


# ---- Checkpointing and custom Functions ----


def test_checkpoint_replays_the_dropout_mask():
    """Checkpointing: recomputation draws a different dropout mask."""
    a = np.random.default_rng(7).uniform(1, 2, size=64)
    x = leaf(a)
    y = checkpoint(lambda t: F.dropout(t, 0.5, training=True) * t, x, use_reentrant=False)
    kept = y.detach().numpy() != 0
    assert kept.any() and not kept.all()
    torch.rand(5)  # other code uses the generator before backward
    y.sum().backward()
    check(x.grad, 4 * a * kept)


def test_checkpoint_with_captured_state_changed_before_backward():
    """Checkpointing: recomputation reads state that changed after the forward pass."""
    a = np.array([0.4, -0.9])
    x, cache = leaf(a), const([2.0, 3.0])
    loss = checkpoint(lambda t: torch.sin(t * cache), x, use_reentrant=False).sum()
    with may_refuse():
        cache.add_(1.0)
        loss.backward()
        check(x.grad, np.cos(a * [2.0, 3.0]) * [2.0, 3.0])


def test_custom_function_intermediate_in_double_backward():
    """Custom Function: an intermediate kept on ctx is a constant at second order."""

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, t):
            ctx.slope = torch.cos(t)
            return torch.sin(t)

        @staticmethod
        def backward(ctx, g):
            return g * ctx.slope

    a = np.array([0.7, -1.2])
    x = leaf(a)
    check(grad(Sine.apply(x).sum(), x)[0], np.cos(a))
    with may_refuse():
        (g,) = grad((Sine.apply(x) + x**3).sum(), x, create_graph=True)
        check(grad(g.sum(), x)[0], 6 * a - np.sin(a))


# ---- Duplicate indices, graph size, memory, threads and dtypes ----


def test_indexed_assignment_with_a_repeated_index():
    """Duplicate indices: a value that was overwritten still receives gradient."""
    a, where, c = np.array([10.0, 20.0, 30.0]), [2, 0, 2], np.array([1.0, 2.0, 3.0])
    values = leaf(a)
    out = const([0.0, 0.0, 0.0])
    out[torch.tensor(where)] = values
    survived = out.detach().numpy()[where] == a  # either duplicate may win
    assert survived.sum() == 2
    (out * const(c)).sum().backward()
    check(values.grad, c[where] * survived)


def test_very_deep_graph_runs_backward_and_is_freed():
    """Deep graph: backward or deallocation recurses once per operation."""
    depth, rate = 30_000, 1e-5
    x = leaf([1.0, -2.0])
    y = x
    for _ in range(depth):
        y = y + rate * y
    y.sum().backward(retain_graph=True)
    del y
    gc.collect()
    check(x.grad, np.full(2, (1 + rate) ** depth), tol=1e-9)


@pytest.mark.filterwarnings("ignore:.*create_graph")
def test_backward_with_create_graph_can_be_collected():
    """Memory leak: a leaf and its differentiable .grad keep each other alive."""

    def run():
        memory = np.array([0.5, 1.5])
        x = torch.from_numpy(memory).requires_grad_()
        (x**3).sum().backward(create_graph=True)
        check(x.grad, [0.75, 6.75])
        return weakref.ref(memory)

    watched = run()
    gc.collect()
    assert watched() is None


def test_threads_accumulate_into_one_leaf():
    """Threads: concurrent backward calls lose each other's contributions."""
    w = leaf(np.ones(8))
    rounds, factors, errors = 100, (1.0, 2.0, 4.0), []
    start = threading.Barrier(len(factors))

    def work(factor):
        try:
            start.wait(timeout=30)
            for _ in range(rounds):
                (w * w * factor).sum().backward()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(f,), daemon=True) for f in factors]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(timeout=60)
    finally:
        sys.setswitchinterval(interval)
    assert not errors and not any(thread.is_alive() for thread in threads)
    check(w.grad, np.full(8, 2 * rounds * sum(factors)))


def test_loss_between_float32_and_float64():
    """Dtype promotion: forward promotes, backward fails or returns the wrong dtype."""
    guess = torch.tensor([1.5, -2.0], dtype=torch.float32, requires_grad=True)
    target = leaf([0.1, 0.7])
    loss = F.mse_loss(guess, target)
    assert loss.dtype == torch.float64
    loss.backward()
    assert (guess.grad.dtype, target.grad.dtype) == (torch.float32, torch.float64)
    check(guess.grad, [1.4, -2.7], tol=1e-6)
    check(target.grad, [-1.4, 2.7])
