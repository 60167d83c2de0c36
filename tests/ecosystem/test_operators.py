"""`library`, `ops`, and the counting of floating-point operations."""

import pickle

import pytest

import pullback as torch
from pullback import library, nn, ops
from pullback.nn import functional as F
from pullback.testing import assert_close
from pullback.utils.flop_counter import FlopCounterMode

aten = ops.aten


def test_ops_finds_a_custom_op_once_it_is_registered():
    assert not hasattr(ops.found, "double")

    @library.custom_op("found::double", mutates_args=())
    def double(x):
        return 2 * x

    library.register_autograd(ops.found.double.default, lambda ctx, g: 3 * g)
    x = torch.ones(1, requires_grad=True)
    (y := ops.found.double(x)).backward()
    assert (y.item(), x.grad.item(), ops.found.double.default(x).item()) == (2, 3, 2)
    assert not hasattr(ops.found.double, "out")


def test_each_device_runs_its_own_kernel():
    head = library.custom_op("kernels::head", lambda x: x[:1].clone(), mutates_args=(), device_types="cpu")
    with pytest.raises(NotImplementedError, match="no kernel for 'meta'"):
        head(torch.ones(3, device="meta"))
    head.register_fake(lambda x: x.new_empty(7))
    assert head(torch.ones(3, device="meta")).shape == (7,) and head(torch.ones(3, device="cpu")).shape == (1,)


def test_a_library_defines_operators_by_schema():
    lib = library.Library("schemas", "DEF")
    lib.define("total(Tensor x, int[] dims=[0, 1], *, float scale=2.0) -> Tensor")
    lib.impl("total", lambda x, dims, *, scale: x.sum(dims) * scale, "CompositeImplicitAutograd")
    x = torch.ones(2, 3, requires_grad=True)
    assert ops.schemas.total(x).item() == 12
    assert torch.autograd.grad(ops.schemas.total(x, scale=5.0), x)[0].unique().tolist() == [5]

    library.define("schemas::opaque", "(Tensor x) -> Tensor")
    library.impl("schemas::opaque", "default", lambda x: x + 1)
    with pytest.raises(RuntimeError, match="no derivative"):
        ops.schemas.opaque(x).sum().backward()
    with pytest.raises(ValueError, match="a schema has the form"):
        library.define("schemas::bad", "Tensor x")
    with pytest.raises(RuntimeError, match="does not exist"):
        library.Library("aten", "IMPL").impl("add", print, "CPU")


def test_aten_runs_pullbacks_ops_and_refuses_the_rest():
    x = torch.tensor([-1.0, 2.0])
    assert aten.add.Tensor(x, x, alpha=2).tolist() == [-3, 6] and aten.view.default(x, [2, 1]).shape == (2, 1)
    assert aten.silu(x).equal(F.silu(x)) and aten.linalg_vector_norm(x, 1).item() == 3
    assert pickle.loads(pickle.dumps(aten.add.Tensor)) is aten.add.Tensor is not aten.add.Scalar
    with pytest.raises(NotImplementedError, match="aten::_efficient_attention_forward"):
        aten._efficient_attention_forward.default(x)


def test_the_third_argument_of_atens_elu_is_a_scale():
    x = torch.tensor([-1.0, 2.0])
    torch.testing.assert_close(aten.elu(x, 2, 3, 4), torch.stack([6 * torch.expm1(4 * x[0]), 3 * x[1]]))
    assert x.tolist() == [-1, 2] and aten.elu(x).equal(F.elu(x))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_flops_are_counted_by_module_forward_and_backward(device):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Sequential(nn.Linear(36, 5))).to(device)
    convolution, product = 2 * (2 * 4 * 9) * 27, 2 * 2 * 36 * 5
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(2, 3, 5, 5, device=device)).sum().backward()
    of_first = {aten.convolution: convolution, aten.convolution_backward: convolution}
    of_last = {aten.addmm: product, aten.mm: 2 * product}
    assert counter.get_flop_counts() == {
        **dict.fromkeys(["Global", "Sequential"], of_first | of_last),
        "Sequential.0": of_first,
        **dict.fromkeys(["Sequential.2", "Sequential.2.0"], of_last),
    }
    assert counter.get_total_flops() == 2 * convolution + 3 * product
    assert "Sequential.2 " in counter.get_table() and "Sequential.2.0" not in counter.get_table()


