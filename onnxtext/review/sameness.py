"""When two constants or nodes are the same, whatever their names and however they are stored."""

from __future__ import annotations

from collections.abc import Hashable

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import DataFile, digest_of
from onnxtext.graph.constants import constant_of, stored_constant, stored_initializer
from onnxtext.graph.model import Node, Scope, Value, graphs_in
from onnxtext.graph.topological_order import dependency_order
from onnxtext.protos import TensorProto
from onnxtext.review.pairing import Digests, data_reference, reads_of
from onnxtext.review.spelling import tensor_digest


def tensor_key(skeleton: Skeleton, tensor: TensorProto, digests: Digests | None = None) -> Hashable:
    """With `digests`, no large tensor is read. Data that is not at hand is known by its place."""
    weight, reference = skeleton.weight_of(tensor), data_reference(tensor)
    data: Hashable
    if digests is None or weight is None:
        data = tensor_digest(skeleton, tensor)
    else:
        data = digests.get(reference)
    if not data and isinstance(weight, DataFile):
        data = weight.location, *(it for it in reference if it[0] != "location")
    return tensor.data_type, tuple(tensor.dims), data or reference


def data_key(value: Value | None, digests: Digests | None = None) -> Hashable:
    """That of a constant or a default. None for any other value."""
    stored = value and (constant_of(value) or stored_constant(value) or stored_initializer(value))
    if value is None or not stored:
        return None
    skeleton = value.scope.model.skeleton
    if isinstance(stored, TensorProto):
        return tensor_key(skeleton, stored, digests)
    parts = (tensor_key(skeleton, it, digests) for it in (stored.values, stored.indices))
    return tuple(stored.dims), *parts


def operation_key(node: Node, digests: Digests | None = None) -> Hashable:
    """What a node does to its operands, apart from what its subgraphs and function hold."""
    model = node.scope.model
    function = model.function_of(node)
    defaults = function.proto.attribute_proto if function else ()  # type: ignore[union-attr]
    attributes = {
        it.name: tensor_key(model.skeleton, it.t, digests)
        if it.HasField("t")
        else len(graphs_in(it)) or it.SerializeToString()
        for it in (*defaults, *node.proto.attribute)
    }
    operator = node.domain, node.op_type, node.proto.overload
    return operator, len(node.outputs), *sorted(attributes.items(), key=repr)


def node_key(node: Node, digests: Digests | None = None) -> Hashable:
    """Equal for nodes that make the same of the same `reads_of`."""
    bodies = ((body.role, _body_key(body, digests)) for body in node.subgraphs)
    return operation_key(node, digests), *bodies


def _body_key(body: Scope, digests: Digests | None) -> Hashable:
    """How the outputs are made from the inputs and captured values, which count by position."""
    given = map(body.find, [*body.input_names, *body.captures()])
    keys: dict[Value | None, Hashable] = {value: at for at, value in enumerate(given) if value}

    def key_of(value: Value | None) -> Hashable:
        return keys[value] if value in keys else data_key(value, digests)

    for node in dependency_order(body):
        if not (node.outputs and stored_constant(node.output())):
            made = node_key(node, digests), *map(key_of, reads_of(node))
            digest = digest_of([repr(made).encode()])
            keys.update((node.output(slot), (digest, slot)) for slot in range(len(node.outputs)))
    return len(body.input_names), *(key_of(body.find(name)) for name in body.output_slots())
