"""What the blocks of one patch text are read with: its parameters, folder and weights."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from onnxtext.codec.weights.handles import Weight
from onnxtext.diagnostics import Diagnostic, Error, Source, nearest
from onnxtext.patch.language.parameters import Parameters, list_hint
from onnxtext.syntax.literals import spell_string
from onnxtext.syntax.tree import Field

T = TypeVar("T")


class Kind(Generic[T]):
    """What a field holds. `read` raises ValueError with what was wanted, or else an Error."""

    def __init__(
        self,
        name: str,
        read: Callable[[Reader, Field], T],
        *,
        choices: Sequence[str] = (),
        contents: Any = None,
    ) -> None:
        self.name = name
        self.read = read
        self.choices = choices
        self.contents = contents
        """For a block, what defines its fields: a Block class or a MessageInfo."""


class Reader:
    def __init__(self, source: Source, path: Path | None, parameters: Parameters) -> None:
        self.source = source
        self.path = path
        """The patch's file. Steps that the user typed have none."""
        self.parameters = parameters
        self.weights: dict[str, Weight] = {}
        self.version = 1
        self.includers: list[Reader] = []
        """The patches that lead to this one, outermost first."""
        self.files = dict.fromkeys([path.absolute()] if path else [])
        """The patch, and the files other than models that it names."""

    def included(self, source: Source, path: Path) -> Reader:
        reader = Reader(source, path, self.parameters)
        reader.files, reader.includers = self.files, [*self.includers, self]
        return reader

    @property
    def is_old_recording(self) -> bool:
        """Whether the first release recorded the patch, which must give what it gave then."""
        return self.version == 1 and self.source.text.startswith("# Recorded from ")

    @property
    def owner(self) -> Path:
        """The file that paths and locations are relative to."""
        return (self.path or Path(self.source.name)).absolute()

    def path_of(self, name: str) -> Path:
        return self.path.parent / name if self.path else Path(name)

    def parameter(self, item: Field, *, is_exact: bool = False) -> str | None:
        """The value of a field that is a `$parameter`."""
        if not item.text.startswith("$"):
            return None
        if self.parameters.array_in(item) is not None:
            return "an array"
        return self.parameters.text_in(item, self.source, is_exact=is_exact)

    def token(self, item: Field, as_string: bool = False) -> str:
        """A scalar's token. A parameter becomes one token of the type that the field wants."""
        value = self.parameter(item, is_exact=not as_string)
        if value is None:
            return item.text
        if as_string:
            return spell_string(value)
        # In protobuf a leading zero would mean octal.
        return re.sub(r"\A(-?)0+(?=[0-9]+\Z)", r"\1", value)

    def read_all(
        self, kind: Kind[T], items: Iterable[Field], problems: list[Diagnostic]
    ) -> list[T]:
        values = []
        for item in items:
            try:
                values.append(kind.read(self, item))
            except Error as error:
                problems += error.diagnostics
            except ValueError as wanted:
                problems.append(self.misfit(item, str(wanted), kind.choices))
        return values

    def misfit(self, item: Field, wanted: str, choices: Iterable[str] = ()) -> Diagnostic:
        from onnxtext.codec.text.typos import BAD_VALUE

        found = "a block" if item.fields is not None else self.token(item)[:40]
        fix = nearest(found.strip("\"'"), choices)
        if not fix and "string" in wanted and item.text[:1].isalnum():
            fix = f'"{item.text}"'
        message = f"{item.name} takes {wanted}, not {found}"
        hint = (
            f"write {fix}" if fix else ("write each backslash twice" if "escape" in wanted else "")
        )
        if item.text.startswith("$") and found.startswith("[") and not fix:
            hint = list_hint(item.text[1:])
        return BAD_VALUE(message, item.span(self.source), hint=hint, fix=fix)
