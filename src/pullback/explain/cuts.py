"""Naming the places that hide a leaf from a loss."""

from __future__ import annotations

from collections.abc import Iterator

from pullback._core import Node
from pullback._core.native import AccumulateGrad
from pullback.explain import graphs
from pullback.explain.leaves import Leaf
from pullback.explain.places import Place, at
from pullback.explain.provenance import Provenance
from pullback.explain.trail import Source, Trail


def cuts_of(leaf: Leaf, *trails: Trail) -> list[Source]:
    """The cuts that hide the leaf, in the order in which they ran, from the first of `trails` that has any."""
    for trail in trails:
        if found := [source for source in trail.values() if leaf.was_cut_by(source)]:
            return sorted(found, key=lambda source: source.time)[:3]
    return []


def cut_places(cuts: list[Source], provenance: Provenance) -> Iterator[Place]:
    for cut in cuts:
        place = at(cut.site, f"cut by {cut.cause}")
        if cut.cause == "no_grad" and (switch := provenance.switches.get(place[:2])):
            yield at(switch, "recording is turned off")
        yield place


def flat_ops(roots: list[Node]) -> dict[int, Node]:
    """For each leaf that `roots` reach only through ops of slope zero, by its id, one of those ops."""
    open_nodes = list(graphs.walk(roots, graphs.has_slope))
    seen, blocked = set(open_nodes), {}
    for flat in open_nodes:
        if not graphs.has_slope(flat):
            for node in list(graphs.walk(graphs.children(flat), lambda each: each not in seen)):
                if isinstance(node, AccumulateGrad) and node not in seen:
                    blocked[id(node.variable)] = flat
                seen.add(node)
    return blocked
