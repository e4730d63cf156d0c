"""The text of an open file, and its positions as an editor counts them."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate

from onnxtext.syntax.splices import Splice

Position = tuple[int, int]
"""A line, and a column in code units. Both count from 0."""

_LINE_END = re.compile(r"\r\n?|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")
_WIDTH_LIMITS = {"utf-8": ("\x80", "\u0800", "\U00010000"), "utf-16": ("\U00010000",), "utf-32": ()}
"""The characters from which on one more code unit is needed."""


class Buffer:
    """CR, LF and CRLF end a line, and nothing else does. `units` names the code unit."""

    def __init__(self, text: str, units: str = "utf-16") -> None:
        self.text = ""
        self._limits = _WIDTH_LIMITS[units]
        self._line_starts = [0]
        self._columns: dict[int, list[int] | None] = {}
        self.replace(0, 0, text)

    def replace(self, start: int, end: int, text: str) -> None:
        # Half of a character, which JSON can carry, has no bytes in any encoding.
        text = text if text.isascii() else _SURROGATE.sub("\ufffd", text)
        self.text = self.text[:start] + text + self.text[end:]
        starts, growth = self._line_starts, len(text) - (end - start)
        # The edit may join a CR and an LF at either of its ends, or part them.
        stop = end + growth + 1
        found = _LINE_END.finditer(self.text, max(0, start - 1), stop + 1)
        starts[max(1, bisect_left(starts, start)) :] = [
            *(match.end() for match in found if match.end() <= stop),
            *(later + growth for later in starts[bisect_right(starts, end + 1) :]),
        ]
        self._columns.clear()

    def offset(self, line: int, column: int) -> int:
        """A position beyond the end of its line, or of the text, means that end."""
        if line >= len(self._line_starts):
            return len(self.text)
        if columns := self._columns_of(line):
            column = bisect_right(columns, column) - 1
        start, end = self._extent(line)
        while end > start and self.text[end - 1] in "\r\n":
            end -= 1
        return min(start + column, end)

    def position(self, offset: int) -> Position:
        offset = min(offset, len(self.text))
        line = self.line(offset)
        column = offset - self._line_starts[line]
        columns = self._columns_of(line)
        return line, columns[column] if columns else column

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def _extent(self, line: int) -> tuple[int, int]:
        starts = self._line_starts
        return starts[line], starts[line + 1] if line + 1 < len(starts) else len(self.text)

    def _columns_of(self, line: int) -> list[int] | None:
        """The column of each character, unless all are one unit wide."""
        if self.text.isascii():
            return None
        if line not in self._columns:
            text = self.text[slice(*self._extent(line))]
            widths = (1 + bisect_right(self._limits, char) for char in text)
            self._columns[line] = None if text.isascii() else [0, *accumulate(widths)]
        return self._columns[line]


def difference(old: str, new: str) -> Splice:
    """The shortest single splice that turns one text into the other."""
    start = _common_length(old, new, min(len(old), len(new)), from_end=False)
    tail = _common_length(old, new, min(len(old), len(new)) - start, from_end=True)
    return Splice(start, len(old) - tail, new[start : len(new) - tail])


def differences(old: str, new: str) -> list[Splice]:
    """One splice for each changed line, or one for all if lines have come or gone."""
    if old.count("\n") != new.count("\n"):
        return [difference(old, new)]
    splices, offset = [], 0
    for before, after in zip(old.split("\n"), new.split("\n"), strict=True):
        if before != after:
            start, end, text = difference(before, after)
            splices.append(Splice(offset + start, offset + end, text))
        offset += len(before) + 1
    return splices


def _common_length(old: str, new: str, limit: int, *, from_end: bool) -> int:
    """Found by bisection, since comparing slices is far quicker than comparing characters."""

    def part(text: str, low: int, high: int) -> str:
        return text[len(text) - high : len(text) - low] if from_end else text[low:high]

    same = 0
    while same < limit:
        middle = (same + limit + 1) // 2
        if part(old, same, middle) == part(new, same, middle):
            same = middle
        else:
            limit = middle - 1
    return same
