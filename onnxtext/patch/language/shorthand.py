"""Node, tensor and other ONNX blocks in a patch, with their shorthand expanded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from google.protobuf.message import DecodeError, Message

from onnxtext.codec import datatypes
from onnxtext.codec.schema import ATTRIBUTE, GRAPH, MESSAGES, NODE, TENSOR, MessageInfo
from onnxtext.codec.text.directives import BAD_DIRECTIVE
from onnxtext.codec.text.provenance import Origin
from onnxtext.codec.text.reader import Encoder
from onnxtext.codec.weights.handles import HANDLE
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Diagnostic, Error, near_miss, nearest, quoted, raise_errors
from onnxtext.graph.builder import add_constant
from onnxtext.graph.model import Scope, plain_domain
from onnxtext.ops.schemas import LIST_FIELDS, SINGLE_FIELDS, history_of, is_from_runtime, schema_at
from onnxtext.patch.language.definition import BAD_STEP
from onnxtext.patch.language.kinds import LITERAL, TEXT
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.patch.language.tensor_data import TensorData
from onnxtext.protos import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from onnxtext.syntax.literals import is_string, parse_string, spell_string
from onnxtext.syntax.tree import Field
from onnxtext.transforms.tidying import opset_for

if TYPE_CHECKING:
    from onnx.defs import OpSchema

    from onnxtext.transforms.edit import Edit

M = TypeVar("M", bound=Message)

NODE_SHORTHAND = ("inputs", "attrs")
TENSOR_SHORTHAND = ("values", "file")


class Template(Generic[M]):
    """An ONNX block. What its shorthand means depends on the opset of the scope that it enters."""

    def __init__(self, reader: Reader, block: Field, message: MessageInfo) -> None:
        if block.fields is None:
            raise ValueError("a block in braces")
        self.reader = reader
        self.block = block
        self.message = message
        expander = Expander(reader)
        self.plain: M = expander.build(message, block)
        """The message without `inputs` and `attrs`. Do not change it."""
        self._is_complete = not expander.needs_scope

    def build(
        self, edit: Edit, scope: Scope, parent: Field, placeholders: Collection[str] = ()
    ) -> M:
        """A new message for `scope`, which keeps the comments that it has in the block `parent`."""
        if self._is_complete:
            built: M = type(self.plain)()
            built.CopyFrom(self.plain)
        else:
            built = Expander(self.reader, edit, scope, placeholders).build(self.message, self.block)
        edit.model.skeleton.weights.update(self.reader.weights)
        edit.model.provenance.track(built, Origin(self.reader.source, parent, self.block))
        return built


def template_of(message: MessageInfo) -> Kind[Template[Any]]:
    return Kind(
        message.name, lambda reader, item: Template(reader, item, message), contents=message
    )


def raw_block(_: Reader, item: Field) -> Field:
    if item.fields is None:
        raise ValueError("a block in braces")
    return item


NODE_BLOCK: Kind[Template[NodeProto]] = template_of(NODE)
TENSOR_BLOCK: Kind[Template[TensorProto]] = template_of(TENSOR)
DECLARATION_BLOCK: Kind[Template[ValueInfoProto]] = template_of(MESSAGES["onnx.ValueInfoProto"])
INPUTS = Kind("inputs block", raw_block)
"""Read it with `Expander.place_inputs`."""
OUTPUTS = Kind("outputs block", raw_block)
"""Read it with `Expander.slots`."""
ATTRS = Kind("attrs block", raw_block)
"""Read it with `Expander.attributes`."""


class Expander(Encoder):
    """Without a scope, it passes over the shorthand of nodes and notes that it needs one."""

    def __init__(
        self,
        reader: Reader,
        edit: Edit | None = None,
        scope: Scope | None = None,
        placeholders: Collection[str] = (),
    ) -> None:
        super().__init__(reader.source, reader.owner, substitute=self._substitute)
        self.reader = reader
        self.weights = reader.weights
        self.edit = edit
        self.scope = scope
        self.placeholders = placeholders
        """In `attrs`, each of these leaves its attribute open, as a `ref_attr_name`."""
        self.needs_scope = False

    def build(self, message: MessageInfo, block: Field) -> Any:
        built = self._parse(message, self.encode(message, block), block)
        raise_errors(self.diagnostics)
        return built

    def encode(self, message: MessageInfo, block: Field) -> bytes:
        if message is NODE and any(map(block.first, NODE_SHORTHAND)):
            return self._encode_node(block)
        if message is not TENSOR:
            return super().encode(message, block)
        holder = Skeleton(ModelProto())
        tensor = holder.proto.graph.initializer.add()
        if any(map(block.first, TENSOR_SHORTHAND)):
            data = part_of(block, lambda name: name in TensorData.options)
            rest = part_of(block, lambda name: name not in TensorData.options)
            tensor.CopyFrom(TensorData.read(self.reader, data).tensor())
            tensor.MergeFrom(self._parse(TENSOR, super().encode(TENSOR, rest), block))
            holder.set_aside(tensor)
        else:
            wire = super().encode(TENSOR, block)
            if HANDLE.search(wire) or not block.first("external_data"):
                return wire
            tensor.CopyFrom(self._parse(TENSOR, wire, block))
            holder.adopt_data_files(self.owner, wire)
        self.weights.update(holder.weights)
        return bytes(tensor.SerializeToString())

    def attributes(
        self, block: Field, schema: OpSchema | None, present: Iterable[AttributeProto] = ()
    ) -> list[AttributeProto]:
        """The contents of `attrs`, typed from the schema, the `present` ones, or the literals."""
        kinds = {it.name: AttributeProto.AttributeType.Name(it.type) for it in present if it.type}
        groups: dict[str, list[Field]] = {}
        for item in block.fields or ():
            groups.setdefault(item.name, []).append(item)
        attributes = [
            self._attribute(items, schema, kinds.get(name)) for name, items in groups.items()
        ]
        raise_errors(self.diagnostics)
        return attributes

    def slots(self, block: Field, op_type: str, schema: OpSchema | None) -> dict[int, str]:
        """The contents of `inputs` or `outputs`, by position."""
        side = block.name.removesuffix("s")
        if schema is None:
            message = f"there is no schema for {quoted(op_type)} at this opset, to name its {side}s"
            hint = f"check the operator's spelling and opset, or list the {side}s with {side}:"
            raise Error(BAD_STEP(message, block.span(self.source), hint=hint))
        parameters = getattr(schema, block.name)
        formals = [formal.name for formal in parameters]
        slots: dict[int, str] = {}
        for item in block.fields or ():
            if item.name not in formals:
                raise Error(self._unknown(item, schema, side, formals))
            slot = formals.index(item.name)
            if slot in slots and _name_of(parameters[slot].option) != "Variadic":
                raise Error(BAD_STEP(f"{item.name} is given twice", item.name_span(self.source)))
            problems: list[Diagnostic] = []
            for name in self.reader.read_all(
                TEXT, ([item] if not item.is_empty_list else []), problems
            ):
                slot = max(slots) + 1 if slot in slots else slot
                slots[slot] = ("@" if item.text[0] == "$" and name[:1] == "@" else "") + name
            raise_errors(problems)
        return slots

    def place_inputs(self, block: Field, node: NodeProto, schema: OpSchema | None) -> None:
        """Put the contents of `inputs` into the node's slots, and fill the gaps."""
        slots = self.slots(block, node.op_type, schema)
        assert schema
        count = max(max(slots, default=-1) + 1, schema.min_input, len(node.input))
        node.input.extend([""] * (count - len(node.input)))
        for slot in range(count):
            if slot in slots:
                node.input[slot] = slots[slot]
            if not node.input[slot] and slot < len(schema.inputs):
                node.input[slot] = self._gap(block, schema, slot)

    def _encode_node(self, block: Field) -> bytes:
        wire = super().encode(NODE, part_of(block, lambda name: name not in NODE_SHORTHAND))
        problems: list[Diagnostic] = []
        inputs = self.reader.read_all(INPUTS, block.all("inputs"), problems)
        attrs = self.reader.read_all(ATTRS, block.all("attrs"), problems)
        raise_errors(problems)
        if self.scope is None:
            self.needs_scope = True
            for item in block.walk():
                self.reader.parameter(item)
            return wire
        node = self._parse(NODE, wire, block)
        domain = plain_domain(node.domain)
        schema = schema_at(node.op_type, domain, opset_for(self.scope, domain, node.op_type))
        for item in inputs:
            self.place_inputs(item, node, schema)
        for item in attrs:
            node.attribute.extend(self.attributes(item, schema))
        return bytes(node.SerializeToString())

    def _gap(self, block: Field, schema: OpSchema, slot: int) -> str:
        formal = schema.inputs[slot]
        if _name_of(formal.option) == "Optional":
            return ""
        if schema.name == "Resize" and schema.since_version == 11 and slot and self.edit:
            assert self.scope
            empty = TensorProto(dims=[0], data_type=datatypes.FLOAT, raw_data=b"")
            return add_constant(self.scope, f"empty_{formal.name}", empty)
        message = f"{schema.name} needs the input {formal.name} at this opset"
        raise Error(BAD_STEP(message, block.span(self.source)))

    def _attribute(
        self, items: list[Field], schema: OpSchema | None, present: str | None
    ) -> AttributeProto:
        first = items[0]
        values = [item for item in items if not item.is_empty_list]
        if schema and is_from_runtime(schema) and first.name not in schema.attributes:
            # It may come from a newer onnxruntime.
            schema = schema if near_miss(first.name, schema.attributes) else None
        if schema is None:
            is_list = len(items) > 1 or bool(first.brackets)
            kind = present or self._literal_kind(values) + ("S" if is_list else "")
        elif first.name in schema.attributes:
            kind = _name_of(schema.attributes[first.name].type)
        else:
            raise Error(self._unknown(first, schema, "attribute", schema.attributes))
        if len(values) == 1 and not first.brackets and self.placeholders and is_string(first.text):
            name = parse_string(first.text).decode(errors="replace")
            if name in self.placeholders:
                known_kind = kind if schema else None
                return AttributeProto(name=first.name, type=known_kind, ref_attr_name=name)
        single = kind.removesuffix("S")
        if kind == single and len(values) != 1:
            raise Error(BAD_STEP(f"{first.name} takes one value", first.name_span(self.source)))
        attribute = AttributeProto(name=first.name, type=kind)
        field = ATTRIBUTE.by_name[(SINGLE_FIELDS | LIST_FIELDS)[attribute.type]]
        for item in values:
            value = self._attribute_value(item, single, field.message)
            if field.repeated:
                getattr(attribute, field.name).append(value)
            elif field.message:
                getattr(attribute, field.name).CopyFrom(value)
            else:
                setattr(attribute, field.name, value)
        return attribute

    def _attribute_value(self, item: Field, kind: str, message: MessageInfo | None) -> Any:
        if message and item.fields is not None:
            return self._parse(message, self.encode(message, item), item)
        try:
            number, string = LITERAL.read(self.reader, item)
        except ValueError:
            number = string = None
        if kind == "STRING" and string is not None:
            return string
        if kind == "FLOAT" and number is not None and not isinstance(number, int):
            return number
        if kind in ("INT", "FLOAT") and isinstance(number, int) and -(2**63) <= number < 2**63:
            return number
        wanted = {"INT": "an integer", "FLOAT": "a number", "STRING": "a string"}
        choices = datatypes.NUMBERS if kind == "INT" else ()
        raise Error(self.reader.misfit(item, wanted.get(kind, "a block in braces"), choices))

    def _literal_kind(self, values: list[Field]) -> str:
        if values and values[0].fields is not None:
            is_graph = any(values[0].first(name) for name in GRAPH.by_name.keys() - TENSOR.by_name)
            return "GRAPH" if is_graph else "TENSOR"
        numbers = [literal.number for literal in self.reader.read_all(LITERAL, values, [])]
        if None in numbers:
            return "STRING"
        is_float = any(map(self.reader.parameters.has_float_default, values))
        return "INT" if all(isinstance(it, int) for it in numbers) and not is_float else "FLOAT"

    def _unknown(
        self, item: Field, schema: OpSchema, what: str, names: Iterable[str]
    ) -> Diagnostic:
        match = nearest(item.name, names)
        hint = f"did you mean {match}?" if match else f"it has {', '.join(sorted(names)) or 'none'}"
        message = f"{schema.name} has no {what} {quoted(item.name)} at this opset"
        for later in history_of(schema):
            has = (
                later.attributes
                if what == "attribute"
                else [it.name for it in getattr(later, f"{what}s")]
            )
            if later.since_version > schema.since_version and item.name in has:
                since = later.since_version
                match, hint = None, f"it exists from opset {since} on: set_opset {{ to: {since} }}"
                break
        return BAD_STEP(message, item.name_span(self.source), hint=hint, fix=match)

    def _substitute(self, item: Field, as_string: bool) -> str:
        value = self.reader.parameter(item) or ""
        if as_string and item.name in ("input", "output") and value.startswith("@"):
            return spell_string("@" + value)
        return self.reader.token(item, as_string)

    def _parse(self, message: MessageInfo, wire: bytes, block: Field) -> Any:
        try:
            return type(message.new()).FromString(wire)
        except DecodeError as error:
            text = "the bytes of an `#@ unknown` comment in this block are not protobuf"
            raise Error(BAD_DIRECTIVE(text, block.span(self.source))) from error


def _name_of(member: Any) -> str:
    # onnx's type stubs lack the names of its enums' members.
    return str(member.name)


def part_of(block: Field, wanted: Callable[[str], bool]) -> Field:
    fields = [item for item in block.fields or () if wanted(item.name)]
    part = Field(block.name, block.start, block.value_start, block.end, "", fields, block.brackets)
    part.comments = block.comments
    return part
