"""The real and imaginary parts of a tensor, and its conjugate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback._core import Primitive, Tensor, dtypes, links
from pullback._core.define import pointwise, view
from pullback._core.memory import Array
from pullback._kernels import specs, tuned
from pullback._kernels.reference.complex import complex_dtype, parts_of
from pullback._ops.devices import contiguous_format
from pullback._ops.export import export, function, members


def _paired(xp: Any, x: Array) -> Array:
    return x.view(complex_dtype(x.dtype))[..., 0]


def _can_be_paired(x: Tensor) -> bool:
    *outer, last = x.stride()
    steps = [step for length, step in zip(x.shape, outer) if length > 1]
    return not x.numel() or (last == 1 and not any(step % 2 for step in (*steps, x.storage_offset())))


def paired(x: Tensor) -> Tensor:
    """`view_as_complex` for any strides, and for the batches of vmap."""
    return _as_complex(
        x if x.is_contiguous() and not x.storage_offset() % 2 else x.clone(memory_format=contiguous_format)
    )


_as_real: Primitive = view(
    "view_as_real",
    "self",
    lambda xp, x: parts_of(x),
    lambda g: paired(g),
    batch=lambda x: _as_real(x),
    holomorphic=False,
    takes_complex=True,
)
_as_complex: Primitive = view(
    "view_as_complex",
    "self",
    _paired,
    lambda g: _as_real(g),
    batch=lambda x: _as_complex(x) if _can_be_paired(x) else paired(x),
    any_layout=paired,
    holomorphic=False,
)
_conj: Primitive = pointwise(
    "conj",
    "self",
    tuned("conj", lambda xp, x: xp.conjugate(x), spec=specs.POINTWISE),
    lambda g: _conj(g),
    linear="self",
    scales=False,
    takes_complex=True,
)


@function()
def view_as_real(input: Tensor) -> Tensor:
    """The same memory as real numbers, with a last axis for the real and the imaginary part."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"view_as_real needs a complex tensor, but got {input.dtype}")
    return _as_real(input)


@function()
def view_as_complex(input: Tensor) -> Tensor:
    """The same memory as complex numbers, whose real and imaginary parts lie along the last axis."""
    if input.dtype not in (dtypes.float32, dtypes.float64) or input.shape[-1:] != (2,):
        raise RuntimeError(
            f"view_as_complex needs float32 or float64 with a last size of 2, not {input.dtype} {list(input.shape)}"
        )
    if not _can_be_paired(input):
        raise RuntimeError(
            f"view_as_complex needs a last stride of 1, and the others and the offset even, but they are "
            f"{list(input.stride())} and {input.storage_offset()}; clone() it and make it contiguous()"
        )
    return _as_complex(input)


@function()
def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor gives itself."""
    return _as_real(input)[..., 0] if input.dtype.is_complex else input


@function()
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"a tensor of {input.dtype} has no imag, since it is not complex")
    return _as_real(input)[..., 1]


def _assignable(part: Callable[[Tensor], Tensor]) -> property:
    return property(part, lambda input, value: part(input).__setitem__(..., value))


members(real=_assignable(real), imag=_assignable(imag))


@export()
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, in memory of its own. A real tensor gives itself."""
    return _conj(input) if input.dtype.is_complex else input


@export(in_place=True)
def conj_physical(input: Tensor) -> Tensor:
    """The same as `conj`."""
    return conj(input)


@export("resolve_neg")
def resolve_conj(input: Tensor) -> Tensor:
    """`input` itself, since no conjugation or negation is ever left pending."""
    return input


@export("is_neg")
def is_conj(input: Tensor) -> bool:
    """False, since no conjugation or negation is ever left pending."""
    return False


def squared_size(x: Tensor) -> Tensor:
    """|x| ** 2, which unlike the square of `abs` has all its derivatives at zero."""
    return _as_real(x).square().sum(-1) if x.dtype.is_complex else x.square()


def _for_complex(op: Primitive) -> Callable[..., Any]:
    """Only a program with complex tensors loads what they need."""
    from pullback._ops.complex.support import complex_form

    links.for_complex = complex_form
    return complex_form(op)


links.conj, links.real_part, links.for_complex = _conj, real, _for_complex
