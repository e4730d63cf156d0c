"""Estimates of how large a value's numbers are, as far as constants and sizes decide that.

What callers feed counts as ordinary, about 1. A value that the new type might not hold is "wide".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from onnxtext.codec.datatypes import (
    ALL_FLOATS,
    BFLOAT16,
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT32,
    LARGEST_FLOAT,
    LARGEST_FLOAT16,
)
from onnxtext.ops.entry import OperatorEntry, Scaling
from onnxtext.ops.view import NodeView


class Magnitude(NamedTuple):
    high: float = 1.0
    low: float = 1.0
    """That of the smallest numbers that matter. Both are 0 if all numbers are."""
    epsilon: float = math.inf
    """A small constant that was added, and that may be all that keeps the value from 0."""
    is_count: bool = False
    """Whether it is made of sizes that only a run tells."""
    is_delicate: bool = False
    """Whether even ordinary data would suffer: in an angle, an offset or a sum of squares."""
    cause: str = ""
    """The constant or node that it is mostly due to."""


ORDINARY = Magnitude()
UNBOUNDED = 1e300


class Capacity(NamedTuple):
    """What a type holds."""

    largest: float
    huge: float
    """Up to here there is room for data that is larger than ordinary."""
    tiny: float
    """From here on a number has 8 bits of precision."""
    least_epsilon: float
    coarse: float
    """From here on, rounding is an error of about a hundredth."""
    holds_counts: bool = True

    def is_wide(self, it: Magnitude) -> bool:
        is_lost = 0 < it.low < self.tiny or it.epsilon < self.least_epsilon
        is_rounded = it.is_delicate or (it.is_count and not self.holds_counts)
        return it.high > self.huge or is_lost or is_rounded

    def blurs(self, number: float) -> bool:
        """Whether rounding would take a tenth or more of a number's distance from 1."""
        return 0 < abs(abs(number) - 1) < 1 / (self.coarse * 10)


_FLOAT = Capacity(LARGEST_FLOAT, 2.0**120, 2.0**-126, 2.0**-126, 2.0**18)
CAPACITIES = {
    FLOAT16: Capacity(LARGEST_FLOAT16, 2.0**10, 2.0**-16, 2.0**-20, 2.0**5, holds_counts=False),
    BFLOAT16: _FLOAT._replace(largest=3.3895313892515355e38, coarse=2.0**4, holds_counts=False),
    FLOAT: _FLOAT,
    DOUBLE: Capacity(math.inf, math.inf, 0, 0, math.inf),
    INT32: Capacity(2**31 - 1, 2**24, 0, 0, math.inf),
}

_SPREAD = 4
_USUAL_WEIGHTS = 2.0**-10, 2.0**8
_LARGEST_SAFE_FACTOR = 2.0**13
"""Ids and indices times more than this may well leave 32 bits."""
_ACCUMULATOR = 2.0**24
"""A sum of products of bytes."""
_DYNAMIC_SCALE = 2.0**-17
"""It brings an accumulator back, together with the scale of the weights."""

ADDING = (Scaling.SUM, Scaling.MAXIMUM, Scaling.MINIMUM, Scaling.CLIP)
SENSITIVE = (
    *(Scaling.PRODUCT, Scaling.QUOTIENT, Scaling.POWER, Scaling.ROOT),
    *(Scaling.LOGARITHM, Scaling.QUANTIZATION),
)
"""Here a constant's smallest entry matters as much as its largest."""


def widest(operands: Iterable[Magnitude]) -> Magnitude:
    """For a value that has the numbers of any of these."""
    given = list(operands) or [ORDINARY]
    if len(given) == 1:
        return given[0]
    highs, lows, epsilons, counts, delicate, _ = zip(*given, strict=True)
    low, cause = min(filter(None, lows), default=0), max(given, key=_strangeness).cause
    return Magnitude(max(highs), low, min(epsilons), any(counts), any(delicate), cause)


@lru_cache(maxsize=1 << 10)
def _strangeness(it: Magnitude) -> float:
    numbers = (number for number in (it.high, it.low, it.epsilon) if 0 < number < math.inf)
    return max((abs(math.log(number)) for number in numbers), default=0) if it.cause else -1


