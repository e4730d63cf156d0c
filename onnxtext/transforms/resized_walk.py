"""The walk with a symbol on each changed axis that knows both its sizes.

Each node says what it demands of that symbol. One whose demand held before and no longer does is
in the way, whether it would fail or silently do something else.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from onnxtext.analysis.frames import Frame
from onnxtext.analysis.walk import Analysis
from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.dims import (
    Dims,
    clock,
    is_newer,
    is_resized,
    new_size,
    old_size,
    product,
    resized,
    resized_in,
    same,
    substitute,
    unknown,
)
from onnxtext.ops.entries import as_dim, is_number
from onnxtext.ops.inference import Outcome, infer
from onnxtext.ops.table import entry_for, entry_of
from onnxtext.ops.types import Fact, ValueType, map_dims
from onnxtext.ops.view import Demand, NodeView, Strictness


class InTheWay(NamedTuple):
    outcome: Outcome
    slots: tuple[int, ...]
    failure: str = ""
    """Why the node would fail. Without one it would silently do something else."""
    is_unseen: bool = False
    """Whether the node fixes sizes of a value in which the changed axes could not be found."""


class ResizedWalk(Analysis):
    """`made_for` has the old shapes of the values at which the changed axes enter."""

    reviews_all = True

    def __init__(
        self,
        model: Model,
        shapes: Mapping[str, Dims],
        made_for: Mapping[str, Dims],
        is_excused: Callable[[Node], bool] = lambda node: False,
        data: Container[Value] = (),
    ) -> None:
        self.obstacles: dict[Node, InTheWay] = {}
        self._made_for = made_for
        self._is_excused = is_excused
        self._data = data
        self._changed_axes: set[int] = set()
        self._hiding: set[Value] = set()
        """The values that have a changed axis in an unknown place."""
        self._inputs_made = clock()
        super().__init__(model, shapes, takes_defaults=True)

    def _source(self, frame: Frame, name: str) -> Fact:
        fact = self._seeded(frame, name, super()._source(frame, name))
        if frame.scope is self.model.main:
            self._inputs_made = clock()
        return fact

    @cached_property
    def _old(self) -> Analysis:
        return Analysis(self.model, self._made_for, takes_defaults=True)

    @cached_property
    def _new(self) -> Analysis:
        return Analysis(self.model, self._shapes, takes_defaults=True)

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        broken = [demand for demand in outcome.demands if is_broken(demand)]
        if broken and self._is_excused(node) and not node.subgraphs:
            outcome = _at_new_sizes(outcome)
        elif frame.reach:
            broken = [
                it
                for it in broken
                if it.strictness is not Strictness.RESAMPLED or not self._is_raw(node)
            ]
            if broken and not self._is_excused(node):
                self.obstacles[node] = InTheWay(outcome, broken[0].slots)
        if self._changed_axes and not outcome.is_whole and not outcome.failure:
            outputs = list(
                map(self._recovered, map(node.scope.find, node.outputs), outcome.outputs)
            )
            outcome = Outcome(outcome.operator, outcome.inputs, outputs)
        facts = super()._outputs(frame, node, outcome)
        facts = [self._seeded(frame, *pair) for pair in zip(node.outputs, facts, strict=False)]
        if frame.reach and (self._hiding or not outcome.is_whole):
            self._note_hiding(frame, node, outcome, facts)
        return facts

    def _recovered(self, value: Value | None, fact: Fact) -> Fact:
        """Some rules have no formula for a free size, but know the result for each number."""
        if value is None or fact.dims is None or None not in fact.dims:
            return fact
        olds = self._old.fact_of(value).dims or ()
        if len(olds) != len(fact.dims):
            return fact
        dims = list(fact.dims)
        for axis, old in enumerate(olds):
            if dims[axis] is None and isinstance(old, int):
                news = self._new.fact_of(value).dims or ()
                new = news[axis] if len(news) == len(olds) else unknown()
                dims[axis] = old if new == old else resized(old, new, axis)
        return fact._replace(type=ValueType(fact.elem, tuple(dims)))

    def _note_hiding(
        self, frame: Frame, node: Node, outcome: Outcome, facts: Sequence[Fact]
    ) -> None:
        sources = [*map(node.scope.find, node.inputs)]
        for body in frame.bodies.get(node, ()):
            sources += map(body.scope.find, body.scope.output_names)
        is_behind = not self._hiding.isdisjoint(sources)
        rule = entry_for(outcome.operator.schema).fixes_sizes
        if rule and is_behind and sources[0] in self._hiding and not self._is_excused(node):
            view = NodeView(outcome.operator, outcome.inputs)
            if rule(view, self._changed_axes <= {0}):
                self.obstacles.setdefault(node, InTheWay(outcome, (1,), is_unseen=True))
        is_reached = any(is_resized(dim) for it in outcome.inputs if it for dim in it.dims or ())
        for name, fact in zip(node.outputs, facts, strict=False):
            if fact.dims is None:
                is_hiding = is_behind or is_reached
            else:
                is_hiding = is_behind and any(is_newer(it, self._inputs_made) for it in fact.dims)
            if is_hiding:
                self._hiding.add(Value(node.scope, name))

    def _seeded(self, frame: Frame, name: str, fact: Fact) -> Fact:
        old = self._made_for.get(name) if frame.scope is self.model.main else None
        if old is None or fact.dims is None:
            return fact
        if len(old) != len(fact.dims):
            if not same(product(old), new_size(product(fact.dims))):
                self._changed_axes.add(-1)
                self._hiding.add(Value(frame.scope, name))
            return at_new_size(fact)
        dims = list(fact.dims)
        for axis, (size, dim) in enumerate(zip(old, dims, strict=True)):
            if not same(old_size(dim), size):
                dims[axis] = new_size(dim)
                if isinstance(size, int) and dims[axis] != size:
                    dims[axis] = resized(size, dims[axis], axis)
                    self._changed_axes.add(axis)
        return fact._replace(type=ValueType(fact.elem, tuple(dims)))

    def _is_raw(self, node: Node) -> bool:
        """Whether a node reads the model's own input, after no more than preprocessing."""
        value, seen = node.input(0), {node}
        while value and (producer := value.producer) and producer not in seen:
            seen.add(producer)
            entry = entry_of(producer)
            sources = {
                it for it in map(producer.scope.find, producer.inputs) if it and it in self._data
            }
            if len(sources) != 1 or not (entry.family == "elementwise" or entry.moved_slots):
                return False
            value = sources.pop()
        return True


