"""Groups of nodes that came or went together, and what makes two such groups alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxtext.diagnostics import abridged, as_text, counted, printable, quoted
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.protos import AttributeProto
from onnxtext.review.diffing.counterparts import Counterparts
from onnxtext.review.diffing.expressions import spell_calls
from onnxtext.review.diffing.findings import Action, Change, Section
from onnxtext.review.fixed_values import FixedValues, is_real
from onnxtext.review.pairing import interface_names, reads_of
from onnxtext.review.spelling import operator, spell_attributes

_MOST_JOINED_READERS = 3
"""A value with more readers, such as a mask, would join all layers into one group."""
_OLD_LINES = 4


class Exit(NamedTuple):
    """A slot of a node that stays, or else of a scope's outputs, which now gets another value."""

    reader: Node | None
    """In the old model."""
    slot: int
    old: Value | None
    new: Value | None


class Replacement(NamedTuple):
    removed: list[Node]
    added: list[Node]
    exits: list[Exit]

    @property
    def old_reads(self) -> list[Value]:
        found = [value for node in self.removed for value in reads_of(node)]
        return list(filter(None, [*found, *(it.old for it in self.exits)]))

    @property
    def new_reads(self) -> list[Value]:
        found = [value for node in self.added for value in reads_of(node)]
        return list(filter(None, [*found, *(it.new for it in self.exits)]))


