"""Running two models on the same inputs, and comparing what comes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from onnx.numpy_helper import to_array

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Code, Diagnostic, counted, quoted
from onnxtext.graph.model import Model
from onnxtext.ops.types import spell_dims
from onnxtext.running.closeness import (
    Closeness,
    closeness,
    combined,
    has_nans,
    tolerance_for,
)
from onnxtext.running.feeds import Feeder, NoData, Slot, as_feed, check_request, read_arrays
from onnxtext.running.interfaces import Interfaces
from onnxtext.running.runtime import (
    CannotRun,
    Runner,
    random_node,
    require_runtime,
    running,
)
from onnxtext.transforms.correspondence import Correspondence

OUTPUTS_DIFFER = Code("outputs-differ", "Two models give different outputs for the same inputs.")
NO_LONGER_RUNS = Code("no-longer-runs", "The new model fails on inputs that the old one takes.")
NOT_COMPARED = Code("not-compared", "Two models, or one output, could not be compared.", "warning")

_GIVE_INPUTS = "if the made-up data is at fault, give real data with --inputs, or sizes with --size"
_Outputs = dict[str, Any]


@dataclass
class Report:
    lines: list[str] = field(default_factory=list)
    """What was fed, and each output that agrees."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """An error for each difference, and a warning for all that was not compared."""
    agreeing: list[str] = field(default_factory=list)
    """The outputs that were compared and agree, by their new names."""
    ran_new: bool = False

    @property
    def differs(self) -> bool:
        return any(found.severity == "error" for found in self.diagnostics)

    @property
    def is_equal(self) -> bool:
        return bool(self.agreeing) and not self.diagnostics

    @property
    def verdict(self) -> str:
        if self.differs and self.ran_new:
            return "different"
        if not self.agreeing:
            return "not compared" + ": only ran the new model" * self.ran_new
        outputs = counted(len(self.agreeing), "output")
        return (
            f"equal in {outputs}" if self.is_equal else f"partly compared: agreement in {outputs}"
        )


def compare(
    old: Skeleton,
    new: Skeleton,
    correspondence: Correspondence | None,
    *,
    inputs: Path | None,
    sizes: Mapping[str, int],
    seed: int,
    tolerance: float | None = None,
) -> Report:
    """Without a correspondence, inputs and outputs are paired by name, and else by position."""
    require_runtime()
    interfaces = Interfaces(Model(old), Model(new), correspondence)
    given = read_arrays(inputs) if inputs else {}
    slots = interfaces.slots(given)
    frozen = interfaces.correspondence.frozen
    check_request(slots, {name: given[name] for name in given if name not in frozen}, sizes)
    comparison = _Comparison(interfaces, tolerance)
    obstacle = _randomness(interfaces) or interfaces.obstacle(slots)
    if obstacle:
        comparison.give_up(obstacle)
    if obstacle or not comparison.run_both(Feeder(slots, given, sizes, seed)):
        alone = [Slot(None, slot.new, slot.batch_axis) for slot in slots if slot.new]
        comparison.run_new_alone(Feeder(alone, given, sizes, seed))
    return comparison.report


def _randomness(interfaces: Interfaces) -> str:
    for side, model in (("new", interfaces.new), ("old", interfaces.old)):
        if node := random_node(model):
            return f"the {side} model draws random numbers, in {node.path}"
    return ""


class _Comparison:
    def __init__(self, interfaces: Interfaces, tolerance: float | None) -> None:
        self.interfaces = interfaces
        self.correspondence = interfaces.correspondence
        self.tolerance = tolerance
        self.report = Report()

    def give_up(self, reason: str, hint: str = "") -> None:
        self.report.diagnostics.append(NOT_COMPARED(f"not compared: {reason}", hint=hint))

    def run_new_alone(self, feeder: Feeder) -> None:
        hint = ""
        try:
            with running(self.interfaces.new.skeleton) as runner:
                hint = _GIVE_INPUTS
                data, _ = self._first_good_run(runner, feeder, is_old=False)
        except (CannotRun, NoData) as reason:
            self.give_up(f"onnxruntime can't run the new model: {reason}", hint)
        else:
            self._describe(feeder, data)
            self.report.ran_new = True

    def run_both(self, feeder: Feeder) -> bool:
        """Returns False if the old model does not run. One model is in memory at a time."""
        hint = ""
        try:
            with running(self.interfaces.old.skeleton) as runner:
                hint = _GIVE_INPUTS
                data, expected = self._first_good_run(runner, feeder, is_old=True)
        except (CannotRun, NoData) as reason:
            self.give_up(f"onnxruntime can't run the old model: {reason}", hint)
            return False
        self._describe(feeder, data)
        try:
            with running(self.interfaces.new.skeleton) as runner:
                [actual] = self._run_new(runner, feeder.slots, data)
        except CannotRun as reason:
            if reason.is_unsupported:
                self.give_up(f"onnxruntime can't run the new model: {reason}")
            else:
                message = f"the old model runs in onnxruntime, but the new one fails: {reason}"
                self.report.diagnostics.append(NO_LONGER_RUNS(message))
            return True
        self.report.ran_new = True
        for name, old_name in self.interfaces.outputs.items():
            self._judge(name, old_name, [outputs[old_name] for outputs in expected], actual[name])
        self._note_unpaired_outputs()
        return True

    def _note_unpaired_outputs(self) -> None:
        added, lost = self.interfaces.added_outputs, self.interfaces.lost_outputs
        self.report.lines += [f"output {quoted(name)} has no old counterpart" for name in added]
        for name in lost:
            if self.interfaces.is_patched and name in added:
                self.give_up(f"the output {quoted(name)} is another value now")
            elif self.interfaces.is_patched:
                self.report.lines.append(f"output {quoted(name)} has no new counterpart")
            else:
                self.give_up(f"the new model lacks the output {quoted(name)}")

    def _first_good_run(
        self, runner: Runner, feeder: Feeder, *, is_old: bool
    ) -> tuple[list[Any], list[_Outputs]]:
        """The first data that runs, preferably without giving NaNs, and the outputs for it."""
        failures, fallback = [], None
        for attempt, data in enumerate(feeder.attempts()):
            if fallback and attempt > 1:
                break
            try:
                runs = (self._run_old if is_old else self._run_new)(runner, feeder.slots, data)
            except CannotRun as reason:
                failures.append(reason)
                continue
            if not any(has_nans(value) for outputs in runs for value in outputs.values()):
                return data, runs
            fallback = data, runs
        if fallback:
            return fallback
        raise failures[0]

    def _run_new(self, runner: Runner, slots: Sequence[Slot], data: list[Any]) -> list[_Outputs]:
        pairs = zip(slots, data, strict=True)
        return [runner.run({s.new.name: as_feed(array, s.new) for s, array in pairs if s.new})]

    def _run_old(self, runner: Runner, slots: Sequence[Slot], data: list[Any]) -> list[_Outputs]:
        """One run, or after a change of batch, one for each sample."""
        pairs = list(zip(slots, data, strict=True))
        batches = [a.shape[slot.batch_axis] for slot, a in pairs if slot.batch_axis is not None]
        frozen = {
            name: as_feed(to_array(tensor), self.interfaces.old_inputs[name])
            for name, tensor in self.correspondence.frozen.items()
        }
        return [
            runner.run(
                frozen
                | {s.old.name: as_feed(_alone(a, s, sample), s.old) for s, a in pairs if s.old}
            )
            for sample in range(max(1, min(batches, default=1)))
        ]

    def _judge(self, name: str, old_name: str, expected: list[Any], actual: Any) -> None:
        label = quoted(name) + f" (was {quoted(old_name)})" * (name != old_name)
        tolerance = self.tolerance
        if tolerance is None:
            tolerance = tolerance_for(self.interfaces.output_types(name))
        if self.interfaces.is_patched:
            expected = [_as_retyped(value, actual) for value in expected]
        axis = self.correspondence.output_batch_axes.get(old_name)
        is_batched = bool(self.correspondence.input_batch_axes)
        if is_batched and axis is not None and isinstance(actual, np.ndarray):
            found = _by_sample(expected, actual, axis, self.interfaces.old_batch, tolerance)
        else:
            runs = [closeness(value, actual, tolerance) for value in expected]
            found = runs[0]
            if is_batched and any(run.difference for run in runs):
                self.give_up(f"the output {label} depends on the batch, but has no batch axis")
                return
        if found.difference:
            message = f"the output {label} differs: {found.difference}"
            self.report.diagnostics.append(OUTPUTS_DIFFER(message, subject=name))
        elif not found.evidence:
            self.give_up(
                f"the output {label} holds no finite numbers in either model", _GIVE_INPUTS
            )
        else:
            gap = (
                f"agrees to within {found.largest_gap:.2g}" if found.largest_gap else "is identical"
            )
            samples = f", sample by sample ({len(expected):,})" * (len(expected) > 1)
            self.report.lines.append(f"output {label}{_shape(actual)} {gap}{samples}")
            self.report.agreeing.append(name)

    def _describe(self, feeder: Feeder, data: list[Any]) -> None:
        for index, (slot, array) in enumerate(zip(feeder.slots, data, strict=True)):
            label = quoted(slot.name)
            if slot.old and slot.old.name != slot.name:
                label += f" (was {quoted(slot.old.name)})"
            origin = "as given" if index in feeder.given else f"from seed {feeder.seed}"
            if array.size and array.dtype.kind in "iuf":
                origin += f", {array.min():.6g} to {array.max():.6g}"
            self.report.lines.append(f"input {label}{_shape(array)} {origin}")


def _alone(array: Any, slot: Slot, sample: int) -> Any:
    """One sample, repeated to fill the old model's batch."""
    if slot.batch_axis is None or not array.size:
        return array
    return array.take([sample] * slot.old_batch, slot.batch_axis)