def is_broken(demand: Demand) -> bool:
    left, right, _, strictness = demand
    atoms = {*resized_in(left), *resized_in(right)}
    if not atoms or not same(old_size(left), old_size(right)):
        return False
    # A symbol stands for the sizes around the old one, of which a node may rule out some.
    verdicts = []
    for is_larger in (True, False):
        olds = {atom: atom.arguments[0] for atom in atoms}
        probes = {atom: 2 * size if is_larger else size // 2 or 3 for atom, size in olds.items()}
        news = probes | {it: it.arguments[1] for it in atoms if isinstance(it.arguments[1], int)}
        trials = [news]
        if strictness is Strictness.DATA and not (is_resized(left) and is_resized(right)):
            trials += [olds | {atom: size} for atom, size in news.items()]
        verdicts.append(all(same(substitute(left, it), substitute(right, it)) for it in trials))
    return not (all if strictness is Strictness.WHOLE else any)(verdicts)


def _at_new_sizes(outcome: Outcome) -> Outcome:
    """For an excused node. The axes that it passes on are still followed."""
    new = infer(outcome.operator, tuple(fact and at_new_size(fact) for fact in outcome.inputs))
    outputs = []
    for followed, fact in zip(outcome.outputs, new.outputs, strict=True):
        if fact.dims and followed.dims and len(fact.dims) == len(followed.dims):
            pairs = zip(followed.dims, fact.dims, strict=True)
            dims = tuple(dim if same(new_size(dim), size) else size for dim, size in pairs)
            fact = fact._replace(type=ValueType(fact.elem, dims))
        outputs.append(fact)
    return Outcome(new.operator, new.inputs, outputs, new.failure)


def at_new_size(fact: Fact) -> Fact:
    data = fact.data and tuple(it if is_number(it) else new_size(as_dim(it)) for it in fact.data)
    return Fact(fact.type and map_dims(fact.type, new_size), data, fact.stored)
