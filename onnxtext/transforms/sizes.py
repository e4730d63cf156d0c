"""Refusing to change an input's size where constants depend on the old one.

The model is walked with a symbol on each changed axis that knows both its sizes. Each node then
says what it demands of that symbol. One whose demand held before and no longer does is in the way,
whether it would fail or silently do something else. This is judged when the patch ends, and what
any of its steps has set counts as made for the new size.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

from onnxtext.analysis.frames import Frame, Reach
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.diagnostics import Error, Related, Span, abridged, counted, quoted
from onnxtext.graph.constants import has_default
from onnxtext.graph.hints import selector_of
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.dims import (
    Dims,
    is_known,
    is_resized,
    new_size,
    old_size,
    resized,
    resized_in,
    same,
    substitute,
)
from onnxtext.ops.entries import as_dim, is_number
from onnxtext.ops.inference import Outcome, infer
from onnxtext.ops.table import entry_of
from onnxtext.ops.types import UNKNOWN, Fact, ValueType, map_dims, spell_dims
from onnxtext.ops.view import Demand, Misfit, NodeView, Strictness
from onnxtext.transforms.liveness import downstream
from onnxtext.transforms.refusals import REFUSED

_MOST_KEEPS_OFFERED = 12


class SizeChanges:
    """What a patch has done so far that bears on sizes. Values are known by their names."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._made_for: dict[str, Fact | None] = {}
        """What each value of the main graph was when its readers were made."""
        self._failing: set[str] = set()
        self._resized: dict[str, Span] = {}
        """The inputs, each with the step that last changed it."""
        self.set_by_patch: set[str] = set()
        self._kept: set[str] = set()

    def begin(self) -> None:
        """Before the first step of a patch that may change sizes."""
        frame = with_defaults(self._model).main
        self._made_for = dict(frame.facts)
        self._failing = {name for node, _ in misfits_in(frame) for name in node.outputs}

    @contextmanager
    def adapting(self) -> Iterator[None]:
        """Around a transform that itself makes the model fit whatever it changes or adds."""
        earlier = dict(with_defaults(self._model).main.facts) if self._made_for else {}
        yield
        for name, fact in with_defaults(self._model).main.facts.items() if earlier else ():
            shapes = [
                (it or UNKNOWN).dims for it in (self._made_for.get(name), earlier.get(name), fact)
            ]
            if fact and all(shapes) and len({len(dims or ()) for dims in shapes}) == 1:
                axes = zip(*(dims or () for dims in shapes), strict=True)
                dims = tuple(
                    made if same(old, new) or not is_known(new) else new for made, old, new in axes
                )
                fact = Fact(ValueType(fact.elem, dims))
            self._made_for[name] = fact

    def resize(self, names: Iterable[str], step: Span, kept: Iterable[Node]) -> None:
        self._resized |= dict.fromkeys(names, step)
        self._kept.update(name for node in kept for name in node.outputs if name)

    def note_set(self, names: Iterable[str]) -> None:
        """The user has set these constants, or the nodes that write these values."""
        self.set_by_patch.update(filter(None, names))

    def note_stand_in(self, name: str, original: str) -> None:
        """The readers of one value now read another."""
        if original in self._made_for:
            self._made_for[name] = self._made_for[original]

    def rename(self, names: Mapping[str, str]) -> None:
        tables: list[dict[str, Any]] = [self._made_for, self._resized]
        for table in tables:
            table.update({new: table.pop(old) for old, new in names.items() if old in table})
        for group in (self._failing, self.set_by_patch, self._kept):
            moving = group & names.keys()
            group -= moving
            group.update(map(names.__getitem__, moving))

    def close_if_fitting(self) -> None:
        """Before an exact change: what that breaks is not the fault of earlier steps' sizes."""
        with suppress(Error):
            self.judge()
            self._resized.clear()

    def restart_if_fitting(self) -> None:
        """Before a step that bakes the present sizes in: later changes start from those."""
        if self._resized:
            self.close_if_fitting()
            if not self._resized:
                self.set_by_patch.clear()
                self.begin()

    def judge(self) -> None:
        """Raises an Error that lists all that is in the way."""
        main = self._model.main
        sources = [Value(main, name) for name in self._resized if main.defines(name)]
        if not sources:
            return
        data = data_from(main, fed_inputs(main))
        parameters = (
            Value(s, n) for s in self._model.scopes() for n in self.set_by_patch if s.defines(n)
        )
        made_anew = downstream(main, [value for value in parameters if value not in data], data)
        other_data = data_from(main, [value for value in fed_inputs(main) if value not in sources])

        def is_excused(node: Node) -> bool:
            values = [node.scope.find(name) for name in node.inputs]
            is_set = not self.set_by_patch.isdisjoint(node.outputs) or not made_anew.isdisjoint(
                values
            )
            return is_set or not self._kept.isdisjoint(node.outputs)

        def joins_inputs(node: Node, slots: Iterable[int]) -> bool:
            """Where two inputs meet, the caller or a later patch may see to the other."""
            values = [node.input(slot) for slot in slots]
            return len(values) > 1 and data.issuperset(values) and not other_data.isdisjoint(values)

        reached = downstream(main, sources)
        seeds = (
            name for name in {*self._resized, *self.set_by_patch} if Value(main, name) in reached
        )
        made_for = {
            name: fact.dims for name in seeds if (fact := self._made_for.get(name)) and fact.dims
        }
        walk = ResizedWalk(self._model, {}, made_for, is_excused, data)
        found = {
            node: it for node, it in walk.obstacles.items() if not joins_inputs(node, it.slots)
        }
        for node, outcome in misfits_in(with_defaults(self._model).main):
            slots = outcome.failure.slots if isinstance(outcome.failure, Misfit) else ()
            is_reached = node.scope.root.is_function or not reached.isdisjoint(
                map(node.scope.find, node.outputs)
            )
            is_new = is_reached and self._failing.isdisjoint(node.outputs)
            if is_new and not is_excused(node) and not joins_inputs(node, slots):
                found[node] = found.get(node, InTheWay(outcome, slots))._replace(
                    failure=str(outcome.failure)
                )
        if found:
            self._refuse(sources, found, data)

    def _refuse(
        self, sources: list[Value], found: dict[Node, InTheWay], data: set[Value]
    ) -> NoReturn:
        facts = with_defaults(self._model).main.facts
        shapes = {
            name: [(it or UNKNOWN).dims or () for it in (self._made_for.get(name), facts[name])]
            for _, name in sources
        }
        changed = [
            name for name, (old, new) in shapes.items() if spell_dims(old) != spell_dims(new)
        ]
        name, *others = changed or shapes
        old, new = shapes[name]
        message = (
            f"{quoted(name)} can't become {spell_dims(new)}"
            + (f", with {abridged([*map(quoted, others)])}" if others else "")
            + f": {counted(len(found), 'node')} would still expect {spell_dims(old)}"
        )
        hint = "set_size changes their constants too; or set them in this patch"
        if len(old) == len(new) and spell_dims(old[1:]) == spell_dims(new[1:]):
            hint = "for a batch size, set_batch changes their constants too"
        if len(found) <= _MOST_KEEPS_OFFERED and not any(it.failure for it in found.values()):
            hint += "; if they are meant as they are, add" + "".join(
                f" keep {selector_of(node)}" for node in found
            )
        notes = [
            Related(self._explain(node, it, data), self._model.span(node.proto))
            for node, it in found.items()
        ]
        raise Error(REFUSED(message, self._resized[name], related=notes, hint=hint))

    def _explain(self, node: Node, obstacle: InTheWay, data: set[Value]) -> str:
        parts = []
        for slot in dict.fromkeys((*obstacle.slots, 0)):
            value, fact = (
                node.input(slot),
                NodeView(obstacle.outcome.operator, obstacle.outcome.inputs).fact(slot),
            )
            if value is None or fact.dims is None:
                continue
            new = spell_dims(map(new_size, fact.dims))
            earlier = (
                (self._made_for.get(value.name) or UNKNOWN).dims
                if value.scope is self._model.main
                else None
            )
            old = spell_dims(earlier or map(old_size, fact.dims))
            if old != new:
                parts.append(f"{quoted(value.name)} goes from {old} to {new}")
            elif (
                value not in data
                and fact.data
                and len(fact.dims) <= 1
                and fact.elem in (INT32, INT64)
            ):
                held = spell_dims(new_size(as_dim(entry)) for entry in fact.data)
                parts.append(f"{quoted(value.name)} holds {held}")
            else:
                parts.append(f"{quoted(value.name)} stays {new}")
        return (
            f"{node.path}: "
            + ", ".join(parts)
            + (f"; {obstacle.failure}" if obstacle.failure else "")
        )


