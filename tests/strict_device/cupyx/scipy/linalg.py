"""Triangular solves and LU factors."""

import warnings

import numpy as np
import scipy.linalg
from cupy import _array, _traffic, linalg


@_array.quiet
def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    """Substitution, which divides by a zero pivot instead of raising. Batch dimensions do not broadcast."""
    matrices, sides = linalg._matrices(a, square=True), linalg._floats(b)
    if a.shape[:-1] != b.shape[: a.ndim - 1] or b.ndim > a.ndim:
        raise ValueError(f"incompatible shapes {a.shape} and {b.shape}")
    if not a.size or not b.size:
        raise ValueError("cuBLAS refuses the leading dimension of an empty matrix")
    if {0: False, "N": False, 1: True, "T": True}[trans]:
        matrices, lower = matrices.swapaxes(-1, -2), not lower
    x = (sides if b.ndim == a.ndim else sides[..., None]).astype(matrices.dtype)
    size = a.shape[-1]
    for row in range(size) if lower else reversed(range(size)):
        known, here = slice(row) if lower else slice(row + 1, size), slice(row, row + 1)
        x[..., here, :] -= matrices[..., here, known] @ x[..., known, :]
        if not unit_diagonal:
            x[..., here, :] /= matrices[..., here, here]
    return linalg._result(x.reshape(b.shape))


def _single(a, check_finite):
    if linalg._matrices(a).ndim != 2:
        raise linalg.LinAlgError("expected one matrix")
    if check_finite:
        _traffic.record("sync", "check_finite")
    return linalg._floats(a)


def lu_factor(a, *, check_finite=True):
    _traffic.record("sync", "lu_factor")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return tuple(map(linalg._result, scipy.linalg.lu_factor(_single(a, check_finite), check_finite=check_finite)))


def lu_solve(lu_and_piv, b, trans=0, *, check_finite=True):
    _traffic.record("sync", "lu_solve")
    factors = _single(lu_and_piv[0], check_finite), _array.raw(lu_and_piv[1])
    solution = scipy.linalg.lu_solve(factors, linalg._floats(b), trans, check_finite=check_finite)
    return linalg._result(np.asarray(solution, factors[0].dtype))
