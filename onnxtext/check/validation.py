"""Every problem of a model, found in one run.

onnx.checker is the authority. A model that it passes meets only the rules that it lacks; the rules
that locate and explain its refusals cost nothing until there is one.
"""

from __future__ import annotations

from functools import cache

from onnxtext import native
from onnxtext.check.findings import Findings, Place, folded, place_of
from onnxtext.check.rules import declaration_rules, function_rules, model_rules, name_rules
from onnxtext.check.rules.attribute_rules import (
    check_option,
    check_tolerated_attributes,
    check_value_given,
)
from onnxtext.check.rules.inference_rules import check_inference
from onnxtext.check.rules.leftovers import check_leftovers
from onnxtext.check.rules.operator_names import likely_operator
from onnxtext.check.rules.operator_rules import (
    INPUT_COUNT,
    check_operators,
    report_unknown_operator,
    should_have_schema,
)
from onnxtext.check.rules.runtime_rules import check_runtime_operators, with_own_domain
from onnxtext.check.rules.tensor_rules import (
    check_tensor,
    initializers_of,
    tensor_places,
    tensors_in,
)
from onnxtext.check.rules.weight_rules import weight_problems
from onnxtext.diagnostics import (
    Code,
    Diagnostic,
    Span,
    counted,
    did_you_mean,
    listed,
    near_miss,
    quoted,
)
from onnxtext.graph.model import Form, Model, Node, Scope
from onnxtext.ops.schemas import (
    EXPERIMENTAL,
    RUNTIME_DOMAINS,
    SINGLE_FIELDS,
    is_from_runtime,
    schema_of,
)
from onnxtext.protos import AttributeProto, TensorProto

UNCHECKED = Code(
    "unchecked-operator",
    "Neither onnx nor onnxruntime has a schema for an operator, so its nodes go unchecked.",
    "warning",
)

_SCALARS = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING)
_WITHOUT_TENSORS = (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.GRAPH)
_STRANDING = {
    code.name
    for code in (
        name_rules.CYCLE,
        name_rules.DUPLICATE_VALUE,
        name_rules.MISSING_NAME,
        name_rules.OUTER_OUTPUT,
        name_rules.UNDEFINED_VALUE,
        INPUT_COUNT,
    )
}
"""The faults that leave sound values without a reader, which then deserve no warning."""


def find_problems(model: Model) -> list[Diagnostic]:
    """All errors, then all warnings, each in the order of the text. No weights are hashed."""
    findings, scopes = Findings(model), list(model.scopes())
    wire = model.proto.SerializeToString()
    refusal = _first_refusal(wire, scopes)
    is_refused = bool(refusal)
    if refusal and (masked := with_own_domain(model, wire)):
        wire, refusal = masked, _first_refusal(masked, scopes)
    weights = _weight_problems(model)
    model_rules.check_header(findings)
    for root in model.roots:
        if root is model.main or root.is_function:
            model_rules.check_imports(findings, root)
    for scope in scopes:
        _check_contents(findings, scope, ask_onnx=bool(refusal))
    _check_structure(findings, scopes, refusal)
    opaque, of_runtime = _check_foreign_operators(findings, scopes, is_refused=is_refused)
    types = check_inference(findings, None if refusal else wire, opaque, of_runtime)
    if refusal:
        declaration_rules.check_interface(findings, types.type_of)
        # The checker can't read stubbed sparse indices; the rules on tensors gave it the real ones.
        if not findings.error_count and not weights and "external" not in refusal:
            findings.report_refusal(refusal, Place(model.main, model.proto, ("graph",)), "(model)")
    for scope in scopes:
        name_rules.check_node_names(findings, scope)
        for node in scope.nodes:
            if node.op_type == "LayerNormalization":
                check_tolerated_attributes(findings, node)
    declaration_rules.check_symbols(findings)
    if not any(item.code in _STRANDING for item in findings.diagnostics):
        check_leftovers(findings, scopes)
    return folded(sorted([*weights, *findings.diagnostics], key=_reading_order))


def _reading_order(diagnostic: Diagnostic) -> tuple[bool, int]:
    return diagnostic.severity != "error", diagnostic.span.start if diagnostic.span else -1


def _first_refusal(wire: bytes, scopes: list[Scope]) -> str:
    op_types = {node.op_type for scope in scopes for node in scope.nodes}
    try:
        native.check_model(wire, noisy=not EXPERIMENTAL.isdisjoint(op_types))
    except native.Refusal as refusal:
        return str(refusal)
    return ""


