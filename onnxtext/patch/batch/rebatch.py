"""Changing a static batch size: analysis, edits, and a check of the result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model
from onnxtext.graph.types import Dims, ValueType, contradicts
from onnxtext.patch.batch.changes import Obstacle, Plan, SetSizes
from onnxtext.patch.batch.declarations import resize_declarations
from onnxtext.patch.batch.editor import Editor
from onnxtext.patch.batch.fit import new_misfits
from onnxtext.patch.batch.functions import find_gauges, separate_calls
from onnxtext.patch.batch.inputs import states_among
from onnxtext.patch.batch.layout import Batch, Layout
from onnxtext.patch.batch.placement import place
from onnxtext.patch.batch.sharing import settle_repeats
from onnxtext.patch.batch.sites import Site, Tensor
from onnxtext.patch.batch.trace import Trace
from onnxtext.patch.edit import Edit

_TRIAL_SIZE = 7


class Request(NamedTuple):
    batch: Batch
    shapes: Mapping[str, Dims]
    """Those of the inputs, at the old size."""
    axes: Mapping[str, int]
    """For each input that has a batch, where it is expected. The first is certain."""
    is_guess: bool
    """Whether inputs may be added or left out where the graph shows that."""


class Analysis(NamedTuple):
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
    resize_declarations(trace, batch)
    editor, done = Editor(edit, batch, gauges), set()
    for site, changes in plan.items():
        # The calls of a function have the same edits by now, and share its nodes.
        key = site.node, site.kind, *(site.ports or ())
        if changes and key not in done:
            done.add(key)
            for change in changes:
                editor.apply(site, change)
    editor.store_constants()
    edit.settle()
    edit.details += editor.report()
    _check(trace, batch)
    inputs = _batch_axes(trace.inputs)
    edit.correspondence.change_batch(inputs, _batch_axes(trace.outputs))
    return list(inputs)


def _batch_axes(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {name: max(it.layouts[0].axis, 0) for name, it in tensors.items() if it.layouts}


def _analyse(model: Model, request: Request) -> Analysis:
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
    return Analysis(trace, plan)


def _attempt(model: Model, request: Request, axes: Mapping[str, int]) -> Analysis:
    trace = Trace(model, request.shapes, as_declared=True)
    layouts: dict[str, list[Layout]] = {}
    for name, expected in axes.items():
        fitting = [at for at, dim in enumerate(request.shapes[name]) if dim == request.batch.old]
        fitting.sort(key=lambda axis: axis != expected)
        layouts[name] = [Layout(axis) for axis in (fitting if layouts else fitting[:1])]
    return Analysis(trace, place(trace, layouts, request.batch))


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
    """Infer the edited model afresh: each tensor must have the shape that its layout promises."""
    trial = batch if isinstance(batch.new, int) else batch._replace(new=_TRIAL_SIZE)
    shapes = {
        name: trial.resized(tensor.layouts[0], tensor.dims)
        for name, tensor in old.inputs.items()
        if tensor.layouts
    }
    new = Trace(old.model, shapes, as_declared=False)
    for site in new_misfits(new, old):
        raise Obstacle(site, f"would not fit its inputs at a batch of {trial.new}")
    found = {(tensor.calls, tensor.value): tensor.fact.dims for tensor in new.tensors()}
    for tensor in old.tensors():
        if tensor.layouts and tensor.producer and tensor.fact.dims is not None:
            promised = ValueType(0, trial.resized(tensor.layouts[0], tensor.dims))
            if contradicts(promised, ValueType(0, found.get((tensor.calls, tensor.value)))):
                reason = f"would not give the expected shape at a batch of {trial.new}"
                raise Obstacle(tensor.producer, reason)
