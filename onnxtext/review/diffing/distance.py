"""How far apart the values of two tensors are, measured piece by piece."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from math import hypot, inf, isfinite, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtext.codec import datatypes
from onnxtext.codec.weights.arrays import DTYPES
from onnxtext.review.diffing.findings import Distance

Array = NDArray[Any]


def measure(
    old_type: int, new_type: int, count: int, pieces: Iterable[tuple[bytes, bytes]]
) -> Distance:
    """`pieces` are the raw data of `count` elements, cut at the same elements on both sides."""
    arrays = ((values_in(old_type, old), values_in(new_type, new)) for old, new in pieces)
    return measure_arrays(count, arrays)


def measure_arrays(count: int, pieces: Iterable[tuple[Array, Array]]) -> Distance:
    left, different, not_finite, largest, mean = count, 0, 0, 0.0, 0.0
    gap_norm = old_norm = 0.0
    for old, new in pieces:
        old, new = old[:left], new[:left]
        left -= len(old)
        with np.errstate(all="ignore"):
            gaps = _gaps(old, new)
            share = float(gaps.mean()) * (len(gaps) / count)
            if not np.isfinite(share):
                gaps = _gaps(*(side.astype(np.result_type(side, float)) for side in (old, new)))
                finite = np.isfinite(gaps)
                same = (old == new) | (np.isnan(old) & np.isnan(new))
                not_finite += int(np.count_nonzero(~finite & ~same))
                gaps, old = gaps[finite], old[finite]
                share = float((gaps / count).sum())
            gap_norm, old_norm = hypot(gap_norm, _norm(gaps)), hypot(old_norm, _norm(old))
        mean += share
        different += int(np.count_nonzero(gaps != 0))
        largest = max(largest, float(gaps.max(initial=0)))
    relative = gap_norm / old_norm if old_norm else inf if gap_norm else 0.0
    known = relative if isfinite(relative) else None
    return Distance(count, different + not_finite, largest, mean, not_finite, known)


def _norm(values: Array) -> float:
    wide = values.astype(np.result_type(values, np.float32), copy=False)
    if wide.dtype == np.float32 and 1e-30 < (square := np.einsum("i,i", wide, wide)) < inf:
        return sqrt(square)
    return sqrt(np.square(np.abs(wide), dtype=float).sum())


def _gaps(old: Array, new: Array) -> Array:
    common = np.result_type(old, new)
    if common.kind in "iu":
        # As unsigned numbers, the gaps of even the widest integers are exact.
        return (np.maximum(old, new) - np.minimum(old, new)).view(f"u{common.itemsize}")
    return np.abs(np.subtract(old, new, dtype=np.result_type(common, np.float32)))


def values_in(data_type: int, raw: bytes) -> Array:
    form = datatypes.FORMATS[data_type]
    if data_type in DTYPES:
        return np.frombuffer(raw, DTYPES[data_type])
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
