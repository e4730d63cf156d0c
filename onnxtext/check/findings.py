"""What the rules have found so far, and which parts of the model that makes unreliable."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from google.protobuf.message import Message

from onnxtext import native
from onnxtext.diagnostics import Code, Diagnostic, LaterDiagnostic, Related, Span, counted
from onnxtext.graph.model import Model, Node, Scope, Value, plain_domain
from onnxtext.graph.versions import ir_version_of

REFUSED = Code("checker", "onnx.checker refuses the model for a reason that no other code covers.")

DETAIL_MARK = "#"
FUNCTIONS_IR = 8
MAX_RELATED = 3

_ERROR_KIND = re.compile(r"\[(?:Shape|Type)InferenceError\]|Inference error\(s\):")


class Place(NamedTuple):
    """An entry of a scope, or a field within that entry."""

    scope: Scope
    entry: Message
    path: tuple[str | int, ...] = ()
    node: Node | None = None

    def at(self, *path: str | int) -> Place:
        return self._replace(path=self.path + path)

    @property
    def span(self) -> Span | None:
        return self.scope.model.span(self.entry, *self.path)

    @property
    def where(self) -> str:
        return self.node.path if self.node else self.scope.path

    def note(self, message: str) -> Related:
        """A related place. A binary has no lines, so there the note names the node."""
        span = self.span
        return Related(f"{message}: {self.where}" if self.node and not span else message, span)


def place_of(node: Node, *path: str | int) -> Place:
    return Place(node.scope, node.proto, path, node)


def definition_of(value: Value) -> Place:
    scope, name = value
    if producer := value.producer:
        return place_of(producer, "output", producer.outputs.index(name))
    if scope.is_function:
        return Place(scope, scope.proto, ("input", list(scope.input_names).index(name)))
    tensor = value.initializer
    return Place(scope, value.declarations[0] if tensor is None else tensor, ("name",))


def opset_notes(node: Node) -> list[Related]:
    entries = node.scope.imports_of(node.domain)
    spans = (node.scope.model.span(entry, "version") for entry in entries[-1:])
    return [Related("the opset is set here", span) for span in spans if span]


def subject_of(name: str | bytes, detail: str | None = None) -> str:
    """A node's or value's name, with what tells this fault from others of its kind there."""
    if detail is None:
        return _text(name)
    return _text(name) + DETAIL_MARK + _text(detail).replace(DETAIL_MARK, "%23")


def scope_subject(scope: Scope) -> str:
    return subject_of(scope.owner.subject, scope.role) if scope.owner else scope.role


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def tidied(reason: str) -> str:
    """One of onnx's messages, on one line and without its boilerplate."""
    return " ".join(_ERROR_KIND.sub("", reason).split()).removesuffix(".")


def folded(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """The diagnostics, where the first warning of a frequent code stands for all of them."""
    found = list(diagnostics)
    counts = Counter(item.code for item in found if item.severity == "warning")
    frequent = {code: count for code, count in counts.items() if count > MAX_RELATED}
    result = []
    for item in found:
        if item.severity != "warning" or counts[item.code] <= MAX_RELATED:
            result.append(item)
        elif count := frequent.pop(item.code, 0):
            note = Related(f"and {counted(count - 1, 'more problem')} of this kind")
            result.append(replace(item, related=(*item.related, note)))
    return result


class Findings:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.diagnostics: list[Diagnostic] = []
        self.masked: set[Node] = set()
        """Nodes whose outputs can't be inferred, for a reason that is reported already."""
        self.undeclared: set[Value] = set()
        """Values whose declared types are not to be believed."""
        self.faulty_roots: set[Scope] = set()
        self._rules = 1
        self._met: set[tuple[Code, str]] = set()
        self._checkers: dict[Scope, native.PartChecker] = {}

    def report(
        self,
        code: Code,
        message: str,
        place: Place,
        subject: str | bytes,
        *,
        hint: str = "",
        related: Iterable[Related] = (),
        fix: str | None = None,
        as_warning: bool = False,
        rules: int = 1,
    ) -> None:
        """`as_warning` is for a fault that may do no harm here. `fix` replaces a string literal."""
        span = place.span
        # Where a text lacks the field, the span is that of the block around it.
        is_literal = span is not None and span.source.text.startswith(("'", '"'), span.start)
        diagnostic = code(
            message,
            span,
            hint=hint,
            related=related,
            subject=_text(subject),
            where=place.where,
            fix=fix if is_literal else None,
        )
        if diagnostic.severity == "error":
            self.faulty_roots.add(place.scope.root)
        if as_warning or not self.is_binding(place.scope):
            diagnostic = replace(diagnostic, severity="warning")
        is_later = max(rules, self._rules) > 1
        self.diagnostics.append(LaterDiagnostic(**vars(diagnostic)) if is_later else diagnostic)

    @contextmanager
    def under_later_rules(self) -> Iterator[None]:
        """For old rules where they meet what the first release did not look at."""
        self._rules = 2
        yield
        self._rules = 1

    def report_refusal(self, reason: str, place: Place, subject: str) -> None:
        self.report(REFUSED, f"onnx.checker refuses this: {tidied(reason)}", place, subject)

    def is_first(self, code: Code, subject: str) -> bool:
        """Whether a fault that shows in many places is met for the first time."""
        is_new = (code, subject) not in self._met
        self._met.add((code, subject))
        return is_new

    def discredit(self, value: Value) -> None:
        """Keep a value, whose fault is reported, from causing more reports."""
        self.undeclared.add(value)
        if value.producer:
            self.masked.add(value.producer)
        else:
            self.masked.update(value.readers)

    @property
    def error_count(self) -> int:
        return sum(item.severity == "error" for item in self.diagnostics)

    def is_binding(self, scope: Scope) -> bool:
        """Whether a fault here counts. Checker and runtimes both skip the training graphs."""
        if scope.root.is_function:
            return bool(self.model.proto.ir_version >= FUNCTIONS_IR)
        return all(outer.owner or outer is self.model.main for outer in scope.ancestry)

    @property
    def ir_version(self) -> int:
        return ir_version_of(self.model.proto)

    def objection(self, scope: Scope, kind: str, part: Message) -> str:
        """Why onnx.checker refuses one part of a scope, if it does."""
        root = scope.root
        if root not in self._checkers:
            opsets = usable_opsets(root)
            self._checkers[root] = native.PartChecker(self.ir_version, opsets)
        return self._checkers[root].objection(kind, part.SerializeToString())


def usable_opsets(scope: Scope) -> dict[str, int]:
    """A scope's imports as far as onnx can take them, with the default domain spelled ""."""
    domains = {plain_domain(entry.domain) for entry in scope.opset_imports}
    versions = {domain: scope.opset(domain) for domain in domains | {""}}
    return {
        domain: version
        for domain, version in versions.items()
        if isinstance(domain, str) and version is not None and 0 <= version < 1 << 31
    }
