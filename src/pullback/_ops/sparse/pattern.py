"""Where the stored values of a sparse tensor lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, wrap
from pullback._core.forks import cached_property
from pullback._core.memory import Array
from pullback._kernels import sparse as sparse_kernels
from pullback._kernels.transfer import moved
from pullback._ops.arguments import Shape
from pullback._ops.devices import layout, sparse_coo, sparse_csc, sparse_csr


class Merged(NamedTuple):
    pattern: Pattern  # in which no place comes twice
    numbers: Tensor  # for each old entry, the new one that it is added to
    firsts: Tensor  # for each new entry, the first of the old ones


class Pattern:
    """The indices of the entries, in every layout as int64 of shape [sparse axes, entries]. They are within `sizes`.

    A pattern never changes and the user never gets its memory, so tensors and graphs share it, with all that it has
    worked out. CSR keeps its entries in the order of their rows, and CSC in that of their columns. `is_coalesced` may
    be only the user's word, so nothing reads memory on the strength of it.
    """

    def __init__(
        self,
        indices: Tensor,
        sizes: Sequence[int],
        is_coalesced: bool = False,
        layout: layout = sparse_coo,
        index_dtype: dtypes.dtype = dtypes.int64,
    ) -> None:
        self.indices, self.sizes, self.layout, self.index_dtype = indices, tuple(sizes), layout, index_dtype
        self.count = indices.shape[1]
        self.is_coalesced = is_coalesced or self.count < 2
        self._derived: dict[tuple[str, Any], Any] = {}  # by a method's name and its argument

    def but(self, **changes: Any) -> Pattern:
        fields = {"indices": self.indices, "sizes": self.sizes, "is_coalesced": self.is_coalesced}
        return Pattern(**{**fields, "layout": self.layout, "index_dtype": self.index_dtype, **changes})

    # These launch kernels and run no ops, so what `checkpoint` sees does not depend on what has been cached.

    @cached_property
    def axes(self) -> tuple[Tensor, ...]:
        indices, array = self.indices, self.indices._array
        if len(self.sizes) == 2:  # a matrix is often made for one product, so spare it the loop
            return indices._over(array[0], ()), indices._over(array[1], ())
        return tuple([indices._over(array[axis], ()) for axis in range(len(self.sizes))])

    @cached_property
    def merged(self) -> Merged:
        return merged_entries(self.indices._array, self)

    @cached_property
    def offsets(self) -> Tensor:
        """Where each row of CSR begins, or each column of CSC."""
        axis = int(self.layout is sparse_csc)
        return wrap(sparse_kernels.offsets(self.axes[axis]._array, self.sizes[axis]))

    @cached_property
    def row_divisors(self) -> Tensor:
        """A column with the number of entries in each row of a matrix, or 1 if it has none."""
        return wrap(sparse_kernels.divisors(self.axes[0]._array, self.sizes[0]))

    @cached_property
    def keys(self) -> Tensor:
        return wrap(sparse_kernels.keys(self.indices._array, self.sizes))

    @cached_property
    def block_axes(self) -> tuple[Tensor, Tensor]:
        """The rows and columns of a batch of matrices, as those of one matrix with a block for each."""
        *batch, down, across = range(len(self.sizes))
        return self.projected((*batch, down)).keys, self.projected((*batch, across)).keys

    def picked(self, axes: Sequence[int]) -> Tensor:
        """A copy of the indices along `axes`."""
        if not axes:
            return wrap(kernels.copy(self.indices._array[:0]))
        return wrap(kernels.concatenate(0, *[self.indices._array[axis : axis + 1] for axis in axes]))

    def compressed(self, target: layout) -> tuple[Pattern, Tensor]:
        """A matrix without repeats in the layout CSR or CSC, and the entries that it takes in turn."""
        if (key := ("compressed", target)) not in self._derived:
            axis = int(target is sparse_csc)
            order = sparse_kernels.sorted_keys(self.axes[axis]._array, self.sizes[axis])[1]
            indices = wrap(kernels.take_rows(self.indices._array, 1, order))
            self._derived[key] = self.but(indices=indices, layout=target, is_coalesced=True), wrap(order)
        return self._derived[key]

    def permuted(self, order: Shape) -> Pattern:
        """The same entries, with their axes in another order. That makes CSC of CSR, and the other way round."""
        if order == tuple(range(len(order))):
            return self
        if (key := ("permuted", order)) not in self._derived:
            layout = {sparse_csr: sparse_csc, sparse_csc: sparse_csr}.get(self.layout, sparse_coo)
            sizes = [self.sizes[axis] for axis in order]
            self._derived[key] = Pattern(self.picked(order), sizes, layout is not sparse_coo, layout, self.index_dtype)
        return self._derived[key]

    def projected(self, axes: Shape) -> Pattern:
        """The same entries with only `axes`, so that those of one line share a place."""
        if (key := ("projected", axes)) not in self._derived:
            self._derived[key] = Pattern(self.picked(axes), [self.sizes[axis] for axis in axes])
        return self._derived[key]

    def to(self, device: Any) -> Pattern:
        return self if device is self.indices._device else self.but(indices=wrap(moved(self.indices._array, device)))

    def has_entries_of(self, other: Pattern) -> bool:
        return self.indices is other.indices and self.sizes == other.sizes


def merged_entries(indices: Array, like: Pattern) -> Merged:
    """The distinct places among `indices`, which are within the sizes of `like`."""
    places, numbers, firsts = sparse_kernels.merged(indices, like.sizes)
    return Merged(Pattern(wrap(places), like.sizes, True, sparse_coo, like.index_dtype), wrap(numbers), wrap(firsts))


def equal_pairs(left: Tensor, right: Tensor, sizes: Shape) -> tuple[Tensor, Tensor]:
    """Each pair of places at which two lists of keys into `sizes` agree, in the order of the first list."""
    lefts, rights = sparse_kernels.pairs(left._array, right._array, math.prod(sizes))
    return wrap(lefts), wrap(rights)
