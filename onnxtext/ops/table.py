"""The operator table, keyed by domain, operator and version."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from onnxtext.graph.model import Node
from onnxtext.ops.entry import ALL_SLOTS, OperatorEntry, Row
from onnxtext.ops.families import (
    constants,
    control_flow,
    convolution,
    elementwise,
    indexing,
    machine_learning,
    matrices,
    movement,
    normalization,
    quantization,
    recurrent,
    reductions,
    reshape,
    reshaping,
    resizing,
    slicing,
    special,
)
from onnxtext.ops.schemas import is_from_runtime, schema_of
from onnxtext.ops.view import operator_of

if TYPE_CHECKING:
    from onnx.defs import OpSchema


_FAMILIES = (
    *(constants, control_flow, convolution, elementwise, indexing, machine_learning, matrices),
    *(movement, normalization, quantization, recurrent, reductions, reshape, reshaping, resizing),
    *(slicing, special),
)
NO_ENTRY = OperatorEntry(size_slots=ALL_SLOTS)
"""For an operator or a version that nobody has looked at. Only onnx's inference speaks for it."""


def _indexed(families: Iterable[ModuleType]) -> dict[tuple[str, str], list[Row]]:
    found: dict[tuple[str, str], list[Row]] = {}
    for row in (row for family in families for row in family.ROWS):
        found.setdefault((row.domain, row.op_type), []).append(row)
    return found


_ROWS = _indexed(_FAMILIES)


@cache
def _runtime_rows() -> dict[tuple[str, str], list[Row]]:
    from onnxtext.ops.runtime import attention, fused, linear_attention, quantized

    return _indexed([attention, fused, linear_attention, quantized])


@cache
def entry_for(schema: OpSchema | None) -> OperatorEntry:
    if schema is None:
        return NO_ENTRY
    table = _runtime_rows() if is_from_runtime(schema) else _ROWS
    found = table.get((schema.domain, schema.name), ())
    return next((row.entry for row in found if schema.since_version in row.versions), NO_ENTRY)


def entry_of(node: Node) -> OperatorEntry:
    return NO_ENTRY if node.scope.model.function_of(node) else entry_for(ruling_schema(node))


def ruling_schema(node: Node) -> OpSchema | None:
    """A node's schema, unless the node has an attribute that a newer onnxruntime has added."""
    schema = schema_of(node)
    if is_from_runtime(schema):
        return operator_of(node.form, node.scope.opset(node.domain)).schema
    return schema


def is_opaque(schema: OpSchema | None) -> bool:
    """Whether neither the table nor onnx can say anything of an operator's shapes."""
    return schema is None or (is_from_runtime(schema) and entry_for(schema).shape is None)


def is_unknown(node: Node, schema: OpSchema | None) -> bool:
    """Whether a node's operator is opaque, and no function of the model spells it out."""
    return is_opaque(schema) and not node.scope.model.function_of(node)
