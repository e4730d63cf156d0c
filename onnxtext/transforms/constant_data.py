"""Giving a constant other data, in the place and form that it has."""

from __future__ import annotations

from onnxtext.codec import datatypes
from onnxtext.codec.schema import ALL_DATA, DATA_LOCATION, EXTERNAL_DATA, TENSOR
from onnxtext.codec.weights.handles import THRESHOLD
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.constants import LIST_FORMS, SCALAR_FORMS, stored_initializer
from onnxtext.graph.model import Node, Value
from onnxtext.ops.types import ValueType, contradicts, declared_type
from onnxtext.protos import AttributeProto, TensorProto
from onnxtext.transforms.declarations import rewrite


def set_constant(value: Value, data: TensorProto) -> None:
    """Set an initializer or a Constant node's value for all its readers."""
    scope, model = value.scope, value.scope.model
    if node := value.producer:
        _set_attribute(node, data)
        return
    tensor = stored_initializer(value)
    if not isinstance(tensor, TensorProto):
        scope.remove_entries("sparse_initializer", [value.name])
        tensor = scope.add_initializer(TensorProto(name=value.name))
    _overwrite(model.skeleton, tensor, data)
    declared, new = declared_type(value.declarations), ValueType(data.data_type, tuple(data.dims))
    if contradicts(declared, new):
        rewrite(value.declarations, declared, new)
    value.redefine()


def _set_attribute(node: Node, data: TensorProto) -> None:
    skeleton = node.scope.model.skeleton
    with node.editing() as proto:
        attribute = proto.attribute[0]
        forms = {0: SCALAR_FORMS, 1: LIST_FORMS}.get(len(data.dims), {})
        data_type, field = forms.get(attribute.name, (0, ""))
        if data_type == data.data_type:
            numbers = skeleton.numbers(data) or []
            attribute.ClearField(field)
            if data.dims:
                getattr(attribute, field).extend(numbers)
            else:
                setattr(attribute, field, numbers[0])
            return
        if attribute.name != "value":
            attribute.CopyFrom(AttributeProto(name="value", type=AttributeProto.TENSOR))
        _overwrite(skeleton, attribute.t, data)


def _overwrite(skeleton: Skeleton, tensor: TensorProto, data: TensorProto) -> None:
    form = datatypes.FORMATS.get(data.data_type)
    field = TENSOR.by_number[form.field].name if form else ""
    stays_typed = (
        form
        and getattr(tensor, field)
        and len(data.raw_data) <= THRESHOLD
        and not data.external_data
        and not datatypes.has_coded_entries(data.data_type)
    )
    for number in (*ALL_DATA, EXTERNAL_DATA, DATA_LOCATION):
        tensor.ClearField(TENSOR.by_number[number].name)
    tensor.dims[:], tensor.data_type = data.dims, data.data_type
    if form is None:
        tensor.string_data.extend(data.string_data)
    elif data.external_data:
        tensor.external_data.extend(data.external_data)
        tensor.data_location = data.data_location
    elif stays_typed:
        getattr(tensor, field).extend(skeleton.numbers(data))
    else:
        tensor.raw_data = data.raw_data
        skeleton.set_aside(tensor)
