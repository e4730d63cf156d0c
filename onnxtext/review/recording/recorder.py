"""High-level steps are tried, and kept where they do what is wanted. `amend` does the rest."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Set
from itertools import islice
from pathlib import Path

from onnxtext.codec.revision import Revision
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.equality import WeightPool
from onnxtext.diagnostics import Error, quoted
from onnxtext.files import Transaction
from onnxtext.graph.model import Model
from onnxtext.patch.engine import Draft
from onnxtext.patch.language.program import FORMAT_VERSION, read_patches
from onnxtext.review.recording.amend_text import AmendWriter
from onnxtext.review.recording.amendments import amendments, facets
from onnxtext.review.recording.premises import copy_guards, fusion_guards, shape_guards
from onnxtext.review.recording.proposals import (
    FAMILIES,
    Situation,
    opset_changes,
    producer_guards,
)
from onnxtext.review.recording.renames import rename_steps
from onnxtext.saving import destination_at, write_chunks

# Each step and each trial may take a pass over the model, so their numbers are bounded.
_MOST_STEPS_OF_A_KIND = 64
_FEWEST_TRIALS, _MOST_TRIALS, _NODES_IN_ALL_TRIALS = 6, 32, 100_000

_Judge = Callable[[Set[Hashable], Set[Hashable]], bool]
"""Whether to keep steps, given what is left to do after them and before them."""


class Recording:
    """Patching `old` with it gives `new`, byte for byte."""

    def __init__(self, old: Revision, new: Revision) -> None:
        self._names = old.name, new.name
        self._origin = Draft(Revision(old.skeleton, old.name))
        self._new = new.skeleton
        self._pool = WeightPool(old.skeleton.weights, new.skeleton.weights)
        self._steps: list[str] = []
        self._state = self._origin
        self._left = amendments(old.skeleton, new.skeleton, self._pool)
        self.is_empty = not self._left and old.skeleton.proto3 == new.skeleton.proto3

    def write(self, path: Path | None, transaction: Transaction) -> None:
        """Large new tensors go into the store beside the file. Standard output holds them."""
        write_chunks(self._render(destination_at(path, transaction)), path, transaction)

    def _render(self, destination: Destination) -> Iterator[bytes]:
        if self._left:
            self._find_steps()
        reached = self._state.revision.skeleton
        writer = AmendWriter(reached, self._pool.weights, destination)
        proto3 = None if reached.proto3 == self._new.proto3 else self._new.proto3
        old, new = (quoted(Path(name).name) for name in self._names)
        header = [f"# Recorded from {old} to {new}.", f"version: {FORMAT_VERSION}"]
        lines = [*header, *self._steps, *writer.lines(self._left, proto3), ""]
        return writer.printer.stream("\n".join(lines))

    def _find_steps(self) -> None:
        target = Model(self._new)
        size = sum(len(scope.nodes) for scope in target.scopes())
        self._trials = max(_FEWEST_TRIALS, min(_MOST_TRIALS, _NODES_IN_ALL_TRIALS // (size + 1)))
        for step in rename_steps(self._origin.model, target, self._left):
            # Renaming changes what the other differences are called, so those can only be counted.
            self._try([step], lambda after, before: len(after) < len(before))
        for step, fallback in list(opset_changes(Situation(self._state.model, target, self._left))):
            # Nodes of a later export need the step, whatever it leaves to undo in this one.
            self._trials += 2
            if not self._try([step], lambda after, before: True):
                self._try(fallback, operator.eq)
        situation = Situation(self._state.model, target, self._left)
        self._try(list(islice(producer_guards(situation), _MOST_STEPS_OF_A_KIND)), operator.eq)
        for guards in [[*find(situation)] for find in (copy_guards, shape_guards, fusion_guards)]:
            # A replay without these could be wrong, so they never go short of a trial.
            self._trials += bool(guards)
            self._try(guards, operator.eq)
        for family in FAMILIES:
            steps = list(dict.fromkeys(family(Situation(self._state.model, target, self._left))))
            if len(steps) <= _MOST_STEPS_OF_A_KIND:
                self._keep_exact(steps)

    def _keep_exact(self, steps: list[str]) -> None:
        if not self._try(steps) and len(steps) > 1:
            self._keep_exact(steps[: len(steps) // 2])
            self._keep_exact(steps[len(steps) // 2 :])

    def _try(self, steps: list[str], judge: _Judge = operator.lt) -> bool:
        """By default, keep the steps if less is left to do after them, and nothing to undo."""
        if not steps or not self._trials:
            return False
        self._trials -= 1
        try:
            # From the start, as a user will: a step may depend on what earlier ones inferred.
            state = self._origin.apply(read_patches(["\n".join(self._steps + steps)], {}))
        except Error:
            return False
        reached = state.revision.skeleton
        self._pool.weights.update(reached.weights)
        left = amendments(reached, self._new, self._pool)
        if is_kept := judge(facets(left), facets(self._left)):
            self._steps, self._state, self._left = self._steps + steps, state, left
        return is_kept
