"""Recurrent cells. Each takes one step, `cell(input, states) -> (output, states)`, or many with `unroll`."""

from __future__ import annotations

from typing import Any

from pullback.mxnet import ndarray as nd
from pullback.mxnet.base import choose
from pullback.mxnet.gluon.block import Block, HybridBlock
from pullback.mxnet.gluon.nn.basic_layers import Stack
from pullback.mxnet.ndarray import NDArray
from pullback.mxnet.ndarray.ndarray import lift
from pullback.nn.functional._recurrent import CELLS

States = list[NDArray]
StateInfo = list[dict[str, Any]]


class Stateful(Block):
    def state_info(self, batch_size: int = 0) -> StateInfo:
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> States:
        """The first states: zeros, or what `func(shape=..., **kwargs)` makes."""
        return [(func or nd.zeros)(shape=info["shape"], **kwargs) for info in self.state_info(batch_size)]

    def _add_weights(self, prefix: str, shapes: dict[str, tuple[int, ...]], inits: dict[str, Any], dtype: Any) -> None:
        for name, shape in shapes.items():
            options = {"shape": shape, "init": inits[name], "dtype": dtype, "allow_deferred_init": True}
            setattr(self, prefix + name, self.params.get(prefix + name, **options))


def gate_shapes(gates: int, inputs: int, recurrent: int) -> dict[str, tuple[int, ...]]:
    return {"i2h_weight": (gates, inputs), "h2h_weight": (gates, recurrent), "i2h_bias": (gates,), "h2h_bias": (gates,)}


def _steps(length: int, inputs: Any, axis: int) -> list[NDArray]:
    count = inputs.shape[axis] if isinstance(inputs, NDArray) else len(inputs)
    if length not in (None, count):
        raise ValueError(f"unroll was given the length {length}, but the inputs have {count} steps")
    if not isinstance(inputs, NDArray):
        return list(inputs)
    parts = inputs.split(count, axis, squeeze_axis=True)
    return parts if count > 1 else [parts]


def _reversed(steps: list[NDArray], valid_length: NDArray | None) -> list[NDArray]:
    if valid_length is None:
        return steps[::-1]
    return _steps(len(steps), nd.SequenceReverse(nd.stack(*steps), valid_length, True), 0)


class RecurrentCell(Stateful):
    def reset(self) -> None:
        """Cells keep nothing between sequences."""

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: NDArray | None = None,
    ) -> tuple[Any, States]:
        """Run over a list of steps, or an array of them. Outputs past `valid_length` are zero."""
        axis = choose("layout", layout[:2], {"TN": 0, "NT": 1})
        steps = _steps(length, inputs, axis)
        if begin_state is None:
            begin_state = self.begin_state(len(steps[0]), ctx=steps[0].context, dtype=steps[0].dtype)
        outputs, states = self._run(steps, begin_state, valid_length)
        if valid_length is not None:
            outputs = _steps(length, nd.SequenceMask(nd.stack(*outputs), valid_length, True), 0)
            merge_outputs = merge_outputs is None or merge_outputs
        return nd.stack(*outputs, axis=axis) if merge_outputs else outputs, states

    def _run(self, steps: list[NDArray], states: States, valid_length: NDArray | None) -> tuple[list[NDArray], States]:
        outputs, history = [], []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            states = [nd.SequenceLast(nd.stack(*each), valid_length, True) for each in zip(*history)]
        return outputs, states


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    pass


