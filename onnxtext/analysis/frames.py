"""What the walk records: the facts of one scope, in one call of its function."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from enum import IntEnum

from onnxtext.graph.model import Node, Scope
from onnxtext.ops.inference import Outcome
from onnxtext.ops.types import UNKNOWN, Fact
from onnxtext.protos import AttributeProto


class Reach(IntEnum):
    """Whether a scope runs when the model does."""

    NEVER = 0
    MAYBE = 1
    ALWAYS = 2


class Facts(dict[str, Fact | None]):
    """By name. The empty name, and a function's input that its call leaves out, have None."""

    __slots__ = ("outer",)

    def __init__(self, outer: Facts | None) -> None:
        super().__init__({"": None})
        self.outer = outer

    def __missing__(self, name: str) -> Fact | None:
        return UNKNOWN if self.outer is None else self.outer[name]


class Frame:
    __slots__ = ("arguments", "bodies", "calls", "depth", "facts", "outcomes", "reach", "scope")

    def __init__(
        self, scope: Scope, outer: Frame | None = None, reach: Reach = Reach.ALWAYS
    ) -> None:
        self.scope = scope
        self.reach: Reach = min(reach, outer.reach) if outer else reach
        self.depth: int = outer.depth + 1 if outer else 0
        self.calls: tuple[Node, ...] = outer.calls if outer else ()
        """The calls that lead here, outermost first."""
        self.arguments: Mapping[str, AttributeProto] = outer.arguments if outer else {}
        self.facts: Facts = Facts(outer.facts if outer and scope.parent else None)
        self.outcomes: dict[Node, Outcome] = {}
        """In an order of evaluation, until the model is edited."""
        self.bodies: dict[Node, list[Frame]] = {}
        """The subgraphs of a node, or the function that it calls."""

    def results(self) -> list[Fact]:
        return [self.facts[name] or UNKNOWN for name in self.scope.output_slots()]

    def walk(self, skipped: Container[Node] = ()) -> Iterator[Frame]:
        """This frame and all within it."""
        pending = [self]
        while pending:
            yield (frame := pending.pop())
            for node, bodies in reversed(frame.bodies.items()):
                pending += () if node in skipped else reversed(bodies)
