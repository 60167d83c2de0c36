"""Complex tensors under the contract, and at the edges of the library."""

import copy
import io
import math
import pickle

import numpy as np
import pytest
from replay_modes import twins

import pullback as torch
from pullback import nn
from pullback.autograd import grad, gradcheck


def leaf(*values):
    return torch.tensor(values, dtype=torch.complex128, requires_grad=True)


def test_the_gradient_is_the_slope_in_x_plus_i_times_the_slope_in_y():
    z = leaf(1 + 2j)
    (3 * z.real + z.imag**2).sum().backward()
    assert z.grad.tolist() == [3 + 4j]


def test_a_real_leaf_gets_a_real_gradient():
    x = torch.tensor([1.0, 0.0, 0.0, 0.0], requires_grad=True)
    torch.fft.fft(x).abs().square().sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.float32, [8, 0, 0, 0])


def test_a_complex_loss_needs_a_complex_seed():
    z = leaf(1j).sum()
    with pytest.raises(RuntimeError, match="only for real outputs"):
        z.backward()
    with pytest.raises(RuntimeError, match="must be complex, or neither"):
        z.backward(torch.tensor(1.0))
    with pytest.raises(RuntimeError, match="must be real"):
        torch.func.grad(lambda w: w.sum())(z.detach())
    with pytest.raises(RuntimeError, match="must be real"):
        torch.func.jacrev(torch.exp)(z.detach())


@pytest.mark.parametrize("conjugates", [True, False])
def test_gradcheck_knows_the_convention(conjugates):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, g):
            (z,) = ctx.saved_tensors
            return 2 * g * (z.conj() if conjugates else z)

    for fast in (False, True):
        assert gradcheck(Square.apply, leaf(1 + 2j, -1j), raise_exception=False, fast_mode=fast) is conjugates


def test_a_write_through_a_part_leaves_the_saved_value():
    z = leaf(1 + 2j)
    w = z * 1
    loss = (w * w).real.sum()
    w.imag.zero_()
    assert grad(loss, z)[0].tolist() == [2 - 4j]


@pytest.mark.parametrize("part", [lambda z: z, lambda z: z.imag])
def test_stale_weights_are_refused(part):
    z = leaf(1 + 2j)
    loss = (part(z) * part(z)).real.sum()
    z.data.imag.add_(1)
    with pytest.raises(RuntimeError, match="allow_stale_weights"):
        loss.backward()


def test_what_selection_cuts_off_contributes_zero():
    z = leaf(0, 1j)
    z.log().where(z != 0, 0).abs().sum().backward()
    assert z.grad[0] == 0 and z.grad.isfinite().all()
    x = torch.tensor([[-1.0, -2.0], [1.0, 4.0]], requires_grad=True)
    torch.fft.fft(x.sqrt())[1].abs().square().sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([[0.0, 0.0], [2.0, 2.0]]))


def test_sizes_beyond_the_range_of_their_squares():
    for scale in (1e-25, 1e25):
        z = torch.tensor([3 * scale + 4j * scale], requires_grad=True)
        for size in (z.abs().sum(), z.norm()):
            assert size.item() == pytest.approx(5 * scale)
            assert grad(size, z)[0].item() == pytest.approx(0.6 + 0.8j)
    assert torch.tensor(3e38 + 3e38j).sgn().item() == pytest.approx((1 + 1j) / math.sqrt(2))
    assert (torch.tensor([1e-30 + 1e-30j]) * 1e40).item() == pytest.approx(1e10 + 1e10j)
    assert torch.tensor(1e-10 + 1e-20j).log1p().real.item() == pytest.approx(1e-10)
    assert torch.tensor([-200 + 1j, 200 + 1j]).sigmoid().tolist() == [0, 1]


@pytest.mark.parametrize("convert", [lambda z: z.float(), lambda z: torch.zeros(2).copy_(z), lambda z: z.long()])
def test_a_conversion_to_real_warns(convert):
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert convert(torch.tensor([1 + 2j, 3j])).tolist() == [1, 0]


