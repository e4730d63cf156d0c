"""Leading readers from one value to another, while outputs keep their public names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Node, Value
from onnxtext.graph.renaming import clashes
from onnxtext.ops.types import contradicts, merge
from onnxtext.transforms.declarations import rewrite
from onnxtext.transforms.edit import Edit


def is_result(value: Value) -> bool:
    """Whether a graph gives the value as an output: its own one, or one within that."""
    scope, name = value
    inner = scope.passed_through.get(name, ())
    return value.is_output or any(graph.find(name) == value for graph in inner)


def first_dependency(values: Iterable[Value | None], nodes: Collection[Node]) -> Node | None:
    """One of `nodes`, which share a scope, that any of the values is computed from."""
    earliest = min(nodes, key=lambda node: node.rank)
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        node = value.producer if value and value.scope is earliest.scope else None
        if node in nodes:
            return node
        if node and node.rank > earliest.rank and node not in seen:
            seen.add(node)
            pending += map(node.scope.find, node.needs())
    return None


def move_value(value: Value, name: str) -> None:
    """Let a value's producer and readers use another name. Its declarations stay behind."""
    producer, readers = value.producer, value.readers
    assert producer
    with producer.editing() as proto:
        proto.output[producer.outputs.index(value.name)] = name
    for reader in readers:
        reader.rewire(value.name, name)


def rename_namesakes(edit: Edit, clash: Callable[[Value, Value], bool]) -> None:
    """Rename each value of a subgraph that clashes with an outer one of the same name."""
    model = edit.model
    moves = {
        Value(scope, name): model.fresh_name(name)
        for scope in model.scopes()
        if scope.parent
        for name in scope.names()
        if name not in scope.input_names
        if any(
            outer.defines(name) and clash(Value(scope, name), Value(outer, name))
            for outer in scope.ancestry[1:]
        )
    }
    if moves:
        edit.rename(moves)


def bypass_obstacle(node: Node) -> tuple[str, str] | None:
    """Why `bypass` can't take a node out, and what to try."""
    first, *others = [Value(node.scope, name) for name in node.outputs or [""]]
    for other in others:
        if other.name and other.is_used:
            user = next((reader.label for reader in other.readers), "the graph")
            reason = f"{user} needs its further output {quoted(other.name)}"
            return reason, "take that out first, or use replace"
    if not (first.name and first.is_used):
        return None
    source = node.input(0)
    if source is None:
        reason = f"{quoted(first.name)} is in use, and the node has no input to take its place"
        return reason, "remove its readers: a node goes with its last reader"
    if is_result(first):
        return _renaming_obstacle(node, source, first)
    for reader in first.readers:
        if reader.scope.find(source.name) != source:
            reason = f"{quoted(source.name)} means another value for {reader.path}"
            return reason, "rename one of the two first"
    return None


def _renaming_obstacle(node: Node, source: Value, result: Value) -> tuple[str, str] | None:
    if source.scope is not result.scope:
        role = "a value of an outer graph"
    elif source.producer is None:
        role = "an input" if source.initializer is None else "an initializer"
    elif is_result(source):
        role = "an output too"
    elif any(other != result for _, other in clashes({source: result.name})):
        return f"a subgraph has its own {quoted(result.name)}", "rename that one first"
    else:
        return None
    reason = f"it parts the output {quoted(result.name)} from {quoted(source.name)}, {role}"
    way = 'set_node can give it op_type: "Identity"'
    if node.op_type == "Identity":
        way = "narrow the selector to leave this one"
    return reason, f"a node must stay between them; {way}"


def bypass(edit: Edit, node: Node) -> None:
    """Take out a node without a `bypass_obstacle`. Its first input replaces its first output."""
    scope, source = node.scope, node.input(0)
    result = scope.find(next(iter(node.outputs), ""))
    if not (source and result and result.is_used):
        scope.remove_node(node)
    elif is_result(result):
        claims = edit.updated_claims()
        if new := claims.type_of(source):
            # Only a declaration may have told the source's type, and that one is left behind.
            old = claims.type_of(result)
            if contradicts(old, new) or merge(new, old) != old:
                rewrite(result.declarations, old, new)
        scope.remove_node(node)
        move_value(source, result.name)
    else:
        for reader in result.readers:
            reader.rewire(result.name, source.name)
        scope.remove_node(node)
