"""Arithmetic on the entries of the small tensors that hold shapes.

An entry is a number, a dim, a Ratio, or None for any number at all. Sizes, and what is computed
from them, are taken to fit the types that a model puts them in, unless a number in the formula
fills half of the type by itself.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

from onnxtext.codec.datatypes import BOOL, DOUBLE, FLOAT, INT32, INT64, LARGEST_FLOAT
from onnxtext.ops.dims import (
    Dim,
    Expression,
    at_most,
    exact_quotient,
    floor_divide,
    maximum,
    minimum,
    multiply,
    subtract,
)
from onnxtext.ops.entry import Shapes
from onnxtext.ops.types import UNKNOWN, Data, Entry, Fact, Ratio, ValueType
from onnxtext.ops.view import NodeView

Sizes = tuple[int, ...]
ValueRule = Callable[[NodeView, Sizes], Iterable[Entry] | None]

_INTEGER_LIMITS = {INT32: 1 << 31, INT64: 1 << 63}
_SAFE_FACTORS = {INT32: 1 << 30, INT64: 1 << 62, FLOAT: 1 << 23, DOUBLE: 1 << 52}


def is_number(entry: Entry) -> bool:
    return isinstance(entry, int | float)


def converted_entry(entry: Entry, elem: int) -> Entry:
    """An entry as a tensor of this type holds it."""
    if not isinstance(entry, int | float):
        if elem == BOOL:
            dim = entry.size if isinstance(entry, Ratio) else entry
            return minimum(maximum(dim, multiply(dim, -1)), 1)
        size = entry.size if isinstance(entry, Ratio) else entry
        factors = size.terms.values() if isinstance(size, Expression) else ()
        if any(abs(factor) >= _SAFE_FACTORS[elem] for factor in factors):
            return None
        is_cut = isinstance(entry, Ratio) and elem in _INTEGER_LIMITS
        return truncated(*entry) if is_cut and isinstance(entry, Ratio) else entry
    if not math.isfinite(entry):
        return None
    if elem == BOOL:
        return int(bool(entry))
    if elem == DOUBLE:
        return float(entry)
    if elem == FLOAT:
        fits = abs(entry) <= LARGEST_FLOAT
        return float(struct.unpack("f", struct.pack("f", entry))[0]) if fits else None
    limit = _INTEGER_LIMITS[elem]
    return int(entry) if -limit <= entry < limit else None


def truncated(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient of integers, which ONNX rounds towards zero."""
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, int) and divisor < 0:
        return truncated(multiply(dividend, -1), -divisor)
    if not at_most(0, divisor):
        return None
    above, below = maximum(dividend, 0), maximum(multiply(dividend, -1), 0)
    return subtract(floor_divide(above, divisor), floor_divide(below, divisor))


def as_dim(entry: Entry) -> Dim:
    """An entry that is a whole number for certain, or else None."""
    if isinstance(entry, float):
        return int(entry) if entry.is_integer() and abs(entry) < 1 << 24 else None
    return None if isinstance(entry, Ratio) else entry


def pick(fact: Fact, indices: Sequence[Sequence[int]], order: Sequence[int] = ()) -> list[Entry]:
    """The entries at all combinations of each axis's `indices`, with the axes in `order`."""
    sizes: Any = fact.dims
    offsets = [
        [index * prod(sizes[axis + 1 :]) for index in indices[axis]]
        for axis in order or range(len(sizes))
    ]
    return [fact.data[sum(place)] if fact.data else None for place in itertools.product(*offsets)]


def whole_axes(node: NodeView) -> list[Sequence[int]]:
    """All indices of each axis of a first input whose entries are known."""
    sizes: Any = node.dims()
    if node.fact().data is None:
        node.lack("data", 0)
    return [range(size) for size in sizes]


def broadcast_entries(fact: Fact, sizes: Sizes) -> Sequence[Entry]:
    if fact.data is None or fact.dims is None or len(fact.dims) > len(sizes):
        return [None] * prod(sizes)
    if fact.dims == sizes:
        return fact.data
    own = (1,) * (len(sizes) - len(fact.dims)) + fact.dims
    indices = [range(n) if dim == n else [0] * n for dim, n in zip(own, sizes, strict=True)]
    return pick(Fact(ValueType(fact.elem, own), fact.data), indices)


def entrywise(function: Callable[..., Entry]) -> ValueRule:
    """The value of an operator that broadcasts its inputs and applies `function` to each entry."""

    def rule(node: NodeView, sizes: Sizes) -> Iterable[Entry] | None:
        # Before opset 7, `axis` aligned the operands in another way.
        if node.has_attribute("axis") or not any(fact and fact.data for fact in node.facts):
            return None
        return map(function, *(broadcast_entries(fact or UNKNOWN, sizes) for fact in node.facts))

    return rule


def unchanged_entries(node: NodeView, sizes: Sizes) -> Data | None:
    return node.fact().data


def same_shape(node: NodeView) -> Shapes:
    return node.dims()
