"""Patch steps as text, for hints. A name stays a string literal, whatever it holds."""

from __future__ import annotations

from collections import Counter

from onnxtext.graph.model import Model, Node, Scope
from onnxtext.syntax.literals import spell_string


def spell_name(name: str) -> str:
    """As the fields of high-level steps take it, where a leading @ marks a placeholder."""
    return spell_string("@" + name if name[:1] == "@" else name)


def selecting_field(node: Node) -> str:
    """The node's name, or its output if it has no name to itself."""
    output = next(filter(None, node.outputs), "")
    if node.name and not (output and _NodeNames.of(node.scope.model)[node.name] > 1):
        return f"name: {spell_name(node.name)}"
    return f"output: {spell_name(output)}"


def selector_of(node: Node) -> str:
    return f"{{ {selecting_field(node)} }}"


def set_node_step(node: Node, change: str) -> str:
    return f"set_node {{ match {selector_of(node)} {change} }}"


def within_clause(scope: Scope) -> str:
    """The field that leads a step into a subgraph; empty for any other scope."""
    if scope.owner is None:
        return ""
    return f" within {{ {selecting_field(scope.owner)} graph: {spell_string(scope.role)} }}"


class _NodeNames(Counter[str]):
    """Kept until the model changes, since a large one may need a hint for each node."""

    age = -1

    @classmethod
    def of(cls, model: Model) -> _NodeNames:
        names: _NodeNames = model.analyses.get(cls, cls())
        if names.age != len(model.history):
            names = model.analyses[cls] = cls(node.name for node in model.nodes())
            names.age = len(model.history)
        return names
