"""Linear systems, and the triangular factorizations that solve them."""

from __future__ import annotations

import functools
import importlib
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes
from pullback._core.memory import Array
from pullback._kernels import checks, specs
from pullback._kernels.dispatch import contains_nan, read, tuned
from pullback._kernels.portable import doublings
from pullback._kernels.reference.complex import parts_of, widest
from pullback._kernels.specs import INT64, Layout, Spec
from pullback._ops.arguments import broadcast_shapes, require_same_dtype
from pullback._ops.batching import axiswise
from pullback._ops.complex.construction import from_parts
from pullback._ops.complex.parts import _conj
from pullback._ops.creation.factories import arange, zeros
from pullback._ops.export import export, function
from pullback._ops.indexing.subscripts import take
from pullback._ops.linalg.matrices import (
    by_complex_loop,
    identity_like,
    is_large_single,
    lapack,
    matrix_op,
    require_matrices,
)
from pullback._ops.nn.fused import backward_kernel
from pullback._ops.nn.shortcuts import DeclinedError, native_kernel
from pullback._ops.shape.joining import cat

_SINGULAR = "The matrix is singular: pivot {} is zero. For a least-squares answer, use linalg.lstsq or linalg.pinv."


def _broadcasting(xp: Any, solver: Callable[[Array, Array], Array], A: Array, B: Array) -> Array:
    """CuPy's solvers neither broadcast nor take empty systems. Right-hand sides that share a matrix are joined."""
    batch, (n, k) = np.broadcast_shapes(A.shape[:-2], B.shape[:-2]), B.shape[-2:]
    if not A.size or not B.size:
        return xp.zeros((*batch, n, k), B.dtype)
    if A.size == n * n:
        solution = solver(A.reshape(n, n), xp.moveaxis(B, -2, 0).reshape(n, -1))
        solution = xp.moveaxis(solution.reshape(n, *batch, k), 0, -2)
    else:
        solution = solver(xp.broadcast_to(A, (*batch, n, n)), xp.broadcast_to(B, (*batch, n, k)))
    return xp.ascontiguousarray(solution)


def _substitute(A: Array, B: Array, upper: bool) -> Array:
    """Solve with a triangular `A`. LAPACK's general solver never pivots on an upper triangle."""
    if not upper:
        return _substitute(A[..., ::-1, ::-1], B[..., ::-1, :], True)[..., ::-1, :]
    n = A.shape[-1]
    if n <= 1:
        return B / A if n else B + A[..., :0, :0].sum(-1, keepdims=True)
    if n <= 32 and np.isfinite(A).all() and np.diagonal(A, 0, -2, -1).all():
        return np.linalg.solve(A, B)
    h = n // 2
    bottom = _substitute(A[..., h:, h:], B[..., h:, :], True)
    return np.concatenate([_substitute(A[..., :h, :h], B[..., :h, :] - A[..., :h, h:] @ bottom, True), bottom], -2)


_real_substitution = native_kernel("solve_triangular", lambda A, B, upper, unit: specs.same(B))
_real_solver = native_kernel("solve", lambda A, B, checked: (specs.same(B), Layout(A.shape[:-2], np.int32)))


def _suits_real_solver(A: Array, B: Array) -> bool:
    return A.dtype.kind == "c" and is_large_single(A) and B.size > 0


def _by_parts(solver: Callable[[Array, Array], Array], A: Array, B: Array) -> Array | None:
    """Solve a complex system as a real one, with an equation and an unknown for each part. None if that fails.

    Row i of A gives the rows conj(A[i]) and i conj(A[i]), each read as pairs of real numbers.
    """
    n, k = B.shape[-2:]
    rows = np.empty((*A.shape[:-1], 2, n), A.dtype)
    _conj.kernel.into(rows[..., 0, :], A if A.flags.c_contiguous else kernels.copy(A))
    kernels.mul.into(rows[..., 1, :], rows[..., 0, :], 1j)
    B = B if B.flags.c_contiguous else kernels.copy(B)
    sides = kernels.copy(parts_of(B).mT).reshape(*B.shape[:-2], 2 * n, k)
    try:
        parts = solver(rows.view(np.float32).reshape(*A.shape[:-2], 2 * n, 2 * n), sides)
    except DeclinedError:
        return None
    return None if contains_nan(parts, True) else from_parts.kernel(parts[..., ::2, :], parts[..., 1::2, :])


