"""Any message of the schema to text and back, exactly as protoc does it."""

from __future__ import annotations

from collections.abc import Sized
from pathlib import Path
from typing import BinaryIO, NoReturn

from google.protobuf.message import DecodeError

from onnxtext import native
from onnxtext.codec.binary.reader import NOT_A_MODEL, Scanner
from onnxtext.codec.binary.writer import message_pieces, write_pieces
from onnxtext.codec.schema import MESSAGES, MODEL, MessageInfo, message_info
from onnxtext.codec.text.inline_weights import read_hollow
from onnxtext.codec.text.protoc_style import ProtocPrinter, unknown_lines
from onnxtext.codec.text.reader import Encoder
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.storage import Storage
from onnxtext.codec.wire import WireError
from onnxtext.diagnostics import AccessError, Code, Error, Source, raise_errors
from onnxtext.files import read_bytes
from onnxtext.syntax.parser import parse

OTHER_SCHEMA = Code("other-schema", "A descriptor set is not ONNX's schema, which is built in.")

_NAME = "input"


def messages(wanted: str) -> dict[str, MessageInfo]:
    """By full name. Those outside onnx.proto are slow to load, and come only if one is wanted."""
    for descriptor in MODEL.descriptor.file.message_types_by_name.values():
        message_info(descriptor)
    for module in native.other_messages() if wanted and wanted not in MESSAGES else ():
        for descriptor in module.DESCRIPTOR.message_types_by_name.values():
            message_info(descriptor)
    return MESSAGES


def require_our_schema(descriptor_set: Path) -> None:
    """Raise if a compiled schema would read ONNX's messages otherwise than the built-in one."""
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    def refuse(message: str) -> NoReturn:
        raise AccessError(OTHER_SCHEMA(message, file=str(descriptor_set)))

    try:
        files = FileDescriptorSet.FromString(read_bytes(descriptor_set)).file
    except DecodeError:
        refuse("this is no FileDescriptorSet")
    pending = [(file, file.package, message) for file in files for message in file.message_type]
    if not any(f"{package}.{message.name}" in MESSAGES for _, package, message in pending):
        refuse("it has none of ONNX's messages")
    for file, outer, message in pending:
        name = f"{outer}.{message.name}"
        pending += [(file, name, inner) for inner in message.nested_type]
        if name in MESSAGES and file.syntax == "proto3":
            refuse("only the proto2 form of ONNX's schema is built in")
        for field in message.field if name in MESSAGES else ():
            ours = MESSAGES[name].by_name.get(field.name)
            form = (
                field.number,
                field.type,
                field.label == field.LABEL_REPEATED,
                field.options.packed,
            )
            if ours is None or form != (ours.number, int(ours.kind), ours.repeated, ours.packed):
                refuse(f"the installed onnx does not have {name}.{field.name} in this form")
            enums = (it for it in message.enum_type if field.type_name == f".{name}.{it.name}")
            for value in (value for enum in enums for value in enum.value):
                if ours.enum_names.get(value.number) != value.name:
                    refuse(f"the installed onnx does not have {name}.{value.name} in this form")


def decode(message: MessageInfo | None, binary: Storage, stream: BinaryIO) -> None:
    """Without a message, fields go by their numbers."""
    scanner = Scanner(binary)
    printer = ProtocPrinter(scanner.weights, Destination())
    try:
        if message is None:
            text = "".join(unknown_lines(binary.read(0, binary.size)))
        else:
            text = printer.print(
                message, _normalised(message, scanner.strip(message, 0, binary.size))
            )
    except (WireError, DecodeError) as error:
        raise Error(NOT_A_MODEL(f"failed to parse: {error}", file=_NAME)) from error
    stream.writelines(printer.stream(text))


def encode(message: MessageInfo, text: Storage, stream: BinaryIO) -> None:
    def pieces_of(source: Source) -> list[Sized]:
        tree = parse(source, schema=message)
        encoder = Encoder(source, Path(_NAME), as_protoc=True)
        wire = encoder.encode(message, tree.root)
        raise_errors([*tree.errors, *encoder.diagnostics])
        return message_pieces(message, _normalised(message, wire), encoder.weights, Destination())

    write_pieces(read_hollow(text, _NAME, pieces_of), stream)


def _normalised(message: MessageInfo, wire: bytes) -> bytes:
    return type(message.new()).FromString(wire).SerializeToString()
