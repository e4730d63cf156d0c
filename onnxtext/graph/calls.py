"""The outputs of any node without subgraphs, which for a call means walking the function's body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from onnxtext.graph import control_flow
from onnxtext.graph.application import Application, Inputs, Operator, Outcome
from onnxtext.graph.constants import constant_in, stored_constant, tensor_fact
from onnxtext.graph.declared_types import declared_type
from onnxtext.graph.inference import infer
from onnxtext.graph.members import Node, Value
from onnxtext.graph.scope import Scope, graphs_in
from onnxtext.graph.topological_order import dependency_order
from onnxtext.graph.types import UNKNOWN, Fact, merge
from onnxtext.protos import AttributeProto, FunctionProto, NodeProto

if TYPE_CHECKING:
    from onnxtext.graph.model import Model

_MAX_DEPTH = 100
_MAX_NODES_PER_CALL = 200_000

Arguments = Mapping[str, AttributeProto]


class Evaluator:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._opsets: dict[tuple[Scope, str], int | None] = {}
        self._calls: dict[tuple[Scope, Operator, Inputs], Outcome] = {}
        self._active: list[Scope] = []
        self._budget = 0

    def forget_opsets(self) -> None:
        self._opsets.clear()

    def forget_calls(self) -> None:
        self._calls.clear()

    def operator_of(self, node: Node, proto: NodeProto) -> Operator:
        domain = proto.domain
        if domain == "ai.onnx":
            domain = ""
        key = (node.scope, domain)
        if key not in self._opsets:
            self._opsets[key] = node.scope.opset(domain)
        attributes = proto.attribute[:]
        if node.subgraphs:
            attributes = [item for item in attributes if not graphs_in(item)]
        elif node.op_type == "Constant" and not domain:
            attributes = []
        serialized = tuple([item.SerializeToString() for item in attributes])
        return Operator(node.op_type, domain, self._opsets[key], serialized)

    def outcome(self, node: Node, proto: NodeProto, operator: Operator, inputs: Inputs) -> Outcome:
        """`proto` is the node's message, or in a call a copy with the caller's attributes."""
        if operator.op_type == "Constant" and not operator.domain:
            return Outcome((tensor_fact(constant_in(proto), self._model.skeleton),))
        function = self._model.function_of(node)
        if function is None:
            return infer(operator, inputs, tuple(map(bool, node.outputs)))
        key = (function, operator, inputs)
        if key not in self._calls:
            self._calls[key] = self._call(function, proto, inputs)
        return self._calls[key]

    def _call(self, function: Scope, call: NodeProto, inputs: Inputs) -> Outcome:
        if not self._active:
            # Nested calls can multiply the work beyond any bound.
            self._budget = _MAX_NODES_PER_CALL
        if function in self._active:
            return Outcome()
        proto = function.proto
        assert isinstance(proto, FunctionProto)
        arguments = {item.name: item for item in (*proto.attribute_proto, *call.attribute)}
        known: dict[str, Fact | None] = dict.fromkeys(proto.input)
        known.update(zip(proto.input, inputs, strict=False))
        return self._walk(function, ChainMap(known), arguments)

    def _walk(
        self, scope: Scope, known: ChainMap[str, Fact | None], arguments: Arguments
    ) -> Outcome:
        self._budget -= len(scope.nodes)
        if self._budget < 0 or len(self._active) >= _MAX_DEPTH:
            return Outcome()
        self._active.append(scope)
        try:
            for node in dependency_order(scope):
                inputs = tuple(known.get(name, UNKNOWN) if name else None for name in node.inputs)
                proto = with_arguments(node.proto, arguments)
                operator = self.operator_of(node, proto)
                if node.subgraphs:
                    outcome = self._enter(node, Application(operator, inputs), known, arguments)
                else:
                    outcome = self.outcome(node, proto, operator, inputs)
                if outcome.failure:
                    return Outcome(failure=f"{node.label}: {outcome.failure}")
                known.update(dict.fromkeys(node.outputs, UNKNOWN))
                known.update(zip(node.outputs, outcome.outputs, strict=False))
        finally:
            self._active.pop()
        return Outcome(tuple(known.get(name) or UNKNOWN for name in output_slots(scope)))

    def _enter(
        self,
        node: Node,
        application: Application,
        known: ChainMap[str, Fact | None],
        arguments: Arguments,
    ) -> Outcome:
        if node.domain:
            return Outcome()
        bodies = {}
        for body in node.subgraphs:
            inner = known.new_child()
            for name in body.initializers:
                inner[name] = tensor_fact(stored_constant(Value(body, name)), self._model.skeleton)
            given = dict(zip(body.input_names, control_flow.body_inputs(application), strict=False))
            for name in body.input_names:
                lasting = control_flow.lasting_type(application, given.get(name))
                inner[name] = Fact(merge(lasting, declared_type(body.declared.get(name, ()))))
            outputs = self._walk(body, inner, arguments).outputs
            bodies[body.role] = outputs or (UNKNOWN,) * len(body.proto.output)
        return control_flow.outputs_of(application, bodies, len(node.outputs))


def output_slots(scope: Scope) -> Iterable[str]:
    """A scope's output names by position. Unlike `output_names`, it keeps repeated ones."""
    proto = scope.proto
    return proto.output if isinstance(proto, FunctionProto) else [o.name for o in proto.output]


def with_arguments(node: NodeProto, arguments: Arguments) -> NodeProto:
    if not any(item.ref_attr_name for item in node.attribute):
        return node
    resolved = NodeProto()
    resolved.CopyFrom(node)
    del resolved.attribute[:]
    for item in node.attribute:
        given = arguments.get(item.ref_attr_name) if item.ref_attr_name else item
        if given is not None and isinstance(item.name, str):
            resolved.attribute.append(given)
            resolved.attribute[-1].name = item.name
    return resolved
