"""Convolutions, matrix products, attention, recurrent cells and the like."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.patch.batch.changes import Option, Rule, old_sizes, set_sizes
from onnxtext.patch.batch.layout import Batch
from onnxtext.patch.batch.rules.lanes import (
    EVERY_SLOT,
    Lane,
    aligned,
    along,
    lanes,
    leading,
)
from onnxtext.patch.batch.sites import Site

_BATCH_FIRST = """
    AveragePool Col2Im Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
    GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN QLinearConv SpaceToDepth STFT
"""
_ROW_BY_ROW = """
    Imputer LinearClassifier LinearRegressor Normalizer Scaler SVMClassifier SVMRegressor
    TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
"""


@lanes
def _one_result(site: Site) -> Iterator[Lane]:
    """MaxPool's indices count through the whole batch, and a norm in training averages over it."""
    others = [it for it in site.outputs[1:] if it and (it.readers or site.kind != "MaxPool")]
    if not others and not site.attribute("training_mode"):
        yield Lane({0: 0}, 0)


@lanes
def _rows(site: Site) -> Iterator[Lane]:
    if site.rank() == 2:
        yield Lane({0: 0}, 0)


@lanes
def _matrices(site: Site) -> Iterator[Lane]:
    return (Lane({0: axis}, axis) for axis in (*range(site.rank() - 2), -1))


@lanes
def _fourier(site: Site) -> Iterator[Lane]:
    (used,) = site.entries(2) or [site.attribute("axis", 1 if site.opset < 20 else -2)]
    axes = range(site.rank())
    return (Lane({0: axis}, axis) for axis in axes[:-1] if axis != axes[used])  # type: ignore[index]


def _affine_grid(site: Site, batch: Batch) -> Iterator[Option]:
    size = set_sizes(site, 1, old_sizes(site, 1, grown=0))
    return along(site, batch, [Lane({0: 0}, 0, changes=(size,))])


@lanes
def _gemm(site: Site) -> Iterator[Lane]:
    yield Lane({0: site.attribute("transA", 0), **aligned(site, [2], 0, 2)}, 0, [2])
    yield Lane({1: 1 - site.attribute("transB", 0), **aligned(site, [2], 1, 2)}, 1, [2])


@lanes
def _matmul(site: Site) -> Iterator[Lane]:
    left, right = 0, 3 if site.kind == "QLinearMatMul" else 1
    ranks = {left: site.rank(left), right: site.rank(right)}
    # A vector takes no part in the stacking, and adds no row or column.
    stacks = max(*ranks.values(), 2) - 2
    stacked = {slot: rank - 2 for slot, rank in ranks.items() if rank > 1}
    for axis in range(stacks):
        yield Lane({slot: axis - stacks + own for slot, own in stacked.items()}, axis, EVERY_SLOT)
    if left in stacked:
        yield Lane({left: ranks[left] - 2}, stacks)
    elif not stacks:
        yield Lane({left: -1}, -1)
    if right in stacked:
        yield Lane({right: ranks[right] - 1}, len(site.result.dims) - 1)
    if stacked:
        yield Lane({slot: own - stacks - 1 for slot, own in stacked.items()}, -1, EVERY_SLOT)


@lanes
def _einsum(site: Site) -> Iterator[Lane]:
    operands, arrow, result = site.attribute("equation").decode().replace(" ", "").partition("->")
    if not arrow:
        letters = [letter for letter in operands if letter.isalpha()]
        once = sorted(letter for letter in letters if letters.count(letter) == 1)
        result = "..." * ("..." in operands) + "".join(once)
    terms = [_labels(term, site.rank(slot)) for slot, term in enumerate(operands.split(","))]
    for axis, label in enumerate(_labels(result, len(site.result.dims))):
        if all(term.count(label) <= 1 for term in terms):
            inputs = {slot: term.index(label) for slot, term in enumerate(terms) if label in term}
            yield Lane(inputs, axis, EVERY_SLOT if isinstance(label, int) else ())


def _labels(term: str, rank: int) -> list[str | int]:
    """A label for each axis. Those under an ellipsis are numbered from its end."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@lanes
def _attention(site: Site) -> Iterator[Lane]:
    yield Lane({**dict.fromkeys((0, 1, 2, 4, 5, 6), 0), **aligned(site, [3], 0, 4)}, 0, [3])


@lanes
def _rotary_embedding(site: Site) -> Iterator[Lane]:
    yield Lane(dict.fromkeys((0, 3) if site.has_input(3) else (0, 1, 2), 0), 0)


@lanes
def _recurrent(site: Site) -> Iterator[Lane]:
    if site.attribute("layout"):
        yield Lane({0: 0, 4: 0, 5: 0, 6: 0}, 0)
    else:
        yield Lane({0: 1, 4: 0, 5: 1, 6: 1}, (2, 1, 1))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_BATCH_FIRST.split(), leading(0)),
    **{f"ai.onnx.ml.{name}": _rows for name in _ROW_BY_ROW.split()},
    **dict.fromkeys(("BatchNormalization", "MaxPool"), _one_result),
    **dict.fromkeys(("Det", "Trilu"), _matrices),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    "AffineGrid": _affine_grid,
    "Attention": _attention,
    "DeformConv": leading(0, 2, 4),
    "DFT": _fourier,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "GridSample": leading(0, 1),
    "RotaryEmbedding": _rotary_embedding,
}
