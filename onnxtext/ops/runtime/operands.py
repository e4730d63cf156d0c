"""What the rules of onnxruntime's operators share. Many are an ONNX operator on some inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from onnxtext.ops.batching.changes import BatchRule
from onnxtext.ops.batching.lanes import Lane, aligned, lanes
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import Dim, Dims, differ, floor_divide, product
from onnxtext.ops.entry import OperatorEntry, Row, Scaling, rows
from onnxtext.ops.types import Fact, ValueType, spell_dims
from onnxtext.ops.view import Misfit, NodeView

LAYER = OperatorEntry(family="layer")
PRODUCT = LAYER._replace(scaling=Scaling.CONTRACTION)
NORM = LAYER._replace(scaling=Scaling.BOUNDED)

_OPSET = 19
"""The version of ONNX's operators that onnxruntime's own behave like."""


def runtime_rows(names: str, entry: OperatorEntry, domain: str = "com.microsoft") -> list[Row]:
    return rows(", ".join(f"{name} 1" for name in names.split()), entry, domain)


def standard(family: Iterable[Row], op_type: str) -> OperatorEntry:
    return [it.entry for it in family if it.op_type == op_type and it.versions[0] <= _OPSET][-1]


class _Operands(NodeView):
    def __init__(self, node: NodeView, slots: tuple[int, ...], shapes: Mapping[int, Dims]) -> None:
        given = {slot: Fact(ValueType(0, dims)) for slot, dims in shapes.items()}
        facts = (given.get(it, node.fact(it)) if node.has_input(it) else None for it in slots)
        super().__init__(node.operator, tuple(facts))
        self.opset = _OPSET
        self._slots = slots

    def own_slots(self, slots: Iterable[int]) -> tuple[int, ...]:
        return tuple(self._slots[slot] for slot in slots if slot < len(self._slots))

    def input_name(self, slot: int) -> str:
        return super().input_name(self._slots[slot])


def shape_as(
    entry: OperatorEntry, node: NodeView, *slots: int, shapes: Mapping[int, Dims] = {}
) -> Dims:
    """The result of an ONNX operator on these inputs, where `shapes` stand in for their own."""
    view = _Operands(node, slots, shapes)
    assert entry.shape
    try:
        found: Any = entry.shape(view)
    except Misfit as misfit:
        raise Misfit(misfit.reason, *view.own_slots(misfit.slots)) from None
    node.demands += [it._replace(slots=view.own_slots(it.slots)) for it in view.demands]
    result: Dims = found[0] if isinstance(found, list) else found
    return result


def holds(node: NodeView, slot: int, *counts: Dim, source: int = 0) -> None:
    """An input, if it is given, must have one of these numbers of elements, in whatever shape."""
    dims = node.fact(slot).dims
    if dims is not None and all(differ(product(dims), count) for count in counts):
        wanted = " or ".join(map(str, dict.fromkeys(counts)))
        reason = f"{node.input_name(slot)} is {spell_dims(dims)}, and its size must be {wanted}"
        raise Misfit(reason, source, slot)


def single(node: NodeView, *slots: int) -> None:
    """Each of these inputs, if it is given, must be one number."""
    for slot in slots:
        holds(node, slot, 1, source=slot)


def together(node: NodeView, *slots: int) -> None:
    """These optional inputs must be given all or not at all."""
    names = " and ".join(map(node.input_name, slots))
    node.require(len({*map(node.has_input, slots)}) == 1, f"{names} go together", *slots)


def positive(node: NodeView, name: str) -> int:
    number = int(node.attribute(name, 0))
    node.require(number > 0, f"{name} must be at least 1")
    return number


def share_of(node: NodeView, size: Dim, parts: int, what: str, slot: int = 0) -> Dim:
    """One of the equal parts into which an axis is cut."""
    node.require(
        not (isinstance(size, int) and size % parts), f"{size} is not {parts} {what}", slot
    )
    return floor_divide(size, parts)


def is_ranked(node: NodeView, slot: int) -> bool:
    return node.fact(slot).dims is not None


def by_rows(*slots: int, broadcasting: tuple[int, ...] = (), any_rank: bool = False) -> BatchRule:
    """For an operator that works along the last axis of these inputs, and keeps the others."""

    def list_lanes(site: Site) -> Iterator[Lane]:
        rank = site.rank()
        for axis in (*range(rank - 1), *([-1] if any_rank else [])):
            yield Lane(aligned(site, slots, axis, rank), axis, broadcasting)

    return lanes(list_lanes)
