"""What `set_shape` and `set_dim` share."""

from __future__ import annotations

from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import stored_initializer
from onnxtext.graph.model import Value
from onnxtext.ops.dims import Dims
from onnxtext.ops.types import ValueType, declared_type, map_dims, tensor_fact, written
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.selectors import SELECTOR, Count
from onnxtext.transforms.edit import Edit


class ShapeStep(Step):
    changes_sizes = True

    keep = many(SELECTOR, "Nodes whose sizes are meant as they are, although an input's change.")

    def tensor_type(self, edit: Edit, value: Value) -> ValueType:
        """The present type of a value, with the dims that a declaration can hold."""
        is_fed = value.is_input and value.scope is edit.model.main
        found = declared_type(value.declarations[:1]) if is_fed else None
        if found is None:
            found = map_dims(edit.updated_claims().type_of(value) or ValueType(0, None), written)
        if found.other:
            self.refuse(f"{quoted(value.name)} is a {found}, not a tensor", "name")
        return found

    def declare(
        self, edit: Edit, value: Value, elem: int, dims: Dims, *, is_stated: bool = True
    ) -> None:
        stored = stored_initializer(value)
        if stored is not None and tuple(stored.dims) != dims:
            hint = "set_tensor gives a constant other data and dims"
            self.refuse(f"{quoted(value.name)} is a constant", "name", hint=hint)
        if stored is not None:
            elem = tensor_fact(stored, edit.model.skeleton).elem
        inputs = [value.name] if value.is_input and value.scope is edit.model.main else []
        if inputs:
            edit.prepare_resizing(inputs)
        edit.declare(value, ValueType(elem, dims), is_stated=is_stated)
        self.note_resized(edit, inputs)

    def note_resized(self, edit: Edit, inputs: list[str]) -> None:
        kept = [node for it in self.keep for node in it.select(edit.model, Count(1, None))]
        edit.sizes.resize([] if self.reader.is_old_recording else inputs, self.span(), kept)
