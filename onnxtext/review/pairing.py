"""Which nodes, values and scopes of one model are which of another. Reads no large weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, TypeVar

from onnxtext.codec.tensors import inline_raw
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.protos import AttributeProto, FunctionProto, NodeProto, TensorProto
from onnxtext.review.vertex_pairing import Matches, Vertex, match, pair_by

T = TypeVar("T")

_CAPTURED = -1
"""The input slot of what a node's subgraphs read."""

Digests = Mapping[Hashable, str]
"""What is known of the data of large tensors, by their `data_reference`."""


class Leaf(NamedTuple):
    """A constant that each of its readers has to itself, wherever it comes from."""

    content: Hashable
    name: str
    is_opaque: bool


class Pairing:
    """From old to new, one to one. What is missing was removed or added.

    Paired nodes and values lie in paired scopes. They may differ in anything, and the outputs of
    paired nodes need not be paired: a value may have got another producer.
    """

    def __init__(self) -> None:
        self.nodes: dict[Node, Node] = {}
        self.values: dict[Value, Value] = {}
        self.scopes: dict[Scope, Scope] = {}
        self.settled: set[Node] = set()
        """Old nodes that are known to differ in names at most, and to read no change or leaf."""

    def unsettled(self) -> list[tuple[Node, Node]]:
        return [couple for couple in self.nodes.items() if couple[0] not in self.settled]


def pair(
    old: Model,
    new: Model,
    digests: Digests | None = None,
    leaves: Mapping[Value, Leaf] = {},
    renamed: Mapping[str, str] = {},
) -> Pairing:
    """`leaves` stay unpaired, and so do the nodes that write nothing else.

    `renamed` has the new names of the inputs that are known to have got one.
    """
    pairing = Pairing()
    pending = deque(pair_by(old.roots, new.roots, _root_key))
    spare = {*old.roots, *new.roots}.difference(*pending)
    while pending:
        old_scope, new_scope = pending.popleft()
        pairing.scopes[old_scope] = new_scope
        pending += pair_by(old_scope.children, new_scope.children, _unowned_key)
        task = old_scope, new_scope, pairing, digests or {}, leaves
        known = renamed if old_scope is old.main else {}
        nodes = [] if known else _pair_by_names(*task)
        for old_node, new_node in nodes or _pair_by_structure(*task, known):
            if old_node.subgraphs:
                pending += pair_by(old_node.subgraphs, new_node.subgraphs, attrgetter("role"))
            # A function that was renamed is known by its callers.
            if not spare:
                continue
            old_body, new_body = old.function_of(old_node), new.function_of(new_node)
            if old_body and new_body and old_body in spare and new_body in spare:
                spare -= {old_body, new_body}
                pending.append((old_body, new_body))
    return pairing


def pair_interface(
    olds: Sequence[T], news: Sequence[T], name: Callable[[T], Hashable] = lambda it: it
) -> dict[T, T]:
    """Equal names pair up. So do the others, in order, if each side has as many."""
    couples = dict(pair_by(olds, news, name))
    taken = set(couples.values())
    olds, news = [it for it in olds if it not in couples], [it for it in news if it not in taken]
    return couples | dict(zip(olds, news, strict=True) if len(olds) == len(news) else ())


def interface_names(scope: Scope, field: str) -> list[str]:
    """A scope's inputs or outputs in order, with repetitions."""
    entries = getattr(scope.proto, field)
    return list(entries) if scope.is_function else [entry.name for entry in entries]


def reads_of(node: Node) -> list[Value | None]:
    """The inputs by slot, and then what the node's subgraphs capture."""
    captured = [name for body in node.subgraphs for name in body.captures()]
    return [*map(node.scope.find, (*node.inputs, *captured))]


def data_reference(tensor: TensorProto) -> tuple[tuple[str, str], ...]:
    return tuple((entry.key, entry.value) for entry in tensor.external_data)


def _root_key(scope: Scope) -> Hashable:
    proto = scope.proto
    is_function = isinstance(proto, FunctionProto)
    return (proto.domain, proto.name, proto.overload) if is_function else scope.role  # type: ignore[union-attr]


def _unowned_key(scope: Scope) -> Hashable:
    return None if scope.owner else scope.role.removeprefix(scope.root.role)


