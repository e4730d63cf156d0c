"""What a graph does with each of its inputs, which tells what data exercises it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from onnxtext.analysis.trace import Trace
from onnxtext.codec.datatypes import BOOL
from onnxtext.ops.batching import sites
from onnxtext.ops.batching.sites import Site, Tensor
from onnxtext.ops.dims import Dim, is_known, symbols_in
from onnxtext.ops.table import entry_for
from onnxtext.running.size_solver import Need

_LARGEST_THRESHOLD = 1 << 12
"""A size that a branch asks for is not run beyond this."""


@dataclass
class Role:
    rows: list[Dim] = field(default_factory=list)
    """The lengths of the axes that it indexes."""
    constants: list[float] = field(default_factory=list)
    """The numbers that it is compared with."""
    listed: list[Any] = field(default_factory=list)
    """The categories or thresholds that a node has for it."""
    is_mask: bool = False
    is_size: bool = False
    """Whether its numbers may decide a shape, or how long a loop runs."""


class Roles:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._conditions = [site for site in trace.sites if site.kind == sites.CONDITION]
        results = [site for site in trace.sites if site.kind == sites.OUTPUT]
        self.read = {tensor.value for tensor in _sources(results + self._conditions)}
        """The values of which an output depends on more than the shape."""
        sizes = [
            tensor
            for site in trace.sites
            for slot, tensor in enumerate(site.inputs)
            if tensor and _takes_size(site, slot)
        ]
        self._sizes = {*sizes, *_sources([it.producer for it in sizes if it.producer])}

    @property
    def has_branches(self) -> bool:
        return any(site.inputs[0] and site.fact().data is None for site in self._conditions)

    def of(self, name: str) -> Role:
        role = Role(is_size=self.trace.inputs.get(name) in self._sizes)
        for site, slot in _final_readers(self.trace.inputs.get(name)):
            entry, other = entry_for(site.schema), site.fact(1 - slot) if slot < 2 else None
            table = 0 if slot == entry.index_slot else entry.table_slots.get(slot)
            if table is not None:
                axis = site.attribute("gather_axis", site.attribute("axis", 0))
                dims = site.fact(table).dims or ()
                if isinstance(axis, int) and -len(dims) <= axis < len(dims):
                    role.rows.append(dims[axis])
            elif site.kind == "OneHot" and slot == 0 and other:
                role.rows += [int(n) for n in other.data or () if isinstance(n, int | float)]
            elif _compares(site) and other:
                numbers = (it for it in other.data or () if isinstance(it, int | float))
                role.constants += filter(isfinite, numbers)
            elif site.fact(slot).elem == BOOL:
                role.constants.append(0)
            for attribute in entry.compared_attributes if slot == 0 else ():
                role.listed += site.attribute(attribute, ())
            is_inverted = site.kind == "Sub" and slot == 1 and other and other.data == (1,)
            role.is_mask |= bool(is_inverted) or site.fact(slot).elem == BOOL
        return role

    def size_thresholds(self) -> list[Need]:
        """Sizes at and beside the numbers that a branch's condition compares them with."""
        needs = []
        producers = {tensor.producer for tensor in _sources(self._conditions)}
        for site in (it for it in self.trace.sites if it in producers and _compares(it)):
            pairs = zip(site.fact(0).data or (), site.fact(1).data or (), strict=False)
            for pair in pairs:
                for size, number in (pair, pair[::-1]):
                    if isinstance(number, int) and symbols_in(size) and is_known(size):
                        near = range(max(1, number - 1), min(number + 2, _LARGEST_THRESHOLD + 2))
                        needs += [Need(size, each) for each in near]  # type: ignore[arg-type]
        return list(dict.fromkeys(needs))


def _takes_size(site: Site, slot: int) -> bool:
    if site.schema:
        return slot in entry_for(site.schema).size_slots
    return site.kind == sites.CONDITION and site.node is not None and site.node.op_type == "Loop"


def _compares(site: Site) -> bool:
    is_test = any(tensor and tensor.fact.elem == BOOL for tensor in site.outputs)
    is_binary = entry_for(site.schema).family == "elementwise" and len(site.inputs) == 2
    return is_test and is_binary and site.fact().elem != BOOL


def _sources(ends: list[Site]) -> set[Tensor]:
    """The tensors on whose values these sites depend."""
    found: set[Tensor] = set()
    pending, seen = list(ends), set(ends)
    for site in pending:
        entry = entry_for(site.schema)
        for slot, tensor in enumerate(() if entry.family == "measure" else site.inputs):
            if tensor and slot != entry.unread_slot:
                found.add(tensor)
                if tensor.producer and tensor.producer not in seen:
                    seen.add(tensor.producer)
                    pending.append(tensor.producer)
    return found


def _final_readers(source: Tensor | None) -> Iterator[tuple[Site, int]]:
    """The sites and slots that read a tensor's numbers, past all that only move them."""
    pending = [source] if source else []
    seen = set(pending)
    for tensor in pending:
        for site in dict.fromkeys(tensor.readers):
            entry = entry_for(site.schema)
            for slot in (at for at, read in enumerate(site.inputs) if read is tensor):
                is_link = site.ports is not None and site.kind != sites.CONDITION
                if is_link or slot in entry.moved_slots or (entry.keeps_order and slot == 0):
                    moved = [it for it in site.outputs if it and it not in seen]
                    seen.update(moved)
                    pending += moved
                else:
                    yield site, slot
