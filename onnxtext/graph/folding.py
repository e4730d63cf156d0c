"""The entries of small tensors that hold shapes, followed through the operators that compute them.

An entry is a number, a symbol, which is never negative, or None for any number at all.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from onnxtext.codec.datatypes import BOOL, DOUBLE, FLOAT, INT32, INT64
from onnxtext.graph.application import Application, slice_indices
from onnxtext.graph.constants import TRACKED_ENTRIES
from onnxtext.graph.types import Data, Entry, Fact, ValueType

Sizes = tuple[int, ...]
Rule = Callable[[Application, Sizes], Iterable[Entry] | None]

_INTEGER_LIMITS = {INT32: 1 << 31, INT64: 1 << 63}


def fold(node: Application, result: ValueType) -> Data | None:
    """The entries of a node's first output, whose type is `result`."""
    rule = _RULES.get(node.op_type)
    sizes: Any = result.dims
    if rule is None or sizes is None or not all(isinstance(size, int) for size in sizes):
        return None
    limit = TRACKED_ENTRIES.get(result.elem, -1)
    if math.prod(size or 1 for size in sizes) > limit:
        return None
    entries = rule(node, sizes)
    if entries is None:
        return None
    data = tuple(_convert(entry, result.elem) for entry in entries)
    says_nothing = bool(data) and all(entry is None for entry in data)
    return None if says_nothing or len(data) != math.prod(sizes) else data


def multiply(first: Any, second: Any) -> Any:
    if _are_numbers(first, second):
        return first * second
    return first if second == 1 else second if first == 1 else None


def product_of(entries: Iterable[Entry]) -> Any:
    result = 1
    for entry in entries:
        result = multiply(result, entry)
    return result


def _are_numbers(*entries: Entry) -> bool:
    return all(isinstance(entry, int | float) for entry in entries)


def _convert(entry: Entry, elem: int) -> Entry:
    if entry is None or isinstance(entry, str):
        return None if elem == BOOL else entry
    if not math.isfinite(entry):
        return None
    if elem == BOOL:
        return int(bool(entry))
    if elem == DOUBLE:
        return float(entry)
    if elem == FLOAT:
        return float(struct.unpack("f", struct.pack("f", entry))[0])
    limit = _INTEGER_LIMITS[elem]
    return int(entry) if -limit <= entry < limit else None


def _add(first: Any, second: Any) -> Any:
    if _are_numbers(first, second):
        return first + second
    return first if second == 0 else second if first == 0 else None


def _subtract(first: Any, second: Any) -> Any:
    if _are_numbers(first, second):
        return first - second
    return first if second == 0 else 0 if first is not None and first == second else None


def _divide(first: Any, second: Any) -> Any:
    if not _are_numbers(first, second) or second == 0:
        return first if second == 1 else None
    if isinstance(first, float):
        return first / second
    quotient = abs(first) // abs(second)
    return quotient if (first < 0) == (second < 0) else -quotient


def _remainder(first: Any, second: Any) -> Any:
    # The two kinds of Mod agree only where nothing is negative.
    return first % second if _are_numbers(first, second) and first >= 0 < second else None


