"""Pygments lexers for model texts and patches."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, include
from pygments.token import Comment, Keyword, Name, Number, Punctuation, String, Whitespace

from onnxtext.possessive import for_pygments
from onnxtext.syntax.quick_parser import NAME, VALUE_WORD

_FIELD = rf"{NAME}(?=\s*+[:\[{{<])"
# Escapes get no tokens of their own: an inline weight holds millions.
_STRING_REST = r"(?:[^{0}\\\n]++|\\.)*+{0}?"
_IN_DOUBLE_QUOTES, _IN_SINGLE_QUOTES = map(_STRING_REST.format, "\"'")

_COMMON = [
    (r"\s++", Whitespace),
    (r"#@.*+", Comment.Preproc),
    (r"#.*+", Comment.Single),
    (rf"{NAME}(?=\s*+(?::\s*+)?[{{<])", Name.Tag),
    (_FIELD, Name.Attribute),
    (rf"\"{_IN_DOUBLE_QUOTES}|'{_IN_SINGLE_QUOTES}", String),
    (rf"-?(?=[0-9.]|(?i:inf|infinity|nan)\b){VALUE_WORD}", Number),
    (NAME, Name.Constant),
    (r"[-{}<>\[\]:,;]", Punctuation),
]


def _rules(*rules: tuple[Any, ...]) -> list[Any]:
    return [(for_pygments(pattern), *action) for pattern, *action in rules]


class ModelLexer(RegexLexer):
    """An ONNX model in protobuf text format."""

    name = "ONNX model text"
    aliases: ClassVar[list[str]] = ["onnxtext"]
    filenames: ClassVar[list[str]] = ["*.txtpb", "*.textproto"]

    tokens: ClassVar[dict[str, list[Any]]] = {"root": _rules(*_COMMON)}

    @staticmethod
    def analyse_text(text: str) -> float:
        return float("# proto-message: onnx.ModelProto" in text[:1000])


class PatchLexer(RegexLexer):
    """An onnxtext patch."""

    name = "ONNX patch"
    aliases: ClassVar[list[str]] = ["onnxpatch"]
    filenames: ClassVar[list[str]] = ["*.onnxpatch"]

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [*_rules((_FIELD, Keyword)), include("fields")],
        "block": [(r"[}>]", Punctuation, "#pop"), include("fields")],
        "fields": _rules(
            (r"[{<]", Punctuation, "block"),
            (rf"\${NAME}", Name.Variable),
            (rf'"@(?!@){_IN_DOUBLE_QUOTES}', Name.Variable),
            *_COMMON,
        ),
    }
