"""The type of every value in a model, kept current while the model is edited."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from onnxtext.graph import control_flow
from onnxtext.graph.application import Application, Inputs, Operator, Outcome
from onnxtext.graph.calls import Evaluator, output_slots
from onnxtext.graph.constants import stored_constant, stored_initializer, tensor_fact
from onnxtext.graph.declared_types import (
    Change,
    change_between,
    declared_type,
    followed,
    hides_sizes,
    loosened,
    rewrite,
)
from onnxtext.graph.members import Node, Value
from onnxtext.graph.operators import schema_at, schema_of
from onnxtext.graph.scope import Scope
from onnxtext.graph.topological_order import dependency_order, is_misplaced
from onnxtext.graph.types import (
    UNKNOWN,
    Data,
    Dim,
    Fact,
    ValueType,
    contradicts,
    merge,
    read_type,
    substitute,
)

if TYPE_CHECKING:
    from onnxtext.graph.model import Journal, Model

__all__ = ["Fact", "Facts"]

_SHAPED_BY_SHAPES_ALONE = frozenset({"Add", "Clip", "Div", "Gather", "Mul", "Pow", "Sub", "Where"})


class _Visit(NamedTuple):
    """What a node's outputs were last derived from."""

    operator: Operator
    inputs: Inputs
    failed: bool


