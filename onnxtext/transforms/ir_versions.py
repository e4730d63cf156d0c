"""The IR version that a model's contents need, and what follows from changing it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import FORMATS, type_name
from onnxtext.codec.tensors import all_tensors
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.versions import DEFAULTS_IR, IMPORTS_IR, lacks_imports, lists_constants
from onnxtext.ops.types import read_type, unwrap
from onnxtext.protos import AttributeProto, FunctionProto

_OF_MODEL_FIELD = {"opset_import": 3, "training_info": 7, "functions": 8, "configuration": 11}
_OF_GRAPH_FIELD = {"quantization_annotation": 5, "sparse_initializer": 6}
_OF_KIND = {"sparse_tensor_type": 8, "optional_type": 8}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class Need(NamedTuple):
    version: int
    what: str
    node: Node | None = None


def greatest_need(model: Model) -> Need:
    """Metadata does not count: a runtime that does not know it skips it."""
    return max(_needs(model), key=lambda need: need.version, default=Need(1, "any model"))


def set_ir_version(model: Model, version: int) -> None:
    """Set the version, and add the imports and input entries that it asks for."""
    proto, main = model.proto, model.main
    if lacks_imports(proto) and version >= IMPORTS_IR and not proto.opset_import:
        proto.opset_import.add(version=1)
    proto.ir_version = version
    model.analyses.pop(Analysis, None)
    if lists_constants(proto):
        for name in main.initializers:
            Value(main, name).redefine()


def _needs(model: Model) -> Iterator[Need]:
    for field, version in _OF_MODEL_FIELD.items():
        if getattr(model.proto, field):
            yield Need(version, f"the field {field}")
    for tensor in all_tensors(model.proto):
        yield from _of_type(tensor.data_type, f"the tensor {quoted(tensor.name)}")
    for scope in model.scopes():
        yield from _of_scope(scope)
        for node in scope.nodes:
            yield from _of_node(node)


def _of_type(data_type: int, holder: str, node: Node | None = None) -> Iterator[Need]:
    if data_type in FORMATS:
        yield Need(FORMATS[data_type].min_ir, f"the type {type_name(data_type)} of {holder}", node)


def _of_scope(scope: Scope) -> Iterator[Need]:
    proto = scope.proto
    if isinstance(proto, FunctionProto):
        if proto.attribute_proto:
            yield Need(9, f"the default attribute of the function {quoted(proto.name)}")
        if proto.overload:
            yield Need(10, f"the overload of the function {quoted(proto.name)}")
    else:
        for field, version in _OF_GRAPH_FIELD.items():
            if getattr(proto, field):
                yield Need(version, f"the field {field}", scope.owner)
    for name in scope.initializers.keys() - scope.input_names if scope.owner else ():
        yield Need(DEFAULTS_IR, f"the initializer {quoted(name)} of a subgraph", scope.owner)
    for name, declarations in scope.declared.items():
        declared = read_type(declarations[0].type)
        while declared:
            yield from _of_type(declared.elem, quoted(name))
            kind, declared = unwrap(declared)
            if kind in _OF_KIND:
                yield Need(_OF_KIND[kind], f"the {kind} of {quoted(name)}")


def _of_node(node: Node) -> Iterator[Need]:
    proto = node.proto
    if proto.device_configurations:
        yield Need(11, "the field device_configurations", node)
    if node.is_op("Optional"):
        yield Need(_OF_KIND["optional_type"], "an optional value", node)
    for attribute in proto.attribute:
        if attribute.type in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
            yield Need(_OF_GRAPH_FIELD["sparse_initializer"], "a sparse tensor", node)
        elif attribute.name in _TYPE_ATTRIBUTES and not node.domain:
            yield from _of_type(attribute.i, f"the attribute {attribute.name}", node)
