"""The orthogonal decompositions: QR, symmetric eigenvalues, and singular values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pullback._core import Primitive, Tensor
from pullback._core.define import constant
from pullback._core.dtypes import complex64
from pullback._core.memory import Array
from pullback._kernels import Kernel, specs
from pullback._kernels.dispatch import read
from pullback._ops.arguments import require_same_dtype, require_true
from pullback._ops.creation.factories import zeros
from pullback._ops.creation.limits import finfo
from pullback._ops.export import export, has_derivative
from pullback._ops.linalg.matrices import (
    LinAlgError,
    by_complex_loop,
    by_lapack,
    by_loop,
    identity_like,
    is_large_single,
    is_unused,
    lapack,
    matrix_op,
    mirrored,
    require_matrices,
)
from pullback._ops.linalg.solving import inv_ex, substitute
from pullback._ops.nn.fused import backward_kernel
from pullback._ops.shape.joining import cat


def _tall_qr_slope(by_Q: Tensor, by_R: Tensor | None, Q: Tensor, R: Tensor) -> Tensor:
    middle = -(by_Q.mH @ Q) if by_R is None else R @ by_R.mH - by_Q.mH @ Q
    return substitute(R, (by_Q + Q @ mirrored(middle)).mH, True, False).mH.contiguous()


def _qr_slope(g: tuple[Tensor, Tensor], Q: Tensor, R: Tensor) -> Tensor:
    (by_Q, by_R), k = g, Q.shape[-1]
    if k == R.shape[-1]:
        return _tall_qr_slope(by_Q, by_R, Q, R)
    # The leading square of a wide matrix decides Q, and the rest of R is Q^T times the rest of the matrix.
    by_Q = by_Q + Q @ R[..., k:] @ by_R[..., k:].mH
    return cat([_tall_qr_slope(by_Q, by_R[..., :k], Q, R[..., :k]), Q @ by_R[..., k:]], -1)


_qr: Primitive = matrix_op(
    "qr",
    "A",
    by_lapack("qr", checked=False),
    _qr_slope,
    outputs="Q R",
    gives="mk, kn",
    is_native=True,
    takes_complex=True,
)


def _complement_slope(g: Tensor, A: Tensor) -> Tensor:
    # Householder's complete Q differs from I by rank n, so with D = Q1 - I its other columns are I + D N^T.
    Q, R = _qr(A)
    n, D = A.shape[-1], Q - identity_like(Q)
    W = inv_ex(D[..., :n, :]).inverse
    N = D[..., n:, :] @ W
    by_lower = g.mH @ D @ W.mH
    return _tall_qr_slope(g @ N + cat([-N.mH @ by_lower, by_lower], -2), None, Q, R)


def _complement_kernel(xp: Any, A: Array, basis: Array) -> Array:
    """The orthogonal complement of A. If A lacks rank and that is not orthogonal to `basis`, the one of `basis`."""

    def complement(columns: Array) -> Array:
        return lapack(xp, "qr", columns, "complete", checked=False)[0][..., A.shape[-1] :]

    found = complement(A)
    skewed = (abs(basis.mT.conj() @ found) > 1000 * np.finfo(A.dtype).eps).any((-2, -1), keepdims=True)
    return found if xp is np and not skewed.any() else xp.where(skewed, complement(basis), found)


_complement = matrix_op("complement", "A basis", _complement_kernel, _complement_slope, gives="mc", takes_complex=True)


def _completed(basis: Tensor, A: Tensor) -> Tensor:
    """`basis` of the columns of `A`, extended to a square orthogonal matrix."""
    return cat([basis, _complement(A, constant(basis))], -1) if A.shape[-2] > A.shape[-1] else basis


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(A: Tensor, mode: str = "reduced") -> QR:
    """`(Q, R)` with `A == Q @ R`, orthonormal columns in Q, and R upper triangular.

    For `[*, m, n]` and `k = min(m, n)` they are `[*, m, k]` and `[*, k, n]`. The mode "complete" makes Q square, and
    "r" leaves it empty.
    """
    require_matrices("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr received unrecognized mode '{mode}' but expected one of 'reduced', 'r', or 'complete'")
    Q, R = _qr(A)
    if mode == "complete":
        return QR(_completed(Q, A), cat([R, zeros(A.shape, dtype=A.dtype, device=A.device)[..., R.shape[-2] :, :]], -2))
    return QR(zeros(0, dtype=A.dtype, device=A.device) if mode == "r" else Q, R)


@export(name="qr")
def _old_qr(input: Tensor, some: bool = True) -> QR:
    """The older form of `linalg.qr`, in which `some=False` asks for the mode "complete"."""
    return qr(input, "reduced" if some else "complete")


@export(name="orgqr")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first n columns of the product of the reflections `I - tau[i] * outer(y_i, y_i.conj())`.

    Each `y_i` is zero above position i and 1 there. Below that it is column i of `input`, which is `[*, m, n]`.
    """
    require_matrices("householder_product", input)
    require_same_dtype("linalg.householder_product", input, tau)
    if not tau.ndim or tau.shape[:-1] != input.shape[:-2] or not input.shape[-2] >= input.shape[-1] >= tau.shape[-1]:
        raise RuntimeError(
            f"linalg.householder_product: expected shapes (*, m, n) and (*, k) with m >= n >= k, but got "
            f"{list(input.shape)} and {list(tau.shape)}"
        )
    # The product of the reflections I - tau y y^T is I - Y T Y^T, where T solves a unit triangular system.
    count, columns = tau.shape[-1], identity_like(input)
    Y = (input.tril(-1) + columns)[..., :count]
    coupling = tau.unsqueeze(-1) * (Y.mH @ Y).triu(1)
    return columns - Y @ substitute(coupling, tau.unsqueeze(-1) * (Y.mH @ columns), True, True)