class _Dataflow:
    """A scope as vertices: its nodes, its outputs, and the values that no node of it writes."""

    def __init__(
        self,
        scope: Scope,
        numbers: dict[Hashable, int],
        digests: Digests,
        leaves: Mapping[Value, Leaf],
    ) -> None:
        self.scope = scope
        self._leaves = leaves
        self._constants: list[Vertex] = []
        self._digests = digests
        self._numbers = numbers
        self.given = {
            name: self._given(name)
            for name in {**scope.input_names, **scope.initializers}
            if (scope, name) not in leaves
        }
        self.outer: dict[str, Vertex] = {}
        self.nodes = {
            node: self._node(node)
            for node in dependency_order(scope)
            if not (leaves and node.outputs and all((scope, it) in leaves for it in node.outputs))
        }
        self.outputs = [self._vertex("output", name) for name in interface_names(scope, "output")]
        self._writers = {name: (vertex, 0) for name, vertex in self.given.items()}
        for node, vertex in self.nodes.items():
            self._writers.update((name, (vertex, slot)) for slot, name in enumerate(node.outputs))
        for node, vertex in self.nodes.items():
            self._connect(vertex, enumerate(node.inputs))
            for subgraph in node.subgraphs:
                self._connect(vertex, ((_CAPTURED, name) for name in subgraph.captures()))
        for vertex, name in zip(self.outputs, interface_names(scope, "output"), strict=True):
            self._connect(vertex, [(0, name)])

    @property
    def inputs(self) -> list[Vertex]:
        scope = self.scope
        return [self.given[name] for name in scope.input_names if name not in scope.initializers]

    @property
    def vertices(self) -> list[Vertex]:
        return [
            *self._constants,
            *self.given.values(),
            *self.outer.values(),
            *self.nodes.values(),
            *self.outputs,
        ]

    def _connect(self, reader: Vertex, reads: Iterable[tuple[int, str]]) -> None:
        for slot, name in reads:
            if not name:
                continue
            value = self.scope.find(name) if self._leaves else None
            if value and (leaf := self._leaves.get(value)):
                if slot != _CAPTURED:
                    self._constants.append(vertex := self._vertex("given", leaf.name, leaf.content))
                    vertex.name, vertex.is_opaque = leaf.name and vertex.name, leaf.is_opaque
                    reader.read(vertex, (0, slot))
                continue
            if name not in self._writers:
                self.outer[name] = self._vertex("outer", name)
                self._writers[name] = self.outer[name], 0
            writer, output = self._writers[name]
            reader.read(writer, (output, slot))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _vertex(self, kind: str, name: str, content: Hashable = None) -> Vertex:
        return Vertex(self._number(kind), self._number((kind, content)), (kind, name), None)

    def _given(self, name: str) -> Vertex:
        tensor = self.scope.initializers.get(name)
        key = None if tensor is None else _tensor_key(tensor, self._digests)
        vertex = self._vertex("given", name, key)
        vertex.is_opaque = key is not None and key[-1] is None
        return vertex

    def _node(self, node: Node) -> Vertex:
        family = content = self._number((node.domain, node.op_type, "node"))
        if node.proto.attribute:
            content = self._number(_node_key(node, self._digests))
        return Vertex(family, content, node.name, next(filter(None, node.outputs), None))


def _node_key(node: Node, digests: Digests) -> Hashable:
    bodies = [inner.op_type for scope in node.subgraphs for inner in scope.nodes]
    keys = frozenset(_attribute_key(attribute, digests) for attribute in node.proto.attribute)
    return node.domain, node.op_type, keys, tuple(bodies)


def _tensor_key(tensor: TensorProto, digests: Digests) -> tuple[Hashable, ...]:
    """Its last part is None if the data is unknown."""
    data: Hashable
    if tensor.data_location == TensorProto.EXTERNAL:
        data = digests.get(data_reference(tensor))
    else:
        data = tuple(tensor.string_data)
        with suppress(ValueError):
            data = inline_raw(tensor)
    return tensor.data_type, tuple(tensor.dims), data


def _attribute_key(attribute: AttributeProto, digests: Digests) -> Hashable:
    if attribute.HasField("t"):
        return attribute.name, _tensor_key(attribute.t, digests)
    if attribute.type in _COMPOSITE:
        return attribute.name
    return attribute.SerializeToString()


_COMPOSITE = {
    AttributeProto.GRAPH,
    AttributeProto.GRAPHS,
    AttributeProto.TENSORS,
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
}


