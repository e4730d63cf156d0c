"""Decides where the batch lies in each tensor, and so which edits each node needs.

A rule gives a node's options for the layouts that its inputs may still have. Each node that is
added strikes out the layouts that it can't take, upstream and downstream, so a Reshape's choice
is often made by a distant consumer. That only keeps the edits few. What makes them right is the
second pass, in which each node takes one option for the layouts that its inputs really have.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from onnxtext.analysis.trace import Trace
from onnxtext.diagnostics import quoted
from onnxtext.ops.batching import sites
from onnxtext.ops.batching.changes import (
    BatchRule,
    Become,
    Change,
    Move,
    Obstacle,
    Option,
    Plan,
    SetSizes,
    old_sizes,
    set_sizes,
)
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site, Tensor
from onnxtext.ops.families.control_flow import LINK_RULES
from onnxtext.ops.table import entry_for
from onnxtext.ops.types import spell_dims
from onnxtext.ops.view import Misfit, Unknown
from onnxtext.transforms.batch.scaling import measured, scaling_of


def place(trace: Trace, inputs: Mapping[str, list[Layout]], batch: Batch) -> Plan:
    """Leaves one layout in each batched tensor. `inputs` lists those that each input may have."""
    seeds = [trace.inputs[name] for name in inputs]
    _mark_batched(seeds)
    solver = _Solver(batch)
    for tensor, layouts in zip(seeds, inputs.values(), strict=True):
        tensor.layouts = layouts
    for site in trace.sites:
        if any(tensor and tensor.is_batched for tensor in (*site.inputs, *site.outputs)):
            solver.add(site)
        elif entry_for(site.schema).is_random:
            raise Obstacle(site, "would draw the same numbers for all samples")
    for tensor in seeds:
        solver.settle(tensor, tensor.layouts[0])
    plan = {}
    for site in trace.sites:
        changes = solver.decide(site) if site in solver.options else []
        plan[site] = _follow_sizes(site, changes, batch) + changes
    return plan


def _mark_batched(seeds: Iterable[Tensor]) -> None:
    pending = list(seeds)
    while pending:
        tensor = pending.pop()
        if tensor.is_batched:
            continue
        tensor.is_batched = True
        for site in tensor.readers:
            if _family(site) != "measure":
                pending += filter(None, site.outputs)
            if site.kind == sites.LOOP_EXIT:
                pending.append(site.input(1))


def _follow_sizes(site: Site, changes: list[Change], batch: Batch) -> list[Change]:
    """Pass on which entries grow with the batch, or else hold the site's inputs at the old size."""
    scaled = [slot for slot, tensor in enumerate(site.inputs) if tensor and tensor.scaling]
    if scaled and not site.batched_slots:
        scaling = scaling_of(site, batch)
        if scaling is not None:
            site.result.scaling = scaling
            return []
        if site.kind == sites.OUTPUT:
            raise Obstacle(site, f"gives away the batch size in {_name(site.input(0))}")
    if any(isinstance(change, Become) for change in changes):
        return []
    settled = {change.slot for change in changes if isinstance(change, SetSizes)}
    return [set_sizes(site, slot, old_sizes(site, slot)) for slot in scaled if slot not in settled]


