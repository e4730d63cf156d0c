"""Renaming values everywhere that their names occur, by scope."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onnxtext.graph.mentions import gradient_nodes, mentions_in, naming_attributes
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.protos import NodeProto

Moves = Mapping[Value, str]
"""The new name of each value. A name that nothing defines counts as a value of its root scope."""


def clashes(moves: Moves) -> Iterator[tuple[Value, Value]]:
    """The pairs of values that could not be told apart after the moves. The first one moves."""
    wanted = set(moves.values())
    holders: dict[tuple[Scope, str], Value] = {}
    for root in dict.fromkeys(value.scope.root for value in moves):
        for scope in root.walk():
            for table in (scope.producers, scope.initializers, scope.input_names):
                staying = (Value(scope, name) for name in table.keys() & wanted)
                holders.update({value: value for value in staying if value not in moves})
    for value, name in moves.items():
        if (other := holders.setdefault((value.scope, name), value)) != value:
            yield value, other
    for (scope, name), inner in holders.items():
        for enclosing in scope.ancestry[1:]:
            outer = holders.get((enclosing, name))
            if outer and (inner in moves or outer in moves) and _would_collide(inner, outer):
                yield (inner, outer) if inner in moves else (outer, inner)


def _would_collide(inner: Value, outer: Value) -> bool:
    if any(inner.scope in reader.scope.ancestry for reader in outer.readers):
        return True
    if not inner.producer:
        # The inputs and initializers of a subgraph may shadow a name that it does not read.
        return False
    owner = inner.producer.within(outer.scope)
    if not (outer.producer and owner and outer.producer.rank >= owner.rank):
        return True
    # onnxruntime may run a later node first, and then takes the name for one that is written twice.
    return outer.producer is not owner and inner.name != outer.name


def rename_values(model: Model, moves: Moves) -> None:
    """Rename all at once."""

    def renamed(scope: Scope, name: str) -> str:
        return moves.get(scope.find(name) or Value(scope.root, name), name)

    nodes: dict[Node, None] = {}
    by_scope: dict[Scope, dict[str, str]] = {}
    for (scope, old), new in moves.items():
        by_scope.setdefault(scope, {})[old] = new
        nodes.update(scope.uses.get(old, {}))
        if old in scope.producers:
            nodes[scope.producers[old]] = None
        model.take_name(new)
    olds = {value.name for value in moves}
    for node in model.second_writers:
        if node.is_attached and not olds.isdisjoint(node.outputs):
            # They come last, so that the first writer stays the producer.
            nodes[node] = nodes.pop(node, None)
    entries: dict[Scope, dict[str, str]] = {}
    for root in dict.fromkeys(scope.root for scope in by_scope):
        for scope in root.walk():
            tables = (scope.declared, scope.initializers, scope.input_names, scope.output_names)
            named = {name for table in tables for name in table.keys() & olds}
            entries[scope] = {n: new for n in named if (new := renamed(scope, n)) != n}
    # Everything is looked up while the index still has the old names.
    slots = {
        node: [[renamed(node.scope, n) for n in names] for names in (node.inputs, node.outputs)]
        for node in nodes
    }
    for scope in entries:
        for holder, field in mentions_in(scope):
            if (name := getattr(holder, field)) in olds:
                setattr(holder, field, renamed(scope, name))
    _rename_gradient_attributes(model, moves)
    with model.renaming(moves):
        for node in nodes:
            node.scope.unindex(node)
        for node, (inputs, outputs) in slots.items():
            _set_slots(node, inputs, outputs)
        for node in nodes:
            node.scope.index(node)
        for scope, names in entries.items():
            if names:
                scope.rename_entries(names)


def note_former_names(model: Model, names: Mapping[str, str]) -> None:
    """Let renamed values keep their known problems."""
    former = model.former_names
    former.update({new: former.get(old, old) for old, new in names.items()})


def rename_copied_node(model: Model, proto: NodeProto, name: str) -> None:
    """For a named node that is about to enter the model. It keeps its known problems."""
    model.former_subjects[name] = model.former_subjects.get(proto.name, proto.name)
    proto.name = name


def rename_nodes(model: Model, names: Mapping[Node, str]) -> None:
    """Rename all at once. An empty name leaves the node without one."""
    firsts = {
        node: (model.former_subjects if node.name else model.former_names).get(
            node.subject, node.subject
        )
        for node in names
    }
    for node, name in names.items():
        node.name = node.proto.name = name
        if not name:
            node.proto.ClearField("name")
        model.take_name(name)
        model.former_subjects[node.subject] = firsts[node]


def _set_slots(node: Node, inputs: list[str], outputs: list[str]) -> None:
    proto = node.proto
    names = dict(zip(node.inputs + node.outputs, inputs + outputs, strict=True))
    for field, olds, news in (
        (proto.input, node.inputs, inputs),
        (proto.output, node.outputs, outputs),
    ):
        for slot, name in enumerate(news):
            if name != olds[slot]:
                field[slot] = name
    for configuration in proto.device_configurations:
        for sharding in configuration.sharding_spec:
            if sharding.tensor_name in names:
                sharding.tensor_name = names[sharding.tensor_name]
    node.inputs, node.outputs = inputs, outputs


def _rename_gradient_attributes(model: Model, moves: Moves) -> None:
    def renamed(node: Node, name: bytes) -> bytes:
        value = node.scope.find(name.decode(errors="replace"))
        return moves[value].encode() if value and value in moves else name

    for node in gradient_nodes(model):
        for attribute in naming_attributes(node):
            if attribute.s:
                attribute.s = renamed(node, attribute.s)
            attribute.strings[:] = [renamed(node, name) for name in attribute.strings]
