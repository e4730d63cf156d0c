"""What a node needs to keep its meaning in an older version of its operator.

A new attribute needs no rule: it is dropped if it has its default, and is an obstacle if not.
"""

from __future__ import annotations

from math import inf, isclose

from onnxtext.codec.datatypes import BFLOAT16, DOUBLE, FLOAT, FLOAT16
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import constant_of
from onnxtext.graph.types import Dims
from onnxtext.patch.opsets.pieces import Obstacle, Piece, Rules
from onnxtext.patch.opsets.upward import (
    GRID_MODES,
    OLD_HAMMING,
    REDUCTIONS,
    SOFTMAXES,
    acts_on_one_axis,
    dropout_mask,
    last_window,
)

DOWNWARD = Rules()

_END = 2**63 - 1


def forbid(piece: Piece, name: str, *values: bytes) -> None:
    if (value := piece.get(name)) in values:
        raise Obstacle(f"the {name} {quoted(value)} is too new")


def _to_attribute(piece: Piece, slot: int, name: str) -> None:
    if numbers := piece.numbers(slot):
        piece.set(**{name: numbers})


def _to_float(piece: Piece, slot: int, name: str) -> None:
    if numbers := piece.numbers(slot):
        piece.set(**{name: float(numbers[0])})
        if piece.get(name) != numbers[0]:
            raise Obstacle(f"its {name} {numbers[0]} would be rounded to a FLOAT attribute")


def _count_from_front(piece: Piece, name: str, extra_axes: int = 0) -> None:
    given = piece.get(name) if name in piece.attributes else []
    axes = given if isinstance(given, list) else [given]
    if min(axes, default=0) < 0:
        rank = len(piece.dims()) + extra_axes
        axes = [axis + rank if axis < 0 else axis for axis in axes]
        piece.set(**{name: axes if isinstance(given, list) else axes[0]})


@DOWNWARD.at(8, "Max", "Min", "Sum", "Mean")
def _no_broadcasting(piece: Piece) -> None:
    shapes: set[Dims] = {piece.dims(slot) for slot in range(len(piece.inputs))}
    if len(piece.inputs) > 1 and (len(shapes) > 1 or None in shapes.pop()):
        raise Obstacle("its inputs may differ in shape, and it would not broadcast them")


@DOWNWARD.at(9, "Scan")
def _unbatched_scan(piece: Piece) -> None:
    raise Obstacle("Scan would need a batch axis")


@DOWNWARD.at(10, "Slice")
def _slice_bounds(piece: Piece) -> None:
    if any(step != 1 for step in piece.numbers(4)):
        raise Obstacle("it has steps other than 1")
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        _to_attribute(piece, slot, name)
    del piece.inputs[1:]
    _count_from_front(piece, "axes")


@DOWNWARD.at(10, "TopK")
def _top_k(piece: Piece) -> None:
    piece.set(k=piece.numbers(1)[0])
    del piece.inputs[1:]


DOWNWARD.at(10, "Dropout")(dropout_mask)
DOWNWARD.at(22, "MaxPool", "AveragePool")(last_window)


