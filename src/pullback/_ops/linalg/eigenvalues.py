"""Eigenvalues of general matrices, and the phase of a complex determinant."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pullback._core import Primitive, Tensor, dtypes
from pullback._core.define import constant
from pullback._core.memory import Array
from pullback._kernels import Kernel, specs
from pullback._kernels.dispatch import device_of, read
from pullback._kernels.reference.complex import complex_dtype
from pullback._kernels.transfer import moved
from pullback._ops.linalg.decompositions import over_gaps, require_free_phase
from pullback._ops.linalg.matrices import by_loop, is_large_single, is_unused, lapack, matrix_op, require_matrices
from pullback._ops.linalg.solving import _solve, inv_ex, solve_ex
from pullback._ops.nn.fused import backward_kernel


def _decomposed(routine: str, A: Array, may_be_single: bool) -> Any:
    """On the host. NumPy gives real results if all eigenvalues happen to be real."""
    matrix = read(A)
    is_quick = may_be_single and is_large_single(matrix) and np.isfinite(matrix).all()
    if (found := by_loop(routine, matrix) if is_quick else None) is None:
        found = lapack(np, routine, matrix)
    parts = [part.astype(complex_dtype(A.dtype), "C") for part in (found if routine == "eig" else [found])]
    return tuple(moved(part, device_of(A)) for part in parts) if routine == "eig" else moved(parts[0], device_of(A))


def _eig_slope(g: tuple[Tensor, Tensor], values: Tensor, vectors: Tensor) -> Tensor:
    rows = g[0].unsqueeze(-1) * vectors.mH
    if not is_unused(g[1]):
        require_free_phase("eig", inner := vectors.mH @ g[1])
        stretch = inner.diagonal(0, -2, -1).real.unsqueeze(-2)  # which changes nothing, since each vector has length 1
        rows = rows + over_gaps(inner - vectors.mH @ (vectors * stretch), values.conj()) @ vectors.mH
    return solve_ex(vectors.mH, rows).result


_eig: Primitive = matrix_op(
    "eig",
    "A",
    lambda xp, A: _decomposed("eig", A, False),
    _eig_slope,
    outputs="values vectors",
    gives="n*, nn*",
    takes_complex=True,
)
_eigvals = matrix_op("eigvals", "A", lambda xp, A: _decomposed("eigvals", A, True), gives="n*", takes_complex=True)


def _pairing_kernel(xp: Any, old: Array, new: Array) -> Array:
    """For each of a column of eigenvalues, the place in `new` of the nearest that no earlier one has taken."""
    distances = np.nan_to_num(abs(old - new.mT))
    places = np.empty(distances.shape[:-1], np.int32)
    for row in range(places.shape[-1]):
        places[..., row] = nearest = distances[..., row, :].argmin(-1)
        np.put_along_axis(distances, nearest[..., None, None], np.inf, -1)
    return places


_paired = matrix_op("paired_eigenvalues", "old new", _pairing_kernel, gives="m!", takes_complex=True)


def _values_slope(g: Tensor, A: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    """Higher derivatives divide by gaps, which needs double precision. That may find the values in another order."""
    again, vectors = _eig(A)
    places = _paired(constant(values).unsqueeze(-1), constant(again).unsqueeze(-1))
    adjoint = vectors.take_along_dim(places.long().unsqueeze(-2), -1).mH
    return solve_ex(adjoint, g.unsqueeze(-1) * adjoint).result.real


def _values_slope_kernel(xp: Any, g: Array, A: Array, values: Array, vectors: Array) -> Array:
    adjoint = vectors.mT.conj()
    return _solve.kernel(adjoint, g[..., None] * adjoint, False)[0].real.copy()


_values_backward = backward_kernel(
    Kernel("eigvals_backward", _values_slope_kernel, spec=specs.like(1)),
    "grad A values vectors",
    _values_slope,
    inputs="grad A",
    outputs="result",
    linear="grad",
    takes_complex=True,
)
# The eigenvalues of large float32 matrices, and the vectors that their first derivative reads.
_single_eigvals = matrix_op(
    "single_eigvals",
    "A",
    lambda xp, A: _decomposed("eig", A, True),
    lambda g, A, values, vectors: _values_backward(g, A, values, vectors),
    outputs="values",
    extras="vectors",
    gives="n*, nn*",
    takes_complex=True,
    node="LinalgEigBackward0",
    public_name="eigvals",
)


class Eig(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eig(A: Tensor) -> Eig:
    """The complex eigenvalues of square matrices, and their eigenvectors of length 1 as columns."""
    require_matrices("eig", A, square=True)
    return Eig(*_eig(A))


def eigvals(A: Tensor) -> Tensor:
    """The complex eigenvalues of square matrices."""
    require_matrices("eigvals", A, square=True)
    if not (A.requires_grad or A._tangents):
        return _eigvals(A)
    # LAPACK may order the values differently when it finds vectors too, and the rule needs each beside its vector.
    return (_single_eigvals if A.dtype is dtypes.float32 and is_large_single(A._physical) else _eig)(A)[0]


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
