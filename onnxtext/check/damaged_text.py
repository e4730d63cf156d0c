"""Checking a model whose text has errors, so that those do not hide its other problems."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnxtext.codec.revision import DamagedText
from onnxtext.diagnostics import Diagnostic, Error, rules_of


@contextmanager
def reporting_all_errors() -> Iterator[None]:
    """Around the reading of a model: to the errors of its text, add those of its graphs."""
    try:
        yield
    except DamagedText as damaged:
        raise Error(*damaged.diagnostics, *_unrelated_errors(damaged)) from None


def _unrelated_errors(damaged: DamagedText) -> list[Diagnostic]:
    from onnxtext.check.baseline import excuse
    from onnxtext.check.damage import without_consequences
    from onnxtext.check.validation import find_problems
    from onnxtext.graph.model import Model

    revision = damaged.revision
    assert revision.text
    problems = find_problems(Model(revision.skeleton, revision.provenance))
    problems = [found for found in problems if rules_of(found) <= revision.text.rules]
    problems = excuse(problems, revision.text.known, {})
    others = without_consequences(problems, revision.text.tree, damaged.diagnostics)
    return [found for found in others if found.severity == "error"]
