from __future__ import annotations

from onnxtext import native
from onnxtext.diagnostics import quoted
from onnxtext.graph.versions import IMPORTS_IR, lacks_imports
from onnxtext.patch.language.definition import Step, defaulted, required
from onnxtext.patch.language.kinds import INTEGER, TEXT
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.opsets.conversion import convert, spell_changes


class SetOpset(Step):
    """Moves the model to a newer or older opset, with its subgraphs and functions.

    Only the nodes whose operator has changed between the two are rewritten, and they give the same
    numbers. On the way down, LayerNormalization, Gelu, HardSwish, Mish, Swish, CastLike,
    GreaterOrEqual and LessOrEqual are spelt out where the opset lacks them. A node that can't keep
    its meaning is named, and the step refused. Only proven shapes count, and within a function
    only those on which all its calls agree. The IR version stays; `set_model` changes it.
    """

    example = "set_opset { to: 13 }"
    changes_types = False

    to = required(INTEGER, "The opset.")
    domain = defaulted(
        TEXT, "", "Another import to add or set. A vendor's nodes stay as they are written."
    )

    def validate(self) -> None:
        if self.domain == "ai.onnx":
            self.domain = ""
        least, most = native.opset_ranges().get(self.domain, (1, 2**31 - 1))
        if not least <= self.to <= most:
            hint = (
                "a newer opset needs a newer onnx, and a runtime that has it"
                if self.to > most
                else ""
            )
            self.reject(f"there are opsets {least} to {most}, not {self.to}", "to", hint=hint)

    def apply(self, edit: Edit) -> str:
        model = edit.model
        old = model.main.opset(self.domain)
        if lacks_imports(model.proto):
            hint = f"put set_model {{ ir_version: {IMPORTS_IR} }} in front"
            self.refuse(f"IR version {model.proto.ir_version} has no opset imports", hint=hint)
        changed = convert(edit, self.domain, self.to, as_recorded=self.reader.is_old_recording)
        what = f"{quoted(self.domain)} " if self.domain else ""
        if old is None:
            return f"{what}imported at {self.to}"
        return f"{what}from {old} to {self.to}; {spell_changes(changed)}"
