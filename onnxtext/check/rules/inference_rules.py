"""Finding each node that can't take its inputs, and none that merely follows such a one."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from onnxtext import native
from onnxtext.analysis.frames import Frame, Reach
from onnxtext.analysis.walk import Analysis
from onnxtext.check.findings import Findings, Place, definition_of, place_of, tidied
from onnxtext.check.rules.checked_walks import MaskedWalk, OnnxView
from onnxtext.check.rules.type_rules import (
    check_defaults,
    check_types,
    check_unseen_shapes,
    input_notes,
    report_conflict,
    report_failure,
    wrong_types,
)
from onnxtext.diagnostics import Code, Related, quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.hints import within_clause
from onnxtext.graph.model import Node
from onnxtext.ops.dims import exact_quotient, is_known, symbols_in
from onnxtext.ops.families.reshape import CountMisfit
from onnxtext.ops.inference import Outcome
from onnxtext.ops.old_crashes import crash_reason, may_crash
from onnxtext.ops.types import spell_dims
from onnxtext.ops.view import Misfit, NodeView, Strictness
from onnxtext.syntax.literals import spell_string

RESHAPE_COUNT = Code("reshape-count", "A Reshape's target holds another number of elements.")
CANNOT_RUN = Code("cannot-run", "A node's sizes or indices do not fit, although onnx passes it.")
FIXED_RESHAPE = Code(
    "fixed-reshape", "A Reshape's constant target fits only one size of a symbolic dim.", "warning"
)

_NEEDS_DATA = "Cannot parse data from external tensors"


class _Fault(NamedTuple):
    frame: Frame
    node: Node
    outcome: Outcome

    @property
    def outermost(self) -> Node:
        """The node itself, or the call that leads to it."""
        return self.frame.calls[0] if self.frame.calls else self.node

    @property
    def reason(self) -> str:
        inner = f"at {self.node.label}: " if self.frame.calls else ""
        return inner + str(self.outcome.failure)


def check_inference(
    findings: Findings, wire: bytes | None, opaque: list[Node], of_runtime: list[Node]
) -> Analysis:
    """`wire` is the model if onnx.checker has passed it so far.

    `opaque` nodes have no schema, and those `of_runtime` none that onnx knows.
    """
    is_partial = bool(opaque or of_runtime)
    model, refusal, errors_before = findings.model, "", findings.error_count
    is_sound = wire is not None and not errors_before and not findings.masked
    if wire is not None and not errors_before:
        refusal = _foreseen_crash(findings, {*opaque, *of_runtime}) or _refusal_of_inference(wire)
    for scope in model.main.walk() if refusal or is_partial or not is_sound else ():
        if findings.is_binding(scope):
            check_defaults(findings, scope)
    masked = {*findings.masked, *opaque}
    is_whole = not findings.masked and not findings.undeclared
    proven = Analysis.of(model) if is_whole else MaskedWalk(findings, masked)
    notable = _notable(proven, masked)
    misfits = [fault for fault in notable if fault.outcome.failure]
    if refusal or is_partial or misfits or not is_sound:
        unseen = {*masked, *of_runtime}
        # A body that does not suit its node is our own finding, if onnx has passed it.
        has_passed = is_sound and not refusal and not is_partial
        ours = {it.node for it in misfits if has_passed and it.node.subgraphs}
        failed = _report_refused(findings, OnnxView(findings, unseen), proven, unseen | ours)
        with findings.under_later_rules():
            failed |= {
                it for it in of_runtime if it not in masked and check_types(findings, it, proven)
            }
        if refusal and _NEEDS_DATA not in refusal and findings.error_count == errors_before:
            place = Place(model.main, model.proto, ("graph",))
            findings.report_refusal(refusal, place, "(inference)")
        for fault in misfits:
            if fault.frame.reach and fault.outermost not in failed:
                failed.add(fault.outermost)
                report = _report_count if _is_miscounted(fault) else _report_misfit
                report(findings, fault, proven, rules=2)
    if of_runtime and not misfits:
        check_unseen_shapes(findings, proven)
    for fault in notable:
        _warn_of_fixed_size(findings, fault)
    return proven


def _refusal_of_inference(wire: bytes) -> str:
    try:
        native.infer_shapes(wire)
    except native.Refusal as error:
        return str(error)
    return ""


def _foreseen_crash(findings: Findings, unseen: set[Node]) -> str:
    frames = OnnxView(findings, unseen).main.walk(unseen) if may_crash() else ()
    outcomes = (outcome for frame in frames for outcome in frame.outcomes.values())
    reasons = (crash_reason(it.operator, it.inputs) for it in outcomes if it.failure)
    return next(filter(None, reasons), "")


def _notable(analysis: Analysis, masked: Container[Node]) -> list[_Fault]:
    """The nodes that fail, or that demand something of free sizes."""
    return [
        _Fault(frame, node, outcome)
        for frame in analysis.main.walk(masked)
        for node, outcome in frame.outcomes.items()
        if (outcome.failure or outcome.demands) and node not in masked and node.is_attached
    ]


def _report_refused(
    findings: Findings, view: OnnxView, proven: Analysis, masked: set[Node]
) -> set[Node]:
    """Report what onnx's inference refuses. Returns the nodes at fault."""
    failed = set()
    for frame in view.main.walk(masked):
        for node, outcome in frame.outcomes.items():
            fault = _Fault(frame, node, outcome)
            if node in masked or fault.outermost in failed:
                continue
            is_untyped = not frame.calls and any(it and not it.elem for it in outcome.inputs)
            if isinstance(outcome.failure, CountMisfit):
                source = proven.type_of(node.input(0))
                is_open = not (
                    source and source.dims is not None and all(map(is_known, source.dims))
                )
                if _is_miscounted(fault) and (is_open or proven.failure_of(node)):
                    failed.add(node)
                    _report_count(findings, fault, view, rules=1)
            elif outcome.failure or (is_untyped and wrong_types(node, view)):
                failed.add(fault.outermost)
                report_failure(findings, fault.outermost, fault.reason, view)
    for value, actual in view.conflicts.items():
        if not any(scope.owner in masked for scope in value.scope.ancestry):
            report_conflict(findings, value, actual, view, proven)
    return failed


