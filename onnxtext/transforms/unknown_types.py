"""Finding the place at which inference loses track of a value's type or rank."""

from __future__ import annotations

from typing import NoReturn

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Value
from onnxtext.ops.table import is_unknown, ruling_schema
from onnxtext.ops.types import is_complete
from onnxtext.transforms.refusals import refuse


def refuse_unknown(value: Value, hint: str) -> NoReturn:
    """Refuse because the value's type is not complete, and name the node that is to blame."""
    model = value.scope.model
    found = Claims.of(model).type_of(value)
    part = "shape" if found and found.elem else "type"
    origin = _origin(value)
    node = origin.producer
    if node is None:
        cause = f"the input {quoted(origin.name)} declares none"
    elif is_unknown(node, ruling_schema(node)):
        cause = f"ONNX does not know the operator {quoted(node.op_type)}"
    elif failure := Claims.of(model).failure_of(node):
        cause = f"inference fails on the way ({failure})"
    else:
        cause = f"that of {quoted(origin.name)} is known only at run time"
    message = f"the {part} of {quoted(value.name)} can't be inferred: {cause}"
    refuse(message, [node] if node else [], hint)


def _origin(value: Value) -> Value:
    """The first value with an incomplete type on a path that leads to this one."""
    facts, seen = Claims.of(value.scope.model), {value}
    while node := value.producer:
        inputs = filter(None, map(node.scope.find, node.needs()))
        earlier = next((v for v in inputs if not is_complete(facts.type_of(v))), value)
        if earlier in seen:
            break
        seen.add(value := earlier)
    return value
