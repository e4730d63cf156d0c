"""Carries out a plan, and says what each edit was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.members import Node, Value
from onnxtext.graph.scope import Scope
from onnxtext.graph.types import ValueType, spell_dims, write_type
from onnxtext.patch.batch import rearranging
from onnxtext.patch.batch.builder import Builder, Gauge, derived_name, make_attribute, numbers_for
from onnxtext.patch.batch.changes import (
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
from onnxtext.patch.batch.layout import Batch
from onnxtext.patch.batch.sharing import raw_data_of, samples_of
from onnxtext.patch.batch.sites import Calls, Port, Site
from onnxtext.patch.edit import Edit
from onnxtext.protos import AttributeProto, NodeProto, TensorProto

_DATA_FIELDS = (
    *("dims", "raw_data", "int32_data", "int64_data", "uint64_data", "float_data", "double_data"),
    *("external_data", "data_location"),
)


class Editor:
    def __init__(self, edit: Edit, batch: Batch, gauges: Mapping[Calls, Gauge | None]) -> None:
        self.edit = edit
        self.batch = batch
        self._done: defaultdict[str, list[Node]] = defaultdict(list)
        self._gauges = gauges
        self._made: dict[tuple[Any, ...], str] = {}
        self._new_data: defaultdict[Value, list[tuple[Port, TensorProto]]] = defaultdict(list)

    def apply(self, site: Site, change: Change) -> None:
        node = site.node
        assert node
        match change:
            case SetAttribute(name, value):
                _set_attribute(node, name, value)
                line = f"{name} is now {list(value) if isinstance(value, tuple) else value}"
            case Become():
                line = self._become(site, node, change)
            case SetSizes():
                line = self._set_sizes(site, node, change)
            case _:
                line = self._rearrange(site, change)
        self._done[line].append(node)

    def report(self) -> list[str]:
        """A line for each edit, with the nodes that it was for. Some of those may be gone."""
        lines = []
        for line, nodes in self._done.items():
            if nodes := [node for node in nodes if node.is_attached]:
                others = f" and {len(nodes) - 1:,} more" * (len(nodes) > 1)
                lines.append(f"{line}, for {nodes[0].path}{others}")
        return lines

    def store_constants(self) -> None:
        """Change each constant in place if all its readers want the same, and else copy it."""
        for value, wishes in self._new_data.items():
            slots = sum(reader.inputs.count(value.name) for reader in value.readers)
            is_public = value.is_output or value.scope.passed_through.get(value.name)
            tensor = wishes[0][1]
            if slots == len(wishes) and not is_public and all(it == tensor for _, it in wishes):
                self._overwrite(value, tensor)
                continue
            copies: dict[tuple[Scope, bytes], str] = {}
            for port, tensor in wishes:
                key = _scope_of(port), tensor.SerializeToString()
                if key not in copies:
                    name = derived_name(value.name, "batch")
                    copies[key] = self.edit.add_constant(key[0], name, tensor)
                _rewire(port, copies[key])

    def _builder(self, site: Site, port: Port) -> Builder:
        place = port.holder if isinstance(port.holder, Node) else None
        gauge = self._gauges[site.calls]
        return Builder(self.edit, self.batch, site, _scope_of(port), place, gauge, self._made)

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
        if change.attribute in site.application.attributes:
            if numbers is None:
                reason = f"has its {change.attribute} as an attribute, which can't hold a symbol"
                raise Obstacle(site, reason, "raise the opset with set_opset")
            _set_attribute(node, change.attribute, tuple(numbers))
            return f"{change.attribute} {story}"
        port = _port(site, change.slot)
        builder, name = self._builder(site, port), _name_at(port)
        # An added list gets the type of the list before it, as Slice demands.
        like = site.inputs[change.slot if name else 1 :][:1]
        elem = INT32 if like and like[0] and like[0].fact.elem == INT32 else INT64
        is_scalar = len(change.wanted) == 1 and bool(name) and not site.input(change.slot).fact.dims
        if numbers is not None:
            tensor = builder.literal(numbers, [] if is_scalar else None, elem)
            self._give_constant(builder, port, tensor)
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

    def _first_sample(self, builder: Builder, name: str, repeat: Repeat) -> str:
        tensor = builder.site.input(repeat.slot)
        raw = raw_data_of(tensor)
        if raw is None:
            return rearranging.first_sample(builder, name, repeat)
        dims: Any = self.batch._replace(new=1).resized(repeat.layout, repeat.dims)
        data = b"".join(samples_of(raw, tensor, repeat.layout, self.batch)[0])
        part = TensorProto(dims=dims, data_type=tensor.fact.elem, raw_data=data)
        return builder.tensor(part, derived_name(name, "sample"))

    def _give_constant(self, builder: Builder, port: Port, tensor: TensorProto) -> None:
        name = _name_at(port)
        value = builder.scope.find(name)
        if value and (stored_constant(value) is not None or value.initializer is not None):
            self._new_data[value].append((port, tensor))
        else:
            _rewire(port, builder.tensor(tensor, derived_name(name, "batch") if name else "axes"))

    def _overwrite(self, value: Value, tensor: TensorProto) -> None:
        if producer := value.producer:
            with producer.editing() as proto:
                attribute = proto.attribute[0]
                if attribute.name == "value_ints":
                    attribute.ints[:] = self.edit.model.skeleton.numbers(tensor) or ()
                elif attribute.name == "value":
                    self._copy_data(attribute.t, tensor)
                else:
                    kind = AttributeProto.TENSOR
                    attribute.CopyFrom(AttributeProto(name="value", type=kind, t=tensor))
        elif value.initializer is not None:
            self._copy_data(value.initializer, tensor)
        for declaration in value.declarations:
            write_type(declaration.type, ValueType(tensor.data_type, tuple(tensor.dims)))

    def _copy_data(self, stored: TensorProto, tensor: TensorProto) -> None:
        """The numbers stay in the field that held them, so that only their line changes."""
        typed = next((it for it in ("int64_data", "int32_data") if getattr(stored, it)), "")
        for field in _DATA_FIELDS[: -1 if stored.data_location == TensorProto.DEFAULT else None]:
            stored.ClearField(field)
        stored.dims.extend(tensor.dims)
        if typed and stored.data_type == tensor.data_type:
            getattr(stored, typed).extend(self.edit.model.skeleton.numbers(tensor))
        else:
            stored.data_type, stored.raw_data = tensor.data_type, tensor.raw_data

    def _spell(self, sizes: Sequence[Size]) -> str:
        return spell_dims(map(self._spell_size, sizes))

    def _spell_size(self, size: Size) -> int | str | None:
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
    if not holder.defines(name):
        # A subgraph must not give an outer value as its output.
        inner = holder.model.fresh_name(name)
        holder.add_node(NodeProto(op_type="Identity", input=[name], output=[inner]))
        name = inner
    with holder.editing_interface() as graph:
        graph.output[slot].name = name
        graph.output[slot].type.tensor_type.ClearField("shape")


def _set_attribute(node: Node, name: str, value: int | tuple[int, ...]) -> None:
    attribute = make_attribute(name, value)
    with node.editing() as proto:
        (node.attribute(name) or proto.attribute.add()).CopyFrom(attribute)
