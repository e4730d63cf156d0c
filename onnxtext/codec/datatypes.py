"""ONNX's element types: their widths, their typed fields, and the numbers that their bits mean."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from onnxtext.codec.schema import DOUBLE_DATA, FLOAT_DATA, INT32_DATA, INT64_DATA, UINT64_DATA
from onnxtext.protos import TensorProto

FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL, FLOAT16, DOUBLE = range(1, 12)
UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(12, 17)

FLOATS = frozenset({FLOAT16, FLOAT, DOUBLE})
ALL_FLOATS = FLOATS | {BFLOAT16}
LARGEST_FLOAT16 = 65504.0
LARGEST_FLOAT = 3.4028234663852886e38

NUMBERS: dict[str, int] = dict(TensorProto.DataType.items())
NAMES = {number: name for name, number in NUMBERS.items()}


class Minifloat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str
    """"ieee", "fn" (all ones is NaN), "uz" (negative zero is NaN) or "" (finite only)."""


class Format(NamedTuple):
    bits: int
    field: int
    """The typed field of TensorProto that can hold the type."""
    code: str
    """The struct code of one entry of that field, as it stands in raw data."""
    min_ir: int = 1
    minifloat: Minifloat | None = None
    signed: bool = False


FORMATS = {
    FLOAT: Format(32, FLOAT_DATA, "f"),
    UINT8: Format(8, INT32_DATA, "B"),
    INT8: Format(8, INT32_DATA, "b"),
    UINT16: Format(16, INT32_DATA, "H"),
    INT16: Format(16, INT32_DATA, "h"),
    INT32: Format(32, INT32_DATA, "i"),
    INT64: Format(64, INT64_DATA, "q"),
    BOOL: Format(8, INT32_DATA, "B"),
    FLOAT16: Format(16, INT32_DATA, "H", 1, Minifloat(5, 10, 15, "ieee")),
    DOUBLE: Format(64, DOUBLE_DATA, "d"),
    UINT32: Format(32, UINT64_DATA, "I"),
    UINT64: Format(64, UINT64_DATA, "Q"),
    COMPLEX64: Format(64, FLOAT_DATA, "f"),
    COMPLEX128: Format(128, DOUBLE_DATA, "d"),
    BFLOAT16: Format(16, INT32_DATA, "H", 4, Minifloat(8, 7, 127, "ieee")),
    17: Format(8, INT32_DATA, "B", 9, Minifloat(4, 3, 7, "fn")),
    18: Format(8, INT32_DATA, "B", 9, Minifloat(4, 3, 8, "uz")),
    19: Format(8, INT32_DATA, "B", 9, Minifloat(5, 2, 15, "ieee")),
    20: Format(8, INT32_DATA, "B", 9, Minifloat(5, 2, 16, "uz")),
    21: Format(4, INT32_DATA, "B", 10),
    22: Format(4, INT32_DATA, "B", 10, signed=True),
    23: Format(4, INT32_DATA, "B", 11, Minifloat(2, 1, 1, "")),
    24: Format(8, INT32_DATA, "B", 12, Minifloat(8, 0, 127, "fn")),
    25: Format(2, INT32_DATA, "B", 13),
    26: Format(2, INT32_DATA, "B", 13, signed=True),
    27: Format(6, INT32_DATA, "B", 14, Minifloat(2, 3, 1, "")),
    28: Format(6, INT32_DATA, "B", 14, Minifloat(3, 2, 3, "")),
}


def type_name(data_type: int) -> str:
    return NAMES.get(data_type, str(data_type))


def element_count(dims: Sequence[int]) -> int:
    """The product of the dims, capped so that a hostile list of them costs nothing."""
    count = 1
    for dim in dims:
        count = max(-(2**80), min(2**80, count * dim))
    return count


def raw_size(data_type: int, count: int) -> int | None:
    return -(-count * FORMATS[data_type].bits // 8) if data_type in FORMATS else None


def entry_count(data_type: int, count: int) -> int:
    """How many entries of its typed field a tensor of `count` elements needs."""
    form = FORMATS.get(data_type)
    if form is None or form.bits == 6:
        return count
    return -(-count * form.bits // (8 * struct.calcsize("<" + form.code)))


def has_coded_entries(data_type: int) -> bool:
    """Whether the typed field holds bit patterns, not the numbers themselves."""
    form = FORMATS.get(data_type)
    return form is not None and (form.minifloat is not None or form.bits < 8)


def entries_from_raw(data_type: int, raw: bytes, count: int) -> list[int]:
    """What the typed field holds for the same data. Floats come as their bits."""
    form = FORMATS[data_type]
    if form.bits == 6:
        return _split_bits(raw, 6)[:count]
    return _unpack(form.code.translate(_AS_BITS), raw)


def raw_from_entries(data_type: int, entries: Sequence[int]) -> bytes:
    """The reverse of `entries_from_raw`. Raises ValueError if an entry is out of range."""
    form = FORMATS[data_type]
    if form.bits == 6:
        return _join_bits(entries, 6)
    return _pack(form.code.translate(_AS_BITS), entries)


def numbers_from_raw(data_type: int, raw: bytes, count: int) -> list[float]:
    """The values, which are ints for integer types. A complex value is two numbers."""
    form = FORMATS[data_type]
    codes = _split_bits(raw, form.bits)[:count] if form.bits < 8 else _unpack(form.code, raw)
    if form.minifloat:
        return [_minifloat_value(form.minifloat, form.bits, code) for code in codes]
    half = 1 << form.bits - 1
    return [(code ^ half) - half for code in codes] if form.signed else list(codes)


def raw_from_numbers(data_type: int, numbers: Sequence[float]) -> bytes:
    """Floats are rounded to the type. Raises ValueError for a number that it can't hold."""
    form = FORMATS[data_type]
    if form.minifloat:
        codes = [_minifloat_code(form.minifloat, form.bits, number) for number in numbers]
    elif form.code in "fd":
        return _pack(form.code, numbers)
    elif not all(math.isfinite(number) and number == int(number) for number in numbers):
        raise ValueError("a value is not a whole number")
    else:
        codes = list(map(int, numbers))
    if data_type == BOOL and not {*codes} <= {0, 1}:
        raise ValueError("a value is neither 0 nor 1")
    if form.signed:
        half = 1 << form.bits - 1
        codes = [(code + half) ^ half for code in codes]
    return _join_bits(codes, form.bits) if form.bits < 8 else _pack(form.code, codes)


