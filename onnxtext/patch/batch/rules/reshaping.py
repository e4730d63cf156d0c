"""Operators that keep the order of the elements and change only the shape."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from onnxtext.graph.types import Dims
from onnxtext.patch.batch.changes import (
    Become,
    Change,
    Move,
    Option,
    Rule,
    SetAttribute,
    Size,
    old_sizes,
    present_sizes,
    set_sizes,
)
from onnxtext.patch.batch.layout import PREPENDED, Batch, Layout
from onnxtext.patch.batch.sites import Site

_COPY, _REST = Size(0), Size(-1)


def _placements(site: Site, batch: Batch) -> Iterator[tuple[Layout, Layout]]:
    """Pairs of layouts in the input and output. An axis of its own suits the batch best."""
    if site.batched_slots != [0]:
        return
    source, target = site.input(0), site.result.dims
    for before in source.layouts:
        found = batch.reshaped(before, source.dims, target)
        alone = [layout for layout in found if batch.fills(layout, target)]
        staying = [layout for layout in alone if layout.axis == before.axis]
        yield from ((before, after) for after in dict.fromkeys([*staying, *alone, *found]))


def _reshape(site: Site, batch: Batch) -> list[Option]:
    present = present_sizes(site, 1, "shape")
    scaling = site.input(1).scaling if site.has_input(1) else ()
    if site.has_input(1) and not site.input(1).producer and site.input(1).fact.data is None:
        raise LookupError("the caller gives the target")
    options = []
    for before, after in _placements(site, batch):
        changes = _retargeted(site, batch, present, before, after)
        if changes is not None:
            options.append(Option({0: before}, (after,), changes))
    for move, after in _transpositions(site, batch):
        changes = _retargeted(site, batch, present, move.target, after)
        if changes is not None and present[0] != _REST:
            options.append(Option({0: move.source}, (after,), (move, *changes)))
    if scaling:
        # The target was computed from the batch size, which shows where its author meant it.
        options.sort(key=lambda it: it.outputs[0].axis < 0 or not scaling[it.outputs[0].axis])
    return options


def _transpositions(site: Site, batch: Batch) -> Iterator[tuple[Move, Layout]]:
    """Optimizers write a Transpose that only moves a batch of 1 as a Reshape."""
    source, target = site.input(0).dims, site.result.dims
    is_static = all(isinstance(dim, int) for dim in (*source, *target))
    if batch.old > 1 or not is_static or site.batched_slots != [0]:
        return
    units = [Layout(axis) for axis, dim in enumerate(target[:-1]) if dim == 1]
    if source.count(1) > target.count(1):
        # The batch's 1 may be one that was dropped, unless the target begins with a 1.
        units = [unit for unit in units if unit.axis == 0]
    if not units or any(batch.fills(after, target) for _, after in _placements(site, batch)):
        return
    for before, after in product(site.input(0).layouts, units):
        for way in batch.reshaped(after, target, source)[:1]:
            yield Move(0, before, way, source), after


def _retargeted(
    site: Site, batch: Batch, present: list[Size], before: Layout, after: Layout
) -> tuple[Change, ...] | None:
    source, target = site.input(0).dims, site.result.dims
    copies = not site.attribute("allowzero")
    wanted = old_sizes(site, 1, "shape", grown=after.axis)
    for axis, size in enumerate(wanted):
        if size.number == -1:
            wanted[axis] = _REST
        elif size.number == 0 and copies:
            dim = target[axis]
            is_in_place = PREPENDED not in (before, after)
            if is_in_place and (axis == before.axis) == (axis == after.axis):
                wanted[axis] = _COPY
            elif isinstance(dim, int):
                wanted[axis] = Size(dim, axis == after.axis)
            else:
                return None
    if after == PREPENDED:
        wanted.insert(0, Size(1, 1))
    axis, extra = max(after.axis, 0), ()
    is_static = isinstance(batch.new, int) and wanted[axis].number is not None
    if wanted != present and wanted[axis].power and not is_static:
        is_same_axis = max(before.axis, 0) == axis and _size(source, before) == _size(target, after)
        if is_same_axis and (copies or (_REST in wanted and _COPY not in wanted)):
            wanted[axis] = _COPY
            extra = () if copies else (SetAttribute("allowzero", 0),)  # type: ignore[assignment]
        else:
            _leave_open(wanted, axis, (1, *target) if after == PREPENDED else target)
    return (set_sizes(site, 1, wanted, "shape"), *extra)


def _size(dims: Dims, layout: Layout) -> Any:
    return 1 if layout == PREPENDED else dims[layout.axis]


def _leave_open(wanted: list[Size], axis: int, dims: Dims) -> None:
    """Give a target's -1 to the batch's axis, if no other axis needs it."""
    if _REST in wanted:
        holder = wanted.index(_REST)
        dim = dims[holder]
        if not isinstance(dim, int):
            return
        wanted[holder] = Size(dim)
    if 0 not in dims:
        wanted[axis] = _REST


def target_for(dims: Dims, layout: Layout, batch: Batch) -> tuple[Size, ...] | None:
    """A Reshape target that gives a tensor this layout, unless too many dims are unknown."""
    whole = (1, *dims) if layout == PREPENDED else dims
    axis = max(layout.axis, 0)
    wanted = [
        Size(dim, index == axis) if isinstance(dim, int) else _REST
        for index, dim in enumerate(whole)
    ]
    if wanted.count(_REST) > 1 or 0 in dims:
        return None
    if isinstance(batch.new, str):
        _leave_open(wanted, axis, whole)
    return tuple(wanted)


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
    dropped = listed or [axis for axis, dim in enumerate(dims) if dim == 1]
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
    for pair in _placements(site, batch):
        yield from _as_reshape(site, batch, *pair)


def _unsqueeze(site: Site, batch: Batch) -> Iterator[Option]:
    rank = len(site.result.dims)
    added = site.axes(1, rank)
    kept = [axis for axis in range(rank) if axis not in added]
    for before in site.input(0).layouts if site.batched_slots == [0] else ():
        if before != PREPENDED:
            yield Option({0: before}, (Layout(kept[before.axis], before.outer),))
            continue
        if 0 in added:
            yield Option({0: before}, (Layout(0),), (_set_axes(site, [n for n in added if n]),))
        yield Option({0: before}, (before,), (_set_axes(site, [n + 1 for n in added]),))
    for pair in _placements(site, batch):
        yield from _as_reshape(site, batch, *pair)


def _flatten(site: Site, batch: Batch) -> Iterator[Option]:
    cut = site.axis_attribute(1)
    pairs = list(_placements(site, batch))
    for before, after in pairs:
        if before.axis == 0 == after.axis == cut and site.input(0).dims[0] == 1:
            yield Option({0: before}, (after,), (SetAttribute("axis", 1),))
        elif before != PREPENDED and after.axis == (before.axis >= cut):
            yield Option({0: before}, (after,))
    for pair in pairs:
        yield from _as_reshape(site, batch, *pair)


def _shape(site: Site, batch: Batch) -> Iterator[Option]:
    for layout in site.input(0).layouts:
        if layout != PREPENDED or site.kind == "Size":
            yield Option({0: layout}, ())


RULES: dict[str, Rule] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": _shape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}
