"""Following resized axes through a model as it will be, with each node given the sizes that suit.

The walk is repeated until no size is open. Nothing is changed: it only notes the edits.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from onnxtext.analysis.frames import Frame
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import INT64
from onnxtext.graph.constants import numbers_of
from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.dims import (
    Dim,
    Dims,
    as_size,
    factors_of,
    flattened,
    is_resized,
    new_size,
    old_size,
    pieces_of,
    resized,
    same,
    symbols_in,
)
from onnxtext.ops.entry import OperatorEntry
from onnxtext.ops.inference import Outcome
from onnxtext.ops.refitting import Doubt, Refit, has_changed, parts_of
from onnxtext.ops.types import UNKNOWN, Fact, ValueType, without_shape
from onnxtext.ops.view import (
    Demand,
    Inputs,
    Misfit,
    NodeView,
    Operator,
    Strictness,
    Unknown,
    operator_of,
)
from onnxtext.transforms.resized_walk import ResizedWalk, at_new_size
from onnxtext.transforms.resizing.equations import (
    Equations,
    OpenSize,
    as_open_size,
    open_sizes_in,
)
from onnxtext.transforms.resizing.roles import Roles

_MOST_COLOURS = 4

Place = tuple[tuple[Node, ...], Node]
"""A node, and the calls that lead to it."""


class Answers(NamedTuple):
    keep: Collection[Node] = ()
    follow: Collection[Node] = ()
    crop: Collection[str] = ()
    interpolate: Collection[str] = ()


class Question(NamedTuple):
    reason: str
    follow: str = ""
    """What the answer `follow` would do, if it is possible."""


@dataclass
class Step:
    """What the walk found at one node."""

    inputs: Inputs
    """With the shapes that the node's constants must get."""
    outcome: Outcome
    lists: Mapping[int, Dims] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    op_type: str = ""
    questions: Sequence[Question] = ()
    numbers: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """New values for constants that were computed from a size."""


