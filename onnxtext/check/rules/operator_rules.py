"""Rules on one node: its operator exists at the opset, and gets what its schema asks for."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from onnxtext import native
from onnxtext.check.findings import (
    Findings,
    Place,
    opset_notes,
    place_of,
    subject_of,
    usable_opsets,
)
from onnxtext.check.rules.attribute_rules import explain_attributes
from onnxtext.check.rules.operator_names import likely_operator
from onnxtext.diagnostics import Code, Related, counted, joined, nearest, quoted
from onnxtext.graph.hints import set_node_step
from onnxtext.graph.model import Node, Scope
from onnxtext.ops.schemas import (
    EXPERIMENTAL,
    RUNTIME_DOMAINS,
    histories,
    history_of,
    is_from_runtime,
    runtime_names,
    schema_of,
)
from onnxtext.protos import GraphProto, NodeProto, SparseTensorProto, TensorProto
from onnxtext.syntax.literals import spell_string

if TYPE_CHECKING:
    from onnx.defs import OpSchema

UNKNOWN_OPERATOR = Code("unknown-operator", "A domain of ONNX has no operator of this name.")
OPERATOR_TOO_NEW = Code("operator-too-new", "The operator exists only from a later opset on.")
DEPRECATED_OPERATOR = Code("deprecated-operator", "The operator is withdrawn at the model's opset.")
MISSING_OPSET = Code("missing-opset", "A node's domain is not imported.")
DOMAIN_SPELLING = Code("domain-spelling", 'A node spells the default domain "ai.onnx".')
INPUT_COUNT = Code("input-count", "A node has too many inputs, or lacks a required one.")
OUTPUT_COUNT = Code("output-count", "A node has too many outputs, or lacks a required one.")

_SUCCESSORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_EMPTY = TensorProto(data_type=TensorProto.FLOAT, dims=[0])
_STAND_INS: dict[str, Message] = {
    "GraphProto": GraphProto(name="empty"),
    "TensorProto": _EMPTY,
    "SparseTensorProto": SparseTensorProto(values=_EMPTY, dims=[1]),
}
_UNBOUNDED = (1 << 31) - 1


def check_operators(findings: Findings, scopes: list[Scope]) -> None:
    """Ask onnx.checker about each node, and explain those that it refuses."""
    unimported: dict[tuple[Scope, str], list[Node]] = {}
    misspelt: list[Node] = []
    standard = native.opset_ranges()
    for scope in scopes:
        opsets, sound = usable_opsets(scope), set()
        for node in scope.nodes:
            version = opsets.get(node.domain)
            if version is None or (version == 0 and node.domain in standard):
                # An import with a bad version is reported once, where it stands.
                findings.masked.add(node)
                if scope.opset(node.domain) is None:
                    unimported.setdefault((scope.root, node.domain), []).append(node)
                continue
            if node.proto.domain == "ai.onnx":
                misspelt.append(node)
            form = _form_of(node)
            if form in sound or is_from_runtime(schema_of(node)):
                continue
            if reason := findings.objection(scope, "node", _on_its_own(node)):
                _explain(findings, node, reason)
            else:
                sound.add(form)
    for (root, domain), nodes in unimported.items():
        _report_unimported(findings, root, domain, nodes)
    if misspelt:
        findings.report(
            DOMAIN_SPELLING,
            'onnx.checker takes the domain "ai.onnx" in an import, but not on a node',
            place_of(misspelt[0], "domain"),
            "",
            hint="leave the field out: "
            'set_node { match { domain: "ai.onnx" } count: ALL domain: "" }',
            fix='""',
        )


def _form_of(node: Node) -> Hashable:
    """All that the checker's verdict on one node depends on. Most nodes share it with others."""
    if node.subgraphs or "" in node.inputs or "" in node.outputs:
        return node
    return node.form, len(node.inputs)


def _on_its_own(node: Node) -> NodeProto:
    """The node without what other rules judge: subgraphs, tensors and its domain's spelling."""
    if not node.proto.attribute and node.proto.domain != "ai.onnx":
        return node.proto
    copy = NodeProto()
    copy.CopyFrom(node.proto)
    if not node.domain:
        copy.ClearField("domain")
    for attribute in copy.attribute:
        for field, value in attribute.ListFields():
            stand_in = field.message_type and _STAND_INS.get(field.message_type.name)
            if stand_in:
                for part in [value] if isinstance(value, Message) else value:
                    part.CopyFrom(stand_in)
    return copy


def _explain(findings: Findings, node: Node, reason: str) -> None:
    reported = len(findings.diagnostics)
    schema = schema_of(node)
    is_unknown = schema is None and should_have_schema(node)
    if not node.op_type:
        findings.report(UNKNOWN_OPERATOR, "the node has no op_type", place_of(node), node.subject)
    elif schema is None:
        if is_unknown:
            report_unknown_operator(findings, node)
    elif schema.deprecated:
        _report_deprecated(findings, node, schema)
    else:
        check_slots(findings, node, schema, "input")
        check_slots(findings, node, schema, "output")
    explain_attributes(findings, node, None if schema and schema.deprecated else schema)
    if len(findings.diagnostics) == reported and not is_unknown:
        findings.report_refusal(reason, place_of(node), node.subject)
    findings.masked.add(node)


def should_have_schema(node: Node) -> bool:
    return node.domain in native.opset_ranges() and node.op_type not in EXPERIMENTAL


