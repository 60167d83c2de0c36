"""Collectives that write their results into tensors. A rank outside the group returns at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from pullback._core import Tensor
from pullback._core.memory import Array
from pullback.distributed import _host, _linked, _transfers, _work
from pullback.distributed._group import Call, ProcessGroup
from pullback.distributed._host import Kind
from pullback.distributed._transfers import Parts, ReduceOp
from pullback.distributed._work import Work, conclude, require_tensors
from pullback.distributed.distributed_c10d import member, resolve, seconds


def barrier(
    group: Any = None, async_op: bool = False, device_ids: Any = None, timeout: timedelta | None = None
) -> Work | None:
    if (ranks := resolve(group)) is None:
        return None
    limit = seconds(timeout, ranks.timeout)
    operation = ranks.post(Call("barrier"))
    operation.timeout = limit
    return conclude(operation, [], async_op)


def monitored_barrier(group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    barrier(group, timeout=timeout)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    require_tensors("broadcast", tensor)
    if (ranks := resolve(group)) is None:
        return None
    source = member("broadcast", ranks, src, group_src)
    if source != ranks.rank():
        _work.refuse_backward("broadcast", [tensor])
    elif _work.has_history(tensor):
        _work.warn_if_recorded("broadcast", [tensor])
    call = Call("broadcast", f"{Kind.of(tensor)}, from rank {ranks.ranks[source]}")
    return conclude(_transfers.broadcast(ranks, call, [tensor], source), [tensor], async_op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Work | None:
    """A sum or a mean is recorded like any in-place op. Its backward is an all_reduce too."""
    require_tensors("all_reduce", tensor)
    if (ranks := resolve(group)) is None:
        return None
    operation = _transfers.reduce(ranks, Call("all_reduce"), [tensor], op, lambda got, _: _host.write(tensor, got))
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        _work.refuse_backward(f"all_reduce with {op}", [tensor])
    elif _work.has_history(tensor):
        _work.replace_history(tensor, _linked.summing_adjoint(ranks, "all_reduce", tensor, op))
    return conclude(operation, [tensor], async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """The other ranks keep their values."""
    require_tensors("reduce", tensor)
    if (ranks := resolve(group)) is None:
        return None
    receiver = member("reduce", ranks, dst, group_dst)

    def deliver(values: Array, notes: Any) -> None:
        if receiver == ranks.rank():
            _host.write(tensor, values)

    operation = _transfers.reduce(ranks, Call("reduce", f"to rank {ranks.ranks[receiver]}"), [tensor], op, deliver)
    _work.refuse_backward("reduce", [tensor])
    return conclude(operation, [tensor], async_op)


def one_each(name: str, group: ProcessGroup, tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name}: expected a list with a tensor for each rank, but got {type(tensors).__name__}")
    require_tensors(name, *tensors)
    if len(tensors) != group.size():
        raise ValueError(f"{name}: expected a tensor for each of {group.size()} ranks, but got {len(tensors)}")
    return list(tensors)


def only_for(group: ProcessGroup, rank: int, tensor: Tensor) -> Parts:
    return [tensor if each == rank else None for each in range(group.size())]


def cut_like(name: str, group: ProcessGroup, whole: Tensor, part: Tensor) -> list[Tensor]:
    """Views of `whole`, which is a stack or a concatenation of a tensor like `part` for each rank."""
    require_tensors(name, whole, part)
    size = group.size()
    if whole.dtype is part.dtype and whole.numel() == size * part.numel():
        if whole.ndim and len(whole) % size == 0:
            pieces = whole.tensor_split(size)
            if Kind.of(pieces[0]) == Kind.of(part):
                return list(pieces)
        if whole.is_contiguous():
            return list(whole.view(size, *part.shape).unbind())
    raise RuntimeError(
        f"{name}: a {whole.dtype} tensor of shape {list(whole.shape)} is not {size} times a {part.dtype} tensor of "
        f"shape {list(part.shape)}"
    )


def cut_rows(name: str, group: ProcessGroup, whole: Tensor, counts: Sequence[int] | None) -> list[Tensor]:
    require_tensors(name, whole)
    rows = len(whole) if whole.ndim else -1
    listed = [rows // group.size()] * group.size() if counts is None or not len(counts) else list(map(int, counts))
    if len(listed) != group.size() or sum(listed) != rows or min(listed) < 0:
        raise RuntimeError(f"{name}: cannot split shape {list(whole.shape)} into {listed} among {group.size()} ranks")
    return list(whole.split(listed))


def reduce_scatter(
    output: Tensor, input_list: Any, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    require_tensors("reduce_scatter", output)
    if (ranks := resolve(group)) is None:
        return None
    inputs = one_each("reduce_scatter", ranks, input_list)
    if Kind.of(inputs[ranks.rank()]) != Kind.of(output) or any(each.dtype is not output.dtype for each in inputs):
        raise RuntimeError(
            f"reduce_scatter: the output is {Kind.of(output)}, but the inputs are "
            + ", ".join(str(Kind.of(each)) for each in inputs)
        )
    start = sum(each.numel() for each in inputs[: ranks.rank()])

    def deliver(values: Array, notes: Any) -> None:
        _host.write(output, values[start : start + math.prod(output.shape)])

    _work.warn_if_recorded("reduce_scatter", inputs)
    operation = _transfers.reduce(ranks, Call("reduce_scatter"), inputs, op, deliver)
    _work.refuse_backward("reduce_scatter", [output])
    return conclude(operation, [output], async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    if (ranks := resolve(group)) is None:
        return None
    return reduce_scatter(output, cut_like("reduce_scatter_tensor", ranks, input, output), op, ranks, async_op)


def _exchange(
    group: ProcessGroup, call: Call, outgoing: Parts, incoming: Parts, async_op: bool, whole: Tensor | None = None
) -> Work | None:
    """`whole` is the user's tensor, if `incoming` are views of it."""

    def deliver(arrays: list[Array], notes: Any) -> None:
        for tensor, array in zip(incoming, arrays):
            if tensor is not None:
                _host.write(tensor, array)

    outputs = [tensor for tensor in incoming if tensor is not None] if whole is None else [whole]
    _work.warn_if_recorded(call.name, outgoing)
    operation = _transfers.route(group, call, outgoing, incoming, deliver)
    _work.refuse_backward(call.name, outputs)
    return conclude(operation, outputs, async_op)