def _by_sample(
    expected: list[Any], actual: Any, axis: int, old_batch: int, tolerance: float | None
) -> Closeness:
    count, first = len(expected), expected[0]
    if not isinstance(first, np.ndarray) or not -actual.ndim <= axis < actual.ndim:
        return closeness(first, actual, tolerance)
    axis %= actual.ndim
    if first.ndim == actual.ndim - 1:
        expected = [np.expand_dims(value, axis) for value in expected]
    rows = actual.shape[axis] // count
    for value in expected:
        if value.ndim != actual.ndim or value.shape[axis] * count != actual.shape[axis] * old_batch:
            shapes = f"was {spell_dims(value.shape)} and is {spell_dims(actual.shape)}"
            return Closeness(f"the shape {shapes}, for a batch of {old_batch} and now {count}")

    def in_layout(row_step: bool) -> Closeness:
        def sample(array: Any, index: int, batch: int) -> Any:
            steps = np.arange(rows)
            return array.take(steps * batch + index if row_step else steps + index * rows, axis)

        parts = [
            closeness(sample(value, 0, old_batch), sample(actual, index, count), tolerance)
            for index, value in enumerate(expected)
        ]
        return combined("sample", parts)

    # An axis that has the batch folded into it holds the samples in blocks, or interleaved.
    blocks = in_layout(False)
    interleaved = in_layout(True) if blocks.difference and rows > 1 else blocks
    return blocks if interleaved.difference else interleaved


def _as_retyped(old: Any, new: Any) -> Any:
    """An output that a patch turned into integers or booleans is meant to lose its fractions."""
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        return old
    with np.errstate(invalid="ignore"):
        loses = new.dtype.kind == "b" or (old.dtype.kind == "f" and new.dtype.kind in "iu")
        return old.astype(new.dtype) if loses and old.dtype.kind in "iuf" else old


def _shape(value: Any) -> str:
    return f" {spell_dims(value.shape)}" if isinstance(value, np.ndarray) else ""
