"""Finding a value among the old model's by its numbers, where the graphs do not show the pair."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

_LEAST_SIZE = 4
_MOST_CANDIDATES = 12
_WEIGHTS = np.random.default_rng(0).standard_normal(64)


class Lookalikes:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._by_size: dict[int, list[tuple[float, str]]] = {}
        for name, array in values.items():
            if found := _fingerprint(array):
                self._by_size.setdefault(array.size, []).append((found[0], name))
        for entries in self._by_size.values():
            entries.sort()

    def of(self, array: Any) -> list[str]:
        """Those that may hold the same numbers in the same order. Equal shapes come first."""
        if not (found := _fingerprint(array)):
            return []
        (number, scale), entries = found, self._by_size.get(array.size, [])
        place = bisect_left(entries, (number, ""))
        near = entries[max(0, place - _MOST_CANDIDATES // 2) : place + _MOST_CANDIDATES // 2]
        names = [name for other, name in near if abs(other - number) <= 0.01 * scale]
        return sorted(names, key=lambda name: self._values[name].shape != array.shape)


def _fingerprint(array: Any) -> tuple[float, float] | None:
    """A random sum of some entries, and their norm. None if a match would prove nothing."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        return None
    places = np.linspace(0, array.size - 1, min(array.size, len(_WEIGHTS)), dtype=int)
    sample = np.nan_to_num(array.flat[places].astype(float)).clip(-1e4, 1e4)
    if array.size < _LEAST_SIZE or sample.min() == sample.max():
        return None
    return float(sample @ _WEIGHTS[: len(sample)]), float(np.linalg.norm(sample))
