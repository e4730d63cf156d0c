"""Whether two outputs hold the same numbers, to within the rounding of their type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtext.codec import datatypes
from onnxtext.ops.types import spell_dims

_TOLERANCES = {
    datatypes.DOUBLE: 1e-9,
    datatypes.COMPLEX128: 1e-9,
    datatypes.FLOAT: 1e-4,
    datatypes.COMPLEX64: 1e-4,
    datatypes.FLOAT16: 1e-2,
    datatypes.BFLOAT16: 5e-2,
}
_BY_WIDTH = {2: datatypes.FLOAT16, 4: datatypes.FLOAT}
_ENOUGH_VALUES = 4
"""So many values of a row or column show its scale. Fewer may be small by chance."""
_MOST_SAMPLED = 64
MASK_SIZE = 1e4
"""Equal values from this size on are mostly a mask's, and are left out of relative errors."""
MINUS_INFINITY = -1e30
"""An inner value from here down stands for minus infinity, and its size means nothing."""


class Closeness(NamedTuple):
    difference: str = ""
    """How the outputs differ, if they do."""
    evidence: int = 0
    """How many values were compared, other than NaN and infinities."""
    largest_error: float = 0.0
    relative_error: float = 0.0
    """The norm of the difference over that of the old values."""
    cosine: float = 1.0
    is_measured: bool = True
    """Whether the errors mean anything, which they do not for strings or different shapes."""


def tolerance_for(data_types: Iterable[int]) -> float | None:
    """That of the coarsest type; None if the arrays must tell. The smallest floats have none."""
    return max((_TOLERANCES[t] for t in data_types if t in _TOLERANCES), default=None)


def tolerance_of(*arrays: Any) -> float:
    """That of the narrowest floats."""
    width = min((array.itemsize for array in arrays if array.dtype.kind in "fc"), default=0)
    return _TOLERANCES[_BY_WIDTH.get(width, datatypes.DOUBLE)]


