"""What the plan must know beforehand: the extremes of constants, and what values are used for."""

from __future__ import annotations

import math
from enum import IntEnum
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import INT32, INT64, element_count
from onnxtext.codec.weights.arrays import map_numbers
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import nested_order
from onnxtext.ops.entry import Scaling
from onnxtext.ops.schemas import allows, formal_at, schema_of
from onnxtext.ops.table import NO_ENTRY, entry_of
from onnxtext.protos import TensorProto
from onnxtext.transforms.casts import INTEGERS, cast_target
from onnxtext.transforms.liveness import inputs_of, outputs_of
from onnxtext.transforms.precision.magnitudes import ADDING
from onnxtext.transforms.rewiring import is_result

_MOST_SIZES = 16


class Extremes(NamedTuple):
    """Of the finite numbers in a tensor."""

    lowest: float = 0
    highest: float = 0
    least: float = math.inf
    """The smallest magnitude but 0, if that was asked for."""


def extremes_of(skeleton: Skeleton, tensor: TensorProto, *, with_least: bool) -> Extremes:
    """Raises ValueError for damaged data."""
    parts = list(filter(None, map_numbers(skeleton, tensor, partial(_extremes, with_least))))
    lowest, highest, least = zip(*parts or [Extremes()], strict=True)
    return Extremes(min(lowest), max(highest), min(least))


def _extremes(with_least: bool, numbers: Any) -> Extremes | None:
    ends = numbers.min().item(), numbers.max().item()
    if not all(map(math.isfinite, ends)):
        finite = numbers[np.isfinite(numbers)]
        return _extremes(with_least, finite) if finite.size else None
    if with_least and (others := numbers[numbers != 0]).size:
        return Extremes(*ends, abs(others.astype(float)).min().item())
    return Extremes(*ends)


class Masking(IntEnum):
    """Where all the uses of a value end."""

    NO = 0
    SCORES = 1
    """In a Softmax."""
    ADDED = 2
    """In a Softmax, after they were added to something else."""


