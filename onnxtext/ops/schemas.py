"""Operator schemas, and attributes as Python values."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from onnxtext import native
from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Node
from onnxtext.protos import AttributeProto

if TYPE_CHECKING:
    from onnx.defs import OpSchema


SINGLE_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
}
LIST_FIELDS = {
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}


@lru_cache(maxsize=4096)
def schema_at(op_type: str, domain: str, opset: int | None) -> OpSchema | None:
    return None if opset is None else native.find_schema(op_type, opset, domain)


def schema_of(node: Node) -> OpSchema | None:
    """The schema of a node's operator at the opset of its scope."""
    domain = node.domain
    return schema_at(node.op_type, domain, node.scope.opset(domain))


@cache
def histories() -> dict[str, dict[str, list[OpSchema]]]:
    """Every version of every operator, oldest first, by domain and name."""
    found: dict[str, dict[str, list[OpSchema]]] = {}
    for schema in sorted(native.all_schemas(), key=lambda schema: schema.since_version):
        found.setdefault(schema.domain, {}).setdefault(schema.name, []).append(schema)
    return found


@cache
def default_attribute(schema: OpSchema | None, name: str) -> AttributeProto | None:
    specified = schema.attributes.get(name) if schema else None
    default = AttributeProto.FromString(native.attribute_default(specified) if specified else b"")
    return default if default.type else None


def allowed_types(schema: OpSchema, formal: OpSchema.FormalParameter) -> list[str]:
    """The types of an input or output, as schemas spell them."""
    constraints = (
        item for item in schema.type_constraints if item.type_param_str == formal.type_str
    )
    return next((list(item.allowed_type_strs) for item in constraints), [formal.type_str])


def allows(schema: OpSchema, formal: OpSchema.FormalParameter, elem: int) -> bool:
    """Whether an input or output may be a tensor of this type."""
    return f"tensor({type_name(elem).lower()})" in allowed_types(schema, formal)


def attribute_value(node: Node, name: str, default: Any = None) -> Any:
    """An attribute's value, or else the schema's default, or else `default`.

    Strings come as bytes, as in protobuf. A reference to a function's attribute gives `default`.
    """
    attribute = node.attribute(name) or default_attribute(schema_of(node), name)
    value = None if attribute is None else read_attribute(attribute)
    return default if value is None else value


def read_attribute(attribute: AttributeProto) -> Any:
    if attribute.ref_attr_name:
        return None
    if attribute.type in SINGLE_FIELDS:
        return getattr(attribute, SINGLE_FIELDS[attribute.type])
    if attribute.type in LIST_FIELDS:
        return getattr(attribute, LIST_FIELDS[attribute.type])[:]
    # The first IR version had no `type`.
    for field in SINGLE_FIELDS.values():
        if attribute.HasField(field):
            return getattr(attribute, field)
    lists = (getattr(attribute, field)[:] for field in LIST_FIELDS.values())
    return next(filter(None, lists), None)


def spell_attribute(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(spell_attribute, value[:16]))}]"
    if isinstance(value, int | float):
        return f"{value:g}" if isinstance(value, float) else str(value)
    return quoted(value) if isinstance(value, bytes) else "not set" if value is None else "another"
