"""Values that are fixed in the model, whether as initializers or as Constant nodes."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

from onnxtext.codec.datatypes import FLOAT, INT8, INT16, INT32, INT64, STRING, element_count
from onnxtext.codec.tensors import make_tensor
from onnxtext.graph.model import Scope, Value
from onnxtext.graph.versions import lists_constants
from onnxtext.protos import NodeProto, SparseTensorProto, TensorProto

if TYPE_CHECKING:
    from onnxtext.codec.weights.skeleton import Skeleton


_MAX_DENSIFIED_ENTRIES = 1 << 20
_INDEX_TYPES = (INT8, INT16, INT32, INT64)
"""onnx asks for INT64 in a sparse tensor, and onnxruntime reads the others too."""
SCALAR_FORMS = {
    "value_int": (INT64, "i"),
    "value_float": (FLOAT, "f"),
    "value_string": (STRING, "s"),
}
LIST_FORMS = {
    "value_ints": (INT64, "ints"),
    "value_floats": (FLOAT, "floats"),
    "value_strings": (STRING, "strings"),
}

Stored = TensorProto | SparseTensorProto


DROP_DEFAULTS = "strip { what: INITIALIZER_INPUTS } makes constants of inputs that have a default"


def has_default(value: Value) -> bool:
    """Whether a value looks like a constant, but callers of the model may feed other data."""
    is_stored = value.initializer is not None and not value.scope.owner
    return is_stored and stored_constant(value) is None


def fed_inputs(main: Scope) -> list[Value]:
    """Those that callers must feed: not the weights that IR 3 lists, nor those with a default."""
    return [Value(main, name) for name in main.input_names if name not in main.initializers]


def constant_of(value: Value, *, or_default: bool = False) -> TensorProto | None:
    """The tensor that a value always holds. It may be a stub, or made for this call."""
    stored = stored_tensor(value) if or_default else stored_constant(value)
    if isinstance(stored, SparseTensorProto):
        return _densify(stored, value.scope.model.skeleton)
    return stored


def numbers_of(value: Value | None, *, or_default: bool = False) -> list[Any] | None:
    tensor = constant_of(value, or_default=or_default) if value else None
    return value.scope.model.skeleton.numbers(tensor) if value and tensor is not None else None


def stored_tensor(value: Value | None) -> Stored | None:
    """That of a constant, or of an input that has a default.

    A subgraph's input counts too: onnxruntime passes nothing in for one that has an initializer.
    """
    if value is None:
        return None
    return stored_constant(value) if value.producer else stored_initializer(value)


def stored_constant(value: Value) -> Stored | None:
    producer = value.producer
    if producer:
        return constant_in(producer.proto) if producer.is_op("Constant") else None
    scope = value.scope
    if value.is_input and (scope.owner or not lists_constants(scope.model.proto)):
        return None
    return stored_initializer(value)


def stored_initializer(value: Value) -> Stored | None:
    tensor = value.initializer
    if tensor is not None:
        for sparse in value.scope.graph.sparse_initializer[:]:
            if sparse.values.name == value.name:
                return sparse
    return tensor


def constant_in(node: NodeProto) -> Stored | None:
    """The tensor of a Constant node."""
    for attribute in node.attribute:
        name = attribute.name
        if attribute.ref_attr_name:
            return None
        if name == "value" and attribute.HasField("t"):
            return attribute.t
        if name == "sparse_value" and attribute.HasField("sparse_tensor"):
            return attribute.sparse_tensor
        if name in SCALAR_FORMS:
            data_type, field = SCALAR_FORMS[name]
            return make_tensor("", data_type, [], [getattr(attribute, field)])
        if name in LIST_FORMS:
            data_type, field = LIST_FORMS[name]
            values = getattr(attribute, field)[:]
            return make_tensor("", data_type, [len(values)], values)
    return None


def flat_indices(sparse: SparseTensorProto, skeleton: Skeleton) -> list[int]:
    """Where each of the values stands in the dense tensor. Raises ValueError for damaged ones."""
    dims, count = sparse.dims[:], element_count(sparse.values.dims)
    sizes = dims if len(sparse.indices.dims) == 2 else [prod(dims)]
    numbers = skeleton.numbers(sparse.indices) if sparse.indices.data_type in _INDEX_TYPES else None
    if numbers is None or len(numbers) != count * len(sizes) or not sizes:
        raise ValueError("its indices do not fit its values")
    flat = [0] * count
    for axis, size in enumerate(sizes):
        places = numbers[axis :: len(sizes)]
        if places and not 0 <= min(places) <= max(places) < size:
            raise ValueError("an index is out of range")
        flat = [index * size + place for index, place in zip(flat, places, strict=True)]
    return flat


def _densify(sparse: SparseTensorProto, skeleton: Skeleton) -> TensorProto | None:
    dims, data_type = sparse.dims[:], sparse.values.data_type
    if min(dims, default=0) < 0 or prod(dims) > _MAX_DENSIFIED_ENTRIES:
        return None
    if (values := skeleton.numbers(sparse.values)) is None:
        return None
    dense: list[Any] = [b"" if data_type == STRING else 0] * prod(dims)
    try:
        for index, number in zip(flat_indices(sparse, skeleton), values, strict=True):
            dense[index] = number
    except ValueError:
        return None
    return make_tensor(sparse.values.name, data_type, dims, dense)
