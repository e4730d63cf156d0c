"""Matching the vertices of two dataflow graphs. Knows nothing of ONNX.

Names may be stable, or renumbered so that equal ones mislead. So a matching is grown from names,
from names that their surroundings confirm, and from structure alone, and the one that implies the
fewest edits wins.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter, eq
from typing import TypeVar

T = TypeVar("T")

Port = tuple[int, int]
"""The output slot that an edge leaves and the input slot that it enters."""
Edge = tuple[Port, "Vertex"]
Matches = dict["Vertex", "Vertex"]
Direction = Callable[["Vertex"], list[Edge]]
Key = Callable[["Vertex"], Hashable]
Fit = Callable[[int, int], bool]
"""Whether to pair the items of a key, given how many each side has."""
Rule = Callable[[Direction, list[Edge], list[Edge]], None]
"""Matches some of the free neighbours of two matched vertices."""

_DIRECTIONS: tuple[Direction, ...] = (attrgetter("sources"), attrgetter("targets"))
# These bound the work that one edge can cause.
_REACH, _FEW_EDGES = 16, 8


class Vertex:
    """`family` numbers what a vertex is, and `content` all that is known of it but its names."""

    def __init__(self, family: int, content: int, name: Hashable, alias: Hashable) -> None:
        self.family = family
        self.content = content
        self.name = name
        self.alias = alias
        """A second name, which counts only within a family."""
        self.is_opaque = False
        """Whether vertices of equal content may differ all the same."""
        self.sources: list[Edge] = []
        self.targets: list[Edge] = []
        self.surroundings = self.above = self.below = content

    def read(self, source: Vertex, port: Port) -> None:
        self.sources.append((port, source))
        source.targets.append((port, self))


def _always(old_count: int, new_count: int) -> bool:
    return True


def _is_unique(old_count: int, new_count: int) -> bool:
    return old_count == new_count == 1


def pair_by(
    old: Iterable[T], new: Iterable[T], key: Callable[[T], Hashable], fit: Fit = _always
) -> list[tuple[T, T]]:
    """Pair the items that have the same key, other than None, in their order."""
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
        if fit(len(olds), len(news))
        for couple in zip(olds, news, strict=False)
    ]


def match(old: Sequence[Vertex], new: Sequence[Vertex], anchors: Matches) -> Matches:
    """Extend `anchors`, one to one. Each vertex should stand behind its sources."""
    best = _Growth(old, new, anchors)
    best.seed(_full_name, _name, _alias)
    if best.is_complete and not best.edits():
        return best.matches
    _describe(old)
    _describe(new)
    best.finish()
    fewest = best.edits()
    starts: list[list[Key]] = [[_confirmed_name], [_position, _above, _below]]
    for seeds in starts:
        if not fewest:
            break
        growth = _Growth(old, new, anchors)
        growth.seed(*seeds)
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
        self.rules: list[Rule] = [
            *self._by(_is_unique, _surroundings, _content, _full_name),
            *self._by(eq, _position, _below, _surroundings, _content),
            *self._by(eq, self._family_and_sources, _family),
            *self._by(_is_unique, self._gap),
            self._look_further,
            # Where one of several alike neighbours is missing, their order is a guess.
            *self._by(_always, _position, _content, _family),
        ]
        self.queues: list[deque[Vertex]] = [deque() for _ in self.rules]
        """The matches that have yet to try each rule."""
        self._join(anchors.items())

    @property
    def is_complete(self) -> bool:
        return len(self.matches) == min(len(self.old), len(self.new))

    def seed(self, *keys: Key, fit: Fit = _is_unique) -> None:
        """Match free vertices anywhere in the graphs, by one key after the other."""
        for key in keys:
            if self.is_complete:
                return
            old, new = (
                [v for v in side if v not in self.partners] for side in (self.old, self.new)
            )
            self._join(pair_by(old, new, key, fit))

    def finish(self) -> None:
        self._spread()
        for key in (_surroundings, _full_name, _name, _alias):
            self.seed(key)
            self._spread()
        self.seed(_position, fit=_always)
        self._spread()

    def edits(self) -> int:
        """How many vertices and edges are added, removed or changed."""
        count = len(self.old) + len(self.new) - 2 * len(self.matches)
        kept_names = {vertex.name for vertex in self.new if vertex.is_opaque}
        olds, news = (
            Counter(v.content for v in side if not v.sources and not v.is_opaque)
            for side in (self.old, self.new)
        )
        shared = {content for content, times in olds.items() if times == news[content] == 1}
        for old, new in self.matches.items():
            count += (old.content != new.content) + (old.family != new.family)
            count += old.is_opaque and old.name != new.name and old.name in kept_names
            # A constant whose very data is found elsewhere has hardly been changed in its place.
            if old.content != new.content and (old.content in shared or new.content in shared):
                count += 2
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
            for direction, old, new in free:
                self.rules[level](direction, old, new)
            if free and level + 1 < len(self.queues):
                self.queues[level + 1].append(vertex)

    def _free_neighbours(self, old: Vertex) -> Iterator[tuple[Direction, list[Edge], list[Edge]]]:
        partners, new = self.partners, self.matches[old]
        for direction in _DIRECTIONS:
            old_free = [edge for edge in direction(old) if edge[1] not in partners]
            if old_free and (new_free := [e for e in direction(new) if e[1] not in partners]):
                yield direction, old_free, new_free

    def _by(self, fit: Fit, *keys: Key) -> list[Rule]:
        """Rules that match neighbours at the same port that agree in a key."""
        return [partial(self._apply, key, fit) for key in keys]

    def _apply(self, key: Key, fit: Fit, _: Direction, old: list[Edge], new: list[Edge]) -> None:
        def edge_key(edge: Edge) -> Hashable:
            shared = key(edge[1])
            return None if shared is None else (edge[0], shared)

        self._join((a[1], b[1]) for a, b in pair_by(old, new, edge_key, fit))

    def _look_further(self, direction: Direction, old: list[Edge], new: list[Edge]) -> None:
        """Get past inserted or removed vertices, to the nearest ones of equal content."""
        old_reach, new_reach = self._reach(direction, old), self._reach(direction, new)
        # Equal constants are too common to prove anything.
        couples = pair_by((vertex for vertex in old_reach if vertex.sources), new_reach, _content)
        couples.sort(key=lambda couple: max(old_reach[couple[0]], new_reach[couple[1]]))
        self._join(couples[: min(len(old), len(new))])

    def _reach(self, direction: Direction, edges: list[Edge]) -> dict[Vertex, int]:
        """The nearest free vertices from these edges on, with their distances."""
        distances = {vertex: 0 for _, vertex in edges}
        found = list(distances)
        for vertex in islice(found, _REACH * len(found)):
            for _, other in direction(vertex)[:_FEW_EDGES]:
                if other not in distances and other not in self.partners:
                    distances[other] = distances[vertex] + 1
                    found.append(other)
        return distances

    def _family_and_sources(self, vertex: Vertex) -> Hashable:
        return vertex.family, self._matched(vertex.sources)

    def _gap(self, vertex: Vertex) -> Hashable:
        """The matches on both sides of a vertex: what stands between the same ones has changed."""
        sources, targets = self._matched(vertex.sources), self._matched(vertex.targets)
        return (sources, targets) if sources and targets else None

    def _matched(self, edges: list[Edge]) -> frozenset[Vertex]:
        """The matched ones among the first neighbours, each as its vertex in the new graph."""
        found = (other for _, other in edges[:_FEW_EDGES] if other in self.partners)
        return frozenset(self.matches.get(other, other) for other in found)
