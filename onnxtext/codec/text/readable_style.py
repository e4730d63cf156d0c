"""Text for people: the interface first, a block's identity on its opening line, numbers to edit."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from onnxtext.codec import datatypes
from onnxtext.codec.schema import (
    ALL_DATA,
    ATTRIBUTE,
    DATA_LOCATION,
    DATA_TYPE,
    DIMS,
    EXTERNAL_DATA,
    FIXED32,
    FIXED64,
    MODEL,
    RAW_DATA,
    TENSOR,
    TYPE_ATTRIBUTES,
    TYPE_FIELDS,
    VARINT,
    FieldInfo,
    Kind,
    MessageInfo,
)
from onnxtext.codec.text.directives import is_nan, raw_from_typed
from onnxtext.codec.text.printer import Printer, spell_number
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import THRESHOLD, Embedded, Weight, can_hold, entry
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import Memory
from onnxtext.codec.wire import MASK64, TOKEN, Parts, pack_run, signed
from onnxtext.syntax.literals import escape, spell_floats32, spell_string

HEADER = ("# proto-file: onnx.proto", "# proto-message: onnx.ModelProto")
RULES = "#@ rules 2"
"""The set of rules under which a text lists its model's known problems."""
VALUES_COMMENT = "# values: "

# The fields of the opening line. Messages that are not listed have all their scalars there.
_HEADS = {
    "ModelProto": "",
    "GraphProto": "",
    "FunctionProto": "name domain overload",
    "NodeProto": "op_type name domain overload",
    "AttributeProto": "name ref_attr_name f i s floats ints strings type",
    "ValueInfoProto": "name",
    "TensorProto": "name dims data_type",
    "TypeProto.Tensor": "",
    "TypeProto.SparseTensor": "",
    "TypeProto.Map": "",
}
# The fields that come next. The rest follow by number.
_FIRST = {
    "GraphProto": "name doc_string input output node",
    "FunctionProto": "doc_string input output attribute attribute_proto opset_import",
    "TensorProto": "segment float_data int32_data string_data int64_data raw_data double_data "
    "uint64_data external_data data_location",
}
_LONGEST_LIST_ON_A_LINE, _ITEMS_PER_WRAPPED_LINE = 1024, 16
_QUIET_NANS = {0x7FC00000, 0xFFC00000, 0x7FF8 << 48, 0xFFF8 << 48}


@cache
def field_order(message: MessageInfo) -> dict[FieldInfo, bool]:
    """The fields in printing order, each with whether it stands on the opening line."""
    scalars = [name for name, field in message.by_name.items() if not field.message]
    head = _HEADS[message.name].split() if message.name in _HEADS else scalars
    names = [*head, *_FIRST.get(message.name, "").split(), *message.by_name]
    return {message.by_name[name]: name in head for name in names if name in message.by_name}


@lru_cache(maxsize=1024)
def _present_fields(message: MessageInfo, *numbers: int) -> list[tuple[FieldInfo, bool]]:
    return [pair for pair in field_order(message).items() if pair[0].number in numbers]


def list_lines(name: str, tokens: list[str]) -> list[str]:
    if len(tokens) <= _LONGEST_LIST_ON_A_LINE:
        return [f"{name}: [{', '.join(tokens)}]"]
    step = _ITEMS_PER_WRAPPED_LINE
    rows = ["  " + ", ".join(tokens[at : at + step]) for at in range(0, len(tokens), step)]
    return [f"{name}: [", *(row + "," for row in rows[:-1]), rows[-1], "]"]


def block_lines(
    name: str, message: MessageInfo | None, head: list[str], comment: str, body: list[str]
) -> list[str]:
    """A block from the fields and the comment of its opening line, and the lines that follow.

    Where `message` says that it is a shape or a type, its lines are drawn together.
    """
    opening = " ".join([name, "{", *head])
    if not body:
        return [opening + " }" + comment]
    kind = message.name if message else ""
    if kind == "TensorShapeProto" and all(line.endswith("}") for line in body):
        if all(line.startswith("dim") for line in body):
            return [" ".join([opening, *body, "}"])]
    elif kind == "TypeProto" and not head and body[-1] == "}":
        first, *inner = body[:-1]
        if all(line.startswith(" ") for line in inner):
            return [f"{opening} {first}", *inner, "} }"]
    return [opening + comment, *[line and "  " + line for line in body], "}"]


