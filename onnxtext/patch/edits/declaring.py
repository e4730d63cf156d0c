"""Setting the declared shape of a value on purpose."""

from __future__ import annotations

from onnxtext.diagnostics import quoted
from onnxtext.graph.members import Value
from onnxtext.graph.types import Dims, ValueType, write_type
from onnxtext.patch.edits.baked_sizes import refuse_baked_sizes
from onnxtext.patch.language.definition import Step


def tensor_type(step: Step, value: Value) -> ValueType:
    """The present type of a value whose shape a step is about to set."""
    found = value.scope.model.facts.type_of(value) or ValueType(0, None)
    if found.other:
        step.refuse(f"{quoted(value.name)} is a {found}, not a tensor", "name")
    if value.initializer is not None:
        hint = "set_tensor gives a constant other data and dims"
        step.refuse(f"{quoted(value.name)} is a constant", "name", hint=hint)
    return found


def declare(step: Step, value: Value, elem: int, dims: Dims) -> None:
    scope, model = value.scope, value.scope.model
    old = model.facts.fact_of(value).dims
    if scope is model.main and value.is_input and old is not None and old != dims:
        refuse_baked_sizes(step, value, old, dims)
    if not value.declarations:
        with scope.editing_interface() as proto:
            proto.value_info.add(name=value.name)
    for declaration in value.declarations:
        write_type(declaration.type, ValueType(elem, dims))
    model.journal.retyped[value] = None
