"""How If, Loop, Scan and SequenceMap pass facts into their bodies and back out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxtext.analysis.frames import Frame, Reach
from onnxtext.codec.datatypes import BOOL, INT64
from onnxtext.diagnostics import counted
from onnxtext.graph.model import Node, Scope
from onnxtext.ops.dims import Dim, at_most, clock, is_newer, is_resized, maximum, new_size, same
from onnxtext.ops.entries import as_dim
from onnxtext.ops.table import entry_for
from onnxtext.ops.types import (
    Fact,
    ValueType,
    contradicts,
    innermost,
    map_dims,
    read_type,
    union,
    unwrap,
    without_shape,
    wrap,
)
from onnxtext.ops.view import MAX_RANK, NodeView, Strictness, counted_from_front, replaced

Types = list[ValueType | None]
Enter = Callable[[Scope, Sequence[Fact], Reach], Frame]
"""Walks a body with facts for its inputs."""


class Bodies:
    """The subgraphs of one node. `outputs` walks each, and raises Misfit if they do not suit it."""

    def __init__(
        self, node: Node, view: NodeView, enter: Enter, varying: set[tuple[int, int]] | None
    ) -> None:
        self._node = node
        self._view = view
        self._enter = enter
        self._varying = varying
        """The slots and axes that are known to change from one iteration to the next, with -1 for
        the rank. An enclosing loop's next pass starts from them, which keeps nesting cheap. With
        None, nothing is concluded from conditions and repetition, as in onnx's inference."""
        self._start = clock()

    def outputs(self) -> list[Fact]:
        rules = {"If": self._if, "Loop": self._loop, "Scan": self._scan, "SequenceMap": self._map}
        rule = None if self._node.domain else rules.get(self._node.op_type)
        return rule() if rule else []

    def _body(self, role: str, inputs: int, outputs: int) -> Scope:
        found = [scope for scope in self._node.subgraphs if scope.role == role]
        self._view.require(len(found) == 1, f"it needs one {role}")
        for side, wanted in (("input", inputs), ("output", outputs)):
            given = len(getattr(found[0].graph, side))
            self._view.require(
                given == wanted, f"its {role} has {counted(given, side)}, and needs {wanted}"
            )
        return found[0]

    def _truth(self, fact: Fact) -> bool | None:
        entries = () if self._varying is None else fact.data or ()
        entry = new_size(as_dim(entries[0])) if len(entries) == 1 else None
        return bool(entry) if isinstance(entry, int) else None

    def _if(self) -> list[Fact]:
        truth, count = self._truth(self._view.fact()), len(self._node.outputs)
        results = {}
        for taken, role in ((True, "then_branch"), (False, "else_branch")):
            reach = (
                Reach.MAYBE if truth is None else Reach.ALWAYS if truth == taken else Reach.NEVER
            )
            results[taken] = self._enter(self._body(role, 0, count), [], reach).results()
        pairs = list(zip(results[True], results[False], strict=True))
        for first, second in pairs:
            types = (fact.type and without_shape(fact.type) for fact in (first, second))
            reason = f"one branch gives {first.type} and the other {second.type}"
            # One branch may give as an optional what the other gives plainly.
            is_optional = any(
                it.type and unwrap(it.type)[0] == "optional_type" for it in (first, second)
            )
            self._view.require(is_optional or not contradicts(*types), reason)
        return [either(*pair) for pair in pairs] if truth is None else results[truth]

    def _loop(self) -> list[Fact]:
        view, carried = self._view, len(self._node.inputs) - 2
        view.require(0 <= carried <= len(self._node.outputs), "it lacks an input or an output")
        body = self._body("body", carried + 2, len(self._node.outputs) + 1)
        counter, condition = (_scalar(body, slot, elem) for slot, elem in enumerate((INT64, BOOL)))
        types = [condition, *(view.fact(slot).type for slot in range(2, carried + 2))]
        goes_on = self._truth(view.fact(1)) if view.has_input(1) else self._varying is not None
        limit = as_dim(view.fact().data[0]) if len(view.fact().data or ()) == 1 else None  # type: ignore[index]
        if (view.has_input(1) and goes_on is False) or at_most(limit, 0):
            reach = Reach.NEVER
        else:
            # A body that could only be skipped is as much a fault as one that must run.
            reach = Reach.ALWAYS
        while True:
            types = list(map(self._lasting, range(len(types)), types))
            is_true = goes_on and types[0] == condition and _STOPS not in (self._varying or ())
            flag = Fact(types[0], (1,) if is_true else None)
            frame = self._enter(body, [Fact(counter), flag, *map(Fact, types[1:])], reach)
            results = frame.results()
            changes = {
                (slot, axis)
                for slot, (given, result) in enumerate(zip(types, results, strict=False))
                for axis in _changing_axes(given, result.type)
            }
            if is_true and not self._truth(results[0]):
                changes.add(_STOPS)
            if self._varying is None or changes <= self._varying:
                break
            self._varying |= changes
        if isinstance(limit, int) and limit > 1:
            self._follow_count(frame, limit)
        length = maximum(limit, 0) if is_true else None
        # A loop that never runs returns its initial values.
        finals = map(union, types[1:], (fact.type for fact in results[1:]))
        stacked = (self._stacked(fact, 0, length) for fact in results[carried + 1 :])
        return [*map(Fact, finals), *stacked]

    def _follow_count(self, body: Frame, count: int) -> None:
        """A loop that took each position of an axis in turn has that axis's length baked in."""
        for outcome in body.outcomes.values():
            view = NodeView(outcome.operator, outcome.inputs)
            slot = entry_for(view.schema).index_slot
            if slot is not None and view.fact(slot).data is None:
                for dim in filter(is_resized, view.fact().dims or ()):
                    self._view.demand(dim, count, 0, strictness=Strictness.SIZE)

    def _lasting(self, slot: int, first: ValueType | None) -> ValueType | None:
        """What holds for a carried value in every iteration."""
        if first is None or self._varying is None or (slot, -1) in self._varying:
            return first and without_shape(first)
        axes = iter(range(MAX_RANK + len(innermost(first).dims or ())))
        varying = self._varying
        return map_dims(first, lambda dim: None if (slot, next(axes)) in varying else dim)

    def _scan(self) -> list[Fact]:
        view, inputs, outputs = self._view, len(self._node.inputs), len(self._node.outputs)
        if view.opset <= 8:
            body = self._body("body", inputs - 1, outputs)
            given = [Fact(ValueType(view.fact(slot).elem, None)) for slot in range(1, inputs)]
            results = self._enter(body, given, Reach.ALWAYS).results()
            return [Fact(fact.type and without_shape(fact.type)) for fact in results]
        states, axes, places = scan_layout(view, inputs, outputs)
        given = [Fact(view.fact(slot).type) for slot in range(inputs)]
        length = None
        for slot, axis in enumerate(axes, states):
            if (dims := given[slot].dims) is not None:
                axis = counted_from_front(axis, len(dims))
                length = view.equal(length, dims[axis], "the scanned lengths", states, slot)
                given[slot] = Fact(ValueType(given[slot].elem, replaced(dims, axis)))
        results = self._enter(self._body("body", inputs, outputs), given, Reach.ALWAYS).results()
        return [*given[:states], *map(self._stacked, results[states:], places, [length] * outputs)]

    def _map(self) -> list[Fact]:
        types = (self._view.fact(slot).type for slot in range(len(self._node.inputs)))
        given = [Fact(each.element if each and each.other else each) for each in types]
        body = self._body("body", len(given), len(self._node.outputs))
        results = self._enter(body, given, Reach.ALWAYS).results()
        return [Fact(wrap("sequence_type", self._outside(fact.type))) for fact in results]

    def _outside(self, part: ValueType | None) -> ValueType | None:
        """A size that comes up within a body may be another in each iteration."""
        return part and map_dims(part, lambda dim: None if is_newer(dim, self._start) else dim)

    def _stacked(self, fact: Fact, axis: int, length: Dim) -> Fact:
        part = self._outside(fact.type)
        if part is None or part.dims is None:
            return Fact(part)
        place = counted_from_front(axis, len(part.dims) + 1)
        return Fact(ValueType(part.elem, (*part.dims[:place], length, *part.dims[place:])))