def known_comments(known: Iterable[tuple[str, str]]) -> list[str]:
    return [f"#@ known {code} {spell_string(subject)}" for code, subject in known]


def is_generated(comment: str) -> bool:
    """Whether a comment is one that `Shown.comments` could hold."""
    return comment.startswith(("#@", VALUES_COMMENT))


def holds_type(message: MessageInfo, field: FieldInfo, parts: Parts) -> bool:
    if message is ATTRIBUTE:
        return field.name == "i" and parts.last(1, b"").decode("latin-1") in TYPE_ATTRIBUTES
    return field.name in TYPE_FIELDS and field.kind is Kind.INT32


class Shown:
    """One level of a message as the text shows it: its values, and the comments that go along."""

    __slots__ = ("above", "behind", "below", "parts")

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.above: dict[int, str] = {}
        self.behind: dict[int, str] = {}
        self.below: list[str] = []

    @property
    def comments(self) -> list[str]:
        return [*self.above.values(), *self.behind.values(), *self.below]


class ReadablePrinter(Printer):
    def __init__(self, weights: dict[str, Weight], destination: Destination) -> None:
        super().__init__(weights, destination)
        self._printed: dict[tuple[FieldInfo, bytes], list[str]] = {}
        # Most names stand in the text twice or more.
        self._spell_string = cache(spell_string)

    def print(self, skeleton: Skeleton, known: Iterable[tuple[str, str]] = ()) -> str:
        header = [
            *HEADER,
            RULES,
            *(["#@ proto3"] if skeleton.proto3 else []),
            *known_comments(known),
        ]
        _, _, body = self._lay_out(MODEL, skeleton.proto.SerializeToString())
        return "\n".join([*header, *body, ""])

    def block(self, field: FieldInfo, wire: bytes) -> list[str]:
        """The lines of one message value, without indent."""
        if len(wire) > 200 or TOKEN in wire:
            return self._block(field, wire)
        if (field, wire) not in self._printed:
            self._printed[field, wire] = self._block(field, wire)
        return self._printed[field, wire]

    def token(self, field: FieldInfo, value: Any) -> str:
        if isinstance(value, bytes):
            return f'"{escape(value)}"' if field.name == "raw_data" else spell_string(value)
        if isinstance(value, Embedded):
            return self.defer(value)
        token = spell_number(field, value)
        negative = token == "nan" and value >> (31 if field.wire_type == FIXED32 else 63)
        return "-nan" if negative else token

    def scalars(self, field: FieldInfo, values: list[Any]) -> list[str]:
        """The lines of a scalar field."""
        if field.is_string:
            tokens = list(map(self._spell_string, values))
        elif field.wire_type != FIXED32 or "nan" in (tokens := spell_floats32(values)):
            tokens = [self.token(field, value) for value in values]
        return (
            [f"{field.name}: {tokens[0]}"] if len(tokens) == 1 else list_lines(field.name, tokens)
        )

    def show(self, message: MessageInfo, wire: bytes) -> Shown:
        shown = Shown(parts := Parts(message, wire))
        if message is TENSOR:
            self._show_data(shown)
        if message is TENSOR or message is ATTRIBUTE:
            for number, values in parts.values.items():
                field = message.by_number[number]
                if field.wire_type in (FIXED32, FIXED64):
                    nans = [bits for bits in values if is_nan(field, bits)]
                    if not _QUIET_NANS.issuperset(nans):
                        patterns = " ".join(f"{bits:x}" for bits in nans)
                        shown.below.append(f"#@ nan {field.name} {patterns}")
        if parts.directives or parts.unknown:
            shown.below += ["#@ " + directive for directive in parts.directives]
            shown.below += ["#@ unknown " + record.hex() for record in parts.unknown]
        return shown

    def _block(self, field: FieldInfo, wire: bytes) -> list[str]:
        assert field.message
        return block_lines(field.name, field.message, *self._lay_out(field.message, wire))

    def _lay_out(self, message: MessageInfo, wire: bytes) -> tuple[list[str], str, list[str]]:
        """The fields of the opening line, its comment, and the lines that follow."""
        shown = self.show(message, wire)
        values = shown.parts.values
        head: list[str] = []
        body: list[str] = []
        head_comment = ""
        for field, in_head in _present_fields(message, *values):
            number = field.number
            if field.message:
                for value in values[number]:
                    body += self.block(field, value)
                continue
            lines, comment = self.scalars(field, values[number]), ""
            if field.wire_type == VARINT and holds_type(message, field, shown.parts):
                name = datatypes.NAMES.get(values[number][-1])
                comment = f"  # {name}" if name else ""
            if in_head and len(lines) == 1:
                head += lines
                head_comment += comment
                continue
            if number in shown.above:
                body.append(shown.above[number])
            body += lines
            body[-1] += f"  {shown.behind[number]}" if number in shown.behind else comment
        return head, head_comment, body + shown.below

    def _show_data(self, shown: Shown) -> None:
        parts, destination = shown.parts, self.destination
        weight = destination.settle(parts, self.weights)
        held = weight if weight is not None or not destination.store else _held_data(parts)
        if held is not None and destination.store and self._refer_to_store(shown, held):
            return
        if weight is not None:
            self.put_inline(parts, weight)
            if weight.field == RAW_DATA and len(weight) <= max(THRESHOLD, destination.threshold):
                parts.values[RAW_DATA] = [b"".join(weight.payload_chunks())]
        data_type = parts.last(DATA_TYPE, 0)
        if data_type not in datatypes.FORMATS or EXTERNAL_DATA in parts.values:
            return
        count = datatypes.element_count(list(map(signed, parts.values.get(DIMS, []))))
        typed = datatypes.FORMATS[data_type].field
        raw = parts.last(RAW_DATA)
        if isinstance(raw, bytes) and raw and _only_data_field(parts) == RAW_DATA:
            if len(raw) != datatypes.raw_size(data_type, count):
                return
            entries = datatypes.entries_from_raw(data_type, raw, count)
            if datatypes.raw_from_entries(data_type, entries) != raw:
                return
            parts.values[typed] = [value & MASK64 for value in entries]
            del parts.values[RAW_DATA]
            shown.behind[typed] = "#@ raw"
        needs_comment = datatypes.has_coded_entries(data_type) and 0 < count <= 4 * THRESHOLD
        if needs_comment and (coded := raw_from_typed(parts)):
            numbers = datatypes.numbers_from_raw(data_type, coded, count)
            shown.above[typed] = VALUES_COMMENT + ", ".join(f"{n:.5g}" for n in numbers)

    def _refer_to_store(self, shown: Shown, weight: Embedded) -> bool:
        try:
            if not weight.stored and weight.raw_size <= self.destination.threshold:
                return False
            location = self.destination.keep(weight)
        except ValueError:
            return False
        values = shown.parts.values
        values.pop(weight.field, None)
        values[EXTERNAL_DATA], values[DATA_LOCATION] = [entry("location", location)], [1]
        field = f" {TENSOR.by_number[weight.field].name}" if weight.field != RAW_DATA else ""
        shown.behind[DATA_LOCATION] = "#@ embed" + field + (" explicit" if weight.explicit else "")
        return True


def _only_data_field(tensor: Parts) -> int | None:
    present = [number for number in ALL_DATA if number in tensor.values]
    return present[0] if len(present) == 1 else None


def _held_data(tensor: Parts) -> Embedded | None:
    """The data of a tensor without a handle, if the store could hold it."""
    field, data_type = _only_data_field(tensor), tensor.last(DATA_TYPE, 0)
    if field is None or EXTERNAL_DATA in tensor.values or tensor.last(DATA_LOCATION):
        return None
    name = TENSOR.by_number[field].name
    if not can_hold(field, data_type) or any(name in text for text in tensor.directives):
        return None
    values = tensor.values[field]
    payload = values[0] if field == RAW_DATA else pack_run(TENSOR.by_number[field], values)
    explicit = DATA_LOCATION in tensor.values
    return Embedded(Memory(payload), (0, len(payload)), field, data_type, explicit)