REFUSED = """
    z < z; z.max(); z.relu(); z.floor(); z.clamp(0); z.sort(); z.softmax(0); z % 2; ~z; z.median(); z.argmax()
    x.add_(z); x.add(x, alpha=1j); x.fill_(1j); t.full((2,), 1j, dtype=t.float32); t.tensor([1j], dtype=t.float32)
    x[z]; x.__setitem__([0, 1], z); x.__setitem__(0, np.complex64(1j)); float(z[0]); int(z[0]); range(z[0])
    t.exp(z, out=x); x.imag; t.view_as_real(x); t.view_as_complex(x[:1]); t.view_as_complex(t.ones(2, 2).t())
    t.complex(z, z); t.polar(x, x.double()); t.arange(2, dtype=t.cfloat); t.randint(3, (2,), dtype=t.cfloat)
    F.mse_loss(z, z); F.layer_norm(z, (2,)); F.leaky_relu(x, 1j); t.addmm(x, t.eye(2), t.eye(2), beta=1j)
    t.cdist(z[None], z[None]); t.fft.rfft(z); t.fft.fft(x, 0); t.fft.fft(x, norm="both"); t.fft.fft2(x); t.fft.fft(x[0])
    t.fft.fftn(x, (2, 2), (0,)); t.fft.irfft(z[:1]); t.stft(x, 2, 1); t.stft(z, 2, 1, onesided=True); t.istft(x, 2)
    t.istft(t.ones(3, 2, dtype=t.cfloat), 4, 4, window=t.hann_window(4), center=False); t.zeros(1, dtype=t.chalf)
"""


@pytest.mark.parametrize("call", [call.strip() for line in REFUSED.strip().splitlines() for call in line.split(";")])
def test_what_has_no_meaning_raises_and_writes_nothing(call):
    x, z = torch.ones(2), torch.tensor([1 + 2j, 3j])
    with pytest.raises((RuntimeError, TypeError, IndexError)):
        eval(call, {"t": torch, "F": nn.functional, "np": np, "x": x, "z": z})
    assert (x.tolist(), z.tolist()) == ([1, 1], [1 + 2j, 3j])


def test_a_loss_on_the_phase_of_an_eigenvector_has_no_gradient():
    A = torch.tensor([[1, 2j], [-2j, 3]], requires_grad=True)
    for decompose in (torch.linalg.eig, torch.linalg.eigh, lambda A: torch.linalg.svd(A)[::2]):
        with pytest.raises(RuntimeError, match="depends on the phase"):
            (decompose(A)[1] * (1 + 1j)).real.sum().backward()
            A.grad.tolist()


def test_parts_are_views_and_can_be_assigned():
    z = torch.zeros(2, dtype=torch.cfloat)
    z.real, z.imag = 1, torch.tensor([2.0, 3.0])
    torch.view_as_complex(torch.view_as_real(z))[0] *= 1j
    assert z.tolist() == [-2 + 1j, 1 + 3j]
    assert repr(z.cpu()) == "tensor([-2.+1.j,  1.+3.j])"


def test_casting_a_module_keeps_its_complex_weights():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, dtype=torch.cfloat)).double()
    assert [layer.weight.dtype for layer in model] == [torch.float64, torch.complex64]
    assert model.to(torch.cdouble)(torch.ones(2, dtype=torch.cdouble)).dtype is torch.complex128


def test_copies_and_files():
    z, file = torch.randn(2, 3, dtype=torch.cdouble).t(), io.BytesIO()
    torch.save(z, file)
    file.seek(0)
    for other in (torch.load(file), pickle.loads(pickle.dumps(z)), copy.deepcopy(z)):
        assert other.dtype is z.dtype and other.equal(z)


