"""The outputs of one node without subgraphs: by the table, or else by onnx's own inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

from onnxtext import native
from onnxtext.codec.datatypes import DOUBLE, FLOAT, INT32, INT64, type_name
from onnxtext.codec.tensors import make_tensor
from onnxtext.ops.dims import Dim, as_size, at_most, is_resized
from onnxtext.ops.entries import converted_entry
from onnxtext.ops.entry import OperatorEntry
from onnxtext.ops.old_crashes import crash_reason
from onnxtext.ops.schemas import formal_at, is_from_runtime
from onnxtext.ops.table import entry_for
from onnxtext.ops.types import (
    TRACKED_ENTRIES,
    UNKNOWN,
    Data,
    Fact,
    ValueType,
    is_long_list,
    map_dims,
    merge,
    parse_type,
    serialize_type,
)
from onnxtext.ops.view import MAX_RANK, Demand, Inputs, Misfit, NodeView, Operator, Unknown
from onnxtext.protos import IR_VERSION, NodeProto, TensorProto

if TYPE_CHECKING:
    from onnx.defs import OpSchema


_TENSOR_TYPES = {f"tensor({type_name(n).lower()})": n for n in TensorProto.DataType.values()}


class Outcome:
    """All that follows from an operator and the facts on its inputs."""

    __slots__ = ("demands", "failure", "inputs", "is_whole", "operator", "outputs")

    def __init__(
        self,
        operator: Operator,
        inputs: Inputs,
        outputs: Sequence[Fact] = (),
        failure: Misfit | native.Refusal | None = None,
        demands: Sequence[Demand] = (),
    ) -> None:
        self.operator = operator
        self.inputs = inputs
        self.outputs = (*outputs, *[UNKNOWN] * (operator.output_count - len(outputs)))
        self.failure = failure and failure.with_traceback(None)
        """A Misfit if one of our rules finds that the node can never run, or onnx's refusal."""
        self.demands = demands
        self.is_whole = failure is None and all(
            fact.elem and fact.dims is not None and None not in fact.dims for fact in self.outputs
        )


def infer(operator: Operator, inputs: Inputs) -> Outcome:
    entry = entry_for(operator.schema)
    if entry.shape is None:
        return infer_as_onnx(operator, inputs)
    # onnx gives the element types, which few distinct questions settle.
    kinds = tuple([fact and fact.type and (fact.type.other or fact.type.elem) for fact in inputs])
    if any(isinstance(kind, bytes) for kind in kinds):
        return infer_as_onnx(operator, inputs)
    typed = _without_shapes(operator, kinds, tuple([fact is None for fact in inputs]))
    if typed.failure or operator.is_open:
        return Outcome(operator, inputs, typed.outputs, typed.failure)
    node = NodeView(operator, inputs)
    try:
        shapes = entry.shape(node)
        if shapes is None:
            outcome = infer_as_onnx(operator, inputs)
            return Outcome(operator, inputs, outcome.outputs, outcome.failure, node.demands)
        each = shapes if isinstance(shapes, list) else [shapes] * len(typed.outputs)
        first = each[0] if each else None
        if entry.follow and first is not None and any(map(is_resized, node.fact().dims or ())):
            each[0] = entry.follow(node, first)
    except Unknown:
        fallback = infer_as_onnx(operator, inputs)
        return Outcome(operator, inputs, (typed if fallback.failure else fallback).outputs)
    except Misfit as misfit:
        return Outcome(operator, inputs, typed.outputs, misfit)
    outputs = [
        Fact(ValueType(fact.elem, dims and tuple(map(as_size, dims))))
        for fact, dims in zip(typed.outputs, each, strict=False)
    ]
    for node.output_slot, fact in enumerate(outputs if entry.value else ()):
        data = _value(node, entry, fact)
        stored = _long_value(node, entry, fact) if data is None and len(outputs) == 1 else None
        outputs[node.output_slot] = Fact(fact.type, data, stored)
    return Outcome(operator, inputs, outputs, None, node.demands)


def infer_as_onnx(operator: Operator, inputs: Inputs) -> Outcome:
    if operator.schema is None:
        return Outcome(operator, inputs)
    if reason := crash_reason(operator, inputs):
        return Outcome(operator, inputs, failure=native.Refusal(ValueError(reason)))
    symbols: dict[Dim, str] = {}

    def as_declared(dim: Dim) -> Dim:
        if dim is None or isinstance(dim, int):
            return dim
        return symbols.setdefault(dim, f"dim {len(symbols)}")

    def meaning(dim: Dim) -> Dim:
        # Some of onnx's rules read a free dim as 0.
        return meanings.get(dim) if isinstance(dim, str) or dim == 0 else dim

    # With its symbols numbered, a question is mostly one that was asked before.
    size_slots = entry_for(operator.schema).size_slots
    question = [
        fact and _as_asked(fact, as_declared, holds_sizes=slot in size_slots)
        for slot, fact in enumerate(inputs)
    ]
    answer = _answer_of_onnx(operator, tuple(question))
    meanings: dict[Dim, Dim] = {name: dim for dim, name in symbols.items()}
    outputs = answer.outputs
    if symbols:
        outputs = tuple([Fact(it.type and map_dims(it.type, meaning)) for it in outputs])
    return Outcome(operator, inputs, outputs, answer.failure)


