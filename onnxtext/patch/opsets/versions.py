"""Taking one node through the versions of its operator, and checking that it fits each."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from onnxtext.codec.datatypes import type_name
from onnxtext.graph.application import MALFORMED
from onnxtext.graph.operators import allowed_types, schema_at
from onnxtext.graph.types import ValueType, unwrap
from onnxtext.patch.opsets import downward, lowering, resizing, upward
from onnxtext.patch.opsets.pieces import Obstacle, Piece

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_UPWARD = upward.UPWARD | resizing.UPWARD
_DOWNWARD = downward.DOWNWARD | resizing.DOWNWARD | lowering.DOWNWARD

_NEWEST_REVIEWED = {"": 29, "ai.onnx.ml": 5}
"""Up to here, a version without a rule is known to only add to what its operator accepts."""
_OLDEST_TARGET = 7
"""Older opsets broadcast differently, and runtimes have dropped them."""
_END_OF_EXPERIMENTS = 10
_EXPERIMENTS = frozenset(
    {"Affine", "Crop", "DynamicSlice", "GivenTensorFill", "GRUUnit", "ImageScaler", "Scale"}
    | {"MeanVarianceNormalization", "ParametricSoftplus", "ScaledTanh"}
)


@cache
def is_affected(op_type: str, domain: str, source: int, target: int) -> bool:
    old, new = schema_at(op_type, domain, source), schema_at(op_type, domain, target)
    if old is None and not domain and op_type in _EXPERIMENTS:
        return source < _END_OF_EXPERIMENTS <= target or new is not None
    return (old and old.since_version) != (new and new.since_version)


def carry(piece: Piece) -> None:
    """Bring a piece to the target opset. At an Obstacle, its opset is the one it can't have."""
    first, domain, rising = piece.schema, piece.node.domain, piece.opset < piece.target
    while (change := _next_change(piece, rising)) is not None:
        piece.opset = change if rising else change - 1
        old = piece.schema
        if old is None and piece.op_type in _EXPERIMENTS:
            raise Obstacle("it was an experimental operator, which is gone")
        if not rising and not domain and change <= _OLDEST_TARGET:
            hint = f"choose an opset from {_OLDEST_TARGET} on"
            raise Obstacle(f"nothing is converted to opsets before {_OLDEST_TARGET}", hint)
        rule = None if domain else (_UPWARD if rising else _DOWNWARD).get((piece.op_type, change))
        try:
            if rule:
                rule(piece)
        except MALFORMED:
            raise Obstacle(
                "its inputs or attributes are wrong", "onnxtext check says how"
            ) from None
        new = schema_at(piece.op_type, domain, piece.opset)
        if new is None:
            raise Obstacle(f"the operator came with opset {change}")
        if old and change > _NEWEST_REVIEWED.get(domain, 0) and _meaning(old) != _meaning(new):
            raise Obstacle(f"this onnxtext does not know how opset {change} changed the operator")
        _fit(piece, new)
        piece.schema = new
    if piece.schema and piece.schema.deprecated:
        raise Obstacle(f"the operator was retired at opset {piece.schema.since_version}")
    if piece.schema and (len(piece.group) > 1 or _lost_types(first, piece.schema)):
        _check_types(piece, piece.schema)


def _next_change(piece: Piece, rising: bool) -> int | None:
    if not rising:
        since = piece.schema.since_version if piece.schema else 0
        return since if since > piece.target else None
    return _next_version(piece.op_type, piece.node.domain, piece.opset, piece.target)


@cache
def _next_version(op_type: str, domain: str, opset: int, target: int) -> int | None:
    for version in range(opset + 1, target + 1):
        schema = schema_at(op_type, domain, version)
        if schema and schema.since_version == version:
            return version
        if not schema and op_type in _EXPERIMENTS and version == _END_OF_EXPERIMENTS:
            return version
    return None


def _meaning(schema: OpSchema) -> object:
    attributes = {name: item.description for name, item in schema.attributes.items()}
    return schema.doc, attributes, [item.description for item in (*schema.inputs, *schema.outputs)]


def _fit(piece: Piece, schema: OpSchema) -> None:
    """Drop what a version lacks and the piece does not use."""
    known = schema.attributes
    for name in [name for name in piece.attributes if name not in known]:
        if piece.schema is None or name not in piece.schema.attributes:
            # Its author may have written the node for the target already.
            continue
        if name != "consumed_inputs" and piece.get(name) != piece.default(name):
            raise Obstacle(f"it needs the attribute {name}, which opset {piece.opset} lacks")
        del piece.attributes[name]
    for side, names, least, most in (
        ("input", piece.inputs, schema.min_input, schema.max_input),
        ("output", piece.outputs, schema.min_output, schema.max_output),
    ):
        if any(names[most:]):
            raise Obstacle(f"it has more {side}s than opset {piece.opset} allows")
        if side == "input" and (len(names) < least or not any(names)) and least:
            raise Obstacle(f"it has fewer inputs than opset {piece.opset} needs")
        del names[most:]


@cache
def _allowed_types(op_type: str, domain: str, version: int) -> list[list[frozenset[str]]]:
    """For the formal inputs, and for the formal outputs."""
    schema = schema_at(op_type, domain, version)
    if schema is None:
        return []
    sides = (schema.inputs, schema.outputs)
    return [[frozenset(allowed_types(schema, formal)) for formal in side] for side in sides]


def _lost_types(old: OpSchema | None, new: OpSchema) -> bool:
    if old is None or old.name != new.name:
        return True
    before, after = (_allowed_types(s.name, s.domain, s.since_version) for s in (old, new))
    pairs = (pair for sides in zip(before, after) for pair in zip(*sides))  # noqa: B905
    return any(types - kept for types, kept in pairs)


def _check_types(piece: Piece, schema: OpSchema) -> None:
    allowed = _allowed_types(schema.name, schema.domain, schema.since_version)
    for names, formals in zip((piece.inputs, piece.outputs), allowed, strict=True):
        for slot, name in enumerate(names):
            found = piece.fact_of(name).type if name else None
            spelt = _spell(found)
            if found and spelt and spelt not in formals[min(slot, len(formals) - 1)]:
                kind = found if found.other else type_name(found.elem)
                hint = "choose an opset that has it, or first insert Casts to another type"
                raise Obstacle(f"{piece.op_type} has no {kind} there", hint)


def _spell(value_type: ValueType | None) -> str:
    """A type as schemas write it; empty if it is not fully known."""
    if value_type is None:
        return ""
    kind, element = unwrap(value_type)
    if kind == "tensor_type":
        return f"tensor({type_name(value_type.elem).lower()})" if value_type.elem else ""
    inner = _spell(element)
    return inner and f"{'seq' if kind == 'sequence_type' else 'optional'}({inner})"
