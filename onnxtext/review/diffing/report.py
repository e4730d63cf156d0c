"""The result of comparing two models."""

from __future__ import annotations

from typing import Any

from onnxtext.diagnostics import as_text, printable
from onnxtext.review.diffing.findings import Change, Detail, Section
from onnxtext.review.diffing.markdown import to_markdown
from onnxtext.review.diffing.wording import Findings


class Diff:
    """How two models differ. It is true if they do, and `str` gives a report for people."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def __bool__(self) -> bool:
        return bool(self._findings.changes)

    def __repr__(self) -> str:
        old, new = self._findings.names
        return f"<Diff of {old!r} and {new!r}: {len(self._findings.changes)} changes>"

    def __str__(self) -> str:
        findings = self._findings
        if not self and not findings.numbers:
            return ""
        old_name, new_name = map(printable, findings.names)
        lines = [f"--- {old_name}", f"+++ {new_name}", "", "Summary", *findings.summary_lines]
        for section, entries in findings.sections.items():
            lines += [
                "",
                section.value.title(),
                *(line for entry in entries for line in entry.lines),
            ]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Every change, ungrouped, as data that `json.dumps` takes."""
        findings = self._findings
        changes = sorted(findings.changes, key=lambda change: _RANKS[change.section])
        return {
            "old": findings.names[0],
            "new": findings.names[1],
            "summary": findings.summary,
            **({"verify": findings.numbers.data} if findings.numbers else {}),
            "changes": [*map(_change, changes)],
        }

    def to_markdown(self) -> str:
        """A comment for a pull request, with a picture, within GitHub's limit of size."""
        return to_markdown([self._findings])


def findings_of(diff: Diff) -> Findings:
    return diff._findings


def is_complete(diff: Diff) -> bool:
    """Whether the data of all tensors could be read."""
    return all(change.action != "unread" for change in diff._findings.changes)


_RANKS = {section: rank for rank, section in enumerate(Section)}


def _change(change: Change) -> dict[str, Any]:
    node = change.nodes[0] or change.nodes[1]
    return {
        "section": change.section.value,
        "action": change.action,
        "kind": "node" if node else change.kind,
        **({"op_type": as_text(node.op_type)} if node else {}),
        "name": change.name,
        "scope": change.scope,
        "summary": change.summary,
        **({"digest": change.digest} if change.digest else {}),
        "details": [*map(_detail, change.details)],
    }


def _detail(detail: Detail) -> dict[str, Any]:
    distance = {"difference": detail.distance._asdict()} if detail.distance else {}
    digest = {"digest": detail.digest} if detail.digest else {}
    return {"field": detail.field, "old": detail.old, "new": detail.new, **distance, **digest}
