"""How `amend` names any entry of a model: by its identity, and those of the entries around it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, NoReturn

from onnxtext.codec.schema import FieldInfo, MessageInfo
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Code, Diagnostic, Error, Span, did_you_mean, quoted, raise_errors
from onnxtext.patch.amending.entries import (
    Entry,
    entries_of,
    fields_of,
    identity,
    label,
    positions_by_identity,
)
from onnxtext.patch.amending.guards import drift
from onnxtext.patch.language.definition import BAD_STEP
from onnxtext.patch.language.kinds import INTEGER
from onnxtext.patch.language.reader import Reader
from onnxtext.patch.language.shorthand import Expander, part_of
from onnxtext.syntax.tree import Field

DRIFTED = Code("drifted", "The model is not what a recorded patch says it was.")

INDEX = "index"


class Reference(NamedTuple):
    """An entry of the field, known by the identity of `pattern` and guarded by all its fields."""

    field: FieldInfo
    pattern: Entry
    rank: int | None
    """Which one is meant, of the entries with that identity."""
    span: Span

    def __str__(self) -> str:
        return label(self.field, self.pattern, self.rank)


def read_message(reader: Reader, message: MessageInfo, block: Field) -> Entry:
    expander = Expander(reader)
    built = expander.build(message, block)
    if expander.needs_scope:
        text = "amend takes nodes as a model's text has them, without inputs and attrs"
        raise Error(BAD_STEP(text, block.span(reader.source), hint="use set_node or insert"))
    return built


def read_reference(reader: Reader, parent: MessageInfo, item: Field) -> Reference:
    field, span = parent.by_name.get(item.name), item.name_span(reader.source)
    if field is None or field.message is None or item.fields is None:
        blocks = [name for name, known in parent.by_name.items() if known.message]
        hint = did_you_mean(item.name, blocks) or f"it has {', '.join(blocks) or 'none'}"
        raise Error(BAD_STEP(f"{parent.name} has no block {quoted(item.name)}", span, hint=hint))
    problems: list[Diagnostic] = []
    ranks = reader.read_all(INTEGER, item.all(INDEX), problems)
    raise_errors(problems)
    pattern = read_message(reader, field.message, part_of(item, lambda name: name != INDEX))
    return Reference(field, pattern, ranks[-1] if ranks else None, span)


class Place:
    """An entry of the model as it was before the step, in which others can be looked up."""

    def __init__(self, skeleton: Skeleton, entry: Entry, trail: tuple[str, ...] = ()) -> None:
        self.skeleton = skeleton
        self.entry = entry
        self.trail = trail
        self.ignores_shapes = False
        """Whether a declared shape within it may differ from what the patch expects."""
        self._lists: dict[FieldInfo, list[Entry]] = {}
        self._positions: dict[FieldInfo, dict[Hashable, list[int]]] = {}
        self._inner: dict[tuple[FieldInfo, int], Place] = {}
        self._checked: set[tuple[FieldInfo, int, bytes]] = set()

    def __str__(self) -> str:
        return " > ".join(self.trail) or "the model"

    def entries(self, field: FieldInfo) -> list[Entry]:
        if field not in self._lists:
            self._lists[field] = entries_of(self.entry, field)
        return self._lists[field]

    def with_identity(self, field: FieldInfo, pattern: Entry) -> Sequence[int]:
        """The positions of the entries that have the pattern's identity."""
        assert field.message
        if not field.repeated:
            return range(len(self.entries(field)))
        if field not in self._positions:
            self._positions[field] = positions_by_identity(field, self.entries(field))
        return self._positions[field].get(identity(field.message, pattern), ())

    def find(self, reference: Reference, *, whole: bool = False) -> int:
        """The position of an entry. With `whole`, it must have no fields beyond the pattern's."""
        field, pattern, rank, span = reference
        found = self.with_identity(field, pattern)
        if not 0 <= (rank or 0) < len(found):
            drifted(f"{self} has no {reference}", span)
        if rank is None and len(found) > 1:
            drifted(f"{self} has {reference} {len(found)} times, and no index tells which", span)
        position = found[rank or 0]
        check = field, position, pattern.SerializeToString()
        if whole or (check[2] and check not in self._checked):
            self._checked.add(check)
            # The identity of a sparse tensor is a part of its `values`.
            names = None if whole else fields_of(pattern).keys() - {"values"}
            if name := drift(
                self.skeleton,
                pattern,
                self.entries(field)[position],
                names,
                self._is_lenient(field),
            ):
                drifted(f"{reference} in {self} differs in its {name}", span)
        return position

    def _is_lenient(self, field: FieldInfo) -> bool:
        """No step infers the shapes of the model's own inputs."""
        return self.ignores_shapes and not (field.name == "input" and len(self.trail) == 1)

    def follow(self, path: Sequence[Reference]) -> Place:
        place = self
        for reference in path:
            key = field, position = reference.field, place.find(reference)
            if key not in place._inner:
                trail = (*place.trail, str(reference))
                place._inner[key] = Place(self.skeleton, place.entries(field)[position], trail)
                place._inner[key].ignores_shapes = place._is_lenient(field)
            place = place._inner[key]
        return place


def drifted(message: str, span: Span) -> NoReturn:
    hint = "the patch was made for a model that differs here; adapt it, or record it again"
    raise Error(DRIFTED(message, span, hint=hint))
