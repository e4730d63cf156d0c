"""What could stand at a position: fields, steps, operators, attributes, types and values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from onnxtext.analysis.claims import Claims
from onnxtext.codec import datatypes
from onnxtext.codec.text.reader import wants_type
from onnxtext.diagnostics import printable
from onnxtext.editor.grammar import Patch, definitions_along, members, string_in
from onnxtext.editor.lsp.cursor import Cursor, cursor_at
from onnxtext.editor.lsp.hover import describe_attribute, describe_formal
from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.editor.lsp.operators import (
    available_schemas,
    domain_of,
    schema_around,
    signature,
    type_of,
)
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.schemas import RUNTIME_DOMAINS, histories
from onnxtext.review.spelling import spell_type
from onnxtext.syntax.literals import spell_string
from onnxtext.transforms.symbols import symbolic_dims

_MOST_CANDIDATES = 300

Kind = Literal["field", "block", "operator", "attribute", "constant", "value"]


class Candidate(NamedTuple):
    label: str
    text: str
    """What replaces the token. That of a block ends with its opening brace."""
    kind: Kind
    detail: str = ""
    doc: str = ""


class Completions(NamedTuple):
    cursor: Cursor
    candidates: list[Candidate]
    """The likeliest first."""
    is_complete: bool


def complete(analysis: Analysis, offset: int) -> Completions | None:
    cursor = cursor_at(analysis, offset) if analysis.language else None
    if cursor is None:
        return None
    completer = _Completer(analysis, cursor)
    found = list(
        islice(completer.values() if cursor.field else completer.fields(), _MOST_CANDIDATES)
    )
    return Completions(cursor, found, not completer.is_narrowed and len(found) < _MOST_CANDIDATES)


class _Completer:
    def __init__(self, analysis: Analysis, cursor: Cursor) -> None:
        assert analysis.language
        self.analysis = analysis
        self.cursor = cursor
        self.block = cursor.path[-1]
        self.in_patch = analysis.language is Patch
        self.members = members(definitions_along(analysis.language, cursor.path)[-1], self.in_patch)
        self.scope, self.inner = analysis.scope_of(cursor.path)
        self.schema = schema_around(analysis, cursor.path)
        self.is_narrowed = False
        """Whether candidates were left out for not holding what is typed."""

    def fields(self) -> Iterator[Candidate]:
        if self.cursor.typed[:1] in ('"', "'"):
            return
        given = {f.name for f in self.block.fields or () if f.name_start != self.cursor.start}
        is_renaming = any(f.name_start == self.cursor.start for f in self.block.fields or ())
        for candidate, is_list in self._all_fields():
            if is_list or candidate.label not in given:
                bare = candidate._replace(text=candidate.label, kind="field")
                yield bare if is_renaming and self._has_punctuation() else candidate

    def values(self) -> Iterator[Candidate]:
        name, block = self.cursor.field, self.block
        member = self.members.get(name)
        if self.in_patch and self.cursor.typed.startswith("$"):
            names = (string_in(param, "name") for param in self.cursor.path[0].all("param"))
            yield from (Candidate(f"${n}", f"${n}", "value") for n in names if n.isidentifier())
        elif member and member.choices:
            yield from (Candidate(choice, choice, "constant") for choice in member.choices)
        elif wants_type(block, name):
            yield from self._types()
        elif name == "op_type":
            yield from self._operators()
        elif name == "domain":
            imported = (entry.domain for entry in self.scope.opset_imports) if self.scope else ()
            yield from _strings([*imported, *histories(), *RUNTIME_DOMAINS], "constant")
        elif (block.name, name) == ("attribute", "name") and self.schema:
            others = (item for item in self.cursor.path[-2].all("attribute") if item is not block)
            given = {string_in(item, "name") for item in others}
            for key, attribute in self.schema.attributes.items():
                if key not in given:
                    doc = describe_attribute(attribute)
                    yield Candidate(key, f'"{key}"', "attribute", type_of(attribute), doc)
        elif name == "dim_param" and (model := self.analysis.model):
            yield from _strings((dim.dim_param for dim in symbolic_dims(model)), "constant")
        elif self.in_patch:
            yield from self._placeholders()
        elif self.scope:
            yield from self._values_in(self.scope)

    def _all_fields(self) -> Iterator[tuple[Candidate, bool]]:
        """Each field that the block may hold, and whether it may stand more than once."""
        for name, member in self.members.items():
            text = f"{name} {{" if member.is_block else f"{name}: "
            kind: Kind = "block" if member.is_block else "field"
            yield Candidate(name, text, kind, member.holds, member.doc), member.is_list
        if self.in_patch and self.schema and self.block.name == "attrs":
            for name, attribute in self.schema.attributes.items():
                doc = describe_attribute(attribute)
                yield Candidate(name, f"{name}: ", "attribute", type_of(attribute), doc), False
        elif self.in_patch and self.schema and self.block.name == "inputs":
            for formal in self.schema.inputs:
                name, doc = formal.name, describe_formal(formal)
                yield Candidate(name, f"{name}: ", "field", formal.type_str, doc), False

    def _has_punctuation(self) -> bool:
        """Whether the name being typed already has its colon or brace."""
        end = self.cursor.end
        return self.analysis.tree.source.text[end : end + 2].lstrip(" ").startswith((":", "{"))

    def _types(self) -> Iterator[Candidate]:
        for name, number in datatypes.NUMBERS.items():
            if number:
                # protoc reads only the number, and patches are not for protoc.
                yield Candidate(
                    name, name if self.in_patch else str(number), "constant", str(number)
                )

    def _operators(self) -> Iterator[Candidate]:
        domain = domain_of(self.block)
        functions = self.scope.model.functions if self.scope else ()
        yield from _strings((name for own, name, _ in functions if own == domain), "operator")
        for schema in sorted(available_schemas(self.scope, domain), key=lambda found: found.name):
            yield Candidate(schema.name, f'"{schema.name}"', "operator", signature(schema))

    def _placeholders(self) -> Iterator[Candidate]:
        """The names that the blocks of this step write, and the placeholders that it uses."""
        is_slot = self.block.name == "node" and self.cursor.field in ("input", "output")
        if not is_slot and self.block.name != "inputs":
            return
        step = self.cursor.path[1]
        names = ['"@in"', '"@out"'] if step.name == "insert" else []
        for block in step.walk():
            for item in block.fields or ():
                is_written = item.name == {"node": "output", "initializer": "name"}.get(block.name)
                is_named = is_written or item.text.startswith('"@')
                if is_named and item.text.startswith('"') and item.value_start != self.cursor.start:
                    names.append(item.text)
        yield from (Candidate(text[1:-1], text, "value") for text in dict.fromkeys(names))

    def _values_in(self, scope: Scope) -> Iterator[Candidate]:
        place = (*(field.name for field in self.inner), self.cursor.field)
        if place == ("node", "input"):
            values = _visible(scope, self.analysis.node_of(self.cursor.path))
        elif place in (("output", "name"), ("value_info", "name"), ("output",)):
            values = (Value(scope, name) for name in reversed(scope.names()))
        else:
            return
        typed = self.cursor.typed.lstrip("\"'").lower()
        self.is_narrowed = bool(typed)
        for value in values:
            if isinstance(value.name, str) and typed in value.name.lower():
                detail = spell_type(Claims.of(scope.model).type_of(value))
                yield Candidate(printable(value.name), spell_string(value.name), "value", detail)


def _visible(innermost: Scope, reader: Node | None) -> Iterator[Value]:
    """The values that a node may read, the most recently written first."""
    seen = {""}
    for scope in innermost.ancestry:
        earlier = scope.nodes[: scope.position(reader)] if reader else scope.nodes
        written = [name for node in reversed(earlier) for name in node.outputs]
        for name in (*written, *scope.input_names, *scope.initializers):
            if name not in seen:
                seen.add(name)
                yield Value(scope, name)
        reader = scope.owner


def _strings(names: Iterable[str], kind: Kind) -> Iterator[Candidate]:
    for name in dict.fromkeys(names):
        if name and isinstance(name, str):
            yield Candidate(printable(name), spell_string(name), kind)