class RefittingWalk(ResizedWalk):
    def __init__(
        self,
        model: Model,
        shapes: Mapping[str, Dims],
        made_for: Mapping[str, Dims],
        answers: Answers,
        roles: Roles,
    ) -> None:
        self.answers, self.roles = answers, roles
        self.equations = Equations()
        self.steps: dict[Place, Step] = {}
        self.asked: dict[Node, dict[Question, None]] = {}
        """About the sizes that no demand has settled."""
        self.habits: set[Hashable] = set()
        self._open: dict[OpenSize, None] = {}
        self._known_steps: dict[tuple[Operator, Inputs], Step] = {}
        super().__init__(model, shapes, made_for)
        self._note_followed()
        self._walk_again()
        while self._open:
            count = len(self.equations.solved)
            demands = (it for it in self.demands() if it.strictness is not Strictness.LIMIT)
            self.equations.solve(it[:2] for it in demands)
            if count == len(self.equations.solved):
                self._settle_the_rest()
            self._walk_again()

    def demands(self) -> Iterator[Demand]:
        for (_, node), step in self.steps.items():
            if node not in self.answers.keep:
                yield from step.outcome.demands

    def open(
        self, key: Hashable, old: int, node: Node | None, doubt: Doubt | None, *, is_constant: bool
    ) -> Dim:
        sizes = self.equations.sizes
        size = sizes.get((key, old)) or sizes.setdefault(
            (key, old), OpenSize(old, node, is_constant)
        )
        size.doubt = doubt
        value = self.equations.value_of(size.dim)
        self._open |= dict.fromkeys(open_sizes_in(value))
        return value

    def only_axis_of(self, old: int) -> Dim:
        """The resized axis that had a size, unless there are several that now differ."""
        known = (self.equations.value_of(dim) for dim in self.equations.followed.get(old, ()))
        found = {new_size(dim): dim for dim in known if not open_sizes_in(dim)}
        return next(iter(found.values())) if len(found) == 1 else None

    def input_axes(self) -> list[Dim]:
        facts = (self._main.facts[name] or UNKNOWN for name in self._made_for)
        return list(dict.fromkeys(dim for it in facts for dim in it.dims or () if is_resized(dim)))

    def searched_axes(self, calls: tuple[Node, ...], indices: Value | None) -> Dims:
        """The axes along which some indices were found, such as those of the best scores."""
        found: list[Dim] = []
        pending, seen = [indices], set()
        for value in pending:
            node = value.producer if value and value in self.roles.data else None
            if not value or not node or value in seen or (calls, node) not in self.steps:
                continue
            seen.add(value)
            entry, step = self.roles.of(node)[0], self.steps[calls, node]
            if rule := entry.searched_axes.get(node.outputs.index(value.name)):
                with suppress(Misfit, Unknown):
                    found += rule(NodeView(step.outcome.operator, step.inputs))
            elif entry.index_slot:
                pending.append(node.input(0))
            elif entry.family == "elementwise" or entry.moved_slots:
                pending += map(node.scope.find, node.inputs)
        return tuple(filter(is_resized, found))

    def _walk_again(self) -> None:
        self.steps, self._open, self.obstacles, self._hiding = {}, {}, {}, set()
        self._begin()
        self._main = self._walk(Frame(self.model.main), ())

    def _note_followed(self) -> None:
        facts = {fact for frame in self._main.walk() for fact in frame.facts.values() if fact}
        dims = [dim for fact in facts for dim in fact.dims or () if is_resized(dim)]
        for dim in (dims := list(dict.fromkeys(dims))):
            parts = {*pieces_of(dim), *factors_of(dim)} - {dim}
            dims += filter(is_resized, parts)
        for dim in sorted(dims, key=lambda it: getattr(it, "parts", 0)):
            if isinstance(old := old_size(dim), int) and old > 1:
                self.equations.followed.setdefault(old, {})[dim] = None

    def _settle_the_rest(self) -> None:
        """Doubts come first, since other sizes may hang on them."""
        equations = self.equations
        doubts = [it for it in self._open if it.doubt and not open_sizes_in(it.doubt.subject)]
        for size in doubts:
            if size.atom not in equations.solved:
                self._settle_doubt(size)
        shown = {
            size
            for fact in self._main.results()
            for dim in fact.dims or ()
            for size in open_sizes_in(dim)
        }
        plain = [it for it in self._open if not it.doubt] or self._open
        for size in () if doubts else plain:
            value: Dim = size.old
            if size in shown and size.node:
                followed = self.only_axis_of(size.old)
                reason = f"it gives an output a size of {size.old}, as a changed axis had"
                value = self._answer(size.node, size.old, reason, followed)
            equations.settle(size, value)

    def _settle_doubt(self, size: OpenSize) -> None:
        assert size.node
        assert size.doubt
        parts = [it for dim in size.doubt.siblings if (it := as_open_size(dim)) and it.doubt]
        parts = [it for it in parts if it.atom not in self.equations.solved] or [size]
        # The size of a window shows in the constants that its contents meet.
        free = [part for part in parts if not part.meets_constant]
        is_kept = size.node in self.answers.keep
        chosen = (free or parts)[-1 if is_kept else 0]
        doubt = chosen.doubt
        assert doubt
        is_sure = is_kept or doubt.is_sure or (len(parts) > 1 and len(free) <= 1)
        value = doubt.followed
        if not has_changed(doubt.subject):
            value = chosen.old
        elif not is_sure:
            value = self._answer(size.node, chosen.old, doubt.reason, self._likely(chosen, doubt))
        for part in parts:
            self.equations.settle(part, value if part is chosen else part.old)

    def _likely(self, size: OpenSize, doubt: Doubt) -> Dim:
        """A size that was the input's own is more likely that than a multiple of its subject."""
        for dim in () if doubt.siblings else self.input_axes():
            if symbols_in(dim) == symbols_in(doubt.subject) and old_size(dim) == size.old:
                return dim
        return doubt.followed

    def _answer(self, node: Node, old: int, reason: str, followed: Dim) -> Dim:
        """Without an answer the size follows, to find the questions behind this one."""
        if followed is not None and new_size(followed) == old:
            return old
        if node not in self.answers.follow or followed is None:
            effect = "" if followed is None else f"{old} becomes {new_size(followed)}"
            self.asked.setdefault(node, {})[Question(reason, effect)] = None
        return old if followed is None else followed

    def _source(self, frame: Frame, name: str) -> Fact:
        fact = super()._source(frame, name)
        is_fed = frame.scope is self.model.main and name not in frame.scope.initializers
        if not is_fed or name not in self._made_for:
            return self._opened(fact, name, None) if is_fed else fact
        # The side of an image that stays is followed too, so that it is never taken for the other.
        dims = fact.dims or ()
        sides = (
            resized(dim, dim, axis)
            if axis and len(dims) > 3 and isinstance(dim, int) and dim > _MOST_COLOURS
            else dim
            for axis, dim in enumerate(dims)
        )
        return Fact(ValueType(fact.elem, tuple(sides)))

    def _opened(self, fact: Fact, key: Hashable, node: Node | None) -> Fact:
        """Each axis that is as long as a resized one was may have to change with it."""
        followed = self.equations.followed
        if not fact.dims or followed.keys().isdisjoint(fact.dims):
            return fact
        dims = tuple(
            self.open((key, axis), dim, node, None, is_constant=True)
            if isinstance(dim, int) and dim in followed
            else dim
            for axis, dim in enumerate(fact.dims)
        )
        return fact if dims == fact.dims else Fact(ValueType(fact.elem, dims))

    def _made_anew(self, fact: Fact) -> Fact:
        """A constant that the patch has set has the new sizes already."""
        known = {
            new_size(dim): dim
            for dims in self.equations.followed.values()
            for dim in dims
            if not open_sizes_in(dim) and new_size(dim) != 1
        }
        dims = fact.dims and tuple(known.get(dim, dim) for dim in fact.dims)
        return fact if dims == fact.dims else Fact(ValueType(fact.elem, dims))

    def _outcome(self, frame: Frame, node: Node, inputs: Inputs) -> Outcome:
        entry, slots = self.roles.of(node)
        if slots and self.equations.followed and node not in self.answers.keep:
            facts = list(inputs)
            for slot in slots:
                if fact := facts[slot]:
                    is_set = node.input(slot) in self.roles.set_by_patch
                    key = frame.calls, node, slot
                    facts[slot] = self._made_anew(fact) if is_set else self._opened(fact, key, node)
            inputs = tuple(facts)
        step = self._refitted(frame, node, inputs, entry) if entry.refit else None
        if node.subgraphs and node in self.answers.follow:
            step = self._counting(frame, node, inputs)
        step = step or Step(inputs, super()._outcome(frame, node, inputs))
        if frame.reach:
            self.steps[frame.calls, node] = step
        return step.outcome

    def _counting(self, frame: Frame, node: Node, inputs: Inputs) -> Step | None:
        """A Loop that is to run once for each position of an axis."""
        first = inputs[0] if inputs else None
        count = first.data[0] if first and first.data and first.elem == INT64 else None
        if not first or not isinstance(count, int) or not (dim := self.only_axis_of(count)):
            return None
        outcome = super()._outcome(frame, node, (Fact(first.type, (dim,)), *inputs[1:]))
        return Step(inputs, outcome, {0: (dim,)})

    def _refitted(
        self, frame: Frame, node: Node, inputs: Inputs, entry: OperatorEntry
    ) -> Step | None:
        operator = operator_of(node.form, node.scope.opset(node.form[1]))
        key = operator, inputs
        is_kept = node in self.answers.keep
        if self.roles.is_set(node):
            return self._excused(frame, node, inputs)
        if key in self._known_steps and not is_kept:
            return self._known_steps[key]
        is_reached = any(map(is_resized, (it for f in inputs if f for it in f.dims or ())))
        if operator.is_open or (self.roles.makes_sizes(node) and not is_reached):
            return None
        view = _Refit(operator, inputs, self, (frame.calls, node))
        assert entry.refit
        if entry.size_slots or entry.index_slot:
            view.doubt_ones()
        try:
            shapes = entry.refit(view) or (entry.shape(view) if entry.shape else None)
        except Misfit:
            return None
        except Unknown:
            shapes = None
        is_reached |= view.is_looked_up
        if not (is_reached or view.new_lists or view.new_attributes or view.questions):
            return None
        is_edited = view.new_lists or view.new_attributes
        if is_kept and (shapes is None or (is_edited and not view.has_parts)):
            return self._excused(frame, node, inputs)
        if shapes is None:
            step = Step(inputs, super()._outcome(frame, node, inputs))
            if any(has_changed(dim) for dim in view.fact().dims or ()):
                step.questions = [Question("the axis can't be followed through it")]
            return step
        kinds = tuple(it and Fact(it.type and without_shape(it.type)) for it in inputs)
        typed = super()._outcome(frame, node, kinds).outputs
        each = shapes if isinstance(shapes, list) else [shapes] * len(typed)
        outputs = [
            Fact(ValueType(fact.elem, dims and tuple(map(as_size, dims))))
            for fact, dims in zip(typed, each, strict=False)
        ]
        outcome = Outcome(operator, view.facts, outputs, None, view.demands)
        for slot, dims in view.new_shapes.items():
            remade = Fact(ValueType(view.fact(slot).elem, dims))
            inputs = (*inputs[:slot], remade, *inputs[slot + 1 :])
        step = Step(
            inputs, outcome, view.new_lists, view.new_attributes, view.new_op_type, view.questions
        )
        if "walk" not in vars(view):
            self._known_steps[key] = step
        return step

    def _excused(self, frame: Frame, node: Node, inputs: Inputs) -> Step:
        """A node that stays as it is. Its readers were made for what it gave before."""
        now = super()._outcome(frame, node, tuple(it and at_new_size(it) for it in inputs))
        outputs = []
        for name, fact in zip(node.outputs, now.outputs, strict=False):
            olds = self.roles.former_dims(node.scope.find(name))
            if fact.dims and olds and len(olds) == len(fact.dims):
                sources = [dim for it in inputs if it for dim in it.dims or ()]
                pairs = enumerate(zip(olds, fact.dims, strict=True))
                dims = tuple(self._axis(*pair, sources, (node, axis)) for axis, pair in pairs)
                fact = fact if dims == fact.dims else Fact(ValueType(fact.elem, dims))
            outputs.append(fact)
        return Step(inputs, Outcome(now.operator, inputs, outputs, now.failure))

    def _axis(self, old: Dim, new: Dim, sources: list[Dim], key: Hashable) -> Dim:
        """The axis that went from one size to another: one of the node's inputs', if one did."""
        merged = (flattened(sources[at : at + 2]) for at in range(len(sources)))
        for dim in filter(is_resized, (*sources, *merged)):
            if old_size(dim) == old and same(new_size(dim), new) and not open_sizes_in(dim):
                return dim
        return resized(old, new, key) if isinstance(old, int) and new not in (old, None) else new

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        facts = outcome.outputs
        if not outcome.is_whole:
            facts = tuple(Analysis._outputs(self, frame, node, outcome))
        if frame.reach and (self._hiding or not outcome.is_whole):
            self._note_hiding(frame, node, outcome, facts)
        source = outcome.inputs[0] if outcome.inputs else None
        return [_with_parts(it, source.dims) for it in facts] if source and source.dims else facts


