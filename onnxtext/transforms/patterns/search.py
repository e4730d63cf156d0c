"""Finding the places at which patterns match, or else the one at which they come closest."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from onnxtext.diagnostics import Error, Related, did_you_mean, quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.transforms.patterns.fitting import Fitter
from onnxtext.transforms.patterns.pattern import (
    Link,
    Match,
    Miss,
    Part,
    Pattern,
    is_placeholder,
    unescaped,
)
from onnxtext.transforms.refusals import NO_MATCH, refuse
from onnxtext.transforms.rewiring import first_dependency, is_result

_TRIES_PER_NODE = 100
_LEAST_TRIES = 200_000
_MOST_STARTS = 16
MOST_MISSES_SHOWN = 5


class _Attempt(NamedTuple):
    """How far a pattern got at one place."""

    fitted: int
    total: int
    miss: Miss

    @property
    def progress(self) -> tuple[int, bool]:
        part = self.miss.part
        return self.fitted, not part or part.op_type in (None, self.miss.node.op_type)


class Search:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.near_misses: list[Miss] = []
        """The places at which all nodes fit, and something else is in the way."""
        self._fitter = Fitter()
        self._closest: _Attempt | None = None
        self._claimed: set[Node] = set()
        self._readers: dict[tuple[Part, Scope, str], deque[Node]] = {}
        self._size = sum(len(scope.nodes) for scope in self.model.scopes())
        self._tries = 0

    def matches(self, pattern: Pattern) -> Iterator[Match]:
        named = (p for p in pattern.parts if p.name or _literal_in([*p.writes, *p.reads]))
        route = pattern.route(next(named, pattern.ends[-1]))
        self._tries = _LEAST_TRIES + _TRIES_PER_NODE * self._size
        for node in self._starts(route[0].part, by_names=True):
            found = self._match_at(pattern, route, node)
            if isinstance(found, Match):
                self._claimed.update(found.doomed)
                yield found
            elif found and found.part is None:
                self.near_misses.append(found)
            if self._tries < 0:
                message = "the pattern can be laid on this model in too many ways"
                hint = "give its nodes more fields, or replace it piece by piece"
                refuse(message, [node], hint)

    def explain(self, patterns: Sequence[Pattern]) -> NoReturn:
        # A search that starts at the one wrong node learns nothing, so start at the others too.
        for pattern in () if self.near_misses else patterns:
            for part in pattern.parts[:_MOST_STARTS]:
                route = pattern.route(part)
                for node in self._starts(part):
                    self._match_at(pattern, route, node)
        if self._closest is None:
            first = patterns[0].parts[0]
            op_type = first.op_type or ""
            hint = did_you_mean(op_type, {node.op_type for node in self.model.nodes()})
            message = f"nothing matches the pattern: the model has no {quoted(op_type)} node"
            raise Error(NO_MATCH(message, first.span, hint=hint))
        fitted, total, (node, reason, hint, wanted) = self._closest
        share = "all" if fitted == total else f"{fitted} of the {total}"
        message = "nothing matches the pattern"
        message += f"; the closest candidate fits {share} nodes" if total > 1 else ""
        if wanted and wanted.name and wanted.name != node.name:
            hint = did_you_mean(wanted.name, (other.name for other in self.model.nodes()))
        note = Related(f"at {node.path}, {reason}", self.model.span(node.proto))
        span = wanted.span if wanted else None
        raise Error(NO_MATCH(message, span, related=[note], hint=hint))

    def _starts(self, part: Part, *, by_names: bool = False) -> list[Node]:
        """The nodes of a part's operator; or only those that have the names that it spells out."""
        written, read, found = _literal_in(part.writes), _literal_in(part.reads), list[Node]()
        for scope in self.model.scopes():
            if by_names and written:
                found += filter(None, [scope.producers.get(written)])
            elif by_names and read:
                found += (node for node in scope.uses.get(read, ()) if node.scope is scope)
            elif by_names and (name := part.name):
                found += [node for node in scope.nodes if node.name == name]
            else:
                found += scope.nodes
        op_type = part.op_type
        return [node for node in found if node.op_type == op_type] if op_type else found

    def _match_at(self, pattern: Pattern, route: list[Link], start: Node) -> Match | Miss | None:
        """Backtrack along the route. Gives the first match, or else the miss that got furthest."""
        best: _Attempt | None = None
        first = self._fitter.ways(Match(pattern), route[0].part, start)
        stack = [] if start in self._claimed else [first]
        while stack and self._tries >= 0:
            self._tries -= 1
            found, fitted = next(stack[-1], None), len(stack) - 1
            if found is None:
                stack.pop()
                continue
            if isinstance(found, Match):
                if (fitted := len(stack)) < len(route):
                    stack.append(self._continuations(found, route[fitted]))
                    continue
                obstacle = pattern.condition(found) or _enclose(found)
                if obstacle is None:
                    return found
                found = obstacle
            best = _further(best, _Attempt(fitted, len(route), found))
        if best:
            self._closest = _further(self._closest, best)
        return best and best.miss

    def _continuations(self, match: Match, link: Link) -> Iterator[Match | Miss]:
        part, scope, name = link.part, match.anchor.scope, match.names[link.name]
        if link.is_writer:
            nodes: Sequence[Node] = [scope.producers[name]] if name in scope.producers else []
        else:
            nodes = self._free_readers(part, scope, name)
        used, is_stuck = set(match.nodes.values()), True
        for node in nodes:
            if node not in used and node not in self._claimed:
                is_stuck = False
                yield from self._fitter.ways(match, part, node)
        if is_stuck:
            holder = next(n for p, n in match.nodes.items() if link.name in (*p.reads, *p.writes))
            other = ("further " if nodes else "") + (
                f"{part.op_type} node" if part.op_type else "node"
            )
            verb = "writes" if link.is_writer else "reads"
            reason = f"no {other} of this graph {verb} {quoted(name)}"
            yield Miss(holder, reason, part=part)

    def _free_readers(self, part: Part, scope: Scope, name: str) -> deque[Node]:
        key = (part, scope, name)
        if key not in self._readers:
            readers = [node for node in scope.uses.get(name, ()) if node.scope is scope]
            fitting = [node for node in readers if part.op_type in (node.op_type, None)]
            # One that does not fit serves to explain the miss.
            self._readers[key] = deque(fitting or readers[:MOST_MISSES_SHOWN])
        nodes = self._readers[key]
        while nodes and nodes[0] in self._claimed:
            nodes.popleft()
        return nodes


