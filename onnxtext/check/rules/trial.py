"""onnx's shape inference on a copy of the model, from which the reported faults are taken out.

After an operator without a schema, onnx discards all errors of inference. It names nodes only by
their optional names, and stops at the first wrong type. The copy works around all three.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from onnxtext import native
from onnxtext.check.findings import Findings, usable_opsets
from onnxtext.codec import datatypes
from onnxtext.codec.tensors import all_tensors
from onnxtext.codec.weights.handles import THRESHOLD
from onnxtext.graph.constants import stored_constant, stored_initializer
from onnxtext.graph.members import Node, Value
from onnxtext.graph.scope import Scope, graphs_in
from onnxtext.graph.topological_order import dependency_order
from onnxtext.graph.types import ValueType, read_type, write_type
from onnxtext.protos import GraphProto, ModelProto, TensorProto, ValueInfoProto

_TAG = re.compile(r"\(op_type:(?:(?!\(op_type:).)*?, node name: <node (\d+)>\): ")
_BARE_TAG = re.compile(r" ?\(?<node \d+>\)?")
_NO_REASON = re.compile(r"(\[ShapeInferenceError\]|Inference error\(s\):|\s)*")
_LISTED = "[ShapeInferenceError] Inference error(s):"


class InferredTypes:
    """The types in a model that onnx's inference has returned, read on demand."""

    def __init__(self, wire: bytes, kept: Mapping[Scope, list[Node]] | None = None) -> None:
        self._wire = wire
        self._kept = kept
        self._graphs: dict[Scope, GraphProto] = {}
        self._tables: dict[Scope, dict[str, ValueInfoProto]] = {}

    def of(self, value: Value | None) -> ValueType | None:
        if value is None:
            return None
        scope, name = value
        if scope not in self._tables:
            graph = self._graph(scope)
            entries = (*graph.value_info, *graph.input, *graph.output)
            self._tables[scope] = {entry.name: entry for entry in entries}
        entry = self._tables[scope].get(name)
        declared = None if entry is None else read_type(entry.type)
        tensor = value.initializer
        if declared or tensor is None:
            return declared
        # The dims of a sparse tensor are not those of its values.
        return ValueType(tensor.data_type, tuple((stored_initializer(value) or tensor).dims))

    def _graph(self, scope: Scope) -> GraphProto:
        if not self._graphs:
            main = scope.model.main
            pending = [(main, ModelProto.FromString(self._wire).graph)]
            for outer, graph in pending:
                self._graphs[outer] = graph
                nodes = outer.nodes if self._kept is None else self._kept.get(outer, [])
                for node, copy in zip(nodes, graph.node if outer.children else (), strict=False):
                    if node.subgraphs:
                        bodies = (body for item in copy.attribute for body in graphs_in(item))
                        pending += zip(node.subgraphs, bodies, strict=False)
        return self._graphs.get(scope) or GraphProto()


class Verdict(NamedTuple):
    failures: dict[Node, str]
    """The innermost nodes at which inference failed, in their order."""
    unplaced: str
    """A refusal that names no node."""
    is_complete: bool
    """Whether inference went on to the last node."""
    types: InferredTypes


