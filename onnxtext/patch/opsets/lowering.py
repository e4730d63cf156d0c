"""Operators that an older opset lacks, spelt with those that it has."""

from __future__ import annotations

from math import pi, sqrt

from onnxtext.patch.opsets.pieces import Obstacle, Piece, Rules

DOWNWARD = Rules()


def _scalar(piece: Piece, purpose: str, value: float, elem: int = 0) -> str:
    return piece.constant(purpose, value, elem or piece.elem())


@DOWNWARD.at(12, "GreaterOrEqual", "LessOrEqual")
def _or_equal(piece: Piece) -> None:
    strict = piece.before(piece.op_type.removesuffix("OrEqual"), *piece.inputs)
    piece.become("Or", strict, piece.before("Equal", *piece.inputs))


@DOWNWARD.at(14, "HardSwish")
def _hard_swish(piece: Piece) -> None:
    x = piece.inputs[0]
    piece.become("Mul", x, piece.before("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@DOWNWARD.at(15, "CastLike")
def _cast_like(piece: Piece) -> None:
    piece.become("Cast", piece.inputs[0], to=piece.elem(1))


@DOWNWARD.at(17, "LayerNormalization")
def _layer_normalization(piece: Piece) -> None:
    if piece.is_used(1) or piece.is_used(2):
        raise Obstacle("its mean or inverse deviation is used")
    x, scale, bias = piece.inputs[0], piece.inputs[1], piece.input(2)
    axis, elem, inner = piece.get("axis"), piece.elem(), piece.get("stash_type")
    axes = list(range(axis, 0 if axis < 0 else len(piece.dims())))
    add = piece.before
    if elem != inner:
        x = add("Cast", x, to=inner)
    centred = add("Sub", x, add("ReduceMean", x, axes=axes))
    variance = add("ReduceMean", add("Mul", centred, centred), axes=axes)
    epsilon = _scalar(piece, "epsilon", piece.get("epsilon"), inner)
    normal = add("Div", centred, add("Sqrt", add("Add", variance, epsilon)))
    if elem != inner:
        normal = add("Cast", normal, to=elem)
    if bias:
        piece.become("Add", add("Mul", normal, scale), bias)
    else:
        piece.become("Mul", normal, scale)
    del piece.outputs[1:]


@DOWNWARD.at(18, "Mish")
def _mish(piece: Piece) -> None:
    x = piece.inputs[0]
    piece.become("Mul", x, piece.before("Tanh", piece.before("Softplus", x)))


@DOWNWARD.at(20, "Gelu")
def _gelu(piece: Piece) -> None:
    x, add = piece.inputs[0], piece.before
    if piece.get("approximate") == b"tanh":
        cube = add("Mul", add("Mul", x, x), x)
        inner = add("Add", x, add("Mul", cube, _scalar(piece, "factor", 0.044715)))
        curve = add("Tanh", add("Mul", inner, _scalar(piece, "factor", sqrt(2 / pi))))
    else:
        curve = add("Erf", add("Div", x, _scalar(piece, "divisor", sqrt(2))))
    gated = add("Mul", x, add("Add", curve, _scalar(piece, "term", 1)))
    piece.become("Mul", gated, _scalar(piece, "factor", 0.5))


@DOWNWARD.at(24, "Swish")
def _swish(piece: Piece) -> None:
    x, alpha = piece.inputs[0], piece.get("alpha")
    scaled = x if alpha == 1 else piece.before("Mul", x, _scalar(piece, "alpha", alpha))
    piece.become("Mul", x, piece.before("Sigmoid", scaled))
