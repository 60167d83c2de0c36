"""The functions that a primitive may name as its `complex_adapter`. Each is given that primitive, and its arguments."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from pullback._core import Primitive, Tensor, dtypes, errors, links
from pullback._core.define import unchanged
from pullback._ops.batching import axiswise
from pullback._ops.complex.construction import from_parts

_recast = axiswise(
    "complex_to_copy",
    "self dtype",
    links.cast.kernel,
    unchanged,
    linear="self",
    passes_reach=True,
    is_cast=True,
    holomorphic=True,
    node="ToCopyBackward0",
)
# These modules convert or copy because the user asked for just that.
_CONVERTERS = tuple(
    f"pullback.{name}"
    for name in (
        *("_core.", "_tensor_api.", "_ops.complex.", "_ops.creation.", "_ops.indexing.mutation", "_ops.overriding"),
        *("_ops.indexing.subscripts", "_ops.autocast", "nn.modules.module", "nn.modules._state"),
    )
)


def _op_that_converts() -> str | None:
    """The name of the function of ours that asked for the conversion in progress, unless the user did."""
    frame: Any = sys._getframe()
    while frame is not None and (module := str(frame.f_globals.get("__name__"))).startswith("pullback."):
        if not module.startswith(_CONVERTERS):
            return frame.f_code.co_name.lstrip("_")
        frame = frame.f_back
    return None


def converted(op: Primitive, z: Tensor, dtype: dtypes.dtype) -> Tensor:
    """An op that was written for real numbers may convert its operand on the way, and must not go on without a part."""
    if dtype.is_complex:
        return _recast(z, dtype)
    if dtype is dtypes.bool:
        return z != 0
    if (name := _op_that_converts()) is not None:
        refuse(name, z)
    errors.warn(f"Converting {z.dtype} to {dtype} discards the imaginary part. Write .real if that is meant.")
    return op(z.real, dtype)


def on_sizes(op: Primitive, *args: Any) -> Any:
    return op(*[arg.abs() if _is_complex(arg) else arg for arg in args])


def on_truths(op: Primitive, *args: Any) -> Tensor:
    """CuPy's logical functions take no complex numbers."""
    return op(*[arg != 0 for arg in args])


def on_each_part(op: Primitive, z: Tensor, *options: Any) -> Tensor:
    return from_parts(op(z.real, *options), op(z.imag, *options))


def _on_each_pair_of_parts(op: Primitive, a: Tensor, b: Tensor, *options: Any) -> Tensor:
    (p, q), (r, s) = ((x.real.contiguous(), x.imag.contiguous()) for x in (a, b))
    return from_parts(op(p, r, *options) - op(q, s, *options), op(p, s, *options) + op(q, r, *options))


def composed(op: Primitive, *args: Any) -> Any:
    assert op.composition is not None
    return op.composition(*args)


def over_length(op: Primitive, z: Tensor, length: Tensor, *options: Any) -> Tensor:
    return z / length.masked_fill(length == 0, 1)


def _is_complex(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype.is_complex


def refuse(name: str, *args: Any) -> NoReturn:
    kind = next(filter(_is_complex, args)).dtype
    raise NotImplementedError(
        f"{name} is not defined for complex numbers, but got {kind}. Apply it to .real, .imag, .abs() or "
        "view_as_real()." + errors.here("it is called")
    )


def by_parts(op: Primitive, *args: Any) -> Tensor:
    count = len(op.linear_groups)
    if any(map(_is_complex, args[count:])) or not all(map(_is_complex, args[:count])):
        refuse(op.name, *args)
    return (on_each_part if count == 1 else _on_each_pair_of_parts)(op, *args)
