"""Whether two outputs hold the same numbers, to within the rounding of their type."""

from __future__ import annotations

from collections.abc import Iterable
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


class Closeness(NamedTuple):
    difference: str = ""
    """How the outputs differ, if they do."""
    largest_gap: float = 0.0
    evidence: int = 0
    """How many values were compared, other than NaN and infinities."""


def tolerance_for(data_types: Iterable[int]) -> float | None:
    """That of the coarsest type; None if the arrays must tell. The smallest floats have none."""
    return max((_TOLERANCES[t] for t in data_types if t in _TOLERANCES), default=None)


def closeness(old: Any, new: Any, tolerance: float | None) -> Closeness:
    """Compare tensors, or sequences, maps or optionals of them."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() != new.keys():
            return Closeness("the maps have different keys")
        values = np.array([*old.values()]), np.array([new[key] for key in old])
        return closeness(*values, _TOLERANCES[datatypes.FLOAT] if tolerance is None else tolerance)
    if isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            return Closeness(f"the sequence had {len(old):,} items and now has {len(new):,}")
        return combined(
            "item", [closeness(*pair, tolerance) for pair in zip(old, new, strict=True)]
        )
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return _of_arrays(old, new, tolerance)
    if old is None and new is None:
        return Closeness(evidence=1)
    return Closeness("it is another kind of value")


def combined(noun: str, parts: list[Closeness]) -> Closeness:
    differences = (f"in {noun} {i}, {p.difference}" for i, p in enumerate(parts) if p.difference)
    largest_gap = max((part.largest_gap for part in parts), default=0.0)
    return Closeness(next(differences, ""), largest_gap, sum(part.evidence for part in parts))


def has_nans(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(has_nans, value))
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())


def _of_arrays(old: Any, new: Any, tolerance: float | None) -> Closeness:
    if old.shape != new.shape:
        return Closeness(f"the shape was {spell_dims(old.shape)} and is {spell_dims(new.shape)}")
    kinds = {old.dtype.kind, new.dtype.kind}
    shape, old, new = old.shape, old.ravel(), new.ravel()
    if not kinds <= set("biufc"):
        wrong, gaps, evidence = old.astype(object) != new.astype(object), None, old.size
    elif kinds <= set("biu") and not tolerance:
        wrong, gaps, evidence = old != new, None, old.size
    else:
        if tolerance is None:
            width = min(array.itemsize for array in (old, new) if array.dtype.kind in "fc")
            tolerance = _TOLERANCES[_BY_WIDTH.get(width, datatypes.DOUBLE)]
        wrong, gaps, evidence = _beyond(tolerance, old, new)
    largest_gap = 0.0 if gaps is None else float(gaps.max(initial=0))
    if not wrong.any():
        return Closeness("", largest_gap, evidence)
    places = np.flatnonzero(wrong)
    worst = places[0 if gaps is None else gaps[places].argmax()]
    place = spell_dims(map(int, np.unravel_index(worst, shape)))
    values = f"{_spelled(old[worst])} became {_spelled(new[worst])}"
    if old.size > 1:
        values = f"{len(places):,} of {old.size:,} values differ; at {place}, {values}"
    return Closeness(values, largest_gap, evidence)


def _beyond(tolerance: float, old: Any, new: Any) -> tuple[Any, Any, int]:
    wide = np.result_type(old, new, np.float32)
    old, new = old.astype(wide, copy=False), new.astype(wide, copy=False)
    finite = np.isfinite(old) & np.isfinite(new)
    # A value near zero has the rounding errors of the ordinary ones that cancelled in it. The
    # median stays ordinary beside a mask's huge values.
    magnitudes = np.abs(old[finite & (old != 0)])
    middle = (magnitudes.size - 1) // 2
    typical = np.partition(magnitudes, middle)[middle] if magnitudes.size else 0
    with np.errstate(all="ignore"):
        gaps = np.where(finite, np.abs(new - old), 0)
        close = gaps <= tolerance * np.abs(old) + tolerance * min(typical, 1e3)
    same = (old == new) | (np.isnan(old) & np.isnan(new))
    return ~(same | (finite & close)), gaps, int(finite.sum())


def _spelled(value: Any) -> str:
    return repr(value[:50]) if isinstance(value, str) else str(value)
