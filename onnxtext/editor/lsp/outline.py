"""The structure of a text, for outlines and folding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnxtext.diagnostics import as_text, printable
from onnxtext.editor.grammar import Patch, string_in, string_of
from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.syntax.tree import Field

_TITLES = ("name", "output", "key", "domain")
_LONGEST_DETAIL = 80


class Symbol(NamedTuple):
    name: str
    detail: str
    kind: str
    """The name of the field, or "step"."""
    block: Field
    children: list[Symbol]


def outline(analysis: Analysis) -> list[Symbol]:
    """A patch's steps; or a model's graphs and functions with their entries."""
    root, text = analysis.tree.root, analysis.tree.source.text
    if analysis.language is not Patch:
        return _entries(analysis, root) if analysis.language else []
    return [
        Symbol(step.name, _excerpt(text, step), "step", step, [])
        for step in root.fields or ()
        if step.fields is not None
    ]


def folds(root: Field, line_of: Callable[[int], int]) -> Iterator[tuple[int, int]]:
    """The first and last line of each block or list that has several, outermost first."""
    pending, previous = list(reversed(root.fields or ())), -1
    while pending:
        field = pending.pop()
        first, last = line_of(field.name_start), line_of(field.outer_end - 1)
        if first < last:
            if first > previous:
                yield first, last
                previous = first
            pending += (f for f in reversed(field.fields or ()) if f.fields or f.brackets)


def _entries(analysis: Analysis, block: Field) -> list[Symbol]:
    symbols = []
    for entry in block.fields or ():
        if entry.fields is None:
            continue
        title = next(filter(None, (string_in(entry, name) for name in _TITLES)), "")
        detail = string_of(entry.first("op_type")) or entry.name
        name = printable(title).strip() or entry.name
        symbols.append(Symbol(name, printable(detail), entry.name, entry, _within(analysis, entry)))
    return symbols


def _within(analysis: Analysis, entry: Field) -> list[Symbol]:
    if entry in analysis.scopes or entry.name == "training_info":
        return _entries(analysis, entry)
    return [
        Symbol(
            printable(as_text(scope.role)).strip() or body.name,
            "graph",
            "graph",
            body,
            _entries(analysis, body),
        )
        for attribute in entry.all("attribute")
        for body in attribute.fields or ()
        if (scope := analysis.scopes.get(body))
    ]


def _excerpt(text: str, block: Field) -> str:
    start = block.value_start + 1
    return printable(" ".join(text[start : min(block.end - 1, start + _LONGEST_DETAIL)].split()))
