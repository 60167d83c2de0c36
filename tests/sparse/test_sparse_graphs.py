"""Sparse tensors as leaves and as gradients: the contract, Functions, optimizers and files."""

import copy
import io
import math
import pickle

import pytest
from replay_modes import replay

import pullback as torch
import pullback.nn.functional as F
from pullback import nn
from pullback.autograd import grad, gradcheck, gradgradcheck
from pullback.testing import assert_close
from pullback.utils.checkpoint import checkpoint

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=str)


def matrix(layout=torch.sparse_coo):
    return torch.tensor([[0.0, 1, 0], [2, 0, 3]]).to_sparse(layout=layout)


def column():
    return torch.tensor([[1.0], [10], [100]], requires_grad=True)


@each_layout
def test_a_leaf_gets_a_gradient_with_its_own_pattern(layout):
    leaf, seen = matrix(layout).requires_grad_(), []
    leaf.register_hook(lambda g: seen.append(g.layout) or g * 2)
    for _ in range(2):
        (leaf @ column()).sum().backward()
    assert seen == [layout] * 2 and leaf.grad.layout is layout and leaf.grad._nnz() == 3
    assert leaf.grad.to_dense().tolist() == [[0, 40, 0], [4, 0, 400]]


def test_a_place_that_is_named_twice_gets_its_gradient_once():
    leaf = torch.sparse_coo_tensor([[0, 0], [1, 1]], [1.0, 2.0], (1, 3), requires_grad=True)
    assert grad((leaf @ column()).sum() + leaf.sum(), leaf)[0].to_dense().tolist() == [[0, 11, 0]]


def test_a_sparse_output_takes_a_dense_or_a_sparse_seed():
    weights = torch.ones(2, requires_grad=True)
    made = torch.sparse_coo_tensor([[0, 1], [1, 1]], weights, (2, 3))
    assert grad(made, weights, matrix())[0].tolist() == grad(made, weights, matrix().to_dense())[0].tolist() == [1, 0]


def test_a_zero_gradient_is_sparse():
    leaf = matrix().requires_grad_()
    assert grad(leaf.sign().sum(), leaf)[0].values().tolist() == [0, 0, 0]


@each_layout
def test_gradcheck_takes_sparse_inputs(layout):
    inputs = matrix(layout).double().requires_grad_(), column().detach().double().requires_grad_()
    assert gradcheck(lambda a, x: (a.sin() @ x, a * a), inputs, masked=True)
    assert gradgradcheck(lambda a, x: a.sin() @ x, inputs)


def test_a_sparse_primal_has_a_tangent():
    _, tangent = torch.func.jvp(lambda a: a.square() @ column().detach(), (matrix(),), (matrix(),))
    assert tangent.tolist() == [[20], [1808]]


@pytest.mark.parametrize("write", [lambda a: a.mul_(0), lambda a: a._values().zero_(), lambda a: a.zero_()])
@pytest.mark.parametrize("way", ["op", "saved", "kept"])
def test_rule_1_backward_sees_the_old_values(write, way):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, x):
            ctx.save_for_backward(a)
            ctx.a = a
            return a @ x

        @staticmethod
        def backward(ctx, g):
            return None, (ctx.a if way == "kept" else ctx.saved_tensors[0]).t() @ g

    a, x = matrix(), column()
    result = a @ x if way == "op" else Product.apply(a, x)
    write(a)
    assert not a.to_dense().any() and grad(result.sum(), x)[0].tolist() == [[2], [1], [3]]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_rule_2_stale_weights_are_refused(is_sparse):
    weights = (matrix() if is_sparse else torch.ones(3)).requires_grad_()
    loss = ((weights if is_sparse else torch.sparse_coo_tensor(matrix().indices(), weights)) @ column()).sum()
    with torch.no_grad():
        weights.mul_(2)
    with pytest.raises(RuntimeError, match="allow_stale_weights"):
        loss.backward()


def test_writes_keep_values_and_history_together():
    weights = torch.ones(3, requires_grad=True)
    computed = weights * 2
    made, on_leaf = (torch.sparse_coo_tensor(matrix().indices(), each).coalesce() for each in (computed, weights))
    computed.mul_(5)
    on_leaf.mul_(3)
    assert weights.tolist() == [1, 1, 1] and (made + on_leaf).sum() == 15
    assert grad((made + on_leaf).sum(), weights)[0].tolist() == [5, 5, 5]
    with pytest.raises(RuntimeError, match="view"):
        made.values().mul_(2)
    with pytest.raises(RuntimeError, match="leaf"):
        matrix().requires_grad_().mul_(2)


def test_a_function_takes_and_gives_sparse_tensors():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            return a * 2

        @staticmethod
        def backward(ctx, g):
            return g * 7

    leaf = matrix().requires_grad_()
    (Double.apply(leaf) @ column()).sum().backward()
    assert leaf.grad.values().tolist() == [70, 7, 700]


