"""Recognising the tables of sines and cosines that encode positions."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.transforms.resizing.arrays import Array

_FEWEST_ROWS = 4
_USUAL_BASES = (1e4, 1e3, 1e5, 1e6, 1e7, 100.0)


def find_sinusoids(table: Array) -> tuple[Array, Array] | None:
    """Each column's frequency and whether it is a sine, for a table with a row for each position.

    The frequencies must fall geometrically from 1, and every entry must fit up to its rounding.
    """
    import numpy as np

    length, width = table.shape
    if length < _FEWEST_ROWS or width < 2 or not np.isin(table[0], (0, 1)).all():
        return None
    if not (np.abs(table) <= 1).all():
        return None
    is_sine, positions = table[0] == 0, np.arange(length)[:, None]
    seen = np.where(is_sine, np.arcsin(table[1].astype("f8")), np.arccos(table[1].astype("f8")))
    rounding = np.finfo(table.dtype if table.itemsize < 4 else "f4").eps
    for exponents in _layouts(width):
        second = np.where(exponents > 0, exponents, np.inf).argmin()
        with np.errstate(all="ignore"):
            estimate = seen[second] ** (-1 / exponents[second])
        for base in (*_USUAL_BASES, float(f"{estimate:.1e}"), float(f"{estimate:.2e}")):
            frequencies = (base**-exponents) if 1 < base < 1e12 else np.zeros(width)
            angles = positions * frequencies
            error = np.abs(np.where(is_sine, np.sin(angles), np.cos(angles)) - table)
            # Exporters compute the frequencies and the angles in FLOAT.
            if (error <= rounding + 2e-6 * angles).all():
                return frequencies.astype("f4"), is_sine
    return None


def _layouts(width: int) -> Iterator[Array]:
    """Each column's exponent: every frequency once, in both halves, or twice in a row."""
    import numpy as np

    columns, half = np.arange(width), width // 2
    yield columns / width
    if width % 2 == 0:
        for divisor in filter(None, (half, half - 1)):
            yield columns % half / divisor
            yield columns // 2 / divisor
