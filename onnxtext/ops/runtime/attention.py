"""Attention with its caches, and rotary embeddings."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.changes import Obstacle
from onnxtext.ops.batching.lanes import Lane, lanes, leading
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import (
    Dim,
    Dims,
    add,
    at_most,
    differ,
    floor_divide,
    maximum,
    multiply,
    product,
    total,
)
from onnxtext.ops.entry import Shapes
from onnxtext.ops.refitting import Refit
from onnxtext.ops.runtime.operands import (
    LAYER,
    holds,
    is_ranked,
    positive,
    runtime_rows,
    share_of,
    single,
    together,
)
from onnxtext.ops.view import NodeView

_CACHE_SCALES = "NONE PER_TENSOR PER_CHANNEL"


def _score_bias(
    node: NodeView, slot: int, batch: Dim, heads: int, length: Dim, seen: Dim = None
) -> None:
    if is_ranked(node, slot):
        node.shaped(slot, (None, None, None, seen))
        node.broadcast_to(slot, (batch, heads, length, node.dims(slot)[3]))


def _key_mask(node: NodeView, slot: int, batch: Dim, length: Dim, seen: Dim) -> None:
    """Lengths, with or without starts; or a flag for each key, or for each query and key."""
    rank = len(node.dims(slot, 1, 4)) if is_ranked(node, slot) else 0
    if rank == 1:
        holds(node, slot, batch, multiply(batch, 2), add(multiply(batch, 3), 2))
    elif rank in (2, 3):
        node.broadcast_to(slot, (batch, seen) if rank == 2 else (batch, length, seen))


def _rotary_tables(node: NodeView, slot: int, head: Dim) -> None:
    together(node, slot, slot + 1)
    if is_ranked(node, slot):
        width = node.dims(slot, 2, 2)[1]
        node.shaped(slot + 1, node.dims(slot), slot)
        reason = f"{node.input_name(slot)} turns more than a head's {head} features"
        node.require(not at_most(add(head, 1), multiply(width, 2)), reason, 0, slot)


def _grouped_heads(node: NodeView, leading_dims: Dims, width: Dim) -> tuple[int, int, Dim]:
    """The heads of the queries and of the keys, and their size. Without keys, all is packed."""
    heads, shared = positive(node, "num_heads"), positive(node, "kv_num_heads")
    node.require(heads % shared == 0, f"{heads} heads can't share {shared} (kv_num_heads)")
    together(node, 1, 2)
    head = share_of(node, width, heads if node.has_input(1) else heads + 2 * shared, "heads")
    for slot in (1, 2):
        node.shaped(slot, (*leading_dims, multiply(shared, head)))
    return heads, shared, head


def _group_query(node: NodeView) -> Shapes:
    batch, length, width = node.dims(0, 3, 3)
    heads, shared, head = _grouped_heads(node, (batch, None), width)
    stored = floor_divide(add(head, 1), 2) if node.attribute("kv_cache_bit_width") == 4 else head
    together(node, 3, 4)
    past = node.dims(3, 4, 4)[2] if is_ranked(node, 3) else None if node.has_input(3) else 0
    for slot in (3, 4):
        node.shaped(slot, (batch, shared, past, stored))
    if is_ranked(node, 5):
        node.equal(product(node.dims(5, 1)), batch, "the batch sizes of query and seqlens_k", 0, 5)
    single(node, 6)
    node.require(node.has_input(7) or node.attribute("do_rotary") != 1, "do_rotary needs cos_cache")
    _rotary_tables(node, 7, head)
    has_scores = node.operator.output_count < 4 or node.attribute("qk_output")
    node.require(has_scores or not node.has_input(3), "a fourth output needs qk_output")
    _score_bias(node, 10, batch, heads, length)
    node.shaped(11, (heads,))
    for slot in (14, 15):
        node.shaped(slot, (head,))
    # A cache that is longer than the sequence is a buffer, which is filled in place.
    seen = node.size(6) if node.fact(6).data else None
    kept, window = maximum(seen, past), node.attribute("local_window_size")
    if node.attribute("sliding_window_cache"):
        kept = past
        node.require(not at_most(past, window - 1), f"the cache must hold a window of {window}", 3)
    present = (batch, shared, kept, stored)
    return [(batch, length, multiply(heads, head)), present, present, None]


def _cache_types(node: NodeView) -> list[int]:
    return [0, *[node.fact(3 if node.has_input(3) else 0).elem] * 2]


def _sparse(node: NodeView) -> Shapes:
    batch, length, width = node.dims(0, 3, 3)
    heads, shared, head = _grouped_heads(node, (batch, length), width)
    for slot in (3, 4):
        node.shaped(slot, (batch, shared, None, head))
    single(node, 7)
    _rotary_tables(node, 9, head)
    return [(batch, length, multiply(heads, head)), node.fact(3).dims, node.fact(4).dims]


def _paged(node: NodeView) -> Shapes:
    tokens, width = node.dims(0, 2, 2)
    result = None
    if node.attribute("kv_cache_layout") == b"SEPARATE":
        heads, _, head = _grouped_heads(node, (tokens,), width)
        result = multiply(heads, head)
    return [(tokens, result), node.fact(3).dims, node.fact(4).dims]


def _multi_head(node: NodeView) -> Shapes:
    heads, (batch, length, *features) = positive(node, "num_heads"), node.dims(0, 3, 5)
    if len(features) > 1:
        node.shaped(0, (batch, length, heads, 3, None))
        return [(batch, length, multiply(heads, features[2])), None, None, None]
    node.require(node.has_input(1), "a query of rank 3 needs a key", 0)
    head, key = share_of(node, features[0], heads, "heads"), node.dims(1, 3, 5)
    together(node, 6, 7)
    node.shaped(3, (None,))
    if len(key) == 5:
        node.shaped(1, (batch, None, heads, 2, head))
        return [node.dims(), None, None, None]
    node.require(node.has_input(2), "a key that is not packed needs a value", 1)
    if len(key) == 4:
        node.shaped(1, (batch, heads, None, head))
        node.shaped(2, (batch, heads, key[2], None), 1)
        _score_bias(node, 5, batch, heads, length)
        return [(batch, length, multiply(heads, node.dims(2)[3])), None, None, None]
    node.shaped(1, (batch, None, features[0]))
    node.shaped(2, (batch, key[1], None), 1)
    values = node.dims(2)[2]
    value_head = share_of(node, values, heads, "heads", 2)
    node.shaped(3, (total([*features, *features, values]),))
    node.shaped(6, (batch, heads, None, head))
    node.shaped(7, (batch, heads, None, value_head))
    past = node.dims(6)[2] if node.has_input(6) else 0
    seen = None if node.has_input(8) else add(past, key[1])
    _key_mask(node, 4, batch, length, seen)
    _score_bias(node, 5, batch, heads, length, seen)
    present = [(batch, heads, seen, size) for size in (head, value_head)]
    return [(batch, length, values), *present, (batch, heads, length, seen)]


def _one_step(node: NodeView) -> Shapes:
    heads, (batch, length, width) = positive(node, "num_heads"), node.dims(0, 3, 3)
    together(node, 1, 2)
    together(node, 5, 6)
    single(node, 7, 8)
    if not node.has_input(1):
        width = share_of(node, width, 3, "equal parts")
    head = share_of(node, width, heads, "heads")
    for slot in (5, 6):
        node.shaped(slot, (batch, heads, None, head))
    if node.has_input(1) and len(node.dims(2, node.rank(1), node.rank(1))) == 3:
        node.shaped(1, (batch, None, width))
        width = node.dims(2)[2]
    is_buffer = node.attribute("past_present_share_buffer")
    caches = [node.fact(slot).dims if is_buffer else None for slot in (5, 6)]
    return [(batch, length, width), *caches, None]


def _projecting(node: NodeView, mask: int, cache: int) -> list[Dims | None]:
    """Attention that makes its own queries, keys and values."""
    heads, (batch, length, width) = positive(node, "num_heads"), node.dims(0, 3, 3)
    node.shaped(1, (width, None))
    packed = node.dims(1)[1]
    node.shaped(2, (packed,), 1)
    sizes = node.attribute("qkv_hidden_sizes") or [share_of(node, packed, 3, "equal parts", 1)] * 3
    node.require(len(sizes) == 3, "qkv_hidden_sizes needs 3 entries")
    node.equal(total(sizes), packed, "qkv_hidden_sizes and the weights' columns", 1)
    *_, head = [share_of(node, size, heads, "heads", 1) for size in sizes]
    node.shaped(cache, (2, batch, heads, None, head))
    past = node.dims(cache)[3] if node.has_input(cache) else 0
    is_buffer = node.attribute("past_present_share_buffer")
    seen = None if is_buffer else add(past, length)
    _key_mask(node, mask, batch, length, seen)
    return [(batch, length, sizes[2]), (2, batch, heads, past if is_buffer else seen, head)]


def _attention(node: NodeView) -> Shapes:
    batch, length, _ = node.dims(0, 3, 3)
    output, present = _projecting(node, 3, 4)
    seen = present[3] if present and not node.attribute("past_present_share_buffer") else None
    _score_bias(node, 5, batch, positive(node, "num_heads"), length, seen)
    return [output, present]


def _quantized_attention(node: NodeView) -> Shapes:
    single(node, 3, 6)
    for slot in (4, 7):
        holds(node, slot, 1, node.dims(1, 2, 2)[1], source=1)
    return _projecting(node, 5, 8)


def _turned_width(node: NodeView, turned: Dim, head: Dim) -> None:
    node.require(not at_most(add(head, 1), turned), f"a head has {head} features, not {turned}", 0)
    width = node.dims(2, 2, 2)[1]
    is_half = not all(differ(width, floor_divide(it, 2)) for it in (turned, head))
    node.require(is_half, f"cos_cache is {width} wide, to turn {turned} features", 0, 2)


def _rotary(node: NodeView) -> Shapes:
    dims, heads = node.dims(0, 3, 4), node.attribute("num_heads")
    turned = node.attribute("rotary_embedding_dim")
    node.require(heads or not turned, "rotary_embedding_dim needs num_heads")
    head = floor_divide(dims[2], heads) if len(dims) == 3 and heads and heads > 0 else dims[-1]
    _rotary_tables(node, 2, head)
    positions, is_multimodal = (dims[0], dims[-2]), node.op_type == "MRotaryEmbedding"
    if is_multimodal and len(dims) == 3:
        share_of(node, dims[2], positive(node, "num_heads"), "heads")
    if turned or is_multimodal or len(dims) == 4:
        _turned_width(node, turned or head, head)
    if is_multimodal:
        node.require(len(node.attribute("mrope_section")) == 3, "mrope_section needs 3 entries")
        node.shaped(1, (3, *positions))
    elif is_ranked(node, 1) and len(node.dims(1, 0, 2)) == 2:
        node.shaped(1, positions)
    else:
        single(node, 1)
    return dims


def _refit_rotary(node: Refit) -> Shapes:
    node.needs_room(add(node.start_of_count(1), node.dims(0, 3, 4)[-2]), node.dims(2, 2)[0])
    return None


@lanes
def _carry_rotary(site: Site) -> Iterator[Lane]:
    """One number in place of the positions is the offset of all samples."""
    yield Lane({0: 0, 1: site.rank(1) - 2} if site.rank(1) > 1 else {0: 0}, 0)


@lanes
def _carry_group_query(site: Site) -> Iterator[Lane]:
    length, seen = site.dims()[1], site.size(6) if site.fact(6).data else None
    if at_most(2, length) and differ(length, seen) and not site.has_input(16):
        raise Obstacle(site, "takes several tokens behind a cache only for one sample")
    yield Lane(dict.fromkeys((0, 1, 2, 3, 4, 5, 9, 10, 16), 0), 0, [10])


@lanes
def _carry_multi_head(site: Site) -> Iterator[Lane]:
    """With cache_indirection, beams read each other's caches."""
    if not site.has_input(9):
        yield Lane(dict.fromkeys((0, 1, 2, 4, 5, 6, 7), 0), 0, [5])


