"""Explaining why a node can't take its inputs, or does not give what is declared."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from onnxtext.check.findings import (
    Findings,
    Place,
    definition_of,
    joined,
    opset_notes,
    place_of,
    selector_of,
    subject_of,
    tidied,
)
from onnxtext.check.rules.operator_names import histories
from onnxtext.check.rules.trial import InferredTypes
from onnxtext.codec.datatypes import NAMES, type_name
from onnxtext.diagnostics import Code, Related, quoted
from onnxtext.graph.members import Node, Value
from onnxtext.graph.operators import allows, schema_of
from onnxtext.graph.scope import Scope
from onnxtext.graph.types import ValueType, contradicts, read_type
from onnxtext.protos import ValueInfoProto
from onnxtext.syntax.literals import spell_string

WRONG_TYPE = Code("wrong-type", "An operator does not allow the data type of an input or output.")
INFERENCE = Code("inference", "A node's inputs and attributes do not fit, as in a bad broadcast.")
TYPE_CONFLICT = Code("type-conflict", "A declared data type is not the one that the value has.")
SHAPE_CONFLICT = Code("shape-conflict", "A declared shape is not the one that the value has.")

_MAX_INPUT_NOTES = 6
_INVENTED_SYMBOL = re.compile(r"\bunk__\d+")
_INNER_NODE = re.compile(r"\(op_type:([^,)]*)(?:, node name: (.*?))?\): ")


class WrongType(NamedTuple):
    side: str
    slot: int
    formal: str
    elem: int
    allowed: list[int]
    partner: int | None = None
    """The slot of an earlier input that must have the same type."""


def spell_type(value_type: ValueType | None) -> str:
    return _INVENTED_SYMBOL.sub("?", str(value_type)) if value_type else "of unknown type"


def wrong_types(node: Node, types: InferredTypes) -> list[WrongType]:
    """The tensor inputs whose types break the schema's constraints, or else such outputs."""
    schema = schema_of(node)
    if schema is None:
        return []
    faults = _misfits("input", schema, map(node.input, range(len(node.inputs))), types)
    if faults or (node.inputs and declared_outputs(node)):
        # With a declaration, an output's type may be that one's fault.
        return faults
    outputs = _misfits("output", schema, map(node.scope.find, node.outputs), types)
    return [fault for fault in outputs if fault.partner is None]


def _misfits(
    side: str, schema: Any, values: Iterable[Value | None], types: InferredTypes
) -> list[WrongType]:
    found, formals = [], getattr(schema, f"{side}s")
    bound: dict[str, tuple[int, int]] = {}
    for slot, given in enumerate(map(types.of, values) if formals else ()):
        if given is None or not given.elem:
            continue
        formal = formals[min(slot, len(formals) - 1)]
        if not allows(schema, formal, given.elem):
            allowed = [number for number in NAMES if allows(schema, formal, number)]
            found.append(WrongType(side, slot, formal.name, given.elem, allowed))
        elif formal.is_homogeneous:
            partner, elem = bound.setdefault(formal.type_str, (slot, given.elem))
            if elem != given.elem:
                found.append(WrongType(side, slot, formal.name, given.elem, [elem], partner))
    return found


def report_failure(findings: Findings, node: Node, reason: str, types: InferredTypes) -> None:
    if faults := wrong_types(node, types):
        _report_wrong_type(findings, node, faults, types)
        return
    detail = _INNER_NODE.sub(lambda inner: f"at {' '.join(filter(None, inner.groups()))}: ", reason)
    message, hint = f"{node.op_type} can't be computed: {tidied(detail)}", ""
    if tidied(detail) == "Incompatible dimensions":
        values = map(node.input, range(min(len(node.inputs), _MAX_INPUT_NOTES)))
        shapes = [spell_type(types.of(value)) for value in values]
        message = f"{node.op_type} can't broadcast {joined(shapes)}"
        hint = "counted from the last axis, sizes must be equal or 1"
        inputs = (entry.type.tensor_type.shape for entry in findings.model.proto.graph.input)
        if any(dim.dim_value < 0 for shape in inputs for dim in shape.dim):
            hint += '; onnx takes dim_value: -1 for a size, so make it "?" with set_dim'
    place, notes = place_of(node, "op_type"), input_notes(node, types)
    findings.report(INFERENCE, message, place, node.subject, related=notes, hint=hint)


def input_notes(node: Node, types: InferredTypes, slots: list[int] | None = None) -> list[Related]:
    """The type of each input, at the place where it is defined."""
    values = filter(None, map(node.input, range(len(node.inputs)) if slots is None else slots))
    return [
        Related(f"{quoted(value.name)} is {spell_type(types.of(value))}", definition_of(value).span)
        for value in list(dict.fromkeys(values))[:_MAX_INPUT_NOTES]
    ]