class _Named:
    """A scope's constants by name, and its other nodes by their name or else their output."""

    def __init__(self, scope: Scope, digests: Digests, leaves: Mapping[Value, Leaf]) -> None:
        found = ((name, leaves.get((scope, name))) for name in scope.names() if leaves)  # type: ignore[call-overload]
        self.leaves: dict[str, Leaf] = {name: leaf for name, leaf in found if leaf}
        self.constants: dict[str, Hashable] = {
            name: _tensor_key(tensor, digests)
            for name, tensor in scope.initializers.items()
            if name not in self.leaves
        }
        self.constants.update((name, leaf.content) for name, leaf in self.leaves.items())
        hidden = {
            node
            for node in map(scope.producers.get, self.leaves)
            if node and all(name in self.leaves for name in node.outputs)
        }
        self.nodes = {it.name or it.subject: it for it in scope.nodes if it not in hidden}
        self.is_unique = len(self.nodes) + len(hidden) == len(scope.nodes)


def _pair_by_names(
    old_scope: Scope,
    new_scope: Scope,
    pairing: Pairing,
    digests: Digests,
    leaves: Mapping[Value, Leaf],
) -> list[tuple[Node, Node]]:
    """Most edits leave names alone. Empty if the structure might tell a shorter story."""
    ends = [interface_names(old_scope, field) for field in ("input", "output")]
    if old_scope.parent or ends != [interface_names(new_scope, it) for it in ("input", "output")]:
        return []
    old, new = (_Named(scope, digests, leaves) for scope in (old_scope, new_scope))
    same = {name for name, key in old.constants.items() if new.constants.get(name) == key}
    constants = [{n: key for n, key in it.constants.items() if n not in same} for it in (old, new)]
    if not (old.is_unique and new.is_unique) or _may_have_moved(*constants):
        return []
    nodes = [(node, new.nodes[name]) for name, node in old.nodes.items() if name in new.nodes]
    # A node that is put behind one without a name takes over the name of its output.
    is_shifted = len(old.nodes) != len(new.nodes) and any(a.op_type != b.op_type for a, b in nodes)
    if not nodes or is_shifted or len(nodes) < min(len(old.nodes), len(new.nodes)):
        return []
    equal = [
        it for it in nodes if it[0].proto.SerializeToString() == it[1].proto.SerializeToString()
    ]
    untouched = set(chain.from_iterable(equal))
    changed = [[it for it in side.nodes.values() if it not in untouched] for side in (old, new)]
    keys = ({node.subject: _node_key(node, digests) for node in side} for side in changed)
    if _may_have_moved(*keys):
        return []

    owners = [it.owner for it in old_scope.children if it.owner]
    touched = [*owners, *changed[0], *changed[1]]
    names = {name for node in set(touched) for name in (*node.needs(), *node.outputs)}
    names.update(*constants, old.leaves, new.leaves)
    near = {node for name in names for node in old_scope.uses.get(name, ())}
    near.update(touched, filter(None, map(old_scope.producers.get, names)))
    pairing.nodes.update(nodes)
    pairing.settled.update(node for node, _ in equal if node not in near)

    given = (*ends[0], *old_scope.initializers)
    written = [(name, name) for name in given if name in names and name not in new_scope.producers]
    read = [(name, name) for name in ends[1]]
    unsettled = [couple for couple in nodes if couple[0] in near]
    pairing.values.update(_pair_values(old_scope, new_scope, unsettled, written, read, leaves))
    return nodes


def _may_have_moved(old: Mapping[str, Hashable], new: Mapping[str, Hashable]) -> bool:
    """Whether one of the things that differ, given by name, may be one of another name."""
    if old.keys() - new.keys() and new.keys() - old.keys():
        return True
    shared = {*old.values()} & {*new.values()}
    places = {place for side in (old, new) for place in side.items() if place[1] in shared}
    return len(places) > len(shared)


