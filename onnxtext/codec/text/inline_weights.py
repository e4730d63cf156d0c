"""Reading a text without ever holding its long `raw_data` lines, which are 3 times their data."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from onnxtext.codec.weights.handles import new_handle
from onnxtext.codec.weights.storage import Storage
from onnxtext.diagnostics import Error, Source
from onnxtext.files import decode_text
from onnxtext.syntax.literals import closing_quote, unescape_plainly

T = TypeVar("T")

LONG_LINE = 1 << 17
# No string or comment spans a line end, so at a line's start this can only be the field.
_OPENING = re.compile(rb'[ \t]*raw_data: "')
_LONGEST_ESCAPE = 10


class HollowSource(Source):
    """A text in which short tokens stand for long literals. Its lines keep their numbers."""

    def __init__(self, source: Source, literals: dict[str, bytearray]) -> None:
        super().__init__(source.name, source.text, source.encoding)
        self.literals = literals
        """The data of each token that has not been encoded yet."""


def read_hollow(storage: Storage, name: str, read: Callable[[Source], T]) -> T:
    """What `read` makes of a text that will not be written again.

    With anything unusual, an error included, it gets the whole text instead.
    """
    if source := _hollow(storage, name):
        with suppress(Error):
            result = read(source)
            if not source.literals:
                return result
    return read(decode_text(storage.read(0, storage.size), name))


def _hollow(storage: Storage, name: str) -> HollowSource | None:
    kept, literals, position = [], {}, 0
    while window := storage.read(position, LONG_LINE):
        end = window.rfind(b"\n") + 1 if len(window) == LONG_LINE else len(window)
        if end:
            kept.append(window[:end])
            position += end
            continue
        opening = _OPENING.match(window)
        found = _read_literal(storage, position + opening.end()) if opening else None
        if not opening or not found:
            return None
        token = f'"{new_handle()}"'
        literals[token], position = found
        kept += [opening[0][:-1], token.encode()]
    return HollowSource(decode_text(b"".join(kept), name), literals) if literals else None


def _read_literal(storage: Storage, position: int) -> tuple[bytearray, int] | None:
    """The data from here to the closing quote, and the position behind that."""
    data = bytearray()
    while window := storage.read(position, LONG_LINE):
        quote = closing_quote(window)
        end = _end_of_whole_escapes(window) if quote < 0 else quote
        piece = unescape_plainly(window[:end])
        if piece is None or (quote < 0 and not end):
            return None
        data += piece
        position += end
        if quote >= 0:
            return data, position + 1
    return None


def _end_of_whole_escapes(window: bytes) -> int:
    last = window.rfind(b"\\", -_LONGEST_ESCAPE)
    if last < 0:
        return len(window)
    return last - (last - len(window[:last].rstrip(b"\\"))) % 2
