from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import Code, Diagnostic, Error, counted, quoted, raise_errors
from onnxtext.graph.constants import constant_of
from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dims, same
from onnxtext.ops.types import ValueType, declared_type, spell_dims
from onnxtext.patch.amending.guards import drift
from onnxtext.patch.language.definition import Step, defaulted, many, optional
from onnxtext.patch.language.kinds import BOOLEAN, DIM, INTEGER, LITERAL, TEXT, TYPE
from onnxtext.patch.language.selectors import (
    SELECTOR,
    Count,
    Selector,
    count_field,
    find_value,
    within_field,
)
from onnxtext.patch.language.tensor_data import rounded_like
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.patch.offenders import (
    UNMET,
    Offender,
    free_sizes,
    grouped,
    idle_functions,
    newer_opsets,
    offending_node,
    offending_value,
    other_operators,
    tensor_types,
)
from onnxtext.transforms.edit import Edit

UNPROVEN = Code("unproven-expectation", "An `expect` step could not see every value.", "warning")

_SUBJECTS = ("match", "name", "key", "max_rank", "no_type", "only_ops", "static", "max_opset")
_MOST_LISTED = 8
_ANY = Count(0, None)


class Expect(Step):
    """Asserts something about the model as it is at this step, and changes nothing.

    `onnxtext check --expect` takes a patch of such steps, and lists all that fails. A function
    is judged in each of its calls, with the types and attributes that the call gives it.
    """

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
    only_ops = many(TEXT, "No node has another operator. A vendor's is written `DOMAIN.OP`.")
    static = defaulted(BOOLEAN, False, "Every value has a shape of known numbers.")
    max_opset = optional(INTEGER, "ONNX's own opset is no newer.")

    def validate(self) -> None:
        if not any(map(self.has, _SUBJECTS)):
            self.reject(f"expect needs one of the fields {', '.join(_SUBJECTS)}")
        partners = dict.fromkeys(("type", "dims", "values", "within"), "name") | {"value": "key"}
        for field, partner in {"count": "key" if self.has("key") else "match", **partners}.items():
            if self.has(field) and not self.has(partner):
                self.reject(f"{field} goes with {partner}", field)

    def apply(self, edit: Edit) -> str:
        edit.update_declarations()
        held = [check() for check in self._checks(edit, self.count)]
        raise_errors(
            found
            for field, offenders in self._limits(edit)
            for found in grouped(offenders, self.span(field), _MOST_LISTED)
        )
        limits = {
            "max_rank": f"no rank above {self.max_rank}",
            "no_type": f"no {self._unwanted_types}",
            "only_ops": f"only the {counted(len(self.only_ops), 'listed operator')}",
            "static": "static" if self.static else "",
            "max_opset": f"no opset above {self.max_opset}",
        }
        held += [text for field, text in limits.items() if self.has(field) and text]
        return ", ".join(held) or "nothing"

    def failures(self, edit: Edit) -> Iterator[Diagnostic]:
        """All that does not hold, apart from what `offenders` tells."""
        for check in self._checks(edit, _ANY if self.count.most == 0 else self.count):
            try:
                check()
            except Error as error:
                yield from error.diagnostics

    def offenders(self, edit: Edit) -> Iterator[tuple[str, list[Offender]]]:
        """By field, all that the model must not have."""
        if self.match and self.count.most == 0:
            nodes = []
            # A selector that does not suit the model is among the `failures`.
            with suppress(Error):
                nodes = self._matches(edit, self.match, _ANY)
            yield "match", [offending_node(node, "what this selector matches") for node in nodes]
        yield from self._limits(edit)

    def _checks(self, edit: Edit, count: Count) -> Iterator[Callable[[], str]]:
        """Each raises, or says what holds."""
        model = edit.model
        if match := self.match:
            yield lambda: counted(len(self._matches(edit, match, count)), "matching node")
        if self.name is not None:
            yield lambda: self._check_value(find_value(model, self, "name", within=self.within))
        if (key := self.key) is not None:
            yield lambda: self._check_metadata(model, key)

    def _matches(self, edit: Edit, match: Selector, count: Count) -> list[Node]:
        model = edit.model
        if not (match.attrs and model.functions):
            return match.select(model, count)
        calls, idle = Analysis.of(model), idle_functions(model)
        if unseen := [it for it in match.open_nodes(model, calls) if it.scope.root not in idle]:
            message = f"the attributes that calls pass to the {unseen[0].path} can't be inferred"
            edit.warnings.append(UNPROVEN(message, self.span("match")))
        return match.select(model, count, calls)

    def _limits(self, edit: Edit) -> Iterator[tuple[str, list[Offender]]]:
        model = edit.model
        has_limit = self.max_rank is not None or self.no_type
        types = list(tensor_types(Claims.of(model))) if has_limit else []
        if (limit := self.max_rank) is not None:
            wrong = {v: t for v, t in types if t.dims is not None and len(t.dims) > limit}
            trait = f"a rank above {limit}"
            yield "max_rank", [offending_value(v, t, trait) for v, t in wrong.items()]
            self._admit(edit, types, "rank", "max_rank", lambda found: found.dims is None)
        if self.no_type:
            wrong = {v: t for v, t in types if t.elem in self.no_type}
            trait = f"the type {self._unwanted_types}"
            yield "no_type", [offending_value(v, t, trait) for v, t in wrong.items()]
            self._admit(edit, types, "type", "no_type", lambda found: not found.elem)
        if self.has("only_ops"):
            yield "only_ops", list(other_operators(model, set(self.only_ops)))
        if self.static:
            yield "static", (free := list(free_sizes(Claims.of(model))))
            if not free and (doubtful := list(free_sizes(Analysis.of(model)))):
                first = quoted(doubtful[0].subject)
                message = f"only a declaration, which may be stale, says that {first} is static"
                edit.warnings.append(UNPROVEN(message, self.span("static")))
        if self.max_opset is not None:
            yield "max_opset", list(newer_opsets(model, self.max_opset))

    @property
    def _unwanted_types(self) -> str:
        return " or ".join(map(type_name, self.no_type))

    def _check_value(self, value: Value) -> str:
        claims, unknown = Claims.of(value.scope.model), ValueType(0, None)
        state = f"{quoted(value.name)} is {claims.type_of(value) or unknown}"
        unmet = {}
        for found in [it or unknown for it in claims.types_in_calls(value) or [None]]:
            has = f"{quoted(value.name)} is {found}"
            if self.type not in (None, found.elem):
                unmet["type"] = f"{has}, not {type_name(self.type or 0)}"
            if self.has("dims") and not self._has_dims(value, found.dims):
                unmet["dims"] = f"{has}, not {spell_dims(self.dims)}"
        if self.has("values") and not self._has_values(value):
            unmet["values"] = f"{quoted(value.name)} is no constant with these values"
        raise_errors(UNMET(message, self.span(field)) for field, message in unmet.items())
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
        tensor = constant_of(value, or_default=True)
        if tensor is None or (wanted := rounded_like(self.values, tensor)) is None:
            return False
        return drift(value.scope.model.skeleton, wanted, tensor, ()) is None

    def _check_metadata(self, model: Model, key: str) -> str:
        found = [entry.value for entry in model.proto.metadata_props if entry.key == key]
        state = f"the metadata {quoted(key)} is {' and '.join(map(quoted, found)) or 'not set'}"
        if not self.count.admits(len(found)) or any(self.value not in (None, v) for v in found):
            raise Error(UNMET(state, self.span("key")))
        return state

    def _admit(
        self,
        edit: Edit,
        claimed: Iterable[tuple[Value, ValueType]],
        what: str,
        field: str,
        is_unknown: Callable[[ValueType], bool],
    ) -> None:
        """Warn of the values that a limit could not be held against."""
        idle = idle_functions(edit.model)

        def unknown_among(types: Iterable[tuple[Value, ValueType]]) -> list[Value]:
            values = dict.fromkeys(value for value, found in types if is_unknown(found))
            return [value for value in values if value.is_used and value.scope.root not in idle]

        if unknown := unknown_among(claimed):
            message = f"the {what} of {counted(len(unknown), 'value')} can't be inferred"
        elif unknown := unknown_among(tensor_types(Analysis.of(edit.model))):
            values = counted(len(unknown), "value")
            message = f"only a declaration, which may be stale, gives the {what} of {values}"
        else:
            return
        message += f", such as {quoted(unknown[0].name)}"
        edit.warnings.append(UNPROVEN(message, self.span(field)))
