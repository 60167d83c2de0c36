"""Custom operators, as custom Functions. What describes them to a compiler has no effect."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pullback import _absent
from pullback._core import Tensor, errors
from pullback._ops.export import is_recorded
from pullback.autograd import Function

_registered: dict[str, CustomOpDef] = {}


class CustomOpDef:
    def __init__(self, name: str, function: Callable[..., Any], mutates_args: Any) -> None:
        functools.update_wrapper(self, function)
        self._name, self._function, self._mutates = name, function, bool(mutates_args)
        self._signature = inspect.signature(function)
        self.register_autograd(self._refuse_backward)

    register_fake = staticmethod(_absent.unchanged)

    def _refuse_backward(self, ctx: Any, *gradients: Tensor) -> None:
        raise RuntimeError(f"{self._name} has no derivative; give it one with register_autograd")

    def register_autograd(self, backward: Callable[..., Any], /, *, setup_context: Any = None) -> None:
        def forward(ctx: Any, *args: Any) -> Any:
            output = self._function(*args)
            if setup_context is not None:
                setup_context(ctx=ctx, inputs=args, output=output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._differentiable: Any = type(self._name.replace("::", "_"), (Function,), methods)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = bound.arguments.values()
        listed = [item for value in values if isinstance(value, (list, tuple)) for item in value]
        if not any(map(_needs_derivative, (*values, *listed))):
            return self._function(*args, **kwargs)
        if self._mutates or bound.kwargs or any(map(_needs_derivative, listed)):
            raise NotImplementedError(
                f"pullback cannot differentiate {self._name}, since it writes to its arguments, or takes tensor lists "
                "or keyword-only arguments. Write it as an autograd.Function." + errors.here("it is called")
            )
        return self._differentiable.apply(*bound.args)


def _needs_derivative(value: object) -> bool:
    return isinstance(value, Tensor) and (is_recorded(value) or bool(value._tangents))


def custom_op(name: str, fn: Any = None, /, *, mutates_args: Any, **for_compilers: Any) -> Any:
    if fn is None:
        return lambda function: custom_op(name, function, mutates_args=mutates_args)
    _registered[name] = CustomOpDef(name, fn, mutates_args)
    return _registered[name]


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    return _absent.unchanged(func)


def register_autograd(op: str | CustomOpDef, backward: Any, /, *, setup_context: Any = None) -> None:
    if isinstance(op, str) and op not in _registered:
        raise RuntimeError(f"operator {op} does not exist")
    (_registered[op] if isinstance(op, str) else op).register_autograd(backward, setup_context=setup_context)
