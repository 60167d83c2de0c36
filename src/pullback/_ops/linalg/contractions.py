"""Einstein sums and other products. Every contraction ends in one matrix product."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback._core import Primitive, Tensor, dtypes, errors
from pullback._core.memory import Array, broadcasts
from pullback._kernels import specs
from pullback._kernels.dispatch import tuned
from pullback._ops.arguments import Number, Shape, axis_of, integers, ordered_axes, require_same_dtype
from pullback._ops.batching import axiswise
from pullback._ops.export import export, function
from pullback._ops.linalg.products import bmm, mv, outer, product, scaled_sum
from pullback._ops.reductions.summing import summed
from pullback._ops.shape.joining import stack
from pullback._ops.shape.views import alias, broadcast_tensors, reshaped

Labels = tuple[str, ...]
Step = Callable[[Tensor], Tensor]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _labels(term: str, covered: int) -> Labels:
    """The axes under an ellipsis are labelled by their distance from its end, so that they broadcast."""
    before, dots, after = term.partition("...")
    if wrong := set(before + after) - set(_LETTERS):
        raise RuntimeError(f"einsum(): invalid subscript {min(wrong)!r} in {term!r}; use letters and at most one '...'")
    return (*before, *[str(place) for place in range(covered if dots else 0, 0, -1)], *after)


def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum(): {equation!r} has {len(terms)} operands, but {len(ranks)} were given")
    covered = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    inputs = [_labels(term, count) for term, count in zip(terms, covered)]
    for term, labels, rank in zip(terms, inputs, ranks):
        if len(labels) != rank:
            raise RuntimeError(f"einsum(): the subscripts {term!r} do not match an operand with {rank} dimensions")
    counts = collections.Counter(itertools.chain(*inputs))
    once = "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    output = _labels(right if arrow else "..." + once, max(covered))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise RuntimeError(f"einsum(): each output subscript of {equation!r} must appear once, and in some operand")
    return inputs, output


class _Term:
    """An operand while a contraction is planned: its labels and its shape, after the steps that it has so far."""

    def __init__(self, labels: Labels, shape: Shape) -> None:
        self.labels, self.shape = labels, shape
        self.steps: list[Step] = []

    def _keep(self, axes: Sequence[int]) -> None:
        self.labels, self.shape = tuple(self.labels[axis] for axis in axes), tuple(self.shape[axis] for axis in axes)

    def _others(self, axes: Sequence[int]) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in axes]

    def reshape(self, labels: Labels, shape: Shape) -> None:
        if shape != self.shape:
            self.steps.append(lambda x: reshaped(x, shape))
        self.labels, self.shape = labels, shape

    def take_diagonals(self) -> None:
        while repeated := [label for label in self.labels if self.labels.count(label) > 1]:
            first, second, *_ = [axis for axis, label in enumerate(self.labels) if label == repeated[0]]
            if self.shape[first] != self.shape[second]:
                raise RuntimeError(
                    f"einsum(): subscript {repeated[0]} is repeated over unequal sizes in {list(self.shape)}"
                )
            self.steps.append(operator.methodcaller("diagonal", 0, first, second))
            self._keep([*self._others((first, second)), first])

    def sum_to(self, needed: set[str]) -> None:
        if axes := tuple(axis for axis, label in enumerate(self.labels) if label not in needed):
            adds = any(self.shape[axis] != 1 for axis in axes)  # and then integers become int64, as in `sum`
            self.steps.append(lambda x: summed(x if x.dtype.is_differentiable or not adds else x.long(), axes, False))
            self._keep(self._others(axes))

    def arrange(self, labels: Sequence[str]) -> None:
        if (order := [self.labels.index(label) for label in labels]) != sorted(order):
            self.steps.append(operator.methodcaller("permute", order))
            self._keep(order)

    def group(self, groups: Sequence[Sequence[str]], sizes: dict[str, int]) -> None:
        """Leave one axis for each group of labels."""
        self.arrange([label for group in groups for label in group])
        self.reshape((), tuple(math.prod(sizes[label] for label in group) for group in groups))

    def group_as_matrices(self, batch: list[str], rows: list[str], columns: list[str], sizes: dict[str, int]) -> bool:
        """Give whether the matrices are left transposed, which the product undoes without a view."""
        front, is_flipped = (
            [batch] if batch else [],
            self.labels == (*batch, *columns, *rows) != (*batch, *rows, *columns),
        )
        self.group([*front, columns, rows] if is_flipped else [*front, rows, columns], sizes)
        return is_flipped


class _Contraction(NamedTuple):
    """Takes the operands at two places, and leaves their product at the first."""

    first: int
    second: int
    first_steps: list[Step]
    second_steps: list[Step]
    flips: tuple[bool, bool] | None  # None if nothing is summed


def _contract(terms: list[_Term], i: int, j: int, needed: set[str], sizes: dict[str, int]) -> _Contraction:
    a, b = terms[i], terms.pop(j)
    a.sum_to(needed | set(b.labels))
    b.sum_to(needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    flips = None
    if inner:
        flips = a.group_as_matrices(batch, rows, inner, sizes), b.group_as_matrices(batch, inner, columns, sizes)
    else:
        a.group([*[batch] * bool(batch), rows, []], sizes)
        b.group([*[batch] * bool(batch), [], columns], sizes)
    groups, labels = [*[batch] * bool(batch), rows, columns], (*batch, *rows, *columns)
    terms[i] = _Term((), tuple(math.prod(sizes[label] for label in group) for group in groups))
    terms[i].reshape(labels, tuple(sizes[label] for label in labels))
    return _Contraction(i, j, a.steps, b.steps, flips)


def _cheapest_pair(terms: list[_Term], output: Labels, sizes: dict[str, int]) -> tuple[int, int, set[str]]:
    """The two operands whose contraction frees the most memory, and the labels that must outlive it."""

    def plan(i: int, j: int) -> tuple[int, int, int, set[str]]:
        needed = set(output).union(*[term.labels for k, term in enumerate(terms) if k not in (i, j)])
        size = math.prod([sizes[label] for label in needed & {*terms[i].labels, *terms[j].labels}])
        return size - math.prod(terms[i].shape) - math.prod(terms[j].shape), i, j, needed

    return min(itertools.starmap(plan, itertools.combinations(range(len(terms)), 2)))[1:]


@functools.lru_cache(1024)
def _plan(equation: str, *shapes: Shape) -> tuple[list[_Contraction], list[Step]]:
    """The contractions in their order, and the steps that make the result of what is left."""
    inputs, output = _parse(equation, tuple(map(len, shapes)))
    terms = [_Term(labels, tuple(shape)) for labels, shape in zip(inputs, shapes)]
    sizes: dict[str, int] = {}
    for term in terms:
        term.take_diagonals()
        for label, size in zip(term.labels, term.shape):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise RuntimeError(f"einsum(): the operands {list(map(list, shapes))} of {equation!r} do not broadcast")
            if size != 1 or label not in sizes:
                sizes[label] = size
    for term in terms:  # an axis of length 1 that would be broadcast is dropped
        kept = tuple(label for label, size in zip(term.labels, term.shape) if size == sizes[label])
        term.reshape(kept, tuple(sizes[label] for label in kept))
    contractions = [_contract(terms, *_cheapest_pair(terms, output, sizes), sizes) for _ in shapes[1:]]
    terms[0].sum_to(set(output))
    terms[0].arrange(output)
    return contractions, terms[0].steps if contractions else terms[0].steps or [alias]


def _einsum(equation: str, operands: list[Tensor]) -> Tensor:
    contractions, last_steps = _plan(equation, *[operand.shape for operand in operands])
    for first, second, first_steps, second_steps, flips in contractions:
        a, b = operands[first], operands.pop(second)
        for step in first_steps:
            a = step(a)
        for step in second_steps:
            b = step(b)
        if a.dtype is not b.dtype:  # a sum has made one of them int64
            a, b = a.long(), b.long()
        operands[first] = a * b if flips is None else product(a, b, *flips)
    (result,) = operands
    for step in last_steps:
        result = step(result)
    return result


def _from_sublists(args: Sequence[Any]) -> tuple[str, Sequence[Tensor]]:
    def spelled(sublist: Sequence[Any]) -> str:
        if any(label is not ... and not 0 <= label < len(_LETTERS) for label in sublist):
            raise ValueError(f"einsum(): a subscript in {sublist} is not within the valid range [0, 52)")
        return "".join("..." if label is ... else _LETTERS[label] for label in sublist)

    equation = ",".join(map(spelled, args[1::2]))
    return (f"{equation}->{spelled(args[-1])}", args[:-1:2]) if len(args) % 2 else (equation, args[::2])


@function()
def einsum(*args: Any) -> Tensor:
    """Multiply operands whose dimensions an equation labels, and add up over the labels that the result lacks.

    `einsum("bij,bjk->bik", a, b)` is a batch of matrix products, and `...` stands for any leading dimensions. Without
    `->`, the result has the labels that occur once, in alphabetical order.
    """
    if len(args) < 2:
        raise ValueError("einsum() needs an equation and at least one operand, as in einsum('ij->i', matrix)")
    equation, operands = _from_sublists(args) if isinstance(args[0], Tensor) else (args[0], args[1:])
    if not isinstance(equation, str):
        raise TypeError(f"einsum(): the equation must be a str, not {type(equation).__name__}")
    if isinstance(operands[0], (list, tuple)) and len(operands) == 1:
        operands = operands[0]
    kinds = {operand.dtype for operand in operands}
    if len(kinds) > 1:
        operands = [operand.to(functools.reduce(dtypes.promote_types, kinds)) for operand in operands]
    return _einsum(equation, list(operands))


@functools.lru_cache(1024)
def _tensordot_equation(a: Shape, b: Shape, *dims: Shape) -> str:
    ours, theirs = (ordered_axes(given, len(shape)) for given, shape in zip(dims, (a, b), strict=True))
    if len(ours) != len(theirs) or any(len({a[i], b[j]} - {1}) > 1 for i, j in zip(ours, theirs)):
        raise RuntimeError(f"tensordot: dims {ours} of {list(a)} do not match dims {theirs} of {list(b)}")
    first = list(range(len(a)))
    second = [ours[theirs.index(axis)] if axis in theirs else len(a) + axis for axis in range(len(b))]
    return _from_sublists([a, first, b, second, [label for label in first + second if label not in ours]])[0]


@function()
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Multiply and add up over the last `dims` dimensions of `a` and the first `dims` of `b`.

    `dims` may also be two lists, of the dimensions to pair. The others remain, those of `a` first.
    """
    require_same_dtype("tensordot", a, b)
    if isinstance(dims, Tensor):
        dims = int(dims) if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot contract {dims} dimensions of {list(a.shape)} and {list(b.shape)}")
        dims = range(-dims, 0), range(dims)
    result = _einsum(_tensordot_equation(a.shape, b.shape, *[integers((given,)) for given in dims]), [a, b])
    return result if result.dtype is a.dtype else result.to(a.dtype)


