"""The core: tensors, storage, the op entry and the engine. See docs/architecture.md."""

from pullback._core.native import ZERO, Addend, Node, Primitive, Saved, Tensor, links, thread_state, user_site, wrap
from pullback._core.size import Size

__all__ = [
    "ZERO",
    "Addend",
    "Node",
    "Primitive",
    "Saved",
    "Size",
    "Tensor",
    "links",
    "thread_state",
    "user_site",
    "wrap",
]
