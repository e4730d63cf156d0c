"""The order in which a scope's nodes can be evaluated, whatever order they are stored in."""

from __future__ import annotations

from onnxtext.graph.members import Node, Value
from onnxtext.graph.scope import Scope


def dependency_order(scope: Scope) -> list[Node]:
    """Every node behind those that it reads from. A cycle is cut where it closes."""
    producers = scope.producers
    entered: set[Node | None] = {None}
    order: list[Node] = []
    for first in scope.nodes:
        if first in entered:
            continue
        entered.add(first)
        if not first.subgraphs and entered.issuperset(map(producers.get, first.inputs)):
            order.append(first)
            continue
        path = [(first, iter(first.needs()))]
        while path:
            node, needs = path[-1]
            waiting = next((producers[n] for n in needs if producers.get(n) not in entered), None)
            if waiting:
                entered.add(waiting)
                path.append((waiting, iter(waiting.needs())))
            else:
                order.append(node)
                path.pop()
    return order


def is_misplaced(node: Node) -> bool:
    """Whether a node stands before one that it reads from, or behind one that reads from it."""
    scope = node.scope
    producers = filter(None, map(scope.producers.get, node.needs()))
    readers = (
        reader.within(scope) for name in node.outputs for reader in Value(scope, name).readers
    )
    return any(producer.rank >= node.rank for producer in producers) or any(
        reader and reader.rank <= node.rank for reader in readers
    )
