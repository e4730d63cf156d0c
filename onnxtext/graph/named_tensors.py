"""Taking a constant out of a model, as an array of one of numpy's own types."""

from __future__ import annotations

from math import prod
from typing import Any, BinaryIO, NoReturn

import numpy as np

from onnxtext.codec.datatypes import BFLOAT16, FORMATS
from onnxtext.codec.weights.arrays import array_of
from onnxtext.diagnostics import Code, Error, quoted
from onnxtext.graph.constants import Stored, flat_indices, stored_tensor
from onnxtext.graph.model import Model
from onnxtext.graph.named_values import named_value
from onnxtext.protos import TensorProto

NO_TENSOR = Code("no-tensor", "A name does not stand for one constant that can be read.")

_PRINTED_AT_ONCE = 1 << 14


def named_array(model: Model, name: str) -> Any:
    """The main graph's constant or default of this name, or else the only one in the model."""
    value = named_value(model, name, NO_TENSOR, lambda value: stored_tensor(value) is not None)
    if (stored := stored_tensor(value)) is None:
        if value.producer:
            hint = "if it follows from constants alone, the step fold stores it"
            _fail(f"{quoted(name)} is computed by the {value.producer.path}", hint)
        _fail(f"{quoted(name)} is an input, and has no data")
    return stored_array(model, stored, name)


def stored_array(model: Model, stored: Stored, name: str) -> Any:
    try:
        if isinstance(stored, TensorProto):
            return _plain(model, stored)
        numbers = _plain(model, stored.values)
        dense = np.full(stored.dims[:], "" if numbers.dtype == object else 0, numbers.dtype)
        dense.flat[flat_indices(stored, model.skeleton)] = numbers
        return dense
    except (ValueError, IndexError, TypeError, MemoryError) as reason:
        _fail(f"{quoted(name)} can't be read: {reason}", "onnxtext check says more")


def write_npy(array: Any, stream: BinaryIO) -> None:
    # An array of objects would need pickle.
    array = array.astype(str) if array.dtype == object else array
    np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
    stream.write(array.reshape(-1).view(np.uint8).data)


def write_rows(array: Any, stream: BinaryIO) -> None:
    """A line for each row of the last axis. Each number has the digits that tell it exactly."""
    import json

    spell = json.dumps if array.dtype == object else str
    array = array.astype(np.uint8) if array.dtype == bool else array
    for row in array.reshape(prod(array.shape[:-1]), -1) if array.size else ():
        for start in range(0, len(row), _PRINTED_AT_ONCE):
            ending = " " if start + _PRINTED_AT_ONCE < len(row) else "\n"
            words = map(spell, row[start : start + _PRINTED_AT_ONCE])
            stream.write((" ".join(words) + ending).encode())


def _plain(model: Model, tensor: TensorProto) -> Any:
    array = array_of(model.skeleton, tensor)
    if tensor.data_type < BFLOAT16:
        return array
    return array.astype(np.float32 if FORMATS[tensor.data_type].minifloat else np.int8)


def _fail(message: str, hint: str = "") -> NoReturn:
    raise Error(NO_TENSOR(message, hint=hint))
