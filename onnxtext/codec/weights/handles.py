"""Large tensors as handles to bytes that stay where they are.

In a skeleton such a tensor is external data whose location is a handle. A location that starts
with "#" is also what onnx.checker takes for data in memory, so a skeleton is checked as it is.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import BinaryIO

from google.protobuf.message import DecodeError

from onnxtext.codec import datatypes
from onnxtext.codec.schema import DATA_LOCATION, ENTRY, EXTERNAL_DATA, RAW_DATA, TENSOR, VARINT
from onnxtext.codec.weights.storage import DataFile, Storage, digest_of
from onnxtext.codec.wire import TOKEN, delimited, read_varint
from onnxtext.diagnostics import Code, Error, quoted
from onnxtext.protos import TensorProto

BAD_DIGEST = Code("weights-digest", "A file in the weight store does not match its name.")

THRESHOLD = 1024
STORE = "onnx-weights"
HANDLE = re.compile(b"#" + TOKEN + b"[0-9a-f]{8}")
STORE_LOCATION = re.compile(STORE + "/([0-9a-f]{32})")

_CONTINUATION_BYTES = bytes(range(0x80, 0x100))
_LONGEST_VARINT = 10
_serial = count()


def new_handle() -> str:
    return f"#{TOKEN.decode()}{next(_serial):08x}"


def entry(key: str, value: str) -> bytes:
    """A serialized entry of `external_data`."""
    data = value.encode(errors="surrogateescape")
    return delimited(ENTRY.by_number[1].tag, key.encode()) + delimited(ENTRY.by_number[2].tag, data)


def external_records(location: str) -> bytes:
    reference = delimited(TENSOR.by_number[EXTERNAL_DATA].tag, entry("location", location))
    return reference + TENSOR.by_number[DATA_LOCATION].tag + b"\x01"


def can_hold(field: int, data_type: int) -> bool:
    """Whether data in this field of a tensor converts to raw bytes and back, piece by piece."""
    form = datatypes.FORMATS.get(data_type)
    return field == RAW_DATA or (form is not None and form.field == field and form.bits != 6)


class Embedded:
    """The data of a large tensor that belongs inside the model, in `field`.

    The bytes are the field's payload, or with `stored` a whole file of raw data. The two differ
    only for fields of varints. `explicit` means that the tensor spelled out its default location.
    """

    def __init__(
        self,
        storage: Storage,
        extent: tuple[int, int] | None,
        field: int = RAW_DATA,
        data_type: int = 0,
        explicit: bool = False,
    ) -> None:
        self.storage = storage
        self.field = field
        self.data_type = data_type
        self.explicit = explicit
        self.stored = storage if extent is None and isinstance(storage, DataFile) else None
        self.has_varints = TENSOR.by_number[field].wire_type == VARINT
        self.wants_data_file = False
        """Whether it was computed from external data, and goes into a data file if it can."""
        self._extent = extent
        self._digest = ""

    @property
    def extent(self) -> tuple[int, int]:
        return self._extent or (0, self.storage.size)

    def __len__(self) -> int:
        """The size of the field's payload."""
        return self._varints_size if self.stored and self.has_varints else self.extent[1]

    @cached_property
    def raw_size(self) -> int:
        if self.stored or not self.has_varints:
            return self.extent[1]
        chunks = self.storage.chunks(*self.extent)
        entries = sum(len(chunk.translate(None, _CONTINUATION_BYTES)) for chunk in chunks)
        return entries * -(-datatypes.FORMATS[self.data_type].bits // 8)

    def raw_chunks(self) -> Iterator[bytes]:
        """The data as `raw_data` would hold it. Raises ValueError if the way back would differ."""
        chunks = self.storage.chunks(*self.extent)
        if self.stored or not self.has_varints:
            yield from chunks
            return
        field, rest = TENSOR.by_number[self.field], b""
        for chunk in chunks:
            whole = (rest + chunk).rstrip(_CONTINUATION_BYTES)
            rest = (rest + chunk)[len(whole) :]
            record = delimited(field.packed_tag, whole)
            try:
                tensor = TensorProto.FromString(record)
            except DecodeError as error:
                raise ValueError("its numbers are damaged") from error
            if tensor.SerializeToString() != record:
                raise ValueError("its numbers are not in their shortest form")
            yield datatypes.raw_from_entries(self.data_type, getattr(tensor, field.name)[:])

    def raw_start(self, size: int) -> bytes:
        """The first bytes of `raw_chunks`."""
        start, length = self.extent
        if self.stored or not self.has_varints:
            return self.storage.read(start, min(length, size))
        extent = start, min(length, size * _LONGEST_VARINT)
        part = Embedded(self.storage, extent, self.field, self.data_type)
        return b"".join(part.raw_chunks())[:size]

    def payload_chunks(self) -> Iterator[bytes]:
        for chunk in self.storage.chunks(*self.extent):
            if self.stored and self.has_varints:
                tensor = TensorProto()
                entries = datatypes.entries_from_raw(self.data_type, chunk, 0)
                getattr(tensor, TENSOR.by_number[self.field].name).extend(entries)
                record = tensor.SerializeToString()
                chunk = record[read_varint(record, 1)[1] :] if record else b""
            yield chunk

    def write_payload(self, stream: BinaryIO) -> None:
        self.verify()
        if self.stored and self.has_varints:
            stream.writelines(self.payload_chunks())
        else:
            self.storage.copy_to(stream, *self.extent)

    def write_raw(self, stream: BinaryIO) -> None:
        self.verify()
        if self.has_varints and not self.stored:
            stream.writelines(self.raw_chunks())
        else:
            self.storage.copy_to(stream, *self.extent)

    @property
    def digest(self) -> str:
        # In Python 3.11 a `cached_property` would let only one thread hash at a time.
        self._digest = self._digest or digest_of(self.raw_chunks())
        return self._digest

    def verify(self) -> None:
        """Raise if the data comes from a file of the store that does not match its name."""
        named = self.stored and STORE_LOCATION.fullmatch(self.stored.location)
        if self.stored and named and named[1] != self.digest:
            location = self.stored.location
            raise Error(
                BAD_DIGEST(
                    f"the contents of {quoted(location)} do not match its name",
                    subject=location,
                    file=self.stored.owner.name,
                    hint="restore the file (with Git LFS: git lfs pull), or decode the model again",
                )
            )

    @cached_property
    def _varints_size(self) -> int:
        return sum(map(len, self.payload_chunks()))


Weight = Embedded | DataFile


def hash_ahead(weights: Iterable[Embedded]) -> None:
    """Work out digests on another core, from the last weight towards those that this one needs."""
    from threading import Thread

    def work(pending: list[Embedded]) -> None:
        for weight in reversed(pending):
            # Whoever needs the digest meets the same fault again, and reports it.
            with suppress(Error, ValueError):
                _ = weight.digest

    # Hashing needs the interpreter for a moment after each chunk, and must not wait 5 ms for it.
    sys.setswitchinterval(1e-4)
    Thread(target=work, args=[list(weights)], daemon=True).start()
