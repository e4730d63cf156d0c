"""Replacing If nodes whose condition is known by the branch that they take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.builder import define_constant, make_node
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.renaming import note_former_names, rename_copied_node, rename_values
from onnxtext.protos import GraphProto, ModelProto, NodeProto
from onnxtext.transforms.edit import Edit


def taken_branch(node: Node) -> Scope | None:
    """The branch that an If always takes, if there is one."""
    condition = node.input(0) if node.is_op("If") else None
    data = Analysis.of(node.scope.model).fact_of(condition).data if condition else None
    role = {(1,): "then_branch", (0,): "else_branch"}.get(data)  # type: ignore[arg-type]
    branch = next((scope for scope in node.subgraphs if scope.role == role), None)
    return branch if branch and len(branch.proto.output) == len(node.outputs) else None


def inline_decided(
    edit: Edit, candidates: Iterable[Node], groups: Sequence[set[Node]] = ()
) -> list[str]:
    """Inline those that have a `taken_branch`, and say for each which one that was.

    The copy of a node joins those of the `groups` that its original is in.
    """
    taken = {node: branch for node in candidates if (branch := taken_branch(node))}
    dropped = {
        inner
        for node, branch in taken.items()
        for other in node.subgraphs
        if other is not branch
        for inner in other.walk()
    }
    taken = {node: branch for node, branch in taken.items() if node.scope not in dropped}
    reports = [f"{node.path} is now its {branch.role}" for node, branch in taken.items()]
    if taken:
        edit.update_declarations()
        inliner = _Inliner(edit, [s for s in edit.model.main.walk() if s not in dropped], groups)
        # Inlining copies nodes, so the inner Ifs must be done before the outer ones.
        for _, nodes in groupby(sorted(taken, key=_depth, reverse=True), _depth):
            for node in nodes:
                if node.is_attached:
                    inliner.inline(node, taken[node])
            edit.settle()
        edit.update_declarations()
    return reports


def _depth(node: Node) -> int:
    return len(node.scope.ancestry)


def with_inner_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.subgraphs:
            yield from with_inner_nodes(body.nodes)


def splice(node: Node, graph: GraphProto) -> list[Node]:
    """Put a graph's contents in a node's place. Its names must be those that they are to have.

    Returns the new nodes in the order of `with_inner_nodes`.
    """
    scope, model = node.scope, node.scope.model
    copies = [
        make_node("Identity", [given.name], [name])
        for given, name in zip(graph.output, node.outputs, strict=False)
        if name and name != given.name
    ]
    following = scope.following(node)
    scope.remove_node(node)
    for tensor in graph.initializer:
        define_constant(scope, tensor)
    added = [scope.add_node(proto, before=following) for proto in (*graph.node, *copies)]
    declared = [entry for entry in graph.value_info if entry.name not in scope.declared]
    for entry in declared:
        copy = scope.add_declaration("value_info", entry.name)
        copy.CopyFrom(entry)
        model.provenance.inherit(copy, entry)
    for field in ("sparse_initializer", "quantization_annotation"):
        if entries := getattr(graph, field):
            with scope.editing_interface() as outer:
                for entry in entries:
                    getattr(outer, field).append(entry)
                    model.provenance.inherit(getattr(outer, field)[-1], entry)
    # What was declared holds as before, even where inference can't confirm it.
    for name in (*node.outputs, *(entry.name for entry in declared)):
        if name in scope.declared:
            Value(scope, name).pin()
    return list(with_inner_nodes(added))


class _Inliner:
    def __init__(self, edit: Edit, scopes: list[Scope], groups: Sequence[set[Node]]) -> None:
        self._groups = groups
        self.model = edit.model
        self._value_names = Counter(name for scope in scopes for name in scope.names())
        self._node_names = Counter(node.name for scope in scopes for node in scope.nodes)

    def inline(self, node: Node, branch: Scope) -> None:
        draft = Model(Skeleton(ModelProto(graph=branch.graph)))
        graph = draft.proto.graph
        self.model.provenance.inherit(graph, branch.graph)
        self._rename(draft, node)
        for proto in graph.node:
            if proto.name:
                self._set_unique_name(proto)
        added = splice(node, graph)
        for old, new in zip(with_inner_nodes(branch.nodes), added, strict=False):
            for group in self._groups:
                if old in group:
                    group.add(new)

    def _rename(self, draft: Model, node: Node) -> None:
        """Give the branch's results the names of the If's outputs, and settle all clashes."""
        top, moves = draft.main, dict[Value, str]()
        for given, name in zip(top.output_slots(), node.outputs, strict=True):
            if name and given in top.producers:
                moves.setdefault(Value(top, given), name)
        outputs = set(node.outputs)
        for inner in top.walk():
            for name in inner.names() if inner is top else outputs.intersection(inner.names()):
                if Value(inner, name) not in moves and self._value_names[name] > 1:
                    self._value_names[name] -= 1
                    moves[Value(inner, name)] = self.model.fresh_name(name)
        rename_values(draft, {value: new for value, new in moves.items() if value.name != new})
        note_former_names(self.model, {v.name: n for v, n in moves.items() if n not in outputs})

    def _set_unique_name(self, proto: NodeProto) -> None:
        if self._node_names[name := proto.name] > 1:
            self._node_names[name] -= 1
            rename_copied_node(self.model, proto, self.model.fresh_name(name))
