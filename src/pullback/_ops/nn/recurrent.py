"""LSTM cells and layers, fused. `gates` is [N, 4 H]: input, forget, candidate and output."""

from __future__ import annotations

from typing import Any

from pullback import _kernels as kernels
from pullback._core import Tensor
from pullback._core.define import primitive
from pullback._core.memory import Array
from pullback._core.native import Promotion
from pullback._core.rules.repair import nothing
from pullback._kernels.reference.recurrent import second_order_terms
from pullback._kernels.specs import Layout, Spec, same
from pullback._ops.indexing.subscripts import sliced
from pullback._ops.linalg.products import product
from pullback._ops.nn.fused import backward_kernel
from pullback._ops.pointwise.activations import sigmoid_backward, tanh_backward
from pullback._ops.shape.joining import cat


def _activated(gates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    admit, retain, candidate, emit = gates.chunk(4, -1)
    return admit.sigmoid(), retain.sigmoid(), candidate.tanh(), emit.sigmoid()


def _forward(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, retain, candidate, emit = _activated(gates)
    new_cell = retain * cell + admit * candidate
    return emit * new_cell.tanh(), new_cell


def _backward(dhidden: Tensor, dnew_cell: Tensor, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, retain, candidate, emit = _activated(gates)
    squashed = (retain * cell + admit * candidate).tanh()
    total = dnew_cell + tanh_backward(dhidden * emit, squashed)
    dgates = [
        sigmoid_backward(total * candidate, admit),
        sigmoid_backward(total * cell, retain),
        tanh_backward(total * admit, candidate),
        sigmoid_backward(dhidden * squashed, emit),
    ]
    return cat(dgates, -1), total * retain


def _double_backward(ugates: Tensor, ucell: Tensor, dhidden: Tensor, dnew_cell: Tensor, *inputs: Tensor) -> Any:
    gates, cell = inputs
    activated = admit, retain, candidate, _ = _activated(gates)
    squashed = (retain * cell + admit * candidate).tanh()
    *seeds, dgates, dcell = second_order_terms(
        ugates.chunk(4, -1), ucell, dhidden, dnew_cell, activated, cell, squashed
    )
    return *seeds, cat(dgates, -1), dcell


_second_gradients = backward_kernel(
    kernels.lstm_cell_double_backward,
    "ugates ucell dhidden dnew_cell gates cell",
    _double_backward,
    inputs="ugates ucell dhidden dnew_cell gates cell",
    outputs="ddhidden ddnew_cell dgates dcell",
    linear="ugates+ucell",
)


def _second_order(g: tuple[Tensor | None, ...], dhidden: Tensor, *others: Tensor) -> Any:
    if dhidden._reach is not None:  # only the composition passes a reach on (rule 5)
        return None
    seeds = [
        nothing(like.shape, like.dtype, like._device) if seed is None else seed for seed, like in zip(g, others[1:])
    ]
    return _second_gradients(*seeds, dhidden, *others)


_gradients = backward_kernel(
    kernels.lstm_cell_backward,
    "dhidden dnew_cell gates cell",
    _backward,
    inputs="dhidden dnew_cell gates cell",
    outputs="dgates dcell",
    linear="dhidden+dnew_cell",
    shortcut=_second_order,
)
lstm_cell = primitive(
    "lstm_cell",
    "gates cell",
    kernels.lstm_cell,
    joint=lambda g, gates, cell: _gradients(*g, gates, cell),
    inputs="gates cell",
    outputs="hidden new_cell",
    promotion=Promotion.SAME,
    composition=_forward,
    rounds_once=True,
    complex_adapter="composed",
)


def _unrolled(
    cell_step: Any, add_product: Any, join: Any, projected: Any, hidden: Any, cell: Any, weight: Any, reverse: bool
) -> Any:
    """The loop of `lstm_layer`, on tensors or on arrays."""
    count, steps = hidden.shape[0], []
    for start in range(0, projected.shape[0], count)[:: -1 if reverse else 1]:
        gates = add_product(projected[start : start + count], hidden, weight)
        hidden, cell = cell_step(gates, cell)
        steps.append((hidden, cell, gates))
    return *map(join, zip(*(steps[::-1] if reverse else steps))), hidden, cell


def _unrolled_arrays(xp: Any, projected: Array, hidden: Array, cell: Array, weight: Array, reverse: bool) -> Any:
    def add_product(gates: Array, hidden: Array, columns: Array) -> Array:
        kernels.matmul_add(gates, hidden, columns, False, False)
        return gates

    gates, columns = kernels.copy(projected), kernels.copy(weight.T)
    hiddens, cells, _, *last = _unrolled(kernels.lstm_cell, add_product, list, gates, hidden, cell, columns, reverse)
    return kernels.concatenate(0, *hiddens), kernels.concatenate(0, *cells), gates, *last


def _plus(first: Tensor | None, second: Tensor | None) -> Any:
    return second if first is None else first if second is None else first + second


def _through_time(
    g: tuple[Tensor | None, ...],
    needs: tuple[bool, ...],
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    reverse: bool,
    hiddens: Tensor,
    cells: Tensor,
    gates: Tensor,
) -> Any:
    count, total = hidden.shape[0], hiddens.shape[0]
    keys = [(slice(start, start + count), ...) for start in range(0, total, count)][:: -1 if reverse else 1]
    dhidden, dcell, found = g[3], g[4], []
    for step in reversed(range(len(keys))):
        direct = [None if each is None else sliced(each, keys[step]) for each in g[:3]]
        dhidden, dcell = _plus(dhidden, direct[0]), _plus(dcell, direct[1])
        if dhidden is None:
            dhidden = nothing(hidden.shape, hidden.dtype, hidden._device)
        if dcell is None:  # a needless reach would cost a scan for NaN in every step
            dcell = nothing(cell.shape, cell.dtype, cell._device)
            dcell._reach = dhidden._reach and dcell._reach
        dgates, dcell = _gradients(
            dhidden, dcell, sliced(gates, keys[step]), sliced(cells, keys[step - 1]) if step else cell
        )
        found.append(_plus(dgates, direct[2]))
        dhidden = product(found[-1], weight, False, False) if step or needs[1] else None
    dprojected, dweight = cat(found if reverse else found[::-1]), None
    if needs[3]:
        before = cat([hiddens[count:], hidden] if reverse else [hidden, hiddens[:-count]])
        dweight = product(dprojected, before, True, False)
    return dprojected, dhidden, dcell, dweight


# A whole layer, for sequences of one length. The weight's gradient is then one product, not a pass over the weight in
# each step. The cells and the gates are results because the rule reads them, and can so be differentiated again.
lstm_layer = primitive(
    "lstm_layer",
    "projected hidden cell weight reverse",
    kernels.Kernel(
        "lstm_layer",
        _unrolled_arrays,
        spec=Spec(lambda x, h, c, *rest: (*[Layout((len(x), h.shape[1]), x.dtype)] * 2, same(x), same(h), same(c))),
        is_composite=True,
    ),
    joint=_through_time,
    inputs="projected hidden cell weight",
    outputs="hiddens cells gates last_hidden last_cell",
    promotion=Promotion.SAME,
    composition=lambda *args: _unrolled(lstm_cell, lambda x, h, w: x + product(h, w, False, True), cat, *args),
    fills_gradients=False,
)
