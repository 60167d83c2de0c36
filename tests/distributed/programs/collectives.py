"""Checks of every collective and of the wrapper's details, made on each rank."""

import functools
import operator
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed import ReduceOp
from torch.nn.parallel import DistributedDataParallel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS, LAST = range(SIZE), SIZE - 1
DTYPES = [torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8, torch.int16, torch.int32]
DTYPES += [torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]
CHECKS = []
check = CHECKS.append


def of(rank, dtype=torch.float64):
    """Not contiguous, and small enough to be exact in every dtype."""
    return ((torch.arange(6).view(3, 2) + rank) % 4).to(dtype).T


def blank(dtype=torch.float64):
    return torch.zeros(2, 6, dtype=dtype)[:, ::2]


def same(found, expected):
    assert found.dtype is expected.dtype and found.tolist() == expected.tolist(), (found, expected)


@check
def identity():
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (RANK, SIZE, "nccl")
    assert dist.is_available() and dist.is_initialized() and dist.group.WORLD.size() == SIZE
    sampler = torch.utils.data.DistributedSampler(range(2 * SIZE), shuffle=False)
    assert list(sampler) == [RANK, RANK + SIZE]


@check
def reductions():
    pairwise = {ReduceOp.SUM: np.add, ReduceOp.PRODUCT: np.multiply, ReduceOp.MIN: np.minimum, ReduceOp.MAX: np.maximum}
    bitwise = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}
    for dtype in DTYPES:
        wide = torch.float64 if dtype.is_floating_point else dtype
        for op, combine in (pairwise if dtype.is_floating_point else pairwise | bitwise).items():
            dist.all_reduce(x := of(RANK, dtype), op)
            assert x.tolist() == functools.reduce(combine, [of(rank, wide).numpy() for rank in RANKS]).tolist()
    dist.all_reduce(x := torch.tensor(6e4, dtype=torch.float16), ReduceOp.AVG)
    assert x.item() == 6e4
    dist.all_reduce(x := torch.tensor(200 if RANK else 1, dtype=torch.uint8), ReduceOp.MIN)
    assert x.item() == 1
    dist.all_reduce(x := torch.full((SIZE + 1,), 1.0).index_fill(0, torch.tensor(RANK), torch.nan), ReduceOp.MAX)
    assert x.isnan().tolist() == [True] * SIZE + [False]
    dist.all_reduce(torch.zeros(0, 2))
    dist.reduce(x := of(RANK), LAST)
    same(x, sum(map(of, RANKS)) if RANK == LAST else of(RANK))
    dist.reduce_scatter(x := blank(), [of(RANK + rank) for rank in RANKS])
    same(x, sum(of(RANK + rank) for rank in RANKS))
    dist.reduce_scatter_tensor(y := blank(), torch.cat([of(RANK + rank) for rank in RANKS]))
    same(y, x)


@check
def movements():
    for dtype in DTYPES:
        everyones = [of(rank, dtype) for rank in RANKS]
        dist.broadcast(x := of(RANK, dtype), LAST)
        same(x, everyones[LAST])
        dist.all_gather(parts := [blank(dtype) for _ in RANKS], everyones[RANK])
        same(torch.stack(parts), torch.stack(everyones))
        dist.gather(everyones[RANK], parts := [blank(dtype) for _ in RANKS if RANK == LAST], LAST)
        assert [each.tolist() for each in parts] == [each.tolist() for each in everyones if RANK == LAST]
        dist.scatter(x := blank(dtype), everyones if RANK == 0 else None)
        same(x, everyones[RANK])
    for joined in (torch.cat([of(rank) for rank in RANKS]), torch.stack([of(rank) for rank in RANKS])):
        for whole in (torch.zeros_like(joined), torch.zeros_like(joined.mT.contiguous()).mT):
            dist.all_gather_into_tensor(whole, of(RANK))
            same(whole, joined)
    dist.all_gather(parts := [torch.zeros(rank) for rank in RANKS], torch.ones(RANK) * RANK)
    assert [each.tolist() for each in parts] == [[rank] * rank for rank in RANKS]
    dist.all_to_all(parts := [blank() for _ in RANKS], [of(2 * RANK + rank) for rank in RANKS])
    same(torch.stack(parts), torch.stack([of(2 * rank + RANK) for rank in RANKS]))
    sent = torch.full((sum(RANKS),), RANK)
    dist.all_to_all_single(x := torch.zeros(RANK * SIZE, dtype=torch.int64), sent, [RANK] * SIZE, list(RANKS))
    assert x.tolist() == [rank for rank in RANKS for _ in range(RANK)]