def _weight_problems(model: Model) -> list[Diagnostic]:
    places = cache(lambda: tensor_places(model))

    def locate(tensor: TensorProto) -> Span | None:
        found = places().get(id(tensor))
        return found[1].at("external_data", "value").span if found else None

    return weight_problems(model.skeleton, locate=locate)


def _check_contents(findings: Findings, scope: Scope, *, ask_onnx: bool) -> None:
    """The rules on tensors and attribute values, in the one pass that every model pays for."""
    for tensor, place in initializers_of(scope):
        check_tensor(findings, tensor, place, ask_onnx=ask_onnx)
    sound: set[Form] = set()
    for node in scope.nodes:
        if (form := node.form) in sound:
            continue
        reported = len(findings.diagnostics)
        for index, attribute in enumerate(node.proto.attribute[:]):
            kind = attribute.type
            if kind in _SCALARS and not attribute.HasField(SINGLE_FIELDS[kind]):
                check_value_given(findings, node, index, attribute)
            elif kind in (AttributeProto.STRING, AttributeProto.STRINGS):
                check_option(findings, node, index, attribute)
            elif kind not in _SCALARS and kind not in _WITHOUT_TENSORS:
                for tensor, place in tensors_in(node, index, attribute):
                    check_tensor(findings, tensor, place, ask_onnx=ask_onnx)
        if len(findings.diagnostics) == reported and node not in findings.masked:
            sound.add(form)


def _check_structure(findings: Findings, scopes: list[Scope], refusal: str) -> None:
    """The rules that onnx.checker has too, except in the scopes that it has found sound."""
    doubted = []
    for scope in scopes:
        if refusal or scope.root in findings.faulty_roots or not findings.is_binding(scope):
            doubted.append(scope)
        elif scope.is_function:
            function_rules.check_function_outputs(findings, scope)
    if "invalid UTF-8" in refusal:
        model_rules.check_strings(findings)
    name_rules.check_values(findings, doubted)
    check_operators(findings, doubted)
    for scope in doubted:
        declaration_rules.check_data_types(findings, scope)
    function_rules.check_functions(findings, is_refused=bool(refusal))
    function_rules.check_recursion(findings)


def _check_foreign_operators(
    findings: Findings, scopes: list[Scope], *, is_refused: bool
) -> tuple[list[Node], list[Node]]:
    """Check the nodes whose operator is not ONNX's.

    Returns those that inference can't follow, and those of onnxruntime, which only ours can.
    """
    model = findings.model
    opaque, unchecked, of_runtime = [], [], []
    attribute_types = cache(function_rules.attribute_types)
    function_rules.spread_faults(findings)
    for node in (node for scope in scopes for node in scope.nodes):
        is_plain = not node.proto.domain and node.op_type not in EXPERIMENTAL
        if (is_plain and not is_refused) or node in findings.masked:
            continue
        schema = schema_of(node)
        if is_from_runtime(schema) and not model.function_of(node):
            of_runtime.append(node)
        elif is_plain or (schema and not is_from_runtime(schema)):
            continue
        elif function := model.function_of(node):
            function_rules.check_call(findings, node, function)
            function_rules.check_call_attributes(findings, node, attribute_types(function))
            opaque += [node] if function in findings.faulty_roots else []
        elif should_have_schema(node):
            report_unknown_operator(findings, node)
        elif node.domain and likely_operator(node.op_type, node.domain):
            with findings.under_later_rules():
                report_unknown_operator(findings, node)
        else:
            unchecked.append(node)
    check_runtime_operators(findings, of_runtime)
    if unchecked:
        first = unchecked[0]
        names = listed(list(dict.fromkeys(node.op_type for node in unchecked)))
        siblings = [name for domain, name, _ in model.functions if domain == first.domain]
        home = isinstance(first.domain, str) and near_miss(first.domain, RUNTIME_DOMAINS[1:])
        findings.report(
            UNCHECKED,
            f"onnx has no schema for {names}, so it can't check {counted(len(unchecked), 'node')}",
            place_of(first, "op_type"),
            first.op_type,
            hint=f"did you mean the domain {quoted(home)}?"
            if home and home != first.domain
            else did_you_mean(first.op_type, siblings),
        )
    return opaque + unchecked, of_runtime
