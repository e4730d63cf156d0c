"""Operators that reorder, join, cut or repeat along axes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnxtext.graph.application import slice_indices
from onnxtext.graph.folding import multiply
from onnxtext.graph.shape_rules import quotient
from onnxtext.patch.batch.changes import (
    Change,
    Option,
    Repeat,
    Rule,
    SetAttribute,
    Size,
    old_sizes,
    present_sizes,
    set_sizes,
)
from onnxtext.patch.batch.layout import PREPENDED, Batch, Layout, size_at
from onnxtext.patch.batch.rules.lanes import Lane, aligned, along, axes_beside, lanes, shifted
from onnxtext.patch.batch.sites import Site

_END = (1 << 31) - 1
"""A Slice bound behind any axis, which fits both types of index."""


def _data_layouts(site: Site) -> list[Layout]:
    """The first input's layouts, provided that no other input holds samples."""
    return site.input(0).layouts if site.batched_slots == [0] else []


@lanes
def _transpose(site: Site) -> Iterator[Lane]:
    order = site.attribute("perm", range(site.rank())[::-1])
    for axis, source in enumerate(order):
        yield Lane({0: source}, axis)
    yield Lane({0: -1}, -1, changes=(SetAttribute("perm", (0, *(n + 1 for n in order))),))


def _concat(site: Site, batch: Batch) -> Iterator[Option]:
    joined, slots = site.axis_attribute(1), range(len(site.inputs))
    for axis in axes_beside(site, [joined]):
        lane = Lane(dict.fromkeys(slots, axis), axis, changes=shifted(site, axis, 1))
        yield from along(site, batch, [lane])
    # Along the batch's own axis, the parts count as more of the factor before the batch.
    first = site.input(site.batched_slots[0])
    for layout in first.layouts:
        if layout.axis != joined:
            continue
        block = [batch.old, batch.inner(layout, first.dims)]
        outers: Any = [quotient([site.input(slot).dims[joined]], block) for slot in slots]
        if all(isinstance(outer, int) and outer for outer in outers):
            layouts = [Layout(joined, outer) for outer in outers]
            inputs = {slot: layouts[slot] for slot in site.batched_slots}
            repeats = (Repeat(n, layouts[n], site.input(n).dims) for n in slots if n not in inputs)
            yield Option(inputs, (Layout(joined, sum(outers)),), tuple(repeats))


def _split(site: Site, batch: Batch) -> Iterator[Option]:
    cut = site.axis_attribute(0)
    for axis in axes_beside(site, [cut]):
        yield from along(site, batch, [Lane({0: axis}, axis, changes=shifted(site, axis, 0))])
    for layout in _data_layouts(site):
        if layout.axis != cut or not all(site.outputs):
            continue
        block = [batch.old, batch.inner(layout, site.input(0).dims)]
        parts: Any = [tensor.dims[cut] for tensor in site.outputs if tensor]
        outers: Any = [quotient([part], block) for part in parts]
        if not all(isinstance(outer, int) and outer for outer in outers):
            continue
        layouts = tuple(Layout(cut, outer) for outer in outers)
        if site.entries(1, "split"):
            sizes = set_sizes(site, 1, (Size(part, 1) for part in parts), "split")
            yield Option({0: layout}, layouts, (sizes,))
        elif len({*parts}) == 1:
            yield Option({0: layout}, layouts)


def _slice(site: Site, batch: Batch) -> Iterator[Option]:
    bounds = site.application.slices(site.rank())
    if bounds is None:
        return
    for layout in _data_layouts(site):
        if layout == PREPENDED:
            axes = set_sizes(site, 3, (Size(axis + 1) for axis in bounds), "axes")
            change = SetAttribute("axes", tuple(n + 1 for n in bounds)) if site.opset < 10 else axes
            yield Option({0: layout}, (layout,), (change,))
        elif layout.axis not in bounds:
            yield Option({0: layout}, (layout,))
        else:
            index = list(bounds).index(layout.axis)
            yield from _slice_of_batch(site, batch, layout, index, bounds[layout.axis])


