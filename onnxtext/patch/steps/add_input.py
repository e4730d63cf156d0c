from __future__ import annotations

from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Value
from onnxtext.ops.types import ValueType, write_type
from onnxtext.patch.language.definition import Step, many, optional, required
from onnxtext.patch.language.kinds import DIM, TYPE
from onnxtext.patch.language.value_patterns import CONSTANTS
from onnxtext.transforms.edit import Edit


class AddInput(Step):
    """Adds an input behind the present ones, or turns the constant of that name into one.

    The constant's data is dropped, and so is the default of an input that has one.
    """

    example = 'add_input { name: "scale" type: FLOAT dims: [1, 3] }'

    name = required(CONSTANTS, "The input.")
    type = optional(TYPE, "Its type. A constant's is the default.")
    dims = many(DIM, "Its shape; `[]` is a scalar. A constant's is the default.")

    def validate(self) -> None:
        if not self.name:
            self.reject("name is empty", "name")

    def apply(self, edit: Edit) -> str:
        model, main = edit.model, edit.model.main
        value, given = Value(main, self.name), tuple(self.dims) if self.has("dims") else None
        constant = self._constant(value)
        known = (constant and edit.updated_claims().type_of(constant)) or ValueType(0, None)
        wanted = ValueType(self.type or known.elem, known.dims if given is None else given)
        if not wanted.elem or wanted.dims is None:
            message = f"there is no constant {quoted(self.name)} to take the type and dims from"
            self.miss(message, "name", hint='give both, as in type: FLOAT dims: ["N", 3]')
        if constant:
            _drop(constant)
        if not value.is_input:
            main.add_declaration("input", self.name)
        for declaration in value.declarations:
            write_type(declaration.type, wanted)
        model.take_name(self.name)
        value.redefine()
        edit.sizes.note_set([value])
        edit.correspondence.inputs.pop(self.name, None)
        return f"{quoted(self.name)} {wanted}" + (", in place of a constant" if constant else "")

    def _constant(self, value: Value) -> Value | None:
        """The constant that gives way to the input. Any other value of its name is refused."""
        main, name = value
        if value.initializer is not None:
            return value
        if value.is_input:
            hint = "set_type and set_shape change an input"
            self.refuse(f"{quoted(name)} is an input already", "name", hint=hint)
        holders = [Value(scope, name) for scope in main.walk() if scope.defines(name)]
        for holder in holders:
            is_inner_result = holder.is_output and holder != value
            if stored_constant(holder) is None or is_inner_result or len(holders) > 1:
                node = holder.producer or holder.scope.owner
                hint = "choose another name" + (
                    "; extract cuts a model there" if holder == value else ""
                )
                message = f"there is a value called {quoted(name)} already"
                self.refuse(message, "name", nodes=[node] if node else [], hint=hint)
        return next(iter(holders), None)


def _drop(constant: Value) -> None:
    scope, name = constant
    if constant.producer:
        scope.remove_node(constant.producer)
    for field in ("initializer", "sparse_initializer"):
        if constant.initializer is not None:
            scope.remove_entries(field, [name])
    if scope.owner and constant.declarations:
        scope.remove_entries("value_info", [name])
    for reader in scope.uses.get(name, ()):
        reader.touch()
