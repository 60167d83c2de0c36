"""Sums and products of sparse tensors, and the pointwise ops that keep zeros."""

from __future__ import annotations

import functools
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Primitive, Tensor, dtypes, errors, links, wrap
from pullback._core.memory import broadcasts
from pullback._core.modes import modes
from pullback._ops.creation.factories import zeros
from pullback._ops.devices import CPU, sparse_coo
from pullback._ops.indexing.subscripts import put_add, take
from pullback._ops.overriding import Op
from pullback._ops.shape.joining import _cat
from pullback._ops.sparse.construction import relaid, to_dense
from pullback._ops.sparse.pattern import Pattern, equal_pairs, merged_entries
from pullback._ops.sparse.tensor import (
    SparseTensor,
    assembled,
    countable,
    distinct,
    is_sparse,
    merged_values,
    not_offered,
    offer,
    pattern_of,
    primitive_handlers,
    stored,
    values_at,
)

# Any primitive that keeps zeros is taken as it comes. These public ops may be made of steps that do not.
_COMPOSED = """
    angle arcsin arcsinh arctan arctanh asin asinh atan atanh clamp clip conj_physical deg2rad erfinv fix frac isinf
    isneginf isposinf nan_to_num pow rad2deg round signbit sinh square trunc
"""


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, Tensor) or not (value.ndim or is_sparse(value))


def _keeps_zeros(op: Op, dtype: dtypes.dtype, before: tuple[Any, ...], after: tuple[Any, ...], **options: Any) -> bool:
    with modes(grad_enabled=False, forward_enabled=False, observer=None, watch=None):
        return not op(*before, zeros(1, dtype=dtype, device=CPU), *after, **options).item()


_known_to_keep_zeros = functools.lru_cache(256)(_keeps_zeros)


def _mapped(name: str, op: Op, args: tuple[Any, ...], place: int, **options: Any) -> Tensor:
    """`op` on the values of the sparse tensor at `place`. The other arguments are scalars."""
    before, input, after = args[:place], args[place], args[place + 1 :]
    others = [*before, *after, *options.values()]
    if not all(map(_is_scalar, others)):
        raise NotImplementedError(not_offered(f"{name}() with another tensor"))
    if any(isinstance(each, Tensor) for each in others):
        plain = [each.item() if isinstance(each, Tensor) else each for each in others]
        named = dict(zip(options, plain[len(args) - 1 :]))
        keeps = _keeps_zeros(op, input.dtype, tuple(plain[:place]), tuple(plain[place : len(args) - 1]), **named)
    else:
        keeps = _known_to_keep_zeros(op, input.dtype, before, after, **options)
    if not keeps:
        raise NotImplementedError(not_offered(f"{name}(), which here does not keep zeros,"))
    pattern, values = distinct(input)
    result = op(*before, values, *after, **options)
    return assembled(pattern, result.clone() if result._storage is values._storage else result)


def _offer_composed(name: str) -> None:
    def on_values(values: Tensor, *args: Any, **options: Any) -> Tensor:
        return getattr(values, name)(*args, **options)

    def mapped(input: Tensor, *args: Any, **options: Any) -> Tensor:
        if not is_sparse(input):
            raise NotImplementedError(not_offered(f"{name}() with a sparse second operand"))
        return _mapped(name, on_values, (input, *args), 0, **options)

    offer(name=name)(mapped)
    offer(name=f"{name}_")(lambda input, *args, **options: input._overwrite(mapped(input, *args, **options)))


for _name in _COMPOSED.split():
    _offer_composed(_name)


@offer()
def __pow__(input: Tensor, exponent: Any) -> Tensor:
    return input.pow(exponent)


def _alike_patterns(name: str, first: Tensor, second: Tensor) -> tuple[Pattern, Pattern]:
    left, right = pattern_of(first), pattern_of(second)
    if first.shape != second.shape or left.sizes != right.sizes:
        raise RuntimeError(
            f"{name}(): sparse operands need the same shape and sparse dimensions, but have {list(first.shape)} with "
            f"{first.sparse_dim()} and {list(second.shape)} with {second.sparse_dim()}"
        )
    return left, right


def _term(op: Primitive, args: tuple[Any, ...], place: int, values: Tensor) -> Tensor:
    """What `values`, as the operand at `place`, add to the result of an addition."""
    if op is links.add or not place:
        return values
    return op(values.new_zeros(()), values, *args[2:])


