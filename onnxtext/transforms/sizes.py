"""Refusing to change an input's size where constants depend on the old one.

This is judged when the patch ends, and what any of its steps has set counts as made for the new
size.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from onnxtext.analysis.frames import Frame, Reach
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.diagnostics import Error, Related, Span, abridged, counted, quoted
from onnxtext.graph.constants import fed_inputs, has_default
from onnxtext.graph.hints import selector_of
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.dims import (
    is_known,
    new_size,
    old_size,
    same,
)
from onnxtext.ops.entries import as_dim
from onnxtext.ops.inference import Outcome
from onnxtext.ops.table import entry_of
from onnxtext.ops.types import UNKNOWN, Fact, ValueType, spell_dims
from onnxtext.ops.view import Misfit, NodeView
from onnxtext.transforms.liveness import downstream, outputs_of
from onnxtext.transforms.noted_values import NotedValues
from onnxtext.transforms.refusals import REFUSED
from onnxtext.transforms.resized_walk import InTheWay, ResizedWalk

_MOST_KEEPS_OFFERED = 12


class SizeChanges:
    """What a patch has done so far that bears on sizes. Bare names are the main graph's."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.made_for: dict[str, Fact | None] = {}
        """What each value of the main graph was when its readers were made."""
        self._failing = NotedValues()
        self._resized: dict[str, Span] = {}
        """The inputs, each with the step that last changed it."""
        self.set_by_patch = NotedValues()
        self.set_later: set[str] = set()
        """The constants of the main graph that the steps after the running one will set."""
        self.awaited: dict[str, set[Node]] = {}
        """Those of them that don't suit the new sizes until then, each with its readers."""
        self._kept = NotedValues()

    def begin(self) -> None:
        """Before the first step of a patch that may change sizes."""
        frame = with_defaults(self._model).main
        self.made_for = dict(frame.facts)
        self._failing = NotedValues(it for node, _ in misfits_in(frame) for it in outputs_of(node))

    @contextmanager
    def adapting(self) -> Iterator[None]:
        """Around a transform that itself makes the model fit whatever it changes or adds."""
        earlier = dict(with_defaults(self._model).main.facts) if self.made_for else {}
        yield
        for name, fact in with_defaults(self._model).main.facts.items() if earlier else ():
            shapes = [
                (it or UNKNOWN).dims for it in (self.made_for.get(name), earlier.get(name), fact)
            ]
            if fact and all(shapes) and len({len(dims or ()) for dims in shapes}) == 1:
                axes = zip(*(dims or () for dims in shapes), strict=True)
                dims = tuple(
                    made if same(old, new) or not is_known(new) else new for made, old, new in axes
                )
                fact = Fact(ValueType(fact.elem, dims))
            self.made_for[name] = fact

    def resize(self, names: Iterable[str], step: Span, kept: Iterable[Node]) -> None:
        self._resized |= dict.fromkeys(names, step)
        self._kept.update(value for node in kept for value in outputs_of(node))

    def note_set(self, values: Collection[Value]) -> None:
        """The user has set these constants, or the nodes that write these values."""
        self.set_by_patch.update(values)
        for value in values:
            self.awaited.pop(value.name, None)

    def uses_of(self, name: str) -> set[Node]:
        value = self._model.main.find(name)
        return set(value.readers if value else ())

    def used_too_early(self) -> list[str]:
        """The awaited constants whose readers have changed, as folding or merging does it."""
        return sorted(name for name, it in self.awaited.items() if it != self.uses_of(name))

    def note_stand_in(self, name: str, original: str) -> None:
        """The readers of one value now read another."""
        if original in self.made_for:
            self.made_for[name] = self.made_for[original]

    def rename(self, moves: Mapping[Value, str]) -> None:
        names = {it.name: name for it, name in moves.items() if it.scope is self._model.main}
        tables: list[dict[str, Any]] = [self.made_for, self._resized]
        for table in tables:
            table.update({new: table.pop(old) for old, new in names.items() if old in table})
        for group in (self._failing, self.set_by_patch, self._kept):
            group.rename(moves)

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
                self.set_by_patch = NotedValues()
                self.begin()

    def judge(self) -> None:
        """Raises an Error that lists all that is in the way."""
        main = self._model.main
        sources = [Value(main, name) for name in self._resized if main.defines(name)]
        if not sources:
            return
        data = data_from(main, fed_inputs(main))
        named = (Value(s, n) for s in self._model.scopes() for n in self.set_by_patch.names)
        parameters = [it for it in named if it.scope.defines(it.name) and it in self.set_by_patch]
        made_anew = downstream(main, [value for value in parameters if value not in data], data)
        other_data = data_from(main, self._partners(sources))

        def is_excused(node: Node) -> bool:
            values = [node.scope.find(name) for name in node.inputs]
            is_set = self.set_by_patch.has_output_of(node) or not made_anew.isdisjoint(values)
            return is_set or self._kept.has_output_of(node)

        def joins_inputs(node: Node, slots: Iterable[int]) -> bool:
            """Where two inputs meet, the caller or a later patch may see to the other."""
            values = [node.input(slot) for slot in slots]
            return len(values) > 1 and data.issuperset(values) and not other_data.isdisjoint(values)

        reached = downstream(main, sources)
        # What reads an excused node was made for that node's old shape.
        excused = (name for node in main.nodes if is_excused(node) for name in node.outputs)
        names = {*self._resized, *(it.name for it in parameters if it.scope is main), *excused}
        seeds = (name for name in names if Value(main, name) in reached)
        made_for = {
            name: fact.dims for name in seeds if (fact := self.made_for.get(name)) and fact.dims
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
            is_new = is_reached and not self._failing.has_output_of(node)
            if is_new and not is_excused(node) and not joins_inputs(node, slots):
                found[node] = found.get(node, InTheWay(outcome, slots))._replace(
                    failure=str(outcome.failure)
                )
        if found:
            self._refuse(sources, found, data)

    def _partners(self, sources: list[Value]) -> list[Value]:
        """The other inputs that may have an axis which must change with those of `sources`."""
        main = with_defaults(self._model).main
        changed = set()
        for _, name in sources:
            old, new = ((it.get(name) or UNKNOWN).dims for it in (self.made_for, main.facts))
            changed |= {a for a, b in zip(old or (), new or (), strict=False) if not same(a, b)}
        partners = []
        for value in fed_inputs(main.scope):
            dims = (main.facts[value.name] or UNKNOWN).dims
            may_share = dims is None or any(it in changed or not isinstance(it, int) for it in dims)
            if may_share and value not in sources:
                partners.append(value)
        return partners

    def _refuse(
        self, sources: list[Value], found: dict[Node, InTheWay], data: set[Value]
    ) -> NoReturn:
        facts = with_defaults(self._model).main.facts
        shapes = {
            name: [(it or UNKNOWN).dims or () for it in (self.made_for.get(name), facts[name])]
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
        if obstacle.is_unseen:
            parts.append(f"the changed axes can't be followed as far as {quoted(node.inputs[0])}")
        for slot in dict.fromkeys((*obstacle.slots, 0)):
            value, fact = (
                node.input(slot),
                NodeView(obstacle.outcome.operator, obstacle.outcome.inputs).fact(slot),
            )
            if value is None or fact.dims is None:
                continue
            new = spell_dims(map(new_size, fact.dims))
            earlier = (
                (self.made_for.get(value.name) or UNKNOWN).dims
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
