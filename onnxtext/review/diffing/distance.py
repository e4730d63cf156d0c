"""How far apart the values of two tensors are, measured piece by piece."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtext.codec import datatypes
from onnxtext.review.diffing.findings import Distance

Array = NDArray[Any]

_NUMPY_TYPES = {datatypes.FLOAT16: "<f2", datatypes.COMPLEX64: "<c8", datatypes.COMPLEX128: "<c16"}


def measure(
    old_type: int, new_type: int, count: int, pieces: Iterable[tuple[bytes, bytes]]
) -> Distance:
    """`pieces` are the raw data of `count` elements, cut at the same elements on both sides."""
    left, different, not_finite, largest, mean = count, 0, 0, 0.0, 0.0
    for old_raw, new_raw in pieces:
        if old_type == new_type and old_raw == new_raw:
            left -= len(old_raw) * 8 // datatypes.FORMATS[old_type].bits
            continue
        old, new = _values(old_type, old_raw)[:left], _values(new_type, new_raw)[:left]
        left -= len(old)
        with np.errstate(all="ignore"):
            gaps = _gaps(old, new)
            share = float(gaps.mean()) * (len(gaps) / count)
            if not np.isfinite(share):
                gaps = _gaps(*(side.astype(np.result_type(side, float)) for side in (old, new)))
                finite = np.isfinite(gaps)
                same = (old == new) | (np.isnan(old) & np.isnan(new))
                not_finite += int(np.count_nonzero(~finite & ~same))
                gaps = gaps[finite]
                share = float((gaps / count).sum())
        mean += share
        different += int(np.count_nonzero(gaps != 0))
        largest = max(largest, float(gaps.max(initial=0)))
    return Distance(count, different + not_finite, largest, mean, not_finite)


def _gaps(old: Array, new: Array) -> Array:
    common = np.result_type(old, new)
    if common.kind in "iu":
        # As unsigned numbers, the gaps of even the widest integers are exact.
        return (np.maximum(old, new) - np.minimum(old, new)).view(f"u{common.itemsize}")
    return np.abs(np.subtract(old, new, dtype=np.result_type(common, np.float32)))


def _values(data_type: int, raw: bytes) -> Array:
    form = datatypes.FORMATS[data_type]
    if data_type in _NUMPY_TYPES or not datatypes.has_coded_entries(data_type):
        return np.frombuffer(raw, _NUMPY_TYPES.get(data_type, "<" + form.code))
    codes: Array = np.frombuffer(raw, "<" + form.code)
    if form.bits < 8:
        bits = np.unpackbits(codes, bitorder="little")
        rows = bits[: len(bits) - len(bits) % form.bits].reshape(-1, form.bits)
        codes = np.packbits(rows, axis=1, bitorder="little").ravel()
    return np.asarray(_meanings(data_type)[codes])


@cache
def _meanings(data_type: int) -> Array:
    """The number that each bit pattern of a type stands for."""
    width = datatypes.FORMATS[data_type].bits
    bits = np.arange(1 << width)[:, None] >> np.arange(width) & 1
    raw = np.packbits(bits.ravel(), bitorder="little").tobytes()
    return np.array(datatypes.numbers_from_raw(data_type, raw, 1 << width), np.float32)