def result_of(
    node: NodeView, entry: OperatorEntry, operands: Sequence[Magnitude], elem: int, room: Capacity
) -> Magnitude:
    """That of an output of type `elem`. `operands` are the inputs that hold data."""
    merged, first = widest(operands), operands[0]
    scaling, is_integer = entry.scaling, elem not in ALL_FLOATS

    def sized(high: float, low: float, epsilon: float = math.inf) -> Magnitude:
        # A number that has left even the range of a double is as wide as can be.
        high, low = (min(max(it, 1 / UNBOUNDED), UNBOUNDED) if it else 0 for it in (high, low))
        return merged._replace(high=high, low=low, epsilon=epsilon)

    def inverted(epsilon: float) -> float:
        """The inverse of an epsilon is huge, until a product brings it back."""
        return min(epsilon, room.least_epsilon / 2) if epsilon * room.largest < 1 else math.inf

    match scaling:
        case Scaling.CLIP if len(operands) == 3 and first.high > room.huge:
            return widest(operands[1:])
        case _ if scaling in ADDING:
            return merged._replace(low=max(it.low for it in operands))
        case Scaling.PRODUCT:
            high = math.prod(it.high for it in operands)
            if is_integer and high > _LARGEST_SAFE_FACTOR:
                high *= _LARGEST_SAFE_FACTOR
            return sized(high, math.prod(it.low for it in operands))
        case Scaling.QUOTIENT:
            top, bottom = first if len(operands) > 1 else ORDINARY, operands[-1]
            is_inverse = len(operands) == 1 or (top.high == top.low == top.epsilon)
            epsilon = inverted(bottom.epsilon) if is_inverse else math.inf
            return sized(top.high / (bottom.low or 1), top.low / (bottom.high or 1), epsilon)
        case Scaling.ROOT | Scaling.POWER:
            given: Any = (0.5,) if scaling is Scaling.ROOT else node.fact(1).data or (None,)
            if not all(isinstance(entry, int | float) for entry in given):
                high = _power(first.high, operands[-1].high * _SPREAD)
                return sized(max(high, merged.high), merged.low, merged.epsilon)
            # Ordinary data has numbers well above 1, which only a high power makes huge.
            high = first.high * _SPREAD if max(given) > _SPREAD else first.high
            ends = [_power(it, exponent) for it in (high, first.low) for exponent in given]
            epsilon = first.epsilon ** min(abs(min(given)), 1) if first.epsilon < 1 else math.inf
            return sized(max(ends), min(ends), inverted(epsilon) if min(given) < 0 else epsilon)
        case Scaling.LOGARITHM:
            return Magnitude(is_count=merged.is_count, cause=merged.cause)
        case Scaling.EXPONENTIAL:
            return sized(_power(math.e, first.high * _SPREAD if first.high > 1 else 1), 1)
        case Scaling.CONTRACTION if is_integer:
            return sized(max(math.prod(it.high for it in operands[:2]), _ACCUMULATOR), 1)
        case Scaling.CONTRACTION:
            factors = [it.high for it in operands[:2]] + [abs(node.attribute("alpha", 1))]
            terms = [it.high * abs(node.attribute("beta", 1)) for it in operands[2:]]
            high, (least, most) = max([math.prod(factors), *terms]), _USUAL_WEIGHTS
            # Trained layers keep their results ordinary, whatever their largest weight is.
            is_usual = least <= high <= (room.largest / 8 if max(factors) <= most else most)
            return ORDINARY if is_usual else sized(high, high)
        case Scaling.PERIODIC:
            return Magnitude(min(first.high, 1), min(first.low, 1), cause=first.cause)
        case Scaling.BOUNDED if entry.family == "elementwise":
            return sized(min(first.high, 1), min(first.low, 1))._replace(is_delicate=False)
        case Scaling.BOUNDED:
            gain = operands[1] if len(operands) > 1 else ORDINARY
            is_usual = room.tiny <= gain.high <= room.huge or not gain.high
            return ORDINARY if is_usual else gain._replace(low=gain.high, epsilon=math.inf)
        case Scaling.QUANTIZATION if not is_integer and len(node.facts) == 1:
            return sized(_DYNAMIC_SCALE, _DYNAMIC_SCALE)
        case Scaling.QUANTIZATION:
            is_huge = not is_integer and len(operands) > 1 and operands[1].high > _USUAL_WEIGHTS[1]
            return sized(operands[1].high * 256, 1) if is_huge else ORDINARY
    return merged


def normalized(data: Magnitude, statistic: Magnitude, *, is_divisor: bool) -> Magnitude:
    """For data over a statistic of itself, or times the inverse of one. The two grow together."""
    size = data.high / (statistic.high or 1) if is_divisor else data.high * statistic.low
    return Magnitude(size, size, cause=widest([data, statistic]).cause)


def sheds_little(data: Magnitude, weights: Magnitude, room: Capacity) -> bool:
    """Whether only some channels are too small, and these weights can't make them count."""
    is_usual = data.high * weights.high >= _USUAL_WEIGHTS[0] and weights.high <= _USUAL_WEIGHTS[1]
    return is_usual and not room.is_wide(data._replace(low=data.high))


def _power(base: float, exponent: float) -> float:
    return math.exp(min(max(math.log(base) * exponent, -690), 690)) if base else 0