def _as_asked(fact: Fact, as_declared: Callable[[Dim], Dim], *, holds_sizes: bool) -> Fact:
    if fact.type is None:
        return UNKNOWN
    data, lengths = fact.data, fact.dims or ()
    if holds_sizes and data is None:
        stored = fact.stored and fact.stored()
        data = None if stored is None else tuple(stored)
        if data is None and len(lengths) == 1 and not at_most(lengths[0], MAX_RANK):
            # onnx would allocate one dim for each entry.
            return Fact(ValueType(fact.elem, (None,)))
    is_constant = data is not None and all(isinstance(entry, int | float) for entry in data)
    return Fact(map_dims(fact.type, as_declared), data if is_constant else None)


@lru_cache(maxsize=1 << 12)
def _answer_of_onnx(operator: Operator, inputs: Inputs) -> Outcome:
    schema = operator.schema
    assert schema
    node = NodeProto(op_type=operator.op_type, domain=operator.domain)
    for attribute in operator.form[3:]:
        node.attribute.add().MergeFromString(attribute)
    node.input.extend(f"input_{slot}" if fact else "" for slot, fact in enumerate(inputs))
    node.output.extend(f"output_{slot}" for slot in range(operator.output_count))
    is_typed = all(fact.type and (fact.type.elem or fact.type.other) for fact in inputs if fact)
    found: list[ValueType | None] = [None] * len(node.output)
    # onnx's rules take the input types for granted, and fail or crash without them.
    if is_typed and not operator.is_open:
        try:
            found = _ask_onnx(schema, node, inputs, operator.opset)
        except native.Refusal as refusal:
            return Outcome(operator, inputs, failure=refusal)
    elif not operator.is_open and (reason := _objection(operator, node)):
        return Outcome(operator, inputs, failure=native.Refusal(ValueError(reason)))
    if None in found:
        found = list(map(merge, found, _constrained_types(schema, node, inputs)))
    rule = entry_for(schema).types
    for slot, elem in enumerate(rule(NodeView(operator, inputs))[: len(found)] if rule else ()):
        found[slot] = merge(found[slot], ValueType(elem, None) if elem else None)
    return Outcome(operator, inputs, list(map(Fact, found)))


@lru_cache(maxsize=1 << 13)
def _without_shapes(operator: Operator, elems: tuple[Any, ...], empty: tuple[bool, ...]) -> Outcome:
    facts = (Fact(ValueType(elem, None)) if elem else UNKNOWN for elem in elems)
    inputs = tuple(None if is_empty else fact for fact, is_empty in zip(facts, empty, strict=True))
    return infer_as_onnx(operator, inputs)


def _value(node: NodeView, entry: OperatorEntry, result: Fact) -> Data | None:
    sizes: Any = result.dims
    if sizes is None or not all(type(size) is int for size in sizes):
        return None
    if prod(size or 1 for size in sizes) > TRACKED_ENTRIES.get(result.elem, -1):
        return None
    is_partial = any(fact and fact.data is None for fact in node.facts)
    if is_partial and entry.family == "elementwise" and result.elem in (FLOAT, DOUBLE):
        return None
    try:
        entries = entry.value(node, sizes) if entry.value else None
    except Unknown:
        return None
    data = tuple(converted_entry(each, result.elem) for each in entries or ())
    says_nothing = bool(data) and all(each is None for each in data)
    return None if says_nothing or len(data) != prod(sizes) else data


def _long_value(
    node: NodeView, entry: OperatorEntry, result: Fact
) -> Callable[[], list[Any] | None] | None:
    """A long list of integers, such as the positions that a Range counts, is made on demand."""
    sizes: Any = result.dims
    rule = entry.value
    if result.elem not in (INT32, INT64) or not sizes or not all(type(n) is int for n in sizes):
        return None
    if entry.keeps_order:
        return node.fact().stored
    is_constant = all(it.data and all(type(n) is int for n in it.data) for it in node.facts if it)
    if not (rule and is_constant and is_long_list(result.elem, prod(sizes))):
        return None

    def read() -> list[Any] | None:
        with suppress(Unknown):
            numbers = [converted_entry(each, result.elem) for each in rule(node, sizes) or ()]
            return numbers if len(numbers) == prod(sizes) and None not in numbers else None
        return None

    return read


def _objection(operator: Operator, node: NodeProto) -> str:
    if operator.schema and is_from_runtime(operator.schema):
        # The checker does not know the schema, which judges the node before it asks for types.
        try:
            _ask_onnx(operator.schema, node, (UNKNOWN,) * len(node.input), operator.opset)
        except native.Refusal as refusal:
            return str(refusal)
        return ""
    checker = native.PartChecker(IR_VERSION, {operator.domain: operator.opset})
    return checker.objection("node", node.SerializeToString())


def _ask_onnx(
    schema: OpSchema, node: NodeProto, inputs: Inputs, opset: int
) -> list[ValueType | None]:
    types, constants = {}, {}
    for name, fact in zip(node.input, inputs, strict=True):
        if fact and fact.type:
            types[name] = serialize_type(fact.type)
        if fact and fact.data is not None:
            sizes: Any = fact.dims
            numbers: Any = fact.data
            tensor = make_tensor(name, fact.elem, list(sizes), list(numbers))
            constants[name] = tensor.SerializeToString()
    found = native.infer_node(
        schema, node.SerializeToString(), types, constants, {node.domain: opset}, IR_VERSION
    )
    # A negative size is a fault of the node, unless it was given one.
    dims = (dim for fact in inputs if fact for dim in fact.dims or ())
    keeps_negative = any(isinstance(dim, int) and dim < 0 for dim in dims)
    return [parse_type(found.get(name, b""), keeps_negative) for name in node.output]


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
    variables = [formal_at(formals, slot).type_str for slot in range(len(node.output))]
    found = (elems.get(variable) or _TENSOR_TYPES.get(variable) for variable in variables)
    return [ValueType(elem, None) if elem else None for elem in found]