def _substitute_by_parts(A: Array, B: Array, upper: bool, unit: bool) -> Array | None:
    """The real matrix is a triangle only if the complex diagonal is real, so each row is divided by that first."""
    try:
        with np.errstate(all="raise"):
            factors = np.complex64(1) if unit else 1 / np.diagonal(A, 0, -2, -1)[..., None]
            scaled, sides = A * factors, B * factors
    except FloatingPointError:  # a quotient has left the range, although the solution may not
        return None
    places = np.arange(A.shape[-1])
    scaled[..., places, places] = 1
    return _by_parts(lambda *system: _real_substitution(*system, upper, True), scaled, sides)


def _substitute_kernel(xp: Any, A: Array, B: Array, upper: bool, unit: bool) -> Array:
    if _suits_real_solver(A, B) and (found := _substitute_by_parts(A, B, upper, unit)) is not None:
        return found
    if unit:
        A = xp.where(xp.eye(A.shape[-1], dtype=bool), A.dtype.type(1), A)
    if xp is np:
        return _substitute(np.triu(A) if upper else np.tril(A), B, upper)
    solver = importlib.import_module("cupyx.scipy.linalg").solve_triangular
    return _broadcasting(xp, functools.partial(solver, lower=not upper), A, B)


def _triangle(A: Tensor, upper: bool, strict: bool = False) -> Tensor:
    return A.triu(int(strict)) if upper else A.tril(-int(strict))


def _triangular_gradients(
    g: Tensor, A: Tensor, result: Tensor, upper: bool, unit: bool, needs: tuple[bool, ...]
) -> tuple[Tensor | None, Tensor]:
    pulled = substitute(A.mT, g, not upper, unit)
    return _triangle(-pulled @ result.mT, upper, strict=unit) if needs[0] else None, pulled


# Solves with one triangle of A. With `unit` its diagonal is taken to hold ones.
substitute: Primitive = matrix_op(
    "solve_triangular",
    "A B upper unit",
    _substitute_kernel,
    joint=_triangular_gradients,
    inputs="A B",
    read_for={"result": "A"},
    gives="nr",
    is_native=True,
    holomorphic=True,
)


def _require_system(name: str, A: Tensor, B: Tensor, left: bool = True) -> None:
    require_matrices(name, A, square=True)
    require_matrices(name, B)
    if A.dtype is not B.dtype:
        require_same_dtype(f"linalg.{name}", A, B)
    if B.shape[-2 if left else -1] != A.shape[-1]:
        equation = "AX = B" if left else "XA = B"
        raise RuntimeError(f"linalg.{name}: Incompatible shapes for {equation}: {list(A.shape)} and {list(B.shape)}")
    if A.ndim > 2 and B.ndim > 2 and (ours := tuple(A.shape)[:-2]) != (theirs := tuple(B.shape)[:-2]):
        broadcast_shapes(ours, theirs)


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """The X with `A @ X == B`, or `X @ A == B` unless `left`. Only one triangle of `A` is read.

    With `unitriangular`, its diagonal is taken to hold ones.
    """
    _require_system("solve_triangular", A, B, left)
    if left:
        return substitute(A, B, bool(upper), bool(unitriangular))
    return substitute(A.mT, B.mT, not upper, bool(unitriangular)).mT