@export()
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Multiply and add up over the last dimension of both: `[*A, n]` and `[*B, n]` give `[*A, *B]`."""
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner(): the last dimensions of {list(input.shape)} and {list(other.shape)} must match")
    return tensordot(input, other, ([-1], [-1]))


@functools.lru_cache(1024)
def _kron_shapes(first: Shape, second: Shape) -> tuple[Shape, Shape, Shape]:
    """The shapes in which the two operands broadcast to the blocks, and that of the result."""
    pairs = list(itertools.zip_longest(reversed(first), reversed(second), fillvalue=1))[::-1]
    coarse, fine = tuple(n for m, _ in pairs for n in (m, 1)), tuple(m for _, n in pairs for m in (1, n))
    return coarse, fine, tuple(m * n for m, n in pairs)


@export()
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: each element of `input` is replaced by a block, which is `other` times that element."""
    coarse, fine, whole = _kron_shapes(input.shape, other.shape)
    return reshaped(reshaped(input, coarse) * reshaped(other, fine), whole)


_TURNS = ((1, 2), (2, 0), (0, 1))


def _cross_kernel(xp: Any, first: Array, second: Array, axis: int) -> Array:
    a, b = xp.moveaxis(first, axis, 0), xp.moveaxis(second, axis, 0)
    return xp.ascontiguousarray(xp.stack([a[i, ...] * b[j, ...] - a[j, ...] * b[i, ...] for i, j in _TURNS], axis))


