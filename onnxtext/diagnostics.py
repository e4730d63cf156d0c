"""The one type in which every layer reports a problem, and how it prints."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from onnxtext.name_groups import fold_names

Severity = Literal["error", "warning"]

_EXCERPT_WIDTH = 120
_FEW = 3


class Source:
    """A named text, and the encoding to write it back in."""

    def __init__(self, name: str, text: str, encoding: str = "utf-8") -> None:
        self.name = name
        self.text = text
        self.encoding = encoding

    @cached_property
    def line_starts(self) -> list[int]:
        # Only LF ends a line: string literals may hold U+2028 and the like.
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both counted from 1."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.start)[1]

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class Related(NamedTuple):
    message: str
    span: Span | None = None


class Fix(NamedTuple):
    """A replacement that an editor can apply."""

    span: Span
    text: str


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    severity: Severity = "error"
    span: Span | None = None
    related: tuple[Related, ...] = ()
    hint: str = ""
    subject: str = ""
    """The name of the node or value at fault. With the code, it identifies a known problem."""
    where: str = ""
    """The node and its subgraph path."""
    file: str = ""
    """The file at fault, where no span names it."""
    fix: Fix | None = None

    def __str__(self) -> str:
        place = str(self.span) if self.span else self.file
        lines = [(f"{place}: " if place else "") + f"{self.severity}[{self.code}]: {self.message}"]
        lines += _excerpt(self.span)
        if self.where:
            lines.append(f"  at {self.where}")
        for message, span in self.related:
            lines.append(f"  note: {message}" + (f" ({span})" if span else ""))
            lines += _excerpt(span)
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(map(printable, lines))


class LaterDiagnostic(Diagnostic):
    """One that only the second set of rules finds, so that a text from before could not list it."""


def rules_of(diagnostic: Diagnostic) -> int:
    return 2 if isinstance(diagnostic, LaterDiagnostic) else 1


class Error(Exception):
    """The input was read and is wrong."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class AccessError(Error):
    """A file can't be read or written, or the request itself is wrong."""


class Code:
    """A kind of problem. Its name is stable, and its summary goes into the docs."""

    def __init__(self, name: str, summary: str, severity: Severity = "error") -> None:
        self.name = name
        self.summary = summary
        self.severity = severity

    def __call__(
        self,
        message: str,
        span: Span | None = None,
        *,
        hint: str = "",
        related: Iterable[Related] = (),
        subject: str = "",
        where: str = "",
        file: str = "",
        fix: str | None = None,
    ) -> Diagnostic:
        """A diagnostic of this kind. `fix` is the text that should stand in place of the span."""
        repair = Fix(span, fix) if span and fix is not None else None
        return Diagnostic(
            self.name, message, self.severity, span, (*related,), hint, subject, where, file, repair
        )


def raise_errors(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Raise if there is an error among the diagnostics; else return them."""
    found = tuple(diagnostics)
    if any(diagnostic.severity == "error" for diagnostic in found):
        raise Error(*found)
    return found


def printable(text: str) -> str:
    """Text that can't move the cursor, end the line or reorder it on a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_text(name: str | bytes) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def quoted(name: str | bytes) -> str:
    """A name from a model, as it stands in a message."""
    text = as_text(name)
    if len(text) > 200:
        text = text[:200] + "..."
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` is most likely a misspelling of."""
    from difflib import get_close_matches

    # Comparing is quadratic in the length, and nobody mistypes a name this long.
    short = {name.lower(): name for name in candidates if isinstance(name, str) and len(name) < 200}
    if not isinstance(word, str) or len(word) >= 200:
        return None
    matches = get_close_matches(word.lower(), short, n=1, cutoff=0.65)
    return short[matches[0]] if matches else None


def near_miss(word: str, candidates: Iterable[str]) -> str | None:
    """Like `nearest`, but only within a typo or two, for a word that may well be meant as it is."""
    match = nearest(word, candidates)
    if match is None:
        return None
    typed, meant = (it.lower().replace("_", "") for it in (word, match))
    return match if _is_within(typed, meant, 1 if len(meant) < 12 else 2) else None


def _is_within(first: str, second: str, typos: int) -> bool:
    """A typo adds, drops or changes a letter, or swaps two."""
    while first and first[0] == second[:1]:
        first, second = first[1:], second[1:]
    if first == second or not typos:
        return first == second
    skips = [(1, 0), (0, 1), (1, 1), *([(2, 2)] if first[:2] == second[:2][::-1] else [])]
    return any(_is_within(first[left:], second[right:], typos - 1) for left, right in skips)


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    match = nearest(word, candidates)
    return f"did you mean {quoted(match)}?" if match else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("s" if number != 1 else "")


def abridged(phrases: Sequence[str], limit: int = 3, total: int | None = None) -> str:
    """The first few phrases, and how many more there are, or would be in a `total`."""
    more = (len(phrases) if total is None else total) - limit
    return ", ".join(phrases[:limit]) + (f" and {more:,} more" if more > 0 else "")


def tallied(counts: Mapping[str, int], limit: int = 100) -> str:
    """Operators or other names from a model with how many there are of each, most first."""
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    return abridged([f"{count:,} {quoted(name)[1:-1]}" for name, count in ordered], limit)


def _excerpt(span: Span | None) -> list[str]:
    if span is None:
        return []
    text = span.source.text
    line, column = span.source.position(span.start)
    line_start = span.start - column + 1
    start = line_start if column < _EXCERPT_WIDTH else span.start - _EXCERPT_WIDTH // 2
    before = ("..." if start > line_start else "") + text[start : span.start]
    rest, ended, _ = text[span.start : span.start + _EXCERPT_WIDTH].partition("\n")
    cut = "..." if not ended and span.start + _EXCERPT_WIDTH < len(text) else ""
    marked = rest[: span.end - span.start]
    before, rest, marked = (
        printable(part.replace("\t", "    ").rstrip("\r")) for part in (before, rest, marked)
    )
    return [
        f"{line:>6} | {before}{rest}{cut}",
        f"{'':>6} | {' ' * len(before)}{'^' * max(1, len(marked))}",
    ]


def listed(names: Iterable[str], limit: int = 3) -> str:
    """The first few names, quoted, and how many more there are. Many names are folded first."""
    names = list(names)
    groups = fold_names(names) if len(names) > _FEW else {name: [name] for name in names}
    left = sum(map(len, [*groups.values()][limit:]))
    return joined([*map(quoted, [*groups][:limit]), *([f"{left:,} more"] if left else [])])


def joined(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
