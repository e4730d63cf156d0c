"""Finding each node at which type and shape inference fails, and none that merely follows one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxtext import native
from onnxtext.check.findings import Findings, Place
from onnxtext.check.rules.reshape_rules import check_reshape
from onnxtext.check.rules.trial import InferredTypes, Trial, Verdict
from onnxtext.check.rules.type_rules import (
    check_defaults,
    declared_outputs,
    report_conflict,
    report_failure,
    wrong_types,
)
from onnxtext.graph.members import Node, Value

_MAX_ROUNDS = 24
_RETYPING = ("Cast", "Constant", "Shape")
_NEEDS_DATA = "Cannot parse data from external tensors"
_BREAKS_CONSTRAINT = re.compile("has (unsupported|inconsistent) type")
_CONFLICT = re.compile(r"\[\w+\] (Inferred .* existing|type case mismatch|key type mismatch)")
_LACKS_TYPE = re.compile(r"is null|expected to have (tensor )?type|was not a tensor")


class Failure(NamedTuple):
    reason: str
    types: InferredTypes


def check_inference(findings: Findings, wire: bytes | None, opaque: list[Node]) -> InferredTypes:
    """`wire` is the model if onnx.checker has passed it so far. `opaque` nodes have no schema."""
    model, refusal, errors_before = findings.model, "", findings.error_count
    if wire is not None and not errors_before:
        try:
            types = InferredTypes(native.infer_shapes(wire, strict=True))
        except native.Refusal as error:
            refusal = str(error)
        else:
            if not opaque and not findings.masked:
                _check_reshapes(findings, types)
                return types
    for scope in model.main.walk():
        if findings.is_binding(scope):
            check_defaults(findings, scope)
    search = _Search(findings, opaque, needs_data=_NEEDS_DATA in refusal)
    failures, types = search.run()
    conflicts = {node: declared_outputs(node) for node in failures if _is_conflict(node, failures)}
    if conflicts and len(failures) > 1:
        # Either the declaration is wrong or the graph is. A fault of its own shows both ways.
        first = _independent(conflicts, lambda value: False)
        others, _ = search.run(value for node in first for value in conflicts[node])
        confirmed = {*first, *others}
        failures = {node: each for node, each in failures.items() if node in confirmed}
    if conflicts:
        undeclared = [value for node in failures for value in conflicts.get(node, ())]
        types = search.trial(search.masked_at_start, undeclared).types()
    misshapen = _check_reshapes(findings, types)
    for node, failure in failures.items():
        if node in misshapen:
            continue
        if node in conflicts:
            report_conflict(findings, node, failure.reason, types)
        else:
            report_failure(findings, node, *failure)
    if _NEEDS_DATA in refusal or findings.error_count > errors_before:
        refusal = ""
    if search.unplaced or refusal:
        place = Place(model.main, model.proto, ("graph",))
        findings.report_refusal(search.unplaced or refusal, place, "(inference)")
    return types


class _Search:
    """Runs trials, each without the nodes that have failed so far, until one gets to the end."""

    def __init__(self, findings: Findings, opaque: list[Node], *, needs_data: bool) -> None:
        self.masked_at_start = {*findings.masked, *opaque}
        self.unplaced = ""
        self._findings = findings
        self._loaded: set[Value] | None = set() if needs_data else None

    def trial(self, masked: set[Node], undeclared: Iterable[Value]) -> Trial:
        findings = self._findings
        return Trial(findings, masked, [*findings.undeclared, *undeclared], self._loaded)

    def run(self, undeclared: Iterable[Value] = ()) -> tuple[dict[Node, Failure], InferredTypes]:
        masked, undeclared = set(self.masked_at_start), list(undeclared)
        found: dict[Node, Failure] = {}
        for _ in range(_MAX_ROUNDS):
            verdict = self.trial(masked, undeclared).run()
            if verdict.unplaced:
                # onnx gives up without naming a node when some rules meet an input without type.
                starved = _descendants(masked) - masked
                if not starved:
                    self.unplaced = verdict.unplaced
                    break
                masked |= starved
            elif not self._load_missing_data(verdict):
                self._sort_out(verdict, masked, found)
                if verdict.is_complete:
                    break
        else:
            self.unplaced = "there are more faults than one run can tell apart"
        return found, verdict.types

    def _load_missing_data(self, verdict: Verdict) -> bool:
        wanting = [node for node, reason in verdict.failures.items() if _NEEDS_DATA in reason]
        inputs = (node.input(slot) for node in wanting for slot in range(len(node.inputs)))
        wanted = {value for value in inputs if value and _may_hold_sizes(value, verdict.types)}
        if not wanting or (self._loaded is not None and wanted <= self._loaded):
            return False
        self._loaded = wanted | (self._loaded or set())
        return True

    def _sort_out(self, verdict: Verdict, masked: set[Node], found: dict[Node, Failure]) -> None:
        """Mask the nodes that failed, and note those that did so for a reason of their own."""
        failures, types = verdict.failures, verdict.types
        shadow = _descendants(masked) if failures else set()
        deepest = max((len(node.scope.ancestry) for node in failures), default=0)
        for node, reason in failures.items():
            is_starved = node in shadow and _is_starved(node, reason, types)
            _descendants([node], shadow)
            # Its input may come from a node that failed only for a fault in a subgraph.
            if not is_starved or len(node.scope.ancestry) == deepest:
                masked.add(node)
            if not is_starved and _NEEDS_DATA not in reason:
                found[node] = Failure(reason, types)
        if any(map(_BREAKS_CONSTRAINT.search, failures.values())):
            # onnx stops at the first of these.
            nodes = (node for scope in self._findings.model.main.walk() for node in scope.nodes)
            wrong = [node for node in nodes if node not in masked and wrong_types(node, types)]
            for node in _independent([*failures, *wrong], _has_own_data_type):
                if node not in failures:
                    found[node] = Failure("", types)
                    masked.add(node)


def _may_hold_sizes(value: Value, types: InferredTypes) -> bool:
    """Whether inference may read a constant: a list of sizes, or else the indices of a OneHot."""
    value_type = types.of(value)
    is_list = value_type is not None and len(value_type.dims or ()) <= 1
    return is_list or any(reader.op_type == "OneHot" for reader in value.readers)


def _is_conflict(node: Node, failures: dict[Node, Failure]) -> bool:
    return bool(_CONFLICT.match(failures[node].reason) and declared_outputs(node))


def _is_starved(node: Node, reason: str, types: InferredTypes) -> bool:
    """Whether a node fails for want of its inputs' types."""
    if _BREAKS_CONSTRAINT.search(reason):
        return False
    values = [node.scope.find(name) for name in node.inputs if name]
    values += [Value(body, name) for body in node.subgraphs for name in body.output_names]
    is_typed = all(each and (each.elem or each.other) for each in map(types.of, values))
    return not is_typed or bool(_LACKS_TYPE.search(reason))