def _with_parts(fact: Fact, source: Dims) -> Fact:
    """Arithmetic forgets what an axis is made of, even where it gives the same size again."""
    if fact.dims is None or fact.dims == source or len(fact.dims) != len(source):
        return fact
    dims = tuple(
        old if len(parts_of(old)) > 1 == len(parts_of(new)) and same(old, new) else new
        for old, new in zip(source, fact.dims, strict=True)
    )
    return fact._replace(type=ValueType(fact.elem, dims))


class _Refit(Refit):
    def __init__(
        self, operator: Operator, facts: Inputs, walk: RefittingWalk, place: Place
    ) -> None:
        super().__init__(operator, facts)
        self._walk, self._place, self._node = walk, place, place[1]
        self.questions: list[Question] = []
        self.has_parts = False
        """Whether it cuts an axis. One of the parts must change even if the node is kept."""

    @cached_property
    def walk(self) -> RefittingWalk:
        """A rule that never asks for this gives the same result for all equal nodes."""
        return self._walk

    def is_data(self, slot: int) -> bool:
        return self._node.input(slot) in self.walk.roles.data

    def is_stored(self, slot: int) -> bool:
        return self.walk.roles.is_stored(self._node.input(slot))

    def stored_numbers(self, slot: int) -> list[Any]:
        return numbers_of(self._node.input(slot), or_default=True) or []

    def searched_axes(self, slot: int) -> Dims:
        return self.walk.searched_axes(self._place[0], self._node.input(slot))

    def is_table(self, axis: int) -> bool:
        dim = self.dims()[axis]
        size = as_open_size(dim)
        return not self.is_data(0) and (not is_resized(dim) or bool(size and not size.doubt))

    def start_of_count(self, slot: int) -> Dim:
        return self.walk.roles.start_of_count(self._node.input(slot))

    def is_followed(self, size: Dim) -> bool:
        return size in self.walk.equations.followed

    def input_axes(self, size: Dim) -> Dims:
        axes = self.walk.input_axes() if self.is_followed(size) else []
        return tuple(dim for dim in axes if old_size(dim) == size)

    def stride_behind(self, axis: int) -> int:
        return self.walk.roles.stride_behind(self._node, axis - self.rank())

    def is_from_tensorflow(self) -> bool:
        return self.walk.roles.is_from_tensorflow

    def recall(self, habit: Hashable, *, is_shown: bool = False) -> bool:
        if is_shown:
            self.walk.habits.add(habit)
        return habit in self.walk.habits

    def open(self, key: Hashable, size: Dim, doubt: Doubt | None = None) -> Dim:
        self.has_parts |= bool(doubt and doubt.siblings)
        is_kept = self._node in self.walk.answers.keep and not self.has_parts
        if is_kept or not isinstance(size, int) or not (doubt or self.is_followed(size)):
            return size
        return self.walk.open((self._place, key), size, self._node, doubt, is_constant=False)

    def ask(self, reason: str, *subjects: Dim, follow: str = "") -> bool:
        answers = self.walk.answers
        is_kept = self._node in answers.keep
        if is_kept or not any(has_changed(dim) or open_sizes_in(dim) for dim in subjects):
            return False
        if not follow or self._node not in answers.follow:
            self.questions.append(Question(reason, follow))
        return bool(follow)
