"""Which language a text is in, and which fields each of its blocks may hold."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import PurePath
from typing import NamedTuple, cast

from onnxtext.codec import datatypes
from onnxtext.codec.revision import parse_model
from onnxtext.codec.schema import (
    MODEL,
    NODE,
    TENSOR,
    FieldInfo,
    MessageInfo,
)
from onnxtext.codec.text.reader import wants_type
from onnxtext.diagnostics import Source
from onnxtext.patch.language.definition import Block, Option, block_of, many, optional, step_names
from onnxtext.patch.language.kinds import INTEGER
from onnxtext.patch.language.program import Include, Param
from onnxtext.patch.language.reference import all_steps, description
from onnxtext.patch.language.shorthand import ATTRS, INPUTS, TENSOR_SHORTHAND
from onnxtext.patch.language.tensor_data import TensorData
from onnxtext.patch.language.value_patterns import ValuePattern
from onnxtext.syntax.literals import parse_string
from onnxtext.syntax.parser import parse
from onnxtext.syntax.tree import Field, Tree

_PATCH_SUFFIX = ".onnxpatch"
_TYPE_NAMES = {str(number): name for number, name in datatypes.NAMES.items()}
_DECLARED_MESSAGE = re.compile(r"#\s*proto-message:\s*(\S+)")


class Patch(Block):
    """A patch as a whole. Its other fields are the steps."""

    version = optional(INTEGER, "The version of the patch language.")
    param = many(block_of(Param), description(Param))
    include = many(block_of(Include), description(Include))


class _NodeShorthand(Block):
    inputs = optional(INPUTS, "Inputs by the operator's own names.")
    attrs = optional(ATTRS, "Attributes, typed from the operator's schema.")


Definition = MessageInfo | type[Block]


class Member(NamedTuple):
    """A field of a message or of a patch's block."""

    holds: str
    is_list: bool
    is_block: bool
    contents: Definition | None
    choices: Sequence[str] = ()
    doc: str = ""


def is_patch_name(name: str) -> bool:
    return PurePath(name).suffix.lower() == _PATCH_SUFFIX


def parse_text(source: Source) -> Tree:
    return parse(source) if is_patch_name(source.name) else parse_model(source)


def language_of(tree: Tree) -> Definition | None:
    """`MODEL`, `Patch`, or None for the text of some other protobuf message."""
    root = tree.root
    if is_patch_name(tree.source.name):
        return Patch
    for comment in root.comments or ():
        if declared := _DECLARED_MESSAGE.match(comment.text):
            return MODEL if declared[1] in ("onnx.ModelProto", "ModelProto") else None
    graph = root.first("graph")
    has_operators = graph and any(node.first("op_type") for node in graph.all("node"))
    if has_operators or root.first("ir_version") or root.first("opset_import"):
        return MODEL
    names = {field.name for field in root.fields or ()} - Patch.options.keys()
    is_nameless = not PurePath(tree.source.name).suffix
    return Patch if is_nameless and names and names <= set(step_names()) else None


def members(definition: Definition | None, in_patch: bool) -> dict[str, Member]:
    # mypy does not know that a class is hashable.
    return _members(cast(Hashable, definition), in_patch)


@cache
def _members(definition: Definition | None, in_patch: bool) -> dict[str, Member]:
    if definition is None:
        return {}
    if isinstance(definition, MessageInfo):
        found = {name: _of_field(field) for name, field in definition.by_name.items()}
        if in_patch and definition is NODE:
            found |= members(_NodeShorthand, in_patch)
        if in_patch and definition is TENSOR:
            found |= {name: _of_option(TensorData.options[name]) for name in TENSOR_SHORTHAND}
        return found
    found = {name: _of_option(option) for name, option in definition.options.items()}
    for name, step in all_steps().items() if definition is Patch else ():
        doc = f"{description(step)}\n\n```onnxpatch\n{step.example}\n```"
        found[name] = Member("step", True, True, step, doc=doc)
    return found


def contents_of(definition: Definition | None, name: str, in_patch: bool) -> Definition | None:
    member = members(definition, in_patch).get(name)
    return member.contents if member else None


def definitions_along(language: Definition, path: Sequence[Field]) -> list[Definition | None]:
    """What defines the contents of each field on a path that starts at the root."""
    found: list[Definition | None] = [language]
    for field in path[1:]:
        found.append(contents_of(found[-1], field.name, language is Patch))
    return found


def named_type(block: Field, item: Field) -> str:
    """The name of the data type that a field holds, if it holds one."""
    if not wants_type(block, item.name):
        return ""
    return item.text if item.text in datatypes.NUMBERS else _TYPE_NAMES.get(item.text, "")


def string_of(item: Field | None) -> str:
    """The string that a field holds; empty if it holds none."""
    try:
        return parse_string(item.text).decode(errors="surrogateescape") if item else ""
    except ValueError:
        return ""


def string_in(block: Field, name: str) -> str:
    return string_of(block.first(name))


def _of_field(field: FieldInfo) -> Member:
    holds = field.message.name if field.message else field.kind.name.lower()
    choices = list(field.enum_names.values())
    return Member(holds, field.repeated, field.message is not None, field.message, choices)


def _of_option(option: Option) -> Member:
    kind = option.kind
    is_block = kind.contents not in (None, ValuePattern) or kind in (INPUTS, ATTRS)
    return Member(kind.name, option.is_list, is_block, kind.contents, kind.choices, option.doc)
