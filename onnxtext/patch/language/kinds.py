"""The kinds of scalar that the fields of steps hold."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onnxtext.codec import datatypes
from onnxtext.diagnostics import Code, Error, quoted
from onnxtext.ops.dims import Dim
from onnxtext.patch.language.parameters import BAD_PARAMETER
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.syntax import literals
from onnxtext.syntax.tree import Field

BAD_PATH = Code("bad-path", "A patch file names a file that it may not read.")

_REACH_FURTHER = "move it beside the patch, or make the path a $parameter and pass it with --set"
# A comma within a call, as in "min(a, b)", is part of one dim.
_SEVERAL_DIMS = re.compile(r"\(?[^()]*,.*")
_TRUTH = {"true": 1, "True": 1, "false": 0, "False": 0}


class Literal(NamedTuple):
    """A scalar whose type the model will decide."""

    number: int | float | None
    string: bytes | None
    """A parameter can be both a number and a string."""


def _text(reader: Reader, item: Field) -> str:
    try:
        return literals.parse_string(reader.token(item, as_string=True)).decode()
    except UnicodeDecodeError:
        raise ValueError("valid UTF-8") from None


def _name(reader: Reader, item: Field) -> str:
    name = _text(reader, item)
    return name[1:] if name.startswith("@@") and not item.text.startswith("$") else name


def _integer(reader: Reader, item: Field) -> int:
    number = literals.parse_integer(reader.token(item))
    if not -(2**63) <= number < 2**63:
        raise ValueError("an integer that fits int64")
    return number


def _boolean(reader: Reader, item: Field) -> bool:
    truth = {**_TRUTH, "1": 1, "0": 0}.get(reader.token(item))
    if truth is None:
        raise ValueError("true or false")
    return bool(truth)


def _dim(reader: Reader, item: Field) -> Dim:
    is_symbol = literals.is_string(item.text)
    if item.text.startswith("$"):
        if (given := reader.parameters.value_in(item, reader.source)) is None:
            return None
        is_symbol = not re.match(r"[-+.\d[]", reader.parameter(item) or "")
        is_symbol &= not isinstance(given, bool | float)
        if is_symbol:
            reader.parameters.refuse_list(item, reader.source, _SEVERAL_DIMS)
    with suppress(ValueError):
        if is_symbol and (symbol := _text(reader, item)):
            return None if symbol == "?" else symbol
        if not is_symbol and (size := _integer(reader, item)) >= 0:
            return size
    raise ValueError('a size, a symbol as a string, or "?" for unknown')


def _type(reader: Reader, item: Field) -> int:
    token = reader.token(item)
    number = int(token) if re.fullmatch(r"[0-9]{1,3}", token) else datatypes.NUMBERS.get(token)
    if not number or number not in datatypes.NAMES:
        raise ValueError("the name of a type, such as FLOAT")
    return number


def _literal(reader: Reader, item: Field) -> Literal:
    token, value = reader.token(item), reader.parameter(item)
    if value is None and literals.is_string(token):
        return Literal(None, literals.parse_string(token))
    string = None if value is None else value.encode(errors="surrogateescape")
    number: float | None = _TRUTH.get(token, datatypes.NUMBERS.get(token))
    for parse in (literals.parse_integer, literals.parse_float):
        with suppress(ValueError):
            number = parse(token) if number is None else number
    if number is None and string is None:
        raise ValueError("a number, a string or the name of a type")
    return Literal(number, string)


def _regex(reader: Reader, item: Field) -> re.Pattern[str]:
    try:
        return re.compile(_text(reader, item))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"a regular expression ({error})") from None


def _named_path(reader: Reader, item: Field) -> tuple[str, Path, Reader]:
    """A path as it is written and as it is meant, and the patch that it is relative to."""
    name, parameters = _text(reader, item), reader.parameters
    if "\0" in name or not name or parameters.array_in(item) is not None:
        raise ValueError("a path")
    author, *others = parameters.authors_of(item, reader)
    path, rivals = author.path_of(name), [it.path_of(name) for it in others]
    hint = "state the default in the patch that includes both"
    if parameters.is_given_in(item):
        # The user may have thought of the current folder, or of the patch that they named.
        rivals = [Path(name), *(it.path_of(name) for it in reader.includers)]
        hint = "pass an absolute path"
    for rival in rivals:
        if os.path.isfile(path) and os.path.isfile(rival) and not os.path.samefile(path, rival):
            meanings = " or ".join(quoted(str(it.absolute())) for it in (path, rival))
            message = f"{quoted(name)} may mean {meanings}"
            raise Error(BAD_PARAMETER(message, item.span(reader.source), hint=hint))
    return name, path, author


def _parts_below(path: Path, folder: Path) -> tuple[str, ...]:
    """The way from a folder to a file, with links followed. Empty if it lies elsewhere."""
    real, top = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    return real.relative_to(top).parts if real.is_relative_to(top) and top != top.parent else ()


def _noted(read: Callable[[Reader, Field], Path]) -> Kind[Path]:
    """A step gets its paths only through these kinds, so no output can replace what it reads."""

    def read_and_note(reader: Reader, item: Field) -> Path:
        path = read(reader, item)
        reader.files[path.absolute()] = None
        return path

    return Kind("path", read_and_note)


def _path(reader: Reader, item: Field) -> Path:
    name, path, author = _named_path(reader, item)
    # What the user typed is trusted. A patch file may be a stranger's.
    is_trusted = not author.path or reader.parameters.is_given_in(item)
    if not (is_trusted or _parts_below(path, author.owner.parent) or _parts_below(path, Path())):
        message = f"{quoted(name)} lies outside the patch's folder and the current one"
        raise Error(BAD_PATH(message, item.span(reader.source), hint=_REACH_FURTHER))
    return path


def _own_path(reader: Reader, item: Field) -> Path:
    """For a file that enters the model whatever it holds, and so might be someone's secret."""
    name, path, author = _named_path(reader, item)
    if author.path and not reader.parameters.is_given_in(item):
        parts = _parts_below(path, author.owner.parent)
        if not parts or any(part.startswith(".") for part in parts):
            fault = "is hidden" if parts else "lies outside the patch's folder"
            message = f"{quoted(name)} {fault}, so a patch file can't copy it into a model"
            raise Error(BAD_PATH(message, item.span(reader.source), hint=_REACH_FURTHER))
    return path


def choice(*names: str) -> Kind[str]:
    def read(reader: Reader, item: Field) -> str:
        if (token := reader.token(item)) not in names:
            raise ValueError("one of " + ", ".join(names))
        return token

    return Kind(" or ".join(names), read, choices=names)


TEXT = Kind("string", _text)
NAME = Kind("name", _name)
INTEGER = Kind("integer", _integer)
BOOLEAN = Kind("true or false", _boolean, choices=("true", "false"))
DIM = Kind("dim", _dim)
TYPE = Kind("type", _type, choices=[name for name, number in datatypes.NUMBERS.items() if number])
LITERAL = Kind("number or string", _literal)
REGEX = Kind("regex", _regex)
PATH = _noted(_path)
OWN_PATH = _noted(_own_path)
MODEL_PATH = Kind("path", _path)
"""The result may replace a model that it contains, as it may the one that is patched."""
