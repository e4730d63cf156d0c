"""What a node needs to keep its meaning in a newer version of its operator."""

from __future__ import annotations

from onnxtext.codec.datatypes import FLOAT, FLOAT16, INT64, NUMBERS
from onnxtext.graph.types import UNKNOWN, Dims
from onnxtext.patch.opsets.pieces import Obstacle, Piece, Rules
from onnxtext.protos import AttributeProto, FunctionProto

UPWARD = Rules()

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
REDUCTIONS = tuple(
    f"Reduce{kind}"
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
"""Those whose axes became an input at opset 18. For ReduceSum that was at 13."""
GRID_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}
OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}

_LARGEST_FLOAT16 = 65504.0
_LIST_CONSTANTS_OPSET = 12


def _to_input(piece: Piece, name: str, slot: int, elem: int = INT64) -> None:
    """Turn an attribute, if it is given, into a constant input."""
    attribute = piece.attributes.get(name)
    if attribute is None:
        return
    if attribute.type == AttributeProto.INTS and _is_always_passed(piece, attribute.ref_attr_name):
        reference = AttributeProto(name="value_ints", type=AttributeProto.INTS)
        reference.ref_attr_name = piece.attributes.pop(name).ref_attr_name
        piece.set_input(slot, piece.before("Constant", value_ints=reference))
    elif (values := piece.take(name)) != [] or name not in ("axes", "split"):
        piece.set_input(slot, piece.constant(name, values, elem))


def _is_always_passed(piece: Piece, parameter: str) -> bool:
    """Whether a Constant node could stand for an attribute of the enclosing function."""
    body = piece.node.scope.root
    function = body.proto
    if not parameter or not isinstance(function, FunctionProto):
        return False
    if piece.opset < _LIST_CONSTANTS_OPSET:
        return False
    if any(default.name == parameter for default in function.attribute_proto):
        return True
    given = (call.attribute(parameter) for call in piece.additions.calls)
    return all(argument is not None and not argument.ref_attr_name for argument in given)


def _align(piece: Piece, axis: int) -> None:
    """Give the second input trailing axes of size 1, so that it broadcasts from `axis` on."""
    rank, other = len(piece.dims(0)), len(piece.dims(1))
    trailing = range(other, rank - axis % max(rank, 1))
    if trailing and other:
        piece.inputs[1] = piece.before("Unsqueeze", piece.inputs[1], axes=list(trailing))


@UPWARD.at(4, "Concat")
def _concat_axis(piece: Piece) -> None:
    piece.set(axis=piece.get("axis", 1))


@UPWARD.at(5, "Reshape")
def _reshape_target(piece: Piece) -> None:
    _to_input(piece, "shape", 1)


@UPWARD.at(6, "Cast")
def _cast_type(piece: Piece) -> None:
    if number := NUMBERS.get(piece.get("to", b"").decode(errors="replace")):
        piece.set(to=number)


@UPWARD.at(6, "Selu")
def _selu_defaults(piece: Piece) -> None:
    piece.set(alpha=piece.get("alpha"), gamma=piece.get("gamma"))


