"""Operator schemas, and attributes as Python values."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from onnxtext import native
from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import abridged, quoted
from onnxtext.graph.model import Node
from onnxtext.protos import AttributeProto

if TYPE_CHECKING:
    from onnx.defs import OpSchema

T = TypeVar("T")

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


RUNTIME_DOMAINS = ("", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
"""Those in which onnxruntime has operators of its own."""

EXPERIMENTAL = frozenset(
    {
        *("ATen", "Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit"),
        *("GivenTensorFill", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
    }
)
"""Operators that onnx has dropped, and that its checker still lets pass."""

_RUNTIME_SCHEMAS: set[OpSchema | None] = set()


@lru_cache(maxsize=4096)
def onnx_schema_at(op_type: str, domain: str, opset: int | None) -> OpSchema | None:
    return None if opset is None else native.find_schema(op_type, opset, domain)


@lru_cache(maxsize=4096)
def schema_at(op_type: str, domain: str, opset: int | None) -> OpSchema | None:
    """onnx's schema, or else onnxruntime's."""
    schema = onnx_schema_at(op_type, domain, opset)
    if schema or opset is None or op_type not in runtime_names(domain):
        return schema
    from onnxtext.ops.runtime.signatures import versions_of

    versions = [it for since, it in versions_of(op_type, domain) if since <= opset]
    _RUNTIME_SCHEMAS.update(filter(None, versions))
    return versions[-1] if versions else None


def runtime_names(domain: str) -> Collection[str]:
    """The operators that onnxruntime adds to a domain."""
    if domain not in RUNTIME_DOMAINS:
        return ()
    from onnxtext.ops.runtime.signatures import signatures

    return signatures()[domain]


def is_from_runtime(schema: OpSchema | None) -> bool:
    return schema in _RUNTIME_SCHEMAS


def history_of(schema: OpSchema) -> list[OpSchema]:
    """The versions of an operator among which a model can choose by its opset, oldest first."""
    return [schema] if is_from_runtime(schema) else histories()[schema.domain][schema.name]


def schema_of(node: Node) -> OpSchema | None:
    """The schema of a node's operator at the opset of its scope."""
    domain = node.domain
    return schema_at(node.op_type, domain, node.scope.opset(domain))


@cache
def histories() -> dict[str, dict[str, list[OpSchema]]]:
    """Every version of every operator of ONNX, oldest first, by domain and name."""
    found: dict[str, dict[str, list[OpSchema]]] = {}
    for schema in sorted(native.all_schemas(), key=lambda schema: schema.since_version):
        found.setdefault(schema.domain, {}).setdefault(schema.name, []).append(schema)
    return found


@cache
def default_attribute(schema: OpSchema | None, name: str) -> AttributeProto | None:
    specified = schema.attributes.get(name) if schema else None
    default = AttributeProto.FromString(native.attribute_default(specified) if specified else b"")
    return default if default.type else None


def formal_at(formals: Sequence[T], slot: int) -> T:
    """The last of a schema's inputs or outputs may stand for any number of them."""
    return formals[min(slot, len(formals) - 1)]


def allowed_types(schema: OpSchema, formal: OpSchema.FormalParameter) -> list[str]:
    """The types of an input or output, as schemas spell them."""
    constraints = (
        item for item in schema.type_constraints if item.type_param_str == formal.type_str
    )
    return next((list(item.allowed_type_strs) for item in constraints), [formal.type_str])


def allows(schema: OpSchema, formal: OpSchema.FormalParameter, elem: int) -> bool:
    """Whether an input or output may be a tensor of this type."""
    return f"tensor({type_name(elem).lower()})" in allowed_types(schema, formal)


def takes_tensor(schema: OpSchema, attribute: str) -> bool:
    kind: Any = schema.attributes[attribute].type
    return int(kind) == AttributeProto.TENSOR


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
        return f"[{abridged([*map(spell_attribute, value[:16])], 16, len(value))}]"
    if isinstance(value, int | float):
        return f"{value:g}" if isinstance(value, float) else str(value)
    return quoted(value) if isinstance(value, bytes) else "not set" if value is None else "another"
