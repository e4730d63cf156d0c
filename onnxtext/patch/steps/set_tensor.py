from __future__ import annotations

from typing import NoReturn

from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import counted, quoted
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.model import Value
from onnxtext.ops.types import ValueType
from onnxtext.patch.language.definition import Step, required
from onnxtext.patch.language.selectors import find_value, within_field
from onnxtext.patch.language.tensor_data import TensorData
from onnxtext.patch.language.value_patterns import CONSTANTS
from onnxtext.protos import TensorProto
from onnxtext.transforms.constant_data import set_constant
from onnxtext.transforms.edit import Edit


class SetTensor(TensorData, Step):
    """Sets a constant for all its readers, be it an initializer or a Constant node.

    It keeps its type unless `data_type` gives one, and its dims if the values fit them. For one
    reader alone, `insert` a new constant and let `set_node` connect it.
    """

    example = 'set_tensor { name: "shape" values: [1, -1] }'

    name = required(CONSTANTS, "The initializer, or the output of the Constant node.")
    within = within_field()

    def constant_set(self) -> str:
        return self.name if isinstance(self.name, str) and not self.within else ""

    def apply(self, edit: Edit) -> str:
        value = find_value(edit.model, self, "name", within=self.within)
        old = stored_tensor(value)
        if old is None:
            self._refuse_variable(value)
        elem = (old if isinstance(old, TensorProto) else old.values).data_type
        data = self.tensor(usual_type=elem, usual_dims=old.dims)
        if data.data_type != elem and not self.data_type:
            given = type_name(data.data_type)
            message = f"the file holds {given}, and {quoted(value.name)} is {type_name(elem)}"
            hint = f"convert the file, or add data_type: {given} to change the type"
            self.refuse(message, "file", hint=hint)
        before, after = ValueType(elem, (*old.dims,)), ValueType(data.data_type, (*data.dims,))
        set_constant(value, data)
        edit.sizes.note_set([value])
        change = f"{after}" if before == after else f"from {before} to {after}"
        return f"{quoted(value.name)}, {change}, for {counted(len(value.readers), 'reader')}"

    def _refuse_variable(self, value: Value) -> NoReturn:
        name = quoted(value.name)
        if node := value.producer:
            hint = f"to put a constant in its place, use insert {{ after: {name} initializer ... }}"
            self.refuse(f"{name} is computed, not constant", "name", nodes=[node], hint=hint)
        if value.scope is value.scope.model.main:
            self.refuse(f"{name} is an input", "name", hint="freeze makes an input constant")
        hint = "set the value that is passed in for it"
        self.refuse(f"{name} is an input of {value.scope.path}", "name", hint=hint)
