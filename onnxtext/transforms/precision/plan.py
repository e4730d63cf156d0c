"""Deciding which values take the new type, and in which type each node reads them."""

from __future__ import annotations

from collections.abc import Container, Iterable
from enum import Enum
from functools import lru_cache

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import INT32, INT64, STRING
from onnxtext.codec.weights.arrays import Limits
from onnxtext.graph.builder import make_attribute
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.ops.entry import Scaling
from onnxtext.ops.inference import infer
from onnxtext.ops.schemas import allows, formal_at, takes_tensor
from onnxtext.ops.table import NO_ENTRY, entry_for
from onnxtext.ops.types import Fact, ValueType, innermost
from onnxtext.ops.view import NodeView, Operator, operator_of
from onnxtext.protos import AttributeProto, TensorProto
from onnxtext.transforms.liveness import inputs_of, outputs_of
from onnxtext.transforms.precision.estimates import Estimates, Reading
from onnxtext.transforms.precision.magnitudes import UNBOUNDED, Magnitude, widest
from onnxtext.transforms.precision.survey import Uses


class Why(Enum):
    """Why a node stays in the old type."""

    KEPT = "as keep says"
    RANGE = "for numbers that {new} can't hold"
    EPSILON = "so that an epsilon does not become 0"
    DELICATE = "as they hold angles, large offsets, sums of squares or a number next to 1"
    SIZES = "as they compute with sizes"
    SCHEMA = "as their operators take no {new} at this opset"
    UNKNOWN = "as their operators are unknown"
    SEQUENCE = "as no Cast converts a sequence or an optional"
    CALLS = "as a function has one body for all its calls, until inline opens them"


Wants = dict[int, bool | None]
"""By slot: True for the new type, and None for either. What is not listed needs the old one."""


