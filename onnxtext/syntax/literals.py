"""Reading and spelling strings and numbers exactly as protoc does. Bad tokens raise ValueError."""

from __future__ import annotations

import codecs
import math
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress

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
_LONG_LITERAL = 1024
_VECTOR_CHUNK = 1 << 16

_FLOAT32 = struct.Struct("<f")
_BITS32 = struct.Struct("<I")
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
    if len(data) > _LONG_LITERAL and (value := _unescape_quickly(data)) is not None:
        return value
    return b"".join(
        _ESCAPE.sub(_unescape, literal[1] or literal[2] or b"")
        for literal in _LITERAL.finditer(data)
    )


def find_bad_escape(text: str) -> int:
    """The offset of the escape for which `parse_string` refuses a literal."""
    escapes = _ESCAPE.finditer(text.encode("ascii", "replace"))
    return next((m.start() for m in escapes if m[6] and m[6][0] not in _SIMPLE_ESCAPES), 0)


def _unescape_quickly(data: bytes) -> bytes | None:
    # Python's decoder agrees with protoc's wherever it neither warns nor fails. Neighbouring
    # literals meet at a quote, a space and a quote; within one, the second would be escaped.
    if data[0] != 34 or data[-1] != 34 or re.search(rb'" ["\'](?!\Z)', data):
        return None
    with warnings.catch_warnings(), suppress(ValueError, Warning):
        warnings.simplefilter("error")
        return bytes(codecs.escape_decode(memoryview(data)[1:-1])[0])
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


def escape_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """`escape` for weights, many times faster once numpy is loaded."""
    import numpy as np

    table = np.array([spelling.encode() for spelling in _SPELLINGS], "S4").view(np.uint32)
    for chunk in chunks:
        data = np.frombuffer(chunk, np.uint8)
        for start in range(0, len(data), _VECTOR_CHUNK):
            padded = table.take(data[start : start + _VECTOR_CHUNK])
            yield padded.tobytes().translate(None, b"\0")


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
    packed = _BITS32.pack(bits)
    (value,) = _FLOAT32.unpack(packed)
    short = f"{value:.6g}"
    if 0 < abs(value) < _FLOAT32_SMALLEST_NORMAL or pack_float32(float(short)) != packed:
        return f"{value:.9g}"
    return short


def spell_float64(bits: int) -> str:
    (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
    short = f"{value:.15g}"
    return short if float(short) == value else f"{value:.17g}"
