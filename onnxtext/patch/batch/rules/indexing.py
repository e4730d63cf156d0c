"""Operators that read or write at indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from onnxtext.patch.batch.changes import Offset, Option, Repeat, Rule, Size
from onnxtext.patch.batch.layout import PREPENDED, Batch, Layout
from onnxtext.patch.batch.rules.lanes import Lane, along, axes_beside, lanes, shifted
from onnxtext.patch.batch.sites import Site


def _gather(site: Site, batch: Batch) -> Iterator[Option]:
    indexed, depth = site.axis_attribute(0), site.rank(1)
    found = [Lane({1: axis}, indexed + axis) for axis in range(depth)]
    for axis in axes_beside(site, [indexed]):
        result = axis + (depth - 1) * (axis > indexed)
        found.append(Lane({0: axis}, result, changes=shifted(site, axis, 0)))
    if indexed == 0:
        found.append(Lane({1: -1}, -1))
    yield from along(site, batch, found)
    for data, offset in _offsets(site, batch, [indexed], depth):
        if offset.layout != PREPENDED or indexed == 0:
            result_layout = Layout(indexed + offset.layout.axis)
            yield Option(_inputs(site, data, offset.layout), (result_layout,), (offset,))


def _gather_nd(site: Site, batch: Batch) -> Iterator[Option]:
    shared, depth = site.attribute("batch_dims", 0), site.rank(1) - 1
    width: Any = site.input(1).dims[-1]
    indexed = range(shared, shared + width)
    found = [Lane({0: axis, 1: axis}, axis) for axis in range(shared)]
    found += [Lane({1: axis}, axis) for axis in range(shared, depth)]
    found += [Lane({0: n}, n - indexed.stop + depth) for n in range(indexed.stop, site.rank())]
    yield from along(site, batch, found)
    for data, offset in _offsets(site, batch, indexed, depth):
        if not shared or offset.layout.axis >= shared:
            yield Option(_inputs(site, data, offset.layout), (offset.layout,), (offset,))


def _scatter_nd(site: Site, batch: Batch) -> Iterator[Option]:
    depth = site.rank(1) - 1
    width: Any = site.input(1).dims[-1]
    found = (Lane({0: n, 2: n - width + depth}, n) for n in range(width, site.rank()))
    yield from along(site, batch, found)
    for data, offset in _offsets(site, batch, range(width), depth, writes=True):
        layouts = {0: data, 2: offset.layout}
        inputs = _inputs(site, data, offset.layout)
        repeats = [Repeat(n, layouts[n], site.input(n).dims) for n in layouts if n not in inputs]
        yield Option(inputs, (data,), (*repeats, offset))


def _inputs(site: Site, data: Layout, others: Layout) -> dict[int, Layout]:
    return {slot: others if slot else data for slot in site.batched_slots}


def _offsets(
    site: Site, batch: Batch, indexed: Sequence[int], depth: int, *, writes: bool = False
) -> Iterator[tuple[Layout, Offset]]:
    """The ways to index the batch's own axis: its layout in the data, and the indices' edit.

    The indices count within one sample, so they must be moved to where each sample begins.
    """
    data, indices = site.input(0), site.input(1)
    if not data.is_batched and not writes:
        return
    places = [Layout(axis) for axis in range(depth) if indices.dims[axis] == batch.old]
    places += [PREPENDED] * (batch.old == 1)
    for column, axis in enumerate(indexed):
        layout = Layout(axis)
        if layout in data.layouts if data.is_batched else batch.fills(layout, data.dims):
            extent = tuple(_one_sample(site, batch, each, each == axis) for each in indexed)
            yield from ((layout, Offset(1, place, extent, column)) for place in places)


def _one_sample(site: Site, batch: Batch, axis: int, has_batch: bool) -> Size:
    dim = site.input(0).dims[axis]
    if isinstance(dim, int):
        return Size(dim // batch.old if has_batch else dim)
    return Size(None, -has_batch, axis)


@lanes
def _by_element(site: Site) -> Iterator[Lane]:
    slots = range(len(site.inputs))
    for axis in axes_beside(site, [site.axis_attribute(0)]):
        yield Lane(dict.fromkeys(slots, axis), axis, changes=shifted(site, axis, 0))
    if site.kind == "GatherElements":
        yield Lane({1: site.axis_attribute(0)}, site.axis_attribute(0))


@lanes
def _one_hot(site: Site) -> Iterator[Lane]:
    added = range(site.rank() + 1)[site.attribute("axis", -1)]
    for axis in axes_beside(site, ()):
        yield Lane({0: axis}, axis + (axis >= added), changes=shifted(site, axis, -1))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("GatherElements", "Scatter", "ScatterElements"), _by_element),
    "Gather": _gather,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ScatterND": _scatter_nd,
}