_STOPS = (-1, -1)
"""Among the varying axes: the body may end its loop early."""


def scan_layout(view: NodeView, inputs: int, outputs: int) -> tuple[int, list[int], list[int]]:
    """The number of a Scan's states, the axis of each further input, and of each further output."""
    scanned = view.attribute("num_scan_inputs")
    is_sound = isinstance(scanned, int) and 0 < scanned <= inputs <= outputs + scanned
    view.require(is_sound, "num_scan_inputs does not suit its inputs and outputs")
    found = []
    for name, length in (
        ("scan_input_axes", scanned),
        ("scan_output_axes", outputs - inputs + scanned),
    ):
        axes = view.attribute(name, [0] * length)
        is_sound = isinstance(axes, list) and [*map(type, axes)] == [int] * length
        view.require(is_sound, f"{name} needs {length} entries")
        found.append(axes)
    return inputs - scanned, found[0], found[1]


def either(first: Fact, second: Fact) -> Fact:
    """What holds for a value that has one of two facts."""
    if first == second:
        return first
    data = None
    if first.data is not None and second.data is not None and first.type == second.type:
        data = tuple(a if a == b else None for a, b in zip(first.data, second.data, strict=True))
    return Fact(union(first.type, second.type), data)


def _scalar(body: Scope, slot: int, elem: int) -> ValueType:
    """Runtimes pass a Loop's counter and condition in the shape that its body declares."""
    declared = read_type(body.graph.input[slot].type)
    return ValueType(elem, (1,) if declared and len(declared.dims or ()) == 1 else ())


def _changing_axes(given: ValueType | None, result: ValueType | None) -> list[int]:
    old, new = (each and innermost(each).dims for each in (given, result))
    if old is None:
        return []
    if new is None or len(old) != len(new):
        return [-1]
    return [axis for axis, dim in enumerate(old) if dim is not None and not same(dim, new[axis])]
