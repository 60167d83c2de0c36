"""The named tuples of the ops that pick values, which print as PyTorch's do."""

from __future__ import annotations

from typing import NamedTuple

from pullback._core import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor

    def __repr__(self) -> str:
        return f"torch.return_types.{type(self).__name__}(\nvalues={self.values!r},\nindices={self.indices!r})"


RETURN_TYPES: dict[str, type[ValuesAndIndices]] = {
    name: type(name, (ValuesAndIndices,), {"__slots__": (), "__module__": __name__})
    for name in ("max", "min", "sort", "topk", "kthvalue", "mode", "median", "nanmedian", "cummax", "cummin")
}
globals().update(RETURN_TYPES)  # where pickle finds them
