from __future__ import annotations

from collections.abc import Iterator

from onnxtext.graph.mentions import in_bindings, mentions_in, needed_without_readers, values_at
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
                needs.add_parameters(scope)
            dropped = liveness.drop_unneeded(model.scopes(), needs)
            if self.duplicates:
                named = {it for s in model.scopes() for it in values_at(s, mentions_in(s))}
                dropped["duplicate"] = merge_duplicates(
                    model, named | needed_without_readers(model)
                )
            dropped["function"] = liveness.drop_uncalled_functions(model)
            for body in model.functions.values():
                dropped["import"] += liveness.drop_imports(body, liveness.domains_in(body.walk()))
            used = liveness.domains_in(model.scopes())
            dropped["import"] += liveness.drop_imports(model.main, used)
        return f"dropped {liveness.spell_counts(dropped) or 'nothing'}"


def _results(model: Model) -> Iterator[Value]:
    """What graphs give to the outside, and what training assigns to."""
    for scope in model.scopes():
        if not scope.owner:
            yield from liveness.results_of(scope)
            yield from values_at(scope, in_bindings(scope))