def _cross_in_ops(first: Tensor, second: Tensor, axis: int) -> Tensor:
    a, b = first.unbind(axis), second.unbind(axis)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in _TURNS], axis)


_cross: Primitive = axiswise(
    "cross",
    "self other axis",
    tuned("cross", _cross_kernel, spec=specs.like(0)),
    lambda g, other, axis: _cross(other, g, axis),
    lambda g, self, axis: _cross(g, self, axis),
    linear="self other",
    scales=True,
    composition=_cross_in_ops,
    node="LinalgCrossBackward0",
    holomorphic=True,
)


@export()
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The vector perpendicular to each pair of 3-vectors along `dim`, with the area between them as its length.

    By default `dim` is the first one of size 3, which may be the batch. `linalg.cross` takes the last.
    """
    require_same_dtype("cross", input, other)
    axis = axis_of(dim, input.ndim) if dim is not None else input.shape.index(3) if 3 in input.shape else 0
    if not input.ndim or input.ndim != other.ndim or not input.shape[axis] == other.shape[axis] == 3:
        raise RuntimeError(
            f"cross: {list(input.shape)} and {list(other.shape)} need equal ranks, and length 3 in dim {axis}"
        )
    if dim is None:
        errors.warn_once(
            "Using torch.cross without specifying the dim takes the first dimension of size 3, which may be the batch. "
            "Pass dim, or call torch.linalg.cross."
        )
    return _cross(input, other, axis) if input.shape == other.shape else _cross(*broadcast_tensors(input, other), axis)


@export(in_place=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`. With `beta=0`, `input` is ignored, NaNs and all."""
    return scaled_sum("addmv", input, mv(mat, vec), beta, alpha)


