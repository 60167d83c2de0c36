"""The classes of `Tensor.untyped_storage()` and `Tensor.storage()`."""

from pullback._ops.storage import TypedStorage, UntypedStorage

__all__ = ["TypedStorage", "UntypedStorage"]
