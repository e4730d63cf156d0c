"""Operators that treat each element by itself."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from onnxtext.patch.batch.changes import Rule
from onnxtext.patch.batch.rules.lanes import (
    EVERY_SLOT,
    Lane,
    aligned,
    axes_beside,
    lanes,
    shifted,
)
from onnxtext.patch.batch.sites import Site

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Cast CastLike Ceil Celu Clip
    Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log
    Mish Neg Not RandomNormalLike RandomUniformLike Reciprocal RegexFullMatch Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
    ai.onnx.ml.Binarizer ai.onnx.ml.CategoryMapper ai.onnx.ml.LabelEncoder
"""
_BROADCASTING = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum Where Xor
"""


@lanes
def _unary(site: Site) -> Iterator[Lane]:
    return (Lane({0: axis}, axis) for axis in axes_beside(site, ()))


def broadcast_lanes(site: Site, slots: list[int]) -> Iterator[Lane]:
    rank = len(site.result.dims)
    for axis in (*range(rank), -1):
        yield Lane(aligned(site, slots, axis, rank), axis, EVERY_SLOT)


@lanes
def _broadcasting(site: Site) -> Iterator[Lane]:
    # Before opset 7, the second operand could be aligned at an axis, and PRelu's at the channels.
    start = site.attribute("axis", 1 if site.kind == "PRelu" and site.opset < 7 else None)
    if start is None:
        return broadcast_lanes(site, list(range(len(site.inputs))))
    return (Lane({0: axis}, axis) for axis in range(start))


@lanes
def _quantization(site: Site) -> Iterator[Lane]:
    if site.attribute("block_size"):
        for axis in range(site.rank()):
            if axis != site.axis_attribute(1):
                yield Lane(dict.fromkeys(range(3), axis), axis)
        return
    scales: Any = site.input(1).dims
    is_per_axis = not all(isinstance(dim, int) for dim in scales) or prod(scales) != 1
    for axis in axes_beside(site, [site.axis_attribute(1)] if is_per_axis else []):
        yield Lane({0: axis}, axis, changes=shifted(site, axis, 1) if is_per_axis else ())


RULES: dict[str, Rule] = {
    **dict.fromkeys(_UNARY.split(), _unary),
    **dict.fromkeys(_BROADCASTING.split(), _broadcasting),
    "DequantizeLinear": _quantization,
    "QuantizeLinear": _quantization,
}
