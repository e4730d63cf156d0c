"""The axes of two models' inputs, as numbers and as symbols that both models share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import count

from onnxtext.analysis.trace import Trace
from onnxtext.graph.model import Model
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dim, Expression, substitute
from onnxtext.running.interfaces import Slot
from onnxtext.running.size_solver import Need, Sizes

Shape = tuple[int, ...]

_BATCH = "the batch that a patch changed"


class Axes:
    def __init__(
        self, slots: Sequence[Slot], given: Mapping[int, Shape], requested: Mapping[str, int]
    ) -> None:
        """`given` has the shapes of the user's arrays by slot, and `requested` sizes by symbol."""
        self.slots = slots
        self._parents: dict[Hashable, Hashable] = {}
        places = [(i, axis) for i, slot in enumerate(slots) for axis in range(slot.rank or 0)]
        models = {side.value.scope.model for slot in slots for side in slot.sides}
        symbols = {model: input_symbols(model) for model in models}
        numbers: dict[tuple[int, int], int] = {}
        formulas, named = [], []
        for place in places:
            index, axis = place
            if index in given:
                numbers[place] = given[index][axis]
            if axis == slots[index].batch_axis:
                self._unite(place, _BATCH)
            for side, dim in slots[index].declared(axis):
                if isinstance(dim, int):
                    numbers.setdefault(place, dim)
                    continue
                model = side.value.scope.model
                fixed = (size for _, size in slots[index].declared(axis) if isinstance(size, int))
                # A dim that only the new model frees gets its requested size in a run of its own.
                if dim in requested and (side is slots[index].old or next(fixed, None) is None):
                    named.append((dim, place))
                if (meaning := meaning_of(dim, symbols[model])) is not None:
                    self._unite(place, (model, dim))
                if isinstance(meaning, Expression):
                    formulas.append((model, place, meaning))
        names = (f"size {number:04}" for number in count())
        self._dims: dict[Hashable, int | str] = {}
        for place, size in [*numbers.items(), *((place, requested[n]) for n, place in named)]:
            self._dims.setdefault(self._root(place), size)
        for place in places:
            self._dims.setdefault(self._root(place), next(names))
        found = {place: numbers.get(place, self._dims[self._root(place)]) for place in places}
        self.shapes = [
            tuple(found[index, axis] for axis in range(slot.rank or 0))
            for index, slot in enumerate(slots)
        ]
        self.batch = self._dims.get(self._root(_BATCH))
        self.needs = [Need(self._shared(m, dim), found[place]) for m, place, dim in formulas]
        self.outranked = {name: found[at] for name, at in named if found[at] != requested[name]}
        """The size that a requested symbol has instead, from an array or the other model."""

    def kinds(self, needs: Sequence[Need]) -> dict[str, str]:
        """Whether each free size is a "batch", the side of an "image", or another "length"."""
        pairs = [pair for it in needs if it.is_exact for pair in (it[:2], it[1::-1])]
        fixed = {dim for dim, size in pairs if isinstance(size, int)}
        kinds: dict[str, str] = {}
        for shape in sorted(self.shapes, key=lambda shape: len(shape) < 2):
            free = [dim for dim in shape[1:] if isinstance(dim, str) and dim not in fixed]
            is_image = len(shape) >= 4 and len(free) >= 2
            for axis, dim in enumerate(shape):
                kind = "batch" if not axis and len(shape) > 1 else "image" if is_image else "length"
                if isinstance(dim, str):
                    kinds.setdefault(dim, "batch" if dim == self.batch else kind)
        return kinds

    def trace(self, model: Model) -> Trace:
        """The analysis of one of the models, in terms of the shared symbols."""
        shapes = {}
        for slot, shape in zip(self.slots, self.shapes, strict=True):
            for side in slot.sides:
                if side.value.scope.model is model and slot.rank and not side.wrappers:
                    axis = slot.batch_axis if side is slot.old else None
                    sizes = (slot.old_batch if at == axis else d for at, d in enumerate(shape))
                    shapes[side.name] = tuple(sizes)
        return Trace(model, shapes)

    def concrete(self, sizes: Sizes) -> list[Shape]:
        return [tuple(sizes[d] if isinstance(d, str) else d for d in it) for it in self.shapes]

    def _shared(self, model: Model, formula: Expression) -> Dim:
        dims = {name: self._dims.get(self._root((model, name))) for name in formula.symbols}
        return substitute(formula, dims)

    def _root(self, key: Hashable) -> Hashable:
        while key in self._parents:
            key = self._parents[key]
        return key

    def _unite(self, first: Hashable, second: Hashable) -> None:
        if (root := self._root(first)) != self._root(second):
            self._parents[root] = self._root(second)