def test_rule_4_a_backward_that_detaches_a_sparse_tensor():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.save_for_backward(a)
            return a * a

        @staticmethod
        def backward(ctx, g):
            with torch.no_grad():
                return 2 * g * ctx.saved_tensors[0]

    weights = torch.ones(3, requires_grad=True)
    total = Square.apply(torch.sparse_coo_tensor(matrix().indices(), weights)).sum()
    (slope,) = grad(total, weights, create_graph=True)
    assert slope.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="Square"):
        grad((slope + weights).sum(), weights)


def test_rule_5_what_is_cut_off_or_not_stored_contributes_zero():
    weights, x = torch.tensor([1.0, -1.0, math.nan], requires_grad=True), column()
    made = torch.sparse_coo_tensor(matrix().indices(), weights).sqrt()
    slopes = grad((made @ x)[0].sum(), (weights, x))
    assert slopes[0].tolist() == [5, 0, 0] and slopes[1].tolist() == [[0], [1], [0]]
    assert (matrix() @ torch.tensor([math.nan, 1, 1]))[0] == 1


def test_rule_6_the_error_names_the_cut():
    with pytest.raises(RuntimeError, match=r"detach\(\)"):
        (matrix().requires_grad_().detach() @ torch.ones(3)).sum().backward()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    leaf, x = torch.sparse_coo_tensor([[1, 0], [2, 1]], [1.0, 2.0], requires_grad=True), column()
    checkpoint(lambda a, x: (a.square() @ x).sum(), leaf, x, use_reentrant=use_reentrant).backward()
    assert leaf.grad.values().tolist() == [40, 200] and x.grad.tolist() == [[0], [4], [1]]


@pytest.mark.parametrize("write", [lambda a: a.mul_(5), lambda a: a.zero_()])
def test_a_checkpoint_recomputes_with_the_matrix_that_it_read(write):
    a, x = matrix(), column()
    loss = checkpoint(lambda x: (a @ x).square().sum(), x, use_reentrant=False)
    after = write(a).to_dense()
    assert grad(loss, x)[0].tolist() == [[1208], [20], [1812]] and a.to_dense().equal(after)


@pytest.mark.parametrize("kind", ["constant", "learned", "embedding"])
def test_replay_changes_no_bit(kind):
    def trained(wrap):
        torch.manual_seed(0)
        links, table = torch.eye(4).roll(1, 0).to_sparse(), nn.Embedding(4, 3, sparse=kind == "embedding")
        strengths = torch.ones(4, requires_grad=kind == "learned")
        optimizer, rows = torch.optim.SGD([table.weight, strengths], 0.1), torch.arange(4)

        @wrap
        def step(indices):
            optimizer.zero_grad()
            built = torch.sparse_coo_tensor(indices, strengths, (4, 4))
            ((links @ (built @ table(rows))).tanh().square() * rows[:, None]).sum().backward()
            optimizer.step()

        for count in range(12):
            step(torch.stack([rows, rows.roll(count)]))
            links.mul_(0.9)
        return table.weight.tolist(), strengths.tolist()

    with replay("off"):
        expected = trained(lambda step: step)
    assert trained(lambda step: step) == trained(torch.compile) == expected


def test_a_sparse_parameter_trains_moves_and_loads():
    def layer():
        module = nn.Module()
        module.weight = nn.Parameter(matrix())
        module.register_buffer("links", matrix(torch.sparse_csr))
        return module.double()

    module = layer()
    optimizer = torch.optim.SGD(module.parameters(), 1, momentum=0.5, weight_decay=0.5)
    (module.weight @ column().double()).sum().backward()
    optimizer.step()
    assert isinstance(module.weight, nn.Parameter) and module.weight.values().tolist() == [-9.5, 0, -98.5]
    other = layer()
    other.load_state_dict(module.state_dict())
    for each in (other, copy.deepcopy(module)):
        assert isinstance(each.weight, nn.Parameter) and each.weight.equal(module.weight) and each.weight.requires_grad
    assert repr(module.weight).startswith("Parameter containing:\ntensor(indices=")


# ---- Sparse gradients of dense tables ----


