"""What a pattern asks for, and what comes of comparing it with a graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from onnxtext.diagnostics import Span
from onnxtext.graph.model import Node, Value
from onnxtext.protos import AttributeProto

if TYPE_CHECKING:
    from onnx.defs import OpSchema


class Demands(NamedTuple):
    """What a part asks of the nodes of one operator."""

    inputs: Mapping[int, str]
    attributes: Sequence[AttributeProto] = ()
    """One whose `ref_attr_name` is a placeholder takes any value."""
    input_count: int | None = None


@dataclass(eq=False)
class Part:
    """One node of a pattern. A name in it is a placeholder, or else means the value so called."""

    op_type: str | None
    reads: Sequence[str]
    writes: Sequence[str]
    demands: Callable[[OpSchema | None], Demands]
    """Raises an Error if the operator has no such inputs or attributes."""
    domain: str | None = None
    name: str | None = None
    span: Span | None = None


@dataclass
class Match:
    pattern: Pattern
    nodes: dict[Part, Node] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """The model's name for each of the pattern's."""
    attributes: dict[str, AttributeProto | None] = field(default_factory=dict)
    doomed: list[Node] = field(default_factory=list)
    """The nodes that the replacement takes the place of."""

    def extended(self, part: Part, node: Node) -> Match:
        nodes = {**self.nodes, part: node}
        return Match(self.pattern, nodes, dict(self.names), dict(self.attributes))

    @property
    def anchor(self) -> Node:
        return next(iter(self.nodes.values()))

    def value(self, name: str) -> Value | None:
        return self.anchor.scope.find(self.names[name])


class Miss(NamedTuple):
    node: Node
    reason: str
    """A phrase about the node, such as "its axis is 1"."""
    hint: str = ""
    part: Part | None = None
    """The part that the node does not fit. None if all parts fit."""


class Link(NamedTuple):
    """How the node for a part is reached from the nodes before it."""

    part: Part
    name: str
    is_writer: bool


@dataclass(eq=False)
class Pattern:
    parts: Sequence[Part]
    results: Collection[str]
    """The names that the replacement writes again. Other nodes may read these."""
    needs: Collection[str]
    """The names that the replacement reads."""
    constants: Mapping[str, Callable[[Value], str]] = field(default_factory=dict)
    """For some names, what tells how a value differs from the wanted constant."""
    condition: Callable[[Match], Miss | None] = lambda _: None

    def __post_init__(self) -> None:
        self.writers = {name: part for part in self.parts for name in part.writes if name}
        self.readers: dict[str, list[Part]] = {}
        for part in self.parts:
            for name in filter(None, part.reads):
                self.readers.setdefault(name, []).append(part)
        self.ends = [part for part in self.parts if not self.readers.keys() & part.writes]
        """The parts from which no other one reads."""
        self.kept = self._kept_parts()

    def route(self, start: Part) -> list[Link]:
        """The parts that are connected to one, so that each step has few candidates."""
        links: dict[Part, Link] = {}
        # A value has one writer; one within the pattern has few readers; an input may have many.
        queues: list[deque[Link]] = [deque([Link(start, "", True)]), deque(), deque()]
        seen = {""}
        while queue := next(filter(None, queues), None):
            link = queue.popleft()
            if links.setdefault(link.part, link) is link:
                for name in (*link.part.reads, *link.part.writes):
                    if name not in seen:
                        seen.add(name)
                        for cost, onward in self._links_by(name):
                            queues[cost].append(onward)
        return list(links.values())

    def _links_by(self, name: str) -> Iterator[tuple[int, Link]]:
        writer = self.writers.get(name)
        if writer:
            yield 0, Link(writer, name, True)
        for reader in self.readers.get(name, ()):
            yield 1 if writer else 2, Link(reader, name, False)

    def _kept_parts(self) -> set[Part]:
        """Those that the replacement still reads from. Constants may serve other readers too."""
        free = {part for part in self.parts if not any(n in self.results for n in part.writes)}
        kept, pending = {part for part in free if part.op_type == "Constant"}, list(self.needs)
        while pending:
            writer = self.writers.get(pending.pop())
            if writer and writer in free and writer not in kept:
                kept.add(writer)
                pending += writer.reads
        return kept


def is_placeholder(name: str) -> bool:
    return name[:1] == "@" and name[:2] != "@@"


def escaped(name: str) -> str:
    return "@" + name if name[:1] == "@" else name


def unescaped(name: str) -> str:
    return name[1:] if name[:2] == "@@" else name
