"""The analysis as the rules need it: without the parts whose faults are reported already."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import reduce

from onnxtext.analysis.frames import Frame
from onnxtext.analysis.walk import Analysis
from onnxtext.check.findings import Findings
from onnxtext.graph.constants import stored_initializer
from onnxtext.graph.model import Node, Value
from onnxtext.ops.families.reshape import CountMisfit
from onnxtext.ops.inference import Outcome, infer, infer_as_onnx
from onnxtext.ops.schemas import allows
from onnxtext.ops.table import entry_for
from onnxtext.ops.types import (
    UNKNOWN,
    Fact,
    ValueType,
    contradicts,
    merge,
    parse_type,
    tensor_fact,
    union,
    without_shape,
)
from onnxtext.ops.view import Inputs, Misfit, Operator
from onnxtext.protos import ValueInfoProto


class MaskedWalk(Analysis):
    """What is proven, if nothing is known of the `masked` nodes and the discredited values."""

    reviews_all = True

    def __init__(self, findings: Findings, masked: Container[Node]) -> None:
        self.masked = masked
        self._findings = findings
        super().__init__(findings.model)

    def _source(self, frame: Frame, name: str) -> Fact:
        is_faulty = Value(frame.scope, name) in self._findings.undeclared
        return UNKNOWN if is_faulty else super()._source(frame, name)

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        if node in self.masked:
            outcome = Outcome(outcome.operator, outcome.inputs)
        return super()._outputs(frame, node, outcome)


class OnnxView(MaskedWalk):
    """The types as onnx's inference sees them, to find the nodes at which it refuses a model.

    onnx believes declarations, takes a stored -1 for a size, and knows no data but constants'. By
    itself it names nodes only by their optional names, stops at the first wrong type, and discards
    all errors behind an operator without a schema.
    """

    decides_branches = False

    def __init__(self, findings: Findings, masked: Container[Node]) -> None:
        self.conflicts: dict[Value, ValueType] = {}
        """The inferred type of each value that is declared otherwise."""
        super().__init__(findings, masked)

    def _declared(self, declarations: Iterable[ValueInfoProto]) -> ValueType | None:
        return reduce(merge, map(as_checked, declarations), None)

    def _source(self, frame: Frame, name: str) -> Fact:
        fact, value = super()._source(frame, name), Value(frame.scope, name)
        if fact.type and value.initializer is not None:
            # onnx reads the data of an input's default too.
            stored = tensor_fact(stored_initializer(value), self.model.skeleton)
            return stored if stored.type == fact.type else fact
        return fact

    def _infer(self, operator: Operator, inputs: Inputs) -> Outcome:
        schema = operator.schema
        if entry_for(schema).keeps_order and len(inputs) == 2:
            # onnx does not count a Reshape's elements, but a declared shape is held to that too.
            counted = infer(operator, inputs)
            if isinstance(counted.failure, CountMisfit) and -1 not in (
                (inputs[1] or UNKNOWN).data or ()
            ):
                return counted
        if operator.op_type != "Constant" or schema is None:
            return infer_as_onnx(operator, inputs)
        outcome = super()._infer(operator, inputs)
        if all(not it.elem or allows(schema, schema.outputs[0], it.elem) for it in outcome.outputs):
            return outcome
        # Runtimes take such a constant, so what follows it must still be checked.
        return Outcome(operator, inputs, outcome.outputs, Misfit("its type is too new"))

    def _completed(self, frame: Frame, name: str, fact: Fact) -> Fact:
        declarations = frame.scope.declared.get(name)
        if not declarations or frame.calls:
            return fact
        if (value := Value(frame.scope, name)) in self._findings.undeclared:
            return fact
        claims = [as_checked(entry) for entry in declarations]
        declared = reduce(merge, claims)
        if fact.type and any(contradicts(claim, fact.type) for claim in claims):
            self.conflicts[value] = fact.type
            # Either may be the wrong one, so only a fault that shows both ways is another.
            is_alike = declared and not contradicts(without_shape(declared), fact.type)
            return Fact(union(declared, fact.type) if is_alike else None)
        return Fact(merge(fact.type, declared), fact.data, fact.stored)


def as_checked(entry: ValueInfoProto) -> ValueType | None:
    return parse_type(entry.type.SerializeToString(), True)