@pytest.mark.parametrize("length", [1, 2, 7, 64])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transforms_agree_with_numpy_and_keep_single_precision(name, length):
    values = np.random.default_rng(0).normal(size=(2, 5, 3))
    values = values[0] if name in ("rfft", "ihfft") else values[0] + 1j * values[1]
    for norm in ("backward", "ortho", "forward"):
        x = torch.tensor(values).to(torch.complex64 if values.dtype.kind == "c" else torch.float32)
        found = getattr(torch.fft, name)(x, length, 0, norm)
        assert found.dtype.to_real() is torch.float32
        np.testing.assert_allclose(found.numpy(force=True), getattr(np.fft, name)(values, length, 0, norm), atol=2e-5)


def test_istft_undoes_stft():
    x, window = torch.randn(2, 50), torch.hann_window(12)
    torch.testing.assert_close(
        torch.istft(x.stft(16, 4, 12, window, return_complex=True), 16, 4, 12, window, length=50), x
    )


@pytest.mark.parametrize(("n_fft", "hop"), [(64, 16), (60, 25), (33, 32)])
@pytest.mark.parametrize("length", [None, 5, 3000, 5000])
def test_istft_of_many_frames(n_fft, hop, length):
    signal, window = torch.randn(2, 4800, dtype=torch.float64), torch.rand(n_fft, dtype=torch.float64) + 0.5
    spectra = torch.stft(signal, n_fft, hop, window=window, return_complex=True)
    found = torch.istft(spectra, n_fft, hop, window=window, length=length)
    kept = min(found.shape[1], 4760)
    assert found.shape[1] == (length or hop * (spectra.shape[2] - 1) + n_fft % 2)
    assert torch.allclose(found[:, :kept], signal[:, :kept])


def test_istft_finds_a_gap_between_many_frames():
    window = torch.ones(8).index_fill(0, torch.tensor([1, 5]), 0)
    with pytest.raises(RuntimeError, match="do not cover"):
        torch.istft(torch.ones(5, 99, dtype=torch.complex64), 8, 4, window=window).tolist()


def test_products_of_long_vectors_and_running_sums():
    a, b = torch.randn(2, 40_001, dtype=torch.complex64)
    x, y = (each.cpu().numpy().astype(complex) for each in (a, b))
    assert np.allclose([torch.vdot(a, b).item(), (a @ b).item()], [np.vdot(x, y), x @ y], atol=1e-3)
    for dim in (0, 1):
        assert np.allclose(a[1:].view(50, -1).cumsum(dim).tolist(), x[1:].reshape(50, -1).cumsum(dim), atol=1e-5)


@pytest.mark.parametrize("side", [5, 40])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_linear_algebra_in_single_precision(side, scale):
    root = torch.randn(side, side, dtype=torch.complex64)
    matrix, linalg = (root @ root.mH / side + torch.eye(side)) * scale, torch.linalg
    lopsided = matrix + matrix.triu(1)
    for op in (linalg.inv, linalg.cholesky, linalg.svdvals, linalg.eigvalsh, lambda A: linalg.eigvalsh(A, "U")):
        found, exact = op(lopsided), op(lopsided.cdouble())
        assert found.dtype.to_real() is torch.float32 and (found - exact).abs().max() < 1e-5 * exact.abs().max()
    assert torch.allclose(linalg.solve(matrix, matrix.expand(2, -1, -1)), torch.eye(side).cfloat(), atol=1e-4)
    for upper, unit in ((False, False), (True, False), (True, True)):
        square = matrix / scale * (0.2 + 0.1j) if unit else matrix * (1 + 2j)
        found, exact = (
            linalg.solve_triangular(square.to(kind), root.to(kind), upper=upper, unitriangular=unit)
            for kind in (torch.complex64, torch.complex128)
        )
        assert (found - exact).abs().max() < 1e-5 * exact.abs().max()
    real = lopsided.real / scale
    assert torch.allclose(linalg.eigvals(real).sum(), real.trace().cfloat(), atol=1e-3)
    matrix[-1] = 0
    assert linalg.solve_ex(matrix, root).info.item() == linalg.cholesky_ex(matrix).info.item() == side


