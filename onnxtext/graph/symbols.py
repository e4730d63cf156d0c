"""The symbolic dims of a model, which share one namespace across its graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from onnxtext.graph.model import Model
from onnxtext.graph.types import Dim, set_dim
from onnxtext.protos import TypeProto


def symbolic_dims(model: Model) -> Iterator[Any]:
    """Every message with a `dim_param`: in declarations, type attributes and sharding specs."""
    for scope in model.scopes():
        for declarations in scope.declared.values():
            for declaration in declarations:
                yield from _in_type(declaration.type)
        for node in scope.nodes:
            # Only Optional and vendors' operators have attributes that hold types.
            if node.op_type == "Optional" or node.proto.domain:
                for attribute in node.proto.attribute:
                    for proto in (attribute.tp, *attribute.type_protos):
                        yield from _in_type(proto)
            for configuration in node.proto.device_configurations:
                axes = (axis for spec in configuration.sharding_spec for axis in spec.sharded_dim)
                yield from (dim for axis in axes for dim in axis.simple_sharding if dim.dim_param)


def substitute_symbols(model: Model, mapping: Mapping[str, Dim]) -> int:
    """Replace symbols everywhere at once. Returns in how many places."""
    dims = [dim for dim in symbolic_dims(model) if dim.dim_param in mapping]
    for dim in dims:
        new = mapping[dim.dim_param]
        if new is None:
            dim.ClearField("dim_param")
        else:
            set_dim(dim, new)
    if model.has_facts:
        model.facts.rename_symbols(mapping)
    return len(dims)


def _in_type(proto: TypeProto) -> list[Any]:
    while kind := proto.WhichOneof("value"):
        inner = getattr(proto, kind)
        if kind in ("tensor_type", "sparse_tensor_type"):
            return [dim for dim in inner.shape.dim if dim.dim_param]
        if kind == "opaque_type":
            break
        proto = inner.value_type if kind == "map_type" else inner.elem_type
    return []
