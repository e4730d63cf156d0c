"""A model as one line for each node, with shapes and small constants, and repeated layers once."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import abridged, as_text, counted, printable, quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.name_groups import fold_names
from onnxtext.ops.dims import is_known
from onnxtext.ops.types import declared_type, map_dims
from onnxtext.review.fixed_values import FixedValues
from onnxtext.review.sameness import operation_key
from onnxtext.review.spelling import (
    operator,
    spell_attributes,
    spell_type,
    tensor_type,
)

_MOST_PERIODS_TRIED = 48
_FEWEST_LINES_SAVED = 4


class Repeat(NamedTuple):
    length: int
    times: int
    rest: int
    """So many of the first nodes follow once more."""


def node_listing(model: Model, only: Collection[Node] | None = None) -> str:
    """`only` narrows it to some nodes, and then nothing is folded."""
    listing = _Listing(model)
    if only is not None:
        lines = [listing.line(node) for node in only if not listing.fixed.hides(node)]
    else:
        lines = [line for root in model.roots for line in listing.scope(root, "")]
    return "".join(f"{line}\n" for line in lines)


class _Listing:
    def __init__(self, model: Model) -> None:
        self.fixed = FixedValues(model, Analysis.of(model))
        self._claims = Claims.of(model)

    def scope(self, scope: Scope, indent: str) -> Iterator[str]:
        if scope.role:
            yield f"{indent}{printable(as_text(scope.role))}:"
            indent += "  "
        fed = [name for name in scope.input_names if (scope, name) not in self.fixed]
        yield from (f"{indent}input {line}" for line in self._declared(scope, fed))
        nodes = [node for node in dependency_order(scope) if not self.fixed.hides(node)]
        repeats = _Repeats(nodes, self.fixed, self._type)
        at = 0
        while at < len(nodes):
            repeat = repeats.longest_at(at)
            if repeat is None:
                yield from self._node(nodes[at], indent)
                at += 1
                continue
            end = at + repeat.length * repeat.times
            firsts = fold_names(as_text(node.subject) for node in nodes[at : end : repeat.length])
            end += repeat.rest
            starts = abridged([*map(quoted, firsts)], limit=3)
            size = counted(repeat.length, "node")
            yield f"{indent}{repeat.times:,} times these {size}, from {starts}:"
            for node in nodes[at : at + repeat.length]:
                yield from self._node(node, indent + "  ")
            results = ", ".join(map(quoted, nodes[end - 1].outputs))
            last = f"then the first {repeat.rest:,} again" if repeat.rest else "the last time"
            yield f"{indent}  {last}, ending in {results}"
            at = end
        yield from (
            f"{indent}output {line}" for line in self._declared(scope, scope.output_slots())
        )

    def _declared(self, scope: Scope, names: list[str]) -> Iterator[str]:
        def spelled(name: str) -> str:
            declared = declared_type(scope.declared.get(name, [])[:1])
            return spell_type(declared) if declared else self._type(Value(scope, name))

        for pattern, members in fold_names(names).items():
            types = {name: spelled(name) for name in members}
            if len(set(types.values())) == 1:
                types = {pattern: types[members[0]]}
            yield from (f"{quoted(name)} {kind}".rstrip() for name, kind in types.items())

    def _node(self, node: Node, indent: str) -> Iterator[str]:
        yield indent + self.line(node)
        for body in node.subgraphs:
            yield from self.scope(body, indent + "  ")

    def line(self, node: Node) -> str:
        arguments = [self._argument(node.scope.find(name), name) for name in node.inputs]
        results = (
            f"{quoted(name)} {self._type(Value(node.scope, name))}".rstrip()
            for name in node.outputs
        )
        call = ", ".join([*arguments, *spell_attributes(node, marks_gaps=False)])
        return f"{', '.join(results)} = {operator(node)}({call})"

    def _argument(self, value: Value | None, name: str) -> str:
        if value is None or value not in self.fixed:
            return quoted(name)
        fixed, spelled = self.fixed[value], self.fixed.spell(value)
        return f"{spelled} {tensor_type(fixed.tensor)}" if fixed.is_weight else spelled

    def _type(self, value: Value) -> str:
        found = self._claims.type_of(value) if value.name else None
        return (
            spell_type(map_dims(found, lambda dim: dim if is_known(dim) else None)) if found else ""
        )


class _Repeats:
    """Finds runs of nodes that repeat in operators, attributes, constants, shapes and wiring."""

    def __init__(
        self, nodes: list[Node], fixed: FixedValues, type_of: Callable[[Value], str]
    ) -> None:
        self._positions = {node: at for at, node in enumerate(nodes)}
        self._reads: list[list[Value]] = []
        self._first_reads: dict[Value, int] = {}
        self._kinds: list[int] = []
        numbers: dict[Hashable, int] = {}
        for at, node in enumerate(nodes):
            parts: list[Hashable] = [node if node.subgraphs else operation_key(node)]
            parts += [type_of(Value(node.scope, name)) for name in node.outputs]
            self._reads.append(reads := [])
            for value in map(node.scope.find, node.inputs):
                constant = fixed.at(value)
                if value is None or (constant and not constant.is_weight):
                    parts.append(value and fixed.key(value))
                    continue
                reads.append(constant.source if constant else value)
                self._first_reads.setdefault(reads[-1], at)
                parts.append(tensor_type(constant.tensor) if constant else "")
            self._kinds.append(numbers.setdefault(tuple(parts), len(numbers)))
        self._next: dict[int, int] = {}
        """For each position, the next one with a node of that kind."""
        latest: dict[int, int] = {}
        for at, kind in enumerate(self._kinds):
            if kind in latest:
                self._next[latest[kind]] = at
            latest[kind] = at
        self._breaks: dict[int, int] = {}
        """For each period, where it was last found to end."""

    def longest_at(self, start: int) -> Repeat | None:
        best, saved, other = None, _FEWEST_LINES_SAVED - 1, start
        for _ in range(_MOST_PERIODS_TRIED):
            if other not in self._next:
                break
            other = self._next[other]
            length = other - start
            end = max(start, self._breaks.get(length, 0))
            while end + length < len(self._kinds) and self._is_alike(end, length):
                end += 1
            self._breaks[length] = end
            again, rest = divmod(end - start, length)
            if again and end - start > saved:
                best, saved = Repeat(length, again + 1, rest), end - start
        return best

    def _is_alike(self, at: int, length: int) -> bool:
        if self._kinds[at] != self._kinds[at + length]:
            return False
        for a, b in zip(self._reads[at], self._reads[at + length], strict=True):
            if a == b:
                continue
            if a.producer in self._positions and b.producer in self._positions:
                assert a.producer and b.producer
                is_shifted = self._positions[b.producer] - self._positions[a.producer] == length
                if not is_shifted or a.producer.outputs.index(a.name) != b.producer.outputs.index(
                    b.name
                ):
                    return False
            # Each layer has its own weights and inputs, whose names differ in rising numbers.
            elif self._first_reads[b] - self._first_reads[a] != length or not _follows(a, b):
                return False
        return True


def _follows(first: Value, second: Value) -> bool:
    before, after = (re.split("([0-9]{1,18})", as_text(it.name)) for it in (first, second))
    return before[::2] == after[::2] and [*map(int, before[1::2])] < [*map(int, after[1::2])]
