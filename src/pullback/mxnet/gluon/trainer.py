"""The Trainer, which applies an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pullback._core import errors
from pullback.mxnet import autograd
from pullback.mxnet import ndarray as nd
from pullback.mxnet import optimizer as optimizers
from pullback.mxnet._state import flags, step_listeners
from pullback.mxnet.base import MXNetError, refuse
from pullback.mxnet.gluon.parameter import Parameter, ParameterDict, named_arrays
from pullback.mxnet.ndarray.ndarray import describe

_PROGRESS = ("num_update", "lr", "m_schedule")  # the attributes of an optimizer that change during training


class Trainer:
    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: dict[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if kvstore not in (None, "device", "local") or compression_params:
            refuse(f"KVStore (kvstore={kvstore!r}, compression_params={compression_params})", "Leave both out.")
        if isinstance(params, (dict, ParameterDict)):
            params = [params[name] for name in sorted(params)]
        if not isinstance(params, (list, tuple)) or not all(isinstance(each, Parameter) for each in params):
            raise ValueError("params must be a list or a dict of Parameters, such as net.collect_params()")
        self._params: list[Parameter] = list(dict.fromkeys(params))
        if not isinstance(optimizer, optimizers.Optimizer):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise AssertionError("optimizer_params goes with the name of an optimizer, not with an Optimizer")
        optimizer.param_dict = dict(enumerate(self._params))
        self._optimizer: optimizers.Optimizer = optimizer
        self._scale = optimizer.rescale_grad
        self._states: dict[int, Any] = {}

    @property
    def optimizer(self) -> optimizers.Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def allreduce_grads(self) -> None:
        """With one context, the gradients are whole already."""

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update each parameter by its gradient divided by `batch_size`."""
        if flags.recording is not None:
            with autograd.pause():
                return self.step(batch_size, ignore_stale_grad)
        self._optimizer.rescale_grad = self._scale / float(batch_size)
        if updates := self._updates(ignore_stale_grad):
            self._optimizer._update_all(updates)
        for update in updates:
            update[1]._variable.is_fresh = False
        for listener in step_listeners:
            listener()

    update = step

    def _updates(self, ignore_stale_grad: bool) -> list[Any]:
        """An update for each parameter whose gradient is fresh."""
        updates, states = [], self._states
        for index, parameter in enumerate(self._params):
            if (weight := parameter._data) is None:
                if parameter._grad_req == "null" or (ignore_stale_grad and parameter._deferred_init):
                    continue
                weight = parameter.data()
            if (variable := weight._variable) is None:
                continue
            if variable.is_fresh:
                if index not in states:
                    states[index] = self._optimizer.create_state_multi_precision(index, weight)
                updates.append((index, weight, weight._grad, states[index]))
            elif not ignore_stale_grad:
                raise UserWarning(
                    f"Gradient of Parameter `{parameter.name}` has not been updated by backward since last `step`."
                    + errors.here("the step was asked for")
                    + "\nEither backward was not called, or the loss does not use this parameter. To leave such "
                    "parameters as they are, pass ignore_stale_grad=True."
                )
        return updates

    def save_states(self, fname: Any) -> None:
        """Save the optimizer's progress as a file of arrays. MXNet pickles it, so neither reads the other's."""
        optimizer = self._optimizer
        numbers = {name: getattr(optimizer, name) for name in _PROGRESS if hasattr(optimizer, name)}
        numbers |= {f"count.{index}": count for index, count in optimizer._index_update_count.items()}
        arrays = {name: nd.array([value], dtype="float64") for name, value in numbers.items()}
        nd.save(fname, arrays | dict(_state_arrays(self._states)))

    def load_states(self, fname: Any) -> None:
        optimizer, saved = self._optimizer, named_arrays(fname)
        counts = {index: int(saved[key]) for index in optimizer.param_dict if (key := f"count.{index}") in saved}
        states = {index: optimizer.create_state_multi_precision(index, self._params[index].data()) for index in counts}
        targets = dict(_state_arrays(states))
        layout = {name: describe(array) for name, array in saved.items() if name.startswith("state.")}
        if "num_update" not in saved or layout != {name: describe(array) for name, array in targets.items()}:
            raise MXNetError(f"{fname} does not hold the states of a {type(optimizer).__name__} for these parameters")
        for name, target in targets.items():
            target[:] = saved[name]
        vars(optimizer).update({name: float(saved[name]) for name in _PROGRESS if name in saved})
        optimizer.num_update, optimizer._index_update_count, self._states = int(saved["num_update"]), counts, states


def _state_arrays(state: Any, path: str = "state") -> Iterator[tuple[str, nd.NDArray]]:
    if isinstance(state, nd.NDArray):
        yield path, state
    elif state is not None:
        for key, part in state.items() if isinstance(state, dict) else enumerate(state):
            yield from _state_arrays(part, f"{path}.{key}")