def _relative_bias(node: NodeView) -> Shapes:
    return (1, node.dims(0, 2, 2)[1], node.size(1), node.size(2))


ROWS = [
    *runtime_rows(
        "GroupQueryAttention",
        LAYER._replace(
            shape=_group_query,
            types=_cache_types,
            usual_sizes=lambda node: [(node.size(6), add(node.dims(3, 4)[2], node.dims(0, 3)[1]))],
            table_slots={9: 7},
            batch=_carry_group_query,
            size_slots=[6],
            options={"k_quant_type": _CACHE_SCALES, "v_quant_type": _CACHE_SCALES},
        ),
    ),
    *runtime_rows(
        "SparseAttention", LAYER._replace(shape=_sparse, batch=leading(0, 1, 2, 3, 4, 8))
    ),
    *runtime_rows("PagedAttention", LAYER._replace(shape=_paged)),
    *runtime_rows(
        "MultiHeadAttention",
        LAYER._replace(shape=_multi_head, position_slots=[5], batch=_carry_multi_head),
    ),
    *runtime_rows("DecoderMaskedMultiHeadAttention", LAYER._replace(shape=_one_step)),
    *runtime_rows(
        "Attention",
        LAYER._replace(
            shape=_attention,
            position_slots=[5],
            batch=lanes(lambda site: [Lane({0: 0, 3: 0, 4: 1, 5: 0}, (0, 1), [5])]),
        ),
    ),
    *runtime_rows(
        "QAttention",
        LAYER._replace(
            shape=_quantized_attention, batch=lanes(lambda site: [Lane({0: 0, 5: 0, 8: 1}, (0, 1))])
        ),
    ),
    *runtime_rows(
        "RotaryEmbedding MRotaryEmbedding",
        LAYER._replace(
            shape=_rotary,
            refit=_refit_rotary,
            position_slots=[1],
            batch=_carry_rotary,
            table_slots={1: 2},
        ),
    ),
    *runtime_rows("RelativePositionBias", LAYER._replace(shape=_relative_bias, size_slots=[1, 2])),
]
