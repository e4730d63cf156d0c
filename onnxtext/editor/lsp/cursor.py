"""What is being typed at a position. The text around it need not be well-formed."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.possessive import re
from onnxtext.syntax.tree import Field

_TOKEN = re.compile(
    r"""(?P<string>(?P<quote>["'])(?:(?!(?P=quote))[^\\\n]|\\.)*+(?P<closed>(?P=quote))?)"""
    r"|(?P<word>[\w$.+-]++)|(?P<comment>#[^\n]*+)|\S"
)
_LONGEST_SCAN = 100_000


class Cursor(NamedTuple):
    path: list[Field]
    """The blocks around the position, from the root."""
    field: str
    """The field whose value is being typed; empty if it is a field's name."""
    start: int
    end: int
    """The extent of the token that a completion replaces."""
    typed: str
    """That token up to the position."""


def cursor_at(analysis: Analysis, offset: int) -> Cursor | None:
    """None within a comment or a weight."""
    text = analysis.tree.source.text
    path = [analysis.tree.root]
    while (last := _last_before(path[-1], offset)) and _encloses(text, last, offset):
        path.append(last)
    position, field, in_list = _last_boundary(path[-1], offset)
    if offset - position > _LONGEST_SCAN:
        return None
    name = field
    for token in _TOKEN.finditer(text, position, offset + _LONGEST_SCAN):
        kind = "string" if token["string"] else token.lastgroup
        if token.start() >= offset:
            break
        if kind and offset <= token.end() - bool(token["closed"]):
            # An unclosed string runs on over whatever follows it on its line.
            end = offset if kind == "string" and not _is_whole(token) else token.end()
            cursor = Cursor(path, field, token.start(), end, text[token.start() : offset])
            return None if kind == "comment" else cursor
        if kind in ("word", "string"):
            name, field = token[0], field if in_list else ""
        elif token[0] in ":[":
            field, in_list = name, token[0] == "["
        elif token[0] == "]":
            field, in_list = "", False
    return Cursor(path, field, offset, offset, "")


def _encloses(text: str, block: Field, offset: int) -> bool:
    if block.fields is None or offset <= block.value_start:
        return False
    # Recovery ends a block that lacks its brace at its last token, which may be an inner brace.
    ends_with_child = bool(block.fields) and block.fields[-1].end == block.end
    return offset < block.end or ends_with_child or text[block.end - 1] not in "}>"


def _last_before(block: Field, offset: int) -> Field | None:
    fields = block.fields or []
    index = bisect_left(fields, offset, key=lambda field: field.start)
    return fields[index - 1] if index else None


def _last_boundary(block: Field, offset: int) -> tuple[int, str, bool]:
    """A place before the position where the state is known: a field's name, and if in its list."""
    last = _last_before(block, offset)
    if last is None:
        return (block.value_start + 1 if block.name else 0), "", False
    if last.fields is not None and last.end <= offset:
        return last.end, "", False
    if last.brackets and not last.is_empty_list:
        return last.start, last.name, True
    return last.name_start, "", False


def _is_whole(string: re.Match[str]) -> bool:
    """Whether the quote that ends a string is its own, and not the start of the next one."""
    following = string.string[string.end() : string.end() + 1]
    return bool(string["closed"]) and following in " \t\r\n,;]}>#"
