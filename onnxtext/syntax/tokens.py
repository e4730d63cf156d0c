"""The tokens of a text with mistakes, read as they were most likely meant."""

from __future__ import annotations

import unicodedata
from typing import NamedTuple

from onnxtext.diagnostics import Fix, Related
from onnxtext.possessive import re
from onnxtext.syntax.quick_parser import has_lone_carriage_returns
from onnxtext.syntax.slips import (
    BAD_CHARACTER,
    BAD_COMMENT,
    CONFLICT_MARKER,
    LINE_ENDS,
    MISSING_QUOTE,
    PUNCTUATION,
    Slips,
)
from onnxtext.syntax.sound_blocks import sound_contents
from onnxtext.syntax.tree import Field

WORD, STRING, COMMENT, END = "word", "string", "comment", "end"


class Token(NamedTuple):
    kind: str
    """One of the four above, or a punctuation mark. Both kinds of brace count as curly ones."""
    start: int
    end: int
    text: str
    contents: Field | None = None
    """Of a block that has no mistake. Its opening brace then extends up to the closing one."""


# The surrogates are the bytes that a file saved as Windows-1252 has for these characters.
_CURLY = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb`\udc91\udc92\udc93\udc94"
_INVISIBLE = (
    r"\0-\x08\x0e-\x1f\x7f-\xa0\xad\u1680\u2000-\u200f\u2028-\u202f\u205f\u2060\u3000\ufeff\udca0"
)
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_TOKEN = re.compile(
    r"[ \t\n\r\f\v]*+(?:"
    r"(?P<marker>^(?:<{7}|\|{7}|={7}|>{7})(?: [^\n]*+|\r?$))"
    rf"""|(?P<word>(?:[^ \t-\r{{}}<>\[\](),;:=#"'/{_CURLY}{_INVISIBLE}]++|/(?![/*])|::(?=\w))++)"""
    r"|(?P<mark>[{}<>\[\](),;:=])"
    r"""|(?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
    r"|(?P<comment>\#[^\n]*+)"
    r"|(?P<slashes>//[^\n]*+)"
    r"|(?P<stars>/\*(?s:.*?)(?:\*/|\Z))"
    rf"""|(?P<curly>[{_CURLY}][^{_CURLY}"\n]*+[{_CURLY}"]?)"""
    rf"|(?P<invisible>[{_INVISIBLE}](?:[ \t]*+[{_INVISIBLE}])*+)"
    r"""|(?P<quote>["'])"""
    r"|\Z)",
    re.MULTILINE,
)
_KINDS = {"<": "{", ">": "}", "(": "[", ")": "]"}
_OTHER_SIDE = re.compile(r"^(?:<{7}|(>{7}))(?: [^\n]*+|\r?$)", re.MULTILINE)
_LIKELY_END = re.compile(
    rf"""[{_CURLY}]|(?<![ \t])[ \t]++(?:\w++ ?[:{{]|[}}#])"""
    r"""|, ?["']|[\]}][ \t\r}]*+(?:#|$)|\] \w+:"""
)
_LIKELY_START = re.compile(r"""(?:[:,] |\[|^[ \t]*+)(?!.*(?:[:,] |\[))""")
_BROKEN_STRING = re.compile(
    r'"[^"\n]*+(?:\n(?![ \t]*+(?:\w++ ?[:{]|[}\]#]))[^"\n]*+){1,50}+"(?=[\s,\]}]|\Z)'
)
_BEFORE_VALUE = frozenset(" \t\n:=[(,\"'")
_AFTER_VALUE = frozenset(" \t\r\n,;])}>#\"'")


def tokenize(slips: Slips) -> list[Token]:
    return _Lexer(slips).run()


class _Lexer:
    def __init__(self, slips: Slips) -> None:
        self.slips = slips
        self.text = slips.source.text
        self.tokens: list[Token] = []
        self.conflict_start: int | None = None
        self.mended_until = 0
        """Tokens before this offset are not read a second time."""

    def run(self) -> list[Token]:
        if has_lone_carriage_returns(self.text):
            self._mend_line_ends()
        text, tokens, position = self.text, self.tokens, 0
        while (match := _TOKEN.match(text, position)) and (kind := match.lastgroup):
            start, position = match.span(kind)
            found = match[kind]
            if found == "{" and (contents := sound_contents(text, start)):
                position = self.mended_until = contents.end
                tokens.append(Token(found, start, position, found, contents))
            elif kind == "mark":
                tokens.append(Token(_KINDS.get(found, found), start, position, found))
            elif kind in (WORD, STRING, COMMENT) and found[0] not in _DASHES and "\0" not in found:
                tokens.append(Token(kind, start, position, found))
            else:
                position = self._mend(Token(kind, start, position, found))
                self.mended_until = position
        if self.conflict_start is not None:
            self._report_marker(self.conflict_start)
        return tokens

    def _mend(self, token: Token) -> int:
        """Report a token that the format lacks, and return where to go on."""
        kind, start, end, found, _ = token
        if kind == "quote":
            return self._mend_quotes(start)
        if kind == "marker":
            return self._skip_conflict(token)
        if kind == "curly":
            self._straighten(start, end)
        elif kind == "invisible":
            found = found.replace("\udca0", "\xa0")
            name = unicodedata.name(found[0], "control character").lower()
            message = f"an invisible {name} (U+{ord(found[0]):04X}) stands here"
            spaces = "".join(" " for char in found if char.isspace())
            hint = "replace it with a plain space" if spaces else "remove it"
            self.slips.add_habit(BAD_CHARACTER, message, start, end, hint, spaces)
        elif kind == "slashes":
            message = "// does not start a comment"
            self.slips.add_habit(BAD_COMMENT, message, start, start + 2, "write #", "#")
        elif kind == "stars":
            lines = found[2:].removesuffix("*/").rstrip().replace("\n", "\n#")
            fix = f"#{lines}" + ("\n" if self.text[end : end + 1] not in "\r\n" else "")
            hint = "start each of its lines with #"
            self.slips.add(BAD_COMMENT, "/* does not start a comment", start, end, hint, fix)
        elif kind == WORD:
            message = "a typographic dash stands for a minus sign"
            self.slips.add_habit(BAD_CHARACTER, message, start, start + 1, "write -", "-")
            self.tokens.append(token._replace(text="-" + found[1:]))
        else:
            nul, message = start + found.index("\0"), f"a {kind} holds a raw NUL character"
            self.slips.add(BAD_CHARACTER, message, nul, nul + 1, "write it as \\000", "\\000")
            self.tokens.append(token)
        return end

    def _mend_line_ends(self) -> None:
        comment, self.text = self.text.index("#"), self.text.replace("\r", "\n")
        message = "lines end in a lone CR, so this comment swallows the rest of the file"
        fix = Fix(self.slips.span(0, len(self.text)), self.text)
        hint = "save the file with LF or CRLF line ends"
        self.slips.add(LINE_ENDS, message, comment, comment + 1, hint, fix)

    def _skip_conflict(self, marker: Token) -> int:
        """Of a merge conflict, only the first side is read."""
        start, self.conflict_start = self.conflict_start, None
        if marker.text[0] == "<":
            self.conflict_start = marker.start
            if start is not None:
                self._report_marker(start)
        elif start is None:
            self._report_marker(marker.start)
        else:
            last = _OTHER_SIDE.search(self.text, marker.start)
            closed = last if last and last[1] else None
            end = closed.end() if closed else marker.end
            message = "git left a merge conflict here"
            hint = "keep the lines that you want, and delete the others and the markers"
            ending = self.slips.span(closed.start() if closed else marker.start, end)
            related = [Related("the conflict ends here", ending)]
            self.slips.add(CONFLICT_MARKER, message, start, end, hint, related=related)
            return end
        return marker.end

    def _report_marker(self, start: int) -> None:
        message = "this marker is left over from a merge conflict"
        self.slips.add(
            CONFLICT_MARKER, message, start, self._line_end(start), "delete the line", ""
        )

    def _straighten(self, start: int, end: int) -> None:
        inner = self.text[start + 1 : end].rstrip(f'{_CURLY}"\r')
        message = "a string stands in typographic quotes"
        hint = "write plain quotes"
        self.slips.add_habit(BAD_CHARACTER, message, start, end, hint, f'"{inner}"')
        self.tokens.append(Token(STRING, start, end, f'"{inner}"'))

    def _mend_quotes(self, unpaired: int) -> int:
        """Once a quote is missing, those after it pair up wrongly. Find the first such pair."""
        text, line_end = self.text, self._line_end(unpaired)
        floor = max(text.rfind("\n", self.mended_until, unpaired) + 1, self.mended_until)
        first = len(self.tokens)
        while first and self.tokens[first - 1].start >= floor:
            first -= 1
        strings = (token for token in self.tokens[first:] if token.kind == STRING)
        quote = next((token.start for token in strings if self._is_mispaired(token)), unpaired)
        # A second guess on one line takes all of it, which keeps the work linear.
        guessed = floor > 0 and text[floor - 1] != "\n"
        if not guessed and quote > floor and text[quote - 1] not in _BEFORE_VALUE:
            return self._open_string(floor, quote)
        self._rewind(quote)
        if broken := _BROKEN_STRING.match(text, quote):
            whole = broken[0].replace("\r\n", "\n").replace("\n", "\\n")
            message, hint = "a string can't go on in the next line", "write the line break as \\n"
            self.slips.add(PUNCTUATION, message, quote, broken.end(), hint, whole)
            self.tokens.append(Token(STRING, quote, broken.end(), whole))
            return broken.end()
        likely = None if guessed else _LIKELY_END.search(text, quote + 1, line_end)
        if likely and likely[0] in _CURLY:
            self._straighten(quote, likely.end())
            return likely.end()
        return self._close_string(quote, likely.start() if likely else line_end)

    def _is_mispaired(self, string: Token) -> bool:
        before = self.text[string.start - 1] if string.start else " "
        after = self.text[string.end : string.end + 1] or " "
        ends_before_value = string.text[:-1].endswith((": ", ", ", "["))
        return before not in _BEFORE_VALUE or after not in _AFTER_VALUE or ends_before_value

    def _open_string(self, floor: int, quote: int) -> int:
        floor = max(floor, quote - 500)
        likely = _LIKELY_START.search(self.text[floor:quote])
        start = floor + likely.end() if likely else quote
        self._rewind(start)
        whole = self.text[quote] + self.text[start : quote + 1]
        message = "this string lacks its opening quote"
        self.slips.add(MISSING_QUOTE, message, start, quote + 1, _spelling_hint(whole), whole)
        self.tokens.append(Token(STRING, start, quote + 1, whole))
        return quote + 1

    def _close_string(self, quote: int, end: int) -> int:
        found, mark = self.text[quote:end].rstrip(), self.text[quote]
        end = quote + len(found)
        if len(found) > 1 and found[-1] in "\"'" and found[-2] != "\\":
            message, whole = "this string ends with the other quote mark", found[:-1] + mark
        elif len(found) > 1 and found[-1] == mark:
            message, whole = (
                "a backslash escapes this string's closing quote",
                f"{found[:-1]}\\{mark}",
            )
        else:
            message, whole = "this string lacks its closing quote", found.rstrip("\\") + mark
        self.slips.add(MISSING_QUOTE, message, quote, end, _spelling_hint(whole), whole)
        self.tokens.append(Token(STRING, quote, end, whole))
        return end

    def _rewind(self, position: int) -> None:
        while self.tokens and self.tokens[-1].end > position:
            self.tokens.pop()

    def _line_end(self, position: int) -> int:
        end = self.text.find("\n", position)
        end = len(self.text) if end < 0 else end
        return end - (self.text[end - 1] == "\r")


def _spelling_hint(string: str) -> str:
    return f"write {string}" if len(string) < 80 else "a string starts and ends on the same line"