def _slice_of_batch(
    site: Site, batch: Batch, layout: Layout, index: int, bounds: tuple[Any, Any, Any]
) -> Iterator[Option]:
    """A Slice along the batch's axis must take all samples alike."""
    dims = site.input(0).dims
    dim, (start, end, step) = dims[layout.axis], bounds
    starts, ends = old_sizes(site, 1, "starts"), old_sizes(site, 2, "ends")
    is_open = isinstance(end, int) and end >= _END
    if step != 1:
        return
    if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int):
        taken = slice_indices(dim, start, end, 1)
        block = multiply(batch.old, batch.inner(layout, dims))
        if not taken or taken.start % block or len(taken) % block:
            return
        result = Layout(layout.axis, len(taken) // block)
        starts[index] = Size(taken.start, bool(taken.start))
        is_whole = taken.stop == dim
        grown = Size(taken.stop, 1)
    elif start == 0 and (is_open or end == dim):
        result, is_whole, grown = layout, True, old_sizes(site, 2, "ends", index)[index]
    else:
        return
    if not is_open:
        is_cheap = isinstance(batch.new, int) and grown.number is not None
        is_right = present_sizes(site, 2, "ends")[index] == grown
        ends[index] = grown if is_cheap or is_right or not is_whole else Size(_END)
    changes = set_sizes(site, 1, starts, "starts"), set_sizes(site, 2, ends, "ends")
    yield Option({0: layout}, (result,), changes)


def _expand(site: Site, batch: Batch) -> Iterator[Option]:
    rank, present = len(site.result.dims), present_sizes(site, 1)
    for axis in (*range(rank), -1):
        index = axis - rank + len(present)
        wanted = old_sizes(site, 1, grown=index)
        if index >= 0 and wanted[index] != present[index]:
            is_cheap = isinstance(batch.new, int) and wanted[index].number not in (None, 1)
            wanted[index] = wanted[index] if is_cheap else Size(1)
        lane = Lane(aligned(site, [0], axis, rank), axis, [0], (set_sizes(site, 1, wanted),))
        yield from along(site, batch, [lane])


def _tile(site: Site, batch: Batch) -> Iterator[Option]:
    for layout in _data_layouts(site) if site.opset >= 6 else ():
        if layout == PREPENDED:
            repeats = set_sizes(site, 1, [Size(1), *old_sizes(site, 1)])
            yield Option({0: layout}, (layout,), (repeats,))
        elif outer := multiply(layout.outer, site.entries(1)[layout.axis]):
            yield Option({0: layout}, (Layout(layout.axis, outer),))


@lanes
def _pad(site: Site) -> Iterator[Lane]:
    rank = site.rank()
    pads = site.entries(1, "pads")
    axes = site.axes(3, rank) or range(rank)
    margins = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    return (Lane({0: axis}, axis) for axis in range(rank) if margins.get(axis, (0, 0)) == (0, 0))


def _resize(site: Site, batch: Batch) -> Iterator[Option]:
    dims = site.input(0).dims
    axes = [range(len(dims))[axis] for axis in site.attribute("axes", range(len(dims)))]
    sizes = site.entries(3)
    is_plain = site.attribute("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    crops = site.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize"
    for layout in _data_layouts(site):
        changes: tuple[Change, ...] = ()
        if layout.axis in axes:
            index = axes.index(layout.axis)
            if crops and site.entries(1)[index :: len(axes)] != (0, 1):
                continue
            if sizes and is_plain and sizes[index] == size_at(dims, layout.axis):
                changes = (set_sizes(site, 3, old_sizes(site, 3, grown=index)),)
            elif sizes or site.entries(1 if site.opset < 11 else 2, "scales")[index] != 1:
                continue
        if layout != PREPENDED:
            yield Option({0: layout}, (layout,), changes)


@lanes
def _reverse_sequence(site: Site) -> Iterator[Lane]:
    axis = site.attribute("batch_axis", 1)
    yield Lane({0: axis, 1: 0}, axis)


RULES: dict[str, Rule] = {
    "Concat": _concat,
    "Expand": _expand,
    "Pad": _pad,
    "Resize": _resize,
    "ReverseSequence": _reverse_sequence,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
    "Upsample": _resize,
}