@DOWNWARD.at(11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", *SOFTMAXES)
@DOWNWARD.at(11, "Squeeze", "ReduceSum", *REDUCTIONS)
def _negative_axes(piece: Piece) -> None:
    _count_from_front(piece, "axis")
    _count_from_front(piece, "axes")


@DOWNWARD.at(11, "Unsqueeze")
def _negative_new_axes(piece: Piece) -> None:
    _count_from_front(piece, "axes", len(piece.get("axes")))


@DOWNWARD.at(11, "OneHot")
def _one_hot(piece: Piece) -> None:
    if piece.get("axis") != -1:
        _count_from_front(piece, "axis", 1)


@DOWNWARD.at(11, "TopK")
def _sorted_top_k(piece: Piece) -> None:
    # Without `sorted` any order is right.
    piece.attributes.pop("sorted", None)


@DOWNWARD.at(11, "Scan")
def _scan_axes(piece: Piece) -> None:
    if min(piece.get("scan_input_axes", []) + piece.get("scan_output_axes", []), default=0) < 0:
        raise Obstacle("it has negative axes", "count them from the front, with set_node")


@DOWNWARD.at(11, "Clip")
def _clip_bounds(piece: Piece) -> None:
    _to_float(piece, 1, "min")
    _to_float(piece, 2, "max")
    if piece.get("min", -inf) > piece.get("max", inf):
        raise Obstacle("its min is above its max")
    del piece.inputs[1:]


@DOWNWARD.at(11, "Pad")
def _pads(piece: Piece) -> None:
    _to_attribute(piece, 1, "pads")
    _to_float(piece, 2, "value")
    del piece.inputs[1:]


@DOWNWARD.at(11, "Gemm")
def _gemm_bias(piece: Piece) -> None:
    if not piece.input(2):
        piece.set_input(2, piece.constant("bias", [0], piece.elem()))


@DOWNWARD.at(11, "ScatterElements")
def _scatter(piece: Piece) -> None:
    piece.op_type = "Scatter"
    _count_from_front(piece, "axis")


@DOWNWARD.at(12, "Constant")
def _constant_tensor(piece: Piece) -> None:
    for name in [name for name in piece.attributes if name.startswith("value_")]:
        piece.take(name)
        piece.set(value=constant_of(piece.node.output()))


@DOWNWARD.at(12, "Dropout")
def _dropout_ratio(piece: Piece) -> None:
    dropout_mask(piece)
    if piece.known_numbers(2) not in ([], [0]):
        raise Obstacle("it may be in training mode")
    if ratio := piece.known_numbers(1):
        piece.set(ratio=float(ratio[0]))
    piece.attributes.pop("seed", None)
    del piece.inputs[1:]


@DOWNWARD.at(13, "Squeeze", "Unsqueeze", "ReduceSum")
@DOWNWARD.at(18, *REDUCTIONS)
def _axes(piece: Piece) -> None:
    _to_attribute(piece, 1, "axes")
    del piece.inputs[1:]
    if "axes" in piece.attributes:
        piece.attributes.pop("noop_with_empty_axes", None)


@DOWNWARD.at(13, "Split")
def _split_sizes(piece: Piece) -> None:
    _to_attribute(piece, 1, "split")
    del piece.inputs[1:]


@DOWNWARD.at(18, "Split")
def _split_count(piece: Piece) -> None:
    if count := piece.take("num_outputs"):
        size = piece.dims()[piece.get("axis")]
        if not isinstance(size, int):
            hint = (
                "bind that dim with set_dim; or if the parts are equal, declare it with set_shape"
            )
            raise Obstacle("the size that it splits is unknown, and may not divide evenly", hint)
        if size % count:
            part = -(-size // count)
            sizes = [part] * (count - 1) + [size - part * (count - 1)]
            piece.set_input(1, piece.constant("split", sizes))


@DOWNWARD.at(13, *SOFTMAXES)
def _softmax(piece: Piece) -> None:
    axis = piece.get("axis")
    if acts_on_one_axis(axis, None if axis == -1 else piece.dims()):
        if "axis" not in piece.attributes and len(piece.known_dims() or ()) != 2:
            piece.set(axis=axis)
        return
    swap = list(range(len(piece.dims())))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    piece.inputs[0] = piece.before("Transpose", piece.inputs[0], perm=swap)
    piece.set(axis=len(swap) - 1)
    piece.after("Transpose", perm=swap)


@DOWNWARD.at(13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(piece: Piece) -> None:
    if piece.dims(1) not in ((), (1,)):
        raise Obstacle("it has a scale for each channel")
    piece.attributes.pop("axis", None)


@DOWNWARD.at(14, "Reshape")
def _literal_zeros(piece: Piece) -> None:
    if piece.take("allowzero") and 0 in (piece.known_numbers(1) or [0]):
        hint = 'if no size is ever 0, drop it first: set_node { unset: "allowzero" }'
        raise Obstacle("it has allowzero: 1, and its target may hold a 0", hint)


@DOWNWARD.at(15, "Shape")
def _part_of_shape(piece: Piece) -> None:
    start, end = piece.take("start"), piece.take("end", _END)
    if (start, end) != (0, _END):
        piece.after("Slice", piece.constant("starts", [start]), piece.constant("ends", [end]))


@DOWNWARD.at(16, "RoiAlign")
def _roi_corners(piece: Piece) -> None:
    forbid(piece, "coordinate_transformation_mode", b"half_pixel")
    piece.take("coordinate_transformation_mode")


@DOWNWARD.at(18, "ScatterElements", "ScatterND")
def _scatter_reduction(piece: Piece) -> None:
    forbid(piece, "reduction", b"min", b"max")


@DOWNWARD.at(18, "Pad")
def _pad_axes(piece: Piece) -> None:
    if piece.input(3):
        rank, axes, given = len(piece.dims()), piece.numbers(3), piece.numbers(1)
        pads = [0] * 2 * rank
        for axis, begin, end in zip(axes, given, given[len(axes) :], strict=False):
            pads[axis % rank], pads[axis % rank + rank] = begin, end
        piece.inputs[1] = piece.constant("pads", pads)
        del piece.inputs[3:]


@DOWNWARD.at(19, "Pad")
def _pad_mode(piece: Piece) -> None:
    forbid(piece, "mode", b"wrap")


@DOWNWARD.at(10, "MaxPool")
@DOWNWARD.at(18, "LpPool")
@DOWNWARD.at(19, "AveragePool")
def _dilations(piece: Piece) -> None:
    if set(piece.get("dilations", [])) <= {1}:
        piece.take("dilations")


@DOWNWARD.at(20, "GridSample")
def _grid_mode(piece: Piece) -> None:
    if len(piece.dims()) != 4:
        raise Obstacle("it samples in other than two dimensions")
    for old, new in GRID_MODES.items():
        if "mode" in piece.attributes and piece.get("mode") == new:
            piece.set(mode=old)


@DOWNWARD.at(20, "DFT")
def _dft_axis(piece: Piece) -> None:
    piece.set(axis=(piece.numbers(2) or [-2])[0])
    del piece.inputs[2:]
    _count_from_front(piece, "axis")


@DOWNWARD.at(21, "GroupNormalization")
def _scale_per_group(piece: Piece) -> None:
    raise Obstacle("it would have one scale for each group, not for each channel")


@DOWNWARD.at(24, "Attention")
def _short_mask(piece: Piece) -> None:
    if piece.input(3) and not piece.input(6):
        lengths = [piece.dims(slot)[-2] for slot in (1, 4) if piece.input(slot)]
        sizes = [length for length in lengths if isinstance(length, int)]
        total = sum(sizes) if sizes == lengths else lengths[0] if len(lengths) == 1 else None
        if total is None or piece.dims(3)[-1] != total:
            raise Obstacle("its mask may be shorter than the keys, and would not be padded")


@DOWNWARD.at(28, "Mod")
def _floored_floats(piece: Piece) -> None:
    if not piece.get("fmod") and piece.elem() in (FLOAT, DOUBLE, FLOAT16, BFLOAT16):
        raise Obstacle("it has fmod: 0 on floating-point numbers")


@DOWNWARD.at(29, "Gemm")
def _matrices(piece: Piece) -> None:
    if len(piece.dims()) != 2:
        raise Obstacle("its first input is no matrix")


@DOWNWARD.at(29, "HammingWindow")
def _hamming_coefficients(piece: Piece) -> None:
    if not all(isclose(piece.take(name), old, rel_tol=1e-7) for name, old in OLD_HAMMING.items()):
        raise Obstacle("its alpha and beta would be 25/46 and 21/46")
