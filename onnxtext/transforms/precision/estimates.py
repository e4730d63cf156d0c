"""The magnitude of each value of a model, worked out as the plan walks it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import ALL_FLOATS, BOOL, INT32, INT64, element_count
from onnxtext.codec.weights.arrays import Limits
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.entries import is_number
from onnxtext.ops.entry import OperatorEntry, Scaling
from onnxtext.ops.schemas import attribute_value, is_from_runtime
from onnxtext.ops.table import NO_ENTRY
from onnxtext.ops.view import NodeView
from onnxtext.protos import SparseTensorProto, TensorProto
from onnxtext.transforms.casts import INTEGERS
from onnxtext.transforms.liveness import inputs_of, outputs_of
from onnxtext.transforms.precision.magnitudes import (
    ADDING,
    CAPACITIES,
    ORDINARY,
    SENSITIVE,
    UNBOUNDED,
    Magnitude,
    normalized,
    result_of,
    sheds_little,
    widest,
)
from onnxtext.transforms.precision.survey import Extremes, Uses, extremes_of
from onnxtext.transforms.refusals import refuse

_MOST_SCALES = 1 << 14
"""A larger constant has some tiny entry by chance."""
_LONGEST_NORMALIZATION = 8
_ROOM_FOR_SQUARES = 2**20
_MULTIPLYING = Scaling.PRODUCT, Scaling.QUOTIENT
_ENDING_COUNTS = Scaling.BOUNDED, Scaling.PERIODIC
_BOUNDS = {Scaling.MAXIMUM: (-1, -1), Scaling.MINIMUM: (1, 1), Scaling.CLIP: (0, -1, 1)}
"""For each input, the sign with which a huge number does not bound anything."""


class Reading(NamedTuple):
    """What a node gets in one input."""

    magnitude: Magnitude
    fits: bool = True
    limits: Limits = Limits()
    """How a constant must be clamped to fit."""


class Estimates:
    def __init__(self, model: Model, uses: Uses, old: int, new: int) -> None:
        self.room = CAPACITIES[new]
        self.of: dict[Value, Magnitude] = {}
        self._model, self._uses, self._old = model, uses, old
        self._analysis = Analysis.of(model)
        self._extremes: dict[tuple[Any, bool], Extremes] = {}

    def value(self, value: Value | None) -> Magnitude:
        """For a use that nothing is known about."""
        if value is None or value in self.of:
            return self.of[value] if value else ORDINARY
        tensor = stored_tensor(value)
        if tensor is None:
            return ORDINARY
        found = _magnitude(self._survey(value, tensor), value.name)
        return found._replace(is_delicate=self._is_next_to_one(value))

    def _is_next_to_one(self, value: Value) -> bool:
        """As `1 - epsilon` is, in which the epsilon is what counts."""
        fact = self._uses.fact_of(value)
        numbers: Any = fact.data or ()
        is_single = fact.elem == self._old and len(numbers) == 1 and is_number(numbers[0])
        return is_single and self.room.blurs(numbers[0])

    def reading(self, node: Node, slot: int) -> Reading:
        value, entry = node.input(slot), self._uses.entry_of(node)
        tensor = value and self._uses.constant_of(value)
        if not value or not isinstance(tensor, TensorProto):
            found = self.value(value)
            if not self.room.is_wide(found):
                return Reading(found)
            is_factor = entry.scaling is Scaling.CONTRACTION and slot < 2
            other = self.value(node.input(1 - slot)) if is_factor else None
            return Reading(found, other is not None and sheds_little(found, other, self.room))
        is_sensitive = entry.scaling in SENSITIVE and (
            entry.scaling is not Scaling.PRODUCT or element_count(tensor.dims) <= _MOST_SCALES
        )
        is_variance = slot == entry.variance_slot
        extremes = self._survey(value, tensor, with_least=is_sensitive or is_variance)
        if (
            is_variance
            and extremes.least + attribute_value(node, "epsilon", 0) < self.room.tiny / 4
        ):
            return Reading(_magnitude(extremes, value.name), fits=False)
        if self._is_next_to_one(value):
            return Reading(self.value(value), fits=False)
        if is_variance:
            extremes = extremes._replace(least=math.inf)
        signs = _BOUNDS.get(entry.scaling, ())
        idle = {-1, 1} if slot in entry.end_slots else set(signs[slot : slot + 1])
        # A term that is huge everywhere hides nothing, and only shifts the scores.
        is_shift = entry.scaling is Scaling.SUM and extremes.highest < -self.room.huge
        is_mask = extremes.lowest < -self.room.huge and not is_shift
        is_mask = is_mask and bool(self._uses.masking(node, slot))
        is_term = entry.scaling in ADDING or (entry.scaling is Scaling.CONTRACTION and slot > 1)
        return self._clamped(extremes, value.name, idle, is_mask=is_mask, is_term=is_term)

    def filling(self, node: Node, tensor: TensorProto) -> Reading:
        """For a tensor in an attribute, which the node repeats."""
        is_mask = bool(self._uses.masking_of(node))
        return self._clamped(self._survey(node, tensor), node.subject, set(), is_mask=is_mask)

    def note_outputs(self, node: Node, view: NodeView, readings: dict[int, Reading]) -> None:
        """`readings` has the node's inputs by slot, and a tensor that it repeats at -1."""
        entry = self._uses.entry_of(node)
        for value in outputs_of(node):
            fact = self._uses.fact_of(value)
            slots = [slot for slot in readings if slot < 0 or self._is_operand(node, view, slot)]
            is_counting = not slots and not entry.type_attribute and bool(entry.size_slots)
            is_counting = is_counting and entry is not NO_ENTRY
            operands = [readings[slot].magnitude for slot in (readings if is_counting else slots)]
            if fact.elem == BOOL:
                found = ORDINARY
            elif entry.family == "measure":
                found = Magnitude(is_count=True)
            elif not operands:
                found = ORDINARY if node.inputs or entry.type_attribute else self._passed(value)
            elif scaled := self._normalized(node, entry):
                found = scaled
            else:
                found = result_of(view, entry, operands, fact.elem, self.room)
                fed = [self._is_fed(node.input(slot)) for slot in slots if slot >= 0]
                if entry.scaling in _MULTIPLYING and sum(fed) > 1:
                    # Data times a statistic is data again.
                    found = found._replace(is_delicate=False)
                is_count = is_counting or (found.is_count and not any(fed))
                if is_count or found.is_count:
                    is_count = is_count and entry.scaling not in _ENDING_COUNTS
                    found = found._replace(is_count=is_count)
                if self._has_large_offset(node, readings) or self._is_squared(node, view, value):
                    found = found._replace(is_delicate=True)
            if value in self._uses.angles and self._is_large_angle(value, fact.elem, found):
                found = found._replace(is_delicate=True)
            is_counted = found.is_count or fact.elem == self._old == INT64
            if is_counted and fact.data and all(map(is_number, fact.data)):
                found = _magnitude(_of_numbers(fact.data), "" if found.is_count else found.cause)
            if self._is_next_to_one(value):
                found = found._replace(is_delicate=True)
            found = self._with_attributes(node, view, found)
            if not found.cause and self.room.is_wide(found):
                found = found._replace(cause=node.subject)
            self.of[value] = found

    def _is_large_angle(self, value: Value, elem: int, found: Magnitude) -> bool:
        """One that is made of integers, such as positions, may be of any size."""
        is_counted = self._uses.is_exact(value) and not self._uses.is_fixed(value)
        is_large = found.high > self.room.coarse or (is_counted and not self.room.holds_counts)
        return is_large and elem == self._old

    def _has_large_offset(self, node: Node, readings: dict[int, Reading]) -> bool:
        """Whether adding a constant would round away the data."""
        if self._uses.entry_of(node).scaling is not Scaling.SUM:
            return False
        fed, fixed = list[float](), list[float]()
        for slot, reading in readings.items():
            (fed if self._is_fed(node.input(slot)) else fixed).append(reading.magnitude.high)
        return bool(fed and fixed) and max(fixed) > self.room.coarse * max(*fed, 1)

    def _is_squared(self, node: Node, view: NodeView, value: Value) -> bool:
        """Whether squares of data are summed up, as in a norm. Data of 256 would overflow there."""
        scaling = self._uses.entry_of(node).scaling
        if scaling is Scaling.POWER:
            is_square = view.fact(1).data == (2,)
        else:
            is_square = scaling is Scaling.PRODUCT and len(set(node.inputs)) == 1
        if not is_square or self.room.largest > _ROOM_FOR_SQUARES or self._uses.is_fixed(value):
            return False
        return any(self._uses.entry_of(it).family == "reduction" for it in value.readers)

    def _normalized(self, node: Node, entry: OperatorEntry) -> Magnitude | None:
        """The result of the node that ends a normalization which is spelled out in nodes."""
        if entry.scaling not in _MULTIPLYING or len(node.inputs) != 2:
            return None
        if any(map(self._uses.is_fixed, inputs_of(node))):
            return None
        is_divisor = entry.scaling is Scaling.QUOTIENT
        for slot in (0,) if is_divisor else (0, 1):
            data, statistic = node.input(slot), node.input(1 - slot)
            steps = self._steps_from(data, statistic)
            is_inverse = any(it.scaling is Scaling.QUOTIENT for it in steps)
            if is_inverse != is_divisor and any(it.family == "reduction" for it in steps):
                return normalized(self.value(data), self.value(statistic), is_divisor=is_divisor)
        return None

    def _steps_from(self, data: Value | None, value: Value | None) -> list[OperatorEntry]:
        """The short chain that leads to a value from `data`, or from what that is a copy of."""
        starts, steps = {data}, list[OperatorEntry]()
        while data and data.producer and self._uses.entry_of(data.producer).keeps_order:
            if (data := data.producer.input(0)) in starts:
                break
            starts.add(data)
        while value and value.producer and len(steps) < _LONGEST_NORMALIZATION:
            steps.append(self._uses.entry_of(value.producer))
            sources = {it for it in inputs_of(value.producer) if not self._uses.is_fixed(it)}
            value = sources.pop() if len(sources) == 1 else None
            if value in starts and value:
                return steps
        return []

    def _is_fed(self, value: Value | None) -> bool:
        return value is not None and not (self._uses.is_fixed(value) or self.value(value).is_count)

    def _is_operand(self, node: Node, view: NodeView, slot: int) -> bool:
        entry = self._uses.entry_of(node)
        if entry.moved_slots:
            return slot in entry.moved_slots
        if entry.keeps_order:
            return slot == 0
        if (slot in entry.size_slots and entry is not NO_ENTRY) or slot == entry.index_slot:
            return False
        if entry.scaling is Scaling.KEPT and is_from_runtime(view.schema):
            # The constants of a fused layer are its weights, which keep the results ordinary.
            return self._is_fed(node.input(slot))
        elems = (self._uses.fact_of(value).elem for value in outputs_of(node))
        return entry.scaling is not Scaling.KEPT or view.fact(slot).elem in elems

    def _with_attributes(self, node: Node, view: NodeView, found: Magnitude) -> Magnitude:
        """A number in an attribute, such as Pad's filling, may get into the result."""
        entry = self._uses.entry_of(node)
        if entry.scaling not in (Scaling.KEPT, Scaling.CLIP) or is_from_runtime(view.schema):
            return found
        numbers = [abs(it) for it in view.operator.attributes.values() if isinstance(it, float)]
        is_bound = entry.scaling is Scaling.CLIP
        for number in filter(None, numbers) if is_bound or entry.moved_slots else ():
            found = found._replace(
                epsilon=min(number, found.epsilon),
                is_delicate=found.is_delicate or self.room.blurs(number),
            )
        high = max(filter(math.isfinite, numbers), default=0)
        is_huge = high > self.room.huge and not is_bound
        return widest([found, Magnitude(high, cause=node.subject)]) if is_huge else found

    def _passed(self, value: Value) -> Magnitude:
        """That of a Constant whose number the calls of its function give."""
        facts = [frame.facts[value.name] for frame in self._analysis.frames_of(value.scope)]
        if not all(fact and fact.data and all(map(is_number, fact.data)) for fact in facts):
            return Magnitude(UNBOUNDED, cause=value.name)
        numbers = (_of_numbers(fact.data) for fact in facts if fact and fact.data)
        return widest(_magnitude(each, value.name) for each in numbers)

    def _clamped(
        self,
        extremes: Extremes,
        cause: str,
        idle: set[int],
        *,
        is_mask: bool,
        is_term: bool = False,
    ) -> Reading:
        room, limits = self.room, Limits()
        lowest, highest, least = extremes
        if lowest < -room.huge and (is_mask or -1 in idle):
            # Half the range lets two masks be added, and scores to one.
            bound = -room.largest / 2 if is_mask else -room.largest - (self._old == INT64)
            limits = limits._replace(lowest=bound) if lowest < bound else limits
            lowest, highest = -1, max(highest, -1)
        if highest > room.huge and 1 in idle:
            limits = limits._replace(highest=room.largest) if highest > room.largest else limits
            lowest, highest = min(lowest, 1), 1
        found = _magnitude(Extremes(lowest, highest, least), cause)
        if is_term and 0 < lowest < room.least_epsilon:
            # Each channel may have an epsilon of its own.
            found = found._replace(epsilon=lowest)
        is_lost = found.epsilon < room.least_epsilon if is_term else 0 < found.low < room.tiny
        return Reading(found, found.high <= room.largest and not is_lost, limits)

    def _survey(
        self,
        key: Value | Node,
        stored: TensorProto | SparseTensorProto,
        *,
        with_least: bool = False,
    ) -> Extremes:
        tensor = stored if isinstance(stored, TensorProto) else stored.values
        elem = tensor.data_type
        # Small integers and large weights of other types are not worth reading.
        is_small = (
            elem in ALL_FLOATS | {INT32, INT64} and element_count(tensor.dims) <= _MOST_SCALES
        )
        if math.isinf(self.room.largest) or not (elem == self._old or is_small):
            return Extremes(-1, 1)
        with_least = with_least and elem not in INTEGERS
        if (key, with_least) not in self._extremes:
            try:
                found = extremes_of(self._model.skeleton, tensor, with_least=with_least)
            except ValueError as reason:
                refuse(f"the tensor {quoted(key.name)} can't be read: {reason}")
            self._extremes[key, with_least] = found
        return self._extremes[key, with_least]


def _of_numbers(numbers: Any) -> Extremes:
    least = min((abs(number) for number in numbers if number), default=math.inf)
    return Extremes(min(numbers), max(numbers), least)


def _magnitude(extremes: Extremes, cause: str) -> Magnitude:
    lowest, highest, least = extremes
    high = max(abs(lowest), abs(highest))
    epsilon = high if lowest == highest != 0 else math.inf
    return Magnitude(high, min(high, least), epsilon, cause=cause)
