"""The records that a comparison yields, and how those that repeat are grouped."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from enum import Enum
from statistics import median
from typing import Literal, NamedTuple

from onnxtext.graph.model import Node

Action = Literal[
    "added", "removed", "changed", "unread", "renamed", "reordered", "stored", "derived"
]

_REPEATED_FROM = 3
_ODD_FACTOR = 5
"""A weight that moved so many times further than is usual in its group stands alone."""


class Section(Enum):
    """The most important comes first."""

    INTERFACE = "interface"
    VERSIONS = "versions"
    NODES = "nodes"
    WEIGHTS = "weights"
    METADATA = "metadata"
    BOOKKEEPING = "bookkeeping"


class Distance(NamedTuple):
    """How far apart the values of two tensors are. Infinities and NaNs count only as different."""

    elements: int
    different: int
    largest: float
    mean: float
    not_finite: int = 0
    relative: float | None = None
    """The norm of the difference over that of the old values; None if those are all 0."""


class Detail(NamedTuple):
    """A field's values, spelled for printing. None stands for an absent one."""

    field: str
    old: str | None = None
    new: str | None = None
    distance: Distance | None = None
    action: Action = "changed"
    gist: Hashable = None
    """What the same change elsewhere has in common with this one, if not `old` and `new`."""
    digest: str = ""
    """Of the new data, where that is too large to be spelled."""
    is_covered: bool = False
    """Whether a report shows this as a part of another entry."""


class Change(NamedTuple):
    section: Section
    action: Action
    kind: str
    """What changed, such as "input" or "Conv node"."""
    name: str | None = None
    scope: str = ""
    """The path of the subgraph or function."""
    summary: str = ""
    details: tuple[Detail, ...] = ()
    gist: Hashable = None
    """What the same change elsewhere has in common with this one, if not `summary`."""
    nodes: tuple[Node | None, Node | None] = (None, None)
    members: tuple[Node, ...] = ()
    """The nodes of both models to draw beside it."""
    lines: tuple[str, ...] = ()
    """For a group of nodes: what went and came."""
    digest: str = ""
    is_covered: bool = False
    is_setting: bool = False
    """Whether an attribute or a small constant got another value. Such changes come first."""
    is_weight: bool = False
    note: str = ""


def distance_of(change: Change) -> Distance | None:
    return next((detail.distance for detail in change.details if detail.distance), None)


def grouped(changes: Iterable[Change]) -> list[list[Change]]:
    """The changes in their order, with the repetitions of each behind its first occurrence."""
    keyed = [(_likeness(change), change) for change in changes]
    moved: dict[Hashable, list[float]] = {}
    for key, change in keyed:
        if distance := distance_of(change):
            moved.setdefault(key, []).append(distance.relative or 0)
    limits = {key: _ODD_FACTOR * median(found) for key, found in moved.items()}
    alike: dict[Hashable, list[Change]] = {}
    for index, (key, change) in enumerate(keyed):
        distance = distance_of(change)
        is_odd = distance and (distance.not_finite or (distance.relative or 0) > limits[key])
        alike.setdefault(index if is_odd else key, []).append(change)
    groups = [
        part
        for group in alike.values()
        for part in (
            [group] if len(group) >= _REPEATED_FROM or group[0].lines else [[it] for it in group]
        )
    ]
    places = {id(change): index for index, (_, change) in enumerate(keyed)}
    return sorted(groups, key=lambda group: places[id(group[0])])


def _likeness(change: Change) -> Hashable:
    if change.section is Section.METADATA:
        return change.action, change.kind, *(detail.field for detail in change.details)
    details = [(item.field, item.gist or (item.old, item.new)) for item in change.details]
    key = change.action, change.kind, change.gist or change.summary, *details
    # Which weights were trained is the news, so only numbered ones of one name are alike.
    is_trained = change.action == "changed" and distance_of(change) and not change.is_setting
    is_converted = any(detail.field == "type" for detail in change.details)
    if change.action == "derived" and (distance := distance_of(change)):
        return key, bool(distance.different)
    return (key, re.sub(r"\d+", "", change.name or "")) if is_trained and not is_converted else key
