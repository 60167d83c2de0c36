"""Each op gives what it gives for the dense tensor, and so do its derivatives."""

import re

import numpy as np
import pytest
from sparse_cases import CALLS, OURS_ONLY, SPARSE, SPECIAL, evaluate, leaves, listed

import pullback as torch
from pullback._kernels import sparse as kernels
from pullback.testing import assert_close

FOR_DENSE = {r"\.(to_sparse\w*|coalesce)\(\d?\)": "", r"t\.h?spmm": "t.mm", r"\[4, 1, -1\]": "[4, 1, 4]"}
EVERY_CALL = [*listed(CALLS), *listed(OURS_ONLY), *SPECIAL]


def dense_call(call):
    for pattern, replacement in FOR_DENSE.items():
        call = re.sub(pattern, replacement, call)
    return call


def derivatives(call, dense):
    inputs = leaves(torch)
    found = [result := evaluate(torch, call, inputs, dense).to_dense()]
    for _ in range(2):
        weights = torch.arange(1.0, result.numel() + 1).view(result.shape)
        slopes = torch.autograd.grad(
            (result * weights).sin().sum(), list(inputs.values()), create_graph=True, materialize_grads=True
        )
        found.append(result := torch.cat([slope.flatten() for slope in slopes]) / 100)
    return found


@pytest.mark.parametrize("call", EVERY_CALL)
def test_values_and_two_derivatives_are_those_of_the_dense_op(call):
    assert_close(derivatives(call, False), derivatives(SPECIAL.get(call) or dense_call(call), True))


