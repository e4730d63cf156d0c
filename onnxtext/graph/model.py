"""A model as scopes of nodes and values, indexed over the live protobuf messages.

Changing it through these classes keeps the index current at a cost that does not grow with the
model, and notes the change in the journal. They refer to each other, and so share this file.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf.message import Message

from onnxtext.codec.text.provenance import Provenance
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Span, quoted
from onnxtext.graph.journal import Journal
from onnxtext.graph.sharding import follow_slots
from onnxtext.graph.versions import lacks_imports
from onnxtext.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

_RANK = attrgetter("rank")
_NAME = attrgetter("name")

Form = tuple[Any, ...]
"""A node's operator, domain and number of outputs, and then its serialized attributes."""


def form_of(node: NodeProto, *, has_graphs: bool) -> Form:
    attributes = node.attribute[:]
    if not attributes:
        return node.op_type, node.domain, len(node.output)
    if has_graphs:
        attributes = [item for item in attributes if not graphs_in(item)]
    serialized = [item.SerializeToString() for item in attributes]
    return (node.op_type, node.domain, len(node.output), *serialized)


def plain_domain(domain: str) -> str:
    """A domain, which is "" for both spellings of the default one."""
    return "" if domain == "ai.onnx" else domain


class Node:
    """A node of a scope. `rank` grows with its position. Change it through `editing`."""

    __slots__ = (
        "_form",
        "inputs",
        "name",
        "op_type",
        "outputs",
        "proto",
        "rank",
        "scope",
        "subgraphs",
    )

    def __init__(self, proto: NodeProto, scope: Scope, rank: float) -> None:
        self.proto = proto
        self.scope = scope
        self.rank = rank
        self.op_type = proto.op_type
        self.name = proto.name
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:]
        self.subgraphs: tuple[Scope, ...] = ()
        self._form: Form | None = None

    @property
    def form(self) -> Form:
        """What the node is apart from its names and subgraphs. Many nodes share one form."""
        if self._form is None:
            self._form = form_of(self.proto, has_graphs=bool(self.subgraphs))
        return self._form

    @property
    def domain(self) -> str:
        """The operator's domain, which is "" for both spellings of the default one."""
        return plain_domain(self.proto.domain)

    @property
    def qualified_op(self) -> str:
        """The operator, which is `DOMAIN.OP` outside the default domain."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def subject(self) -> str:
        """What identifies the node: its name, or else its first output."""
        return self.name or next((name for name in self.outputs if name), "")

    @property
    def label(self) -> str:
        how = "" if self.name else "that writes "
        return f"{self.op_type} node {how}{quoted(self.subject)}"

    @property
    def path(self) -> str:
        """The label behind those of the enclosing nodes, for a message."""
        return " > ".join(filter(None, [self.scope.path, self.label]))

    @property
    def is_attached(self) -> bool:
        nodes, index = self.scope.nodes, self.scope.position(self)
        return index < len(nodes) and nodes[index] is self and self.scope.is_attached

    def is_op(self, *op_types: str) -> bool:
        """Whether it is one of these operators of ONNX, and no namesake from another domain."""
        return self.op_type in op_types and not self.domain

    def attribute(self, name: str) -> AttributeProto | None:
        return next((item for item in self.proto.attribute if item.name == name), None)

    def input(self, index: int) -> Value | None:
        """The value in an input slot; None if the slot is empty or its name is undefined."""
        return self.scope.find(self.inputs[index]) if index < len(self.inputs) else None

    def output(self, index: int = 0) -> Value:
        return Value(self.scope, self.outputs[index])

    def needs(self) -> list[str]:
        """The names that the node reads from its scope, with those that its subgraphs capture."""
        names = [name for name in self.inputs if name]
        for subgraph in self.subgraphs:
            names += subgraph.captures()
        return names

    def within(self, scope: Scope) -> Node | None:
        """The node of `scope` that is this one or encloses it."""
        node: Node | None = self
        while node and node.scope is not scope:
            node = node.scope.owner
        return node

    @contextmanager
    def editing(self, *, specs_follow: bool = True) -> Iterator[NodeProto]:
        """Change the node's message. The insides of a subgraph change through its own scope.

        With `specs_follow`, a sharding spec passes to the value that takes its tensor's slot.
        """
        self.scope.unindex(self)
        try:
            yield self.proto
        finally:
            self.op_type, self.name = self.proto.op_type, self.proto.name
            if specs_follow and self.proto.device_configurations:
                follow_slots(self.proto, self.inputs, self.outputs)
            self.inputs, self.outputs = self.proto.input[:], self.proto.output[:]
            self._form = None
            self.scope.index(self)
            self.touch()

    def touch(self) -> None:
        """Note that the node is new or changed, or that its names mean something else."""
        model = self.scope.model
        model.journal.touched[self] = None
        model.history.append(self)

    def rewire(self, old: str, new: str, slots: Iterable[int] | None = None) -> None:
        """Read `new` in place of `old`: in the given input slots, or in all."""
        with self.editing() as proto:
            for slot in range(len(self.inputs)) if slots is None else slots:
                if self.inputs[slot] == old:
                    proto.input[slot] = new


class Value(NamedTuple):
    """A name in the scope that defines it."""

    scope: Scope
    name: str

    @property
    def producer(self) -> Node | None:
        return self.scope.producers.get(self.name)

    @property
    def readers(self) -> list[Node]:
        """The nodes that read the value, those in subgraphs too."""
        scope, name = self
        uses = scope.uses.get(name, ())
        return [node for node in uses if node.scope is scope or node.scope.find(name) == self]

    @property
    def is_input(self) -> bool:
        return self.name in self.scope.input_names

    @property
    def is_output(self) -> bool:
        return self.name in self.scope.output_names

    @property
    def is_used(self) -> bool:
        scope, name = self
        if self.is_output or any(
            node.scope.find(name) == self for node in scope.uses.get(name, ())
        ):
            return True
        return any(inner.find(name) == self for inner in scope.passed_through.get(name, ()))

    @property
    def initializer(self) -> TensorProto | None:
        return self.scope.initializers.get(self.name)

    @property
    def declarations(self) -> list[ValueInfoProto]:
        """Its entries among the scope's inputs, outputs and `value_info`."""
        return self.scope.declared.get(self.name, [])

    def redefine(self) -> None:
        """Note that an input or initializer is new, or has another type or other data."""
        model = self.scope.model
        model.journal.redefined[self] = None
        model.history.append(self)

    def release(self) -> None:
        """Have the value dropped when the step ends, unless something reads it."""
        self.scope.model.journal.released[self] = None

    def pin(self, *, is_stated: bool = False) -> None:
        """Note that the declared type describes the model as it is now, whatever has changed.

        With `is_stated` it is the user's word, and counts as proven.
        """
        model = self.scope.model
        if not self.producer and not (self.scope.owner and self.is_input):
            self.redefine()
            return
        if is_stated:
            model.stated.add(self)
        model.history.append(Pinned(self))


