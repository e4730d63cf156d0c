"""Making tensors, reading those that hold their data, and finding all of a model's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from onnxtext.codec import datatypes
from onnxtext.codec.schema import TENSOR, VARINT
from onnxtext.codec.wire import Parts
from onnxtext.protos import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto


def make_tensor(
    name: str, data_type: int, dims: Sequence[int], values: Sequence[Any]
) -> TensorProto:
    """Raises ValueError if the type can't hold the values."""
    tensor = TensorProto(dims=dims, data_type=data_type)
    if name:
        tensor.name = name
    if data_type == datatypes.STRING:
        tensor.string_data.extend(v.encode() if isinstance(v, str) else v for v in values)
    elif data_type not in datatypes.FORMATS:
        raise ValueError(f"the data type {data_type} is unknown")
    else:
        tensor.raw_data = datatypes.raw_from_numbers(data_type, values)
    return tensor


def inline_raw(tensor: TensorProto) -> bytes:
    """The data of a tensor that holds it, as raw bytes. Raises ValueError if there is no such."""
    if tensor.HasField("raw_data"):
        return tensor.raw_data
    form = datatypes.FORMATS.get(tensor.data_type)
    if form is None:
        raise ValueError("the type has no raw form")
    field = TENSOR.by_number[form.field]
    if field.wire_type == VARINT:
        entries = getattr(tensor, field.name)[:]
    else:
        # A Python float would quiet a signalling NaN.
        entries = Parts(TENSOR, tensor.SerializeToString()).values.get(form.field, [])
    return datatypes.raw_from_entries(tensor.data_type, entries)


def byte_size(tensor: TensorProto) -> int:
    """That of the data, as its type and dims tell it, or of the strings."""
    count = max(0, datatypes.element_count(tensor.dims))
    return datatypes.raw_size(tensor.data_type, count) or sum(map(len, tensor.string_data))


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor: in subgraphs, attributes, functions, sparse tensors and training graphs."""
    graphs: list[GraphProto] = [model.graph]
    for training in model.training_info:
        graphs += [training.initialization, training.algorithm]
    for function in model.functions:
        yield from _in_attributes(function.attribute_proto, graphs)
        for node in function.node:
            yield from _in_attributes(node.attribute, graphs)
    for graph in graphs:
        yield from graph.initializer
        yield from _in_sparse(graph.sparse_initializer)
        yield from _in_attributes((item for node in graph.node for item in node.attribute), graphs)


def tensors_in(entry: Any) -> Iterator[TensorProto]:
    """Those in any part of a model."""
    pending = [entry]
    while pending:
        if isinstance(message := pending.pop(), TensorProto):
            yield message
            continue
        for field, value in message.ListFields():
            if field.message_type is not None:
                pending += [value] if hasattr(value, "ListFields") else value


def _in_attributes(
    attributes: Iterable[AttributeProto], graphs: list[GraphProto]
) -> Iterator[TensorProto]:
    for attribute in attributes:
        for field, value in attribute.ListFields():
            if field.message_type is None:
                continue
            if field.name in ("t", "tensors"):
                yield from [value] if field.name == "t" else value
            elif field.name in ("g", "graphs"):
                graphs += [value] if field.name == "g" else value
            elif field.name in ("sparse_tensor", "sparse_tensors"):
                yield from _in_sparse([value] if field.name == "sparse_tensor" else value)


def _in_sparse(tensors: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    for sparse in tensors:
        yield from (
            getattr(sparse, part) for part in ("values", "indices") if sparse.HasField(part)
        )
