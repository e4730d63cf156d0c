"""The one walk over graphs, subgraphs and calls. It finds what is proven about each value.

Proven is what follows from the declared inputs, the constants and the operator table, given that
the model runs. The declared shapes of inner values and outputs are only claims; see `claims`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from onnxtext.analysis.control_flow import Bodies, either
from onnxtext.analysis.frames import Frame, Reach
from onnxtext.codec.datatypes import BOOL
from onnxtext.graph.constants import constant_in, stored_constant, stored_initializer
from onnxtext.graph.model import Form, Model, Node, Pinned, Renamed, Scope, Value, form_of
from onnxtext.graph.topological_order import dependency_order, in_dependency_order
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dims, unknown
from onnxtext.ops.inference import Outcome, infer
from onnxtext.ops.types import (
    UNKNOWN,
    Fact,
    ValueType,
    contradicts,
    map_dims,
    merge,
    read_type,
    tensor_fact,
    without_shape,
)
from onnxtext.ops.view import Inputs, Misfit, NodeView, Operator, operator_of
from onnxtext.protos import AttributeProto, FunctionProto, NodeProto, ValueInfoProto

_MAX_DEPTH = 100
_MAX_NODES_IN_CALLS = 500_000
"""Nested calls can multiply the work beyond any bound."""

A = TypeVar("A", bound="Analysis")


class Analysis:
    """It follows the model's edits when it is next asked. Subclasses look at the same walk with
    other beliefs, through `_source`, `_infer`, `_outputs` and `_completed`.
    """

    reviews_all = False
    """Whether `_outputs` must also see the nodes about which all is known."""
    decides_branches = True

    def __init__(
        self, model: Model, shapes: Mapping[str, Dims] = {}, *, takes_defaults: bool = False
    ) -> None:
        """`shapes` stand in for the declared ones of inputs. With `takes_defaults`, an input that
        has a default counts as a constant, unless it is a switch.
        """
        self.model = model
        self._shapes = shapes
        self._takes_defaults = takes_defaults
        self._outcomes: dict[tuple[Form, int | None, Inputs], Outcome] = {}
        self._frames: dict[Scope, list[Frame]] | None = None
        self._is_cut_short = False
        self._seen = len(model.history)
        self._begin()
        self._main = self._walk(Frame(model.main), ())

    @classmethod
    def of(cls: type[A], model: Model) -> A:
        """The model's own analysis of this kind, which is made when it is first needed."""
        if cls not in model.analyses:
            model.analyses[cls] = cls(model)
        found: A = model.analyses[cls]
        return found

    @property
    def main(self) -> Frame:
        self.catch_up()
        return self._main

    def fact_of(self, value: Value) -> Fact:
        """Within a function, what holds in all its calls."""
        return in_all(self.frames_of(value.scope), value.name)

    def type_of(self, value: Value | None) -> ValueType | None:
        return value and self.fact_of(value).type

    def types_in_calls(self, value: Value) -> list[ValueType | None]:
        """Each type that a value has. Only within a function can there be several, or none."""
        facts = (frame.facts[value.name] for frame in self.frames_of(value.scope))
        return list(dict.fromkeys(fact.type for fact in facts if fact))

    def operators_in_calls(self, node: Node) -> list[Operator]:
        """A node's operator, with the attributes that each call of its function passes in."""
        outcomes = (frame.outcomes.get(node) for frame in self.frames_of(node.scope))
        return list(dict.fromkeys(outcome.operator for outcome in outcomes if outcome))

    def failure_of(self, node: Node) -> Exception | None:
        outcomes = (frame.outcomes.get(node) for frame in self.frames_of(node.scope))
        return next((each.failure for each in outcomes if each and each.failure), None)

    def frames_of(self, scope: Scope) -> list[Frame]:
        if scope is self.main.scope:
            return [self._main]
        frames = self._indexed()
        if scope not in frames:
            # Nothing leads here, or not all calls could be followed.
            outer = self.frames_of(scope.parent)[0] if scope.parent else None
            if scope not in frames:
                for frame in self._walk(Frame(scope, outer), ()).walk():
                    if scope in frame.scope.ancestry:
                        frames.setdefault(frame.scope, []).append(frame)
        return frames[scope]

    def _indexed(self) -> dict[Scope, list[Frame]]:
        if self._frames is None:
            self._frames = {}
            for frame in self._main.walk():
                if not (self._is_cut_short and frame.calls):
                    self._frames.setdefault(frame.scope, []).append(frame)
        return self._frames

    def _begin(self) -> None:
        self._symbols = input_symbols(self.model)
        self._frames = None
        self._varying: defaultdict[Hashable, set[tuple[int, int]]] = defaultdict(set)
        self._budget = _MAX_NODES_IN_CALLS

    def _walk(self, frame: Frame, given: Sequence[Fact | None]) -> Frame:
        scope, facts, outcomes = frame.scope, frame.facts, frame.outcomes
        for name in scope.initializers:
            facts[name] = self._source(frame, name)
        for slot, name in enumerate(scope.input_names):
            if scope.parent or scope.is_function:
                is_called = frame.calls and not scope.parent
                missing = None if is_called else facts.get(name) or UNKNOWN
                fact = given[slot] if slot < len(given) else missing
                facts[name] = fact and self._completed(frame, name, fact)
            elif name not in scope.initializers:
                facts[name] = self._source(frame, name)
        facts[""] = None
        # Most nodes repeat an earlier question, and this loop is all that they cost.
        known, look_up, opset = self._outcomes, facts.__getitem__, scope.opset()
        is_plain = not (self.reviews_all or self.model.stated or frame.calls)
        for node in dependency_order(scope):
            inputs = tuple(map(look_up, node.inputs))
            outcome = (
                known.get((node.form, opset, inputs)) if is_plain and not node.subgraphs else None
            )
            outcome = outcomes[node] = outcome or self._outcome(frame, node, inputs)
            if not (is_plain and outcome.is_whole):
                outputs = self._outputs(frame, node, outcome)
            elif len(outputs := outcome.outputs) == 1:
                facts.setdefault(node.outputs[0], outputs[0])
                continue
            for name, fact in zip(node.outputs, outputs, strict=False):
                facts.setdefault(name, fact)
        return frame

    def _outcome(self, frame: Frame, node: Node, inputs: Inputs) -> Outcome:
        form = _with_arguments(node, frame.arguments) if frame.calls else node.form
        opset = node.scope.opset(form[1])
        function = self.model.function_of(node)
        if function or node.subgraphs:
            view = NodeView(operator_of(form, opset), inputs)
            return (
                self._call(frame, node, view, function)
                if function
                else self._enter(frame, node, view)
            )
        # A vendor's node has another opset than the one under which the walk looks for it.
        key = (form, opset if not form[1] else -(opset or 0) - 1, inputs)
        if key not in self._outcomes:
            self._outcomes[key] = self._infer(operator_of(form, opset), inputs)
        return self._outcomes[key]

    def _infer(self, operator: Operator, inputs: Inputs) -> Outcome:
        if operator.op_type != "Constant" or operator.domain or len(operator.attributes) != 1:
            return infer(operator, inputs)
        node = NodeProto(attribute=map(AttributeProto.FromString, operator.form[3:]))
        fact = tensor_fact(constant_in(node), self.model.skeleton)
        return Outcome(operator, inputs, [fact][: operator.output_count])

    def _enter(self, frame: Frame, node: Node, view: NodeView) -> Outcome:
        walked: dict[Scope, Frame] = {}

        def enter(body: Scope, given: Sequence[Fact], reach: Reach) -> Frame:
            walked[body] = self._walk(Frame(body, frame, reach), given)
            return walked[body]

        varying = self._varying[frame.calls, node] if self.decides_branches else None
        try:
            outputs, failure = Bodies(node, view, enter, varying).outputs(), None
        except Misfit as misfit:
            outputs, failure = [], misfit
        frame.bodies[node] = [walked.get(b) or enter(b, (), Reach.MAYBE) for b in node.subgraphs]
        results = (fact for body in frame.bodies[node] for fact in body.results())
        return Outcome(view.operator, (*view.facts, *results), outputs, failure, view.demands)

    def _call(self, frame: Frame, node: Node, view: NodeView, function: Scope) -> Outcome:
        self._budget -= len(function.nodes) + 1
        is_active = any(self.model.function_of(call) is function for call in frame.calls)
        if is_active or self._budget < 0 or frame.depth >= _MAX_DEPTH:
            self._is_cut_short = True
            return Outcome(view.operator, view.facts)
        assert isinstance(function.proto, FunctionProto)
        body = Frame(function, frame)
        body.calls = (*frame.calls, node)
        passed = map(AttributeProto.FromString, view.operator.form[3:])
        body.arguments = {item.name: item for item in (*function.proto.attribute_proto, *passed)}
        frame.bodies[node] = [self._walk(body, view.facts)]
        results = body.results()
        return Outcome(view.operator, (*view.facts, *results), results[: len(node.outputs)])

    def _source(self, frame: Frame, name: str) -> Fact:
        """The fact of an initializer, or of an input that nothing feeds."""
        value = Value(frame.scope, name)
        stored = tensor_fact(stored_initializer(value), self.model.skeleton)
        is_fixed = not value.is_input or stored_constant(value) is not None
        if is_fixed or (self._takes_defaults and stored.type and stored.elem != BOOL):
            return stored
        declared = self._declared(value.declarations[:1]) or stored.type
        if declared and name in self._shapes and frame.scope is self.model.main:
            declared = declared._replace(dims=self._shapes[name])
        if declared and declared.element:
            # Each element of a sequence may give a symbol another size.
            declared = map_dims(declared, lambda dim: dim if isinstance(dim, int) else None)
        return Fact(with_unknowns(declared))

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        pairs = zip(node.outputs, outcome.outputs, strict=False)
        return [self._completed(frame, name, fact) for name, fact in pairs]

    def _completed(self, frame: Frame, name: str, fact: Fact) -> Fact:
        """The fact of a node's output or a body's input, given the inferred one."""
        found, declarations = fact.type, frame.scope.declared.get(name)
        if declarations and not frame.calls and (declared := self._declared(declarations)):
            if Value(frame.scope, name) in self.model.stated and not contradicts(declared, found):
                found = merge(declared, found)
            elif not (found and (found.elem or found.other)):
                # No runtime loads a model that declares a wrong element type.
                found = merge(found, without_shape(declared))
        return fact._replace(type=with_unknowns(found))

    def _declared(self, declarations: Iterable[ValueInfoProto]) -> ValueType | None:
        found = None
        for declaration in declarations:
            given = read_type(declaration.type)
            found = merge(
                found, given and map_dims(given, lambda it: meaning_of(it, self._symbols))
            )
        return found

    def catch_up(self) -> None:
        """Walk again the nodes that have changed, and those whose inputs then do."""
        history = self.model.history
        if self._seen == len(history):
            return
        changes, self._seen = history[self._seen :], len(history)
        nodes: dict[Node, None] = {}
        values: dict[Value, None] = {}
        for change in changes:
            if isinstance(change, Node):
                nodes[change] = None
            elif isinstance(change, Renamed):
                self._rename(change.moves, values)
            else:
                values[change.value if isinstance(change, Pinned) else change] = None
                self._note(change)
        self._revisit(nodes, values)

    def _note(self, change: Value | Pinned) -> None:
        """For subclasses, which may treat a pinned value in their own way."""

    def _rename(self, moves: Mapping[Value, str], pending: dict[Value, None]) -> None:
        frames = self._indexed()
        taken = [
            (frame.facts, new, frame.facts.pop(old))
            for (scope, old), new in moves.items()
            for frame in frames.get(scope, ())
            if old and old in frame.facts
        ]
        for facts, name, fact in taken:
            facts[name] = fact
        rename_keys(pending, moves)

    def _revisit(self, nodes: dict[Node, None], values: dict[Value, None]) -> None:
        self._begin()
        frame, main = self._main, self.model.main
        scopes = {*(node.scope for node in nodes), *(value.scope for value in values)}
        if any(scope.root.is_function for scope in scopes):
            nodes |= {node: None for node in self.model.nodes() if self.model.function_of(node)}
        for value in values:
            if node := value.producer or value.scope.owner:
                nodes[node] = None
            elif value.scope is main and value.name:
                fact = self._source(frame, value.name) if main.defines(value.name) else None
                nodes |= dict.fromkeys(self._store(value.name, fact))
        waiting = list(filter(None, (node.within(main) for node in nodes)))
        for node in waiting:
            frame.bodies.pop(node, None)
        for node in [node for node in frame.bodies if not node.is_attached]:
            del frame.bodies[node]
        waiting = [node for node in dict.fromkeys(waiting) if node.is_attached]
        for node in in_dependency_order(main, waiting):
            outcome = self._outcome(frame, node, tuple(map(frame.facts.__getitem__, node.inputs)))
            outputs, frame.outcomes[node] = self._outputs(frame, node, outcome), outcome
            for name, fact in zip(node.outputs, outputs, strict=False):
                if main.producers.get(name) is node:
                    waiting += self._store(name, fact)

    def _store(self, name: str, fact: Fact | None) -> list[Node]:
        """Set or drop a fact of the main graph. Returns the nodes that this concerns."""
        facts, main = self._main.facts, self.model.main
        if facts.get(name) == fact and not self._is_doubted(Value(main, name)):
            return []
        if fact is None:
            facts.pop(name, None)
        else:
            facts[name] = fact
        owners = (body.owner for body in main.passed_through.get(name, ()))
        readers = filter(None, (*main.uses.get(name, ()), *owners))
        return list(filter(None, (reader.within(main) for reader in readers)))

    def _is_doubted(self, value: Value) -> bool:
        """Whether a value's readers must be walked again although its fact is the same."""
        return False


