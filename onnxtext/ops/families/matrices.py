"""Matrix products and attention."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from onnxtext.codec.datatypes import DOUBLE, FLOAT, FLOAT16, INT64
from onnxtext.diagnostics import quoted
from onnxtext.ops.batching.lanes import Lane, aligned, lanes
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible
from onnxtext.ops.dims import Dims, add, floor_divide, multiply, old_size, same, total
from onnxtext.ops.entries import same_shape
from onnxtext.ops.entry import ALL_SLOTS, OperatorEntry, Scaling, Shapes, never, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.view import NodeView, replaced

_INNER = "the inner sizes of the product"
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def _right_slot(node: NodeView) -> int:
    return 3 if node.op_type == "QLinearMatMul" else 1


def _matmul_shape(node: NodeView) -> Shapes:
    slot = _right_slot(node)
    left, right = node.dims(0, 1), node.dims(slot, 1)
    node.equal(left[-1], right[-2:][0], _INNER, 0, slot)
    stacks = node.broadcast({0: left[:-2], slot: right[:-2]})
    return (*stacks, *left[-2:-1], *right[1:][-1:])


def _gemm_shape(node: NodeView) -> Shapes:
    left = node.dims(0, 2, 2) if node.opset < 29 else node.dims(0, 1)
    if node.attribute("transA"):
        left = (*left[:-2], *left[-2:][::-1])
    inner, columns = node.dims(1, 2, 2)[:: -1 if node.attribute("transB") else 1]
    node.equal(left[-1], inner, _INNER, 0, 1)
    result = (*left[:-1], columns)
    if node.attribute("beta"):
        node.broadcast_to(2, result)
    return result


def _einsum_labels(node: NodeView) -> tuple[list[list[str | int]], list[str | int]]:
    """A label for each axis of the inputs and the output. An ellipsis's count from its end."""
    equation = node.attribute("equation").decode(errors="replace").replace(" ", "")
    operands, arrow, result = equation.partition("->")
    if not arrow:
        letters = Counter(filter(str.isalpha, operands))
        once = sorted(letter for letter, times in letters.items() if times == 1)
        result = ("..." if "..." in operands else "") + "".join(once)
    terms = operands.split(",")
    is_sound = len(terms) == len(node.facts) and all(map(_TERM.fullmatch, [*terms, result]))
    node.require(is_sound, f"the equation {quoted(equation)} does not suit the inputs")

    def labels(term: str, rank: int) -> list[str | int]:
        first, _, last = term.partition("...")
        return [*first, *range(len(first) + len(last) - rank, 0), *last]

    inputs, widest = [], 0
    for slot, term in enumerate(terms):
        named = len(term.replace("...", ""))
        rank = len(node.dims(slot, named, None if "..." in term else named))
        inputs.append(labels(term, rank))
        widest = max(widest, rank - named)
    return inputs, labels(result, len(result.replace("...", widest * ".")))


def _einsum_shape(node: NodeView) -> Shapes:
    terms, result = _einsum_labels(node)
    sizes: defaultdict[str | int, dict[int, Dims]] = defaultdict(dict)
    for slot, term in enumerate(terms):
        for label, dim in zip(term, node.dims(slot), strict=True):
            sizes[label][slot] = (dim,)
    joined = {label: node.broadcast(dims)[0] for label, dims in sizes.items()}
    node.require(joined.keys() >= {*result}, "the equation's result has a letter of its own")
    return tuple(joined[label] for label in result)


@lanes
def _einsum(site: Site) -> Iterator[Lane]:
    terms, result = _einsum_labels(site)
    for axis, label in enumerate(result):
        if all(term.count(label) <= 1 for term in terms):
            inputs = {slot: term.index(label) for slot, term in enumerate(terms) if label in term}
            yield Lane(inputs, axis, ALL_SLOTS)


@lanes
def _gemm(site: Site) -> Iterator[Lane]:
    rank = site.rank()
    for axis in range(rank - 1):
        source = axis + 1 if site.attribute("transA") and axis == rank - 2 else axis
        yield Lane({0: source, **aligned(site, [2], axis, rank)}, axis, [2])
    columns = 0 if site.attribute("transB") else 1
    yield Lane({1: columns, **aligned(site, [2], rank - 1, rank)}, rank - 1, [2])


@lanes
def _matmul(site: Site) -> Iterator[Lane]:
    left, right = 0, _right_slot(site)
    ranks = {left: site.rank(left), right: site.rank(right)}
    # A vector takes no part in the stacking, and adds no row or column.
    stacks = max(*ranks.values(), 2) - 2
    stacked = {slot: rank - 2 for slot, rank in ranks.items() if rank > 1}
    for axis in range(stacks):
        yield Lane({slot: axis - stacks + own for slot, own in stacked.items()}, axis, ALL_SLOTS)
    if left in stacked:
        yield Lane({left: ranks[left] - 2}, stacks)
    elif not stacks:
        yield Lane({left: -1}, -1)
    if right in stacked:
        yield Lane({right: ranks[right] - 1}, len(site.result.dims) - 1)
    if stacked:
        yield Lane({slot: own - stacks - 1 for slot, own in stacked.items()}, -1, ALL_SLOTS)


@lanes
def _matrices(site: Site) -> Iterator[Lane]:
    return (Lane({0: axis}, axis) for axis in (*range(site.rank() - 2), -1))


def _by_heads(node: NodeView, slot: int, attribute: str) -> Dims:
    """An input of Attention as [batch, heads, length, head size]."""
    dims = node.dims(slot, 3, 4)
    if len(dims) == 4:
        return dims
    heads = node.attribute(attribute, 0)
    node.require(heads > 0, f"inputs of rank 3 need {attribute}", slot)
    return dims[0], heads, dims[1], floor_divide(dims[2], heads)


