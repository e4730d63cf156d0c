"""A function has one body, but each of its calls may need other edits in it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from onnxtext.analysis.trace import Trace
from onnxtext.graph.builder import numbered_name
from onnxtext.graph.model import Model, Node, Scope
from onnxtext.ops.batching.changes import Plan
from onnxtext.ops.batching.layout import Batch, size_at
from onnxtext.ops.batching.sites import Calls
from onnxtext.transforms.batch.size_nodes import Gauge


def find_gauges(trace: Trace, batch: Batch) -> dict[Calls, Gauge | None]:
    gauges: dict[Calls, Gauge | None] = {}
    for calls, given in trace.given.items():
        found = (
            Gauge(name, max(layout.axis, 0), size // batch.old)
            for name, tensor in given.items()
            for layout in (tensor.layouts if tensor and tensor.is_batched else ())
            if tensor and isinstance(size := size_at(tensor.dims, layout.axis), int) and size
        )
        gauges[calls] = next(found, None)
    return gauges


def separate_calls(trace: Trace, plan: Plan, gauges: dict[Calls, Gauge | None]) -> list[str]:
    """Give calls that need different edits copies of their function. Returns the new names.

    Only the outermost calls that differ are separated, so the model must be analysed again.
    """
    model = trace.model
    edits: dict[Calls, list[Any]] = {calls: [] for calls in trace.given}
    for site, changes in plan.items():
        for depth in range(1, len(site.calls) + 1) if changes else ():
            entry = site.calls[depth:], site.node, tuple(changes), gauges[site.calls]
            edits[site.calls[:depth]].append(entry)
    variants: defaultdict[Scope | None, dict[Any, list[Calls]]] = defaultdict(dict)
    for calls in filter(None, edits):
        variants[model.function_of(calls[-1])].setdefault(tuple(edits[calls]), []).append(calls)
    names = []
    for function, groups in variants.items():
        callers = [{calls[-1] for calls in group} for group in groups.values()]
        # Where one node makes calls that differ, the function around it is separated first.
        if function and len(set().union(*callers)) == sum(map(len, callers)):
            names += [_copy_for(model, function, nodes) for nodes in callers[1:]]
    return names


def _copy_for(model: Model, function: Scope, callers: set[Node]) -> str:
    copy = model.proto.functions.add()
    copy.CopyFrom(function.proto)  # type: ignore[arg-type]
    copy.name = numbered_name(copy.name, {name for _, name, _ in model.functions})
    model.add_function(copy)
    for node in callers:
        with node.editing() as proto:
            proto.op_type = copy.name
    return copy.name
