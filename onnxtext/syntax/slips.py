"""The kinds of syntax error, and the list in which recovery collects them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from onnxtext.diagnostics import Code, Diagnostic, Fix, Related, Source, Span
from onnxtext.syntax.quick_parser import MAX_ERRORS

SYNTAX = Code("syntax", "The text is not protobuf text format.")
TOO_DEEP = Code("too-deep", "Messages are nested more deeply than protobuf can read.")
UNEXPECTED_END = Code("unexpected-end", "The text ends inside a block.")
CONFLICT_MARKER = Code("conflict-marker", "The text holds an unresolved merge conflict.")
BAD_CHARACTER = Code("bad-character", "A curly quote, no-break space or the like is in the text.")
BAD_COMMENT = Code("bad-comment", "A comment is written as in another language.")
LINE_ENDS = Code("line-ends", "Lines end in a lone CR, which does not end a comment.")
MISSING_QUOTE = Code("missing-quote", "A string lacks one of its quote marks.")
MISSING_BRACE = Code("missing-brace", "A block lacks its opening or closing brace.")
SURPLUS_BRACE = Code("surplus-brace", "A block has a brace too many.")
PUNCTUATION = Code("punctuation", "A comma, colon or bracket is missing, surplus or wrong.")

LOSSY = frozenset({SYNTAX.name, CONFLICT_MARKER.name})
"""After these errors the tree lacks a part of the text. After the others it is as was meant."""
FATAL = frozenset({TOO_DEEP.name, UNEXPECTED_END.name})
"""After these errors there is no telling how much the tree lacks."""

_NEARBY_LINES, _NEARBY_CHARACTERS = 3, 1000


class Slips:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._runs: list[list[Diagnostic]] = []
        self._latest_runs: dict[str, list[Diagnostic]] = {}

    @property
    def is_full(self) -> bool:
        """Whether there are more than will be reported."""
        return len(self._runs) > 2 * MAX_ERRORS

    def span(self, start: int, end: int) -> Span:
        return Span(self.source, start, end)

    def add(
        self,
        code: Code,
        message: str,
        start: int,
        end: int,
        hint: str = "",
        fix: Fix | str | None = None,
        related: Iterable[Related] = (),
    ) -> None:
        """A `fix` that is a string replaces the marked text."""
        span = self.span(start, end)
        diagnostic = code(message, span, hint=hint, related=related)
        self._runs.append(
            [replace(diagnostic, fix=Fix(span, fix) if isinstance(fix, str) else fix)]
        )

    def add_habit(
        self, code: Code, message: str, start: int, end: int, hint: str, fix: str
    ) -> None:
        """Add a slip that comes in runs, as in pasted text. A run is one error with one fix."""
        self.add(code, message, start, end, hint, fix)
        run = self._latest_runs.get(message)
        last = run[-1].span if run else None
        if run and last and self._are_near(last.end, start):
            run += self._runs.pop()
        else:
            self._latest_runs[message] = self._runs[-1]

    def insertion(self, position: int, text: str) -> Fix:
        return Fix(self.span(position, position), text)

    def diagnostics(self) -> list[Diagnostic]:
        return _in_order(map(self._summarise, self._runs))

    def _are_near(self, first: int, second: int) -> bool:
        if not 0 <= second - first <= _NEARBY_CHARACTERS:
            return False
        return self.source.text.count("\n", first, second) <= _NEARBY_LINES

    def _summarise(self, run: list[Diagnostic]) -> Diagnostic:
        fixes = [diagnostic.fix for diagnostic in run if diagnostic.fix]
        if len(fixes) < 2:
            return run[0]
        pieces, position = [], fixes[0].span.start
        for span, text in fixes:
            pieces += [self.source.text[position : span.start], text]
            position = span.end
        first, last = fixes[0].span, fixes[-1].span
        extent = "on this line" if first.line == last.line else f"up to line {last.line}"
        return replace(
            run[0],
            message=f"{run[0].message} (and {len(run) - 1:,} more {extent})",
            fix=Fix(self.span(first.start, last.end), "".join(pieces)),
        )


def merge_errors(syntax: list[Diagnostic], later: list[Diagnostic]) -> list[Diagnostic]:
    """Syntax errors and those found in the recovered tree, less any that repeat the former."""
    taken = [error.span for error in syntax if error.span and error.code == SYNTAX.name]
    news = [
        error
        for error in later
        if not (span := error.span) or all(not span.start <= t.start < span.end for t in taken)
    ]
    return _in_order([*syntax, *news])


def _in_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(
        diagnostics, key=lambda diagnostic: diagnostic.span.start if diagnostic.span else 0
    )
