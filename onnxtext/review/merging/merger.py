"""A three-way merge from start to end: the result, or a text with its conflicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from onnxtext.check.baseline import excuse, known_problems
from onnxtext.check.rules.file_rules import little_used_files
from onnxtext.check.rules.weight_rules import WEIGHT_CODES, weight_problems
from onnxtext.codec.revision import Known, Revision
from onnxtext.codec.weights.contexts import changed_contexts
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.equality import WeightPool
from onnxtext.diagnostics import Code, Diagnostic, Error, counted, quoted, raise_errors
from onnxtext.files import Snapshot, Transaction, decode_text, encode_text, unused_beside
from onnxtext.graph.model import Model
from onnxtext.graph.topological_order import dependency_order
from onnxtext.patch.engine import Draft
from onnxtext.review.merging.messages import MessageMerger
from onnxtext.review.merging.premises import Premises
from onnxtext.review.merging.reproving import Reproof
from onnxtext.review.merging.side_effects import outdated_calls, unify_symbols
from onnxtext.review.merging.sides import Sides, pair_sides, unify_names, weight_digests
from onnxtext.review.merging.texts import carry_comments, mark_conflicts
from onnxtext.saving import destination_at, write_binary, write_chunks

CONFLICT = Code("merge-conflict", "Both sides of a merge changed one thing, in different ways.")
UNMERGED = Code("unmerged", "A merge has conflicts or gives an invalid model, and wrote no result.")

_MOST_CONFLICTS_SHOWN = 20
_OLD_FUNCTION = (
    "one side added this call, and the other removed the function or changed its signature"
)


class Merge:
    def __init__(
        self, sides: Sides[Revision], *, prefers_theirs: bool = False, has_weights: bool = True
    ) -> None:
        """In a conflict, `draft` has our side unless it `prefers_theirs`.

        Without `has_weights`, the files that the sides name may be missing, or be another side's.
        """
        self.sides = sides
        self._has_weights = has_weights
        self.conflicts: list[Diagnostic] = []
        base, ours, theirs = sides
        self._pool = WeightPool(*(side.skeleton.weights for side in (ours, theirs, base)))
        self._renamed = [ours, theirs]
        """The two sides, with the names that values have in the result."""
        states = sides.map(self._state)
        is_untouched = states.ours == states.base and _source(ours) == _source(base)
        takes_theirs = states.merged() != states.ours or (is_untouched and theirs.text is not None)
        # The result has the text of the first, into which the second's comments are carried.
        self._first, self._second = (theirs, ours) if takes_theirs else (ours, theirs)
        self.draft = self._combine(prefers_theirs) if states.is_conflict else Draft(self._first)

    def validate(self, beside: Path, *, check: bool = True) -> tuple[Diagnostic, ...]:
        """Returns the warnings. Before it raises, it leaves a text with conflict markers."""
        if self._has_weights:
            raise_errors(weight_problems(self.draft.revision.skeleton))
            self._refuse_lost_contexts()
        found = self.conflicts
        if check and not found:
            found = [item for item in self.draft.problems if item.code not in WEIGHT_CODES]
            found = excuse(found, self._known(), {})
        if errors := [item for item in found if item.severity == "error"]:
            try:
                path = self._write_conflicts(beside)
            except Error as error:
                raise type(error)(*errors[:_MOST_CONFLICTS_SHOWN], *error.diagnostics) from error
            reason = f"has {counted(len(errors), 'conflict')}" if self.conflicts else "is not valid"
            summary = UNMERGED(
                f"the merge {reason}; a text with conflict markers is in {quoted(str(path))}",
                file=str(beside),
                hint="resolve them there, and write the model with onnxtext encode",
            )
            raise Error(*errors[:_MOST_CONFLICTS_SHOWN], summary)
        return (*self.draft.warnings, *found)

    def write(
        self,
        path: Path | None,
        *,
        as_text: bool,
        home: Path | None = None,
        snapshot: Snapshot | None = None,
    ) -> list[Diagnostic]:
        """Returns the warnings. Weights go beside `home`, if the file will finally be there."""
        skeleton = self.draft.revision.skeleton
        with Transaction(snapshot) as transaction:
            destination = destination_at(home or path, transaction)
            warnings = little_used_files(skeleton) if destination.path and self._has_weights else []
            if not as_text:
                write_binary(skeleton, destination, path, transaction)
            else:
                is_as_it_was = self.draft.revision is self._first and self._first.text
                known = None if is_as_it_was else self._known()
                write_chunks(self._render(destination, known), path, transaction)
        return warnings

    def _refuse_lost_contexts(self) -> None:
        """The result has the compiled files of the first side."""
        base, first, second = (it.skeleton for it in (self.sides.base, self._first, self._second))
        edited = changed_contexts(base, second)
        for location in changed_contexts(first, second) if edited else ():
            if location in edited:
                message = f"the compiled file {quoted(location)} has changed, and can't be merged"
                hint = "put the one to keep beside both sides, and merge again"
                raise Error(UNMERGED(message, file=self._second.name, hint=hint))

    def _write_conflicts(self, beside: Path) -> Path:
        path = unused_beside(beside, "conflict")
        with Transaction() as transaction:
            transaction.make_folder(path.parent)
            destination = destination_at(path, transaction)
            other = self
            if self.conflicts:
                other = Merge(self.sides, prefers_theirs=True, has_weights=self._has_weights)
            known = list((Counter(self._known()) | Counter(other._known())).elements())
            ours, theirs = (_joined(merge._render(destination, known)) for merge in (self, other))
            if ours == theirs:
                # The changes clash only in their meaning, so each of theirs is put up for choice.
                ours = _joined(self.sides.ours.render(destination, known))
            write_chunks([encode_text(mark_conflicts(ours, theirs))], path, transaction)
        return path

    def _state(self, side: Revision) -> tuple[bytes, bool]:
        return self._pool.canonical(side.skeleton.proto.SerializeToString()), side.skeleton.proto3

    def _combine(self, prefers_theirs: bool) -> Draft:
        forks = self.sides.map(Revision.fork)
        models = forks.map(lambda fork: Model(fork.skeleton))
        digests = models.map(lambda model: weight_digests(model, self._has_weights))
        pairings = pair_sides(models, digests)
        known = {**digests.base, **digests.ours, **digests.theirs}
        for side, own, others in ((models.ours, *pairings), (models.theirs, *pairings[::-1])):
            found = list(Reproof(models.base, own, others).failures())
            found += [
                (node.path, _OLD_FUNCTION)
                for node in outdated_calls(models.base, side, own, others)
            ]
            broken = Premises(models.base, own, others, self._pool, known).broken()
            found += [(node.path, reason) for node, reason in broken]
            self.conflicts += [CONFLICT(reason, where=place) for place, reason in found]
        unify_symbols(models, *pairings)
        self.conflicts += map(CONFLICT, unify_names(models, *pairings, prefers_theirs))
        self._renamed = [Revision(forks.ours.skeleton.copy(), ""), forks.theirs]
        unsorted = {*_unsorted_scopes(models.ours), *_unsorted_scopes(models.theirs)}
        origins = {id(new.proto): id(old.proto) for p in pairings for old, new in p.nodes.items()}
        merger = MessageMerger(self._pool, origins, prefers_theirs)
        merger.merge(models.map(lambda model: model.proto))
        for trail, reason in merger.conflicts:
            self.conflicts.append(CONFLICT(reason, where=" > ".join(trail)))
        result = forks.ours
        if not result.skeleton.proto.graph.output and all(
            side.skeleton.proto.graph.output for side in self.sides
        ):
            self.conflicts.append(CONFLICT("each side removed the outputs that the other kept"))
        result.name = "<merged>"
        result.skeleton.weights.update(self._pool.weights)
        result.skeleton.proto3 = forks.map(lambda fork: fork.skeleton.proto3).merged()
        # One side's new node may read what the other has put behind it.
        draft = Draft(result)
        for scope in draft.model.scopes():
            if (order := dependency_order(scope)) != scope.nodes and scope.path not in unsorted:
                scope.set_order(order)
        return draft

    @cached_property
    def _baseline(self) -> Counter[Known]:
        ours, theirs = (Counter(known_problems(Draft(side).problems)) for side in self._renamed)
        return ours | theirs

    def _known(self) -> list[Known]:
        """The result's problems that a side came with."""
        present = Counter(known_problems(self.draft.problems))
        return list((present & self._baseline).elements()) if present else []

    def _render(self, destination: Destination, known: list[Known] | None) -> Iterable[bytes]:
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
