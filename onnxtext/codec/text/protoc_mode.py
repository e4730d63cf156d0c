"""Any message of the schema to text and back, exactly as protoc does it."""

from __future__ import annotations

from collections.abc import Sized
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

from onnxtext.codec.binary.reader import NOT_A_MODEL, Scanner
from onnxtext.codec.binary.writer import message_pieces, write_pieces
from onnxtext.codec.schema import MESSAGES, MODEL, MessageInfo, message_info
from onnxtext.codec.text.inline_weights import read_hollow
from onnxtext.codec.text.protoc_style import ProtocPrinter, unknown_lines
from onnxtext.codec.text.reader import Encoder
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.storage import Storage
from onnxtext.codec.wire import WireError
from onnxtext.diagnostics import Error, Source, raise_errors
from onnxtext.syntax.parser import parse

_NAME = "input"


def messages() -> dict[str, MessageInfo]:
    for descriptor in MODEL.descriptor.file.message_types_by_name.values():
        message_info(descriptor)
    return MESSAGES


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