class Replacements:
    """A node whose operator changed counts as removed and added, unless it stands alone."""

    def __init__(self, sides: Counterparts) -> None:
        self.sides = sides
        scopes = sides.pairing.scopes
        kept = {
            old: new
            for old, new in sides.pairing.unsettled()
            if (old.op_type, old.domain) == (new.op_type, new.domain)
        }
        staying = [*kept, *sides.pairing.settled]
        self._removed = _others(scopes, staying, sides.old)
        self._added = _others(scopes.values(), map(sides.pairing.nodes.get, staying), sides.new)
        self._leaders = {node: node for node in (*self._removed, *self._added)}
        self._olds = self._identities(kept) if self._leaders else {}
        self._shared = {*self._olds, *self._olds.values()}
        exits = list(self._exits(kept)) if self._leaders else []
        self.all = [it for it in self._groups(exits) if not self._is_one_node(it)]
        self.nodes = {node for it in self.all for node in (*it.removed, *it.added)}
        self.slots = {(exit.reader, exit.slot) for it in self.all for exit in it.exits}

    def _identities(self, kept: dict[Node, Node]) -> dict[Value, Value]:
        """The old value of each new one. Here the producer decides, whoever has the name."""
        settled = self.sides.pairing.settled
        found = {
            new: old
            for old, new in self.sides.pairing.values.items()
            if (source := old.producer) in settled
            or (source in self._removed and new.producer in self._added)
            or not (source or new.producer)
        }
        for old, new in kept.items():
            for before, after in zip(old.outputs, new.outputs, strict=False):
                if before and after:
                    found[Value(new.scope, after)] = Value(old.scope, before)
        return found

    def _exits(self, kept: dict[Node, Node]) -> Iterator[Exit]:
        lists: list[tuple[Node | None, Scope, Scope, Sequence[str], Sequence[str]]] = [
            (old, old.scope, new.scope, old.inputs, new.inputs)
            for old, new in kept.items()
            if not self.sides.new.hides(new) and not self._is_swapped(old, new)
        ]
        main = self.sides.old.model.main
        for old, new in self.sides.pairing.scopes.items():
            olds, news = interface_names(old, "output"), interface_names(new, "output")
            if old is main:
                partners = (self.sides.pairing.values.get(Value(old, name)) for name in olds)
                news = [it.name if it and it.is_output else "" for it in partners]
            lists.append((None, old, new, olds, news))
        for reader, old, new, *names in lists:
            for slot, (before, after) in enumerate(zip(*names, strict=False)):
                a, b = old.find(before), new.find(after)
                is_moved = (b and self._olds.get(b)) != a and (reader or b)
                if is_moved and (self._member(a) or self._member(b)):
                    yield Exit(reader, slot, a, b)

    def _is_swapped(self, old: Node, new: Node) -> bool:
        if len(new.inputs) != 2:
            return False
        sources = [it and self._olds.get(it) for it in reads_of(new)]
        olds = reads_of(old)
        is_moved = len(olds) == 2 and any(
            it and it in olds and it != own for it, own in zip(sources, olds, strict=False)
        )
        return is_moved and self.sides.swaps_operands(old, new)

    def _member(self, value: Value | None) -> Node | None:
        return value.producer if value and value.producer in self._leaders else None

    def _leader(self, node: Node) -> Node:
        leaders = self._leaders
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    def _join(self, first: Node | None, second: Node | None) -> None:
        if first in self._leaders and second in self._leaders:
            assert first and second
            self._leaders[self._leader(first)] = self._leader(second)

    def _groups(self, exits: list[Exit]) -> Iterable[Replacement]:
        readers = Counter(value for node in self._leaders for value in {*reads_of(node)})
        for node in self._leaders:
            self._join(node, self.sides.pairing.nodes.get(node))
            for value in filter(None, reads_of(node)):
                is_joining = value not in self._shared and readers[value] <= _MOST_JOINED_READERS
                if is_joining and value.scope is node.scope:
                    self._join(node, value.producer)
        for new, old in self._olds.items():
            self._join(old.producer, new.producer)
        for exit in exits:
            self._join(self._member(exit.old), self._member(exit.new))
        groups: dict[Node, Replacement] = {}
        for node in self._leaders:
            group = groups.setdefault(self._leader(node), Replacement([], [], []))
            (group.removed if node in self._removed else group.added).append(node)
        for exit in exits:
            member = self._member(exit.new) or self._member(exit.old)
            assert member
            groups[self._leader(member)].exits.append(exit)
        return groups.values()

    def _is_one_node(self, group: Replacement) -> bool:
        partners = [self.sides.pairing.nodes.get(node) for node in group.removed]
        return len(partners) == 1 and partners == group.added and not group.exits

    def change(self, group: Replacement) -> Change:
        removed, added, exits = group
        action: Action = "changed" if removed and added else "removed" if removed else "added"
        readers = [exit.reader for exit in exits if exit.reader]
        anchor = (removed or readers or added)[0]
        kind = " -> ".join(filter(None, map(_operators, (removed, added))))
        gist, new_data = self._signature(group, anchor)
        numbers = self._changed_numbers(group)
        scope = (removed or added)[0].scope
        return Change(
            Section.NODES,
            action,
            f"{kind} {'before' if not removed and readers else 'at'}",
            as_text(anchor.subject),
            printable(self.sides.pairing.scopes.get(scope, scope).path),
            numbers,
            gist=gist,
            nodes=(next(iter(removed), None), next(iter(added), None)),
            lines=tuple(self._lines(group, anchor)),
            members=(*removed, *added, *readers),
            digest=new_data,
            is_setting=bool(numbers),
        )

    def _lines(self, group: Replacement, anchor: Node) -> Iterator[str]:
        sides, shorten = self.sides, _shortener(as_text(anchor.subject), group.old_reads)

        def spell_old(value: Value | None) -> str:
            if value and sides.is_small(value):
                return sides.old.spell(value)
            return shorten(
                fixed.source.name if (fixed := sides.old.at(value)) else value.name if value else ""
            )

        def spell_new(value: Value | None) -> str:
            return sides.spell_new(value, self._olds.get(value) if value else None, shorten)

        moves: dict[tuple[Value | None, Value | None], list[Exit]] = {}
        for exit in group.exits:
            moves.setdefault((exit.old, exit.new), []).append(exit)
        named = {*group.old_reads, *group.new_reads} & self._shared
        named.update(value for couple in moves for value in couple if value)
        olds = list(spell_calls(group.removed, named, spell_old))
        if len(olds) > _OLD_LINES:
            olds[_OLD_LINES - 2 : -1] = [f"({len(olds) - _OLD_LINES + 1:,} lines left out)"]
        yield from (f"-     {line}" for line in olds)
        yield from (f"+     {line}" for line in spell_calls(group.added, named, spell_new))
        for (old, new), exits in moves.items():
            places = abridged([_place(exit, shorten) for exit in exits], limit=3)
            if old and len(exits) > 1 and len(exits) == self._staying_reads(old):
                places = f"all {len(exits):,} readers"
            yield f"      {places}: {spell_old(old)} -> {spell_new(new)}"

    def _staying_reads(self, value: Value) -> int:
        old, nodes = self.sides.old, self.sides.pairing.nodes
        staying = (it for it in value.readers if it in nodes and it not in self._removed)
        reads = sum(it.inputs.count(value.name) for it in staying if not old.hides(it))
        return reads + value.is_output

    def _signature(self, group: Replacement, anchor: Node) -> tuple[Hashable, str]:
        """Equal for groups that are wired alike, and the digests of the data that it leaves out."""
        sides, places = self.sides, dict[Hashable, int]()
        small = {sides.new.key(it) for it in group.new_reads if sides.is_small(it)}
        weights = [it for it in group.old_reads if (f := sides.old.get(it)) and f.is_weight]
        data: list[str] = []

        def old_place(value: Value | None, reader: Node | None = None) -> Hashable:
            if value and sides.is_small(value):
                key = sides.old.key(value)
                return places.setdefault(key, len(places)) if key in small else key
            fixed = sides.old.at(value)
            known = fixed.source if fixed else value
            # Of two readers of one value, it matters which one it is.
            is_known = value and reader and not fixed and known in places
            which = _rank_among_readers(value, reader) if is_known and value and reader else None
            return places.setdefault(known, len(places)), which

        def new_place(value: Value | None) -> Hashable:
            fixed = sides.new.at(value)
            if value is None:
                return None
            if fixed and fixed.source in sides.derived:
                data.append(sides.digest(value))
                role, origin = sides.derived[fixed.source]
                return role, places.get(origin, origin), fixed.tensor.data_type
            if fixed and not fixed.is_weight:
                return places.get(key := sides.new.key(value), key)
            old = sides.old_weight(value, weights) if fixed else self._olds.get(value)
            if old:
                return places[old] if old in places else sides.route(anchor, old)
            if fixed:
                data.append(sides.digest(value))
                return places.setdefault(fixed.source, len(places)), *fixed.tensor.dims
            return places.get(value, value)

        parts: list[Hashable] = []
        for node in group.removed:
            parts += [operator(node), *spell_attributes(node)]
            parts += [old_place(value, node) for value in reads_of(node)]
            parts += [old_place(Value(node.scope, name)) for name in node.outputs]
        # The model's outputs go by their names, so the same change at each cache is one entry.
        is_main = anchor.scope is anchor.scope.model.main
        parts += [
            (it.reader and it.reader.op_type, it.slot if it.reader or not is_main else None)
            for it in group.exits
        ]
        parts += [old_place(it.old, it.reader) for it in group.exits]
        for node in group.added:
            parts += [operator(node), *spell_attributes(node), *map(new_place, reads_of(node))]
            for name in node.outputs:
                old = self._olds.get(value := Value(node.scope, name))
                parts.append(name and places.setdefault(old or value, len(places)))
        parts += [new_place(it.new) for it in group.exits]
        return tuple(parts), " ".join(data)

    def _changed_numbers(self, group: Replacement) -> str:
        """A rewrite keeps its real numbers as a rule, so one that gives way to another is news."""
        olds = _real_numbers(group.removed, group.old_reads, self.sides.old, {})
        news = _real_numbers(group.added, group.new_reads, self.sides.new, self.sides.derived)
        gone, come = ([it for it in a if it not in b] for a, b in ((olds, news), (news, olds)))
        return f"{abridged(gone, limit=4)} -> {abridged(come, limit=4)}" if gone and come else ""


