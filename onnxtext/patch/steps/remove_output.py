from __future__ import annotations

from onnxtext.diagnostics import listed
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.ports import find_ports
from onnxtext.patch.language.value_patterns import OUTPUT_NAMES
from onnxtext.transforms.edit import Edit


class RemoveOutput(Step):
    """Takes outputs out, with the nodes and constants that only they needed. Inputs stay."""

    example = 'remove_output { name: "attentions" }'
    changes_types = False

    name = many(OUTPUT_NAMES, "The outputs.", required=True)

    def apply(self, edit: Edit) -> str:
        main = edit.model.main
        values = find_ports(edit.model, self, "name", "output")
        if len(values) == len(main.output_names):
            self.refuse("no output would be left", "name", hint="add_output another one first")
        main.remove_entries("output", self.name)
        for name in self.name:
            edit.correspondence.outputs.pop(name, None)
        return listed(self.name) or "nothing"
