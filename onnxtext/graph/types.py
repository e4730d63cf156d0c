"""Types and shapes as small hashable values, and how they are read from and written to protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from onnxtext.codec.datatypes import type_name
from onnxtext.protos import TensorShapeProto, TypeProto

Dim = int | str | None
"""A size, a symbol, or None for unknown."""
Dims = tuple[Dim, ...]
Entry = Dim | float
Data = tuple[Entry, ...]

_WRAPPERS = ("sequence_type", "optional_type")


class ValueType(NamedTuple):
    elem: int
    """The tensor's data type, or 0 if that is unknown or the value is no tensor."""
    dims: Dims | None
    other: bytes = b""
    """The serialized TypeProto of a sequence, map, optional or sparse tensor."""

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
    """The entries of a small tensor in row-major order. A symbol stands for that dim's size."""

    @property
    def elem(self) -> int:
        return self.type.elem if self.type else 0

    @property
    def dims(self) -> Dims | None:
        return self.type.dims if self.type else None


UNKNOWN = Fact(None)


def spell_dims(dims: Iterable[Dim]) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in dims) + "]"


def read_dim(dimension: TensorShapeProto.Dimension) -> Dim:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    symbol = dimension.dim_param
    return symbol if symbol and isinstance(symbol, str) else None


def set_dim(dimension: TensorShapeProto.Dimension, dim: Dim) -> None:
    if read_dim(dimension) == dim:
        return
    if dim is None:
        dimension.ClearField("value")
    elif isinstance(dim, str):
        dimension.dim_param = dim
    else:
        dimension.dim_value = dim


def read_type(proto: TypeProto) -> ValueType | None:
    return parse_type(proto.SerializeToString())


@lru_cache(maxsize=8192)
def parse_type(serialized: bytes) -> ValueType | None:
    proto = TypeProto.FromString(serialized)
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return ValueType(0, None, serialized) if kind else None
    tensor = proto.tensor_type
    dims = tuple(map(read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ValueType(tensor.elem_type, dims)


@lru_cache(maxsize=8192)
def serialize_type(value_type: ValueType) -> bytes:
    proto = TypeProto()
    write_type(proto, value_type)
    return bytes(proto.SerializeToString())


def write_type(proto: TypeProto, value_type: ValueType) -> None:
    """Make `proto` read as `value_type`, changing only the fields that differ."""
    elem, dims, other = value_type
    if other:
        kind, element = unwrap(value_type)
        if element and proto.WhichOneof("value") == kind:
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
    proto = TypeProto.FromString(value_type.other)
    kind = str(proto.WhichOneof("value"))
    return kind, read_type(getattr(proto, kind).elem_type) if kind in _WRAPPERS else None


def wrap(kind: str, element: ValueType) -> ValueType:
    """A "sequence_type" or "optional_type" of `element`."""
    proto = TypeProto()
    write_type(getattr(proto, kind).elem_type, element)
    return ValueType(0, None, proto.SerializeToString())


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
        dims = tuple(b if a is None else a for a, b in zip(dims, second.dims, strict=True))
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
        dims = tuple(a if a == b else None for a, b in zip(first.dims, second.dims, strict=True))
    return ValueType(first.elem or second.elem, dims)


def without_shape(value_type: ValueType) -> ValueType:
    kind, element = unwrap(value_type)
    return wrap(kind, without_shape(element)) if element else value_type._replace(dims=None)


def refines(new: ValueType | None, old: ValueType | None) -> bool:
    """Whether `new` says all that `old` says. A size may take the place of a symbol."""
    if old is None or new is None or contradicts(new, old):
        return old is None
    if old.other:
        return refines(unwrap(new)[1], unwrap(old)[1])
    if old.elem and not new.elem:
        return False
    if old.dims is None or new.dims is None:
        return old.dims is None
    pairs = zip(new.dims, old.dims, strict=True)
    return all(before in (None, after) or isinstance(after, int) for after, before in pairs)


def substitute(value_type: ValueType, symbols: Mapping[str, Dim]) -> ValueType:
    kind, element = unwrap(value_type)
    if element:
        return wrap(kind, substitute(element, symbols))
    if not value_type.dims:
        return value_type
    dims = tuple(symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in value_type.dims)
    return ValueType(value_type.elem, dims)
