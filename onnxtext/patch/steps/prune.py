from __future__ import annotations

from collections.abc import Iterator

from onnxtext.graph.model import Model, Value
from onnxtext.patch.language.definition import Step, defaulted
from onnxtext.patch.language.kinds import BOOLEAN
from onnxtext.transforms import liveness
from onnxtext.transforms.duplicates import merge_duplicates
from onnxtext.transforms.edit import Edit


class Prune(Step):
    """Drops the nodes, constants, functions and imports that no output depends on.

    This reaches into subgraphs and functions. An input stays, unless it only lists a constant that
    is dropped; `remove_input` takes one out.

    With `duplicates`, constants with the same type, dims and bytes become one, which moves to an
    enclosing graph where subgraphs share it. Outputs and the defaults of inputs are left alone.
    """

    example = "prune { }"
    changes_types = False

    duplicates = defaulted(BOOLEAN, False, "Also store equal constants once.")

    def apply(self, edit: Edit) -> str:
        model = edit.model
        with edit.keeping_declarations():
            needs = liveness.Needs(_results(model))
            for scope in model.scopes():
                needs.values |= dict.fromkeys(liveness.annotation_needs(scope, needs.values))
            dropped = liveness.drop_unneeded(model.scopes(), needs)
            if self.duplicates:
                dropped["duplicate"] = merge_duplicates(model, _named_outside_nodes(model))
            dropped["function"] = liveness.drop_uncalled_functions(model)
            for body in model.functions.values():
                dropped["import"] += liveness.drop_imports(body, liveness.domains_in(body.walk()))
            used = liveness.domains_in(model.scopes())
            dropped["import"] += liveness.drop_imports(model.main, used)
        return f"dropped {liveness.spell_counts(dropped) or 'nothing'}"


def _named_outside_nodes(model: Model) -> set[Value | None]:
    named: set[Value | None] = set(_results(model))
    for scope in model.scopes():
        for entry in () if scope.is_function else scope.graph.quantization_annotation:
            parameters = (item.value for item in entry.quant_parameter_tensor_names)
            named.update(map(scope.find, [entry.tensor_name, *parameters]))
    return named


def _results(model: Model) -> Iterator[Value]:
    """What graphs give to the outside, and what training assigns to."""
    bound = [
        entry.key
        for training in model.proto.training_info
        for entry in (*training.initialization_binding, *training.update_binding)
    ]
    for scope in model.scopes():
        if not scope.owner:
            yield from liveness.results_of(scope)
            yield from filter(None, map(scope.find, bound))