def _equal(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return None
    if first == second or _are_numbers(first, second):
        return first == second
    return False if any(_are_numbers(entry) and entry < 0 for entry in (first, second)) else None


def _where(condition: Any, chosen: Any, other: Any) -> Any:
    if condition is None:
        return chosen if chosen == other else None
    return chosen if condition else other


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *entries: function(*entries) if _are_numbers(*entries) else None


def _keeping_sizes(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda entry: function(entry) if _are_numbers(entry) else entry


def _pick(fact: Fact, indices: Sequence[Sequence[int]], order: Sequence[int] = ()) -> list[Entry]:
    """The entries at all combinations of each axis's `indices`, with the axes in `order`."""
    sizes: Any = fact.dims
    offsets = [
        [index * math.prod(sizes[axis + 1 :]) for index in indices[axis]]
        for axis in order or range(len(sizes))
    ]
    return [fact.data[sum(place)] if fact.data else None for place in product(*offsets)]


def _broadcast(fact: Fact, sizes: Sizes) -> list[Entry]:
    if fact.data is None or fact.dims is None:
        return [None] * math.prod(sizes)
    own = (1,) * (len(sizes) - len(fact.dims)) + fact.dims
    indices = [range(n) if dim == n else [0] * n for dim, n in zip(own, sizes, strict=True)]
    return _pick(Fact(ValueType(fact.elem, own), fact.data), indices)


def _elementwise(function: Callable[..., Any]) -> Rule:
    def rule(node: Application, sizes: Sizes) -> Iterable[Entry] | None:
        # Before opset 7, `axis` aligned the operands in another way.
        if "axis" in node.attributes:
            return None
        operands = [_broadcast(node.input(slot), sizes) for slot in range(len(node.inputs))]
        return map(function, *operands)

    return rule


def _unchanged(node: Application, sizes: Sizes) -> Data | None:
    return node.input(0).data


def _shape(node: Application, sizes: Sizes) -> Data | None:
    dims = node.input(0).dims
    return None if dims is None else dims[node.attributes.get("start") : node.attributes.get("end")]


def _size(node: Application, sizes: Sizes) -> Data | None:
    dims = node.input(0).dims
    return None if dims is None else (product_of(dims),)


def _whole_axes(fact: Fact) -> list[Sequence[int]]:
    sizes: Any = fact.dims
    return [range(size) for size in sizes]


def _gather(node: Application, sizes: Sizes) -> list[Entry] | None:
    source, axis = node.input(0), node.attributes.get("axis", 0)
    wanted: Any = node.input(1).data
    if source.data is None or wanted is None or not _are_numbers(*wanted):
        return None
    indices = _whole_axes(source)
    indices[axis] = [indices[axis][index] for index in wanted]
    return _pick(source, indices)


def _slice(node: Application, sizes: Sizes) -> list[Entry] | None:
    source = node.input(0)
    slices = node.slices(len(sizes))
    if source.data is None or slices is None:
        return None
    indices = _whole_axes(source)
    for axis, bounds in slices.items():
        if not _are_numbers(*bounds):
            return None
        indices[axis] = slice_indices(len(indices[axis]), *bounds)
    return _pick(source, indices)


def _transpose(node: Application, sizes: Sizes) -> list[Entry] | None:
    source, order = node.input(0), node.attributes.get("perm", range(len(sizes))[::-1])
    return None if source.data is None else _pick(source, _whole_axes(source), order)


def _concat(node: Application, sizes: Sizes) -> list[Entry]:
    axis = range(len(sizes))[node.attributes["axis"]]
    entries: list[Entry] = []
    for row in range(math.prod(sizes[:axis])):
        for slot in range(len(node.inputs)):
            part = node.input(slot)
            dims: Any = part.dims
            length = dims[axis] * math.prod(sizes[axis + 1 :])
            entries += part.data[row * length :][:length] if part.data else [None] * length
    return entries


def _constant_of_shape(node: Application, sizes: Sizes) -> list[Entry] | None:
    tensor = node.attributes.get("value")
    if tensor is None:
        return [0] * math.prod(sizes)
    code = {INT64: "<q", INT32: "<i", BOOL: "<B", FLOAT: "<f", DOUBLE: "<d"}[tensor.data_type]
    fill = [*tensor.int64_data, *tensor.int32_data, *tensor.float_data, *tensor.double_data]
    if len(tensor.raw_data) == struct.calcsize(code):
        fill = list(struct.unpack(code, tensor.raw_data))
    return fill * math.prod(sizes)


def _range(node: Application, sizes: Sizes) -> list[Entry] | None:
    start, step = node.input(0).data, node.input(2).data
    if not start or not step or node.input(0).elem not in _INTEGER_LIMITS:
        return None
    return [_add(start[0], multiply(step[0], index)) for index in range(sizes[0])]


def _reduce_product(node: Application, sizes: Sizes) -> Data | None:
    data = node.input(0).data
    return None if data is None or math.prod(sizes) != 1 else (product_of(data),)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _unchanged
    ),
    "Abs": _elementwise(_keeping_sizes(abs)),
    "Add": _elementwise(_add),
    "And": _elementwise(_numeric(operator.and_)),
    "Ceil": _elementwise(_keeping_sizes(math.ceil)),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Div": _elementwise(_divide),
    "Equal": _elementwise(_equal),
    "Expand": lambda node, sizes: _broadcast(node.input(0), sizes),
    "Floor": _elementwise(_keeping_sizes(math.floor)),
    "Gather": _gather,
    "Greater": _elementwise(_numeric(operator.gt)),
    "GreaterOrEqual": _elementwise(_numeric(operator.ge)),
    "Less": _elementwise(_numeric(operator.lt)),
    "LessOrEqual": _elementwise(_numeric(operator.le)),
    "Max": _elementwise(_numeric(lambda *entries: max(entries))),
    "Min": _elementwise(_numeric(lambda *entries: min(entries))),
    "Mod": _elementwise(_remainder),
    "Mul": _elementwise(multiply),
    "Neg": _elementwise(_numeric(operator.neg)),
    "Not": _elementwise(_numeric(operator.not_)),
    "Or": _elementwise(_numeric(operator.or_)),
    "Range": _range,
    "ReduceProd": _reduce_product,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Sub": _elementwise(_subtract),
    "Transpose": _transpose,
    "Where": _elementwise(_where),
}

FOLDED_OPERATORS = frozenset(_RULES)
