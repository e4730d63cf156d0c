from __future__ import annotations

from math import prod

from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import abridged, listed, quoted
from onnxtext.graph.constants import stored_constant, stored_initializer
from onnxtext.graph.model import Value
from onnxtext.graph.versions import lists_constants
from onnxtext.ops.types import ValueType, contradicts, declared_type
from onnxtext.patch.language.definition import Step, required
from onnxtext.patch.language.ports import find_ports
from onnxtext.patch.language.tensor_data import TensorData
from onnxtext.patch.language.value_patterns import INPUT_NAMES
from onnxtext.protos import TensorProto
from onnxtext.transforms.constant_data import set_constant
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.inlining import inline_decided, taken_branch
from onnxtext.transforms.liveness import downstream


class Freeze(TensorData, Step):
    """Turns an input into a constant, and replaces each If that this decides by its branch.

    `values` take the input's type and shape, and a `file` must have them. An input that has a
    default needs no data. An If in a function stays, since other calls may decide it otherwise.
    So does one whose condition takes more than simple arithmetic on a few INT32, INT64, FLOAT,
    DOUBLE or BOOL numbers, and the report names it.
    """

    example = 'freeze { name: "sr" values: [16000] }'

    name = required(INPUT_NAMES, "The input.")

    def validate(self) -> None:
        self.one_of("values", "file", at_least=self.has("dims") or self.has("data_type"))

    def apply(self, edit: Edit) -> str:
        model, main = edit.model, edit.model.main
        [value] = find_ports(model, self, "name", "input")
        edit.update_declarations()
        ifs = [node for scope in main.walk() for node in scope.nodes if node.is_op("If")]
        undecided = [node for node in ifs if not taken_branch(node)]
        needed = [name for name in main.input_names if Value(main, name).is_used] if ifs else []
        self._make_constant(edit, value)
        frozen = Analysis.of(model).type_of(value) if main.defines(value.name) else None
        edit.sizes.note_set([value])
        edit.details += inline_decided(edit, [node for node in undecided if node.is_attached])
        edit.settle()
        if stayed := _depending_ifs(value):
            edit.details.append(f"depends on it, but is not decided: {abridged(stayed)}")
        idle = [n for n in needed if n in main.input_names and not Value(main, n).is_used]
        if idle:
            edit.details.append(f"no longer read, and left to remove_input: {listed(idle)}")
        return f"{quoted(value.name)} is now a constant" + (f" {frozen}" if frozen else "")

    def _make_constant(self, edit: Edit, value: Value) -> None:
        model, main = edit.model, value.scope
        if self.has("values") or self.file:
            data = self._data_for(value)
            # At IR 3 a listed initializer is a constant, which the old model can't be fed.
            if stored_constant(value) is None:
                edit.correspondence.freeze(value.name, data)
            if value.initializer is None:
                main.add_initializer(TensorProto(name=value.name))
            set_constant(value, data)
        elif stored_initializer(value) is None:
            hint = "give the data, with values: or file:"
            self.refuse(f"{quoted(value.name)} has no default", "name", hint=hint)
        edit.correspondence.inputs.pop(value.name, None)
        if not lists_constants(model.proto):
            main.remove_entries("input", [value.name])
        value.redefine()
        value.release()
        edit.settle()
        edit.update_declarations()

    def _data_for(self, value: Value) -> TensorProto:
        declared = declared_type(value.declarations) or ValueType(0, None)
        if declared.other:
            hint = "insert nodes that build it from constants, and then remove_input"
            self.refuse(f"{quoted(value.name)} is {declared}, not a tensor", "name", hint=hint)
        data = self.tensor(usual_type=declared.elem, usual_dims=self._filled_dims(declared))
        given = ValueType(data.data_type, tuple(data.dims))
        if contradicts(declared, given):
            message = f"{quoted(value.name)} is {declared}, and the data is {given}"
            if contradicts(declared, ValueType(data.data_type, None)):
                hint = "convert the data first" if self.file else "leave data_type out"
            else:
                hint = "give a value for each element, and their shape with dims: [...]"
            self.refuse(message, "file" if self.file else "values", hint=hint)
        return data

    def _filled_dims(self, declared: ValueType) -> list[int] | None:
        """The declared dims, if the number of values leaves no choice for the open ones."""
        if declared.dims is None:
            return None
        sizes = [dim for dim in declared.dims if isinstance(dim, int)]
        rest = len(self.values) // max(1, prod(sizes))
        if rest != 1 and len(declared.dims) - len(sizes) > 1:
            return None
        return [dim if isinstance(dim, int) else rest for dim in declared.dims]


def _depending_ifs(value: Value) -> list[str]:
    ifs = [node for scope in value.scope.walk() for node in scope.nodes if node.is_op("If")]
    reached = downstream(value.scope, [value] if ifs else [])
    return [node.path for node in ifs if node.input(0) in reached]
