"""Sizes as products, which tell that two are equal even where neither is known."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import NamedTuple

from onnxtext.graph.members import Node, Value
from onnxtext.graph.operators import attribute_value
from onnxtext.graph.types import UNKNOWN, Fact

_KEEP_ENTRIES = frozenset({"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_MOST_NODES_FOLLOWED = 32


class Axis(NamedTuple):
    """Stands for a size that has no symbol."""

    value: Value
    position: int


Factors = list[int | str | Axis]


def sizes_of(value: Value) -> list[Factors] | None:
    """The factors of each of a value's dims; None if its rank is unknown."""
    dims = _fact(value).dims
    if dims is None:
        return None
    entries = _target_entries(value.producer)
    sizes = []
    for axis, dim in enumerate(dims):
        traced = None if isinstance(dim, int) else _factors(entries.get(axis))
        sizes.append(traced or [Axis(value, axis) if dim is None else dim])
    return sizes


def product(factors: Factors) -> tuple[int, Counter[str | Axis]]:
    """The product of the known factors, and the others."""
    known = prod(factor for factor in factors if isinstance(factor, int))
    return known, Counter(factor for factor in factors if not isinstance(factor, int))


def spell_sizes(sizes: list[Factors]) -> str:
    products = ("*".join("?" if isinstance(f, Axis) else str(f) for f in size) for size in sizes)
    return f"[{', '.join(products)}]"


def _fact(value: Value | None) -> Fact:
    return value.scope.model.facts.fact_of(value) if value else UNKNOWN


def _writer(value: Value | None, *op_types: str) -> Node | None:
    node = value.producer if value else None
    return node if node and node.op_type in op_types and not node.domain else None


def _target_entries(reshape: Node | None) -> dict[int, Value]:
    """The single numbers from which a Reshape's target is put together, by their axis."""
    is_reshape = reshape and reshape.op_type == "Reshape" and not reshape.domain
    concat = _writer(reshape.input(1), "Concat") if reshape and is_reshape else None
    entries, axis = {}, 0
    for piece in map(concat.input, range(len(concat.inputs))) if concat else ():
        length, *others = _fact(piece).dims or [None]
        if piece is None or others or not isinstance(length, int):
            break
        if length == 1:
            entries[axis] = piece
        axis += length
    return entries


def _factors(number: Value | None) -> Factors | None:
    """What a single number is the product of, if all of that is positive."""
    pending, factors = [number], Factors()
    for _ in range(_MOST_NODES_FOLLOWED):
        if not pending:
            return factors
        value = pending.pop()
        known = (_fact(value).data or [None])[0]
        if isinstance(known, str) or (isinstance(known, int) and known > 0):
            factors.append(known)
        elif node := _writer(value, "Mul"):
            pending += [node.input(1), node.input(0)]
        elif node := _writer(value, *_KEEP_ENTRIES):
            pending.append(node.input(0))
        elif known is None and (axis := _axis_read(value)):
            factors.append(axis)
        else:
            break
    return None


def _axis_read(number: Value | None) -> Axis | None:
    """The axis whose size a single number is, by Shape alone or with a Gather or Slice behind."""
    index: object = 0
    if pick := _writer(number, "Gather", "Slice"):
        is_plain = (
            pick.op_type == "Gather" or not pick.input(4) or _fact(pick.input(4)).data == (1,)
        )
        index = (_fact(pick.input(1)).data or [None])[0] if is_plain else None
        number = pick.input(0)
    shape = _writer(number, "Shape")
    source = shape.input(0) if shape else None
    if not (shape and source and isinstance(index, int)):
        return None
    axes = range(len(_fact(source).dims or ()))
    axes = axes[attribute_value(shape, "start") : attribute_value(shape, "end")]
    return Axis(source, axes[index]) if -len(axes) <= index < len(axes) else None
