"""Quantized products and tables, and the QLinear family."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnxtext.codec.datatypes import FLOAT, UINT8
from onnxtext.ops.batching.lanes import (
    Lane,
    aligned,
    axes_beside,
    lanes,
    leading,
    shifted,
)
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import Dims, ceil_divide, multiply, product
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
    together,
)
from onnxtext.ops.types import Fact, ValueType
from onnxtext.ops.view import NodeView, counted_from_front, replaced

_CONCAT = standard(movement.ROWS, "Concat")
_AVERAGE, _MAXIMUM, _GLOBAL = (
    standard(convolution.ROWS, name) for name in ("AveragePool", "MaxPool", "GlobalAveragePool")
)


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


def _blockwise_product(node: NodeView) -> Shapes:
    result, size, bits = _projected(node), _block_size(node), positive(node, "bits")
    node.require(bits <= 8, "bits must be at most 8")
    columns, blocks = result[-1], ceil_divide(node.attribute("K"), size)
    if not node.attribute("weight_prepacked"):
        # Weights that a provider has taken over are left empty.
        holds(node, 1, multiply(multiply(columns, blocks), size * bits // 8), 0, source=1)
    holds(node, 2, multiply(columns, blocks), source=1)
    packed = ceil_divide(multiply(blocks, bits), 8)
    holds(node, 3, multiply(columns, packed), multiply(columns, blocks), source=1)
    node.shaped(5, (columns,), 1)
    return result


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
    holds(node, 5, product(node.dims(4)), source=4)
    together(node, 7, 8)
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
        dims = (*dims[:-1], multiply(dims[-1], 8 // positive(node, "bits")))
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
    single(node, *(slot for slot in range(len(node.facts)) if slot not in operands))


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
    _others_single(node, *_parts(node))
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
    _others_single(node, 0)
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
        return _in_layout(entry, node, 0)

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
    holds(node, 1, 1, node.dims()[node.axis(1)] if node.rank() > 1 else product(node.dims()))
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
    *runtime_rows("MatMulBnb4", _ROWWISE._replace(shape=_projected)),
    *runtime_rows("MatMulInteger16", LAYER._replace(shape=MATMUL.shape, batch=MATMUL.batch)),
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
