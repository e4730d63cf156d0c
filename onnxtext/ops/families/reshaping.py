"""The operators that are special cases of Reshape, and those that read a shape."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.changes import Become, Change, Option, SetAttribute, Size, set_sizes
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import (
    NodeDraft,
    axes_to_attribute,
    axes_to_input,
    count_from_front,
    no_negative_axes,
)
from onnxtext.ops.dims import Dims, differ, flattened, is_resized, minimum, old_size, product
from onnxtext.ops.entries import unchanged_entries
from onnxtext.ops.entry import OperatorEntry, Shapes, never, rows
from onnxtext.ops.families.reshape import placements, target_for
from onnxtext.ops.view import NodeView, Strictness, Unknown


def _dropped(node: NodeView) -> list[int]:
    """The axes that a Squeeze drops."""
    dims = node.dims()
    if listed := node.axes(1, len(dims)):
        return listed
    # ONNX drops no axis for an empty list, and onnxruntime all that it can.
    is_disputed = 1 in dims and (node.has_input(1) or node.has_attribute("axes"))
    if is_disputed or not all(old_size(dim) == 1 or differ(old_size(dim), 1) for dim in dims):
        node.lack("sizes", 0)
    for dim in filter(is_resized, dims):
        node.demand(minimum(dim, 2), minimum(old_size(dim), 2), 0, strictness=Strictness.WHOLE)
    return [axis for axis, dim in enumerate(dims) if old_size(dim) == 1]


def _squeeze_shape(node: NodeView) -> Shapes:
    try:
        dropped = _dropped(node)
    except Unknown:
        return [None]
    for axis in dropped:
        node.equal(node.dims()[axis], 1, f"the size of axis {axis} and the 1 that it needs", 0)
    return tuple(dim for axis, dim in enumerate(node.dims()) if axis not in dropped)


def _added(node: NodeView) -> list[int]:
    axes = node.axes(1, node.rank() + len(node.entries(1, "axes")))
    node.require(len({*axes}) == len(axes), "an axis is listed twice", 1)
    return axes


def _unsqueeze_shape(node: NodeView) -> Shapes:
    rank, dims = node.rank() + len(node.entries(1, "axes")), iter(node.dims())
    if None in node.entries(1, "axes"):
        return (None,) * rank
    added = _added(node)
    return tuple(1 if axis in added else next(dims) for axis in range(rank))


def _cut(node: NodeView) -> int:
    return node.rank() if node.attribute("axis") == node.rank() else node.axis()


def _flatten_shape(node: NodeView) -> Shapes:
    if node.fact().dims is None:
        return (None, None)
    return (flattened(node.dims()[: _cut(node)]), flattened(node.dims()[_cut(node) :]))


def _measured(node: NodeView) -> Dims:
    return node.dims()[node.attribute("start") : node.attribute("end")]


def _shape_shape(node: NodeView) -> Shapes:
    return (None if node.fact().dims is None else len(_measured(node)),)


def _as_reshape(site: Site, batch: Batch, before: Layout, after: Layout) -> Iterator[Option]:
    source, target = site.input(0).dims, site.result.dims
    if batch.resized(before, source) == batch.resized(after, target):
        yield Option({0: before}, (after,), (Become("Identity"),))
    elif (sizes := target_for(target, after, batch)) is not None:
        yield Option({0: before}, (after,), (Become("Reshape", sizes),))


def _set_axes(site: Site, axes: list[int]) -> Change:
    if not axes:
        return Become("Identity")
    if site.opset < 13:
        return SetAttribute("axes", tuple(axes))
    return set_sizes(site, 1, map(Size, axes))


def _squeeze(site: Site, batch: Batch) -> Iterator[Option]:
    dims = site.input(0).dims
    listed = site.axes(1, len(dims))
    dropped = _dropped(site)
    kept = [axis for axis in range(len(dims)) if axis not in dropped]
    for before in site.input(0).layouts if site.batched_slots == [0] else ():
        if before.axis in kept:
            # Without a list it would drop the batch too, whenever that is 1.
            changes = () if listed else (_set_axes(site, dropped),)
            yield Option({0: before}, (Layout(kept.index(before.axis), before.outer),), changes)
        elif before == PREPENDED:
            yield Option({0: before}, (before,), (_set_axes(site, [n + 1 for n in dropped]),))
        elif all(axis > before.axis for axis in kept):
            others = [axis for axis in dropped if axis != before.axis]
            yield Option({0: before}, (PREPENDED,), (_set_axes(site, others),))
    for pair in placements(site, batch):
        yield from _as_reshape(site, batch, *pair)


def _unsqueeze(site: Site, batch: Batch) -> Iterator[Option]:
    rank = len(site.result.dims)
    added = _added(site)
    kept = [axis for axis in range(rank) if axis not in added]
    for before in site.input(0).layouts if site.batched_slots == [0] else ():
        if before != PREPENDED:
            yield Option({0: before}, (Layout(kept[before.axis], before.outer),))
            continue
        if 0 in added:
            yield Option({0: before}, (Layout(0),), (_set_axes(site, [n for n in added if n]),))
        yield Option({0: before}, (before,), (_set_axes(site, [n + 1 for n in added]),))
    for pair in placements(site, batch):
        yield from _as_reshape(site, batch, *pair)


def _flatten(site: Site, batch: Batch) -> Iterator[Option]:
    cut = _cut(site)
    pairs = list(placements(site, batch))
    for before, after in pairs:
        if before.axis == 0 == after.axis == cut and site.input(0).dims[0] == 1:
            yield Option({0: before}, (after,), (SetAttribute("axis", 1),))
        elif before != PREPENDED and after.axis == (before.axis >= cut):
            yield Option({0: before}, (after,))
    for pair in pairs:
        yield from _as_reshape(site, batch, *pair)


def _measure(site: Site, batch: Batch) -> Iterator[Option]:
    for layout in site.input(0).layouts:
        if layout != PREPENDED or site.kind == "Size":
            yield Option({0: layout}, ())


def _negative_new_axes(node: NodeDraft) -> None:
    count_from_front(node, "axes", len(node.attribute("axes")))


def _part_of_shape(node: NodeDraft) -> None:
    start, end = node.take("start"), node.take("end", _LAST)
    if (start, end) != (0, _LAST):
        node.after("Slice", node.constant("starts", [start]), node.constant("ends", [end]))


_LAST = 2**63 - 1
_VIEW = OperatorEntry(
    value=unchanged_entries,
    size_slots=[1],
    moved_slots=[0],
    keeps_order=True,
    upgrades={13: axes_to_input},
)
_MEASURE = OperatorEntry(batch=_measure, family="measure", any_type_slot=0)

ROWS = [
    *rows(
        "Squeeze 1-25",
        _VIEW._replace(
            shape=_squeeze_shape,
            batch=_squeeze,
            # Runtimes disagree on an empty list of axes, and the shape rule covers all else.
            trusts_reference=never,
            downgrades={11: no_negative_axes, 13: axes_to_attribute},
        ),
    ),
    *rows(
        "Unsqueeze 1-25",
        _VIEW._replace(
            shape=_unsqueeze_shape,
            batch=_unsqueeze,
            downgrades={11: _negative_new_axes, 13: axes_to_attribute},
        ),
    ),
    *rows(
        "Flatten 1-25",
        _VIEW._replace(
            shape=_flatten_shape, batch=_flatten, upgrades={}, downgrades={11: no_negative_axes}
        ),
    ),
    *rows(
        "Shape 1-25",
        _MEASURE._replace(
            shape=_shape_shape,
            value=lambda node, sizes: _measured(node),
            downgrades={15: _part_of_shape},
        ),
    ),
    *rows(
        "Size 1-25",
        _MEASURE._replace(shape=lambda node: (), value=lambda node, sizes: [product(node.dims())]),
    ),
]
