"""Rules on a node's attributes: their names, their types, and the words that options allow."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from onnxtext.check.findings import Findings, Place, opset_notes, place_of, subject_of
from onnxtext.codec.datatypes import INT64
from onnxtext.diagnostics import Code, did_you_mean, joined, near_miss, nearest, quoted
from onnxtext.graph.builder import derived_name
from onnxtext.graph.hints import set_node_step
from onnxtext.graph.model import Node
from onnxtext.ops.schemas import (
    LIST_FIELDS,
    SINGLE_FIELDS,
    allows,
    history_of,
    is_from_runtime,
    schema_of,
)
from onnxtext.ops.table import entry_for
from onnxtext.protos import AttributeProto
from onnxtext.syntax.literals import spell_string

if TYPE_CHECKING:
    from onnx.defs import OpSchema

UNKNOWN_ATTRIBUTE = Code("unknown-attribute", "The operator has no such attribute at this opset.")
MISSING_ATTRIBUTE = Code("missing-attribute", "A node lacks an attribute that its operator needs.")
DUPLICATE_ATTRIBUTE = Code("duplicate-attribute", "A node gives one attribute twice.")
ATTRIBUTE_TYPE = Code("attribute-type", "An attribute's type, value and schema do not agree.")
BAD_OPTION = Code("bad-option", "A string attribute holds none of the words that it allows.")
IGNORED_ATTRIBUTE = Code("ignored-attribute", "An unknown attribute is tolerated.", "warning")
NO_VALUE = Code("attribute-without-value", "An attribute has a type, but no value.", "warning")

_FIELDS: dict[int, str] = {**SINGLE_FIELDS, **LIST_FIELDS}  # type: ignore[dict-item]
_TYPES = {field: number for number, field in _FIELDS.items()}
_MESSAGE_FIELDS = ("t", "g", "sparse_tensor", "tp")

_OPTIONS_OF_RULES_2 = frozenset(
    {
        "activation",
        "activations",
        "aggregate_function",
        "kernel_type",
        "nodes_modes",
        "norm",
        "update_rule",
    }
)


def check_value_given(
    findings: Findings, node: Node, index: int, attribute: AttributeProto
) -> None:
    """A writer of proto3 leaves out a zero. Anyone else has more likely forgotten the value."""
    field = _FIELDS[attribute.type]
    is_misplaced = any(each.name in _TYPES for each, _ in attribute.ListFields())
    if not (attribute.ref_attr_name or is_misplaced or findings.model.skeleton.proto3):
        findings.report(
            NO_VALUE,
            f"the attribute {quoted(attribute.name)} has no value, and reads as "
            f"{'empty' if field == 's' else 0}",
            place_of(node, "attribute", index, "name"),
            subject_of(node.subject, attribute.name),
            hint=f"give the value in the field {field}",
        )


def check_option(findings: Findings, node: Node, index: int, attribute: AttributeProto) -> None:
    """The words that a string attribute allows, which onnx.checker never looks at."""
    name, schema = attribute.name, schema_of(node)
    words = entry_for(schema).options.get(name, "").split()
    specified = schema.attributes.get(name) if schema and words else None
    if specified is None or attribute.ref_attr_name:
        return
    is_list = attribute.type == AttributeProto.STRINGS
    given = [
        word.decode(errors="replace") for word in (attribute.strings if is_list else [attribute.s])
    ]
    allowed = {*words, *re.findall(r"['\"`](\w+)['\"`]", specified.description)}
    # Runtimes take an activation in any case, and an empty auto_pad or nearest_mode.
    spell = str.lower if name == "activations" else str
    allowed = {*map(spell, allowed), *([""] if name in ("auto_pad", "nearest_mode") else [])}
    wrong = [word for word in given if spell(word) not in allowed]
    if not wrong:
        return
    # A word that is like none of ours may come from a newer onnxruntime.
    is_newer = is_from_runtime(schema) and not near_miss(wrong[0], words)
    meant = {word: nearest(word, words) for word in set(wrong)}
    hint = f"it takes {joined([*map(quoted, words)], 'or')}"
    if all(meant.values()):
        mended = ", ".join(spell_string(meant.get(word) or word) for word in given)
        change = f"attrs {{ {name}: {f'[{mended}]' if is_list else mended} }}"
        hint = f"did you mean {quoted(meant[wrong[0]] or '')}? {set_node_step(node, change)}"
    field = ("strings", given.index(wrong[0])) if is_list else ("s",)
    findings.report(
        BAD_OPTION,
        f"the attribute {quoted(name)} of {node.op_type} can't be {quoted(wrong[0])}",
        place_of(node, "attribute", index, *field),
        subject_of(node.subject, f"{name}={wrong[0]}"),
        hint=hint,
        fix=(first := meant[wrong[0]]) and spell_string(first),
        rules=2 if name in _OPTIONS_OF_RULES_2 or is_from_runtime(schema) else 1,
        as_warning=is_newer,
    )
    findings.masked.update([] if name in _OPTIONS_OF_RULES_2 else [node])


def check_tolerated_attributes(findings: Findings, node: Node) -> None:
    """One schema lets any attribute pass, so that a misspelt one silently has no effect."""
    schema = schema_of(node) if node not in findings.masked else None
    for index, attribute in enumerate(node.proto.attribute):
        if schema and attribute.name not in schema.attributes and not is_from_runtime(schema):
            findings.report(
                IGNORED_ATTRIBUTE,
                f"{node.op_type} has no attribute {quoted(attribute.name)}, and ignores it",
                place_of(node, "attribute", index, "name"),
                subject_of(node.subject, attribute.name),
                hint=did_you_mean(attribute.name, schema.attributes),
            )


def explain_attributes(findings: Findings, node: Node, schema: OpSchema | None) -> None:
    """Report what is wrong with the attributes of a node that onnx.checker refuses or skips."""
    specified: dict[str, Any] = schema.attributes if schema else {}
    attributes = node.proto.attribute[:]
    lacking = set(specified) - {attribute.name for attribute in attributes}
    seen: dict[str, Place] = {}
    for index, attribute in enumerate(attributes):
        name, place = attribute.name, place_of(node, "attribute", index)
        subject = subject_of(node.subject, name)
        if not name:
            findings.report(UNKNOWN_ATTRIBUTE, "an attribute has no name", place, subject)
            lacking.clear()
        elif seen.setdefault(name, place) is not place:
            message = f"the attribute {quoted(name)} is given twice"
            related = [seen[name].at("name").note("first given here")]
            findings.report(
                DUPLICATE_ATTRIBUTE, message, place.at("name"), subject, related=related
            )
        elif schema and name not in specified and name[:2] != "__":
            meant = (near_miss if is_from_runtime(schema) else nearest)(name, sorted(lacking))
            lacking.discard(meant or "")
            if meant or not is_from_runtime(schema):
                _report_unknown(findings, place.at("name"), node, name, schema, meant)
            else:
                message = f"{node.op_type} has no attribute {quoted(name)} that onnxtext knows"
                newer = "if it comes from a newer onnxruntime, the node only goes unchecked"
                hint = did_you_mean(name, sorted(lacking)) or newer
                findings.report(IGNORED_ATTRIBUTE, message, place.at("name"), subject, hint=hint)
        else:
            wanted = int(specified[name].type) if name in specified else 0
            if fault := _type_fault(attribute, wanted, needs_type=findings.ir_version > 1):
                message, field, hint = fault
                message = f"the attribute {quoted(name)} {message}"
                findings.report(ATTRIBUTE_TYPE, message, place.at(field), subject, hint=hint)
    for name in sorted(name for name in lacking if specified[name].required):
        kind = _type_name(int(specified[name].type))
        findings.report(
            MISSING_ATTRIBUTE,
            f"{node.op_type} requires the attribute {quoted(name)}, of type {kind}",
            place_of(node, "op_type"),
            subject_of(node.subject, name),
            hint=f"add it: {set_node_step(node, f'attrs {{ {name}: ... }}')}",
        )


def _report_unknown(
    findings: Findings, place: Place, node: Node, name: str, schema: OpSchema, meant: str | None
) -> None:
    history = history_of(schema)
    having = [each.since_version for each in history if name in each.attributes]
    inputs = [formal.name for formal in schema.inputs]
    opset = node.scope.opset(node.domain) or 0
    message = f"{node.op_type} has no attribute {quoted(name)}"
    if having:
        message, meant = f"{message} at opset {opset}", None
    if name in inputs:
        hint = f"{name} is an input here, number {inputs.index(name) + 1}: give it as a constant"
        hint += _as_input_steps(node, name, schema.inputs[inputs.index(name)], schema)
    elif having and having[0] > opset:
        hint = f"it exists from opset {having[0]} on: set_opset {{ to: {having[0]} }}"
    elif having:
        hint = f"later opsets dropped it: {set_node_step(node, f'unset: {spell_string(name)}')}"
    elif meant:
        hint = f"did you mean {quoted(meant)}?"
    else:
        hint = f"it has {joined(sorted(schema.attributes)) or 'no attributes'}"
    subject, fix = subject_of(node.subject, name), meant and spell_string(meant)
    notes = opset_notes(node) if having else []
    findings.report(UNKNOWN_ATTRIBUTE, message, place, subject, related=notes, hint=hint, fix=fix)


def _as_input_steps(
    node: Node, name: str, formal: OpSchema.FormalParameter, schema: OpSchema
) -> str:
    """The steps that turn a list of integers from an attribute into an input."""
    attribute = node.attribute(name)
    if (
        attribute is None
        or not attribute.ints
        or not allows(schema, formal, INT64)
        or node.scope.role
    ):
        return ""
    constant = spell_string(node.scope.model.fresh_name(derived_name(node.subject, name)))
    change = f"inputs {{ {name}: {constant} }} unset: {spell_string(name)}"
    tensor = f"initializer {{ name: {constant} values: {attribute.ints[:]} }}"
    return f": insert {{ {tensor} }} {set_node_step(node, change)}"


def _type_fault(
    attribute: AttributeProto, wanted: int, *, needs_type: bool
) -> tuple[str, str, str] | None:
    """What is wrong with an attribute's type, the field to point at, and a hint."""
    given = [field.name for field, _ in attribute.ListFields() if field.name in _TYPES]
    stated, held = attribute.type, _TYPES[given[0]] if given else 0
    right = wanted or held
    hint = f"write {_FIELDS[right]}: ... and type: {_type_name(right)}" if right else ""
    if len(given) > 1:
        return f"has values in {joined(given)}, and may have only one of them", given[1], hint
    if not attribute.HasField("type") and (needs_type or wanted):
        return "has no type", "name", f"add type: {_type_name(right)}" if right == held else hint
    if held and held != stated and attribute.HasField("type"):
        message = f"has type {_type_name(stated)}, but its value is in the field {given[0]}"
        return message, "type" if wanted == held else given[0], hint
    if wanted and stated != wanted:
        return f"must be {_type_name(wanted)}, not {_type_name(stated)}", "type", hint
    if wanted and not given and _FIELDS[wanted] in _MESSAGE_FIELDS and not attribute.ref_attr_name:
        return "has no value", "name", f"add the block {_FIELDS[wanted]} {{ ... }}"
    return None


def _type_name(number: int) -> str:
    return str(AttributeProto.AttributeType.Name(number))
