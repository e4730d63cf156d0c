"""Reading a binary model into a skeleton, seeking past its weights."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from onnxtext.codec.binary.layout import Annotator
from onnxtext.codec.binary.writer import lay_out
from onnxtext.codec.schema import (
    ALL_DATA,
    DATA_LOCATION,
    DATA_TYPE,
    DELIMITED,
    EXTERNAL_DATA,
    FIXED32,
    FIXED64,
    MODEL,
    TENSOR,
    VARINT,
    MessageInfo,
    varint,
)
from onnxtext.codec.weights.handles import (
    THRESHOLD,
    Embedded,
    Weight,
    can_hold,
    external_records,
    new_handle,
)
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import File, Memory, Storage
from onnxtext.codec.wire import MAX_MESSAGE_SIZE, WireError, delimited, read_varint
from onnxtext.diagnostics import Code, Error
from onnxtext.files import is_stream, read_bytes
from onnxtext.protos import ModelProto, TensorProto
from onnxtext.syntax.quick_parser import MAX_DEPTH

NOT_A_MODEL = Code("not-a-model", "The file is not an ONNX model in protobuf's binary format.")
NORMALISED = Code(
    "normalised",
    "The binary has oddities that are not kept, such as fields out of order or padded numbers.",
    "warning",
)

_WINDOW = 1 << 15
_LONGEST_HEADER = 20
_MOST_VARINTS_CHECKED = 1 << 16
"""Up to this many bytes, reading a list of integers to find padded or damaged ones is cheap."""
_Record = tuple[int, int, int, int, int]
"""Field number, wire type, start, start of the payload, end."""


def open_storage(path: Path) -> Storage:
    return Memory(read_bytes(path)) if is_stream(path) else File(path, hold=True)


def read_binary(storage: Storage, owner: Path, name: str) -> Skeleton:
    """`owner` is the file that locations are relative to, and `name` the one for messages."""
    scanner = Scanner(storage)
    try:
        if storage.size > MAX_MESSAGE_SIZE:
            raise WireError("it is over protobuf's limit of 2 GiB")
        wire = scanner.strip(MODEL, 0, storage.size)
        skeleton = Skeleton(ModelProto.FromString(wire), scanner.weights)
    except (WireError, DecodeError) as error:
        reason = str(error) if isinstance(error, WireError) else "its fields are damaged"
        raise Error(NOT_A_MODEL(f"not an ONNX model: {reason}", file=name)) from error
    exact = skeleton.proto.SerializeToString() == wire or _keep_layout(skeleton, wire)
    if scanner.reordered or not exact:
        message = "the file's encoding is unusual; it is read rightly, and written in the usual way"
        skeleton.warnings.append(NORMALISED(message, file=name))
    skeleton.adopt_data_files(owner, wire)
    return skeleton


def _keep_layout(skeleton: Skeleton, wire: bytes) -> bool:
    """Note the writer's layout in the skeleton. Returns whether that restores every byte."""
    annotator = Annotator(proto3=False)
    annotated = annotator.annotate(MODEL, wire)
    if annotator.packings == {True}:
        skeleton.proto3 = True
        annotated = Annotator(proto3=True).annotate(MODEL, wire)
    skeleton.proto = ModelProto.FromString(annotated)
    pieces = lay_out(MODEL, skeleton.proto.SerializeToString(), skeleton.proto3, None)
    return b"".join(pieces) == wire  # type: ignore[arg-type]


