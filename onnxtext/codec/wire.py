"""Protobuf's wire format, one message level at a time. Nothing here passes through a float."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from onnxtext.codec.schema import (
    DELIMITED,
    FIXED32,
    FIXED64,
    GROUP_END,
    GROUP_START,
    VARINT,
    FieldInfo,
    Kind,
    MessageInfo,
    varint,
)

MAX_MESSAGE_SIZE = 2**31 - 1
MASK64 = 2**64 - 1

TOKEN = os.urandom(8).hex().encode()
"""Marks what this process puts into a message for itself. No file can forge it."""
_NOTE_TAG = varint((2**29 - 1) << 3 | DELIMITED)


class WireError(ValueError):
    pass


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while shift < 70:
        if position >= len(data):
            raise WireError("the data ends within a number")
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & MASK64, position
        shift += 7
    raise WireError("a number is longer than ten bytes")


def signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def delimited(tag: bytes, payload: bytes) -> bytes:
    return b"".join((tag, varint(len(payload)), payload))


def note(text: str) -> bytes:
    """A private field that carries a layout directive with its message until it is written."""
    return delimited(_NOTE_TAG, TOKEN + text.encode())


def records(data: bytes) -> Iterator[tuple[int, int, Any, int, int]]:
    """Each record's field number, wire type, value, start and end. Floats are their bits."""
    position, size = 0, len(data)
    value: Any
    while position < size:
        start = position
        tag = data[position]
        if tag < 0x80:
            position += 1
        else:
            tag, position = read_varint(data, position)
        wire_type = tag & 7
        if wire_type in (DELIMITED, VARINT):
            if position < size and data[position] < 0x80:
                value = data[position]
                position += 1
            else:
                value, position = read_varint(data, position)
            if wire_type == DELIMITED:
                position += value
                value = data[position - value : position]
        elif wire_type == GROUP_START:
            value, position = _read_group(data, position, tag >> 3)
        else:
            end = _skip_fixed(position, wire_type)
            value, position = int.from_bytes(data[position:end], "little"), end
        if position > size or not 8 <= tag < 2**32:
            raise WireError("a field is cut short or has no valid number")
        yield tag >> 3, wire_type, value, start, position


def _skip_fixed(position: int, wire_type: int) -> int:
    if wire_type not in (FIXED32, FIXED64):
        raise WireError(f"unexpected wire type {wire_type}")
    return position + (4 if wire_type == FIXED32 else 8)


def _read_group(data: bytes, start: int, number: int) -> tuple[bytes, int]:
    open_groups, position = [number], start
    while True:
        end = position
        tag, position = read_varint(data, position)
        if tag & 7 in (VARINT, DELIMITED):
            value, position = read_varint(data, position)
            position += value if tag & 7 == DELIMITED else 0
        elif tag & 7 == GROUP_START:
            open_groups.append(tag >> 3)
        elif tag & 7 != GROUP_END:
            position = _skip_fixed(position, tag & 7)
        elif open_groups.pop() != tag >> 3:
            raise WireError("a group ends with another's number")
        elif not open_groups:
            return data[start:end], position


def known_field(message: MessageInfo, number: int, wire_type: int, value: Any) -> FieldInfo | None:
    """The field that a record belongs to, unless protobuf keeps the record as unknown."""
    field = message.by_number.get(number)
    if field is None:
        return None
    if wire_type != field.wire_type:
        return field if wire_type == DELIMITED and field.packable else None
    return None if field.kind is Kind.ENUM and value & 0xFFFFFFFF not in field.enum_names else field


def unpack_run(field: FieldInfo, data: bytes) -> list[int]:
    if field.wire_type != VARINT:
        code, width = ("I", 4) if field.wire_type == FIXED32 else ("Q", 8)
        return list(struct.unpack(f"<{len(data) // width}{code}", data))
    if data.isascii():
        return list(data)
    values, position = [], 0
    while position < len(data):
        value, position = read_varint(data, position)
        values.append(value)
    return values


def pack_run(field: FieldInfo, values: Sequence[int]) -> bytes:
    if field.wire_type == VARINT:
        return b"".join(map(varint, values))
    return struct.pack(f"<{len(values)}{'I' if field.wire_type == FIXED32 else 'Q'}", *values)


class Parts:
    """One level of a message: values by field number, unknown records and layout directives."""

    __slots__ = ("directives", "unknown", "values")

    def __init__(self, message: MessageInfo, data: bytes) -> None:
        self.values: dict[int, list[Any]] = {}
        self.unknown: list[bytes] = []
        self.directives: list[str] = []
        values, fields = self.values, message.by_number
        for number, wire_type, value, start, end in records(data):
            field = fields.get(number)
            if field is None or wire_type != field.wire_type or field.enum_names:
                field = known_field(message, number, wire_type, value)
                if field is None:
                    if wire_type == DELIMITED and value.startswith(TOKEN):
                        self.directives.append(value[len(TOKEN) :].decode())
                    else:
                        self.unknown.append(data[start:end])
                    continue
                if wire_type != field.wire_type:
                    if value:
                        values.setdefault(number, []).extend(unpack_run(field, value))
                    continue
            if number in values:
                values[number].append(value)
            else:
                values[number] = [value]

    def last(self, number: int, default: Any = None) -> Any:
        return self.values[number][-1] if number in self.values else default
