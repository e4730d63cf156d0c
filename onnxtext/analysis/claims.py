"""What is proven, completed by the declared types that still hold after the model's edits.

This is for declarations and for display. Nothing that decides numbers may rest on it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from onnxtext.analysis.frames import Frame
from onnxtext.analysis.origins import Origins
from onnxtext.analysis.walk import Analysis, in_all, rename_keys, with_unknowns
from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.graph.model import Model, Node, Pinned, Scope, Value
from onnxtext.ops.dims import is_known, same, symbols_in
from onnxtext.ops.entries import is_number
from onnxtext.ops.inference import Outcome
from onnxtext.ops.table import entry_for, is_opaque, is_unknown, ruling_schema
from onnxtext.ops.types import (
    Entry,
    Fact,
    ValueType,
    contradicts,
    innermost,
    map_dims,
    merge,
    without_shape,
)


class Loss(IntEnum):
    """How much of a declaration an edit has made void, where inference cannot confirm it."""

    NONE = 0
    SIZES = 1
    RANK = 2


class Renewal(NamedTuple):
    old: ValueType | None
    new: ValueType
    lost_sizes: bool
    """Whether a declared size is now unknown."""
    opaque: Node | None = None
    """The node of an unknown operator whose changed input puts the declaration in doubt."""


class _Doubt(NamedTuple):
    """An input of a node has changed, and nothing is known of what that does to its outputs."""

    node: Node
    symbols: frozenset[object]
    """Those that the input had, and no longer has in the same place."""
    is_unranked: bool
    has_lost: bool
    """Whether more has changed than that a symbol got a size."""


class Claims(Analysis):
    """It must be made before an edit, to tell afterwards which declarations are out of date."""

    def __init__(self, model: Model) -> None:
        self.renewals: dict[Value, Renewal] = {}
        """The declarations that are out of date. Whoever writes them takes them out."""
        self._assumed: dict[Value, ValueType] = {}
        self._pinned: dict[Value, None] = {}
        """Declared on purpose, and not yet found to agree with inference."""
        self._held: dict[Node, Outcome] = {}
        """The last sound outcome of each node that an edit has broken."""
        self._former: dict[Scope, list[Frame]] | None = None
        self._doubted: set[Value] = set()
        """Values whose unknown sizes may have changed."""
        self._behind_opaque: dict[Value, _Doubt] = {}
        self._round: dict[Value, Renewal | None] = {}
        self._origins = Origins()
        self._follows_origins = self.reviews_all = not model.replays_old_recording and any(
            node.proto.domain and is_opaque(ruling_schema(node)) for node in model.nodes()
        )
        super().__init__(model)
        self._origins.settle()

    def fact_of(self, value: Value) -> Fact:
        fact = super().fact_of(value)
        return fact._replace(type=self._with_claim(value, fact.type))

    def types_in_calls(self, value: Value) -> list[ValueType | None]:
        return [self._with_claim(value, found) for found in super().types_in_calls(value)]

    def _with_claim(self, value: Value, found: ValueType | None) -> ValueType | None:
        """The walk leaves out the declarations in a function, which may be of another call."""
        declared = self._claimed(value) if value.scope.root.is_function else None
        return found if contradicts(found, declared) else merge(found, declared)

    def assume(self, value: Value, like: Value) -> None:
        """Let a value have the type that another has now, as if that were declared for it."""
        if found := self.type_of(like):
            self._assumed[value] = found
            if value.scope is self.model.main:
                self._main.facts[value.name] = self.fact_of(like)

    def assume_unchanged(self, node: Node) -> None:
        """If nothing is known of an edited node's operator, let its outputs keep their types."""
        if is_unknown(node, ruling_schema(node)):
            for frame in self._indexed().get(node.scope, ())[:1]:
                for name in node.outputs:
                    if (fact := frame.facts.get(name)) and fact.type:
                        self._assumed[Value(node.scope, name)] = fact.type

    def _claimed(self, value: Value) -> ValueType | None:
        if value in self.renewals:
            return self.renewals[value].new
        return self._declared(value.declarations) or self._assumed.get(value)

    def _note(self, change: Value | Pinned) -> None:
        if isinstance(change, Pinned):
            self._pinned[change.value] = None
            self.renewals.pop(change.value, None)

    def _rename(self, moves: Mapping[Value, str], pending: dict[Value, None]) -> None:
        super()._rename(moves, pending)
        self._origins.rename(moves)
        for table in (self.renewals, self._assumed, self._pinned):
            rename_keys(table, moves)

    def _revisit(self, nodes: dict[Node, None], values: dict[Value, None]) -> None:
        former = self._former = self._indexed()
        self.reviews_all = True
        super()._revisit(nodes, values)
        self.reviews_all, self._former = False, None
        for scope, frames in former.items():
            for name in scope.declared if scope.root.is_function and scope.is_attached else ():
                value = Value(scope, name)
                old = in_all(frames, name).type
                new = super().fact_of(value)
                if old != new.type and scope.defines(name):
                    is_unranked = old and old.dims is not None and new.dims is None
                    self._renewed(
                        value, old, new, Loss.RANK if is_unranked else _loss_of_shape(old, new.type)
                    )
        for value, renewal in self._round.items():
            if renewal is None:
                self._pinned.pop(value, None)
            elif value.declarations:
                self.renewals[value] = renewal._replace(old=self.renewals.get(value, renewal).old)
            else:
                self._assumed[value] = renewal.new
        self._round.clear()
        self._doubted.clear()
        self._behind_opaque.clear()
        self._origins.settle()

    def _is_doubted(self, value: Value) -> bool:
        return any(
            value in it for it in (self._doubted, self._behind_opaque, self._origins.changed)
        )

    def _former_frame(self, frame: Frame) -> Frame | None:
        frames = None if self._former is None or frame.calls else self._former.get(frame.scope)
        return frames[0] if frames else None

    def _source(self, frame: Frame, name: str) -> Fact:
        fact, value = super()._source(frame, name), Value(frame.scope, name)
        former = self._former_frame(frame)
        old = former and former.facts.get(name)
        if old and fact.type and old.type != fact.type and len(value.declarations) > value.is_input:
            self._round[value] = Renewal(old.type, fact.type, False)
        return fact

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        if self._follows_origins and not frame.calls:
            operator = outcome.operator
            self._origins.note(node, operator, is_unknown=is_unknown(node, operator.schema))
        if self._former is None or frame.calls:
            return super()._outputs(frame, node, outcome)
        former = self._former_frame(frame)
        last = self._held.pop(node, None) or (former.outcomes.get(node) if former else None)
        olds = [former.facts.get(name) if former else None for name in node.outputs]
        inner = (each for body in frame.bodies.get(node, ()) if body.calls for each in body.walk())
        has_failed = outcome.failure or any(
            it.failure for each in inner for it in each.outcomes.values()
        )
        if (has_failed and not (last and last.failure)) or not all(
            map(node.scope.find, filter(None, node.inputs))
        ):
            # A later step may repair the node, and what was dropped meanwhile would stay lost.
            if last:
                self._held[node] = last
            present = super()._outputs(frame, node, outcome)
            return [old or fact for old, fact in zip(olds, present, strict=False)]
        loss = _loss_of_inputs(last, outcome) if last else Loss.NONE
        for slot in self._origins.changed_slots(node):
            if last and (was := last.inputs[slot]) and _hides_sizes(was):
                loss = Loss.RANK
        if self._doubted and not loss:
            values = [*map(node.scope.find, node.inputs)]
            values += [body.find(name) for body in node.subgraphs for name in body.output_names]
            loss = Loss(not self._doubted.isdisjoint(values))
        is_doubted = loss is not Loss.NONE
        doubt = self._doubt_at(node, last, outcome, loss)
        if not is_opaque(outcome.operator.schema):
            if last is None or last.operator.op_type != node.op_type:
                loss = Loss.RANK
            elif last.operator.form[3:] != outcome.operator.form[3:]:
                loss = max(loss, Loss.SIZES)
        facts = []
        for name, old, fact in zip(node.outputs, olds, outcome.outputs, strict=False):
            value, is_hidden = Value(frame.scope, name), _hides_sizes(fact)
            if doubt and is_hidden:
                self._behind_opaque[value] = doubt
            facts.append(self._renewed(value, old.type if old else None, fact, loss))
            if is_doubted and is_hidden:
                self._doubted.add(value)
        return facts

    def _doubt_at(
        self, node: Node, last: Outcome | None, outcome: Outcome, loss: Loss
    ) -> _Doubt | None:
        inputs = map(node.scope.find, node.inputs if self._behind_opaque else ())
        doubts = [self._behind_opaque[it] for it in inputs if it and it in self._behind_opaque]
        if last and is_unknown(node, outcome.operator.schema):
            pairs = zip(last.inputs, outcome.inputs, strict=False)
            types = [(old.type, new.type) for old, new in pairs if old and old.type and new]
            moved = frozenset(it for pair in types for it in _moved_symbols(*pair))
            has_lost = bool(loss) or any(new and old.elem != new.elem for old, new in types)
            if moved or has_lost:
                doubts.append(_Doubt(node, moved, loss is Loss.RANK, has_lost))
        if not doubts:
            return None
        nodes, symbols, unranked, lost = zip(*doubts, strict=True)
        return _Doubt(nodes[0], frozenset().union(*symbols), any(unranked), any(lost))

    def _completed(self, frame: Frame, name: str, fact: Fact) -> Fact:
        value, former = Value(frame.scope, name), self._former_frame(frame)
        if (
            former
            and (old := former.facts.get(name))
            and value.is_input
            and (owner := frame.scope.owner)
        ):
            outer = self._former[owner.scope][0]  # type: ignore[index]
            was = (outer.outcomes[owner].inputs if owner in outer.outcomes else ())[
                : len(owner.inputs)
            ]
            slot = list(frame.scope.input_names).index(name)
            now = (
                frame.facts.outer[owner.inputs[slot]]
                if slot < len(was) and frame.facts.outer
                else None
            )
            fed = was[slot] if slot < len(was) else None
            return self._renewed(
                value, old.type, fact, _loss_of_shape(fed and fed.type, now and now.type)
            )
        claimed = None if frame.calls else self._claimed(value)
        if contradicts(fact.type, claimed):
            claimed = None
        return fact._replace(type=with_unknowns(self._merged(value, fact.type, claimed)))

    def _merged(
        self, value: Value, found: ValueType | None, claimed: ValueType | None
    ) -> ValueType | None:
        """A declared number may fill a gap, but not stand for a size that comes from upstream."""
        is_meant = value in self._pinned or value in self.model.stated or value.is_output
        if found and claimed and not is_meant and len(found.dims or ()) == len(claimed.dims or ()):
            pairs = zip(found.dims or (), claimed.dims or (), strict=True)
            dims = tuple(None if dim and isinstance(claim, int) else claim for dim, claim in pairs)
            claimed = claimed._replace(dims=dims or claimed.dims)
        return merge(found, claimed)

    def _renewed(self, value: Value, old: ValueType | None, fact: Fact, loss: Loss) -> Fact:
        """A value's fact after an edit. Notes what its declarations must become."""
        claimed = kept = self._claimed(value)
        self._round.pop(value, None)
        is_pinned = value in self._pinned
        if claimed and old and not is_pinned:
            is_public = value.scope is self.model.main and value.is_output
            kept = _loosened(claimed, min(loss, Loss.SIZES) if is_public else loss)
        doubt = self._behind_opaque.get(value) if old and not is_pinned else None
        if doubt and kept and old:
            kept = _without_doubted(kept, old, doubt)
        clashes = contradicts(fact.type, kept)
        is_ignored = clashes and (is_pinned or old == fact.type)
        new = self._merged(value, fact.type, None if is_ignored else kept)
        if is_pinned and not clashes:
            self._round[value] = None
        elif new and claimed and not is_pinned and (old != new if old else clashes):
            pairs = zip(claimed.dims or (), new.dims or (), strict=False)
            lost_sizes = any(isinstance(size, int) and not is_known(dim) for size, dim in pairs)
            self._round[value] = Renewal(old, new, lost_sizes)
        if doubt and new and claimed and (doubt.has_lost or kept != claimed):
            renewal = self._round.get(value) or Renewal(old, new, False)
            self._round[value] = renewal._replace(opaque=doubt.node)
        return fact._replace(type=with_unknowns(new))


