"""Making sparse tensors, taking them apart, and changing their layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pullback._core import Primitive, Tensor, dtypes, links, wrap
from pullback._core.define import constant
from pullback._core.modes import no_grad
from pullback._core.native import inherit_cut
from pullback._kernels import sparse as sparse_kernels
from pullback._ops import devices
from pullback._ops.arguments import Shape, new_shape, require_true
from pullback._ops.creation.casts import TYPE_PREFIXES
from pullback._ops.creation.factories import arange, as_tensor, zeros
from pullback._ops.devices import sparse_coo, sparse_csc, sparse_csr, strided
from pullback._ops.export import function, is_recorded, method
from pullback._ops.indexing.subscripts import nonzero, put_add, take
from pullback._ops.shape.joining import stack
from pullback._ops.shape.views import alias
from pullback._ops.shells import shell_of
from pullback._ops.sparse.pattern import Pattern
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

# ---- Constructors ----


def _given_values(values: Any, dtype: Any, device: Any) -> Tensor:
    is_ready = type(values) is Tensor and dtype is None and device is None
    if not is_ready and is_sparse(values):
        raise TypeError("the values of a sparse tensor must be a dense tensor")
    made = values if is_ready else as_tensor(values, dtype=dtype, device=device)
    # A later write to a computed tensor would give the sparse tensor values with another history.
    if made.requires_grad and is_recorded(made) and not (made if made._base is None else made._base).is_leaf:
        return made.clone()
    return made


def _given_indices(name: str, indices: Any, values: Tensor) -> Tensor:
    """As int64, unless they are int32, and without history."""
    if type(indices) is Tensor and indices.dtype is dtypes.int64 and indices._device is values._device:
        return indices
    made = as_tensor(indices, device=values.device)
    if made.numel() and (made.dtype is dtypes.bool or made.dtype.is_complex):
        raise TypeError(f"{name}(): indices must be integers, not {made.dtype}")
    if made.is_floating_point():  # older programs keep their indices in a FloatTensor
        require_true(made == made.trunc(), f"{name}(): indices must be whole numbers")
    return made if made.dtype is dtypes.int32 else constant(made).real.long()


def _as_int64(indices: Tensor) -> Tensor:
    return indices if indices.dtype is dtypes.int64 else indices.long()


def _checked_shape(name: str, size: Any, sparse_dim: int, values: Tensor) -> Shape:
    shape = new_shape((size,))
    if len(shape) < sparse_dim or shape[sparse_dim:] != values.shape[1:]:
        raise RuntimeError(
            f"{name}(): the size {list(shape)} must have {sparse_dim} sparse dimensions, and then those of one value, "
            f"{list(values.shape[1:])}"
        )
    if math.prod(filter(None, shape)) * values.dtype.itemsize >= 2**63:
        raise RuntimeError(f"{name}(): a tensor of size {list(shape)} has more bytes than can be counted")
    return shape


def _finished(name: str, pattern: Pattern, values: Tensor, requires_grad: bool, checks_order: bool | None) -> Tensor:
    if pattern.is_coalesced and (checks_invariants[0] if checks_order is None else checks_order):
        keys = (pattern.permuted((1, 0)) if pattern.layout is sparse_csc else pattern).keys
        require_true(keys[1:] > keys[:-1], f"{name}(): the indices must be sorted, and name no place twice")
    values._device.wait()  # later kernels trust the indices, so a GPU cannot report a bad one late
    made = assembled(pattern, values)
    return made.requires_grad_() if requires_grad else made


checks_invariants = [False]  # `sparse.check_sparse_tensor_invariants` sets it


def _length_for(index: Tensor) -> int:
    return max(int(index.max()) + 1, 0) if index.numel() else 0


def _require_layout(layout: devices.layout, rank: int) -> None:
    if layout not in (sparse_coo, sparse_csr, sparse_csc):
        raise NotImplementedError(f"the sparse layouts are sparse_coo, sparse_csr and sparse_csc, not {layout}")
    if layout is not sparse_coo and rank != 2:
        raise NotImplementedError(f"{layout} is for 2 sparse dimensions, but there are {rank}; use COO")


def empty(size: Any, layout: devices.layout, dtype: Any, device: Any, sparse_dim: int | None = None) -> Tensor:
    """A sparse tensor that stores nothing."""
    shape = new_shape((size,))
    rank = len(shape) if sparse_dim is None else sparse_dim
    _require_layout(layout, rank)
    values = zeros(0, *shape[rank:], dtype=dtype, device=device)
    indices = zeros(rank, 0, dtype=dtypes.int64, device=device)
    return assembled(Pattern(indices, _checked_shape("zeros", shape, rank, values)[:rank], True, layout), values)


@function()
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A sparse tensor with `values[k]` at `indices[:, k]`. The values of a place that is named twice add up.

    Without `size` it is just large enough. With only `size` it stores nothing. An index out of range is an error.
    """
    name = "sparse_coo_tensor"
    if values is None:
        if (indices is None) == (size is None):
            raise TypeError(f"{name}() needs indices and values, or only a size")
        return empty(indices if size is None else size, sparse_coo, dtype, device).requires_grad_(requires_grad)
    values = _given_values(values, dtype, device)
    values = values if values.ndim else values.view(1)
    given = _given_indices(name, indices, values)
    if given.ndim != 2 or given.shape[1] != values.shape[0]:
        raise RuntimeError(
            f"{name}(): indices must have a row for each sparse dimension and a column for each of the {len(values)} "
            f"values, but have the shape {list(given.shape)}"
        )
    given, rank = _as_int64(given), given.shape[0]
    shape = _checked_shape(name, (*map(_length_for, given), *values.shape[1:]) if size is None else size, rank, values)
    own = wrap(sparse_kernels.checked_copy(given._array, shape[:rank], name))
    return _finished(name, Pattern(own, shape[:rank], bool(is_coalesced)), values, requires_grad, check_invariants)


