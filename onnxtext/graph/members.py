"""The nodes and values of a scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from onnxtext.diagnostics import quoted
from onnxtext.protos import AttributeProto, NodeProto, TensorProto, ValueInfoProto

if TYPE_CHECKING:
    from onnxtext.graph.scope import Scope


def plain_domain(domain: str) -> str:
    """A domain, which is "" for both spellings of the default one."""
    return "" if domain == "ai.onnx" else domain


class Node:
    """A node of a scope. `rank` grows with its position. Change it through `editing`."""

    __slots__ = ("inputs", "name", "op_type", "outputs", "proto", "rank", "scope", "subgraphs")

    def __init__(self, proto: NodeProto, scope: Scope, rank: float) -> None:
        self.proto = proto
        self.scope = scope
        self.rank = rank
        self.op_type = proto.op_type
        self.name = proto.name
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:]
        self.subgraphs: tuple[Scope, ...] = ()

    @property
    def domain(self) -> str:
        """The operator's domain, which is "" for both spellings of the default one."""
        return plain_domain(self.proto.domain)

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
    def editing(self) -> Iterator[NodeProto]:
        """Change the node's message. The insides of a subgraph change through its own scope."""
        self.scope.unindex(self)
        try:
            yield self.proto
        finally:
            self.op_type, self.name = self.proto.op_type, self.proto.name
            self.inputs, self.outputs = self.proto.input[:], self.proto.output[:]
            self.scope.index(self)
            self.scope.model.journal.touched[self] = None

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
