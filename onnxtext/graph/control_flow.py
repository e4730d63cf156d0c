"""How If, Loop, Scan and SequenceMap pass types into their bodies and back out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnxtext.codec.datatypes import BOOL, INT64
from onnxtext.graph.application import MALFORMED, Application, Outcome
from onnxtext.graph.types import (
    UNKNOWN,
    Dim,
    Fact,
    ValueType,
    contradicts,
    union,
    unwrap,
    without_shape,
    wrap,
)

Types = list[ValueType | None]


def body_inputs(node: Application) -> Types:
    """The types of a body's inputs in its first iteration, as far as they are known."""
    types = [node.input(slot).type for slot in range(len(node.inputs))]
    with suppress(*MALFORMED):
        if node.op_type == "Loop":
            return [ValueType(INT64, None), ValueType(BOOL, None), *types[2:]]
        if node.op_type == "SequenceMap":
            return [unwrap(outer)[1] if outer and outer.other else outer for outer in types]
        if node.op_type == "Scan" and node.opset > 8:
            states, axes = _scanned(node)
            return types[:states] + list(map(_without_axis, types[states:], axes))
    return []


def lasting_type(node: Application, first: ValueType | None) -> ValueType | None:
    """What holds for a body's input in every iteration. Only a Loop may change its shape."""
    return without_shape(first) if first and node.op_type == "Loop" else first


def outputs_of(node: Application, bodies: Mapping[str, Sequence[Fact]], count: int) -> Outcome:
    """A node's `count` outputs, given those of its bodies by attribute name."""
    with suppress(*MALFORMED):
        if node.op_type == "If":
            return _branch(node, bodies["then_branch"], bodies["else_branch"], count)
        results = [fact.type for fact in bodies["body"]]
        types = _ITERATIONS[node.op_type](node, results)
        given = len(results) - (node.op_type == "Loop")
        if given != count:
            return Outcome(failure=f"The body gives {given} outputs, but the node has {count}")
        return Outcome(tuple(map(Fact, types)))
    return Outcome()


def _branch(node: Application, then: Sequence[Fact], other: Sequence[Fact], count: int) -> Outcome:
    if not len(then) == len(other) == count:
        counts = f"{len(then)} and {len(other)}"
        return Outcome(failure=f"The branches give {counts} outputs, but the node has {count}")
    outputs = []
    for first, second in zip(then, other, strict=True):
        if first.elem and second.elem and first.elem != second.elem:
            return Outcome(failure=f"One branch gives {first.type} and the other {second.type}")
        outputs.append(first if first == second else Fact(union(first.type, second.type)))
    taken = {(1,): then, (0,): other}.get(node.input(0).data, outputs)  # type: ignore[arg-type]
    return Outcome(tuple(taken))


def _loop(node: Application, results: Types) -> Types:
    initial = [(fact or UNKNOWN).type for fact in node.inputs[2:]]
    carried, stacked = results[1 : 1 + len(initial)], results[1 + len(initial) :]
    # A loop that never runs returns its initial values.
    return [*map(union, initial, carried), *(_with_axis(each, 0, None) for each in stacked)]


def _scan(node: Application, results: Types) -> Types:
    if node.opset <= 8:
        return [result and without_shape(result) for result in results]
    states, axes = _scanned(node)
    scanned = node.input(states).dims
    length = scanned[axes[0]] if scanned else None
    stacked = results[states:]
    places = node.attributes.get("scan_output_axes", [0] * len(stacked))
    return [
        *map(_final_state, results[:states], (node.input(slot).type for slot in range(states))),
        *(_with_axis(each, axis, length) for each, axis in zip(stacked, places, strict=True)),
    ]


def _final_state(result: ValueType | None, initial: ValueType | None) -> ValueType | None:
    return initial if initial and not contradicts(result, initial) else result


def _sequence_map(node: Application, results: Types) -> Types:
    return [result and wrap("sequence_type", result) for result in results]


def _scanned(node: Application) -> tuple[int, list[int]]:
    """The number of a Scan's state inputs, and the scanned axis of each input behind them."""
    count = min(node.attributes["num_scan_inputs"], len(node.inputs))
    return len(node.inputs) - count, node.attributes.get("scan_input_axes", [0] * count)


def _without_axis(whole: ValueType | None, axis: int) -> ValueType | None:
    if whole is None or whole.dims is None:
        return whole
    dims = list(whole.dims)
    del dims[axis]
    return ValueType(whole.elem, tuple(dims))


def _with_axis(part: ValueType | None, axis: int, length: Dim) -> ValueType | None:
    if part is None or part.dims is None:
        return part
    place = range(len(part.dims) + 1)[axis]
    return ValueType(part.elem, (*part.dims[:place], length, *part.dims[place:]))


_ITERATIONS = {"Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}
