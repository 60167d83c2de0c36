"""Deferred shapes in a user's `hybrid_forward`.

MXNet infers them from a symbolic graph. Here the first pass runs with stand-ins for the unsized parameters, and with
an `F` whose operators size such an operand from their input before they run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback.mxnet import ndarray as nd
from pullback.mxnet.gluon.parameter import Parameter


class Unsized(nd.NDArray):
    def __init__(self, parameter: Parameter) -> None:
        self.parameter, self._recording = parameter, None

    @property
    def _tensor(self) -> Any:  # type: ignore[override]
        self.parameter._finish_deferred_init()
        return self.parameter.data()._tensor


def _fully_connected(x: Any, options: dict[str, Any]) -> dict[str, Any]:
    units = options.get("num_hidden", 0)
    return {"weight": (units, x.size // len(x) if options.get("flatten", True) else x.shape[-1]), "bias": (units,)}


def _convolution(x: Any, options: dict[str, Any]) -> dict[str, Any]:
    filters = options["num_filter"]
    return {"weight": (filters, x.shape[1] // options.get("num_group", 1), *options["kernel"]), "bias": (filters,)}


def _deconvolution(x: Any, options: dict[str, Any]) -> dict[str, Any]:
    filters = options["num_filter"]
    return {"weight": (x.shape[1], filters // options.get("num_group", 1), *options["kernel"]), "bias": (filters,)}


def _per_channel(axis: int, names: str) -> Callable[..., dict[str, Any]]:
    return lambda x, options: dict.fromkeys(names.split(), (x.shape[options.get("axis", axis)],))


# For each operator: from its input and keywords, the shapes of its further operands, in order.
_OPERAND_SHAPES: dict[str, Callable[..., dict[str, Any]]] = {
    "FullyConnected": _fully_connected,
    "Convolution": _convolution,
    "Deconvolution": _deconvolution,
    "BatchNorm": _per_channel(1, "gamma beta moving_mean moving_var"),
    "InstanceNorm": _per_channel(1, "gamma beta"),
    "LayerNorm": _per_channel(-1, "gamma beta"),
    "dot": lambda x, options: {"rhs": (0, x.shape[-1]) if options.get("transpose_b") else (x.shape[-1], 0)},
}


class SizingOperators:
    def __getattr__(self, name: str) -> Any:
        if name not in _OPERAND_SHAPES:
            return getattr(nd, name)

        def size_then_call(*args: Any, **kwargs: Any) -> Any:
            operands = [*args, *kwargs.values()]
            if any(isinstance(operand, Unsized) for operand in operands):
                shapes = _OPERAND_SHAPES[name](args[0] if args else kwargs.get("data", operands[0]), kwargs)
                for key, operand in (dict(zip(shapes, args[1:])) | kwargs).items():
                    if isinstance(operand, Unsized) and key in shapes:
                        operand.parameter.shape = shapes[key]
            return getattr(nd, name)(*args, **kwargs)

        return size_then_call
