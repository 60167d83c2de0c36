"""Norms, powers and the exponential of matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from pullback._core import Tensor, dtypes
from pullback._core.define import constant
from pullback._kernels.dispatch import read
from pullback._ops.arguments import Dims, in_double, integers, ordered_axes, require_inexact
from pullback._ops.export import export, function
from pullback._ops.linalg.decompositions import svdvals
from pullback._ops.linalg.matrices import identity_like, is_large_single, require_matrices
from pullback._ops.linalg.solving import inv_ex, inverse, solve
from pullback._ops.reductions.totals import as_summand, vector_norm
from pullback._ops.shape.joining import stack


def matrix_norm(
    A: Tensor, ord: Any = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The size of each matrix in the two dimensions `dim`. By default, the root of its sum of squares.

    Order "nuc" is the sum of the singular values, and 2 the largest of them. Order 1 is the largest sum of magnitudes
    in a column, and inf in a row. A negative order takes the smallest.
    """
    require_matrices("matrix_norm", A, floating=False)
    values, axes = A.to(dtype=dtype), ordered_axes(dim, A.ndim)
    require_inexact("linalg.matrix_norm", values)
    if len(axes) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"linalg.matrix_norm: Order {ord} over the dims {dim} is not supported.")
    if ord == "fro":
        return vector_norm(values, 2, axes, keepdim)
    matrices = values.movedim(axes, (-2, -1))
    sizes = svdvals(matrices) if ord in ("nuc", 2, -2) else matrices.abs().sum(-2 if abs(ord) == 1 else -1)
    if ord == "nuc" or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape([1 if axis in axes else n for axis, n in enumerate(A.shape)]) if keepdim else result


def norm(A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. With no `ord`, the root of the sum of squares."""
    axes = range(A.ndim) if dim is None else ordered_axes(dim, A.ndim)
    if len(axes) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm: an order or dim needs 1 or 2 dimensions, but got {len(axes)}")
    if isinstance(ord, str) or (ord is not None and len(axes) == 2):
        return matrix_norm(A, ord, axes, keepdim, dtype=dtype)
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@export(function=False)
def _nuclear_norm(input: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Tensor:
    return norm(input, "nuc", dim, keepdim, dtype=dtype)


def cond(A: Tensor, p: Any = None) -> Tensor:
    """`matrix_norm(A, p) * matrix_norm(inv(A), p)`. By default, the largest singular value over the smallest."""
    require_matrices("cond", A, square=p not in (None, 2, -2))
    if not min(A.shape[-2:]):
        return A.real.sum((-2, -1))
    if p in (None, 2, -2):
        S = svdvals(A)
        return S[..., -1] / S[..., 0] if p == -2 else S[..., 0] / S[..., -1]
    inverted, info = inv_ex(A)
    singular = info != 0
    inverted = inverted.masked_fill(singular[..., None, None], 0)
    return (matrix_norm(A, p) * matrix_norm(inverted, p)).masked_fill(singular, math.inf)


@export()
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`A @ A @ ...` with `n` factors, for each square matrix. 0 gives the identity, and -1 the inverse."""
    require_matrices("matrix_power", input, square=True, floating=False)
    if operator.index(n) == 0:
        return input.where(input.new_zeros((), dtype=dtypes.bool), identity_like(input))
    result = base = inverse(input) if n < 0 else input.clone()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


# Taylor's series up to degree 15, as a cubic in A^4 whose coefficients are cubics in A (Paterson and Stockmeyer).
_TAYLOR = [[1 / math.factorial(4 * outer + inner) for inner in range(4)] for outer in range(4)]


def _frobenius(A: Tensor) -> Tensor:
    return vector_norm(constant(A), 2, (-2, -1), True)


def _halvings(size: Tensor) -> Tensor:
    return size.log2().ceil().nan_to_num(0, 0, 0).clamp_min(0)


def _powers(A: Tensor) -> list[Tensor]:
    square = A @ A
    return [A, square, square @ A, square @ square]


def _suits_single(A: Tensor) -> bool:
    """Each squaring doubles the rounding error, so a large norm needs double precision even where that costs much."""
    return is_large_single(A._physical) and bool(read((_frobenius(A) <= 256)._physical).all())


@export()
def matrix_exp(input: Tensor) -> Tensor:
    """`I + A + A @ A / 2 + A @ A @ A / 6 + ...` for each square matrix."""
    require_matrices("matrix_exp", input, square=True, floating=False)
    require_inexact("matrix_exp", input)
    A = input if _suits_single(input) else in_double(input)
    if input.dtype.to_real() is dtypes.float64:  # at a norm of 0.6 the rest of the series is 1e-17
        halvings = _halvings(_frobenius(A) / 0.6)
        powers = _powers(A / halvings.exp2())
    else:  # at 1.4 it is 1e-11. These powers cannot overflow, and bound the higher ones more tightly than A does
        powers = _powers(A)
        halvings = _halvings((_frobenius(powers[2]) ** (1 / 3)).maximum(_frobenius(powers[3]) ** 0.25) / 1.4)
        scale = (-halvings).exp2()
        powers = [power * scale**degree for degree, power in enumerate(powers, 1)]
    terms = stack([identity_like(A).expand(A.shape), *powers[:3]])
    *cubics, result = (A.new_tensor(_TAYLOR) @ terms.flatten(1)).view(terms.shape).unbind(0)
    for cubic in reversed(cubics):
        result = cubic + powers[3] @ result
    counts = [0] if A.is_meta or not A.numel() else read(halvings._physical).ravel().tolist()
    for step in range(int(max(counts))):
        result = result @ result if step < min(counts) else (result @ result).where(halvings > step, result)
    return result.to(input.dtype)


def increasing_powers(x: Tensor, count: int) -> Tensor:
    factors = as_summand(x, None).unsqueeze(-1).expand(*x.shape, operator.index(count))
    return factors.index_fill(-1, x.new_zeros(min(count, 1), dtype=dtypes.int64), 1).cumprod(-1)


@function()
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose row i holds `x[i] ** (N - 1)` down to `x[i] ** 0`, or the reverse if `increasing`."""
    if x.ndim != 1 or (N or 0) < 0:
        raise RuntimeError(f"vander: expected a vector and N >= 0, but got shape {list(x.shape)} and N={N}")
    powers = increasing_powers(x, len(x) if N is None else N)
    return powers if increasing else powers.flip(-1)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The X for which `tensordot(X, A, ind)` is the identity. Its shape is `A.shape[ind:] + A.shape[:ind]`."""
    front, back = A.shape[:ind], A.shape[ind:]
    if ind <= 0 or math.prod(front) != math.prod(back):
        raise RuntimeError(f"linalg.tensorinv: the shape {list(A.shape)} does not split evenly at ind={ind}")
    return inverse(A.reshape(math.prod(front), math.prod(back))).reshape(*back, *front)


def tensorsolve(A: Tensor, B: Tensor, dims: Any = None) -> Tensor:
    """The X with `tensordot(A, X, X.ndim) == B`. The dimensions `dims` of `A` are first moved to the end."""
    if dims is not None:
        moved = integers((dims,))
        A = A.movedim(moved, tuple(range(-len(moved), 0)))
    unknowns, count = A.shape[B.ndim :], B.numel()
    if math.prod(unknowns) != count or A.numel() != count * count:
        raise RuntimeError(f"linalg.tensorsolve: the shapes {list(A.shape)} and {list(B.shape)} make no square system")
    return solve(A.reshape(count, count), B.reshape(count)).reshape(unknowns)
