"""All that differs between two models, as changes that the `amend` step can make."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from onnxtext.codec.schema import MODEL, NODE, TENSOR, FieldInfo, MessageInfo
from onnxtext.codec.weights.equality import WeightPool
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.patch.amending.entries import (
    LAYOUT,
    STORAGE,
    Entry,
    entries_of,
    identity,
    positions_by_identity,
    split_fields,
)
from onnxtext.review.vertex_pairing import pair_by
from onnxtext.syntax.alignment import longest_increasing


class Link(NamedTuple):
    field: FieldInfo
    entry: Entry
    rank: int | None = None
    """Which it is among the entries of its identity, if that is needed."""

    @property
    def key(self) -> Hashable:
        assert self.field.message
        return (
            self.field,
            self.field.repeated and identity(self.field.message, self.entry),
            self.rank,
        )


Path = tuple[Link, ...]
Verb = Literal["drop", "add", "move"]


class Setting(NamedTuple):
    """Fields other than blocks that differ between two entries."""

    path: Path
    old: Entry
    new: Entry
    names: tuple[str, ...]


class Placement(NamedTuple):
    """Entries of one list that go, come or move. Without an anchor they go to the end."""

    path: Path
    verb: Verb
    entries: list[Link]
    anchor: tuple[Literal["after", "before"], Link] | None = None

    @property
    def field(self) -> FieldInfo:
        return self.entries[0].field


Amendment = Setting | Placement


def amendments(old: Skeleton, new: Skeleton, pool: WeightPool) -> list[Amendment]:
    return list(_Differ(pool).messages((), MODEL, old.proto, new.proto))


def facets(changes: Sequence[Amendment]) -> set[Hashable]:
    """What is left to do, in pieces that stay the same while other pieces get done."""
    found: set[Hashable] = set()
    for change in changes:
        place = tuple(link.key for link in change.path)
        if isinstance(change, Setting):
            found.update((place, name) for name in change.names)
        else:
            found.update((place, change.verb, link.key) for link in change.entries)
    return found


class _Differ:
    def __init__(self, pool: WeightPool) -> None:
        self.pool = pool

    def messages(
        self, path: Path, message: MessageInfo, old: Entry, new: Entry
    ) -> Iterator[Amendment]:
        before, after = self._wire(old), self._wire(new)
        if before == after:
            return
        olds, news = split_fields(message, before), split_fields(message, after)
        changed = [name for name in (*message.by_name, LAYOUT) if olds.get(name) != news.get(name)]
        if message is TENSOR and any(name in STORAGE or name == "data_type" for name in changed):
            # The data is written by its type and dims, and laid out by its directives.
            whole = {*STORAGE, "dims", "data_type", LAYOUT, *changed}
            changed = [name for name in {**olds, **news} if name in whole]
        blocks = [
            field
            for name, field in message.by_name.items()
            if field.message and name in changed and name not in STORAGE
        ]
        if names := tuple(name for name in changed if message.by_name.get(name) not in blocks):
            yield Setting(path, old, new, names)
        for field in blocks:
            yield from self._lists(path, field, entries_of(old, field), entries_of(new, field))

    def _lists(
        self, path: Path, field: FieldInfo, old: list[Entry], new: list[Entry]
    ) -> Iterator[Amendment]:
        message = field.message
        assert message
        olds, news = _links(field, old), _links(field, new)
        sources = self._sources(message, old, new) if field.repeated else {0: 0}
        sources = sources if old and new else {}
        kept = set(sources.values())
        if gone := [link for position, link in enumerate(olds) if position not in kept]:
            yield Placement(path, "drop", gone)
        staying = longest_increasing([sources[at] for at in sorted(sources)])
        is_staying = set(staying).__contains__

        def verb_for(position: int) -> Verb | None:
            if position not in sources:
                return "add"
            return None if is_staying(sources[position]) else "move"

        taken = {identity(message, old[at]) for at in kept}
        passed = 0
        for verb, run in groupby(range(len(new)), verb_for):
            positions = list(run)
            if verb is None:
                passed += len(positions)
            else:
                links = [
                    olds[sources[at]] if at in sources else _newcomer(news[at], taken)
                    for at in positions
                ]
                if passed == len(staying):
                    yield Placement(path, verb, links)
                elif passed:
                    yield Placement(path, verb, links, ("after", olds[staying[passed - 1]]))
                else:
                    yield Placement(path, verb, links, ("before", olds[staying[0]]))
            for at in filter(sources.__contains__, positions):
                link = olds[sources[at]]
                yield from self.messages((*path, link), message, link.entry, new[at])

    def _sources(self, message: MessageInfo, old: list[Entry], new: list[Entry]) -> dict[int, int]:
        """The old position of each new entry that is not added."""
        keys: list[Callable[[Entry], Hashable]] = [lambda entry: identity(message, entry)]
        if message is NODE:
            keys = [
                lambda node: (node.op_type, node.name, *node.output),
                lambda node: (node.op_type, node.name) if node.name else None,
                lambda node: (node.op_type, *node.input) if node.input else None,
                lambda node: tuple(node.output) or None,
                *keys,
            ]
        elif message is TENSOR:
            keys.append(self._data)
        entries, sources = [*old, *new], {}
        olds, news = list(range(len(old))), list(range(len(old), len(entries)))
        for key in keys:
            found = pair_by(olds, news, lambda at, key=key: key(entries[at]))  # type: ignore[misc]
            sources.update({after - len(old): before for before, after in found})
            paired = {at for couple in found for at in couple}
            olds, news = ([at for at in side if at not in paired] for side in (olds, news))
        return sources

    def _data(self, tensor: Entry) -> Hashable:
        fields = split_fields(TENSOR, self._wire(tensor))
        return tuple(records for name, records in fields.items() if name != "name")

    def _wire(self, entry: Entry) -> bytes:
        return self.pool.canonical(entry.SerializeToString())


def _links(field: FieldInfo, entries: list[Entry]) -> list[Link]:
    links = [Link(field, entry) for entry in entries]
    for key, positions in positions_by_identity(field, entries * field.repeated).items():
        for rank, position in enumerate(positions if len(positions) > 1 or not key else ()):
            links[position] = Link(field, entries[position], rank)
    return links


def _newcomer(link: Link, taken: set[tuple[tuple[str, str], ...]]) -> Link:
    """A new entry has a rank only to say that its identity is meant to occur again."""
    assert link.field.message
    is_taken = identity(link.field.message, link.entry) in taken
    return link._replace(rank=(link.rank or 0) if is_taken else None)
