"""The first lines of a report: interface, operators, weights, size, and the numbers' verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxtext.codec.tensors import all_tensors, byte_size
from onnxtext.diagnostics import abridged, counted
from onnxtext.graph.model import Model
from onnxtext.review.diffing.findings import Change, Section
from onnxtext.review.fixed_values import goes_by_name
from onnxtext.review.spelling import operator, spell_size

_STATES = {"changed": "changed", "derived": "changed", "added": "new", "removed": "gone"}
_MOST_OPERATORS = 12


class Numbers(NamedTuple):
    """What running both models showed."""

    verdict: str
    lines: Sequence[str]
    errors: Sequence[tuple[str, float]] = ()
    """The relative error behind each node that could be compared, in the order of the graph."""
    data: Any = None
    """All of it, for JSON."""


def summarise(old: Model, new: Model, changes: Sequence[Change], parameters: int) -> dict[str, Any]:
    """`parameters` counts the large scales and zero points that belong to quantised weights."""
    before, after = _operators(old), _operators(new)
    weights = dict.fromkeys(("identical", "changed", "new", "gone", "unknown"), 0)
    for change in changes:
        if change.is_weight and change.section is Section.WEIGHTS and not change.is_covered:
            weights[_STATES.get(change.action, "unknown")] += 1
    tensors = [list(all_tensors(side.proto)) for side in (old, new)]
    accounted = weights["changed"] + weights["new"] + weights["unknown"] + parameters
    weights["identical"] = max(0, sum(map(goes_by_name, tensors[1])) - accounted)
    return {
        "interface_changed": any(change.section is Section.INTERFACE for change in changes),
        "nodes": [before.total(), after.total()],
        "operators": {name: [before[name], after[name]] for name in {**before, **after}},
        "weights": weights,
        "tensor_bytes": [sum(map(byte_size, side)) for side in tensors],
    }


def _operators(model: Model) -> Counter[str]:
    nodes = list(model.nodes())
    kinds = [(node.op_type, node.proto.domain, node.proto.overload) for node in nodes]
    examples, found = dict(zip(kinds, nodes, strict=True)), Counter[str]()
    for kind, count in Counter(kinds).items():
        found[operator(examples[kind])] += count
    return found


def summary_rows(summary: dict[str, Any], numbers: Numbers | None) -> Iterator[tuple[str, str]]:
    if numbers:
        yield "Numbers", numbers.verdict
        yield from (("", line) for line in numbers.lines)
    yield "Interface", "changed" if summary["interface_changed"] else "the same"
    before, after = summary["nodes"]
    moved = [(name, a, b) for name, (a, b) in summary["operators"].items() if a != b]
    moved.sort(key=lambda row: -abs(row[1] - row[2]))
    if moved:
        yield "Operators", f"{before:,} -> {counted(after, 'node')}"
        words = [f"{name} {a:,} -> {b:,}" for name, a, b in moved[:_MOST_OPERATORS]]
        yield "", abridged(words, _MOST_OPERATORS, len(moved))
    else:
        yield "Operators", f"{counted(after, 'node')}, as many of each as before"
    weights = [f"{count:,} {state}" for state, count in summary["weights"].items() if count]
    yield "Weights", ", ".join(weights) or "none"
    yield (
        "Size",
        " -> ".join(map(spell_size, dict.fromkeys(summary["tensor_bytes"]))) + " in tensors",
    )
