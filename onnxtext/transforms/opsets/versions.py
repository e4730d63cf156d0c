"""Taking one node through the versions of its operator, and checking that it fits each."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from onnxtext.codec.datatypes import type_name
from onnxtext.ops.conversion import Conversion, NodeDraft, NotConvertible
from onnxtext.ops.schemas import EXPERIMENTAL, allowed_types, formal_at, onnx_schema_at
from onnxtext.ops.table import NO_ENTRY, entry_for
from onnxtext.ops.types import ValueType, unwrap
from onnxtext.ops.view import Misfit

if TYPE_CHECKING:
    from onnx.defs import OpSchema


_OLDEST_TARGET = 7
"""Older opsets broadcast differently, and runtimes have dropped them."""
_END_OF_EXPERIMENTS = 10
_EXPERIMENTS = EXPERIMENTAL - {"ATen"} | {"MeanVarianceNormalization"}
"""PyTorch writes ATen at any opset. The other one was an experiment before it became standard."""


@cache
def is_affected(op_type: str, domain: str, source: int, target: int) -> bool:
    old, new = onnx_schema_at(op_type, domain, source), onnx_schema_at(op_type, domain, target)
    if old is None and not domain and op_type in _EXPERIMENTS:
        return source < _END_OF_EXPERIMENTS <= target or new is not None
    return (old and old.since_version) != (new and new.since_version)


def carry(draft: NodeDraft) -> None:
    """Bring a draft to the target opset. If that fails, it is left at the opset it can't have."""
    first, domain, rising = draft.schema, draft.original.domain, draft.opset < draft.target
    while (change := _next_change(draft, rising)) is not None:
        draft.opset = change if rising else change - 1
        old = draft.schema
        if old is None and draft.op_type in _EXPERIMENTS:
            raise NotConvertible("it was an experimental operator, which is gone")
        if not rising and not domain and change <= _OLDEST_TARGET:
            hint = f"choose an opset from {_OLDEST_TARGET} on"
            raise NotConvertible(f"nothing is converted to opsets before {_OLDEST_TARGET}", hint)
        # The entry of the newer of the two versions knows how they differ.
        entry = entry_for(onnx_schema_at(draft.op_type, domain, change))
        if rule := (entry.upgrades if rising else entry.downgrades).get(change):
            _apply(rule, draft)
        new = onnx_schema_at(draft.op_type, domain, draft.opset)
        if new is None:
            raise NotConvertible(f"the operator came with opset {change}")
        if old and entry is NO_ENTRY and _meaning(old) != _meaning(new):
            raise NotConvertible(
                f"this onnxtext does not know how opset {change} changed the operator"
            )
        _fit(draft, new)
        draft.schema = new
    if draft.schema and draft.schema.deprecated:
        raise NotConvertible(f"the operator was retired at opset {draft.schema.since_version}")
    if draft.schema and (len(draft.group) > 1 or _lost_types(first, draft.schema)):
        _check_types(draft, draft.schema)


def _apply(rule: Conversion, draft: NodeDraft) -> None:
    hint = "onnxtext check says how"
    if not _is_well_formed(draft):
        raise NotConvertible("its inputs or attributes are wrong", hint)
    try:
        rule(draft)
    except Misfit as misfit:
        raise NotConvertible(misfit.reason, hint) from None


def _is_well_formed(draft: NodeDraft) -> bool:
    """Whether it has what its schema requires, and each known attribute in the right type."""
    schema: Any = draft.schema
    if schema is None:
        return False
    for name, specified in schema.attributes.items():
        given = draft.attributes.get(name)
        if specified.required if given is None else given.type not in (0, int(specified.type)):
            return False
    has_inputs = schema.min_input <= len(draft.inputs) <= schema.max_input
    return has_inputs and bool(draft.outputs) and len(draft.outputs) >= schema.min_output


def _next_change(draft: NodeDraft, rising: bool) -> int | None:
    if not rising:
        since = draft.schema.since_version if draft.schema else 0
        return since if since > draft.target else None
    return _next_version(draft.op_type, draft.original.domain, draft.opset, draft.target)


@cache
def _next_version(op_type: str, domain: str, opset: int, target: int) -> int | None:
    for version in range(opset + 1, target + 1):
        schema = onnx_schema_at(op_type, domain, version)
        if schema and schema.since_version == version:
            return version
        if not schema and op_type in _EXPERIMENTS and version == _END_OF_EXPERIMENTS:
            return version
    return None


def _meaning(schema: OpSchema) -> object:
    attributes = {name: item.description for name, item in schema.attributes.items()}
    return schema.doc, attributes, [item.description for item in (*schema.inputs, *schema.outputs)]


def _fit(draft: NodeDraft, schema: OpSchema) -> None:
    """Drop what a version lacks and the draft does not use."""
    known = schema.attributes
    for name in [name for name in draft.attributes if name not in known]:
        if draft.schema is None or name not in draft.schema.attributes:
            # Its author may have written the node for the target already.
            continue
        if name != "consumed_inputs" and draft.attribute(name) != draft.default(name):
            raise NotConvertible(f"it needs the attribute {name}, which opset {draft.opset} lacks")
        del draft.attributes[name]
    for side, names, least, most in (
        ("input", draft.inputs, schema.min_input, schema.max_input),
        ("output", draft.outputs, schema.min_output, schema.max_output),
    ):
        if any(names[most:]):
            raise NotConvertible(f"it has more {side}s than opset {draft.opset} allows")
        if side == "input" and (len(names) < least or not any(names)) and least:
            raise NotConvertible(f"it has fewer inputs than opset {draft.opset} needs")
        del names[most:]


@cache
def _allowed_types(op_type: str, domain: str, version: int) -> list[list[frozenset[str]]]:
    """For the formal inputs, and for the formal outputs."""
    schema = onnx_schema_at(op_type, domain, version)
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


def _check_types(draft: NodeDraft, schema: OpSchema) -> None:
    allowed = _allowed_types(schema.name, schema.domain, schema.since_version)
    for names, formals in zip((draft.inputs, draft.outputs), allowed, strict=True):
        for slot, name in enumerate(names):
            found = draft.fact_of(name).type if name else None
            spelt = _spell(found)
            if found and spelt and spelt not in formal_at(formals, slot):
                kind = found if found.other else type_name(found.elem)
                hint = "choose an opset that has it, or first insert Casts to another type"
                raise NotConvertible(f"{draft.op_type} has no {kind} there", hint)


def _spell(value_type: ValueType | None) -> str:
    """A type as schemas write it; empty if it is not fully known."""
    if value_type is None:
        return ""
    kind, element = unwrap(value_type)
    if kind == "tensor_type":
        return f"tensor({type_name(value_type.elem).lower()})" if value_type.elem else ""
    inner = _spell(element)
    return inner and f"{'seq' if kind == 'sequence_type' else 'optional'}({inner})"