class Uses:
    def __init__(self, model: Model, old: int, new: int) -> None:
        self.sizing: set[Node] = set()
        """The nodes that compute sizes, which no rounding may change."""
        self.sizes: set[Value] = set()
        self.angles: set[Value] = set()
        """The values from which a sine's argument is computed, back to the last layer."""
        # The plan asks these many times for each node, and the model does not change meanwhile.
        self.entry_of = cache(entry_of)
        self.fact_of = cache(Analysis.of(model).fact_of)
        self.constant_of = cache(stored_constant)
        self._masking: dict[Value, Masking] = {}
        self._old, self._new = old, new
        self._fixed: set[Value] = set()
        """The values that follow from constants and shapes alone."""
        self._whole: set[Value] = set()
        """Those that follow from these and from integers, which floats may well hold exactly."""
        nodes = [node for root in model.roots for node in nested_order(root)]
        for node in nodes:
            is_fixed = not node.subgraphs and all(map(self.is_fixed, inputs_of(node)))
            if is_fixed or self.entry_of(node).family == "measure":
                self._fixed.update(outputs_of(node))
            elif old != INT64 and not node.subgraphs:
                entry = self.entry_of(node)
                is_plain = entry.family in ("elementwise", "reduction") or entry.moved_slots
                is_whole = (is_plain or self._is_outer_product(node)) and all(
                    map(self.is_exact, inputs_of(node))
                )
                self._whole.update(outputs_of(node) if is_whole else ())
        for node in reversed(nodes):
            self._note_sizes(node)
            self._note_masking(node)
            self._note_angles(node)
        holders = {node: bodies for node in nodes if (bodies := _bodies_of(node))}
        while old != INT64 and self._pass_sizes(holders):
            for node in reversed(nodes):
                self._note_sizes(node)

    def is_size(self, node: Node, slot: int) -> bool:
        """Whether an input holds sizes, and must keep its type."""
        entry = self.entry_of(node)
        if entry is NO_ENTRY or slot not in entry.size_slots or not (schema := schema_of(node)):
            return False
        return self._old != INT64 or not allows(schema, formal_at(schema.inputs, slot), self._new)

    def masking(self, node: Node, slot: int) -> Masking:
        entry = self.entry_of(node)
        if slot == entry.mask_slot:
            return Masking.ADDED if slot else Masking.SCORES
        further = self.masking_of(node)
        if entry.scaling is Scaling.SUM:
            return Masking.ADDED if further else further
        if entry.scaling is Scaling.PRODUCT and further is Masking.ADDED:
            # The other factor is taken for the mask's ones and zeros.
            others = (value for at in (0, 1) if at != slot and (value := node.input(at)))
            return further if all(self.constant_of(it) is None for it in others) else Masking.NO
        passes = slot in entry.moved_slots or (entry.keeps_order and slot == 0)
        return further if passes or entry.scaling in ADDING else Masking.NO

    def masking_of(self, node: Node) -> Masking:
        found = (self._masking.get(it, Masking.NO) for it in outputs_of(node) if not is_result(it))
        is_given_out = any(map(is_result, outputs_of(node)))
        return Masking.NO if is_given_out else min(found, default=Masking.NO)

    def _note_masking(self, node: Node) -> None:
        entry = self.entry_of(node)
        if entry.family == "measure":
            return
        may_mask = entry.mask_slot is not None or self.masking_of(node)
        for slot in range(len(node.inputs)):
            if value := node.input(slot):
                found = self.masking(node, slot) if may_mask else Masking.NO
                self._masking[value] = min(found, self._masking.get(value, found))

    def _note_angles(self, node: Node) -> None:
        entry = self.entry_of(node)
        if entry.scaling is Scaling.PERIODIC:
            self.angles.update(inputs_of(node))
        elif self.angles and (body := node.scope.model.function_of(node)):
            pairs = zip(map(node.scope.find, node.inputs), body.input_names, strict=False)
            self.angles.update(it for it, name in pairs if it and Value(body, name) in self.angles)
        elif self.angles and not self.angles.isdisjoint(outputs_of(node)):
            is_linear = entry.scaling in (Scaling.KEPT, Scaling.PRODUCT, Scaling.QUOTIENT)
            is_linear = is_linear or entry.scaling in ADDING or self._is_outer_product(node)
            if is_linear and entry.family != "measure":
                self.angles.update(inputs_of(node))

    def _is_outer_product(self, node: Node) -> bool:
        """As of positions and frequencies. Unlike a layer, it sums nothing."""
        if self.entry_of(node).scaling is not Scaling.CONTRACTION or len(node.inputs) != 2:
            return False
        left, right = (
            self.fact_of(it).dims if it else None for it in (node.input(0), node.input(1))
        )
        return bool(left and right and (left[-1] == 1 or len(left) == len(right) == 1))

    def is_exact(self, value: Value) -> bool:
        if self.is_fixed(value) or value in self._whole:
            return True
        return self._old != INT64 and self.fact_of(value).elem in (INT32, INT64)

    def is_fixed(self, value: Value) -> bool:
        return value in self._fixed or (not value.producer and self.constant_of(value) is not None)

    def _note_sizes(self, node: Node) -> None:
        entry = self.entry_of(node)
        if entry.jumps and self._old != INT64 and all(map(self.is_exact, inputs_of(node))):
            self.sizes.update(outputs_of(node))
        wanted = [
            value
            for value in outputs_of(node)
            if value in self.sizes and self.fact_of(value).elem == self._old
        ]
        is_followed = entry.family != "measure" and not node.subgraphs
        if wanted and is_followed and all(self.is_exact(it) or self._is_few(it) for it in wanted):
            self.sizing.add(node)
            self.sizes.update(
                value
                for value in inputs_of(node)
                if self.is_exact(value)
                or ((entry.moved_slots or entry.family == "elementwise") and self._is_few(value))
            )
        for slot in range(len(node.inputs)) if entry.size_slots or entry.type_attribute else ():
            value = node.input(slot)
            if value and self.fact_of(value).elem == self._old:
                is_cut = self._old != INT64 and cast_target(node) in INTEGERS
                if self.is_size(node, slot) or (is_cut and self.is_exact(value)):
                    self.sizes.add(value)

    def _pass_sizes(self, holders: dict[Node, list[Scope]]) -> bool:
        """Follow sizes into and out of bodies. Tells whether that has found more of them."""
        count = len(self.sizes)
        for node, bodies in holders.items():
            taken = [*outputs_of(node), *(Value(b, it) for b in bodies for it in b.input_names)]
            if any(it in self.sizes and self.fact_of(it).elem == self._old for it in taken):
                self.sizing.add(node)
                given = [*map(node.scope.find, node.inputs)]
                given += (body.find(name) for body in bodies for name in body.output_slots())
                self.sizes.update(it for it in filter(None, given) if self._is_few(it))
        return len(self.sizes) > count

    def _is_few(self, value: Value) -> bool:
        dims = self.fact_of(value).dims
        sizes = [dim for dim in dims or () if isinstance(dim, int)]
        return dims is not None and len(sizes) == len(dims) and element_count(sizes) <= _MOST_SIZES


def _bodies_of(node: Node) -> list[Scope]:
    function = node.scope.model.function_of(node)
    return [function] if function else list(node.subgraphs)
