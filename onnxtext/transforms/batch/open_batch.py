"""A batch that is symbolic already: whether the model is free in it, and giving it a size."""

from __future__ import annotations

from collections.abc import Mapping

from onnxtext.analysis.trace import Trace, new_failures
from onnxtext.graph.model import Value
from onnxtext.ops.batching.sites import Tensor
from onnxtext.ops.dims import Dim, Dims, is_known, substitute, symbols_in, unknown
from onnxtext.transforms.batch.inputs import set_input_dim
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.resized_walk import ResizedWalk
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
        if size == 1:
            return True
        obstacles = ResizedWalk(model, self.shapes_at(size), self.shapes_at(1)).obstacles.values()
        if not obstacles or any(it.is_unseen for it in obstacles):
            return not obstacles
        # A model may well pick its first sample or merge all, as long as it runs and returns them.
        symbol = unknown()
        one, two, free = (Trace(model, self.shapes_at(each)) for each in (1, 2, symbol))
        is_lost = any(_has_lost(tensor, symbol) for tensor in free.outputs.values())
        return not is_lost and not new_failures(two, one)

    def bind(self, size: int | str) -> None:
        model = self._edit.model
        substitute_symbols(model, dict.fromkeys(self._symbols, size), self._edit.former_dims)
        for name, axis in self._axes.items():
            set_input_dim(Value(model.main, name), axis, size)


def _has_lost(output: Tensor, batch: Dim) -> bool:
    """Whether no axis is the batch. Behind an unknown shape, the last known ones tell."""
    at_one = dict.fromkeys(symbols_in(batch), 1)
    pending, seen = [output], {output}
    for tensor in pending:
        dims = tensor.fact.dims
        if batch in (dims or ()):
            return False
        is_open = dims is None or not all(is_known(substitute(dim, at_one)) for dim in dims)
        if is_open and tensor.producer:
            sources = [it for it in tensor.producer.inputs if it and it not in seen]
            seen.update(sources)
            pending += sources
    return bool(output.fact.dims) or len(pending) > 1
