"""Explaining why a node can't take its inputs, or does not give what is declared."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from onnxtext.analysis.walk import Analysis
from onnxtext.check.findings import (
    MAX_RELATED,
    Findings,
    Place,
    definition_of,
    opset_notes,
    place_of,
    subject_of,
    tidied,
)
from onnxtext.check.rules.checked_walks import as_checked
from onnxtext.codec.datatypes import NAMES, type_name
from onnxtext.diagnostics import Code, Related, counted, joined, quoted
from onnxtext.graph.hints import selector_of, set_node_step, within_clause
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.schemas import allows, formal_at, histories, schema_of
from onnxtext.ops.types import (
    ValueType,
    contradicts,
    declared_type,
    without_shape,
    written,
)
from onnxtext.protos import ValueInfoProto
from onnxtext.syntax.literals import spell_string

WRONG_TYPE = Code("wrong-type", "An operator does not allow the data type of an input or output.")
INFERENCE = Code("inference", "A node's inputs and attributes do not fit, as in a bad broadcast.")
TYPE_CONFLICT = Code("type-conflict", "A declared data type is not the one that the value has.")
SHAPE_CONFLICT = Code("shape-conflict", "A declared shape is not the one that the value has.")
STALE_SHAPE = Code(
    "stale-shape", "A shape declared behind one of onnxruntime's operators is false.", "warning"
)

_MAX_INPUT_NOTES = 6
_MOST_CONFLICT_HINTS = 10
"""Each takes a pass over the declarations."""


class WrongType(NamedTuple):
    side: str
    slot: int
    formal: str
    elem: int
    allowed: list[int]
    partner: int | None = None
    """The slot of an earlier input that must have the same type."""


def spell_type(value_type: ValueType | None) -> str:
    return str(value_type) if value_type else "of unknown type"


def wrong_types(node: Node, types: Analysis) -> list[WrongType]:
    """The tensor inputs whose types break the schema's constraints, or else such outputs."""
    schema = schema_of(node)
    if schema is None:
        return []
    faults = _misfits("input", schema, map(node.input, range(len(node.inputs))), types)
    if faults or node.inputs:
        return faults
    outputs = _misfits("output", schema, map(node.scope.find, node.outputs), types)
    return [fault for fault in outputs if fault.partner is None]


def _misfits(
    side: str, schema: Any, values: Iterable[Value | None], types: Analysis
) -> list[WrongType]:
    found, formals = [], getattr(schema, f"{side}s")
    bound: dict[str, tuple[int, int]] = {}
    for slot, given in enumerate(map(types.type_of, values) if formals else ()):
        if given is None or not given.elem:
            continue
        formal = formal_at(formals, slot)
        if not allows(schema, formal, given.elem):
            allowed = [number for number in NAMES if allows(schema, formal, number)]
            found.append(WrongType(side, slot, formal.name, given.elem, allowed))
        elif formal.is_homogeneous:
            partner, elem = bound.setdefault(formal.type_str, (slot, given.elem))
            if elem != given.elem:
                found.append(WrongType(side, slot, formal.name, given.elem, [elem], partner))
    return found


def report_failure(findings: Findings, node: Node, reason: str, types: Analysis) -> None:
    if faults := wrong_types(node, types):
        _report_wrong_type(findings, node, faults, types)
        return
    message, hint = f"{node.op_type} can't be computed: {tidied(reason)}", ""
    if tidied(reason) == "Incompatible dimensions":
        values = map(node.input, range(min(len(node.inputs), _MAX_INPUT_NOTES)))
        shapes = [spell_type(types.type_of(value)) for value in values]
        message = f"{node.op_type} can't broadcast {joined(shapes)}"
        hint = "counted from the last axis, sizes must be equal or 1"
        inputs = (entry.type.tensor_type.shape for entry in findings.model.proto.graph.input)
        if any(dim.dim_value < 0 for shape in inputs for dim in shape.dim):
            hint += '; onnx takes dim_value: -1 for a size, so make it "?" with set_dim'
    place, notes = place_of(node, "op_type"), input_notes(node, types)
    findings.report(INFERENCE, message, place, node.subject, related=notes, hint=hint)


