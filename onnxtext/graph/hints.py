"""Patch steps as text, for hints. A name stays a string literal, whatever it holds."""

from __future__ import annotations

from onnxtext.graph.model import Node, Scope
from onnxtext.syntax.literals import spell_string


def selector_of(node: Node) -> str:
    return f"{{ {'name' if node.name else 'output'}: {spell_string(node.subject)} }}"


def set_node_step(node: Node, change: str) -> str:
    return f"set_node {{ match {selector_of(node)} {change} }}"


def within_clause(scope: Scope) -> str:
    """The field that leads a step into a subgraph; empty for any other scope."""
    if scope.owner is None:
        return ""
    return f" within {selector_of(scope.owner)[:-1]}graph: {spell_string(scope.role)} }}"
