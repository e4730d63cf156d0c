"""The values of a patch's `$parameters`. A patch shares them with those that it includes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from numbers import Number
from typing import TYPE_CHECKING, Any

from onnxtext.diagnostics import Code, Error, Source, Span, did_you_mean, quoted
from onnxtext.syntax.literals import is_string, parse_float, parse_integer, parse_string
from onnxtext.syntax.tree import Brackets, Field

if TYPE_CHECKING:
    from onnxtext.patch.language.reader import Reader

BAD_PARAMETER = Code("bad-parameter", "A patch's parameter is unknown or has no value.")
UNBOUND = BAD_PARAMETER("the parameter is given when the patch is applied")

_ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,"'\[\]\s][^,\[\]]*)\s*(,|\Z)""")
_LIKE_A_LIST = re.compile(r"\s*\[.*,.*\]\s*", re.DOTALL)
_UNORDERED_FIELDS = ("op_type", "only_ops", "no_type")


class Parameters:
    """Without `given` the values are yet to come, as in an editor, and a use raises `UNBOUND`."""

    def __init__(self, given: Mapping[str, object] | None) -> None:
        self.are_given = given is not None
        self.given = given or {}
        self.defaults: dict[str, str | list[str]] = {}
        self.stated_by: dict[str, list[Reader]] = {}
        """The patches whose default holds, since none that includes them has one."""
        self.lists: set[str] = set()
        self.named: set[str] = set()
        """Those that the patch declares or uses."""
        self._lists: dict[str, list[object]] = {}
        """Kept, because a generator gives its items only once."""
        self._items: dict[str, object] = {}
        """The items of the lists that are spelled out, under names such as `dims[0]`."""

    def value_in(self, item: Field, source: Source) -> object:
        """What a field that is a `$parameter` stands for."""
        name = item.text[1:]
        return self._items[name] if name in self._items else self._value(name, item.span(source))

    def text_in(self, item: Field, source: Source, *, is_exact: bool = False) -> str:
        """With `is_exact`, a narrow float has the digits that tell it in any wider type."""
        name, value = item.text[1:], self.value_in(item, source)
        if (text := _text_of(value, is_exact)) is not None:
            return text
        if _is_array(value):
            message = f"the parameter {name} is an array, which can only stand for a tensor's file"
            hint = f"write file: ${name}, or declare it with list: true"
        else:
            kind = "None" if value is None else f"a {type(value).__name__}"
            message = f"the parameter {name} is {kind}, and {item.name} takes a string or number"
            hint = list_hint(name) if _is_collection(value) and name not in self.lists else ""
        raise Error(BAD_PARAMETER(message, item.span(source), hint=hint))

    def refuse_list(
        self, item: Field, source: Source, pattern: re.Pattern[str] = _LIKE_A_LIST
    ) -> None:
        """For a field in which the text of a list would pass for a string, and mean nothing."""
        is_single = item.text.startswith("$") and _name_in(item) not in self.lists
        if is_single and pattern.fullmatch(text := self.text_in(item, source)):
            name = item.text[1:]
            message = f"the parameter {name} is no list, but its value is {quoted(text)}"
            raise Error(BAD_PARAMETER(message, item.span(source), hint=list_hint(name)))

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

    def authors_of(self, item: Field, reader: Reader) -> list[Reader]:
        """The patches whose text a field's value may be. A default is that of who states it."""
        is_default = item.text.startswith("$") and not self.is_given_in(item)
        stating = self.stated_by.get(_name_in(item), []) if is_default else []
        return [it for it in stating if it in (*reader.includers, reader)] or stating or [reader]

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
            values = self._list(name, item, source)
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

    def _list(self, name: str, item: Field, source: Source) -> list[object]:
        span = item.span(source)
        value = self._value(name, span)
        if isinstance(value, set | frozenset) and item.name not in _UNORDERED_FIELDS:
            message = f"the parameter {name} is a set, which has no order"
            raise Error(BAD_PARAMETER(message, span, hint="pass a list"))
        if name not in self._lists:
            try:
                self._lists[name] = _items_of(value)
            except ValueError as wanted:
                message = f"the parameter {name} takes {wanted}, not {quoted(str(value))}"
                raise Error(BAD_PARAMETER(message, span)) from None
        return self._lists[name]


def list_hint(name: str) -> str:
    return f'declare it with param {{ name: "{name}" list: true }}'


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


def _is_collection(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def _items_of(value: Any) -> list[object]:
    """Raises ValueError with what was wanted."""
    if isinstance(value, str | bytes):
        return [*split_list(_text_of(value) or "")]
    if value is None or isinstance(value, Mapping):
        raise ValueError("a flat sequence")
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    value = value.tolist() if _is_array(value) and hasattr(value, "tolist") else value
    items = list(value) if _is_collection(value) else [value]
    if any(map(_is_collection, items)):
        raise ValueError("a flat sequence")
    return items


def _text_of(value: Any, is_exact: bool = False) -> str | None:
    """None for a value that has no one clear text."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "tolist"):
        plain = value.tolist()
        # numpy prints a narrow float with the fewest digits. Others print more than the number.
        is_short = isinstance(plain, float) and not is_exact and hasattr(value, "astype")
        return str(value) if is_short or hasattr(plain, "ndim") else _text_of(plain)
    if isinstance(value, Enum):
        return _text_of(value.value) if isinstance(value, str | Number) else None
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    # Dates, versions and the like say what their text is. Other objects only have a repr.
    has_str = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    has_text = has_str and not isinstance(value, Iterable)
    return str(value) if has_text or isinstance(value, str | Number) else None


def _is_float(token: str) -> bool:
    for parse in (parse_integer, parse_float):
        with suppress(ValueError):
            parse(token)
            return parse is parse_float and not token.isdigit()
    return False