def closeness(old: Any, new: Any, tolerance: float | None, others: Sequence[Any] = ()) -> Closeness:
    """Compare tensors, or sequences, maps or optionals of them.

    `others` are what the old model gave for other inputs. They tell which places hold small values.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return closeness([old], [new], tolerance)
    if isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            return unlike(f"the sequence had {len(old):,} items and now has {len(new):,}")
        if old and all(isinstance(item, dict) for item in (*old, *new)):
            return _of_maps(old, new, tolerance)
        pairs = zip(old, new, strict=True)
        return combined([closeness(*pair, tolerance) for pair in pairs], "item")
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return _of_arrays(old, new, tolerance, others)
    if old is None and new is None:
        return Closeness(evidence=1)
    return unlike("it is another kind of value")


def unlike(how: str) -> Closeness:
    return Closeness(how, is_measured=False)


def combined(parts: Sequence[Closeness], noun: str = "") -> Closeness:
    """The first difference and the worst errors. A `noun` says in which part the difference is."""
    differences = (
        f"in {noun} {index}, {part.difference}" if noun else part.difference
        for index, part in enumerate(parts)
        if part.difference
    )
    return Closeness(
        next(differences, ""),
        sum(part.evidence for part in parts),
        max((part.largest_error for part in parts), default=0.0),
        max((part.relative_error for part in parts), default=0.0),
        min((part.cosine for part in parts), default=1.0),
        all(part.is_measured for part in parts),
    )


def nan_count(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(nan_count, value))
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return int(np.isnan(value).sum()) if is_float else 0


def are_identical(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_identical, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    return type(first) is type(second) and bool(first == second)


def _of_maps(old: list[Any], new: list[Any], tolerance: float | None) -> Closeness:
    if any(one.keys() != other.keys() for one, other in zip(old, new, strict=True)):
        return unlike("the maps have different keys")
    if any(item.keys() != old[0].keys() for item in old):
        pairs = zip(old, new, strict=True)
        return combined([closeness(*pair, tolerance) for pair in pairs], "item")
    tables = [np.array([[item[key] for key in old[0]] for item in side]) for side in (old, new)]
    is_open = tolerance is None and tables[0].dtype.kind == "f"
    return closeness(tables[0], tables[1], _TOLERANCES[datatypes.FLOAT] if is_open else tolerance)


def _of_arrays(old: Any, new: Any, tolerance: float | None, others: Sequence[Any]) -> Closeness:
    if old.shape != new.shape:
        return unlike(f"the shape was {spell_dims(old.shape)} and is {spell_dims(new.shape)}")
    kinds = {old.dtype.kind, new.dtype.kind}
    if not kinds <= set("biufc"):
        wrong = np.asarray(old.astype(object) != new.astype(object))
        return Closeness(_described(old, new, wrong, wrong), old.size, is_measured=False)
    if old.dtype == new.dtype and np.array_equal(old, new):
        return Closeness(evidence=int(np.isfinite(old).sum()))
    wide = np.result_type(old, new, np.float32)
    with np.errstate(all="ignore"):
        before, after = (np.atleast_1d(side).astype(wide, copy=False) for side in (old, new))
        finite = np.isfinite(before) & np.isfinite(after)
        gaps = np.where(finite, np.abs(after - before), 0)
        if kinds <= set("biu") and not tolerance:
            wrong = np.atleast_1d(old != new)
        else:
            tolerance = tolerance_of(old, new) if tolerance is None else tolerance
            wrong = ~(finite | (before == after) | (np.isnan(before) & np.isnan(after)))
            wrong |= _beyond(tolerance, np.abs(before), gaps, others)
        counts = finite & ((gaps > 0) | (np.abs(before) < MASK_SIZE))
        errors = _relative_error_and_cosine(before[counts], after[counts])
    difference = _described(old, new, wrong, np.where(finite, gaps, np.inf))
    return Closeness(difference, int(finite.sum()), float(gaps.max(initial=0)), *errors)


def _relative_error_and_cosine(old: Any, new: Any) -> tuple[float, float]:
    if np.array_equal(old, new):
        return 0.0, 1.0
    # Squares must neither overflow nor vanish.
    scale = max(np.abs(old).max(), np.abs(new).max())
    old, new = (side.astype(np.result_type(side, np.float64)) / scale for side in (old, new))
    before, after, gap = (float(np.linalg.norm(it)) for it in (old, new, new - old))
    cosine = float(np.vdot(old, new).real) / before / after if before and after else 0.0
    return gap / (before or after), min(cosine, 1.0)


def _beyond(tolerance: float, sizes: Any, gaps: Any, others: Sequence[Any]) -> Any:
    """Which gaps rounding does not explain. `sizes` are the magnitudes of the old values."""
    excess = gaps - tolerance * sizes
    suspect = excess > 0
    if not suspect.any():
        return suspect
    # A value near zero has the rounding errors of the ordinary ones that cancelled in it. What is
    # ordinary is asked of the whole output, and of each row and column that the value lies in.
    alike = (it for it in others if isinstance(it, np.ndarray) and it.ndim == sizes.ndim)
    runs = [sizes, *(np.abs(it).astype(sizes.dtype) for it in alike)]
    runs = [np.where(np.isfinite(run), run, 0) for run in runs]
    seen_rounding = 4 * float(gaps[~suspect].max(initial=0))
    last_bits = tolerance / 250 * min(1.0, float(runs[0].max()))
    known = np.concatenate([run[run > 0] for run in runs])
    median, low = np.quantile(known, [0.5, 0.05], method="lower") if known.size else (0, 0)
    wrong = excess > tolerance * min(median, 1e3) + min(seen_rounding, last_bits)

    def exceeds(typical: Any, is_sure: Any) -> Any:
        # Where values are surely small, the rounding of large ones excuses no gross error.
        gross = np.maximum(max(0.1, 10 * tolerance) * typical, last_bits)
        rounding = np.where(
            is_sure, np.minimum(seen_rounding, gross), max(seen_rounding, last_bits)
        )
        return (excess > tolerance * typical + rounding) & (typical > 0)

    # Of values that are small only by chance, a twentieth lie below a tenth of the median.
    wrong |= exceeds(10 * low, known.size >= 20 * _ENOUGH_VALUES)
    for axis, length in enumerate(sizes.shape):
        if length > 1:
            typical, count = _slice_medians([r for r in runs if r.shape[axis] == length], axis)
            shape = [-1 if at == axis else 1 for at in range(sizes.ndim)]
            wrong |= exceeds(typical.reshape(shape), count.reshape(shape) >= _ENOUGH_VALUES)
    return wrong


def _slice_medians(runs: list[Any], axis: int) -> tuple[Any, Any]:
    """For each index of an axis, the median of the values other than 0, and how many those are."""
    rows = [np.moveaxis(run, axis, 0).reshape(run.shape[axis], -1) for run in runs]
    table = np.sort(np.hstack([row[:, :: row.shape[1] // _MOST_SAMPLED | 1] for row in rows]))
    count = np.count_nonzero(table, axis=1)
    return table[np.arange(len(table)), table.shape[1] - 1 - count // 2], count


def _described(old: Any, new: Any, wrong: Any, gaps: Any) -> str:
    places = np.flatnonzero(wrong)
    if not places.size:
        return ""
    worst = places[gaps.ravel()[places].argmax()]
    values = f"{_spelled(old.flat[worst])} became {_spelled(new.flat[worst])}"
    if old.size == 1:
        return values
    place = spell_dims(map(int, np.unravel_index(worst, old.shape)))
    return f"{len(places):,} of {old.size:,} values differ; at {place}, {values}"


def _spelled(value: Any) -> str:
    return repr(value[:50]) if isinstance(value, str) else str(value)
