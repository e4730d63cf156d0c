"""Telling a model's own problems from those that merely follow from errors in its text."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from onnxtext.codec.schema import MODEL
from onnxtext.codec.text_slips import intended_field
from onnxtext.diagnostics import Diagnostic, Span
from onnxtext.syntax import slips
from onnxtext.syntax.parser import MAX_ERRORS
from onnxtext.syntax.tree import Field, Tree

_GRAPHS = frozenset({"graph", "g", "graphs", "functions", "initialization", "algorithm"})
_VITAL = ("graph", "opset_import", "ir_version")
_NAME_FIELDS = ("name", "input", "output")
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
    damage = _Damage(tree, [error.span for error in harmful if error.span])
    return [p for p in problems if p.severity == "error" and not damage.explains(p)]


def _is_fatal(error: Diagnostic, tree: Tree) -> bool:
    if error.code in slips.FATAL or error.span is None:
        return True
    top = next(_fields_at(tree.root, error.span.start), None)
    if top and top.name == "graph" and top.fields is not None and error.span.start > top.start:
        return False
    name = top.name if top else tree.source.text[error.span.start : error.span.end]
    lacking = any(not tree.root.first(vital) for vital in _VITAL)
    return lacking or intended_field(name, MODEL.by_name) in _VITAL


class _Damage:
    """The entries of graphs that have errors, and the names that they may have lost."""

    def __init__(self, tree: Tree, spans: list[Span]) -> None:
        self.tree = tree
        self.entries: set[Field] = set()
        self.names: set[str] = set()
        for span in spans:
            entries = self._entries_at(span.start)
            self.entries.update(entries)
            source = tree.source.text
            start = source.rfind("\n", 0, span.start) + 1
            end = source.find("\n", span.end) % (len(source) + 1)
            if entries and entries[-1].name not in _GRAPHS:
                start, end = entries[-1].start, entries[-1].end
            self.names.update(_WORD.findall(source, start, min(end, start + 100_000)))
            for entry in entries[-1:]:
                self.names.update(_strings(entry, *_NAME_FIELDS))

    def explains(self, problem: Diagnostic) -> bool:
        if problem.span is None:
            return True
        entries = self._entries_at(problem.span.start)
        if not entries or entries[-1] in self.entries:
            return True
        marked = problem.span.source.text[problem.span.start : problem.span.end]
        field = list(_fields_at(self.tree.root, problem.span.start))[-1]
        if field.name in _NAME_FIELDS and field.fields is None:
            return marked[1:-1] in self.names
        if field.name in ("op_type", "domain") and problem.fix:
            return False
        names = _strings(entries[-1], "input" if entries[-1].name == "node" else "name")
        return not self.names.isdisjoint(names)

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


def _strings(entry: Field, *names: str) -> list[str]:
    return [field.text[1:-1] for name in names for field in entry.all(name) if field.text]