@pytest.mark.parametrize("call", ["U @ x", "(S + V).sin()", "t.sparse.softmax(U, 1)", "U @ V.t()", "H.sum(0)"])
def test_forward_mode_and_vmap(call):
    inputs = leaves(torch)

    def function(v, x):
        return evaluate(torch, call, inputs | {"v": v, "x": x, "h": x.t()}).to_dense()

    v, x = inputs["v"], inputs["x"]
    assert torch.autograd.gradcheck(function, (v, x), check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert_close(torch.func.jacfwd(function, (0, 1))(v, x), torch.func.jacrev(function, (0, 1))(v, x))
    batch = torch.stack([v, v.cos()])
    assert_close(torch.func.vmap(function, (0, None))(batch, x), torch.stack([function(each, x) for each in batch]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("call", ["U @ x", "U.coalesce()", "U @ V.t()", "U.sum(1)", "U + V", "U * d"])
def test_other_dtypes(call, dtype):
    inputs = {name: (3 * each.detach()).round().to(dtype) for name, each in leaves(torch).items()}
    assert_close(evaluate(torch, call, inputs).to_dense(), evaluate(torch, dense_call(call), inputs, True))


@pytest.mark.parametrize(
    "call",
    listed("B.float(); B.sum(); B.sum(0); B * 2; B / 2; B + F; F.add(B, alpha=3); B + B.long(); t.cat([F, B]); B + B"),
)
def test_true_twice_in_one_place_counts_once(call):
    flags = torch.sparse_coo_tensor([[0, 0, 1], [1, 1, 0]], [True, True, True])
    numbers = torch.sparse_coo_tensor([[0, 0, 1], [1, 1, 0]], [1.0, 2.0, 4.0])
    found = eval(call, {"t": torch, "B": flags, "F": numbers})
    dense = {"t": torch, "B": flags.to_dense(), "F": numbers.to_dense()}
    assert_close(found.to_dense(), eval(call, dense))


def test_complex_values():
    def product(v, x):
        return torch.sparse_coo_tensor([[1, 0, 1], [0, 1, 0]], v).sin() @ x

    inputs = [torch.randn(shape, dtype=torch.complex128, requires_grad=True) for shape in (3, (2, 2))]
    assert torch.autograd.gradcheck(product, inputs) and torch.autograd.gradgradcheck(product, inputs, fast_mode=True)


def test_16_bit_sums_round_once():
    ones = torch.sparse_coo_tensor(torch.zeros(2, 600, dtype=torch.int64), torch.ones(600, dtype=torch.bfloat16))
    assert ones.coalesce().values().item() == ones.sum().item() == 600
    assert (ones @ torch.ones(1, 1, dtype=torch.bfloat16)).item() == 600


@pytest.mark.parametrize(
    "call",
    listed("""
        U + 1; 1 - U; U + d[0]; U.exp(); t.cos(U); U == 0; 1 / U; U ** 0; d / U; U.clamp(min=1); U.view(-1); U.mean()
        U.softmax(1); t.linalg.norm(U, 2); U.isreal()
        t.normal(U); t.normal(U, 2); t.normal(U, d.abs()); t.bernoulli(U, 0.5); t.nn.functional.gumbel_softmax(U)
        t.ones_like(U); t.rand_like(U); U.tolist(); U.detach().numpy(); t.cat([U, d]); U[::2]; U.max()
        d[U.long()]; t.where(d > 0, U, d); t.nn.functional.dropout(U); U.detach().fill_(1); d.detach().copy_(U)
        U.contiguous(); U.detach().add_(d); t.linalg.svd(U); U * b[..., :1].mT; U.expand(2, 4, 5); H @ x
    """),
)
def test_what_is_not_offered_names_to_dense(call):
    with pytest.raises(NotImplementedError, match=r"to_dense\(\)"):
        evaluate(torch, call, leaves(torch))


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("t.sparse_coo_tensor([[0, 4], [0, 0]], v[:2], (4, 5))", "index 4 is out of bounds"),
        ("t.sparse_coo_tensor([[0], [-1]], v[:1], check_invariants=False)", "index -1 is out of bounds"),
        ("t.sparse_csr_tensor([0, 1], [5], v[:1], (1, 5))", "index 5 is out of bounds"),
        ("t.sparse_csc_tensor([0, 1], [1], v[:1], (1, 1))", "index 1 is out of bounds"),
        ("t.sparse_csr_tensor([0, 2, 1], [0], v[:1])", "must rise from 0"),
        ("t.sparse_csr_tensor([0, 9], [0], v[:1])", "must rise from 0"),
        ("t.sparse_csr_tensor([0, 1], [0], v[:1], (2, 2))", "expected 3 compressed indices"),
        ("t.sparse_csr_tensor([0, 2], [1, 0], v[:2], check_invariants=True)", "must be sorted"),
        ("t.sparse_coo_tensor([[0.5]], v[:1])", "whole numbers"),
        ("t.sparse_coo_tensor([[0, 1]], v)", "a column for each"),
        ("t.sparse_coo_tensor([[0]], v[:1], (2, 2))", "1 sparse dimensions"),
        ("t.sparse_coo_tensor([[0], [0]], v[:1], (2**40, 2**40))", "more bytes"),
        ("U.index_select(0, t.tensor([4]))", "out of bounds"),
        ("U[4]", "out of bounds"),
        ("U[:, [-6]]", "out of bounds"),
        ("U.values()", r"coalesce\(\) first"),
        ("R.indices()", "needs the layout"),
        ("d.values()", "needs the layout"),
        ("t.mm(U, d)", "cannot be multiplied"),
        ("U @ x.float()", "one dtype|same dtype"),
        ("U + U.t()", "same shape"),
    ],
)
def test_bad_input(call, complaint):
    with pytest.raises((RuntimeError, IndexError), match=complaint):
        evaluate(torch, call, leaves(torch))


def test_functions_take_sparse_tensors_inside_a_mode():
    class Passing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    with Passing():
        assert evaluate(torch, "t.cat([U, t.t(U).t()])", leaves(torch)).shape == (8, 5)


def test_a_write_to_indices_cannot_reach_the_tensor():
    given = torch.tensor([[0, 1], [1, 0]])
    matrix = torch.sparse_coo_tensor(given, [1.0, 2.0], is_coalesced=True)
    rows = matrix.to_sparse_csr()
    for each in (given, matrix.indices(), matrix._indices(), rows.crow_indices(), rows.col_indices()):
        each.fill_(10**9)
    assert (matrix @ torch.eye(2)).tolist() == rows.to_dense().tolist() == [[0, 1], [2, 0]]


def test_nothing_follows_the_dense_size():
    side = 10**9
    weights = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    matrix = torch.sparse_coo_tensor([[5, side - 1, 5], [side - 1, 7, 7]], weights, (side, side))
    matrix.retain_grad()
    square = (matrix @ matrix + matrix.t() * matrix.t()).sin() * torch.tensor([[2.0]], requires_grad=True)
    (torch.sparse.softmax(square, 1).sum(0)[7] + matrix[5].sum()).backward()
    assert matrix.grad._nnz() == 3 and weights.grad.isfinite().all()
    assert "nnz=3" in repr(matrix)


@pytest.mark.parametrize("name", SPARSE)
def test_a_tensor_that_stores_nothing(name):
    empty = torch.zeros_like(evaluate(torch, name, leaves(torch)), requires_grad=True)
    result = (empty + empty * empty).sin().to_sparse().coalesce()
    (result.sum() if empty.dense_dim() else (result @ torch.ones(5, 2).double()).sum()).backward()
    assert empty.grad._nnz() == 0 and empty.grad.layout is empty.layout and not result.to_dense().any()


@pytest.mark.host
@pytest.mark.parametrize("length", [1, 2, 3, 4, 16, 37, 64, 117])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_native_products(length, dtype):
    rng = np.random.default_rng(length)
    rows, columns = rng.integers(0, 90, 5000), rng.integers(0, 70, 5000)
    values, left, right = (rng.standard_normal(shape).astype(dtype) for shape in (5000, (99, length), (70, length)))
    order, before = np.argsort(rows, kind="stable"), (torch._kernels.current_instruction_set(), torch.get_num_threads())
    try:
        for name in torch._kernels.instruction_sets():
            torch._kernels.use_instruction_set(name)
            torch.set_num_threads(1)
            unsorted = kernels.sparse_product(values, right, rows, columns, 99)
            torch.set_num_threads(3)
            assert np.array_equal(unsorted, kernels.sparse_product(values, right, rows, columns, 99))
            by_row = kernels.sparse_product(values[order], right, rows[order], columns[order], 99)
            assert np.allclose(unsorted, by_row, atol=1e-4)
            torch.set_num_threads(1)
            assert np.array_equal(by_row, kernels.sparse_product(values[order], right, rows[order], columns[order], 99))
            assert np.allclose(
                unsorted, kernels.sparse_product.run_reference(values, right, rows, columns, 99), atol=1e-4
            )
            samples = kernels.sampled_product(left, right, rows, columns)
            assert np.allclose(samples, (left @ right.T)[rows, columns], atol=1e-4)
            torch.set_num_threads(3)
            for shift in (1, -1, 2500):  # sorted but for one step, which must not pass for sorted
                turn = np.roll(order, shift)
                found = kernels.sparse_product(values[turn], right, rows[turn], columns[turn], 99)
                assert np.allclose(unsorted, found, atol=1e-4)
    finally:
        torch._kernels.use_instruction_set(before[0])
        torch.set_num_threads(before[1])
    with pytest.raises(IndexError):
        kernels.sparse_product(values, right, rows, columns, 89)
    for height, depth in ((89, 70), (99, 69)):
        with pytest.raises(IndexError):
            kernels.sparse_product(values, right[:depth], rows[order], columns, height)
    with pytest.raises(IndexError):
        kernels.sampled_product(left, right, columns, rows)


@pytest.mark.host
@pytest.mark.parametrize("count", [1, 50, 3000])
@pytest.mark.parametrize("limit", [1, 40, 5000, 2**40, 2**63 - 1])
def test_the_native_sort_is_stable(count, limit):
    keys = np.random.default_rng(0).integers(0, limit, count)
    found, order = kernels.sorted_keys(keys, limit)
    assert np.array_equal(order, np.argsort(keys, kind="stable")) and np.array_equal(found, keys[order])


@pytest.mark.host
@pytest.mark.parametrize("count", [0, 1, 50, 3000])
@pytest.mark.parametrize("side", [1, 7, 300, 2**31])
def test_native_merging_and_matching(count, side):
    rng = np.random.default_rng(0)
    indices = rng.integers(0, side, (2, count))[:, rng.integers(0, count or 1, count)]
    places, firsts, numbers = np.unique(indices[0] * side + indices[1], return_index=True, return_inverse=True)
    assert_close(kernels.merged(indices, (side, side)), (np.stack(np.divmod(places, side)), numbers, firsts))
    right = indices[0, ::20].copy()
    for left in (indices[0], np.sort(indices[0]), indices[1]):
        assert_close(kernels.pairs(left, right, side), np.nonzero(left[:, None] == right))


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_the_first_extreme_term_or_nan_wins(layout, reduce):
    nan, sign = float("nan"), 1 if reduce == "amax" else -1
    matrix = torch.tensor([[0.0, 0, 0], [1, 1, 1], [0, 1, 0]]).to_sparse(layout=layout)
    dense = (sign * torch.tensor([[1, 9, -np.inf], [2, nan, -np.inf], [2, nan, -np.inf]])).repeat(1, 7).requires_grad_()
    result = torch.sparse.mm(matrix, dense, reduce)
    assert_close(result, torch.stack([torch.zeros(21), dense[1], dense[1]]), equal_nan=True)
    result.backward(torch.ones(3, 21))
    assert dense.grad.tolist() == [[0, 0, 1] * 7, [2, 2, 1] * 7, [0, 0, 0] * 7]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_zeros_in_a_sparse_layout(layout):
    shape, model = (10**9, 10**8), torch.ones(1, 1, dtype=torch.float64)
    first = torch.zeros(shape, layout=layout, dtype=torch.float64, requires_grad=True)
    assert first.requires_grad
    for made in (
        first,
        first.new_zeros(shape),
        first.new_empty(*shape),
        torch.zeros_like(first, dtype=torch.float64),
        torch.zeros_like(first, layout=layout),
        torch.empty(*shape, layout=layout, dtype=torch.float64),
        torch.zeros_like(model.expand(shape), layout=layout),
        model.new_zeros(shape, layout=layout),
    ):
        assert (made.shape, made.layout, made.dtype, made._nnz()) == (shape, layout, torch.float64, 0)
    assert_close(first.new_zeros(2, layout=torch.strided), model.new_zeros(2))


@pytest.mark.parametrize(
    "call",
    listed("""
        t.ones(2, 2, layout=t.sparse_coo); t.zeros(2, 2, 2, layout=t.sparse_csr); t.zeros(2, 2, layout=t.sparse_bsr)
        t.zeros_like(U[None], layout=t.sparse_csr)
    """),
)
def test_layouts_that_a_factory_cannot_make(call):
    with pytest.raises(NotImplementedError, match="sparse"):
        evaluate(torch, call, leaves(torch))


def test_the_adjoint_conjugates():
    dense = torch.tensor([[0, 1 + 2j, 0], [3j, 0, 4]])
    for matrix in (dense.to_sparse(), dense.to_sparse_csr()):
        assert_close([each.to_dense() for each in (matrix.H, matrix.mH, matrix.adjoint())], [dense.mH] * 3)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_transforms_keep_derivatives_sparse(layout):
    functional, one = torch.autograd.functional, torch.ones((), requires_grad=True)
    matrix = torch.sparse_coo_tensor([[1, 0, 1], [7, 3, 7]], [1.0, 2.0, 3.0], (10**6, 10**9)).to_sparse(layout=layout)

    def values(derivative):
        assert derivative.layout is layout
        return derivative.to_sparse().coalesce().values().tolist()

    assert values(torch.func.grad(lambda s: s.square().sum())(matrix)) == [4, 8]
    assert values(torch.func.grad(lambda s: torch.func.grad(lambda t: t.pow(3).sum())(s).sum())(matrix)) == [12, 24]
    assert values(functional.jvp(torch.square, matrix, matrix)[1]) == [8, 32]
    assert values(torch.func.linearize(torch.square, matrix)[1](matrix)) == [8, 32]
    assert values(torch.func.grad(lambda s: one * 2)(matrix)) == [0, 0]
    assert values(torch.func.jvp(lambda x: matrix, (one,), (one,))[1]) == [0, 0]
    assert values(functional.hvp(torch.sum, matrix, matrix)[1]) == [0, 0]
    assert values(torch.autograd.grad(one * 2, matrix.requires_grad_(), materialize_grads=True)[0]) == [0, 0]


def test_a_sparse_dual_can_be_unpacked():
    forward_ad, dense = torch.autograd.forward_ad, torch.tensor([[0.0, 3.0]])
    with forward_ad.dual_level():
        square = forward_ad.make_dual(dense, torch.ones(1, 2)).to_sparse().square()
        assert [each.to_dense().tolist() for each in forward_ad.unpack_dual(square)] == [[[0, 9]], [[0, 6]]]
