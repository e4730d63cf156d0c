"""The parser for protobuf text format. It returns a tree and errors for any input."""

from __future__ import annotations

from onnxtext.diagnostics import Source, Span
from onnxtext.syntax.quick_parser import MAX_DEPTH, Mistake, QuickParser, Schema
from onnxtext.syntax.tree import Tree


def parse(source: Source, max_depth: int = MAX_DEPTH, schema: Schema | None = None) -> Tree:
    """`schema` only helps to tell where a missing or surplus brace belongs."""
    try:
        return Tree(source, QuickParser(source.text, max_depth).parse(), [])
    except Mistake as mistake:
        from onnxtext.syntax.recovery import recover
        from onnxtext.syntax.slips import SYNTAX

        tree = recover(source, max_depth, schema)
        if not tree.errors:
            span = Span(source, mistake.position, mistake.position + 1)
            tree.errors.append(SYNTAX("this is not protobuf text format", span))
        return tree
