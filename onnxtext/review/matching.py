"""Matching the vertices of two dataflow graphs. Knows nothing of ONNX.

Names may be stable, or renumbered so that equal ones mislead. So a matching is grown from names,
from names that their surroundings confirm, and from structure alone, and the one that implies the
fewest edits wins.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

T = TypeVar("T")

Port = tuple[int, int]
"""The output slot that an edge leaves and the input slot that it enters."""
Edge = tuple[Port, "Vertex"]
Matches = dict["Vertex", "Vertex"]


class Vertex:
    """`family` numbers what a vertex is, and `content` all that is known of it but its names."""

    __slots__ = (
        *("above", "alias", "below", "content", "family", "is_opaque", "name"),
        *("sources", "surroundings", "targets"),
    )

    def __init__(
        self, family: int, content: int, name: Hashable, alias: Hashable, is_opaque: bool = False
    ) -> None:
        self.family = family
        self.content = content
        self.name = name
        self.alias = alias
        """A second name, which counts only within a family."""
        self.is_opaque = is_opaque
        """Whether vertices of equal content may differ all the same."""
        self.sources: list[Edge] = []
        self.targets: list[Edge] = []
        self.surroundings = self.above = self.below = content

    def read(self, source: Vertex, port: Port) -> None:
        self.sources.append((port, source))
        source.targets.append((port, self))


def pair_by(
    old: Iterable[T], new: Iterable[T], key: Callable[[T], Hashable], *, in_order: bool = True
) -> list[tuple[T, T]]:
    """Pair items with equal keys other than None: in order, or else only if the key is unique."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = {}
    for item in old:
        groups.setdefault(key(item), ([], []))[0].append(item)
    groups.pop(None, None)
    for item in new if groups else ():
        if group := groups.get(key(item)):
            group[1].append(item)
    return [
        couple
        for olds, news in groups.values()
        if in_order or len(olds) == len(news) == 1
        for couple in zip(olds, news, strict=False)
    ]


def match(old: Sequence[Vertex], new: Sequence[Vertex], anchors: Matches) -> Matches:
    """Extend `anchors`, one to one. Each vertex should stand behind its sources."""
    best = _Growth(old, new, anchors)
    for key in (_full_name, _name, _alias):
        best.seed(key)
    if best.is_complete and not best.edits():
        return best.matches
    _describe(old)
    _describe(new)
    best.finish()
    fewest = best.edits()
    for seeds in ((_confirmed_name,), (_position, _above, _below)):
        if not fewest:
            break
        growth = _Growth(old, new, anchors)
        for key in seeds:
            growth.seed(key)
        growth.finish()
        if (edits := growth.edits()) < fewest:
            best, fewest = growth, edits
    return best.matches


def _describe(vertices: Sequence[Vertex]) -> None:
    """Hash what lies next to each vertex, all that it comes from, and all that it leads to."""
    for vertex in vertices:
        sources = [(port, other.content) for port, other in vertex.sources]
        targets = sorted([(port, other.family) for port, other in vertex.targets])
        vertex.surroundings = hash((vertex.content, *sources, 0, *targets))
        vertex.above = hash((vertex.content, *[(port, v.above) for port, v in vertex.sources]))
    for vertex in reversed(vertices):
        below = sorted([(port, other.below) for port, other in vertex.targets])
        vertex.below = hash((vertex.content, *below))


_above, _below, _surroundings = attrgetter("above"), attrgetter("below"), attrgetter("surroundings")
_content, _family = attrgetter("content"), attrgetter("family")


def _name(vertex: Vertex) -> Hashable:
    return vertex.name or None


def _alias(vertex: Vertex) -> Hashable:
    return (vertex.family, vertex.alias) if vertex.alias else None


def _full_name(vertex: Vertex) -> Hashable:
    return vertex.family, vertex.name, vertex.alias


def _confirmed_name(vertex: Vertex) -> Hashable:
    return vertex.name or vertex.alias, vertex.surroundings


def _position(vertex: Vertex) -> Hashable:
    return vertex.above, vertex.below


