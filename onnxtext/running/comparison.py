"""Running two models on the same inputs, and comparing what comes out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Code, abridged, listed, quoted
from onnxtext.graph.model import Model, Value
from onnxtext.review.randomness import is_random
from onnxtext.running.changed_constants import ChangedConstant, ChangedConstants
from onnxtext.running.closeness import (
    Closeness,
    are_identical,
    closeness,
    combined,
    unlike,
)
from onnxtext.running.coverage import Changes, gates_of, subgraphs_of
from onnxtext.running.divergence import Divergence
from onnxtext.running.feeds import Feeder, NoData, Recipe
from onnxtext.running.freed_dims import try_freed_dims
from onnxtext.running.given import check_request, check_settings, read_arrays
from onnxtext.running.interfaces import Interfaces, Slot
from onnxtext.running.judge import Judge
from onnxtext.running.noise import EXTREME, VARIED
from onnxtext.running.report import (
    ComparedOutput,
    Report,
    folded,
    spell_errors,
)
from onnxtext.running.runs import Feeding, Run
from onnxtext.running.runtime import (
    CannotRun,
    Runner,
    Runtime,
    running,
)
from onnxtext.running.size_solver import Need
from onnxtext.running.tracing import Tracing
from onnxtext.transforms.correspondence import Correspondence

OUTPUTS_DIFFER = Code("outputs-differ", "Two models give different outputs for the same inputs.")
NO_LONGER_RUNS = Code("no-longer-runs", "The new model fails on inputs that the old one takes.")
FREED_DIM_FAILS = Code("freed-dim-fails", "A dim became free, but runs only at its old size.")
NOT_COMPARED = Code("not-compared", "Two models, or a part, could not be compared.", "warning")

_GIVE_INPUTS = "if the made-up data is at fault, give real data with --inputs, or sizes with --size"
_LEAD_THERE = "give data that leads there with --inputs"
_MOST_CONSTANTS_TRIED = 64
_ENOUGH_RUNS = 4
"""So many show the scale of an output, and how large a difference is."""


def compare(
    old: Skeleton,
    new: Skeleton,
    correspondence: Correspondence | None = None,
    *,
    inputs: Path | Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] = {},
    seed: int = 0,
    tolerance: float | None = None,
    trace: bool = False,
    providers: Sequence[str] = (),
    custom_ops: Sequence[Path] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Without a correspondence, inputs and outputs are paired by name, and else by position.

    `progress` is told what begins next.
    """
    check_settings(seed, tolerance)
    runtime = Runtime(providers, custom_ops)
    runtime.session_options()
    interfaces = Interfaces(Model(old), Model(new), correspondence)
    given = read_arrays(inputs) if isinstance(inputs, Path) else inputs or {}
    slots = interfaces.slots(given)
    alone, frozen = interfaces.new_slots(slots), interfaces.correspondence.frozen
    check_request(slots + alone, {name: given[name] for name in given if name not in frozen}, sizes)
    comparison = _Comparison(interfaces, runtime, given, sizes, seed, tolerance, progress)
    obstacle = _randomness(interfaces) or interfaces.obstacle(slots)
    if cut := [name for name in interfaces.cuts if name in given]:
        obstacle = f"the old model computes {listed(cut)}, and can't be given it"
    if obstacle:
        comparison.give_up(obstacle)
    if obstacle or not comparison.run_both(slots, trace=trace):
        comparison.run_new_alone(alone)
    return comparison.report


def _randomness(interfaces: Interfaces) -> str:
    for side, model in (("new", interfaces.new), ("old", interfaces.old)):
        if node := next(filter(is_random, model.nodes()), None):
            return f"the {side} model draws random numbers, in {node.path}"
    return ""


