from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import counted, listed, quoted
from onnxtext.graph.constants import fed_inputs
from onnxtext.graph.model import Model, Scope, Value
from onnxtext.graph.versions import lists_constants
from onnxtext.ops.types import ValueType, is_complete, write_type
from onnxtext.patch.amending.entries import arrange, type_of
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.ports import find_outer_values
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.transforms import liveness
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.unknown_types import refuse_unknown

_MOST_MISSING = 20


class Extract(Step):
    """Cuts the model down to what lies between some values.

    The new inputs and outputs get their inferred types. Metadata stays, and so do the functions
    that are still called. If the outputs need a value that the inputs do not give, it is named. A
    model with `training_info` is refused.
    """

    example = 'extract { inputs: "features" outputs: ["boxes", "scores"] }'

    inputs = many(VALUES, "The new inputs. Left out: the present ones that the outputs need.")
    outputs = many(VALUES, "The new outputs. Left out: the present ones that the inputs lead to.")

    def validate(self) -> None:
        if not self.inputs and not self.outputs:
            self.reject("extract needs inputs or outputs", hint="prune drops what is unused")
        if self.has("outputs") and not self.outputs:
            self.reject("a model needs an output", "outputs")
        for field, names in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, count in Counter(names).items():
                if count > 1:
                    self.reject(f"{quoted(name)} is listed twice", field)

    def apply(self, edit: Edit) -> str:
        model, main = edit.model, edit.model.main
        if model.proto.training_info:
            hint = "delete the training_info blocks from the model's text first"
            self.refuse("the model's training_info would not fit a part of it", hint=hint)
        edit.update_declarations()
        inputs = dict.fromkeys(find_outer_values(model, self, "inputs"))
        reached = liveness.downstream(main, inputs)
        outputs = find_outer_values(model, self, "outputs") or self._reached_outputs(main, reached)
        needs = liveness.Needs(outputs, inputs)
        fed = [value for value in fed_inputs(main) if value in needs.values]
        if not self.has("inputs"):
            inputs = dict.fromkeys(fed)
        elif missing := [value for value in fed if value not in inputs]:
            self._refuse_missing(missing, needs, reached)
        if unused := [value.name for value in inputs if value not in needs.values]:
            edit.details.append(f"no output depends on {listed(unused)}")
        types = self._types([v for v in inputs if not v.is_input])
        types |= self._types([v for v in outputs if not v.is_output])
        _note_cut(edit, inputs, outputs)
        count, used = len(main.nodes), liveness.domains_in(model.scopes())
        with edit.keeping_declarations():
            needs.values |= dict.fromkeys(inputs)
            needs.add_parameters(main)
            _set_interface(main, list(inputs), outputs, types, needs)
            _cut(model, needs, inputs)
            liveness.drop_uncalled_functions(model)
            imported = {entry.domain for entry in main.opset_imports}
            liveness.drop_imports(main, imported - used | liveness.domains_in(model.scopes()))
        ends = [listed([value.name for value in side]) for side in (inputs, outputs)]
        kept = f"{len(main.nodes):,} of {counted(count, 'node')}"
        return f"{kept}, from {ends[0] or 'constants'} to {ends[1]}"

    def _reached_outputs(self, main: Scope, reached: Collection[Value]) -> list[Value]:
        outputs = [value for value in liveness.results_of(main) if value in reached]
        if not outputs:
            self.refuse("these inputs lead to no output", "inputs", hint="list the outputs too")
        return outputs

    def _refuse_missing(
        self, missing: list[Value], needs: liveness.Needs, reached: Collection[Value]
    ) -> None:
        """Name the last value on the way from a dropped input, as that is where to cut."""
        source = last = missing[0]
        user = needs.values[source]
        while user and user not in reached:
            last = user if user.scope is source.scope else last
            user = needs.values[user]
        if user is None:
            last = source
        name, node = quoted(last.name), user.producer if user else None
        message = f"the outputs need {name}, which the inputs do not give"
        hint = f"add {listed([value.name for value in missing], _MOST_MISSING)} to inputs"
        if last != source:
            message = f"the outputs need {name}, which comes from the input {quoted(source.name)}"
            hint += f", or cut at {name} too"
        self.refuse(message, "inputs", nodes=[node] if node else [], hint=hint)

    def _types(self, values: list[Value]) -> dict[str, ValueType]:
        types = {}
        for value in values:
            found = Claims.of(value.scope.model).type_of(value)
            if found is None or not is_complete(found):
                more = "" if found and found.elem else " type: FLOAT"
                example = f'set_shape {{ name: {quoted(value.name)}{more} dims: ["N", "?"] }}'
                refuse_unknown(value, f"declare it first, as in {example}")
            types[value.name] = found
        return types


def _note_cut(edit: Edit, inputs: Collection[Value], outputs: list[Value]) -> None:
    pairs, kept = edit.correspondence, {value.name for value in outputs}
    pairs.outputs = {name: old for name, old in pairs.outputs.items() if name in kept}
    for value in inputs:
        if not value.is_input:
            pairs.cut_at(value.name)


def _set_interface(
    main: Scope,
    inputs: list[Value],
    outputs: list[Value],
    types: dict[str, ValueType],
    needs: liveness.Needs,
) -> None:
    # Before IR 4 a listed initializer is a constant; from then on it is an input's default.
    is_old = lists_constants(main.model.proto)
    constants = [value.name for value in inputs if is_old or not value.is_input]
    for field in ("initializer", "sparse_initializer"):
        main.remove_entries(field, constants)
    names = [value.name for value in inputs]
    names += [
        n for n in main.input_names if n in main.initializers and Value(main, n) in needs.values
    ]
    with main.editing_interface() as graph:
        for field, wanted in (("input", names), ("output", [value.name for value in outputs])):
            entries = {entry.name: entry for entry in getattr(graph, field)}
            for name in wanted:
                if name not in entries:
                    entries[name] = _declare(main, field, name, types.get(name))
            order = [entries[name] for name in dict.fromkeys(wanted)]
            arrange(graph, type_of(graph).by_name[field], order)
    main.remove_entries("value_info", types)


def _declare(main: Scope, field: str, name: str, value_type: ValueType | None) -> object:
    """A new input or output, with the documentation and comments that the value had."""
    entry = getattr(main.graph, field).add(name=name)
    for old in main.declared.get(name, [])[:1]:
        entry.CopyFrom(old)
        main.model.provenance.inherit(entry, old)
    if value_type:
        write_type(entry.type, value_type)
    return entry


def _cut(model: Model, needs: liveness.Needs, inputs: Collection[Value]) -> None:
    main = model.main
    liveness.drop_unneeded(main.walk(), needs)
    for value in inputs:
        if node := value.producer:
            with node.editing() as proto:
                proto.output[node.outputs.index(value.name)] = model.fresh_name(
                    f"{value.name}_unused"
                )
    liveness.forget(main, [name for name in main.declared if not main.defines(name)])