def check_types(findings: Findings, node: Node, types: Analysis) -> bool:
    """For a node that onnx's inference passes over. Returns whether its inputs' types are wrong."""
    if types.failure_of(node):
        if faults := wrong_types(node, types):
            _report_wrong_type(findings, node, faults, types)
        return bool(faults)
    for value in (Value(node.scope, name) for name in node.outputs if name in node.scope.declared):
        actual = types.type_of(value)
        if actual and _contradicting(value, without_shape(actual)) is not None:
            report_conflict(findings, value, actual, types, types)
    return False


def check_unseen_shapes(findings: Findings, proven: Analysis) -> None:
    """onnx's inference can't refute these declarations, and onnxruntime only warns of them."""
    main = findings.model.main
    reported = {it.subject for it in findings.diagnostics if it.severity == "error"}
    values = (
        Value(main, it) for it in main.declared if it in main.producers and it not in reported
    )
    stale = [
        (value, actual, entry)
        for value in values
        if (actual := proven.type_of(value))
        and (entry := _contradicting(value, actual)) is not None
    ]
    for value, actual, entry in stale[:1]:
        more = Related(f"the same holds for {counted(len(stale) - 1, 'more value')}")
        findings.report(
            STALE_SHAPE,
            f"{quoted(value.name)} is declared as {as_checked(entry)}, but is {actual}",
            Place(main, entry, ("type", "tensor_type", "shape")),
            value.name,
            related=[more] if len(stale) > 1 else [],
            hint=_conflict_hint(value, None, actual, proven),
        )


def input_notes(node: Node, types: Analysis, slots: list[int] | None = None) -> list[Related]:
    """The type of each input, at the place where it is defined."""
    values = filter(None, map(node.input, range(len(node.inputs)) if slots is None else slots))
    return [
        Related(
            f"{quoted(value.name)} is {spell_type(types.type_of(value))}", definition_of(value).span
        )
        for value in list(dict.fromkeys(values))[:_MAX_INPUT_NOTES]
    ]


