"""Linear algebra on the last two axes."""

from __future__ import annotations

import pullback
from pullback._core import Tensor
from pullback.mxnet.ndarray._reductions import batch_dot
from pullback.mxnet.ndarray.ndarray import lift

__all__ = ["det", "extractdiag", "gemm", "gemm2", "inverse", "makediag", "potrf", "slogdet", "sumlogdiag", "syrk"]


@lift
def gemm2(A: Tensor, B: Tensor, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0) -> Tensor:
    return alpha * batch_dot(A, B, transpose_a, transpose_b)


@lift
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> Tensor:
    return alpha * batch_dot(A, B, transpose_a, transpose_b) + beta * C


@lift
def syrk(A: Tensor, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    return alpha * batch_dot(A, A, transpose, not transpose)


@lift
def potrf(A: Tensor) -> Tensor:
    return pullback.linalg.cholesky(A)


@lift
def inverse(A: Tensor) -> Tensor:
    return pullback.linalg.inv(A)


@lift
def det(A: Tensor) -> Tensor:
    return pullback.linalg.det(A)


@lift
def slogdet(A: Tensor) -> list[Tensor]:
    return list(pullback.linalg.slogdet(A))


@lift
def extractdiag(A: Tensor, offset: int = 0) -> Tensor:
    return A.diagonal(offset, -2, -1)


@lift
def makediag(A: Tensor, offset: int = 0) -> Tensor:
    return A.diag_embed(offset)


@lift
def sumlogdiag(A: Tensor) -> Tensor:
    return A.diagonal(0, -2, -1).log().sum(-1)