def _decompressed(name: str, offsets: Tensor, plain: Tensor, axis: int, limit: int) -> Tensor:
    """The rows and columns of CSR, or with `axis` 1 those of CSC."""
    return wrap(sparse_kernels.decompressed(_as_int64(offsets)._array, _as_int64(plain)._array, axis, limit, name))


@function()
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    layout: devices.layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """As `sparse_csr_tensor` or `sparse_csc_tensor`, whichever `layout` names."""
    if layout not in (sparse_csr, sparse_csc):
        raise NotImplementedError(f"the compressed layouts are sparse_csr and sparse_csc, not {layout}")
    name, axis = f"{layout.name}_tensor", int(layout is sparse_csc)
    values = _given_values(values, dtype, device)
    offsets, plain = _given_indices(name, compressed_indices, values), _given_indices(name, plain_indices, values)
    if offsets.ndim > 1:
        raise NotImplementedError(f"{name}() makes no batches of matrices; use a COO tensor with one more dimension")
    if offsets.ndim != 1 or plain.ndim != 1 or not values.ndim or values.shape[0] != plain.shape[0]:
        raise RuntimeError(
            f"{name}(): expected two lists of indices, the second with one for each value, but got the shapes "
            f"{list(offsets.shape)}, {list(plain.shape)} and {list(values.shape)}"
        )
    if size is None:
        size = (*(max(len(offsets) - 1, 0), _length_for(plain))[:: -1 if axis else 1], *values.shape[1:])
    shape = _checked_shape(name, size, 2, values)
    indices = _decompressed(name, offsets, plain, axis, shape[1 - axis])
    if offsets.shape[0] != shape[axis] + 1:
        raise RuntimeError(f"{name}(): expected {shape[axis] + 1} compressed indices, but got {len(offsets)}")
    index_dtype = dtypes.int32 if offsets.dtype is dtypes.int32 else dtypes.int64
    pattern = Pattern(indices, shape[:2], True, layout, index_dtype)
    return _finished(name, pattern, values, requires_grad, check_invariants)


@function()
def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """A sparse matrix whose row i has the columns and values from `crow_indices[i]` to before `crow_indices[i + 1]`."""
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, **{"layout": sparse_csr, **options})


@function()
def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """As `sparse_csr_tensor`, with rows and columns exchanged."""
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, **{"layout": sparse_csc, **options})


