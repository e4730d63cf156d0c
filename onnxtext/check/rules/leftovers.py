"""Warnings on what a model carries without need. Each kind is reported once."""

from __future__ import annotations

from onnxtext.check.findings import Findings, Place, place_of
from onnxtext.diagnostics import Code, counted, listed, quoted
from onnxtext.graph.mentions import annotations_of, in_annotation, needed_without_readers
from onnxtext.graph.model import Scope

UNUSED_NODE = Code("unused-node", "Nothing reads any output of a node.", "warning")
UNUSED_INITIALIZER = Code("unused-initializer", "Nothing reads an initializer.", "warning")
STALE_NAME = Code(
    "stale-name", "`value_info` or an annotation names a value that does not exist.", "warning"
)
DUPLICATE_ENTRY = Code("duplicate-entry", "An output or `value_info` is listed twice.", "warning")

_WORDING = {
    UNUSED_NODE: ("nothing reads the outputs of", "node", "the step prune { } drops such nodes"),
    UNUSED_INITIALIZER: ("nothing reads", "initializer", "the step prune { } drops them"),
    STALE_NAME: (
        "an entry describes, but nothing defines,",
        "value",
        "the step strip { what: VALUE_INFO } drops all value_info",
    ),
    DUPLICATE_ENTRY: ("one list has several entries for", "value", ""),
}

_Finds = list[tuple[str, Place]]


def check_leftovers(findings: Findings, scopes: list[Scope]) -> None:
    nodes: _Finds = []
    initializers: _Finds = []
    stale: _Finds = []
    repeated: _Finds = []
    kept = {value.name for value in needed_without_readers(findings.model)}
    for scope in scopes:
        annotated = _annotated_names(scope)
        used = {*scope.uses, *scope.output_names, *scope.passed_through, *kept, *dict(annotated)}
        dead = [node for node in scope.nodes if used.isdisjoint(node.outputs)]
        nodes += [(node.subject, place_of(node)) for node in dead]
        for name in scope.initializers:
            if name not in used:
                initializers.append((name, Place(scope, scope.initializers[name], ("name",))))
        stale += [(name, place) for name, place in annotated if not scope.find(name)]
        for name, declarations in scope.declared.items():
            if not scope.defines(name) and not scope.find(name) and name not in scope.output_names:
                stale.append((name, Place(scope, declarations[0], ("name",))))
        repeated += _repeated_entries(scope)
    _report(findings, UNUSED_NODE, nodes)
    _report(findings, UNUSED_INITIALIZER, initializers)
    _report(findings, STALE_NAME, stale)
    _report(findings, DUPLICATE_ENTRY, repeated)


def _annotated_names(scope: Scope) -> _Finds:
    return [
        (getattr(*mention), Place(scope, annotation))
        for annotation in annotations_of(scope)
        for mention in in_annotation(annotation)
    ]


def _repeated_entries(scope: Scope) -> _Finds:
    found = []
    for entries in [scope.proto.value_info, *([] if scope.is_function else [scope.graph.output])]:
        seen = set()
        for entry in entries:
            if entry.name in seen:
                found.append((entry.name, Place(scope, entry, ("name",))))
            seen.add(entry.name)
    return found


def _report(findings: Findings, code: Code, finds: _Finds) -> None:
    if finds:
        fault, noun, hint = _WORDING[code]
        (first, place), names = finds[0], [name for name, _ in finds]
        several = f"{counted(len(names), noun)}: {listed(names)}"
        which = several if len(names) > 1 else f"the {noun} {quoted(first)}"
        findings.report(code, f"{fault} {which}", place, first, hint=hint)
