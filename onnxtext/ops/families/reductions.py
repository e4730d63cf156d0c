"""Operators that combine the elements along some axes, none of which may hold the batch."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import reduce
from math import prod

from onnxtext.ops.batching.changes import Change, SetAttribute, Size, set_sizes
from onnxtext.ops.batching.lanes import Lane, axes_beside, beside_axis, lanes, shifted
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, axes_to_attribute, axes_to_input, no_negative_axes
from onnxtext.ops.dims import (
    Dim,
    Dims,
    add,
    at_most,
    is_resized,
    maximum,
    minimum,
    multiply,
    old_size,
)
from onnxtext.ops.entries import Sizes, ValueRule, as_dim
from onnxtext.ops.entry import OperatorEntry, Shapes, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import Entry
from onnxtext.ops.view import NodeView, counted_from_front, replaced


def _reduced_axes(node: NodeView) -> list[int]:
    axes = node.axes(1, node.rank())
    return axes if axes or node.attribute("noop_with_empty_axes") else [*range(node.rank())]


def _reduced(node: NodeView, axes: Container[int]) -> Dims:
    if node.attribute("keepdims"):
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(node.dims()))
    return tuple(dim for axis, dim in enumerate(node.dims()) if axis not in axes)


def _reduce_shape(node: NodeView) -> Shapes:
    if None in node.entries(1, "axes"):
        rank = node.rank() - (0 if node.attribute("keepdims") else len(node.entries(1)))
        return (None,) * rank if node.attribute("keepdims") or len(node.entries(1)) == 1 else [None]
    return _reduced(node, _reduced_axes(node))


def _combining(combine: Callable[[Dim, Dim], Dim]) -> ValueRule:
    def rule(node: NodeView, sizes: Sizes) -> list[Entry] | None:
        data = node.fact().data
        return [reduce(combine, map(as_dim, data))] if data and prod(sizes) == 1 else None

    return rule


def _top_k_shape(node: NodeView) -> Shapes:
    axis, wanted = node.axis(-1), node.size(1, "k")
    size = node.dims()[axis]
    node.require(
        not at_most(add(size, 1), wanted), f"k is {wanted}, more than the size {size}", 0, 1
    )
    return replaced(node.dims(), axis, wanted)


def _refit_top_k(node: Refit) -> Shapes:
    size, wanted = node.dims()[node.axis(-1)], node.size(1, "k")
    is_whole = is_resized(size) and wanted == old_size(size) and node.has_input(1)
    if is_whole and node.ask(f"its k of {wanted} was the whole axis", size, follow="it takes all"):
        node.set_sizes(1, [wanted := size])
    node.needs_room(wanted, size)
    return None


def _without(axis: int, reduced: list[int], site: Site) -> int:
    return axis if site.attribute("keepdims", 1) else axis - sum(each < axis for each in reduced)


@lanes
def _reduce(site: Site) -> Iterator[Lane]:
    rank, reduced = site.rank(), _reduced_axes(site)
    for axis in axes_beside(site, reduced):
        changes: tuple[Change, ...] = ()
        if axis < 0 and reduced:
            behind_the_batch = tuple(each + 1 for each in reduced)
            if site.opset < (13 if site.op_type == "ReduceSum" else 18):
                changes = (SetAttribute("axes", behind_the_batch),)
            else:
                changes = (set_sizes(site, 1, map(Size, behind_the_batch)),)
        if axis >= 0 or rank:
            yield Lane({0: axis}, _without(axis, reduced, site), changes=changes)


@lanes
def _arg_reduce(site: Site) -> Iterator[Lane]:
    reduced = [site.axis(0)]
    for axis in axes_beside(site, reduced):
        yield Lane({0: axis}, _without(axis, reduced, site), changes=shifted(site, axis, 0))


@lanes
def _cumulative(site: Site) -> Iterator[Lane]:
    (number,) = site.integers(1)
    used = counted_from_front(number, site.rank())
    for axis in axes_beside(site, [used]):
        if axis >= 0 or number != used:
            yield Lane({0: axis}, axis)


def _cumulative_shape(node: NodeView) -> Shapes:
    if isinstance(axis := node.size(1), int):
        counted_from_front(axis, node.rank())
    return node.dims()


def _k_to_input(node: NodeDraft) -> None:
    node.set_input(1, node.constant("k", [node.take("k")]))


def _sorted_top_k(node: NodeDraft) -> None:
    # Without `sorted` any order is right.
    node.attributes.pop("sorted", None)


def _k_to_attribute(node: NodeDraft) -> None:
    node.size(1)
    node.set(k=node.numbers(1)[0])
    del node.inputs[1:]


def _reduction(axes_input_since: int = 18, value: ValueRule | None = None) -> OperatorEntry:
    return OperatorEntry(
        _reduce_shape,
        value,
        batch=_reduce,
        family="reduction",
        size_slots=[1],
        upgrades={axes_input_since: axes_to_input},
        downgrades={11: no_negative_axes, axes_input_since: axes_to_attribute},
    )


def _loss_shape(node: NodeView) -> Shapes:
    scores = node.dims(0, 2)
    for slot, wanted in ((1, (scores[0], *scores[2:])), (2, scores[1:2])):
        for size, dim in zip(wanted, node.fact(slot).dims or (), strict=False):
            node.demand(size, dim, 0, slot)
    return [node.dims(1) if node.attribute("reduction") == b"none" else (), scores]


ROWS = [
    *rows(
        "ReduceL1 1-18, ReduceL2 1-18, ReduceLogSum 1-28, ReduceLogSumExp 1-28, ReduceMean 1-18,"
        "ReduceSumSquare 1-18",
        _reduction(),
    ),
    *rows("ReduceMax 1-20", _reduction(value=_combining(maximum))),
    *rows("ReduceMin 1-20", _reduction(value=_combining(minimum))),
    *rows("ReduceProd 1-18", _reduction(value=_combining(multiply))),
    *rows("ReduceSum 1-13", _reduction(13, _combining(add))),
    *rows(
        "ArgMax 1-13, ArgMin 1-13",
        OperatorEntry(
            lambda node: _reduced(node, [node.axis()]),
            searched_axes={0: lambda node: (node.dims()[node.axis()],)},
            batch=_arg_reduce,
            family="reduction",
            downgrades={11: no_negative_axes},
        ),
    ),
    *rows(
        "CumProd 26, CumSum 11-14",
        OperatorEntry(_cumulative_shape, batch=_cumulative, family="reduction"),
    ),
    *rows(
        "TopK 1-24",
        OperatorEntry(
            _top_k_shape,
            refit=_refit_top_k,
            searched_axes={1: lambda node: (node.dims()[node.axis(-1)],)},
            trusts_reference=lambda node: bool(node.attribute("sorted", 1)),
            batch=beside_axis,
            family="reduction",
            size_slots=[1],
            upgrades={10: _k_to_input},
            downgrades={10: _k_to_attribute, 11: _sorted_top_k},
        ),
    ),
    *rows(
        "NegativeLogLikelihoodLoss 12-22, SoftmaxCrossEntropyLoss 12-13",
        OperatorEntry(
            shape=_loss_shape,
            trusts_reference=lambda node: not node.has_input(2),
            options={"reduction": "none sum mean"},
        ),
    ),
]
