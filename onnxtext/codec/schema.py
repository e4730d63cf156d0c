"""The installed onnx package's protobuf schema, as tables that are quick to consult."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from onnxtext.protos import ModelProto

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)


class Kind(IntEnum):
    """The field types that the schema uses, by their numbers in descriptor.proto."""

    DOUBLE = 1
    FLOAT = 2
    INT64 = 3
    UINT64 = 4
    INT32 = 5
    STRING = 9
    MESSAGE = 11
    BYTES = 12
    ENUM = 14


_WIRE_TYPES = {
    Kind.DOUBLE: FIXED64,
    Kind.FLOAT: FIXED32,
    Kind.STRING: DELIMITED,
    Kind.BYTES: DELIMITED,
    Kind.MESSAGE: DELIMITED,
}


def varint(value: int) -> bytes:
    if value < 0x80:
        return _ONE_BYTE[value]
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


_ONE_BYTE = [bytes([value]) for value in range(0x80)]


class FieldInfo:
    def __init__(self, descriptor: Any) -> None:
        self.name: str = descriptor.name
        self.number: int = descriptor.number
        self.kind = Kind(descriptor.type)
        self.is_string = self.kind is Kind.STRING
        # protobuf 7 dropped `label`, and early versions of 6 lack `is_repeated`.
        self.repeated: bool = (
            descriptor.is_repeated if hasattr(descriptor, "is_repeated") else descriptor.label == 3
        )
        self.wire_type = _WIRE_TYPES.get(self.kind, VARINT)
        self.packable = self.repeated and self.wire_type != DELIMITED
        self.packed: bool = self.packable and _is_packed(descriptor)
        self.tag = varint(self.number << 3 | self.wire_type)
        self.packed_tag = varint(self.number << 3 | DELIMITED)
        self.oneof: str = descriptor.containing_oneof.name if descriptor.containing_oneof else ""
        values = descriptor.enum_type.values if descriptor.enum_type else ()
        self.enum_names: dict[int, str] = {value.number: value.name for value in values}
        self.message = message_info(descriptor.message_type) if descriptor.message_type else None


def _is_packed(field: Any) -> bool:
    # protobuf 4 lacks `is_packed`, and reading the options costs a slow import.
    return bool(field.is_packed if hasattr(field, "is_packed") else field.GetOptions().packed)


class MessageInfo:
    def __init__(self, descriptor: Any) -> None:
        self.descriptor = descriptor
        self.name: str = descriptor.full_name.removeprefix("onnx.")
        self.by_name: dict[str, FieldInfo] = {}
        self.by_number: dict[int, FieldInfo] = {}

    def new(self) -> Message:
        message: Message = GetMessageClass(self.descriptor)()
        return message

    def reserved_names(self) -> list[str]:
        from google.protobuf.descriptor_pb2 import DescriptorProto

        description = DescriptorProto()
        self.descriptor.CopyToProto(description)
        return list(description.reserved_name)


MESSAGES: dict[str, MessageInfo] = {}


def message_info(descriptor: Any) -> MessageInfo:
    if descriptor.full_name not in MESSAGES:
        info = MESSAGES[descriptor.full_name] = MessageInfo(descriptor)
        for field in sorted(descriptor.fields, key=lambda field: field.number):
            info.by_name[field.name] = info.by_number[field.number] = FieldInfo(field)
    return MESSAGES[descriptor.full_name]


MODEL = message_info(ModelProto.DESCRIPTOR)
GRAPH = MESSAGES["onnx.GraphProto"]
NODE = MESSAGES["onnx.NodeProto"]
ATTRIBUTE = MESSAGES["onnx.AttributeProto"]
TENSOR = MESSAGES["onnx.TensorProto"]
ENTRY = MESSAGES["onnx.StringStringEntryProto"]

DIMS, DATA_TYPE, FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA = 1, 2, 4, 5, 6, 7
RAW_DATA, DOUBLE_DATA, UINT64_DATA, EXTERNAL_DATA, DATA_LOCATION = 9, 10, 11, 13, 14
NUMERIC_DATA = (FLOAT_DATA, INT32_DATA, INT64_DATA, DOUBLE_DATA, UINT64_DATA)
ALL_DATA = (*NUMERIC_DATA, STRING_DATA, RAW_DATA)

TYPE_FIELDS = frozenset({"data_type", "elem_type", "key_type"})
TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype"})
"""Integer attributes that hold a data type."""
