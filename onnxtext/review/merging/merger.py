"""A three-way merge from start to end: merging, validating, and writing the result or the conflicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from onnxtext.check.baseline import excuse, known_problems
from onnxtext.check.weight_rules import WEIGHT_CODES, weight_problems
from onnxtext.codec.binary_writer import model_pieces, write_pieces
from onnxtext.codec.destination import Destination
from onnxtext.codec.equal_weights import WeightPool
from onnxtext.codec.revision import Known, Revision
from onnxtext.diagnostics import Code, Diagnostic, Error, counted, quoted
from onnxtext.files import Transaction, decode_text, encode_text, unused_beside
from onnxtext.graph.evaluation_order import dependency_order
from onnxtext.graph.model import Model
from onnxtext.patch.engine import Draft
from onnxtext.review.merging.messages import MessageMerger
from onnxtext.review.merging.sides import Sides, unify_names
from onnxtext.review.merging.texts import carry_comments, mark_conflicts
from onnxtext.review.pairing import pair
from onnxtext.saving import destination_at, write_chunks

CONFLICT = Code("merge-conflict", "Both sides of a merge changed one thing, in different ways.")
UNMERGED = Code("unmerged", "A merge has conflicts or gives an invalid model, and wrote no result.")

_MOST_CONFLICTS_SHOWN = 20


class Merge:
    def __init__(self, sides: Sides[Revision], *, prefers_theirs: bool = False) -> None:
        """In a conflict, `draft` has our side unless it `prefers_theirs`."""
        self.sides = sides
        self.conflicts: list[Diagnostic] = []
        self._pool = WeightPool(
            *(s.skeleton.weights for s in (sides.ours, sides.theirs, sides.base))
        )
        self._renamed: list[Revision] = [sides.ours, sides.theirs]
        states = sides.map(
            lambda side: (
                self._pool.canonical(side.skeleton.proto.SerializeToString()),
                side.skeleton.proto3,
            )
        )
        # The text of the result is that of one side, into which the other's comments are carried.
        self._first, self._second = sides.ours, sides.theirs
        if states.is_conflict:
            self.draft = Draft(self._combine(prefers_theirs))
            return
        is_untouched = states.ours == states.base and _source(sides.ours) == _source(sides.base)
        if (sides.theirs.text and is_untouched) or states.merged() != states.ours:
            self._first, self._second = sides.theirs, sides.ours
        self.draft = Draft(self._first)

    def problems(self, *, check: bool = True, has_weights: bool = True) -> list[Diagnostic]:
        """The conflicts, or else the result's problems. Those that a side came with are warnings.

        Without `has_weights`, the files that the sides name need not be at hand.
        """
        if self.conflicts:
            return self.conflicts
        found = self.draft.problems if check else weight_problems(self.draft.revision.skeleton)
        found = [item for item in found if has_weights or item.code not in WEIGHT_CODES]
        if any(item.severity == "error" for item in found):
            found = excuse(found, self._baseline.elements(), {})
        return [*self.draft.warnings, *found]

    def write(self, path: Path | None, *, as_text: bool, home: Path | None = None) -> None:
        """`home` is where the file will finally be, if not at `path`. Weights go beside that."""
        with Transaction() as transaction:
            destination = destination_at(home or path, transaction)
            if not as_text:
                pieces = model_pieces(self.draft.revision.skeleton, destination)
                with transaction.create(path) as stream:
                    write_pieces(pieces, stream)
            else:
                write_chunks(self._render(destination, self._known()), path, transaction)

    def give_up(self, problems: list[Diagnostic], beside: Path) -> Error:
        """Leave a text with conflict markers, and return the error that tells of it."""
        path = unused_beside(beside, "conflict")
        with Transaction() as transaction:
            transaction.make_folder(path.parent)
            destination = destination_at(path, transaction)
            other = Merge(self.sides, prefers_theirs=True) if self.conflicts else self
            known = list((Counter(self._known()) | Counter(other._known())).elements())
            ours, theirs = (_joined(merge._render(destination, known)) for merge in (self, other))
            if ours == theirs:
                # The changes clash only in their meaning, so each of theirs is put up for choice.
                ours = _joined(self.sides.ours.render(destination, known))
            write_chunks([encode_text(mark_conflicts(ours, theirs))], path, transaction)
        errors = [item for item in problems if item.severity == "error"]
        reason = f"has {counted(len(errors), 'conflict')}" if self.conflicts else "is not valid"
        summary = UNMERGED(
            f"the merge {reason}; a text with conflict markers is in {quoted(str(path))}",
            file=str(beside),
            hint="resolve them there, and write the model with onnxtext encode",
        )
        return Error(*errors[:_MOST_CONFLICTS_SHOWN], summary)

    def _combine(self, prefers_theirs: bool) -> Revision:
        forks = self.sides.map(Revision.fork)
        models = forks.map(lambda fork: Model(fork.skeleton))
        pairings = pair(models.base, models.ours), pair(models.base, models.theirs)
        self.conflicts += map(CONFLICT, unify_names(models, *pairings, prefers_theirs))
        self._renamed = [Revision(forks.ours.skeleton.copy(), ""), forks.theirs]
        unsorted = {*_unsorted_scopes(models.ours), *_unsorted_scopes(models.theirs)}
        origins = {id(new.proto): id(old.proto) for p in pairings for old, new in p.nodes.items()}
        merger = MessageMerger(self._pool, origins, prefers_theirs)
        merger.merge(models.map(lambda model: model.proto))
        for trail, reason in merger.conflicts:
            self.conflicts.append(CONFLICT(reason, where=" > ".join(trail)))
        result = forks.ours
        result.skeleton.weights.update(self._pool.weights)
        result.skeleton.proto3 = forks.map(lambda fork: fork.skeleton.proto3).merged()
        # One side's new node may read what the other has put behind it.
        for scope in Model(result.skeleton).scopes():
            if (order := dependency_order(scope)) != scope.nodes and scope.path not in unsorted:
                scope.set_order(order)
        return result

    @cached_property
    def _baseline(self) -> Counter[Known]:
        ours, theirs = (Counter(known_problems(Draft(side).problems)) for side in self._renamed)
        return ours | theirs

    def _known(self) -> list[Known]:
        present = Counter(known_problems(self.draft.problems))
        return list((present & self._baseline).elements()) if present else []

    def _render(self, destination: Destination, known: list[Known]) -> Iterable[bytes]:
        chunks = self.draft.revision.render(destination, known)
        base, second = _source(self.sides.base), _source(self._second)
        if not second or second == base:
            return chunks
        merged = decode_text(b"".join(chunks), "")
        return [encode_text(carry_comments(merged.text, base, second), merged.encoding)]


def _source(revision: Revision) -> str:
    return revision.text.tree.source.text if revision.text else ""


def _joined(chunks: Iterable[bytes]) -> str:
    return decode_text(b"".join(chunks), "").text


def _unsorted_scopes(model: Model) -> list[str]:
    return [scope.path for scope in model.scopes() if dependency_order(scope) != scope.nodes]