class InTheWay(NamedTuple):
    outcome: Outcome
    slots: tuple[int, ...]
    failure: str = ""
    """Why the node would fail. Without one it would silently do something else."""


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
        super().__init__(model, shapes, takes_defaults=True)

    def _source(self, frame: Frame, name: str) -> Fact:
        return self._seeded(frame, name, super()._source(frame, name))

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        broken = [demand for demand in outcome.demands if is_broken(demand)]
        if broken and self._is_excused(node) and not node.subgraphs:
            outcome = infer(
                outcome.operator, tuple(fact and _after(fact) for fact in outcome.inputs)
            )
        elif frame.reach:
            broken = [
                it
                for it in broken
                if it.strictness is not Strictness.RESAMPLED or not self._is_raw(node)
            ]
            if broken and not self._is_excused(node):
                self.obstacles[node] = InTheWay(outcome, broken[0].slots)
        facts = super()._outputs(frame, node, outcome)
        return [self._seeded(frame, *pair) for pair in zip(node.outputs, facts, strict=False)]

    def _seeded(self, frame: Frame, name: str, fact: Fact) -> Fact:
        old = self._made_for.get(name) if frame.scope is self.model.main else None
        if old is None or fact.dims is None:
            return fact
        if len(old) != len(fact.dims):
            return _after(fact)
        dims = list(fact.dims)
        for axis, (size, dim) in enumerate(zip(old, dims, strict=True)):
            if not same(old_size(dim), size):
                is_changed = isinstance(size, int) and new_size(dim) != size
                dims[axis] = (
                    resized(size, new_size(dim), axis)
                    if is_changed and isinstance(size, int)
                    else new_size(dim)
                )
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


