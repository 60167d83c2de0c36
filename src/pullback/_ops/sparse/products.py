"""Matrix products with sparse tensors.

The product of a sparse matrix with a dense one, and the product of two dense ones at only the places of a sparse one,
are each other's derivatives. Both take the entries in any order, so a transpose exchanges two arguments.
"""

from __future__ import annotations

import math
from typing import Any

from pullback._core import Primitive, Tensor, wrap
from pullback._core.define import bilinear, constant, primitive
from pullback._core.memory import Array
from pullback._core.op.widening import in_float32
from pullback._kernels import sparse as sparse_kernels
from pullback._kernels.specs import BOOL, INT64, Layout
from pullback._ops.arguments import Number, require_same_dtype
from pullback._ops.creation.factories import arange
from pullback._ops.devices import sparse_coo, sparse_csr
from pullback._ops.export import function
from pullback._ops.indexing.scatter import gathered
from pullback._ops.indexing.subscripts import take
from pullback._ops.linalg import products as dense_products
from pullback._ops.nn.shortcuts import native_kernel, tried_first
from pullback._ops.pointwise.comparison import selected
from pullback._ops.shape.views import reshaped
from pullback._ops.shells import shell_of
from pullback._ops.sparse.pattern import Pattern, equal_pairs
from pullback._ops.sparse.tensor import (
    SparseTensor,
    assembled,
    distinct,
    is_sparse,
    not_offered,
    offer,
    pattern_of,
    primitive_handlers,
    stored,
)


def _along_diagonal(indices: Tensor, length: int) -> Tensor:
    """A batch of rows or columns, as those of one matrix with a block for each sample."""
    return (indices + arange(len(indices), device=indices.device)[:, None] * length).flatten()


def _batched_product(values: Tensor, dense: Tensor, rows: Tensor, columns: Tensor, height: int) -> Tensor:
    count, depth, length = dense.shape
    places = _along_diagonal(rows, height), _along_diagonal(columns, depth)
    return sparse_product(values.flatten(), dense.flatten(0, 1), *places, count * height).view(count, height, length)


