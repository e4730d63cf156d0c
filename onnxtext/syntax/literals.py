"""Reading and spelling strings and numbers exactly as protoc does. Bad tokens raise ValueError."""

from __future__ import annotations

import codecs
import math
import struct
import warnings
from array import array
from contextlib import suppress
from functools import cache
from typing import Any

from onnxtext.possessive import re

_INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([1-9][0-9]{0,30}))")
_FLOAT = re.compile(
    r"-?(?:(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:e[+-]?[0-9]++)?(f?)|inf|infinity|nan)",
    re.IGNORECASE,
)
_LITERAL = re.compile(rb""""((?:[^"\\]++|\\.)*+)"|'((?:[^'\\]++|\\.)*+)'""", re.DOTALL)
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})"
    rb"|(?:u|U0000)([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    rb"|(u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5})|(.))",
    re.DOTALL,
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_SHORT_SPELLINGS = {10: "\\n", 13: "\\r", 9: "\\t", 34: '\\"', 39: "\\'", 92: "\\\\"}
_SPELLINGS = [
    _SHORT_SPELLINGS.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
    for byte in range(256)
]
_PLAIN = re.compile(rb"[ !#-&(-\[\]-~]*")
_UNESCAPED_QUOTE = re.compile(rb'"(?<![^\\]\\")')
_LONG_LITERAL = 1024
_PAIRS_AT_ONCE = 1 << 15

_FLOAT32 = struct.Struct("<f")
_FLOAT32_MAX = 3.4028234663852886e38
_FLOAT32_ROUNDS_TO_MAX = 3.4028235677973366e38
_FLOAT32_SMALLEST_NORMAL = 1.1754943508222875e-38


def is_string(token: str) -> bool:
    return token.startswith(('"', "'"))


def parse_integer(token: str) -> int:
    match = _INTEGER.fullmatch(token)
    if not match:
        raise ValueError("an integer")
    sign, hexadecimal, octal, decimal = match.groups()
    value = int(decimal) if decimal else int(octal, 8) if octal else int(hexadecimal, 16)
    return -value if sign else value


def parse_float(token: str) -> float:
    match = _FLOAT.fullmatch(token)
    if not match:
        raise ValueError("a number")
    return float(token[:-1] if match[1] else token)


def pack_float32(value: float) -> bytes:
    """Narrow as protoc does: too large a number becomes infinite."""
    if abs(value) > _FLOAT32_MAX:
        limit = _FLOAT32_MAX if abs(value) <= _FLOAT32_ROUNDS_TO_MAX else math.inf
        value = math.copysign(limit, value)
    return _FLOAT32.pack(value)


def parse_string(token: str) -> bytes:
    """The bytes of one literal, or of neighbouring ones."""
    if not is_string(token):
        raise ValueError("a quoted string")
    data = token.encode("utf-8", "surrogateescape")
    if data.find(b"\\") < 0 and data.count(data[:1]) == 2 and data[-1] == data[0]:
        return data[1:-1]
    is_long = len(data) > _LONG_LITERAL and data.startswith(b'"')
    is_single = is_long and closing_quote(data[1:]) == len(data) - 2
    if is_single and (value := unescape_plainly(data[1:-1])) is not None:
        return value
    return b"".join(
        _ESCAPE.sub(_unescape, literal[1] or literal[2] or b"")
        for literal in _LITERAL.finditer(data)
    )


def find_bad_escape(text: str) -> int:
    """The offset of the escape for which `parse_string` refuses a literal."""
    escapes = _ESCAPE.finditer(text.encode("ascii", "replace"))
    return next((m.start() for m in escapes if m[6] and m[6][0] not in _SIMPLE_ESCAPES), 0)


def closing_quote(data: bytes) -> int:
    """The offset of the first double quote that is not escaped, or -1."""
    for candidate in _UNESCAPED_QUOTE.finditer(data):
        start = candidate.start()
        while start and data[start - 1] == ord("\\"):
            start -= 1
        if (candidate.start() - start) % 2 == 0:
            return candidate.start()
    return -1


