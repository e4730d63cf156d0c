"""A batch that is symbolic already: whether the model is free in it, and giving it a size."""

from __future__ import annotations

from collections.abc import Mapping

from onnxtext.graph.declared_types import declared_type
from onnxtext.graph.model import Model
from onnxtext.graph.symbols import substitute_symbols
from onnxtext.graph.types import Dim, Dims, contradicts, substitute
from onnxtext.patch.batch.declarations import fill_declarations
from onnxtext.patch.batch.fit import misfits, new_misfits
from onnxtext.patch.batch.trace import Trace

_PROBE = 1_000_003
"""A prime that no model has as a size, so that its multiples show where the batch goes."""


class OpenBatch:
    def __init__(self, model: Model, shapes: Mapping[str, Dims], axes: Mapping[str, int]) -> None:
        self._model = model
        self._shapes = shapes
        self._axes = axes
        self._symbols = {dim for name in axes if isinstance(dim := shapes[name][axes[name]], str)}
        self._probed = self._trace(_PROBE)

    def shapes_at(self, size: int) -> dict[str, Dims]:
        return {
            name: tuple(
                size if dim in self._symbols or axis == self._axes.get(name) else dim
                for axis, dim in enumerate(dims)
            )
            for name, dims in self._shapes.items()
        }

    def works_at(self, size: int | str) -> bool:
        """False for a model that was made for a batch of 1 and only declares a symbol."""
        if size == 1 or self._is_sound(self._probed, _PROBE):
            return True
        return isinstance(size, int) and self._is_sound(self._trace(size), size)

    def bind(self, size: int | str) -> None:
        fill_declarations(self._probed, _PROBE, size)
        substitute_symbols(self._model, dict.fromkeys(self._symbols, size))

    def _trace(self, size: int) -> Trace:
        return Trace(self._model, self.shapes_at(size), as_declared=False)

    def _is_sound(self, trace: Trace, size: int) -> bool:
        if misfits(trace) and new_misfits(trace, self._trace(1)):
            return False
        bound: dict[str, Dim] = dict.fromkeys(self._symbols, size)
        for name, tensor in trace.outputs.items():
            declared = declared_type(self._model.main.declared[name])
            if declared and contradicts(substitute(declared, bound), tensor.fact.type):
                return False
        return True
