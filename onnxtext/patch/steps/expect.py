from __future__ import annotations

from collections.abc import Iterator

from onnxtext.analysis.claims import Claims
from onnxtext.codec.datatypes import STRING, type_name
from onnxtext.codec.tensors import make_tensor
from onnxtext.diagnostics import Code, Error, Related, counted, quoted
from onnxtext.graph.constants import stored_constant, stored_initializer
from onnxtext.graph.model import Model, Value
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dims, same
from onnxtext.ops.types import ValueType, declared_type, spell_dims, unwrap
from onnxtext.patch.amending.guards import drift
from onnxtext.patch.language.definition import Step, many, optional
from onnxtext.patch.language.kinds import DIM, INTEGER, LITERAL, TEXT, TYPE
from onnxtext.patch.language.selectors import SELECTOR, count_field, find_value, within_field
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.protos import TensorProto
from onnxtext.transforms.edit import Edit

UNMET = Code("unmet-expectation", "What an `expect` step asserts does not hold.")
UNPROVEN = Code("unproven-expectation", "An `expect` step could not see every value.", "warning")


class Expect(Step):
    """Asserts something about the model as it is at this step, and changes nothing."""

    example = 'expect { name: "image" dims: [1, 224, 224, 3] }'
    changes_types = False

    match = optional(SELECTOR, "Nodes that must exist.")
    count = count_field()
    name = optional(VALUES, "A value that must exist.")
    type = optional(TYPE, "Its type.")
    dims = many(DIM, 'Its shape. `"?"` fits any dim.')
    values = many(LITERAL, "Its data, if it is a constant.")
    within = within_field()
    key = optional(TEXT, "A metadata key of the model, which must occur as often as `count` says.")
    value = optional(TEXT, "Its value.")
    max_rank = optional(INTEGER, "No value has more axes.")
    no_type = many(TYPE, "No value has one of these types.")

    def validate(self) -> None:
        if not any(map(self.has, ("match", "name", "key", "max_rank", "no_type"))):
            self.reject("expect needs one of the fields match, name, key, max_rank, no_type")
        partners = dict.fromkeys(("type", "dims", "values", "within"), "name") | {"value": "key"}
        for field, partner in {"count": "key" if self.has("key") else "match", **partners}.items():
            if self.has(field) and not self.has(partner):
                self.reject(f"{field} goes with {partner}", field)

    def apply(self, edit: Edit) -> str:
        model, held = edit.model, []
        edit.update_declarations()
        if self.match:
            held.append(counted(len(self.match.select(model, self.count)), "matching node"))
        if self.name is not None:
            held.append(self._check_value(find_value(model, self, "name", within=self.within)))
        if self.key is not None:
            held.append(self._check_metadata(model, self.key))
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
        found = Claims.of(value.scope.model).type_of(value) or ValueType(0, None)
        state = f"{quoted(value.name)} is {found}"
        if self.type not in (None, found.elem):
            raise Error(UNMET(f"{state}, not {type_name(self.type or 0)}", self.span("type")))
        if self.has("dims") and not self._has_dims(value, found.dims):
            raise Error(UNMET(f"{state}, not {spell_dims(self.dims)}", self.span("dims")))
        if self.has("values") and not self._has_values(value):
            message = f"{quoted(value.name)} is no constant with these values"
            raise Error(UNMET(message, self.span("values")))
        return state

    def _has_dims(self, value: Value, found: Dims | None) -> bool:
        """A symbol also fits where the value is declared with it."""
        if found is None or len(found) != len(self.dims):
            return False
        symbols, declared = input_symbols(value.scope.model), declared_type(value.declarations)
        names = declared.dims if declared and len(declared.dims or ()) == len(found) else None
        return all(
            dim is None
            or same(meaning_of(dim, symbols), has)
            or (isinstance(dim, str) and dim == name)
            for dim, has, name in zip(self.dims, found, names or found, strict=True)
        )

    def _has_values(self, value: Value) -> bool:
        tensor = stored_constant(value) if value.producer else stored_initializer(value)
        if not isinstance(tensor, TensorProto):
            return False
        is_text = tensor.data_type == STRING
        given = [literal.string if is_text else literal.number for literal in self.values]
        if None in given:
            return False
        try:
            # The values are rounded to the constant's type, as `set_tensor` would round them.
            wanted = make_tensor("", tensor.data_type, tensor.dims, given)
        except (ValueError, OverflowError):
            return False
        return drift(value.scope.model.skeleton, wanted, tensor, ()) is None

    def _check_metadata(self, model: Model, key: str) -> str:
        found = [entry.value for entry in model.proto.metadata_props if entry.key == key]
        state = f"the metadata {quoted(key)} is {' and '.join(map(quoted, found)) or 'not set'}"
        if not self.count.admits(len(found)) or any(self.value not in (None, v) for v in found):
            raise Error(UNMET(state, self.span("key")))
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
            found = Claims.of(model).type_of(value)
            while found and found.other:
                found = unwrap(found)[1]
            yield value, found or ValueType(0, None)
