"""Eigenvalues of general matrices, and the phase of a complex determinant."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pullback._core import Primitive, Tensor
from pullback._core.define import constant
from pullback._core.memory import Array
from pullback._kernels.dispatch import device_of, read
from pullback._kernels.reference.complex import complex_dtype
from pullback._kernels.transfer import moved
from pullback._ops.arguments import in_double
from pullback._ops.creation.limits import finfo
from pullback._ops.linalg.decompositions import over_gaps, require_free_phase
from pullback._ops.linalg.matrices import by_loop, is_large_single, is_unused, lapack, matrix_op, require_matrices
from pullback._ops.linalg.solving import inv_ex, solve_ex


def _decomposed(routine: str, A: Array, may_be_single: bool) -> Any:
    """On the host. NumPy gives real results if all eigenvalues happen to be real."""
    matrix = read(A)
    is_quick = may_be_single and is_large_single(matrix) and np.isfinite(matrix).all()
    if (found := by_loop(routine, matrix) if is_quick else None) is None:
        found = lapack(np, routine, matrix)
    parts = [part.astype(complex_dtype(A.dtype), "C") for part in (found if routine == "eig" else [found])]
    return tuple(moved(part, device_of(A)) for part in parts) if routine == "eig" else moved(parts[0], device_of(A))


def _uncertainty(values: Tensor, vectors: Tensor) -> Tensor:
    """How far rounding moves each eigenvalue. Skewed vectors make that far.

    A change of A[i, j] moves it by left[i] * right[j] times as much, and such errors add up in their squares. LAPACK's
    own errors grow with about the root of the side.
    """
    eps, values, right = finfo(values.dtype).eps, in_double(constant(values)), in_double(constant(vectors))
    left, size = inv_ex(right).inverse, values.abs().amax(-1, True)
    matrix = right * (values / size).unsqueeze(-2) @ left
    squares = (left.abs().square() @ matrix.abs().square() * right.mT.abs().square()).sum(-1)
    return (32 * eps * size * (values.shape[-1] * squares).sqrt()).nan_to_num(0)


def _eig_slope(g: tuple[Tensor, Tensor], values: Tensor, vectors: Tensor) -> Tensor:
    rows = g[0].unsqueeze(-1) * vectors.mH
    if not is_unused(g[1]) and values.numel():
        require_free_phase("eig", inner := vectors.mH @ g[1])
        stretch = inner.diagonal(0, -2, -1).real.unsqueeze(-2)  # which changes nothing, since each vector has length 1
        turns = inner - vectors.mH @ (vectors * stretch)
        rows = rows + over_gaps(turns, values.conj(), uncertainty=_uncertainty(values, vectors)) @ vectors.mH
    return solve_ex(vectors.mH, rows).result


_eig: Primitive = matrix_op(
    "eig",
    "A may_be_single",
    lambda xp, A, may_be_single: _decomposed("eig", A, may_be_single),
    _eig_slope,
    outputs="values vectors",
    gives="n*, nn*",
    takes_complex=True,
)
_eigvals = matrix_op("eigvals", "A", lambda xp, A: _decomposed("eigvals", A, True), gives="n*", takes_complex=True)


class Eig(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eig(A: Tensor) -> Eig:
    """The complex eigenvalues of square matrices, and their eigenvectors of length 1 as columns."""
    require_matrices("eig", A, square=True)
    return Eig(*_eig(A, False))


def eigvals(A: Tensor) -> Tensor:
    """The complex eigenvalues of square matrices."""
    require_matrices("eigvals", A, square=True)
    # LAPACK may order the values differently when it finds vectors too, and the rule needs each beside its vector.
    return _eig(A, True)[0] if A.requires_grad or A._tangents else _eigvals(A)


def _slogdet_slope(g: tuple[Tensor, Tensor], A: Tensor, sign: Tensor) -> Tensor:
    """log det A = size + i angle is holomorphic, and the sign is exp(i angle)."""
    by_logarithm = g[0] + 1j * (sign.conj() * g[1]).imag
    return by_logarithm[..., None, None] * inv_ex(A).inverse.mH


complex_slogdet = matrix_op(
    "complex_slogdet",
    "A",
    lambda xp, A: lapack(xp, "slogdet", A)[::-1],
    _slogdet_slope,
    outputs="size sign",
    gives="=,",
    takes_complex=True,
    node="LinalgSlogdetBackward0",
)