class TriangularSolve(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@export()
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolve:
    """The older form of `linalg.solve_triangular`. It takes the right-hand side first, and gives `(X, A)`."""
    solution = solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolve(solution, A.expand(*solution.shape[:-2], -1, -1).clone())


def _pivot_sizes(column: Array) -> Array:
    """LAPACK's measure, so that the same pivots are chosen."""
    return abs(column.real) + abs(column.imag) if column.dtype.kind == "c" else abs(column)


def _by_columns(xp: Any, LU: Array, pivots: Array, pivot: bool) -> None:
    """Factor a stack of matrices in place, all at once."""
    each = xp.arange(len(LU))
    for j in range(pivots.shape[1]):  # Crout's order: each step finishes one column and one row, by two products
        LU[:, j:, j, None] -= LU[:, j:, :j] @ LU[:, :j, j, None]
        row = j + _pivot_sizes(LU[:, j:, j]).argmax(1) * pivot
        LU[each, j], LU[each, row], pivots[:, j] = LU[each, row], LU[each, j], row + 1
        LU[:, j + 1 :, j] /= xp.where((LU[:, j, j, None] == 0) & pivot, 1, LU[:, j, j, None])
        LU[:, None, j, j + 1 :] -= LU[:, None, j, :j] @ LU[:, :j, j + 1 :]


def _by_matrices(LU: Array, pivots: Array) -> None:
    """The same by cuSOLVER, which takes one matrix at a time."""
    factor = importlib.import_module("cupyx.scipy.linalg").lu_factor
    with warnings.catch_warnings(action="ignore"):  # CuPy warns of a singular matrix
        for i in range(len(LU)):
            LU[i], rows = factor(LU[i], check_finite=False)
            pivots[i] = rows + 1


def _eliminate(xp: Any, A: Array, pivot: bool) -> tuple[Array, Array, Array]:
    """Gaussian elimination, with LAPACK's layout of the factors, pivots and status."""
    *batch, m, n = A.shape
    count, k = math.prod(batch), min(m, n)
    LU, pivots = A.reshape(count, m, n).copy(), xp.empty((count, k), np.int32)
    if xp is not np and pivot and count < k:  # whichever loop needs fewer launches
        _by_matrices(LU, pivots)
    else:
        _by_columns(xp, LU, pivots, pivot)
    stalled = xp.diagonal(LU, 0, 1, 2) == 0
    info = (stalled.argmax(1) + 1) * stalled.any(1) if k else xp.zeros(count)
    return LU.reshape(A.shape), pivots.reshape(*batch, k), info.astype(np.int32).reshape(batch)


def _solution(xp: Any, A: Array, B: Array, checked: bool = True) -> Array:
    if xp is np:
        return np.linalg.solve(A, B)
    return _broadcasting(xp, functools.partial(lapack, xp, "solve", checked=checked), A, B)


def _is_singular(xp: Any, A: Array) -> Array:
    if xp is np:
        return np.linalg.slogdet(A).sign == 0
    # CuPy's slogdet factors the transpose, and by another routine than its solver, whose own verdict counts too.
    inverse = _solution(xp, A, xp.eye(A.shape[-1], dtype=A.dtype), checked=False)
    overflowed = xp.isfinite(A).all((-2, -1)) & ~xp.isfinite(inverse).all((-2, -1))
    return overflowed | (lapack(xp, "slogdet", A.mT)[0] == 0)


def _solve_kernel(xp: Any, A: Array, B: Array) -> tuple[Array, Array]:
    n, info = A.shape[-1], xp.zeros(A.shape[:-2], np.int32)
    if _suits_real_solver(A, B):
        found = _by_parts(lambda *system: _real_solver(*system, False)[0], A, B)
    else:
        found = by_complex_loop("solve", A, B)
    if found is not None:
        return found, info
    try:
        return _solution(xp, A, B), info
    except np.linalg.LinAlgError:
        singular = _is_singular(xp, A).reshape(-1)
    codes = _eliminate(xp, A.reshape(-1, n, n)[singular], True)[2]
    info.reshape(-1)[singular] = xp.where(codes, codes, n)
    singular = singular.reshape(*info.shape, 1, 1)
    regular = xp.where(singular, xp.eye(n, dtype=A.dtype), A)
    return xp.where(singular, np.nan, _solution(xp, regular, B, checked=False)), info


def _solve_gradients(g: Tensor, A: Tensor, result: Tensor, needs: tuple[bool, ...]) -> tuple[Tensor | None, Tensor]:
    pulled = _solve(A.mT, g, False)[0]
    return -pulled @ result.mT if needs[0] else None, pulled


_solve: Primitive = matrix_op(
    "solve",
    "A B checked",
    _solve_kernel,
    joint=_solve_gradients,
    inputs="A B",
    extras="info",
    read_for={"result": "A"},
    gives="nr, !",
    failure=_SINGULAR,
    is_native=True,
    holomorphic=True,
)
_inverse = matrix_op(
    "inv",
    "A checked",
    lambda xp, A: _solve_kernel(xp, A, xp.eye(A.shape[-1], dtype=A.dtype)),
    lambda g, result: -(result.mT @ g @ result.mT),
    extras="info",
    gives="nn, !",
    failure=_SINGULAR,
    is_native=True,
    holomorphic=True,
)


class SolveResult(NamedTuple):
    result: Tensor
    info: Tensor


class InverseResult(NamedTuple):
    inverse: Tensor
    info: Tensor


def _solved(A: Tensor, B: Tensor, left: bool, checked: bool) -> tuple[Tensor, Tensor]:
    is_vector = B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1])
    columns = B.unsqueeze(-1) if is_vector else B
    _require_system("solve", A, columns, left)
    result, info = _solve(A, columns, checked) if left else _solve(A.mT, columns.mT, checked)
    return result.squeeze(-1) if is_vector else result if left else result.mT, info


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveResult:
    """`solve` as `(result, info)`. A singular matrix gives NaN and a nonzero `info`, unless `check_errors`."""
    return SolveResult(*_solved(A, B, left, bool(check_errors)))


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X with `A @ X == B`, or `X @ A == B` unless `left`. A singular matrix raises `LinAlgError`.

    `A` is `[*, n, n]`, and `B` is `[*, n, k]` or `[*, n]`.
    """
    return _solved(A, B, left, True)[0]


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseResult:
    """`inv` as `(inverse, info)`. A singular matrix gives NaN and a nonzero `info`, unless `check_errors`."""
    require_matrices("inv", A, square=True)
    return InverseResult(*_inverse(A, bool(check_errors)))


@export()
def inverse(input: Tensor) -> Tensor:
    """The X with `A @ X == I`, for each matrix in `[*, n, n]`. A singular one raises `LinAlgError`."""
    require_matrices("inv", input, square=True)
    return _inverse(input, True)[0]


def _cholesky_kernel(xp: Any, A: Array) -> tuple[Array, Array]:
    info = xp.zeros(A.shape[:-2], np.int32)
    if (L := by_complex_loop("cholesky_lo", A)) is not None:
        return L, info
    try:
        L = lapack(xp, "cholesky", A)
        if not read(xp.isnan(L).any()):
            return L, info
    except np.linalg.LinAlgError:
        pass
    L = xp.tril(A).astype(widest(A.dtype))  # by columns, to find where each matrix fails
    for j in range(A.shape[-1]):
        L[..., j:, j, None] -= L[..., j:, :j] @ L[..., j, :j, None].conj()
        info = xp.where((info == 0) & ~(L[..., j, j].real > 0), j + 1, info)
        L[..., j:, j] /= xp.sqrt(L[..., j, j, None].real)
    return L.astype(A.dtype), info


def _cholesky_slope(g: Tensor, L: Tensor) -> Tensor:
    adjoint = L.mH
    lower = (adjoint @ g).tril()
    middle = (lower.mH + lower.tril(-1)) / 2
    return substitute(adjoint, substitute(adjoint, middle, True, False).mH, True, False)


def _cholesky_slope_kernel(xp: Any, g: Array, L: Array) -> Array:
    lower = xp.tril(L.mT @ g)
    middle = (lower + xp.tril(lower, -1).mT) / 2
    return _substitute_kernel(xp, L.mT, _substitute_kernel(xp, L.mT, middle, True, False).mT, True, False)


_cholesky_backward = backward_kernel(
    tuned("cholesky_backward", _cholesky_slope_kernel, widen=False, spec=specs.like(0)),
    "grad L",
    _cholesky_slope,
    inputs="grad L",
    outputs="result",
    linear="grad",
    complex_adapter="composed",
)
_cholesky = matrix_op(
    "cholesky",
    "A checked",
    _cholesky_kernel,
    lambda g, result: _cholesky_backward(g, result),
    extras="info",
    gives="nn, !",
    failure="The matrix is not positive-definite, from its leading minor of order {} on. If only rounding is to blame, "
    "add a small multiple of the identity.",
    is_native=True,
    node="LinalgCholeskyExBackward0",
    takes_complex=True,
)


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyResult:
    """`cholesky` as `(L, info)`, which raises only with `check_errors`.

    `info` is 0, or the size of the first leading block that is not positive definite.
    """
    require_matrices("cholesky", A, square=True)
    L, info = _cholesky(A.mH if upper else A, bool(check_errors))
    return CholeskyResult(L.mH if upper else L, info)


@export()
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L with `A == L @ L.mH`, or with `upper` the factor `L.mH`.

    Only that triangle of `A` is read. A matrix that is not positive definite raises `LinAlgError`.
    """
    require_matrices("cholesky", input, square=True)
    return _cholesky(input.mH, True)[0].mH if upper else _cholesky(input, True)[0]


