"""Random edits of any field of a model, driven by the schema alone."""

import struct

import onnx
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

STRINGS = [b"", b"x", b"y", b"@in", b"@@x", b"$p", b'a"b\n# c', "é".encode(), b"\xff\x00", b"Relu"]
FLOATS = [0x3F800000, 0x80000000, 0x7FC00000, 0x7F800001, 0xFFC12345, 0x00000001]


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def record(number, wire_type, payload):
    length = varint(len(payload)) if wire_type == 2 else b""
    return varint(number << 3 | wire_type) + length + payload


def messages_in(message):
    found = [message]
    for inner in found:
        for field, value in inner.ListFields():
            if field.message_type:
                found += [value] if isinstance(value, Message) else value
    return found


def random_record(field, random):
    if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
        large = [random.randbytes(2000)] * 4 * (field.name == "raw_data")
        return record(field.number, 2, random.choice(STRINGS + large))
    if field.type == Field.TYPE_FLOAT:
        return record(field.number, 5, struct.pack("<I", random.choice(FLOATS)))
    if field.type == Field.TYPE_DOUBLE:
        return record(field.number, 1, struct.pack("<Q", random.choice([0, 0x7FF0000000000001])))
    if field.type == Field.TYPE_MESSAGE:
        return record(field.number, 2, b"")
    numbers = list(field.enum_type.values_by_number) if field.enum_type else [0, 1, 2, 7, -1]
    return record(field.number, 0, varint(random.choice(numbers)))


def mutate(model, random):
    """Set, clear, copy, drop or move something, or add an unknown field. Validity is ignored."""
    message = random.choice(messages_in(model)[: random.choice([2, 40, None, None])])
    present = [field for field, _ in message.ListFields()]
    field = random.choice(random.choice([present, None]) or list(message.DESCRIPTOR.fields))
    value, action = getattr(message, field.name), random.randrange(8)
    if field.name in ("data_location", "external_data", "graph"):
        return
    if action == 0:
        message.MergeFromString(record(random.choice([999, 1000]), 0, varint(random.randrange(3))))
    elif action == 1:
        message.ClearField(field.name)
    elif action < 6 and field.message_type and not isinstance(value, Message) and len(value):
        index = random.randrange(len(value))
        if action > 2:
            value.insert(random.randrange(len(value) + 1), value[index])
        if action != 3:
            del value[index]
    else:
        message.MergeFromString(random_record(field, random))


def mutant(model, random, edits):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(edits):
        mutate(copy, random)
    return copy


def repacked(data, choose, descriptor=onnx.ModelProto.DESCRIPTOR):
    """The same model with each list of integers packed or not, as `choose` says for its field."""
    from google.protobuf.internal.decoder import _DecodeVarint as read

    fields, position = [], 0
    while position < len(data):
        tag, start = read(data, position)
        value, end = read(data, start) if tag & 7 in (0, 2) else (0, start + {5: 4, 1: 8}[tag & 7])
        start, position = (end, end + value) if tag & 7 == 2 else (start, end)
        if not fields or fields[-1][0] != tag:
            fields.append((tag, []))
        fields[-1][1].append(data[start:position])
    result = b""
    for tag, payloads in fields:
        field, wire_type = descriptor.fields_by_number.get(tag >> 3), tag & 7
        if field and field.message_type:
            payloads = [repacked(payload, choose, field.message_type) for payload in payloads]
        elif (
            field and field.name in ("dims", "ints", "floats") and wire_type != 2 and choose(field)
        ):
            payloads, wire_type = [b"".join(payloads)], 2
        result += b"".join(record(tag >> 3, wire_type, payload) for payload in payloads)
    return result