class Trial:
    """Leaves out the `masked` nodes and the declarations of the `undeclared` values.

    Unless `loaded` is None, those values get their data back, and so do all small tensors.
    """

    def __init__(
        self,
        findings: Findings,
        masked: Collection[Node],
        undeclared: Iterable[Value],
        loaded: Iterable[Value] | None,
    ) -> None:
        model = findings.model
        self._findings = findings
        self._masked = masked
        self._undeclared: dict[Scope, set[str]] = {}
        for scope, name in undeclared:
            self._undeclared.setdefault(scope, set()).add(name)
        self._tagged: list[Node] = []
        self._kept: dict[Scope, list[Node]] = {}
        copy = ModelProto(ir_version=findings.ir_version)
        for domain, version in usable_opsets(model.main).items():
            copy.opset_import.add(domain=domain, version=version)
        sound = (body for body in model.functions.values() if body not in findings.faulty_roots)
        copy.functions.extend(body.proto for body in sound)  # type: ignore[misc]
        copy.graph.CopyFrom(model.proto.graph)
        self._prepare(model.main, copy.graph)
        if loaded is not None:
            self._restore_data(copy, loaded)
        self._wire = copy.SerializeToString()

    def run(self) -> Verdict:
        try:
            inferred = native.infer_shapes(self._wire, strict=True)
        except native.Refusal as refusal:
            reason = str(refusal)
        else:
            return Verdict({}, "", True, InferredTypes(inferred, self._kept))
        _, *pieces = _TAG.split(reason)
        failures = {
            self._tagged[int(tag)]: _BARE_TAG.sub("", text)
            for tag, text in zip(pieces[::2], pieces[1::2], strict=True)
            if not _NO_REASON.fullmatch(text) and int(tag) < len(self._tagged)
        }
        is_complete = reason.startswith(_LISTED) and not any(node.scope.owner for node in failures)
        return Verdict(failures, "" if failures else reason, is_complete, self.types())

    def types(self) -> InferredTypes:
        """The types as far as inference gets when it steps over each failure."""
        inferred = self._wire
        with suppress(native.Refusal):
            inferred = native.infer_shapes(self._wire)
        return InferredTypes(inferred, self._kept)

    def _prepare(self, scope: Scope, graph: GraphProto) -> None:
        copies = dict(zip(scope.nodes, graph.node, strict=True))
        order = dependency_order(scope) if self._findings.is_unsorted else scope.nodes
        kept = self._kept[scope] = [node for node in order if node not in self._masked]
        for node in kept:
            copy = copies[node]
            copy.name = f"<node {len(self._tagged)}>"
            self._tagged.append(node)
            if copy.domain == "ai.onnx":
                copy.domain = ""
            if node.subgraphs:
                bodies = (body for attribute in copy.attribute for body in graphs_in(attribute))
                for subgraph, body in zip(node.subgraphs, bodies, strict=True):
                    self._prepare(subgraph, body)
        if kept != scope.nodes:
            places = {id(copies[node]): place for place, node in enumerate(kept)}
            graph.node.sort(key=lambda copy: places.get(id(copy), len(kept)))
            del graph.node[len(kept) :]
        if names := self._undeclared.get(scope):
            for entry in (*graph.input, *graph.output, *graph.value_info):
                if entry.name in names:
                    entry.ClearField("type")
            graph.initializer.sort(key=lambda tensor: tensor.name in names)
            del graph.initializer[sum(tensor.name not in names for tensor in graph.initializer) :]
        self._declare_constants(scope, graph)

    def _declare_constants(self, scope: Scope, graph: GraphProto) -> None:
        """Give a type to the sound constants that inference would not see.

        These are unlisted initializers below IR 4, and Constant nodes whose type is too new for the
        opset. Runtimes take both, so what follows them must still be checked.
        """
        findings = self._findings
        names = list(scope.initializers) if findings.ir_version < 4 else []
        for node in scope.nodes:
            if node.op_type == "Constant" and node in self._masked and node not in findings.masked:
                names += node.outputs
        for name in names:
            value = Value(scope, name)
            tensor = None if value in findings.undeclared else stored_constant(value)
            is_nameable = isinstance(name, str) and name not in scope.declared
            if is_nameable and isinstance(tensor, TensorProto):
                entry = graph.value_info.add(name=name)
                write_type(entry.type, ValueType(tensor.data_type, tuple(tensor.dims)))

    def _restore_data(self, copy: ModelProto, loaded: Iterable[Value]) -> None:
        skeleton = self._findings.model.skeleton
        stored = (stored_constant(value) or value.initializer for value in loaded)
        wanted = {skeleton.weight_of(each) for each in stored if isinstance(each, TensorProto)}
        for tensor in all_tensors(copy):
            weight = skeleton.weight_of(tensor)
            size = datatypes.raw_size(tensor.data_type, datatypes.element_count(tensor.dims))
            if weight is not None and ((size or 0) <= THRESHOLD or weight in wanted):
                tensor.CopyFrom(skeleton.inline(tensor) or tensor)
