"""Tensors under `copy` and `pickle`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, errors, wrap
from pullback._core.memory import Array, flat_block, same_place_in
from pullback._core.native import TensorBase, inherit_cut
from pullback._kernels.transfer import moved
from pullback._ops import devices
from pullback._ops.export import method


def with_requires_grad(made: Tensor, requires_grad: bool) -> Tensor:
    """Set the flag without asking `__torch_function__`, which may read attributes that a new tensor has yet to get."""
    vars(TensorBase)["requires_grad"].__set__(made, requires_grad)
    return made


def leaf_of_type(cls: type[Tensor], values: Tensor, requires_grad: bool) -> Tensor:
    return with_requires_grad(values if cls is Tensor else values._as(cls), requires_grad)


def _set_state(tensor: Tensor, state: Any) -> None:
    """Restore what `__getstate__` gave, as pickle would."""
    if state is None:
        return
    if hasattr(tensor, "__setstate__"):
        tensor.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(tensor).update(attributes or {})
    for name, value in slots.items():
        setattr(tensor, name, value)


@method()
def __copy__(input: Tensor) -> Tensor:
    made = leaf_of_type(type(input), input._detached("copy.copy()"), input.requires_grad)
    _set_state(made, input.__getstate__())
    return made


@method()
def __deepcopy__(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Copies the whole storage, once for each `memo`, so that tensors which shared memory go on sharing it."""
    if not input.is_leaf or input._tangents:
        raise RuntimeError(
            "deepcopy works only on graph leaves, and this tensor was computed. Use clone() to keep its history, or "
            "detach().clone() to drop it."
            + (errors.origin(input.grad_fn) if input.grad_fn is not None else "")
            + errors.here("it is copied")
        )
    import copy  # whoever calls this has loaded it

    if id(input) in memo:
        return memo[id(input)]
    key = ("pullback storage", input._storage)
    if key not in memo:
        memo[key] = input._over(flat_block(input), ()).clone()
    values = memo[key]._over(same_place_in(memo[key]._array, input), input._levels)
    inherit_cut(values, (input._detached("copy.deepcopy()"),))
    made = memo[id(input)] = leaf_of_type(type(input), values, input.requires_grad)
    made.grad = copy.deepcopy(input.grad, memo)
    _set_state(made, copy.deepcopy(input.__getstate__(), memo))
    return made


def rebuild(
    cls: type[Tensor], bits: Array, dtype: dtypes.dtype, axes: list[int], requires_grad: bool, device: str = "cpu"
) -> Tensor:
    values = moved(kernels.copy(bits.view(dtype.numpy)).transpose(axes), devices.resolve(device))
    return leaf_of_type(cls, wrap(values, True), requires_grad)


def rebuild_on_meta(cls: type[Tensor], shape: Any, strides: Any, dtype: dtypes.dtype, requires_grad: bool) -> Tensor:
    from pullback._ops.creation.spaced import empty_strided  # which loads on first use

    return leaf_of_type(cls, empty_strided(shape, strides, dtype=dtype, device="meta"), requires_grad)


def rebuild_with_state(build: Callable[..., Tensor], arguments: tuple[Any, ...], state: Any) -> Tensor:
    _set_state(made := build(*arguments), state)
    return made


def reduced(tensor: Tensor, base: type, build: Callable[..., Tensor], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The result of `base.__reduce_ex__`. A subclass that extends that method gets the pair that it will unpack.

    Otherwise the state stands apart, which lets it refer back to the tensor.
    """
    state = tensor.__getstate__()
    if type(tensor).__reduce_ex__ is base.__reduce_ex__:
        return build, arguments, state
    return rebuild_with_state, (build, arguments, state)


@method()
def __reduce_ex__(input: Tensor, protocol: int) -> tuple[Any, ...]:
    """Pickle only the elements of `input`, in their order in memory, so that a row does not drag its data set along."""
    if input.is_meta:
        layout = tuple(input.shape), input.stride(), input.dtype
        return reduced(input, Tensor, rebuild_on_meta, (type(input), *layout, input.requires_grad))
    array = input._escape()
    is_reordered = not array.flags.c_contiguous and 0 not in array.strides
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis] * is_reordered)
    bits = array.transpose(order).view(array.dtype if input.is_complex() else f"u{array.itemsize}")
    arguments = type(input), bits, input.dtype, np.argsort(order).tolist(), input.requires_grad
    return reduced(input, Tensor, rebuild, arguments if input.is_cpu else (*arguments, str(input.device)))