class Pinned(NamedTuple):
    value: Value


class Renamed(NamedTuple):
    moves: Mapping[Value, str]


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
        self.is_sorted = False
        """Whether the nodes stood in dependency order when that was last worked out."""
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

    def imports_of(self, domain: str) -> list[Any]:
        """The entries that import a domain, however they spell it. The last one counts."""
        spellings = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
        return [entry for entry in self.opset_imports if entry.domain in spellings]

    def opset(self, domain: str = "") -> int | None:
        if entries := self.imports_of(domain):
            return entries[-1].version  # type: ignore[no-any-return]
        return 1 if not domain and lacks_imports(self.model.proto) else None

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

    def output_slots(self) -> list[str]:
        """The output names by position. Unlike `output_names`, it keeps repeated ones."""
        return list(map(_entry_name, self.proto.output[:]))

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
        node = Node(
            self.proto.node[position], self, self._rank_at(position, 1 / 64 if before else 63 / 64)
        )
        nodes.insert(position, node)
        self.model.provenance.inherit(node.proto, proto)
        self.index(node)
        node.touch()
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
        Value(self, tensor.name).redefine()
        return added

    def add_declaration(self, field: str, name: str) -> ValueInfoProto:
        """Add an input, output or `value_info` entry without a type, in constant time."""
        entry: ValueInfoProto = getattr(self.proto, field).add(name=name)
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
            self._undefine(name)
        elif field == "output" and name in self.output_names:
            del self.output_names[name]
            self._note_outputs([name])
            for outer in self.ancestry[1:]:
                outer.passed_through[name].remove(self)
        elif field.endswith("initializer"):
            self.initializers.pop(name, None)
            self._undefine(name)

    def _undefine(self, name: str) -> None:
        self.model.journal.unwritten[self, name] = None
        self.model.history.append(Value(self, name))

    def _note_outputs(self, former: Iterable[str]) -> None:
        self.model.journal.released.update(((self, name), None) for name in former)
        if self.owner:
            self.model.history.append(self.owner)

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

        This takes time in proportion to their number. Call `redefine` on a value whose type or
        data you change.
        """
        outputs, defined = list(self.output_names), {*self.input_names, *self.initializers}
        try:
            yield self.proto
        finally:
            self._index_interface()
            self._note_outputs(outputs)
            for name in (*self.input_names, *self.initializers):
                if name not in defined:
                    Value(self, name).redefine()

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
        if node.subgraphs or (node.op_type != "Constant" and node.proto.attribute):
            self._index_subgraphs(node)

    def unindex(self, node: Node) -> None:
        for name in node.outputs:
            if self.producers.get(name) is node:
                del self.producers[name]
                self._undefine(name)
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
        attributes = node.proto.attribute[:]
        if not node.subgraphs and not any(map(graphs_in, attributes)):
            return
        known = {id(scope.proto): scope for scope in node.subgraphs}
        node.subgraphs = tuple(
            known.pop(id(graph))
            if id(graph) in known
            else Scope(graph, self.model, self, node, attribute.name)
            for attribute in attributes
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

    def _rank_at(self, position: int, share: float) -> float:
        """`share` leaves most room on the side where further nodes are likely to go."""
        nodes = self.nodes
        if position == len(nodes):
            return nodes[-1].rank + 1 if nodes else 0
        above = nodes[position].rank
        below = nodes[position - 1].rank if position else above - 2
        if above - below < 1e-6:
            for rank, node in enumerate(nodes):
                node.rank = rank * 1024
            return position * 1024 - 512
        return below + (above - below) * share


class Model:
    def __init__(self, skeleton: Skeleton, provenance: Provenance | None = None) -> None:
        self.skeleton = skeleton
        self.proto = skeleton.proto
        self.provenance = provenance or Provenance()
        self.former_names: dict[str, str] = {}
        """The name that a renamed value had first, to recognise its known problems."""
        self.former_subjects: dict[str, str] = {}
        """The same for renamed nodes, whose names are often those of values too."""
        self.main: Scope
        self.replays_old_recording = False
        """Such a patch counts on the declarations that the first release kept."""
        self.stated: set[Value] = set()
        """The inner values and outputs whose shape a patch has set."""
        self.reindex()

    def reindex(self) -> None:
        """Start anew after `proto` was changed directly. Earlier nodes and scopes become void."""
        proto = self.proto
        self.journal: Journal[Scope, Node] = Journal()
        self.history: list[Node | Value | Pinned | Renamed] = []
        """The changed nodes and definitions, in order, by which analyses stay current."""
        self.analyses: dict[type, Any] = {}
        """Those that have been made of this model, by their class. Clearing it starts them anew."""
        stated = [name for scope, name in self.stated if scope is self.main]
        for cached in ("_taken_names", "second_writers"):
            self.__dict__.pop(cached, None)
        self.main = Scope(proto.graph, self)
        self.stated = {Value(self.main, name) for name in stated}
        self.roots = [self.main]
        """The scopes that see no outer names."""
        for training in proto.training_info:
            if training.HasField("initialization"):
                self.roots.append(Scope(training.initialization, self, role="initialization"))
            if training.HasField("algorithm"):
                Scope(training.algorithm, self, self.main, role="training algorithm")
        self.functions: dict[tuple[str, str, str], Scope] = {}
        """By domain, name and overload."""
        for function in proto.functions:
            self.add_function(function)

    def take_journal(self) -> Journal[Scope, Node]:
        """The changes since this was last called."""
        journal, self.journal = self.journal, Journal()
        return journal

    @contextmanager
    def renaming(self, moves: Mapping[Value, str]) -> Iterator[None]:
        """Around the edits of a rename. It changes no meaning, so the journal only follows it."""

        def renamed(scope: Scope, name: str) -> str:
            return moves.get(scope.find(name) or Value(scope.root, name), name)

        journal, length = self.take_journal(), len(self.history)
        journal.released = {(scope, renamed(scope, name)): None for scope, name in journal.released}
        journal.redefined = {(s, moves.get(Value(s, n), n)): None for s, n in journal.redefined}
        self.stated = {Value(value.scope, moves.get(value, value.name)) for value in self.stated}
        yield
        self.journal = journal
        self.history[length:] = [Renamed(moves)]

    def add_function(self, function: FunctionProto) -> Scope:
        """Index a function that is in `proto`."""
        body = Scope(function, self, role=f"function {function.name}")
        self.functions[function.domain, function.name, function.overload] = body
        self.roots.append(body)
        for attribute in function.attribute_proto:
            for graph in graphs_in(attribute):
                Scope(graph, self, body, role=f"{body.role} > {attribute.name}")
        return body

    def scopes(self) -> Iterator[Scope]:
        for root in self.roots:
            yield from root.walk()

    def nodes(self) -> Iterator[Node]:
        for scope in self.scopes():
            yield from scope.nodes

    def function_of(self, node: Node) -> Scope | None:
        """The body of the model's function that a node calls."""
        if not self.functions:
            return None
        return self.functions.get((node.proto.domain, node.op_type, node.proto.overload))

    @cached_property
    def second_writers(self) -> list[Node]:
        """The nodes of a faulty model that write a name again. No scope has them as producers."""
        return [
            node
            for scope in self.scopes()
            for node in scope.nodes
            for name in node.outputs
            if scope.producers.get(name, node) is not node
        ]

    def is_taken(self, name: str) -> bool:
        return name in self._taken_names

    def take_name(self, name: str) -> None:
        if "_taken_names" in self.__dict__:
            self._taken_names.setdefault(name, 1)

    def reserve_name(self, name: str) -> None:
        """Keep `fresh_name` from giving a name that is not in the model yet."""
        self._taken_names.setdefault(name, 1)

    def fresh_name(self, wanted: str) -> str:
        """`wanted`, or that with a number, so that no value or node in any scope has had it."""
        taken, name = self._taken_names, wanted
        while name in taken:
            taken[wanted] += 1
            name = f"{wanted}_{taken[wanted]}"
        taken[name] = 1
        return name

    def span(self, entry: Message, *path: str | int) -> Span | None:
        """Where a node, tensor, declaration or other entry stands in a model text or patch.

        `path` leads further in, as in `span(node.proto, "input", 1)`.
        """
        return self.provenance.span(entry, *path)

    @cached_property
    def _taken_names(self) -> dict[str, int]:
        # Each name maps to the last number that was put behind it.
        names = [node.name for node in self.nodes()]
        for scope in self.scopes():
            names += [*scope.names(), *scope.uses, *scope.declared]
        return dict.fromkeys(names, 1)


def _entry_name(entry: Any) -> str:
    if isinstance(entry, str | bytes):
        return entry  # type: ignore[return-value]
    return entry.name if hasattr(entry, "name") else entry.values.name  # type: ignore[no-any-return]
