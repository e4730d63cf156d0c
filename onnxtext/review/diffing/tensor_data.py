"""Comparing the data of two tensors, however each is stored, without holding it in memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from onnxtext.codec import datatypes
from onnxtext.codec.schema import DATA_LOCATION, EXTERNAL_DATA, RAW_DATA, STRING_DATA, TENSOR
from onnxtext.codec.weights.handles import Embedded
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import CHUNK, DataFile
from onnxtext.codec.wire import Parts
from onnxtext.diagnostics import AccessError, Code, Error, as_text, counted, quoted
from onnxtext.protos import TensorProto
from onnxtext.review.diffing.findings import Detail, Distance
from onnxtext.review.spelling import tensor_digest, tensor_type, tensor_values

SHARED_FILE = Code(
    "shared-data-file", "A model from standard input names the other model's data file."
)

_ELEMENTS_AT_ONCE = 1 << 16


class _ForeignFile(DataFile):
    @property
    def problem(self) -> Error:
        message = f"{quoted(self.location)} is the other model's, so the piped weights are unknown"
        return Error(SHARED_FILE(message, hint="onnxtext git diff reads each revision's own data"))

    def locate(self) -> Path:
        raise self.problem


def disown_shared_files(piped: Skeleton, other: Skeleton) -> Error | None:
    """Keep a model that has no folder of its own from reading the data of the other one."""
    theirs = {
        os.path.realpath(it.path)
        for it in other.weights.values()
        if isinstance(it, DataFile) and "\0" not in it.location
    }
    problem = None
    for handle, file in piped.weights.items():
        if (
            isinstance(file, DataFile)
            and "\0" not in file.location
            and os.path.realpath(file.path) in theirs
        ):
            piped.weights[handle] = foreign = _ForeignFile(file.owner, file.location)
            problem = foreign.problem
    return problem


class TensorData:
    """A tensor's data and where it lies. `rest` holds the tensor's other fields."""

    def __init__(self, skeleton: Skeleton, wire: bytes) -> None:
        self.skeleton = skeleton
        self.proto = proto = TensorProto.FromString(wire)
        self.rest = Parts(TENSOR, wire)
        self.count = datatypes.element_count(proto.dims)
        self.weight = skeleton.weight_of(proto)
        self.field = self._data_field()
        self.entries = self.rest.values.pop(self.field, [])
        if self.weight is not None:
            del self.rest.values[EXTERNAL_DATA]
        self.rest.values.pop(DATA_LOCATION, None)

    @property
    def storage(self) -> Iterator[tuple[str, str | bytes]]:
        """All that says how the data is stored."""
        proto, weight = self.proto, self.weight
        if isinstance(weight, DataFile):
            for item in proto.external_data:
                is_handle = item.value in self.skeleton.weights
                yield as_text(item.key), weight.location if is_handle else item.value
            return
        if weight is not None or self.entries:
            yield "field", TENSOR.by_number[self.field].name
        if weight.explicit if weight is not None else proto.HasField("data_location"):
            location = 0 if weight is not None else proto.data_location
            yield "data_location", TensorProto.DataLocation.Name(location)

    @property
    def is_numeric(self) -> bool:
        return self.proto.data_type in datatypes.FORMATS

    @property
    def size(self) -> int:
        data = self.skeleton.data_of(self.proto)
        return sum(map(len, self.chunks())) if data is None else data.raw_size

    def chunks(self) -> Iterator[bytes]:
        return self.skeleton.raw_chunks(self.proto)

    def pieces(self) -> Iterator[bytes]:
        """The raw data, cut at the same elements whatever its type."""
        bits = datatypes.FORMATS[self.proto.data_type].bits
        return _cut(self.chunks(), _ELEMENTS_AT_ONCE * bits // 8)

    def _data_field(self) -> int:
        if isinstance(self.weight, Embedded):
            return self.weight.field
        if self.weight is not None:
            return 0
        if self.proto.HasField("raw_data"):
            return RAW_DATA
        return datatypes.FORMATS[self.proto.data_type].field if self.is_numeric else STRING_DATA


def compare_data(path: str, old: TensorData, new: TensorData) -> Iterator[Detail]:
    """The differences in type, values and storage. `path` is empty or ends in a space."""
    old_type, new_type = tensor_type(old.proto), tensor_type(new.proto)
    if old_type != new_type:
        is_converted = old.proto.dims == new.proto.dims
        gist = (old.proto.data_type, new.proto.data_type) if is_converted else None
        yield Detail(path + "type", old_type, new_type, gist=gist)
    try:
        yield from _compare_values(path + "values", old, new)
    except AccessError:
        raise
    except Error as error:
        yield Detail(path + "values", new=error.diagnostics[0].message, action="unread")
    if [*old.storage] != [*new.storage]:
        before, after = (
            " ".join(f"{quoted(key)[1:-1]}={quoted(value)}" for key, value in side.storage) or None
            for side in (old, new)
        )
        yield Detail(path + "data", before, after, action="stored")


def _compare_values(path: str, old: TensorData, new: TensorData) -> Iterator[Detail]:
    is_retyped = old.proto.data_type != new.proto.data_type
    if old.count == new.count and not is_retyped and _is_same(old, new):
        return
    before, after = (tensor_values(side.skeleton, side.proto) for side in (old, new))
    distance = _distance(old, new)
    if distance and not distance.different and is_retyped:
        return
    digest = "" if after else tensor_digest(new.skeleton, new.proto)
    if before or after:
        yield Detail(path, before or _amount(old), after or _amount(new), distance, digest=digest)
    elif distance:
        yield Detail(path, distance=distance, digest=digest)
    elif old.field == new.field == STRING_DATA:
        # These are an ordinary list, of which the comparison of fields shows the right part.
        old.rest.values[STRING_DATA], new.rest.values[STRING_DATA] = old.entries, new.entries
    else:
        amount = "other data" if old.count == new.count else _amount(new)
        yield Detail(path, _amount(old), amount, digest=digest)


def _amount(data: TensorData) -> str:
    return counted(data.count, "value")


def _is_same(old: TensorData, new: TensorData) -> bool:
    if old.field == new.field and old.weight is None and new.weight is None:
        return old.entries == new.entries
    first, second = old.weight, new.weight
    if isinstance(first, Embedded) and isinstance(second, Embedded) and old.field == new.field:
        return first is second or _equal(first.payload_chunks(), second.payload_chunks())
    try:
        return _equal(old.chunks(), new.chunks())
    except ValueError:
        return False


def _distance(old: TensorData, new: TensorData) -> Distance | None:
    """None unless both hold equally many numbers, and as many as their shapes say."""
    if not (old.is_numeric and new.is_numeric and 0 < old.count == new.count):
        return None
    types = old.proto.data_type, new.proto.data_type
    try:
        if [old.size, new.size] != [datatypes.raw_size(kind, old.count) for kind in types]:
            return None
        from onnxtext.review.diffing.distance import measure

        return measure(*types, old.count, zip(old.pieces(), new.pieces(), strict=True))
    except ValueError:
        return None


def _equal(old: Iterable[bytes], new: Iterable[bytes]) -> bool:
    return all(a == b for a, b in zip_longest(_cut(old, CHUNK), _cut(new, CHUNK)))


def _cut(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        whole = len(data) - len(data) % size
        yield from (data[start : start + size] for start in range(0, whole, size))
        rest = data[whole:]
    if rest:
        yield rest
