"""Parsing a well-formed text. It stops at the first mistake, and leaves that to `recovery`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from onnxtext.possessive import re
from onnxtext.syntax.tree import Brackets, Comment, Field

MAX_DEPTH = 100
"""Levels below the root that protobuf's binary readers accept."""
MAX_ERRORS = 100

_SPACE = r"[ \t\n\r\f\v]*+"
_GAP = r"(?:[ \t\n\r\f\v]++|\#[^\n]*+)*+"
NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
# Anything that starts as a number is one token; `literals` says what is wrong with it.
VALUE_WORD = rf"(?:[0-9.][A-Za-z0-9_.]*+(?:(?<=[eE])[+-][A-Za-z0-9_.]*+)?|\$?{NAME})"
# A literal with many escapes is a weight, whose end `_skip_string` finds far more quickly.
_SHORT_STRING = r'"[^"\\\n\0]*+(?:\\[^\n][^"\\\n\0]*+){0,64}+"' + rf"""(?!{_GAP}["'])"""
_SCALAR = rf"{_SHORT_STRING}|-?{VALUE_WORD}"

# One match takes a whole field in its usual spellings. `_parse_field` takes all the others.
_COMMON = re.compile(
    rf"{_SPACE}(?:({NAME}){_SPACE}(?::{_SPACE}({_SCALAR})|(?::{_SPACE})?(\{{)|:{_SPACE}(\[))"
    r"|([}>])|(\#[^\n]*+)|([,;])|)"
)
_NAME_GROUP, _SCALAR_GROUP, _OPEN, _OPEN_LIST, _CLOSE, _COMMENT, _SEPARATOR = range(1, 8)
_COMMON_ITEM = re.compile(rf"{_SPACE}({_SCALAR}){_SPACE}([,\]])")
_SPACE_OR_COMMENT = re.compile(rf"{_SPACE}(\#[^\n]*+)?")
_WHOLE_GAP = re.compile(_GAP)
_NAME_TOKEN = re.compile(NAME)
_WORD_TOKEN = re.compile(VALUE_WORD)
_STRING_STOPS = {quote: re.compile(rf"{quote}(?<![^\\]\\{quote})") for quote in "\"'"}
_SWALLOWED = re.compile(r"""(?:[^#"']++|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')*+#[^\r]*+\r\s*+\S""")
_CLOSERS = {"{": "}", "<": ">"}


class Schema(Protocol):
    """The fields that a block may hold."""

    @property
    def by_name(self) -> Mapping[str, FieldSchema]: ...


class FieldSchema(Protocol):
    @property
    def message(self) -> Schema | None: ...


def parse_if_sound(text: str, max_depth: int) -> Field | None:
    try:
        return QuickParser(text, max_depth).parse()
    except Mistake:
        return None


def has_lone_carriage_returns(text: str) -> bool:
    """Whether CR alone ends the lines, so that a comment would swallow those after it."""
    return text.find("\n", 0, -1) < 0 and "\r" in text and bool(_SWALLOWED.match(text))


