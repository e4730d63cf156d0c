"""Rules on names: each value is defined once, and before it is read."""

from __future__ import annotations

from onnxtext.check.findings import (
    MAX_RELATED,
    Findings,
    Place,
    definition_of,
    place_of,
    scope_subject,
)
from onnxtext.diagnostics import Code, Related, counted, listed, nearest, quoted
from onnxtext.graph.hints import within_clause
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.graph.versions import lists_constants
from onnxtext.protos import FunctionProto
from onnxtext.syntax.literals import spell_string

UNDEFINED_VALUE = Code("undefined-value", "A node or an output names a value that nothing defines.")
DUPLICATE_VALUE = Code("duplicate-value", "A value is defined twice.")
DUPLICATE_NODE_NAME = Code("duplicate-node-name", "Two nodes of one graph have the same name.")
MISSING_NAME = Code("missing-name", "A graph, function, input, output or initializer has no name.")
OUTER_OUTPUT = Code("outer-output", "A subgraph gives a value of an outer graph as its output.")
UNSORTED = Code("unsorted-nodes", "A node stands before one that it reads from.")
CYCLE = Code("cycle", "A node depends on its own output.")
UNLISTED_INITIALIZER = Code(
    "unlisted-initializer", "Below IR version 4, an initializer is not among the graph's inputs."
)

_Read = tuple[Place, Value]

_MAX_SUGGESTIONS = 20
_MAX_CANDIDATES = 300


def check_node_names(findings: Findings, scope: Scope) -> None:
    # Runtimes give a function's nodes new names as they inline them.
    if scope.root.is_function:
        return
    first_of: dict[str, Node] = {}
    for node in scope.nodes:
        name = node.name
        if name and (first := first_of.setdefault(name, node)) is not node:
            # onnxruntime turns a Constant into an initializer before it looks at names.
            is_harmless = "Constant" in (first.op_type, node.op_type)
            if first.op_type == "Constant":
                first_of[name] = node
            verdict = "" if is_harmless else ", which onnxruntime refuses"
            findings.report(
                DUPLICATE_NODE_NAME,
                f"two nodes are named {quoted(name)}{verdict}",
                place_of(node, "name"),
                name,
                related=[place_of(first, "name").note("the first of them")],
                hint="number them: rename { kind: NODE unique: true }",
                as_warning=is_harmless,
            )


def check_values(findings: Findings, scopes: list[Scope]) -> None:
    undefined: dict[tuple[Scope, str], list[Place]] = {}
    late_reads: dict[Scope, list[_Read]] = {}
    for scope in scopes:
        _check_definitions(findings, scope)
        for node in scope.nodes:
            for slot, name in enumerate(node.inputs):
                if not name or _visible(name, scope, node):
                    continue
                place = place_of(node, "input", slot)
                if value := scope.find(name):
                    late_reads.setdefault(value.scope, []).append((place, value))
                else:
                    undefined.setdefault((scope.root, name), []).append(place)
                    findings.masked.add(node)
        for name, place in _interface(scope, "output"):
            if scope.defines(name) or not name:
                continue
            if scope.owner:
                findings.masked.add(scope.owner)
            if scope.find(name):
                message = f"the output {quoted(name)} is a value of an outer graph"
                identity = 'node { op_type: "Identity" input: "@in" output: "@out" }'
                step = f"insert {{ after: {spell_string(name)}{within_clause(scope)} {identity} }}"
                hint = f"pass it through a node of the subgraph: {step}"
                findings.report(OUTER_OUTPUT, message, place, name, hint=hint)
            else:
                undefined.setdefault((scope.root, name), []).append(place)
    for number, ((_, name), places) in enumerate(undefined.items()):
        _report_undefined(findings, name, places, suggest=number < _MAX_SUGGESTIONS)
    for scope, reads in late_reads.items():
        _report_order(findings, scope, reads)


def _visible(name: str, scope: Scope, reader: Node | None) -> Value | None:
    """The value that a name means for a node, counting only what is defined before that node."""
    while True:
        if name in scope.input_names or name in scope.initializers:
            return Value(scope, name)
        producer = scope.producers.get(name)
        if producer and (reader is None or producer.rank < reader.rank):
            return Value(scope, name)
        if scope.parent is None:
            return None
        scope, reader = scope.parent, scope.owner