class _Solver:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.options: dict[Site, list[Option]] = {}
        """Those still open. They leave out the inputs whose batch will be moved."""
        self._answers: dict[Hashable, list[Option]] = {}
        """Layers repeat, so most questions to the rules do too."""

    def add(self, site: Site) -> None:
        options = self._options(site)
        fewest = min(len(_misplaced(site, option)) for option in options)
        kept = []
        for option in options:
            if len(moved := _misplaced(site, option)) == fewest:
                inputs = {slot: it for slot, it in option.inputs.items() if slot not in moved}
                kept.append(option._replace(inputs=inputs))
        self.options[site] = kept
        for slot, tensor in enumerate(site.outputs):
            if tensor and tensor.is_batched:
                tensor.layouts = list(dict.fromkeys(option.outputs[slot] for option in kept))
        self._narrow([site])

    def decide(self, site: Site) -> list[Change]:
        del self.options[site]
        option = min(
            self._options(site),
            key=lambda option: (not _suits_readers(site, option), len(_misplaced(site, option))),
        )
        moves: list[Change] = [
            Move(slot, site.input(slot).layouts[0], option.inputs[slot], site.input(slot).dims)
            for slot in _misplaced(site, option)
        ]
        for tensor, layout in zip(site.outputs, option.outputs, strict=False):
            if tensor:
                self.settle(tensor, layout)
        if _family(site) == "measure" and any(site.outputs):
            site.result.scaling = measured(site, option.inputs[0], self.batch)
        return [*moves, *option.changes]

    def settle(self, tensor: Tensor, layout: Layout) -> None:
        if tensor.layouts != [layout]:
            tensor.layouts = [layout]
            self._narrow([*tensor.readers])

    def _narrow(self, pending: list[Site]) -> None:
        """Strike out layouts that no option has. The last ones stay: a move can reconcile them."""
        while pending:
            site = pending.pop()
            options = self.options.get(site, ())
            alive = [it for it in options if not _misplaced(site, it) and _suits_readers(site, it)]
            if not alive:
                continue
            self.options[site] = alive
            for tensor, layouts in _supported(site, alive):
                kept = [layout for layout in tensor.layouts if layout in layouts]
                if 0 < len(kept) < len(tensor.layouts):
                    tensor.layouts = kept
                    pending += filter(None, [tensor.producer, *tensor.readers])

    def _options(self, site: Site) -> list[Option]:
        question = _question(site)
        if question not in self._answers:
            self._answers[question] = self._ask_rule(site)
        return self._answers[question]

    def _ask_rule(self, site: Site) -> list[Option]:
        rule = _require_known(site)
        try:
            options = self._feasible(site, rule(site, self.batch))
            if not options and self.batch.old == 1:
                with self._widened(site):
                    options = list(rule(site, self.batch))
                options = self._feasible(site, options)
        except Unknown:
            raise Obstacle(site, "has axes or sizes that are known only at run time") from None
        except Misfit as misfit:
            raise Obstacle(site, f"is not valid as it is: {misfit.reason}") from None
        if _family(site) == "reduction" and 0 in site.batched_slots:
            # Tucking the batch into another axis would hide that the model reduces over it.
            tensor = site.input(0)
            alone = [it for it in tensor.layouts if self.batch.fills(it, tensor.dims)]
            if tensor.layouts[0] in alone and not any(it.inputs[0] in alone for it in options):
                options = []
        if not options:
            raise Obstacle(site, _why_no_option(site))
        return options

    def _feasible(self, site: Site, options: Iterable[Option]) -> list[Option]:
        """Only a batch of 1 can be moved: all its layouts hold the same data."""
        may_move = self.batch.old == 1 and site.kind != sites.OUTPUT
        return [
            option
            for option in options
            if all(may_move and site.port(slot) for slot in _misplaced(site, option))
        ]

    @contextmanager
    def _widened(self, site: Site) -> Iterator[None]:
        """Admit the layouts that a move can give, in place of a node that an optimizer dropped."""
        narrow = {site.input(slot): site.input(slot).layouts for slot in site.batched_slots}
        for tensor, layouts in narrow.items():
            dims = tensor.dims
            is_folded = not any(self.batch.fills(layout, dims) for layout in layouts)
            others = []
            # A batch with an axis of its own leaves it only for a layer, which dictates the place.
            if is_folded or _family(site) == "layer":
                others += [Layout(axis) for axis, dim in enumerate(dims) if dim == 1]
            if is_folded:
                others += [*map(Layout, range(len(dims))), PREPENDED]
            if site.kind == "Expand" or _family(site) == "elementwise":
                others += map(Layout, range(len(dims) - len(site.result.dims), 0))
            tensor.layouts = list(dict.fromkeys([*layouts, *others]))
        try:
            yield
        finally:
            for tensor, layouts in narrow.items():
                tensor.layouts = layouts


def rule_of(site: Site) -> BatchRule | None:
    return LINK_RULES.get(site.kind) or entry_for(site.schema).batch


def _family(site: Site) -> str:
    return entry_for(site.schema).family


def _question(site: Site) -> Hashable:
    """All that a rule may look at."""
    inputs = [it and (it.fact, it.scaling, not it.producer, *it.layouts) for it in site.inputs]
    outputs = [it and (it.fact, not it.readers) for it in site.outputs]
    return (
        site.kind,
        site.operator,
        site.link_axis,
        tuple(inputs),
        tuple(outputs),
        *site.batched_slots,
    )


def _misplaced(site: Site, option: Option) -> list[int]:
    return [slot for slot, it in option.inputs.items() if it not in site.input(slot).layouts]


def _suits_readers(site: Site, option: Option) -> bool:
    pairs = zip(site.outputs, option.outputs, strict=False)
    return all(layout in tensor.layouts for tensor, layout in pairs if tensor)


def _supported(site: Site, options: list[Option]) -> Iterator[tuple[Tensor, set[Layout]]]:
    for slot in options[0].inputs:
        if all(slot in option.inputs for option in options):
            yield site.input(slot), {option.inputs[slot] for option in options}
    for slot, tensor in enumerate(site.outputs):
        if tensor and tensor.is_batched:
            yield tensor, {option.outputs[slot] for option in options}


def _require_known(site: Site) -> BatchRule:
    if site.kind == sites.CONDITION:
        raise Obstacle(site, "decides for all samples at once, by a value that differs among them")
    if _family(site) == "mixing":
        raise Obstacle(site, "would mix the samples")
    rule = rule_of(site)
    if rule is None:
        raise Obstacle(site, "gets the batch, and there is no rule for its operator")
    if site.failure:
        raise Obstacle(site, f"is not valid as it is: {site.failure}")
    for tensor in site.outputs:
        if tensor and tensor.is_batched and tensor.fact.dims is None and tensor.readers:
            hint = "declare it with set_shape"
            raise Obstacle(site, f"gives {_name(tensor)}, whose rank is unknown", hint)
    return rule


def _why_no_option(site: Site) -> str:
    places = " and ".join(
        f"axis {max(tensor.layouts[0].axis, 0)} of {_name(tensor)} {_shape(tensor)}"
        for tensor in dict.fromkeys(map(site.input, site.batched_slots))
    )
    if site.kind == sites.OUTPUT:
        return f"would interleave the samples with other data along {places}"
    return f"would mix the samples, which lie along {places}"


def _shape(tensor: Tensor) -> str:
    return spell_dims(tensor.dims)


def _name(tensor: Tensor) -> str:
    return quoted(tensor.value.name)
