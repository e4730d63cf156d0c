from __future__ import annotations

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import abridged, counted, quoted
from onnxtext.graph.model import Model, Value
from onnxtext.ops.declared_dims import is_nameless
from onnxtext.ops.types import (
    contradicts,
    is_complete,
    map_dims,
    merge,
    read_type,
    write_type,
    written,
)
from onnxtext.patch.language.definition import Step, defaulted
from onnxtext.patch.language.kinds import BOOLEAN
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.unknown_types import refuse_unknown


class InferShapes(Step):
    """Fills in the types, shapes and sizes that the outputs lack, with the inputs' symbols.

    What is declared stays. An output whose rank can't be inferred, as behind a vendor's operator,
    is refused: declare that one first, with `set_shape`.
    """

    example = "infer_shapes { }"

    all = defaulted(BOOLEAN, False, "Also write `value_info` for the inner values of all graphs.")

    def apply(self, edit: Edit) -> str:
        model, filled = edit.model, []
        edit.update_declarations()
        for name in model.main.output_names:
            value = Value(model.main, name)
            if not model.main.defines(name):
                continue
            found = Claims.of(model).type_of(value)
            if not is_complete(found):
                type_field = "" if found and found.elem else " type: FLOAT"
                step = f'set_shape {{ name: {quoted(name)}{type_field} dims: ["N", "?"] }}'
                refuse_unknown(value, f"declare it before this step, as in {step}")
            if _complete(value):
                filled.append(f"{quoted(name)} {found}")
        report = abridged(filled) or "the outputs lack nothing"
        if self.all:
            report += f"; {counted(_declare_inner_values(model), 'inner value')} declared"
        return report


def _declare_inner_values(model: Model) -> int:
    count = 0
    # The types in a function differ from call to call.
    for scope in model.main.walk():
        for name in scope.producers:
            value = Value(scope, name)
            found = Claims.of(model).type_of(value)
            if found and (found.elem or found.other) and isinstance(name, str):
                if not value.declarations:
                    scope.add_declaration("value_info", name)
                count += _complete(value)
    return count


def _complete(value: Value) -> bool:
    """Add what is inferred to a value's declarations. Returns whether that changed one."""
    inferred, is_changed = Claims.of(value.scope.model).type_of(value), False
    for declaration in value.declarations:
        declared = read_type(declaration.type)
        # A name such as "?" says nothing, and gives way.
        open_ = declared and map_dims(
            declared, lambda dim: None if isinstance(dim, str) and is_nameless(dim) else dim
        )
        merged = merge(open_, inferred and map_dims(inferred, written))
        if merged and merged != open_ and not contradicts(declared, inferred):
            write_type(declaration.type, merge(merged, declared) or merged)
            is_changed = True
    return is_changed