@function()
def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    name, axis = "_convert_indices_from_csr_to_coo", int(bool(transpose))
    indices = _decompressed(name, crow_indices, col_indices, axis, 2**63 - 1)
    return indices.to(dtypes.int32) if out_int32 else indices


def spdiags(diagonals: Tensor, offsets: Tensor, shape: Sequence[int], layout: devices.layout | None = None) -> Tensor:
    """The sparse matrix with `diagonals[k, j]` in column j of the diagonal `offsets[k]` above the main one."""
    diagonals, offsets = diagonals[None] if diagonals.ndim == 1 else diagonals, offsets.reshape(-1)
    sizes = new_shape((shape,))
    if diagonals.ndim != 2 or len(sizes) != 2 or len(offsets) != len(diagonals) or offsets.dtype is not dtypes.int64:
        raise RuntimeError("spdiags() needs a matrix of diagonals, an int64 offset for each, and the shape of a matrix")
    if len(set(offsets.tolist())) < len(offsets):
        raise RuntimeError(f"spdiags(): an offset comes twice in {offsets.tolist()}")
    rows = arange(min(diagonals.shape[1], sizes[1]), device=diagonals.device) - offsets[:, None]
    which, columns = nonzero((rows >= 0) & (rows < sizes[0]), as_tuple=True)
    made = assembled(Pattern(stack([rows[which, columns], columns]), sizes), take(diagonals, 0, which, columns))
    return to_sparse(made, layout=layout or sparse_coo)


@offer("empty_like", method=False)
def zeros_like(
    input: Tensor,
    *,
    dtype: Any = None,
    layout: devices.layout | None = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: Any = None,
) -> Tensor:
    dtype, device = dtype or input.dtype, input.device if device is None else device
    if layout is strided:
        return zeros(input.shape, dtype=dtype, device=device, requires_grad=requires_grad)
    return empty(input.shape, layout or input.layout, dtype, device, sparse_dim(input)).requires_grad_(requires_grad)


@offer("new_empty")
def new_zeros(input: Tensor, *sizes: Any, layout: devices.layout | None = None, **options: Any) -> Tensor:
    return Tensor.new_zeros(input, *sizes, layout=layout or input.layout, **options)


@offer()
def zero_(input: Tensor) -> Tensor:
    pattern, values = pattern_of(input), stored(input)
    return input._copy(assembled(pattern.but(indices=pattern.indices[:, :0]), values[:0]))


@offer()
def copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    return input._copy(src)


# ---- Parts ----


def _pattern(name: str, input: Tensor, *layouts: devices.layout) -> Pattern:
    if isinstance(input, SparseTensor) and (pattern := pattern_of(input)).layout in layouts:
        return pattern
    wanted = " or ".join(map(str, layouts))
    raise RuntimeError(f"{name}() needs the layout {wanted}, but this tensor has {input.layout}")


def _coalesced_pattern(name: str, input: Tensor, *layouts: devices.layout) -> Pattern:
    if not (pattern := _pattern(name, input, *layouts)).is_coalesced:
        raise RuntimeError(f"{name}() needs a tensor that names no place twice; call coalesce() first")
    return pattern


@method()
def indices(input: Tensor) -> Tensor:
    """A copy of the indices of a coalesced COO tensor, with a row for each sparse dimension."""
    return _coalesced_pattern("indices", input, sparse_coo).indices.clone()


@method()
def _indices(input: Tensor) -> Tensor:
    """A copy of the indices of a COO tensor as they are stored, with any repeats."""
    return _pattern("_indices", input, sparse_coo).indices.clone()


@method()
def values(input: Tensor) -> Tensor:
    """The stored values of a CSR, CSC or coalesced COO tensor, on its memory and with its history."""
    if not (isinstance(input, SparseTensor) and pattern_of(input).is_coalesced):
        _coalesced_pattern("values", input, sparse_coo, sparse_csr, sparse_csc)
    found = stored(input)
    if not found.requires_grad:
        return found._alias()
    with no_grad():  # such a view refuses recorded writes, which the sparse tensor's history would miss
        view = alias(found)
    node: Any = found.grad_fn
    node._attach(view, 0)
    inherit_cut(view, (found,))
    return view


