"""The pointwise part of an LSTM cell, fused. `gates` is [N, 4 H]: input, forget, candidate and output."""

from __future__ import annotations

from pullback import _kernels as kernels
from pullback._core import Tensor
from pullback._core.define import primitive
from pullback._core.native import Promotion
from pullback._ops.activations import sigmoid_backward, tanh_backward
from pullback._ops.fused import backward_kernel
from pullback._ops.joining import cat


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


_gradients = backward_kernel(
    kernels.lstm_cell_backward,
    "dhidden dnew_cell gates cell",
    _backward,
    inputs="dhidden dnew_cell gates cell",
    outputs="dgates dcell",
    linear="dhidden+dnew_cell",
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
)
