"""Pointwise kernels, on arrays of one dtype and Python scalars."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import cupy
import numpy as np

from ...reference import Array, Shape
from .launch import FLOATS, Program, expect, launch, record, register
from .layouts import View, broadcast_shape, dense_strides, empty_in_order, memory_order, plan_runs, planned, strides_of

MAX_ARITY = 4
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BY_ARITY = {
    1: "neg abs sign sqrt rsqrt reciprocal exp expm1 log log1p sin cos tanh erf sigmoid relu hardswish gelu gelu_tanh "
    "silu",
    2: "add sub mul div pow maximum minimum eq ne lt le gt ge keep sigmoid_backward tanh_backward relu_backward "
    "leaky_relu hardswish_backward gelu_backward gelu_tanh_backward silu_backward binary_cross_entropy logistic_loss "
    "logistic_slope huber",
    3: "add_scaled lerp where leaky_relu_backward hardtanh softplus",
    4: "addcmul addcdiv hardtanh_backward",
}
ARITY = {name: arity for arity, names in _BY_ARITY.items() for name in names.split()}
MASK_POSITION = {"where": 0, "keep": 1}
FOR_INTEGERS = ("add", "sub", "mul", *COMPARISONS, *MASK_POSITION)
# The host does not widen these, so there a scalar is first rounded to a 16-bit operand's dtype.
NOT_WIDENED = ("maximum", "minimum", "relu_backward", *COMPARISONS)
SIMPLE_POWERS = {
    1: "identity",
    2: "square",
    3: "cube",
    4: "fourth_power",
    0.5: "sqrt",
    -0.5: "rsqrt",
    -1: "reciprocal",
    -2: "inverse_square",
}
OPERATIONS = list(dict.fromkeys([*ARITY, *SIMPLE_POWERS.values()]))

program = Program("pointwise.cu", (*FLOATS, "int64"), OPERATIONS=", ".join(OPERATIONS))


class _Call(NamedTuple):
    kernel: Any
    grid: Shape
    record: np.ndarray
    shape: Shape
    dtype: np.dtype
    order: Shape | None
    scalar: type  # what the kernel takes scalars as
    unused: tuple[Any, ...]  # the arguments for the operands that the op lacks


def _result_order(views: list[View], shape: Shape) -> Shape | None:
    """As on the host: that of the first operand that has the whole shape, if it is dense."""
    for view in views:
        if view[0] == shape and all(size == 1 or step for size, step in zip(shape, view[1])):
            return memory_order(view)
    return None


@planned
def _plan(name: str, out: View | None, *operands: View | type) -> _Call:
    """A scalar operand is given by its type."""
    expect(len(operands) == ARITY.get(name, 1))
    views = [None if isinstance(operand, type) else operand for operand in operands]
    mask_position = MASK_POSITION.get(name, -1)
    if mask_position >= 0:
        mask = views[mask_position]
        expect(mask is not None and mask[2].kind == "b")
    dtypes = {view[2] for position, view in enumerate(views) if view is not None and position != mask_position}
    expect(len(dtypes) == 1)
    (dtype,) = dtypes
    kernel, is_integer = program.kernel("pointwise", dtype), dtype.kind == "i"
    expect(not is_integer or name in FOR_INTEGERS)
    scalars = (int,) if is_integer else (int, float)
    expect(all(issubclass(operand, scalars) for operand in operands if isinstance(operand, type)))

    result_dtype = np.dtype(bool) if name in COMPARISONS else dtype
    arrays = [view for view in views if view is not None]
    if out is None:
        shape = broadcast_shape(*[view[0] for view in arrays])
        order = _result_order(arrays, shape)
        result_strides = dense_strides(shape, order)
    else:
        expect(out[2] == result_dtype)
        shape, order, result_strides = out[0], None, strides_of(out, out[0])
    missing = MAX_ARITY - len(views)
    grid, runs = plan_runs(shape, result_strides, *[strides_of(view, shape) for view in views + [None] * missing])
    options = [OPERATIONS.index(name), mask_position, name in COMPARISONS, name in NOT_WIDENED]
    call = record([*options, *runs.view(np.int64)])
    return _Call(kernel, grid, call, shape, result_dtype, order, scalars[-1], (None, scalars[-1]()) * missing)


def apply(name: str, gpu: Any, *operands: Any, out: Array = None) -> Array:
    if name == "pow" and isinstance(operands[-1], (int, float)) and operands[-1] in SIMPLE_POWERS:
        name, operands = SIMPLE_POWERS[operands[-1]], operands[:-1]
    views: list[Any] = [(x.shape, x.strides, x.dtype) if isinstance(x, cupy.ndarray) else type(x) for x in operands]
    call = _plan(name, None if out is None else (out.shape, out.strides, out.dtype), *views)
    args: list[Any] = []
    for operand in operands:
        if isinstance(operand, cupy.ndarray):
            args += operand, call.scalar()
        else:
            expect(isinstance(operand, float) or -(2**63) <= operand < 2**63)
            args += None, call.scalar(operand)
    if out is None:
        out = empty_in_order(call.shape, call.dtype, call.order)
    if out.size:
        launch(call.kernel, call.grid, call.record, out, *args, *call.unused)
    return out


def add_to(total: Array, term: Array) -> None:
    apply("add", None, total, term, out=total)


for _name in ARITY:
    register(_name, functools.partial(apply, _name))
