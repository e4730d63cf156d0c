"""Applying steps to a model, and judging the result against what it was made from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from onnxtext.analysis.claims import Claims
from onnxtext.check.baseline import excuse, identity_of, known_problems
from onnxtext.codec.revision import Known, Revision
from onnxtext.diagnostics import Code, Diagnostic, Related, listed, quoted, rules_of
from onnxtext.graph.model import Model, Value
from onnxtext.transforms.correspondence import Correspondence

if TYPE_CHECKING:
    from onnxtext.patch.language.definition import Step
    from onnxtext.patch.language.reader import Reader
    from onnxtext.transforms.edit import Edit

UNCERTAIN_SHAPE = Code(
    "uncertain-shape", "A value lost declared sizes that inference could not renew.", "warning"
)

_MOST_ERRORS_TRACED = 10


class Draft:
    """A model with the steps that led to it. It never changes; `apply` gives a new one."""

    def __init__(self, revision: Revision, origin: Draft | None = None) -> None:
        self.revision = revision
        self.origin = origin
        """The model before any step. A model that was never patched has none."""
        self.steps: list[Step] = []
        self.readers: list[Reader] = []
        """Those of the patches that were applied, which know the files that were read."""
        self.reports: list[str] = []
        self.warnings = list(revision.skeleton.warnings)
        self.joined: list[Draft] = []
        """The models that steps joined to this one. Their problems are inherited too."""
        graph = revision.skeleton.proto.graph
        self.correspondence = Correspondence(
            (entry.name for entry in graph.input), (entry.name for entry in graph.output)
        )

    @cached_property
    def model(self) -> Model:
        return Model(self.revision.skeleton, self.revision.provenance)

    @cached_property
    def problems(self) -> list[Diagnostic]:
        """All that is wrong with the model, whoever caused it."""
        from onnxtext.check.validation import find_problems

        name = self.revision.name
        return [replace(found, file=found.file or name) for found in find_problems(self.model)]

    @property
    def has_errors(self) -> bool:
        return any(found.severity == "error" for found in self.problems)

    def apply(self, steps: Sequence[Step], *, is_whole: bool = True) -> Draft:
        """Without `is_whole` the steps are the beginning of a patch, whose sizes are not judged."""
        from onnxtext.patch.language.definition import Program
        from onnxtext.patch.language.value_patterns import apply_step
        from onnxtext.transforms.edit import Edit
        from onnxtext.transforms.stale_declarations import renew_changed_declarations

        result = Draft(self.revision.fork(), self.origin or self)
        result.steps, result.reports = [*self.steps, *steps], list(self.reports)
        readers = steps.readers if isinstance(steps, Program) else [it.reader for it in steps]
        result.readers = [*dict.fromkeys([*self.readers, *readers])]
        model = result.model
        if self.origin:
            result.correspondence = self.correspondence.copy()
            model.former_names.update(self.model.former_names)
            model.former_subjects.update(self.model.former_subjects)
            model.stated = {
                Value(model.main, n) for s, n in self.model.stated if s is self.model.main
            }
        model.replays_old_recording = any(step.reader.is_old_recording for step in steps)
        edit = Edit(model, result.correspondence)
        if any(step.changes_sizes for step in steps):
            edit.sizes.begin()
        for number, step in enumerate(steps, 1):
            following = islice(steps, number, None) if step.changes_sizes else ()
            edit.sizes.set_later = {it.constant_set() for it in following} - {""}
            if step.changes_types:
                # Declarations follow the changes of claims, so those must precede the step.
                Claims.of(model)
                edit.has_inferred = True
            sharded = None
            if model.proto.configuration and not (step.is_literal or model.replays_old_recording):
                from onnxtext.transforms.sharding import ShardedShapes

                sharded = ShardedShapes(model)
            try:
                with step.locating():
                    report = apply_step(step, edit)
                edit.settle()
            except UnicodeDecodeError as error:
                # protobuf reads such a name, but does not let it be assigned.
                step.refuse(f"the step must write {quoted(error.object)}, which is not UTF-8")
            edit.warnings += sharded.drop_outdated() if sharded else ()
            for name in edit.sizes.used_too_early():
                message = f"the step uses {quoted(name)}, which is not yet made for the new size"
                step.refuse(message, hint="move its set_tensor before this step")
            result.reports += [f"{step.block.name}: {report}", *(f"  {d}" for d in edit.details)]
            edit.details.clear()
        edit.update_declarations()
        if edit.has_inferred and model.replays_old_recording:
            # It was recorded against declarations that followed each step in another way.
            renew_changed_declarations(model, self.model)
        if is_whole:
            edit.sizes.judge()
        edit.warnings += _uncertain(edit)
        result.warnings = [*self.warnings, *edit.warnings]
        result.joined = [*self.joined, *map(Draft, edit.joined)]
        return result

    def files_read(self) -> list[Path]:
        """The patches and data files that the model is made from. Models are not among them."""
        drafts = (self.origin or self, self, *self.joined)
        return [
            *(file for draft in drafts for file in draft.revision.skeleton.data_files()),
            *(file for reader in self.readers for file in reader.files),
        ]

    def verdict(self) -> list[Diagnostic]:
        """The problems, of which only those that the edits brought in are errors."""
        problems = self.problems
        if self.has_errors:
            baseline = known_problems(self.origin.problems) if self.origin else self.listed()
            baseline = baseline + self._found_since()
            baseline = baseline + [k for d in self.joined for k in known_problems(d.problems)]
            problems = self._blame(excuse(problems, baseline, *self._namings))
        return [*self.warnings, *problems]

    def inherited(self) -> list[Known]:
        """The problems that a text of this model lists as known."""
        listed = [known for draft in (self, *self.joined) for known in draft.listed()]
        if not listed:
            return []
        left = known_problems(excuse(self.problems, listed, *self._namings))
        return list((Counter(known_problems(self.problems)) - Counter(left)).elements())

    def listed(self) -> list[Known]:
        """What was wrong with the binary that the model first came from."""
        first = self.origin or self
        return first.revision.text.known if first.revision.text else known_problems(first.problems)

    def _found_since(self) -> list[Known]:
        """The problems that a text could not list, because only later rules find them."""
        text = None if self.origin else self.revision.text
        return known_problems(it for it in self.problems if text and rules_of(it) > text.rules)

    def _blame(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """Point each new error at its step, found by bisection over replays."""

        @cache
        def errors_after(count: int) -> set[Known]:
            assert self.origin
            draft = self.origin.apply(self.steps[:count], is_whole=False)
            return {draft._identity(found) for found in draft.problems if found.severity == "error"}

        blamed, traced = [], 0
        for found in diagnostics:
            if found.severity == "error" and self.steps and traced < _MOST_ERRORS_TRACED:
                traced += 1
                good, bad = 0, len(self.steps)
                while bad - good > 1:
                    middle = (good + bad) // 2
                    is_bad = self._identity(found) in errors_after(middle)
                    good, bad = (good, middle) if is_bad else (middle, bad)
                note = Related("brought in by this step", self.steps[bad - 1].span())
                found = replace(found, related=(*found.related, note))
            blamed.append(found)
        return blamed

    def _identity(self, found: Diagnostic) -> Known:
        return identity_of(found, self._namings[0])

    @cached_property
    def _namings(self) -> tuple[dict[str, str], dict[str, str]]:
        """The first names. A subject does not say whether it is a node's name or a value's."""
        model = self.model
        unchanged = {node.name: node.name for node in model.nodes()}
        return model.former_names | unchanged | model.former_subjects, model.former_names


def _uncertain(edit: Edit) -> Iterator[Diagnostic]:
    main, hint = edit.model.main, "declare them with set_shape"
    doubted = {it: node for it, node in edit.doubted.items() if it.scope.defines(it.name)}
    for name in edit.uncertain:
        if name in main.output_names and Value(main, name) not in doubted:
            lost = f"the new sizes of the output {quoted(name)}"
            message = f"{lost} can't be inferred, and are left unknown"
            yield UNCERTAIN_SHAPE(message, subject=name, hint=hint)
    if doubted:
        names = [it.name for it in sorted(doubted, key=lambda value: not value.is_output)]
        message = (
            f"an unknown operator gets other inputs, so the types of {listed(names)} can't be "
            "inferred, and the sizes in doubt are left unknown"
        )
        where = next(iter(doubted.values()))
        yield UNCERTAIN_SHAPE(message, subject=names[0], where=where, hint=hint)
