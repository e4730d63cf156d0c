"""Parsing an edited text without reading again the fields that lie far from the edit.

Runs of such fields are blanked out, which keeps all offsets and line numbers. The parser reads the
rest, with its usual recovery, and the old fields are put back into the new tree.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from onnxtext.diagnostics import Diagnostic, Source, Span
from onnxtext.editor.lsp.buffer import difference
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.slips import FATAL
from onnxtext.syntax.splices import Editor, Splice, apply_splices
from onnxtext.syntax.tree import Comment, Field, Tree, shift_fields, shifted_comments

_NEIGHBOURS = 2
"""How many fields on each side of an edit or an error are read again, for recovery to judge by."""
_FEWEST_LINES = 4
"""Slips that are closer than this may count as one, so no run may part them."""

_Range = tuple[int, int]


class _Run(NamedTuple):
    """Whole lines of the old text, which hold whole fields of one block."""

    path: tuple[Field, ...]
    """The blocks around it, without the root."""
    fields: list[Field]
    comments: list[Comment]
    start: int
    end: int


def reparse(old: Tree, source: Source, parse: Callable[[Source], Tree]) -> Tree:
    """What `parse(source)` gives. The old tree is taken apart for it, and is void afterwards.

    Only recovery's guess at a missing brace may differ, as it then sees less of the indentation.
    """
    if not _is_whole(old):
        return parse(source)
    edit = difference(old.source.text, source.text)
    growth = len(source.text) - len(old.source.text)

    def moved(offset: int) -> int:
        return offset + growth if offset >= edit.end else offset

    unsettled = [edit[:2], *_ranges(old.errors)]
    runs = list(_runs(Editor(old.source.text, bool), (), old.root, unsettled))
    blanks = [_blank(source.text, moved(run.start), moved(run.end)) for run in runs]
    new = parse(Source(source.name, apply_splices(source.text, blanks)))
    hosts = [
        _host(new.root, run.path, blank, moved) for run, blank in zip(runs, blanks, strict=True)
    ]
    faults = _ranges(new.errors)
    reaches_blank = any(a < blank.end and blank.start < b for a, b in faults for blank in blanks)
    if runs and (None in hosts or reaches_blank or not _is_whole(new)):
        return parse(source)
    for run, blank, host in zip(runs, blanks, filter(None, hosts), strict=True):
        _put_back(run, host, blank.start - run.start)
    return Tree(source, new.root, [_rebound(error, source) for error in new.errors])


def _is_whole(tree: Tree) -> bool:
    """Whether the errors mark all the places that are wrong."""
    return len(tree.errors) < MAX_ERRORS and all(error.code not in FATAL for error in tree.errors)


def _ranges(errors: list[Diagnostic]) -> list[_Range]:
    spans = [error.span for error in errors]
    spans += [error.fix.span for error in errors if error.fix]
    spans += [note.span for error in errors for note in error.related]
    return [(span.start, span.end) for span in spans if span]


def _runs(
    editor: Editor, path: tuple[Field, ...], block: Field, unsettled: list[_Range]
) -> Iterator[_Run]:
    fields, comments = block.fields or [], block.comments or []
    near = [(start, end) for start, end in unsettled if start <= block.end and block.start <= end]
    kept = {0, len(fields) - 1}
    for start, end in near:
        first = bisect_left(fields, start, key=lambda field: field.end) - _NEIGHBOURS
        last = bisect_right(fields, end, key=lambda field: field.start) + _NEIGHBOURS
        kept.update(range(max(0, first), min(last, len(fields))))
    indices = sorted(kept) if fields else []

    def line_start(index: int) -> int | None:
        field = fields[index]
        continues = field.brackets is not None and field.brackets is fields[index - 1].brackets
        return None if continues else editor.line_start_before(field.name_start)

    for before, after in pairwise(indices):
        first = next((index for index in range(before + 1, after) if line_start(index)), after)
        last = next((index for index in range(after, first, -1) if line_start(index)), first)
        start, end = line_start(first) or 0, line_start(last) or 0
        if editor.text.count("\n", start, end) >= _FEWEST_LINES:
            within = (bisect_left(comments, at, key=lambda c: c.start) for at in (start, end))
            yield _Run(path, fields[first:last], comments[slice(*within)], start, end)
    for index in indices:
        if fields[index].fields:
            yield from _runs(editor, (*path, fields[index]), fields[index], near)


def _blank(text: str, start: int, end: int) -> Splice:
    return Splice(start, end, ("\n" * text.count("\n", start, end)).rjust(end - start))


def _host(
    block: Field, path: tuple[Field, ...], blank: Splice, moved: Callable[[int], int]
) -> Field | None:
    """The new block that holds a blank between two of its fields, if it is the one that it was."""
    for old in (*path, None):
        fields = block.fields or []
        index = bisect_left(fields, blank.start, key=lambda field: field.start)
        if not index:
            return None
        if old is None:
            is_clear = index < len(fields) and fields[index].name_start >= blank.end
            return block if is_clear and fields[index - 1].outer_end <= blank.start else None
        block = fields[index - 1]
        if (block.name, block.value_start) != (old.name, moved(old.value_start)):
            return None
    return None


def _put_back(run: _Run, host: Field, shift: int) -> None:
    assert host.fields is not None
    if shift:
        shift_fields(run.fields, shift)
    index = bisect_left(host.fields, run.start + shift, key=lambda field: field.start)
    host.fields[index:index] = run.fields
    if run.comments:
        host.comments = sorted([*(host.comments or ()), *shifted_comments(run.comments, shift)])


def _rebound(error: Diagnostic, source: Source) -> Diagnostic:
    def within(span: Span) -> Span:
        return span._replace(source=source)

    return replace(
        error,
        span=error.span and within(error.span),
        related=tuple(
            note._replace(span=note.span and within(note.span)) for note in error.related
        ),
        fix=error.fix and error.fix._replace(span=within(error.fix.span)),
    )
