"""A diff as a comment for a pull request. Whatever comes from a model stands in code."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnxtext.diagnostics import counted, printable
from onnxtext.review.diffing.change_picture import Painter, draw_changes
from onnxtext.review.diffing.findings import Section
from onnxtext.review.diffing.wording import Entry, Findings

LIMIT = 65_536
"""GitHub's limit in characters. Counting bytes keeps within it however they are counted."""

_FRAME = 250
"""Room for a section's heading, fences and note."""
_RESERVED = 1500
"""What a section may use even if more important ones want it."""
_SPARE = 1000
"""Room for what a workflow adds to the comment."""
_LONGEST_LINE = 600
_SMALLEST_REPORT = 8000


def to_markdown(reports: Sequence[Findings]) -> str:
    """One comment for all the models. They share its room."""
    if not reports:
        return "No model changed.\n"
    shown = reports[: (LIMIT - _SPARE) // _SMALLEST_REPORT]
    blocks = [_report(findings, (LIMIT - _SPARE) // len(shown)) for findings in shown]
    if left_out := len(reports) - len(shown):
        blocks.append(f"*Left out to fit a comment: {counted(left_out, 'model')}.*\n")
    return "\n".join(blocks)


def _report(findings: Findings, room: int) -> str:
    title = "### {} → {}\n".format(*map(_code, findings.names))
    if not findings.changes and not findings.numbers:
        return title + "\nThe models are the same.\n"
    sections = findings.sections
    summary = "".join(f"{_clipped(line[2:])}\n" for line in findings.summary_lines)
    blocks = [title, f"```text\n{summary}```\n"]
    picture = _picture(sections.get(Section.NODES, []), findings)
    if _size(picture) > room // 2:
        picture = ""
    reserved = min(_RESERVED, room // 20)
    room -= _size("".join(blocks) + picture) + len(sections) * (_FRAME + reserved)
    for section, entries in sections.items():
        room += reserved
        lines, left_out = _fit(entries, room)
        room -= _size(lines)
        # No line of an entry is only backticks, so none can close the fence.
        blocks.append(f"**{section.value.title()}**\n\n```diff\n{lines}```\n")
        if left_out:
            blocks.append(
                f"*Left out or cut short to fit a comment: {counted(left_out, 'change')}. "
                "`onnxtext diff` shows the rest.*\n"
            )
        if section is Section.NODES and picture:
            blocks.append(picture)
    return "\n".join(blocks)


def _fit(entries: list[Entry], room: int) -> tuple[str, int]:
    """The lines that fit, and the number of changes that they don't show in full."""
    text = []
    left_out = sum(len(entry.changes) for entry in entries)
    for entry in entries:
        for line in entry.lines:
            # GitHub colours a changed line that starts with "!".
            text.append(re.sub("^~", "!", _clipped(line)) + "\n")
            room -= _size(text[-1])
            if room < 0:
                return "".join(text[:-1]), left_out
        if max(map(len, entry.lines)) <= _LONGEST_LINE:
            left_out -= len(entry.changes)
    return "".join(text), left_out


def _picture(entries: list[Entry], findings: Findings) -> str:
    groups = [
        entry.changes
        for entry in entries
        if any(entry.changes[0].nodes) or entry.changes[0].members
    ]
    if not groups:
        return ""
    picture, drawn = draw_changes(groups, Painter(findings))
    total = sum(map(len, groups))
    note = f" It shows {drawn:,} of {total:,} changes." if drawn < total else ""
    legend = f"*In the picture, + is added, - removed and ~ changed.{note}*"
    return f"```mermaid\n{picture.to_mermaid()}```\n\n{legend}\n"


def _code(text: str) -> str:
    text = _clipped(printable(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..."


def _size(text: str) -> int:
    return len(text.encode())