_AS_BITS = str.maketrans("fd", "IQ")


def _unpack(code: str, raw: bytes) -> list[int]:
    return list(struct.unpack_from(f"<{len(raw) // struct.calcsize('<' + code)}{code}", raw))


def _pack(code: str, values: Sequence[float]) -> bytes:
    try:
        return struct.pack(f"<{len(values)}{code}", *values)
    except (struct.error, OverflowError) as error:
        raise ValueError("a value is out of the type's range") from error


def _split_bits(raw: bytes, bits: int) -> list[int]:
    # Three bytes hold a whole number of 2-bit, 4-bit and 6-bit codes.
    words = (int.from_bytes(raw[start : start + 3], "little") for start in range(0, len(raw), 3))
    codes = [word >> shift & (1 << bits) - 1 for word in words for shift in range(0, 24, bits)]
    return codes[: len(raw) * 8 // bits]


def _join_bits(codes: Sequence[int], bits: int) -> bytes:
    if not all(0 <= code < 1 << bits for code in codes):
        raise ValueError("a value is out of the type's range")
    step = 24 // bits
    words = (
        sum(code << index * bits for index, code in enumerate(codes[start : start + step]))
        for start in range(0, len(codes), step)
    )
    return b"".join(word.to_bytes(3, "little") for word in words)[: -(-len(codes) * bits // 8)]


def _minifloat_value(form: Minifloat, bits: int, code: int) -> float:
    width = form.exponent_bits + form.mantissa_bits
    sign = -1.0 if width < bits and code >> width else 1.0
    magnitude = code & (1 << width) - 1
    exponent, mantissa = divmod(magnitude, 1 << form.mantissa_bits)
    if form.specials == "ieee" and exponent == (1 << form.exponent_bits) - 1:
        return math.nan if mantissa else sign * math.inf
    if (form.specials == "fn" and magnitude == (1 << width) - 1) or (
        form.specials == "uz" and code == 1 << width
    ):
        return math.nan
    if exponent == 0 and form.mantissa_bits:
        return sign * math.ldexp(mantissa, 1 - form.bias - form.mantissa_bits)
    return sign * math.ldexp(1 + mantissa / (1 << form.mantissa_bits), exponent - form.bias)


@cache
def _minifloat_values(form: Minifloat, bits: int) -> list[float]:
    return [_minifloat_value(form, bits, code) for code in range(1 << bits)]


@cache
def _minifloat_magnitudes(form: Minifloat, bits: int) -> list[float]:
    positive = _minifloat_values(form, bits)[: 1 << form.exponent_bits + form.mantissa_bits]
    return [value for value in positive if math.isfinite(value)]


def _minifloat_code(form: Minifloat, bits: int, number: float) -> int:
    from bisect import bisect_left

    width = form.exponent_bits + form.mantissa_bits
    if not math.isfinite(number):
        for code, value in enumerate(_minifloat_values(form, bits)):
            quiet = form.specials != "ieee" or code >> form.mantissa_bits - 1 & 1
            if value == number or (math.isnan(value) and math.isnan(number) and quiet):
                return code
        raise ValueError(f"the type has no {number}")
    magnitudes, size = _minifloat_magnitudes(form, bits), abs(number)
    negative = math.copysign(1, number) < 0
    if size >= 1.5 * magnitudes[-1] - 0.5 * magnitudes[-2] or (negative and width == bits):
        raise ValueError("a value is out of the type's range")
    code = min(bisect_left(magnitudes, size), len(magnitudes) - 1)
    if code and (size - magnitudes[code - 1], 1 - code % 2) < (magnitudes[code] - size, code % 2):
        code -= 1
    return code | (negative and bool(code or form.specials != "uz")) << width
