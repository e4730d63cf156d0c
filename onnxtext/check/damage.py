"""Telling a model's own problems from those that merely follow from errors in its text."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from onnxtext.check.findings import REFUSED
from onnxtext.check.rules import name_rules, type_rules
from onnxtext.check.rules.inference_rules import CANNOT_RUN, RESHAPE_COUNT
from onnxtext.codec.schema import MODEL
from onnxtext.codec.text.typos import intended_field
from onnxtext.diagnostics import Diagnostic, Span
from onnxtext.syntax import slips
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.tree import Field, Tree

_GRAPHS = frozenset({"graph", "g", "graphs", "functions", "initialization", "algorithm"})
_VITAL = ("graph", "opset_import", "ir_version")
_ABOUT_NAMES = frozenset(
    code.name for code in (name_rules.UNDEFINED_VALUE, name_rules.UNLISTED_INITIALIZER)
)
_ABOUT_TYPES = frozenset(
    code.name
    for code in (
        *(type_rules.WRONG_TYPE, type_rules.INFERENCE, type_rules.TYPE_CONFLICT),
        *(type_rules.SHAPE_CONFLICT, RESHAPE_COUNT, CANNOT_RUN, REFUSED),
    )
)
_REACH = 10_000
_WORD = re.compile(r"""[^\s"',\[\]{}]+""")


def without_consequences(
    problems: Iterable[Diagnostic], tree: Tree, errors: Sequence[Diagnostic]
) -> list[Diagnostic]:
    """Those problems of a leniently read model that would remain if the text's errors were mended.

    Warnings go too, since a lost block leaves others unused.
    """
    errors = [error for error in errors if error.severity == "error"]
    mended = {error.code for error in tree.errors} - slips.LOSSY - slips.FATAL
    harmful = [error for error in errors if error.code not in mended]
    if not harmful:
        return list(problems)
    if len(errors) >= MAX_ERRORS or any(_is_fatal(error, tree) for error in harmful):
        return []
    damage = _Damage(tree, harmful)
    return [p for p in problems if p.severity == "error" and not damage.explains(p)]


def _is_fatal(error: Diagnostic, tree: Tree) -> bool:
    if error.code in slips.FATAL or error.span is None:
        return True
    top = next(_fields_at(tree.root, error.span.start), None)
    if top and top.name == "graph" and top.fields is not None and error.span.start > top.start:
        return False
    name = top.name if top else tree.source.text[error.span.start : error.span.end]
    lacking = any(not tree.root.first(vital) for vital in _VITAL)
    return lacking or intended_field(name, MODEL.by_name) in (*_VITAL, "functions")


class _Damage:
    """The entries of graphs that have errors, and the names that depend on those."""

    def __init__(self, tree: Tree, errors: list[Diagnostic]) -> None:
        self.tree = tree
        self.entries: set[Field] = set()
        self.lost: set[str] = set()
        """Names that may lack their definitions."""
        self.lost_unknown_names = False
        for error in errors:
            assert error.span
            self._add(error.code, error.span)
        self.untyped = set(self.lost)
        """Names whose types or shapes may be wrong."""
        for node in tree.root.walk():
            if node.name == "node" and self._reads_untyped(node):
                self.untyped.update(_strings(node, "output"))

    def explains(self, problem: Diagnostic) -> bool:
        entries = self._entries_at(problem.span.start) if problem.span else []
        if not entries or entries[-1] in self.entries:
            return True
        if problem.code in _ABOUT_NAMES:
            return self.lost_unknown_names or problem.subject in self.lost
        if problem.code not in _ABOUT_TYPES:
            return False
        is_untyped = not self.untyped.isdisjoint(_strings(entries[-1], "name"))
        return self.lost_unknown_names or is_untyped or self._reads_untyped(entries[-1])

    def _add(self, code: str, span: Span) -> None:
        entries = self._entries_at(span.start)
        self.entries.update(entries)
        if code == slips.CONFLICT_MARKER.name or not entries or entries[-1].name in _GRAPHS:
            self.lost_unknown_names |= code in slips.LOSSY
        for entry in entries:
            self.lost.update(_strings(entry, "output"))
        if entries and entries[-1].name not in _GRAPHS:
            # A misspelt field has no known role, so any word may be a name that the entry defines.
            entry = entries[-1]
            words = _WORD.findall(span.source.text, entry.start, min(entry.end, span.end + _REACH))
            self.lost |= set(words) - set(_strings(entry, "input"))

    def _reads_untyped(self, entry: Field) -> bool:
        read = (name for field in entry.walk() for name in _strings(field, "input"))
        return not self.untyped.isdisjoint(read)

    def _entries_at(self, offset: int) -> list[Field]:
        """The fields of the model and of its graphs that cover an offset, outermost first."""
        entries, parent = [], "graph"
        for field in _fields_at(self.tree.root, offset):
            if parent in _GRAPHS:
                entries.append(field)
            parent = field.name
        return entries


def _fields_at(block: Field, offset: int) -> Iterator[Field]:
    while block.fields:
        index = max(0, bisect_right(block.fields, offset, key=lambda field: field.start) - 1)
        near = block.fields[index : index + 2]
        found = next((field for field in near if field.name_start <= offset < field.end), None)
        if found is None:
            return
        yield (block := found)


def _strings(entry: Field, name: str) -> list[str]:
    return [field.text[1:-1] for field in entry.all(name) if field.text]
