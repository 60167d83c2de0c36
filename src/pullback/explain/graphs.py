"""Walking a graph, and weighing what it holds."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator

from pullback._core import Node, Saved, Tensor
from pullback._core.native import AccumulateGrad
from pullback.explain import arrays


def children(node: Node) -> list[Node]:
    return [child for child, _ in node._edges if child is not None]


def walk(roots: Iterable[Node], passes: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """The nodes that `roots` lead to, newest first. The walk ends at nodes for which `passes` is false."""
    waiting = [(-node._sequence_nr(), node) for node in set(roots)]
    seen = {order for order, _ in waiting}
    heapq.heapify(waiting)
    while waiting:
        _, node = heapq.heappop(waiting)
        yield node
        for child in children(node) if passes is None or passes(node) else ():
            if (order := -child._sequence_nr()) not in seen:
                seen.add(order)
                heapq.heappush(waiting, (order, child))


def roots_of(tensors: Iterable[Tensor]) -> list[Node]:
    return [edge[0] for tensor in tensors if (edge := tensor._edge)]


def has_slope(node: Node) -> bool:
    return node._primitive is None or node._primitive.smooth


def op_name(node: Node) -> str:
    return node._primitive.name if node._primitive else type(node).__name__.removesuffix("Backward")


def saved_by(node: Node) -> list[Saved]:
    values = node._values
    if node._primitive is None and (call := getattr(node, "_call", None)) is not None:
        kept = [item for each in call.kept.values() for item in (each if type(each) is tuple else [each])]
        values = (*(call.saved or ()), *[getattr(each, "saved", None) for each in kept])
    items = [item for value in values for item in (value if type(value) is tuple else (value,))]
    return [item for item in items if type(item) is Saved]


def weigh(nodes: list[Node]) -> list[int]:
    """The bytes that each node keeps alive. A block counts once, for its oldest holder, and a leaf's not at all."""
    leaves = [child for node in nodes for child in children(node) if isinstance(child, AccumulateGrad)]
    counted = {id(arrays.owner(leaf.variable._physical)) for leaf in set(leaves)}
    sizes = []
    for node in reversed(nodes):
        blocks = {id(arrays.owner(each.array)): each.array for each in saved_by(node) if each.array is not None}
        sizes.append(sum(arrays.bytes_held(block) for key, block in blocks.items() if key not in counted))
        counted.update(blocks)
    return sizes[::-1]