def _batched_samples(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    places = _along_diagonal(rows, left.shape[1]), _along_diagonal(columns, right.shape[1])
    return sampled_product(left.flatten(0, 1), right.flatten(0, 1), *places).view(rows.shape)


sparse_product: Primitive = bilinear(
    "sparse_product",
    "values dense rows columns height",
    sparse_kernels.sparse_product,
    lambda g, dense, rows, columns: sampled_product(g, dense, rows, columns),
    lambda g, values, rows, columns, dense_shape: sparse_product(values, g, columns, rows, dense_shape[0]),
    batch=_batched_product,
    holomorphic=True,
    node="SparseAddmmBackward0",
)
sampled_product: Primitive = bilinear(
    "sampled_product",
    "left right rows columns",
    sparse_kernels.sampled_product,
    lambda g, right, rows, columns, left_shape: sparse_product(g, right, rows, columns, left_shape[0]),
    lambda g, left, rows, columns, right_shape: sparse_product(g, left, columns, rows, right_shape[0]),
    batch=_batched_samples,
    holomorphic=True,
    node="SparseSampledAddmmBackward0",
)


def _require_factors(first: Tensor, second: Tensor) -> None:
    left, right = first.shape, second.shape
    if len(left) < 2 or len(right) < 2 or left[-1] != right[-2]:
        raise RuntimeError(f"matrices of the shapes {list(left)} and {list(right)} cannot be multiplied")
    if first.dtype is not second.dtype:
        require_same_dtype("mm", first, second)
    for factor in (first, second):
        if isinstance(factor, SparseTensor) and shell_of(factor).values.ndim > 1:
            raise NotImplementedError(not_offered("a product with dense dimensions"))


def _sparse_by_dense(sparse: Tensor, dense: Tensor, transposes: bool = False) -> Tensor:
    """With `transposes`, the sparse matrix is transposed first."""
    pattern, values = pattern_of(sparse), stored(sparse)
    down, across = (-1, -2) if transposes else (-2, -1)
    rows, columns, height = pattern.axes[down], pattern.axes[across], pattern.sizes[down]
    if sparse.ndim == dense.ndim == 2:
        return sparse_product(values, dense, rows, columns, height)
    batch, shape = pattern.sizes[:-2], tuple(dense.shape)
    if not batch:  # the dense matrices, side by side
        wide = dense.movedim(-2, 0)
        result = sparse_product(values, wide.flatten(1), rows, columns, height)
        return result.view(height, *wide.shape[1:]).movedim(0, -2).contiguous()
    if len(shape) > 2:
        if shape[:-2] != batch:
            raise NotImplementedError(not_offered(f"a product of the batches {list(batch)} and {list(shape[:-2])}"))
        dense, columns = reshaped(dense, (math.prod(shape[:-1]), shape[-1])), pattern.block_axes[across]
    result = sparse_product(values, dense, pattern.block_axes[down], columns, math.prod(batch) * height)
    return reshaped(result, (*batch, height, shape[-1]))


@in_float32
def _sparse_by_sparse(first: Tensor, second: Tensor) -> Tensor:
    if first.ndim != 2 or second.ndim != 2:
        raise NotImplementedError(not_offered("a product of two sparse batches"))
    (left, left_values), (right, right_values) = distinct(first), distinct(second)
    lefts, rights = equal_pairs(left.axes[1], right.axes[0], left.sizes[1:])
    indices = wrap(sparse_kernels.corners(left.axes[0]._array, lefts._array, right.axes[1]._array, rights._array))
    places, numbers, _ = Pattern(indices, (left.sizes[0], right.sizes[1]), index_dtype=left.index_dtype).merged
    sums = sparse_product(take(left_values, 0, lefts), right_values.unsqueeze(1), numbers, rights, places.count)
    return assembled(places if left.layout is sparse_coo else places.but(layout=sparse_csr), sums.squeeze(1))


def _product(first: Tensor, second: Tensor) -> Tensor:
    _require_factors(first, second)
    if not isinstance(first, SparseTensor):
        return _sparse_by_dense(second, first.mT, True).mT.contiguous()
    return _sparse_by_sparse(first, second) if isinstance(second, SparseTensor) else _sparse_by_dense(first, second)


@offer("linalg.matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The dense op serves matrices and vectors, but would reshape a sparse batch."""
    if input.ndim == 1 or other.ndim == 1:
        if any(is_sparse(each) and each.ndim != 2 for each in (input, other)):
            raise NotImplementedError(not_offered("a product of these shapes"))
    elif is_sparse(input) and input.ndim > 2:
        return _product(input, other)
    return dense_products.matmul(input, other)


@offer()
def __matmul__(input: Tensor, other: Any) -> Any:
    return matmul(input, other) if isinstance(other, Tensor) else Tensor.__matmul__(input, other)


def _in_products(op: Primitive, args: tuple[Any, ...], in_place: bool) -> Any:
    if op is dense_products.product:
        first, second, flips_first, flips_second = args
        return _product(first.mT if flips_first else first, second.mT if flips_second else second)
    if op is dense_products._matvec and args[0].ndim > 1 and not is_sparse(args[1]):
        return _product(args[0], args[1].unsqueeze(1)).squeeze(-1)
    return NotImplemented


def _composed(op: Primitive, args: tuple[Any, ...], in_place: bool) -> Any:
    return NotImplemented if in_place or op.composition is None else op.composition(*args)


primitive_handlers.insert(0, _in_products)
primitive_handlers.append(_composed)


def _plain_winners(
    values: Tensor, dense: Tensor, rows: Tensor, columns: Tensor, height: int, is_maximum: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """For each element of a product, the entry with the extreme term and its column; and which rows have an entry.

    The first of equal terms wins, and so does the first NaN.
    """
    values, dense = constant(values), constant(dense)
    values = values.double() if values.is_floating_point() else values  # so that no term overflows or vanishes
    terms, count = values[:, None] * take(dense, 0, columns), len(values)
    spread, reduce = rows[:, None].expand(terms.shape), "amax" if is_maximum else "amin"
    peaks = terms.new_zeros(height, dense.shape[1]).scatter_reduce(0, spread, terms, reduce, include_self=False)
    places = arange(count, device=rows.device)[:, None].where((terms == take(peaks, 0, rows)) | terms.isnan(), count)
    winners = places.new_full(peaks.shape, count).scatter_reduce(0, spread, places, "amin")
    entries = winners.where(winners < count, 0)
    return entries, take(columns, 0, entries), winners[:, :1] < count


def _winners_layout(values: Array, dense: Array, rows: Array, columns: Array, height: int, *options: Any) -> Any:
    return (Layout((height, dense.shape[1]), INT64),) * 2 + (Layout((height, 1), BOOL),)


_winners = tried_first(
    primitive(
        "extreme_terms",
        "values dense rows columns height is_maximum",
        native_kernel("extreme_terms", _winners_layout),
        outputs="entries columns has_terms",
        composition=_plain_winners,
    ),
    _plain_winners,
)


@in_float32
def _extreme_terms(sparse: Tensor, dense: Tensor, is_maximum: bool) -> Tensor:
    pattern, values = distinct(sparse)
    if not pattern.count or not dense.shape[1]:
        return sparse_product(values, dense, *pattern.axes, pattern.sizes[0])
    entries, columns, has_terms = _winners(values, dense, *pattern.axes, pattern.sizes[0], is_maximum)
    return selected(take(values, 0, entries) * gathered(dense, 0, columns), has_terms)


@in_float32
def _mean_terms(sparse: Tensor, dense: Tensor) -> Tensor:
    pattern, values = distinct(sparse)
    return sparse_product(values, dense, *pattern.axes, pattern.sizes[0]) / pattern.row_divisors


def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """The product of two matrices, either or both of them sparse.

    With a sparse first matrix and a dense second one, `reduce` may be "mean", "amax" or "amin". Each element is then
    that of the terms which the stored values of its row give, and 0 if there are none.
    """
    if sparse.ndim != 2 or dense.ndim != 2:
        raise RuntimeError(f"mm() needs matrices, but got the shapes {list(sparse.shape)} and {list(dense.shape)}")
    is_first_sparse, is_second_sparse = isinstance(sparse, SparseTensor), isinstance(dense, SparseTensor)
    if reduce == "sum":
        return _product(sparse, dense) if is_first_sparse or is_second_sparse else dense_products.mm(sparse, dense)
    if reduce not in ("mean", "amax", "amin", "max", "min"):
        raise ValueError(f"mm(): reduce must be sum, mean, amax or amin, not {reduce!r}")
    if not is_first_sparse or is_second_sparse:
        raise TypeError(f"mm(): reduce={reduce!r} needs a sparse first matrix and a dense second one")
    _require_factors(sparse, dense)
    return _mean_terms(sparse, dense) if reduce == "mean" else _extreme_terms(sparse, dense, reduce.endswith("max"))


@function("dsmm")
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`mm`, under the name that older programs use for a sparse first matrix."""
    return dense_products.mm(input, mat2)


@function("hsmm")
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The product of a sparse matrix with a dense one, as a COO tensor of only the rows that have a term."""
    if not is_sparse(mat1) or is_sparse(mat2) or mat1.ndim != 2 or mat2.ndim != 2:
        raise TypeError("hspmm() needs a sparse first matrix and a dense second one")
    _require_factors(mat1, mat2)
    pattern = pattern_of(mat1)
    rows = pattern.projected((0,)).merged
    return assembled(
        rows.pattern, sparse_product(stored(mat1), mat2, rows.numbers, pattern.axes[1], rows.pattern.count)
    )


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * sparse.mm(mat1, mat2)`"""
    return dense_products.scaled_sum("addmm", input, mm(mat1, mat2), beta, alpha)


def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)` for dense factors, only where the sparse `input` stores a value."""
    if not is_sparse(input) or is_sparse(mat1) or is_sparse(mat2):
        raise TypeError("sampled_addmm() needs a sparse matrix, and then two dense ones")
    _require_factors(mat1, mat2)
    require_same_dtype("sampled_addmm", input, mat1)
    if mat1.ndim != 2 or mat2.ndim != 2 or pattern_of(input).sizes != (len(mat1), mat2.shape[1]) or input.ndim != 2:
        raise RuntimeError(
            f"sampled_addmm(): the product of {list(mat1.shape)} and {list(mat2.shape)} must be a matrix of the shape "
            f"{list(input.shape)}"
        )
    pattern, values = distinct(input)
    terms = sampled_product(mat1, mat2.t(), *pattern.axes)
    return assembled(pattern, dense_products.scaled_sum("sampled_addmm", values, terms, beta, alpha))
