"""`ops.<namespace>.<name>`: the operators that `library` has registered, and pullback's own as `aten`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pullback
from pullback import _absent, library

# The functions of `nn.functional` whose arguments come in the order of the operator's.
_LAYERS = (
    "avg_pool2d avg_pool3d gelu glu hardsigmoid hardswish hardtanh leaky_relu linear mish one_hot pad "
    "scaled_dot_product_attention silu softplus"
)

load_library = _absent.refusal(
    "pullback cannot load PyTorch's C++ extensions; define the operator with torch.library.custom_op", OSError
)


def _to_copy(input: Any, *, layout: Any = None, pin_memory: bool = False, **options: Any) -> Any:
    if layout not in (None, input.layout):
        raise NotImplementedError("aten::_to_copy does not change the layout; use to_sparse() or to_dense()")
    return input.to(copy=True, **options)


def _slice(input: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return input[(*[slice(None)] * range(input.ndim)[dim], slice(start, end, step))]


def _elu(input: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * pullback.nn.functional.elu(input.where(input > 0, input * input_scale), alpha)


def _stft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """This overload never pads. The overload `center` is the public function."""
    options = normalized, onesided, return_complex, align_to_window
    return pullback.stft(input, n_fft, hop_length, win_length, window, False, "constant", *options)


def _unique_consecutive(
    input: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Any, ...]:
    """Always three tensors. Without `dim`, those that were not asked for are empty."""
    values, inverse, counts = pullback.unique_consecutive(input, True, True, dim)
    if dim is None or input.ndim == 1:
        inverse = inverse if return_inverse else inverse.new_empty(0)
        counts = counts if return_counts else counts.new_empty(0)
    return values, inverse, counts


def _cdist(x1: Any, x2: Any, p: float = 2.0, compute_mode: int | None = None) -> Any:
    modes = {1: "use_mm_for_euclid_dist", 2: "donot_use_mm_for_euclid_dist"}
    if not compute_mode:
        return pullback.cdist(x1, x2, p)
    return pullback.cdist(x1, x2, p, modes.get(compute_mode, str(compute_mode)))


# Operators, and single overloads, that no public function has the name, the arguments and the results of.
_UNNAMED: dict[str, Callable[..., Any]] = {
    "_pin_memory": lambda input, device=None: input.pin_memory(),
    "_sparse_addmm": lambda *args, **options: pullback.sparse.addmm(*args, **options),
    "_to_copy": _to_copy,
    "alias": lambda input: input[...],
    "block_diag": lambda tensors: pullback.block_diag(*tensors),
    "broadcast_tensors": lambda tensors: pullback.broadcast_tensors(*tensors),
    "cartesian_prod": lambda tensors: pullback.cartesian_prod(*tensors),
    "cdist": _cdist,
    "chain_matmul": lambda matrices: pullback.chain_matmul(*matrices),
    "elu": _elu,
    "index": lambda input, indices: input[tuple([slice(None) if each is None else each for each in indices])],
    "rsub": lambda input, other, alpha=1: pullback.rsub(input, other, alpha=alpha),
    "slice": _slice,
    "stft.default": _stft,
    "tensordot": lambda input, other, dims_self, dims_other: pullback.tensordot(input, other, (dims_self, dims_other)),
    "unique_consecutive": _unique_consecutive,
}


def _builtin(name: str) -> Callable[..., Any]:
    """The public function or method behind an operator of `aten`."""
    family, _, member = name.partition("_")
    if name in _UNNAMED:
        return _UNNAMED[name]
    if family in ("linalg", "special", "fft"):
        found = getattr(getattr(pullback, family), member, None)
    elif name in _LAYERS.split():
        found = getattr(pullback.nn.functional, name)
    else:
        found = next(filter(callable, (getattr(owner, name, None) for owner in (pullback, pullback.Tensor))), None)
    if found is None:
        raise NotImplementedError(f"pullback does not provide aten::{name}; call the public function that uses it")
    return found


class Overload:
    """One signature of an operator. Libraries use these as keys, so each exists once."""

    def __init__(self, packet: Packet, overload: str) -> None:
        self.overloadpacket, self._overloadname = packet, overload
        self.namespace, self.__name__ = packet.namespace, f"{packet.__name__}.{overload}"

    def name(self) -> str:
        return f"{self.namespace}::{self.__name__.removesuffix('.default')}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.namespace == "aten":
            return (_UNNAMED.get(self.__name__) or _builtin(self.overloadpacket.__name__))(*args, **kwargs)
        return library.operator_named(self.name())(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.overloadpacket, self._overloadname)


class Packet:
    """All the overloads of one name. As a rule, one function of pullback's serves all those of an `aten` operator."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.__name__ = namespace, name

    def overloads(self) -> list[str]:
        return ["default"] if self.namespace == "aten" else library.overloads_of(f"{self.namespace}::{self.__name__}")

    def __getattr__(self, overload: str) -> Overload:
        if overload.startswith("_") or not (self.namespace == "aten" or overload in self.overloads()):
            raise AttributeError(f"the operator {self} has no overload '{overload}'")
        return vars(self).setdefault(overload, Overload(self, overload))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if str(self) == "aten.stft" and ({"center", "pad_mode"} & kwargs.keys() or str in map(type, args)):
            return self.center(*args, **kwargs)
        if len(overloads := self.overloads()) != 1:
            raise RuntimeError(f"name one of the overloads of {self}: {', '.join(overloads)}")
        return getattr(self, overloads[0])(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _packet, (self.namespace, self.__name__)


@functools.cache
def _packet(namespace: str, name: str) -> Packet:
    return Packet(namespace, name)


class _Namespace:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Packet:
        is_builtin = self.__name__ == "aten" and not name.startswith("__")
        if not (is_builtin or library.overloads_of(f"{self.__name__}::{name}")):
            raise AttributeError(
                f"no operator {self.__name__}::{name} is registered. Define it with torch.library.custom_op, as "
                "pullback cannot load PyTorch's C++ extensions"
            )
        return _packet(self.__name__, name)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return globals().setdefault(name, _Namespace(name))
