"""Tensors as numpy arrays, and weights that are computed without being held in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onnxtext import native
from onnxtext.codec import datatypes
from onnxtext.codec.datatypes import BFLOAT16, BOOL, FLOAT, FLOAT16, FORMATS, STRING
from onnxtext.codec.weights.handles import THRESHOLD, Embedded
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import CHUNK, Memory, Storage
from onnxtext.files import writing
from onnxtext.protos import TensorProto

T = TypeVar("T")

DTYPES = {
    **{elem: "<" + form.code for elem, form in FORMATS.items() if elem < BFLOAT16},
    BOOL: "?",
    FLOAT16: "<f2",
    datatypes.COMPLEX64: "<c8",
    datatypes.COMPLEX128: "<c16",
}
"""The types that numpy has by itself."""


def array_of(skeleton: Skeleton, tensor: TensorProto) -> Any:
    """Types that numpy lacks come as those of ml_dtypes. Raises ValueError for damaged data."""
    elem, dims = tensor.data_type, tensor.dims[:]
    if min(dims, default=0) < 0:
        raise ValueError("a dim is negative")
    if elem == STRING:
        return np.array([text.decode() for text in tensor.string_data], object).reshape(dims)
    if (data := skeleton.data_of(tensor)) is not None:
        data.verify()
    raw = bytearray()
    for chunk in skeleton.raw_chunks(tensor):
        raw += chunk
    _require_size(tensor, len(raw))
    if elem in DTYPES:
        return np.frombuffer(raw, DTYPES[elem]).reshape(dims)
    native.complete_import()
    from onnx.numpy_helper import to_array

    return to_array(TensorProto(dims=dims, data_type=elem, raw_data=bytes(raw)))


def tensor_of(array: Any, elem: int) -> TensorProto:
    """A tensor that holds an array's numbers in this type."""
    if elem in DTYPES:
        return TensorProto(dims=array.shape, data_type=elem, raw_data=raw_of(array, elem))
    native.complete_import()
    from onnx import helper, numpy_helper

    return numpy_helper.from_array(array.astype(helper.tensor_dtype_to_np_dtype(elem)))


def raw_of(array: Any, elem: int) -> bytes:
    if elem not in DTYPES:
        return tensor_of(array, elem).raw_data
    with np.errstate(all="ignore"):
        return bytes(array.astype(DTYPES[elem], copy=False).tobytes())


def _require_size(tensor: TensorProto, size: int) -> None:
    if size != datatypes.raw_size(tensor.data_type, datatypes.element_count(tensor.dims)):
        raise ValueError("its data does not fit its type and dims")


def _numbers(raw: bytes, elem: int) -> Any:
    if elem == BFLOAT16:
        return (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(raw, DTYPES[elem])


def map_numbers(skeleton: Skeleton, tensor: TensorProto, work: Callable[[Any], T]) -> Iterator[T]:
    """Work on an integer or float tensor's numbers, piece by piece. Raises as `array_of` does."""
    source, elem = _raw_source(skeleton, tensor), tensor.data_type
    return source.storage.map_chunks(lambda raw: work(_numbers(raw, elem)), *source.extent)


def _raw_source(skeleton: Skeleton, tensor: TensorProto) -> Embedded:
    source = skeleton.data_of(tensor)
    if source is None or source.has_varints:
        raw = b"".join(skeleton.raw_chunks(tensor))
        source = Embedded(Memory(raw), (0, len(raw)))
    _require_size(tensor, source.extent[1])
    return source


class Limits(NamedTuple):
    """Where a conversion clamps finite numbers."""

    lowest: float = -math.inf
    highest: float = math.inf


def _converted(raw: bytes, old: int, new: int, limits: Limits) -> bytes:
    numbers = _numbers(raw, old)
    if limits != Limits():
        numbers = np.where(np.isfinite(numbers), numbers.clip(*limits), numbers)
    with np.errstate(all="ignore"):
        if new != BFLOAT16:
            return bytes(numbers.astype(DTYPES[new]).tobytes())
        bits = numbers.astype(DTYPES[FLOAT]).view("<u4")
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return bytes(np.where(np.isnan(numbers), 0x7FC0, rounded).astype("<u2").tobytes())


class _Converted(Storage):
    """A weight in another type. Each range is converted when it is read."""

    def __init__(self, source: Embedded, old: int, new: int, limits: Limits) -> None:
        self._source = source
        self._change = old, new, limits
        self._old_width, self._new_width = FORMATS[old].bits // 8, FORMATS[new].bits // 8

    @property
    def size(self) -> int:
        return self._source.extent[1] // self._old_width * self._new_width

    def read(self, offset: int, length: int) -> bytes:
        first, skipped = divmod(offset, self._new_width)
        count = -(-(skipped + length) // self._new_width)
        start = self._source.extent[0] + first * self._old_width
        raw = self._source.storage.read(start, count * self._old_width)
        return _converted(raw, *self._change)[skipped : skipped + length]

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        return self.map_chunks(bytes, offset, length, CHUNK // 2)


def converted_tensor(
    skeleton: Skeleton,
    tensor: TensorProto,
    elem: int,
    limits: Limits = Limits(),  # noqa: B008
) -> TensorProto:
    """A tensor's data, rounded to another type. A large result is a handle."""
    result = TensorProto(dims=tensor.dims, data_type=elem)
    source = _raw_source(skeleton, tensor)
    source.verify()
    storage = _Converted(source, tensor.data_type, elem, limits)
    if storage.size <= THRESHOLD:
        result.raw_data = storage.read(0, storage.size)
    else:
        weight = Embedded(storage, (0, storage.size))
        weight.wants_data_file = skeleton.is_external(tensor)
        skeleton.attach(result, weight)
    return result


class Spool(Storage):
    """Computed weights, which wait in a temporary file once they are many."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile
        from threading import Lock
        from weakref import finalize

        self._file = SpooledTemporaryFile(16 * CHUNK)  # noqa: SIM115
        self._size = 0
        self._lock = Lock()
        finalize(self, self._file.close)

    @property
    def size(self) -> int:
        return self._size

    def add(self, raw: bytes) -> Embedded:
        with self._lock, writing("a temporary file"):
            self._file.seek(self._size)
            for start in range(0, len(raw), CHUNK):
                self._file.write(raw[start : start + CHUNK])
            self._file.flush()
        self._size += len(raw)
        return Embedded(self, (self._size - len(raw), len(raw)))

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)