def _interface(scope: Scope, field: str) -> list[tuple[str, Place]]:
    proto = scope.proto
    entries = getattr(proto, field)
    if isinstance(proto, FunctionProto):
        return [(name, Place(scope, proto, (field, slot))) for slot, name in enumerate(entries)]
    return [(entry.name, Place(scope, entry, ("name",))) for entry in entries]


def _initializers(scope: Scope) -> list[tuple[str, Place]]:
    if scope.is_function:
        return []
    dense, sparse = scope.graph.initializer, scope.graph.sparse_initializer
    return [(tensor.name, Place(scope, tensor, ("name",))) for tensor in dense] + [
        (tensor.values.name, Place(scope, tensor, ("values", "name"))) for tensor in sparse
    ]


def _check_definitions(findings: Findings, scope: Scope) -> None:
    if not scope.proto.name:
        kind = "function" if scope.is_function else "graph"
        place, hint = Place(scope, scope.proto), 'add a name to its block, such as name: "main"'
        if scope is findings.model.main:
            hint = 'name it: amend { set { at { graph { } } old { } new { name: "main" } } }'
        subject = scope_subject(scope)
        findings.report(MISSING_NAME, f"the {kind} has no name", place, subject, hint=hint)
    groups = {
        "input": _interface(scope, "input"),
        "output": _interface(scope, "output"),
        "initializer": _initializers(scope),
    }
    sources: dict[str, Place] = {}
    for kind, entries in groups.items():
        seen: dict[str, Place] = {}
        for name, place in entries:
            if not name and not scope.is_function:
                findings.report(MISSING_NAME, f"an {kind} has no name", place, f"({kind})")
                findings.masked.update(filter(None, [scope.owner]))
                findings.undeclared.add(Value(scope, name))
            elif seen.setdefault(name, place) is not place and kind != "output":
                _report_duplicate(findings, Value(scope, name), place, seen[name])
                _doubt(findings, Value(scope, name))
        if kind != "output":
            sources |= seen
    for node in scope.nodes:
        _check_results(findings, node, sources)
    if lists_constants(findings.model.proto) and not scope.is_function:
        _check_listing(findings, scope)


def _check_results(findings: Findings, node: Node, sources: dict[str, Place]) -> None:
    """`sources` are the inputs and initializers of the node's scope."""
    scope = node.scope
    slots: dict[str, int] = {}
    is_reported = False
    for slot, name in enumerate(node.outputs):
        first = _visible(name, scope, node) if name else None
        if first or (name and slots.setdefault(name, slot) < slot):
            first = first or Value(scope, name)
            earlier = sources.get(name) if first.scope is scope else None
            place = place_of(node, "output", slot)
            # A pasted node is one fault, however many outputs it has.
            if not is_reported:
                _report_duplicate(findings, first, place, earlier or definition_of(first))
            is_reported = True
            _doubt(findings, first)
            findings.masked.add(node)


def _report_duplicate(findings: Findings, value: Value, place: Place, first: Place) -> None:
    findings.report(
        DUPLICATE_VALUE,
        f"the value {quoted(value.name)} is defined twice",
        place,
        value.name,
        related=[first.note("first defined here" if first.span else "it is first defined before")],
        hint="every value needs a name of its own, which no enclosing graph has used",
    )


def _doubt(findings: Findings, value: Value) -> None:
    """Its readers may mean either definition."""
    if value not in findings.undeclared:
        findings.undeclared.add(value)
        findings.masked.update(value.readers)


def _check_listing(findings: Findings, scope: Scope) -> None:
    tensors = [tensor for tensor in scope.graph.initializer if tensor.name]
    unlisted = [tensor for tensor in tensors if tensor.name not in scope.input_names]
    if unlisted:
        names = listed([tensor.name for tensor in unlisted])
        findings.report(
            UNLISTED_INITIALIZER,
            f"at IR version {findings.ir_version} each initializer must also be an input; "
            f"the inputs lack {names}",
            Place(scope, unlisted[0], ("name",)),
            scope_subject(scope),
            hint="list it, or raise the version: set_model { ir_version: 4 }",
        )