def unescape_plainly(inside: bytes) -> bytes | None:
    """The bytes of a literal's inside, quickly; None if that needs all of protoc's rules."""
    if b"\0" in inside or b"\n" in inside:
        return None
    # Python's decoder agrees with protoc's wherever it neither warns nor fails.
    with warnings.catch_warnings(), suppress(ValueError, Warning):
        warnings.simplefilter("error")
        return bytes(codecs.escape_decode(inside)[0])
    return None


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, high, low, unicode, other = match.groups()
    if octal or hexadecimal:
        return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])
    if high:
        return chr(0x10000 + ((int(high, 16) - 0xD800) << 10) + int(low, 16) - 0xDC00).encode()
    if unicode:
        point = int(unicode[1:], 16)
        return b"\\U%08x" % point if point > 0x10FFFF else chr(point).encode(errors="surrogatepass")
    if other[0] not in _SIMPLE_ESCAPES:
        raise ValueError(f"a string without the unknown escape \\{other.decode('latin-1')}")
    return bytes([_SIMPLE_ESCAPES[other[0]]])


def escape(data: bytes) -> str:
    """Bytes as protoc spells them between quotes: pure ASCII."""
    if _PLAIN.fullmatch(data):
        return data.decode()
    return "".join(map(_SPELLINGS.__getitem__, data))


def escape_in_bulk(data: bytes) -> list[bytes]:
    """The pieces of `escape`, for weights: many times faster, and threads can share the work."""
    import numpy as np

    # The spelling of any two bytes fits a 64-bit word. Each is written whole where the last one
    # ended, and so covers that one's padding.
    words, widths = _spellings_of_pairs()
    text = np.empty(8 * _PAIRS_AT_ONCE, np.uint8)
    word_at = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    starts = np.zeros(_PAIRS_AT_ONCE + 1, np.intp)
    all_pairs, pieces = np.frombuffer(data, "<u2", len(data) // 2), []
    for first in range(0, len(all_pairs), _PAIRS_AT_ONCE):
        pairs = all_pairs[first : first + _PAIRS_AT_ONCE].astype(np.intp)
        np.cumsum(widths.take(pairs), dtype=np.intp, out=starts[1 : len(pairs) + 1])
        word_at[starts[: len(pairs)]] = words.take(pairs)
        pieces.append(text[: starts[len(pairs)]].tobytes())
    return [*pieces, escape(data[2 * len(all_pairs) :]).encode()]


@cache
def _spellings_of_pairs() -> tuple[Any, Any]:
    import numpy as np

    single = np.array([spelling.encode() for spelling in _SPELLINGS], "S8").view("<u8")
    width = np.array(list(map(len, _SPELLINGS)), np.uint64)
    words = single | single[:, None] << 8 * width
    return words.ravel(), (width + width[:, None]).ravel().astype(np.uint8)


def spell_string(value: bytes | str) -> str:
    """A literal for people: printable characters of any script stay as they are."""
    data = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
    if _PLAIN.fullmatch(data):
        return f'"{data.decode()}"'
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return f'"{escape(data)}"'
    spelled = (c if c.isprintable() and c not in '"\\' else escape(c.encode()) for c in text)
    return f'"{"".join(spelled)}"'


def spell_float32(bits: int) -> str:
    return spell_floats32([bits])[0]


def spell_floats32(patterns: list[int]) -> list[str]:
    """As protoc does: with 6 digits if those give the number back, and else with 9."""
    values = array("f", struct.pack(f"{len(patterns)}I", *patterns))
    shorts = [f"{value:.6g}" for value in values]
    read_back = array("f", map(float, shorts))
    return [
        short
        if again == value and not 0 < abs(value) < _FLOAT32_SMALLEST_NORMAL
        else f"{value:.9g}"
        for value, short, again in zip(values, shorts, read_back, strict=True)
    ]


def spell_float64(bits: int) -> str:
    (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
    short = f"{value:.15g}"
    return short if float(short) == value else f"{value:.17g}"
