"""The blocks of a faulty text that are plainly in order, and can be left to the quick parser."""

from __future__ import annotations

from functools import lru_cache

from onnxtext.possessive import re
from onnxtext.syntax.quick_parser import parse_if_sound
from onnxtext.syntax.tree import Field, shift_fields

_HEAD = re.compile(r"\n([ \t]++)\w++ \Z")
_MAX_HEAD, _MAX_SIZE, _MAX_DEPTH = 80, 4000, 12


def sound_contents(text: str, brace: int) -> Field | None:
    """What is between the braces of a small indented block, if layout and syntax agree on it."""
    head = _HEAD.search(text, max(0, brace - _MAX_HEAD), brace)
    if not head:
        return None
    start = brace + 1
    outside = _line_within(len(head[1])).search(text, start, start + _MAX_SIZE)
    if not outside or outside[0] != f"\n{head[1]}}}":
        return None
    if not text.startswith(("\n", "\r\n"), outside.end()):
        return None
    contents = parse_if_sound(text[start : outside.end() - 1], _MAX_DEPTH)
    if contents:
        shift_fields([contents], start)
    return contents


@lru_cache
def _line_within(indent: int) -> re.Pattern[str]:
    return re.compile(rf"\n[ \t]{{0,{indent}}}+\S")