class Facts:
    """Inferred types, completed by the declared ones. Building it never changes the model."""

    def __init__(self, model: Model) -> None:
        self.uncertain: list[Value] = []
        """Outputs of the main graph that lost declared sizes which inference could not renew."""
        self._model = model
        self._evaluator = Evaluator(model)
        self._tables: dict[Scope, dict[str, Fact]] = {}
        self._visits: dict[Node, _Visit] = {}
        self._failures: dict[Node, str] = {}
        self._conflicts: dict[Value, ValueType] = {}
        self._pending: defaultdict[Scope, dict[Node, None]] = defaultdict(dict)
        self._retyped: dict[Value, None] = {}
        self._unsorted: set[Scope] = set()
        self._pinned: set[Value] = set()
        """Declared on purpose, and not yet found to agree with inference."""
        self._assumed: dict[Value, ValueType] = {}
        """Types that `copy_fact` handed on, which count as declared."""
        self._fed: dict[Value, ValueType | None] = {}
        """For the input of a body, the type that its node passes in."""
        self._doubted: dict[Value, bool] = {}
        """Values whose unknown sizes may have changed; true while their readers are catching up."""
        self._may_rewrite = False
        for root in model.roots:
            self._run(root)
        self._may_rewrite = True

    def fact_of(self, value: Value) -> Fact:
        self.flush()
        if value.name not in self._tables.get(value.scope, ()):
            self._queue_unseen(value)
            self.flush()
        return self._tables.get(value.scope, {}).get(value.name, UNKNOWN)

    def type_of(self, value: Value) -> ValueType | None:
        return self.fact_of(value).type

    def data_of(self, value: Value) -> Data | None:
        return self.fact_of(value).data

    @property
    def failures(self) -> dict[Node, str]:
        """Why inference failed, for each node where it did."""
        self.flush()
        return {node: message for node, message in self._failures.items() if node.is_attached}

    @property
    def conflicts(self) -> dict[Value, tuple[ValueType, ValueType]]:
        """The declared and the inferred type, for each value where they contradict each other."""
        self.flush()
        found = {}
        for value, inferred in self._conflicts.items():
            if value.scope.is_attached and value.scope.defines(value.name):
                for declaration in value.declarations:
                    declared = read_type(declaration.type)
                    if declared and contradicts(declared, inferred):
                        found[value] = (declared, inferred)
        return found

    def note(self, journal: Journal) -> None:
        """Queue what a step has changed."""
        for node in journal.touched:
            self._queue(node)
        for scope, name in journal.released:
            if scope.owner and name not in scope.uses:
                # The body may give other outputs now.
                self._queue(scope.owner)
        on_purpose = {value for value in journal.retyped if value.producer or value.scope.owner}
        on_purpose = {value for value in on_purpose if value.initializer is None}
        self._pinned |= on_purpose
        for value in journal.retyped:
            self._queue_value(value)
        if on_purpose:
            # These declarations describe the model as it is now, and must follow later steps.
            self._doubted.clear()
            self.uncertain[:] = [value for value in self.uncertain if value not in on_purpose]
            self.flush()

    def renamed(self, scope: Scope, mapping: Mapping[str, str]) -> None:
        """Move facts to their values' new names, all at once."""
        table = self._tables.get(scope, {})
        table.update({new: table.pop(old) for old, new in mapping.items() if old in table})
        moves = {Value(scope, old): Value(scope, new) for old, new in mapping.items()}
        for keyed in (self._conflicts, self._retyped, self._assumed, self._fed, self._doubted):
            moved = {new: keyed.pop(old) for old, new in moves.items() if old in keyed}
            keyed.update(moved)  # type: ignore[arg-type]
        self._pinned = {moves.get(value, value) for value in self._pinned}
        self.uncertain[:] = [moves.get(value, value) for value in self.uncertain]

    def copy_fact(self, scope: Scope, old: str, new: str) -> None:
        """Give a new name the fact of an old one, with what only declarations could tell."""
        table = self._tables.get(scope, {})
        if old in table:
            fact = table[new] = table[old]
            if fact.type and (old in scope.declared or Value(scope, old) in self._assumed):
                self._assumed[Value(scope, new)] = fact.type

    def assume_types(self, node: Node) -> None:
        """If ONNX does not know a node's operator, let its outputs keep the types that they had."""
        if schema_of(node) is None and not self._model.function_of(node):
            table = self._tables.get(node.scope, {})
            for name in node.outputs:
                if known := table.get(name, UNKNOWN).type:
                    self._assumed[Value(node.scope, name)] = known

    def rename_symbols(self, mapping: Mapping[str, Dim]) -> None:
        """Substitute symbols in all facts, to match declarations where the caller has done so."""

        def renamed(fact: Fact) -> Fact:
            data = fact.data and tuple(
                mapping.get(entry, entry) if isinstance(entry, str) else entry
                for entry in fact.data
            )
            return Fact(fact.type and substitute(fact.type, mapping), data)

        # A size can decide dims that its symbol left open, so the readers are inferred again.
        reaches_further = not all(isinstance(dim, str) for dim in mapping.values())
        for scope, table in self._tables.items():
            for name, fact in table.items():
                table[name] = renamed(fact)
                if reaches_further and table[name] != fact:
                    for reader in Value(scope, name).readers:
                        self._queue(reader)
        for types in (self._conflicts, self._assumed, self._fed):
            types.update({key: substitute(old, mapping) for key, old in types.items() if old})

    def flush(self) -> None:
        """Bring facts up to date with the noted changes, and existing declarations with them."""
        if not self._pending and not self._retyped:
            return
        self._evaluator.forget_opsets()
        if any(scope.is_function for scope in self._pending):
            self._queue_calls()
        retyped, self._retyped = self._retyped, {}
        for value in retyped:
            if value.scope in self._tables and value.scope.defines(value.name):
                self._read_source(value, Change.RANK)
        for root in self._model.roots:
            self._run(root)
        self._pending.clear()
        self._pinned &= self._conflicts.keys()
        if any(self._doubted.values()):
            self._doubted = dict.fromkeys(self._doubted, False)

    def _queue(self, node: Node, within: Scope | None = None) -> None:
        """Queue a node and those that enclose it, up to a scope that is being walked."""
        current: Node | None = node
        while current:
            self._pending[current.scope][current] = None
            current = None if current.scope is within else current.scope.owner

    def _queue_value(self, value: Value) -> None:
        node = value.producer or value.scope.owner
        if node:
            self._queue(node)
        if not value.producer and not (value.scope.owner and value.is_input):
            self._retyped[value] = None

    def _queue_unseen(self, value: Value) -> None:
        """Queue a value that the running step has added, and all new ones that it depends on."""
        waiting, seen = [value], {value}
        while waiting:
            current = waiting.pop()
            if current.name in self._tables.get(current.scope, ()):
                continue
            self._queue_value(current)
            names = current.producer.needs() if current.producer else []
            needed = set(filter(None, map(current.scope.find, names))) - seen
            seen |= needed
            waiting += needed

    def _queue_calls(self) -> None:
        self._evaluator.forget_calls()
        for node in self._model.nodes():
            if self._model.function_of(node):
                self._queue(node)

    def _run(self, scope: Scope, owner: Application | None = None) -> None:
        is_new = scope not in self._tables
        if is_new:
            self._tables[scope] = {}
            for name in {**scope.input_names, **scope.initializers}:
                if not (owner and name in scope.input_names):
                    self._read_source(Value(scope, name), Change.NONE)
        if owner:
            self._feed(scope, owner)
        if is_new:
            order = dependency_order(scope)
            if order != scope.nodes:
                self._unsorted.add(scope)
            for node in order:
                self._visit(node)
            self._pending.pop(scope, None)
        elif scope in self._pending:
            self._catch_up(scope)
        if not scope.parent:
            for child in scope.children:
                if not child.owner:
                    self._run(child)

    def _catch_up(self, scope: Scope) -> None:
        queued = [node for node in self._pending.pop(scope) if node.is_attached]
        if scope in self._unsorted or any(map(is_misplaced, queued)):
            places = {node: place for place, node in enumerate(dependency_order(scope))}
            self._unsorted.add(scope)
        else:
            places = {}
        heap: list[tuple[float, int, Node]] = []
        # Visiting each node once at most is what ends a cycle.
        entered: set[Node] = set()
        while True:
            for node in queued:
                if node not in entered:
                    entered.add(node)
                    heappush(heap, (places.get(node, node.rank), len(entered), node))
            if not heap:
                return
            self._visit(heappop(heap)[2])
            queued = list(self._pending.pop(scope, ()))

    def _lookup(self, scope: Scope, names: Iterable[str]) -> Inputs:
        if not scope.parent:
            table = self._tables[scope]
            return tuple([table.get(name, UNKNOWN) if name else None for name in names])
        homes = ((name, (scope.find(name) or Value(scope, name)).scope) for name in names)
        return tuple(
            self._tables[home].get(name, UNKNOWN) if name else None for name, home in homes
        )

    def _read_source(self, value: Value, change: Change) -> None:
        skeleton = self._model.skeleton
        constant = stored_constant(value)
        if constant is not None:
            self._settle(value, tensor_fact(constant, skeleton), change)
            return
        declarations = value.declarations
        declared = declared_type(declarations[:1])
        default = tensor_fact(stored_initializer(value), skeleton).type
        old = self._tables[value.scope].get(value.name)
        if declared and old and old.type != declared:
            rewrite(declarations[1:], old.type, declared)
        expected = default if contradicts(default, declared) else declared
        if expected:
            self._record_conflict(value, expected)
        self._store(value, Fact(declared or default))

    def _feed(self, body: Scope, owner: Application) -> None:
        given = control_flow.body_inputs(owner)[: len(body.input_names)]
        for name, first in zip_longest(body.input_names, given):
            value = Value(body, name)
            before, self._fed[value] = self._fed.get(value, first), first
            declared = declared_type(value.declarations)
            if declared and before != first and value not in self._pinned:
                rewrite(value.declarations, declared, followed(declared, before, first))
            self._settle(value, Fact(control_flow.lasting_type(owner, first)), Change.NONE)

    def _visit(self, node: Node) -> None:
        scope = node.scope
        operator = self._evaluator.operator_of(node, node.proto)
        inputs = self._lookup(scope, node.inputs)
        if node.subgraphs:
            outcome, results = self._enter(node, operator, inputs)
            inputs += results
        else:
            outcome = self._evaluator.outcome(node, node.proto, operator, inputs)
        table, last = self._tables[scope], self._visits.get(node)
        visit = _Visit(operator, inputs, outcome.failure is not None)
        if outcome.failure is None:
            self._failures.pop(node, None)
        else:
            self._failures[node] = outcome.failure
        change, doubt, is_held = Change.NONE, False, False
        if self._may_rewrite:
            # A later step may repair the node, and what was dropped meanwhile would stay lost.
            is_held = (visit.failed and not (last and last.failed)) or self._lacks_inputs(node)
            if not is_held:
                change, doubt = self._change(node, last, visit)
        if not is_held:
            self._visits[node] = visit
        known = outcome.outputs
        for slot, name in enumerate(node.outputs):
            if scope.producers.get(name) is not node or (is_held and name in table):
                continue
            fact = known[slot] if slot < len(known) else UNKNOWN
            if not self._may_rewrite and name not in scope.declared:
                table[name] = fact
                continue
            value = Value(scope, name)
            self._settle(value, fact, change)
            if doubt and value not in self._doubted and hides_sizes(fact):
                self._doubted[value] = True
                self._queue_readers(value)

    def _enter(self, node: Node, operator: Operator, inputs: Inputs) -> tuple[Outcome, Inputs]:
        """The outcome of a node with subgraphs, and the facts that those give."""
        # A vendor's operator may share a standard one's name, but not its rules.
        application = Application(
            operator._replace(op_type="") if node.domain else operator, inputs
        )
        bodies = {}
        for body in node.subgraphs:
            self._run(body, application)
            bodies[body.role] = [fact or UNKNOWN for fact in self._lookup(body, output_slots(body))]
        results = tuple(fact for facts in bodies.values() for fact in facts)
        return control_flow.outputs_of(application, bodies, len(node.outputs)), results

    def _lacks_inputs(self, node: Node) -> bool:
        values = (node.scope.find(name) for name in node.inputs if name)
        return not all(value and value.name in self._tables[value.scope] for value in values)

    def _change(self, node: Node, last: _Visit | None, visit: _Visit) -> tuple[Change, bool]:
        """What a node's outputs may have lost, and whether that is due to other input sizes."""
        change = Change.NONE
        if last:
            reads_data = node.op_type not in _SHAPED_BY_SHAPES_ALONE
            change = change_between(last.inputs, visit.inputs, reads_data=reads_data)
        if self._doubted and not change:
            values = [node.scope.find(name) for name in node.inputs]
            values += [Value(body, name) for body in node.subgraphs for name in body.output_names]
            change = Change(any(value and self._doubted.get(value) for value in values))
        doubt = change is not Change.NONE
        operator = visit.operator
        if schema_at(*operator[:3]) is not None:
            if last is None or last.operator.op_type != operator.op_type:
                change = Change.RANK
            elif last.operator.attributes != operator.attributes:
                change = max(change, Change.SIZES)
        return change, doubt

    def _settle(self, value: Value, inferred: Fact, change: Change) -> None:
        """Store a value's fact, and update its declarations if that has changed."""
        declarations = value.declarations
        declared = declared_type(declarations) or self._assumed.get(value)
        old = self._tables[value.scope].get(value.name)
        is_trusted = not self._may_rewrite or value in self._pinned
        kept = declared
        is_public = value.scope is self._model.main and value.is_output
        if declared and old and not is_trusted:
            kept = loosened(declared, min(change, Change.SIZES) if is_public else change)
        clashes = contradicts(inferred.type, kept)
        new = inferred.type if clashes and is_trusted else merge(inferred.type, kept)
        if old and clashes and old.type == inferred.type:
            new = inferred.type
        if new and not is_trusted and (old.type != new if old else clashes):
            rewrite(declarations, old.type if old else None, new)
            if value in self._assumed:
                self._assumed[value] = new
            if is_public:
                self._review_output(value, inferred, declared, new)
        if inferred.type and declarations:
            self._record_conflict(value, inferred.type)
        elif self._conflicts:
            self._conflicts.pop(value, None)
        self._store(value, Fact(new, inferred.data))

    def _review_output(
        self, value: Value, inferred: Fact, declared: ValueType | None, new: ValueType
    ) -> None:
        before = declared.dims or () if declared else ()
        pairs = zip(before, new.dims or (), strict=False)
        if any(isinstance(old, int) and dim is None for old, dim in pairs):
            if value not in self.uncertain:
                self.uncertain.append(value)
        elif value in self.uncertain and not hides_sizes(inferred._replace(data=())):
            self.uncertain.remove(value)

    def _record_conflict(self, value: Value, inferred: ValueType) -> None:
        if any(contradicts(read_type(item.type), inferred) for item in value.declarations):
            self._conflicts[value] = inferred
        else:
            self._conflicts.pop(value, None)

    def _store(self, value: Value, fact: Fact) -> None:
        table = self._tables[value.scope]
        if table.get(value.name) != fact:
            table[value.name] = fact
            if self._may_rewrite:
                self._queue_readers(value)

    def _queue_readers(self, value: Value) -> None:
        scope, name = value
        for reader in value.readers:
            self._queue(reader, scope)
        for body in scope.passed_through.get(name, ()):
            if body.owner:
                self._queue(body.owner, scope)