def _is_miscounted(fault: _Fault) -> bool:
    target = fault.node.input(1)
    is_count = isinstance(fault.outcome.failure, CountMisfit) and not fault.frame.calls
    return is_count and target is not None and stored_constant(target) is not None


def _report_count(findings: Findings, fault: _Fault, types: Analysis, *, rules: int) -> None:
    node, target = fault.node, fault.node.input(1)
    assert target
    view = NodeView(fault.outcome.operator, fault.outcome.inputs)
    name = spell_string(target.name) + within_clause(target.scope)
    note = Related(f"the target is {quoted(target.name)}", definition_of(target).span)
    findings.report(
        RESHAPE_COUNT,
        f"can't reshape {view.fact().type} to {spell_dims(view.sizes(1))}: {fault.reason}",
        place_of(node, "input", 1),
        node.subject,
        related=[*input_notes(node, types, [0]), note],
        hint="correct the target, where -1 stands for the rest: "
        f"set_tensor {{ name: {name} values: [...] }}",
        as_warning=fault.frame.reach is Reach.MAYBE,
        rules=rules,
    )


def _report_misfit(findings: Findings, fault: _Fault, proven: Analysis, *, rules: int) -> None:
    node, failure = fault.outermost, fault.outcome.failure
    slots = list(failure.slots) if isinstance(failure, Misfit) and node is fault.node else []
    given = [slot for slot in slots if slot < len(node.inputs)]
    findings.report(
        CANNOT_RUN,
        f"{node.op_type} can never run: {tidied(fault.reason)}",
        place_of(node, "input", given[-1]) if given else place_of(node, "op_type"),
        node.subject,
        related=input_notes(node, proven, given or None),
        as_warning=fault.frame.reach is Reach.MAYBE,
        rules=rules,
    )


def _warn_of_fixed_size(findings: Findings, fault: _Fault) -> None:
    """Warn once for each symbol of the inputs that a Reshape's target pins to one size."""
    operator, inputs = fault.outcome.operator, fault.outcome.inputs
    for has, takes, _, strictness in fault.outcome.demands:
        if strictness is not Strictness.SIZE or not isinstance(takes, int) or fault.frame.calls:
            continue
        symbol, *others = symbols_in(has) or [None]
        if others or not isinstance(symbol, str) or symbol.isdigit() or symbol.startswith("unk__"):
            continue
        factor, node = exact_quotient(has, symbol), NodeView(operator, inputs)
        if (
            isinstance(factor, int)
            and fault.frame.reach
            and findings.is_first(FIXED_RESHAPE, symbol)
        ):
            change = f"{node.fact().type} to {spell_dims(node.sizes(1, 'shape'))}"
            findings.report(
                FIXED_RESHAPE,
                f"reshaping {change} works only while {symbol} is {takes // factor}",
                place_of(fault.node, "input", 1),
                fault.node.subject,
                hint="write -1 for that axis; set_batch does so throughout a model",
            )