@check
def objects():
    mine = {"rank": RANK, "text": "x" * 1000 * RANK}
    everyones = [{"rank": rank, "text": "x" * 1000 * rank} for rank in RANKS]
    dist.all_gather_object(found := [None] * SIZE, mine)
    assert found == everyones
    dist.gather_object(mine, found := [None] * SIZE if RANK == LAST else None, LAST)
    assert found == (everyones if RANK == LAST else None)
    dist.broadcast_object_list(found := [mine, of(RANK)], LAST)
    assert found[0] == everyones[LAST] and found[1].equal(of(LAST))
    dist.scatter_object_list(found := [None], everyones if RANK == 0 else None)
    assert found == [mine]
    if RANK == 0 != LAST:
        dist.send_object_list([mine, None], LAST)
    if RANK == LAST != 0:
        assert dist.recv_object_list(found := [1, 2]) == 0 and found == [everyones[0], None]
    dist.barrier()  # or that receive from any rank could take what a quicker rank sends in the next check


@check
def pairs():
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    large, x, y = torch.zeros(300_000), blank(torch.bfloat16), blank()
    works = [dist.isend(of(RANK), after, tag=1), dist.isend(torch.full((300_000,), RANK + 1.0), after)]
    works += dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, of(RANK, torch.bfloat16), after), dist.P2POp(dist.irecv, large, before)]
    )
    assert dist.recv(x, before) == before and dist.recv(y, tag=1) == before
    assert all(work.wait() for work in works) and (large == before + 1).all()
    same(x, of(before, torch.bfloat16))
    same(y, of(before))


@check
def operations_in_flight():
    tensors = [of(RANK + number) for number in range(4)]
    works = [dist.all_reduce(each, async_op=True) for each in tensors]
    assert works[2].get_future().then(lambda future: future.value()[0] * 2).wait().equal(tensors[2] * 2)
    while not works[3].is_completed():
        time.sleep(0.001)
    for number, each in enumerate(tensors):
        same(each, sum(of(rank + number) for rank in RANKS))
    work = dist.barrier(async_op=True) if RANK == 0 else None
    if RANK == 0 and SIZE > 1:
        assert not work.is_completed()
        for rank in RANKS[1:]:
            dist.send(torch.ones(1), rank)
    elif RANK:
        dist.recv(torch.ones(1), 0)
        work = dist.barrier(async_op=True)
    work.wait()


@check
def slow_ranks_are_not_given_up():
    if RANK == 0 and SIZE > 1:
        time.sleep(1.5)
        dist.send(torch.ones(1), 1)
    elif RANK == 1:
        dist.recv(torch.ones(1), 0)
    dist.barrier()


@check
def subgroups():
    group = dist.new_group([LAST, 0] if SIZE > 1 else [0])
    members = sorted({0, LAST})
    dist.all_reduce(x := of(RANK), group=group)
    dist.broadcast(y := of(RANK), LAST, group)
    if RANK in members:
        assert dist.get_process_group_ranks(group) == members and dist.get_rank(group) == members.index(RANK)
        same(x + y, sum(map(of, members)) + of(LAST))
        model = DistributedDataParallel(nn.Linear(1, 1), process_group=group)
        model(torch.tensor([float(RANK)])).backward()
        assert model.module.weight.grad.item() == LAST / 2
    else:
        assert dist.get_rank(group) == -1 and group == dist.GroupMember.NON_GROUP_MEMBER
        same(x + y, 2 * of(RANK))
    dist.destroy_process_group(group)


@check
def writes_pass_the_barrier():
    weight = torch.ones(2, 3, dtype=torch.float64, requires_grad=True)
    for overwrite in (dist.all_reduce, lambda x: dist.broadcast(x, LAST), lambda x: dist.all_gather([x] * SIZE, x + 1)):
        loss = (weight * (x := of(RANK))).sum()
        overwrite(x)
        same(torch.autograd.grad(loss, weight)[0], of(RANK))
    loss = weight.square().sum()
    dist.all_reduce(weight)
    assert weight.is_leaf and (weight == SIZE).all()
    if SIZE > 1:
        with pytest.raises(RuntimeError, match="allow_stale_weights"):
            loss.backward()


@check
def no_gradient_is_lost_in_silence():
    x = of(RANK).requires_grad_()
    dist.all_reduce(y := x * 2, ReduceOp.MAX)
    with pytest.raises(RuntimeError, match=r"(?s)through all_reduce.*dist\.all_reduce\(y := x \* 2"):
        y.sum().backward()
    with pytest.warns(UserWarning, match="all_gather sends a tensor that requires grad") as caught:
        dist.all_gather(parts := [blank() for _ in RANKS], x * 2)
    assert caught[0].filename == __file__ and not parts[0].requires_grad
    with warnings.catch_warnings(action="error"), torch.no_grad():
        dist.all_gather(parts, x * 2)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(dist.nn.all_reduce, (of(0),), (of(0),))


