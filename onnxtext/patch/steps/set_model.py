from __future__ import annotations

from onnxtext.diagnostics import counted, quoted
from onnxtext.graph.versions import lists_constants
from onnxtext.patch.language.definition import Step, optional
from onnxtext.patch.language.kinds import INTEGER, TEXT
from onnxtext.protos import IR_VERSION
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.ir_versions import greatest_need, set_ir_version


class SetModel(Step):
    """Sets the model's own scalar fields.

    A lower IR version is what a runtime asks for with "Unsupported model IR version". It is refused
    if the model holds something that the version lacks, such as a newer type or a function.
    """

    example = 'set_model { ir_version: 8 producer_name: "deploy" }'
    changes_types = False

    ir_version = optional(INTEGER, "The version of the file format.")
    producer_name = optional(TEXT, "The tool that made the model.")
    producer_version = optional(TEXT, "That tool's version.")
    domain = optional(TEXT, "The model's namespace, such as `com.example`.")
    model_version = optional(INTEGER, "The model's own version.")
    doc_string = optional(TEXT, "What the model is for.")

    def validate(self) -> None:
        if not any(map(self.has, self.options)):
            self.reject(f"set_model needs one of the fields {', '.join(self.options)}")
        if self.ir_version is not None and not 1 <= self.ir_version <= IR_VERSION:
            message = f"the installed onnx knows IR versions 1 to {IR_VERSION}"
            self.reject(f"{message}, not {self.ir_version}", "ir_version")

    def apply(self, edit: Edit) -> str:
        proto, changes = edit.model.proto, []
        for field in filter(self.has, self.options):
            old, new = getattr(proto, field), getattr(self, field)
            spell = str if isinstance(new, int) else quoted
            changes.append(f"{field} from {spell(old)} to {spell(new)}")
            if field != "ir_version":
                setattr(proto, field, new)
            elif old != new:
                self._set_ir_version(edit, old, new)
        return ", ".join(changes)

    def _set_ir_version(self, edit: Edit, old: int, new: int) -> None:
        model, had_constants = edit.model, lists_constants(edit.model.proto)
        if not 0 < old < new and (need := greatest_need(model)).version > new:
            message = f"{need.what} needs IR version {need.version}"
            hint = f"{need.version} is the lowest that this model can have as it is"
            self.refuse(message, "ir_version", nodes=[need.node] if need.node else [], hint=hint)
        with edit.keeping_declarations():
            set_ir_version(model, new)
        listed = len(model.main.initializers.keys() & model.main.input_names)
        if listed and had_constants and not lists_constants(model.proto):
            edit.details.append(
                f"{counted(listed, 'initializer')} can now be overridden as inputs; "
                "strip { what: INITIALIZER_INPUTS } keeps them constant"
            )