def _shortener(anchor: str, reads: list[Value]) -> Callable[[str], str]:
    """Names that start as the group's own does lose that start, which exporters repeat."""
    starts = [anchor[: at + 1] for at, mark in enumerate(anchor[:200]) if mark == "/" and at > 10]
    names = [as_text(value.name) for value in reads]
    start = max(
        starts, key=lambda it: len(it) * sum(name.startswith(it) for name in names), default=""
    )

    def shorten(name: str) -> str:
        text = as_text(name)
        return (
            f"…{quoted(text[len(start) - 1 :])}"
            if start and text.startswith(start)
            else quoted(name)
        )

    return shorten


def _others(
    scopes: Iterable[Scope], kept: Iterable[Node | None], fixed: FixedValues
) -> dict[Node, None]:
    staying = set(kept)
    nodes = (node for scope in scopes for node in dependency_order(scope))
    return dict.fromkeys(node for node in nodes if node not in staying and not fixed.hides(node))


def _rank_among_readers(value: Value, reader: Node) -> Hashable:
    uses = value.scope.uses.get(value.name, {})
    return list(uses).index(reader) if len(uses) <= 16 and reader in uses else reader


def _operators(nodes: list[Node]) -> str:
    counts = Counter(map(operator, nodes))
    if len(counts) > 6:
        return counted(len(nodes), "node")
    return ", ".join(f"{count:,} {name}" if count > 1 else name for name, count in counts.items())


def _place(exit: Exit, spell: Callable[[str], str]) -> str:
    if exit.reader is None:
        return f"output {exit.slot} of the graph"
    return f"input {exit.slot} of {operator(exit.reader)} {spell(exit.reader.subject)}"


def _real_numbers(
    nodes: list[Node],
    reads: list[Value],
    fixed: FixedValues,
    skipped: dict[Value, tuple[str, Value]],
) -> list[str]:
    numbers = [
        item.f
        for node in nodes
        for item in node.proto.attribute
        if item.type == AttributeProto.FLOAT and item.f != 1
    ]
    for found in filter(None, map(fixed.get, reads)):
        tensor = found.tensor
        if is_real(tensor.data_type) and not found.is_weight and found.source not in skipped:
            numbers += [it for it in fixed.model.skeleton.numbers(tensor) or () if it != 1]
    return list(dict.fromkeys(f"{number:.6g}" for number in numbers))
