from __future__ import annotations

from collections.abc import Iterator

from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import Code, Error, Related, counted, quoted
from onnxtext.graph.model import Model
from onnxtext.graph.scope import Value
from onnxtext.graph.types import ValueType, spell_dims, unwrap
from onnxtext.patch.definition import Step, many, optional
from onnxtext.patch.edit import Edit
from onnxtext.patch.kinds import DIM, INTEGER, NAME, TYPE
from onnxtext.patch.selectors import SELECTOR, count_field, find_value, within_field

UNMET = Code("unmet-expectation", "What an `expect` step asserts does not hold.")
UNPROVEN = Code("unproven-expectation", "An `expect` step could not see every value.", "warning")


class Expect(Step):
    """Asserts something about the model as it is at this step, and changes nothing."""

    example = 'expect { name: "image" dims: [1, 224, 224, 3] }'
    changes_types = False

    match = optional(SELECTOR, "Nodes that must exist.")
    count = count_field()
    name = optional(NAME, "A value that must exist.")
    type = optional(TYPE, "Its type.")
    dims = many(DIM, 'Its shape. `"?"` fits any dim.')
    within = within_field()
    max_rank = optional(INTEGER, "No value has more axes.")
    no_type = many(TYPE, "No value has one of these types.")

    def validate(self) -> None:
        if not any(map(self.has, ("match", "name", "max_rank", "no_type"))):
            self.reject("expect needs one of the fields match, name, max_rank, no_type")
        for field, partner in (("count", "match"), ("type", "name"), ("dims", "name")):
            if self.has(field) and not self.has(partner):
                self.reject(f"{field} goes with {partner}", field)

    def apply(self, edit: Edit) -> str:
        model, held = edit.model, []
        if self.match:
            held.append(counted(len(self.match.select(model, self.count)), "matching node"))
        if self.name is not None:
            held.append(self._check_value(find_value(model, self, "name", within=self.within)))
        if self.max_rank is not None:
            limit = self.max_rank
            types = dict(_tensor_types(model))
            wrong = {v: t for v, t in types.items() if t.dims is not None and len(t.dims) > limit}
            self._forbid(wrong, f"a rank above {limit}", "max_rank")
            self._admit(edit, [v for v, t in types.items() if t.dims is None], "rank", "max_rank")
            held.append(f"no rank above {limit}")
        if self.no_type:
            types, names = dict(_tensor_types(model)), " or ".join(map(type_name, self.no_type))
            wrong = {v: t for v, t in types.items() if t.elem in self.no_type}
            self._forbid(wrong, f"the type {names}", "no_type")
            self._admit(edit, [v for v, t in types.items() if not t.elem], "type", "no_type")
            held.append(f"no {names}")
        return ", ".join(held)

    def _check_value(self, value: Value) -> str:
        found = value.scope.model.facts.type_of(value) or ValueType(0, None)
        state = f"{quoted(value.name)} is {found}"
        if self.type not in (None, found.elem):
            raise Error(UNMET(f"{state}, not {type_name(self.type or 0)}", self.span("type")))
        if self.has("dims") and (
            found.dims is None
            or len(found.dims) != len(self.dims)
            or any(dim not in (None, has) for dim, has in zip(self.dims, found.dims, strict=True))
        ):
            raise Error(UNMET(f"{state}, not {spell_dims(self.dims)}", self.span("dims")))
        return state

    def _forbid(self, wrong: dict[Value, ValueType], what: str, field: str) -> None:
        notes = []
        for value, found in list(wrong.items())[:8]:
            node = value.producer
            origin = f", from {node.path}" if node else ""
            span = value.scope.model.span(node.proto) if node else None
            notes.append(Related(f"{quoted(value.name)} is {found}{origin}", span))
        if wrong:
            message = f"{counted(len(wrong), 'value')} with {what}"
            raise Error(UNMET(f"the model has {message}", self.span(field), related=notes))

    def _admit(self, edit: Edit, unknown: list[Value], what: str, field: str) -> None:
        unknown = [value for value in unknown if value.is_used and not value.scope.root.is_function]
        if unknown:
            message = (
                f"the {what} of {counted(len(unknown), 'value')} can't be inferred, "
                f"such as {quoted(unknown[0].name)}"
            )
            edit.warnings.append(UNPROVEN(message, self.span(field)))


def _tensor_types(model: Model) -> Iterator[tuple[Value, ValueType]]:
    for scope in model.scopes():
        for name in scope.names():
            value = Value(scope, name)
            found = model.facts.type_of(value)
            while found and found.other:
                found = unwrap(found)[1]
            yield value, found or ValueType(0, None)