@export()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X with `A @ X == input`, where `input2` is `cholesky(A, upper)`."""
    _require_system("cholesky_solve", input2, input)
    L = input2.mH if upper else input2
    return substitute(L.mH, substitute(L, input, False, False), True, False)


@export()
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of A, where `input` is `cholesky(A, upper)`."""
    require_matrices("cholesky_inverse", input, square=True)
    return cholesky_solve(identity_like(input), input, upper)


def _order_by_swapping(pivots: Array, rows: int) -> Array:
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for j in range(pivots.shape[-1]):
        row, displaced = pivots[..., j, None] - 1, order[..., j, None].copy()
        order[..., j, None] = np.take_along_axis(order, row, -1)
        np.put_along_axis(order, row, displaced, -1)
    return order


def _order_by_composing(xp: Any, pivots: Array, rows: int) -> Array:
    """Each swap is written out as a permutation, and neighbours are composed: log2(n) steps, for a GPU."""
    places, count = xp.arange(rows), pivots.shape[-1]
    if not pivots.size:
        return xp.broadcast_to(places, (*pivots.shape[:-1], rows))
    own, other = xp.arange(count)[:, None], pivots[..., None] - 1
    orders = xp.where(places == own, other, xp.where(places == other, own, places))
    for span in doublings(count):
        earlier, later = orders[..., : -span : 2 * span, :], orders[..., span :: 2 * span, :]
        earlier[...] = xp.take_along_axis(earlier, later, -1)
    return orders[..., 0, :]


