"""Laying out a parsed text as `decode` would, with every comment kept."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from itertools import groupby, takewhile
from pathlib import Path

from onnxtext.codec import datatypes
from onnxtext.codec.schema import MODEL, TENSOR, MessageInfo
from onnxtext.codec.text.readable_style import (
    HEADER,
    VALUES_COMMENT,
    ReadablePrinter,
    block_lines,
    field_order,
    list_lines,
)
from onnxtext.codec.text.reader import Encoder
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import THRESHOLD
from onnxtext.diagnostics import raise_errors
from onnxtext.editor.grammar import Definition, Patch, contents_of, named_type
from onnxtext.editor.remarks import BLANK, Entry, Remarks, follows_blank_line, is_directive
from onnxtext.syntax import literals
from onnxtext.syntax.splices import Editor
from onnxtext.syntax.tree import Field, Tree

_WIDEST_ONE_LINE_BLOCK = 120
_LONGEST_RESPELLED_DATA = 32 * THRESHOLD
"""In characters. Longer data is a weight, and is copied as it stands."""


def format_tree(tree: Tree, language: Definition) -> str:
    """The text in the readable layout, with its own line ends. Raises on syntax errors."""
    raise_errors(tree.errors)
    formatter = _PatchFormatter(tree) if language is Patch else _ModelFormatter(tree)
    newline = Editor(tree.source.text, is_directive).newline
    return newline.join([*formatter.lines(), ""])


class _ModelFormatter:
    def __init__(self, tree: Tree) -> None:
        self.source, self.root, _ = tree

    def lines(self) -> list[str]:
        header = self._header()
        _, _, body = self._lay_out(self.root, MODEL, header=sum(map(bool, header)))
        comments = self.root.comments or ()
        if not any("proto-message:" in comment.text for comment in comments):
            header = [*(line for line in HEADER if line not in header), *header]
        return _tidied([*header, *body])

    def _header(self) -> list[str]:
        """The comments at the top that are about the file, and not about its first field."""
        text, fields = self.source.text, self.root.fields
        end = fields[0].name_start if fields else len(text)
        leading = [comment for comment in self.root.comments or () if comment.start < end]
        starts = [*(comment.start for comment in leading), end]
        lines: list[str] = []
        size = 0
        for comment, following in zip(leading, starts[1:], strict=True):
            gap = follows_blank_line(text, following)
            lines += [comment.text, *[BLANK] * gap]
            if gap or comment.text.startswith(("#@", "# proto-")):
                size = len(lines)
        return lines[:size]

    def _lay_out(
        self, block: Field, message: MessageInfo | None, header: int = 0
    ) -> tuple[list[str], str, list[str]]:
        """The fields of the opening line, its comment, and the lines that follow."""
        heads = _head_names(message)
        remarks = Remarks(
            self.source.text,
            block,
            lambda field: field.name in heads and field.fields is None,
            pins_directives=True,
            header=header,
        )
        if header and remarks.entries and remarks.entries[0].above[:1] == [BLANK]:
            # The header has this blank line, wherever the first field may go.
            del remarks.entries[0].above[0]
        if message is TENSOR:
            self._show_data(block, remarks)
        groups: dict[str, list[Entry]] = {}
        for entry in remarks.entries:
            groups.setdefault(entry.name, []).append(entry)
        ranks = _ranks(message)
        head: list[str] = []
        body: list[str] = []
        comment = remarks.opening
        for name in sorted(groups, key=lambda name: ranks.get(name, len(ranks))):
            field = message.by_name.get(name) if message else None
            is_list = field is not None and field.repeated and not field.message
            entries = _joined(groups[name]) if is_list else groups[name]
            for entry in entries:
                if entry.items[0].fields is not None:
                    body += [*entry.above, *self._block(entry, field.message if field else None)]
                    continue
                tokens = [_respelled(item) for item in entry.items if item.text]
                type_name = named_type(block, entry.items[0]) if field and len(tokens) == 1 else ""
                if type_name:
                    tokens = [str(datatypes.NUMBERS[type_name])]
                lines = _scalars(name, tokens, not is_list and bool(entry.items[0].brackets))
                label = type_name and f"# {type_name}"
                if name in heads and len(entries) == len(lines) == 1 and not entry.has_comments:
                    head += lines
                    comment = comment or label
                else:
                    body += [*entry.above, *_ended(lines, entry.behind or label)]
        return head, comment, body + remarks.below

    def _block(self, entry: Entry, message: MessageInfo | None) -> list[str]:
        block = entry.items[0]
        head, comment, body = self._lay_out(block, message)
        is_written = any(comment == written.text for written in block.comments or ())
        if entry.behind and not body and not is_written:
            comment = ""
        return _framed(entry, message, head, comment, body)

    def _show_data(self, tensor: Field, remarks: Remarks) -> None:
        """Show small raw data as numbers, and the values behind bit patterns."""
        comments = [comment.text for comment in tensor.comments or ()]
        if tensor.end - tensor.start > _LONGEST_RESPELLED_DATA and tensor.first("raw_data"):
            return
        if tensor.first("external_data") or len(tensor.fields or ()) > 8 * THRESHOLD:
            return
        encoder = Encoder(self.source, Path(self.source.name))
        wire = encoder.encode(TENSOR, tensor)
        if encoder.diagnostics:
            return
        printer = ReadablePrinter(encoder.weights, Destination())
        shown = printer.show(TENSOR, wire)
        raw = next((entry for entry in remarks.entries if entry.name == "raw_data"), None)
        if raw and shown.behind and not any(map(is_directive, comments)):
            ((number, directive),) = shown.behind.items()
            field = TENSOR.by_number[number]
            tokens = (printer.token(field, value) for value in shown.parts.values[number])
            raw.name, raw.items = field.name, [Field(field.name, 0, 0, 0, t) for t in tokens]
            raw.above, raw.behind = [*raw.above, *filter(None, [raw.behind])], directive
            remarks.below += shown.below
        if not any(text.startswith(VALUES_COMMENT) for text in comments):
            for number, values in shown.above.items():
                name = TENSOR.by_number[number].name
                for entry in [entry for entry in remarks.entries if entry.name == name][:1]:
                    entry.above.append(values)


class _PatchFormatter:
    """Only the spacing changes: in a patch, order and brackets have a meaning."""

    def __init__(self, tree: Tree) -> None:
        self.text = tree.source.text
        self.root = tree.root

    def lines(self) -> list[str]:
        return _tidied(self._lay_out(self.root, Patch, 0)[2])

    def _lay_out(
        self, block: Field, definition: Definition | None, depth: int
    ) -> tuple[list[str], str, list[str]]:
        def is_head(field: Field) -> bool:
            if field.fields is not None or block is self.root:
                return False
            if isinstance(definition, MessageInfo):
                return field.name in _head_names(definition)
            return field.name_start < first_line_end

        found = self.text.find("\n", block.value_start, block.end)
        first_line_end = block.end if found < 0 else found
        leading = set(takewhile(is_head, block.fields or ()))
        remarks = Remarks(self.text, block, leading.__contains__, pins_directives=False)
        head: list[str] = []
        body: list[str] = []
        for entry in remarks.entries:
            first = entry.items[0]
            if first.fields is not None:
                contents = contents_of(definition, entry.name, True)
                body += [*entry.above, *self._block(entry, contents, depth)]
                continue
            tokens = [item.text for item in entry.items if item.text]
            lines = _scalars(entry.name, tokens, bool(first.brackets))
            if first in leading and not body and len(lines) == 1 and not entry.has_comments:
                head += lines
            else:
                body += [*entry.above, *_ended(lines, entry.behind)]
        return head, remarks.opening, body + remarks.below

    def _block(self, entry: Entry, definition: Definition | None, depth: int) -> list[str]:
        block = entry.items[0]
        if self.text.find("\n", block.value_start, block.end) < 0:
            line = _on_one_line([block])
            if 2 * depth + len(line) <= _WIDEST_ONE_LINE_BLOCK:
                return _ended([line], entry.behind)
        message = definition if isinstance(definition, MessageInfo) else None
        parts = self._lay_out(block, definition, depth + 1)
        return _framed(entry, message, *parts, in_list=bool(block.brackets))


def _on_one_line(fields: list[Field]) -> str:
    """Fields in their order, with the brackets that they have."""
    pieces = []
    for _, grouped in groupby(fields, key=lambda field: field.name_start):
        items = list(grouped)
        values = [
            item.text if item.fields is None else f"{{ {_on_one_line(item.fields)} }}"
            for item in items
        ]
        value = ", ".join("{ }" if value == "{  }" else value for value in values)
        name = items[0].name
        if items[0].brackets:
            pieces.append(f"{name}: [{value}]")
        else:
            pieces.append(f"{name}: {value}" if items[0].fields is None else f"{name} {value}")
    return " ".join(pieces)


def _framed(
    entry: Entry,
    message: MessageInfo | None,
    head: list[str],
    comment: str,
    body: list[str],
    *,
    in_list: bool = False,
) -> list[str]:
    """The lines of a block. No comment swallows a field, and no directive leaves its block."""
    block, body = entry.items[0], _tidied(body)
    is_shape = message is not None and message.name == "TensorShapeProto"
    if comment or (is_shape and any(inner.comments for inner in block.walk())):
        message = None
    stays_open = not body and bool(comment) and (entry.behind or in_list or is_directive(comment))
    lines = block_lines(
        entry.name,
        message,
        head,
        comment and f"  {comment}",
        body or ([BLANK] if stays_open else []),
    )
    if stays_open:
        lines.remove(BLANK)
    if in_list:
        lines[0] = lines[0].replace(" {", ": [{", 1)
        lines[-1] += "]"
    return _ended(lines, entry.behind)


def _scalars(name: str, tokens: list[str], in_brackets: bool) -> list[str]:
    is_single = len(tokens) == 1 and not in_brackets
    return [f"{name}: {tokens[0]}"] if is_single else list_lines(name, tokens)


def _ended(lines: list[str], comment: str) -> list[str]:
    return [*lines[:-1], f"{lines[-1]}  {comment}"] if comment else lines


def _tidied(lines: list[str]) -> list[str]:
    """Without blank lines at the ends, or two in a row."""
    if BLANK not in lines:
        return lines
    kept = [
        line for line, previous in zip(lines, [BLANK, *lines], strict=False) if line or previous
    ]
    return kept[:-1] if kept and not kept[-1] else kept


def _joined(entries: list[Entry]) -> list[Entry]:
    """The values of a repeated field, in as few lists as their comments allow."""
    joined = entries[:1]
    for entry in entries[1:]:
        last = joined[-1]
        are_scalars = last.items[0].fields is None and entry.items[0].fields is None
        if are_scalars and not last.behind and not any(entry.above):
            last.items += entry.items
            last.behind = entry.behind
        else:
            joined.append(entry)
    return joined


def _respelled(item: Field) -> str:
    if literals.is_string(item.text) and len(item.text) <= _LONGEST_RESPELLED_DATA:
        with suppress(ValueError):
            value = literals.parse_string(item.text)
            is_data = item.name == "raw_data"
            return f'"{literals.escape(value)}"' if is_data else literals.spell_string(value)
    return item.text


@cache
def _head_names(message: MessageInfo | None) -> frozenset[str]:
    order = field_order(message) if message else {}
    return frozenset(field.name for field, in_head in order.items() if in_head)


@cache
def _ranks(message: MessageInfo | None) -> dict[str, int]:
    return {field.name: rank for rank, field in enumerate(field_order(message) if message else ())}
