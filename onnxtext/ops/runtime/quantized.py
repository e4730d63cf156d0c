"""Quantized products and tables, and the QLinear family."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnxtext.codec.datatypes import FLOAT, INT16, INT32, UINT8
from onnxtext.ops.batching.lanes import (
    Lane,
    aligned,
    axes_beside,
    lanes,
    leading,
    shifted,
)
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import Dim, Dims, at_most, ceil_divide, differ, multiply, product
from onnxtext.ops.entry import ALL_SLOTS, OperatorEntry, Scaling, Shapes
from onnxtext.ops.families import convolution, movement, quantization, recurrent
from onnxtext.ops.runtime.fused import CONV, GEMM, MATMUL, channels_first, channels_last
from onnxtext.ops.runtime.operands import (
    LAYER,
    by_rows,
    holds,
    is_ranked,
    positive,
    runtime_rows,
    shape_as,
    single,
    standard,
)
from onnxtext.ops.types import Fact, ValueType
from onnxtext.ops.view import NodeView, counted_from_front, replaced

_CONCAT = standard(movement.ROWS, "Concat")
_AVERAGE, _MAXIMUM, _GLOBAL = (
    standard(convolution.ROWS, name) for name in ("AveragePool", "MaxPool", "GlobalAveragePool")
)
_STRICT = ("QLinearAdd", "QLinearMul", "QLinearAveragePool")


def _block_size(node: NodeView) -> int:
    size = positive(node, "block_size")
    node.require(size >= 16 and size & (size - 1) == 0, "block_size must be 16, 32, 64 and so on")
    return size


def _projected(node: NodeView) -> Dims:
    """The product with weights whose shape only the attributes K and N tell."""
    *others, inner = node.dims(0, 1)
    sizes = [positive(node, "K"), positive(node, "N")]
    taken, given = sizes if node.attribute("transB", 1) else sizes[::-1]
    node.equal(inner, taken, "the input's last axis and the weights' (K)", 0)
    return (*others, given)


def _by_column(node: NodeView, slot: int, columns: Dim, count: Dim) -> None:
    """A few numbers for each column of the weights, as a matrix or in one row."""
    holds(node, slot, multiply(columns, count), source=1)
    if node.rank(slot) > 1:
        node.shaped(slot, (columns, count), 1)


def _blockwise_product(node: NodeView) -> Shapes:
    result, size, bits = _projected(node), _block_size(node), positive(node, "bits")
    node.require(bits <= 8, "bits must be at most 8")
    columns, blocks = result[-1], ceil_divide(node.attribute("K"), size)
    if not node.attribute("weight_prepacked"):
        stored = (columns, blocks, size * bits // 8)
        # Weights that a provider has taken over are left empty.
        holds(node, 1, product(stored), 0, source=1)
        if node.rank(1) >= 3:
            node.shaped(1, stored, 1)
    _by_column(node, 2, columns, blocks)
    if elem := node.fact(3).elem:
        zeros = ceil_divide(multiply(blocks, bits), 8) if elem == UINT8 else blocks
        _by_column(node, 3, columns, zeros)
    node.shaped(5, (columns,), 1)
    return result


def _four_bit_product(node: NodeView) -> Shapes:
    result, count = _projected(node), node.attribute("K") * node.attribute("N")
    node.require(node.attribute("quant_type") in (0, 1), "quant_type must be 0 or 1")
    for slot, share in ((1, 2), (2, _block_size(node))):
        is_short = at_most(multiply(product(node.dims(slot)), share), count - 1)
        node.require(not is_short, f"{node.input_name(slot)} is too small for K and N", slot)
    return result


def _narrow_float_product(node: NodeView) -> Shapes:
    per_byte, bias = (2, 5) if "Fp4" in node.op_type else (1, 4)
    (*others, inner), (columns, stored) = node.dims(0, 1), node.dims(1, 2, 2)
    node.equal(inner, multiply(stored, per_byte), "the input's last axis and the weights'", 0, 1)
    node.shaped(bias, (columns,), 1)
    return (*others, columns)


def _integer_product(scales: tuple[int, ...], bias: int) -> Callable[[NodeView], Shapes]:
    def shape(node: NodeView) -> Shapes:
        result = shape_as(MATMUL, node, 0, 1)
        for slot in scales if node.rank(1) == 2 else ():
            holds(node, slot, 1, result[-1], source=1)
        holds(node, bias, node.dims(1)[-1], source=1)
        return result

    return shape


@lanes
def _carry_integer_product(site: Site) -> Iterator[Lane]:
    """Only with a matrix of weights, and with one scale and zero point for the whole input."""
    own = (site.dims(slot) for slot in (2, 4) if site.has_input(slot))
    if site.rank(1) == 2 and all(product(dims) == 1 for dims in own):
        yield from (Lane({0: axis}, axis) for axis in axes_beside(site, [site.rank() - 1]))


def _gemm(node: NodeView) -> Shapes:
    result = shape_as(GEMM, node, 0, 3)
    single(node, 1, 2, 7, 8)
    for slot in (4, 5):
        holds(node, slot, 1, result[1], source=3)
    node.shaped(5, node.dims(4), 4)
    node.broadcast_to(6, result)
    return result


@lanes
def _carry_gemm(site: Site) -> Iterator[Lane]:
    yield Lane({0: 1 if site.attribute("transA") else 0, **aligned(site, [6], 0, 2)}, 0, [6])


def _table(node: NodeView) -> Shapes:
    dims = node.dims(0, 1)
    axis, blocked = (
        counted_from_front(node.attribute(name), len(dims))
        for name in ("gather_axis", "quantize_axis")
    )
    if node.elem() == UINT8:
        node.require(8 % positive(node, "bits") == 0, "bits must be 2, 4 or 8")
        dims = (*dims[:-1], multiply(dims[-1], 8 // node.attribute("bits")))
    if node.attribute("block_size") and is_ranked(node, 2):
        node.dims(2, len(dims), len(dims))
        node.broadcast_to(2, replaced(dims, blocked, ceil_divide(dims[blocked], _block_size(node))))
    return replaced(dims, axis, *node.dims(1))


@lanes
def _carry_table(site: Site) -> Iterator[Lane]:
    first = site.attribute("gather_axis") % site.rank()
    yield from (Lane({1: axis}, first + axis) for axis in range(site.rank(1)))
    yield from [Lane({1: -1}, -1)] if first == 0 else []


def _lstm(node: NodeView) -> Shapes:
    steps, batch, features = node.dims(0, 3, 3)
    ways = 2 if node.attribute("direction") == b"bidirectional" else 1
    hidden = positive(node, "hidden_size")
    state = (ways, batch, hidden)
    wanted = [
        (ways, features, 4 * hidden),
        (ways, hidden, 4 * hidden),
        (ways, 8 * hidden),
        (batch,),
    ]
    for slot, dims in enumerate([*wanted, state, state, (ways, 3 * hidden)], 1):
        node.shaped(slot, dims)
    for slot in range(8, 12):
        holds(node, slot, ways, ways * 4 * hidden, source=1)
    return [(steps, *state), state, state]


def _others_single(node: NodeView, *operands: int) -> None:
    """All inputs but the operands are scales and zero points."""
    others = [slot for slot in range(len(node.facts)) if slot not in operands]
    if node.op_type != "QLinearWhere":
        single(node, *others)
    # For these, onnxruntime's inference asks more than the signature does.
    for slot in others if node.op_type in _STRICT else ():
        node.require(node.has_input(slot), f"{node.input_name(slot)} can't be skipped")
        node.shaped(slot, (), slot)


def _elementwise(*slots: int) -> OperatorEntry:
    def shape(node: NodeView) -> Shapes:
        _others_single(node, *slots)
        return node.broadcast({slot: node.dims(slot) for slot in slots})

    def list_lanes(site: Site) -> Iterator[Lane]:
        rank = len(site.result.dims)
        return (Lane(aligned(site, slots, it, rank), it, ALL_SLOTS) for it in (*range(rank), -1))

    return OperatorEntry(shape, batch=lanes(list_lanes), family="elementwise")


def _parts(node: NodeView) -> range:
    return range(2, len(node.facts), 3)


def _concat(node: NodeView) -> Shapes:
    node.require(len(node.facts) % 3 == 2, "each part needs a scale and a zero point")
    for slot in range(2, len(node.facts)):
        wanted = FLOAT if slot % 3 == 0 else node.fact(1).elem
        is_right = node.has_input(slot) and (not wanted or node.fact(slot).elem in (0, wanted))
        node.require(is_right, "the parts must come as data, scale and zero point", slot)
    return shape_as(_CONCAT, node, *_parts(node))


@lanes
def _carry_concat(site: Site) -> Iterator[Lane]:
    rank = site.rank(2)
    for axis in (*range(rank), -1):
        if axis != site.attribute("axis") % rank:
            yield Lane(dict.fromkeys(_parts(site), axis), axis, changes=shifted(site, axis, 1))


def _softmax(node: NodeView) -> Shapes:
    single(node, 1, 3, 4)
    node.axis()
    return node.dims()


@lanes
def _carry_softmax(site: Site) -> Iterator[Lane]:
    first = site.axis()
    used = range(first, site.rank() if site.attribute("opset") < 13 else first + 1)
    return (Lane({0: it}, it, changes=shifted(site, it, -1)) for it in axes_beside(site, used))


def _in_layout(entry: OperatorEntry, node: NodeView, *slots: int) -> Dims:
    if not node.attribute("channels_last", node.op_type.startswith("Nhwc")):
        return shape_as(entry, node, *slots)
    return channels_last(shape_as(entry, node, *slots, shapes={0: channels_first(node.dims(0, 3))}))


def _pool(entry: OperatorEntry) -> OperatorEntry:
    def shape(node: NodeView) -> Shapes:
        _others_single(node, 0)
        return _in_layout(entry, node, 0) if node.attribute("ceil_mode", 0) in (0, 1) else None

    def follow(node: NodeView, result: Dims) -> Dims:
        assert entry.follow
        if not node.attribute("channels_last", node.op_type.startswith("Nhwc")):
            return entry.follow(node, result)
        view = NodeView(node.operator, (Fact(ValueType(0, channels_first(node.dims()))),))
        view.demands = node.demands
        return channels_last(entry.follow(view, channels_first(result)))

    return LAYER._replace(
        shape=shape, follow=entry.follow and follow, batch=leading(0), options=entry.options
    )


def _convolution(node: NodeView) -> Shapes:
    single(node, 1, 2, 6, 7)
    return _in_layout(CONV, node, 0, 3, 8)


def _scaled(node: NodeView) -> Shapes:
    if differ(product(node.dims(1)), 1):
        holds(node, 1, node.dims()[node.axis(1)] if node.rank() > 1 else product(node.dims()))
    holds(node, 2, product(node.dims(1)), source=1)
    return node.dims()


_SCALED = OperatorEntry(
    _scaled,
    batch=standard(quantization.ROWS, "QuantizeLinear").batch,
    family="elementwise",
    scaling=Scaling.QUANTIZATION,
)
_ROWWISE = LAYER._replace(batch=by_rows(0, any_rank=True))

ROWS = [
    *runtime_rows("MatMulNBits", _ROWWISE._replace(shape=_blockwise_product)),
    *runtime_rows("MatMulBnb4", _ROWWISE._replace(shape=_four_bit_product)),
    *runtime_rows(
        "MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight",
        _ROWWISE._replace(shape=_narrow_float_product),
    ),
    *runtime_rows(
        "MatMulInteger16",
        LAYER._replace(
            shape=MATMUL.shape,
            types=lambda node: [INT32 if INT16 in (node.fact(0).elem, node.fact(1).elem) else 0],
            batch=MATMUL.batch,
        ),
    ),
    *runtime_rows(
        "MatMulIntegerToFloat",
        LAYER._replace(shape=_integer_product((5,), 6), batch=_carry_integer_product),
    ),
    # These two take one scale from all of their input.
    *runtime_rows(
        "DynamicQuantizeMatMul", OperatorEntry(_integer_product((2, 3), 4), family="mixing")
    ),
    *runtime_rows(
        "DynamicQuantizeLSTM",
        OperatorEntry(_lstm, family="mixing", options=standard(recurrent.ROWS, "LSTM").options),
    ),
    *runtime_rows(
        "QGemm",
        LAYER._replace(
            shape=_gemm,
            types=lambda node: [node.fact(8).elem if node.has_input(8) else FLOAT],
            batch=_carry_gemm,
        ),
    ),
    *runtime_rows(
        "GatherBlockQuantized", OperatorEntry(_table, batch=_carry_table, table_slots={1: 0})
    ),
    *runtime_rows("QLinearAdd QLinearMul", _elementwise(0, 3)),
    *runtime_rows("QLinearLeakyRelu QLinearSigmoid", _elementwise(0)),
    *runtime_rows("QLinearWhere", _elementwise(0, 1, 4)),
    *runtime_rows("QLinearConcat", OperatorEntry(_concat, batch=_carry_concat)),
    *runtime_rows("QLinearSoftmax", LAYER._replace(shape=_softmax, batch=_carry_softmax)),
    *runtime_rows("QLinearAveragePool", _pool(_AVERAGE)),
    *runtime_rows("QLinearGlobalAveragePool", _pool(_GLOBAL)),
    *runtime_rows("NhwcMaxPool", _pool(_MAXIMUM)),
    *runtime_rows(
        "QLinearConv", LAYER._replace(shape=_convolution, batch=leading(0), options=CONV.options)
    ),
    *runtime_rows("DequantizeLinear", _SCALED),
    *runtime_rows(
        "QuantizeLinear", _SCALED._replace(types=lambda node: [0 if node.has_input(2) else UINT8])
    ),
]
