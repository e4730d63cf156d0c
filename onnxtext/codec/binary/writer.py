"""Writing a skeleton as a binary model, streaming its weights back in."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import BinaryIO

from onnxtext.codec.binary.layout import assemble
from onnxtext.codec.schema import (
    DATA_LOCATION,
    DELIMITED,
    EXTERNAL_DATA,
    MODEL,
    TENSOR,
    MessageInfo,
    varint,
)
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import Embedded, Weight
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.wire import MAX_MESSAGE_SIZE, TOKEN, Parts, records
from onnxtext.diagnostics import Code, Error

TOO_LARGE = Code("too-large", "The model would be over protobuf's limit of 2 GiB.")


def model_pieces(skeleton: Skeleton, destination: Destination) -> list[Sized]:
    """The binary, as bytes and weights. Raises if no reader could load it."""
    destination.bring_contexts(skeleton)
    wire = skeleton.proto.SerializeToString()
    return message_pieces(MODEL, wire, skeleton.weights, destination, skeleton.proto3)


def message_pieces(
    message: MessageInfo,
    wire: bytes,
    weights: dict[str, Weight],
    destination: Destination,
    proto3: bool = False,
) -> list[Sized]:
    def restore(tensor: Parts) -> None:
        weight = destination.settle(tensor, weights)
        if weight is not None:
            del tensor.values[EXTERNAL_DATA], tensor.values[DATA_LOCATION]
            tensor.values[weight.field] = [[weight]]
            if weight.explicit:
                tensor.values[DATA_LOCATION] = [0]

    pieces = lay_out(message, wire, proto3, restore)
    if (size := sum(map(len, pieces))) > MAX_MESSAGE_SIZE:
        text = f"the model would have {size:,} bytes, which is over protobuf's limit of 2 GiB"
        raise Error(TOO_LARGE(text, hint="keep the weights outside it, with --external-data FILE"))
    return pieces


def write_pieces(pieces: list[Sized], stream: BinaryIO) -> None:
    for piece in pieces:
        if isinstance(piece, Embedded):
            piece.write_payload(stream)
        else:
            stream.write(piece)  # type: ignore[call-overload]


def lay_out(
    message: MessageInfo, wire: bytes, proto3: bool, restore: Callable[[Parts], None] | None
) -> list[Sized]:
    """Apply the layout directives in a message, and `restore` to each tensor with a handle."""
    if not proto3 and TOKEN not in wire:
        return [wire]
    if not proto3 and message is not TENSOR and (pieces := _spliced(message, wire, restore)):
        return pieces
    parts = Parts(message, wire)
    for number, values in parts.values.items():
        inner = message.by_number[number].message
        if inner and message is not TENSOR:
            parts.values[number] = [
                lay_out(inner, value, proto3, restore) if proto3 or TOKEN in value else value
                for value in values
            ]
    if message is TENSOR:
        if restore:
            restore(parts)
        for number, values in parts.values.items():
            if inner := TENSOR.by_number[number].message:
                parts.values[number] = [lay_out(inner, value, False, None) for value in values]
    return assemble(message, parts, proto3)


def _spliced(
    message: MessageInfo, wire: bytes, restore: Callable[[Parts], None] | None
) -> list[Sized] | None:
    """A message that has no directives of its own, of which only the marked parts change."""
    marked = [
        (message.by_number.get(number), value, start, end)
        for number, wire_type, value, start, end in records(wire)
        if wire_type == DELIMITED and TOKEN in value
    ]
    if not all(field and field.message for field, *_ in marked):
        return None
    pieces: list[Sized] = []
    position = 0
    for field, value, start, end in marked:
        assert field and field.message
        inner = lay_out(field.message, value, False, restore)
        pieces += [wire[position:start] + field.tag + varint(sum(map(len, inner))), *inner]
        position = end
    return [*pieces, wire[position:]]
