"""What each value of a model is for, as far as that bears on sizes."""

from __future__ import annotations

import re

from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.graph.constants import (
    fed_inputs,
    numbers_of,
    stored_tensor,
)
from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.dims import Dims
from onnxtext.ops.entry import OperatorEntry
from onnxtext.ops.table import entry_of
from onnxtext.ops.types import UNKNOWN
from onnxtext.transforms.sizes import SizeChanges, data_from

_TENSORFLOW = re.compile(r"\btf|tensorflow|keras", re.IGNORECASE)


class Roles:
    def __init__(self, model: Model, sizes: SizeChanges) -> None:
        self.set_by_patch, self.set_later = sizes.set_by_patch, sizes.set_later
        self._made_for = sizes.made_for
        self.data = data_from(model.main, fed_inputs(model.main))
        for body in model.functions.values():
            self.data |= data_from(body, [Value(body, name) for name in body.input_names])
        self._entries = {node: entry_of(node) for node in model.nodes()}
        self._sizes = self._lists_of_sizes()
        self.is_from_tensorflow = bool(_TENSORFLOW.search(str(model.proto.producer_name)))
        self.awaited: set[str] = set()
        """The constants that are left to later steps."""
        self._slots: dict[Node, tuple[OperatorEntry, list[int]]] = {}

    def of(self, node: Node) -> tuple[OperatorEntry, list[int]]:
        """A node's entry, and the slots with constants that may lie along a resized axis."""
        if node not in self._slots:
            entry = self._entries[node]
            values = list(enumerate(map(node.scope.find, node.inputs)))
            slots = [
                slot
                for slot, value in values
                if value not in self.data
                and slot not in entry.size_slots
                and not self._is_weight(node, slot)
                and stored_tensor(value) is not None
            ]
            is_apart = slots and (self.makes_sizes(node) or self._prepares_weights(node))
            self._slots[node] = entry, [] if is_apart else slots
        return self._slots[node]

    def _is_weight(self, node: Node, slot: int) -> bool:
        entry = self._entries[node]
        if entry.family != "layer" or slot in entry.position_slots:
            return False
        return not self.data.isdisjoint(map(node.scope.find, node.inputs))

    def _prepares_weights(self, node: Node) -> bool:
        """Whether a node only converts a stored tensor for layers, as DequantizeLinear does."""
        value = node.output()
        sources = (stored_tensor(node.scope.find(name)) for name in node.inputs if name)
        if not value or self._entries[node].index_slot or any(it is None for it in sources):
            return False
        return bool(value.readers) and all(
            self._is_weight(reader, reader.inputs.index(value.name)) for reader in value.readers
        )

    def former_dims(self, value: Value | None) -> Dims | None:
        """The shape for which a value's readers were made."""
        if value is None or value.scope.parent or value.scope.is_function:
            return None
        return (self._made_for.get(value.name) or UNKNOWN).dims

    def is_stored(self, value: Value | None) -> bool:
        return stored_tensor(value) is not None

    def is_given(self, value: Value | None) -> bool:
        """Whether the patch sets a constant, before this step or after it."""
        if value and value.name in self.set_later:
            self.awaited.add(value.name)
            return True
        return value in self.set_by_patch

    def makes_sizes(self, node: Node) -> bool:
        return any((node.scope, name) in self._sizes for name in node.outputs)

    def is_set(self, node: Node) -> bool:
        """Whether the patch has set a node, or one of its lists of sizes."""
        sizes = self._entries[node].size_slots
        lists = (name for slot, name in enumerate(node.inputs) if slot in sizes)
        return any(node.scope.find(name) in self.set_by_patch for name in (*node.outputs, *lists))

    def stride_behind(self, node: Node, axis: int) -> int:
        """That of the window which slides over a node's output. `axis` counts from the end."""
        value = node.output()
        for reader in value.readers if value else ():
            strides = reader.attribute("strides")
            if strides is not None or reader.attribute("kernel_shape") is not None:
                numbers = strides.ints if strides else ()
                return numbers[axis] if -axis <= len(numbers) else 1
        return 0

    def start_of_count(self, value: Value | None) -> int | None:
        """The first of the numbers in a value, if they count up by 1."""
        seen = set()
        while value and (node := value.producer) and node not in seen:
            seen.add(node)
            entry = self._entries[node]
            if node.is_op("Range"):
                start, step = (numbers_of(node.input(slot), or_default=True) for slot in (0, 2))
                return int(start[0]) if start and step == [1] else None
            if not entry.keeps_order and entry.repeats_slot != 1:
                break
            value = node.input(0)
        if getattr(stored_tensor(value), "data_type", 0) not in (INT32, INT64):
            return None
        numbers = numbers_of(value, or_default=True) or []
        is_count = len(numbers) > 1 and numbers == [*range(numbers[0], numbers[0] + len(numbers))]
        return numbers[0] if is_count else None

    def _lists_of_sizes(self) -> set[Value]:
        """The values from which shapes are computed. Their own lengths are ranks."""
        pending = [
            node.input(slot)
            for node, entry in self._entries.items()
            for slot in range(len(node.inputs))
            if entry.shape and slot in entry.size_slots
        ]
        found: set[Value] = set()
        for value in pending:
            if value and value not in found and value not in self.data:
                found.add(value)
                if (node := value.producer) and self._entries[node].family != "measure":
                    pending += map(node.scope.find, node.inputs)
        return found
