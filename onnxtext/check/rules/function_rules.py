"""Rules on the model's own functions and the nodes that call them."""

from __future__ import annotations

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from onnxtext.check.findings import Findings, Place, place_of, subject_of
from onnxtext.check.rules.attribute_rules import ATTRIBUTE_TYPE
from onnxtext.check.rules.name_rules import UNDEFINED_VALUE
from onnxtext.check.rules.operator_rules import INPUT_COUNT, OUTPUT_COUNT
from onnxtext.diagnostics import Code, counted, quoted
from onnxtext.graph.model import Node, Scope
from onnxtext.ops.schemas import schema_of
from onnxtext.protos import AttributeProto, FunctionProto

DUPLICATE_FUNCTION = Code("duplicate-function", "Two functions have the same domain and name.")
RECURSIVE_FUNCTION = Code("recursive-function", "A function calls itself, directly or not.")


def check_call(findings: Findings, node: Node, function: Scope) -> None:
    sides = ((INPUT_COUNT, "input", node.inputs), (OUTPUT_COUNT, "output", node.outputs))
    for code, side, names in sides:
        most = len(getattr(function.proto, side))
        if len(names) > most:
            definition = Place(function, function.proto, ("name",))
            findings.report(
                code,
                f"the function {quoted(node.op_type)} has {counted(most, side)}, "
                f"and the node has {len(names)}",
                place_of(node, side, most),
                node.subject,
                related=[definition.note("it is defined here")] if definition.span else [],
            )
            findings.masked.add(node)


def attribute_types(function: Scope) -> dict[str, int]:
    """The types that a function's attributes must have, for the operators that it gives them to."""
    return {
        attribute.ref_attr_name: attribute.type
        for scope in function.walk()
        for node in scope.nodes
        for attribute in node.proto.attribute
        if attribute.ref_attr_name and (schema_of(node) or function.model.function_of(node))
    }


def check_call_attributes(findings: Findings, node: Node, types: Mapping[str, int]) -> None:
    for index, attribute in enumerate(node.proto.attribute):
        wanted = types.get(attribute.name)
        if wanted and attribute.type and attribute.type != wanted:
            needed, given = map(AttributeProto.AttributeType.Name, (wanted, attribute.type))
            findings.report(
                ATTRIBUTE_TYPE,
                f"the function {quoted(node.op_type)} takes the attribute {quoted(attribute.name)} "
                f"as {needed}, not {given}",
                place_of(node, "attribute", index, "type"),
                subject_of(node.subject, attribute.name),
                hint=(
                    "in a patch's attrs, 1 is an INT and 1.0 a FLOAT" if "FLOAT" in needed else ""
                ),
            )
            findings.masked.add(node)


def check_function_outputs(findings: Findings, function: Scope) -> None:
    assert isinstance(function.proto, FunctionProto)
    for slot, name in enumerate(function.proto.output):
        if name and not function.defines(name):
            place = Place(function, function.proto, ("output", slot))
            findings.report(
                UNDEFINED_VALUE, f"nothing defines the output {quoted(name)}", place, name
            )


def check_functions(findings: Findings, *, is_refused: bool) -> None:
    """Explain what onnx.checker refuses in functions, after the rules on their nodes have run."""
    model = findings.model
    functions = [root for root in model.roots if root.is_function]
    for function in functions:
        proto = function.proto
        assert isinstance(proto, FunctionProto)
        place, subject = Place(function, proto, ("name",)), subject_of(proto.name, proto.domain)
        # Older checkers pass a duplicate.
        if (
            model.functions.get((proto.domain, proto.name, proto.overload), function)
            is not function
        ):
            message = f"the function {quoted(proto.name)} is defined again further down"
            findings.report(DUPLICATE_FUNCTION, message, place, subject)
        elif (
            is_refused
            and function not in findings.faulty_roots
            and (reason := findings.objection(model.main, "function", proto))
        ):
            findings.report_refusal(reason, place, subject)


def check_recursion(findings: Findings) -> None:
    callees = {root: _callees(root) for root in findings.model.roots if root.is_function}
    while cycle := _find_cycle(callees):
        first = cycle[0]
        chain = " > ".join(quoted(function.proto.name) for function in reversed(cycle[-10:]))
        place = Place(first, first.proto, ("name",))
        findings.report(RECURSIVE_FUNCTION, f"the calls go round: {chain}", place, first.proto.name)
        findings.faulty_roots.update(cycle)
        for function in cycle:
            callees.pop(function, None)


def spread_faults(findings: Findings) -> None:
    """Inference can't follow a function that calls a faulty one either."""
    pending = [root for root in findings.faulty_roots if root.is_function]
    callers: dict[Scope, list[Scope]] = {}
    for function in findings.model.functions.values() if pending else ():
        for callee in _callees(function):
            callers.setdefault(callee, []).append(function)
    while pending:
        affected = callers.pop(pending.pop(), [])
        findings.faulty_roots.update(affected)
        pending += affected


def _callees(function: Scope) -> dict[Scope, None]:
    nodes = (node for scope in function.walk() for node in scope.nodes)
    return dict.fromkeys(filter(None, map(function.model.function_of, nodes)))


def _find_cycle(callees: dict[Scope, dict[Scope, None]]) -> list[Scope]:
    try:
        TopologicalSorter(callees).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