@method()
def _values(input: Tensor) -> Tensor:
    """The values as they are stored, with any repeats and without history."""
    _pattern("_values", input, sparse_coo, sparse_csr, sparse_csc)
    return stored(input._detached("_values()"))._alias()


@method()
def _summed_values(input: Tensor) -> Tensor:
    """Add up repeats in place, and give the values. This is how a sparse gradient is measured and scaled."""
    entries = shell_of(input)
    if not entries.pattern.is_coalesced:
        entries.hold(*merged_values(entries.pattern.merged, entries.values))
    return entries.values._alias()


def _compressed_part(name: str, layout: devices.layout, is_offsets: bool, summary: str) -> None:
    def part(input: Tensor) -> Tensor:
        pattern = _pattern(name, input, layout)
        found = pattern.offsets if is_offsets else pattern.axes[layout is sparse_csr]
        return found.to(pattern.index_dtype, copy=True)

    part.__doc__ = summary
    method(name=name)(part)


_compressed_part("crow_indices", sparse_csr, True, "Where each row of a CSR matrix begins, and where the last ends.")
_compressed_part("col_indices", sparse_csr, False, "A copy of the column of each value of a CSR matrix.")
_compressed_part("ccol_indices", sparse_csc, True, "Where each column of a CSC matrix begins, and where the last ends.")
_compressed_part("row_indices", sparse_csc, False, "A copy of the row of each value of a CSC matrix.")


@method()
def _nnz(input: Tensor) -> int:
    """The number of stored values."""
    return _pattern("_nnz", input, sparse_coo, sparse_csr, sparse_csc).count


@method("_dimI")
def sparse_dim(input: Tensor) -> int:
    """The number of leading dimensions that the indices cover. A dense tensor has none."""
    return len(pattern_of(input).sizes) if is_sparse(input) else 0


@method("_dimV")
def dense_dim(input: Tensor) -> int:
    """The number of dimensions of one stored value."""
    return input.ndim - sparse_dim(input)


@method()
def is_coalesced(input: Tensor) -> bool:
    """Whether the indices of a COO tensor are known to be sorted, and to name no place twice."""
    return _pattern("is_coalesced", input, sparse_coo).is_coalesced


@method()
def _coalesced_(input: Tensor, coalesced: bool) -> Tensor:
    """Set what `is_coalesced` says, with no check."""
    pattern = _pattern("_coalesced_", input, sparse_coo)
    if pattern.is_coalesced != bool(coalesced):
        shell_of(input).pattern = pattern.but(is_coalesced=bool(coalesced))
    return input


@method()
def coalesce(input: Tensor) -> Tensor:
    """The COO tensor with its indices sorted, and the values of each place added up."""
    return input if _pattern("coalesce", input, sparse_coo).is_coalesced else assembled(*distinct(input))


@offer()
def is_contiguous(input: Tensor, memory_format: Any = None) -> bool:
    return False


@offer()
def is_shared(input: Tensor) -> bool:
    return shell_of(input).values.is_shared()


@offer()
def share_memory_(input: Tensor) -> Tensor:
    shell_of(input).values.share_memory_()
    return input


@offer(name="type")
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return f"torch.{'cuda.' * input.is_cuda}sparse.{TYPE_PREFIXES[input.dtype]}Tensor"
    return Tensor.type(
        input, dtype.replace("sparse.", "") if isinstance(dtype, str) else getattr(dtype, "dtype", dtype)
    )


# ---- Conversions ----


@method()
def to_dense(input: Tensor, dtype: Any = None, *, masked_grad: bool | None = None) -> Tensor:
    """The tensor with all its zeros written out. A dense tensor is returned as it is."""
    if not is_sparse(input):
        return input if dtype is None else input.to(dtype)
    if masked_grad is False and is_recorded(input):
        raise NotImplementedError("to_dense(): only stored values have gradients, so masked_grad cannot be False")
    pattern, values = pattern_of(input), stored(input)
    if pattern.sizes:
        dense = put_add.consuming(values.new_zeros(input.shape), values, 0, *pattern.axes)._named("ToDenseBackward0")
    else:
        dense = values.sum(0, dtype=values.dtype)
    return dense if dtype is None else dense.to(dtype)


