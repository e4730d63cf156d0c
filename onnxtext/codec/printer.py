"""What both styles of text share: spelling values, and streaming inline weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from onnxtext.codec.binary_reader import NOT_A_MODEL
from onnxtext.codec.destination import Destination
from onnxtext.codec.schema import DATA_LOCATION, EXTERNAL_DATA, RAW_DATA, TENSOR, FieldInfo, Kind
from onnxtext.codec.weights import Embedded, Weight
from onnxtext.codec.wire import Parts, WireError, signed, unpack_run
from onnxtext.diagnostics import Error
from onnxtext.files import encode_text
from onnxtext.syntax import literals

# Below this many bytes, loading numpy costs more than escaping with it saves.
_VECTORISE_FROM = 1 << 20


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
        vectorise = sum(map(len, self._deferred)) >= _VECTORISE_FROM
        for index, piece in enumerate(text.split("\0") if self._deferred else [text]):
            if index % 2 == 0:
                yield encode_text(piece)
                continue
            chunks: Iterable[bytes] = self._deferred[int(piece)].payload_chunks()
            if vectorise:
                yield from literals.escape_chunks(chunks)
            else:
                yield from (literals.escape(chunk).encode() for chunk in chunks)

    def complete(self, text: str) -> str:
        return b"".join(self.stream(text)).decode(errors="surrogateescape")