@pytest.mark.parametrize("values", [torch.linalg.svdvals, lambda z: torch.linalg.eigvalsh(z + z.mH, "U")])
def test_two_derivatives_of_a_large_spectrum_in_single_precision(values):
    def derivatives(z):
        (slope,) = torch.autograd.grad(values(z.requires_grad_()).pow(3).sum(), z, create_graph=True)
        return slope, *torch.autograd.grad(slope.abs().square().sum(), z)

    z = torch.randn(20, 20, dtype=torch.complex64)
    for found, exact in zip(derivatives(z.clone()), derivatives(z.cdouble())):
        assert found.dtype is z.dtype and (found - exact).abs().max() < 1e-3 * exact.abs().max()


@pytest.mark.host
@pytest.mark.parametrize("wrap", [lambda step: step, torch.compile], ids=["followed", "compiled"])
def test_replay_changes_no_bit(wrap):
    def train():
        torch.manual_seed(0)
        weight = torch.randn(3, 3, 4, dtype=torch.cfloat, requires_grad=True)
        optimizer = torch.optim.Adam([weight], lr=0.1)

        @wrap
        def loss_of(x, turn):
            mixed = torch.einsum("bik,iok->bok", torch.fft.rfft(x)[..., :4], weight) * turn
            return torch.fft.irfft(mixed, 8).square().mean() + weight.abs().sum()

        for step in range(8):
            optimizer.zero_grad()
            loss_of(torch.randn(2, 3, 8), 1j if step < 6 else 2j).backward()
            optimizer.step()
        return torch.view_as_real(weight.detach())

    counts = twins(train, "always")
    assert counts.followed or counts.skipped


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@pytest.mark.parametrize("orthogonal_map", [None, "cayley"])
def test_an_orthogonal_weight_stays_unitary(shape, orthogonal_map):
    layer = nn.utils.parametrizations.orthogonal(nn.Linear(*shape, dtype=torch.complex128), "weight", orthogonal_map)
    start = layer.weight.detach()
    layer.weight = start * 1j
    assert torch.allclose(layer.weight, start * 1j)
    with torch.no_grad():
        layer.parametrizations.weight.original.normal_()
    assert torch.allclose(torch.linalg.svdvals(layer.weight), torch.ones(min(shape)).double())


def test_the_householder_map_refuses_a_complex_weight():
    with pytest.raises(ValueError, match="for real weights"):
        nn.utils.parametrizations.orthogonal(nn.Linear(3, 2, dtype=torch.complex64), "weight", "householder")


