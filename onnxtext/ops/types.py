"""Types and shapes as small hashable values, and how they are read from and written to protobuf."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, partial, reduce
from math import isnan, prod
from typing import Any, NamedTuple

from onnxtext.codec.datatypes import BOOL, DOUBLE, FLOAT, INT32, INT64, type_name
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import Stored
from onnxtext.ops.dims import Dim, Dims, Expression, is_known, same
from onnxtext.protos import SparseTensorProto, TensorShapeProto, TypeProto, ValueInfoProto


class Ratio(NamedTuple):
    """A floating-point entry that is a size over a number, on its way to being rounded."""

    size: Dim
    divisor: int

    def __str__(self) -> str:
        return f"({self.size})/{self.divisor}"


Entry = Dim | float | Ratio
Data = tuple[Entry, ...]

_WRAPPERS = ("sequence_type", "optional_type")


class ValueType(NamedTuple):
    elem: int
    """The tensor's data type, or 0 if that is unknown or the value is no tensor."""
    dims: Dims | None
    other: bytes = b""
    """The TypeProto field of a sequence or optional; the whole TypeProto of a map or the like."""
    element: ValueType | None = None
    """What a sequence or optional holds."""

    def __str__(self) -> str:
        if self.other:
            kind, element = unwrap(self)
            name = kind.removesuffix("_type")
            return f"{name}({element})" if element else name
        name = type_name(self.elem) if self.elem else "?"
        return name if self.dims is None else name + spell_dims(self.dims)


class Fact(NamedTuple):
    """What is known about a value."""

    type: ValueType | None
    data: Data | None = None
    """The entries of a small tensor in row-major order. None stands for any number."""
    stored: Callable[[], list[Any] | None] | None = None
    """Reads a constant of integers that is too long for `data`."""

    @property
    def elem(self) -> int:
        return self.type.elem if self.type else 0

    @property
    def dims(self) -> Dims | None:
        return self.type.dims if self.type else None


UNKNOWN = Fact(None)


TRACKED_ENTRIES = {INT64: 128, INT32: 128, BOOL: 128, FLOAT: 16, DOUBLE: 16}
"""Up to how many entries a tensor may hold shapes or scales, so that its data is followed."""


_MOST_STORED_INTEGERS = 1 << 16


def is_long_list(elem: int, length: int) -> bool:
    """Whether a constant that is too long for `Fact.data` gets `Fact.stored`."""
    return elem in (INT32, INT64) and 0 < length <= _MOST_STORED_INTEGERS


def tensor_fact(tensor: Stored | None, skeleton: Skeleton) -> Fact:
    if tensor is None:
        return UNKNOWN
    sizes = tensor.dims[:]
    dims = tuple([size if size >= 0 else None for size in sizes])
    if isinstance(tensor, SparseTensorProto):
        return Fact(ValueType(tensor.values.data_type, dims))
    value_type, length = ValueType(tensor.data_type, dims), prod(sizes)
    if None in dims or length > TRACKED_ENTRIES.get(value_type.elem, -1):
        is_list = is_long_list(value_type.elem, length)
        return Fact(value_type, None, partial(skeleton.numbers, tensor) if is_list else None)
    numbers: list[Any] | None = skeleton.numbers(tensor)
    # NaN differs from itself, so it would look like a change on every reading.
    if numbers is None or len(numbers) != length or any(map(isnan, numbers)):
        return Fact(value_type)
    return Fact(value_type, tuple(numbers))


def spell_dims(dims: Iterable[Dim]) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in dims) + "]"


def spell_dim(dim: Dim) -> str:
    """One that stands alone in a message."""
    return quoted(dim) if isinstance(dim, str) else "?" if dim is None else str(dim)


def read_dim(dimension: TensorShapeProto.Dimension) -> Dim:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    symbol = dimension.dim_param
    return symbol if symbol and isinstance(symbol, str) else None


def written(dim: Dim) -> Dim:
    """What a declaration says of a dim: a number or a symbol, and else nothing."""
    if isinstance(dim, int):
        return dim if 0 <= dim < 1 << 63 else None
    return dim if isinstance(dim, str) else None


def set_dim(dimension: TensorShapeProto.Dimension, dim: Dim) -> None:
    dim = None if isinstance(dim, Expression) else dim
    if read_dim(dimension) == dim:
        return
    if isinstance(dim, str):
        dimension.dim_param = dim
    elif isinstance(dim, int):
        dimension.dim_value = dim
    else:
        dimension.ClearField("value")


def read_type(proto: TypeProto) -> ValueType | None:
    return parse_type(proto.SerializeToString())


