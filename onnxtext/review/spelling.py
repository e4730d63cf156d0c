"""Parts of a model in a few printable words."""

from __future__ import annotations

import struct
from typing import Any

from onnxtext.codec import datatypes
from onnxtext.codec.schema import ATTRIBUTE, GRAPH, TENSOR, FieldInfo, MessageInfo
from onnxtext.codec.tensors import tensors_in
from onnxtext.codec.text.printer import spell_number
from onnxtext.codec.text.readable_style import holds_type
from onnxtext.codec.weights.handles import HANDLE
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import digest_of
from onnxtext.codec.wire import Parts
from onnxtext.diagnostics import AccessError, Error, abridged, as_text, counted, printable, quoted
from onnxtext.graph.model import Node, Value
from onnxtext.ops.types import ValueType, parse_type
from onnxtext.protos import AttributeProto, GraphProto, TensorProto
from onnxtext.syntax.literals import spell_float32

FEW = 12
"""How many entries of a list or tensor are spelled out."""

PAYLOADS = {
    "AttributeProto": {"f", "i", "s", "t", "floats", "ints", "strings"},
    "OperatorSetIdProto": {"version"},
    "StringStringEntryProto": {"value"},
    "ValueInfoProto": {"type"},
}
"""The fields that say what an entry of a list is, as its key says which one it is."""


def word(name: str | bytes) -> str:
    """An operator, domain or attribute, which needs quotes only if it is unusual."""
    text = as_text(name)
    return text if len(text) < 100 and text.replace(".", "_").isidentifier() else quoted(name)


def operator(node: Node) -> str:
    domain = as_text(node.domain)
    name = word(f"{domain}.{as_text(node.op_type)}" if domain else node.op_type)
    return f"{name}:{word(node.proto.overload)}" if node.proto.overload else name


def origin(value: Value | None) -> str:
    if value is None:
        return "undefined"
    if value.producer:
        return word(value.producer.op_type)
    return "input" if value.initializer is None else "initializer"


def spell_type(value_type: ValueType | None) -> str:
    return printable(str(value_type or "?"))


def tensor_type(tensor: TensorProto) -> str:
    return spell_type(ValueType(tensor.data_type, tuple(tensor.dims)))


def tensor_values(skeleton: Skeleton, tensor: TensorProto) -> str | None:
    """The values, if they are few and can be read."""
    is_few = 0 <= datatypes.element_count(tensor.dims) <= FEW
    numbers = skeleton.numbers(tensor) if is_few else None
    if numbers is None:
        return None
    text = ", ".join(_number(tensor.data_type, number) for number in numbers)
    return f"[{text}]" if tensor.dims else text


def spell_tensor(skeleton: Skeleton, tensor: TensorProto) -> str:
    return " ".join(filter(None, [tensor_type(tensor), tensor_values(skeleton, tensor)]))


def tensor_digest(skeleton: Skeleton, tensor: TensorProto) -> str:
    """Empty if the data is not at hand."""
    try:
        return skeleton.digest(tensor)
    except AccessError:
        raise
    except Error:
        return ""
    except ValueError:
        data = skeleton.data_of(tensor)
        if data is not None:
            return digest_of(data.payload_chunks())
        entries = [tensor.string_data[:], tensor.int32_data[:], tensor.uint64_data[:]]
        return digest_of([repr(entries).encode()])


def fingerprint(skeleton: Skeleton, message: Any) -> str:
    """Stands for all that an abridged spelling leaves out, the data of tensors included."""
    digests = [tensor_digest(skeleton, tensor).encode() for tensor in tensors_in(message)]
    return "#" + digest_of([HANDLE.sub(b"", message.SerializeToString()), *digests])[:8]


def spell_attributes(node: Node, *, marks_gaps: bool = True) -> list[str]:
    """With `marks_gaps`, one that is abridged has a fingerprint, which may read weights."""
    skeleton, words = node.scope.model.skeleton, []
    for item in node.proto.attribute:
        words.append(
            f"{word(item.name)}={spell_message(skeleton, ATTRIBUTE, item.SerializeToString())}"
        )
        if marks_gaps and is_abridged(item):
            words[-1] += f" {fingerprint(skeleton, item)}"
    return words


def is_abridged(item: AttributeProto) -> bool:
    if item.HasField("t"):
        return datatypes.element_count(item.t.dims) > FEW
    if item.HasField("g") or item.graphs or item.tensors or item.HasField("sparse_tensor"):
        return True
    return max(len(item.ints), len(item.floats), len(item.strings)) > FEW or item.ByteSize() > 200


def spell_call(node: Node) -> str:
    arguments = ", ".join([*map(quoted, node.inputs), *spell_attributes(node)])
    return f"{', '.join(map(quoted, node.outputs))} = {operator(node)}({arguments})"


def spell_message(skeleton: Skeleton, message: MessageInfo, wire: bytes) -> str:
    if message is TENSOR:
        return spell_tensor(skeleton, TensorProto.FromString(wire))
    if message is GRAPH:
        return f"a graph of {counted(len(GraphProto.FromString(wire).node), 'node')}"
    if message.name == "TypeProto":
        return spell_type(parse_type(wire))
    parts = Parts(message, wire)
    fields = {
        field.name: spell_field(skeleton, message, field, parts)
        for field in map(message.by_number.__getitem__, parts.values)
    }
    if payload := [text for name, text in fields.items() if name in PAYLOADS.get(message.name, ())]:
        return " ".join(payload)
    if message is ATTRIBUTE:
        fields = {name: text for name, text in fields.items() if name not in ("name", "type")}
    return "{" + " ".join(f"{name}: {text}" for name, text in fields.items()) + "}"


def spell_field(
    skeleton: Skeleton, message: MessageInfo, field: FieldInfo, parts: Parts, start: int = 0
) -> str:
    """A field that is present. A list is spelled from `start` on."""
    values = parts.values[field.number]
    if holds_type(message, field, parts) and values[-1] in datatypes.NAMES:
        return datatypes.NAMES[values[-1]]
    words = [_spell_value(skeleton, field, value) for value in values[start : start + FEW]]
    return f"[{abridged(words, FEW, len(values) - start)}]" if field.repeated else words[-1]


def _spell_value(skeleton: Skeleton, field: FieldInfo, value: Any) -> str:
    if field.message:
        return spell_message(skeleton, field.message, value)
    return quoted(value) if isinstance(value, bytes) else spell_number(field, value)


def _number(data_type: int, number: float | bytes) -> str:
    if isinstance(number, bytes):
        return quoted(number)
    if isinstance(number, int) or data_type in (datatypes.DOUBLE, datatypes.COMPLEX128):
        return str(number)
    return spell_float32(int.from_bytes(struct.pack("<f", number), "little"))


def spell_size(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return counted(size, "byte")
