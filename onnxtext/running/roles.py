"""What a graph does with each of its inputs, which tells what data exercises it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import isfinite, nan
from typing import Any

from onnxtext.analysis.trace import Trace
from onnxtext.codec.datatypes import ALL_FLOATS, BOOL, INT32, INT64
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
    is_delicate: bool = False
    """Whether odd integers in it might crash the runtime: as a divisor, or in a vendor's kernel."""
    gaps: list[float] = field(default_factory=list)
    """The numbers that a node takes for a missing value."""
    cache_axis: int | None = None
    """The axis along which a node adds to it, to give it back as an output."""

    @property
    def is_plain(self) -> bool:
        """Whether any integer may be tried in it."""
        return not (self.rows or self.is_size or self.is_delicate)


class Roles:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._conditions = [site for site in trace.sites if site.kind == sites.CONDITION]
        results = [site for site in trace.sites if site.kind == sites.OUTPUT]
        self.read = {tensor.value for tensor in _sources(results + self._conditions)}
        """The values of which an output depends on more than the shape."""
        self._sizes, self._delicate = self._feeding(_takes_size), self._feeding(_is_delicate)

    def _feeding(self, is_wanted: Callable[[Site, int], bool]) -> set[Tensor]:
        """The tensors in some slots, and those on whose values they depend."""
        found = [
            tensor
            for site in self.trace.sites
            for slot, tensor in enumerate(site.inputs)
            if tensor and is_wanted(site, slot)
        ]
        return {*found, *_sources([it.producer for it in found if it.producer])}

    @property
    def has_branches(self) -> bool:
        return any(site.inputs[0] and site.fact().data is None for site in self._conditions)

    def of(self, name: str) -> Role:
        source = self.trace.inputs.get(name)
        role = Role(is_size=source in self._sizes, is_delicate=source in self._delicate)
        role.cache_axis = _cache_axis(source) if source else None
        for site, slot in _final_readers(source):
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
            elif site.kind == "IsNaN":
                role.gaps.append(nan)
            elif site.kind.endswith("Imputer"):
                role.gaps.append(site.attribute("replaced_value_float", 0.0))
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


def _is_delicate(site: Site, slot: int) -> bool:
    is_foreign = site.node is not None and site.node.domain not in ("", "ai.onnx", "ai.onnx.ml")
    if is_foreign and site.ports is None:
        return site.fact(slot).elem in (0, INT32, INT64)
    return site.kind in ("Div", "Mod") and slot == 1 and site.fact(slot).elem not in ALL_FLOATS


def _cache_axis(source: Tensor) -> int | None:
    dims = source.fact.dims or ()
    for site in source.readers if len(dims) > 2 else ():
        results = [it for it in site.outputs if it and it.value and it.value.is_output]
        if results and site.kind == "Concat" and site.inputs[0] is source:
            axis = site.attribute("axis", 0)
            return axis % len(dims) if isinstance(axis, int) else None
        # In fused attention, the past follows the query, key and value.
        shapes = (it.fact.dims or () for it in results if source in site.inputs[3:])
        if any(len(it) == len(dims) > 3 and it[-1] == dims[-1] for it in shapes):
            return len(dims) - 2
    return None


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
