"""The order in which a scope's nodes can be evaluated, whatever order they are stored in."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush

from onnxtext.graph.model import Node, Scope, Value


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
    scope.is_sorted = order == scope.nodes
    return order


def nested_order(scope: Scope) -> Iterator[Node]:
    """`dependency_order`, with the nodes of each subgraph before the node that holds it."""
    for node in dependency_order(scope):
        for body in node.subgraphs:
            yield from nested_order(body)
        yield node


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


def in_dependency_order(scope: Scope, waiting: list[Node]) -> Iterator[Node]:
    """Takes the nodes out of a list that may grow meanwhile, each once, which ends a cycle."""
    places: dict[Node, int] = {}
    heap: list[tuple[float, int, Node]] = []
    entered: set[Node] = set()
    if not scope.is_sorted or any(map(is_misplaced, waiting)):
        places = {node: place for place, node in enumerate(dependency_order(scope))}
    while waiting or heap:
        for node in waiting:
            if node not in entered:
                entered.add(node)
                heappush(heap, (places.get(node, node.rank), len(entered), node))
        waiting.clear()
        if heap:
            yield heappop(heap)[2]
