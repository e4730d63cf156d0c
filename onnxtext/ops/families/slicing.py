"""Operators that cut along axes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from onnxtext.ops.batching.changes import (
    Option,
    SetAttribute,
    Size,
    old_sizes,
    present_sizes,
    set_sizes,
)
from onnxtext.ops.batching.lanes import Lane, along, axes_beside, data_layouts, shifted
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import (
    NodeDraft,
    NotConvertible,
    count_from_front,
    no_negative_axes,
    to_attribute,
    to_input,
)
from onnxtext.ops.dims import (
    Dim,
    Dims,
    add,
    as_size,
    at_most,
    ceil_divide,
    differ,
    exact_quotient,
    floor_divide,
    is_resized,
    joined,
    maximum,
    minimum,
    multiply,
    new_size,
    old_size,
    pieces_of,
    quotient,
    same,
    subtract,
    total,
)
from onnxtext.ops.entries import Sizes, pick, whole_axes
from onnxtext.ops.entry import OperatorEntry, Shapes, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import Entry
from onnxtext.ops.view import TO_THE_END, NodeView, Strictness, Unknown, replaced

Bounds = tuple[Dim, Dim, Dim]
"""A start, an end and a step."""


def _bounds(node: NodeView) -> dict[int, Bounds]:
    starts, ends = node.sizes(1, "starts"), node.sizes(2, "ends")
    has_axes = node.has_input(3) or node.has_attribute("axes")
    axes = node.axes(3, node.rank()) if has_axes else range(len(starts))
    steps = node.sizes(4) if node.has_input(4) else (1,) * len(starts)
    is_sound = len(starts) == len(ends) == len(steps) == len({*axes}) == len(axes) <= node.rank()
    node.require(is_sound, "starts, ends, axes and steps must have one entry for each axis", 1, 2)
    node.require(0 not in steps, "a step is 0", 4)
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def _indices(size: int, start: int, end: int, step: int) -> range:
    """Unlike Python, Slice clamps a backward start to the first index."""
    return range(size)[0 if step < 0 and start < -size else start : end : step]


def _position(bound: Dim, size: Dim) -> Dim:
    """A bound counted from the front. It may still lie outside the axis."""
    if at_most(TO_THE_END, bound):
        return size
    if at_most(bound, -TO_THE_END):
        return 0
    is_negative = minimum(maximum(multiply(bound, -1), 0), 1)
    return bound if at_most(0, bound) else add(bound, multiply(size, is_negative))


def _length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    # onnxruntime reads the largest number as "to the end" also when going backward, unlike ONNX.
    if not isinstance(step, int) or (step < 0 and at_most(TO_THE_END, end)):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(_indices(size, start, end, step))
    if step < 0:
        is_whole = (start == -1 or at_most(TO_THE_END, start)) and at_most(end, -TO_THE_END)
        return ceil_divide(size, -step) if is_whole else None
    first, last = maximum(_position(start, size), 0), minimum(size, _position(end, size))
    return ceil_divide(maximum(subtract(last, first), 0), step)


def _slice_shape(node: NodeView) -> Shapes:
    dims = node.dims()
    try:
        bounds = _bounds(node)
    except Unknown:
        return (None,) * len(dims)
    return tuple(_length(dim, *bounds[at]) if at in bounds else dim for at, dim in enumerate(dims))


def _sliced(node: NodeView, sizes: Sizes) -> list[Entry] | None:
    indices = whole_axes(node)
    for axis, (start, end, step) in _bounds(node).items():
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(step, int)):
            return None
        indices[axis] = _indices(len(indices[axis]), start, end, step)
    return pick(node.fact(), indices)


def _cut(node: NodeView, arrays: list[Any]) -> Any:
    data = arrays[0]
    bounds: dict[int, Any] = _bounds(node)
    for axis, (start, end, step) in bounds.items():
        if _length(data.shape[axis], start, end, step) is None:
            raise Unknown
        taken = _indices(data.shape[axis], start, end, step)
        stop = None if taken.stop < 0 and taken else taken.stop
        data = data[(*[slice(None)] * axis, slice(taken.start, stop, step))]
    return data


def _follow_slice(node: NodeView, result: Dims) -> Dims:
    """A constant bound that reached an end of an axis must still do so."""
    meant = list(result)
    for axis, (start, end, step) in _bounds(node).items():
        size = node.dims()[axis]
        old = old_size(size)
        if not (is_resized(size) and isinstance(step, int)):
            continue
        # From an axis of 1, [0:1] is more likely the first position than all of them.
        is_forward = step > 0 and at_most(2 if axis else 0, end) and isinstance(end, int)
        if is_forward and (at_most(old, end) or _misses_nothing(old, start, end, step)):
            meant[axis] = _length(size, start, TO_THE_END, step)
            node.demand(meant[axis], result[axis], 0, 2, strictness=Strictness.WHOLE)
        if step < 0 and isinstance(old, int) and old > 1:
            for slot, bound in enumerate((start, end), 1):
                reach = _reach_from_back(slot, bound)
                if old <= reach < TO_THE_END - 1:
                    node.demand(size, minimum(size, reach), 0, slot, strictness=Strictness.WHOLE)
    return tuple(meant)


def _misses_nothing(size: Dim, start: Dim, end: Dim, step: int) -> bool:
    """Whether a stride jumps from before `end` to behind the axis, as 0:7:2 does among 8."""
    if not (isinstance(size, int) and isinstance(start, int) and isinstance(end, int)):
        return False
    taken = _indices(size, start, end, step)
    return len(taken) > 1 and taken == _indices(size, start, TO_THE_END, step)


def _reach_from_back(slot: int, bound: Dim) -> int:
    """The longest axis that the start or the end of a backward Slice leaves whole."""
    if not isinstance(bound, int):
        return 0
    return bound + 1 if slot == 1 else -bound - 1


def _refit_slice(node: Refit) -> Shapes:
    bounds, lengths = _bounds(node), {}
    starts, ends = list(node.sizes(1, "starts")), list(node.sizes(2, "ends"))
    for at, (axis, (start, end, step)) in enumerate(bounds.items()):
        size, old = node.dims()[axis], old_size(node.dims()[axis])
        is_fixed = isinstance(start, int) and isinstance(end, int) and isinstance(step, int)
        # What reaches the end of a constant may be as long as the input, unless it is a table.
        reach = TO_THE_END if node.is_stored(0) else old
        if node.is_table(axis) and not (is_resized(size) and at_most(reach, end)):
            node.demand(size, old, 0)
            if is_fixed and step == 1 and at_most(0, start) and at_most(end, old):
                # Some rows of a table, for as many positions as there are.
                starts[at], lengths[axis] = node.rows(at, start, end, old)
                ends[at] = add(starts[at], lengths[axis])
                node.needs_room(ends[at], old)
            elif (
                is_fixed
                and step == 1
                and at_most(old, end)
                and at_most(start, -2)
                and at_most(0, add(old, start))
            ):
                lengths[axis] = node.open(at, subtract(0, start))
                starts[at] = subtract(0, lengths[axis])
                node.needs_room(lengths[axis], old)
        elif is_resized(size) and step == -1 and _is_flip(old, start, end):
            starts[at], ends[at], lengths[axis] = -1, minimum(end, -TO_THE_END), size
        elif is_resized(size) and is_fixed and at_most(step, -1) and _is_flip(old, -1, end):
            node.ask(f"it steps backward from {start} to the front", size)
        elif is_resized(size):
            is_phase = at_most(0, start) and at_most(add(start, 1), step)
            is_trim = is_fixed and _trims_both_ends(old, start, end)
            first = start if is_phase or is_trim else node.place((at, 0), start, size)
            last = node.place((at, 1), end, size)
            starts[at], ends[at] = _as_written(first, size), _as_written(last, size)
            # A bound outside the axis is a limit that the old size did not reach.
            is_inside = at_most(TO_THE_END, end) or at_most(end, old)
            if is_fixed and at_most(1, step) and is_inside and at_most(0, add(start, old)):
                lengths[axis] = _between(node, size, first, last, step)
    node.set_sizes(1, starts, "starts")
    node.set_sizes(2, ends, "ends")
    dims: Any = _slice_shape(node)
    return tuple(lengths.get(axis, dim) for axis, dim in enumerate(dims))


def _trims_both_ends(size: Any, start: Any, end: Any) -> bool:
    """Whether a Slice takes off two narrow margins that are alike. Then its end tells the rest."""
    if not isinstance(size, int) or not 0 < 4 * start < size:
        return False
    return bool(abs((size - end if end > 0 else -end) - start) <= 1)


def _is_flip(size: Dim, start: Dim, end: Dim) -> bool:
    """Whether a backward Slice goes from the last position to the first."""
    is_last = start == -1 or at_most(subtract(size, 1), start)
    return isinstance(end, int) and is_last and at_most(add(size, end), -1)


def _as_written(bound: Dim, size: Dim) -> Dim:
    """A bound that follows a symbol is counted from the end, if that takes no nodes."""
    distance = subtract(bound, size)
    if isinstance(new_size(bound), int) or not isinstance(distance, int) or distance > 0:
        return bound
    return distance or TO_THE_END


def _between(node: Refit, size: Dim, first: Dim, last: Dim, step: Any) -> Dim:
    first, last = (
        size if at_most(TO_THE_END, it) else add(size, it) if at_most(old_size(it), -1) else it
        for it in (first, last)
    )
    length = subtract(last, first)
    if at_most(old_size(length), -1):
        return _length(size, first, last, step)
    for low, high in ((0, first), (first, last), (last, size)):
        node.needs_room(low, high)
    pieces = pieces_of(size)
    edges = [total(pieces[:at]) for at in range(len(pieces) + 1)]
    found = [at for bound in (first, last) for at, edge in enumerate(edges) if same(edge, bound)]
    if step == 1 and len(found) == 2:
        return joined(pieces[found[0] : found[1]])
    return as_size(ceil_divide(length, step))


def _refit_split(node: Refit) -> Shapes:
    size, parts = node.dims()[node.axis()], node.sizes(1, "split")
    if is_resized(size) and parts and all(isinstance(part, int) for part in parts):
        inner = (node.place(at, total(parts[:at]), size) for at in range(1, len(parts)))
        edges = pairwise([0, *inner, size])
        node.set_sizes(1, [_between(node, size, *pair, 1) for pair in edges], "split")
    elif is_resized(size) and not parts and not node.attribute("num_outputs"):
        node.demand(size, total(_parts(node)), 0, strictness=Strictness.SIZE)
    if not parts and old_size(size) == node.operator.output_count > 2:
        node.ask("it has an output for each position", size)
    return None


def _parts(node: NodeView) -> Dims:
    size, count = node.dims()[node.axis()], node.operator.output_count
    if parts := node.sizes(1, "split"):
        node.require(len(parts) == count, f"{len(parts)} sizes do not suit {count} outputs", 1)
        node.equal(size, total(parts), "the axis and the sum of the parts", 0, 1)
        return parts
    if node.attribute("num_outputs"):
        part = ceil_divide(size, count)
        return (*[part] * (count - 1), subtract(size, multiply(part, count - 1)))
    part = floor_divide(size, count)
    node.require(not differ(multiply(part, count), size), f"{size} has no {count} equal parts", 0)
    return (part,) * count


def _split_shape(node: NodeView) -> Shapes:
    return [replaced(node.dims(), node.axis(), part) for part in _parts(node)]


def _split_entries(node: NodeView, sizes: Sizes) -> list[Entry] | None:
    indices, axis = whole_axes(node), node.axis()
    start = total(_parts(node)[: node.output_slot])
    if not isinstance(start, int) or start + sizes[axis] > len(indices[axis]):
        return None
    indices[axis] = range(start, start + sizes[axis])
    return pick(node.fact(), indices)


def _split(site: Site, batch: Batch) -> Iterator[Option]:
    cut = site.axis(0)
    for axis in axes_beside(site, [cut]):
        yield from along(site, batch, [Lane({0: axis}, axis, changes=shifted(site, axis, 0))])
    for layout in data_layouts(site):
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
    bounds = _bounds(site)
    for layout in data_layouts(site):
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
    site: Site, batch: Batch, layout: Layout, index: int, bounds: Bounds
) -> Iterator[Option]:
    """A Slice along the batch's axis must take all samples alike."""
    dims = site.input(0).dims
    dim, (start, end, step) = dims[layout.axis], bounds
    starts, ends = old_sizes(site, 1, "starts"), old_sizes(site, 2, "ends")
    is_open = isinstance(end, int) and end >= TO_THE_END
    if step != 1:
        return
    if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int):
        taken = _indices(dim, start, end, 1)
        block = multiply(batch.old, batch.inner(layout, dims))
        if not taken or not isinstance(block, int) or taken.start % block or len(taken) % block:
            return
        result = Layout(layout.axis, len(taken) // block)
        starts[index] = Size(taken.start, bool(taken.start))
        is_whole = taken.stop == dim
        grown = Size(taken.stop, 1)
    elif start == 0 and (is_open or same(end, dim)):
        result, is_whole, grown = layout, True, old_sizes(site, 2, "ends", index)[index]
    else:
        return
    if not is_open:
        is_cheap = isinstance(batch.new, int) and grown.number is not None
        is_right = present_sizes(site, 2, "ends")[index] == grown
        ends[index] = grown if is_cheap or is_right or not is_whole else Size(TO_THE_END)
    changes = set_sizes(site, 1, starts, "starts"), set_sizes(site, 2, ends, "ends")
    yield Option({0: layout}, (result,), changes)


def _bounds_to_inputs(node: NodeDraft) -> None:
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        to_input(node, name, slot)


def _sizes_to_input(node: NodeDraft) -> None:
    to_input(node, "split", 1)


def _add_count(node: NodeDraft) -> None:
    if not node.input(1):
        del node.inputs[1:]
        node.set(num_outputs=len(node.outputs))


def _bounds_to_attributes(node: NodeDraft) -> None:
    if any(step != 1 for step in node.numbers(4)):
        raise NotConvertible("it has steps other than 1")
    for slot, name in enumerate(("starts", "ends", "axes"), 1):
        to_attribute(node, slot, name)
    del node.inputs[1:]
    count_from_front(node, "axes")


def _sizes_to_attribute(node: NodeDraft) -> None:
    to_attribute(node, 1, "split")
    del node.inputs[1:]


def _drop_count(node: NodeDraft) -> None:
    if count := node.take("num_outputs"):
        size = node.dims()[node.axis()]
        if exact_quotient(size, count) is not None:
            return
        if not isinstance(size, int):
            hint = (
                "bind that dim with set_dim; or if the parts are equal, declare it with set_shape"
            )
            reason = "the size that it splits is unknown, and may not divide evenly"
            raise NotConvertible(reason, hint)
        part = -(-size // count)
        # Too short an axis can't be split, as in a branch for another rank. It must still load.
        parts = [min(part, max(size - part * index, 0)) for index in range(count)]
        node.set_input(1, node.constant("split", parts))


ROWS = [
    *rows(
        "Slice 1-13",
        OperatorEntry(
            _slice_shape,
            _sliced,
            compute=_cut,
            is_idle=lambda node: all(at_most(1, step) for *_, step in _bounds(node).values()),
            follow=_follow_slice,
            refit=_refit_slice,
            batch=_slice,
            end_slots=[1, 2],
            size_slots=[1, 2, 3, 4],
            moved_slots=[0],
            upgrades={10: _bounds_to_inputs},
            downgrades={10: _bounds_to_attributes},
        ),
    ),
    *rows(
        "Split 1-18",
        OperatorEntry(
            _split_shape,
            _split_entries,
            is_idle=lambda node: True,
            refit=_refit_split,
            batch=_split,
            size_slots=[1],
            moved_slots=[0],
            upgrades={13: _sizes_to_input, 18: _add_count},
            downgrades={11: no_negative_axes, 13: _sizes_to_attribute, 18: _drop_count},
        ),
    ),
]
