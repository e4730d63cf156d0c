"""The read-only views through which a `Document` shows its graphs, nodes and values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import as_text, printable, quoted
from onnxtext.graph import model as graph
from onnxtext.graph.named_values import named_value
from onnxtext.ops.declared_dims import is_nameless
from onnxtext.ops.dims import Dim, is_known
from onnxtext.ops.schemas import read_attribute
from onnxtext.ops.types import ValueType, declared_type, read_type
from onnxtext.protos import GraphProto, SparseTensorProto, TensorProto, TypeProto, ValueInfoProto
from onnxtext.transforms.refusals import NO_MATCH


@dataclass(frozen=True)
class Value:
    name: str
    type: str | None
    """Such as "FLOAT" or "sequence(INT64[3])"; None if it is unknown."""
    dims: tuple[int | str | None, ...] | None
    """None stands for an unknown size, and in place of all for an unknown rank."""
    _value: graph.Value = field(repr=False)

    @property
    def producer(self) -> Node | None:
        """The node that writes the value. An input or initializer has none."""
        node = self._value.producer
        return Node(node) if node else None

    @property
    def readers(self) -> tuple[Node, ...]:
        """The nodes that read the value, those in subgraphs too, in graph order."""
        return tuple(map(Node, sorted(self._value.readers, key=_position)))


@dataclass(frozen=True, repr=False)
class Node:
    _node: graph.Node

    def __repr__(self) -> str:
        return f"<{printable(self._node.label)}>"

    @property
    def op_type(self) -> str:
        return as_text(self._node.op_type)

    @property
    def domain(self) -> str:
        return as_text(self._node.domain)

    @property
    def name(self) -> str:
        return as_text(self._node.name)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(map(as_text, self._node.inputs))

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(map(as_text, self._node.outputs))

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that the node sets. A tensor is read when it is looked up."""
        return _Attributes(self._node)


class Graph:
    def __init__(self, scope: graph.Scope) -> None:
        self._scope = scope

    def __repr__(self) -> str:
        return f"<graph {quoted(self._scope.graph.name)}>"

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        scope = self._scope
        fed = (it for it in scope.graph.input if scope.owner or it.name not in scope.initializers)
        return tuple(map(self._declared, fed))

    @cached_property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(map(self._declared, self._scope.graph.output))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(map(Node, self._scope.nodes))

    def _declared(self, entry: ValueInfoProto) -> Value:
        value = self._scope.find(entry.name) or graph.Value(self._scope, entry.name)
        return _view(value, read_type(entry.type))


class _Attributes(Mapping[str, Any]):
    def __init__(self, node: graph.Node) -> None:
        self._node = node
        self._by_name = {as_text(item.name): item for item in node.proto.attribute}

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __getitem__(self, name: str) -> Any:
        return self._plain(name, read_attribute(self._by_name[name]))

    def __repr__(self) -> str:
        shown = (
            f"{name!r}: {'<tensor>' if _has_tensor(item) else repr(self[name])}"
            for name, item in self._by_name.items()
        )
        return "{" + ", ".join(shown) + "}"

    def _plain(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(name, item) for item in value]
        if isinstance(value, TensorProto | SparseTensorProto):
            from onnxtext.graph.named_tensors import stored_array

            return stored_array(self._node.scope.model, value, name)
        if isinstance(value, GraphProto):
            return next((Graph(it) for it in self._node.subgraphs if it.proto is value), None)
        if isinstance(value, TypeProto):
            return str(read_type(value))
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def value_named(model: graph.Model, name: str) -> Value:
    value = named_value(model, name, NO_MATCH)
    return _view(value, Claims.of(model).type_of(value) or declared_type(value.declarations))


def _view(value: graph.Value, found: ValueType | None) -> Value:
    found = found or ValueType(0, None)
    name = str(found._replace(dims=None)) if found.elem or found.other else None
    dims = None if found.dims is None else tuple(map(_plain_dim, found.dims))
    return Value(as_text(value.name), name, dims, value)


def _plain_dim(dim: Dim) -> int | str | None:
    if isinstance(dim, int):
        return dim
    return str(dim) if is_known(dim) and not is_nameless(str(dim)) else None


def _has_tensor(attribute: Any) -> bool:
    return any("tensor" in item.name or item.name == "t" for item, _ in attribute.ListFields())


def _position(node: graph.Node) -> list[float]:
    owners = [scope.owner for scope in reversed(node.scope.ancestry) if scope.owner]
    return [each.rank for each in (*owners, node)]