def _report_undefined(findings: Findings, name: str, places: list[Place], *, suggest: bool) -> None:
    first, *others = places
    related = [place.note("also named here") for place in others[:MAX_RELATED]]
    if len(others) > MAX_RELATED:
        related.append(Related(f"and in {counted(len(others) - MAX_RELATED, 'more place')}"))
    meant = _likely_meant(name, first) if suggest else None
    hint = "define it as an input, an initializer or a node's output"
    if meant:
        unread = "" if meant.is_used else ", and nothing reads it"
        related.append(definition_of(meant).note(f"{quoted(meant.name)} is defined here{unread}"))
        hint = f"did you mean {quoted(meant.name)}?"
    kind = "value" if first.node else "output"
    findings.report(
        UNDEFINED_VALUE,
        f"nothing defines the {kind} {quoted(name)}",
        first,
        name,
        related=related,
        hint=hint,
        fix=meant and spell_string(meant.name),
    )


def _likely_meant(name: str, place: Place) -> Value | None:
    """A similar name, preferably one that has lost its readers; else the only such one."""
    scopes = place.scope.ancestry if place.node else [place.scope]
    own = place.node.outputs if place.node else []
    values = [Value(scope, each) for scope in scopes for each in scope.names() if each not in own]
    unread = [v for v in values if v.name not in v.scope.uses and not v.is_output]
    for candidates in (unread, values):
        similar = [value for value in candidates if _may_resemble(name, value.name)]
        by_name = {value.name: value for value in similar[:_MAX_CANDIDATES]}
        if match := nearest(name, by_name):
            return by_name[match]
    return unread[0] if len(unread) == 1 else None


def _may_resemble(first: str, second: str) -> bool:
    """A cheap filter, since graphs hold thousands of long names that differ in a digit or two."""
    half = len(first) // 2
    shares_half = (
        first[:half] == second[:half] or first[half + 1 :] == second[half + 1 - len(first) :]
    )
    return abs(len(first) - len(second)) <= 3 and (shares_half or len(first) < 8)


def _report_order(findings: Findings, scope: Scope, reads: list[_Read]) -> None:
    if not _report_cycles(findings, scope, reads):
        _report_unsorted(findings, scope, reads)


def _report_unsorted(findings: Findings, scope: Scope, reads: list[_Read]) -> None:
    place, value = reads[0]
    related = [definition_of(value).note("it is written later")]
    if len(reads) > 1:
        related.append(Related(f"{len(reads):,} reads in this graph come too early"))
    findings.report(
        UNSORTED,
        f"{quoted(value.name)} is read before the node that writes it",
        place,
        scope_subject(scope),
        related=related,
        hint="nodes must stand in dependency order; the step sort { } puts them so",
    )


def _report_cycles(findings: Findings, scope: Scope, reads: list[_Read]) -> bool:
    """Each cycle holds a read that comes too early, and that is where it is reported."""
    order = dependency_order(scope)
    positions = {node: position for position, node in enumerate(order)}
    early = {place.node and place.node.within(scope): (place, value) for place, value in reads}
    closing: dict[Value, Place] = {}
    for start, node in enumerate(order):
        for name in node.needs():
            producer = scope.producers.get(name)
            # A name that is visible to its own producer has an earlier definition.
            if producer and positions[producer] >= start and not _visible(name, scope, producer):
                members = (order[at] for at in range(positions[producer], start - 1, -1))
                place, value = next(filter(None, map(early.get, members)), reads[0])
                closing[value] = place
                findings.masked.add(node)
    for value, place in closing.items():
        findings.report(
            CYCLE,
            f"the node reads {quoted(value.name)}, which depends on the node's own output",
            place,
            # Which of its values a cycle is reported at depends on the order of the nodes.
            scope_subject(scope),
            related=[definition_of(value).note(f"{quoted(value.name)} is written here")],
            hint="a graph can't have a cycle; repetition needs a Loop or Scan node",
        )
    return bool(closing)
