from __future__ import annotations

from onnxtext.diagnostics import listed, quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Value
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.ports import find_ports
from onnxtext.patch.language.value_patterns import INPUT_NAMES
from onnxtext.transforms.edit import Edit


class RemoveInput(Step):
    """Takes inputs out, with their defaults. One that is still read is refused."""

    example = 'remove_input { name: "token_type_ids" }'
    changes_types = False

    name = many(INPUT_NAMES, "The inputs.", required=True)

    def apply(self, edit: Edit) -> str:
        model = edit.model
        for value in find_ports(model, self, "name", "input"):
            self._check_unused(value)
            edit.correspondence.inputs.pop(value.name, None)
            value.release()
        model.main.remove_entries("input", self.name)
        return listed(self.name) or "nothing"

    def _check_unused(self, value: Value) -> None:
        name = quoted(value.name)
        if value.is_output:
            self.refuse(f"{name} is an output too", "name", hint="remove_output comes first")
        if value.is_used:
            data = " values: [...]" if value.initializer is None else ""
            hint = f"freeze {{ name: {name}{data} }} makes it a constant"
            if stored_constant(value) is not None:
                steps = "set_model { ir_version: 4 } strip { what: INITIALIZER_INPUTS }"
                hint = f"IR 3 lists its constants as inputs; {steps} ends that"
            self.refuse(f"{name} is still read", "name", nodes=value.readers, hint=hint)
