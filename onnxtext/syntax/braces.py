"""Finding the braces that a text lacks or has too many of.

Readings of the text compete token by token. One pays for each brace that it adds or drops, and for
each token whose indentation or name does not suit the block that it is then in. The cheapest wins.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from onnxtext.diagnostics import Fix, Related, counted, quoted
from onnxtext.syntax.quick_parser import MAX_DEPTH, Schema
from onnxtext.syntax.slips import MISSING_BRACE, SURPLUS_BRACE, UNEXPECTED_END, Slips
from onnxtext.syntax.tokens import COMMENT, END, WORD, Token

_EDIT, _FURTHER_CLOSER, _WRONG_NAME, _WRONG_INDENT = 5, 3, 4, 2
_MARGIN = 12
"""A reading that costs this much more than the best one is given up."""
_MAX_READINGS = 6
_MAX_CLOSERS = 6
_LINE_BREAKS = "\r\n"

_NAME, _BARE_NAME, _OPEN, _CLOSE = range(4)
_ADD_CLOSER, _ADD_OPENER, _DROP = range(3)


class _Mark(NamedTuple):
    """A token that says something about nesting. A bare name has no colon or brace after it."""

    kind: int
    token: int
    name: str
    indent: int
    """Of its line."""
    leads: bool
    """Whether it is the first on its line."""


class _Block(NamedTuple):
    head: _Mark
    schema: Schema | None
    parent: _Block | None
    depth: int


class _Edit(NamedTuple):
    kind: int
    token: int
    """The token to drop, or to add a brace before."""
    block: _Block
    earlier: _Edit | None


class _Reading(NamedTuple):
    cost: int
    block: _Block
    closed: tuple[_Block, int] | None
    """The block that the last brace closed, and that brace."""
    edits: _Edit | None


def balance(tokens: list[Token], slips: Slips, schema: Schema | None) -> list[Token]:
    """The tokens without comments, and with braces that pair up. The last one is an END."""
    size = len(slips.source.text)
    comments = [token for token in tokens if token.kind == COMMENT]
    code = [*(token for token in tokens if token.kind != COMMENT), Token(END, size, size, "")]
    depths = [0, *accumulate((token.kind == "{") - (token.kind == "}") for token in code)]
    if schema is None and depths[-1] == min(depths) == 0:
        return code
    if 2 * MAX_DEPTH in depths:
        # No few braces could mend this, and searching the rest for them would take long.
        del code[depths.index(2 * MAX_DEPTH) : -1]
    if depths[-1] > 0:
        code = _without_doubled_openers(code, slips)
    edits = _cheapest_edits(list(_marks(code, slips.source.text)), schema, len(code) - 1)
    return _Mender(code, comments, slips).apply(edits)


def _without_doubled_openers(tokens: list[Token], slips: Slips) -> list[Token]:
    kept = tokens[:1]
    for previous, token in pairwise(tokens):
        if previous.kind == token.kind == "{" and token.start - previous.end < 2:
            slips.add_habit(
                SURPLUS_BRACE, "a doubled brace", token.start, token.end, "remove it", ""
            )
        else:
            kept.append(token)
    return kept


def _marks(tokens: list[Token], text: str) -> Iterator[_Mark]:
    indent, previous = 0, Token(END, 0, 0, "")
    for index, token in enumerate(tokens[:-1]):
        gap = text[previous.end : token.start]
        line_start = max(gap.rfind("\n"), gap.rfind("\r")) + 1
        leads = line_start > 0 or index == 0
        if leads:
            indent = len(gap[line_start:].expandtabs(4))
        if token.kind == "{":
            yield _Mark(_OPEN, index, "", indent, leads)
        elif token.kind == "}":
            yield _Mark(_CLOSE, index, "", indent, leads)
        elif token.kind == WORD:
            following = tokens[index + 1].kind
            if following in (":", "=", "{", "["):
                yield _Mark(_NAME, index, token.text, indent, leads)
            elif following in (WORD, "}") and previous.kind not in (":", "=", ",", "["):
                yield _Mark(_BARE_NAME, index, token.text, indent, leads)
        previous = token


def _cheapest_edits(marks: list[_Mark], schema: Schema | None, end: int) -> list[_Edit]:
    root = _Block(_Mark(_NAME, -1, "", -1, False), schema, None, 0)
    readings, previous = [_Reading(0, root, None, None)], root.head
    indented = _is_indented(marks)
    for mark in marks:
        readings = [
            successor
            for reading in readings
            for variant in _variants(reading, mark, previous, indented)
            for successor in _advance(variant, mark, previous)
        ]
        if len(readings) > 1:
            readings = _prune(readings)
        previous = mark
    _, block, _, edit = min(readings, key=lambda r: r.cost + r.block.depth * _EDIT)
    while block.parent:
        edit, block = _Edit(_ADD_CLOSER, end, block, edit), block.parent
    edits = []
    while edit:
        edits.append(edit)
        edit = edit.earlier
    return edits[::-1]


def _is_indented(marks: list[_Mark]) -> bool:
    """Whether the line after one that opens a block mostly stands further in."""
    votes = opened = indent = 0
    for mark in marks:
        if mark.leads:
            votes += (opened > 0) * (1 if mark.indent > indent else -1)
            opened, indent = 0, mark.indent
        opened += (mark.kind == _OPEN) - (mark.kind == _CLOSE)
    return votes >= 0


def _variants(reading: _Reading, mark: _Mark, previous: _Mark, indented: bool) -> list[_Reading]:
    """The reading itself, and where the mark does not suit it, those with other braces before."""
    if mark.kind == _OPEN:
        return [reading]
    cost, block, closed, edits = reading
    strain = _strain(reading, mark, previous, indented)
    if not strain:
        return [reading]
    variants = []
    if closed:
        reopened, closer = closed
        # Of two braces in a row, one that lines up with its block is the less likely culprit.
        lines_up = mark.kind == _CLOSE and previous.indent == reopened.head.indent
        dropped = _Edit(_DROP, closer, reopened, edits)
        variants.append(_Reading(cost + _EDIT + _WRONG_INDENT * lines_up, reopened, None, dropped))
    for count in range(_MAX_CLOSERS):
        if not block.parent:
            break
        edits, block = _Edit(_ADD_CLOSER, mark.token, block, edits), block.parent
        variants.append(_Reading(cost + _EDIT + count * _FURTHER_CLOSER, block, None, edits))
    return [
        reading._replace(cost=cost + strain),
        *(v._replace(cost=v.cost + _strain(v, mark, previous, indented)) for v in variants),
    ]


def _strain(reading: _Reading, mark: _Mark, previous: _Mark, indented: bool) -> int:
    _, block, closed, _ = reading
    by_indent = indented and mark.leads
    if mark.kind == _CLOSE:
        return _WRONG_INDENT * (
            not block.parent or (by_indent and mark.indent != block.head.indent)
        )
    fits = mark.name in block.schema.by_name if block.schema else mark.name != block.head.name
    sibling = closed[0].head if closed and closed[1] == previous.token else None
    too_deep = sibling is not None and sibling.leads and mark.indent > sibling.indent
    too_shallow = mark.indent <= block.head.indent
    wrong_name = _WRONG_NAME if block.schema else _WRONG_INDENT
    return wrong_name * (not fits) + _WRONG_INDENT * (by_indent and (too_deep or too_shallow))


def _advance(reading: _Reading, mark: _Mark, previous: _Mark) -> list[_Reading]:
    cost, block, closed, edits = reading
    if mark.kind == _NAME:
        return [reading]
    if mark.kind == _OPEN:
        # A block in a list has the name of the one before it.
        name = closed[0].head.name if closed and previous.kind == _CLOSE else previous.name
        named = previous.kind == _NAME and not mark.leads
        head = previous if named else mark._replace(name=name)
        return [_Reading(cost, _enter(block, head), None, edits)]
    if mark.kind == _BARE_NAME:
        inner = _enter(block, mark)
        if block.schema and not inner.schema:
            return [reading]
        opened = _Edit(_ADD_OPENER, mark.token + 1, inner, edits)
        return [reading._replace(cost=cost + _EDIT), _Reading(cost + _EDIT, inner, None, opened)]
    readings = [_Reading(cost, block.parent, (block, mark.token), edits)] if block.parent else []
    if not block.parent or (mark.leads and mark.indent > block.head.indent):
        # This refunds the brace's strain, but not quite: on a tie, a doubled brace is to blame.
        dropped = _Edit(_DROP, mark.token, block, edits)
        readings.append(_Reading(cost + _EDIT - 1, block, None, dropped))
    return readings


def _enter(block: _Block, head: _Mark) -> _Block:
    field = block.schema.by_name.get(head.name) if block.schema else None
    return _Block(head, field.message if field else None, block, block.depth + 1)


def _prune(readings: list[_Reading]) -> list[_Reading]:
    readings.sort(key=lambda reading: reading.cost)
    distinct: dict[tuple[int, int], _Reading] = {}
    for reading in readings:
        if reading.cost <= readings[0].cost + _MARGIN:
            distinct.setdefault((reading.block.head.token, reading.block.depth), reading)
    return list(distinct.values())[:_MAX_READINGS]


class _Mender:
    def __init__(self, tokens: list[Token], comments: list[Token], slips: Slips) -> None:
        self.tokens = tokens
        self.comments = {comment.start: comment for comment in comments}
        self.slips = slips
        self.text = slips.source.text

    def apply(self, edits: list[_Edit]) -> list[Token]:
        closers: dict[int, list[_Block]] = {}
        replacements: dict[int, list[Token]] = {}
        for kind, index, block, _ in edits:
            if kind == _ADD_CLOSER:
                closers.setdefault(index, []).append(block)
            elif kind == _ADD_OPENER:
                replacements[index] = [self._add_opener(block), self.tokens[index]]
            else:
                replacements[index] = []
                self._report_surplus(index, block)
        for index, blocks in closers.items():
            added = self._add_closers(index, blocks)
            replacements[index] = added + replacements.get(index, [self.tokens[index]])
        return [
            kept
            for index, token in enumerate(self.tokens)
            for kept in replacements.get(index, (token,))
        ]

    def _add_opener(self, block: _Block) -> Token:
        _, start, end, name, _ = self.tokens[block.head.token]
        message = f"the block {quoted(name)} lacks its opening brace"
        fix = self.slips.insertion(end, " {")
        self.slips.add(MISSING_BRACE, message, start, end, f"write {name} {{", fix)
        return Token("{", end, end, "")

    def _report_surplus(self, index: int, block: _Block) -> None:
        _, start, end, brace, _ = self.tokens[index]
        message, related = f'this "{brace}" closes no block', []
        if block.parent:
            message = f'this "{brace}" closes the block {quoted(block.head.name)} too early'
            head = self.tokens[block.head.token]
            related = [Related("the block opens here", self.slips.span(head.start, head.end))]
        hint = "remove it, or put back the line that opened its block"
        self.slips.add(SURPLUS_BRACE, message, start, end, hint, "", related)

    def _add_closers(self, index: int, blocks: list[_Block]) -> list[Token]:
        head, following = self.tokens[blocks[0].head.token], self.tokens[index]
        fix = self._closing_fix(index, blocks)
        name, line = quoted(blocks[0].head.name), self.slips.source.position(fix.span.start)[0]
        braces = counted(len(blocks), "closing brace") if blocks[1:] else '"}"'
        hint = f"add {braces} {'after' if fix.text[0] in _LINE_BREAKS else 'in'} line {line}"
        if following.kind == END:
            message = f"the text ends inside the block {name}"
            hint += "; or if the file was cut short, get it again"
            self.slips.add(UNEXPECTED_END, message, head.start, head.end, hint, fix)
        else:
            message = f"the block {name} lacks its closing brace"
            role = "close an outer block" if following.kind == "}" else "belong outside it"
            note = Related(f"this seems to {role}", self.slips.span(following.start, following.end))
            self.slips.add(MISSING_BRACE, message, head.start, head.end, hint, fix, [note])
        return [Token("}", fix.span.start, fix.span.start, "")] * len(blocks)

    def _closing_fix(self, index: int, blocks: list[_Block]) -> Fix:
        text, head = self.text, self.tokens[blocks[0].head.token]
        end, following = self.tokens[index - 1].end, self.tokens[index]
        line_end = text.find("\n", end, following.start)
        if (following.kind != END and line_end < 0) or text.find("\n", head.start, end) < 0:
            return self.slips.insertion(end, " }" * len(blocks))
        # A comment at the end of the last line may be a directive for this block.
        if comment := self.comments.get(text.find("#", end, max(end, line_end))):
            end = comment.start + len(comment.text.rstrip("\r"))
        newline = "\r\n" if text[line_end - 1] == "\r" else "\n"
        lines = (newline + self._indentation(block) + "}" for block in blocks[:MAX_DEPTH])
        return self.slips.insertion(end, "".join(lines))

    def _indentation(self, block: _Block) -> str:
        start = self.tokens[block.head.token].start
        line = self.text[self.text.rfind("\n", 0, start) + 1 : start]
        return line[: len(line) - len(line.lstrip(" \t"))]
