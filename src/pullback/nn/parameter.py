"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from typing import Any

from pullback._core import Tensor
from pullback._core.native import name_in_errors
from pullback._ops.copying import reduced
from pullback._ops.creation.factories import empty
from pullback._ops.overriding import _disabled_torch_function_impl, overrides


class _ParameterMeta(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        return cls is Parameter and isinstance(instance, Tensor) and "_is_param" in vars(instance)


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A leaf on the memory of `data`, which joins a module's `parameters()` when it is assigned as an attribute.

    A tensor that overrides ops keeps its class, and is marked as a parameter.
    """

    __torch_function__: Any = _disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if data is None:
            data = empty(0, device=None)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter(): data must be a Tensor, not {type(data).__name__}")
        if cls is Parameter and overrides(type(data)):
            made = data.detach().requires_grad_(requires_grad)
            if type(made) is not type(data):
                raise RuntimeError(f"Parameter(): detach() must keep the class {type(data).__name__}, but it does not")
            vars(made)["_is_param"] = True
            return made
        return Tensor._make_subclass(cls, data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        memo[id(self)] = made = self.detach().clone()._as(type(self)).requires_grad_(self.requires_grad)
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return reduced(self, Parameter, Parameter, (self.data, self.requires_grad))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + repr(self._as(Tensor).requires_grad_(self.requires_grad))


class _BufferType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and "_is_buffer" in vars(instance)


class Buffer(Tensor, metaclass=_BufferType):
    """Marks a plain tensor, so that assigning it to a module registers it as a buffer."""

    persistent: bool
    __torch_function__: Any = _disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = empty(0, device=None) if data is None else data
        made = data.detach().requires_grad_(data.requires_grad)
        vars(made).update(persistent=persistent, _is_buffer=True)
        return made


class UninitializedTensorMixin:
    """Holds the place of a tensor whose shape a lazy module has yet to learn."""

    cls_to_become: type[Tensor]
    __torch_function__: Any = _disabled_torch_function_impl

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.data = empty(shape, device=self.device if device is None else device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    @property
    def shape(self) -> Any:
        raise RuntimeError("an uninitialized parameter or buffer has no shape yet; run the module's forward first")

    def numel(self) -> int:
        raise ValueError("an uninitialized parameter or buffer has no elements yet; run the module's forward first")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, None, self.dtype)


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[override]
    """Holds the place of a parameter whose shape a lazy module has yet to learn. `materialize` gives it one."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return empty(0, device=device, dtype=dtype)._as(cls).requires_grad_(requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):  # type: ignore[override]
    """Holds the place of a buffer whose shape a lazy module has yet to learn. `materialize` gives it one."""

    cls_to_become = Tensor
    __deepcopy__ = Parameter.__deepcopy__

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        made = empty(0, device=device, dtype=dtype)._as(cls).requires_grad_(requires_grad)
        vars(made).update(persistent=persistent, _is_buffer=True)
        return made


def is_lazy(param: Any) -> bool:
    return isinstance(param, UninitializedTensorMixin)


name_in_errors(Parameter, "pullback.nn.Parameter")
