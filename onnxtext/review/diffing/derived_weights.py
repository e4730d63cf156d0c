"""Telling that a new weight is an old one, transposed, converted or quantised."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from onnxtext.codec import datatypes
from onnxtext.diagnostics import AccessError, Error
from onnxtext.graph.model import Value
from onnxtext.graph.named_tensors import stored_array
from onnxtext.review.diffing.counterparts import Counterparts
from onnxtext.review.diffing.distance import Array, measure_arrays
from onnxtext.review.diffing.findings import Distance
from onnxtext.review.fixed_values import FixedValues, is_real
from onnxtext.review.pairing import reads_of

_MOST_ELEMENTS = 1 << 30
_ELEMENTS_AT_ONCE = 1 << 16
_MOST_CANDIDATES = 8
_LARGEST_ERROR = 0.5
"""Beyond this relative difference, two weights have nothing to do with each other."""


class Derivation(NamedTuple):
    old: Value
    is_transposed: bool
    scale: Value | None = None
    zero_point: Value | None = None
    axis: int = 0
    """Along which the scales lie."""


def explain(
    sides: Counterparts, new: Value, candidates: Sequence[Value]
) -> tuple[Derivation, Distance] | None:
    """How a weight was made from one of these old ones, and how far it is from that."""
    tensor = sides.new[new].tensor
    ways = [
        way
        for old in candidates[:_MOST_CANDIDATES]
        for transposes in _layouts(tuple(sides.old[old].tensor.dims), tuple(tensor.dims))
        for way in _encodings(sides, new, Derivation(old, transposes))
    ]
    if not ways or datatypes.element_count(tensor.dims) > _MOST_ELEMENTS:
        return None
    best: tuple[float, Derivation] | None = None
    try:
        values, loaded = _load(sides.new, new), None
        for way in ways:
            if not loaded or loaded[0] != way.old:
                loaded = way.old, _load(sides.old, way.old)
            first = islice(_pieces(sides, way, loaded[1], values), 1)
            error = measure_arrays(values.size, first).relative
            if error is not None and error < (best[0] if best else _LARGEST_ERROR):
                best = error, way
        if best is None or loaded is None:
            return None
        way = best[1]
        old = loaded[1] if loaded[0] == way.old else _load(sides.old, way.old)
        return way, measure_arrays(values.size, _pieces(sides, way, old, values))
    except AccessError:
        raise
    except (Error, ValueError):
        return None


def _layouts(old: tuple[int, ...], new: tuple[int, ...]) -> Iterator[bool]:
    if [size for size in old if size != 1] == [size for size in new if size != 1]:
        yield False
    if len(old) == 2 and old[::-1] == new:
        yield True


def _encodings(sides: Counterparts, new: Value, way: Derivation) -> Iterator[Derivation]:
    before, after = sides.old[way.old].tensor, sides.new[new].tensor
    if not all(it.data_type in datatypes.FORMATS for it in (before, after)):
        return
    if "COMPLEX" in datatypes.type_name(before.data_type) + datatypes.type_name(after.data_type):
        return
    yield way
    if not is_real(before.data_type) or before.data_type == after.data_type:
        return
    nearby = {value: sides.new[value].tensor for value in _constants_near(sides, new)}
    for scale, scales in nearby.items():
        count = datatypes.element_count(scales.dims)
        axes = [0] if count == 1 else [at for at, size in enumerate(after.dims) if size == count]
        zero_points = [
            value
            for value, it in nearby.items()
            if it.data_type == after.data_type and datatypes.element_count(it.dims) == count
        ]
        for axis in axes if is_real(scales.data_type) else ():
            for zero_point in (*zero_points, None):
                yield way._replace(scale=scale, zero_point=zero_point, axis=axis)


def _constants_near(sides: Counterparts, weight: Value) -> list[Value]:
    """Integer arithmetic applies the scale a few nodes later, multiplied with that of the data."""
    nodes = level = weight.readers[:1]
    for _ in range(2):
        level = [it for node in level if node.outputs for it in node.output().readers[:1]]
        nodes = nodes + level
    reads = [value for node in nodes for value in reads_of(node) if value]
    reads += [it for value in reads if value.producer for it in reads_of(value.producer) if it]
    found = [sides.new[value] for value in reads if value in sides.new]
    sources = (it.source for it in found if it.is_stored and it.source != weight)
    return list(dict.fromkeys(sources))[:_MOST_CANDIDATES]


def _load(side: FixedValues, value: Value) -> Array:
    values: Array = stored_array(side.model, side[value].tensor, value.name)
    return values


def _pieces(
    sides: Counterparts, way: Derivation, old: Array, new: Array
) -> Iterator[tuple[Array, Array]]:
    old = old.T if way.is_transposed else old.reshape(new.shape)
    shape = [-1 if axis == way.axis else 1 for axis in range(new.ndim)]
    scale, zero_point = (
        np.broadcast_to(_load(sides.new, it).reshape(shape), new.shape) if it else None
        for it in (way.scale, way.zero_point)
    )
    step = max(1, _ELEMENTS_AT_ONCE * len(new) // new.size)
    for start in range(0, len(new), step):
        rows = slice(start, start + step)
        piece = new[rows]
        if scale is not None:
            with np.errstate(all="ignore"):
                piece = piece.astype(np.float32) - (0 if zero_point is None else zero_point[rows])
                piece = piece * scale[rows]
        yield old[rows].ravel(), piece.ravel()