def _loss_of_inputs(last: Outcome, outcome: Outcome) -> Loss:
    """What a node's inputs have lost. Becoming more specific is no loss."""
    if len(last.inputs) != len(outcome.inputs):
        return Loss.RANK
    worst, size_slots = Loss.NONE, entry_for(outcome.operator.schema).size_slots
    gives_integers = any(fact.elem in (INT32, INT64) for fact in outcome.outputs)
    for slot, (old, new) in enumerate(zip(last.inputs, outcome.inputs, strict=True)):
        if old == new:
            continue
        if old is None or new is None:
            return Loss.RANK
        worst = max(worst, _loss_of_shape(old.type, new.type))
        if old.data is not None and (slot in size_slots or gives_integers):
            worst = max(worst, _loss_of_entries(old.data, new.data))
    return worst


def _loss_of_shape(old: ValueType | None, new: ValueType | None) -> Loss:
    dims = old and innermost(old).dims
    return Loss.NONE if dims is None else _loss_of_entries(dims, new and innermost(new).dims)


def _loss_of_entries(old: Sequence[Entry], new: Sequence[Entry] | None) -> Loss:
    if new is None:
        return Loss.SIZES
    if len(old) != len(new):
        return Loss.RANK
    return Loss(any(is_number(a) and a != b for a, b in zip(old, new, strict=True)))


