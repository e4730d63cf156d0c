"""Holding a model against a target: a patch of `expect` steps, of which all failures are told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from onnxtext.codec.datatypes import INT8, INT64, UINT8
from onnxtext.diagnostics import AccessError, Diagnostic, Error, Span
from onnxtext.graph.model import Model
from onnxtext.ops.declared_dims import meaning_of
from onnxtext.ops.types import declared_type
from onnxtext.patch.engine import Draft
from onnxtext.patch.language.definition import BAD_STEP, Step
from onnxtext.patch.language.program import read_patches
from onnxtext.patch.language.value_patterns import spelled_out_steps
from onnxtext.patch.offenders import UNMET, Offender, grouped
from onnxtext.patch.steps.expect import Expect
from onnxtext.syntax.literals import spell_string
from onnxtext.transforms.edit import Edit

# A size at which the windows and strides of most models fit.
_TRIAL_SIZE = 64
_ONCE_STATIC = "once the inputs have fixed sizes, "


class Survey(NamedTuple):
    others: list[Diagnostic]
    """The warnings, and the failures that have no offenders, such as a missing value."""
    offenders: dict[Span, list[Offender]]
    """By the field of the `expect` that they break."""

    def has_failed_at(self, field: Span) -> bool:
        """Whether a field could not be judged, so that it has no offenders for that reason."""
        spans = (it.span for it in self.others if it.code == BAD_STEP.name)
        return any(
            it and it.source is field.source and field.start <= it.start < field.end for it in spans
        )

    def by_kind(self) -> list[Diagnostic]:
        """For people: each diagnostic stands at an `expect`, and lists offenders of one kind."""
        groups = (grouped(offenders, span, None) for span, offenders in self.offenders.items())
        return [*(found for group in groups for found in group), *self.others]

    def by_offender(self) -> list[Diagnostic]:
        """For tools: each diagnostic stands in the model, and names its `expect`."""
        found = [
            replace(it, message=f"{it.message} ({it.span})", span=None, fix=None) if it.span else it
            for it in self.others
        ]
        for span, offenders in self.offenders.items():
            for it in offenders:
                message = f"{it.message}: the target excludes {it.trait} ({span})"
                found.append(UNMET(message, it.span, subject=it.subject, hint=it.hint))
        return found


class Target:
    def __init__(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if not isinstance(step, Expect):
                message = (
                    f"a target holds only expect steps, and {step.block.name} changes the model"
                )
                hint = "apply it with onnxtext patch, and check the result"
                raise AccessError(BAD_STEP(message, step.span(), hint=hint))
        self.steps = [step for step in steps if isinstance(step, Expect)]

    def survey(self, draft: Draft) -> Survey:
        """A hint names a step only after a trial has shown that it takes the offender away."""
        found = self._survey(draft)
        for steps, hint in self._remedies(draft.model) if found.offenders else ():
            if all(it.hint for offenders in found.offenders.values() for it in offenders):
                break
            try:
                trial = draft.apply(read_patches([steps], {}))
            except Error as error:
                if steps.startswith("set_opset"):
                    self._add_obstacles(found, error)
                continue
            if all(it.severity != "error" for it in trial.verdict()):
                left = self._survey(trial)
                for span, offenders in found.offenders.items():
                    if not left.has_failed_at(span):
                        offenders[:] = _with_hint(offenders, left.offenders.get(span, []), hint)
        return found

    def _add_obstacles(self, found: Survey, refusal: Error) -> None:
        """What keeps the model from an older opset is what the user has to change."""
        step = min(
            (it for it in self.steps if it.max_opset is not None), key=attrgetter("max_opset")
        )
        span = step.span("max_opset")
        found.others.extend(replace(it, code=UNMET.name, span=span) for it in refusal.diagnostics)

    def _survey(self, draft: Draft) -> Survey:
        edit, found = Edit(draft.model, draft.correspondence), Survey([], {})
        for step in self.steps:
            try:
                instances = spelled_out_steps(step, edit)
            except Error as error:
                found.others.extend(error.diagnostics)
                instances = []
            for instance in instances:
                found.others.extend(instance.failures(edit))
            for field, offenders in step.offenders(edit):
                if offenders:
                    found.offenders[step.span(field)] = offenders
        return found._replace(others=[*dict.fromkeys([*found.others, *edit.warnings])])

    def _remedies(self, model: Model) -> Iterator[tuple[str, str]]:
        """Steps that keep the numbers, each with its hint. The smaller changes come first."""
        steps = []
        limits = [step.max_opset for step in self.steps if step.max_opset is not None]
        if limits and (model.main.opset() or 0) > min(limits):
            steps.append(f"set_opset {{ to: {min(limits)} }}")
        steps += ["inline { }"] if model.functions else []
        steps.append("fold { }")
        unwanted = {elem for step in self.steps for elem in step.no_type}
        for name in model.main.input_names:
            declared = declared_type(model.main.declared[name])
            if declared and declared.elem in unwanted & {INT8, UINT8} and isinstance(name, str):
                steps.append(f"set_type {{ name: {spell_string(name)} to: FLOAT }}")
        if INT64 in unwanted:
            steps.append("set_precision { from: INT64 to: INT32 interface: true }")
        yield from ((step, f"{step} mends this") for step in steps)
        if sizing := _sizing_steps(model):
            yield sizing, _ONCE_STATIC + "this is settled too"
            yield sizing + " fold { }", _ONCE_STATIC + "fold { } mends this"


def _sizing_steps(model: Model) -> str:
    """Steps that give the inputs some fixed sizes. The first axis is taken for a batch."""
    sizes: dict[str, int] = {}
    steps = []
    for name in model.main.input_names:
        declared = declared_type(model.main.declared[name])
        for axis, dim in enumerate(declared.dims or () if declared else ()):
            size, meaning = _TRIAL_SIZE if axis else 1, meaning_of(dim, sizes)
            if isinstance(meaning, str):
                sizes.setdefault(meaning, size)
            elif meaning is None and isinstance(name, str):
                steps.append(f"set_dim {{ name: {spell_string(name)} axis: {axis} to: {size} }}")
    steps += [f"set_dim {{ symbol: {spell_string(it)} to: {size} }}" for it, size in sizes.items()]
    return " ".join(steps)


def _with_hint(before: list[Offender], after: list[Offender], hint: str) -> list[Offender]:
    """A step that renames an offender, or trades it for one of another kind, mends nothing."""
    if {it.trait for it in after} - {it.trait for it in before}:
        return before
    left = {(it.trait, it.subject) for it in after}
    newcomers = {trait for trait, _ in left - {(it.trait, it.subject) for it in before}}

    def is_mended(it: Offender) -> bool:
        return (it.trait, it.subject) not in left and it.trait not in newcomers

    return [it._replace(hint=hint) if is_mended(it) and not it.hint else it for it in before]
