"""Reading, writing and accumulating the rows that index arrays select along adjacent axes, from `axis` on."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import cupy
import numpy as np

from ...reference import Array, Shape
from ...reference.rows import out_of_bounds
from ..room import empty
from .launch import FLOATS, WORDS, Program, ceil_div, expect, fused, grid_for, launch, real_of
from .layouts import Plan, View, broadcast_shape, dense_strides, plan_layout, planned, strides_of, view_of
from .memory import apart_from, word_for

MIN_CHUNK = 64
ANY_WORD = np.dtype(np.uint32)  # for the kernels that do not depend on T

program = Program("rows.cu", (*WORDS, *FLOATS))


class _Selection(NamedTuple):
    before: Shape
    spread: Shape  # of the broadcast indices
    after: Shape
    picks: int
    table_strides: Shape  # for [*before, picks, *after]
    indexed: list[tuple[int, int, int, Plan]]  # for each index: its axis, that axis's size and stride, its own layout

    def layout(self, picks: int, *others: Shape) -> Plan:
        ranks = (0,) * len(self.before) + (1,) + (0,) * len(self.after)
        return plan_layout((*self.before, picks, *self.after), self.table_strides, ranks, *others)

    def without_picks(self, strides: Shape) -> tuple[Shape, int]:
        """The strides of [*before, picks, *after] with 0 for the picks, and what stood there."""
        axis = len(self.before)
        return (*strides[:axis], 0, *strides[axis + 1 :]), strides[axis]


@planned
def _select(table: View, axis: int, *indices: View) -> _Selection:
    shape, end = table[0], axis + len(indices)
    expect(0 <= axis < end <= len(shape))
    spread = broadcast_shape(*[index[0] for index in indices])
    expect(0 not in shape and 0 not in spread)
    strides = strides_of(table, shape)
    indexed = [
        (dim, shape[dim], strides[dim], plan_layout(spread, strides_of(index, spread)))
        for dim, index in enumerate(indices, axis)
    ]
    table_strides = (*strides[:axis], 0, *strides[end:])
    return _Selection(shape[:axis], spread, shape[end:], math.prod(spread), table_strides, indexed)


def _locate(gpu: Any, table: View, axis: int, given: tuple[Array, ...]) -> tuple[_Selection, Array]:
    """What is selected, and the offset of each pick's row."""
    expect(all(isinstance(index, cupy.ndarray) and index.dtype.kind in "iu" for index in given))
    indices = [index.astype(np.int64, copy=False) for index in given]
    chosen = _select(table, axis, *map(view_of, indices))
    kernel, rows = program.kernel("locate_rows", ANY_WORD), empty(chosen.picks, np.int64)
    for index, (dim, size, stride, (grid, layout)) in zip(indices, chosen.indexed):
        fault = gpu.fault_slot(functools.partial(out_of_bounds, dim, size))
        launch(kernel, grid, layout, index, size, stride, bool(dim == axis), rows, fault, gpu.any_failed)
    return chosen, rows


def _order(rows: Array) -> Array | None:
    """CuPy's sort is stable, and does not wait for the GPU."""
    return cupy.argsort(rows) if rows.size > 1 else None


def _spread_values(chosen: _Selection, out: Array, values: Array) -> tuple[Array, Shape, int]:
    """`values` as [*before, picks, *after], its strides but for the picks, and its stride along them."""
    shape, flat = (*chosen.before, *chosen.spread, *chosen.after), (*chosen.before, chosen.picks, *chosen.after)
    expect(isinstance(values, cupy.ndarray) and values.dtype == out.dtype)
    values = apart_from(out, values)
    if values.shape != shape:
        expect(broadcast_shape(values.shape, shape) == shape)
        values = cupy.broadcast_to(values, shape)
    values = values.reshape(flat)
    return values, *chosen.without_picks(strides_of(view_of(values), flat))


@fused
def take_rows(gpu: Any, x: Array, axis: int, *indices: Array) -> Array:
    kernel = program.kernel("take_rows", word_for(x.dtype))
    chosen, rows = _locate(gpu, view_of(x), axis, indices)
    result = empty((*chosen.before, *chosen.spread, *chosen.after), x.dtype)
    launch(kernel, *chosen.layout(chosen.picks), rows, x, result)
    return result


@fused
def put_rows(gpu: Any, out: Array, values: Array, axis: int, *indices: Array) -> None:
    kernel = program.kernel("put_rows", word_for(out.dtype))
    chosen, rows = _locate(gpu, view_of(out), axis, indices)
    values, strides, step = _spread_values(chosen, out, values)
    order = _order(rows) if step else None  # repeats that write the same value need no order
    launch(
        kernel,
        *chosen.layout(chosen.picks, strides, strides),
        rows,
        order,
        chosen.picks,
        values,
        step,
        out,
        gpu.any_failed,
    )


@fused
def last_writes(gpu: Any, sizes: Shape, *indices: Array) -> Array:
    sizes = tuple(sizes)
    expect(len(sizes) == len(indices))
    chosen, rows = _locate(gpu, (sizes, dense_strides(sizes), np.dtype(bool)), 0, indices)
    wins = empty(chosen.spread, bool)
    launch(program.kernel("last_writes", ANY_WORD), grid_for(chosen.picks), rows, _order(rows), chosen.picks, wins)
    return wins


@fused
def add_rows(gpu: Any, out: Array, values: Array, axis: int, *indices: Array) -> None:
    expect(out.dtype.kind not in "biu")
    kernel = program.kernel("add_rows", out.dtype)
    chosen, rows = _locate(gpu, view_of(out), axis, indices)
    values, strides, step = _spread_values(chosen, out, values)
    chunk = max(MIN_CHUNK, math.isqrt(chosen.picks))
    chunks = ceil_div(chosen.picks, chunk)
    partials = empty((*chosen.before, chunks, *chosen.after), real_of(out.dtype))
    partial_strides, partial_step = chosen.without_picks(dense_strides(partials.shape))
    args = rows, _order(rows), chosen.picks, values, step, chunk, partials, partial_step
    if chunks > 1:
        launch(program.kernel("add_chunks", out.dtype), *chosen.layout(chunks, strides, partial_strides), *args)
    launch(kernel, *chosen.layout(chosen.picks, strides, partial_strides), *args, out, gpu.any_failed)