def _moved_symbols(old: ValueType, new: ValueType | None) -> Iterator[object]:
    before, after = old.dims or (), (new and new.dims) or ()
    for axis, dim in enumerate(before):
        if is_known(dim) and (len(before) != len(after) or not same(dim, after[axis])):
            yield from symbols_in(dim)


def _without_doubted(declared: ValueType, old: ValueType, doubt: _Doubt) -> ValueType:
    """A dim that the step has rewritten itself, as it does for a symbol that it binds, stays."""
    if declared.dims is None or old.dims is None or len(declared.dims) != len(old.dims):
        return declared
    dims = (
        None if doubt.is_unranked or (dim == was and doubt.symbols & symbols_in(dim)) else dim
        for dim, was in zip(declared.dims, old.dims, strict=True)
    )
    return declared._replace(dims=tuple(dims))


def _hides_sizes(fact: Fact) -> bool:
    """Whether a value's shape, or a shape that it holds, could change while its fact does not."""
    if fact.dims is None or not all(map(is_known, fact.dims)):
        return True
    if fact.data is None:
        return fact.elem in (INT32, INT64) and len(fact.dims) <= 1
    return None in fact.data


def _loosened(declared: ValueType, loss: Loss) -> ValueType:
    """The part of a declaration that outlives a loss."""
    if loss is Loss.NONE:
        return declared
    if loss is Loss.RANK:
        return without_shape(declared)
    return map_dims(declared, lambda dim: dim if isinstance(dim, str) else None)
