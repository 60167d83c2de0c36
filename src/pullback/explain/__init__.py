"""Why a gradient is not what you think. See docs/explain.md."""

from pullback.explain.findings import Finding
from pullback.explain.picture import Picture, draw
from pullback.explain.places import Place
from pullback.explain.questions import compare_losses, grad_sources, graph_memory, why_no_grad
from pullback.explain.watching import Watch, watch

__all__ = [
    "Finding",
    "Picture",
    "Place",
    "Watch",
    "compare_losses",
    "draw",
    "grad_sources",
    "graph_memory",
    "watch",
    "why_no_grad",
]
