"""Encoding a parsed text: what protoc does, and the `#@` comments that restore the exact bytes."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from onnxtext.codec import datatypes, layout
from onnxtext.codec.binary_reader import Scanner
from onnxtext.codec.directives import BAD_DIRECTIVE, NEWER_FORMAT, Directives
from onnxtext.codec.schema import (
    ATTRIBUTE,
    MODEL,
    TENSOR,
    TYPE_ATTRIBUTES,
    TYPE_FIELDS,
    FieldInfo,
    Kind,
    MessageInfo,
    varint,
)
from onnxtext.codec.skeleton import Skeleton
from onnxtext.codec.storage import Memory
from onnxtext.codec.weights import THRESHOLD, Weight
from onnxtext.codec.wire import MASK64, delimited
from onnxtext.diagnostics import (
    Code,
    Diagnostic,
    Error,
    Related,
    Source,
    Span,
    nearest,
    quoted,
    raise_errors,
)
from onnxtext.protos import ModelProto, TensorProto
from onnxtext.syntax import literals
from onnxtext.syntax.parser import MAX_ERRORS
from onnxtext.syntax.tree import Field, Tree

UNKNOWN_FIELD = Code("unknown-field", "The message has no field of this name.")
RESERVED_FIELD = Code("reserved-field", "A reserved field name, which protoc drops silently.")
REPEATED_FIELD = Code("repeated-field", "A field that takes one value is given several.")
BAD_VALUE = Code("bad-value", "A value does not suit its field.")

_RANGES = {
    Kind.INT32: range(-(2**31), 2**31),
    Kind.INT64: range(-(2**63), 2**63),
    Kind.UINT64: range(2**64),
}
_KNOWN = re.compile(r"known ([\w-]+)(?: (.+))?")

Substitute = Callable[[Field, bool], str]
"""Gives the token for a `$parameter`, told whether a string is wanted."""


class ModelText(NamedTuple):
    skeleton: Skeleton
    known: list[tuple[str, str]]
    """The code and subject of each problem that the text lists as inherited."""


def read_text(tree: Tree, owner: Path) -> ModelText:
    """`owner` is the file that locations are relative to."""
    encoder = Encoder(tree.source, owner)
    wire = encoder.encode(MODEL, tree.root)
    warnings = raise_errors([*tree.errors, *encoder.diagnostics])
    try:
        skeleton = Skeleton(ModelProto.FromString(wire), encoder.weights, encoder.proto3)
    except DecodeError as error:
        message = "the bytes of an `#@ unknown` comment are not protobuf"
        raise Error(BAD_DIRECTIVE(message, file=tree.source.name)) from error
    skeleton.warnings += warnings
    skeleton.adopt_data_files(owner, wire)
    return ModelText(skeleton, encoder.known)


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
        self.known: list[tuple[str, str]] = []
        self._records: dict[tuple[FieldInfo, str], bytes] = {}

    def encode(self, message: MessageInfo, block: Field) -> bytes:
        pieces = []
        given: dict[str, Field] = {}
        by_name, cached = message.by_name, self._records
        for item in block.fields or ():
            field = by_name.get(item.name)
            if field is None:
                self._report_unknown(message, item)
                continue
            if not field.repeated:
                key = field.oneof or item.name
                if key in given or item.brackets:
                    self._report_repeated(item, given.get(key))
                    given[key] = item
                    continue
                given[key] = item
            if item.fields is not None and field.message:
                pieces.append(delimited(field.tag, self.encode(field.message, item)))
            elif len(item.text) < 200 and (field, item.text) in cached:
                pieces.append(cached[field, item.text])
            elif not item.is_empty_list:
                pieces.append(self._encode_scalar(field, item, block))
        wire = b"".join(pieces)
        if block.comments and not self.as_protoc:
            wire = self._apply_comments(message, block, wire)
        if message is TENSOR and len(wire) > THRESHOLD:
            if "raw_data" not in given:
                wire = TensorProto.FromString(wire).SerializeToString()
            wire = Scanner(Memory(wire), self.weights).strip(TENSOR, 0, len(wire))
        return wire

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
            return b""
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

    def _report_unknown(self, message: MessageInfo, item: Field) -> None:
        if item.brackets and item.start != item.brackets.open + 1 and self.diagnostics:
            last = self.diagnostics[-1].span
            if last and last.start == item.name_start:
                return
        span = item.name_span(self.source)
        if item.name in message.reserved_names():
            if not self.as_protoc:
                text = f"{item.name} is reserved in {message.name}; protoc would drop it silently"
                hint = "move it to the top level" if item.name in MODEL.by_name else "remove it"
                self._report(RESERVED_FIELD(text, span, hint=hint))
            return
        match = nearest(item.name, message.by_name) if len(self.diagnostics) < MAX_ERRORS else None
        hint = f"did you mean {match}?" if match else f"it has {', '.join(message.by_name)}"
        text = f"{message.name} has no field {quoted(item.name)}"
        self._report(UNKNOWN_FIELD(text, span, hint=hint, fix=match))

    def _report_repeated(self, item: Field, earlier: Field | None) -> None:
        span = item.name_span(self.source)
        if earlier is None:
            self._report(REPEATED_FIELD(f"{item.name} takes one value, not a list", span))
        elif not item.brackets or item.brackets is not earlier.brackets:
            same = earlier.name == item.name
            problem = "is given twice" if same else f"can't stand beside {earlier.name}"
            related = [Related("first given here", earlier.name_span(self.source))]
            self._report(REPEATED_FIELD(f"{item.name} {problem}", span, related=related))

    def _report_value(self, field: FieldInfo, item: Field, block: Field, wanted: str) -> None:
        token = item.text
        found = "a block" if item.fields is not None else token[:40] + "..." * (len(token) > 40)
        span, hint, fix = item.span(self.source), "", None
        names = datatypes.NUMBERS if _holds_type(field, block) else field.enum_names.values()
        if field.name == "dim_param" and token.lstrip("-").isdigit():
            span, fix = Span(self.source, item.start, item.end), f"dim_value: {token}"
        elif field.name == "dim_value" and token[:1] not in "-0123456789":
            symbol = token.strip("\"'")
            span = Span(self.source, item.start, item.end)
            fix = f"dim_value: {symbol}" if symbol.isdigit() else f'dim_param: "{symbol}"'
        elif field.kind in (Kind.STRING, Kind.BYTES) and token and not literals.is_string(token):
            fix = f'"{token}"'
        elif names:
            fix = nearest(token.strip("\"'"), names)
            if fix in datatypes.NUMBERS and not field.enum_names and self.as_protoc:
                fix = str(datatypes.NUMBERS[fix])
        if fix:
            hint = f"write {fix}"
        message = f"{field.name} takes {wanted}, not {found}"
        self._report(BAD_VALUE(message, span, hint=hint, fix=fix))


def encode_value(field: FieldInfo, token: str) -> bytes:
    """One record. Raises ValueError, with what was wanted, for a token that does not suit."""
    kind = field.kind
    if kind is Kind.STRING or kind is Kind.BYTES:
        return delimited(field.tag, literals.parse_string(token))
    if kind is Kind.MESSAGE:
        raise ValueError("a block in braces")
    if kind is Kind.FLOAT or kind is Kind.DOUBLE:
        number = literals.parse_float(token)
        if math.isnan(number):
            number = math.copysign(math.nan, -1 if token.startswith("-") else 1)
        packed = literals.pack_float32(number) if kind is Kind.FLOAT else struct.pack("<d", number)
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


def _holds_type(field: FieldInfo, block: Field) -> bool:
    if field is ATTRIBUTE.by_name["i"]:
        name = block.first("name")
        return name is not None and name.text.strip("\"'") in TYPE_ATTRIBUTES
    return field.name in TYPE_FIELDS and field.kind is Kind.INT32