@check
def differentiable_collectives():
    """Each is held against the same arithmetic on all ranks' inputs in one process, to second order."""
    nothing = torch.zeros(2, 3, dtype=torch.float64)
    cases = [
        (dist.nn.all_reduce, lambda xs, rank: sum(xs)),
        (lambda x: dist.nn.all_reduce(x, ReduceOp.AVG), lambda xs, rank: sum(xs) / SIZE),
        (lambda x: dist.nn.all_reduce(x, ReduceOp.MAX), lambda xs, rank: torch.stack(xs).amax(0)),
        (lambda x: dist.nn.all_reduce(x, ReduceOp.PRODUCT), lambda xs, rank: torch.stack(xs).prod(0)),
        (lambda x: dist.nn.all_gather(x)[RANK - 1], lambda xs, rank: xs[rank - 1]),
        (lambda x: dist.nn.broadcast(x, LAST), lambda xs, rank: xs[LAST]),
        (lambda x: dist.nn.gather(x, 0)[LAST], lambda xs, rank: nothing if rank else xs[LAST]),
        (lambda x: dist.nn.reduce(x, 0), lambda xs, rank: nothing if rank else sum(xs)),
        (lambda x: dist.nn.scatter([x * rank for rank in RANKS], 0), lambda xs, rank: xs[0] * rank),
        (lambda x: dist.nn.reduce_scatter(blank(), [x * rank for rank in RANKS]), lambda xs, rank: sum(xs) * rank),
        (
            lambda x: dist.nn.all_to_all([blank() for _ in RANKS], [x * rank for rank in RANKS])[0],
            lambda xs, rank: xs[0] * rank,
        ),
        (
            lambda x: dist.nn.all_to_all_single(blank().repeat(SIZE, 1), torch.cat([x * rank for rank in RANKS])),
            lambda xs, rank: torch.cat(xs) * rank,
        ),
    ]

    def derivatives(loss, xs):
        first = torch.autograd.grad(loss, xs, create_graph=True, materialize_grads=True)
        return first, torch.autograd.grad(sum(each.exp().sum() for each in first), xs, materialize_grads=True)

    for ours, plain in cases:
        xs = [(of(rank) / 4 + rank / 10).requires_grad_() for rank in RANKS]
        expected = derivatives(sum((plain(xs, rank) + rank).sin().sum() for rank in RANKS), xs)
        found = derivatives((ours(xs[RANK]) + RANK).sin().sum(), xs[RANK])
        torch.testing.assert_close([each[0] for each in found], [each[RANK] for each in expected])
    x = of(RANK).requires_grad_(RANK == 0)
    dist.nn.broadcast(x, 0).sum().backward()
    assert RANK or (x.grad == SIZE).all()


@check
def gradients_of_mixed_dtypes():
    dtypes = [torch.float16, torch.float64, torch.bfloat16, torch.float32, torch.float16]
    parameters = nn.ParameterList(torch.full((3,), RANK + 1, dtype=dtype) for dtype in dtypes)
    model = DistributedDataParallel(parameters)
    for times in (1, 2):
        sum((each.double() * 12288 * (2 if RANK == LAST else -1)).sum() for each in model.parameters()).backward()
        for each, dtype in zip(parameters, dtypes):
            same(each, torch.ones(3, dtype=dtype))
            same(each.grad, torch.full((3,), times * 12288 * (2 - LAST) / SIZE, dtype=dtype))


@check
def gradients_are_independent_tensors():
    model = DistributedDataParallel(nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last))
    model(torch.ones(1, 2, 2, 2) * RANK).sum().backward()
    kept = [each.grad for each in model.parameters()]
    assert kept[0].stride() == model.module.weight.stride() and kept[1].untyped_storage().nbytes() == 8
    model.zero_grad()
    model(torch.ones(3, 2, 2, 2)).sum().backward()
    torch.testing.assert_close(kept, [torch.full((2, 2, 2, 2), LAST / 2), torch.ones(2)])
    bias = model.module.bias.grad
    model(torch.ones(3, 2, 2, 2)).sum().backward()
    assert model.module.bias.grad is bias and bias.tolist() == [6, 6]


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.register_buffer("flag", torch.tensor(RANK == 0))
        self.register_buffer("scale", torch.tensor([RANK + 1.0]))
        self.register_buffer("positions", torch.arange(3).expand(2, 3))

    def forward(self, x):
        return super().forward(x) * self.scale


