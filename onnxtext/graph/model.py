"""A whole model: its scopes, what has changed in them, and where its parts stand in the text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from google.protobuf.message import Message

from onnxtext.codec.text.provenance import Provenance
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Span
from onnxtext.graph.facts import Facts
from onnxtext.graph.members import Node, Value
from onnxtext.graph.scope import Scope, graphs_in


class Journal:
    """What the current step has done. Each dict is an ordered set."""

    def __init__(self) -> None:
        self.touched: dict[Node, None] = {}
        """Nodes that were added or edited."""
        self.added: dict[Node, None] = {}
        self.released: dict[tuple[Scope, str], None] = {}
        """Names that lost a reader, with the scope in which they were read."""
        self.unwritten: dict[tuple[Scope, str], None] = {}
        """Names that lost their producer, if only for a moment."""
        self.uncalled: dict[tuple[str, str, str], None] = {}
        """The domain, name and overload of functions and vendor operators that lost a node."""
        self.retyped: dict[Value, None] = {}
        """Inputs and initializers that are new or have another type or data, and other values
        whose declared type was set on purpose."""


class Model:
    def __init__(self, skeleton: Skeleton, provenance: Provenance | None = None) -> None:
        self.skeleton = skeleton
        self.proto = skeleton.proto
        self.provenance = provenance or Provenance()
        self.former_names: dict[str, str] = {}
        """The name that a renamed value had first, to recognise its known problems."""
        self.former_subjects: dict[str, str] = {}
        """The same for renamed nodes, whose names are often those of values too."""
        self.reindex()

    def reindex(self) -> None:
        """Start anew after `proto` was changed directly. Earlier nodes and scopes become void."""
        proto = self.proto
        self.journal = Journal()
        self.forget_facts()
        for cached in ("_taken_names", "second_writers"):
            self.__dict__.pop(cached, None)
        self.main = Scope(proto.graph, self)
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
            body = Scope(function, self, role=f"function {function.name}")
            self.functions[function.domain, function.name, function.overload] = body
            self.roots.append(body)
            for attribute in function.attribute_proto:
                for graph in graphs_in(attribute):
                    Scope(graph, self, body, role=f"{body.role} > {attribute.name}")

    @cached_property
    def facts(self) -> Facts:
        return Facts(self)

    @property
    def has_facts(self) -> bool:
        return "facts" in self.__dict__

    def forget_facts(self) -> None:
        """Have facts inferred anew when they are next needed, from the declarations of then."""
        self.__dict__.pop("facts", None)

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