class Mistake(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


class QuickParser:
    def __init__(self, text: str, max_depth: int) -> None:
        self.text = text
        self.max_depth = max_depth
        self.open_blocks = [Field("", 0, 0, len(text), "", [])]
        self.line_end = -1

    def parse(self) -> Field:
        if has_lone_carriage_returns(self.text):
            raise Mistake(0)
        end = self._parse_fields(0)
        if len(self.open_blocks) > 1:
            raise Mistake(end)
        return self.open_blocks[0]

    def _parse_fields(self, position: int) -> int:
        text, match_common, open_blocks = self.text, _COMMON.match, self.open_blocks
        fields = self._fields()
        separated: Field | None = None
        while True:
            match = match_common(text, position)
            assert match
            position = match.end()
            kind = match.lastindex
            if kind == _SCALAR_GROUP:
                name, token = match.group(_NAME_GROUP, kind)
                fields.append(Field(name, match.start(1), match.start(kind), position, token))
                continue
            if kind == _OPEN:
                self._open_block(match[_NAME_GROUP], match.start(_NAME_GROUP), position - 1, None)
            elif kind == _CLOSE:
                position = self._close_block(position)
            elif kind == _OPEN_LIST:
                brackets = Brackets(match.start(_NAME_GROUP), position - 1)
                position = self._parse_list(match[_NAME_GROUP], brackets, colon=True)
            elif kind == _COMMENT:
                self._keep_comment(match.start(kind), position)
            elif kind == _SEPARATOR:
                if not fields or separated is fields[-1]:
                    raise Mistake(position - 1)
                separated = fields[-1]
            elif position == len(text):
                return position
            else:
                position = self._parse_field(position)
            fields = open_blocks[-1].fields  # type: ignore[assignment]

    def _fields(self) -> list[Field]:
        fields = self.open_blocks[-1].fields
        assert fields is not None
        return fields

    def _parse_field(self, start: int) -> int:
        text = self.text
        match = _NAME_TOKEN.match(text, start)
        if not match:
            raise Mistake(start)
        position = self._skip_gap(match.end())
        colon = text.startswith(":", position)
        if colon:
            position = self._skip_gap(position + 1)
        if text[position : position + 1] in _CLOSERS:
            self._open_block(match[0], start, position, None)
            return position + 1
        if text.startswith("[", position):
            return self._parse_list(match[0], Brackets(start, position), colon)
        if not colon:
            raise Mistake(position)
        token, end = self._parse_scalar(position)
        self._fields().append(Field(match[0], start, position, end, token))
        return end

    def _open_block(self, name: str, start: int, brace: int, brackets: Brackets | None) -> None:
        block = Field(name, start, brace, len(self.text), "", [], brackets)
        if len(self.open_blocks) > self.max_depth:
            raise Mistake(start)
        self._fields().append(block)
        self.open_blocks.append(block)

    def _close_block(self, end: int) -> int:
        block = self.open_blocks.pop()
        if not self.open_blocks or self.text[end - 1] != _CLOSERS[self.text[block.value_start]]:
            raise Mistake(end - 1)
        block.end = end
        if block.brackets is None:
            return end
        end, more = self._parse_item_end(end, block.brackets)
        return self._parse_items(block.name, block.brackets, end) if more else end

    def _parse_list(self, name: str, brackets: Brackets, colon: bool) -> int:
        first = self._peek(brackets.open + 1)
        if self.text.startswith("]", first):
            brackets.end = self._skip_gap(brackets.open + 1) + 1
            empty = Field(name, brackets.open, brackets.open, brackets.end, "", None, brackets)
            self._fields().append(empty)
            return brackets.end
        if not colon and self.text[first : first + 1] not in _CLOSERS:
            raise Mistake(brackets.open)
        return self._parse_items(name, brackets, brackets.open + 1)

    def _parse_items(self, name: str, brackets: Brackets, position: int) -> int:
        """Parse to the end of a list, or to the opening of a block in it."""
        text, fields, more = self.text, self._fields(), True
        while more:
            if match := _COMMON_ITEM.match(text, position):
                start, end = match.span(1)
                fields.append(Field(name, start, start, end, match[1], None, brackets))
                position = brackets.end = match.end()
                more = match[2] == ","
                continue
            start = self._skip_gap(position)
            if text[start : start + 1] in _CLOSERS:
                self._open_block(name, start, start, brackets)
                return start + 1
            token, end = self._parse_scalar(start)
            fields.append(Field(name, start, start, end, token, None, brackets))
            position, more = self._parse_item_end(end, brackets)
        return position

    def _parse_item_end(self, position: int, brackets: Brackets) -> tuple[int, bool]:
        position = self._skip_gap(position)
        if not self.text.startswith((",", "]"), position):
            raise Mistake(position)
        brackets.end = position + 1
        return position + 1, self.text[position] == ","

    def _parse_scalar(self, start: int) -> tuple[str, int]:
        """The token without inner gaps and comments, and where it ends."""
        text = self.text
        if text.startswith(('"', "'"), start):
            literals = []
            while True:
                end = self._skip_string(start)
                literals.append(text[start:end])
                if not text.startswith(('"', "'"), self._peek(end)):
                    return " ".join(literals), end
                start = self._skip_gap(end)
        sign = "-" if text.startswith("-", start) else ""
        position = self._skip_gap(start + 1) if sign else start
        word = _WORD_TOKEN.match(text, position)
        if not word:
            raise Mistake(position)
        return sign + word[0], word.end()

    def _skip_string(self, start: int) -> int:
        text = self.text
        if self.line_end < start:
            found = text.find("\n", start)
            self.line_end = len(text) if found < 0 else found
        for stop in _STRING_STOPS[text[start]].finditer(text, start + 1, self.line_end):
            unescaped = stop.start()
            while text[unescaped - 1] == "\\":
                unescaped -= 1
            if (stop.start() - unescaped) % 2 == 0:
                if text.find("\0", start, stop.end()) < 0:
                    return stop.end()
                break
        raise Mistake(start)

    def _peek(self, position: int) -> int:
        match = _WHOLE_GAP.match(self.text, position)
        assert match
        return match.end()

    def _skip_gap(self, position: int) -> int:
        while True:
            match = _SPACE_OR_COMMENT.match(self.text, position)
            assert match
            position = match.end()
            if not match[1]:
                return position
            self._keep_comment(match.start(1), position)

    def _keep_comment(self, start: int, end: int) -> None:
        block = self.open_blocks[-1]
        text = self.text[start:end].rstrip("\r")
        if block.comments is None:
            block.comments = []
        block.comments.append(Comment(start, start + len(text), text))
        if "\0" in text:
            raise Mistake(start)