class _GatedCell(HybridRecurrentCell):
    _gate_count = _state_count = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size = hidden_size
        shapes = gate_shapes(self._gate_count * hidden_size, input_size, hidden_size)
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        self._add_weights("", shapes, dict(zip(shapes, inits)), "float32")

    def _alias(self) -> str:
        return {1: "rnn", 3: "gru", 4: "lstm"}[self._gate_count]

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._state_count)]

    def infer_shape(self, x: NDArray, *rest: Any) -> None:
        self._reg_params["i2h_weight"].shape = (0, x.size // len(x))

    def hybrid_forward(
        self, F: Any, inputs: NDArray, states: States, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> tuple[NDArray, States]:
        incoming = F.FullyConnected(inputs, i2h_weight, i2h_bias)
        states = self._next(incoming, F.FullyConnected(states[0], h2h_weight, h2h_bias), states)
        return states[0], states

    def _next(self, incoming: NDArray, recurrent: NDArray, states: States) -> States:
        raise NotImplementedError


def _activated(x: NDArray, activation: Any) -> NDArray:
    return nd.Activation(x, activation) if isinstance(activation, str) else activation(x)


class RNNCell(_GatedCell):
    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation

    def _next(self, incoming: NDArray, recurrent: NDArray, states: States) -> States:
        return [_activated(nd.add(incoming, recurrent), self._activation)]


class LSTMCell(_GatedCell):
    _gate_count, _state_count = 4, 2

    def __init__(
        self, *args: Any, activation: Any = "tanh", recurrent_activation: Any = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def _next(self, incoming: NDArray, recurrent: NDArray, states: States) -> States:
        admit, retain, candidate, emit = nd.add(incoming, recurrent).split(4)
        admit, retain, emit = (_activated(gate, self._recurrent_activation) for gate in (admit, retain, emit))
        cell = retain * states[1] + admit * _activated(candidate, self._activation)
        return [emit * _activated(cell, self._activation), cell]


class GRUCell(_GatedCell):
    _gate_count = 3

    def _next(self, incoming: NDArray, recurrent: NDArray, states: States) -> States:
        return [_gru_step(incoming, recurrent, states[0])]


_gru_step = lift(lambda incoming, recurrent, hidden: CELLS["GRU"](incoming, recurrent, (hidden,))[0], "GRUCell")


class _Composite(RecurrentCell):
    """Its states are those of its children, one after the other."""

    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def _shares(self, states: States) -> list[tuple[Any, States]]:
        if len(states) != len(self.state_info()):
            raise ValueError(f"{type(self).__name__} has {len(self.state_info())} states, but got {len(states)}")
        remaining = iter(states)
        return [(cell, [next(remaining) for _ in cell.state_info()]) for cell in self._cells()]


class SequentialRNNCell(_Composite, Stack):
    def forward(self, inputs: NDArray, states: States) -> tuple[NDArray, States]:
        (output,), states = self._run([inputs], states, None, stepwise=True)
        return output, states

    def _run(
        self, steps: list[NDArray], states: States, valid_length: NDArray | None, stepwise: bool = False
    ) -> tuple[list[NDArray], States]:
        final: States = []
        for cell, share in self._shares(states):
            steps, share = (RecurrentCell if stepwise else type(cell))._run(cell, steps, share, valid_length)
            final += share
        return steps, final


class HybridSequentialRNNCell(SequentialRNNCell, HybridRecurrentCell):
    pass


class BidirectionalCell(_Composite, HybridRecurrentCell):
    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")

    def forward(self, *args: Any) -> Any:
        raise NotImplementedError("A BidirectionalCell needs the whole sequence. Use unroll.")

    def _run(self, steps: list[NDArray], states: States, valid_length: NDArray | None) -> tuple[list[NDArray], States]:
        (left, left_states), (right, right_states) = self._shares(states)
        onwards, left_states = left._run(steps, left_states, valid_length)
        backwards, right_states = right._run(_reversed(steps, valid_length), right_states, valid_length)
        return list(map(nd.concat, onwards, _reversed(backwards, valid_length))), left_states + right_states


class DropoutCell(HybridRecurrentCell):
    def __init__(self, rate: float, axes: Any = (), prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def hybrid_forward(self, F: Any, inputs: NDArray, states: States) -> tuple[NDArray, States]:
        return F.Dropout(inputs, self._rate, axes=self._axes), states


class ModifierCell(_Composite, HybridRecurrentCell):
    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell


class ResidualCell(ModifierCell):
    def hybrid_forward(self, F: Any, inputs: NDArray, states: States) -> tuple[NDArray, States]:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs), states

    def _run(self, steps: list[NDArray], states: States, valid_length: NDArray | None) -> tuple[list[NDArray], States]:
        outputs, states = self.base_cell._run(steps, states, valid_length)
        return list(map(nd.elemwise_add, outputs, steps)), states
