from __future__ import annotations

from onnxtext.diagnostics import listed
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.ports import find_ports
from onnxtext.patch.language.value_patterns import INPUT_NAMES, OUTPUT_NAMES
from onnxtext.transforms.edit import Edit


class Reorder(Step):
    """Sets the order of the inputs or outputs. Those left out follow, in their present order."""

    example = 'reorder { inputs: ["input_ids", "attention_mask"] }'
    changes_types = False

    inputs = many(INPUT_NAMES, "The inputs that come first.")
    outputs = many(OUTPUT_NAMES, "The outputs that come first.")

    def validate(self) -> None:
        if not self.inputs and not self.outputs:
            self.reject("reorder needs inputs or outputs")

    def apply(self, edit: Edit) -> str:
        sides = [side for side in ("input", "output") if self.block.all(f"{side}s")]
        return "; ".join(self._sort(edit, side) for side in sides)

    def _sort(self, edit: Edit, side: str) -> str:
        values = find_ports(edit.model, self, f"{side}s", side)
        places = {value.name: place for place, value in enumerate(values)}
        with edit.model.main.editing_interface() as graph:
            entries = getattr(graph, side)
            entries.sort(key=lambda entry: places.get(entry.name, len(places)))
        return f"{side}s {listed([entry.name for entry in entries], 8)}"
