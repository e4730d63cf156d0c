"""Carries out a plan, and says what each edit was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import add_constant, derived_name, set_attribute, set_output
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.batching.changes import (
    Become,
    Change,
    Move,
    Obstacle,
    Offset,
    Repeat,
    SetAttribute,
    SetSizes,
    Size,
)
from onnxtext.ops.batching.layout import Batch
from onnxtext.ops.batching.sites import Calls, Port, Site
from onnxtext.ops.dims import Dim
from onnxtext.ops.types import spell_dims
from onnxtext.protos import TensorProto
from onnxtext.transforms.batch import rearranging
from onnxtext.transforms.batch.sharing import raw_data_of, samples_of
from onnxtext.transforms.batch.size_nodes import Gauge, NewNodes, SizeNodes, numbers_for
from onnxtext.transforms.constant_data import set_constant
from onnxtext.transforms.edit import Edit


class Changes:
    """The constants that a step gives to nodes, and the lines of its report."""

    def __init__(self, suffix: str) -> None:
        self.made: dict[tuple[Any, ...], str] = {}
        self._suffix = suffix
        self._done: defaultdict[str, list[Node]] = defaultdict(list)
        self._new_data: defaultdict[Value, list[tuple[Port, TensorProto]]] = defaultdict(list)

    def note(self, line: str, node: Node) -> None:
        self._done[line].append(node)

    def give_constant(self, builder: NewNodes, port: Port, tensor: TensorProto) -> None:
        name = _name_at(port)
        value = builder.scope.find(name)
        if value and stored_tensor(value) is not None:
            self._new_data[value].append((port, tensor))
        else:
            _rewire(
                port, builder.tensor(tensor, derived_name(name, self._suffix) if name else "axes")
            )

    def report(self) -> list[str]:
        """A line for each edit, with the nodes that it was for. Some of those may be gone."""
        lines = []
        for line, nodes in self._done.items():
            if nodes := [node for node in nodes if node.is_attached]:
                others = f" and {len(nodes) - 1:,} more" if len(nodes) > 1 else ""
                lines.append(f"{line}, for {nodes[0].path}{others}")
        return lines

    def store_constants(self) -> None:
        """Change each constant in place if all its readers want the same, and else copy it."""
        for value, wishes in self._new_data.items():
            slots = sum(reader.inputs.count(value.name) for reader in value.readers)
            is_public = value.is_output or value.scope.passed_through.get(value.name)
            tensor = wishes[0][1]
            if slots == len(wishes) and not is_public and all(it == tensor for _, it in wishes):
                set_constant(value, tensor)
                continue
            copies: dict[tuple[Scope, bytes], str] = {}
            for port, tensor in wishes:
                key = _scope_of(port), tensor.SerializeToString()
                if key not in copies:
                    name = derived_name(value.name, self._suffix)
                    copies[key] = add_constant(key[0], name, tensor)
                _rewire(port, copies[key])


class Applier(Changes):
    def __init__(self, edit: Edit, batch: Batch, gauges: Mapping[Calls, Gauge | None]) -> None:
        super().__init__("batch")
        self.edit = edit
        self.batch = batch
        self._gauges = gauges

    def apply(self, site: Site, change: Change) -> None:
        node = site.node
        assert node
        match change:
            case SetAttribute(name, value):
                set_attribute(node, name, value)
                line = f"{name} is now {list(value) if isinstance(value, tuple) else value}"
            case Become():
                line = self._become(site, node, change)
            case SetSizes():
                line = self._set_sizes(site, node, change)
            case _:
                line = self._rearrange(site, change)
        self.note(line, node)

    def _builder(self, site: Site, port: Port) -> SizeNodes:
        place = port.holder if isinstance(port.holder, Node) else None
        gauge = self._gauges[site.calls]
        return SizeNodes(_scope_of(port), place, self.made, self.batch, site, gauge)

    def _become(self, site: Site, node: Node, change: Become) -> str:
        former, port = node.op_type, Port(node, 1)
        sizes = change.op_type == "Reshape" and self._builder(site, port).sizes(change.sizes)
        with node.editing() as proto:
            proto.op_type = change.op_type
            del proto.attribute[:], proto.input[1:]
            proto.input.extend([sizes] if sizes else [])
        target = f" to {self._spell(change.sizes)}" if sizes else ""
        return f"{change.op_type}{target} in place of {former}"

    def _set_sizes(self, site: Site, node: Node, change: SetSizes) -> str:
        numbers = numbers_for(change.wanted, self.batch)
        story = f"from {self._spell(change.present)} to {self._spell(change.wanted)}"
        if site.has_attribute(change.attribute):
            if numbers is None:
                reason = f"has its {change.attribute} as an attribute, which can't hold a symbol"
                raise Obstacle(site, reason, "raise the opset with set_opset")
            set_attribute(node, change.attribute, tuple(numbers))
            return f"{change.attribute} {story}"
        port = _port(site, change.slot)
        builder, name = self._builder(site, port), _name_at(port)
        # An added list gets the type of the list before it, as Slice demands.
        like = site.inputs[change.slot if name else 1 :][:1]
        elem = INT32 if like and like[0] and like[0].fact.elem == INT32 else INT64
        is_scalar = len(change.wanted) == 1 and bool(name) and not site.input(change.slot).fact.dims
        if numbers is not None:
            tensor = builder.literal(numbers, [] if is_scalar else None, elem)
            self.give_constant(builder, port, tensor)
        else:
            source = name
            if any(size.number is None for size in change.wanted):
                source = builder.node("Cast", name, to=INT64) if elem != INT64 else name
                if is_scalar:
                    source = builder.node("Reshape", source, builder.integers([1]))
            sizes = builder.sizes(change.wanted, source)
            sizes = builder.node("Reshape", sizes, builder.integers([])) if is_scalar else sizes
            _rewire(port, builder.node("Cast", sizes, to=elem) if elem != INT64 else sizes)
        if not name:
            return f"{self._spell(change.wanted)} is added as the axes"
        return f"{quoted(name)} {story}"

    def _rearrange(self, site: Site, change: Move | Repeat | Offset) -> str:
        port = _port(site, change.slot)
        builder, name = self._builder(site, port), _name_at(port)
        match change:
            case Move():
                _rewire(port, rearranging.moved(builder, name, change))
                return f"{quoted(name)} has its batch moved to axis {max(change.target.axis, 0)}"
            case Offset():
                data, indices = _name_at(_port(site, 0)), site.input(change.slot)
                _rewire(port, rearranging.offset_indices(builder, data, name, indices, change))
                return f"{quoted(name)} is offset to index each sample's own data"
        if self.batch.old > 1:
            _rewire(port, self._first_sample(builder, name, change))
        if change.broadcasts or (self.batch.new == 1 and change.layout.axis >= 0):
            return f"{quoted(name)} is cut to one sample"
        _rewire(port, rearranging.repeated(builder, _name_at(port), change))
        return f"{quoted(name)} is repeated along axis {max(change.layout.axis, 0)}"

    def _first_sample(self, builder: SizeNodes, name: str, repeat: Repeat) -> str:
        tensor = builder.site.input(repeat.slot)
        raw = raw_data_of(tensor)
        if raw is None:
            return rearranging.first_sample(builder, name, repeat)
        dims: Any = self.batch._replace(new=1).resized(repeat.layout, repeat.dims)
        data = b"".join(samples_of(raw, tensor, repeat.layout, self.batch)[0])
        part = TensorProto(dims=dims, data_type=tensor.fact.elem, raw_data=data)
        return builder.tensor(part, derived_name(name, "sample"))

    def _spell(self, sizes: Sequence[Size]) -> str:
        return spell_dims(map(self._spell_size, sizes))

    def _spell_size(self, size: Size) -> Dim:
        if numbers := numbers_for([size], self.batch):
            return numbers[0]
        factor = "?" if size.number is None else size.number // self.batch.old
        if not size.power:
            return None
        if size.power < 0:
            return f"?/{self.batch.new}"
        return self.batch.new if factor == 1 else f"{factor}*{self.batch.new}"


def _port(site: Site, slot: int) -> Port:
    port = site.port(slot)
    if port is None:
        raise Obstacle(site, "carries the batch in another place than it began in")
    return port


def _scope_of(port: Port) -> Scope:
    return port.holder.scope if isinstance(port.holder, Node) else port.holder


def _name_at(port: Port) -> str:
    holder, slot = port
    if isinstance(holder, Node):
        return holder.inputs[slot] if slot < len(holder.inputs) else ""
    return holder.graph.output[slot].name


def _rewire(port: Port, name: str) -> None:
    holder, slot = port
    if isinstance(holder, Node):
        with holder.editing() as proto:
            proto.input.extend([""] * (slot + 1 - len(proto.input)))
            proto.input[slot] = name
        return
    set_output(holder, slot, name)
    holder.graph.output[slot].type.tensor_type.ClearField("shape")
