"""What is wrong with a field that does not suit the schema, and what was most likely meant."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from onnxtext.codec import datatypes
from onnxtext.codec.schema import ATTRIBUTE, MESSAGES, MODEL, NODE, FieldInfo, Kind, MessageInfo
from onnxtext.diagnostics import Code, Diagnostic, Related, Source, Span, nearest, quoted
from onnxtext.syntax import literals
from onnxtext.syntax.tree import Field

BAD_VALUE = Code("bad-value", "A value does not suit its field.")
UNKNOWN_FIELD = Code("unknown-field", "The message has no field of this name.")
RESERVED_FIELD = Code("reserved-field", "A reserved field name, which protoc drops silently.")
REPEATED_FIELD = Code("repeated-field", "A field that takes one value is given several.")

_OTHER_WORDS = {
    "op": ("op_type",),
    "operator": ("op_type",),
    "type": ("op_type", "data_type", "elem_type"),
    "dtype": ("data_type", "elem_type"),
    "data_type": ("elem_type",),
    "elem_type": ("data_type",),
    "shape": ("dims",),
    "size": ("dim_value",),
    "attr": ("attribute",),
    "attrs": ("attribute",),
    "opset": ("opset_import",),
    "int": ("i",),
    "float": ("f",),
    "string": ("s",),
    "tensor": ("t",),
    "graph": ("g",),
}
_OTHER_TYPE_NAMES = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE", "HALF": "FLOAT16", "LONG": "INT64"}


def unknown_field(message: MessageInfo, item: Field, block: Field, source: Source) -> Diagnostic:
    span, name = item.name_span(source), item.name
    if name in message.reserved_names():
        text = f"{name} is reserved in {message.name}; protoc would drop it silently"
        hint = "move it to the top level" if name in MODEL.by_name else "remove it"
        return RESERVED_FIELD(text, span, hint=hint)
    text = f"{message.name} has no field {quoted(name)}"
    is_block = item.fields is not None
    free = [
        field.name
        for field in message.by_name.values()
        if bool(field.message) == is_block and (field.repeated or not block.first(field.name))
    ]
    match = next((word for word in _OTHER_WORDS.get(name, ()) if word in free), None)
    hint = "" if match else _where_it_belongs(name, message)
    if not hint and (match := match or intended_field(name, free)):
        return UNKNOWN_FIELD(text, span, hint=f"did you mean {match}?", fix=match)
    if not hint and message is NODE and not is_block:
        hint = f'an attribute is a block: attribute {{ name: "{name}" {_attribute_value(item)} }}'
    return UNKNOWN_FIELD(text, span, hint=hint or f"it has {', '.join(message.by_name)}")


def intended_field(name: str, candidates: Collection[str]) -> str | None:
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return nearest(snake_case, candidates)


def _where_it_belongs(name: str, message: MessageInfo) -> str:
    """For a field that is spelt rightly, but is a level or two too far out or in."""
    pending = deque([(message, list[str]())])
    while pending:
        inner, path = pending.popleft()
        if name in inner.by_name:
            return f"it belongs in {' { '.join(path)} {{ ...{' }' * len(path)}"
        for field in inner.by_name.values():
            # Through a node's attributes, nearly every field can be reached.
            if field.message and len(path) < 3 and inner is not NODE:
                pending.append((field.message, [*path, field.name]))
    for outer in MESSAGES.values():
        if name in outer.by_name and any(f.message is message for f in outer.by_name.values()):
            return f"it is a field of {outer.name}: move it out of this block"
    return ""


def _attribute_value(item: Field) -> str:
    token = item.text if 0 < len(item.text) < 40 else "0"
    single, plural, kind = ("s", "strings", "STRING")
    if not literals.is_string(token):
        is_integer = token.lstrip("-").isdigit()
        single, plural, kind = ("i", "ints", "INT") if is_integer else ("f", "floats", "FLOAT")
    return f"{plural}: [...] type: {kind}S" if item.brackets else f"{single}: {token} type: {kind}"


def repeated_field(
    message: MessageInfo, item: Field, earlier: Field | None, source: Source
) -> Diagnostic:
    span = item.name_span(source)
    if earlier is None:
        plural = {"i": "ints", "f": "floats", "s": "strings"}.get(item.name)
        fix = plural if message is ATTRIBUTE else None
        hint = f"write {fix}, with type: {fix.upper()}" if fix else "give it one, without brackets"
        return REPEATED_FIELD(f"{item.name} takes one value, not a list", span, hint=hint, fix=fix)
    problem = (
        "is given twice" if earlier.name == item.name else f"can't stand beside {earlier.name}"
    )
    related = [Related("first given here", earlier.name_span(source))]
    hint = "remove one of the two"
    return REPEATED_FIELD(f"{item.name} {problem}", span, related=related, hint=hint)


def bad_value(
    field: FieldInfo, item: Field, wanted: str, source: Source, *, holds_type: bool, as_protoc: bool
) -> Diagnostic:
    token, span = item.text, item.span(source)
    if item.fields is not None:
        hint = f"write {field.name}: " + ("[...]" if field.repeated else "and the value")
        return BAD_VALUE(f"{field.name} takes {wanted}, not a block", span, hint=hint)
    if field.kind in (Kind.STRING, Kind.BYTES) and literals.is_string(token):
        return _bad_escape(span)
    message = f"{field.name} takes {wanted}, not {token[:40]}{'...' * (len(token) > 40)}"
    if field.message:
        return BAD_VALUE(message, span, hint=f"write {field.name} {{ ... }}")
    if token.startswith("$"):
        return BAD_VALUE(message, span, hint="parameters exist only in patch files")
    fix = _other_field(field, token)
    if fix and not item.brackets:
        span = Span(source, item.start, item.end)
    elif holds_type and (name := _intended_type(token)):
        fix = str(datatypes.NUMBERS[name]) if as_protoc else name
    else:
        fix = _respelt(field, token)
    hint = f"write {fix}" if fix and len(fix) < 100 else ""
    if fix and fix.startswith("f:"):
        hint += ", with type: FLOAT"
    return BAD_VALUE(message, span, hint=hint, fix=fix)


def _bad_escape(string: Span) -> Diagnostic:
    source, start, end = string
    start += literals.find_bad_escape(source.text[start:end])
    escape = source.text[start : start + 2]
    hint = "for a backslash itself, write two"
    span = Span(source, start, start + 2)
    return BAD_VALUE(f"a string can't hold the escape {escape}", span, hint=hint, fix=f"\\{escape}")


def _other_field(field: FieldInfo, token: str) -> str | None:
    """The whole field, where the value belongs in a neighbour of the one that is written."""
    bare = token.strip("\"'")
    if field.name == "dim_param" and bare.lstrip("-").isdigit():
        return f"dim_value: {bare}"
    if field.name == "dim_value" and (bare[:1].isalpha() or bare.startswith("_")):
        return f'dim_param: "{bare}"'
    if field is ATTRIBUTE.by_name["i"] and re.fullmatch(r"-?\d*\.\d*[1-9]\d*", token):
        return f"f: {token}"
    return None


def _intended_type(token: str) -> str | None:
    name = token.strip("\"'").upper()
    return _OTHER_TYPE_NAMES.get(name) or nearest(name, datatypes.NUMBERS)


def _respelt(field: FieldInfo, token: str) -> str | None:
    if field.kind in (Kind.STRING, Kind.BYTES):
        return f'"{token}"'
    bare = token.strip("\"'")
    if field.enum_names:
        return nearest(bare, field.enum_names.values())
    if bare.lower() in ("true", "false"):
        return str(int(bare.lower() == "true"))
    with suppress(ValueError, OverflowError):
        if field.kind in (Kind.FLOAT, Kind.DOUBLE):
            return repr(float(bare))
        number = int(bare) if bare.lstrip("-").replace("_", "").isdigit() else float(bare)
        if number == int(number) and abs(number) < 2**31 and str(int(number)) != token:
            return str(int(number))
    return None
