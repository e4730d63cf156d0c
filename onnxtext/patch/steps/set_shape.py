from __future__ import annotations

from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import quoted
from onnxtext.ops.types import spell_dims
from onnxtext.patch.language.definition import many, optional, required
from onnxtext.patch.language.kinds import DIM, TYPE
from onnxtext.patch.language.selectors import find_value, within_field
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.patch.shape_step import ShapeStep
from onnxtext.transforms.edit import Edit


class SetShape(ShapeStep):
    """Sets a value's whole shape, also where it had none. Declared shapes downstream follow.

    On an input, the patch is refused if it ends with nodes that have the old size baked in. On any
    other value the shape is taken as proven, unless the graph contradicts it.
    """

    example = 'set_shape { name: "y" dims: ["N", 10] }'

    name = required(VALUES, "The value.")
    dims = many(DIM, "Its shape; `[]` is a scalar.", required=True)
    type = optional(TYPE, "Its type, where that is neither declared nor can be inferred.")
    within = within_field()

    def apply(self, edit: Edit) -> str:
        value = find_value(edit.model, self, "name", within=self.within)
        elem, old, *_ = self.tensor_type(edit, value)
        name = quoted(value.name)
        if elem and self.type not in (None, elem):
            self.refuse(f"{name} is {type_name(elem)}", "type", hint="set_type changes a type")
        if not (elem := elem or self.type or 0):
            self.refuse(f"the type of {name} is unknown", hint="add it, as in type: FLOAT")
        self.declare(edit, value, elem, tuple(self.dims))
        before = "no shape" if old is None else spell_dims(old)
        return f"{name} from {before} to {spell_dims(self.dims)}"
