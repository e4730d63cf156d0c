"""Cast nodes, and which conversions between element types keep every number."""

from __future__ import annotations

from onnxtext.codec import datatypes
from onnxtext.codec.datatypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    FLOATS,
    STRING,
    type_name,
)
from onnxtext.codec.tensors import make_tensor
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.builder import derived_name
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.schemas import allows, attribute_value, schema_at
from onnxtext.protos import TensorProto
from onnxtext.transforms.tidying import opset_for

INTEGERS = frozenset(
    datatypes.NUMBERS[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64)
)
COMMON_TYPES = FLOATS | INTEGERS | {BOOL}

_SIGNIFICANT_BITS = {FLOAT16: 11, FLOAT: 24, DOUBLE: 53}
_MAX_CONVERTED_ENTRIES = 1 << 16


def can_cast(scope: Scope | None, elem: int) -> bool:
    """Whether Cast converts numbers of this type, at the scope's opset or else the newest."""
    schema = schema_at("Cast", "", opset_for(scope, "", "Cast") if scope else 2**30)
    # The first version has no inference, so runtimes do not load it.
    if schema is None or schema.since_version == 1 or elem == STRING:
        return False
    return allows(schema, schema.inputs[0], elem)


def cast_target(node: Node) -> int:
    """The type that a Cast gives; 0 for any other node."""
    target = attribute_value(node, "to") if node.is_op("Cast") else 0
    return target if isinstance(target, int) else 0


def named_for_type(value: Value, elem: int) -> str:
    """The name for a value's copy in another type."""
    return derived_name(value.name, type_name(elem).lower())


def can_skip(source: int, between: int, target: int) -> bool:
    """Whether two casts in a row give what one gives, for the numbers that `target` can hold."""
    return _holds(between, source) or ({between, target} <= INTEGERS and _holds(between, target))


def converted(skeleton: Skeleton, tensor: TensorProto | None, elem: int) -> TensorProto | None:
    """A small tensor in another type, if that holds each of its numbers exactly."""
    if tensor is None or datatypes.element_count(tensor.dims) > _MAX_CONVERTED_ENTRIES:
        return None
    numbers = None if tensor.data_type == STRING else skeleton.numbers(tensor)
    try:
        result = None if numbers is None else make_tensor("", elem, tensor.dims, numbers)
    except (ValueError, OverflowError):
        return None
    return result if result is not None and skeleton.numbers(result) == numbers else None


def _holds(wide: int, narrow: int) -> bool:
    if narrow in (BOOL, wide):
        return wide in COMMON_TYPES
    if narrow not in INTEGERS:
        return narrow in FLOATS and _SIGNIFICANT_BITS.get(wide, 0) > _SIGNIFICANT_BITS[narrow]
    (is_signed, bits), (wide_is_signed, wide_bits) = _whole_numbers(narrow), _whole_numbers(wide)
    return wide_bits >= bits and wide_is_signed >= is_signed


def _whole_numbers(elem: int) -> tuple[bool, int]:
    """Whether a type has negative numbers, and up to how many bits it has every whole one."""
    if elem not in INTEGERS:
        return True, _SIGNIFICANT_BITS.get(elem, 0)
    is_signed = not type_name(elem).startswith("U")
    return is_signed, datatypes.FORMATS[elem].bits - is_signed