def in_all(frames: Sequence[Frame], name: str) -> Fact:
    """Unlike the branches of an If, the calls of a function may differ in their types."""
    first, *others = (frame.facts[name] or UNKNOWN for frame in frames)
    for fact in others:
        kinds = [it.type and without_shape(it.type) for it in (first, fact)]
        first = either(first, fact) if kinds[0] == kinds[1] else UNKNOWN
    return first


def with_unknowns(found: ValueType | None) -> ValueType | None:
    """A type in which each open dim is a size of its own, so that it can be followed."""
    if found is None or not found.dims or None not in found.dims:
        return found
    return found._replace(dims=tuple(unknown() if dim is None else dim for dim in found.dims))


def rename_keys(table: dict[Value, Any], moves: Mapping[Value, str]) -> None:
    table.update(
        {Value(old.scope, new): table.pop(old) for old, new in moves.items() if old in table}
    )


def _with_arguments(node: Node, arguments: Mapping[str, AttributeProto]) -> Form:
    """A node's form with the attributes that the call of its function gives it."""
    if not any(item.ref_attr_name for item in node.proto.attribute):
        return node.form
    resolved = NodeProto()
    for item in map(AttributeProto.FromString, node.form[3:]):
        given = arguments.get(item.ref_attr_name) if item.ref_attr_name else item
        if given is not None and isinstance(item.name, str):
            resolved.attribute.append(given)
            resolved.attribute[-1].name = item.name
    return (*node.form[:3], *form_of(resolved, has_graphs=False)[3:])
