"""Which form a file's name promises, and the fields that a binary starts with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onnxtext.codec.schema import DELIMITED, VARINT
from onnxtext.codec.weights.storage import Storage
from onnxtext.codec.wire import WireError, read_varint
from onnxtext.diagnostics import AccessError, Code

OTHER_SYNTAX = Code("other-syntax", "The extension means ONNX's other, non-protobuf text syntax.")
EMPTY_FILE = Code("empty-file", "The file is empty.")

TEXT_SUFFIXES = (".txtpb", ".textproto", ".pbtxt", ".prototxt", ".txt")
EMPTY_HINT = "the download or command that wrote it may have failed"

_FIRST_FIELDS = 32


def is_text_path(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".onnxtext", ".onnxtxt"):
        message = f"{suffix} already means ONNX's other text syntax, which is not protobuf"
        raise AccessError(OTHER_SYNTAX(message, file=str(path), hint="use the extension .txtpb"))
    return suffix in TEXT_SUFFIXES


def top_level_fields(storage: Storage) -> Iterator[tuple[int, int, int]]:
    """The number, wire type and payload offset of a binary's first fields."""
    position = 0
    with suppress(WireError):
        for _ in range(_FIRST_FIELDS):
            header = storage.read(position, 20) if position < storage.size else b""
            tag, start = read_varint(header, 0)
            value, end = read_varint(header, start)
            yield tag >> 3, tag & 7, position + end
            if tag & 7 not in (VARINT, DELIMITED):
                return
            position += end + value * (tag & 7 == DELIMITED)
