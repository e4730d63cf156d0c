"""The values of a patch's `$parameters`. A patch shares them with those that it includes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from onnxtext.diagnostics import Code, Error, Source, Span, did_you_mean, quoted
from onnxtext.syntax.literals import is_string, parse_float, parse_integer, parse_string
from onnxtext.syntax.tree import Brackets, Field

BAD_PARAMETER = Code("bad-parameter", "A patch's parameter is unknown or has no value.")
UNBOUND = BAD_PARAMETER("the parameter is given when the patch is applied")

_ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,"'\[\]\s][^,\[\]]*)\s*(,|\Z)""")


class Parameters:
    """Without `given` the values are yet to come, as in an editor, and a use raises `UNBOUND`."""

    def __init__(self, given: Mapping[str, object] | None) -> None:
        self.are_given = given is not None
        self.given = given or {}
        self.defaults: dict[str, str | list[str]] = {}
        self.lists: set[str] = set()
        self.named: set[str] = set()
        """Those that the patch declares or uses."""
        self._items: dict[str, str] = {}
        """The items of the lists that are spelled out, under names such as `dims[0]`."""

    def text_of(self, name: str, span: Span) -> str:
        if name in self._items:
            return self._items[name]
        value = self._value(name, span)
        if _is_array(value):
            message = f"the parameter {name} is an array, which can only stand for a tensor's file"
            hint = f"write file: ${name}, or declare it with list: true"
            raise Error(BAD_PARAMETER(message, span, hint=hint))
        return str(value)

    def array_in(self, item: Field) -> Any:
        """The numpy array that a field stands for, if any."""
        value = self.given.get(item.text[1:]) if item.text.startswith("$") else None
        if item.name != "file" or not hasattr(value, "dtype") or isinstance(value, str):
            return None
        self.named.add(item.text[1:])
        return value

    def is_given_in(self, item: Field) -> bool:
        """Whether the user, and not the patch, has chosen a field's value."""
        return item.text.startswith("$") and _name_in(item) in self.given

    def has_float_default(self, item: Field) -> bool:
        default = self.defaults.get(_name_in(item), []) if item.text.startswith("$") else []
        return any(map(_is_float, [default] if isinstance(default, str) else default))

    def spelled_out(self, block: Field, source: Source) -> Field:
        """A copy of a block in which each list parameter is replaced by its items."""
        if not self.lists or block.fields is None:
            return block
        fields: list[Field] = []
        for item in block.fields:
            name = item.text[1:] if item.text.startswith("$") else ""
            if name not in self.lists:
                fields.append(self.spelled_out(item, source))
                continue
            values = self._list(name, item.span(source))
            items = {f"{name}[{index}]": value for index, value in enumerate(values)}
            self._items |= items
            brackets = item.brackets or Brackets(item.start, item.value_start)
            place = item.name, item.start, item.value_start, item.end
            texts = [f"${key}" for key in items] or [""]
            fields += [Field(*place, text, None, brackets) for text in texts]
        copy = Field(block.name, block.start, block.value_start, block.end, "", fields)
        copy.brackets, copy.comments = block.brackets, block.comments
        return copy

    def _value(self, name: str, span: Span) -> Any:
        self.named.add(name)
        if name in self.given or name in self.defaults:
            return self.given.get(name, self.defaults.get(name))
        if not self.are_given:
            raise Error(UNBOUND)
        hint = did_you_mean(name, [*self.given, *self.defaults]) or f"pass --set {name}=VALUE"
        raise Error(BAD_PARAMETER(f"the parameter {name} has no value", span, hint=hint))

    def _list(self, name: str, span: Span) -> list[str]:
        value = self._value(name, span)
        try:
            if isinstance(value, str):
                return split_list(value)
            values = value.tolist() if _is_array(value) else value
            values = values if _is_sequence(values) else [values]
            if any(
                _is_sequence(it) or _is_array(it) or isinstance(it, set | dict) for it in values
            ):
                raise ValueError("a flat sequence")
        except ValueError as wanted:
            message = f"the parameter {name} takes {wanted}, not {quoted(str(value))}"
            raise Error(BAD_PARAMETER(message, span)) from None
        return [str(it) for it in values]


def split_list(text: str) -> list[str]:
    """The items of `[1, N, "a,b"]`, whose brackets are optional. Raises ValueError."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    items, position, has_more = [], 0, bool(text)
    while has_more:
        if not (match := _ITEM.match(text, position)):
            raise ValueError("a list such as [1,3,480,640]")
        token, position, has_more = match[1].strip(), match.end(), bool(match[2])
        items.append(parse_string(token).decode() if is_string(token) else token)
    return items


def _name_in(item: Field) -> str:
    return item.text[1:].partition("[")[0]


def _is_array(value: object) -> bool:
    return bool(getattr(value, "ndim", 0))


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _is_float(token: str) -> bool:
    for parse in (parse_integer, parse_float):
        with suppress(ValueError):
            parse(token)
            return parse is parse_float and not token.isdigit()
    return False
