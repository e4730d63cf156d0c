"""Graphs and functions as scopes of nodes and values, indexed over the live protobuf messages.

Changing a scope through its methods keeps the index current at a cost that does not grow with the
model, and notes the change in the model's journal.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from onnxtext.graph.members import Node, Value
from onnxtext.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

if TYPE_CHECKING:
    from onnxtext.graph.model import Model

__all__ = ["Node", "Scope", "Value", "graphs_in"]

_RANK = attrgetter("rank")
_NAME = attrgetter("name")


def graphs_in(attribute: AttributeProto) -> list[GraphProto]:
    return [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs[:]


class Scope:
    """A graph, a subgraph or a function body."""

    def __init__(
        self,
        proto: GraphProto | FunctionProto,
        model: Model,
        parent: Scope | None = None,
        owner: Node | None = None,
        role: str = "",
    ) -> None:
        self.proto = proto
        self.model = model
        self.parent = parent
        self.owner = owner
        self.role = role
        """The attribute that holds a subgraph, or else what the scope is; empty if main."""
        self.ancestry: tuple[Scope, ...] = (self, *(parent.ancestry if parent else ()))
        self.children: dict[Scope, None] = {}
        self.producers: dict[str, Node] = {}
        self.uses: dict[str, dict[Node, None]] = {}
        """The nodes here or in subgraphs that read a name, whichever scope defines it."""
        self.passed_through: dict[str, list[Scope]] = {}
        """The subgraphs that give a name as an output, whichever scope defines it."""
        self.input_names: dict[str, None] = {}
        self.output_names: dict[str, None] = {}
        self.initializers: dict[str, TensorProto] = {}
        """By name. A sparse initializer stands here as its `values`."""
        self.declared: dict[str, list[ValueInfoProto]] = {}
        if parent:
            parent.children[self] = None
        self._index_interface()
        self.nodes = [Node(node, self, rank) for rank, node in enumerate(proto.node)]
        for node in self.nodes:
            self.index(node)

    @property
    def graph(self) -> GraphProto:
        assert isinstance(self.proto, GraphProto), "a function is no graph"
        return self.proto

    @property
    def is_function(self) -> bool:
        return isinstance(self.proto, FunctionProto)

    @property
    def root(self) -> Scope:
        return self.ancestry[-1]

    @property
    def is_attached(self) -> bool:
        return all(not scope.parent or scope in scope.parent.children for scope in self.ancestry)

    @property
    def path(self) -> str:
        return f"{self.owner.path} > {self.role}" if self.owner else self.role

    @property
    def opset_imports(self) -> Any:
        """The imports that govern this scope: its function's, or the model's."""
        root = self.root.proto
        return (root if isinstance(root, FunctionProto) else self.model.proto).opset_import

    def opset(self, domain: str = "") -> int | None:
        spellings = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
        versions = [entry.version for entry in self.opset_imports if entry.domain in spellings]
        if not versions and not domain and 0 < self.model.proto.ir_version < 3:
            return 1
        return versions[-1] if versions else None

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.initializers or name in self.input_names

    def find(self, name: str) -> Value | None:
        """The value that a name means here."""
        for scope in self.ancestry if name else ():
            if name in scope.producers or name in scope.initializers or name in scope.input_names:
                return Value(scope, name)
        return None

    def names(self) -> list[str]:
        """The names that this scope defines."""
        return [
            name for name in {**self.input_names, **self.initializers, **self.producers} if name
        ]

    def captures(self) -> list[str]:
        """The names that this scope and its subgraphs take from outer scopes."""
        found = [
            name
            for name, readers in self.uses.items()
            if any(self._is_outer(node.scope, name) for node in readers)
        ]
        return found + [name for name in self.output_names if name and not self.defines(name)]

    def walk(self) -> Iterator[Scope]:
        """This scope and all within it."""
        pending = [self]
        while pending:
            scope = pending.pop()
            yield scope
            pending += reversed(scope.children)

    def position(self, node: Node) -> int:
        return bisect_left(self.nodes, node.rank, key=_RANK)

    def following(self, node: Node) -> Node | None:
        position = self.position(node) + 1
        return self.nodes[position] if position < len(self.nodes) else None

    def add_node(
        self, proto: NodeProto, *, before: Node | None = None, after: Node | None = None
    ) -> Node:
        """Add a copy of a node, at the end unless a place is given."""
        nodes = self.nodes
        place = before or after
        position = self.position(place) + (before is None) if place else len(nodes)
        self.proto.node.insert(position, proto)
        node = Node(self.proto.node[position], self, self._rank_at(position))
        nodes.insert(position, node)
        self.model.provenance.inherit(node.proto, proto)
        self.index(node)
        self.model.journal.touched[node] = self.model.journal.added[node] = None
        return node

    def remove_node(self, node: Node) -> None:
        position = self.position(node)
        assert self.nodes[position] is node
        self.unindex(node)
        self._drop_subgraphs(node.subgraphs)
        del self.nodes[position], self.proto.node[position]

    def set_order(self, nodes: list[Node]) -> None:
        """Put the scope's nodes into another order."""
        for rank, node in enumerate(nodes):
            node.rank = rank
        ranks = {id(node.proto): node.rank for node in nodes}
        self.proto.node.sort(key=lambda proto: ranks[id(proto)])
        self.nodes = list(nodes)

    def add_initializer(self, tensor: TensorProto) -> TensorProto:
        """Add a copy of a tensor. The input entry that IR 3 needs is added when the step ends."""
        self.graph.initializer.append(tensor)
        added = self.initializers[tensor.name] = self.graph.initializer[-1]
        self.model.provenance.inherit(added, tensor)
        self.model.journal.retyped[Value(self, tensor.name)] = None
        return added

    def add_declaration(self, field: str, name: str) -> ValueInfoProto:
        """Add an input, output or `value_info` entry without a type, in constant time."""
        entry: ValueInfoProto = getattr(self.graph, field).add(name=name)
        entries = self.declared.setdefault(name, [])
        entries.insert(0 if field == "input" else len(entries), entry)
        if field == "input":
            self.input_names[name] = None
        elif field == "output" and name not in self.output_names:
            self.output_names[name] = None
            for outer in self.ancestry[1:]:
                outer.passed_through.setdefault(name, []).append(self)
        return entry

    def remove_entries(self, field: str, names: Iterable[str]) -> None:
        """Drop the inputs, outputs, initializers or `value_info` of these names, in one pass."""
        doomed, entries = set(names), getattr(self.proto, field)
        live = entries[:]
        is_named = field != "sparse_initializer" and (field == "value_info" or not self.is_function)
        present = list(map(_NAME if is_named else _entry_name, live))
        for index in reversed([at for at, name in enumerate(present) if name in doomed]):
            self._forget_entry(field, present[index], live[index])
            del entries[index]

    def _forget_entry(self, field: str, name: str, entry: Any) -> None:
        if left := [other for other in self.declared.pop(name, ()) if other is not entry]:
            self.declared[name] = left
        if field == "input":
            self.input_names.pop(name, None)
        elif field == "output" and name in self.output_names:
            del self.output_names[name]
            self.model.journal.released[self, name] = None
            for outer in self.ancestry[1:]:
                outer.passed_through[name].remove(self)
        elif field.endswith("initializer"):
            self.initializers.pop(name, None)

    def rename_entries(self, names: Mapping[str, str]) -> None:
        """Rename inputs, outputs, initializers and `value_info` at once, but not in nodes."""
        if self.is_function or any(n in self.input_names or n in self.output_names for n in names):
            with self.editing_interface() as proto:
                for entries in (proto.input, proto.output) if self.is_function else ():
                    entries[:] = [names.get(name, name) for name in entries]
                self._rename_messages(names)
        else:
            self._rename_messages(names)

    def _rename_messages(self, names: Mapping[str, str]) -> None:
        tensors = {new: self.initializers.pop(old, None) for old, new in names.items()}
        declared = {new: self.declared.pop(old, None) for old, new in names.items()}
        for name in names.values():
            if (tensor := tensors[name]) is not None:
                tensor.name = name
                self.initializers[name] = tensor
            for declaration in declared[name] or ():
                declaration.name = name
                self.declared.setdefault(name, []).append(declaration)

    @contextmanager
    def editing_interface(self) -> Iterator[Any]:
        """Change the scope's inputs, outputs, initializers and `value_info` in its message.

        This takes time in proportion to their number. Put a value whose type or data you change
        into `journal.retyped`.
        """
        outputs, defined = list(self.output_names), {*self.input_names, *self.initializers}
        try:
            yield self.proto
        finally:
            self._index_interface()
            journal = self.model.journal
            journal.released.update(((self, name), None) for name in outputs)
            for name in (*self.input_names, *self.initializers):
                if name not in defined:
                    journal.retyped[Value(self, name)] = None

    def index(self, node: Node) -> None:
        producers = self.producers
        for name in node.outputs:
            if name and name not in producers:
                producers[name] = node
        for scope in self.ancestry:
            uses = scope.uses
            for name in node.inputs:
                if name in uses:
                    uses[name][node] = None
                elif name:
                    uses[name] = {node: None}
        if node.subgraphs or node.op_type != "Constant":
            self._index_subgraphs(node)

    def unindex(self, node: Node) -> None:
        journal = self.model.journal
        for name in node.outputs:
            if self.producers.get(name) is node:
                del self.producers[name]
                journal.unwritten[self, name] = None
        self._forget_reads(node, self.ancestry)

    def _forget_reads(self, node: Node, scopes: tuple[Scope, ...]) -> None:
        proto = node.proto
        if proto.domain or self.model.functions:
            self.model.journal.uncalled[proto.domain, node.op_type, proto.overload] = None
        for name in node.inputs:
            self.model.journal.released[scopes[0], name] = None
            for scope in scopes:
                readers = scope.uses.get(name, {})
                readers.pop(node, None)
                if not readers:
                    scope.uses.pop(name, None)

    def _index_subgraphs(self, node: Node) -> None:
        attributes = node.proto.attribute
        if not attributes and not node.subgraphs:
            return
        known = {id(scope.proto): scope for scope in node.subgraphs}
        node.subgraphs = tuple(
            known.pop(id(graph))
            if id(graph) in known
            else Scope(graph, self.model, self, node, attribute.name)
            for attribute in attributes[:]
            for graph in graphs_in(attribute)
        )
        self._drop_subgraphs(known.values())

    def _drop_subgraphs(self, subgraphs: Iterable[Scope]) -> None:
        for subgraph in subgraphs:
            del self.children[subgraph]
            for scope in subgraph.walk():
                scope._forget_outputs()
                for node in scope.nodes:
                    self._forget_reads(node, self.ancestry)

    def _forget_outputs(self) -> None:
        for outer in self.ancestry[1:]:
            for name in self.output_names:
                outer.passed_through[name].remove(self)

    def _index_interface(self) -> None:
        proto = self.proto
        self._forget_outputs()
        self.input_names = dict.fromkeys(map(_entry_name, proto.input[:]))
        self.output_names = dict.fromkeys(map(_entry_name, proto.output[:]))
        for outer in self.ancestry[1:]:
            for name in self.output_names:
                outer.passed_through.setdefault(name, []).append(self)
        declarations = proto.value_info[:]
        if isinstance(proto, GraphProto):
            declarations = [*proto.input, *proto.output, *declarations]
            tensors = [*proto.initializer, *(sparse.values for sparse in proto.sparse_initializer)]
            self.initializers = {tensor.name: tensor for tensor in tensors}
        self.declared = {}
        for declaration in declarations:
            self.declared.setdefault(declaration.name, []).append(declaration)

    def _is_outer(self, inner: Scope, name: str) -> bool:
        value = inner.find(name)
        return value is None or len(value.scope.ancestry) < len(self.ancestry)

    def _rank_at(self, position: int) -> float:
        nodes = self.nodes
        if position == len(nodes):
            return nodes[-1].rank + 1 if nodes else 0
        above = nodes[position].rank
        below = nodes[position - 1].rank if position else above - 2
        if above - below < 1e-6:
            for rank, node in enumerate(nodes):
                node.rank = rank * 1024
            return position * 1024 - 512
        return (below + above) / 2


def _entry_name(entry: Any) -> str:
    if isinstance(entry, str | bytes):
        return entry  # type: ignore[return-value]
    return entry.name if hasattr(entry, "name") else entry.values.name  # type: ignore[no-any-return]