def _nonzero_pattern(input: Tensor, rank: int) -> Pattern:
    present = constant(input) != 0
    if rank < input.ndim:
        present = present.flatten(rank).any(-1)
    places = nonzero(present, as_tuple=True)
    return Pattern(stack(places) if rank else places[0].new_zeros(0, len(places[0])), input.shape[:rank], True)


def relaid(pattern: Pattern, values: Tensor, layout: devices.layout) -> Tensor:
    """The sparse tensor of these entries in `layout`. It may take the memory of `values`."""
    if layout is sparse_coo is pattern.layout and pattern.index_dtype is dtypes.int64:
        return assembled(pattern, values)
    if layout is sparse_coo:
        is_sorted = pattern.is_coalesced and pattern.layout is not sparse_csc
        return assembled(Pattern(pattern.indices, pattern.sizes, is_sorted), values)
    _require_layout(layout, len(pattern.sizes))
    if pattern.layout is layout:
        return assembled(pattern, values)
    if not pattern.is_coalesced:
        pattern, values = merged_values(pattern.merged, values)
    pattern, order = pattern.compressed(layout)
    return assembled(pattern, take(values, 0, order))


@method("to_sparse_coo")
def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: devices.layout | None = None,
    blocksize: Any = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The tensor in a sparse `layout`, by default COO. Of a dense one, the elements that are not zero are stored.

    With `sparse_dim` or `dense_dim`, only the leading dimensions are indexed, and each stored value has the others.
    """
    layout = layout or sparse_coo
    if blocksize is not None:
        raise NotImplementedError("to_sparse(): there are no layouts of blocks, so there is no blocksize")
    rank = sparse_dim if dense_dim is None else input.ndim - dense_dim
    if is_sparse(input):
        pattern = pattern_of(input)
        if rank not in (None, len(pattern.sizes)):
            raise NotImplementedError(not_offered("changing the number of sparse dimensions"))
        if pattern.layout is layout:
            return input
        return relaid(pattern, stored(input).clone() if layout is sparse_coo else stored(input), layout)
    if rank is not None and not min(1, input.ndim) <= rank <= input.ndim:
        raise RuntimeError(f"to_sparse(): a tensor of {input.ndim} dimensions cannot have {rank} sparse ones")
    pattern = _nonzero_pattern(input, input.ndim if rank is None else rank)
    if layout is sparse_csr and len(pattern.sizes) == 2:
        pattern = pattern.but(layout=layout)
    return relaid(pattern, values_at(input, pattern), layout)


@method()
def to_sparse_csr(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """The matrix as a sparse one whose entries are in the order of their rows."""
    return to_sparse(input, layout=sparse_csr, dense_dim=dense_dim)


@method()
def to_sparse_csc(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """The matrix as a sparse one whose entries are in the order of their columns."""
    return to_sparse(input, layout=sparse_csc, dense_dim=dense_dim)


@method()
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor with the indices of the sparse `mask`, and the elements that `input` has there."""
    pattern = _pattern("sparse_mask", mask, sparse_coo, sparse_csr, sparse_csc)
    if input.shape != mask.shape:
        raise RuntimeError(f"sparse_mask(): the mask has the shape {list(mask.shape)}, not {list(input.shape)}")
    found = values_at(input, pattern)
    return assembled(pattern, found.clone() if is_sparse(input) else found)


def _copied(op: Primitive, args: tuple[Any, ...], in_place: bool) -> Any:
    """A clone, an alias, or a change of dtype or device."""
    if in_place or not (op is links.clone or op is alias or op.is_cast or op.is_transfer):
        return NotImplemented
    rounds = (
        op.is_cast and not args[1].is_differentiable and args[1] is not dtypes.promote_types(args[0].dtype, args[1])
    )
    input = countable(args[0]) if op.is_cast and args[1] is not dtypes.bool else args[0]
    pattern, values = distinct(input) if rounds else (pattern_of(input), stored(input))
    values = op(values, *args[1:])
    return assembled(pattern.to(values._device), values)


primitive_handlers.append(_copied)
