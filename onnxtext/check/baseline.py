"""Telling the problems that a model came with from those that an edit brought in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnxtext.check.weight_rules import WEIGHT_CODES
from onnxtext.codec.revision import Known
from onnxtext.diagnostics import Diagnostic


def known_problems(diagnostics: Iterable[Diagnostic]) -> list[Known]:
    return sorted((item.code, item.subject) for item in diagnostics if _is_excusable(item))


def excuse(
    diagnostics: Iterable[Diagnostic], known: Iterable[Known], former_names: Mapping[str, str]
) -> list[Diagnostic]:
    allowed = Counter(known)
    result = []
    for item in diagnostics:
        key = item.code, former_names.get(item.subject, item.subject)
        if _is_excusable(item) and allowed[key]:
            allowed[key] -= 1
            item = replace(item, severity="warning", message=item.message + " (inherited)")
        result.append(item)
    return result


def _is_excusable(item: Diagnostic) -> bool:
    return item.severity == "error" and item.code not in WEIGHT_CODES