@UPWARD.at(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
def _broadcast_axis(piece: Piece) -> None:
    broadcast, axis = piece.take("broadcast"), piece.take("axis")
    if broadcast and axis is not None:
        _align(piece, axis)


@UPWARD.at(7, "PRelu")
def _slope_per_channel(piece: Piece) -> None:
    if len(piece.dims(1)) == 1 and piece.dims(1) != (1,):
        _align(piece, 1)


@UPWARD.at(7, "Gemm", "RNN", "GRU", "LSTM")
def _needless_flags(piece: Piece) -> None:
    piece.attributes.pop("broadcast", None)
    piece.attributes.pop("output_sequence", None)


@UPWARD.at(7, "BatchNormalization", "Dropout")
def _test_mode(piece: Piece) -> None:
    if not piece.take("is_test"):
        hint = "for inference, say so first: set_node { attrs { is_test: 1 } }"
        raise Obstacle("it is in training mode", hint)


@UPWARD.at(9, "BatchNormalization")
def _spatial_statistics(piece: Piece) -> None:
    if not piece.take("spatial") and len(piece.dims(1)) != 1:
        raise Obstacle("it has statistics for each position (spatial: 0)")


@UPWARD.at(14, "BatchNormalization")
def _training_outputs(piece: Piece) -> None:
    if any(piece.outputs[1:]):
        raise Obstacle("it is in training mode, whose outputs have changed")
    del piece.outputs[1:]


@UPWARD.at(9, "Scan")
def _batched_scan(piece: Piece) -> None:
    raise Obstacle("Scan has no batch axis any more")


@UPWARD.at(10, "Slice")
def _slice_bounds(piece: Piece) -> None:
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        _to_input(piece, name, slot)


@UPWARD.at(10, "TopK")
def _top_k(piece: Piece) -> None:
    piece.set_input(1, piece.constant("k", [piece.take("k")]))


@UPWARD.at(10, "Dropout")
def dropout_mask(piece: Piece) -> None:
    if piece.is_used(1):
        raise Obstacle("its mask is used, whose type and values differ between the opsets")
    for mask in piece.outputs[1:2]:
        piece.additions.facts[mask] = UNKNOWN
        if mask in piece.node.scope.declared:
            del piece.outputs[1:]


@UPWARD.at(12, "Dropout")
def _dropout_ratio(piece: Piece) -> None:
    dropout_mask(piece)
    _to_input(piece, "ratio", 1, FLOAT)


@UPWARD.at(11, "Clip")
def _clip_bounds(piece: Piece) -> None:
    for slot, name in enumerate(("min", "max"), 1):
        if name in piece.attributes and piece.elem() == FLOAT16:
            piece.set(**{name: max(-_LARGEST_FLOAT16, min(piece.get(name), _LARGEST_FLOAT16))})
        if name in piece.attributes:
            _to_input(piece, name, slot, piece.elem())


@UPWARD.at(11, "Pad")
def _pads(piece: Piece) -> None:
    _to_input(piece, "pads", 1)
    if value := piece.take("value"):
        piece.set_input(2, piece.constant("pad_value", value, piece.elem()))


@UPWARD.at(11, "Scatter")
def _scatter(piece: Piece) -> None:
    piece.op_type = "ScatterElements"


@UPWARD.at(13, "Squeeze", "Unsqueeze", "ReduceSum")
@UPWARD.at(18, *REDUCTIONS)
def _axes(piece: Piece) -> None:
    _to_input(piece, "axes", 1)


@UPWARD.at(13, "Split")
def _split_sizes(piece: Piece) -> None:
    _to_input(piece, "split", 1)


@UPWARD.at(18, "Split")
def _split_count(piece: Piece) -> None:
    if not piece.input(1):
        del piece.inputs[1:]
        piece.set(num_outputs=len(piece.outputs))


def acts_on_one_axis(axis: int, dims: Dims | None) -> bool:
    """Whether the axes from `axis` on, which the old Softmax takes as one, amount to that axis."""
    return axis == -1 or (dims is not None and all(dim == 1 for dim in dims[axis:][1:]))


@UPWARD.at(13, *SOFTMAXES)
def _softmax(piece: Piece) -> None:
    axis, source = piece.get("axis"), piece.inputs[0]
    dims = None if axis == -1 else piece.known_dims()
    if acts_on_one_axis(axis, dims):
        if "axis" not in piece.attributes and len(dims or ()) != 2:
            piece.set(axis=axis)
        return
    shape = piece.before("Shape", source)
    piece.inputs[0] = piece.before("Flatten", source, axis=axis)
    piece.set(axis=1)
    piece.after("Reshape", shape)


@UPWARD.at(16, "RoiAlign")
def _roi_corners(piece: Piece) -> None:
    piece.set(coordinate_transformation_mode=b"output_half_pixel")


@UPWARD.at(20, "GridSample")
def _grid_mode(piece: Piece) -> None:
    if "mode" in piece.attributes:
        piece.set(mode=GRID_MODES.get(piece.get("mode"), piece.get("mode")))


@UPWARD.at(20, "DFT")
def _dft_axis(piece: Piece) -> None:
    piece.set_input(2, piece.constant("axis", piece.take("axis")))


@UPWARD.at(21, "GroupNormalization")
def _scale_per_channel(piece: Piece) -> None:
    groups, channels = piece.get("num_groups"), piece.dims()[1]
    if not isinstance(channels, int):
        piece.lack("channel count", 0)
    if groups != channels:
        indices = [channel * groups // channels for channel in range(channels)]
        group_of = piece.constant("group_of_channel", indices)
        piece.inputs[1:] = [piece.before("Gather", name, group_of) for name in piece.inputs[1:]]


@UPWARD.at(22, "MaxPool", "AveragePool")
def last_window(piece: Piece) -> None:
    if piece.get("ceil_mode") and piece.result_at(21).dims != piece.result_at(22).dims:
        hint = "stay on this side of opset 22, or get that window from pads, with ceil_mode: 0"
        raise Obstacle("its last window starts in the padding, and counts only before 22", hint)


@UPWARD.at(29, "HammingWindow")
def _hamming_coefficients(piece: Piece) -> None:
    piece.set(**OLD_HAMMING)