def _attention_shape(node: NodeView) -> Shapes:
    batch, heads, length, _ = _by_heads(node, 0, "q_num_heads")
    keys, values = (_by_heads(node, slot, "kv_num_heads") for slot in (1, 2))
    seen = add(keys[2], node.dims(4, 4, 4)[2] if node.has_input(4) else 0)
    result: Dims = (batch, heads, length, values[3])
    if node.rank() == 3:
        result = (batch, length, multiply(heads, values[3]))
    present = [replaced(dims, 2, seen) for dims in (keys, values)]
    return [result, *present, (batch, heads, length, seen)]


def _refit_attention(node: Refit) -> Shapes:
    shapes: Any = _attention_shape(node)
    queries = _by_heads(node, 0, "q_num_heads")
    keys, values = (_by_heads(node, slot, "kv_num_heads") for slot in (1, 2))
    for slot, dims in enumerate((queries, keys, values)):
        if node.rank(slot) == 3:
            node.demand(node.dims(slot)[2], multiply(dims[1], dims[3]), slot)
    node.demand(queries[3], keys[3], 0, 1)
    node.demand(queries[1], multiply(floor_divide(queries[1], keys[1]), keys[1]), 0, 1)
    for axis in (1, 2):
        node.demand(keys[axis], values[axis], 1, 2)
    for slot, dims in ((4, keys), (5, values)):
        for axis in (1, 3) if node.has_input(slot) else ():
            node.demand(dims[axis], node.dims(slot, 4, 4)[axis], slot - 3, slot)
    for dim, size in zip((node.fact(3).dims or ())[::-1], shapes[-1][::-1], strict=False):
        if dim != 1:
            node.demand(size, dim, 0, 3)
    return None


def _refit_rotary(node: Refit) -> Shapes:
    length, width = node.dims(0, 3, 4)[-2:]
    # Its tables and attributes are made for the size of a head.
    node.demand(width, old_size(width), 0, 1)
    for slot in (3,) if node.has_input(3) else (1, 2):
        node.demand(length, node.dims(slot, 2)[1], 0, slot)
    if node.has_input(3):
        node.needs_room(add(node.start_of_count(3), length), old_size(node.dims(1, 2)[0]))
    return None


@lanes
def _attention(site: Site) -> Iterator[Lane]:
    yield Lane({**dict.fromkeys((0, 1, 2, 4, 5, 6), 0), **aligned(site, [3], 0, 4)}, 0, [3])


@lanes
def _rotary_embedding(site: Site) -> Iterator[Lane]:
    yield Lane(dict.fromkeys((0, 3) if site.has_input(3) else (0, 1, 2), 0), 0)


def _drop_broadcast_flag(node: NodeDraft) -> None:
    node.attributes.pop("broadcast", None)


def _gemm_bias(node: NodeDraft) -> None:
    if not node.input(2):
        node.set_input(2, node.constant("bias", [0], node.elem()))


def _only_matrices(node: NodeDraft) -> None:
    if len(node.dims()) != 2:
        raise NotConvertible("its first input is no matrix")


def _short_mask(node: NodeDraft) -> None:
    if node.input(3) and not node.input(6):
        keys = total(node.dims(slot, 2)[-2] for slot in (1, 4) if node.input(slot))
        if not same(node.dims(3, 1)[-1], keys):
            raise NotConvertible("its mask may be shorter than the keys, and would not be padded")


def _is_plain_attention(node: NodeView) -> bool:
    return node.operator.output_count < 4 and not node.has_attribute("softmax_precision")


_LAYER = OperatorEntry(family="layer")
_PRODUCT = _LAYER._replace(scaling=Scaling.CONTRACTION)
_MATMUL = _PRODUCT._replace(shape=_matmul_shape, batch=_matmul)

ROWS = [
    *rows("MatMul 1-13, MatMulInteger 10", _MATMUL),
    *rows("QLinearMatMul 10-21", _MATMUL._replace(trusts_reference=never)),
    *rows(
        "Gemm 1-29",
        _PRODUCT._replace(
            shape=_gemm_shape,
            batch=_gemm,
            upgrades={7: _drop_broadcast_flag},
            downgrades={11: _gemm_bias, 29: _only_matrices},
        ),
    ),
    *rows("Einsum 12-28", _PRODUCT._replace(shape=_einsum_shape, batch=_einsum)),
    *rows("Det 11-22", _LAYER._replace(batch=_matrices)),
    *rows(
        "Trilu 14",
        _LAYER._replace(
            shape=lambda node: node.dims(0, 2),
            batch=_matrices,
            moved_slots=[0],
            moved_types={FLOAT16, FLOAT, DOUBLE, INT64},
        ),
    ),
    *rows(
        "Attention 23-25",
        _LAYER._replace(
            shape=_attention_shape,
            refit=_refit_attention,
            position_slots=[3],
            batch=_attention,
            trusts_reference=_is_plain_attention,
            mask_slot=3,
            downgrades={24: _short_mask},
        ),
    ),
    *rows(
        "RotaryEmbedding 23",
        _LAYER._replace(
            shape=same_shape,
            refit=_refit_rotary,
            position_slots=[1, 2, 3],
            batch=_rotary_embedding,
            table_slots={3: 1},
        ),
    ),
    *rows("GroupedMatMul 29", OperatorEntry()),
    *rows(
        "LinearAttention 27-29",
        OperatorEntry(options={"update_rule": "linear gated delta gated_delta"}),
    ),
    *rows("FlexAttention 1", OperatorEntry(), "ai.onnx.preview"),
]
