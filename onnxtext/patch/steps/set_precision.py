from __future__ import annotations

import math
from typing import TYPE_CHECKING

from onnxtext.codec.datatypes import ALL_FLOATS, INT32, INT64, type_name
from onnxtext.diagnostics import abridged, counted, listed
from onnxtext.graph.constants import DROP_DEFAULTS, has_default
from onnxtext.graph.model import Node, Value
from onnxtext.patch.language.definition import Step, defaulted, many, required
from onnxtext.patch.language.kinds import BOOLEAN, TYPE
from onnxtext.patch.language.selectors import SELECTOR, Count
from onnxtext.transforms.casts import can_cast
from onnxtext.transforms.edit import Edit

if TYPE_CHECKING:
    from onnxtext.transforms.precision.plan import Why

_MOST_CONSTANTS_LISTED = 20


class SetPrecision(Step):
    """Gives weights and arithmetic another type, in subgraphs and functions too.

    It converts among FLOAT, FLOAT16, BFLOAT16 and DOUBLE, or from INT64 to INT32. Each operator's
    schema decides what may change, and Casts go only where the two types meet.

    A mask's huge negative number is clamped, as is a bound that means "no limit". Nodes stay in the
    old type where they add a tiny epsilon, compute sizes, or hold numbers that a constant has made
    too large or too small. The report names each. What callers feed is taken to fit the new type.
    """

    example = "set_precision { from: FLOAT to: FLOAT16 }"
    changes_types = False

    from_ = required(TYPE, "The type to leave.")
    to = required(TYPE, "The new type.")
    keep = many(SELECTOR, "Nodes that stay in the old type, with their subgraphs.")
    interface = defaulted(BOOLEAN, False, "Whether the inputs and outputs change their type too.")

    def validate(self) -> None:
        pair = self.from_, self.to
        if self.from_ == self.to:
            self.reject("from and to are the same type", "to")
        if pair != (INT64, INT32) and not ALL_FLOATS.issuperset(pair):
            hint = "it converts among FLOAT, FLOAT16, BFLOAT16 and DOUBLE, or INT64 to INT32"
            message = f"set_precision can't go from {type_name(self.from_)} to {type_name(self.to)}"
            self.reject(message, "to", hint=hint)

    def apply(self, edit: Edit) -> str:
        from onnxtext.transforms.precision.applying import Conversion
        from onnxtext.transforms.precision.plan import Plan

        model, old, new = edit.model, type_name(self.from_), type_name(self.to)
        if model.proto.training_info:
            self.refuse("the model has training_info", hint="take training_info out first")
        for elem in (self.from_, self.to):
            if not can_cast(model.main, elem):
                message = f"this opset has no usable Cast for {type_name(elem)}"
                self.refuse(message, "to", hint="set_opset converts a model to a later one")
        kept = {node for it in self.keep for node in it.select(model, Count(1, None))}
        edit.update_declarations()
        plan = Plan(model, self.from_, self.to, kept, interface=self.interface)
        for why, (nodes, causes) in _grouped(plan.staying).items():
            because = f", due to {listed(causes, _MOST_CONSTANTS_LISTED)}" if causes else ""
            paths = abridged([node.path for node in nodes])
            edit.details.append(f"still {old}, {why.value.format(new=new)}{because}: {paths}")
        if ports := [value.name for value in plan.staying_ports]:
            edit.details.append(f"inputs and outputs that must stay {old}: {listed(ports)}")
        inputs = (Value(model.main, name) for name in model.main.input_names)
        defaults = [it for it in inputs if has_default(it) and plan.elem_of(it) == self.from_]
        if defaults and not self.interface:
            names = listed([value.name for value in defaults])
            edit.details.append(f"still {old}, as callers may feed them: {names}; {DROP_DEFAULTS}")
        conversion = Conversion(edit, plan)
        conversion.apply()
        for limits, constants in conversion.clamped.items():
            ends = " and ".join(f"{end:.10g}" for end in limits if math.isfinite(end))
            names = listed([*constants], _MOST_CONSTANTS_LISTED)
            edit.details.append(f"clamped at {ends}: {names}")
        if conversion.values or conversion.constants:
            edit.correspondence.narrowed_to |= {self.from_, self.to}
        counts = [
            counted(conversion.values, "value"),
            counted(conversion.constants, "constant"),
            counted(conversion.added_casts, "new Cast"),
        ]
        if conversion.removed_casts:
            counts.append(f"{counted(conversion.removed_casts, 'Cast')} removed")
        return f"from {old} to {new}: {', '.join(counts)}"


def _grouped(staying: dict[Node, tuple[Why, str]]) -> dict[Why, tuple[list[Node], list[str]]]:
    groups: dict[Why, tuple[list[Node], dict[str, None]]] = {}
    for node, (why, cause) in staying.items():
        nodes, causes = groups.setdefault(why, ([], {}))
        nodes.append(node)
        causes[cause] = None
    return {why: (nodes, [*filter(None, causes)]) for why, (nodes, causes) in groups.items()}
