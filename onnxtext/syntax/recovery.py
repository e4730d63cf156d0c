"""Parsing a text that has mistakes: every one of them, and the tree that was most likely meant."""

from __future__ import annotations

from collections import deque

from onnxtext.diagnostics import Diagnostic, Related, Source, quoted
from onnxtext.possessive import re
from onnxtext.syntax.braces import balance
from onnxtext.syntax.quick_parser import MAX_DEPTH, MAX_ERRORS, NAME, VALUE_WORD, Schema
from onnxtext.syntax.slips import PUNCTUATION, SYNTAX, TOO_DEEP, UNEXPECTED_END, Slips
from onnxtext.syntax.tokens import COMMENT, END, STRING, WORD, Token, tokenize
from onnxtext.syntax.tree import Brackets, Comment, Field, Tree

_is_name = re.compile(NAME).fullmatch
_is_value_word = re.compile(f"-?{VALUE_WORD}").fullmatch
_CLOSERS = {"{": "}", "<": ">"}
_AFTER_NAME = (":", "=", "{", "[")


def recover(source: Source, max_depth: int = MAX_DEPTH, schema: Schema | None = None) -> Tree:
    slips = Slips(source)
    tokens = tokenize(slips)
    comments = [token for token in tokens if token.kind == COMMENT]
    root = Field("", 0, 0, len(source.text), "", [])
    _Reader(balance(tokens, slips, schema), comments, slips, max_depth).read_fields(root, 0)
    return Tree(source, root, _without_echoes(slips.diagnostics(), source)[:MAX_ERRORS])


def _without_echoes(errors: list[Diagnostic], source: Source) -> list[Diagnostic]:
    """A text that is cut short has that one error, whatever the cut did to its last line."""
    if any(error.code == TOO_DEEP.name for error in errors):
        return [error for error in errors if error.code != UNEXPECTED_END.name]
    last_line = source.text.rfind("\n") + 1
    if not last_line or all(error.code != UNEXPECTED_END.name for error in errors):
        return errors
    return [
        error
        for error in errors
        if error.code == UNEXPECTED_END.name or (error.span and error.span.start < last_line)
    ]


