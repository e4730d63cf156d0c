"""Changes as lines of plain text. The first character of an entry is its mark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from onnxtext.codec.weights.storage import digest_of
from onnxtext.diagnostics import abridged, as_text, counted, listed, quoted
from onnxtext.name_groups import fold_names
from onnxtext.review.diffing.counterparts import PARAMETERS, Counterparts
from onnxtext.review.diffing.findings import Change, Detail, Distance, Section, distance_of, grouped
from onnxtext.review.diffing.summary import Numbers, summarise, summary_rows

_MARKS = {"added": "+", "removed": "-", "changed": "~", "derived": "~", "unread": "?"}
_SUMMED = {"renamed": "renamed", "reordered": "reordered", "stored": "stored differently"}
_REAL = re.compile(r"(\w+ )?\[?-?\d+[.e]")
_NUMBERED = re.compile(r"([^0-9]*)([0-9].*)")
_WIDTH = 120
_NAMES_SHOWN = 3
_MOST_ANNOTATIONS = 20


class Entry(NamedTuple):
    changes: Sequence[Change]
    lines: list[str]


class Findings:
    """All that a report is made of. `groups` stand for the changes that they cover."""

    def __init__(
        self,
        old_name: str,
        new_name: str,
        changes: list[Change],
        groups: list[Change],
        sides: Counterparts,
    ) -> None:
        self.names = old_name, new_name
        self.changes, self.groups, self.sides = changes, groups, sides
        self.numbers: Numbers | None = None
        self.remark = ""
        """Set for a model that is new or gone as a whole, of which only the outside is shown."""

    @cached_property
    def summary(self) -> dict[str, Any]:
        old, new = self.sides.old, self.sides.new
        scales = (it for it, (role, _) in self.sides.derived.items() if role in PARAMETERS)
        return summarise(
            old.model, new.model, self.changes, sum(new[it].is_weight for it in scales)
        )

    @property
    def rows(self) -> list[tuple[str, str]]:
        rows = list(summary_rows(self.summary, self.numbers))
        return [("Model", self.remark), *rows] if self.remark else rows

    @property
    def summary_lines(self) -> list[str]:
        return [f"  {title:<11}{text}" for title, text in self.rows]

    @cached_property
    def sections(self) -> dict[Section, list[Entry]]:
        """The sections that have changes, the most important first."""
        members: dict[Section, list[Change]] = {section: [] for section in Section}
        for change in (*self.changes, *self.groups):
            details = tuple(detail for detail in change.details if not detail.is_covered)
            if not change.is_covered and (details or not change.details):
                is_setting = change.is_setting and change.section is Section.WEIGHTS
                section = Section.NODES if is_setting else change.section
                members[section].append(change._replace(details=details))
        found: dict[Section, list[Entry]] = {}
        for section, changes in members.items():
            if not changes or (
                self.remark and section not in (Section.INTERFACE, Section.VERSIONS)
            ):
                continue
            if section is Section.BOOKKEEPING:
                found[section] = list(_summed(changes))
            elif section is Section.INTERFACE:
                found[section] = list(_interface(changes))
            elif section is Section.METADATA:
                found[section] = list(_metadata(changes))
            elif section is Section.NODES:
                found[section] = _ranked(grouped(changes))
            else:
                found[section] = [Entry(group, _lines(group)) for group in grouped(changes)]
        return found


def _interface(changes: list[Change]) -> Iterator[Entry]:
    """Nothing is left out here: a pattern stands for exactly its names."""
    for group in grouped(_with_renames_folded(changes)):
        by_name = {change.name or "": change for change in group}
        if len(by_name) < len(group):
            yield from (Entry([change], _lines([change])) for change in group)
            continue
        for pattern, names in fold_names(by_name).items():
            members = [by_name[name] for name in names]
            shown = members[0]._replace(name=pattern) if names[1:] else members[0]
            yield Entry(members, _lines([_as_renamed(shown) if names[1:] else shown]))


class _NewStart(NamedTuple):
    """A rename that replaces what stands before the first number in a name."""

    old: str
    new: str


def _with_renames_folded(changes: list[Change]) -> Iterator[Change]:
    for change in changes:
        details = list(change.details)
        for index, detail in enumerate(details):
            if detail.field == "name" and isinstance(detail.gist, tuple):
                old, new = (_NUMBERED.fullmatch(as_text(it)) for it in detail.gist)
                if old and new and old[2] == new[2]:
                    details[index] = detail._replace(gist=_NewStart(old[1], new[1]))
        yield change._replace(gist=None, details=tuple(details))


def _as_renamed(change: Change) -> Change:
    """A change whose name is a pattern, with the pattern that it had before."""
    name = change.name or ""
    details = (
        it._replace(old=quoted(it.gist.old + name.removeprefix(it.gist.new)), new=quoted(name))
        if isinstance(it.gist, _NewStart)
        else it
        for it in change.details
    )
    return change._replace(details=tuple(details))


def _metadata(changes: list[Change]) -> Iterator[Entry]:
    """Exporters annotate each node and value, so many such changes are only counted."""
    groups = grouped(changes)
    many = [group for group in groups if group[0].name is not None]
    if sum(map(len, many)) <= _MOST_ANNOTATIONS:
        many = []
    counted_only = {id(group) for group in many}
    yield from (Entry(group, _lines(group)) for group in groups if id(group) not in counted_only)
    if rest := [change for group in many for change in group]:
        kinds = Counter("declaration" if it.kind == "value_info" else "annotation" for it in rest)
        amounts = " and ".join(counted(number, kind) for kind, number in kinds.items())
        yield Entry(rest, [f"~ {amounts} of nodes and values, which --format json lists"])


def _ranked(groups: list[list[Change]]) -> list[Entry]:
    """Changed settings and the odd ones among their kind come first, the rarest at the top."""
    usual: dict[str, int] = {}
    for group in groups:
        usual[group[0].kind] = max(usual.get(group[0].kind, 0), len(group))
    ranked = []
    for group in groups:
        first, lines = group[0], _lines(group)
        is_odd = bool(first.lines) and len(group) == 1 and usual[first.kind] > 1
        if is_odd:
            lines[0] += f", unlike {usual[first.kind]:,} others"
        if first.is_setting:
            # Rewrites change axes and shapes all the time, but seldom a real number.
            is_real = first.lines or any(_REAL.match(it.new or "") for it in first.details)
            rank = (-1 if is_real else 0), len(group), len(lines)
        else:
            rank = (1 if is_odd or not first.lines else 2), 0, len(lines) // 10
        ranked.append((rank, Entry(group, lines)))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]


def _lines(group: list[Change]) -> list[str]:
    first = group[0]
    head = f"{_MARKS[first.action]} {_subject(first)}"
    if first.lines:
        lines = [f"{head}: {first.summary}" if first.summary else head, *first.lines]
    elif first.kind == "model":
        lines = [*map(_model_field, first.details)]
    else:
        if first.action in ("added", "removed"):
            details = [first.summary + _checksum([first.digest])]
        else:
            head += f" {first.summary}" if first.summary else ""
            details = [_detail(detail) for detail in first.details]
        if first.action == "derived" and not any(it.digest for it in first.details):
            details = [", ".join(details)]
        if len(details) == 1 and len(head) + len(details[0]) < _WIDTH:
            lines = [f"{head}: {details[0]}"]
        else:
            lines = [head, *(f"    {detail}" for detail in details)]
    if first.note:
        lines.append(f"    {first.note}")
    if len(group) > 1:
        digests = [change.digest for change in group]
        digests += [detail.digest for change in group for detail in change.details]
        if first.is_weight and first.action == "added":
            digests += [change.summary for change in group]
        names = _names(group[1:])
        if names.endswith(" more") and first.section is not Section.METADATA:
            digests += map(_subject, group)
        lines.append(f"    likewise {len(group) - 1:,} more: {names}{_checksum(digests)}")
        distances = list(filter(None, map(distance_of, group)))
        if any(it.different for it in distances) and first.details[-1].old is None:
            lines.append(f"    in all {len(group):,}: {_distance(_total(distances), 'up to ')}")
    return lines


def _checksum(digests: Iterable[str]) -> str:
    """Tells apart the data that a report does not spell out."""
    found = [digest for digest in digests if digest]
    if len(found) > 1 or (found and " " in found[0]):
        found = [digest_of(digest.encode(errors="replace") for digest in found)]
    return f" #{found[0][:8]}" if found else ""


def _model_field(detail: Detail) -> str:
    if detail.action == "changed" and (detail.old is None) != (detail.new is None):
        return f"{'-' if detail.old else '+'} {detail.field}: {detail.old or detail.new}"
    return f"{_MARKS[detail.action]} {_detail(detail)}"


def _subject(change: Change) -> str:
    if change.name is None:
        return change.scope or change.kind
    return f"{change.kind} {quoted(change.name)}" + (f" in {change.scope}" if change.scope else "")


def _detail(detail: Detail) -> str:
    if detail.action == "unread":
        return f"not compared: {detail.new}"
    if detail.distance and detail.old is None:
        text = detail.field.removesuffix("values") + _distance(detail.distance)
    else:
        text = f"{detail.field}: {detail.old or '(none)'} -> {detail.new or '(none)'}"
    return text + _checksum([detail.digest])


def _distance(distance: Distance, bound: str = "") -> str:
    elements, different, largest, mean, not_finite, relative = distance
    if not different:
        return "equal values"
    text = f"{different:,} of {counted(elements, 'value')} differ"
    if not_finite < different:
        text += f", by at most {largest:.3g}, mean {mean:.3g}"
        text += "" if relative is None else f", relative {bound}{relative:.3g}"
    return text + (f"; infinity or NaN in {not_finite:,}" if not_finite else "")


def _total(distances: list[Distance]) -> Distance:
    elements, different, largest, _, not_finite, relative = zip(*distances, strict=True)
    mean = sum(item.mean * item.elements for item in distances) / sum(elements)
    worst = None if None in relative else max(relative)
    return Distance(sum(elements), sum(different), max(largest), mean, sum(not_finite), worst)


def _names(changes: list[Change]) -> str:
    if changes[0].name is None or any(change.scope for change in changes):
        places = [_subject(change).removeprefix(f"{change.kind} ") for change in changes]
        return abridged(places, limit=_NAMES_SHOWN)
    return listed((change.name or "" for change in changes), _NAMES_SHOWN)


def _summed(changes: list[Change]) -> Iterator[Entry]:
    if members := [change for change in changes if change.action not in _SUMMED]:
        counts: Counter[str] = Counter(change.action for change in members)
        amounts = ", ".join(f"{number:,} {action}" for action, number in counts.items())
        line = f"= constants and shape arithmetic: {amounts}; a reader's new value is shown with it"
        yield Entry(members, [line])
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
    if change.details[0].field.startswith(("input", "attribute")) and any(change.nodes):
        return "argument"
    return "tensor" if change.details[0].field.endswith(("data", "name")) else "message"
