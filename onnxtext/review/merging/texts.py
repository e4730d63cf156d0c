"""What a merge does to lines of text: carrying comments over, and marking conflicts."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

from onnxtext.codec import datatypes
from onnxtext.codec.text.readable_style import HEADER, is_generated
from onnxtext.possessive import re
from onnxtext.syntax.alignment import align

_CODE = re.compile(r"""(?:[^"'#]++|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')*+""")
_STRING = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""")


class _Lines:
    """A text as lines of code, and the comments that people wrote above or behind them."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.code: list[str] = []
        self.rows: list[int] = []
        """The line on which each piece of code stands."""
        self.comments: list[tuple[str, int, int]] = []
        """Each comment's text, the index of its code, and its own line."""
        for row, line in enumerate(self.lines):
            code, comment = _split(line)
            if comment and not _is_automatic(comment):
                self.comments.append((comment, len(self.code), row))
            if code:
                self.code.append(code)
                self.rows.append(row)

    def comments_in(self, other: _Lines) -> Iterator[tuple[str, int, bool]]:
        """Each comment, the nearest code in another text, and whether it stands behind code."""
        pairs = align(self.code, other.code) if self.comments else []
        own, others = Counter(self.code), Counter(other.code)
        unique = {code: index for index, code in enumerate(other.code) if others[code] == 1}
        for text, index, row in self.comments:
            place = unique.get(self.code[index]) if own[self._code_at(index)] == 1 else None
            if place is None:
                following = bisect_left(pairs, (index, 0))
                last, last_there = pairs[following - 1] if following else (-1, -1)
                end, end_there = (
                    pairs[following : following + 1] or [(len(self.code), len(other.code))]
                )[0]
                place = end_there if index == end else min(last_there + index - last, end_there)
            yield text, place, self.rows[index : index + 1] == [row]

    def _code_at(self, index: int) -> str:
        return self.code[index] if index < len(self.code) else ""


def carry_comments(merged: str, base: str, other: str) -> str:
    """Add to `merged` the comments that `other` added to `base`, and drop those that it dropped."""
    old, new = _Lines(base), _Lines(other)
    before, after = (Counter(text for text, _, _ in side.comments) for side in (old, new))
    if before == after:
        return merged
    result = _Lines(merged)
    olds, news = list(old.comments_in(result)), list(new.comments_in(result))
    rows = {(text, index): row for text, index, row in result.comments}
    anywhere = {text: row for text, _, row in result.comments if before[text] == 1}
    lines: list[str | None] = list(result.lines)
    for text, index, _ in _surplus(olds, news, before - after):
        if (row := rows.get((text, index), anywhere.get(text))) is not None:
            line = result.lines[row]
            code = line[: line.rindex(text)].rstrip()
            lines[row] = code + ("\r" if line.endswith("\r") else "") if code else None
    ending = "\r" if result.lines[0].endswith("\r") else ""
    above: dict[int, list[str]] = {}
    for text, index, is_behind in _surplus(news, olds, after - before):
        if (text, index) in rows:
            continue
        row = result.rows[index] if index < len(result.rows) else len(lines) - merged.endswith("\n")
        line = (lines[row] if row < len(lines) else "") or ""
        code, comment = _split(line)
        if is_behind and code and not comment:
            lines[row] = f"{line.rstrip()}  {text}{ending}"
        else:
            indent = line[: len(line) - len(line.lstrip(" \t"))] + (
                "  " if code.startswith("}") else ""
            )
            above.setdefault(row, []).append(indent + text + ending)
    pieces = ([*above.get(row, ()), line] for row, line in enumerate([*lines, None]))
    return "\n".join(line for piece in pieces for line in piece if line is not None)


def _surplus(
    comments: list[tuple[str, int, bool]], others: list[tuple[str, int, bool]], counts: Counter[str]
) -> Iterator[tuple[str, int, bool]]:
    """As many of each comment as `counts` says, but none that the others have in its place."""
    shared = Counter(others)
    for comment in comments:
        if shared[comment] > 0:
            shared[comment] -= 1
        elif counts[comment[0]] > 0:
            counts[comment[0]] -= 1
            yield comment


def mark_conflicts(ours: str, theirs: str) -> str:
    """One text with git's markers. Either side of a conflict leaves the same blocks open."""
    old, new = ours.removesuffix("\n").split("\n"), theirs.removesuffix("\n").split("\n")
    ending = "\r" if old[0].endswith("\r") else ""
    lines: list[str] = []
    start, start_there, seen, seen_there, imbalance = 0, 0, 0, 0, 0
    for end, end_there in [*align(old, new), (len(old), len(new))]:
        imbalance += sum(map(_depth, old[seen:end])) - sum(map(_depth, new[seen_there:end_there]))
        seen, seen_there = end + 1, end_there + 1
        if imbalance and end < len(old):
            continue
        if start < end or start_there < end_there:
            lines += [f"<<<<<<< ours{ending}", *old[start:end], f"======={ending}"]
            lines += [*new[start_there:end_there], f">>>>>>> theirs{ending}"]
        lines += old[end : end + 1]
        start, start_there = seen, seen_there
    return "\n".join([*lines, ""])


def _split(line: str) -> tuple[str, str]:
    found = _CODE.match(line) if "#" in line else None
    end = found.end() if found else len(line)
    return line[:end].strip(), line[end:].rstrip()


def _is_automatic(comment: str) -> bool:
    return is_generated(comment) or comment in HEADER or comment[1:].strip() in datatypes.NUMBERS


def _depth(line: str) -> int:
    code = _STRING.sub("", _split(line)[0])
    return sum(map(code.count, "{<[")) - sum(map(code.count, "}>]"))
