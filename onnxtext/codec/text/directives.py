"""Reading the `#@` comments of one block. They restore bytes, and never change the meaning."""

from __future__ import annotations

from pathlib import Path

from onnxtext.codec import datatypes
from onnxtext.codec.binary import layout
from onnxtext.codec.schema import (
    ALL_DATA,
    DATA_LOCATION,
    DATA_TYPE,
    ENTRY,
    EXTERNAL_DATA,
    FIXED32,
    RAW_DATA,
    TENSOR,
    UINT64_DATA,
    VARINT,
    FieldInfo,
    Kind,
    MessageInfo,
)
from onnxtext.codec.weights.handles import Embedded, Weight, can_hold, entry, new_handle
from onnxtext.codec.weights.storage import DataFile
from onnxtext.codec.wire import Parts, signed
from onnxtext.diagnostics import Code

BAD_DIRECTIVE = Code("bad-directive", "A `#@` comment is malformed or out of place.", "warning")
NEWER_FORMAT = Code("newer-format", "A text or patch is in a format that needs a newer onnxtext.")


def is_nan(field: FieldInfo, bits: int) -> bool:
    if field.wire_type == FIXED32:
        return bits >> 32 == 0 and bits & 0x7FFFFFFF > 0x7F800000
    return bits >> 64 == 0 and bits & (2**63 - 1) > 0x7FF << 52


def raw_from_typed(tensor: Parts) -> bytes | None:
    """The raw bytes for a tensor whose data is all in the right typed field, and in range."""
    data_type = tensor.last(DATA_TYPE, 0)
    form = datatypes.FORMATS.get(data_type)
    if form is None or any(n in tensor.values for n in ALL_DATA if n != form.field):
        return None
    entries = tensor.values.get(form.field, [])
    if TENSOR.by_number[form.field].wire_type == VARINT and form.field != UINT64_DATA:
        entries = list(map(signed, entries))
    try:
        return datatypes.raw_from_entries(data_type, entries)
    except ValueError:
        return None


class Directives:
    def __init__(self, message: MessageInfo, wire: bytes) -> None:
        self.message = message
        self.parts = Parts(message, wire)
        self.extra: list[bytes] = []
        self._raw = False
        self._embed: tuple[int, bool] | None = None

    def add(self, directive: str) -> None:
        """Raises ValueError, with the reason, for a directive that can't apply."""
        kind, *words = directive.split() or [""]
        if kind in ("packing", "unknown"):
            self.extra.append(layout.read_directive(self.message, directive))
        elif kind == "nan" and words:
            self._restore_nans(words[0], [int(word, 16) for word in words[1:]])
        elif kind == "raw" and self.message is TENSOR and not words:
            self._raw = True
        elif kind == "embed" and self.message is TENSOR:
            names = [word for word in words if word != "explicit"] or ["raw_data"]
            field = TENSOR.by_name.get(names[0])
            if field is None or field.number not in ALL_DATA or len(names) > 1:
                raise ValueError("it names no data field")
            self._embed = field.number, "explicit" in words
        else:
            raise ValueError(f"{self.message.name} has no such directive")

    def apply(self, owner: Path, weights: dict[str, Weight]) -> bytes:
        parts, values = self.parts, self.parts.values
        # Data that an edit made unfit for raw storage stays as written, for the checks to judge.
        if self._raw and EXTERNAL_DATA not in values and (raw := raw_from_typed(parts)) is not None:
            values.pop(datatypes.FORMATS[parts.last(DATA_TYPE)].field, None)
            values[RAW_DATA] = [raw]
        entries = values.get(EXTERNAL_DATA, []) if self._embed else []
        references = [Parts(ENTRY, reference) for reference in entries]
        keys = [reference.last(1) for reference in references]
        if self._embed and keys == [b"location"] and parts.last(DATA_LOCATION):
            (field, explicit), data_type = self._embed, parts.last(DATA_TYPE, 0)
            file = DataFile(owner, references[0].last(2, b"").decode(errors="surrogateescape"))
            field = field if can_hold(field, data_type) else RAW_DATA
            handle = new_handle()
            weights[handle] = Embedded(file, None, field, data_type, explicit)
            values[EXTERNAL_DATA] = [entry("location", handle)]
        pieces = layout.assemble(self.message, parts, proto3=False)
        return b"".join([*pieces, *self.extra])  # type: ignore[list-item]

    def _restore_nans(self, name: str, patterns: list[int]) -> None:
        field = self.message.by_name.get(name)
        if field is None or field.kind not in (Kind.FLOAT, Kind.DOUBLE):
            raise ValueError(f"{self.message.name} has no floats called {name}")
        if not all(is_nan(field, bits) for bits in patterns):
            raise ValueError("its bits are not those of a NaN")
        values = self.parts.values.get(field.number, [])
        places = [index for index, bits in enumerate(values) if is_nan(field, bits)]
        for index, bits in zip(places, patterns, strict=False):
            values[index] = bits