@export(in_place=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`. With `beta=0`, `input` is ignored, NaNs and all."""
    is_plain = beta == 1 and vec1.ndim == vec2.ndim == 1 and input.dtype is vec1.dtype is vec2.dtype
    if is_plain and input.is_floating_point() and broadcasts(input.shape, (len(vec1), len(vec2))):
        return input.addcmul(vec1.unsqueeze(1), vec2, value=alpha)
    kind = functools.reduce(dtypes.promote_types, (input.dtype, vec1.dtype, vec2.dtype))
    return scaled_sum("addr", input.to(kind), outer(vec1.to(kind), vec2.to(kind)), beta, alpha)


@export(in_place=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`. With `beta=0`, `input` is ignored, NaNs and all."""
    return scaled_sum("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@export(in_place=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`. With `beta=0`, `input` is ignored, NaNs and all."""
    if not batch1.ndim == batch2.ndim == 3 or batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(f"addbmm: cannot multiply the batches {list(batch1.shape)} and {list(batch2.shape)}")
    return scaled_sum("addbmm", input, batch1.transpose(0, 1).flatten(1).mm(batch2.flatten(0, 1)), beta, alpha)


def _chained(matrices: Sequence[Tensor]) -> Tensor:
    """The product, bracketed for the fewest multiplications."""
    sides = [matrices[0].shape[0], *[matrix.shape[1] for matrix in matrices]]
    best = {(i, i + 1): (0, 0) for i in range(len(matrices))}  # for a run of matrices: its cost, and where to cut it
    for length in range(2, len(matrices) + 1):
        for i, j in enumerate(range(length, len(matrices) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j)
            )

    def multiply(i: int, j: int) -> Tensor:
        return matrices[i] if j == i + 1 else multiply(i, best[i, j][1]).mm(multiply(best[i, j][1], j))

    return multiply(0, len(matrices))


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """`A @ B @ C ...`, bracketed for the fewest multiplications. The first and the last may be vectors."""
    if len(tensors) < 2 or any(x.ndim != 2 for x in tensors[1:-1]) or {tensors[0].ndim, tensors[-1].ndim} - {1, 2}:
        shapes = [list(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"multi_dot(): expected two or more matrices, with vectors only at the ends, not {shapes}")
    first, *middle, last = tensors
    result = _chained([first if first.ndim == 2 else first[None], *middle, last if last.ndim == 2 else last[:, None]])
    return result.view((*first.shape[:-1], *last.shape[1:]))


@function()
def chain_matmul(*matrices: Tensor) -> Tensor:
    """The older form of `linalg.multi_dot`, which takes the matrices as separate arguments."""
    return matrices[0].clone() if len(matrices) == 1 else multi_dot(matrices)
