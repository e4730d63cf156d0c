"""Rules on the model as a whole: its versions, imports, metadata and strings."""

from __future__ import annotations

from google.protobuf.message import Message

from onnxtext import native
from onnxtext.check.findings import Findings, Place, subject_of
from onnxtext.diagnostics import Code, quoted
from onnxtext.graph.model import Scope, plain_domain
from onnxtext.graph.versions import IMPORTS_IR
from onnxtext.protos import IR_VERSION

BAD_IR_VERSION = Code("ir-version", "The IR version is missing, unknown or too low for imports.")
BAD_OPSET = Code("bad-opset", "An import names an opset that the installed onnx does not know.")
DUPLICATE_IMPORT = Code("duplicate-import", "A domain is imported twice.", "warning")
DUPLICATE_KEY = Code("duplicate-key", "Two entries of the model's metadata have the same key.")
EMPTY_GRAPH = Code("empty-graph", "The model has no graph, or one without nodes and outputs.")
NOT_UTF8 = Code("not-utf8", "A name or another string is not valid UTF-8.")


def check_header(findings: Findings) -> None:
    model = findings.model
    proto, version = model.proto, model.proto.ir_version
    place = Place(model.main, proto, ("ir_version",))
    hint = "set it, as with set_model { ir_version: 8 }"
    if not version:
        findings.report(BAD_IR_VERSION, "the model has no ir_version", place, "missing", hint=hint)
    elif version != findings.ir_version:
        message = f"the IR version is {version}, and the installed onnx knows 1 to {IR_VERSION}"
        hint = f"upgrade onnx, or {hint}" if version > 0 else hint
        findings.report(BAD_IR_VERSION, message, place, str(version), hint=hint)
    elif version < IMPORTS_IR and proto.opset_import:
        message = f"IR version {version} has no opset_import; that came with {IMPORTS_IR}"
        findings.report(BAD_IR_VERSION, message, place, str(version), hint=hint)
    first_of: dict[str, Place] = {}
    for entry in proto.metadata_props:
        place = Place(model.main, entry, ("key",))
        if first_of.setdefault(entry.key, place) is not place:
            message = f"the metadata key {quoted(entry.key)} is given twice"
            related = [first_of[entry.key].note("first given here")] if place.span else []
            findings.report(DUPLICATE_KEY, message, place, entry.key, related=related)
    if not proto.graph.node and not proto.graph.output:
        fault = "the graph has no nodes and no outputs"
        message = fault if proto.HasField("graph") else "the model has no graph"
        findings.report(EMPTY_GRAPH, message, Place(model.main, proto, ("graph",)), "")


def check_imports(findings: Findings, root: Scope) -> None:
    ranges, seen = native.opset_ranges(), set()
    for entry in root.opset_imports:
        domain = plain_domain(entry.domain)
        label = f"the domain {quoted(domain)}" if domain else "the default domain"
        place, version = Place(root, entry, ("version",)), entry.version
        least, most = ranges.get(domain, (0, (1 << 31) - 1))
        if not least <= version <= most:
            message = f"{label} has opsets {least} to {most}, not {version}"
            if not entry.HasField("version"):
                message = f"the import of {label} has no version"
            hint = (
                "a newer opset needs a newer onnx, and a runtime that has it"
                if version > most
                else ""
            )
            subject = subject_of(root.role, f"{domain}={version}")
            findings.report(BAD_OPSET, message, place, subject, hint=hint)
        if domain in seen:
            message, hint = f"{label} is imported twice", "the last import counts: drop the other"
            findings.report(DUPLICATE_IMPORT, message, place, domain, hint=hint)
        seen.add(domain)


def check_strings(findings: Findings) -> None:
    """Protobuf hands over a string field as bytes when it is not UTF-8."""
    model = findings.model
    pending: list[tuple[Message, Place]] = [(model.proto, Place(model.main, model.proto))]
    while pending:
        message, place = pending.pop()
        if model.provenance.of(message):
            place = Place(model.main, message)
        inner = []
        for field, content in message.ListFields():
            if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE):
                continue
            items = [content] if isinstance(content, str | bytes | Message) else content
            for index, item in enumerate(items):
                if isinstance(item, Message):
                    inner.append((item, place.at(field.name, index)))
                elif isinstance(item, bytes) and findings.is_first(NOT_UTF8, subject_of(item[:80])):
                    text = f"the {field.name} {quoted(item)} is not valid UTF-8"
                    findings.report(NOT_UTF8, text, place.at(field.name, index), item[:80])
        pending += reversed(inner)
