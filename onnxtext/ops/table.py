"""The operator table, keyed by domain, operator and version."""

from __future__ import annotations

from functools import cache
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
from onnxtext.ops.schemas import schema_of

if TYPE_CHECKING:
    from onnx.defs import OpSchema


_FAMILIES = (
    *(constants, control_flow, convolution, elementwise, indexing, machine_learning, matrices),
    *(movement, normalization, quantization, recurrent, reductions, reshape, reshaping, resizing),
    *(slicing, special),
)
NO_ENTRY = OperatorEntry(size_slots=ALL_SLOTS)
"""For an operator or a version that nobody has looked at. Only onnx's inference speaks for it."""

_ROWS: dict[tuple[str, str], list[Row]] = {}
for _family in _FAMILIES:
    for _row in _family.ROWS:
        _ROWS.setdefault((_row.domain, _row.op_type), []).append(_row)


@cache
def entry_for(schema: OpSchema | None) -> OperatorEntry:
    if schema is None:
        return NO_ENTRY
    found = _ROWS.get((schema.domain, schema.name), ())
    return next((row.entry for row in found if schema.since_version in row.versions), NO_ENTRY)


def entry_of(node: Node) -> OperatorEntry:
    return NO_ENTRY if node.scope.model.function_of(node) else entry_for(schema_of(node))
