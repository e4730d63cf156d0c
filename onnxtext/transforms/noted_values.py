"""A set of values that outlasts the steps of a patch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxtext.graph.model import Node, Scope, Value


class NotedValues:
    """Unlike a set of names it tells namesakes apart, and unlike one of values it survives
    `Model.reindex`."""

    def __init__(self, values: Iterable[Value] = ()) -> None:
        self.names: dict[str, set[Scope]] = {}
        self.update(values)

    def __contains__(self, value: Value | None) -> bool:
        return value is not None and value.name in self.names and bool(self._homes(value))

    def has_output_of(self, node: Node) -> bool:
        return any(Value(node.scope, name) in self for name in node.outputs)

    def update(self, values: Iterable[Value]) -> None:
        for scope, name in values:
            self.names.setdefault(name, set()).add(scope)

    def rename(self, moves: Mapping[Value, str]) -> None:
        moving = [value for value in moves if value in self] if self.names else []
        for value in moving:
            self.names[value.name] -= self._homes(value)
        self.update(Value(value.scope, moves[value]) for value in moving)

    def _homes(self, value: Value) -> set[Scope]:
        # The values of an inlined branch live on elsewhere, known only by their names.
        homes = self.names[value.name]
        return {it for it in homes if it.proto is value.scope.proto or not it.is_attached}
