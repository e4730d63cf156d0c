"""The nodes, values and imports that break the limits of an `expect` step."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from onnxtext.analysis.frames import Frame
from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import Code, Diagnostic, Related, Span, counted, quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.dims import Symbol, symbols_in
from onnxtext.ops.types import UNKNOWN, ValueType, innermost, unwrap
from onnxtext.syntax.literals import spell_string

UNMET = Code("unmet-expectation", "What an `expect` step asserts does not hold.")


class Offender(NamedTuple):
    noun: str
    trait: str
    """What it shares with others of its kind, as in "3 values with the type FLOAT"."""
    message: str
    subject: str = ""
    span: Span | None = None
    hint: str = ""


def offending_node(node: Node, trait: str) -> Offender:
    return Offender("node", trait, node.path, node.subject, node.scope.model.span(node.proto))


def offending_value(value: Value, found: ValueType | None, trait: str) -> Offender:
    node, scope = value.producer, value.scope
    origin = f", from {node.path}" if node else f", in {scope.path}" if scope.path else ""
    entries = [node.proto if node else value.initializer, *value.declarations]
    entry = next((entry for entry in entries if entry is not None), None)
    span = None if entry is None else scope.model.span(entry)
    state = found or "of an unknown type"
    return Offender("value", trait, f"{quoted(value.name)} is {state}{origin}", value.name, span)


def grouped(offenders: Iterable[Offender], span: Span, limit: int | None) -> list[Diagnostic]:
    """One diagnostic for each kind of offender, with notes on `limit` of them."""
    groups: dict[tuple[str, str, str], list[Offender]] = {}
    for offender in offenders:
        groups.setdefault((offender.noun, offender.trait, offender.hint), []).append(offender)
    found = []
    for (noun, trait, hint), members in groups.items():
        notes = [Related(it.message, it.span) for it in members[:limit]]
        if left := len(members) - len(notes):
            notes.append(Related(f"and {left:,} more, which check --expect lists"))
        message = f"the model has {counted(len(members), noun)} with {trait}"
        found.append(UNMET(message, span, related=notes, hint=hint))
    return found


def tensor_types(analysis: Analysis) -> Iterator[tuple[Value, ValueType]]:
    """A value of a function comes with the type of each call."""
    for scope in analysis.model.scopes():
        for name in scope.names():
            value = Value(scope, name)
            for found in analysis.types_in_calls(value):
                while found and found.other:
                    found = unwrap(found)[1]
                yield value, found or ValueType(0, None)


def reached_nodes(model: Model, allowed: Collection[str] = ()) -> Iterator[Node]:
    """Those of the main graph and of the functions that it calls, but for `allowed` operators."""
    pending, seen = [model.main], {model.main}
    for root in pending:
        for node in (node for scope in root.walk() for node in scope.nodes):
            if node.qualified_op in allowed:
                continue
            yield node
            if (body := model.function_of(node)) and body not in seen:
                seen.add(body)
                pending.append(body)


def idle_functions(model: Model) -> set[Scope]:
    """Those that never run, so that nothing is known of their inputs."""
    called = map(model.function_of, reached_nodes(model) if model.functions else ())
    return {*model.functions.values()}.difference(called)


def other_operators(model: Model, allowed: Collection[str]) -> Iterator[Offender]:
    """A function that is not allowed as an operator is looked into, as inlining would show."""
    for node in reached_nodes(model, allowed):
        yield offending_node(node, f"the operator {quoted(node.qualified_op)}")


def newer_opsets(model: Model, limit: int) -> Iterator[Offender]:
    for scope in (model.main, *model.functions.values()):
        if (opset := scope.opset()) is not None and opset > limit:
            entry = scope.imports_of("")[-1:]
            span = model.span(entry[0], "version") if entry else None
            message = f"{scope.path or 'the model'} has opset {opset}"
            yield Offender("import", f"an opset above {limit}", message, scope.path, span)


def free_sizes(analysis: Analysis) -> Iterator[Offender]:
    """The inputs that are not static, and the values where another free size first appears."""
    model, main, origins = analysis.model, analysis.main, _Origins()
    for name in model.main.input_names:
        found = (main.facts[name] or UNKNOWN).type
        if not _is_static(found):
            origins.seen.update(_symbols(found))
            offender = offending_value(Value(model.main, name), found, "a free size")
            yield offender._replace(noun="input", hint=_how_to_fix(name, found))
    yield from dict.fromkeys(origins.within(main))


class _Origins:
    def __init__(self) -> None:
        self.seen: set[Symbol] = set()

    def within(self, frame: Frame) -> Iterator[Offender]:
        scope = frame.scope
        for name in scope.input_names if scope.owner else ():
            is_inherited = not all(_is_static(it) for it in _types(frame, scope.owner))
            yield from self._judge(frame, name, is_inherited)
        for node in frame.outcomes:
            inner = [it for body in frame.bodies.get(node, ()) for it in self.within(body)]
            yield from inner
            is_inherited = bool(inner) or not all(map(_has_rank, _types(frame, node)))
            for name in filter(None, node.outputs):
                yield from self._judge(frame, name, is_inherited)

    def _judge(self, frame: Frame, name: str, is_inherited: bool) -> Iterator[Offender]:
        value, found = Value(frame.scope, name), (frame.facts[name] or UNKNOWN).type
        if _is_static(found) or not value.is_used:
            return
        symbols = _symbols(found)
        is_new = not symbols or not symbols <= self.seen
        self.seen |= symbols
        if is_new and not is_inherited:
            trait = "a size that only a run tells" if _has_rank(found) else "an unknown shape"
            hint = "" if _has_rank(found) else "if you know the shape, declare it with set_shape"
            yield offending_value(value, found, trait)._replace(hint=hint)


def _types(frame: Frame, node: Node | None) -> list[ValueType | None]:
    names = node.inputs if node else ()
    return [fact.type for name in names if (fact := frame.facts[name])]


def _has_rank(found: ValueType | None) -> bool:
    return found is not None and innermost(found).dims is not None


def _is_static(found: ValueType | None) -> bool:
    dims = innermost(found).dims if found else None
    return dims is not None and all(isinstance(dim, int) for dim in dims)


def _symbols(found: ValueType | None) -> set[Symbol]:
    dims = innermost(found).dims if found else None
    return {symbol for dim in dims or () for symbol in symbols_in(dim)}


def _how_to_fix(name: str, found: ValueType | None) -> str:
    if found is None or found.dims is None:
        return "choose its sizes with set_shape"
    dims = ", ".join(str(dim) if isinstance(dim, int) else "SIZE" for dim in found.dims)
    return f"choose its sizes: set_shape {{ name: {spell_string(name)} dims: [{dims}] }}"
