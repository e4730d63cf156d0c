"""The one way in which new nodes, attributes and constants are made."""

from __future__ import annotations

from collections.abc import Container, Iterable
from itertools import count
from typing import Any

from onnxtext.graph.model import Node, Scope
from onnxtext.graph.versions import lists_constants
from onnxtext.protos import AttributeProto, NodeProto, TensorProto


def make_attribute(name: str, value: Any) -> AttributeProto:
    match value:
        case AttributeProto():
            return value
        case TensorProto():
            return AttributeProto(name=name, type=AttributeProto.TENSOR, t=value)
        case bytes():
            return AttributeProto(name=name, type=AttributeProto.STRING, s=value)
        case float():
            return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
        case int():
            return AttributeProto(name=name, type=AttributeProto.INT, i=value)
        case [float(), *_]:
            return AttributeProto(name=name, type=AttributeProto.FLOATS, floats=value)
    return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)


def make_node(
    op_type: str, inputs: Iterable[str], outputs: Iterable[str], /, **attributes: Any
) -> NodeProto:
    made = [make_attribute(name, value) for name, value in attributes.items()]
    return NodeProto(op_type=op_type, input=inputs, output=outputs, attribute=made)


def set_attribute(node: Node, name: str, value: Any) -> None:
    with node.editing() as proto:
        (node.attribute(name) or proto.attribute.add()).CopyFrom(make_attribute(name, value))


def add_node(scope: Scope, proto: NodeProto, near: Node | None = None) -> Node:
    """Add a node just before `near`, or else its first reader, but behind all that it reads."""
    readers = (r.within(scope) for name in proto.output for r in scope.uses.get(name, ()))
    near = near or min(filter(None, readers), key=lambda node: node.rank, default=None)
    producers = filter(None, map(scope.producers.get, proto.input))
    last = max(producers, key=lambda node: node.rank, default=None)
    for name in (proto.name, *proto.output):
        scope.model.take_name(name)
    if near and last and last.rank >= near.rank:
        return scope.add_node(proto, after=last)
    return scope.add_node(proto, before=near)


def add_constant(scope: Scope, wanted_name: str, tensor: TensorProto) -> str:
    """Add a constant that a scope can read, under a fresh name, which is returned."""
    named = TensorProto()
    named.CopyFrom(tensor)
    named.name = scope.model.fresh_name(wanted_name)
    define_constant(scope, named)
    return named.name


def define_constant(scope: Scope, tensor: TensorProto, *, as_node: bool = False) -> None:
    """Add a constant under the tensor's own name."""
    scope.model.skeleton.set_aside(tensor)
    scope.model.take_name(tensor.name)
    if not as_node and (home := home_of_constants(scope)):
        home.add_initializer(tensor)
    else:
        node = make_node("Constant", [], [tensor.name], value=tensor)
        scope.add_node(node, before=next(iter(scope.nodes), None))


def home_of_constants(scope: Scope) -> Scope | None:
    """The scope that takes new initializers for this one. A function has none."""
    # Up to IR 3 an initializer is also an input, and a subgraph's inputs bind by position.
    home = scope.root if lists_constants(scope.model.proto) else scope
    return None if home.is_function else home


def set_output(body: Scope, slot: int, name: str) -> None:
    """Let a body give another value. An outer one must pass through a node of its own."""
    if not body.defines(name):
        inner = body.model.fresh_name(name)
        body.add_node(make_node("Identity", [name], [inner]))
        name = inner
    with body.editing_interface() as proto:
        if body.is_function:
            proto.output[slot] = name
        else:
            proto.output[slot].name = name


def decoded(name: str | bytes) -> str:
    """protobuf gives a name that is not UTF-8 as bytes."""
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def derived_name(name: str | bytes, suffix: str) -> str:
    return f"{decoded(name)}_{suffix}"


def numbered_name(name: str | bytes, taken: Container[str]) -> str:
    """The first of `name_2`, `name_3` and so on that is free."""
    numbered = (derived_name(name, str(number)) for number in count(2))
    return next(candidate for candidate in numbered if candidate not in taken)
