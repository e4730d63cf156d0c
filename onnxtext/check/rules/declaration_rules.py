"""Rules on the declared types of inputs, outputs and `value_info`."""

from __future__ import annotations

import re
from collections.abc import Callable

from onnxtext.check.findings import Findings, Place
from onnxtext.check.rules.tensor_rules import BAD_DATA_TYPE, report_type_too_new
from onnxtext.codec.datatypes import NAMES, NUMBERS
from onnxtext.diagnostics import Code, quoted
from onnxtext.graph.model import Scope, Value
from onnxtext.ops.types import ValueType, read_type
from onnxtext.protos import ValueInfoProto
from onnxtext.syntax.literals import spell_string

MISSING_TYPE = Code("missing-type", "An input or output of the model has no type.")
MISSING_SHAPE = Code("missing-shape", "An input or output of the model has no shape.")
NUMERIC_SYMBOL = Code("numeric-symbol", "A `dim_param` is a number in quotes.", "warning")

_TOO_NEW = re.compile(r"Data type (\w+) used by .* requires IR version", re.DOTALL)
_NUMBER = re.compile("[0-9]{1,18}")


def check_data_types(findings: Findings, scope: Scope) -> None:
    """Report the declarations that inference must not see."""
    for name, declarations in scope.declared.items():
        for declaration in declarations if name else ():
            place = Place(scope, declaration, ("type", "tensor_type", "elem_type"))
            reason = findings.objection(scope, "value_info", declaration)
            elem = declaration.type.tensor_type.elem_type
            if (match := _TOO_NEW.match(reason)) and match[1].upper() in NUMBERS:
                report_type_too_new(findings, NUMBERS[match[1].upper()], place)
            elif elem not in NAMES or reason.startswith("Data type"):
                number = f" {elem}" if elem else ""
                message = f"{quoted(name)} has the unknown data type{number}"
                findings.report(BAD_DATA_TYPE, message, place, name)
                findings.discredit(Value(scope, name))
    for entry in scope.graph.input if scope is findings.model.main else ():
        declared = read_type(entry.type)
        is_untyped = declared is None or not (declared.elem or declared.other)
        if is_untyped or (declared and declared.other and _objection(findings, entry)):
            findings.discredit(Value(scope, entry.name))


def check_interface(findings: Findings, type_of: Callable[[Value], ValueType | None]) -> None:
    """The model's own inputs and outputs need complete types. `type_of` gives inferred ones."""
    main = findings.model.main
    for kind in ("input", "output"):
        for entry in getattr(main.graph, kind):
            reason = _objection(findings, entry) if entry.name else ""
            if reason and not reason.startswith("Data type"):
                value = Value(main, entry.name)
                inferred = type_of(value) if kind == "output" and value.producer else None
                _explain(findings, entry, kind, reason, inferred)


def _objection(findings: Findings, entry: ValueInfoProto) -> str:
    return findings.objection(findings.model.main, "value_info", entry)


def _explain(
    findings: Findings, entry: ValueInfoProto, kind: str, reason: str, inferred: ValueType | None
) -> None:
    name, declared = entry.name, read_type(entry.type)
    label, place = f"the {kind} {quoted(name)}", Place(findings.model.main, entry, ("name",))
    hint = ""
    if inferred and inferred.elem and inferred.dims is not None:
        hint = f"it is {inferred}, which the step infer_shapes {{ }} fills in"
    if declared is None or not (declared.elem or declared.other):
        message = f"{label} has no {'elem_type' if declared else 'type'}"
        hint = hint or "declare it as type { tensor_type { elem_type: FLOAT shape { ... } } }"
        findings.report(MISSING_TYPE, message, place, name, hint=hint)
    elif not declared.other and declared.dims is None:
        step = f"set_shape {{ name: {spell_string(name)} dims: [...] }}"
        hint = hint or f'state it, with "?" for a size that is unknown: {step}'
        findings.report(MISSING_SHAPE, f"{label} has no shape", place, name, hint=hint)
    else:
        findings.report_refusal(reason, place, name)


def check_symbols(findings: Findings) -> None:
    main = findings.model.main
    for entry in (*main.graph.input, *main.graph.output):
        for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
            symbol = dim.dim_param
            is_number = isinstance(symbol, str) and _NUMBER.fullmatch(symbol)
            if is_number and findings.is_first(NUMERIC_SYMBOL, symbol):
                size = int(symbol)
                findings.report(
                    NUMERIC_SYMBOL,
                    f"{quoted(entry.name)} has the symbol {quoted(symbol)}, not the size {size}",
                    Place(main, entry, ("type", "tensor_type", "shape", "dim", axis, "dim_param")),
                    symbol,
                    hint=f"write dim_value: {size}, or use "
                    f'set_dim {{ symbol: "{symbol}" to: {size} }}',
                )
