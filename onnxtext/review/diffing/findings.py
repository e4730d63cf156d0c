"""The records that a comparison yields, and how those that repeat are grouped."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from enum import StrEnum
from typing import Literal, NamedTuple

from onnxtext.graph.model import Node

Action = Literal["added", "removed", "changed", "unread", "renamed", "reordered", "stored"]

_REPEATED_FROM = 3


class Section(StrEnum):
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


class Detail(NamedTuple):
    """A field's values, spelled for printing. None stands for an absent one."""

    field: str
    old: str | None = None
    new: str | None = None
    distance: Distance | None = None
    action: Action = "changed"
    gist: Hashable = None
    """What the same change elsewhere has in common with this one, if not `old` and `new`."""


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


def grouped(changes: Iterable[Change]) -> list[list[Change]]:
    """The changes in their order, with the repetitions of each behind its first occurrence."""
    keyed = [(_likeness(change), change) for change in changes]
    alike: dict[Hashable, list[Change]] = {}
    for key, change in keyed:
        alike.setdefault(key, []).append(change)
    return [
        alike[key] if len(alike[key]) >= _REPEATED_FROM else [change]
        for key, change in keyed
        if len(alike[key]) < _REPEATED_FROM or alike[key][0] is change
    ]


def _likeness(change: Change) -> Hashable:
    if change.section is Section.METADATA:
        return change.action, change.kind, *(detail.field for detail in change.details)
    details = [(item.field, item.gist or (item.old, item.new)) for item in change.details]
    key = change.action, change.kind, change.gist or change.summary, *details
    # Which weights were trained is the news, so only numbered ones of one name are alike.
    is_trained = any(detail.distance for detail in change.details)
    return (key, re.sub(r"\d+", "", change.name or "")) if is_trained else key
