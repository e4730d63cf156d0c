"""Which form a file's name promises, and what a file is when it is not that."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxtext.codec.storage import Storage
from onnxtext.diagnostics import AccessError, Code, Error

OTHER_SYNTAX = Code("other-syntax", "The extension means ONNX's other, non-protobuf text syntax.")
EMPTY_FILE = Code("empty-file", "The file is empty.")

TEXT_SUFFIXES = (".txtpb", ".textproto", ".pbtxt", ".prototxt", ".txt")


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
        raise Error(EMPTY_FILE("the file is empty", file=name))
    yield