def all_gather(tensor_list: Any, tensor: Tensor, group: Any = None, async_op: bool = False) -> Work | None:
    """The ranks' tensors may differ in shape, if `tensor_list` has those shapes."""
    require_tensors("all_gather", tensor)
    if (ranks := resolve(group)) is None:
        return None
    incoming = one_each("all_gather", ranks, tensor_list)
    return _exchange(ranks, Call("all_gather"), [tensor] * ranks.size(), incoming, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    if (ranks := resolve(group)) is None:
        return None
    incoming = cut_like("all_gather_into_tensor", ranks, output_tensor, input_tensor)
    return _exchange(ranks, Call("all_gather"), [input_tensor] * ranks.size(), incoming, async_op, output_tensor)


def _at_root(name: str, group: ProcessGroup, root: int, tensors: Any) -> Parts:
    if root == group.rank():
        if tensors is None:
            raise ValueError(f"{name}: rank {group.ranks[root]} must pass {name}_list")
        return one_each(name, group, tensors)
    if tensors:
        raise ValueError(f"{name}: only rank {group.ranks[root]} may pass {name}_list")
    return [None] * group.size()


def gather(
    tensor: Tensor,
    gather_list: Any = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    require_tensors("gather", tensor)
    if (ranks := resolve(group)) is None:
        return None
    root = member("gather", ranks, dst, group_dst, default=0)
    call = Call("gather", f"to rank {ranks.ranks[root]}")
    return _exchange(ranks, call, only_for(ranks, root, tensor), _at_root("gather", ranks, root, gather_list), async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Any = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    require_tensors("scatter", tensor)
    if (ranks := resolve(group)) is None:
        return None
    root = member("scatter", ranks, src, group_src, default=0)
    call, outgoing = Call("scatter", f"from rank {ranks.ranks[root]}"), _at_root("scatter", ranks, root, scatter_list)
    return _exchange(ranks, call, outgoing, only_for(ranks, root, tensor), async_op)


def all_to_all(
    output_tensor_list: Any, input_tensor_list: Any, group: Any = None, async_op: bool = False
) -> Work | None:
    if (ranks := resolve(group)) is None:
        return None
    outgoing, incoming = (one_each("all_to_all", ranks, each) for each in (input_tensor_list, output_tensor_list))
    return _exchange(ranks, Call("all_to_all"), outgoing, incoming, async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    if (ranks := resolve(group)) is None:
        return None
    outgoing = cut_rows("all_to_all_single", ranks, input, input_split_sizes)
    incoming = cut_rows("all_to_all_single", ranks, output, output_split_sizes)
    return _exchange(ranks, Call("all_to_all"), outgoing, incoming, async_op, output)