def over_gaps(numerator: Tensor, values: Tensor, sign: int = -1, uncertainty: Tensor | None = None) -> Tensor:
    """numerator[i, j] / (values[j] + sign * values[i]) off the diagonal.

    A gap that is only rounding error counts as zero, since a quotient of two errors would pass for a gradient.
    Each value may have an `uncertainty` beyond its own rounding.
    """
    gaps, on_diagonal = values.unsqueeze(-2) + sign * values.unsqueeze(-1), identity_like(numerator) == 1
    if not values.numel():
        return numerator
    sizes = constant(values).abs().unsqueeze(-1)
    noise = 2 * finfo(values.dtype).eps * (sizes + sizes.mT) + 8 * finfo(float).eps * sizes.amax(-2, True)
    if uncertainty is not None:
        noise = noise + uncertainty.unsqueeze(-1) + uncertainty.unsqueeze(-2)
    gaps = gaps.masked_fill(gaps.abs() <= noise, 0).masked_fill(on_diagonal, 1)
    return numerator.masked_fill(on_diagonal, 0) / gaps


def _skew(inner: Tensor) -> Tensor:
    return (inner - inner.mH) / 2


def require_free_phase(name: str, *products: Tensor) -> None:
    """A complex vector of a decomposition is decided only up to a factor exp(i t), so a loss must not depend on t.

    Each product is basis^H @ gradient. The slope in t is the imaginary part of the sum of their diagonals.
    """
    if products[0].is_complex() and products[0].numel():
        slopes = sum(constant(each).diagonal(0, -2, -1).imag for each in products)
        size = sum(constant(each).abs().amax((-2, -1)).unsqueeze(-1) for each in products)
        require_true(
            ~(abs(slopes) > 1e-3 * size + finfo(products[0].dtype).eps ** 0.5),
            f"linalg.{name}: the loss depends on the phase of a complex vector, which is arbitrary, and has no slope",
        )


