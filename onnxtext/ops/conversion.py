"""A node on its way to another opset. Rules change this copy, so a refusal changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

from onnxtext.codec.datatypes import INT64, element_count
from onnxtext.codec.tensors import make_tensor
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import derived_name, make_attribute, make_node
from onnxtext.graph.constants import DROP_DEFAULTS, constant_of, has_default, numbers_of
from onnxtext.graph.hints import set_node_step
from onnxtext.graph.model import Node, Scope, Value, form_of
from onnxtext.ops.schemas import onnx_schema_at, read_attribute
from onnxtext.ops.types import UNKNOWN, Fact, tensor_fact
from onnxtext.ops.view import Inputs, NodeView, Operator, counted_from_front, operator_of
from onnxtext.protos import AttributeProto, FunctionProto, NodeProto, TensorProto

_MOST_NUMBERS = 1024
_LIST_CONSTANTS_OPSET = 12

Conversion = Callable[["NodeDraft"], None]


class NotConvertible(Exception):
    def __init__(self, reason: str, hint: str = "") -> None:
        self.reason = reason
        self.hint = hint


class Additions:
    """The new values of one scope. Equal constants with the same purpose are shared."""

    def __init__(
        self,
        scope: Scope,
        target: int,
        proven: Callable[[Value], Fact],
        infer: Callable[[Operator, Inputs], Sequence[Fact]],
    ) -> None:
        self.scope = scope
        self.target = target
        self.proven = proven
        self.infer = infer
        self.may_be_empty = True
        """Whether new nodes must work on tensors without elements."""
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


class NodeDraft(NodeView):
    """A node as it is spelt at `opset`. `group` lists all that stand for the `original`.

    While a rule runs, `schema` is the version that the node is leaving.
    """

    def __init__(
        self, node: Node, opset: int, additions: Additions, group: list[NodeDraft]
    ) -> None:
        super().__init__(operator_of(node.form, opset), ())
        self.schema = onnx_schema_at(node.op_type, node.domain, opset)
        self.original = node
        self.additions = additions
        self.group = group
        self.inputs = node.inputs[:]
        self.outputs = node.outputs[:]
        self.attributes = {item.name: item for item in node.proto.attribute}

    @property
    def target(self) -> int:
        return self.additions.target

    def has_attribute(self, name: str) -> bool:
        return name in self.attributes

    def attribute(self, name: str, default: Any = None) -> Any:
        given = self.attributes.get(name)
        if given is not None and given.ref_attr_name:
            hint = (
                f"give it a fixed one: {set_node_step(self.original, f'attrs {{ {name}: ... }}')}"
            )
            raise NotConvertible(f"its {name} comes from the function's caller", hint)
        value = None if given is None else read_attribute(given)
        return self.default(name, default) if value is None else value

    def take(self, name: str, default: Any = None) -> Any:
        """As `attribute`, and drop the attribute."""
        found = self.attribute(name, default)
        self.attributes.pop(name, None)
        return found

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            old = self.attributes.get(name)
            if old is None or read_attribute(old) != value:
                self.attributes[name] = make_attribute(name, value)

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def set_input(self, slot: int, name: str) -> None:
        self.inputs += [""] * (slot + 1 - len(self.inputs))
        self.inputs[slot] = name

    def has_input(self, slot: int) -> bool:
        return bool(self.input(slot))

    def fact(self, slot: int = 0) -> Fact:
        return self.fact_of(self.input(slot))

    def fact_of(self, name: str) -> Fact:
        if name in self.additions.facts:
            return self.additions.facts[name]
        value = self.original.scope.find(name)
        return self.additions.proven(value) if value else UNKNOWN

    def is_used(self, slot: int) -> bool:
        name = self.outputs[slot] if slot < len(self.outputs) else ""
        return bool(name) and self.original.output(slot).is_used

    def lack(self, what: str, slot: int) -> NoReturn:
        name = quoted(self.input(slot))
        hint = f"declare it first: set_shape {{ name: {name} type: ... dims: [...] }}"
        raise NotConvertible(f"the {what} of its input {name} is unknown", hint)

    def known_numbers(self, slot: int) -> list[Any] | None:
        """The data of an input, if it is small and always the same. An empty slot has none."""
        if not (name := self.input(slot)):
            return []
        value = self.original.scope.find(name)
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
            name, value = quoted(self.input(slot)), self.original.scope.find(self.input(slot))
            is_input = value and value.is_input and not value.scope.role
            hint = f"fix it first: freeze {{ name: {name} values: [...] }}" if is_input else ""
            hint = DROP_DEFAULTS if value and has_default(value) else hint
            raise NotConvertible(
                f"its input {name} must become an attribute, and is no constant", hint
            )
        return found

    def constant(self, purpose: str, values: Sequence[float] | float, elem: int = INT64) -> str:
        """The name of a new constant: a list, or else a scalar."""
        dims, entries = ([len(values)], values) if isinstance(values, Sequence) else ([], [values])
        spelt = [f"{entry:g}".replace("-", "minus") for entry in entries if len(entries) <= 2]
        name = "_".join([purpose, *spelt])
        return self.additions.constant(make_tensor(name, elem, dims, entries))

    def before(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Put a new node in front, and return its output."""
        draft = self._sibling(op_type, inputs, attributes)
        self.group.insert(self.group.index(self), draft)
        draft.outputs = [self._fresh(op_type.lower())]
        self.additions.facts[draft.outputs[0]] = draft.result()
        return draft.outputs[0]

    def after(self, op_type: str, *more_inputs: str, **attributes: Any) -> None:
        """Pass the first output through a new node."""
        inner = self._fresh(f"before_{op_type.lower()}")
        draft = self._sibling(op_type, (inner, *more_inputs), attributes)
        self.group.insert(self.group.index(self) + 1, draft)
        draft.outputs, self.outputs[0] = [self.outputs[0]], inner
        self.additions.facts[inner] = self.result()

    def become(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        self.op_type, self.inputs, self.attributes = op_type, list(inputs), {}
        self.set(**attributes)

    def result(self) -> Fact:
        """What the draft, as it is spelt now, gives as its first output."""
        operator = operator_of(form_of(self.to_proto(), has_graphs=False), self.opset)
        inputs = tuple(self.fact_of(name) if name else None for name in self.inputs)
        return next(iter(self.additions.infer(operator, inputs)), UNKNOWN)

    def to_proto(self) -> NodeProto:
        return make_node(self.op_type, self.inputs, self.outputs, **self.attributes)

    def _sibling(
        self, op_type: str, inputs: Sequence[str], attributes: dict[str, Any]
    ) -> NodeDraft:
        draft = NodeDraft(self.original, self.opset, self.additions, self.group)
        draft.become(op_type, *inputs, **attributes)
        draft.schema = onnx_schema_at(op_type, "", self.opset)
        return draft

    def _fresh(self, suffix: str) -> str:
        return self.original.scope.model.fresh_name(derived_name(self.original.outputs[0], suffix))


def to_input(node: NodeDraft, name: str, slot: int, elem: int = INT64) -> None:
    """Turn an attribute, if it is given, into a constant input."""
    attribute = node.attributes.get(name)
    if attribute is None:
        return
    if attribute.type == AttributeProto.INTS and _is_always_passed(node, attribute.ref_attr_name):
        reference = AttributeProto(name="value_ints", type=AttributeProto.INTS)
        reference.ref_attr_name = node.attributes.pop(name).ref_attr_name
        node.set_input(slot, node.before("Constant", value_ints=reference))
    elif (values := node.take(name)) != [] or name not in ("axes", "split"):
        node.set_input(slot, node.constant(name, values, elem))


def _is_always_passed(node: NodeDraft, parameter: str) -> bool:
    """Whether a Constant node could stand for an attribute of the enclosing function."""
    body = node.original.scope.root
    function = body.proto
    if not parameter or not isinstance(function, FunctionProto):
        return False
    if node.opset < _LIST_CONSTANTS_OPSET:
        return False
    if any(default.name == parameter for default in function.attribute_proto):
        return True
    given = (call.attribute(parameter) for call in node.additions.calls)
    return all(argument is not None and not argument.ref_attr_name for argument in given)


def forbid(node: NodeDraft, name: str, *values: bytes) -> None:
    if (value := node.attribute(name)) in values:
        raise NotConvertible(f"the {name} {quoted(value)} is too new")


def to_attribute(node: NodeDraft, slot: int, name: str) -> None:
    if numbers := node.numbers(slot):
        node.set(**{name: numbers})


def to_float(node: NodeDraft, slot: int, name: str) -> None:
    if numbers := node.numbers(slot):
        node.set(**{name: float(numbers[0])})
        if node.attribute(name) != numbers[0]:
            raise NotConvertible(f"its {name} {numbers[0]} would be rounded to a FLOAT attribute")


def count_from_front(node: NodeDraft, name: str, extra_axes: int = 0) -> None:
    given = node.attribute(name) if name in node.attributes else []
    axes = given if isinstance(given, list) else [given]
    if min(axes, default=0) < 0:
        rank = len(node.dims()) + extra_axes
        axes = [counted_from_front(axis, rank) if axis < 0 else axis for axis in axes]
        node.set(**{name: axes if isinstance(given, list) else axes[0]})


def no_negative_axes(node: NodeDraft) -> None:
    """Before opset 11, axes count only from the front."""
    count_from_front(node, "axis")
    count_from_front(node, "axes")


def axes_to_input(node: NodeDraft) -> None:
    to_input(node, "axes", 1)


def axes_to_attribute(node: NodeDraft) -> None:
    to_attribute(node, 1, "axes")
    del node.inputs[1:]
    if node.has_attribute("axes"):
        node.attributes.pop("noop_with_empty_axes", None)


def refusing(reason: str) -> Conversion:
    def refuse(node: NodeDraft) -> None:
        raise NotConvertible(reason)

    return refuse


def scalar(node: NodeDraft, purpose: str, value: float, elem: int = 0) -> str:
    return node.constant(purpose, value, elem or node.elem())


def require_test_mode(node: NodeDraft) -> None:
    if not node.take("is_test"):
        hint = "for inference, say so first: " + set_node_step(
            node.original, "attrs { is_test: 1 }"
        )
        raise NotConvertible("it is in training mode", hint)
