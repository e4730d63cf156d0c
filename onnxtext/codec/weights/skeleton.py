"""A model without its weights: the form in which it is read, edited and checked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import product, starmap
from pathlib import Path
from typing import Any

from onnxtext.codec import datatypes
from onnxtext.codec.schema import TENSOR
from onnxtext.codec.tensors import all_tensors, inline_raw
from onnxtext.codec.weights.contexts import context_locations
from onnxtext.codec.weights.handles import THRESHOLD, Embedded, Weight, entry, new_handle
from onnxtext.codec.weights.storage import DataFile, Memory, digest_of
from onnxtext.codec.wire import delimited
from onnxtext.diagnostics import Code, Diagnostic, Error, quoted
from onnxtext.protos import ModelProto, TensorProto

BAD_RANGE = Code("weights-range", "An external tensor's offset or length does not fit its file.")

_LOCATION_KEY = entry("location", "")[:-2]


class Skeleton:
    """A ModelProto in which each large or external tensor has a handle in place of its data."""

    def __init__(
        self, proto: ModelProto, weights: dict[str, Weight] | None = None, proto3: bool = False
    ) -> None:
        self.proto = proto
        self.weights = {} if weights is None else weights
        """By handle. Handles are unique in the process, so two models' tables can be merged."""
        self.proto3 = proto3
        """Whether every list of numbers is written packed."""
        self.warnings: list[Diagnostic] = []
        self.context_owners: tuple[Path, ...] = ()
        """The files that the paths in EPContext nodes are relative to."""

    def copy(self) -> Skeleton:
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        copy = Skeleton(proto, dict(self.weights), self.proto3)
        copy.context_owners = self.context_owners
        return copy

    def adopt_data_files(self, owner: Path, wire: bytes) -> None:
        """Give handles to the model's own external tensors. `wire` tells quickly if it has any."""
        if b"EPContext" in wire:
            self.context_owners = (owner,)
        if wire.count(_LOCATION_KEY) <= len(self.weights):
            return
        handles: dict[str, str] = {}
        for tensor in all_tensors(self.proto):
            reference = _location_entry(tensor)
            if reference is not None and reference.value not in self.weights:
                location = reference.value
                if isinstance(location, bytes):
                    location = location.decode(errors="surrogateescape")
                if location not in handles:
                    handles[location] = self.add(file := DataFile(owner, location))
                    with suppress(Error):
                        # The model's offsets hold only for the file that is there now.
                        file.locate()
                reference.value = handles[location]

    def add(self, weight: Weight) -> str:
        handle = new_handle()
        self.weights[handle] = weight
        return handle

    def set_aside(self, tensor: TensorProto) -> None:
        """Replace a new tensor's raw data by a handle, if it is large."""
        raw = tensor.raw_data
        if len(raw) > THRESHOLD:
            explicit = tensor.HasField("data_location")
            self.attach(tensor, Embedded(Memory(raw), (0, len(raw)), explicit=explicit))

    def attach(self, tensor: TensorProto, weight: Embedded) -> None:
        """Give a tensor a handle, in place of its raw or external data."""
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.external_data.add(key="location", value=self.add(weight))
        tensor.data_location = TensorProto.EXTERNAL

    def embed(self, tensor: TensorProto) -> None:
        """Have a tensor's data inside the model, if it lies in a data file."""
        data = self.data_of(tensor) if isinstance(self.weight_of(tensor), DataFile) else None
        if data is not None and len(data) > THRESHOLD:
            self.attach(tensor, data)
        elif data is not None:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = b"".join(data.raw_chunks())

    def is_external(self, tensor: TensorProto) -> bool:
        """Whether a tensor lies in a data file, or will when the model is written."""
        weight = self.weight_of(tensor)
        return isinstance(weight, DataFile) or (weight is not None and weight.wants_data_file)

    def weight_of(self, tensor: TensorProto) -> Weight | None:
        reference = _location_entry(tensor)
        return None if reference is None else self.weights.get(reference.value)

    def weighty_tensors(self) -> Iterator[tuple[TensorProto, Weight]]:
        for tensor in all_tensors(self.proto) if self.weights else ():
            if (weight := self.weight_of(tensor)) is not None:
                yield tensor, weight

    def named_files(self) -> list[DataFile]:
        """The model's compiled contexts, and the files of its weights, now or before an edit."""
        files = (it if isinstance(it, DataFile) else it.stored for it in self.weights.values())
        contexts = product(self.context_owners, context_locations(self))
        return [*filter(None, files), *starmap(DataFile, contexts)]

    def data_files(self) -> list[Path]:
        return [file.path for file in self.named_files()]

    def data_of(self, tensor: TensorProto) -> Embedded | None:
        """The data of a tensor with a handle, be it inside the model or in a data file."""
        weight = self.weight_of(tensor)
        if not isinstance(weight, DataFile):
            return weight
        keys = {item.key: item.value for item in tensor.external_data}
        offset = _decimal(keys.get("offset", "0"))
        length = _decimal(keys["length"]) if "length" in keys else weight.size - offset
        if offset < 0 or length < 0 or offset + length > weight.size:
            message = (
                f"the offset and length of {quoted(tensor.name)} do not lie within "
                f"{quoted(weight.location)}, which has {weight.size:,} bytes"
            )
            raise Error(BAD_RANGE(message, subject=tensor.name, file=weight.owner.name))
        needed = datatypes.raw_size(tensor.data_type, datatypes.element_count(tensor.dims))
        if "length" not in keys and needed is not None and 0 <= needed < length:
            length = needed
        return Embedded(weight, (offset, length))

    def raw_chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        """Any tensor's data as raw bytes. Raises ValueError for strings and misfit entries."""
        data = self.data_of(tensor)
        return iter([inline_raw(tensor)]) if data is None else data.raw_chunks()

    def digest(self, tensor: TensorProto) -> str:
        """Equal for equal data, however it is stored. Raises as `raw_chunks` does."""
        data = self.data_of(tensor)
        return digest_of([inline_raw(tensor)]) if data is None else data.digest

    def inline(self, tensor: TensorProto) -> TensorProto | None:
        """A copy of the tensor that holds its data; None if that can't be read."""
        copy = TensorProto()
        copy.CopyFrom(tensor)
        if tensor.data_location != TensorProto.EXTERNAL:
            return copy
        try:
            data = self.data_of(tensor)
            if data is None:
                return None
            payload = b"".join(data.payload_chunks())
        except Error:
            return None
        copy.ClearField("external_data")
        copy.ClearField("data_location")
        copy.MergeFromString(delimited(TENSOR.by_number[data.field].packed_tag, payload))
        return copy

    def numbers(self, tensor: TensorProto) -> list[Any] | None:
        """A tensor's values; None if they can't be read or are too few or too many."""
        count = datatypes.element_count(tensor.dims)
        if tensor.data_type == datatypes.STRING:
            return tensor.string_data[:] if len(tensor.string_data) == count else None
        try:
            raw = b"".join(self.raw_chunks(tensor))
        except (ValueError, Error):
            return None
        if len(raw) != datatypes.raw_size(tensor.data_type, count):
            return None
        return datatypes.numbers_from_raw(tensor.data_type, raw, count)


def _location_entry(tensor: TensorProto) -> Any:
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return next((item for item in reversed(tensor.external_data) if item.key == "location"), None)


def _decimal(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else -1
