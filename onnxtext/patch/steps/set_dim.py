from __future__ import annotations

from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import abridged, counted, did_you_mean, quoted
from onnxtext.graph.model import Value
from onnxtext.ops.dims import Dims
from onnxtext.ops.types import declared_type, read_dim, sizes_differ, spell_dims
from onnxtext.patch.language.definition import optional, required
from onnxtext.patch.language.kinds import DIM, INTEGER, TEXT
from onnxtext.patch.language.selectors import find_value, within_field
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.patch.shape_step import ShapeStep
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.symbols import substitute_symbols, symbolic_dims


class SetDim(ShapeStep):
    """Binds a symbolic dim everywhere, or sets one axis of a value.

    Declared shapes downstream follow, and so does a dim such as `"past + 1"`. Where constants have
    the old size baked in, the patch is refused; for a batch size, `set_batch` changes those too.
    """

    example = 'set_dim { symbol: "batch_size" to: 1 }'

    symbol = optional(TEXT, "The symbol to bind.")
    name = optional(VALUES, "In place of `symbol`: the value.")
    axis = optional(INTEGER, "The value's axis. A negative one counts from the end.")
    to = required(DIM, "The new dim.")
    within = within_field()

    def validate(self) -> None:
        self.one_of("symbol", "name")
        self.one_of("symbol", "axis")
        self.one_of("symbol", "within", at_least=0)

    def apply(self, edit: Edit) -> str:
        return self._set_axis(edit) if self.symbol is None else self._bind(edit, self.symbol)

    def _bind(self, edit: Edit, symbol: str) -> str:
        main = edit.model.main
        types = {name: declared_type(main.declared[name]) for name in main.input_names}
        edit.prepare_resizing(
            name for name, it in types.items() if it and symbol in (it.dims or ())
        )
        is_old = self.reader.is_old_recording
        places = substitute_symbols(
            edit.model, {symbol: self.to}, edit.former_dims, in_expressions=not is_old
        )
        for dim in edit.former_dims.get(symbol, ()):
            if sizes_differ(read_dim(dim), self.to):
                self.refuse(f"an earlier step has made {quoted(symbol)} {read_dim(dim)}", "to")
            if isinstance(read_dim(dim), str):
                rest = {dim.dim_param: self.to}
                places += substitute_symbols(edit.model, rest, edit.former_dims) - 1
            places += 1
        self.note_resized(edit, [n for n in types if types[n] != declared_type(main.declared[n])])
        if not places:
            symbols = dict.fromkeys(dim.dim_param for dim in symbolic_dims(edit.model))
            present = abridged([*map(quoted, symbols)], 8) or "none"
            hint = did_you_mean(symbol, symbols) or f"the model has {present}"
            self.miss(f"there is no symbolic dim {quoted(symbol)}", "symbol", hint=hint)
        return (
            f"{quoted(symbol)} is now {spell_dims([self.to])[1:-1]}, in {counted(places, 'place')}"
        )

    def _set_axis(self, edit: Edit) -> str:
        value = find_value(edit.model, self, "name", within=self.within)
        elem, old, *_ = self.tensor_type(edit, value)
        if old is None:
            self.refuse(f"{quoted(value.name)} has no shape", "name", hint="set_shape gives it one")
        if self.axis is None or not -len(old) <= self.axis < len(old):
            self.miss(f"{quoted(value.name)} is {spell_dims(old)}, and has no such axis", "axis")
        dims = list(old)
        dims[self.axis] = self.to
        # The step speaks of one axis, and what is declared of the others may be stale.
        is_stated = not value.producer or _rest_is_proven(value, old, self.axis % len(old))
        self.declare(edit, value, elem, tuple(dims), is_stated=is_stated)
        return f"{quoted(value.name)} from {spell_dims(old)} to {spell_dims(dims)}"


def _rest_is_proven(value: Value, declared: Dims, axis: int) -> bool:
    proven = Analysis.of(value.scope.model).fact_of(value).dims or ()
    return len(proven) == len(declared) and all(
        other == axis or dim in (None, proven[other]) for other, dim in enumerate(declared)
    )