def test_attention_and_vmap_count_as_their_products():
    q = torch.ones(2, 3, 5, 8, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        F.scaled_dot_product_attention(q, q, q).sum().backward()
    assert counter.get_total_flops() == 6 * 2 * (2 * 3 * 5 * 5 * 8)
    with counter:
        torch.vmap(torch.mm)(torch.ones(7, 2, 3), torch.ones(7, 3, 4))
    assert counter.get_total_flops() == 2 * 7 * 2 * 3 * 4


def test_grouped_mm_multiplies_each_group_by_its_own_matrix():
    a, b = (torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(6, 2), (3, 2, 4)])
    offs = torch.tensor([2, 2, 5], dtype=torch.int32)
    by_rows = F.grouped_mm(a, b, offs=offs)
    assert_close(by_rows, torch.cat([a[:2] @ b[0], a[2:5] @ b[2], a.new_zeros(1, 4)]))
    assert_close(F.grouped_mm(b.mT, a.T, offs=offs), by_rows.T)
    assert_close(F.grouped_mm(a.T, a, offs=offs)[2], a[2:5].T @ a[2:5])
    assert torch.autograd.gradgradcheck(lambda a, b: torch._grouped_mm(a, b, offs), (a, b))
    with pytest.raises(RuntimeError, match="offs must rise"):
        F.grouped_mm(a, b, offs=torch.tensor([3, 2, 5]))


def calls_unlike_the_public_ones(library):
    """Operators whose arguments or results differ from those of the public function of their name."""
    aten, signal, runs = library.ops.aten, library.arange(12.0).sin(), library.tensor([[1, 1, 2], [1, 1, 2], [3, 3, 3]])
    window, matrix = library.hann_window(4), signal.view(3, 4)
    return [
        aten.stft.default(signal, 4, 2, 4, window, True, False, True),
        aten.stft(signal, 4, window=window, return_complex=True),
        aten.stft(signal, 4, 2, 4, window, True, "constant", False, True, True),
        aten.stft.center(signal, 4, window=window, return_complex=True),
        *aten.unique_consecutive(runs),
        *aten.unique_consecutive(runs, False, True),
        *aten.unique_consecutive(runs, True, False, 1),
        *aten.unique_consecutive(runs[0], False, False, 0),
        *aten.broadcast_tensors([matrix, window]),
        aten.block_diag([matrix, window]),
        aten.cartesian_prod([window, window]),
        aten.chain_matmul([matrix, matrix.T]),
        aten.cdist(matrix, matrix + 1, 2.0, 2),
        aten.rsub.Scalar(window, 3, 2),
        aten.tensordot(matrix, matrix, [0], [0]),
    ]


def test_an_operator_follows_its_own_schema_and_not_the_public_functions():
    unpadded, by_default, padded, centred, *unique = calls_unlike_the_public_ones(torch)[:10]
    assert [tuple(each.shape) for each in (unpadded, by_default, padded, centred)] == [(4, 5), (3, 9), (3, 7), (3, 13)]
    values = [1, 2, 1, 2, 3]
    assert [each.tolist() for each in unique] == [values, [], [], values, [], [2, 1, 2, 1, 3]]
    with pytest.raises(ValueError, match="reduction must be"):
        aten.kl_div(torch.ones(2), torch.ones(2), -1)


@pytest.mark.oracle
def test_those_operators_agree_with_pytorchs():
    theirs = calls_unlike_the_public_ones(pytest.importorskip("torch"))
    for ours, expected in zip(calls_unlike_the_public_ones(torch), theirs, strict=True):
        torch.testing.assert_close(ours.cpu(), torch.from_numpy(expected.numpy()))
