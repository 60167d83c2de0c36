"""What the tensors that have no array share. See Note [Shells] in _core/memory/placement.pxi."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from pullback._core import Size, Tensor, dtypes
from pullback._core.native import Flag, Point, Shell, attach_feature, nothing
from pullback._kernels.device import Device
from pullback._ops.overriding import NoArrayError, Op


class NoArray(Shell):
    """Whatever asks it for something that an array has gets an error, from which a public op may recover."""

    def problem(self) -> str:
        raise NotImplementedError

    def take_over(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of a public op that has failed on this shell."""
        raise NotImplementedError

    def saved(self, tensor: Tensor) -> NoArray:
        """A shell that keeps the present values of `tensor`, by rules 1 and 2."""
        raise NotImplementedError

    def has_changed_in(self, live: Tensor) -> bool:
        """Of a saved shell: whether `live` no longer holds what was saved."""
        raise NotImplementedError

    def unused_gradient(self, shape: Size, dtype: dtypes.dtype, device: Device) -> Callable[[], Tensor]:
        """What makes the zeros that a Function gets for this output, if nothing uses it. It holds no values."""
        return functools.partial(nothing, shape, dtype, device)

    def refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise NoArrayError(self.problem(), self.take_over)

    __array__ = __getitem__ = __setitem__ = __len__ = refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()


def shell_of(tensor: Tensor) -> Any:
    return tensor._physical


def public_name(op: Op) -> str:
    """Such as "norm" for the function or the method, and "linalg.norm"."""
    home = getattr(op, "__module__", "").removeprefix("pullback.")
    return f"{home}.{op.__name__}" if home in ("sparse", "linalg", "special", "fft", "nn.functional") else op.__name__


def operands(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """The arguments of a call, with the items of lists in their place."""
    for value in (*args, *kwargs.values()):
        yield from value if type(value) in (list, tuple) else (value,)


def _save(tensor: Tensor) -> Tensor:
    kept = tensor._over(shell_of(tensor).saved(tensor), ())
    kept._tangents = tensor._tangents
    if (edge := tensor._edge) is not None:
        edge[0]._attach(kept, edge[1])
    return kept


attach_feature(Point.ON_SAVE, Flag.HAS_SHELL, _save)
