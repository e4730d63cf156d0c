"""Telling whether an edit has changed what one unknown operator hands to the next.

Facts can't tell: an undeclared result of such a node is as unknown after a Transpose as before.
So each value behind one gets a number, which stands for the way in which it is computed from there.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from onnxtext.analysis.walk import rename_keys
from onnxtext.graph.model import Node, Value
from onnxtext.ops.entries import same_shape
from onnxtext.ops.table import entry_for
from onnxtext.ops.view import Operator

_Numbers = tuple[int | None, ...]


class Origins:
    def __init__(self) -> None:
        self.changed: set[Value] = set()
        """The values that got another number since `settle`."""
        self._numbers: dict[Hashable, int] = {}
        self._of: dict[Value, int | None] = {}
        self._fed: dict[Node, _Numbers] = {}
        self._fed_now: dict[Node, _Numbers] = {}

    def note(self, node: Node, operator: Operator, *, is_unknown: bool) -> None:
        found = map(node.scope.find, node.inputs)
        inputs = tuple(self._of.get(value) if value else None for value in found)
        if is_unknown:
            self._fed_now[node] = inputs
        for slot, name in enumerate(node.outputs):
            if is_unknown:
                number = self._number((node, slot))
            elif not any(inputs):
                number = None
            elif slot == 0 and entry_for(operator.schema).shape is same_shape:
                number = inputs[0]
            else:
                number = self._number((operator.form, slot, inputs))
            value = Value(node.scope, name)
            if self._of.get(value) != number:
                self._of[value] = number
                self.changed.add(value)

    def changed_slots(self, node: Node) -> list[int]:
        """The inputs of an unknown operator that came from another one, and now come otherwise."""
        pairs = zip(self._fed.get(node, ()), self._fed_now.get(node, ()), strict=False)
        return [slot for slot, (old, new) in enumerate(pairs) if old and old != new]

    def settle(self) -> None:
        self._fed |= self._fed_now
        self._fed_now.clear()
        self.changed.clear()

    def rename(self, moves: Mapping[Value, str]) -> None:
        rename_keys(self._of, moves)

    def _number(self, key: Hashable) -> int | None:
        return self._numbers.setdefault(key, len(self._numbers) + 1)
