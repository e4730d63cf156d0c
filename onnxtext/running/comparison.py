"""Running two models on the same inputs, and comparing what comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx.numpy_helper import to_array

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Code, abridged, quoted
from onnxtext.graph.model import Model, Scope, Value
from onnxtext.ops.types import ValueType, contradicts
from onnxtext.running import samples
from onnxtext.running.closeness import (
    Closeness,
    are_identical,
    closeness,
    combined,
    has_nans,
    tolerance_for,
)
from onnxtext.running.coverage import Changes, subgraphs_of
from onnxtext.running.divergence import Tracer, inner_values
from onnxtext.running.feeds import Feed, Feeder, NoData, Recipe, as_feed
from onnxtext.running.freed_dims import try_freed_dims
from onnxtext.running.given import check_request, read_arrays
from onnxtext.running.interfaces import Interfaces, Slot
from onnxtext.running.report import (
    ComparedOutput,
    FedInput,
    Report,
    folded,
    folded_names,
    spell_errors,
)
from onnxtext.running.runtime import (
    CannotRun,
    Outputs,
    Runner,
    Runtime,
    element_type,
    random_node,
    running,
)
from onnxtext.running.size_solver import Need
from onnxtext.transforms.correspondence import Correspondence

OUTPUTS_DIFFER = Code("outputs-differ", "Two models give different outputs for the same inputs.")
NO_LONGER_RUNS = Code("no-longer-runs", "The new model fails on inputs that the old one takes.")
FREED_DIM_FAILS = Code("freed-dim-fails", "A dim became free, but runs only at its old size.")
NOT_COMPARED = Code("not-compared", "Two models, or a part, could not be compared.", "warning")

_GIVE_INPUTS = "if the made-up data is at fault, give real data with --inputs, or sizes with --size"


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
        obstacle = f"the old model computes {folded_names(cut)}, and can't be given it"
    if obstacle:
        comparison.give_up(obstacle)
    if obstacle or not comparison.run_both(slots, trace=trace):
        comparison.run_new_alone(alone)
    return comparison.report


def _randomness(interfaces: Interfaces) -> str:
    for side, model in (("new", interfaces.new), ("old", interfaces.old)):
        if node := random_node(model):
            return f"the {side} model draws random numbers, in {node.path}"
    return ""


@dataclass
class _Run:
    feed: Feed
    expected: list[Outputs]
    """One result of the old model, or after a change of batch, one for each sample."""
    actual: Outputs
    differing: list[str]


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
        self.runs: list[_Run] = []

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.interfaces.pairing)

    def give_up(self, reason: str, hint: str = "") -> None:
        self.report.diagnostics.append(NOT_COMPARED(f"not compared: {reason}", hint=hint))

    def run_new_alone(self, slots: Sequence[Slot]) -> None:
        hint = ""
        try:
            self.progress("running the new model")
            with running(self.new, self.runtime) as runner:
                hint = _GIVE_INPUTS
                self.feeder = Feeder([self.new], slots, self.given, self.sizes, self.seed)
                recipe = self.feeder.recipes()[0]
                run = self._first_good(recipe, lambda feed: [runner.run(self._new_feeds(feed))])
        except (CannotRun, NoData) as reason:
            self.give_up(f"onnxruntime can't run the new model: {reason}", hint)
        else:
            self._describe([run])
            self.report.ran_new = True

    def run_both(self, slots: Sequence[Slot], *, trace: bool) -> bool:
        """Returns False if the old model does not run. One model is in memory at a time."""
        if (old_idle := self._run_old(slots)) is None:
            return False
        self._describe(self.runs)
        try:
            self.progress("loading the new model")
            with running(self.new, self.runtime, watched=subgraphs_of(self.new)) as runner:
                for number, run in enumerate(self.runs, 1):
                    self.progress(f"running the new model, {number} of {len(self.runs)}")
                    run.actual = runner.run(self._new_feeds(run.feed, run.expected[0]))
                new_idle = runner.unreached()
                self.report.ran_new, self.report.runs = True, len(self.runs)
                self._judge_outputs()
                if self.report.agreeing and self.report.verdict != "different":
                    self._try_inputs(runner)
                    self._note_unreached(old_idle, new_idle)
                self._try_other_sizes(runner)
        except CannotRun as reason:
            if reason.is_unsupported:
                self.give_up(f"onnxruntime can't run the new model: {reason}")
            else:
                message = f"the old model runs in onnxruntime, but the new one fails: {reason}"
                self.report.diagnostics.append(NO_LONGER_RUNS(message))
            return True
        if trace:
            self._trace()
        return True

    def _run_old(self, slots: Sequence[Slot]) -> set[Scope] | None:
        """Returns the subgraphs that no run entered, or None if there was no run."""
        exposed = [*self.interfaces.outputs.values(), *self.interfaces.cuts.values()]
        failures: list[Exception] = []
        try:
            self.progress("loading the old model")
            with running(self.old, self.runtime, exposed, subgraphs_of(self.old)) as runner:
                self.feeder = self._feeder_for(slots)
                recipes = self.feeder.recipes()
                for number, recipe in enumerate(recipes, 1):
                    self.progress(f"running the old model, {number} of {len(recipes)}")
                    try:
                        self.runs.append(
                            self._first_good(recipe, lambda feed: self._old_results(runner, feed))
                        )
                    except (CannotRun, NoData) as failure:
                        failures.append(failure)
                if self.runs:
                    return runner.unreached()
        except CannotRun as reason:
            self.give_up(f"onnxruntime can't run the old model: {reason}")
        else:
            self.give_up(f"onnxruntime can't run the old model: {failures[0]}", _GIVE_INPUTS)
        return None

    def _feeder_for(self, slots: Sequence[Slot]) -> Feeder:
        feeder = Feeder([self.old, self.new], slots, self.given, self.sizes, self.seed)
        feeder.changed_rows = lambda table: self.changes.rows(table)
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

    def _first_good(self, recipe: Recipe, run: Callable[[Feed], list[Outputs]]) -> _Run:
        """The first data that runs, preferably without giving NaNs."""
        failures = []
        for feed in self.feeder.attempts(recipe):
            try:
                results = run(feed)
            except CannotRun as reason:
                failures.append(reason)
                continue
            gives_nans = any(has_nans(value) for each in results for value in each.values())
            if gives_nans and feed.recipe.floats != "positive":
                tamer = next(self.feeder.attempts(feed.recipe._replace(floats="positive")))
                with suppress(CannotRun):
                    feed, results = tamer, run(tamer)
            return _Run(feed, results, {}, [])
        raise failures[0]

    def _new_feeds(self, feed: Feed, old_values: Outputs | None = None) -> dict[str, Any]:
        pairs = zip(self.feeder.slots, feed.arrays, strict=True)
        feeds = {slot.new.name: as_feed(array, slot.new) for slot, array in pairs if slot.new}
        for name, old_name in self.interfaces.cuts.items() if old_values else ():
            assert old_values
            feeds[name] = as_feed(old_values[old_name], self.interfaces.new_inputs[name])
        return feeds

    def _old_results(self, runner: Runner, feed: Feed) -> list[Outputs]:
        pairs = list(zip(self.feeder.slots, feed.arrays, strict=True))
        batches = [a.shape[slot.batch_axis] for slot, a in pairs if slot.batch_axis is not None]
        frozen = {
            name: as_feed(to_array(tensor), self.interfaces.old_inputs[name])
            for name, tensor in self.correspondence.frozen.items()
        }
        results = [
            runner.run(
                frozen
                | {s.old.name: as_feed(samples.alone(a, s, at), s.old) for s, a in pairs if s.old}
            )
            for at in range(max(1, min(batches, default=1)))
        ]
        for name, old_name in self.interfaces.cuts.items():
            found = ValueType(0, getattr(results[0][old_name], "shape", None))
            if contradicts(found, wanted := self.interfaces.new_inputs[name].tensor):
                raise CannotRun(ValueError(f"its {quoted(old_name)} does not come out as {wanted}"))
        return results

    def _judge_outputs(self) -> None:
        interfaces, report = self.interfaces, self.report
        empty = [name for name in interfaces.outputs if not self._judge(name)]
        differing = [output for output in report.outputs if output.closeness.difference]
        for label, outputs in folded(differing, lambda _: None):
            found = combined([output.closeness for output in outputs])
            first = f"in {quoted(outputs[0].name)}, " if len(outputs) > 1 else ""
            errors = f" ({spell_errors(found)})" if found.is_measured else ""
            message = f"the output {label} differs: {first}{found.difference}{errors}"
            report.diagnostics.append(OUTPUTS_DIFFER(message, subject=outputs[0].name))
        if empty:
            reason = f"the output {folded_names(empty)} holds no finite numbers in either model"
            self.give_up(reason, _GIVE_INPUTS)
        added, lost = interfaces.added_outputs, interfaces.lost_outputs
        if added:
            report.notes.append(f"output {folded_names(added)} has no old counterpart")
        if lost and not interfaces.is_patched:
            self.give_up(f"the new model lacks the output {folded_names(lost)}")
        elif reused := [name for name in lost if name in added]:
            self.give_up(f"the output {folded_names(reused)} is another value now")
        elif lost:
            report.notes.append(f"output {folded_names(lost)} has no new counterpart")

    def _judge(self, name: str) -> bool:
        """Returns False if the output holds nothing to compare."""
        old_name, parts = self.interfaces.outputs[name], []
        tolerance = self._tolerance(self.interfaces.output_types(name))
        for run in self.runs:
            others = [other.expected[0][old_name] for other in self.runs[:4] if other is not run]
            found = self._closeness(run.expected, old_name, run.actual[name], tolerance, others)
            if found is None:
                self.give_up(
                    f"the output {quoted(name)} depends on the batch, but has no batch axis"
                )
                return True
            parts.append(found)
            run.differing += [name] if found.difference else []
        found, first = combined(parts), self.runs[0]
        if found.difference or found.evidence:
            shape, count = getattr(first.actual[name], "shape", None), len(first.expected)
            self.report.outputs.append(ComparedOutput(name, old_name, shape, found, count))
        return bool(found.difference or found.evidence)

    def _tolerance(self, types: Sequence[int]) -> float | None:
        if self.tolerance is not None:
            return self.tolerance
        own = tolerance_for(types)
        return own and tolerance_for([*types, *self.correspondence.narrowed_to])

    def _closeness(
        self,
        results: list[Outputs],
        old_name: str,
        actual: Any,
        tolerance: float | None,
        others: Sequence[Any] = (),
    ) -> Closeness | None:
        """None for a value that depends on the batch, but has no axis for it."""
        expected = [outputs[old_name] for outputs in results]
        if self.interfaces.is_patched:
            expected = [_as_retyped(value, actual) for value in expected]
        if not self.correspondence.input_batch_axes:
            return closeness(expected[0], actual, tolerance, others)
        axis = self.correspondence.output_batch_axes.get(old_name)
        if old_name not in self.old.main.output_names:
            axis = samples.grown_axis(expected[0], actual)
        if axis is not None and isinstance(actual, np.ndarray):
            return samples.by_sample(expected, actual, axis, self.interfaces.old_batch, tolerance)
        found = combined([closeness(value, actual, tolerance) for value in expected])
        return None if found.difference else found

    def _try_inputs(self, runner: Runner) -> None:
        """Name the inputs that the graph reads, but whose data made no difference."""
        roles, slots, idle = self.feeder.roles[self.new], self.feeder.slots, []
        read = [i for i, s in enumerate(slots) if s.new and roles.reads_values_of(s.new.name)]
        for number, index in enumerate(read, 1):
            self.progress(f"varying input {number} of {len(read)}")
            if not any(self._effects(runner, index)):
                idle.append(slots[index].name)
        if idle:
            reason = f"the input {folded_names(idle)} is read, but had no effect as fed"
            self.give_up(reason, _GIVE_INPUTS)

    def _effects(self, runner: Runner, index: int) -> Iterator[bool]:
        for run in sorted(self.runs, key=lambda run: sum(it.size for it in run.feed.arrays)):
            for variant in self.feeder.variants(index, run.feed):
                arrays = [variant if at == index else it for at, it in enumerate(run.feed.arrays)]
                feeds = self._new_feeds(run.feed._replace(arrays=arrays), run.expected[0])
                try:
                    outputs = runner.run(feeds)
                except CannotRun:
                    yield True
                else:
                    yield not all(are_identical(outputs[n], run.actual[n]) for n in outputs)

    def _note_unreached(self, old_idle: set[Scope], new_idle: set[Scope]) -> None:
        outputs = self.interfaces.outputs
        sides = [("new", self.new, list(outputs), new_idle)]
        # A branch that a frozen input or a bound dim rules out is meant to be gone.
        if not (self.correspondence.frozen or self.interfaces.is_narrower):
            sides.append(("old", self.old, list(outputs.values()), old_idle))
        for side, model, results, idle in sides:
            if idle and (nodes := self.changes.unreached(model, results, idle)):
                paths = abridged([node.path for node in nodes])
                reason = f"no run reached what was changed at the {side} model's {paths}"
                self.give_up(reason, "give data that leads there with --inputs")
                return

    def _try_other_sizes(self, runner: Runner) -> None:
        unused = dict(self.feeder.axes.outranked)
        for name, old_name in self.interfaces.cuts.items():
            declared = self.interfaces.new_inputs[name].tensor.dims or ()
            shape = getattr(self.runs[0].expected[0][old_name], "shape", ())
            pairs = ((str(dim), size) for dim, size in zip(declared, shape, strict=False))
            unused |= {dim: size for dim, size in pairs if self.sizes.get(dim, size) != size}
        feeder, arrays = self.feeder, self.runs[0].feed.arrays
        self.progress("trying freed dims")
        trials = try_freed_dims(runner, self.new, feeder, arrays, self.sizes)
        for shapes, failure in () if self.interfaces.cuts else trials:
            if failure:
                message = f"the new model takes {shapes} now, but fails there: {failure}"
                self.report.diagnostics.append(FREED_DIM_FAILS(message))
            else:
                self.report.notes.append(f"the new model also runs with {shapes}, unlike the old")
        for symbol, size in unused.items():
            self.give_up(f"{quoted(symbol)} at {self.sizes[symbol]}, since it had to be {size}")

    def _trace(self) -> None:
        run = next((run for run in self.runs if run.differing), self.runs[0])
        exposed = [*self.interfaces.outputs.values(), *self.interfaces.cuts.values()]
        try:
            self.progress("tracing the old model")
            with running(self.old, self.runtime, [*exposed, *inner_values(self.old)]) as runner:
                old = self._old_results(runner, run.feed)
            self.progress("tracing the new model")
            with running(self.new, self.runtime, inner_values(self.new)) as runner:
                new = runner.run(self._new_feeds(run.feed, old[0]))
        except CannotRun as reason:
            self.report.notes.append(f"no trace: with its inner values exposed, {reason}")
            return

        def judge(old_name: str, name: str, strictness: float) -> Closeness | None:
            if old_name not in old[0] or name not in new:
                return None
            types = [element_type(self.old, old_name), element_type(self.new, name)]
            is_output = name in self.interfaces.outputs
            if _kind(old[0][old_name]) != _kind(new[name]) and not is_output:
                return None
            tolerance = self._tolerance(types)
            return self._closeness(old, old_name, new[name], tolerance and tolerance * strictness)

        self.progress("comparing inner values")
        interfaces = self.interfaces
        tracer = Tracer(self.old, self.new, interfaces.pairing, interfaces.outputs, judge)
        # A fault that barely shows in the outputs may have been smaller still where it arose.
        worst = combined([output.closeness for output in self.report.outputs])
        is_faint = worst.is_measured and worst.relative_error < 0.01
        self.report.trace = tracer.divergence(run.differing, 0.1 if is_faint else 1.0)
        self.report.trace.overflow = tracer.overflow(old[0], new)

    def _describe(self, runs: Sequence[_Run]) -> None:
        for index, slot in enumerate(self.feeder.slots):
            arrays = [run.feed.arrays[index] for run in runs]
            numeric = [array for array in arrays if array.size and array.dtype.kind in "iuf"]
            ends = [float(end) for array in numeric for end in (array.min(), array.max())]
            self.report.inputs.append(
                FedInput(
                    slot.name,
                    slot.sides[-1].name,
                    list(dict.fromkeys(array.shape for array in arrays)),
                    "as given" if index in self.feeder.given else f"from seed {self.seed}",
                    (min(ends), max(ends)) if ends else None,
                )
            )
        for name, old_name in self.interfaces.cuts.items() if self.runs else ():
            shapes = dict.fromkeys(getattr(it.expected[0][old_name], "shape", ()) for it in runs)
            self.report.inputs.append(
                FedInput(name, old_name, [*shapes], "from the old model", None)
            )


def _kind(value: Any) -> str:
    return value.dtype.kind.replace("u", "i") if isinstance(value, np.ndarray) else ""


def _as_retyped(old: Any, new: Any) -> Any:
    """An output that a patch turned into integers or booleans is meant to lose its fractions."""
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        return old
    with np.errstate(invalid="ignore"):
        loses = new.dtype.kind == "b" or (old.dtype.kind == "f" and new.dtype.kind in "iu")
        return old.astype(new.dtype) if loses and old.dtype.kind in "iuf" else old
