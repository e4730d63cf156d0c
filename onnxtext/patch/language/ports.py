"""Finding the inputs and outputs that a step names, and the values that can become such."""

from __future__ import annotations

from typing import NoReturn

from onnxtext.diagnostics import did_you_mean, listed, quoted
from onnxtext.graph.constants import fed_inputs, has_default
from onnxtext.graph.model import Model, Value
from onnxtext.patch.language.definition import Block
from onnxtext.patch.language.kinds import NAME
from onnxtext.patch.language.selectors import find_value


def find_ports(model: Model, block: Block, field: str, *sides: str) -> list[Value]:
    """The values that a field names, each of which must be on a side: "input" or "output"."""
    main, noun = model.main, " or ".join(sides)
    tables = [main.input_names if side == "input" else main.output_names for side in sides]
    found: dict[Value, None] = {}
    for index, item in enumerate(block.block.all(field)):
        value = Value(main, name := NAME.read(block.reader, item))
        if not any(name in table for table in tables):
            known = [other for table in tables for other in table]
            present = f"it has {listed(known, 8) or 'none'}"
            hint = present if main.defines(name) else did_you_mean(name, known) or present
            block.miss(f"the model has no {noun} {quoted(name)}", field, index, hint=hint)
        if value in found:
            block.reject(f"{quoted(name)} is listed twice", field)
        found[value] = None
    return list(found)


def miss_fed_input(model: Model, block: Block, field: str, index: int) -> NoReturn:
    """One of a field's names is not among the inputs that callers must feed."""
    value = Value(model.main, name := NAME.read(block.reader, block.items[field][index]))
    if not value.is_input:
        hint = did_you_mean(name, [it.name for it in fed_inputs(model.main)])
        block.miss(f"there is no input {quoted(name)}", field, index, hint=hint)
    hint = f"set_tensor {{ name: {quoted(name)} ... }} gives it other data, and their shape"
    if has_default(value):
        message = f"the input {quoted(name)} has a default, which would not fit another size"
    else:
        message = f"{quoted(name)} is a constant, which IR 3 lists among the inputs"
    block.miss(message, field, index, hint=hint)


def find_outer_values(model: Model, block: Block, field: str) -> list[Value]:
    """The values that a field names, each of which must be in the main graph."""
    values = []
    for index, item in enumerate(block.block.all(field)):
        name = NAME.read(block.reader, item)
        scope = next((scope for scope in model.scopes() if name and scope.defines(name)), None)
        value = Value(scope, name) if scope else find_value(model, block, field, index)
        require_outer(block, field, value)
        values.append(value)
    return values


def require_outer(block: Block, field: str, value: Value) -> None:
    scope, name = value
    if scope is not scope.model.main:
        message = f"{quoted(name)} exists only within {scope.path}"
        hint = "take an input or output of the node that holds or calls that graph"
        block.refuse(message, field, nodes=[scope.owner] if scope.owner else [], hint=hint)
