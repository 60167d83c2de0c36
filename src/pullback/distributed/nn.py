"""Differentiable collectives, which libraries import and call only within a process group."""

from pullback import _absent

all_gather = all_reduce = all_to_all = broadcast = gather = reduce = reduce_scatter = scatter = _absent.refusal(
    "pullback has no differentiable collectives", NotImplementedError
)
