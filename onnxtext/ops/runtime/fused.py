"""Fused normalizations, activations, products and convolutions, and mixtures of experts."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.changes import Option
from onnxtext.ops.batching.lanes import Lane, along, any_axis, lanes, leading
from onnxtext.ops.batching.layout import Batch
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import Dims, add, at_most, differ, floor_divide, multiply, product
from onnxtext.ops.entries import same_shape
from onnxtext.ops.entry import OperatorEntry, Shapes
from onnxtext.ops.families import convolution, matrices, normalization
from onnxtext.ops.refitting import Refit
from onnxtext.ops.runtime.operands import (
    LAYER,
    NORM,
    PRODUCT,
    by_rows,
    is_ranked,
    positive,
    runtime_rows,
    shape_as,
    share_of,
    single,
    standard,
    together,
)
from onnxtext.ops.view import NodeView

CONV = standard(convolution.ROWS, "Conv")
GEMM, MATMUL = (standard(matrices.ROWS, name) for name in ("Gemm", "MatMul"))
_LAYER_NORM = standard(normalization.ROWS, "LayerNormalization")
_FUSED_OPTIONS = {
    "activation": "Celu Clip Elu HardSigmoid HardSwish LeakyRelu ParametricSoftplus Relu "
    "ScaledTanh Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu"
}
_ACTIVATION = OperatorEntry(same_shape, batch=any_axis, family="elementwise")


def _per_feature(node: NodeView, *slots: int) -> Dims:
    for slot in slots:
        node.shaped(slot, node.dims(0, 1)[-1:])
    return node.dims()


def _norm(node: NodeView) -> Shapes:
    dims = shape_as(_LAYER_NORM, node, 0, 1, 2)
    # Over several axes, onnxruntime's inference and its kernel disagree on the statistics.
    statistics = (*dims[:-1], 1) if node.axis(-1) == len(dims) - 1 else None
    return [dims, statistics, statistics]


def _skip_norm(node: NodeView) -> Shapes:
    dims = node.dims(0, 2, 3)
    if is_ranked(node, 1):
        skip = node.dims(1, 2, len(dims))
        node.shaped(1, (*skip[:-2], *dims[-2:]))
        node.broadcast_to(1, dims)
    statistics = (*dims[:-1], 1)
    return [_per_feature(node, 2, 3, 4), statistics, statistics, dims]


@lanes
def _carry_skip_norm(site: Site) -> Iterator[Lane]:
    """Only the first of three axes broadcasts."""
    rank = site.rank()
    for axis in range(rank - 1):
        yield Lane({0: axis, 1: axis - rank + site.rank(1)}, axis, [1] if axis < rank - 2 else [])


def _embedding(node: NodeView) -> Shapes:
    ids, width = node.dims(0, 2, 2), node.dims(2, 2, 2)[1]
    node.require(node.has_input(4) or not node.has_input(1), "segment_ids need their table", 1)
    for slot, dims in {1: ids, 3: (None, width), 4: (None, width), 7: ids}.items():
        node.shaped(slot, dims)
    for slot in (5, 6):
        node.shaped(slot, (width,), 2)
    if node.op_type == "EmbedLayerNormalization":
        node.shaped(8, (None, ids[1]))
        node.broadcast_to(8, ids)
    else:
        single(node, *range(8, 18))
        together(node, 1, 4, 10, 15)
    return [(*ids, width), ids[:1], (*ids, width)]


def _refit_embedding(node: Refit) -> Shapes:
    start = node.start_of_count(8) if node.has_input(8) else 0
    node.needs_room(add(start, node.dims(0, 2, 2)[1]), node.dims(3, 2, 2)[0])
    return None


def _group_norm(node: NodeView) -> Shapes:
    channels = node.dims(0, 4, 4)[3 if node.attribute("channels_last") else 1]
    share_of(node, channels, positive(node, "groups"), "groups")
    for slot in (1, 2, 4):
        node.shaped(slot, (channels,))
    return node.dims()


def _with_skip(node: NodeView) -> Shapes:
    node.shaped(2, node.dims())
    return _per_feature(node, 1)


def _gated_norm(node: NodeView) -> Shapes:
    node.shaped(2, node.dims(0, 1))
    if isinstance(size := product(node.dims(1)), int) and size:
        share_of(node, node.dims()[-1], size, "equal parts")
    return node.dims()


def _gated_sum(node: NodeView) -> Shapes:
    node.shaped(1, node.dims(0, 1))
    node.shaped(2, (*node.dims()[:-1], None if node.has_input(3) else 1))
    return node.dims()


def _halved(node: NodeView) -> Shapes:
    *others, width = _per_feature(node, 1)
    return (*others, share_of(node, width, 2, "halves"))


def _axis_order(node: NodeView, slot: int) -> list[int]:
    """The axes of an operand in the order in which the product takes them."""
    axes, side = list(range(node.rank(slot))), "AB"[slot]
    if node.attribute(f"transBatch{side}"):
        node.dims(slot, 3)
        axes = [*axes[1:-1], 0, axes[-1]]
    return [*axes[:-2], *axes[-2:][::-1]] if node.attribute(f"trans{side}") else axes


def _transposed_product(node: NodeView) -> Shapes:
    shapes = {it: tuple(node.dims(it)[axis] for axis in _axis_order(node, it)) for it in (0, 1)}
    return shape_as(MATMUL, node, 0, 1, shapes=shapes)


def _carry_transposed(site: Site, batch: Batch) -> Iterator[Option]:
    left, right = orders = [_axis_order(site, slot) for slot in (0, 1)]
    if MATMUL.batch and all(order == sorted(order) for order in orders):
        # A flag that a vector ignores would take effect once that has a batch axis.
        if min(map(len, orders)) > 1 or not any(map(site.attribute, ("transA", "transB"))):
            yield from MATMUL.batch(site, batch)
    elif min(map(len, orders)) > 1:
        rank = max(map(len, orders))
        found = [
            Lane(
                {n: it[axis] for n, it in enumerate(orders) if len(it) >= -axis},
                rank + axis,
                (0, 1),
            )
            for axis in range(-rank, -2)
        ]
        found += [Lane({0: left[-2]}, rank - 2), Lane({1: right[-1]}, rank - 1)]
        yield from along(site, batch, found)


def _product_with_bias(node: NodeView) -> Shapes:
    result = shape_as(MATMUL, node, 0, 1)
    node.shaped(2, result[-1:], 1)
    return result


def _fused_convolution(node: NodeView) -> Shapes:
    result = shape_as(CONV, node, 0, 1, 2)
    node.shaped(3, result)
    return result


def channels_first(dims: Dims) -> Dims:
    return (dims[0], dims[-1], *dims[1:-1])


def channels_last(dims: Dims) -> Dims:
    return (dims[0], *dims[2:], dims[1])


def _nhwc_convolution(node: NodeView) -> Shapes:
    shapes = {slot: channels_first(node.dims(slot, 3)) for slot in (0, 1)}
    return channels_last(shape_as(CONV, node, 0, 1, 2, shapes=shapes))


def _experts(node: NodeView) -> Shapes:
    *tokens, width = node.dims(0, 2, 3)
    node.shaped(1, (product(tokens), None))
    experts, chosen = node.dims(1)[1], positive(node, "k")
    node.require(not at_most(experts, chosen - 1), f"k is {chosen}, of {experts} experts", 1)
    is_packed = node.op_type == "QMoE"
    up_bias, down, down_bias = (4, 5, 7) if is_packed else (3, 4, 5)
    for slot in (2, down):
        node.shaped(slot, (experts, None, None), 1)
    node.shaped(up_bias, (experts, None), 1)
    node.shaped(down_bias, (experts, width), 1)
    bits = node.attribute("expert_weight_bits", 8)
    is_mixed = any(node.has_attribute(f"fc{layer}_expert_weight_bits") for layer in "123")
    if is_mixed or node.attribute("quant_type", b"int") != b"int":
        return node.dims()
    node.require(0 < bits <= 8, "expert_weight_bits must be from 1 to 8")
    if is_packed:
        node.require(node.has_input(3) and node.has_input(6), "integer weights need their scales")
        node.shaped(6, (experts, width, *node.dims(6, 2, 3)[2:]))
    # Only sizes count, as older files have the weights' last two axes the other way round.
    if 8 % bits == 0 and isinstance(width, int) and width:
        up, inner = (multiply(product(node.dims(it)[1:]), 8 // bits) for it in (2, down))
        is_gated = node.attribute("activation_type").endswith(b"glu")
        fits = not differ(up, inner) or (is_gated and not differ(up, multiply(inner, 2)))
        node.require(fits, "the sizes of the experts' two layers do not fit", 2, down)
        share_of(node, inner, width, "equal rows", down)
        rows = floor_divide(up, width)
        node.shaped(up_bias, (experts, rows), 2)
        if is_packed:
            node.shaped(3, (experts, rows, *node.dims(3, 2, 3)[2:]), 2)
    return node.dims()


def _carry_experts(site: Site, batch: Batch) -> Iterator[Option]:
    """The router's rows are the input's tokens, flattened."""
    routers = [slot for slot in (1, 14) if site.has_input(slot)]
    if site.batched_slots == [0, *routers]:
        for layout in site.input(0).layouts:
            if layout.axis == 0:
                yield Option(dict.fromkeys(site.batched_slots, layout), (layout,))


_BIASED = LAYER._replace(shape=lambda node: _per_feature(node, 1), batch=by_rows(0, any_rank=True))
_NORM = NORM._replace(shape=_norm, batch=_LAYER_NORM.batch)
_IMAGE_NORM = NORM._replace(shape=_group_norm, batch=leading(0, 3))

ROWS = [
    *runtime_rows("LayerNormalization SimplifiedLayerNormalization", _NORM, ""),
    *runtime_rows("MemcpyFromHost MemcpyToHost", OperatorEntry(same_shape, batch=any_axis), ""),
    *runtime_rows(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization",
        LAYER._replace(shape=_skip_norm, position_slots=[0, 1], batch=_carry_skip_norm),
    ),
    *runtime_rows(
        "EmbedLayerNormalization",
        LAYER._replace(
            shape=_embedding,
            refit=_refit_embedding,
            position_slots=[1, 7, 8],
            table_slots={0: 2, 1: 4, 8: 3},
            batch=lanes(lambda site: [Lane(dict.fromkeys((0, 1, 7, 8), 0), 0, [8])]),
        ),
    ),
    *runtime_rows(
        "QEmbedLayerNormalization",
        LAYER._replace(shape=_embedding, batch=leading(0, 1, 7), table_slots={0: 2, 1: 4}),
    ),
    *runtime_rows("GroupNorm SkipGroupNorm", _IMAGE_NORM),
    *runtime_rows("GatedRMSNorm", NORM._replace(shape=_gated_norm, batch=by_rows(0, 2))),
    *runtime_rows("GatedAdd", LAYER._replace(shape=_gated_sum, batch=by_rows(0, 1, 2))),
    *runtime_rows("Gelu QuickGelu", _ACTIVATION),
    *runtime_rows("BiasGelu FastGelu", _BIASED),
    *runtime_rows("BiasAdd", LAYER._replace(shape=_with_skip, batch=by_rows(0, 2))),
    *runtime_rows("BiasSplitGelu", LAYER._replace(shape=_halved, batch=by_rows(0))),
    *runtime_rows(
        "FusedMatMul FusedMatMulActivation TransposeMatMul",
        PRODUCT._replace(shape=_transposed_product, batch=_carry_transposed),
    ),
    *runtime_rows(
        "FusedGemm", PRODUCT._replace(shape=GEMM.shape, batch=GEMM.batch, options=_FUSED_OPTIONS)
    ),
    *runtime_rows("GemmFastGelu", PRODUCT._replace(shape=_product_with_bias, batch=by_rows(0))),
    *runtime_rows(
        "FusedConv",
        PRODUCT._replace(
            shape=_fused_convolution,
            refit=CONV.refit,
            batch=leading(0, 3),
            options={**CONV.options, **_FUSED_OPTIONS},
        ),
    ),
    *runtime_rows(
        "NhwcConv",
        PRODUCT._replace(shape=_nhwc_convolution, batch=leading(0), options=CONV.options),
    ),
    *runtime_rows(
        "MoE QMoE",
        LAYER._replace(
            shape=_experts,
            batch=_carry_experts,
            options={"activation_type": "relu relu2 gelu geglu silu swiglu identity"},
        ),
    ),
]
