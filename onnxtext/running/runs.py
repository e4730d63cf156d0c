"""One set of data, the form in which each model takes it, and what both make of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from onnx.numpy_helper import to_array

from onnxtext.diagnostics import quoted
from onnxtext.ops.types import ValueType, contradicts
from onnxtext.running import samples
from onnxtext.running.closeness import nan_count
from onnxtext.running.feeds import Feed, Feeder, Recipe, as_feed
from onnxtext.running.interfaces import Interfaces
from onnxtext.running.report import FedInput
from onnxtext.running.runtime import CannotRun, Outputs, Runner


@dataclass
class Run:
    feed: Feed
    expected: list[Outputs]
    """One result of the old model, or after a change of batch, one for each sample."""
    actual: Outputs = field(default_factory=dict)
    differing: list[str] = field(default_factory=list)


@dataclass
class Feeding:
    interfaces: Interfaces
    feeder: Feeder

    @property
    def has_old(self) -> bool:
        return self.interfaces.old in self.feeder.roles

    def first_good(self, recipe: Recipe, run: Callable[[Feed], list[Outputs]]) -> Run:
        """The first data that runs, preferably without giving NaNs."""
        failures = []
        for feed in self.feeder.attempts(recipe):
            try:
                results = run(feed)
            except CannotRun as reason:
                failures.append(reason)
                continue
            if feed.recipe.floats != "positive" and (count := _nan_count(results)):
                tamer = next(self.feeder.attempts(feed.recipe._replace(floats="positive")))
                with suppress(CannotRun):
                    if _nan_count(tamed := run(tamer)) < count:
                        return Run(tamer, tamed)
            return Run(feed, results)
        raise failures[0]

    def new_feeds(self, feed: Feed, old_values: Outputs | None = None) -> dict[str, Any]:
        pairs = zip(self.feeder.slots, feed.arrays, strict=True)
        feeds = {slot.new.name: as_feed(array, slot.new) for slot, array in pairs if slot.new}
        for name, old_name in self.interfaces.cuts.items() if old_values else ():
            assert old_values
            feeds[name] = as_feed(old_values[old_name], self.interfaces.new_inputs[name])
        return feeds

    def old_feeds(self, feed: Feed) -> list[dict[str, Any]]:
        pairs = list(zip(self.feeder.slots, feed.arrays, strict=True))
        batches = [a.shape[slot.batch_axis] for slot, a in pairs if slot.batch_axis is not None]
        frozen = {
            name: as_feed(to_array(tensor), self.interfaces.old_inputs[name])
            for name, tensor in self.interfaces.correspondence.frozen.items()
        }
        return [
            frozen
            | {s.old.name: as_feed(samples.alone(a, s, at), s.old) for s, a in pairs if s.old}
            for at in range(max(1, min(batches, default=1)))
        ]

    def old_results(self, runner: Runner, feed: Feed) -> list[Outputs]:
        results = list(map(runner.run, self.old_feeds(feed)))
        for name, old_name in self.interfaces.cuts.items():
            found = ValueType(0, getattr(results[0][old_name], "shape", None))
            if contradicts(found, wanted := self.interfaces.new_inputs[name].tensor):
                raise CannotRun(ValueError(f"its {quoted(old_name)} does not come out as {wanted}"))
        return results

    def fed_inputs(self, runs: Sequence[Run]) -> list[FedInput]:
        inputs = []
        for index, slot in enumerate(self.feeder.slots):
            arrays = [run.feed.arrays[index] for run in runs]
            numeric = [array for array in arrays if array.size and array.dtype.kind in "iuf"]
            ends = [float(end) for array in numeric for end in (array.min(), array.max())]
            inputs.append(
                FedInput(
                    slot.name,
                    slot.sides[-1].name,
                    list(dict.fromkeys(array.shape for array in arrays)),
                    "as given" if index in self.feeder.given else f"from seed {self.feeder.seed}",
                    (min(ends), max(ends)) if ends else None,
                )
            )
        for name, old_name in self.interfaces.cuts.items() if self.has_old else ():
            shapes = dict.fromkeys(getattr(it.expected[0][old_name], "shape", ()) for it in runs)
            inputs.append(FedInput(name, old_name, [*shapes], "from the old model", None))
        return inputs


def _nan_count(results: list[Outputs]) -> int:
    return sum(nan_count(value) for outputs in results for value in outputs.values())