@check
def buffers():
    model, x = DistributedDataParallel(Scaled()), torch.ones(1)
    assert model.module.flag and model.module.scale == 1
    first = model(x)
    model.module.scale.fill_(10 + RANK)
    (first + model(x)).backward()
    assert model.module.scale == 10 and model.module.bias.grad.item() == pytest.approx(11)
    if RANK == LAST:
        with torch.no_grad():
            model(x)
    dist.barrier()
    for options, at_start in (({"broadcast_buffers": False}, RANK + 1), ({"forward_sync_buffers": False}, 1)):
        model = DistributedDataParallel(Scaled(), **options)
        model.module.scale += RANK
        model(x).backward()
        assert model.module.scale == at_start + RANK


@check
def no_sync_keeps_gradients_local():
    model = DistributedDataParallel(nn.Linear(1, 1))
    with model.no_sync():
        model(torch.tensor([float(RANK)])).backward()
    assert model.module.weight.grad.item() == RANK
    assert torch.autograd.grad(model(torch.tensor([float(RANK)])), model.module.weight)[0].item() == RANK


@check
def joining_without_the_finished_ranks():
    model = DistributedDataParallel(nn.Linear(1, 1))
    with dist.algorithms.Join([model], divide_by_initial_world_size=False):
        for _ in range(RANK + 1):
            model.zero_grad()
            model(torch.ones(1)).backward()
            assert model.module.bias.grad.item() == pytest.approx(1)


@check
def reduction_goes_on_during_backward():
    """Backward stops after the last layer, and calls nothing, until that layer's bucket has been averaged."""
    model = DistributedDataParallel(nn.Sequential(nn.Linear(2, 1000), nn.Linear(1000, 1000)), bucket_cap_mb=1)
    queue = model._replica.buckets[0].queue

    def pause(_):
        deadline = time.monotonic() + 30
        while not queue[-1].done:
            assert time.monotonic() < deadline
            time.sleep(0.002)

    model.module[0].weight.register_hook(pause)
    model(torch.ones(2)).sum().backward()


class Probe(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with pytest.raises(dist.DistBackendError, match="DataLoader worker"):
            dist.barrier()
        return dist.get_rank()


@check
def children():
    assert [int(each) for each in torch.utils.data.DataLoader(Probe(), num_workers=1)] == [RANK, RANK]
    if RANK == 0:
        code = "import torch; torch.distributed.init_process_group()"
        child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
        assert "not one of MPI's ranks" in child.stderr
    dist.barrier()


@check
def bad_arguments():
    x = torch.ones(2)
    for error, text, call in [
        (TypeError, "expected a Tensor", lambda: dist.all_reduce([x])),
        (TypeError, "ReduceOp", lambda: dist.all_reduce(x, "sum")),
        (RuntimeError, "BAND", lambda: dist.all_reduce(x, ReduceOp.BAND)),
        (RuntimeError, "AVG", lambda: dist.all_reduce(x.long(), ReduceOp.AVG)),
        (ValueError, "not part of the group", lambda: dist.broadcast(x, SIZE)),
        (ValueError, "a tensor for each", lambda: dist.all_gather([x] * (SIZE + 1), x)),
        (RuntimeError, "times", lambda: dist.all_gather_into_tensor(torch.ones(2 * SIZE + 1), x)),
        (RuntimeError, "cannot split", lambda: dist.all_to_all_single(x, x, [5] * SIZE, [5] * SIZE)),
        (ValueError, "tag", lambda: dist.send(x, 0, tag=-1)),
        (ValueError, "distinct", lambda: dist.new_group([0, 0])),
        (ValueError, "twice", dist.init_process_group),
        (RuntimeError, "lazy", lambda: DistributedDataParallel(nn.LazyLinear(1))),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert x.tolist() == [1, 1]


@check
def starting_again():
    model, old = DistributedDataParallel(nn.Linear(1, 1)), dist.group.WORLD
    dist.destroy_process_group()
    assert not dist.is_initialized()
    model.eval()(torch.ones(1))
    with pytest.raises(ValueError, match="not been initialized"):
        dist.barrier()
    with pytest.raises(ValueError, match="destroyed"):
        dist.barrier(old)
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=RANK, world_size=SIZE)
    model.train()(torch.tensor([float(RANK)])).backward()
    assert model.module.weight.grad.item() == pytest.approx(LAST / 2)


dist.init_process_group("nccl")
for each in CHECKS:
    each()
dist.barrier()
if RANK == 0:
    print(f"{len(CHECKS)} checks passed")
