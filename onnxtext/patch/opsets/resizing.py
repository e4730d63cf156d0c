"""Upsample, and the three generations of Resize that followed it."""

from __future__ import annotations

from onnxtext.codec.datatypes import FLOAT
from onnxtext.patch.opsets.downward import forbid
from onnxtext.patch.opsets.pieces import Obstacle, Piece, Rules

UPWARD, DOWNWARD = Rules(), Rules()

_COORDINATES = "coordinate_transformation_mode"
_OPTIONAL_INPUTS_OPSET = 13


def _nothing(piece: Piece) -> str:
    return piece.constant("empty", [], FLOAT)


def _old_rounding(scales: list[float] | None) -> bytes | None:
    """Before opset 11, nearest rounds down on axes that grow, and up on those that shrink."""
    if scales and min(scales) >= 1:
        return b"floor"
    return b"ceil" if scales and max(scales) <= 1 else None


@UPWARD.at(7, "Upsample")
def _image_scales(piece: Piece) -> None:
    piece.set(scales=[1.0, 1.0, piece.take("height_scale"), piece.take("width_scale")])
    if piece.get("mode") == b"bilinear":
        piece.set(mode=b"linear")


@UPWARD.at(9, "Upsample")
def _scales_as_input(piece: Piece) -> None:
    piece.set_input(1, piece.constant("scales", piece.take("scales"), FLOAT))


@UPWARD.at(10, "Upsample")
def _upsample_to_resize(piece: Piece) -> None:
    piece.op_type = "Resize"


@UPWARD.at(11, "Resize")
def _explicit_coordinates(piece: Piece) -> None:
    source, scales = piece.inputs
    roi = "" if piece.target >= _OPTIONAL_INPUTS_OPSET else _nothing(piece)
    asymmetric = {_COORDINATES: b"asymmetric"}
    piece.set(**asymmetric)
    if piece.get("mode") == b"nearest":
        only_grows = piece.node.op_type == "Upsample"
        rounding = b"floor" if only_grows else _old_rounding(piece.known_numbers(1))
        if rounding is None:
            one = piece.constant("scale", [1.0], FLOAT)
            shrink = piece.before("Min", scales, one)
            source = piece.before("Resize", source, roi, shrink, nearest_mode=b"ceil", **asymmetric)
            scales = piece.before("Max", scales, one)
        piece.set(nearest_mode=rounding or b"floor")
    piece.inputs = [source, roi, scales]


@UPWARD.at(13, "Resize")
def _scales_or_sizes(piece: Piece) -> None:
    if piece.get(_COORDINATES) == b"tf_half_pixel_for_nn":
        raise Obstacle(f'the {_COORDINATES} "tf_half_pixel_for_nn" was removed')
    if piece.input(3) and piece.known_dims(3) != (0,):
        piece.inputs[2] = ""
    else:
        del piece.inputs[3:]


@DOWNWARD.at(9, "Upsample")
def _scales_as_attribute(piece: Piece) -> None:
    piece.set(scales=piece.numbers(1))
    del piece.inputs[1:]


@DOWNWARD.at(10, "Resize")
def _resize_to_upsample(piece: Piece) -> None:
    if _old_rounding(piece.known_numbers(1)) != b"floor":
        raise Obstacle("it may shrink its input, which Upsample can't")
    piece.op_type = "Upsample"


@DOWNWARD.at(11, "Resize")
def _implicit_coordinates(piece: Piece) -> None:
    forbid(piece, "mode", b"cubic")
    if piece.take(_COORDINATES) != b"asymmetric":
        raise Obstacle(f'its {_COORDINATES} is not "asymmetric", the only one there was')
    if piece.input(3):
        raise Obstacle("it has sizes in place of scales")
    rounding = piece.take("nearest_mode")
    if piece.get("mode") == b"nearest" and rounding != _old_rounding(piece.known_numbers(2)):
        raise Obstacle("its nearest_mode may pick other pixels than the old rounding does")
    for name in ("cubic_coeff_a", "extrapolation_value"):
        piece.attributes.pop(name, None)
    piece.inputs = [piece.inputs[0], piece.input(2)]


@DOWNWARD.at(13, "Resize")
def _required_inputs(piece: Piece) -> None:
    for slot in (1, 2):
        piece.set_input(slot, piece.input(slot) or _nothing(piece))


@DOWNWARD.at(19, "Resize")
def _symmetric_coordinates(piece: Piece) -> None:
    forbid(piece, _COORDINATES, b"half_pixel_symmetric")
