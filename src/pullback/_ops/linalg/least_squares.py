"""What depends on the numerical rank of a matrix: pseudo-inverses, least squares and low-rank approximations."""

from __future__ import annotations

from typing import Any, NamedTuple

from pullback._core import Tensor, dtypes
from pullback._core.define import constant
from pullback._core.memory import Array
from pullback._kernels.dispatch import read
from pullback._ops.arguments import are_all_true, in_double, require_same_dtype
from pullback._ops.complex.parts import squared_size
from pullback._ops.creation.factories import as_tensor, zeros
from pullback._ops.creation.limits import finfo
from pullback._ops.export import export, function
from pullback._ops.linalg.decompositions import OldSVD, lapack_svd, qr, svd, svdvals
from pullback._ops.linalg.matrices import LinAlgError, matrix_op, mirrored, require_matrices
from pullback._ops.linalg.solving import inv_ex
from pullback._ops.random.tensors import randn
from pullback._ops.reductions.totals import vector_norm


def _pinv_kernel(xp: Any, A: Array, kept: Array) -> Array:
    U, S, Vh = lapack_svd(xp, A)
    return (Vh.mT * xp.where(kept, 1 / S[..., None, :], 0) @ U.mT).conj()


def _pinv_slope(g: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """Golub and Pereyra's formula, for changes that keep the rank. It holds at repeated singular values too."""
    left, right = g.mH @ result @ result.mH, result.mH @ result @ g.mH
    return left - A @ (result @ left) + right - right @ result @ A - result.mH @ g @ result.mH


_pinv = matrix_op("pinv", "A kept", _pinv_kernel, _pinv_slope, gives="nm", takes_complex=True)


def _spectrum(name: str, A: Tensor, atol: Any, rtol: Any, hermitian: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Give `A` (made symmetric if `hermitian`), its singular values, and a mask of those above the cutoff."""
    require_matrices(name, A, square=hermitian)
    if hermitian:
        A = mirrored(A)
    if atol is None and (rtol is None or type(rtol) is float):
        S = svdvals(constant(A))
        return A, S, S[..., :1].double() * max(_rounding(A, A.dtype) if rtol is None else rtol, 0.0) < S
    absolute = constant(as_tensor(0.0 if atol is None else atol, dtypes.float64, device=A.device)).unsqueeze(-1)
    default = absolute.new_full((), _rounding(A, A.dtype)).where(absolute <= 0, 0)
    relative = default if rtol is None else constant(as_tensor(rtol, dtypes.float64, device=A.device)).unsqueeze(-1)
    S = svdvals(constant(A))
    return A, S, absolute.maximum(relative * S[..., :1]) < S


def _rounding(A: Tensor, dtype: dtypes.dtype) -> float:
    return finfo(dtype).eps * max(A.shape[-2:])


def _truncated_inverse(A: Tensor, S: Tensor, kept: Tensor) -> Tensor:
    """The pseudo-inverse from the `kept` singular values. `A` may have a wider dtype than `S`."""
    if A.is_meta or not read((~kept & (_rounding(A, S.dtype) * S[..., :1] < S))._physical).any():
        return _pinv(A, kept.unsqueeze(-2))
    # What the cutoff drops is more than rounding error, so the formula for a matrix of that rank does not hold.
    U, S, Vh = svd(A, False)
    return (Vh.mH / S.unsqueeze(-2)).where(kept.unsqueeze(-2), 0) @ U.mH.where(kept.unsqueeze(-1), 0)


def _is_conditioned(A: Tensor, inverse: Tensor, limit: float) -> bool:
    """Whether Frobenius norms show each condition number to be below `limit`. A singular matrix's inverse is NaN."""
    bound = vector_norm(constant(A), 2, (-2, -1)) * vector_norm(constant(inverse), 2, (-2, -1))
    return A.is_meta or are_all_true((bound < limit)._physical)


def _at_full_rank(A: Tensor, cutoff: Any, B: Tensor | None = None) -> Tensor | None:
    """The pseudo-inverse, or its product with `B`, in float64 and without singular values.

    It is None unless a bound on the condition number shows that none of those is near the relative `cutoff`.
    """
    if A.is_cuda or not A.numel() or not isinstance(cutoff, (int, float)):
        return None
    matrix, (*_, m, n) = in_double(A), A.shape
    limit = 0.5 / max(cutoff, _rounding(A, dtypes.float64))
    if B is not None and m > n and A.dtype is dtypes.float32:
        # The normal equations square the condition number, and up to 1000 float64 has the digits to spare.
        inverse = inv_ex(gram := matrix.mT @ matrix).inverse
        if _is_conditioned(gram, inverse, min(limit, 1000) ** 2):
            return inverse @ (matrix.mT @ B)
    Q, square = (None, matrix) if m == n else qr(matrix if m > n else matrix.mH)
    inverse = inv_ex(square).inverse
    if not _is_conditioned(square, inverse, limit):
        return None
    if Q is None:
        return inverse if B is None else inverse @ B
    if m > n:
        return inverse @ (Q.mH if B is None else Q.mH @ B)
    return Q @ (inverse.mH if B is None else inverse.mH @ B)


def pinv(A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse, `[*, n, m]` for `[*, m, n]`.

    Singular values up to `max(atol, rtol * largest)` count as zero. With neither given, `rtol` is the dtype's eps times
    `max(m, n)`. `rcond` is another name for `rtol`.
    """
    require_matrices("pinv", A, square=hermitian)
    rtol = rtol if rcond is None else rcond
    if atol is None and not hermitian:
        found = _at_full_rank(A, _rounding(A, A.dtype) if rtol is None else rtol)
        if found is not None:
            return found.to(A.dtype)
    return _truncated_inverse(*_spectrum("pinv", A, atol, rtol, hermitian))


@export()
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The older form of `linalg.pinv`, whose `rtol` is called `rcond` here."""
    return pinv(input, rcond)


def matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """How many singular values of each matrix exceed `max(atol, rtol * largest)`.

    With neither given, `rtol` is the dtype's eps times the longer side.
    """
    if tol is not None:
        atol, rtol = tol, 0.0
    return _spectrum("matrix_rank", A, atol, rtol, hermitian)[2].sum(-1)


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The X of least norm that minimizes the norm of `A @ X - B`, as `(solution, residuals, rank, singular_values)`.

    Singular values below `rcond` times the largest count as zero. `driver` decides which of the last three results are
    filled, as in PyTorch.
    """
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: driver should be one of gels, gelsy, gelsd and gelss, not {driver!r}")
    require_same_dtype("linalg.lstsq", A, B)
    columns = B.unsqueeze(-1) if B.ndim < A.ndim else B
    if not 2 <= A.ndim == columns.ndim or A.shape[-2] != columns.shape[-2]:
        raise RuntimeError(f"linalg.lstsq: Incompatible shapes for AX = B: {list(A.shape)} and {list(B.shape)}")
    cutoff = 0.0 if driver == "gels" else finfo(A.dtype).eps if rcond is not None and rcond < 0 else rcond
    require_matrices("lstsq", A)
    # Both ways work in float64, since a product with a rounded inverse leaves a residual that grows with the condition.
    columns = in_double(columns)
    exact = None if A.is_meta else _at_full_rank(A, _rounding(A, A.dtype) if cutoff is None else cutoff, columns)
    if exact is not None:
        has_full_rank, rank = True, A.new_full(A.shape[:-2], min(A.shape[-2:]), dtype=dtypes.int64)
    else:
        _, S, kept = _spectrum("lstsq", A, None, cutoff, False)
        has_full_rank, rank = bool(read(kept._physical).all()), kept.sum(-1)
        if driver == "gels" and not has_full_rank:
            raise LinAlgError("linalg.lstsq: the driver 'gels' needs a matrix of full rank")
        exact = _truncated_inverse(in_double(A), S, kept) @ columns
    solution = exact.to(A.dtype)
    batch, omitted = solution.shape[:-2], zeros(0, dtype=A.dtype.to_real(), device=A.device)
    has_residuals = driver != "gelsy" and A.shape[-2] > A.shape[-1] and has_full_rank
    return LeastSquares(
        solution.squeeze(-1) if B.ndim < A.ndim else solution,
        squared_size(in_double(A) @ exact - columns).sum(-2).to(omitted.dtype) if has_residuals else omitted,
        omitted.long() if driver == "gels" else rank.expand(batch),
        svdvals(A).expand(*batch, -1) if driver in ("gelsd", "gelss") else omitted,
    )


@function()
def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> OldSVD:
    """`(U, S, V)` for about the `q` largest singular values of `A - M`, from `niter` randomized iterations."""
    require_matrices("svd_lowrank", A)
    A = A if M is None else A - M
    if A.shape[-2] < A.shape[-1]:
        V, S, U = svd_lowrank(A.mH, q, niter)
        return OldSVD(U, S, V)
    basis = qr(A @ randn(A.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(A @ qr(A.mH @ basis).Q).Q
    U, S, Vh = svd(basis.mH @ A, False)
    return OldSVD(basis @ U, S, Vh.mH)


@function()
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> OldSVD:
    """`svd_lowrank` of the rows of `A` less their mean. The columns of V are the principal directions."""
    require_matrices("pca_lowrank", A)
    if niter < 0 or not (q is None or 0 <= q <= min(A.shape[-2:])):
        raise ValueError(f"pca_lowrank: q={q} must be from 0 to {min(A.shape[-2:])}, and niter={niter} at least 0")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