def _after(fact: Fact) -> Fact:
    data = fact.data and tuple(it if is_number(it) else new_size(as_dim(it)) for it in fact.data)
    return Fact(fact.type and map_dims(fact.type, new_size), data, fact.stored)


def with_defaults(model: Model) -> Analysis:
    main = model.main
    has_any = any(has_default(Value(main, name)) for name in main.input_names)
    return Analysis(model, takes_defaults=True) if has_any else Analysis.of(model)


def misfits_in(main: Frame) -> list[tuple[Node, Outcome]]:
    return [
        (node, outcome)
        for frame in main.walk()
        for node, outcome in (frame.outcomes.items() if frame.reach is Reach.ALWAYS else ())
        if outcome.failure and node.is_attached
    ]


def fed_inputs(main: Scope) -> list[Value]:
    return [Value(main, name) for name in main.input_names if name not in main.initializers]


def data_from(main: Scope, inputs: list[Value]) -> set[Value]:
    """The values that depend on the numbers in some inputs, and not only on their shapes."""
    nodes = (node for scope in main.walk() for node in scope.nodes)
    shapes = {
        Value(n.scope, name) for n in nodes if entry_of(n).family == "measure" for name in n.outputs
    }
    formals = [
        Value(scope, name) for scope in main.walk() if scope.owner for name in scope.input_names
    ]
    return downstream(main, [*inputs, *formals] if inputs else [], shapes)
