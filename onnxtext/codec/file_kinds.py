"""Which form a file's name promises, and what a file is when it is not that."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxtext.codec.binary_reader import NOT_A_MODEL
from onnxtext.codec.schema import DELIMITED, MODEL, VARINT
from onnxtext.codec.storage import Storage
from onnxtext.codec.wire import WireError, read_varint
from onnxtext.diagnostics import AccessError, Code, Error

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


@contextmanager
def explaining(storage: Storage, name: str, *, as_text: bool) -> Iterator[None]:
    """Around the reading of a model: name the cause if the file is something else."""
    if not storage.size:
        raise Error(EMPTY_FILE("the file is empty", file=name, hint=EMPTY_HINT))
    # A large file of another kind is slow to read as a model, and may even pass for one.
    if not (_starts_as_text(storage) if as_text else _leads_to_graph(storage)):
        from onnxtext.codec.other_files import identify

        if found := identify(storage, name, as_text=as_text):
            raise Error(found)
    try:
        yield
    except Error as error:
        if error.diagnostics[0].code != NOT_A_MODEL.name:
            raise
        from onnxtext.codec.other_files import explain_damage

        raise Error(explain_damage(storage, error.diagnostics[0])) from error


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


def _starts_as_text(storage: Storage) -> bool:
    return storage.read(0, 20).startswith((b"# proto-", b"ir_version"))


def _leads_to_graph(storage: Storage) -> bool:
    if storage.read(0, 1) != MODEL.by_name["ir_version"].tag:
        return False
    for number, wire_type, _ in top_level_fields(storage):
        field = MODEL.by_number.get(number)
        if field is None or field.wire_type != wire_type:
            return False
        if field.name == "graph":
            return True
    return False
