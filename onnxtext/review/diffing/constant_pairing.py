"""Pairing two models by what they compute on data. Their fixed values follow their readers."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING

from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.types import declared_type, map_dims
from onnxtext.review.fixed_values import MEASURING, FixedValues
from onnxtext.review.pairing import Leaf, Pairing, pair, pair_interface
from onnxtext.review.vertex_pairing import pair_by

if TYPE_CHECKING:
    from onnxtext.analysis.walk import Analysis

Couple = tuple[Value, Value]


def find_fixed(old: Model, new: Model) -> tuple[FixedValues, FixedValues]:
    """Shape arithmetic is worked out only if some of it came or went."""
    if _arithmetic(old) == _arithmetic(new):
        return FixedValues(old), FixedValues(new)
    before, after = analyse_both(old, new)
    return FixedValues(old, before), FixedValues(new, after)


def _arithmetic(model: Model) -> Counter[str]:
    """The operators of the nodes that read nothing but constants and shapes."""
    found: Counter[str] = Counter()
    names = {""}
    for scope in model.scopes():
        names.update(scope.initializers)
        for node in scope.nodes:
            if node.op_type in MEASURING or names.issuperset(node.inputs):
                names.update(node.outputs)
                found[node.op_type] += 1
    del found["Constant"]
    return found


def analyse_both(old: Model, new: Model) -> tuple[Analysis, Analysis]:
    """Both for the inputs of the new model, so that their sizes can be compared."""
    from onnxtext.analysis.walk import Analysis

    olds, news = (
        [name for name in side.main.input_names if name not in side.main.initializers]
        for side in (old, new)
    )
    shapes, symbols = {}, input_symbols(new)
    for old_name, new_name in pair_interface(olds, news).items():
        if declared := declared_type(new.main.declared[new_name][:1]):
            dims = map_dims(declared, lambda dim: meaning_of(dim, symbols)).dims
            if dims is not None:
                shapes[old_name] = dims
    return Analysis(old, shapes), Analysis.of(new)


def pair_by_data_flow(
    old: FixedValues, new: FixedValues, renamed: Mapping[str, str] = {}
) -> Pairing:
    samples = {value: side.sample(value) for side in (old, new) for value in side}
    # Data that one model alone has may have been retrained, and so proves nothing.
    shared = {samples[value] for value in old} & {samples[value] for value in new}
    leaves = {}
    for side in (old, new):
        for value, fixed in side.items():
            content, tensor = samples[value], fixed.tensor
            is_opaque = fixed.is_weight and content not in shared
            leaves[value] = Leaf(
                (tensor.data_type, *tensor.dims) if is_opaque else content,
                fixed.source.name if fixed.is_weight else "",
                is_opaque,
            )
    pairing = pair(old.model, new.model, leaves=leaves, renamed=renamed)
    if samples:
        _Follower(old, new, pairing, samples).complete()
    return pairing


class _Follower:
    def __init__(
        self, old: FixedValues, new: FixedValues, pairing: Pairing, samples: dict[Value, Hashable]
    ) -> None:
        self.old, self.new, self.pairing, self.samples = old, new, pairing, samples
        self.taken: set[Node | Value] = {*pairing.nodes.values(), *pairing.values.values()}

    def complete(self) -> None:
        read = [couple for nodes in self.pairing.unsettled() for couple in self._reads(*nodes)]
        sources = [
            (self.old[a].source, self.new[b].source)
            for a, b in read
            if a in self.old and b in self.new
        ]
        stored = [(a, b) for a, b in sources if self.old[a].is_stored and self.new[b].is_stored]
        named = self._by(attrgetter("name"))
        self._join(filter(self._is_equal, [it for it in stored if it[0].name == it[1].name]))
        self._join(it for it in named if self._is_equal(it) and self.old[it[0]].is_weight)
        self._join(filter(self._is_equal, stored))
        self._join(self._by(self._weight_sample))
        self._join(it for it in stored if it[0].name == it[1].name)
        self._join(it for it in stored if self.old[it[0]].is_weight == self.new[it[1]].is_weight)
        pending = deque(read)
        while pending:
            a, b = pending.popleft()
            if self._join_producers(a, b):
                assert a.producer and b.producer
                pending += self._reads(a.producer, b.producer)
            elif a.initializer is not None and b.initializer is not None and self._is_equal((a, b)):
                self._join([(a, b)])
        for a, b in named:
            if a.producer or b.producer:
                self._join_producers(a, b)
            elif self.old[a].is_weight == self.new[b].is_weight:
                self._join([(a, b)])

    def _reads(self, old: Node, new: Node) -> list[Couple]:
        found = zip(map(old.scope.find, old.inputs), map(new.scope.find, new.inputs), strict=False)
        return [(a, b) for a, b in found if a and b and (a in self.old or b in self.new)]

    def _by(self, key: Callable[[Value], Hashable]) -> list[Couple]:
        def placed(value: Value) -> Hashable:
            scope: Scope = self.pairing.scopes.get(value.scope, value.scope)
            is_free = value not in self.pairing.values and value not in self.taken
            return (scope, found) if is_free and (found := key(value)) is not None else None

        return pair_by(self.old, self.new, placed, lambda olds, news: olds == news == 1)

    def _weight_sample(self, value: Value) -> Hashable:
        fixed = self.old.get(value) or self.new[value]
        return self.samples[value] if fixed.is_weight and fixed.source == value else None

    def _is_equal(self, couple: Couple) -> bool:
        return self.samples.get(couple[0], 0) == self.samples.get(couple[1], 1)

    def _is_free(self, old: Value, new: Value) -> bool:
        is_placed = self.pairing.scopes.get(old.scope) is new.scope
        return is_placed and old not in self.pairing.values and new not in self.taken

    def _join(self, couples: Iterable[Couple]) -> None:
        for old, new in couples:
            if self._is_free(old, new) and not self._join_producers(old, new):
                self.pairing.values[old] = new
                self.taken.add(new)

    def _join_producers(self, old: Value, new: Value) -> bool:
        a, b = old.producer, new.producer
        if not (a and b and self._is_free(old, new)) or a in self.pairing.nodes or b in self.taken:
            return False
        if (a.op_type, a.outputs.index(old.name)) != (b.op_type, b.outputs.index(new.name)):
            return False
        self.pairing.nodes[a] = b
        self.taken.add(b)
        for names in zip(a.outputs, b.outputs, strict=False):
            couple = Value(a.scope, names[0]), Value(b.scope, names[1])
            if all(names) and self._is_free(*couple):
                self.pairing.values[couple[0]] = couple[1]
                self.taken.add(couple[1])
        return True
