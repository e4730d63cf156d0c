"""Telling the problems that a model came with from those that an edit brought in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnxtext.check.findings import DETAIL_MARK, folded
from onnxtext.check.rules.weight_rules import WEIGHT_CODES
from onnxtext.codec.revision import Known
from onnxtext.diagnostics import Diagnostic, Related

_INHERITED = Related("the model came with this problem, so it does not block writing")


def known_problems(diagnostics: Iterable[Diagnostic]) -> list[Known]:
    """The code and subject of each error that a later edit need not repair."""
    return sorted((item.code, item.subject) for item in diagnostics if _is_excusable(item))


def excuse(
    diagnostics: Iterable[Diagnostic], known: Iterable[Known], *namings: Mapping[str, str]
) -> list[Diagnostic]:
    """Turn inherited errors into warnings. Each known problem excuses one error.

    Each naming maps present names to first names, and is tried on the errors that are left.
    """
    allowed, result = Counter(known), list(diagnostics)
    for former_names in namings:
        for index, item in enumerate(result):
            key = identity_of(item, former_names)
            if allowed[key] and _is_excusable(item):
                allowed[key] -= 1
                related = (*item.related, _INHERITED)
                result[index] = replace(item, severity="warning", related=related)
    return folded(result)


def _is_excusable(item: Diagnostic) -> bool:
    return item.severity == "error" and item.code not in WEIGHT_CODES


def identity_of(item: Diagnostic, former_names: Mapping[str, str]) -> Known:
    """A problem's code, and the subject that it had before any renaming."""
    subject = item.subject
    name, mark, detail = subject.rpartition(DETAIL_MARK)
    if subject in former_names or not mark:
        return item.code, former_names.get(subject, subject)
    return item.code, former_names.get(name, name) + mark + detail
