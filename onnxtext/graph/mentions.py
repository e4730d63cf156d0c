"""Where the name of a value stands outside the slots of nodes and the declarations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.protos import AttributeProto

TRAINING_DOMAIN = "ai.onnx.preview.training"

Mention = tuple[Any, str]
"""A message, and its field that holds the name."""


def annotations_of(scope: Scope) -> Sequence[Any]:
    return () if scope.is_function else scope.graph.quantization_annotation


def in_annotation(annotation: Any) -> list[Mention]:
    """The quantized value, and then its parameters."""
    parameters = annotation.quant_parameter_tensor_names
    return [(annotation, "tensor_name"), *((entry, "value") for entry in parameters)]


def in_bindings(scope: Scope) -> Iterator[Mention]:
    """The values of this scope that training assigns, or assigns to."""
    for training in scope.model.proto.training_info:
        initial, updates = training.initialization_binding, training.update_binding
        if scope.proto is training.initialization:
            yield from ((entry, "value") for entry in initial)
        elif scope.proto is (
            training.algorithm if training.HasField("algorithm") else scope.model.main.proto
        ):
            yield from ((entry, "key") for entry in (*initial, *updates))
            yield from ((entry, "value") for entry in updates)


def mentions_in(scope: Scope) -> Iterator[Mention]:
    for annotation in annotations_of(scope):
        yield from in_annotation(annotation)
    yield from in_bindings(scope)


def values_at(scope: Scope, mentions: Iterable[Mention]) -> Iterator[Value]:
    return filter(None, (scope.find(getattr(*mention)) for mention in mentions))


def naming_attributes(node: Node) -> list[AttributeProto]:
    """Those in which a Gradient names values, as `s` or as `strings`."""
    if node.op_type != "Gradient" or node.domain != TRAINING_DOMAIN:
        return []
    return [item for item in node.proto.attribute if item.name in ("y", "xs", "zs")]


def names_in_attributes(node: Node) -> list[str]:
    names = (name for item in naming_attributes(node) for name in (item.s, *item.strings))
    return [name.decode(errors="replace") for name in names if name]


def gradient_nodes(model: Model) -> list[Node]:
    is_imported = model.main.opset(TRAINING_DOMAIN) is not None
    return [node for node in model.nodes() if naming_attributes(node)] if is_imported else []


def needed_without_readers(model: Model) -> set[Value]:
    """What training needs, and the parameters of each quantized value that exists."""
    named = ((node, name) for node in gradient_nodes(model) for name in names_in_attributes(node))
    found = set(filter(None, (node.scope.find(name) for node, name in named)))
    for scope in model.scopes():
        found.update(values_at(scope, in_bindings(scope)))
        for annotation in annotations_of(scope):
            if scope.find(annotation.tensor_name):
                found.update(values_at(scope, in_annotation(annotation)[1:]))
    return found
