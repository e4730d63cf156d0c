"""Nodes as nested calls, with small constants in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Node, Value
from onnxtext.review.spelling import operator, spell_attributes

_LONGEST_NESTED = 140


def spell_calls(
    nodes: Sequence[Node], named: Container[Value], spell: Callable[[Value], str]
) -> Iterator[str]:
    """A line for each result. One that is read once and not `named` is nested in its reader."""
    reads = Counter(node.scope.find(name) for node in nodes for name in node.inputs)
    nested: dict[Value, str] = {}
    members = set(nodes)

    def argument(node: Node, name: str) -> str:
        value = node.scope.find(name)
        return (nested.pop(value, "") or spell(value)) if value else quoted(name)

    for node in nodes:
        words = [argument(node, name) for name in node.inputs] + spell_attributes(node)
        if captured := [name for body in node.subgraphs for name in body.captures()]:
            words += [f"with {quoted(name)} as {argument(node, name)}" for name in captured]
        call = f"{operator(node)}({', '.join(words)})"
        results = [Value(node.scope, name) for name in node.outputs]
        if len(results) == 1 and reads[value := results[0]] == 1 and len(call) < _LONGEST_NESTED:
            readers = value.readers
            is_inner = len(readers) == 1 and readers[0] in members and not value.is_output
            if is_inner and value not in named:
                nested[value] = call
                continue
        yield f"{', '.join(map(spell, results))} = {call}"
    # What is left stands behind its reader, in a cycle.
    yield from (f"{spell(value)} = {call}" for value, call in nested.items())