def test_an_embedding_has_a_row_for_each_look_up():
    table = nn.Embedding(10, 2, padding_idx=0, sparse=True)
    for rows in ([[1, 0], [1, 3]], [7, 0, 7]):
        table(torch.tensor(rows)).sum().backward()
    assert table.weight.grad._indices().tolist() == [[1, 1, 3, 7, 7]]
    assert nn.utils.clip_grad_norm_(table.parameters(), 1).item() == pytest.approx(18**0.5)
    assert table.weight.grad.norm().item() == pytest.approx(1)
    table.zero_grad(set_to_none=False)
    assert table.weight.grad._nnz() == 0


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "use",
    [
        lambda w, i, sparse: F.embedding(i, w, 1, scale_grad_by_freq=True, sparse=sparse),
        lambda w, i, sparse: F.embedding_bag(i, w, mode="mean", sparse=sparse),
        lambda w, i, sparse: sum(F.embedding(each, w, sparse=sparse) for each in (i, i, i.flip(0))),
        lambda w, i, sparse: F.embedding(i, w, sparse=sparse) @ w.t(),
        lambda w, i, sparse: w[i] * F.embedding(i, w, sparse=sparse),
        lambda w, i, sparse: F.embedding(i, w * 2, sparse=sparse),
        lambda w, i, sparse: w.gather(0, i, sparse_grad=sparse),
    ],
)
def test_a_sparse_gradient_is_the_dense_one_to_second_order(use, dtype):
    def slopes(sparse):
        table = torch.arange(8.0).view(4, 2).to(dtype).requires_grad_()
        (first,) = grad(use(table, torch.tensor([[1, 3], [3, 0]]), sparse).square().sum(), table, create_graph=True)
        return first.to_dense(), grad(first.square().sum(), table)[0].to_dense()

    assert_close(slopes(True), slopes(False))


@pytest.mark.parametrize(
    ("name", "dense_name", "options"),
    [
        ("SGD", "SGD", {}),
        ("SGD", "SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adagrad", "Adagrad", {"lr_decay": 0.1}),
        ("SparseAdam", "Adam", {"maximize": True}),
    ],
)
def test_optimizers_take_sparse_gradients(name, dense_name, options):
    def trained(name, sparse):
        table = nn.Embedding.from_pretrained(torch.arange(1.0, 11).view(5, 2), freeze=False, sparse=sparse)
        optimizer = getattr(torch.optim, name)(table.parameters(), 0.1, **options)
        scaler = torch.amp.GradScaler(enabled=table.weight.is_cuda)
        for _ in range(4):
            optimizer.zero_grad()
            scaler.scale(table(torch.tensor([1, 3, 1])).sin().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return table.weight

    assert_close(trained(name, True), trained(dense_name, False))


@pytest.mark.parametrize(
    ("name", "options", "sparse", "complaint"),
    [
        ("Adam", {}, True, "SparseAdam"),
        ("RMSprop", {}, True, "SparseAdam"),
        ("SGD", {"weight_decay": 0.1}, True, "weight_decay"),
        ("Adagrad", {"weight_decay": 0.1}, True, "weight_decay"),
        ("SparseAdam", {}, False, "use Adam"),
    ],
)
def test_optimizers_refuse_the_wrong_kind_of_gradient(name, options, sparse, complaint):
    table = nn.Embedding(3, 2, sparse=sparse)
    table(torch.tensor([1])).sum().backward()
    with pytest.raises(RuntimeError, match=complaint):
        getattr(torch.optim, name)(table.parameters(), 0.1, **options).step()


# ---- Files ----


def through_file(value, is_zip):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    return torch.load(io.BytesIO(file.getvalue()))


@each_layout
@pytest.mark.parametrize(
    "copied",
    [
        lambda x: through_file(x, True),
        lambda x: through_file(x, False),
        lambda x: pickle.loads(pickle.dumps(x)),
        copy.deepcopy,
        copy.copy,
    ],
)
def test_copies(layout, copied):
    assert_close(copied(matrix(layout)), matrix(layout))
    parameter = copied(nn.Parameter(matrix(layout)))
    assert isinstance(parameter, nn.Parameter) and parameter.requires_grad and parameter.equal(matrix(layout))


@pytest.mark.host
def test_a_file_with_an_index_out_of_range_is_refused():
    made = torch.sparse_coo_tensor([[0x1234]], [1.0], (0x2000,))
    torch.save(made, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.load(io.BytesIO(file.getvalue().replace(b"\x34\x12\0\0\0\0\0\0", b"\x34\x72\0\0\0\0\0\0")))


def test_assert_close_sees_a_value_that_only_one_side_stores():
    with pytest.raises(AssertionError, match="not close"):
        assert_close(matrix(), matrix() + torch.eye(2, 3).to_sparse())
    with pytest.raises(AssertionError, match="layout"):
        assert_close(matrix(), matrix().to_dense())


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_an_unused_sparse_output_gets_sparse_zeros(layout):
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(ctx, v):
            links = torch.sparse_coo_tensor([[5, 1, 5], [7, 10**8, 7]], v * 2, (10**6, 10**9))
            return links.to_sparse(layout=layout), v * 3

        @staticmethod
        def backward(ctx, by_links, g):
            assert (by_links.layout, by_links.shape, by_links._nnz()) == (layout, (10**6, 10**9), 2)
            return 2 * by_links.values()[[1, 0, 1]] + 3 * g

    v = torch.ones(3, requires_grad=True)
    Both.apply(v)[1].sum().backward()
    assert v.grad.tolist() == [3, 3, 3]
