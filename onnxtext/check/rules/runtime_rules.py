"""Rules on onnxruntime's own operators, which onnx.checker passes unseen or refuses outright."""

from __future__ import annotations

from onnxtext.check.findings import Findings, place_of, subject_of
from onnxtext.check.rules.attribute_rules import explain_attributes
from onnxtext.check.rules.file_rules import check_context
from onnxtext.check.rules.operator_rules import check_slots
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Code, Related
from onnxtext.graph.model import Model, Node
from onnxtext.ops.schemas import histories, is_from_runtime, schema_of
from onnxtext.protos import ModelProto

RUNTIME_ONLY = Code(
    "runtime-operator", "An operator in ONNX's own domain is one of onnxruntime's.", "warning"
)

_OWN_DOMAIN = "onnxruntime"


def with_own_domain(model: Model, wire: bytes) -> bytes | None:
    """A copy for onnx.checker, if onnxruntime's operators must be moved out of ONNX's domain."""
    is_added = [not it.proto.domain and is_from_runtime(schema_of(it)) for it in model.nodes()]
    if not any(is_added):
        return None
    copy = Model(Skeleton(ModelProto.FromString(wire)))
    for node, is_moved in zip(list(copy.nodes()), is_added, strict=True):
        if is_moved:
            node.proto.domain = _OWN_DOMAIN
    for imports in (copy.proto.opset_import, *(it.opset_import for it in copy.proto.functions)):
        imports.add(domain=_OWN_DOMAIN, version=1)
    return bytes(copy.proto.SerializeToString())


def check_runtime_operators(findings: Findings, nodes: list[Node]) -> None:
    in_onnx_domain: dict[str, list[Node]] = {}
    sound = set()
    with findings.under_later_rules():
        for node in nodes:
            if not node.domain:
                in_onnx_domain.setdefault(node.op_type, []).append(node)
            check_context(findings, node)
            form = (node.form, *map(bool, node.inputs), *map(bool, node.outputs))
            if form in sound or not (schema := schema_of(node)):
                continue
            reported = len(findings.diagnostics)
            check_slots(findings, node, schema, "input")
            check_slots(findings, node, schema, "output")
            explain_attributes(findings, node, schema)
            if len(findings.diagnostics) > reported:
                findings.masked.add(node)
            else:
                sound.add(form)
    for op_type, (first, *others) in in_onnx_domain.items():
        since = min((it.since_version for it in histories()[""].get(op_type, ())), default=0)
        runtime = "onnxruntime with TensorRT" if op_type.endswith("_TRT") else "onnxruntime"
        findings.report(
            RUNTIME_ONLY,
            f"ONNX has no {op_type} at this opset, so only {runtime} runs it",
            place_of(first, "op_type"),
            subject_of(op_type),
            related=[Related(f"{len(others) + 1:,} nodes have this operator")] if others else [],
            hint=f"ONNX has it from opset {since} on: set_opset {{ to: {since} }}" if since else "",
        )
