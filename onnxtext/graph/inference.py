"""The outputs of one node without subgraphs: onnx's inference, completed by our own rules."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from onnxtext import native
from onnxtext.codec.datatypes import type_name
from onnxtext.codec.tensors import make_tensor
from onnxtext.graph.application import MALFORMED, MAX_RANK, Application, Inputs, Operator, Outcome
from onnxtext.graph.folding import FOLDED_OPERATORS, fold
from onnxtext.graph.operators import schema_at
from onnxtext.graph.shape_rules import SHAPED_OPERATORS, output_dims
from onnxtext.graph.types import UNKNOWN, Fact, ValueType, merge, parse_type, serialize_type
from onnxtext.protos import IR_VERSION, NodeProto, TensorProto

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_OWN_RULES = FOLDED_OPERATORS | SHAPED_OPERATORS
_SHAPE_SLOTS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Col2Im": 1, "AffineGrid": 1}
_TENSOR_TYPES = {f"tensor({type_name(n).lower()})": n for n in TensorProto.DataType.values()}


@lru_cache(maxsize=1 << 14)
def infer(operator: Operator, inputs: Inputs, written: tuple[bool, ...]) -> Outcome:
    """The facts of a node's outputs. `written` says which of its output slots have a name."""
    schema = schema_at(*operator[:3])
    if schema is None:
        return Outcome()
    node = NodeProto(op_type=operator.op_type, domain=operator.domain)
    for attribute in operator.attributes:
        if node.attribute.add().MergeFromString(attribute) and node.attribute[-1].ref_attr_name:
            return Outcome()
    node.input.extend(f"input_{slot}" if fact else "" for slot, fact in enumerate(inputs))
    node.output.extend(f"output_{slot}" if name else "" for slot, name in enumerate(written))
    if all(fact.type and (fact.type.elem or fact.type.other) for fact in inputs if fact):
        try:
            types = _ask_onnx(schema, node, inputs, operator.opset or 0)
        except native.Refusal as refusal:
            return Outcome(failure=str(refusal))
    else:
        # onnx's rules take the input types for granted, and fail or crash without them.
        types = _constrained_types(schema, node, inputs)
    outputs = [Fact(value_type) for value_type in types]
    if outputs and not operator.domain and operator.op_type in _OWN_RULES:
        outputs[0] = _complete(Application(operator, inputs), outputs[0])
    return Outcome(tuple(outputs))


def _ask_onnx(
    schema: OpSchema, node: NodeProto, inputs: Inputs, opset: int
) -> list[ValueType | None]:
    types, constants = {}, {}
    for slot, (name, fact) in enumerate(zip(node.input, inputs, strict=True)):
        if fact is None or fact.type is None:
            continue
        value_type: Any = fact.type
        data: Any = fact.data
        if _SHAPE_SLOTS.get(node.op_type) == slot and _is_too_long(value_type):
            # onnx would allocate one dim for each entry.
            value_type = ValueType(fact.elem, (None,))
        elif node.op_type == "Range" and fact.dims == (1,):
            # Runtimes take this for a scalar, and onnx's own expansion of AffineGrid relies on it.
            value_type = ValueType(fact.elem, ())
        types[name] = serialize_type(value_type)
        if data is not None and all(isinstance(entry, int | float) for entry in data):
            tensor = make_tensor(name, fact.elem, list(value_type.dims), list(data))
            constants[name] = tensor.SerializeToString()
    opsets = {node.domain: opset}
    found = native.infer_node(
        schema, node.SerializeToString(), types, constants, opsets, IR_VERSION
    )
    return [parse_type(found.get(name, b"")) for name in node.output]


def _is_too_long(shape: ValueType) -> bool:
    return any(isinstance(dim, int) and dim > MAX_RANK for dim in shape.dims or ())


def _constrained_types(schema: OpSchema, node: NodeProto, inputs: Inputs) -> list[ValueType | None]:
    """The element types that follow from the schema's type variables alone."""
    elems = {
        constraint.type_param_str: _TENSOR_TYPES.get(constraint.allowed_type_strs[0], 0)
        for constraint in schema.type_constraints
        if len(constraint.allowed_type_strs) == 1
    }
    for formal, fact in zip(schema.inputs, inputs, strict=False):
        if fact and fact.elem and formal.is_homogeneous:
            elems[formal.type_str] = fact.elem
    if node.op_type == "Cast":
        elems["T2"] = next((item.i for item in node.attribute if item.name == "to"), 0)
    formals = schema.outputs
    variables = [formals[min(slot, len(formals) - 1)].type_str for slot in range(len(node.output))]
    found = (elems.get(variable) or _TENSOR_TYPES.get(variable) for variable in variables)
    return [ValueType(elem, None) if elem else None for elem in found]


def _complete(node: Application, fact: Fact) -> Fact:
    if fact.type and fact.type.other:
        return fact
    with suppress(*MALFORMED):
        dims = output_dims(node)
        result = fact.type if dims is None else merge(fact.type, ValueType(0, dims))
        if result is None:
            return UNKNOWN
        fact = Fact(result)
        fact = Fact(result, fold(node, result))
    return fact