@lru_cache(maxsize=8192)
def parse_type(serialized: bytes, as_onnx: bool = False) -> ValueType | None:
    """With `as_onnx`, a negative dim is a size like any other."""
    proto = TypeProto.FromString(serialized)
    kind = proto.WhichOneof("value")
    if kind in _WRAPPERS:
        return wrap(kind, read_type(getattr(proto, kind).elem_type))
    if kind != "tensor_type":
        return ValueType(0, None, serialized) if kind else None
    tensor = proto.tensor_type
    dims = tuple(map(read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    if dims and as_onnx:
        dims = tuple(raw.dim_value or dim for raw, dim in zip(tensor.shape.dim, dims, strict=True))
    return ValueType(tensor.elem_type, dims)


@lru_cache(maxsize=8192)
def serialize_type(value_type: ValueType) -> bytes:
    proto = TypeProto()
    write_type(proto, value_type)
    return bytes(proto.SerializeToString())


def write_type(proto: TypeProto, value_type: ValueType) -> None:
    """Make `proto` read as `value_type`, changing only the fields that differ."""
    elem, dims, other, element = value_type
    if other:
        if (kind := unwrap(value_type)[0]) in _WRAPPERS:
            getattr(proto, kind).SetInParent()
            if element:
                write_type(getattr(proto, kind).elem_type, element)
        elif read_type(proto) != value_type:
            proto.ParseFromString(other)
        return
    tensor = proto.tensor_type
    tensor.SetInParent()
    if elem and tensor.elem_type != elem:
        tensor.elem_type = elem
    if dims is None:
        tensor.ClearField("shape")
        return
    tensor.shape.SetInParent()
    dimensions = tensor.shape.dim
    if len(dimensions) != len(dims):
        # With another rank, the denotations would describe the wrong axes.
        del dimensions[:]
        for _ in dims:
            dimensions.add()
    for dimension, dim in zip(dimensions, dims, strict=True):
        set_dim(dimension, dim)


def unwrap(value_type: ValueType) -> tuple[str, ValueType | None]:
    """The TypeProto field that holds a type, and the element type of a sequence or optional."""
    if not value_type.other:
        return "tensor_type", None
    if (kind := value_type.other.decode("latin-1")) in _WRAPPERS:
        return kind, value_type.element
    return str(TypeProto.FromString(value_type.other).WhichOneof("value")), None


def innermost(value_type: ValueType) -> ValueType:
    return innermost(value_type.element) if value_type.element else value_type


def wrap(kind: str, element: ValueType | None) -> ValueType:
    """A "sequence_type" or "optional_type" of `element`."""
    return ValueType(0, None, kind.encode(), element)


def map_dims(value_type: ValueType, change: Callable[[Dim], Dim]) -> ValueType:
    if value_type.element:
        return value_type._replace(element=map_dims(value_type.element, change))
    dims = value_type.dims
    return ValueType(value_type.elem, tuple(map(change, dims))) if dims else value_type


def is_complete(value_type: ValueType | None) -> bool:
    """Whether a type says all that ONNX demands of a model's inputs and outputs."""
    if value_type is None:
        return False
    return bool(value_type.other or (value_type.elem and value_type.dims is not None))


def declared_type(declarations: Iterable[ValueInfoProto]) -> ValueType | None:
    return reduce(merge, (read_type(entry.type) for entry in declarations), None)


def contradicts(first: ValueType | None, second: ValueType | None) -> bool:
    """Whether no value can have both types. A symbol may stand for any size."""
    if first is None or second is None or first == second:
        return False
    if first.other or second.other:
        (kind, element), (second_kind, second_element) = unwrap(first), unwrap(second)
        return kind != second_kind or contradicts(element, second_element)
    if first.elem and second.elem and first.elem != second.elem:
        return True
    if first.dims is None or second.dims is None:
        return False
    return len(first.dims) != len(second.dims) or any(map(sizes_differ, first.dims, second.dims))


def sizes_differ(first: Dim, second: Dim) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first != second


def merge(first: ValueType | None, second: ValueType | None) -> ValueType | None:
    """`first`, with what it leaves unknown taken from `second`."""
    if first is None or second is None or first == second:
        return first or second
    if first.other or second.other:
        (kind, element), (second_kind, second_element) = unwrap(first), unwrap(second)
        merged = merge(element, second_element) if kind == second_kind else None
        return wrap(kind, merged) if merged else first
    dims = second.dims if first.dims is None else first.dims
    if dims and second.dims and len(dims) == len(second.dims):
        pairs = zip(dims, second.dims, strict=True)
        dims = tuple(
            a if is_known(a) or b is None or (a and not is_known(b)) else b for a, b in pairs
        )
    return ValueType(first.elem or second.elem, dims)


def union(first: ValueType | None, second: ValueType | None) -> ValueType | None:
    """What holds for a value that has either type. ONNX lets only their shapes differ."""
    known = first or second
    if known is None or first == second:
        return known
    if first is None or second is None:
        return without_shape(known)
    if first.other or second.other:
        (kind, element), (second_kind, second_element) = unwrap(first), unwrap(second)
        common = union(element, second_element) if kind == second_kind else None
        return wrap(kind, common) if common else without_shape(second)
    dims = None
    if first.dims is not None and second.dims is not None and len(first.dims) == len(second.dims):
        dims = tuple(
            a if same(a, b) else None for a, b in zip(first.dims, second.dims, strict=True)
        )
    return ValueType(first.elem or second.elem, dims)


def without_shape(value_type: ValueType) -> ValueType:
    kind, element = unwrap(value_type)
    return wrap(kind, without_shape(element)) if element else value_type._replace(dims=None)
