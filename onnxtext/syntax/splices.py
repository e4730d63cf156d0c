"""Edits as ranges of the source with their replacements. All other text stays as it is."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from onnxtext.possessive import re
from onnxtext.syntax.tree import Comment, Field

_REST_OF_LINE = re.compile(r"[ \t]*+(?:[,;][ \t]*+)?(?P<comment>\#[^\r\n]*+)?(?P<end>\r*\n|\Z)")
_SEPARATOR = re.compile(r"(?:[ \t\n\r\f\v]++|\#[^\n]*+)*+([,;])")
_INDENT = re.compile(r"[ \t]*")
_FIRST_INDENT = re.compile(r"\n([ \t]+)[^\s#]")
_STANDARD_INDENT = re.compile(r"^(?:  )+", re.MULTILINE)
_LONGEST_LINE_SEARCHED = 4096


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    """Insertions at one offset keep their order. Removals may overlap."""
    pieces, position = [], 0
    for start, end, replacement in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[position:start], replacement]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


class Editor:
    """Collects splices that add, move and remove fields in the file's own indent and line ends.

    New text is given with LF and two spaces a level. A comment belongs to the field directly
    below it, unless `is_pinned` says that it belongs to the enclosing block.
    """

    def __init__(self, text: str, is_pinned: Callable[[str], bool]) -> None:
        self.text = text
        self.is_pinned = is_pinned
        self.splices: list[Splice] = []
        first_break = text.find("\n")
        self.newline = "\r\n" if text[first_break - 1 : first_break + 1] == "\r\n" else "\n"
        first_indent = _FIRST_INDENT.search(text)
        self.indent_unit = first_indent[1] if first_indent else "  "

    def replace(self, start: int, end: int, text: str) -> None:
        self.splices.append(Splice(start, end, text))

    def line_start_before(self, position: int) -> int | None:
        """The start of the line, if only blanks stand between it and `position`."""
        position = self._blanks_before(position)
        return position if position == 0 or self.text[position - 1] == "\n" else None

    def indent_at(self, position: int) -> str:
        floor = max(0, position - _LONGEST_LINE_SEARCHED)
        start = self.text.rfind("\n", floor, position) + 1
        match = _INDENT.match(self.text, start) if start or not floor else None
        return match[0] if match else ""

    def comments_above(self, block: Field, start: int) -> list[Comment]:
        comments = block.comments or []
        index = bisect_left(comments, start, key=lambda comment: comment.start)
        found: list[Comment] = []
        below = self.line_start_before(start)
        while below is not None and index:
            index -= 1
            comment = comments[index]
            if below - comment.end > 2 or self.text[comment.end : below] not in ("\n", "\r\n"):
                break
            below = self.line_start_before(comment.start)
            if below is None or self.is_pinned(comment.text):
                break
            found.append(comment)
        return found[::-1]

    def comment_after(self, position: int) -> str:
        rest = _REST_OF_LINE.match(self.text, position)
        return (rest and rest["comment"]) or ""

    def own_lines(self, block: Field, field: Field) -> tuple[int, int] | None:
        """The lines of a field and its comments, if it shares them with nothing else."""
        start = self.line_start_before(field.name_start)
        rest = _REST_OF_LINE.match(self.text, field.outer_end)
        if start is None or not rest or self.is_pinned(rest["comment"] or ""):
            return None
        if above := self.comments_above(block, field.name_start):
            start = self.line_start_before(above[0].start) or 0
        return start, rest.end()

    def remove_comment(self, comment: Comment) -> None:
        start = self.line_start_before(comment.start)
        rest = _REST_OF_LINE.match(self.text, comment.end)
        if start is not None and rest:
            self.replace(start, rest.end(), "")
        else:
            self.replace(self._blanks_before(comment.start), comment.end, "")

    def remove_field(self, block: Field, field: Field) -> None:
        """Remove a field, or the whole list that it is an item of."""
        separator = _SEPARATOR.match(self.text, field.outer_end)
        if separator:
            self.replace(*separator.span(1), "")
        if lines := self.own_lines(block, field):
            self.replace(*lines, "")
        elif self.line_start_before(field.name_start) is None:
            self.replace(self._blanks_before(field.name_start), field.outer_end, "")
        else:
            blanks = _INDENT.match(self.text, field.outer_end)
            self.replace(field.name_start, blanks.end() if blanks else field.outer_end, "")

    def remove_items(self, items: Sequence[Field], doomed: set[int]) -> None:
        """Remove some items of one list, by index, each with one of its commas."""
        last_kept = max(index for index in range(len(items)) if index not in doomed)
        for index in doomed:
            item = items[index]
            comma = _SEPARATOR.match(self.text, items[index - (index > last_kept)].end)
            assert comma
            self.replace(*comma.span(1), "")
            if index > last_kept:
                self.replace(self._blanks_before(item.start), item.end, "")
            else:
                blanks = _INDENT.match(self.text, comma.end())
                self.replace(item.start, item.end, "")
                self.replace(comma.end(), blanks.end() if blanks else comma.end(), "")

    def insert_item(self, neighbour: Field, value: str, *, before: bool) -> None:
        value = self._inline(value, self.indent_at(neighbour.start))
        if before:
            self.replace(neighbour.start, neighbour.start, f"{value}, ")
        else:
            self.replace(neighbour.end, neighbour.end, f", {value}")

    def insert_after(self, field: Field, text: str, *, verbatim: bool = False) -> None:
        """Add a field behind another: on new lines where that one ends its line and starts one."""
        indent = self.indent_at(field.name_start)
        rest = _REST_OF_LINE.match(self.text, field.outer_end)
        starts_line = self.line_start_before(field.name_start) is not None
        if rest and (starts_line or verbatim or "\n" in text or _has_comment(text)):
            indent += self.indent_unit * (not starts_line)
            lines = text if verbatim else self._lines(text, indent)
            if not rest["end"]:
                lines = self.newline + lines.rstrip("\r\n")
            elif not lines.endswith("\n"):
                lines += self.newline
            self.replace(rest.end(), rest.end(), lines)
        else:
            separator = _SEPARATOR.match(self.text, field.outer_end)
            end = separator.end() if separator else field.outer_end
            self.replace(end, end, " " + self._piece(text, indent, verbatim))

    def insert_before(
        self, block: Field, field: Field, text: str, *, verbatim: bool = False
    ) -> None:
        indent = self.indent_at(field.name_start)
        start = self.line_start_before(field.name_start)
        if start is None:
            piece = self._piece(text, indent, verbatim)
            self.replace(field.name_start, field.name_start, piece + " ")
            return
        if above := self.comments_above(block, field.name_start):
            start = self.line_start_before(above[0].start) or 0
        lines = text if verbatim else self._lines(text, indent)
        self.replace(start, start, lines if lines.endswith("\n") else lines + self.newline)

    def append(self, block: Field, text: str) -> None:
        """Add a field or a comment at the end of a block."""
        if not block.name:
            gap = self.newline * (self.text[-1:] not in ("", "\n"))
            self.replace(block.end, block.end, gap + self._lines(text, ""))
            return
        brace = block.end - 1
        indent = self.indent_at(block.start) + self.indent_unit
        start = self.line_start_before(brace)
        if start is not None:
            self.replace(start, start, self._lines(text, indent))
        else:
            gap = " " if self.text[brace - 1] not in " \t" else ""
            piece = self._inline(text, self.indent_at(block.start))
            self.replace(brace, brace, gap + piece + (" " if not piece[-1].isspace() else ""))

    def replace_field(self, field: Field, text: str) -> None:
        """Put another field in the place of one, or of the list that it is an item of."""
        indent = self.indent_at(field.name_start)
        self.replace(field.name_start, field.outer_end, self._inline(text, indent))

    def take_splices_within(self, start: int, end: int, since: int) -> str:
        """A range of the source, edited by the splices from index `since` on, which are dropped."""
        inner = [Splice(a - start, b - start, text) for a, b, text in self.splices[since:]]
        del self.splices[since:]
        return apply_splices(self.text[start:end], inner)

    def _blanks_before(self, position: int) -> int:
        while position and self.text[position - 1] in " \t":
            position -= 1
        return position

    def _lines(self, text: str, indent: str) -> str:
        text = _STANDARD_INDENT.sub(lambda run: self.indent_unit * (len(run[0]) // 2), text)
        return "".join(indent + line + self.newline for line in text.split("\n"))

    def _piece(self, text: str, indent: str, verbatim: bool) -> str:
        return text.strip() + self.newline + indent if verbatim else self._inline(text, indent)

    def _inline(self, text: str, indent: str) -> str:
        """Text for the middle of a line. A comment at its end must not swallow what follows."""
        lines = self._lines(text, indent)[len(indent) :]
        if _has_comment(text.rpartition("\n")[2]):
            return lines + indent
        return lines.removesuffix(self.newline)


def _has_comment(line: str) -> bool:
    return "#" in line and "#" in re.sub(r'"(?:[^"\\]++|\\.)*+"', "", line)
