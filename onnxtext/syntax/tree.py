"""The tree that the parser returns: fields with their offsets in the source."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnxtext.diagnostics import Diagnostic, Source, Span


class Comment(NamedTuple):
    start: int
    end: int
    text: str


class Brackets:
    """The list `name: [...]` that some fields are items of."""

    __slots__ = ("end", "open", "start")

    def __init__(self, start: int, open: int) -> None:
        self.start = start
        self.open = open
        self.end = open + 1


class Field:
    """`name: value`, `name { ... }`, or one item of a list.

    A scalar has its token in `text`, a block has `fields`, and an empty list has neither. An item
    of a list starts at its value. `comments` holds those that stand directly in a block.
    """

    __slots__ = ("brackets", "comments", "end", "fields", "name", "start", "text", "value_start")

    def __init__(
        self,
        name: str,
        start: int,
        value_start: int,
        end: int,
        text: str = "",
        fields: list[Field] | None = None,
        brackets: Brackets | None = None,
    ) -> None:
        self.name = name
        self.start = start
        self.value_start = value_start
        self.end = end
        self.text = text
        self.fields = fields
        self.brackets = brackets
        self.comments: list[Comment] | None = None

    @property
    def is_empty_list(self) -> bool:
        return self.fields is None and not self.text

    @property
    def name_start(self) -> int:
        return self.brackets.start if self.brackets else self.start

    @property
    def outer_end(self) -> int:
        return self.brackets.end if self.brackets else self.end

    def all(self, name: str) -> list[Field]:
        """The values of one field of this block, in order."""
        return [item for item in self.fields or () if item.name == name and not item.is_empty_list]

    def first(self, name: str) -> Field | None:
        return next((item for item in self.fields or () if item.name == name), None)

    def walk(self) -> Iterator[Field]:
        """This field and all below it, in source order."""
        pending = [self]
        while pending:
            field = pending.pop()
            yield field
            pending += reversed(field.fields or ())

    def name_span(self, source: Source) -> Span:
        return Span(source, self.name_start, self.name_start + len(self.name))

    def span(self, source: Source) -> Span:
        """What a caret should mark: a scalar's value or a block's name."""
        if self.fields is None:
            return Span(source, self.value_start, self.end)
        return Span(source, self.start, self.start + (1 if self.brackets else len(self.name)))


class Tree(NamedTuple):
    source: Source
    root: Field
    """A block without name or braces that covers the whole text."""
    errors: list[Diagnostic]


def shift_fields(fields: list[Field], shift: int) -> None:
    """Move fields, with all that is in them, to where they stand in a changed text."""
    pending, brackets = list(fields), set()
    for field in pending:
        field.start += shift
        field.value_start += shift
        field.end += shift
        if field.fields:
            pending += field.fields
        if field.brackets:
            brackets.add(field.brackets)
        if field.comments:
            field.comments = shifted_comments(field.comments, shift)
    for pair in brackets:
        pair.start += shift
        pair.open += shift
        pair.end += shift


def shifted_comments(comments: list[Comment], shift: int) -> list[Comment]:
    return [Comment(start + shift, end + shift, text) for start, end, text in comments]