class _Growth:
    """A matching that spreads along edges, always by the surest rule that still applies."""

    def __init__(self, old: Sequence[Vertex], new: Sequence[Vertex], anchors: Matches) -> None:
        self.old, self.new = old, new
        self.matches: Matches = {}
        self.partners: Matches = {}
        """Each matched vertex of either graph, with that of the other."""
        self.rules: list[tuple[Callable[[Vertex], Hashable], bool]] = [
            (_surroundings, False),
            (_content, False),
            (_full_name, False),
            (_position, True),
            (_below, True),
            (_surroundings, True),
            (_content, True),
            (self._family_and_sources, True),
            (_family, True),
            (self._gap, False),
        ]
        """What neighbours must share, and whether several that share it are taken in order."""
        self.queues: list[deque[Vertex]] = [deque() for _ in self.rules]
        self._join(anchors.items())

    @property
    def is_complete(self) -> bool:
        return len(self.matches) == min(len(self.old), len(self.new))

    def seed(self, key: Callable[[Vertex], Hashable], *, in_order: bool = False) -> None:
        if not self.is_complete:
            old, new = (
                [v for v in side if v not in self.partners] for side in (self.old, self.new)
            )
            self._join(pair_by(old, new, key, in_order=in_order))

    def finish(self) -> None:
        self._spread()
        for key in (_surroundings, _full_name, _name, _alias):
            self.seed(key)
            self._spread()
        self.seed(_position, in_order=True)
        self._spread()

    def edits(self) -> int:
        """How many vertices and edges are added, removed or changed."""
        count = len(self.old) + len(self.new) - 2 * len(self.matches)
        kept_names = {vertex.name for vertex in self.new if vertex.is_opaque}
        for old, new in self.matches.items():
            count += (old.content != new.content) + (old.family != new.family)
            count += old.is_opaque and old.name != new.name and old.name in kept_names
            sources = {(port, self.matches.get(source)) for port, source in old.sources}
            count += max(len(sources), len(new.sources)) - len(sources.intersection(new.sources))
        return count

    def _join(self, couples: Iterable[tuple[Vertex, Vertex]]) -> None:
        partners = self.partners
        for old, new in couples:
            if old not in partners and new not in partners:
                self.matches[old] = partners[old] = new
                partners[new] = old
                self.queues[0].append(old)

    def _spread(self) -> None:
        """Each match tries each rule once on its neighbours, so the work is linear."""
        while not self.is_complete:
            level = next((level for level, queue in enumerate(self.queues) if queue), None)
            if level is None:
                return
            vertex = self.queues[level].popleft()
            free = list(self._free_neighbours(vertex))
            for old, new in free:
                self._apply(level, old, new)
            if free and level + 1 < len(self.queues):
                self.queues[level + 1].append(vertex)

    def _free_neighbours(self, old: Vertex) -> Iterator[tuple[list[Edge], list[Edge]]]:
        partners, new = self.partners, self.matches[old]
        for old_edges, new_edges in ((old.sources, new.sources), (old.targets, new.targets)):
            old_free = [edge for edge in old_edges if edge[1] not in partners]
            if old_free and (new_free := [edge for edge in new_edges if edge[1] not in partners]):
                yield old_free, new_free

    def _apply(self, level: int, old: list[Edge], new: list[Edge]) -> None:
        key, in_order = self.rules[level]

        def edge_key(edge: Edge) -> Hashable:
            shared = key(edge[1])
            return None if shared is None else (edge[0], shared)

        self._join((a[1], b[1]) for a, b in pair_by(old, new, edge_key, in_order=in_order))

    def _family_and_sources(self, vertex: Vertex) -> Hashable:
        return vertex.family, self._matched(vertex.sources)

    def _gap(self, vertex: Vertex) -> Hashable:
        """The matches on both sides of a vertex: what stands between the same ones has changed."""
        sources, targets = self._matched(vertex.sources), self._matched(vertex.targets)
        return (sources, targets) if sources and targets else None

    def _matched(self, edges: list[Edge]) -> frozenset[Vertex]:
        """The matched ones among the first neighbours, each as its vertex in the new graph."""
        found = (other for _, other in edges[:8] if other in self.partners)
        return frozenset(self.matches.get(other, other) for other in found)