def _sparse_sum(op: Primitive, args: tuple[Any, ...]) -> Tensor:
    first, second = args[:2]
    if is_mixed := first.dtype is not second.dtype:
        first, second = countable(first), countable(second)
    left, right = _alike_patterns(op.name, first, second)
    if left.has_entries_of(right):
        return assembled(left, op(stored(first), stored(second), *args[2:]))
    added = stored(second)
    if is_mixed:
        added = added.to(dtypes.promote_types(first.dtype, second.dtype))
    values = _cat(0, stored(first), _term(op, args, 1, added))
    indices = kernels.concatenate(1, left.indices._array, right.indices._array)
    if left.is_coalesced or right.is_coalesced:  # or else a running sum would grow without end
        return relaid(*merged_values(merged_entries(indices, left), values), left.layout)
    return relaid(Pattern(wrap(indices), left.sizes, False, sparse_coo, left.index_dtype), values, left.layout)


def _sum(op: Primitive, args: tuple[Any, ...], in_place: bool) -> Tensor:
    first, second = args[:2]
    if isinstance(first, SparseTensor) and isinstance(second, SparseTensor):
        return _sparse_sum(op, args)
    dense, sparse = (second, first) if is_sparse(first) else (first, second)
    if not isinstance(dense, Tensor) or not broadcasts(sparse.shape, dense.shape):
        raise NotImplementedError(not_offered("adding a number or a smaller dense tensor"))
    pattern = pattern_of(sparse)
    if dense is first and dense.shape == sparse.shape and pattern.sizes and dense.dtype is sparse.dtype:
        add = put_add.in_place if in_place else put_add
        return add(dense, _term(op, args, 1, stored(sparse)), 0, *pattern.axes)
    return op(*[to_dense(each) if each is sparse else each for each in args])


def _sparse_product(first: Tensor, second: Tensor) -> Tensor:
    _alike_patterns("mul", first, second)
    (left, left_values), (right, right_values) = distinct(first), distinct(second)
    if left.has_entries_of(right):
        return assembled(left, left_values * right_values)
    lefts, rights = equal_pairs(left.keys, right.keys, left.sizes)
    shared = Pattern(take(left.indices, 1, lefts), left.sizes, True, left.layout, left.index_dtype)
    return assembled(shared, take(left_values, 0, lefts) * take(right_values, 0, rights))


def _scaled(op: Primitive, sparse: Tensor, factor: Any) -> Tensor:
    """A product, or a quotient, is zero wherever nothing is stored, whatever `factor` holds there."""
    sparse = countable(sparse)
    if not _is_scalar(factor):
        if not broadcasts(factor.shape, sparse.shape):
            if errors.broadcast_mismatch(op.name, [sparse.shape, factor.shape]) is None:
                raise NotImplementedError(not_offered("broadcasting to a larger shape"))
            raise RuntimeError(f"{op.name}(): the shapes {list(sparse.shape)} and {list(factor.shape)} do not match")
        # An axis that is only broadcast gets no index, so that its gradient is never as large as the dense tensor.
        pattern, rank = pattern_of(sparse), sparse.sparse_dim()
        factor = factor[(None,) * (sparse.ndim - factor.ndim)]
        if full := [axis for axis in range(rank) if factor.shape[axis] != 1]:
            factor = factor[tuple([slice(None) if axis in full else 0 for axis in range(rank)])]
            factor = take(factor, 0, *[pattern.axes[axis] for axis in full])
        else:
            factor = factor[(*[0] * rank, None)]
    return assembled(pattern_of(sparse), op(stored(sparse), factor))


def _result(op: Primitive, args: tuple[Any, ...], in_place: bool) -> Any:
    if op.is_addition:
        return _sum(op, args, in_place)
    if op is links.mul:
        sparse, factor = args if is_sparse(args[0]) else args[::-1]
        return _sparse_product(*args) if is_sparse(factor) else _scaled(op, sparse, factor)
    places = [place for place, each in enumerate(args) if is_sparse(each)]
    if op is links.div and places == [0]:
        return _scaled(op, *args)
    if op is links.neg:
        return assembled(pattern_of(args[0]), op(stored(args[0])))
    if len(places) == 1 and all(_is_scalar(each) or is_sparse(each) for each in args):
        return _mapped(op.name, op, args, places[0])
    return NotImplemented


def _pointwise(op: Primitive, args: tuple[Any, ...], in_place: bool) -> Any:
    if not op.elementwise or (result := _result(op, args, in_place)) is NotImplemented:
        return NotImplemented
    if not in_place:
        return result
    return args[0]._overwrite(result if is_sparse(args[0]) else to_dense(result))


primitive_handlers.append(_pointwise)


@offer()
def equal(input: Tensor, other: Tensor) -> bool:
    if not (is_sparse(input) and is_sparse(other)):
        raise NotImplementedError(not_offered("equal() with a dense tensor"))
    if input.shape != other.shape:
        return False
    both = (input, other), (other, input)
    return all(values_at(b, pattern).equal(values) for a, b in both for pattern, values in [distinct(a)])