@pytest.mark.parametrize("normalise", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_divides_by_the_largest_singular_value(normalise):
    layer, weight = nn.Linear(3, 2, dtype=torch.complex128), leaf([1 + 2j, 3j, -1], [2 - 1j, 1, 0.5j]).detach()
    layer.weight = nn.Parameter(weight.clone())
    normalise(layer, n_power_iterations=30)(weight)
    assert torch.allclose(layer.weight, weight / torch.linalg.svdvals(weight)[0])


def test_adagrad_starts_the_sums_of_both_parts():
    z = leaf(0j)
    z.grad = torch.full_like(z, 3 + 3j)
    torch.optim.Adagrad([z], lr=1, initial_accumulator_value=16).step()
    assert z.item() == pytest.approx(-0.6 - 0.6j)


def test_an_lstm_cell():
    cell, x = nn.LSTMCell(2, 1, bias=False, dtype=torch.complex128), leaf([0.5j, 1 - 1j])
    entry, _, candidate, output = (x @ cell.weight_ih.T).split(1, 1)
    assert torch.allclose(cell(x)[0], output.sigmoid() * (entry.sigmoid() * candidate.tanh()).tanh())
    assert gradcheck(cell, x)


@pytest.mark.host
def test_a_large_triangular_system_whose_rows_cannot_be_scaled():
    A, B = torch.eye(17, dtype=torch.cfloat), torch.zeros(17, 1, dtype=torch.cfloat)
    A[0, 0], A[0, 1], B[1] = 1e30, 1e-20, 1e30
    assert torch.linalg.solve_triangular(A, B, upper=True)[0].item() == pytest.approx(-1e-20, rel=1e-5, abs=0)
    found = torch.linalg.solve_triangular(torch.eye(17) * (2e38 + 2e38j), torch.full((17, 1), 1e38 + 0j), upper=True)
    assert found[0].item() == pytest.approx(0.25 - 0.25j)


@pytest.mark.host
def test_a_spectrum_that_fails_names_a_public_function():
    with pytest.raises(torch.linalg.LinAlgError, match=r"linalg\.eigh"):
        torch.linalg.eigvalsh(torch.full((18, 18), math.nan + 0j, requires_grad=True))
    with pytest.raises(torch.linalg.LinAlgError, match=r"linalg\.eig:"):
        torch.linalg.eigvals(torch.full((18, 18), math.nan, requires_grad=True))


@pytest.mark.host
@pytest.mark.parametrize("length", [8, 16, 32])
def test_many_constant_lines_have_exact_zeros_in_their_spectra(length):
    assert not torch.fft.rfft(torch.ones(300, length))[:, 1:].any()


def test_three_derivatives_of_the_eigenvalues_of_large_float32_matrices():
    def derivatives(A, direction):
        values = torch.linalg.eigvals(A.requires_grad_())
        loss = (values.abs() ** 3 + values.real * values.imag**2).sum()
        (plain,) = grad(loss, A, retain_graph=True)
        found = list(grad(loss, A, create_graph=True))
        assert found[0].equal(plain)
        for _ in range(2):
            found += grad(found[-1], A, direction, create_graph=True)
        return found

    torch.manual_seed(0)
    A, direction = torch.randn(2, 2, 24, 24) / 4
    for single, double in zip(derivatives(A.clone(), direction), derivatives(A.double(), direction.double())):
        assert single.dtype == torch.float32 and (single - double).norm() < 1e-4 * double.norm()


@pytest.mark.parametrize(("angle", "tolerance"), [(1e-3, 2e-7), (3.0, 2e-6), (1e4, 2e-7)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_the_exponential_of_a_large_matrix_is_accurate_at_any_norm(angle, tolerance, dtype):
    angles = torch.linspace(0.1, 1, 10) * angle
    cos, sin = angles.double().cos().diag(), angles.double().sin().diag()
    generator = torch.kron(torch.tensor([[0.0, -1], [1, 0]]), angles.diag()).to(dtype)
    rotation = torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])
    found = torch.linalg.matrix_exp(generator)
    assert found.dtype == dtype and (found - rotation).abs().max() < tolerance


def second_derivative_of_squared_eigenvalues(A, direction):
    """They add up to the trace of A @ A, so it is twice the transpose of `direction`."""
    (slope,) = grad(torch.linalg.eigvals(A.requires_grad_()).square().sum().real, A, create_graph=True)
    return grad(slope, A, direction)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("side", [6, 24])
def test_a_repeated_eigenvalue_with_skewed_vectors_gives_no_wrong_number(side, dtype):
    torch.manual_seed(0)
    basis, direction = torch.randn(2, 20, side, side, dtype=torch.float64)
    values = torch.randn(20, 1, side, dtype=torch.float64)
    values[..., 1] = values[..., 0]
    A = (basis * values @ basis.inverse()).to(dtype)
    assert not second_derivative_of_squared_eigenvalues(A, direction.to(dtype)).isfinite().all((1, 2)).any()


def test_distinct_eigenvalues_of_a_badly_scaled_matrix_have_a_second_derivative():
    A, direction = torch.tensor([[1.0, 2e8], [1e-8, 3.0]]), torch.tensor([[1.0, 1e8], [2e-8, -1.0]])
    assert torch.allclose(second_derivative_of_squared_eigenvalues(A, direction), 2 * direction.T, rtol=1e-4, atol=0)
