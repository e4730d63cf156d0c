"""Changing a static batch size: analysis, edits, and a check of the result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from onnxtext.analysis.trace import Trace, new_failures
from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model, Value
from onnxtext.ops.batching.changes import Obstacle, Plan, SetSizes
from onnxtext.ops.batching.layout import Batch, Layout
from onnxtext.ops.batching.sites import Site, Tensor
from onnxtext.ops.dims import Dims, differ
from onnxtext.ops.table import entry_of
from onnxtext.transforms.batch.applying import Applier
from onnxtext.transforms.batch.functions import find_gauges, separate_calls
from onnxtext.transforms.batch.inputs import set_input_dim, states_among
from onnxtext.transforms.batch.placement import place
from onnxtext.transforms.batch.sharing import settle_repeats
from onnxtext.transforms.declarations import drop_unproven_sizes
from onnxtext.transforms.edit import Edit


class Request(NamedTuple):
    batch: Batch
    shapes: Mapping[str, Dims]
    """Those of the inputs, at the old size."""
    axes: Mapping[str, int]
    """For each input that has a batch, where it is expected. The first is certain."""
    is_guess: bool
    """Whether inputs may be added or left out where the graph shows that."""


class Planned(NamedTuple):
    trace: Trace
    plan: Plan


def rebatch(edit: Edit, request: Request) -> list[str]:
    """Returns the inputs that have the new batch. Raises Obstacle."""
    model, batch = edit.model, request.batch
    while True:
        trace, plan = _analyse(model, request)
        gauges = find_gauges(trace, batch)
        copies = separate_calls(trace, plan, gauges)
        if not copies:
            break
        edit.details += [f"function {quoted(name)} is a copy for other edits" for name in copies]
    edit.update_declarations()
    applier, done = Applier(edit, batch, gauges), set()
    for site, changes in plan.items():
        # The calls of a function have the same edits by now, and share its nodes.
        key = site.node, site.kind, *(site.ports or ())
        if changes and key not in done:
            done.add(key)
            for change in changes:
                applier.apply(site, change)
    applier.store_constants()
    inputs = _batch_axes(trace.inputs)
    for name, axis in inputs.items():
        set_input_dim(Value(model.main, name), axis, batch.new)
    measuring = [it for it in model.journal.touched if entry_of(it).family == "measure"]
    edit.settle()
    edit.details += applier.report()
    _check(trace, batch)
    edit.update_declarations()
    if read := [value for node in measuring if (value := node.input(0)) and value.producer]:
        drop_unproven_sizes(read, Analysis.of(model))
    edit.correspondence.change_batch(inputs, _batch_axes(trace.outputs))
    return list(inputs)


def is_batch(model: Model, request: Request) -> bool:
    """Whether the samples along an axis are independent of each other."""
    try:
        _analyse(model, request)
    except Obstacle:
        return False
    return True


def _batch_axes(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {name: max(it.layouts[0].axis, 0) for name, it in tensors.items() if it.layouts}


def _analyse(model: Model, request: Request) -> Planned:
    batch, shapes, axes, is_guess = request
    try:
        trace, plan = _attempt(model, request, axes)
    except Obstacle as obstacle:
        # A list of one number may be a setting rather than a batch.
        leader = next(iter(axes))
        fewer = {name: axes[name] for name in axes if name == leader or len(shapes[name]) > 1}
        if not is_guess or fewer == axes:
            raise
        try:
            trace, plan = _attempt(model, request, axes := fewer)
        except Obstacle:
            raise obstacle from None
    if is_guess and (states := states_among(trace, plan, batch.old)):
        trace, plan = _attempt(model, request, {**axes, **dict.fromkeys(states, 0)})
    settle_repeats(plan, batch)
    for site in reversed(plan):
        _keep_needed_sizes(plan, site)
    return Planned(trace, plan)


def _attempt(model: Model, request: Request, axes: Mapping[str, int]) -> Planned:
    trace = Trace(model, request.shapes)
    layouts: dict[str, list[Layout]] = {}
    for name, expected in axes.items():
        fitting = [at for at, dim in enumerate(request.shapes[name]) if dim == request.batch.old]
        fitting.sort(key=lambda axis: axis != expected)
        layouts[name] = [Layout(axis) for axis in (fitting if layouts else fitting[:1])]
    return Planned(trace, place(trace, layouts, request.batch))


def _keep_needed_sizes(plan: Plan, site: Site) -> None:
    """Drop new sizes that equal the present ones, and hand others to the Concat that lists them."""
    for change in plan[site][:]:
        if isinstance(change, SetSizes) and (
            change.wanted == change.present or _hand_to_concat(plan, site, change)
        ):
            plan[site].remove(change)


def _hand_to_concat(plan: Plan, site: Site, change: SetSizes) -> bool:
    tensor = site.input(change.slot) if site.has_input(change.slot) else None
    concat = tensor and tensor.producer
    if not tensor or not concat or concat.kind != "Concat" or plan[concat]:
        return False
    lengths: Any = [
        part.fact.dims[0] if part and part.fact.dims else None for part in concat.inputs
    ]
    is_private = len(tensor.readers) == 1 and concat.calls == site.calls
    if not is_private or not all(isinstance(length, int) for length in lengths):
        return False
    if not sum(lengths) == len(change.wanted) == len(change.present):
        return False
    for slot, (start, end) in enumerate(pairwise(accumulate(lengths, initial=0))):
        present, wanted = (
            tuple(it if it.source is None else it._replace(source=it.source - start) for it in part)
            for part in (change.present[start:end], change.wanted[start:end])
        )
        plan[concat].append(
            replace(change, slot=slot, present=present, wanted=wanted, attribute="")
        )
    return True


def _check(old: Trace, batch: Batch) -> None:
    """Walk the edited model afresh: each tensor must have the shape that its layout promises."""
    # A symbol must stand for more than the old size, so it is tried at the next one.
    trial = batch if isinstance(batch.new, int) else batch._replace(new=batch.old + 1)
    shapes = {
        name: trial.resized(tensor.layouts[0], tensor.dims) if tensor.layouts else tensor.dims
        for name, tensor in old.inputs.items()
        if tensor.fact.dims is not None
    }
    new = Trace(old.model, shapes)
    for site in new_failures(new, old):
        raise Obstacle(site, f"would not fit its inputs at a batch of {trial.new}")
    found = {(tensor.calls, tensor.value): tensor.fact.dims for tensor in new.tensors()}
    for tensor in old.tensors():
        dims = found.get((tensor.calls, tensor.value))
        if tensor.layouts and tensor.producer and tensor.fact.dims is not None and dims is not None:
            promised = trial.resized(tensor.layouts[0], tensor.dims)
            if len(promised) != len(dims) or any(map(differ, promised, dims)):
                reason = f"would not give the expected shape at a batch of {trial.new}"
                raise Obstacle(tensor.producer, reason)