class Plan:
    def __init__(
        self, model: Model, old: int, new: int, kept: Container[Node], *, interface: bool
    ) -> None:
        self.model, self.old, self.new = model, old, new
        self._kept, self._interface = kept, interface
        self._analysis = Analysis.of(model)
        self._uses = Uses(model, old, new)
        self.estimates = Estimates(model, self._uses, old, new)
        self._unchanged_functions: set[Scope] = set()
        self._wide_loops: dict[Node, Magnitude] = {}
        self._loop_states: dict[Node, Magnitude] = {}
        """What the first round of a loop hands to the second, where that is not what it got."""
        # A later call, or the end of a body, may overturn what was assumed at its start.
        findings, count = (self._unchanged_functions, self._wide_loops, self._loop_states), -1
        while count < (count := sum(map(len, findings))):
            self._walk_model()

    def _walk_model(self) -> None:
        self.converted: dict[Value, None] = {}
        """The values that have the new type, other than constants, which follow their readers."""
        self.wants: dict[Node | Scope, Wants] = {}
        """For the inputs of nodes, and the results of graphs."""
        self.limits: dict[tuple[Node, int], Limits] = {}
        self.retargeted: dict[Node, None] = {}
        """The nodes whose attribute for the type must change."""
        self.staying: dict[Node, tuple[Why, str]] = {}
        """Each with the reason, and the constant or node that is the cause."""
        self.staying_ports: list[Value] = []
        self._entered: dict[Scope, set[Node] | None] = {}
        """For each function, the nodes that stay; None while it is being walked."""
        self._runs: dict[tuple[Scope, tuple[Magnitude, ...]], list[Magnitude]] = {}
        main = self.model.main
        inputs = [Value(main, name) for name in main.input_names]
        for value in inputs if self._interface else ():
            if self._uses.constant_of(value) is None and self._may_convert_port(value):
                self.converted[value] = None
        self._walk(main, None)
        for slot, name in enumerate(main.output_slots() if self._interface else ()):
            if self._may_convert_port(Value(main, name)):
                self.wants.setdefault(main, {})[slot] = True

    def elem_of(self, value: Value | None) -> int:
        return self._uses.fact_of(value).elem if value else 0

    def _may_convert_port(self, value: Value) -> bool:
        found = self._analysis.type_of(value)
        if found is None or innermost(found).elem != self.old:
            return False
        is_size = value.is_input and value in self._uses.sizes and self.new != INT32
        is_sparse = value.is_input and any(
            it.values.name == value.name for it in value.scope.graph.sparse_initializer
        )
        if found.other or is_size or is_sparse or self._is_wide(value):
            self.staying_ports.append(value)
            return False
        return True

    def _is_wide(self, value: Value | None) -> bool:
        return self.estimates.room.is_wide(self.estimates.value(value))

    def _walk(self, scope: Scope, why: Why | None) -> None:
        """With `why`, all stays as it is, and only the magnitudes are of interest."""
        outcomes = self._analysis.frames_of(scope)[0].outcomes
        for node in dependency_order(scope):
            reason = why or (Why.KEPT if node in self._kept else None)
            view = NodeView(outcomes[node].operator, tuple(map(self._fact, _slots(node))))
            if body := self.model.function_of(node):
                self._call(node, body, reason)
            elif node.subgraphs:
                self._enter(node, view, reason)
            elif not (node.outputs and node.op_type == "Constant") or (
                self._uses.constant_of(node.output()) is None
            ):
                self._node(node, view, reason)

    def _fact(self, value: Value | None) -> Fact | None:
        return value and self._uses.fact_of(value)

    def _node(self, node: Node, view: NodeView, why: Why | None) -> None:
        entry, estimates = self._uses.entry_of(node), self.estimates
        slots = [slot for slot, fact in enumerate(view.facts) if fact]
        readings = {slot: estimates.reading(node, slot) for slot in slots}
        if isinstance(filling := view.attribute(entry.type_attribute), TensorProto):
            readings[-1] = estimates.filling(node, filling)
        estimates.note_outputs(node, view, readings)
        given = [slot for slot in slots if view.fact(slot).elem == self.old]
        results = [value for value in outputs_of(node) if self.elem_of(value) == self.old]
        if not given and not results:
            return
        free = entry.any_type_slot if self._takes_either(node, view) else None
        wants: Wants = {slot: None for slot in given if slot == free}
        why, cause = why or self._obstacle(node, view), ""
        relevant = [readings[slot] for slot in (*given, -1) if slot in readings]
        if not why:
            why, cause = self._too_wide(relevant, results)
        if not why and (len(wants) < len(given) or results):
            why = self._convert(node, view, wants, readings)
        if why and (len(wants) < len(given) or results):
            self.staying[node] = why, cause
        # A Cast that stays must not have its constant rounded for it.
        is_rounded = why and wants and self._uses.constant_of(node.input(free or 0)) is not None
        self.wants[node] = {} if is_rounded else wants

    def _takes_either(self, node: Node, view: NodeView) -> bool:
        """Whether the input at `any_type_slot` may come in the old type or the new."""
        slot, schema = self._uses.entry_of(node).any_type_slot, view.schema
        if (
            slot is None
            or schema is None
            or (node.input(slot) in self._uses.sizes and self.new != INT32)
        ):
            return False
        prints = slot == 0 and any(self.elem_of(value) == STRING for value in outputs_of(node))
        return not prints and allows(schema, schema.inputs[slot], self.new)

    def _obstacle(self, node: Node, view: NodeView) -> Why | None:
        entry = self._uses.entry_of(node)
        if entry is NO_ENTRY:
            return Why.UNKNOWN
        types = [*(fact.type for fact in view.facts if fact), *self._types(outputs_of(node))]
        if any(it and it.other for it in types):
            return Why.SEQUENCE
        if node in self._uses.sizing:
            return Why.SIZES
        attribute = node.attribute(entry.type_attribute) if entry.type_attribute else None
        if attribute is not None and attribute.ref_attr_name:
            return Why.CALLS
        holds_tensor = any(
            isinstance(value, TensorProto) and name != entry.type_attribute
            for name, value in view.operator.attributes.items()
        )
        lacks_kernel = self.new == INT32 and INT32 not in (entry.moved_types or [INT32])
        lacks_kernel = lacks_kernel or not entry.takes_type(view, self.new)
        return Why.SCHEMA if holds_tensor or lacks_kernel or entry.scaling is Scaling.BITS else None

    def _types(self, values: Iterable[Value | None]) -> list[ValueType | None]:
        return [self._uses.fact_of(value).type for value in values if value]

    def _too_wide(self, readings: list[Reading], results: list[Value]) -> tuple[Why | None, str]:
        room = self.estimates.room
        wide = [reading.magnitude for reading in readings if not reading.fits]
        wide += filter(room.is_wide, map(self.estimates.value, results))
        if not wide:
            return None, ""
        found = widest(wide)
        if found.is_count and not room.holds_counts:
            return Why.SIZES, ""
        if found.is_delicate and not room.is_wide(found._replace(is_delicate=False)):
            return Why.DELICATE, ""
        result = self.estimates.value(results[0] if results else None)
        is_usual = not room.is_wide(result._replace(epsilon=1, is_delicate=False))
        is_epsilon = found.epsilon < room.least_epsilon and is_usual
        return Why.EPSILON if is_epsilon else Why.RANGE, found.cause

    def _convert(
        self, node: Node, view: NodeView, wants: Wants, readings: dict[int, Reading]
    ) -> Why | None:
        """Let the node work in the new type as far as its schema allows."""
        outputs = [Value(node.scope, name) if name else None for name in node.outputs]
        elems = tuple(fact and fact.elem for fact in view.facts)
        fixed = {slot for slot in range(len(elems)) if self._uses.is_size(node, slot)}
        found = _retyped(
            view.operator,
            elems,
            tuple(map(self.elem_of, outputs)),
            self.old,
            self.new,
            frozenset(fixed | wants.keys()),
        )
        if found is None:
            return Why.SIZES if fixed and len(fixed) == len(elems) else Why.SCHEMA
        slots, places, sets_attribute = found
        wants |= dict.fromkeys(slots, True)
        self.converted |= {value: None for place in places if (value := outputs[place])}
        self.limits |= {(node, slot): it.limits for slot, it in readings.items()}
        if sets_attribute:
            self.retargeted[node] = None
        return None

    def _enter(self, node: Node, view: NodeView, why: Why | None) -> None:
        """What goes into and out of the bodies takes the new type as a whole, or not at all."""
        schema, estimates = view.schema, self.estimates
        first = len(schema.inputs) - 1 if schema else 0
        slots = [at for at in range(first, len(node.inputs)) if view.fact(at).elem == self.old]
        passed = [estimates.value(node.input(slot)) for slot in slots]
        later = self._wide_loops.get(node), self._loop_states.get(node)
        given = widest([*passed, *filter(None, later)])
        results = [body.find(name) for body in node.subgraphs for name in body.output_slots()]
        obstacle = why or self._boundary_obstacle(node, view, results)
        if not obstacle and estimates.room.is_wide(given):
            obstacle = Why.RANGE
        for body in node.subgraphs:
            for slot, name in enumerate(body.input_names):
                if self.elem_of(value := Value(body, name)) == self.old and slot >= first:
                    estimates.of[value] = given
                    if not obstacle:
                        self.converted[value] = None
            self._walk(body, why)
        found = widest(estimates.value(it) for it in results if self.elem_of(it) == self.old)
        outputs = [value for value in outputs_of(node) if self.elem_of(value) == self.old]
        estimates.of |= dict.fromkeys(outputs, widest([found, *passed]))
        if estimates.room.is_wide(found):
            obstacle = obstacle or Why.RANGE
            if slots:
                self._wide_loops.setdefault(node, found)
        elif slots:
            self._note_drift(node, view, results, given)
        if not obstacle:
            self._convert_boundary(node, slots, node.subgraphs)
        elif slots or outputs:
            self.staying[node] = obstacle, widest([found, given]).cause

    def _note_drift(
        self, node: Node, view: NodeView, results: list[Value | None], given: Magnitude
    ) -> None:
        """A state that grows or shrinks in each of two rounds may do so without end."""
        scanned = view.attribute("num_scan_inputs", 0)
        count = len(node.inputs) - (scanned or 2)
        states = results[len(results) - len(node.outputs) :][:count]
        found = widest(
            [given, *(self.estimates.value(it) for it in states if self.elem_of(it) == self.old)]
        )
        if any(map(self._is_counter, states)):
            self._wide_loops.setdefault(node, found._replace(high=UNBOUNDED))
        if (found.high, found.low) == (given.high, given.low):
            return
        if node in self._loop_states:
            self._wide_loops.setdefault(node, found._replace(high=UNBOUNDED))
        self._loop_states.setdefault(node, found)

    def _is_counter(self, state: Value | None) -> bool:
        """Whether each round adds a constant step, which rounding loses once the sum is large."""
        node = state.producer if state and self.elem_of(state) == self.old else None
        while node and self._uses.entry_of(node).keeps_order and (source := node.input(0)):
            if source.producer and source.producer.rank >= node.rank:
                return False
            node = source.producer
        if not node or self._uses.entry_of(node).scaling is not Scaling.SUM:
            return False
        moving = [it for it in inputs_of(node) if not self._uses.is_fixed(it)]
        is_step = len(moving) == 1 and moving[0].is_input and moving[0].scope is node.scope
        return is_step and not self.estimates.room.holds_counts

    def _boundary_obstacle(
        self, node: Node, view: NodeView, results: list[Value | None]
    ) -> Why | None:
        types = self._types([*_slots(node), *outputs_of(node), *results])
        if self._uses.entry_of(node) is NO_ENTRY or not all(
            it and (it.elem or it.other) for it in types
        ):
            return Why.UNKNOWN
        if node in self._uses.sizing:
            return Why.SIZES
        schema = view.schema
        assert schema
        if schema.outputs[0].is_homogeneous or not allows(schema, schema.outputs[0], self.new):
            return Why.SCHEMA
        is_aligned = all(len(body.input_names) in (0, len(node.inputs)) for body in node.subgraphs)
        return None if is_aligned else Why.SCHEMA

    def _convert_boundary(self, node: Node, slots: list[int], bodies: Iterable[Scope]) -> None:
        self.wants[node] = dict.fromkeys(slots, True)
        self.converted |= {it: None for it in outputs_of(node) if self.elem_of(it) == self.old}
        for body in bodies:
            results = enumerate(map(body.find, body.output_slots()))
            self.wants[body] = {at: True for at, it in results if self.elem_of(it) == self.old}

    def _call(self, node: Node, body: Scope, why: Why | None) -> None:
        estimates = self.estimates
        slots = [at for at, value in enumerate(_slots(node)) if self.elem_of(value) == self.old]
        passed = [estimates.value(node.input(slot)) for slot in slots]
        is_sizing = self.old != INT64 and node in self._uses.sizing
        # Within the body, a number that is passed looks like data, and not like an offset.
        is_coarse = any(
            len(self._uses.fact_of(value).data or ()) == 1 and found.high > estimates.room.coarse
            for slot, found in zip(slots, passed, strict=True)
            if (value := node.input(slot))
        )
        if why or is_sizing or is_coarse or any(map(estimates.room.is_wide, passed)):
            self._unchanged_functions.add(body)
        results = map(body.find, body.output_slots())
        for name, result, found in zip(node.outputs, results, self._run(node, body), strict=False):
            if self.elem_of(result) == self.old and estimates.room.is_wide(found):
                self._unchanged_functions.add(body)
            wide = filter(estimates.room.is_wide, passed)
            estimates.of[Value(node.scope, name)] = widest([found, *wide])
        if body not in self._unchanged_functions:
            self._convert_boundary(node, slots, [body])
        elif slots or self.old in map(self.elem_of, outputs_of(node)):
            self.staying[node] = why or Why.CALLS, ""

    def _run(self, call: Node, body: Scope) -> list[Magnitude]:
        """Walk a function with what a call passes, and give the magnitudes of its results."""
        estimates, first = self.estimates, self._entered.get(body)
        passed = tuple(estimates.value(call.input(at)) for at in range(len(body.input_names)))
        if (body, passed) in self._runs or (body in self._entered and first is None):
            return self._runs.get((body, passed), [])
        if first is None and self._varies(body):
            self._unchanged_functions.add(body)
        stays = body in self._unchanged_functions
        for name, magnitude in zip(body.input_names, passed, strict=True):
            estimates.of[value := Value(body, name)] = magnitude
            if not stays and self.elem_of(value) == self.old:
                self.converted[value] = None
        outer, self.staying, self._entered[body] = self.staying, {}, None
        self._walk(body, Why.CALLS if stays else None)
        inner = {node for node in self.staying if node.scope.root is body}
        if first is not None and first != inner:
            self._unchanged_functions.add(body)
        outer.update(self.staying)
        self.staying, self._entered[body] = outer, inner
        self._runs[body, passed] = [estimates.value(body.find(it)) for it in body.output_slots()]
        return self._runs[body, passed]

    def _varies(self, body: Scope) -> bool:
        """Whether a call omits an input, or a value has the old type in only some calls."""
        for frame in self._analysis.frames_of(body):
            if any(frame.facts[it] is None and Value(body, it).is_used for it in body.input_names):
                return True
        for scope in body.walk():
            frames = self._analysis.frames_of(scope)
            for name in scope.names() if len(frames) > 1 else ():
                elems = {(frame.facts[name] or Fact(None)).elem for frame in frames}
                if self.old in elems and len(elems) > 1:
                    return True
        return False