def _report_wrong_type(
    findings: Findings, node: Node, faults: list[WrongType], types: InferredTypes
) -> None:
    side, slot, formal, elem, allowed, partner = faults[0]
    given, hint = type_name(elem), ""
    slots = [fault.slot for fault in faults if fault.side == "input"]
    if partner is None:
        others = joined([type_name(number) for number in allowed], "or")
        verb = "take" if side == "input" else "give"
        message = f"{node.op_type} does not {verb} {given} as its {side} {quoted(formal)}"
        notes = [*input_notes(node, types, slots), Related(f"it {verb}s {others or 'no tensor'}")]
    else:
        message = (
            f"{node.op_type} needs one type for {quoted(node.inputs[partner])} and "
            f"{quoted(node.inputs[slot])}, and gets {type_name(allowed[0])} and {given}"
        )
        notes = input_notes(node, types, [partner, *slots])
    if partner is None and (since := _opset_that_allows(node, faults[0])):
        hint = f"opset {since} allows it: set_opset {{ to: {since} }}"
        notes += opset_notes(node)
    elif allowed and side == "input":
        wiring = f'input: "@in" output: "@out" attrs {{ to: {type_name(allowed[0])} }}'
        cast = f'input: {slot} node {{ op_type: "Cast" {wiring} }}'
        hint = f"convert it: insert {{ before {selector_of(node)} {cast} }}"
    subject = subject_of(node.subject, ",".join(f"{f.formal}={type_name(f.elem)}" for f in faults))
    place = place_of(node, side, slot)
    findings.report(WRONG_TYPE, message, place, subject, related=notes, hint=hint)


def _opset_that_allows(node: Node, fault: WrongType) -> int | None:
    for schema in histories()[""].get(node.op_type, []) if not node.domain else []:
        formals = getattr(schema, f"{fault.side}s")[fault.slot :]
        is_later = schema.since_version > (node.scope.opset() or 0)
        if is_later and formals and allows(schema, formals[0], fault.elem):
            return schema.since_version
    return None


def declared_outputs(node: Node) -> list[Value]:
    return [
        Value(node.scope, name) for name in node.outputs if name and name in node.scope.declared
    ]


def report_conflict(findings: Findings, node: Node, reason: str, types: InferredTypes) -> None:
    """`types` are those that inference gives without the declarations of the node's outputs."""
    notes = [place_of(node, "op_type").note("it is written here"), *input_notes(node, types)]
    conflicts = [
        (value, entry, actual)
        for value in declared_outputs(node)
        if (actual := types.of(value)) and (entry := _contradicting(value, actual)) is not None
    ]
    for value, entry, actual in conflicts:
        _report_declaration(findings, value, entry, actual, f"{node.op_type} gives", notes)
    if not conflicts:
        value = declared_outputs(node)[0]
        message = f"{quoted(value.name)} is not as declared: {tidied(reason)}"
        place = Place(node.scope, value.declarations[0], ("name",))
        code = SHAPE_CONFLICT if "shape differ" in reason else TYPE_CONFLICT
        findings.report(code, message, place, value.name, related=notes)


def check_defaults(findings: Findings, scope: Scope) -> None:
    """An initializer must have the type that is declared for its name."""
    for tensor in () if scope.is_function else scope.graph.initializer:
        value, actual = Value(scope, tensor.name), ValueType(tensor.data_type, tuple(tensor.dims))
        if (
            value not in findings.undeclared
            and (entry := _contradicting(value, actual)) is not None
        ):
            notes = [Place(scope, tensor, ("name",)).note("the initializer")]
            _report_declaration(findings, value, entry, actual, "its initializer is", notes)
            findings.discredit(value)


def _as_checked(entry: ValueInfoProto) -> ValueType | None:
    """A declared type as onnx reads it, to which a negative dim is a size like any other."""
    declared = read_type(entry.type)
    if declared is None or not declared.dims:
        return declared
    pairs = zip(entry.type.tensor_type.shape.dim, declared.dims, strict=True)
    return declared._replace(dims=tuple(raw.dim_value or dim for raw, dim in pairs))


def _contradicting(value: Value, actual: ValueType) -> ValueInfoProto | None:
    return next((e for e in value.declarations if contradicts(_as_checked(e), actual)), None)


def _report_declaration(
    findings: Findings,
    value: Value,
    entry: ValueInfoProto,
    actual: ValueType,
    source: str,
    notes: list[Related],
) -> None:
    declared = _as_checked(entry)
    assert declared
    place, code, hint = Place(value.scope, entry, ("type", "tensor_type")), TYPE_CONFLICT, ""
    if declared.other or actual.other:
        place = Place(value.scope, entry, ("type",))
    elif declared.elem and actual.elem and declared.elem != actual.elem:
        place = place.at("elem_type")
        hint = f"if the graph is right, declare elem_type: {type_name(actual.elem)}"
    else:
        place, code = place.at("shape"), SHAPE_CONFLICT
        spelled = (
            str(dim) if isinstance(dim, int) else spell_string(dim or "?")
            for dim in actual.dims or ()
        )
        dims = _INVENTED_SYMBOL.sub("?", ", ".join(spelled))
        step = f"set_shape {{ name: {spell_string(value.name)} dims: [{dims}] }}"
        hint = f"if the graph is right: {step}"
    message = f"{quoted(value.name)} is declared as {declared}, but {source} {spell_type(actual)}"
    related = [note for note in notes if note.span or value.producer]
    findings.report(code, message, place, value.name, related=related, hint=hint)