class _Reader:
    """Reads tokens whose braces pair up."""

    def __init__(
        self, tokens: list[Token], comments: list[Token], slips: Slips, max_depth: int
    ) -> None:
        self.tokens = tokens + tokens[-1:] * 2
        self.index = 0
        self.comments = deque(comments)
        self.slips = slips
        self.text = slips.source.text
        self.max_depth = max_depth

    @property
    def token(self) -> Token:
        return self.tokens[self.index]

    def read_fields(self, block: Field, depth: int) -> None:
        assert block.fields is not None
        while self.token.kind not in ("}", END):
            if self.slips.is_full and not depth:
                break
            if self.token.kind in (",", ";", "]"):
                self._drop_stray()
            elif name := self._read_name():
                block.fields += self._read_field(name, block, depth)
                self.index += self.token.kind in (",", ";")
            else:
                self._skip_junk(block, depth)
        self._keep_comments(block, self.token.start)

    def _read_name(self) -> Token | None:
        kind, start, end, text, _ = self.token
        if kind == STRING and _is_name(text[1:-1]) and self._peek(1).kind in _AFTER_NAME:
            message, hint = "a field name takes no quotes", "remove them"
            self.slips.add_habit(PUNCTUATION, message, start, end, hint, text[1:-1])
            self.index += 1
            return Token(WORD, start + 1, end - 1, text[1:-1])
        return self._take() if kind == WORD and _is_name(text) else None

    def _read_field(self, name: Token, parent: Field, depth: int) -> list[Field]:
        colon = self._read_colon()
        token = self.token
        if token.kind == "{":
            return self._read_block(name.text, name.start, None, parent, depth)
        is_list = token.kind == "["
        if not is_list and not (self._at_value() and (colon or self._ends_field(1))):
            message, hint = f"the field {name.text} has no value", "give it one, or remove it"
            if not colon:
                message = f'expected ":" or "{{" after {quoted(name.text)}'
                hint = "a field is name: value or name { ... }, and a comment starts with #"
            self.slips.add(SYNTAX, message, name.start, name.end, hint)
            self._skip_line()
            return []
        if not colon and not (is_list and self._peek(1).kind in ("{", "]")):
            message, fix = f"a colon is missing after {name.text}", f"{name.text}:"
            self.slips.add_habit(PUNCTUATION, message, name.start, name.end, f"write {fix}", fix)
        if is_list:
            return self._read_list(name, parent, depth)
        text, end = self._read_scalar()
        field = Field(name.text, name.start, token.start, end, text)
        return self._read_loose_items(field)

    def _read_colon(self) -> bool:
        kind, start, end, _, _ = self.token
        if kind not in (":", "="):
            return False
        self.index += 1
        if kind == "=":
            message = 'a field is followed by ":", not "="'
            self.slips.add_habit(PUNCTUATION, message, start, end, 'write ":"', ":")
        while self.token.kind in (":", "="):
            self._drop_stray()
        return True

    def _read_block(
        self, name: str, start: int, brackets: Brackets | None, parent: Field, depth: int
    ) -> list[Field]:
        opener = self._take()
        self._keep_comments(parent, opener.start)
        block = Field(name, start, opener.start, len(self.text), "", [], brackets)
        if depth >= self.max_depth:
            _, start, end = block.span(self.slips.source)
            message = f"blocks are nested more than {self.max_depth} deep"
            self.slips.add(TOO_DEEP, message, start, end)
            self.index = len(self.tokens) - 3
            return []
        if opener.contents:
            block.fields, block.comments = opener.contents.fields, opener.contents.comments
        self.read_fields(block, depth + 1)
        closer = self._take()
        block.end = closer.end
        wanted = _CLOSERS.get(opener.text)
        if wanted and closer.text and closer.text != wanted:
            related = [Related("the block opens here", block.span(self.slips.source))]
            message = f'a block that opens with "{opener.text}" closes with "{wanted}"'
            hint = f'write "{wanted}"'
            self.slips.add(PUNCTUATION, message, closer.start, closer.end, hint, wanted, related)
        return [block]

    def _read_list(self, name: Token, parent: Field, depth: int) -> list[Field]:
        opener = self._take()
        brackets, items = Brackets(name.start, opener.start), list[Field]()
        while True:
            while self.token.kind == ",":
                self._drop_stray()
            start = self.token.start
            if self.token.kind == "{":
                items += self._read_block(name.text, start, brackets, parent, depth)
            elif self._at_value():
                text, end = self._read_scalar()
                items.append(Field(name.text, start, start, end, text, None, brackets))
            elif self.token.kind == "[":
                self._skip_inner_list()
            else:
                break
            self._read_comma()
        brackets.end = self._close_list(opener)
        empty = Field(name.text, opener.start, opener.start, brackets.end, "", None, brackets)
        return items or [empty]

    def _read_comma(self) -> None:
        kind, start, end, _, _ = self.token
        if kind in (",", ";"):
            self.index += 1
            if self.token.kind == "]":
                message = "a list can't end with a comma"
                self.slips.add(PUNCTUATION, message, start, end, "remove it", "")
            elif kind == ";":
                message = "the items of a list are separated by commas"
                self.slips.add_habit(PUNCTUATION, message, start, end, 'write ","', ",")
        elif kind == "{" or self._at_value():
            gap, message = self._peek(-1).end, "a comma is missing between two items"
            self.slips.add_habit(PUNCTUATION, message, gap, gap, 'add ","', ",")

    def _close_list(self, opener: Token) -> int:
        if self.token.kind != "]":
            end = self._peek(-1 - (self._peek(-1).kind == ",")).end
            message, fix = 'this list lacks its "]"', self.slips.insertion(end, "]")
            self.slips.add(
                PUNCTUATION, message, opener.start, end, "add it after the last item", fix
            )
            return end
        closer = self._take()
        if opener.text + closer.text != "[]":
            message, hint = "a list stands in square brackets", "write [ and ]"
            square = f"[{self.text[opener.end : closer.start]}]"
            self.slips.add(PUNCTUATION, message, opener.start, closer.end, hint, square)
        return closer.end

    def _skip_inner_list(self) -> None:
        start, depth = self.token.start, 0
        while self.token.kind in ("[", "]", ",") or self._at_value():
            depth += {"[": 1, "]": -1}.get(self.token.kind, 0)
            if depth < 0:
                break
            self.index += 1
        message, hint = "a list can't hold lists", "write all the values in one flat list"
        self.slips.add(SYNTAX, message, start, self._peek(-1).end, hint)

    def _read_loose_items(self, first: Field) -> list[Field]:
        """The field, and the values after it if they make a list without its brackets."""
        items = [first]
        while self._at_value(comma := int(self.token.kind == ",")):
            if self._peek(comma).kind == WORD and _is_name(self._peek(comma).text):
                break
            self.index += comma
            start = self.token.start
            text, end = self._read_scalar()
            items.append(Field(first.name, start, start, end, text))
        if len(items) > 1:
            brackets = Brackets(first.start, first.value_start)
            brackets.end = self._take().end if self.token.kind == "]" else items[-1].end
            for item in items:
                item.start, item.brackets = item.value_start, brackets
            fix = f"[{', '.join(item.text for item in items)}]"
            message = "several values need square brackets around them, and commas between"
            hint = f"write {fix}" if len(fix) < 80 else ""
            self.slips.add(PUNCTUATION, message, brackets.open, brackets.end, hint, fix)
        return items

    def _read_scalar(self) -> tuple[str, int]:
        kind, start, end, text, _ = self._take()
        if kind == STRING:
            literals = [text]
            while self.token.kind == STRING and self._at_value():
                literals.append(self._take().text)
            return " ".join(literals), self._peek(-1).end
        if text == "-" and self.token.kind == WORD and self._at_value():
            text, end = text + self.token.text, self._take().end
        if _is_value_word(text):
            return text, end
        if text[0] == "+" and _is_value_word(text[1:]):
            message = "a number takes no plus sign"
            self.slips.add_habit(PUNCTUATION, message, start, start + 1, "remove it", "")
            return text[1:], end
        fix = '"' + text.replace("\\", "\\\\") + '"'
        message = f"{quoted(text)} is neither a number nor a quoted string"
        self.slips.add(SYNTAX, message, start, end, "put it in quotes", fix)
        return fix, end

    def _drop_stray(self) -> None:
        _, start, end, text, _ = self._take()
        self.slips.add_habit(PUNCTUATION, f'a stray "{text}"', start, end, "remove it", "")

    def _skip_junk(self, block: Field, depth: int) -> None:
        first = self.token
        if first.kind == "{":
            message, hint = "this block has no name", "write the field's name before the brace"
            if not depth and not self.index:
                hint = "the text as a whole takes no braces"
            self.slips.add(SYNTAX, message, first.start, first.end, hint)
        else:
            found = "a string" if first.kind == STRING else quoted(first.text)
            hint = "a field is written as name: value, or name { ... }"
            self.slips.add(SYNTAX, f"expected a field name, found {found}", *first[1:3], hint)
            if self._take().kind == WORD and self._read_colon() and self._at_value():
                self.index += 1
            while not self._ends_field(0, by_line=False) and self.token.kind != "{":
                self.index += 1
        if self.token.kind == "{":
            self._read_block("", self.token.start, None, block, depth)

    def _skip_line(self) -> None:
        while not self._ends_field(0) and self.token.kind != "{":
            self.index += 1

    def _at_value(self, offset: int = 0) -> bool:
        is_value = self._peek(offset).kind in (WORD, STRING)
        return is_value and not self._at_field(offset)

    def _at_field(self, offset: int) -> bool:
        kind, _, _, text, _ = self._peek(offset)
        if kind not in (WORD, STRING) or self._peek(offset + 1).kind not in _AFTER_NAME:
            return False
        if kind == STRING:
            return self._peek(offset - 1).kind not in (":", "=") and bool(_is_name(text[1:-1]))
        return bool(_is_name(text))

    def _ends_field(self, offset: int, *, by_line: bool = True) -> bool:
        token = self._peek(offset)
        if token.kind in ("}", END) or self._at_field(offset):
            return True
        return by_line and "\n" in self.text[self._peek(offset - 1).end : token.start]

    def _keep_comments(self, block: Field, limit: int) -> None:
        while self.comments and self.comments[0].start < limit:
            _, start, _, text, _ = self.comments.popleft()
            text = text.rstrip("\r")
            block.comments = block.comments or []
            block.comments.append(Comment(start, start + len(text), text))

    def _peek(self, offset: int) -> Token:
        return self.tokens[self.index + offset]

    def _take(self) -> Token:
        token = self.token
        self.index += token.kind != END
        return token
