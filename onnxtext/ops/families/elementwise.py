"""Operators that treat each element by itself."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from math import inf, pi, sqrt
from typing import Any

from onnxtext.codec.datatypes import (
    ALL_FLOATS,
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT32,
    INT64,
    LARGEST_FLOAT16,
    NUMBERS,
    STRING,
    UINT8,
    type_name,
)
from onnxtext.ops.batching.lanes import Lane, aligned, any_axis, axes_beside, lanes
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import (
    NodeDraft,
    NotConvertible,
    require_test_mode,
    scalar,
    to_float,
    to_input,
)
from onnxtext.ops.dims import (
    Dim,
    add,
    at_most,
    ceil_divide,
    differ,
    exact_quotient,
    floor_divide,
    maximum,
    minimum,
    multiply,
    same,
    subtract,
)
from onnxtext.ops.entries import (
    Sizes,
    ValueRule,
    as_dim,
    entrywise,
    is_number,
    same_shape,
    truncated,
    unchanged_entries,
)
from onnxtext.ops.entry import ALL_SLOTS, OperatorEntry, Scaling, Shapes, rows
from onnxtext.ops.types import UNKNOWN, Entry, Ratio, ValueType, contradicts
from onnxtext.ops.view import NodeView

_LARGEST_EXACT_DIVISOR = 1024


def _broadcast(node: NodeView) -> Shapes:
    if node.opset < 7:
        return node.dims()
    return node.broadcast({slot: node.dims(slot) for slot in range(len(node.facts))})


def _alike(node: NodeView) -> Shapes:
    """Before opset 8, operators with any number of inputs did not broadcast."""
    for slot in range(1, len(node.facts)):
        node.shaped(slot, node.dims())
    return node.dims()


def _prelu(node: NodeView) -> Shapes:
    # onnxruntime lets the slope enlarge the input, which ONNX does not.
    both = node.broadcast({0: node.dims(), 1: node.dims(1)}) if node.opset >= 7 else node.dims()
    return [None if contradicts(ValueType(0, both), node.fact().type) else both]


def _arithmetic(
    on_numbers: Callable[..., Any], on_dims: Callable[..., Dim]
) -> Callable[..., Entry]:
    def apply(*entries: Entry) -> Entry:
        if all(map(is_number, entries)):
            result: Entry = on_numbers(*entries)
            return result
        return on_dims(*map(as_dim, entries))

    return apply


def _product(first: Any, second: Any) -> Entry:
    if is_number(first) and is_number(second):
        return first * second  # type: ignore[no-any-return]
    for size, factor in ((first, second), (second, first)):
        if isinstance(factor, float) and math.isfinite(factor) and not factor.is_integer():
            numerator, divisor = factor.as_integer_ratio()
            scaled = multiply(as_dim(size), numerator)
            return Ratio(scaled, divisor) if scaled and divisor <= _LARGEST_EXACT_DIVISOR else None
    return multiply(as_dim(first), as_dim(second))


def _quotients(node: NodeView, sizes: Sizes) -> Iterable[Entry] | None:
    def divide(first: Any, second: Any) -> Entry:
        if node.fact().elem in (INT32, INT64):
            return truncated(first, second)
        if is_number(first) and is_number(second):
            return first / second if second else None
        size, divisor = as_dim(first), as_dim(second)
        exact = exact_quotient(size, divisor)
        is_ratio = exact is None and size and isinstance(divisor, int) and divisor > 0
        return Ratio(size, divisor) if is_ratio and isinstance(divisor, int) else exact

    return entrywise(divide)(node, sizes)


def _remainder(first: Entry, second: Entry) -> Entry:
    dividend, divisor = as_dim(first), as_dim(second)
    # The two kinds of Mod agree only where nothing is negative.
    if not (at_most(0, dividend) and at_most(0, divisor)):
        return None
    return subtract(dividend, multiply(floor_divide(dividend, divisor), divisor))


def _rounding(on_numbers: Callable[[float], int], divide: Callable[[Dim, int], Dim]) -> ValueRule:
    def apply(entry: Entry) -> Entry:
        if isinstance(entry, float):
            return on_numbers(entry) if math.isfinite(entry) else None
        return divide(*entry) if isinstance(entry, Ratio) else entry

    return entrywise(apply)


def _is_less(first: Dim, second: Dim) -> Dim:
    if at_most(second, first):
        return 0
    return minimum(maximum(subtract(second, first), 0), 1)


def _is_equal(first: Dim, second: Dim) -> Dim:
    if differ(first, second):
        return 0
    return subtract(1, add(_is_less(first, second), _is_less(second, first)))


def _where(condition: Any, chosen: Entry, other: Entry) -> Entry:
    if isinstance(condition, int) or chosen == other:
        return chosen if condition else other
    gain = subtract(as_dim(chosen), as_dim(other))
    return add(as_dim(other), multiply(condition, gain))


def _clipped(node: NodeView, sizes: Sizes) -> Iterable[Entry] | None:
    entries = node.fact().data
    for slot, name, limited in ((1, "min", _LARGER), (2, "max", _SMALLER)):
        bound = (node.attribute(name),) if node.opset < 11 else node.entries(slot)
        entries = entries and (tuple(limited(it, bound[0]) for it in entries) if bound else entries)
    return entries


_LARGER = _arithmetic(lambda *them: max(them), lambda *them: reduce(maximum, them))
_SMALLER = _arithmetic(lambda *them: min(them), lambda *them: reduce(minimum, them))
_SUM = _arithmetic(operator.add, add)
_LESS = _arithmetic(operator.lt, _is_less)
_AT_MOST = _arithmetic(operator.le, lambda first, second: subtract(1, _is_less(second, first)))
_ABSOLUTE = _arithmetic(abs, lambda dim: maximum(dim, multiply(dim, -1)))


def _broadcast_lanes(site: Site, slots: list[int]) -> Iterator[Lane]:
    rank = len(site.result.dims)
    for axis in (*range(rank), -1):
        yield Lane(aligned(site, slots, axis, rank), axis, ALL_SLOTS)


@lanes
def _carry_broadcast(site: Site) -> Iterator[Lane]:
    # Before opset 7, the second operand could be aligned at an axis, and PRelu's at the channels.
    start = site.attribute("axis", 1 if site.kind == "PRelu" and site.opset < 7 else None)
    if start is None:
        return _broadcast_lanes(site, list(range(len(site.inputs))))
    return (Lane({0: axis}, axis) for axis in range(start))


@lanes
def _carry_alike(site: Site) -> Iterator[Lane]:
    slots = range(len(site.inputs))
    return (Lane(dict.fromkeys(slots, axis), axis) for axis in axes_beside(site, ()))


def _align(node: NodeDraft, axis: int) -> None:
    """Give the second input trailing axes of size 1, so that it broadcasts from `axis` on."""
    rank, other = len(node.dims(0)), len(node.dims(1))
    trailing = range(other, rank - axis % max(rank, 1))
    if trailing and other:
        node.inputs[1] = node.before("Unsqueeze", node.inputs[1], axes=list(trailing))


def _broadcast_axis(node: NodeDraft) -> None:
    broadcast, axis = node.take("broadcast"), node.take("axis")
    if broadcast and axis is not None:
        _align(node, axis)


def _slope_per_channel(node: NodeDraft) -> None:
    if len(node.dims(1)) == 1 and node.dims(1) != (1,):
        _align(node, 1)


def _cast_type(node: NodeDraft) -> None:
    if number := NUMBERS.get(node.attribute("to", b"").decode(errors="replace")):
        node.set(to=number)


def _selu_defaults(node: NodeDraft) -> None:
    node.set(alpha=node.attribute("alpha"), gamma=node.attribute("gamma"))


def _bounds_to_inputs(node: NodeDraft) -> None:
    for slot, name in enumerate(("min", "max"), 1):
        if name in node.attributes and node.elem() == FLOAT16:
            node.set(**{name: max(-LARGEST_FLOAT16, min(node.attribute(name), LARGEST_FLOAT16))})
        if name in node.attributes:
            to_input(node, name, slot, node.elem())


def _dropout_mask(node: NodeDraft) -> None:
    if node.is_used(1):
        raise NotConvertible("its mask is used, whose type and values differ between the opsets")
    for mask in node.outputs[1:2]:
        node.additions.facts[mask] = UNKNOWN
        if mask in node.original.scope.declared:
            del node.outputs[1:]


def _drops_nothing(node: NodeView) -> bool:
    if node.opset < 7:
        return bool(node.attribute("is_test"))
    return not node.has_input(2) or node.fact(2).data == (0,)


def _casts_numbers(node: NodeView) -> bool:
    """Each runtime spells and reads numbers in its own way."""
    return STRING not in (node.attribute("to"), node.fact().elem, node.fact(1).elem)


def _ratio_to_input(node: NodeDraft) -> None:
    _dropout_mask(node)
    to_input(node, "ratio", 1, FLOAT)


def _bounds_to_attributes(node: NodeDraft) -> None:
    to_float(node, 1, "min")
    to_float(node, 2, "max")
    if node.attribute("min", -inf) > node.attribute("max", inf):
        raise NotConvertible("its min is above its max")
    del node.inputs[1:]


def _ratio_to_attribute(node: NodeDraft) -> None:
    _dropout_mask(node)
    if node.known_numbers(2) not in ([], [0]):
        raise NotConvertible("it may be in training mode")
    if ratio := node.known_numbers(1):
        node.set(ratio=float(ratio[0]))
    node.attributes.pop("seed", None)
    del node.inputs[1:]


def _floored_floats(node: NodeDraft) -> None:
    if not node.attribute("fmod") and node.elem() in ALL_FLOATS:
        raise NotConvertible("it has fmod: 0 on floating-point numbers")


def _no_broadcasting(node: NodeDraft) -> None:
    for slot in range(1, len(node.inputs)):
        first, other = node.dims(), node.dims(slot)
        if len(first) != len(other) or not all(map(same, first, other)):
            raise NotConvertible("its inputs may differ in shape, and it would not broadcast them")


def _saturated_infinity(node: NodeDraft) -> None:
    target = node.attribute("to") if node.op_type == "Cast" else node.fact(1).elem
    if type_name(target or 0).endswith("FNUZ") and node.attribute("saturate"):
        raise NotConvertible("it casts an infinity to NaN before opset 24, and to a number after")


def _or_equal(node: NodeDraft) -> None:
    strict = node.before(node.op_type.removesuffix("OrEqual"), *node.inputs)
    node.become("Or", strict, node.before("Equal", *node.inputs))


def _hard_swish(node: NodeDraft) -> None:
    x = node.inputs[0]
    node.become("Mul", x, node.before("HardSigmoid", x, alpha=1 / 6, beta=0.5))


def _cast_like(node: NodeDraft) -> None:
    node.become("Cast", node.inputs[0], to=node.elem(1))


def _mish(node: NodeDraft) -> None:
    x = node.inputs[0]
    node.become("Mul", x, node.before("Tanh", node.before("Softplus", x)))


def _gelu(node: NodeDraft) -> None:
    x, add = node.inputs[0], node.before
    if node.attribute("approximate") == b"tanh":
        cube = add("Mul", add("Mul", x, x), x)
        inner = add("Add", x, add("Mul", cube, scalar(node, "factor", 0.044715)))
        curve = add("Tanh", add("Mul", inner, scalar(node, "factor", sqrt(2 / pi))))
    else:
        curve = add("Erf", add("Div", x, scalar(node, "divisor", sqrt(2))))
    gated = add("Mul", x, add("Add", curve, scalar(node, "term", 1)))
    node.become("Mul", gated, scalar(node, "factor", 0.5))


def _swish(node: NodeDraft) -> None:
    x, alpha = node.inputs[0], node.attribute("alpha")
    scaled = x if alpha == 1 else node.before("Mul", x, scalar(node, "alpha", alpha))
    node.become("Mul", x, node.before("Sigmoid", scaled))


_UNARY = OperatorEntry(same_shape, batch=any_axis, family="elementwise")
_BINARY = OperatorEntry(
    _broadcast, batch=_carry_broadcast, family="elementwise", upgrades={7: _broadcast_axis}
)
_VARIADIC = _BINARY._replace(commutes=True, upgrades={}, downgrades={8: _no_broadcasting})
_CAST = _UNARY._replace(
    value=unchanged_entries,
    keeps_order=True,
    trusts_reference=_casts_numbers,
    any_type_slot=0,
    options={"round_mode": "up down nearest"},
)
_GELU_WORDS = {"approximate": "none tanh"}


def _unary(function: Callable[[Any], Entry], scaling: Scaling = Scaling.KEPT) -> OperatorEntry:
    return _UNARY._replace(value=entrywise(function), scaling=scaling)


def _binary(function: Callable[..., Entry], **fields: Any) -> OperatorEntry:
    return _BINARY._replace(value=entrywise(function), **fields)


ROWS = [
    *rows(
        "Acosh 9-22, Asin 7-22, Asinh 9-22, Atan 7-22, Atanh 9-22, BitwiseNot 18, Celu 12-28,"
        "Elu 1-22, IsInf 10-20, IsNaN 9-20, LeakyRelu 1-16, RegexFullMatch 20, Shrink 9,"
        "Softplus 1-22, ThresholdedRelu 10-22",
        _UNARY,
    ),
    *rows(
        "Acos 7-22, Erf 9-13, HardSigmoid 1-22, Sigmoid 1-13, Sign 9-13, Softsign 1-22, Tanh 1-13",
        _UNARY._replace(scaling=Scaling.BOUNDED),
    ),
    *rows("Cos 7-22, Sin 7-22, Tan 7-22", _UNARY._replace(scaling=Scaling.PERIODIC)),
    *rows("Cosh 9-22, Exp 1-13, Expm1 29, Sinh 9-22", _UNARY._replace(scaling=Scaling.EXPONENTIAL)),
    *rows("Log1p 29", _UNARY),
    *rows("Log 1-13", _UNARY._replace(scaling=Scaling.LOGARITHM)),
    *rows("BitCast 26", _UNARY._replace(scaling=Scaling.BITS)),
    *rows(
        "Bernoulli 15-22, RandomNormalLike 1-22, RandomUniformLike 1-22",
        _UNARY._replace(is_random=True, type_attribute="dtype"),
    ),
    *rows("Abs 1-13", _unary(_ABSOLUTE)),
    *rows("Neg 1-13", _unary(lambda entry: _product(entry, -1))),
    *rows("Not 1", _unary(lambda entry: subtract(1, entry))),
    *rows("Relu 1-14", _unary(lambda entry: _LARGER(entry, 0))),
    *rows(
        "Reciprocal 1-13",
        _unary(lambda it: 1 / it if it and is_number(it) else None, Scaling.QUOTIENT),
    ),
    *rows(
        "Sqrt 1-13",
        _unary(lambda it: sqrt(it) if is_number(it) and it >= 0 else None, Scaling.ROOT),
    ),
    *rows("Round 11-22", _UNARY._replace(jumps=True)),
    *rows("Ceil 1-13", _UNARY._replace(value=_rounding(math.ceil, ceil_divide), jumps=True)),
    *rows("Floor 1-13", _UNARY._replace(value=_rounding(math.floor, floor_divide), jumps=True)),
    *rows(
        "Identity 1-25",
        _UNARY._replace(value=unchanged_entries, moved_slots=[0], keeps_order=True),
    ),
    *rows(
        "Cast 1-28",
        _CAST._replace(
            type_attribute="to",
            upgrades={6: _cast_type, 24: _saturated_infinity},
            downgrades={24: _saturated_infinity},
        ),
    ),
    *rows(
        "CastLike 15-25",
        _CAST._replace(
            upgrades={24: _saturated_infinity},
            downgrades={15: _cast_like, 24: _saturated_infinity},
            unread_slot=1,
        ),
    ),
    *rows(
        "Clip 1-13",
        _UNARY._replace(
            value=_clipped,
            scaling=Scaling.CLIP,
            upgrades={11: _bounds_to_inputs},
            downgrades={11: _bounds_to_attributes},
        ),
    ),
    *rows(
        "Dropout 1-22",
        _UNARY._replace(
            trusts_reference=_drops_nothing,
            is_idle=_drops_nothing,
            upgrades={7: require_test_mode, 10: _dropout_mask, 12: _ratio_to_input},
            downgrades={10: _dropout_mask, 12: _ratio_to_attribute},
        ),
    ),
    *rows("Gelu 20", _UNARY._replace(options=_GELU_WORDS, downgrades={20: _gelu})),
    *rows("HardSwish 14-22", _UNARY._replace(downgrades={14: _hard_swish})),
    *rows("Mish 18-22", _UNARY._replace(downgrades={18: _mish})),
    *rows("Selu 1-22", _UNARY._replace(upgrades={6: _selu_defaults})),
    *rows("Swish 24", _UNARY._replace(downgrades={24: _swish})),
    *rows("Add 1-14", _binary(_SUM, commutes=True, scaling=Scaling.SUM)),
    *rows("Sub 1-14", _binary(_arithmetic(operator.sub, subtract), scaling=Scaling.SUM)),
    *rows("Mul 1-14", _binary(_product, commutes=True, scaling=Scaling.PRODUCT)),
    *rows("Div 1-14", _BINARY._replace(value=_quotients, scaling=Scaling.QUOTIENT)),
    *rows("Mod 10-28", _binary(_remainder, jumps=True, downgrades={28: _floored_floats})),
    *rows("Pow 1-15", _BINARY._replace(scaling=Scaling.POWER)),
    *rows("StringConcat 20", _BINARY),
    *rows("BitShift 11-28", _BINARY._replace(options={"direction": "LEFT RIGHT"})),
    *rows("BitwiseAnd 18, BitwiseOr 18, BitwiseXor 18", _BINARY._replace(commutes=True)),
    *rows("And 1-7", _binary(lambda *them: 0 if 0 in them else _SMALLER(*them), commutes=True)),
    *rows("Or 1-7", _binary(lambda *them: 1 if 1 in them else _LARGER(*them), commutes=True)),
    *rows("Xor 1-7", _binary(lambda *them: _ABSOLUTE(subtract(*them)), commutes=True)),
    *rows("Equal 1-19", _binary(_arithmetic(operator.eq, _is_equal), commutes=True)),
    *rows("Less 1-13", _binary(_LESS)),
    *rows("Greater 1-13", _binary(lambda first, second: _LESS(second, first))),
    *rows("LessOrEqual 12-16", _binary(_AT_MOST, downgrades={12: _or_equal})),
    *rows("GreaterOrEqual 12-16", _binary(lambda a, b: _AT_MOST(b, a), downgrades={12: _or_equal})),
    *rows("PRelu 1-16", _BINARY._replace(shape=_prelu, upgrades={7: _slope_per_channel})),
    *rows(
        "Where 9-16",
        _binary(
            _where, moved_slots=[1, 2], moved_types={FLOAT16, FLOAT, DOUBLE, UINT8, INT32, INT64}
        ),
    ),
    *rows(
        "Max 1-6, Mean 1-6, Min 1-6, Sum 1-6", _VARIADIC._replace(shape=_alike, batch=_carry_alike)
    ),
    *rows("Max 8-13", _VARIADIC._replace(value=entrywise(_LARGER), scaling=Scaling.MAXIMUM)),
    *rows("Min 8-13", _VARIADIC._replace(value=entrywise(_SMALLER), scaling=Scaling.MINIMUM)),
    *rows("Mean 8-13, Sum 8-13", _VARIADIC._replace(scaling=Scaling.SUM)),
    *rows("SwiGLU 28", _UNARY._replace(shape=None, batch=_carry_alike)),
    *rows("GeGLU 29", _UNARY._replace(shape=None, batch=_carry_alike, options=_GELU_WORDS)),
]