def _has_declared_type(value: Value) -> bool:
    return any(entry.type.tensor_type.elem_type for entry in value.declarations)


def _has_own_data_type(value: Value) -> bool:
    producer = value.producer
    return _has_declared_type(value) or bool(producer and producer.op_type in _RETYPING)


def _descendants(
    nodes: Iterable[Node],
    reached: set[Node] | None = None,
    stops_at: Callable[[Value], bool] = _has_declared_type,
) -> set[Node]:
    """The nodes whose input types depend on those given, added to `reached`."""
    reached = set() if reached is None else reached
    pending = list(nodes)
    while pending:
        node = pending.pop()
        scope = node.scope
        following = [inner for body in node.subgraphs for inner in body.nodes]
        for name in filter(None, node.outputs):
            if scope.owner and name in scope.output_names:
                following.append(scope.owner)
            if not stops_at(Value(scope, name)):
                following += Value(scope, name).readers
        for each in following:
            if each not in reached:
                reached.add(each)
                pending.append(each)
    return reached


def _independent(nodes: Iterable[Node], stops_at: Callable[[Value], bool]) -> list[Node]:
    """Those of the nodes that depend on no earlier one."""
    shadow: set[Node] = set()
    found = []
    for node in sorted(nodes, key=_position):
        if node not in shadow:
            found.append(node)
            _descendants([node], shadow, stops_at)
    return found


def _position(node: Node) -> list[float]:
    owners = (scope.owner for scope in reversed(node.scope.ancestry))
    return [*(owner.rank for owner in owners if owner), node.rank]


def _check_reshapes(findings: Findings, types: InferredTypes) -> set[Node]:
    """Returns the faulty Reshape nodes, with the nodes that get a wrong shape from them."""
    spoiled: set[Node] = set()
    for scope in findings.model.main.walk():
        for node in scope.nodes:
            if node.op_type != "Reshape" or node.domain or node in spoiled:
                continue
            if node not in findings.masked and check_reshape(findings, node, types):
                spoiled.add(node)
                _descendants([node], spoiled)
    return spoiled
