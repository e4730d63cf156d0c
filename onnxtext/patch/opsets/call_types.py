"""The element types within functions, which declare none: those that their calls bring about."""

from __future__ import annotations

from collections import defaultdict

from onnxtext.graph.application import Inputs, Operator, Outcome
from onnxtext.graph.calls import Evaluator
from onnxtext.graph.members import Node, Value
from onnxtext.graph.types import UNKNOWN
from onnxtext.protos import NodeProto


class CallTypes(Evaluator):
    _elems: defaultdict[Value | None, set[int]] | None = None

    def elem_of(self, value: Value) -> int:
        """The type that a value is read in under all calls; 0 if they differ or do not tell."""
        if self._elems is None:
            self._elems = defaultdict(set)
            self._follow_calls()
        elems = self._elems[value]
        return min(elems) if len(elems) == 1 else 0

    def outcome(self, node: Node, proto: NodeProto, operator: Operator, inputs: Inputs) -> Outcome:
        assert self._elems is not None
        for name, fact in zip(node.inputs, inputs, strict=True):
            if fact:
                self._elems[node.scope.find(name)].add(fact.elem)
        return super().outcome(node, proto, operator, inputs)

    def _follow_calls(self) -> None:
        model = self._model
        for node in (node for scope in model.main.walk() for node in scope.nodes):
            if model.function_of(node):
                values = [(name, node.scope.find(name)) for name in node.inputs]
                inputs = tuple(
                    model.facts.fact_of(value) if value else UNKNOWN if name else None
                    for name, value in values
                )
                self.outcome(node, node.proto, self.operator_of(node, node.proto), inputs)