def _slots(node: Node) -> list[Value | None]:
    return list(map(node.scope.find, node.inputs))


@lru_cache(maxsize=1 << 12)
def _retyped(
    operator: Operator,
    inputs: tuple[int | None, ...],
    outputs: tuple[int, ...],
    old: int,
    new: int,
    fixed: frozenset[int],
) -> tuple[list[int], list[int], bool] | None:
    """The inputs and the outputs that take the new type, and whether an attribute must say so.

    The schema proposes them, and inference must agree. None if there is nothing to change.
    """
    schema = operator.schema
    assert schema
    if not schema.inputs and inputs:
        return None
    formals = {at: formal_at(schema.inputs, at) for at, it in enumerate(inputs) if it is not None}
    variables = {
        it.type_str for at, it in formals.items() if inputs[at] == old and allows(schema, it, new)
    }
    variables -= {formal.type_str for at, formal in formals.items() if at in fixed}
    slots = [at for at, formal in formals.items() if formal.type_str in variables]
    results = {at: formal_at(schema.outputs, at) for at in range(len(outputs))}
    places = [at for at, formal in results.items() if formal.type_str in variables]
    name = entry_for(schema).type_attribute
    sets_attribute = (
        not places
        and outputs[:1] == (old,)
        and name in schema.attributes
        and allows(schema, results[0], new)
        and all(it != old or at in slots or at in fixed for at, it in enumerate(inputs))
    )
    if sets_attribute:
        places = [0]
        setting = TensorProto(dims=[1], data_type=new) if takes_tensor(schema, name) else new
        others = (it for it in operator.form[3:] if AttributeProto.FromString(it).name != name)
        form = (*operator.form[:3], *others, make_attribute(name, setting).SerializeToString())
        operator = operator_of(form, operator.opset)
    facts = tuple(
        None if elem is None else Fact(ValueType(new if at in slots else elem, None))
        for at, elem in enumerate(inputs)
    )
    outcome = infer(operator, facts)
    expected = (new if at in places else elem for at, elem in enumerate(outputs))
    pairs = zip((fact.elem for fact in outcome.outputs), expected, strict=True)
    is_sound = not outcome.failure and all(a == b or not (a and b) for a, b in pairs)
    return (slots, places, sets_attribute) if is_sound and (slots or places) else None
