"""The result of comparing two models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxtext.diagnostics import printable
from onnxtext.review.diffing.findings import Change, Detail, Section
from onnxtext.review.diffing.markdown import to_markdown
from onnxtext.review.diffing.wording import sections
from onnxtext.review.pairing import Pairing
from onnxtext.review.spelling import as_text


class Diff:
    """How two models differ. It is true if they do, and `str` gives a report for people."""

    def __init__(
        self, old_name: str, new_name: str, changes: Sequence[Change], pairing: Pairing
    ) -> None:
        self._names = old_name, new_name
        self._changes = changes
        self._pairing = pairing

    def __bool__(self) -> bool:
        return bool(self._changes)

    def __repr__(self) -> str:
        return f"<Diff of {self._names[0]!r} and {self._names[1]!r}: {len(self._changes)} changes>"

    def __str__(self) -> str:
        if not self:
            return ""
        old_name, new_name = map(printable, self._names)
        lines = [f"--- {old_name}", f"+++ {new_name}"]
        for section, entries in sections(self._changes).items():
            lines += ["", section.title(), *(line for entry in entries for line in entry.lines)]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Every change, ungrouped, as data that `json.dumps` takes."""
        changes = sorted(self._changes, key=lambda change: _RANKS[change.section])
        return {"old": self._names[0], "new": self._names[1], "changes": [*map(_change, changes)]}

    def to_markdown(self) -> str:
        """A comment for a pull request, with a picture, within GitHub's limit of size."""
        return to_markdown(*self._names, sections(self._changes), self._pairing)


def is_complete(diff: Diff) -> bool:
    """Whether the data of all tensors could be read."""
    return all(change.action != "unread" for change in diff._changes)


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
        "details": [*map(_detail, change.details)],
    }


def _detail(detail: Detail) -> dict[str, Any]:
    distance = {"difference": detail.distance._asdict()} if detail.distance else {}
    return {"field": detail.field, "old": detail.old, "new": detail.new, **distance}
