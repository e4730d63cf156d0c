"""Random numbers in several styles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxtext.running.axes import Shape
from onnxtext.running.roles import Role

_ORDINARY = ("normal", "wide", "shifted")
VARIED = (*_ORDINARY, "negative", "positive", "wider") * 2
EXTREME = ("wider", "huge", "bytes", "tiny", "halves")
_SPREADS = {"wide": 3, "wider": 10, "huge": 100, "tiny": 0.01}
SPANS = {"negative": (-8, 8), "halves": (0, 2), "bytes": (0, 255), "huge": (-5000, 5000)}
"""The range of plain integers, in the aimed runs with these styles of floats."""


def floats(generator: Any, shape: Shape, style: str) -> Any:
    if style == "negative":
        return -generator.uniform(0, 2, shape)
    if style == "halves":
        # Real data has zeros, ties and whole numbers, which noise never hits.
        halves = np.array(generator.integers(-3, 4, shape) / 2)
        halves.flat[:1] = 0
        return halves
    if style == "bytes":
        return generator.uniform(0, 255, shape)
    if style == "positive" or (math.prod(shape) == 1 and style in _ORDINARY):
        # A lone number is mostly a scale or a rate.
        return generator.uniform(0.5 if math.prod(shape) <= 4 else 0.01, 1, shape)
    noise = generator.standard_normal(shape, np.float32) * _SPREADS.get(style, 1)
    if style == "shifted":
        # Pooling averages noise away, but not the mean that each channel of real data has.
        return noise + generator.standard_normal(shape[:2] + (1,) * (len(shape) - 2), np.float32)
    return noise


def sprinkled(generator: Any, data: Any, role: Role) -> Any:
    """Half of the floats become the numbers that the graph tests for, or their neighbours."""
    special = [*role.gaps, *(number + step for step in (0, 1, -1) for number in role.constants)]
    places = generator.permutation(data.size if special else 0)[: (data.size + 1) // 2]
    data.flat[places] = np.resize(special, places.size)
    return data


def from_list(generator: Any, shape: Shape, listed: list[Any]) -> Any:
    """Some floats lie a little above or below the listed ones, which may be thresholds."""
    if isinstance(listed[0], bytes):
        words = np.array([word.decode(errors="replace") for word in listed], object)
        return generator.choice(words, shape)
    data = generator.choice(listed, shape)
    return data * generator.choice([0.99, 1, 1.01], shape) if data.dtype.kind == "f" else data
