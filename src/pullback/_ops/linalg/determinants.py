"""Determinants, with derivatives of every order at singular matrices too."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from pullback._core import Primitive, Tensor
from pullback._core.memory import Array
from pullback._kernels.portable import by_way_of_host
from pullback._kernels.reference.complex import widest
from pullback._ops.export import export
from pullback._ops.linalg.matrices import by_lapack, finite_part, lapack, matrix_op, require_matrices
from pullback._ops.linalg.solving import inv_ex


def _products_without(values: Array, count: int) -> Array:
    """For each `count` distinct places, the product of the values elsewhere; zero where a place repeats."""
    n = values.shape[-1]
    places = np.indices((n,) * count, sparse=True)

    def elsewhere(terms: Array) -> Array:
        return terms.sum(-1)[(..., *[None] * count)] - sum(terms[..., place] for place in places)

    distinct = functools.reduce(np.logical_and, [i != j for i, j in itertools.combinations(places, 2)], np.True_)
    logs = elsewhere(np.log(np.where(values == 0, 1, values)))
    return np.where(distinct & (elsewhere(values == 0) == 0), np.exp(logs), 0)


def _at_diagonal(values: Array, directions: list[Array]) -> Array:
    """`_cofactors` at the diagonal matrix of `values`, by Leibniz's sum over the rows that the directions replace."""
    count = len(directions) + 1
    rest, total = _products_without(values, count), np.zeros(())
    for columns in itertools.permutations(range(count)):
        sign = (-1) ** sum(a > b for a, b in itertools.combinations(columns, 2))
        operands: list[Any] = [rest, [..., *range(count)]]
        for row, direction in enumerate(directions, 1):
            operands += [direction, [..., row, columns[row]]]
        term = np.einsum(*operands, [..., *sorted({0, columns[0]})])
        total = total + sign * (term if columns[0] else term[..., None] * np.eye(values.shape[-1]))
    return total


def _diagonalized(A: Array) -> tuple[Array, Array, Array]:
    """A = X diag(d) Y with d >= 0, by elimination with complete pivoting. X and Y are permuted unit triangles, so they
    can be inverted at any rank; and unlike an SVD, this keeps small entries from drowning beside large ones."""
    n = A.shape[-1]
    rest = A.reshape(math.prod(A.shape[:-2]), n, n).copy()
    X, d, Y = np.zeros_like(rest), np.zeros(rest.shape[:2]), np.zeros_like(rest)
    each, free = np.arange(len(rest)), np.ones(rest.shape, bool)
    for k in range(n):
        i, j = np.divmod(np.where(free, abs(rest), -1).reshape(-1, n * n).argmax(1), n)
        pivot = np.where(rest[each, i, j] == 0, 1, rest[each, i, j])[:, None]
        d[:, k], X[:, :, k], Y[:, k] = abs(rest[each, i, j]), rest[each, :, j] / abs(pivot), rest[each, i] / pivot
        X[each, i, k], Y[each, k, j] = np.sign(pivot[:, 0]), 1
        free[each, i] = free[each, :, j] = False
        rest = np.where(free, rest - rest[each, :, j, None] * Y[:, None, k], 0)
    return X.reshape(A.shape), d.reshape(A.shape[:-1]), Y.reshape(A.shape)


def _cofactors_at_any_rank(matrices: Array, *directions: Array) -> Array:
    A, poison = finite_part(matrices.astype(widest(matrices.dtype)))
    X, d, Y = _diagonalized(A)
    left, right, sign = np.linalg.inv(X), np.linalg.inv(Y), np.sign(np.linalg.det(X) * np.linalg.det(Y))
    inner = _at_diagonal(d, [left @ direction @ right for direction in directions])
    return (left.mT @ inner @ right.mT * (sign[..., None, None] * poison)).astype(matrices.dtype)


def _cofactor_kernel(xp: Any, matrices: Array, *directions: Array) -> Array:
    A = matrices.astype(widest(matrices.dtype))
    if not directions and xp.isfinite(A).all() & (determinant := lapack(xp, "det", A)).all():
        quick = determinant[..., None, None] * lapack(xp, "inv", A, checked=False).mT
        if xp.isfinite(quick).all():
            return quick.astype(matrices.dtype)
    return by_way_of_host(_cofactors_at_any_rank, matrices, *directions)


def _along_others(g: Tensor, A: Tensor, directions: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(_cofactors(A, *directions[:i], g, *directions[i + 1 :]) for i in range(len(directions)))


# The gradient of the derivative of det(A) along each of the directions. It is symmetric in them and in `g`.
_cofactors: Primitive = matrix_op(
    "cofactors",
    "A *directions",
    _cofactor_kernel,
    lambda g, A, directions: _cofactors(A, *directions, g),
    _along_others,
    gives="nn",
    is_native=True,
    holomorphic=True,
)
_det = matrix_op(
    "det",
    "A",
    by_lapack("det"),
    lambda g, A: g[..., None, None] * _cofactors(A),
    gives="",
    is_native=True,
    holomorphic=True,
)
_slogdet = matrix_op(
    "slogdet",
    "A",
    lambda xp, A: lapack(xp, "slogdet", A)[::-1],
    lambda g, A: g[..., None, None] * inv_ex(A.mT).inverse,
    extras="sign",
    gives=",",
    is_native=True,
    complex_stand_in="slogdet",
)


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@export()
def det(input: Tensor) -> Tensor:
    """The determinant of each matrix in `[*, n, n]`. Its gradient is right at singular matrices too."""
    require_matrices("det", input, square=True)
    return _det(input)


@export()
def slogdet(input: Tensor) -> Slogdet:
    """`(sign, logabsdet)` with `det(A) == sign * exp(logabsdet)`, even where that would overflow."""
    require_matrices("slogdet", input, square=True)
    return Slogdet(*_slogdet(input)[::-1])


@export()
def logdet(input: Tensor) -> Tensor:
    """`log(det(A))`, even where `det` would overflow. A negative determinant gives NaN."""
    sign, size = slogdet(input)
    return size + sign.log()