def _literal_in(names: Sequence[str]) -> str:
    return next((unescaped(name) for name in names if name and not is_placeholder(name)), "")


def _further(first: _Attempt | None, second: _Attempt) -> _Attempt:
    return first if first and first.progress >= second.progress else second


def _enclose(match: Match) -> Miss | None:
    """Settle which nodes go, and check that nothing else depends on their insides."""
    pattern = match.pattern
    match.doomed = [node for part, node in match.nodes.items() if part not in pattern.kept]
    doomed, results = set(match.doomed), {match.names[name] for name in pattern.results}
    for node in match.doomed:
        for value in (Value(node.scope, n) for n in node.outputs if n and n not in results):
            inner = f"the inner value {quoted(value.name)}"
            if is_result(value):
                hint = "remove_output can take that out first"
                return Miss(node, f"{inner} is an output of the graph", hint)
            for reader in node.scope.uses.get(value.name, ()):
                if (
                    reader.within(node.scope) not in doomed
                    and reader.scope.find(value.name) == value
                ):
                    hint = "take that reader out first, or into the pattern"
                    return Miss(node, f"{inner} is also read by {reader.path}", hint)
    needed = list(filter(None, map(match.value, pattern.needs)))
    writers = {match.nodes[pattern.writers[name]] for name in pattern.results}
    inner_source = next((value.producer for value in needed if value.producer in doomed), None)
    if source := inner_source or first_dependency(needed, writers):
        return Miss(source, "it would go, but the new nodes' inputs are computed from it")
    return None


def cut_out(match: Match) -> Node | None:
    """Remove a match's nodes. Returns the node before which the replacement belongs."""
    scope = match.anchor.scope
    following = scope.following(max(match.doomed, key=lambda node: node.rank))
    for node in match.doomed:
        scope.remove_node(node)
    return following
