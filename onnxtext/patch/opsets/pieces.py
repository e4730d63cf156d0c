"""A node on its way to another opset. Rules change this copy, so a refusal changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

from onnxtext import native
from onnxtext.codec.datatypes import INT64, element_count
from onnxtext.codec.tensors import make_tensor
from onnxtext.diagnostics import quoted
from onnxtext.graph.application import Operator
from onnxtext.graph.constants import constant_of, numbers_of, tensor_fact
from onnxtext.graph.inference import infer
from onnxtext.graph.members import Node
from onnxtext.graph.operators import read_attribute, schema_at
from onnxtext.graph.scope import Scope
from onnxtext.graph.types import UNKNOWN, Dims, Fact, ValueType
from onnxtext.patch.edits.constant_data import DROP_DEFAULTS, has_default
from onnxtext.patch.opsets.call_types import CallTypes
from onnxtext.protos import AttributeProto, NodeProto, TensorProto

_MOST_NUMBERS = 1024

Rule = Callable[["Piece"], None]


class Rules(dict[tuple[str, int], Rule]):
    """By operator, and the opset that changed it."""

    def at(self, opset: int, *op_types: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update({(op_type, opset): rule for op_type in op_types})
            return rule

        return register


class Obstacle(Exception):
    def __init__(self, reason: str, hint: str = "") -> None:
        self.reason = reason
        self.hint = hint


class Additions:
    """The new values of one scope. Equal constants with the same purpose are shared."""

    def __init__(self, scope: Scope, target: int, call_types: CallTypes) -> None:
        self.scope = scope
        self.target = target
        self.call_types = call_types
        self.constants: dict[str, TensorProto] = {}
        self.facts: dict[str, Fact] = {}
        self._names: dict[bytes, str] = {}

    @cached_property
    def calls(self) -> list[Node]:
        """The nodes that call the function to which the scope belongs."""
        model, body = self.scope.model, self.scope.root
        return [node for node in model.nodes() if model.function_of(node) is body]

    def constant(self, tensor: TensorProto) -> str:
        key = tensor.SerializeToString()
        if key not in self._names:
            model = self.scope.model
            name = self._names[key] = tensor.name = model.fresh_name(tensor.name)
            self.constants[name] = tensor
            self.facts[name] = tensor_fact(tensor, model.skeleton)
        return self._names[key]


class Piece:
    """A node as it is spelt at `opset`. `group` lists all that stand for the original `node`."""

    def __init__(self, node: Node, opset: int, additions: Additions, group: list[Piece]) -> None:
        self.node = node
        self.opset = opset
        self.additions = additions
        self.group = group
        self.op_type = node.op_type
        self.inputs = node.inputs[:]
        self.outputs = node.outputs[:]
        self.attributes = {item.name: item for item in node.proto.attribute}
        self.schema = schema_at(self.op_type, node.domain, opset)
        """While a rule runs, the version that the piece is leaving."""

    @property
    def target(self) -> int:
        return self.additions.target

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute's value, or else the schema's default, or else `default`."""
        attribute = self.attributes.get(name)
        if attribute is None:
            found = self.default(name)
        elif attribute.ref_attr_name:
            hint = f"give it a fixed one, with set_node {{ attrs {{ {name}: ... }} }}"
            raise Obstacle(f"its {name} comes from the function's caller", hint)
        else:
            found = read_attribute(attribute)
        return default if found is None else found

    def default(self, name: str) -> Any:
        specified = self.schema.attributes.get(name) if self.schema else None
        serialized = native.attribute_default(specified) if specified else b""
        return read_attribute(AttributeProto.FromString(serialized))

    def take(self, name: str, default: Any = None) -> Any:
        """As `get`, and drop the attribute."""
        found = self.get(name, default)
        self.attributes.pop(name, None)
        return found

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            old = self.attributes.get(name)
            if old is None or read_attribute(old) != value:
                self.attributes[name] = _attribute(name, value)

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def set_input(self, slot: int, name: str) -> None:
        self.inputs += [""] * (slot + 1 - len(self.inputs))
        self.inputs[slot] = name

    def fact_of(self, name: str) -> Fact:
        if name in self.additions.facts:
            return self.additions.facts[name]
        value = self.node.scope.find(name)
        fact = value.scope.model.facts.fact_of(value) if value else UNKNOWN
        if value and not fact.type and value.scope.root.is_function:
            elem = self.additions.call_types.elem_of(value)
            return Fact(ValueType(elem, None)) if elem else fact
        return fact

    def is_used(self, slot: int) -> bool:
        name = self.outputs[slot] if slot < len(self.outputs) else ""
        return bool(name) and self.node.output(slot).is_used

    def known_dims(self, slot: int = 0) -> Dims | None:
        return self.fact_of(self.input(slot)).dims

    def dims(self, slot: int = 0) -> Dims:
        dims = self.known_dims(slot)
        if dims is None:
            self.lack("rank", slot)
        return dims

    def elem(self, slot: int = 0) -> int:
        return self.fact_of(self.input(slot)).elem or self.lack("type", slot)

    def lack(self, what: str, slot: int) -> NoReturn:
        name = quoted(self.input(slot))
        hint = f"declare it first: set_shape {{ name: {name} type: ... dims: [...] }}"
        raise Obstacle(f"the {what} of its input {name} is unknown", hint)

    def known_numbers(self, slot: int) -> list[Any] | None:
        """The data of an input, if it is small and always the same. An empty slot has none."""
        if not (name := self.input(slot)):
            return []
        value = self.node.scope.find(name)
        tensor = constant_of(value) if value else None
        if value and tensor is not None and element_count(tensor.dims) <= _MOST_NUMBERS:
            return numbers_of(value)
        data = self.fact_of(name).data
        if data is None or not all(isinstance(entry, int | float) for entry in data):
            return None
        return list(data)

    def numbers(self, slot: int) -> list[Any]:
        found = self.known_numbers(slot)
        if found is None:
            name, value = quoted(self.input(slot)), self.node.scope.find(self.input(slot))
            is_input = value and value.is_input and not value.scope.role
            hint = f"fix it first: freeze {{ name: {name} values: [...] }}" if is_input else ""
            hint = DROP_DEFAULTS if value and has_default(value) else hint
            raise Obstacle(f"its input {name} must become an attribute, and is no constant", hint)
        return found

    def constant(self, purpose: str, values: Sequence[float] | float, elem: int = INT64) -> str:
        """The name of a new constant: a list, or else a scalar."""
        dims, entries = ([len(values)], values) if isinstance(values, Sequence) else ([], [values])
        spelt = [f"{entry:g}".replace("-", "minus") for entry in entries if len(entries) <= 2]
        name = "_".join([purpose, *spelt])
        return self.additions.constant(make_tensor(name, elem, dims, entries))

    def before(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Put a new node in front, and return its output."""
        piece = self._sibling(op_type, inputs, attributes)
        self.group.insert(self.group.index(self), piece)
        piece.outputs = [self._fresh(op_type.lower())]
        self.additions.facts[piece.outputs[0]] = piece.result_at(self.opset)
        return piece.outputs[0]

    def after(self, op_type: str, *more_inputs: str, **attributes: Any) -> None:
        """Pass the first output through a new node."""
        inner = self._fresh(f"before_{op_type.lower()}")
        piece = self._sibling(op_type, (inner, *more_inputs), attributes)
        self.group.insert(self.group.index(self) + 1, piece)
        piece.outputs, self.outputs[0] = [self.outputs[0]], inner
        self.additions.facts[inner] = self.result_at(self.opset)

    def become(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        self.op_type, self.inputs, self.attributes = op_type, list(inputs), {}
        self.set(**attributes)

    def result_at(self, opset: int) -> Fact:
        """What the piece, as it is spelt now, would give as its first output."""
        attributes = tuple(item.SerializeToString() for item in self.attributes.values())
        inputs = tuple(self.fact_of(name) if name else None for name in self.inputs)
        operator = Operator(self.op_type, "", opset, attributes)
        outputs = infer(operator, inputs, tuple(map(bool, self.outputs))).outputs
        return outputs[0] if outputs else UNKNOWN

    def to_proto(self) -> NodeProto:
        attributes = self.attributes.values()
        return NodeProto(
            op_type=self.op_type, input=self.inputs, output=self.outputs, attribute=attributes
        )

    def _sibling(self, op_type: str, inputs: Sequence[str], attributes: dict[str, Any]) -> Piece:
        piece = Piece(self.node, self.opset, self.additions, self.group)
        piece.become(op_type, *inputs, **attributes)
        piece.schema = schema_at(op_type, "", self.opset)
        return piece

    def _fresh(self, suffix: str) -> str:
        return self.node.scope.model.fresh_name(f"{self.node.outputs[0]}_{suffix}")


def _attribute(name: str, value: Any) -> AttributeProto:
    match value:
        case AttributeProto():
            return value
        case TensorProto():
            return AttributeProto(name=name, type=AttributeProto.TENSOR, t=value)
        case bytes():
            return AttributeProto(name=name, type=AttributeProto.STRING, s=value)
        case float():
            return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
        case int():
            return AttributeProto(name=name, type=AttributeProto.INT, i=value)
        case [float(), *_]:
            return AttributeProto(name=name, type=AttributeProto.FLOATS, floats=value)
    return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
