"""The pointwise part of an LSTM cell. `gates` holds the pre-activations i, f, g, o side by side."""

from collections.abc import Sequence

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


def second_order_terms(
    u: Sequence[Array], uc: Array, gh: Array, gc: Array, activated: Sequence[Array], c: Array, squashed: Array
) -> tuple[Array, Array, list[Array], Array]:
    """The vjp of `lstm_cell_backward`, in arithmetic alone, so that it serves arrays and tensors alike.

    `u` (by gate) and `uc` are the gradients of its two results. Taken as a direction, they move each activation by
    its `_move`, and the new cell by `move`. `bend` is the gradient that then reaches the new cell.
    """
    admit, retain, candidate, emit = activated
    admit_slope, retain_slope, emit_slope = admit * (1 - admit), retain * (1 - retain), emit * (1 - emit)
    candidate_slope, squashed_slope = 1 - candidate * candidate, 1 - squashed * squashed
    admit_move, retain_move = u[0] * admit_slope, u[1] * retain_slope
    candidate_move, emit_move = u[2] * candidate_slope, u[3] * emit_slope
    move = admit_move * candidate + retain_move * c + candidate_move * admit + uc * retain
    total = gc + gh * emit * squashed_slope
    bend = gh * squashed_slope * (emit_move - 2 * move * emit * squashed)
    dgates = [
        admit_slope * (bend * candidate + total * (candidate_move + u[0] * candidate * (1 - 2 * admit))),
        retain_slope * (bend * c + total * (uc + u[1] * c * (1 - 2 * retain))),
        candidate_slope * (bend * admit + total * (admit_move - 2 * u[2] * admit * candidate)),
        emit_slope * gh * (move * squashed_slope + u[3] * squashed * (1 - 2 * emit)),
    ]
    return move * emit * squashed_slope + emit_move * squashed, move, dgates, bend * retain + total * retain_move


def lstm_cell_double_backward(
    xp: Namespace, ugates: Array, uc: Array, gh: Array, gc: Array, gates: Array, c: Array
) -> tuple[Array, Array, Array, Array]:
    activated = admit, retain, candidate, _ = _activated(xp, gates)
    squashed = xp.tanh(retain * c + admit * candidate)
    dgh, dgc, dgates, dc = second_order_terms(xp.split(ugates, 4, axis=-1), uc, gh, gc, activated, c, squashed)
    return dgh, dgc, xp.concatenate(dgates, axis=-1), dc