class Scanner:
    """Copies a message out of a storage, with a handle in place of each large tensor's data."""

    def __init__(self, storage: Storage, weights: dict[str, Weight] | None = None) -> None:
        self.storage = storage
        self.weights = {} if weights is None else weights
        self.reordered = False
        self._window = b""
        self._window_start = 0

    def strip(self, message: MessageInfo, start: int, end: int, depth: int = 0) -> bytes:
        if depth > MAX_DEPTH:
            raise WireError(f"its messages are nested more than {MAX_DEPTH} deep")
        if message is TENSOR:
            return self._strip_tensor(start, end)
        pieces = []
        for number, wire_type, head, payload, stop in self._records(start, end, only_large=True):
            if stop - payload > THRESHOLD and wire_type == DELIMITED:
                field = message.by_number.get(number)
                if field and field.message:
                    inner = self.strip(field.message, payload, stop, depth + 1)
                    self.reordered |= payload - head != len(field.tag + varint(stop - payload))
                    pieces += [self._read(start, head), delimited(field.tag, inner)]
                    start = stop
        return b"".join([*pieces, self._read(start, end)])

    def _strip_tensor(self, start: int, end: int) -> bytes:
        found: list[tuple[int, bytes]] = []
        data, data_type, explicit, unknown = None, 0, False, b""
        for record in self._records(start, end):
            number, wire_type, head, payload, stop = record
            field = TENSOR.by_number.get(number)
            if field is None:
                unknown += self._read(head, stop)
                continue
            is_data = number in ALL_DATA
            fits = wire_type == (DELIMITED if is_data else field.wire_type) or field.packable
            large = wire_type == DELIMITED and stop - payload > THRESHOLD
            if unknown or not fits or number == EXTERNAL_DATA or (is_data and (data or not large)):
                return self._read(start, end)
            if number == DATA_LOCATION:
                if self._read(payload, stop) != b"\0":
                    return self._read(start, end)
                explicit = True
            elif number == DATA_TYPE:
                data_type = read_varint(self._read(payload, stop), 0)[0]
            data = record if is_data else data
            found.append(
                (number, b"" if is_data or number == DATA_LOCATION else self._read(head, stop))
            )
        if data is None or not can_hold(data[0], data_type):
            return self._read(start, end)
        number, _, head, payload, stop = data
        weight = Embedded(self.storage, (payload, stop - payload), number, data_type, explicit)
        width = {FIXED32: 4, FIXED64: 8}.get(TENSOR.by_number[number].wire_type, 1)
        if len(weight) % width or (weight.has_varints and self._read(stop - 1, stop) >= b"\x80"):
            raise WireError("a tensor's list of numbers is cut short")
        if weight.has_varints and len(weight) <= _MOST_VARINTS_CHECKED:
            packed = self._read(head, stop)
            if TensorProto.FromString(packed).SerializeToString() != packed:
                return self._read(start, end)
        numbers = [number for number, _ in found]
        self.reordered |= numbers != sorted(numbers) or payload - head > 1 + len(
            varint(len(weight))
        )
        handle = new_handle()
        self.weights[handle] = weight
        found.append((EXTERNAL_DATA, external_records(handle)))
        return b"".join(piece for _, piece in sorted(found, key=lambda item: item[0])) + unknown

    def _records(self, position: int, end: int, *, only_large: bool = False) -> Iterator[_Record]:
        while (position := self._skip_small(position, end) if only_large else position) < end:
            window, base = self._window, self._window_start
            if not base <= position <= base + len(window) - _LONGEST_HEADER:
                window = self._window = self.storage.read(position, _WINDOW)
                base = self._window_start = position
            tag, payload = read_varint(window, position - base)
            wire_type = tag & 7
            if wire_type == DELIMITED:
                length, payload = read_varint(window, payload)
            elif wire_type == VARINT:
                length = read_varint(window, payload)[1] - payload
            else:
                # A group can't be skipped unread, so protobuf gets the rest of the message.
                length = {FIXED32: 4, FIXED64: 8}.get(wire_type, end - base - payload)
            stop = base + payload + length
            if stop > end:
                if end == self.storage.size and tag >> 3:
                    raise WireError(f"it is truncated, by at least {stop - end:,} bytes")
                raise WireError(f"the field at byte {position:,} runs past the end of its message")
            yield tag >> 3, wire_type, position, base + payload, stop
            position = stop

    def _skip_small(self, position: int, end: int) -> int:
        """Past the small records with a one-byte tag that lie in the window, such as most nodes."""
        window, base = self._window, self._window_start
        at, last = position - base, min(end - base, len(window))
        while 0 <= at < last - 2 and window[at] & 0x87 == DELIMITED:
            length, stop = window[at + 1], at + 2
            if length > 0x7F:
                length, stop = length - 0x80 + (window[stop] << 7), stop + 1
            if length > THRESHOLD or stop + length > last:
                break
            at = stop + length
        return base + at

    def _read(self, start: int, end: int) -> bytes:
        base = self._window_start
        if base <= start and end <= base + len(self._window):
            return self._window[start - base : end - base]
        return self.storage.read(start, end - start) if end > start else b""
