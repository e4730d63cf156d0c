"""Encoding a parsed text: what protoc does, and the `#@` comments that restore the exact bytes."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from onnxtext.codec import datatypes
from onnxtext.codec.binary import layout
from onnxtext.codec.binary.reader import Scanner
from onnxtext.codec.schema import (
    DELIMITED,
    FIXED32,
    MODEL,
    RAW_DATA,
    TENSOR,
    TYPE_ATTRIBUTES,
    TYPE_FIELDS,
    VARINT,
    FieldInfo,
    Kind,
    MessageInfo,
    varint,
)
from onnxtext.codec.text.directives import BAD_DIRECTIVE, NEWER_FORMAT, Directives
from onnxtext.codec.text.inline_weights import HollowSource
from onnxtext.codec.weights.handles import HANDLE, THRESHOLD, Embedded, Weight
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import Memory
from onnxtext.codec.wire import MASK64, delimited
from onnxtext.diagnostics import Diagnostic, Source, Span
from onnxtext.protos import ModelProto, TensorProto
from onnxtext.syntax import literals
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.tree import Brackets, Field, Tree

_RANGES = {
    Kind.INT32: range(-(2**31), 2**31),
    Kind.INT64: range(-(2**63), 2**63),
    Kind.UINT64: range(2**64),
}
_REPETITIVE = ("attribute", "type")
_LONGEST_REMEMBERED = 400
_STAND_IN = bytes(THRESHOLD + 1)
_KNOWN = re.compile(r"known ([\w-]+)(?: (.+))?")

Substitute = Callable[[Field, bool], str]
"""Gives the token for a `$parameter`, told whether a string is wanted."""


class ModelText(NamedTuple):
    tree: Tree
    """The given tree, or another if its braces paired up only by chance."""
    skeleton: Skeleton
    known: list[tuple[str, str]]
    """The code and subject of each problem that the text lists as inherited."""
    rules: int
    errors: list[Diagnostic]
    """If there are any, the skeleton lacks the fields that they point at."""


def read_text(tree: Tree, owner: Path) -> ModelText:
    """`owner` is the file that locations are relative to."""
    text = _read_as_parsed(tree, owner)
    if len(tree.errors) + 1 < len(text.errors) and len(tree.errors) < MAX_ERRORS // 2:
        from onnxtext.syntax.recovery import recover

        # A brace too few and another too many put every field between them in a wrong block.
        mended = recover(tree.source, schema=MODEL)
        if mended.errors and mended.errors != tree.errors:
            return min(_read_as_parsed(mended, owner), text, key=lambda found: len(found.errors))
    return text


def _read_as_parsed(tree: Tree, owner: Path) -> ModelText:
    encoder = Encoder(tree.source, owner)
    try:
        wire = encoder.encode(MODEL, tree.root)
        proto = ModelProto.FromString(wire)
    except DecodeError:
        wire, proto = b"", ModelProto()
        message = "the bytes of an `#@ unknown` comment are not protobuf"
        encoder.diagnostics.append(
            replace(BAD_DIRECTIVE(message, file=tree.source.name), severity="error")
        )
    skeleton = Skeleton(proto, encoder.weights, encoder.proto3)
    skeleton.warnings += [found for found in encoder.diagnostics if found.severity != "error"]
    skeleton.adopt_data_files(owner, wire)
    errors = [found for found in encoder.diagnostics if found.severity == "error"]
    if tree.errors:
        from onnxtext.syntax.slips import merge_errors

        errors = merge_errors(tree.errors, errors)
    return ModelText(tree, skeleton, encoder.known, encoder.rules, errors)


class Encoder:
    """Turns blocks into wire data, in the text's order; protobuf then puts that in its own.

    With `as_protoc` it reads nothing that protoc does not, and drops what protoc drops.
    """

    def __init__(
        self,
        source: Source,
        owner: Path,
        *,
        as_protoc: bool = False,
        substitute: Substitute | None = None,
    ) -> None:
        self.source = source
        self.owner = owner
        self.as_protoc = as_protoc
        self.substitute = substitute
        self.diagnostics: list[Diagnostic] = []
        self.weights: dict[str, Weight] = {}
        self.proto3 = False
        self.rules = 1
        self.known: list[tuple[str, str]] = []
        self._literals = source.literals if isinstance(source, HollowSource) else {}
        self._faulty_list: Brackets | None = None
        self._records: dict[tuple[FieldInfo, str], bytes] = {}

    def encode(self, message: MessageInfo, block: Field) -> bytes:
        pieces = []
        given: dict[str, Field] = {}
        by_name, cached = message.by_name, self._records
        for item in block.fields or ():
            field = by_name.get(item.name)
            if field is None:
                self._report_unknown(message, item, block)
                continue
            if not field.repeated:
                key = field.oneof or item.name
                if key in given or item.brackets:
                    self._report_repeated(message, item, given.get(key))
                    given[key] = item
                    continue
                given[key] = item
            if item.fields is not None and field.message:
                pieces.append(self._encode_block(field, item))
            elif len(item.text) < 200 and (record := cached.get((field, item.text))):
                pieces.append(record)
            elif field.name == "raw_data" and item.text in self._literals:
                pieces.append(delimited(field.tag, _STAND_IN))
            elif not item.is_empty_list:
                pieces.append(self._encode_scalar(field, item, block))
            elif not field.message:
                self._require_colon(item)
        wire = b"".join(pieces)
        if block.comments and not self.as_protoc:
            wire = self._apply_comments(message, block, wire)
        if message is TENSOR and len(wire) > THRESHOLD and not layout.lays_out_data(wire):
            if "raw_data" not in given:
                wire = TensorProto.FromString(wire).SerializeToString()
            wire = Scanner(Memory(wire), self.weights).strip(TENSOR, 0, len(wire))
            if "raw_data" in given and given["raw_data"].text in self._literals:
                self._attach_literal(given["raw_data"].text, wire)
        return wire

    def _encode_block(self, field: FieldInfo, item: Field) -> bytes:
        """Most attributes and types of a model repeat an earlier one, letter for letter."""
        assert field.message
        is_short = field.name in _REPETITIVE and item.end - item.value_start < _LONGEST_REMEMBERED
        if not is_short or self.substitute:
            return delimited(field.tag, self.encode(field.message, item))
        key = field, self.source.text[item.value_start : item.end]
        if not (record := self._records.get(key)):
            record = delimited(field.tag, self.encode(field.message, item))
            # A fault must be reported in each place, and a handle is for one tensor.
            if not self.diagnostics and not HANDLE.search(record):
                self._records[key] = record
        return record

    def _attach_literal(self, token: str, tensor: bytes) -> None:
        """If the stand-in for a hollow text's literal became a weight, give that the real data."""
        handle = HANDLE.search(tensor)
        weight = self.weights[handle[0].decode()] if handle else None
        if handle and isinstance(weight, Embedded) and not weight.stored:
            data = Memory(self._literals.pop(token))
            attached = Embedded(data, (0, data.size), RAW_DATA, weight.data_type, weight.explicit)
            self.weights[handle[0].decode()] = attached

    def _encode_scalar(self, field: FieldInfo, item: Field, block: Field) -> bytes:
        token = item.text
        if token.startswith("$") and self.substitute:
            token = self.substitute(item, field.kind in (Kind.STRING, Kind.BYTES))
        reusable = token is item.text and len(token) < 200
        if token in datatypes.NUMBERS and not self.as_protoc and _holds_type(field, block):
            token, reusable = str(datatypes.NUMBERS[token]), False
        try:
            record = encode_value(field, token)
        except ValueError as wanted:
            self._report_value(field, item, block, str(wanted))
            # An empty entry keeps the later ones paired with their blocks.
            return delimited(field.tag, b"") if field.message else b""
        if reusable:
            self._records[field, token] = record
        return record

    def _apply_comments(self, message: MessageInfo, block: Field, wire: bytes) -> bytes:
        directives = None
        for comment in block.comments or ():
            if not comment.text.startswith("#@"):
                continue
            directive = comment.text[2:].strip()
            span = Span(self.source, comment.start, comment.end)
            try:
                if message is not MODEL or not self._read_header(directive, span):
                    directives = directives or Directives(message, wire)
                    directives.add(" ".join(directive.split()))
            except layout.KnownField as known:
                text = f"this comment holds the field {known.name}, and is read as that field"
                self._report(BAD_DIRECTIVE(text, span))
                assert directives
                directives.extra.append(known.data)
            except ValueError as reason:
                self._report(BAD_DIRECTIVE(f"this comment is ignored: {reason}", span))
        return directives.apply(self.owner, self.weights) if directives else wire

    def _read_header(self, directive: str, span: Span) -> bool:
        if directive == "proto3":
            self.proto3 = True
        elif match := re.fullmatch(r"rules ([0-9]{1,9})", directive):
            self.rules = int(match[1])
        elif match := _KNOWN.fullmatch(directive):
            subject = literals.parse_string(match[2]) if match[2] else b""
            self.known.append((match[1], subject.decode(errors="surrogateescape")))
        elif not directive.startswith("format "):
            return False
        elif directive.split()[1:] != ["1"]:
            message = "the text is in a newer format than this onnxtext reads"
            self._report(NEWER_FORMAT(message, span, hint="upgrade onnxtext"))
        return True

    def _report(self, diagnostic: Diagnostic) -> None:
        if len(self.diagnostics) < MAX_ERRORS or (
            diagnostic.severity == "error" and self.diagnostics[-1].severity != "error"
        ):
            self.diagnostics.append(diagnostic)

    def _report_unknown(self, message: MessageInfo, item: Field, block: Field) -> None:
        from onnxtext.codec.text.typos import unknown_field

        dropped = self.as_protoc and item.name in message.reserved_names()
        if not dropped and self._is_news(item):
            self._report(unknown_field(message, item, block, self.source))

    def _report_repeated(self, message: MessageInfo, item: Field, earlier: Field | None) -> None:
        from onnxtext.codec.text.typos import repeated_field

        if self._is_news(item):
            self._report(repeated_field(message, item, earlier, self.source))

    def _report_value(self, field: FieldInfo, item: Field, block: Field, wanted: str) -> None:
        from onnxtext.codec.text.typos import bad_value

        if self._is_news(item):
            context = {"holds_type": _holds_type(field, block), "as_protoc": self.as_protoc}
            self._report(bad_value(field, item, wanted, self.source, **context))

    def _require_colon(self, empty_list: Field) -> None:
        """Only the schema tells that an empty list is one of scalars, which needs a colon."""
        span = empty_list.name_span(self.source)
        if ":" not in re.sub("#.*", "", self.source.text[span.end : empty_list.value_start]):
            from onnxtext.syntax.slips import PUNCTUATION

            message, fix = f"a colon is missing after {empty_list.name}", f"{empty_list.name}:"
            self._report(PUNCTUATION(message, span, hint=f"write {fix}", fix=fix))

    def _is_news(self, item: Field) -> bool:
        """Whether an error in this field is worth wording. A list gets only one."""
        repeats = item.brackets is not None and item.brackets is self._faulty_list
        self._faulty_list = item.brackets
        is_full = len(self.diagnostics) >= MAX_ERRORS and self.diagnostics[-1].severity == "error"
        return not repeats and not is_full


