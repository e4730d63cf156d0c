"""How a writer laid a message out, where protobuf would not do the same: packing, unknown fields.

Such a message carries directives, in the spelling that they have in `#@` comments:
`packing FIELD packed|unpacked|RUNS` and `unknown HEX before NUMBER`.
"""

from __future__ import annotations

from collections.abc import Sized

from onnxtext.codec.schema import DELIMITED, FieldInfo, MessageInfo, varint
from onnxtext.codec.wire import (
    TOKEN,
    Parts,
    delimited,
    known_field,
    note,
    pack_run,
    records,
    unpack_run,
)
from onnxtext.possessive import re

_PACKING = re.compile(r"packing (\w+)( packed| unpacked|(?: \[\d{1,10}\]| \d{1,10})++)", re.ASCII)
_DATA_PACKING = re.compile(TOKEN + rb"packing \w+_data ")
_UNKNOWN = re.compile(r"unknown ((?:[0-9a-fA-F]{2})++)(?: before (\d{1,10}))?", re.ASCII)


class KnownField(Exception):
    """An `unknown` directive holds a field that the installed schema knows."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.data = data


class Annotator:
    """Adds directives to a valid message wherever its layout is not the default one."""

    def __init__(self, proto3: bool) -> None:
        self.proto3 = proto3
        self.packings: set[bool] = set()
        """Whether the runs seen were packed, for fields that only proto3 packs."""

    def annotate(self, message: MessageInfo, data: bytes) -> bytes:
        kept: list[bytes] = []
        unknown: list[bytes] = []
        notes: list[bytes] = []
        runs: dict[FieldInfo, list[tuple[bool, int]]] = {}
        for number, wire_type, value, start, end in records(data):
            field = known_field(message, number, wire_type, value)
            if field is None:
                unknown.append(data[start:end])
                continue
            if unknown:
                notes.append(note(f"unknown {b''.join(unknown).hex()} before {number}"))
                unknown = []
            if field.message:
                kept.append(delimited(field.tag, self.annotate(field.message, value)))
                continue
            kept.append(data[start:end])
            if field.packable:
                seen = runs.setdefault(field, [])
                if wire_type == DELIMITED:
                    seen.append((True, len(unpack_run(field, value))))
                else:
                    seen.append((False, 1 + (seen.pop()[1] if seen and not seen[-1][0] else 0)))
        for field, seen in runs.items():
            if not field.packed:
                self.packings.update(packed for packed, _ in seen)
            if len(seen) > 1 or not seen[0][1]:
                counts = " ".join(f"[{count}]" if packed else str(count) for packed, count in seen)
                notes.append(note(f"packing {field.name} {counts}"))
            elif seen[0][0] != (field.packed or self.proto3):
                notes.append(note(f"packing {field.name} {'packed' if seen[0][0] else 'unpacked'}"))
        return b"".join(kept + unknown + notes)


def read_directive(message: MessageInfo, directive: str) -> bytes:
    """The wire data that stands for a directive. Raises ValueError for one that makes no sense."""
    if match := _PACKING.fullmatch(directive):
        field = message.by_name.get(match[1])
        if field is None or not field.packable:
            raise ValueError(f"{message.name} has no list of numbers called {match[1]}")
        return note(directive)
    match = _UNKNOWN.fullmatch(directive)
    if not match:
        raise ValueError("it is malformed")
    data = bytes.fromhex(match[1])
    for number, wire_type, value, _, _ in records(data):
        if field := known_field(message, number, wire_type, value):
            # Either a later onnx has learned the field, or the comment hides an edit. Its bytes
            # are kept, but in the open: they are validated, and the reader is told.
            raise KnownField(field.name, data)
    return note(directive) if match[2] else data


def lays_out_data(tensor: bytes) -> bool:
    """Whether a directive splits or unpacks a tensor's data, which then is no single range."""
    return _DATA_PACKING.search(tensor) is not None


def assemble(message: MessageInfo, parts: Parts, proto3: bool) -> list[Sized]:
    """Lay out a message. A delimited value is bytes, or a list of sized pieces that follow."""
    packings: dict[int, list[str]] = {}
    early: list[tuple[int, bytes]] = []
    for directive in parts.directives:
        if match := _PACKING.fullmatch(directive):
            packings[message.by_name[match[1]].number] = match[2].split()
        elif match := _UNKNOWN.fullmatch(directive):
            early.append((int(match[2]), bytes.fromhex(match[1])))
    early.reverse()
    pieces: list[Sized] = []
    for number in sorted({*parts.values, *packings}):
        while early and early[-1][0] <= number:
            pieces.append(early.pop()[1])
        field, values = message.by_number[number], parts.values.get(number, [])
        if field.wire_type == DELIMITED or (values and isinstance(values[0], list)):
            for value in values:
                if isinstance(value, list):
                    pieces += [field.packed_tag + varint(sum(map(len, value))), *value]
                else:
                    pieces.append(delimited(field.tag, value))
        else:
            packed = field.packed or (proto3 and field.packable)
            plan = packings.get(number, ["packed" if packed else "unpacked"])
            pieces += _lay_out_runs(field, values, plan)
    return [*pieces, *(data for _, data in reversed(early)), *parts.unknown]


def _lay_out_runs(field: FieldInfo, values: list[int], plan: list[str]) -> list[bytes]:
    """The last run takes whatever is left, so a plan survives an edit of the list."""
    pieces, position = [], 0
    for index, run in enumerate(plan):
        end = len(values) if index == len(plan) - 1 else position + int(run.strip("[]"))
        taken, position = values[position:end], end
        if run.startswith("[") or (run == "packed" and taken):
            pieces.append(delimited(field.packed_tag, pack_run(field, taken)))
        else:
            pieces += [field.tag + pack_run(field, [value]) for value in taken]
    return pieces
