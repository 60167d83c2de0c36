"""What the matrix decompositions share: checks of their operands, and the way to LAPACK."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import primitive
from pullback._core.memory import Array
from pullback._core.rules.repair import NOWHERE
from pullback._kernels import Kernel, specs
from pullback._kernels.dispatch import read, tuned
from pullback._kernels.reference.complex import complex_dtype, real_dtype, widest
from pullback._kernels.specs import Layout, Spec
from pullback._ops.batching import padded
from pullback._ops.creation.factories import eye
from pullback._ops.devices import require_dense

_LOOPS, _SMALL_SIDE = getattr(np.linalg, "_umath_linalg", None), 16


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or defeated an iteration."""

    __module__ = "pullback.linalg"


def require_matrices(name: str, A: Tensor, square: bool = False, floating: bool = True) -> None:
    shape = A.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "square matrices" if square else "matrices"
        raise RuntimeError(f"linalg.{name}: expected batches of {wanted}, but got a tensor of shape {list(A.shape)}")
    if floating and A.dtype.to_real() not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"linalg.{name}: expected a complex, float32 or float64 tensor, but got {A.dtype}")


def _require_success(name: str, info: Array, message: str) -> None:
    """`info` holds LAPACK's status for each matrix; `message` has a place for it."""
    if np.count_nonzero(codes := read(info)):
        first = int(np.flatnonzero(codes)[0])
        element = f"(Batch element {first}): " if codes.ndim else ""
        raise LinAlgError(f"linalg.{name}: {element}{message.format(codes.flat[first])}")


def lapack(xp: Any, routine: str, A: Array, *args: Any, checked: bool = True) -> Any:
    """A routine of `numpy.linalg`, or CuPy's made to match: computed in float64, with rows contiguous in the result.

    The tolerances of the derivative rules count on that precision. Unless `checked`, a GPU is not waited for to
    raise NumPy's LinAlgError, and a matrix that fails gives garbage.
    """
    function = getattr(xp.linalg, routine)
    if xp is np:
        result = function(A, *args)
        return tuple(result) if isinstance(result, tuple) else result
    wide = [arg.astype(widest(arg.dtype), copy=False) if isinstance(arg, xp.ndarray) else arg for arg in (A, *args)]
    with importlib.import_module("cupyx").errstate(linalg="raise") if checked else contextlib.nullcontext():
        result = function(*wide)

    def narrowed(part: Array) -> Array:
        return part.astype(A.dtype if part.dtype.kind == "c" else real_dtype(A.dtype), "C", copy=False)

    return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)


def is_large_single(A: Array) -> bool:
    """Whether widening would cost much. A small matrix is always worked on in double precision."""
    return isinstance(A, np.ndarray) and real_dtype(A.dtype) == np.float32 and A.shape[-1] > _SMALL_SIDE


def by_loop(loop: str, A: Array, *others: Array) -> Any:
    """One of NumPy's LAPACK loops, without `numpy.linalg`, which would widen even a large matrix.

    None if `lapack` must serve instead: for another dtype or device, and for a result that is not finite, which is how
    the loop reports a failure.
    """
    function = getattr(_LOOPS, loop, None)
    if function is None or not isinstance(A, np.ndarray) or real_dtype(A.dtype) != np.float32:
        return None
    found = function(A if is_large_single(A) else A.astype(widest(A.dtype)), *others)
    parts = []
    for part in found if type(found) is tuple else (found,):
        parts.append(part.astype(np.complex64 if part.dtype.kind == "c" else np.float32, copy=False))
        if np.count_nonzero(np.isfinite(parts[-1])) < part.size:
            return None
    return tuple(parts) if type(found) is tuple else parts[0]


def by_complex_loop(loop: str, A: Array, *others: Array) -> Any:
    return by_loop(loop, A, *others) if A.dtype.kind == "c" else None


def by_lapack(routine: str, checked: bool = True) -> Callable[..., Any]:
    return lambda xp, *args: lapack(xp, routine, *args, checked=checked)


def matrix_op(
    name: str,
    signature: str,
    reference: Callable[..., Any],
    *vjp: Any,
    gives: str,
    failure: str = "",
    is_native: bool = False,
    **options: Any,
) -> Primitive:
    """A primitive on the last two axes of its operands, whose other axes broadcast.

    `gives` names the last axes of each result: m and n are those of the first operand, k is the smaller of them, c is
    m - n, and r is the last of the second operand. A result with `!` holds int32, and has the first operand's batch.
    One with `=` is real and one with `*` is complex, whatever the operands are.

    With `failure`, the last result is LAPACK's status, and the last argument says whether to raise that message for it.
    If the op `is_native`, `reference` gets only other devices and dtypes, and singular or badly scaled matrices.
    """

    def results(A: Array, *others: Any) -> Any:
        operands, (m, n) = [A, *filter(specs.is_array, others)], A.shape[-2:]
        batch = np.broadcast_shapes(*[each.shape[:-2] for each in operands])
        sizes = {"m": m, "n": n, "k": min(m, n), "c": m - n, "r": operands[:2][-1].shape[-1]}
        layouts = []
        for axes in gives.split(","):
            leading, dtype = (A.shape[:-2], np.int32) if "!" in axes else (batch, A.dtype)
            shape = (*leading, *[sizes[axis] for axis in axes.strip(" !=*")])
            layouts.append(
                Layout(shape, real_dtype(dtype) if "=" in axes else complex_dtype(dtype) if "*" in axes else dtype)
            )
        return tuple(layouts) if "," in gives else layouts[0]

    def run(xp: Any, *args: Any) -> Any:
        try:
            found = reference(xp, *(args[:-1] if failure else args))
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"linalg.{name}: {error}") from None
        if failure and args[-1]:
            _require_success(name, found[-1], failure)
        return found

    def batch(*args: Any) -> Any:
        rank = max(arg.ndim for arg in args if isinstance(arg, Tensor))
        return op(*[padded(arg, rank) if isinstance(arg, Tensor) else arg for arg in args])

    options.setdefault("node", f"Linalg{name.title().replace('_', '')}Backward0")
    kernel = (tuned if is_native else Kernel)(name, run, widen=False, spec=Spec(results))
    op: Primitive = primitive(name, signature, kernel, vjp, batch=batch, **options)
    return op


def identity_like(A: Tensor) -> Tensor:
    require_dense(A)
    return eye(*A.shape[-2:], dtype=A.dtype, device=A.device)


def mirrored(A: Tensor) -> Tensor:
    """The Hermitian matrix that has the lower triangle of `A`."""
    both = A.tril() + A.tril(-1).mH
    return (both + both.mH) / 2 if A.is_complex() else both


def is_unused(g: Tensor) -> bool:
    """Whether `g` stands in for the gradient of an output that the loss does not use."""
    return g._reach is NOWHERE


def finite_part(A: Array) -> tuple[Array, Array]:
    """`A` with zeros for each matrix that holds a NaN or an infinity, and a factor that is NaN for those."""
    fine = np.isfinite(A).all((-2, -1), keepdims=True)
    return np.where(fine, A, 0), np.where(fine, 1, np.nan).astype(A.dtype)