@dataclass
class _Comparison:
    interfaces: Interfaces
    runtime: Runtime
    given: Mapping[str, Any]
    sizes: Mapping[str, int]
    seed: int
    tolerance: float | None
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        self.old, self.new = self.interfaces.old, self.interfaces.new
        self.correspondence = self.interfaces.correspondence
        self.report = Report()
        self.runs: list[Run] = []
        self.gates = gates_of(self.new)
        self.closed = {
            (node, slot) for nodes in self.gates.values() for node in nodes for slot in (1, 2)
        }
        """The sides of the new model's Where nodes that no run has chosen so far."""
        self.failures: list[CannotRun] = []
        """Those of the new model, on data that the old one took."""
        self.unsteady: list[str] = []
        """The outputs that the old model does not repeat."""
        self.judge = Judge(self.interfaces, self.tolerance)
        self.idle = {model: subgraphs_of(model) for model in (self.old, self.new)}
        """The subgraphs that no run has entered so far."""

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.interfaces.pairing)

    @cached_property
    def constants(self) -> ChangedConstants:
        return ChangedConstants(self.changes)

    def give_up(self, reason: str, hint: str = "") -> None:
        self.report.diagnostics.append(NOT_COMPARED(f"not compared: {reason}", hint=hint))

    def run_new_alone(self, slots: Sequence[Slot]) -> None:
        hint = ""
        try:
            self.progress("running the new model")
            with running(self.new, self.runtime) as runner:
                hint = _GIVE_INPUTS
                feeder = Feeder([self.new], slots, self.given, self.sizes, self.seed)
                feeding, recipe = Feeding(self.interfaces, feeder), feeder.recipes()[0]
                run = feeding.first_good(recipe, lambda feed: [runner.run(feeding.new_feeds(feed))])
        except (CannotRun, NoData) as reason:
            self.give_up(f"onnxruntime can't run the new model: {reason}", hint)
        else:
            self.report.inputs = feeding.fed_inputs([run])
            self.report.ran_new = True

    def run_both(self, slots: Sequence[Slot], *, trace: bool) -> bool:
        """Returns False if the old model does not run. One model is in memory at a time."""
        self.feeder = self._feeder_for(slots)
        self.feeding = Feeding(self.interfaces, self.feeder)
        try:
            failures = self._run_old(self.feeder.recipes())
        except CannotRun as reason:
            self.give_up(f"onnxruntime can't run the old model: {reason}")
            return False
        if not self.runs:
            self.give_up(f"onnxruntime can't run the old model: {failures[0]}", _GIVE_INPUTS)
            return False
        try:
            self._run_new()
            if self._find_unsteady():
                self._run_new()
            if self._agrees:
                self._aim_at_changes()
        except CannotRun as reason:
            self._note_failure(reason)
            return True
        if self.failures and not any(run.differing for run in self.runs):
            return True
        # On a CPU, onnxruntime computes much of FLOAT16 in FLOAT, which hides an overflow.
        if trace or (self._agrees and self.judge.is_newly_half):
            found = self._trace()
            self.report.trace = found if trace else None
            if found and (overflow := found.overflow) and overflow.needed and self._agrees:
                doubt = f"{overflow.node.label} overflows FLOAT16, which these runs did not show"
                self.give_up(doubt, "" if trace else overflow.advice)
        return True

    def _note_failure(self, reason: CannotRun) -> None:
        if reason.is_unsupported:
            self.give_up(f"onnxruntime can't run the new model: {reason}")
        else:
            message = f"the old model runs in onnxruntime, but the new one fails: {reason}"
            self.report.diagnostics.append(NO_LONGER_RUNS(message))

    @property
    def _agrees(self) -> bool:
        return self.report.verdict in ("equal", "partly compared")

    def _run_old(self, recipes: Sequence[Recipe]) -> list[Exception]:
        """Adds a run for each recipe that works, and returns the failures of the others."""
        failures: list[Exception] = []
        self.progress("loading the old model")
        with running(
            self.old, self.runtime, self.interfaces.old_values, self.idle[self.old]
        ) as runner:
            for number, recipe in enumerate(recipes, 1):
                self.progress(f"running the old model, {number} of {len(recipes)}")
                try:
                    self.runs.append(
                        self.feeding.first_good(recipe, partial(self.feeding.old_results, runner))
                    )
                except (CannotRun, NoData) as failure:
                    failures.append(failure)
            self.idle[self.old] = runner.unreached()
        return failures

    def _run_new(self) -> None:
        """Completes the runs, and reports on all of them afresh."""
        self.report = Report(inputs=self.feeding.fed_inputs(self.runs))
        pending = [run for run in self.runs if not run.actual]
        self.progress("loading the new model")
        with running(self.new, self.runtime, self.gates, self.idle[self.new]) as runner:
            for number, run in enumerate(pending, 1):
                self.progress(f"running the new model, {number} of {len(pending)}")
                try:
                    self._complete(run, runner)
                except CannotRun as reason:
                    self.failures.append(reason)
            self.runs = [run for run in self.runs if run.actual]
            if not self.runs:
                raise self.failures[0]
            if self.failures:
                self._note_failure(self.failures[0])
            self.idle[self.new] = runner.unreached()
            self.report.ran_new, self.report.runs = True, len(self.runs)
            self._judge_outputs()
            if self._agrees:
                self._try_inputs(runner)
                self._note_unreached()
            self._try_other_sizes(runner)

    def _complete(self, run: Run, runner: Runner) -> None:
        values = runner.run(self.feeding.new_feeds(run.feed, run.expected[0]))
        run.actual = {name: values[name] for name in self.new.main.output_names}
        for name, nodes in self.gates.items():
            sides = {1: values[name].any(), 2: not values[name].all()}
            self.closed -= {(node, slot) for node in nodes for slot in sides if sides[slot]}

    def _find_unsteady(self) -> bool:
        """Whether the old model differs from itself, as when a buffer is left partly unwritten."""
        runs, outputs = [run for run in self.runs if run.differing], self.interfaces.outputs
        if not runs:
            return False
        self.progress("repeating the old model")
        with suppress(CannotRun), running(self.old, self.runtime, outputs.values()) as runner:
            for run in reversed(runs[:_ENOUGH_RUNS]):
                before, again = run.expected[0], runner.run(self.feeding.old_feeds(run.feed)[0])
                pairs = {
                    name: (before[outputs[name]], again[outputs[name]]) for name in run.differing
                }
                self.unsteady += [
                    n for n, pair in pairs.items() if closeness(*pair, None).difference
                ]
        return bool(self.unsteady)

    def _feeder_for(self, slots: Sequence[Slot]) -> Feeder:
        feeder = Feeder([self.old, self.new], slots, self.given, self.sizes, self.seed)
        feeder.changed_rows = lambda length: self.constants.rows(length)
        if self.interfaces.cuts:
            # The old model must bring forth the sizes that the new one declares at the cut.
            computed = {it.value: it.fact.dims for it in feeder.roles[self.old].trace.tensors()}
            for name, old_name in self.interfaces.cuts.items():
                declared = self.interfaces.new_inputs[name].tensor.dims or ()
                wanted = (self.sizes.get(d) if isinstance(d, str) else d for d in declared)
                dims = computed.get(Value(self.old.main, old_name)) or ()
                needs = [Need(*pair) for pair in zip(dims, wanted, strict=False)]
                feeder.needs[:0] = [need for need in needs if need.is_solvable]
        return feeder

    def _judge_outputs(self) -> None:
        interfaces, report = self.interfaces, self.report
        for run in self.runs:
            run.differing = []
        steady = [name for name in interfaces.outputs if name not in self.unsteady]
        empty = [name for name in steady if not self._judge(name)]
        differing = [output for output in report.outputs if output.closeness.difference]
        for label, outputs in folded(differing, lambda _: None):
            found = combined([output.closeness for output in outputs])
            first = f"in {quoted(outputs[0].name)}, " if len(outputs) > 1 else ""
            errors = f" ({spell_errors(found)})" if found.is_measured else ""
            message = f"the output {label} differs: {first}{found.difference}{errors}"
            hint = self.judge.hint(outputs[0].name, found)
            report.diagnostics.append(OUTPUTS_DIFFER(message, subject=outputs[0].name, hint=hint))
        if self.unsteady:
            names = listed(dict.fromkeys(self.unsteady))
            self.give_up(f"the old model gives another {names} each time, for the same inputs")
        if empty:
            reason = f"the output {listed(empty)} holds no finite numbers in either model"
            self.give_up(reason, _GIVE_INPUTS)
        added, lost = interfaces.added_outputs, interfaces.lost_outputs
        if added:
            report.notes.append(f"output {listed(added)} has no old counterpart")
        if lost and not interfaces.is_patched:
            self.give_up(f"the new model lacks the output {listed(lost)}")
        elif reused := [name for name in lost if name in added]:
            self.give_up(f"the output {listed(reused)} is another value now")
        elif lost:
            report.notes.append(f"output {listed(lost)} has no new counterpart")

    def _judge(self, name: str) -> bool:
        """Returns False if the output holds nothing to compare."""
        old_name, parts = self.interfaces.outputs[name], []
        tolerance = self.judge.tolerance(self.interfaces.output_types(name))
        for run in self.runs:
            others = [
                other.expected[0][old_name]
                for other in self.runs[:_ENOUGH_RUNS]
                if other is not run
            ]
            others = [] if run.feed.recipe.is_aimed else others
            found = self.judge.compare(run.expected, old_name, run.actual[name], tolerance, others)
            if found is None:
                self.give_up(
                    f"the output {quoted(name)} depends on the batch, but has no batch axis"
                )
                return True
            parts.append(found)
            run.differing += [name] if found.difference else []
            if len(parts) >= _ENOUGH_RUNS and any(part.difference for part in parts):
                break
        found, first = combined(parts), self.runs[0]
        if found.difference or found.evidence:
            shape, count = getattr(first.actual[name], "shape", None), len(first.expected)
            self.report.outputs.append(ComparedOutput(name, old_name, shape, found, count))
        return bool(found.difference or found.evidence)

    def _aim_at_changes(self) -> None:
        """Make more runs for changes that made no difference. Name the constants that they miss."""
        is_identical = not any(output.closeness.largest_error for output in self.report.outputs)
        # A constant that has changed throughout is mostly one that took in another, as in a fusion.
        suspects = [
            it
            for it in self.constants.all()
            if it.new in self.feeder.roles[self.new].read
            and (is_identical or it.share < 0.9 or math.prod(it.dims) == 1)
        ]
        effects = [(it, self._effect_of(it)) for it in suspects[:_MOST_CONSTANTS_TRIED]]
        faint = [it for it, effect in effects if not effect.difference]
        idle = [it for it, effect in effects if not effect.difference and not effect.largest_error]
        indices = [index for it in faint for axis in it.indices for index in axis[:1]]
        used = [run.feed.recipe for run in self.runs]
        styles = list(VARIED) if faint else []
        # Extreme data magnifies rounding, so it is only for changes that had no effect at all.
        has_changed_nodes = self.changes.has_changed_nodes()
        if has_changed_nodes and not faint and self.feeder.has_tame_inputs:
            styles.append("negative")
        if idle or (is_identical and has_changed_nodes):
            styles += EXTREME
            indices += [limit + 1 for limit in self.changes.limits()]
        self.feeder.hits_thresholds = not (
            styles and (self.correspondence.narrowed_to or self.judge.is_newly_half)
        )
        if styles and (recipes := self.feeder.aimed_recipes(used, styles, indices)):
            self._run_old(recipes)
            self._run_new()
            effects = [(it, self._effect_of(it)) for it in idle if self._agrees]
            idle = [it for it, e in effects if not e.difference and not e.largest_error]
        if idle:
            names = listed(it.new.name for it in idle)
            self.give_up(f"the change in the constant {names} had no effect as fed", _LEAD_THERE)
        if self._agrees and (untried := suspects[_MOST_CONSTANTS_TRIED:]):
            names = listed(it.new.name for it in untried)
            self.give_up(f"too many constants changed to try whether the runs reached {names}")

    def _effect_of(self, constant: ChangedConstant) -> Closeness:
        """How the new model's outputs move when it gets the old numbers back."""
        self.progress(f"undoing the change in {quoted(constant.new.name)}")
        parts = []
        try:
            with running(constant.undone(), self.runtime) as runner:
                for run in self.runs:
                    outputs = runner.run(self.feeding.new_feeds(run.feed, run.expected[0]))
                    parts += [closeness(outputs[n], run.actual[n], None) for n in outputs]
                    if combined(parts).difference:
                        break
        except CannotRun as reason:
            return unlike(str(reason))
        return combined(parts)

    def _try_inputs(self, runner: Runner) -> None:
        """Name the inputs that the graph reads, but whose data made no difference."""
        roles, slots, idle = self.feeder.roles[self.new], self.feeder.slots, []
        read = [i for i, s in enumerate(slots) if s.new and s.new.value in roles.read]
        # An input that is declared empty has no values to read.
        read = [i for i in read if 0 not in (slots[i].sides[0].tensor.dims or ())]
        if all(run.feed.recipe.integer is not None for run in self.runs):
            stuck = (slots[i].name for i in read if self.feeder.is_stuck(i, self.runs[0].feed))
            if names := listed(stuck):
                self.give_up(f"the input {names} ran only with one number throughout", _GIVE_INPUTS)
        for number, index in enumerate(read, 1):
            self.progress(f"varying input {number} of {len(read)}")
            if not any(self._effects(runner, index)):
                idle.append(slots[index].name)
        if idle:
            reason = f"the input {listed(idle)} is read, but had no effect as fed"
            self.give_up(reason, _GIVE_INPUTS)

    def _effects(self, runner: Runner, index: int) -> Iterator[bool]:
        runs = [run for run in self.runs if run.feed.arrays[index].size]
        for run in sorted(runs, key=lambda run: sum(it.size for it in run.feed.arrays)):
            for variant in self.feeder.variants(index, run.feed):
                arrays = [variant if at == index else it for at, it in enumerate(run.feed.arrays)]
                feeds = self.feeding.new_feeds(run.feed._replace(arrays=arrays), run.expected[0])
                try:
                    outputs = runner.run(feeds)
                except CannotRun:
                    yield True
                else:
                    yield not all(are_identical(outputs[n], run.actual[n]) for n in run.actual)

    def _note_unreached(self) -> None:
        outputs = self.interfaces.outputs
        sides = [("new", self.new, list(outputs))]
        # A branch that a frozen input or a bound dim rules out is meant to be gone.
        if not (self.correspondence.frozen or self.interfaces.is_narrower):
            sides.append(("old", self.old, list(outputs.values())))
        for side, model, results in sides:
            idle = set(self.idle[model])
            nodes = self.changes.unreached(model, results, idle) if idle else []
            if model is self.new and self.closed:
                nodes += self.changes.unselected(model, results, self.closed)
            if nodes:
                paths = abridged([node.path for node in dict.fromkeys(nodes)])
                reason = f"no run reached what was changed at the {side} model's {paths}"
                self.give_up(reason, _LEAD_THERE)
                return

    def _try_other_sizes(self, runner: Runner) -> None:
        unused = dict(self.feeder.axes.outranked)
        first = self.runs[0]
        fed = list(zip(self.feeder.slots, first.feed.arrays, strict=True))
        for name, old_name in self.interfaces.cuts.items():
            slot, value = self.interfaces.cut_slot(name), first.expected[0][old_name]
            fed.append((slot, value))
            for axis, size in enumerate(getattr(value, "shape", ())[: slot.rank or 0]):
                dims = [dim for _, dim in slot.declared(axis)]
                if dims and all(isinstance(dim, str) for dim in dims):
                    unused |= {str(d): size for d in dims if self.sizes.get(str(d), size) != size}
        self.progress("trying freed dims")
        for shapes, failure in try_freed_dims(runner, self.new, fed, self.sizes):
            if failure:
                message = f"the new model takes {shapes} now, but fails there: {failure}"
                self.report.diagnostics.append(FREED_DIM_FAILS(message))
            else:
                self.report.notes.append(f"the new model also runs with {shapes}, unlike the old")
        for symbol, size in unused.items():
            self.give_up(f"{quoted(symbol)} at {self.sizes[symbol]}, since it had to be {size}")

    def _trace(self) -> Divergence | None:
        run = next((run for run in self.runs if run.differing), self.runs[0])
        feeds = self.feeding.old_feeds(run.feed), self.feeding.new_feeds(run.feed, run.expected[0])
        tracing = Tracing(self.judge, self.runtime, *feeds, self.progress)
        # A fault that barely shows in the outputs may have been smaller still where it arose.
        worst = combined([output.closeness for output in self.report.outputs])
        is_faint = worst.is_measured and worst.relative_error < 0.01
        try:
            return tracing.divergence(run.differing, 0.1 if is_faint else 1.0)
        except CannotRun as reason:
            self.report.notes.append(f"no trace: with its inner values exposed, {reason}")
            return None
