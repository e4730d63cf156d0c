"""Giving an input or output another element type, without changing any arithmetic."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence

from onnxtext.analysis.claims import Claims
from onnxtext.codec.datatypes import STRING
from onnxtext.graph.builder import add_constant, add_node, make_node
from onnxtext.graph.constants import constant_of
from onnxtext.graph.model import Node, Value
from onnxtext.ops.schemas import allows, attribute_value, schema_of
from onnxtext.ops.table import entry_of
from onnxtext.protos import TensorProto
from onnxtext.transforms.casts import (
    COMMON_TYPES,
    can_skip,
    cast_target,
    converted,
    named_for_type,
)
from onnxtext.transforms.constant_data import set_constant
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.liveness import outputs_of
from onnxtext.transforms.rewiring import bypass, bypass_obstacle, is_result, move_value


class Retyping:
    """One change from the type `old` to `new`. Afterwards it tells what was done."""

    def __init__(self, edit: Edit, old: int, new: int) -> None:
        self.edit = edit
        self.old, self.new = old, new
        self.retyped: dict[Value, None] = {}
        self.carriers: dict[Node, None] = {}
        self.added_casts = 0
        self.removed_casts: list[str] = []
        self.unchanged: dict[Node, None] = {}
        """The nodes at the border that still read or write the old type."""
        self._awaited: dict[Node, set[Value | None]] = {}

    def from_inputs(self, inputs: Sequence[Value], outputs: Collection[Value]) -> None:
        """Carry the type forward. Of all graphs' outputs, only `outputs` may take it."""
        pending = deque(inputs)
        while pending:
            value = pending.popleft()
            self._declare(value)
            for node in value.readers:
                if node not in self.carriers and self._is_ready(node, value, outputs):
                    self.carriers[node] = None
                    self._convert_constants(node)
                    pending += outputs_of(node)
        readers = dict.fromkeys(node for value in self.retyped for node in value.readers)
        self._cast_back(readers)
        readers = dict.fromkeys(node for value in self.retyped for node in value.readers)
        self._remove_idle([node for node in readers if cast_target(node) == self.new])

    def from_output(self, output: Value) -> None:
        """Let the Cast that gave the old type give the new one, or else add one at the end."""
        chain = self._moved_from(output)
        cast = chain[-1].producer
        source = cast.input(0) if cast and cast_target(cast) and not output.readers else None
        elem = self.edit.updated_claims().fact_of(source).elem if source else 0
        if not (cast and elem and can_skip(elem, self.old, self.new)):
            self.unchanged |= {value.producer: None for value in chain[::-1] if value.producer}
            self._cast_at_end(output)
            return
        with cast.editing() as proto:
            next(item for item in proto.attribute if item.name == "to").i = self.new
        for value in chain:
            self._declare(value)
        self.carriers |= {value.producer: None for value in chain if value.producer}
        self._remove_idle([cast] if elem == self.new else [])

    def _moved_from(self, output: Value) -> list[Value]:
        """The output, and backward from it the values that serve only to be moved into it."""
        chain = [output]
        while (node := chain[-1].producer) and self._moves(node):
            source = node.input(0) if len(_data_slots(node)) == len(node.outputs) == 1 else None
            if not source or source.readers != [node] or is_result(source):
                break
            chain.append(source)
        return chain

    def _moves(self, node: Node) -> bool:
        """Whether the node only moves data, and can do so in the new type."""
        if self.new not in (entry_of(node).moved_types or COMMON_TYPES):
            return False
        slots = _data_slots(node)
        # Up to opset 10, Pad has its filling in an attribute, which may not suit the new type.
        return bool(slots) and self._takes(node, slots[0]) and not attribute_value(node, "value")

    def _takes(self, node: Node, slot: int) -> bool:
        schema = schema_of(node)
        return bool(schema and allows(schema, schema.inputs[slot], self.new))

    def _is_ready(self, node: Node, arrived: Value, outputs: Collection[Value]) -> bool:
        """Whether the node can carry the new type, now that one more of its inputs has it."""
        if node not in self._awaited:
            is_free = all(value in outputs or not is_result(value) for value in outputs_of(node))
            sources = (
                map(node.input, _data_slots(node)) if is_free and self._moves(node) else [None]
            )
            self._awaited[node] = {v for v in sources if not v or self._constant(v) is None}
        awaited = self._awaited[node]
        is_last = awaited == {arrived}
        awaited.discard(arrived)
        return is_last

    def _constant(self, value: Value) -> TensorProto | None:
        return converted(self.edit.model.skeleton, constant_of(value), self.new)

    def _convert_constants(self, node: Node) -> None:
        slots = _data_slots(node)
        elsewhere = {node.inputs[slot] for slot in {*range(len(node.inputs))} - {*slots}}
        copies = {}
        for value in dict.fromkeys(filter(None, map(node.input, slots))):
            if (tensor := self._constant(value)) is None:
                continue
            if value.readers == [node] and not is_result(value) and value.name not in elsewhere:
                set_constant(value, tensor)
            else:
                copies[value.name] = add_constant(
                    node.scope, named_for_type(value, self.new), tensor
                )
        with node.editing() as proto:
            for slot in slots:
                if node.inputs[slot] in copies:
                    proto.input[slot] = copies[node.inputs[slot]]

    def _cast_back(self, readers: Iterable[Node]) -> None:
        names: dict[Value, str] = {}
        for node in readers:
            if needs := self._old_slots(node):
                with node.editing() as proto:
                    for slot, value in needs.items():
                        if value not in names:
                            names[value] = self.edit.model.fresh_name(
                                named_for_type(value, self.old)
                            )
                        proto.input[slot] = names[value]
            if needs or cast_target(node) == self.old:
                self.unchanged[node] = None
        for value in self.retyped:
            if value in names:
                self._add_cast(value, names[value], self.old)

    def _old_slots(self, node: Node) -> dict[int, Value]:
        """The slots in which a node needs a retyped value in the old type."""
        served = set(_data_slots(node) if node in self.carriers else ())
        slot = entry_of(node).any_type_slot
        if slot is not None and self._takes(node, slot) and not self._prints_numbers(node):
            served.add(slot)
        values = enumerate(map(node.scope.find, node.inputs))
        return {
            at: value
            for at, value in values
            if value and value in self.retyped and at not in served
        }

    def _prints_numbers(self, node: Node) -> bool:
        """A cast to STRING spells 1 and 1.0 differently."""
        like = node.input(1) if node.is_op("CastLike") else None
        if like:
            return Claims.of(self.edit.model).fact_of(like).elem == STRING
        return cast_target(node) == STRING

    def _cast_at_end(self, output: Value) -> None:
        model, producer = self.edit.model, output.producer
        assert producer
        source = Value(output.scope, model.fresh_name(named_for_type(output, self.old)))
        self.edit.updated_claims().assume(source, like=output)
        self.edit.note_moved(output, source.name)
        move_value(output, source.name)
        self._add_cast(source, output.name, self.new, output.scope.following(producer))
        self._declare(output)

    def _add_cast(self, source: Value, name: str, elem: int, near: Node | None = None) -> None:
        add_node(source.scope, make_node("Cast", [source.name], [name], to=elem), near)
        self.added_casts += 1

    def _remove_idle(self, casts: list[Node]) -> None:
        """Take out casts that now give the type that they get."""
        self.edit.settle()
        for node in casts:
            if node.is_attached and not bypass_obstacle(node):
                self.removed_casts.append(node.path)
                self.carriers.pop(node, None)
                bypass(self.edit, node)

    def _declare(self, value: Value) -> None:
        self.retyped[value] = None
        for declaration in value.declarations:
            declaration.type.tensor_type.elem_type = self.new
        if not value.producer:
            value.redefine()


def _data_slots(node: Node) -> list[int]:
    moved = entry_of(node).moved_slots
    return [slot for slot, name in enumerate(node.inputs) if name and slot in moved]
