"""Any message as fields and entries: what identifies an entry, and changes that keep every bit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from onnxtext.codec.schema import (
    ALL_DATA,
    DATA_LOCATION,
    EXTERNAL_DATA,
    NODE,
    TENSOR,
    FieldInfo,
    MessageInfo,
    message_info,
)
from onnxtext.codec.wire import TOKEN, known_field, records
from onnxtext.diagnostics import quoted

Entry = Any
"""A live message of any type."""
Fields = dict[str, bytes]
"""The records of one level of a message, by field name."""

LAYOUT = "#@"
"""Stands among `Fields` for the unknown fields and the layout directives."""
STORAGE = frozenset(TENSOR.by_number[n].name for n in (*ALL_DATA, EXTERNAL_DATA, DATA_LOCATION))
"""The fields that together hold a tensor's data."""

_IDENTIFYING = {
    "FunctionProto": ("name", "domain", "overload"),
    "OperatorSetIdProto": ("domain",),
    "StringStringEntryProto": ("key",),
    "TensorAnnotation": ("tensor_name",),
    "ShardingSpecProto": ("tensor_name",),
    "NodeDeviceConfigurationProto": ("configuration_id",),
}


def type_of(entry: Entry) -> MessageInfo:
    return message_info(entry.DESCRIPTOR)


def identity(message: MessageInfo, entry: Entry) -> tuple[tuple[str, str], ...]:
    """The fields, with their values, that tell an entry from the others in its list."""
    if message is NODE and not entry.name:
        return (("output", next(filter(None, entry.output), "")),)
    if message.name == "SparseTensorProto":
        return (("values", entry.values.name),)
    names = _IDENTIFYING.get(message.name, (("name",) if "name" in message.by_name else ()))
    return tuple([(name, getattr(entry, name)) for name in names])


def positions_by_identity(field: FieldInfo, entries: Iterable[Entry]) -> dict[Hashable, list[int]]:
    assert field.message
    positions: dict[Hashable, list[int]] = {}
    for position, entry in enumerate(entries):
        positions.setdefault(identity(field.message, entry), []).append(position)
    return positions


def label(field: FieldInfo, entry: Entry, index: int | None = None) -> str:
    """An entry as it stands in a message for people."""
    assert field.message
    names = [quoted(value) for _, value in identity(field.message, entry)[: field.repeated]]
    return " ".join([field.name, *names, *([str(index)] if index is not None else [])])


def entries_of(parent: Entry, field: FieldInfo) -> list[Entry]:
    """The values of a message field, be it a list or not."""
    value = getattr(parent, field.name)
    return value[:] if field.repeated else ([value] if parent.HasField(field.name) else [])


def split_fields(message: MessageInfo, wire: bytes) -> Fields:
    found: dict[str, list[bytes]] = {}
    for number, wire_type, value, start, end in records(wire):
        field = known_field(message, number, wire_type, value)
        found.setdefault(field.name if field else LAYOUT, []).append(wire[start:end])
    # A text and a binary give directives and unknown fields in different orders.
    found.get(LAYOUT, []).sort(key=lambda record: TOKEN in record)
    return {name: b"".join(parts) for name, parts in found.items()}


def fields_of(entry: Entry) -> Fields:
    return split_fields(type_of(entry), entry.SerializeToString())


def assign(entry: Entry, names: Iterable[str], fields: Fields) -> None:
    """Set fields, or clear those that `fields` lacks. A new layout voids the entries within."""
    wanted = list(names)
    plain = [name for name in wanted if name != LAYOUT]
    for name in plain:
        entry.ClearField(name)
    # Python's values would not do: they lose NaN payloads and refuse strings that are not UTF-8.
    entry.MergeFromString(b"".join(fields.get(name, b"") for name in plain))
    if LAYOUT in wanted:
        whole = {**fields_of(entry), LAYOUT: fields.get(LAYOUT, b"")}
        entry.ParseFromString(b"".join(whole.values()))


def add_entry(parent: Entry, field: FieldInfo, wire: bytes) -> Entry:
    value = getattr(parent, field.name)
    entry = value.add() if field.repeated else value
    entry.SetInParent()
    entry.MergeFromString(wire)
    return entry


def arrange(parent: Entry, field: FieldInfo, wanted: Sequence[Entry]) -> None:
    """Keep only these entries of a field, in this order. They stay the same objects."""
    if not wanted:
        parent.ClearField(field.name)
    elif field.repeated:
        ranks = {id(entry): rank for rank, entry in enumerate(wanted)}
        entries = getattr(parent, field.name)
        entries.sort(key=lambda entry: ranks.get(id(entry), len(ranks)))
        del entries[len(ranks) :]
