"""A batch that is symbolic already: whether the model is free in it, and giving it a size."""

from __future__ import annotations

from collections.abc import Mapping

from onnxtext.analysis.trace import Trace, new_failures
from onnxtext.graph.model import Value
from onnxtext.ops.dims import Dim, Dims, is_known, substitute, symbols_in, unknown
from onnxtext.transforms.batch.inputs import set_input_dim
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.sizes import ResizedWalk
from onnxtext.transforms.symbols import substitute_symbols


class OpenBatch:
    def __init__(self, edit: Edit, shapes: Mapping[str, Dims], axes: Mapping[str, int]) -> None:
        self._edit = edit
        self._shapes = shapes
        self._axes = axes
        self._symbols = {dim for name in axes if isinstance(dim := shapes[name][axes[name]], str)}

    def shapes_at(self, size: Dim) -> dict[str, Dims]:
        bound = dict.fromkeys(self._symbols, size)
        return {
            name: tuple(
                size if axis == self._axes.get(name) else substitute(dim, bound)
                for axis, dim in enumerate(dims)
            )
            for name, dims in self._shapes.items()
        }

    def works_at(self, size: int | str) -> bool:
        """False for a model that was made for a batch of 1 and only declares a symbol."""
        model = self._edit.model
        if size == 1 or not ResizedWalk(model, self.shapes_at(size), self.shapes_at(1)).obstacles:
            return True
        # A model may well pick its first sample or merge all, as long as it runs and returns them.
        symbol = unknown()
        one, two, free = (Trace(model, self.shapes_at(each)) for each in (1, 2, symbol))
        shapes = (tensor.fact.dims or (None,) for tensor in free.outputs.values())
        is_lost = any(
            symbol not in dims
            and all(is_known(substitute(dim, dict.fromkeys(symbols_in(symbol), 1))) for dim in dims)
            for dims in shapes
        )
        return not is_lost and not new_failures(two, one)

    def bind(self, size: int | str) -> None:
        model = self._edit.model
        substitute_symbols(model, dict.fromkeys(self._symbols, size), self._edit.former_dims)
        for name, axis in self._axes.items():
            set_input_dim(Value(model.main, name), axis, size)