def encode_value(field: FieldInfo, token: str) -> bytes:
    """One record. Raises ValueError, with what was wanted, for a token that does not suit."""
    if field.message:
        raise ValueError("a block in braces")
    kind, wire_type = field.kind, field.wire_type
    if wire_type == DELIMITED:
        return delimited(field.tag, literals.parse_string(token))
    if wire_type != VARINT:
        number = literals.parse_float(token)
        if math.isnan(number):
            number = math.copysign(math.nan, -1 if token.startswith("-") else 1)
        packed = (
            literals.pack_float32(number) if wire_type == FIXED32 else struct.pack("<d", number)
        )
        return field.tag + packed
    if kind is Kind.ENUM:
        for value, name in field.enum_names.items():
            if token == name:
                return field.tag + varint(value)
        try:
            if (value := literals.parse_integer(token)) in field.enum_names:
                return field.tag + varint(value)
        except ValueError:
            pass
        raise ValueError("one of " + ", ".join(field.enum_names.values()))
    value = literals.parse_integer(token)
    if value not in _RANGES[kind] or (kind is Kind.UINT64 and token.startswith("-")):
        raise ValueError(f"an integer that fits {kind.name.lower()}")
    return field.tag + varint(value & MASK64)


def wants_type(block: Field, name: str) -> bool:
    """Whether a scalar field of a block holds a data type."""
    attribute = block.first("name") if name == "i" else None
    return attribute.text.strip("\"'") in TYPE_ATTRIBUTES if attribute else name in TYPE_FIELDS


def _holds_type(field: FieldInfo, block: Field) -> bool:
    return field.kind is not Kind.MESSAGE and wants_type(block, field.name)