def _eigh_slope(g: tuple[Tensor, Tensor], values: Tensor, vectors: Tensor) -> Tensor:
    scaled = vectors * g[0].unsqueeze(-2)
    if not is_unused(g[1]):
        require_free_phase("eigh", inner := vectors.mH @ g[1])
        scaled = scaled + vectors @ over_gaps(_skew(inner), values)
    return scaled @ vectors.mH


def _eigvalsh_kernel(xp: Any, A: Array, triangle: str) -> Array:
    found = by_complex_loop("eigvalsh_lo" if triangle == "L" else "eigvalsh_up", A)
    return lapack(xp, "eigvalsh", A, triangle) if found is None else found


_eigh = matrix_op(
    "eigh", "A triangle", by_lapack("eigh"), _eigh_slope, outputs="values vectors", gives="n=, nn", takes_complex=True
)
_eigvalsh = matrix_op("eigvalsh", "A triangle", _eigvalsh_kernel, gives="n=", takes_complex=True)


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _triangle(name: str, A: Tensor, UPLO: str) -> str:
    require_matrices(name, A, square=True)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"linalg.{name}: Expected UPLO argument to be 'L' or 'U', but got {UPLO}")
    return UPLO.upper()


def eigh(A: Tensor, UPLO: str = "L") -> Eigh:
    """`(eigenvalues, eigenvectors)` of symmetric or Hermitian matrices: rising values, and a column for each.

    Only the triangle `UPLO`, "L" or "U", is read. The vectors of a repeated eigenvalue have no finite gradient.
    """
    return Eigh(*_eigh(A, _triangle("eigh", A, UPLO)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of symmetric or Hermitian matrices, in rising order. Only the triangle `UPLO` is read."""
    triangle = _triangle("eigvalsh", A, UPLO)
    if _needs_single_vectors(A):
        return _spectrum(A, triangle)[0]
    return _eigh(A, triangle)[0] if has_derivative(A) else _eigvalsh(constant(A), triangle)  # which needs the vectors


def _svd_slope(g: tuple[Tensor, Tensor, Tensor], U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    by_U, by_S, by_Vh = g
    if is_unused(by_U) and is_unused(by_Vh):
        return U * by_S.unsqueeze(-2) @ Vh
    left, right = U.mH @ by_U, Vh @ by_Vh.mH
    require_free_phase("svd", left, right)
    left, right = _skew(left), _skew(right)
    if U.is_complex():  # turning a left vector against its right one turns the phase of that term of the matrix
        by_S = by_S + (left - right).diagonal(0, -2, -1) / (2 * S)
    slope = U @ (by_S.diag_embed() + over_gaps(left + right, S) + over_gaps(left - right, S, 1)) @ Vh
    if U.shape[-2] == Vh.shape[-1]:
        return slope
    S = S.masked_fill(8 * finfo(float).eps * S[..., :1] >= S, 0)  # rounding error counts as zero
    if U.shape[-2] > Vh.shape[-1]:
        return slope + (by_U - U @ (U.mH @ by_U)) / S.unsqueeze(-2) @ Vh
    return slope + U @ ((by_Vh - by_Vh @ Vh.mH @ Vh) / S.unsqueeze(-1))


def lapack_svd(xp: Any, A: Array, compute_uv: bool = True) -> Any:
    if not read(xp.isfinite(A).all()):  # LAPACK may never return from these
        raise LinAlgError("linalg.svd: The algorithm failed because the input matrix contained non-finite values.")
    found = None if compute_uv else by_complex_loop("svd", A)
    return lapack(xp, "svd", A, False, compute_uv) if found is None else found


_svd = matrix_op("svd", "A", lapack_svd, _svd_slope, outputs="U S Vh", gives="mk, k=, kn", takes_complex=True)
_svdvals = matrix_op("svdvals", "A", lambda xp, A: lapack_svd(xp, A, False), gives="k=", takes_complex=True)


def _spectrum_kernel(xp: Any, A: Array, triangle: str | None) -> tuple[Array, Array, Array]:
    if triangle is None:
        U, values, Vh = (by_loop("svd_s", A) if xp.isfinite(A).all() else None) or _svd.kernel(A)
        return values, U, Vh
    values, vectors = by_loop("eigh_lo" if triangle == "L" else "eigh_up", A) or _eigh.kernel(A, triangle)
    return values, vectors, vectors.mT.conj()


def _spectrum_slope(g: Tensor, A: Tensor, U: Tensor, Vh: Tensor, triangle: str | None) -> Tensor:
    """Higher derivatives divide by gaps, which needs the vectors in double precision. So they are found again."""
    if triangle is None:
        U, _, Vh = _svd(A)
    else:
        Vh = (U := _eigh(A, triangle)[1]).mH
    return U * g.unsqueeze(-2) @ Vh


_spectrum_backward = backward_kernel(
    Kernel(
        "spectrum_backward",
        # On NumPy's threads, which spin for a while after LAPACK and would take cores from ours.
        lambda xp, g, A, U, Vh, triangle: xp.matmul(U * g[..., None, :], Vh),
        spec=specs.like(1),
    ),
    "grad A U Vh triangle",
    _spectrum_slope,
    inputs="grad A",
    outputs="result",
    linear="grad",
    takes_complex=True,
)
# The singular values, or with a triangle the eigenvalues, and the vectors that their first derivative reads.
_spectrum = matrix_op(
    "spectrum",
    "A triangle",
    _spectrum_kernel,
    lambda g, A, U, Vh, triangle: _spectrum_backward(g, A, U, Vh, triangle),
    outputs="values",
    extras="U Vh",
    gives="k=, mk, kn",
    takes_complex=True,
)


def _needs_single_vectors(A: Tensor) -> bool:
    return A.dtype is complex64 and has_derivative(A) and is_large_single(A._physical)


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class OldSVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


def _require_svd(name: str, A: Tensor, driver: str | None) -> None:
    require_matrices(name, A)
    if driver not in (None, "gesvd", "gesvdj", "gesvda") and A.is_cuda:  # CuPy picks an exact driver
        raise RuntimeError(f"linalg.{name}: unknown svd driver {driver!r}")
    if driver is not None and not A.is_cuda:
        raise RuntimeError(
            f"linalg.{name}: driver={driver!r} applies only on CUDA; leave it out for a tensor on {A.device}"
        )


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """`(U, S, Vh)` with `A == U @ diag(S) @ Vh`, orthonormal U and Vh, and S in falling order.

    For `[*, m, n]` and `k = min(m, n)` they are `[*, m, k]`, `[*, k]` and `[*, k, n]`. `full_matrices` extends U and Vh
    to squares, and unlike in PyTorch the extra vectors have a gradient.
    """
    _require_svd("svd", A, driver)
    U, S, Vh = _svd(A)
    if not full_matrices:
        return SVD(U, S, Vh)
    return SVD(_completed(U, A), S, _completed(Vh.mH, A.mH).mH)


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The `min(m, n)` singular values of each `[m, n]` matrix, in falling order."""
    _require_svd("svdvals", A, driver)
    if _needs_single_vectors(A):
        return _spectrum(A, None)[0]
    return _svd(A)[1] if has_derivative(A) else _svdvals(constant(A))


@export(name="svd")
def _old_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> OldSVD:
    """The older form of `linalg.svd`. It gives V in place of `Vh`, and `some=False` asks for full matrices."""
    if compute_uv:
        U, S, Vh = svd(input, not some)
        return OldSVD(U, S, Vh.mH)
    S = svdvals(input)
    U, V = (zeros(*input.shape[:-2], side, side, dtype=input.dtype, device=input.device) for side in input.shape[-2:])
    return OldSVD(U, S, V)
