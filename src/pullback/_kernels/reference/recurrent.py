"""The pointwise part of an LSTM cell. `gates` holds the pre-activations i, f, g, o side by side."""

from . import Array, Namespace
from .activations import sigmoid


def _activated(xp: Namespace, gates: Array) -> tuple[Array, Array, Array, Array]:
    admit, retain, candidate, emit = xp.split(gates, 4, axis=-1)
    return sigmoid(xp, admit), sigmoid(xp, retain), xp.tanh(candidate), sigmoid(xp, emit)


def lstm_cell(xp: Namespace, gates: Array, c: Array) -> tuple[Array, Array]:
    admit, retain, candidate, emit = _activated(xp, gates)
    c_new = retain * c + admit * candidate
    return emit * xp.tanh(c_new), c_new


def lstm_cell_backward(xp: Namespace, gh: Array, gc: Array, gates: Array, c: Array) -> tuple[Array, Array]:
    admit, retain, candidate, emit = _activated(xp, gates)
    squashed = xp.tanh(retain * c + admit * candidate)
    dc_new = gc + gh * emit * (1 - squashed * squashed)
    dgates = [
        dc_new * candidate * admit * (1 - admit),
        dc_new * c * retain * (1 - retain),
        dc_new * admit * (1 - candidate * candidate),
        gh * squashed * emit * (1 - emit),
    ]
    return xp.concatenate(dgates, axis=-1), dc_new * retain
