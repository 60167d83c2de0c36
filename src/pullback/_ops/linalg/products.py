"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Addend, Primitive, Tensor
from pullback._core.define import bilinear, primitive, unchanged
from pullback._core.memory import broadcasts
from pullback._core.native import Promotion, is_affine_map
from pullback._core.op.widening import in_float32
from pullback._kernels.specs import Layout, Spec
from pullback._ops import autocast
from pullback._ops.arguments import Number, Shape
from pullback._ops.autocast import ARMED
from pullback._ops.batching import is_shared, padded
from pullback._ops.creation.factories import tensor
from pullback._ops.devices import CPU
from pullback._ops.export import export, method
from pullback._ops.overriding import dispatch, has_stranger
from pullback._ops.shape.views import reshaped


def _rows(x: Tensor) -> Tensor:
    """`x` as a matrix, with all but its last axis run together."""
    if x.ndim == 2:
        return x
    *leading, last = x.shape
    return reshaped(x, (math.prod(leading), last))


def _batched_product(a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Tensor:
    if is_shared(b) and b.ndim == 3 and not flip_a:
        folded = product(_rows(a), b[0], False, flip_b)
        return reshaped(folded, (*a.shape[:-1], folded.shape[1]))
    rank = max(a.ndim, b.ndim)
    return product(padded(a, rank), padded(b, rank), flip_a, flip_b)


def _cannot_multiply(a: Tensor, b: Tensor, *flips: bool) -> str:
    first, second = ("x".join(map(str, operand.shape)) for operand in (a, b))
    return f"mat1 and mat2 shapes cannot be multiplied ({first} and {second})"


def _term(g: Tensor, shape: Shape, *operands: Any) -> Any:
    """A product as the gradient of a tensor of `shape`. Unless that was broadcast, it goes straight into the sum."""
    is_whole = g.ndim == len(shape) and (g.ndim == 2 or g.shape[:-2] == shape[:-2])
    return Addend(_product_add, *operands) if is_whole else product(*operands)


def _left_adjoint(g: Tensor, self_shape: Shape, mat2: Tensor, flip_self: bool, flip_mat2: bool) -> Any:
    return _term(g, self_shape, *((mat2, g, flip_mat2, True) if flip_self else (g, mat2, False, not flip_mat2)))


def _right_adjoint(g: Tensor, mat2_shape: Shape, self: Tensor, flip_self: bool, flip_mat2: bool) -> Any:
    return _term(g, mat2_shape, *((g, self, True, flip_self) if flip_mat2 else (self, g, not flip_self, False)))


def _folded(a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> tuple[Any, ...]:
    """The first axis of both factors joins the summed one."""
    terms = [(x.mT if is_last else x).movedim(0, -3).flatten(-3, -2) for x, is_last in ((a, not flip_a), (b, flip_b))]
    return *terms, True, False


# The flags transpose an operand, so that the adjoints need no views.
product: Primitive = bilinear(
    "mm",
    "self mat2 flip_self flip_mat2",
    kernels.matmul,
    _left_adjoint,
    _right_adjoint,
    batch=_batched_product,
    diagnose=_cannot_multiply,
    holomorphic=True,
)
_product_add: Primitive = primitive(
    "mm_add",
    "total self mat2 flip_self flip_mat2",
    kernels.matmul_add,
    [unchanged, _left_adjoint, _right_adjoint],
    linear="total+self total+mat2",
    covering="total",
    updates=True,
    alone=product,
    folded=_folded,
    node="AddmmBackward0",
    holomorphic=True,
)


def _by_column(a: Tensor, vector: Tensor) -> Tensor:
    if _are_complex_vectors(a, vector):
        return _complex_dot(a, vector, False)
    return matmul(a, vector.unsqueeze(1)).squeeze(-1)


def _batched_matvec(a: Tensor, vectors: Tensor) -> Tensor:
    if is_shared(vectors):
        return _matvec(a, vectors[0])
    if is_shared(a):
        return product(vectors, _rows(a[0]), False, True).reshape(a.shape[:-1])
    rows = a.reshape(len(a), math.prod(a.shape[1:-1]), a.shape[-1])
    return product(rows, vectors.unsqueeze(2), False, False).reshape(a.shape[:-1])


def _vector_adjoint(g: Tensor, self: Tensor) -> Tensor:
    return g * self if self.ndim == 1 else _matvec(_rows(self).t(), g.flatten())


_matvec: Primitive = bilinear(
    "mv",
    "self vec",
    kernels.matvec,
    lambda g, vec: (g.unsqueeze(-1) if g.ndim else g) * vec,
    _vector_adjoint,
    batch=_batched_matvec,
    diagnose=lambda a, vector: _cannot_multiply(_rows(a), vector.unsqueeze(1)),
)


def _plain_complex_dot(a: Tensor, b: Tensor, conjugates: bool) -> Tensor:
    return ((a.conj() if conjugates else a) * b).sum()


# The product of two complex vectors, the first of which may be conjugated.
_complex_dot: Primitive = bilinear(
    "complex_dot",
    "self other conjugates",
    kernels.tuned(
        "complex_dot",
        lambda xp, a, b, conjugates: xp.vdot(a, b) if conjugates else xp.dot(a, b),
        spec=Spec(lambda a, b, conjugates: Layout((), a.dtype)),
    ),
    lambda g, other, conjugates: g.conj() * other if conjugates else g * other.conj(),
    lambda g, self, conjugates: g * (self if conjugates else self.conj()),
    composition=_plain_complex_dot,
    takes_complex=True,
    node="DotBackward0",
)


def _are_complex_vectors(a: Tensor, b: Tensor) -> bool:
    return a.dtype.is_complex and a.ndim == 1 and a.shape == b.shape


def _linear_input_gradient(g: Tensor, weight: Tensor) -> Any:
    if g.ndim == 2:
        return Addend(_product_add, g, weight, False, False)
    return reshaped(product(_rows(g), weight, False, False), (*g.shape[:-1], weight.shape[1]))


def _linear_composed(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = matmul(input, weight.t())
    return result if bias is None else result + bias


_linear = primitive(
    "linear",
    "input weight bias",
    kernels.linear,
    [_linear_input_gradient, lambda g, input: Addend(_product_add, _rows(g), _rows(input), True, False), unchanged],
    promotion=Promotion.SAME,
    composition=in_float32(_linear_composed, on_gpu=False),
    rounds_once=True,
    diagnose=lambda input, weight, bias: _cannot_multiply(_rows(input), weight.t()),
    node="AddmmBackward0",
    holomorphic=True,
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, which takes `[*, in_features]` to `[*, out_features]`.

    `weight` is `[out_features, in_features]`, and `bias` is `[out_features]`.
    """
    if ARMED and autocast.applies():
        return autocast.run("linear", linear, (input, weight, bias), {})
    try:
        if is_affine_map(input, weight, bias):
            result = _linear(input, weight, bias)
            return result._named("MmBackward0") if bias is None else result
        for operand in (input, weight) if bias is None else (input, weight, bias):
            if not isinstance(operand, Tensor):
                raise TypeError(f"linear(): expected a Tensor, but got {type(operand).__name__}")
        return _linear_composed(input, weight, bias)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input, weight, bias)):
            raise
        return dispatch(linear, (input, weight, bias), {})


@export(checks_autocast=True)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`: `[*, n, k]` by `[*, k, m]` gives `[*, n, m]`. The leading dimensions broadcast.

    A vector counts as a row on the left and as a column on the right, and that dimension is dropped again.
    """
    if ARMED and autocast.applies():
        return autocast.run("matmul", matmul, (input, other), {})
    try:
        left, right = input.ndim, other.ndim
        if not left or not right:
            raise RuntimeError(
                f"matmul got {left}D and {right}D operands, but each must be at least 1D; multiply by a number with *"
            )
        if right == 1:
            result = (_matvec if input.dtype.is_floating_point and not input.is_cuda else _by_column)(input, other)
            return result._named("DotBackward0" if left == 1 else "MvBackward0")
        if left == 1:
            return matmul(input.unsqueeze(0), other).squeeze(-2)
        if left > 2 and right == 2:  # one large product, and no sum over the batch in backward
            return reshaped(product(_rows(input), other, False, False), (*input.shape[:-1], other.shape[1]))
        return product(input, other, False, False)
    except Exception:  # see Note [Overriding]
        if not has_stranger((input, other)):
            raise
        return dispatch(Tensor.matmul, (input, other), {})


def _as_matrix_operand(value: Any) -> Tensor | None:
    if isinstance(value, Tensor):
        return value
    return tensor(value, device=CPU) if hasattr(value, "__array_interface__") else None


@method()
def __matmul__(input: Tensor, other: Any) -> Any:
    operand = _as_matrix_operand(other)
    return NotImplemented if operand is None else matmul(input, operand)


@method()
def __rmatmul__(input: Tensor, other: Any) -> Any:
    operand = _as_matrix_operand(other)
    return NotImplemented if operand is None else matmul(operand, input)


def _require_ranks(name: str, first: Tensor, second: Tensor, *ranks: int) -> None:
    if (first.ndim, second.ndim) != ranks:
        raise RuntimeError(
            f"{name}: expected a {ranks[0]}D and a {ranks[1]}D tensor, but got shapes {list(first.shape)} and "
            f"{list(second.shape)}"
        )


@export(checks_autocast=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices: `[n, k]` by `[k, m]` gives `[n, m]`. `matmul` also takes batches."""
    if ARMED and autocast.applies():
        return autocast.run("mm", mm, (input, mat2), {})
    _require_ranks("mm", input, mat2, 2, 2)
    return product(input, mat2, False, False)


@export()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """A product for each pair of matrices: `[b, n, k]` by `[b, k, m]` gives `[b, n, m]`, without broadcasting."""
    _require_ranks("bmm", input, mat2, 3, 3)
    if input.shape[0] != mat2.shape[0]:
        raise RuntimeError(f"bmm: the batch sizes of {list(input.shape)} and {list(mat2.shape)} differ")
    return product(input, mat2, False, False)._named("BmmBackward0")


@export()
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector: `[n, k]` by `[k]` gives `[n]`."""
    _require_ranks("mv", input, vec, 2, 1)
    return matmul(input, vec)


@export()
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """`(input * tensor).sum()`, for two vectors of one length and dtype."""
    _require_ranks("dot", input, tensor, 1, 1)
    return matmul(input, tensor)


@export()
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`(input.conj() * other).sum()`, for two vectors of one length and dtype."""
    _require_ranks("vdot", input, other, 1, 1)
    return _complex_dot(input, other, True) if _are_complex_vectors(input, other) else matmul(input.conj(), other)


@export("ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of `input[i] * vec2[j]`, for two vectors."""
    _require_ranks("outer", input, vec2, 1, 1)
    return input.unsqueeze(1) * vec2


def scaled_sum(name: str, input: Tensor, term: Tensor, beta: Number, alpha: Number) -> Tensor:
    """`beta * input + alpha * term`, in which a beta of zero leaves out `input`, NaNs and all."""
    if input.dtype is not term.dtype or not broadcasts(input.shape, term.shape):
        raise RuntimeError(
            f"{name}: the input ({input.dtype} {list(input.shape)}) does not fit the product "
            f"({term.dtype} {list(term.shape)})"
        )
    if type(beta) is type(alpha) is int and beta == alpha == 1:
        return input + term
    if not term.dtype.is_differentiable:
        beta, alpha = int(beta), int(alpha)
    elif term.is_floating_point() and type(beta) is complex:
        raise RuntimeError(f"{name}: beta={beta} is complex, but the operands are not")
    if beta == 0:
        input = input.masked_fill(input.new_ones(()).bool(), 0)
    return (input if beta in (0, 1) else input * beta).add(term, alpha=alpha)


@export(in_place=True)
def addmm(input: Any, mat1: Any, mat2: Any, *legacy: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`. With `beta=0`, `input` is ignored, NaNs and all.

    `legacy` serves the old spellings `(input, beta, alpha, mat1, mat2)` and `(beta, input, alpha, mat1, mat2)`.
    """
    if legacy:
        if len(legacy) != 2:
            raise TypeError(f"addmm() takes 3 or 5 positional arguments, but got {3 + len(legacy)}")
        input, beta = (input, mat1) if isinstance(input, Tensor) else (mat1, input)
        alpha, (mat1, mat2) = mat2, legacy
    return scaled_sum("addmm", input, mm(mat1, mat2), beta, alpha)._named("AddmmBackward0")
