"""Finding the place at which inference loses track of a value's type or rank."""

from __future__ import annotations

from typing import NoReturn

from onnxtext.diagnostics import quoted
from onnxtext.graph.members import Value
from onnxtext.graph.operators import schema_of
from onnxtext.graph.types import ValueType
from onnxtext.patch.language.definition import Block


def is_complete(value_type: ValueType | None) -> bool:
    """Whether a type says all that ONNX demands of a model's inputs and outputs."""
    if value_type is None:
        return False
    return bool(value_type.other or (value_type.elem and value_type.dims is not None))


def refuse_unknown(block: Block, value: Value, hint: str) -> NoReturn:
    """Refuse because the value's type is not complete, and name the node that is to blame."""
    model = value.scope.model
    found = model.facts.type_of(value)
    part = "shape" if found and found.elem else "type"
    origin = _origin(value)
    node = origin.producer
    if node is None:
        cause = f"the input {quoted(origin.name)} declares none"
    elif schema_of(node) is None and not model.function_of(node):
        cause = f"ONNX does not know the operator {quoted(node.op_type)}"
    elif failure := model.facts.failures.get(node):
        cause = f"inference fails on the way ({failure})"
    else:
        cause = f"that of {quoted(origin.name)} is known only at run time"
    message = f"the {part} of {quoted(value.name)} can't be inferred: {cause}"
    block.refuse(message, nodes=[node] if node else [], hint=hint)


def _origin(value: Value) -> Value:
    """The first value with an incomplete type on a path that leads to this one."""
    facts, seen = value.scope.model.facts, {value}
    while node := value.producer:
        inputs = filter(None, map(node.scope.find, node.needs()))
        earlier = next((v for v in inputs if not is_complete(facts.type_of(v))), value)
        if earlier in seen:
            break
        seen.add(value := earlier)
    return value
