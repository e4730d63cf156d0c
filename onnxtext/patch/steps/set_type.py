from __future__ import annotations

from collections.abc import Iterable

from onnxtext.analysis.claims import Claims
from onnxtext.codec.datatypes import ALL_FLOATS, type_name
from onnxtext.diagnostics import Code, abridged, counted, listed, quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Node, Value
from onnxtext.name_groups import fold_names
from onnxtext.ops.entry import Scaling
from onnxtext.ops.table import entry_of
from onnxtext.patch.language.definition import Step, many, required
from onnxtext.patch.language.kinds import TYPE
from onnxtext.patch.language.ports import find_ports
from onnxtext.patch.language.value_patterns import PORTS
from onnxtext.syntax.literals import spell_string
from onnxtext.transforms.casts import can_cast, converted
from onnxtext.transforms.constant_data import set_constant
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.retyping import Retyping
from onnxtext.transforms.unknown_types import refuse_unknown

UNSCALED_CAST = Code(
    "unscaled-cast", "`set_type` casts to integers beside a node that quantizes.", "warning"
)


class SetType(Step):
    """Gives inputs or outputs another element type, and leaves all arithmetic as it is.

    The new type is carried through operators that only move data, such as Transpose. A Cast goes
    in only before the others, and one that has nothing left to do goes out. An output gets a Cast
    at the end, unless the one that made it can give the new type with equal numbers. The report
    names the nodes that still use the old type.

    The type does not enter a function or a loop's carried values: it is cast back before them.
    Nothing is scaled or clipped, so numbers that a type can't hold change as they do in a Cast.
    """

    example = 'set_type { name: "image" to: FLOAT }'

    name = many(
        PORTS, "Inputs or outputs. Those of one step need no Cast between them.", required=True
    )
    to = required(TYPE, "The new type.")

    def apply(self, edit: Edit) -> str:
        edit.update_declarations()
        groups: dict[int, list[Value]] = {}
        for value in find_ports(edit.model, self, "name", "input", "output"):
            groups.setdefault(self._present_type(value), []).append(value)
        reports = []
        for old, values in groups.items():
            names = listed([value.name for value in values])
            if old == self.to:
                reports.append(f"{names} already {type_name(old)}")
            else:
                effects = self._retype(edit, values, old)
                reports.append(f"{names} from {type_name(old)} to {type_name(self.to)}{effects}")
        return "; ".join(reports) or "nothing"

    def _present_type(self, value: Value) -> int:
        name, found = quoted(value.name), Claims.of(value.scope.model).type_of(value)
        if found and found.other:
            hint = "insert nodes that convert the tensors in it"
            self.refuse(f"{name} is {found}, not a tensor", "name", hint=hint)
        if not found or not found.elem:
            refuse_unknown(value, "declare it first, with set_shape and its field type")
        if not value.producer and stored_constant(value) is not None:
            hint = "set_tensor with data_type gives a constant another type"
            self.refuse(f"{name} is a constant", "name", hint=hint)
        for elem in (found.elem, self.to) if found.elem != self.to else ():
            if not can_cast(None, elem):
                message = f"no Cast converts {type_name(elem)} and keeps its meaning"
                self.refuse(message, "to", hint="convert the data outside the model")
            if not can_cast(value.scope, elem):
                message = f"this opset has no usable Cast for {type_name(elem)}"
                self.refuse(message, "to", hint="set_opset converts a model to a later one")
        return found.elem

    def _retype(self, edit: Edit, values: list[Value], old: int) -> str:
        change = Retyping(edit, old, self.to)
        inputs = [value for value in values if value.is_input]
        for value in inputs:
            self._convert_default(value)
        change.from_inputs(inputs, set(values))
        for value in values:
            if value not in change.retyped:
                change.from_output(value)
        for cast in change.removed_casts:
            edit.details.append(f"removed, as it has nothing left to do: {cast}")
        if unchanged := list(fold_names(node.path for node in change.unchanged)):
            edit.details.append(f"still using {type_name(old)}: {abridged(unchanged, 8)}")
        if old in ALL_FLOATS and self.to not in ALL_FLOATS:
            self._warn_of_scales(edit, values, change.unchanged)
        carriers, casts = len(change.carriers), change.added_casts
        through = f", through {counted(carriers, 'node')}" if carriers else ""
        return through + (f", with {counted(casts, 'new Cast')}" if casts else "")

    def _warn_of_scales(self, edit: Edit, values: list[Value], border: Iterable[Node]) -> None:
        """Who asks a quantized model for integers most likely means those that it computes with."""
        main, facts = edit.model.main, edit.updated_claims()
        cuts: dict[str, list[str]] = {"inputs": [], "outputs": []}
        for node in (it for it in border if it.scope is main and it.inputs and it.outputs):
            entry, source = entry_of(node), node.input(0)
            if entry.scaling is Scaling.QUANTIZATION and entry.family == "elementwise" and source:
                is_quantizing = facts.fact_of(source).elem in ALL_FLOATS
                side, name = (
                    ("inputs", node.outputs[0]) if is_quantizing else ("outputs", source.name)
                )
                cuts[side].append(name)
        changed = {value.name for value in values}
        present = {"inputs": main.input_names, "outputs": main.output_names}
        fields = []
        for side, names in cuts.items():
            kept = [it for it in present[side] if it not in changed and it not in main.initializers]
            fields += [f"{side}: [{', '.join(map(spell_string, kept + names))}]"] if names else []
        if fields:
            message = "a plain Cast ignores the scale and zero point that the model has there"
            hint = f"for the quantized numbers, cut it instead: extract {{ {' '.join(fields)} }}"
            edit.warnings.append(UNSCALED_CAST(message, self.span("to"), hint=hint))

    def _convert_default(self, value: Value) -> None:
        if value.initializer is None:
            return
        default = converted(value.scope.model.skeleton, value.initializer, self.to)
        if default is None:
            message = f"the default of {quoted(value.name)} can't be converted exactly"
            self.refuse(message, "name", hint="add_input drops an input's default")
        set_constant(value, default)
