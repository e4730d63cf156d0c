"""What both styles of text share: spelling values, and streaming inline weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from onnxtext.codec.binary.reader import NOT_A_MODEL
from onnxtext.codec.schema import DATA_LOCATION, EXTERNAL_DATA, RAW_DATA, TENSOR, FieldInfo, Kind
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import Embedded, Weight
from onnxtext.codec.wire import Parts, WireError, signed, unpack_run
from onnxtext.diagnostics import Error
from onnxtext.files import encode_text
from onnxtext.syntax import literals

# Below this many bytes, loading numpy costs more than escaping with it saves.
_VECTORISE_FROM = 1 << 20
_THREADS = 2


def spell_number(field: FieldInfo, value: int) -> str:
    kind = field.kind
    if kind is Kind.FLOAT:
        return literals.spell_float32(value)
    if kind is Kind.DOUBLE:
        return literals.spell_float64(value)
    if kind is Kind.ENUM:
        return field.enum_names[value]
    return str(value if kind is Kind.UINT64 else signed(value))


class Printer:
    """Large raw data stands in a printed line as a number between NULs, until it is streamed."""

    def __init__(self, weights: dict[str, Weight], destination: Destination) -> None:
        self.weights = weights
        self.destination = destination
        self._deferred: list[Embedded] = []

    def put_inline(self, tensor: Parts, weight: Embedded) -> None:
        """Replace a tensor's handle by its data."""
        del tensor.values[EXTERNAL_DATA], tensor.values[DATA_LOCATION]
        if weight.explicit:
            tensor.values[DATA_LOCATION] = [0]
        weight.verify()
        data: list[Any] = [weight]
        if weight.field != RAW_DATA:
            try:
                data = unpack_run(TENSOR.by_number[weight.field], b"".join(weight.payload_chunks()))
            except WireError as error:
                raise Error(NOT_A_MODEL(f"a tensor's data is damaged: {error}")) from error
        tensor.values[weight.field] = data

    def defer(self, weight: Embedded) -> str:
        self._deferred.append(weight)
        return f'"\0{len(self._deferred) - 1}\0"'

    def stream(self, text: str, encoding: str = "utf-8") -> Iterator[bytes]:
        """The bytes of a text made of this printer's lines."""
        if encoding != "utf-8":
            yield encode_text(self.complete(text), encoding)
            return
        if sum(map(len, self._deferred)) >= _VECTORISE_FROM:
            yield from _escaped_in_parallel(self._pieces(text))
            return
        for is_data, piece in self._pieces(text):
            yield literals.escape(piece).encode() if is_data else piece

    def _pieces(self, text: str) -> Iterator[tuple[bool, bytes]]:
        for index, piece in enumerate(text.split("\0") if self._deferred else [text]):
            if index % 2:
                yield from ((True, chunk) for chunk in self._deferred[int(piece)].payload_chunks())
            else:
                yield False, encode_text(piece)

    def complete(self, text: str) -> str:
        return b"".join(self.stream(text)).decode(errors="surrogateescape")


def _escaped_in_parallel(pieces: Iterable[tuple[bool, bytes]]) -> Iterator[bytes]:
    from concurrent.futures import Future, ThreadPoolExecutor

    ahead: deque[Future[list[bytes]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for is_data, piece in pieces:
            ahead.append(pool.submit(literals.escape_in_bulk if is_data else _as_it_is, piece))
            if len(ahead) > 4 * _THREADS:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()


def _as_it_is(piece: bytes) -> list[bytes]:
    return [piece]
