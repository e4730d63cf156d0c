"""Changes as lines of plain text. The first character of an entry is its mark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxtext.diagnostics import counted, quoted
from onnxtext.review.diffing.findings import Change, Detail, Distance, Section, grouped
from onnxtext.review.spelling import listed

_MARKS = {"added": "+", "removed": "-", "changed": "~", "unread": "?"}
_SUMMED = {"renamed": "renamed", "reordered": "reordered", "stored": "stored differently"}
_WIDTH = 100
_NAMES_SHOWN = 3


class Entry(NamedTuple):
    changes: Sequence[Change]
    lines: list[str]


def sections(changes: Sequence[Change]) -> dict[Section, list[Entry]]:
    """The sections that have changes, the most important first."""
    found: dict[Section, list[Entry]] = {}
    for section in Section:
        members = [change for change in changes if change.section is section]
        if members and section is Section.BOOKKEEPING:
            found[section] = list(_summed(members))
        elif members:
            found[section] = [Entry(group, _lines(group)) for group in grouped(members)]
    return found


def _lines(group: list[Change]) -> list[str]:
    first = group[0]
    head = f"{_MARKS[first.action]} {_subject(first)}"
    if first.action in ("added", "removed"):
        details = [first.summary]
    else:
        head += f" {first.summary}" * bool(first.summary)
        details = [_detail(detail) for detail in first.details]
    if first.kind == "model":
        lines = [*map(_model_field, first.details)]
    elif len(details) == 1 and len(head) + len(details[0]) < _WIDTH:
        lines = [f"{head}: {details[0]}"]
    else:
        lines = [head, *(f"    {detail}" for detail in details)]
    if len(group) > 1:
        lines.append(f"    likewise {len(group) - 1:,} more: {_names(group[1:])}")
        distances = [item.distance for change in group for item in change.details if item.distance]
        if distances and first.details[-1].old is None:
            lines.append(f"    in all {len(group):,}: {_distance(_total(distances))}")
    return lines


def _model_field(detail: Detail) -> str:
    if detail.action == "changed" and (detail.old is None) != (detail.new is None):
        return f"{'-' if detail.old else '+'} {detail.field}: {detail.old or detail.new}"
    return f"{_MARKS[detail.action]} {_detail(detail)}"


def _subject(change: Change) -> str:
    if change.name is None:
        return change.scope or change.kind
    return f"{change.kind} {quoted(change.name)}" + f" in {change.scope}" * bool(change.scope)


def _detail(detail: Detail) -> str:
    if detail.action == "unread":
        return f"not compared: {detail.new}"
    if detail.distance and detail.old is None:
        return detail.field.removesuffix("values") + _distance(detail.distance)
    return f"{detail.field}: {detail.old or '(none)'} -> {detail.new or '(none)'}"


def _distance(distance: Distance) -> str:
    elements, different, largest, mean, not_finite = distance
    if not different:
        return "equal values in other bits, such as signed zeros"
    text = f"{different:,} of {counted(elements, 'value')} differ"
    if not_finite < different:
        text += f", by at most {largest:.3g}, mean {mean:.3g}"
    return text + f"; infinity or NaN in {not_finite:,}" * bool(not_finite)


def _total(distances: list[Distance]) -> Distance:
    elements, different, largest, _, not_finite = zip(*distances, strict=True)
    mean = sum(item.mean * item.elements for item in distances) / sum(elements)
    return Distance(sum(elements), sum(different), max(largest), mean, sum(not_finite))


def _names(changes: list[Change]) -> str:
    """Names that differ in one number are spelled as one, such as "layer.{1, 2}.bias"."""
    if changes[0].name is None:
        return listed([*map(_subject, changes)], limit=_NAMES_SHOWN)
    names = [change.name or "" for change in changes]
    pieces = [re.split("([0-9]+)", name) for name in names]
    if len({(*row[::2],) for row in pieces}) == 1:
        columns = list(zip(*pieces, strict=True))
        if sum(len({*column}) > 1 for column in columns) == 1:
            spelled = (f"{{{listed(c)}}}" if len({*c}) > 1 else c[0] for c in columns)
            return quoted("".join(spelled))
    return listed([*map(quoted, names[:_NAMES_SHOWN])], len(names), _NAMES_SHOWN)


def _summed(changes: list[Change]) -> Iterator[Entry]:
    for action, verb in _SUMMED.items():
        members = [change for change in changes if change.action == action]
        if not members:
            continue
        counts = Counter(map(_noun, members))
        line = f"= {verb}: " + ", ".join(counted(number, noun) for noun, number in counts.items())
        first = members[0]
        example = _subject(first)
        if action == "renamed":
            example = f"{first.details[0].old} -> {first.details[0].new}"
        elif first.details:
            example += " " + (
                _detail(first.details[0]) if action == "stored" else first.details[0].field
            )
        yield Entry(members, [f"{line}{', such as' if members[1:] else ':'} {example}"])


def _noun(change: Change) -> str:
    """What was renamed, moved or stored differently: the thing itself, or a part of it."""
    if not change.details or change.details[0].field == "name":
        return change.kind
    if change.action == "reordered":
        return "list"
    return "tensor" if change.details[0].field.endswith(("data", "name")) else "message"