def report_unknown_operator(findings: Findings, node: Node) -> None:
    op_type, domain, opset = node.op_type, node.domain, node.scope.opset(node.domain)
    place, subject = place_of(node, "op_type"), subject_of(node.subject, op_type)
    findings.masked.add(node)
    if history := histories().get(domain, {}).get(op_type):
        _report_too_new(findings, node, history[0].since_version)
        return
    homes = [home for home, names in histories().items() if op_type in names]
    homes += [it for it in RUNTIME_DOMAINS if it != domain and op_type in runtime_names(it)]
    homes += [home for home, name, _ in findings.model.functions if name == op_type]
    meant = None if homes else likely_operator(op_type, domain)
    if homes:
        step = set_node_step(node, f"domain: {spell_string(homes[0])}")
        hint = f"it belongs to the domain {quoted(homes[0])}: {step}"
    elif meant:
        since = min(
            (it.since_version for it in histories().get(domain, {}).get(meant, ())), default=0
        )
        later = f" (from opset {since} on)" if since > (opset or 0) else ""
        hint = (
            f"did you mean {meant}{later}? {set_node_step(node, f'op_type: {spell_string(meant)}')}"
        )
    else:
        hint = "an operator of a runtime or plug-in needs its own domain, and an import of that"
    message = f"{f'the domain {quoted(domain)}' if domain else 'ONNX'} has no operator"
    fix = meant and spell_string(meant)
    findings.report(
        UNKNOWN_OPERATOR, f"{message} {quoted(op_type)}", place, subject, hint=hint, fix=fix
    )


def _report_too_new(findings: Findings, node: Node, since: int) -> None:
    """The fault is the opset's, so all nodes of one operator share a report."""
    op_type, root = node.op_type, node.scope.root
    subject = subject_of(root.role, op_type)
    if findings.is_first(OPERATOR_TOO_NEW, subject):
        count = sum(each.op_type == op_type for scope in root.walk() for each in scope.nodes)
        others = [Related(f"{count:,} nodes have this operator")] if count > 1 else []
        opset = node.scope.opset(node.domain)
        findings.report(
            OPERATOR_TOO_NEW,
            f"{op_type} exists from opset {since} on, and the model has opset {opset}",
            place_of(node, "op_type"),
            subject,
            related=[*opset_notes(node), *others],
            hint=f"raise the opset: {_set_opset(node.domain, since)}",
        )


def _set_opset(domain: str, version: int) -> str:
    named = f"domain: {spell_string(domain)} " if domain else ""
    return f"set_opset {{ {named}to: {version} }}"


def _report_deprecated(findings: Findings, node: Node, schema: OpSchema) -> None:
    later = [each for each in histories()[node.domain][node.op_type] if not each.deprecated]
    hint = f"use {_SUCCESSORS[node.op_type]} instead" if node.op_type in _SUCCESSORS else ""
    if later and later[-1].since_version > schema.since_version:
        since = later[-1].since_version
        hint = f"it is back from opset {since} on: {_set_opset(node.domain, since)}"
    findings.report(
        DEPRECATED_OPERATOR,
        f"{node.op_type} is deprecated since opset {schema.since_version}",
        place_of(node, "op_type"),
        subject_of(node.subject, node.op_type),
        related=opset_notes(node),
        hint=hint,
    )


def _report_unimported(findings: Findings, root: Scope, domain: str, nodes: list[Node]) -> None:
    imported = usable_opsets(root)
    meant = nearest(domain, imported) if domain else None
    related = [Related(f"{len(nodes):,} nodes have this domain")] if len(nodes) > 1 else []
    if meant:
        hint = f"did you mean {quoted(meant)}?"
        entries = [entry for entry in root.opset_imports if entry.domain == meant]
        related += [Place(root, entry, ("domain",)).note("this is imported") for entry in entries]
    else:
        version = native.opset_ranges().get(domain, (1, 1))[1] if domain else 17
        step = _set_opset(domain, version)
        hint = f"import it, at the version that the nodes were written for: {step}"
    findings.report(
        MISSING_OPSET,
        f"the {f'domain {quoted(domain)}' if domain else 'default domain'} is not imported",
        place_of(nodes[0], "domain" if domain else "op_type"),
        subject_of(root.role, domain),
        related=related,
        hint=hint,
        fix=meant and spell_string(meant),
    )


def check_slots(findings: Findings, node: Node, schema: OpSchema, side: str) -> None:
    code, names, verb = (
        (INPUT_COUNT, node.inputs, "takes")
        if side == "input"
        else (OUTPUT_COUNT, node.outputs, "gives")
    )
    formals = getattr(schema, f"{side}s")
    least, most = getattr(schema, f"min_{side}"), getattr(schema, f"max_{side}")
    signature = f"at opset {node.scope.opset(node.domain)} the {side}s of {node.op_type} are: "
    hint = signature + joined([_spell_formal(formal) for formal in formals]) if formals else ""
    if not least <= len(names) <= most:
        wanted = counted(most, side)
        if most == _UNBOUNDED:
            wanted = f"at least {counted(least, side)}"
        elif least < most:
            wanted = f"{least} to {most} {side}s"
        message = f"{node.op_type} {verb} {wanted}, and the node has {len(names)}"
        place = place_of(node, side, min(most, max(len(names) - 1, 0)))
        versions = history_of(schema)
        limits = ((getattr(each, f"min_{side}"), getattr(each, f"max_{side}")) for each in versions)
        notes = opset_notes(node) if any(low <= len(names) <= high for low, high in limits) else []
        findings.report(code, message, place, node.subject, related=notes, hint=hint)
        return
    for slot, (name, formal) in enumerate(zip(names, formals, strict=False)):
        if not name and formal.option.name == "Single":
            message = f"{node.op_type} requires its {side} {formal.name}, which is left empty"
            subject = subject_of(node.subject, formal.name)
            findings.report(code, message, place_of(node, side, slot), subject, hint=hint)


def _spell_formal(formal: Any) -> str:
    remark = {"Optional": " (optional)", "Variadic": " (one or more)"}.get(formal.option.name, "")
    return f"{formal.name}{remark}"