def _report_wrong_type(
    findings: Findings, node: Node, faults: list[WrongType], types: Analysis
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
        hint = _conversion_hint(node, faults[0], types)
    subject = subject_of(node.subject, ",".join(f"{f.formal}={type_name(f.elem)}" for f in faults))
    place = place_of(node, side, slot)
    findings.report(WRONG_TYPE, message, place, subject, related=notes, hint=hint)


def _conversion_hint(node: Node, fault: WrongType, types: Analysis) -> str:
    """Mend a Cast that gives the odd type to this node alone, or else add one."""
    sides = [(fault.slot, fault.allowed[0])]
    if fault.partner is not None:
        sides.append((fault.partner, fault.elem))
        # The node's declared result tells which of the two types was meant.
        result = types.type_of(node.scope.find(next(iter(node.outputs), "")))
        sides.sort(key=lambda side: not (result and result.elem == side[1]))
    for slot, elem in sides:
        value = node.input(slot)
        cast = value and value.producer
        if (
            value
            and cast
            and cast.is_op("Cast")
            and value.readers == [node]
            and not value.declarations
        ):
            return f"if its Cast is out of date: {_cast_step(cast, elem)}"
    slot, elem = sides[0]
    wiring = f'input: "@in" output: "@out" attrs {{ to: {type_name(elem)} }}'
    place = f"before {selector_of(node)} input: {slot}"
    return f'convert it: insert {{ {place} node {{ op_type: "Cast" {wiring} }} }}'


def _cast_step(cast: Node, elem: int) -> str:
    return set_node_step(cast, f"attrs {{ to: {type_name(elem)} }}")


def _opset_that_allows(node: Node, fault: WrongType) -> int | None:
    for schema in histories()[""].get(node.op_type, []) if not node.domain else []:
        formals = getattr(schema, f"{fault.side}s")[fault.slot :]
        is_later = schema.since_version > (node.scope.opset() or 0)
        if is_later and formals and allows(schema, formals[0], fault.elem):
            return schema.since_version
    return None


def report_conflict(
    findings: Findings, value: Value, actual: ValueType, types: Analysis, proven: Analysis
) -> None:
    """`actual` is what inference gives for a value that is declared otherwise."""
    entry, node = _contradicting(value, actual), value.producer or value.scope.owner
    assert entry is not None and node
    verb = "gives" if value.producer else "passes in"
    notes = [place_of(node, "op_type").note("it is written here"), *input_notes(node, types)]
    is_early = findings.error_count < _MOST_CONFLICT_HINTS
    hint = _conflict_hint(value, declared_type([entry]), actual, proven) if is_early else ""
    _report_declaration(findings, value, entry, actual, f"{node.op_type} {verb}", notes, hint)


def _conflict_hint(
    value: Value, declared: ValueType | None, actual: ValueType, proven: Analysis
) -> str:
    node = value.producer
    is_cast = node and node.is_op("Cast") and declared and declared.elem not in (0, actual.elem)
    if (
        node
        and declared
        and is_cast
        and (value.is_output or any(wrong_types(it, proven) for it in value.readers))
    ):
        return f"if the Cast is out of date: {_cast_step(node, declared.elem)}"
    # One stale declaration hides those behind it, so the steps mend them all.
    stale = {value: actual}
    for scope in value.scope.model.main.walk():
        for other in (Value(scope, name) for name in scope.declared if name in scope.producers):
            if (found := proven.type_of(other)) and _contradicting(other, found) is not None:
                stale.setdefault(other, found)
    steps = [
        _declaring_step(*pair) for pair in stale.items() if pair[0].is_output or pair[0].is_input
    ]
    inner = [
        _declaring_step(*pair)
        for pair in stale.items()
        if not (pair[0].is_output or pair[0].is_input)
    ]
    steps = (
        ["strip { what: VALUE_INFO }"] if len(inner) > MAX_RELATED or "" in inner else inner
    ) + steps
    return f"if the graph is right: {' '.join(steps)}" if all(steps) else ""


def _declaring_step(value: Value, actual: ValueType) -> str:
    if actual.dims is None:
        return ""
    sizes = (written(dim) for dim in actual.dims)
    dims = ", ".join(
        str(it) if isinstance(it, int) else spell_string(str(it or "?")) for it in sizes
    )
    name = spell_string(value.name) + within_clause(value.scope)
    return f"set_shape {{ name: {name} dims: [{dims}] }}"


def check_defaults(findings: Findings, scope: Scope) -> None:
    """An initializer must have the type that is declared for its name."""
    for tensor in () if scope.is_function else scope.graph.initializer:
        value, actual = Value(scope, tensor.name), ValueType(tensor.data_type, tuple(tensor.dims))
        if (
            value not in findings.undeclared
            and (entry := _contradicting(value, actual)) is not None
        ):
            notes = [Place(scope, tensor, ("name",)).note("the initializer")]
            hint = f"if the initializer is right: {_declaring_step(value, actual)}"
            _report_declaration(findings, value, entry, actual, "its initializer is", notes, hint)
            findings.discredit(value)


def _contradicting(value: Value, actual: ValueType) -> ValueInfoProto | None:
    return next((e for e in value.declarations if contradicts(as_checked(e), actual)), None)


def _report_declaration(
    findings: Findings,
    value: Value,
    entry: ValueInfoProto,
    actual: ValueType,
    source: str,
    notes: list[Related],
    hint: str,
) -> None:
    declared = as_checked(entry)
    assert declared
    place, code = Place(value.scope, entry, ("type", "tensor_type")), TYPE_CONFLICT
    if declared.other or actual.other:
        place = Place(value.scope, entry, ("type",))
        code = code if contradicts(without_shape(declared), actual) else SHAPE_CONFLICT
    elif declared.elem and actual.elem and declared.elem != actual.elem:
        place = place.at("elem_type")
    else:
        place, code = place.at("shape"), SHAPE_CONFLICT
    message = f"{quoted(value.name)} is declared as {declared}, but {source} {actual}"
    related = [note for note in notes if note.span or value.producer]
    findings.report(code, message, place, value.name, related=related, hint=hint)
