"""Comparing two messages field by field, by the schema, so that no field can be overlooked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

from onnxtext.codec.schema import ATTRIBUTE, DATA_TYPE, DIMS, GRAPH, TENSOR, FieldInfo, MessageInfo
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.wire import Parts
from onnxtext.diagnostics import quoted
from onnxtext.ops.types import parse_type, write_type
from onnxtext.protos import AttributeProto, TypeProto
from onnxtext.review.diffing.findings import Detail
from onnxtext.review.diffing.tensor_data import TensorData, compare_data
from onnxtext.review.spelling import (
    FEW,
    PAYLOADS,
    fingerprint,
    is_abridged,
    spell_field,
    spell_message,
    spell_type,
)
from onnxtext.review.vertex_pairing import pair_by
from onnxtext.syntax.alignment import longest_increasing

T = TypeVar("T")

_KEYED = ("AttributeProto", "OperatorSetIdProto", "StringStringEntryProto", "TensorAnnotation")
"""The messages whose first field tells them apart in a list."""
_CONTEXT = 40


def pair_entries(
    old: Sequence[T],
    new: Sequence[T],
    old_key: Callable[[T], Hashable],
    new_key: Callable[[T], Hashable],
) -> tuple[list[tuple[T | None, T | None]], list[T]]:
    """Every entry with its counterpart or None, and the new entries that moved.

    The pairs are in the new order, each removed entry behind the one that it followed.
    """
    keys = [*map(old_key, old), *map(new_key, new)]
    if keys[: len(old)] == keys[len(old) :] and None not in keys:
        return list(zip(old, new, strict=True)), []
    pairs = pair_by(range(len(old)), range(len(old), len(keys)), keys.__getitem__)
    places = {a: b - len(old) for a, b in sorted(pairs)}
    rows: list[list[tuple[T | None, T | None]]] = [[(None, entry)] for entry in new]
    rows.insert(0, [])
    row = rows[0]
    for index, entry in enumerate(old):
        if index in places:
            row = rows[places[index] + 1]
            row[0] = entry, new[places[index]]
        else:
            row.append((entry, None))
    moved = {*places.values()}.difference(longest_increasing([*places.values()]))
    return [couple for row in rows for couple in row], [new[index] for index in sorted(moved)]


class FieldComparer:
    """Graphs are compared as scopes, so here they count only if one side lacks them."""

    def __init__(self, old: Skeleton, new: Skeleton) -> None:
        self.old, self.new = old, new

    def compare(
        self, message: MessageInfo, old: bytes, new: bytes, skip: Collection[str] = ()
    ) -> list[Detail]:
        return list(self._messages("", message, old, new, skip))

    def _messages(
        self, path: str, message: MessageInfo, old: bytes, new: bytes, skip: Collection[str] = ()
    ) -> Iterator[Detail]:
        if old == new or (message is GRAPH and path):
            return
        if message is TENSOR:
            yield from self._tensors(path, old, new, skip)
            return
        if message.name == "TypeProto":
            old_type, new_type = parse_type(old), parse_type(new)
            if new_type and spell_type(old_type) != spell_type(new_type):
                yield Detail(path.strip() or "type", spell_type(old_type), spell_type(new_type))
                write_type(retyped := TypeProto.FromString(old), new_type)
                old = retyped.SerializeToString()
        yield from self._parts(path, message, Parts(message, old), Parts(message, new), skip)

    def _tensors(
        self, path: str, old: bytes, new: bytes, skip: Collection[str]
    ) -> Iterator[Detail]:
        before, after = TensorData(self.old, old), TensorData(self.new, new)
        yield from compare_data(path, before, after)
        if before.proto.name != after.proto.name and "name" not in skip:
            names = quoted(before.proto.name), quoted(after.proto.name)
            yield Detail(path + "name", *names, action="renamed")
            skip = (*skip, "name")
        skip = (*skip, TENSOR.by_number[DIMS].name)
        if before.proto.data_type != after.proto.data_type:
            skip = (*skip, TENSOR.by_number[DATA_TYPE].name)
        yield from self._parts(path, TENSOR, before.rest, after.rest, skip)

    def _parts(
        self, path: str, message: MessageInfo, old: Parts, new: Parts, skip: Collection[str]
    ) -> Iterator[Detail]:
        for number in sorted({*old.values, *new.values}):
            field = message.by_number[number]
            olds, news = old.values.get(number, []), new.values.get(number, [])
            if olds == news or field.name in skip:
                continue
            is_implied = path and field.name in PAYLOADS.get(message.name, ())
            inner = path if is_implied else f"{path}{field.name} "
            if field.message:
                yield from self._entries(inner, field, olds, news)
            else:
                yield self._scalars(inner.strip(), message, field, old, new)
        if old.unknown != new.unknown:
            yield _strings(path + "unknown fields", *(_hex(side.unknown) for side in (old, new)))
        if old.directives != new.directives:
            notes = ("; ".join(side.directives).encode() for side in (old, new))
            # A directive may hold unknown fields, which are content.
            is_content = any(text.startswith("unknown") for text in old.directives + new.directives)
            detail = _strings(path + "encoding", *notes)
            yield detail if is_content else detail._replace(action="stored")

    def _entries(
        self, path: str, field: FieldInfo, old: list[bytes], new: list[bytes]
    ) -> Iterator[Detail]:
        message = field.message
        assert message

        def key(wire: bytes) -> bytes:
            return Parts(message, wire).last(1, b"")  # type: ignore[no-any-return]

        couples: list[tuple[bytes | None, bytes | None]] = list(zip_longest(old, new))
        if is_keyed := field.repeated and message.name in _KEYED:
            couples, moved = pair_entries(old, new, key, key)
            yield from (Detail(path + quoted(key(wire)), action="reordered") for wire in moved)
        for index, (before, after) in enumerate(couples):
            if before == after:
                continue
            which = quoted(key(before or after or b"")) if is_keyed else index
            inner = f"{path}{which} " if field.repeated else path
            if before is not None and after is not None:
                yield from self._messages(inner, message, before, after)
            else:
                yield Detail(
                    inner.strip(),
                    None if before is None else spell_message(self.old, message, before),
                    None if after is None else spell_message(self.new, message, after),
                    digest=self._left_out(message, after),
                )

    def _left_out(self, message: MessageInfo, wire: bytes | None) -> str:
        if wire is None or message not in (ATTRIBUTE, GRAPH, TENSOR):
            return ""
        entry = message.new()
        entry.MergeFromString(wire)
        is_whole = isinstance(entry, AttributeProto) and not is_abridged(entry)
        return "" if is_whole else fingerprint(self.new, entry)[1:]

    def _scalars(
        self, path: str, message: MessageInfo, field: FieldInfo, old: Parts, new: Parts
    ) -> Detail:
        olds, news = old.values.get(field.number, []), new.values.get(field.number, [])
        if not field.repeated and olds and news and isinstance(olds[0], bytes):
            return _strings(path, olds[0], news[0])
        gist = (*olds, None, *news)
        start = _shared_length(olds, news)
        if start < FEW:
            start = 0
        else:
            path += f" from entry {start:,}"
        before = spell_field(self.old, message, field, old, start) if olds else None
        after = spell_field(self.new, message, field, new, start) if news else None
        return Detail(path, before, after, gist=gist)


def _shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    unequal = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(unequal, min(len(old), len(new)))


def _hex(records: list[bytes]) -> bytes:
    return b"".join(records).hex().encode()


def _strings(path: str, old: bytes, new: bytes) -> Detail:
    """Long strings are shown from where they begin to differ."""
    shared = _shared_length(old, new)
    if shared < 3 * _CONTEXT:
        return Detail(path, quoted(old), quoted(new), gist=(old, new))
    before, after = ("..." + quoted(text[shared - _CONTEXT :]) for text in (old, new))
    return Detail(path, before, after, gist=(old, new))