def _pivot_order(xp: Any, pivots: Array, rows: int, inverse: bool) -> Array:
    complaint = f"lu_unpack: each pivot must be from 1 to {rows}"
    checks.require(((pivots >= 1) & (pivots <= rows)).all(), lambda _: RuntimeError(complaint))
    order = _order_by_swapping(pivots, rows) if xp is np else _order_by_composing(xp, pivots, rows)
    return xp.argsort(order, -1) if inverse else order


# The row that the swaps bring to each place, or with `inverse` the place that they bring each row to.
_order = axiswise(
    "pivot_order",
    "pivots rows inverse",
    tuned("pivot_order", _pivot_order, spec=Spec(lambda pivots, rows, _: Layout((*pivots.shape[:-1], rows), INT64))),
)


def _swapped(B: Tensor, pivots: Tensor, inverse: bool) -> Tensor:
    """P^T B, or with `inverse` P B, for the permutation P of the pivots."""
    order = _order(pivots, B.shape[-2], inverse)
    if order.ndim == 1:
        return take(B, B.ndim - 2, order)
    shape = broadcast_shapes(B.shape, (*order.shape, 1))
    return B.expand(shape).gather(-2, order.unsqueeze(-1).expand(shape))


def _require_pivots(pivots: Tensor, LU: Tensor) -> None:
    *batch, m, n = LU.shape
    if pivots.dtype is not dtypes.int32 or pivots.shape != (*batch, min(m, n)):
        raise RuntimeError(
            f"expected int32 pivots of shape {[*batch, min(m, n)]}, not {pivots.dtype} {list(pivots.shape)}"
        )


