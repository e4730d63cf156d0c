"""The shorthand for a tensor's data: `values` or `file`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnxtext.codec import datatypes
from onnxtext.codec.tensors import make_tensor
from onnxtext.diagnostics import counted
from onnxtext.files import reading
from onnxtext.ops.types import spell_dims
from onnxtext.patch.language.definition import Block, many, optional
from onnxtext.patch.language.kinds import INTEGER, LITERAL, PATH, TYPE, Literal
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.protos import TensorProto
from onnxtext.syntax.tree import Field

_NUMPY_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}


def _path_or_array(reader: Reader, item: Field) -> Any:
    array = reader.parameters.array_in(item)
    return PATH.read(reader, item) if array is None else array


_FILE = Kind(PATH.name, _path_or_array)


def rounded_like(literals: Sequence[Literal], tensor: TensorProto) -> TensorProto | None:
    """The values as a constant would hold them, to compare with it. None if it can't."""
    is_text = tensor.data_type == datatypes.STRING
    given = [literal.string if is_text else literal.number for literal in literals]
    if None in given:
        return None
    try:
        return make_tensor("", tensor.data_type, tensor.dims, given)
    except (ValueError, OverflowError):
        return None


class TensorData(Block):
    """The fields with which a tensor block, or a step, gives data."""

    values = many(LITERAL, "The data, in row-major order.")
    file = optional(_FILE, "A `.npy` file with the data, type and dims, in place of `values`.")
    dims = many(INTEGER, "The shape; `[]` is a scalar.")
    data_type = optional(TYPE, "The type of the data.")

    def validate(self) -> None:
        self.one_of("values", "file")

    def tensor(
        self, name: str = "", usual_type: int = 0, usual_dims: Sequence[int] | None = None
    ) -> TensorProto:
        """The usual type and dims hold where the block gives none; the dims only if they fit."""
        if self.file is not None:
            array = self._load(self.file) if isinstance(self.file, Path) else self.file
            tensor = self._from_array(array)
            count = datatypes.element_count(tensor.dims)
            if self.data_type not in (None, tensor.data_type):
                self.reject(f"the file holds {datatypes.type_name(tensor.data_type)}", "data_type")
        else:
            tensor = self._from_values(self.data_type or usual_type or self._literal_type())
            count = tensor.dims[0]
            if usual_dims is not None and datatypes.element_count(usual_dims) == count:
                tensor.dims[:] = usual_dims
        if self.has("dims"):
            if min(self.dims, default=0) < 0 or datatypes.element_count(self.dims) != count:
                given = counted(count, "value")
                self.reject(f"the dims {spell_dims(self.dims)} do not fit {given}", "dims")
            tensor.dims[:] = self.dims
        if name:
            tensor.name = name
        return tensor

    def _literal_type(self) -> int:
        numbers = [literal.number for literal in self.values]
        if None in numbers:
            return datatypes.STRING
        is_whole = numbers and all(isinstance(number, int) for number in numbers)
        is_float = any(map(self.reader.parameters.has_float_default, self.items["values"]))
        return datatypes.INT64 if is_whole and not is_float else datatypes.FLOAT

    def _from_values(self, data_type: int) -> TensorProto:
        is_text = data_type == datatypes.STRING
        values = [literal.string if is_text else literal.number for literal in self.values]
        width = 2 if data_type in (datatypes.COMPLEX64, datatypes.COMPLEX128) else 1
        try:
            if None in values:
                raise ValueError("a value is a " + ("number" if is_text else "string"))
            if len(values) % width:
                raise ValueError("each value is a real and an imaginary part")
            return make_tensor("", data_type, [len(values) // width], values)
        except (ValueError, OverflowError) as reason:
            name = datatypes.type_name(data_type)
            self.reject(f"the values do not suit {name}: {reason}", "values")

    def _load(self, path: Path) -> Any:
        import numpy as np

        try:
            with reading(path):
                # Mapping the file refuses pickles, and a header that claims more than is there.
                return np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError, OverflowError) as reason:
            self.reject(f"this is no plain .npy file: {reason}", "file")

    def _from_array(self, array: Any) -> TensorProto:
        is_text = array.dtype.kind == "O" and all(isinstance(it, str | bytes) for it in array.flat)
        if is_text or array.dtype.kind in "SU":
            return make_tensor("", datatypes.STRING, array.shape, array.ravel().tolist())
        name = _NUMPY_NAMES.get(array.dtype.name, array.dtype.name.upper())
        if name not in datatypes.NUMBERS:
            self.reject(f"ONNX has no type for {array.dtype.name}", "file")
        if datatypes.raw_size(datatypes.NUMBERS[name], 8) != 8 * array.itemsize:
            self.reject(f"{name} is packed, so give it as values with a data_type", "file")
        raw = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return TensorProto(dims=array.shape, data_type=datatypes.NUMBERS[name], raw_data=raw)
