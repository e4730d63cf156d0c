"""Telling whether the handles of several models stand for the same data."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

from onnxtext.codec.weights.handles import HANDLE, STORE_LOCATION, Embedded, Weight
from onnxtext.codec.weights.storage import DataFile, digest_of
from onnxtext.diagnostics import Error


def data_digest(weight: Embedded) -> str:
    """A file of the store is known by its name, and need not be at hand."""
    if weight.stored and (named := STORE_LOCATION.fullmatch(weight.stored.location)):
        return named[1]
    try:
        return weight.digest
    except ValueError:
        return "payload " + digest_of(weight.payload_chunks())


class WeightPool:
    """Gives equal weights one handle. Of equal data files, that of the first table is taken."""

    def __init__(self, *tables: dict[str, Weight]) -> None:
        self.weights: dict[str, Weight] = {}
        self._handles: dict[bytes, bytes] = {}
        self._embedded: dict[Hashable, bytes] = {}
        self._file_digest = cache(_file_digest)
        for table in tables:
            self.weights.update(table)
        self._files: dict[str, dict[bytes, DataFile]] = {}
        for handle, weight in self.weights.items():
            if isinstance(weight, DataFile):
                self._files.setdefault(weight.location, {})[handle.encode()] = weight

    def canonical(self, wire: bytes) -> bytes:
        """Equal for messages that would be written alike. Data is hashed when it is first met."""
        return HANDLE.sub(lambda found: self._first_equal(found[0]), wire)

    def with_first_files(self, wire: bytes) -> bytes:
        """Only the handles of data files are replaced, so that a model names each file once."""

        def replacement(handle: bytes) -> bytes:
            is_file = isinstance(self.weights[handle.decode()], DataFile)
            return self._first_equal(handle) if is_file else handle

        return HANDLE.sub(lambda found: replacement(found[0]), wire) if self._files else wire

    def _first_equal(self, handle: bytes) -> bytes:
        if handle not in self._handles:
            weight = self.weights[handle.decode()]
            if isinstance(weight, DataFile):
                files = self._files[weight.location].items()
                first = next(other for other, file in files if self._are_equal(file, weight))
            else:
                coding = weight.data_type if weight.has_varints else None
                key = weight.field, weight.explicit, coding, data_digest(weight)
                first = self._embedded.setdefault(key, handle)
            self._handles[handle] = first
        return self._handles[handle]

    def _are_equal(self, one: DataFile, other: DataFile) -> bool:
        return one.path == other.path or self._file_digest(one) == self._file_digest(other)


def _file_digest(file: DataFile) -> str | None:
    try:
        return digest_of(file.chunks(0, file.size))
    except Error:
        return None