def _pair_by_structure(
    old_scope: Scope,
    new_scope: Scope,
    pairing: Pairing,
    digests: Digests,
    leaves: Mapping[Value, Leaf],
    renamed: Mapping[str, str],
) -> list[tuple[Node, Node]]:
    numbers: dict[Hashable, int] = {}
    old, new = (_Dataflow(scope, numbers, digests, leaves) for scope in (old_scope, new_scope))
    anchors = _anchors(old, new, pairing, renamed)
    for number, (old_vertex, new_vertex) in enumerate(anchors.items(), len(numbers)):
        old_vertex.content = new_vertex.content = number
    matches = match(old.vertices, new.vertices, anchors)

    new_nodes = {vertex: node for node, vertex in new.nodes.items()}
    found = ((node, matches.get(old.nodes[node])) for node in old_scope.nodes if node in old.nodes)
    nodes = [(node, new_nodes[vertex]) for node, vertex in found if vertex in new_nodes]
    pairing.nodes.update(nodes)

    written = [*_names_of(old.given.items(), new.given.items(), matches)]
    old_outputs, new_outputs = (
        zip(interface_names(flow.scope, "output"), flow.outputs, strict=True) for flow in (old, new)
    )
    read = [*_names_of(old_outputs, new_outputs, matches)]
    values = dict(_pair_values(old_scope, new_scope, nodes, written, read, leaves, renamed))
    pairing.values.update(values)
    pairing.settled.update(_only_renamed(nodes, {a.name: b.name for a, b in values.items()}))
    return nodes


def _only_renamed(nodes: list[tuple[Node, Node]], names: dict[str, str]) -> list[Node]:
    """The old nodes that differ in names alone, as do those that they read from."""
    rename = {**names, "": ""}.get
    alike = [
        (old, new)
        for old, new in nodes
        if [*map(rename, old.inputs)] == new.inputs
        and [*map(rename, old.outputs)] == new.outputs
        and not old.subgraphs
        and _nameless(old) == _nameless(new)
    ]
    if not alike:
        return []
    old_sources, new_sources = (it.scope.producers for it in alike[0])
    sure = {"", *(name for old, _ in alike for name in old.outputs)}
    sure.update(a for a, b in names.items() if a not in old_sources and b not in new_sources)
    return [old for old, _ in alike if sure.issuperset(old.inputs)]


def _nameless(node: Node) -> bytes:
    bare = NodeProto()
    bare.CopyFrom(node.proto)
    del bare.input[:], bare.output[:]
    if node.name:
        bare.name = ""
    return bytes(bare.SerializeToString())


def _anchors(
    old: _Dataflow, new: _Dataflow, pairing: Pairing, renamed: Mapping[str, str]
) -> Matches:
    """The matches that a scope's interface and outer values dictate."""
    given = ((old.given.get(a), new.given.get(b)) for a, b in renamed.items())
    anchors: Matches = {a: b for a, b in given if a and b}
    taken = {*anchors, *anchors.values()}
    # Only the main graph is called by names; all other scopes are called by position.
    is_main = old.scope is old.scope.model.main
    for sides in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
        olds, news = ([vertex for vertex in side if vertex not in taken] for side in sides)
        if is_main or len(olds) != len(news):
            anchors.update(pair_interface(olds, news, attrgetter("name")))
        else:
            anchors.update(zip(olds, news, strict=True))
    for name, vertex in old.outer.items():
        value = old.scope.find(name)
        counterpart = pairing.values.get(value) if value else None
        if counterpart and counterpart.name in new.outer:
            anchors[vertex] = new.outer[counterpart.name]
    return anchors


def _names_of(
    old: Iterable[tuple[str, Vertex]], new: Iterable[tuple[str, Vertex]], matches: Matches
) -> Iterator[tuple[str, str]]:
    new_names = {vertex: name for name, vertex in new}
    for name, vertex in old:
        if vertex in matches and matches[vertex] in new_names:
            yield name, new_names[matches[vertex]]


def _pair_values(
    old: Scope,
    new: Scope,
    nodes: list[tuple[Node, Node]],
    written: list[tuple[str, str]],
    read: list[tuple[str, str]],
    leaves: Mapping[Value, Leaf],
    renamed: Mapping[str, str] = {},
) -> Iterator[tuple[Value, Value]]:
    """A value is known by its producer, unless it keeps its name and readers under another one."""
    written += [names for a, b in nodes for names in zip(a.outputs, b.outputs, strict=False)]
    read += [names for a, b in nodes for names in zip(a.inputs, b.inputs, strict=False)]
    old_free = dict.fromkeys(name for name in old.names() if (old, name) not in leaves)
    new_free = {name for name in new.names() if (new, name) not in leaves}
    kept = [names for names in (*written, *read) if names[0] == names[1]]
    for old_name, new_name in (*renamed.items(), *kept, *written, *read):
        if old_name in old_free and new_name in new_free:
            del old_free[old_name]
            new_free.remove(new_name)
            yield Value(old, old_name), Value(new, new_name)
    yield from ((Value(old, name), Value(new, name)) for name in old_free if name in new_free)
