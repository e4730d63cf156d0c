"""The labels that an editor shows between the tokens of a model's text."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnxtext.analysis.claims import Claims
from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.graph.model import Node, Value
from onnxtext.ops.schemas import schema_of
from onnxtext.review.spelling import spell_type
from onnxtext.syntax.tree import Field

if TYPE_CHECKING:
    from onnx.defs import OpSchema


class Hint(NamedTuple):
    offset: int
    label: str
    kind: Literal["type", "parameter"]
    """A type follows its token, and a parameter's name precedes it."""


def hints(analysis: Analysis, start: int, end: int) -> list[Hint]:
    """The types of outputs, and the operators' names for inputs, within a range of the text."""
    found: list[Hint] = []
    for block, scope in analysis.scopes.items():
        if block.start <= end and start <= block.end:
            first, last = (
                bisect_right(scope.nodes, at, key=analysis.start_of) for at in (start, end)
            )
            for node in scope.nodes[max(0, first - 1) : last]:
                found += _of_node(node, analysis.block_of(node))
    return sorted(hint for hint in found if start <= hint.offset <= end)


def _of_node(node: Node, block: Field | None) -> Iterator[Hint]:
    if block is None:
        return
    schema = schema_of(node)
    for item, name in zip(block.all("input"), _input_names(schema) if schema else (), strict=False):
        yield Hint(item.value_start, f"{name}:", "parameter")
    facts = Claims.of(node.scope.model)
    for item, name in zip(block.all("output"), node.outputs, strict=False):
        if name and (value_type := facts.type_of(Value(node.scope, name))):
            yield Hint(item.end, spell_type(value_type), "type")


@lru_cache(maxsize=1024)
def _input_names(schema: OpSchema) -> list[str]:
    """An operator's only input needs no name."""
    names = [formal.name for formal in schema.inputs]
    return names if len(names) > 1 else []
