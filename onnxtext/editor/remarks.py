"""Assigning a block's comments and blank lines to its fields, so that they can move with them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from onnxtext.syntax.tree import Comment, Field

BLANK = ""
"""Stands for a blank line among the comments."""


class Entry:
    """A field, or the items of one list, with what is written above and behind it."""

    def __init__(self, name: str, items: list[Field], above: list[str], behind: str = "") -> None:
        self.name = name
        self.items = items
        self.above = above
        self.behind = behind

    @property
    def has_comments(self) -> bool:
        return bool(self.behind) or any(self.above)


class Remarks:
    """A comment belongs to the field before it on its line, or else to the next field.

    `is_head` tells the fields that share the opening line, and so its comment. With
    `pins_directives` the `#@` comments keep their order, wherever the fields may go.
    """

    def __init__(
        self,
        text: str,
        block: Field,
        is_head: Callable[[Field], bool],
        *,
        pins_directives: bool,
        header: int = 0,
    ) -> None:
        """The first `header` comments are left out."""
        self.opening = ""
        self.below: list[str] = []
        self.entries: list[Entry] = []
        self._text = text
        self._fields = block.fields or []
        self._above: dict[Field, list[str]] = {}
        self._behind: dict[Field, str] = {}
        has_directive = False
        for comment in (block.comments or [])[header:]:
            is_pinned = pins_directives and is_directive(comment.text)
            if is_pinned and (has_directive or self._starts_line(comment.start)):
                self.below += self._with_gap(comment)
            else:
                self._assign(comment, block, is_head, is_pinned)
            has_directive |= is_pinned
        self._gather()

    def _assign(
        self, comment: Comment, block: Field, is_head: Callable[[Field], bool], is_pinned: bool
    ) -> None:
        fields, start = self._fields, comment.start
        index = bisect_right(fields, start, key=lambda field: field.start)
        before = fields[index - 1] if index else None
        after = fields[index] if index < len(fields) else None
        if before and start < before.end:
            owner: Field | None = before
        elif self._starts_line(start) or _is_within_name(start, before, after):
            owner = after
        elif self._is_on_opening_line(start, block) and (before is None or is_head(before)):
            self.opening = comment.text
            return
        elif before and before not in self._behind:
            self._behind[before] = comment.text
            return
        else:
            owner = after
        place = self._above.setdefault(owner, []) if owner and not is_pinned else self.below
        place += self._with_gap(comment)

    def _gather(self) -> None:
        last: Entry | None = None
        for field in self._fields:
            above = self._above.get(field, [])
            continues = last and field.brackets and field.brackets is last.items[0].brackets
            if last and continues and not above and not last.behind and field.fields is None:
                last.items.append(field)
            else:
                gap = not continues and follows_blank_line(self._text, field.name_start)
                last = Entry(field.name, [field], [*above, *[BLANK] * gap])
                self.entries.append(last)
            last.behind = self._behind.get(field, "")

    def _with_gap(self, comment: Comment) -> list[str]:
        return ([BLANK] if follows_blank_line(self._text, comment.start) else []) + [comment.text]

    def _is_on_opening_line(self, position: int, block: Field) -> bool:
        return bool(block.name) and self._text.find("\n", block.value_start, position) < 0

    def _starts_line(self, position: int) -> bool:
        start = _skip_space_backwards(self._text, position)
        return not start or "\n" in self._text[start:position]


def is_directive(comment: str) -> bool:
    return comment.startswith("#@")


def follows_blank_line(text: str, position: int) -> bool:
    return text.count("\n", _skip_space_backwards(text, position), position) > 1


def _is_within_name(position: int, before: Field | None, after: Field | None) -> bool:
    """Whether a position lies between the name of a list and its first item."""
    if after is None or after.name_start > position:
        return False
    return before is None or before.brackets is not after.brackets


def _skip_space_backwards(text: str, position: int) -> int:
    while position and text[position - 1] in " \t\n\r\f\v":
        position -= 1
    return position