def _unit_lower(LU: Tensor) -> Tensor:
    return LU.tril(-1) + identity_like(LU)


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


@function()
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> PLU:
    """The `(P, L, U)` of `linalg.lu`, from the packed results of `linalg.lu_factor`."""
    require_matrices("lu_unpack", LU_data)
    m, n = LU_data.shape[-2:]
    P = L = U = zeros(0, dtype=LU_data.dtype, device=LU_data.device)
    if unpack_pivots:
        _require_pivots(LU_pivots, LU_data)
        P = (_order(LU_pivots, m, True).unsqueeze(-1) == arange(m, device=LU_data.device)).to(LU_data.dtype)
    if unpack_data:
        L, U = _unit_lower(LU_data[..., :m]), LU_data[..., :n, :].triu()
    return PLU(P, L, U)


def _square_lu_slope(g: Tensor, LU: Tensor) -> Tensor:
    by_L = g.tril(-1)
    middle = (by_L + LU.tril(-1).mT @ by_L).tril(-1) + (g.triu() @ LU.triu().mT).triu()
    return substitute(LU.mT, substitute(LU, middle.mT, True, False).mT, True, True)


def _lu_slope(g: Tensor, result: Tensor, pivots: Tensor) -> Tensor:
    m, n = result.shape[-2:]
    square = result if m == n else result[..., :n, :m]
    # The part outside the leading square is L2 = A2 U1^-1 for a tall matrix, and U2 = L1^-1 A2 for a wide one.
    if m > n:
        below = substitute(square, g[..., n:, :].mT, True, False).mT
        slope = cat([_square_lu_slope(g[..., :n, :] - (result[..., n:, :].mT @ below).triu(), square), below], -2)
    elif m < n:
        beside = substitute(square.mT, g[..., m:], True, True)
        slope = cat([_square_lu_slope(g[..., :m] - (beside @ result[..., m:].mT).tril(-1), square), beside], -1)
    else:
        slope = _square_lu_slope(g, square)
    return _swapped(slope, pivots, True)


_lu = matrix_op(
    "lu_factor",
    "A pivot checked",
    _eliminate,
    _lu_slope,
    extras="pivots info",
    gives="mn, k!, !",
    failure="The matrix is singular: pivot {} is zero.",
    is_native=True,
    holomorphic=True,
)


class LUFactors(NamedTuple):
    LU: Tensor
    pivots: Tensor


class LUResult(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUResult:
    """`lu_factor` as `(LU, pivots, info)`, which raises only with `check_errors`.

    `info` is 0, or the position of the first zero pivot, counted from 1.
    """
    require_matrices("lu_factor", A)
    return LUResult(*_lu(A, bool(pivot), bool(check_errors)))


def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactors:
    """`(LU, pivots)` for `lu_solve`: both triangles of `lu` in one matrix, and the row swaps, counted from 1."""
    require_matrices("lu_factor", A)
    return LUFactors(*_lu(A, bool(pivot), True)[:2])


def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """`(P, L, U)` with `A == P @ L @ U`: a permutation, a lower triangle with a unit diagonal, and an upper one."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2], unpack_pivots=pivot)


def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """The X with `A @ X == B`, where `LU, pivots = lu_factor(A)`.

    `left=False` solves `X @ A == B`, and `adjoint` puts `A.mH` in the place of A.
    """
    _require_system("lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    _require_pivots(pivots, LU)
    if adjoint:
        return _swapped(substitute(LU.mH, substitute(LU.mH, B, False, False), True, True), pivots, True)
    return substitute(LU, substitute(LU, _swapped(B, pivots, False), False, True), True, False)


@export(name="lu")
def _old_lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The older form of `linalg.lu_factor`. `get_infos` adds the `info` of `linalg.lu_factor_ex`."""
    factored = lu_factor_ex(A, pivot=pivot)
    return factored if get_infos else factored[:2]


@export(name="lu_solve")
def _old_lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The older form of `linalg.lu_solve`, which takes the right-hand side first."""
    return lu_solve(LU_data, LU_pivots, input)
