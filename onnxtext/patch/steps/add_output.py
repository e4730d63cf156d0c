from __future__ import annotations

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import abridged, counted, listed, quoted
from onnxtext.graph.model import Value
from onnxtext.ops.types import (
    ValueType,
    contradicts,
    is_complete,
    map_dims,
    merge,
    write_type,
    written,
)
from onnxtext.patch.language.definition import Step, many, optional
from onnxtext.patch.language.kinds import DIM, TYPE
from onnxtext.patch.language.ports import find_outer_values, require_outer
from onnxtext.patch.language.selectors import SELECTOR, count_field
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.unknown_types import refuse_unknown


class AddOutput(Step):
    """Exposes values of the main graph as outputs, behind the present ones.

    Their types and shapes are inferred, unless `type` or `dims` give them.
    """

    example = 'add_output { name: "features" }'

    name = many(VALUES, "The values.")
    match = optional(SELECTOR, "In place of `name`: nodes, all of whose outputs are exposed.")
    count = count_field()
    type = optional(TYPE, "Their type, where it can't be inferred.")
    dims = many(DIM, "Their shape, where it can't be inferred or should have other symbols.")

    def validate(self) -> None:
        self.one_of("name", "match")
        if self.has("count") and not self.match:
            self.reject("count goes with match", "count")

    def apply(self, edit: Edit) -> str:
        model, added = edit.model, dict[str, list[str]]()
        edit.update_declarations()
        for value in self._values(edit):
            if value.is_output:
                edit.details.append(f"{quoted(value.name)} is an output already")
                continue
            value_type = self._type_of(value)
            write_type(model.main.add_declaration("output", value.name).type, value_type)
            if self.type or self.has("dims"):
                edit.declare(value, value_type)
            added.setdefault(str(value_type), []).append(value.name)
        return abridged([f"{listed(names)} {kind}" for kind, names in added.items()]) or "nothing"

    def _values(self, edit: Edit) -> list[Value]:
        model = edit.model
        if not self.match:
            return find_outer_values(model, self, "name")
        nodes = self.match.select(model, self.count)
        outer = [node for node in nodes if node.scope is model.main]
        if self.count.most is None and 0 < len(outer) < len(nodes):
            skipped = counted(len(nodes) - len(outer), "node")
            edit.details.append(f"not exposed: {skipped} in subgraphs or functions")
            nodes = outer
        values = [Value(node.scope, name) for node in nodes for name in node.outputs if name]
        for value in values:
            require_outer(self, "match", value)
        return values

    def _type_of(self, value: Value) -> ValueType:
        inferred = Claims.of(value.scope.model).type_of(value)
        given = ValueType(self.type or 0, tuple(self.dims) if self.has("dims") else None)
        is_given = bool(self.type) or self.has("dims")
        if is_given and contradicts(given, inferred):
            nodes = [value.producer] if value.producer else []
            hint = "leave type and dims out; set_type then converts an output"
            self.refuse(f"{quoted(value.name)} is {inferred}, not {given}", nodes=nodes, hint=hint)
        found = merge(given, inferred) if is_given else inferred
        # With a type and no shape the model still runs, so --no-check may write it.
        if found is None or not (self.type or is_complete(found)):
            example = 'dims: ["N", "?"]' if found and found.elem else 'type: FLOAT dims: ["N", "?"]'
            refuse_unknown(value, f"give it here, as in {example}")
        return map_dims(found, written)
