"""Operators that reorder, join or repeat along axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from onnxtext.codec.datatypes import FLOATS, INT32, INT64, UINT8
from onnxtext.ops.batching.changes import (
    Option,
    Repeat,
    SetAttribute,
    Size,
    old_sizes,
    present_sizes,
    set_sizes,
)
from onnxtext.ops.batching.lanes import (
    Lane,
    aligned,
    along,
    axes_beside,
    data_layouts,
    lanes,
    leading,
    shifted,
)
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import (
    NodeDraft,
    forbid,
    no_negative_axes,
    to_attribute,
    to_float,
    to_input,
)
from onnxtext.ops.dims import (
    Dim,
    add,
    at_most,
    differ,
    flattened,
    floor_divide,
    is_resized,
    joined,
    maximum,
    multiply,
    new_size,
    old_size,
    quotient,
    subtract,
    total,
)
from onnxtext.ops.entries import Sizes, broadcast_entries, pick, whole_axes
from onnxtext.ops.entry import ALL_SLOTS, OperatorEntry, Shapes, not_in_int32, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import Entry
from onnxtext.ops.view import NodeView, Strictness, counted_from_front


def _order(node: NodeView) -> Sequence[int]:
    axes = range(node.rank())
    order: Sequence[int] = node.attribute("perm", axes[::-1])
    node.require(
        sorted(order) == [*axes], f"perm is {order}, and the input has {len(axes)} axes", 0
    )
    return order


def _transpose_shape(node: NodeView) -> Shapes:
    if node.fact().dims is None and node.has_attribute("perm"):
        return (None,) * len(node.attribute("perm"))
    return tuple(node.dims()[axis] for axis in _order(node))


def _concat_shape(node: NodeView) -> Shapes:
    ranked = [slot for slot in range(len(node.facts)) if node.fact(slot).dims is not None]
    # onnxruntime skips an empty input, whatever its other sizes.
    filled = [slot for slot in ranked if 0 not in node.dims(slot)] or ranked or [0]
    dims = list(node.dims(filled[0], 1))
    axis = counted_from_front(node.attribute("axis", 1), len(dims))
    lengths = [node.dims(slot, len(dims), len(dims))[axis] for slot in ranked]
    for slot in filled[1:]:
        for other, dim in enumerate(node.dims(slot)):
            if other != axis:
                dims[other] = node.equal(
                    dims[other], dim, f"the sizes of axis {other}", filled[0], slot
                )
    dims[axis] = joined(lengths) if len(ranked) == len(node.facts) else None
    return tuple(dims)


def _joined(node: NodeView, sizes: Sizes) -> list[Entry] | None:
    axis = counted_from_front(node.attribute("axis", 1), len(sizes))
    rows, entries = prod(sizes[:axis]), list[Entry]()
    for row in range(rows):
        for slot in range(len(node.facts)):
            data, length = node.fact(slot).data, node.dims(slot)[axis]
            if not isinstance(length, int):
                return None
            length *= prod(sizes[axis + 1 :])
            entries += data[row * length :][:length] if data else [None] * length
    return entries


def _expand_shape(node: NodeView) -> Shapes:
    sizes = node.sizes(1)
    node.require(not any(at_most(size, -1) for size in sizes), "a size is negative", 1)
    return node.broadcast({0: node.dims(), 1: sizes})


def _refit_expand(node: Refit) -> Shapes:
    sizes = list(node.sizes(1))
    dims = (*[1] * len(sizes), *node.dims())[node.rank() :]
    for at, (dim, size) in enumerate(zip(dims, sizes, strict=True)):
        if dim == 1:
            sizes[at] = node.open(at, size)
        elif is_resized(dim) and old_size(dim) == size != 1:
            sizes[at] = dim if isinstance(new_size(dim), int) else 1
    node.set_sizes(1, sizes)
    return None


def _refit_tile(node: Refit) -> Shapes:
    repeats = [node.open(at, times) for at, times in enumerate(node.sizes(1))]
    node.set_sizes(1, repeats)
    dims = node.dims(0, len(repeats), len(repeats))
    return tuple(map(flattened, zip(repeats, dims, strict=True)))


def _tile_shape(node: NodeView) -> Shapes:
    repeats = node.sizes(1)
    return tuple(map(multiply, node.dims(0, len(repeats), len(repeats)), repeats))


def _tiled(node: NodeView, sizes: Sizes) -> list[Entry]:
    axes = zip(whole_axes(node), sizes, strict=True)
    return pick(node.fact(), [[at % len(own) for at in range(size)] for own, size in axes])


def _margins(node: NodeView) -> dict[int, tuple[Dim, Dim]]:
    """What Pad adds before and behind each axis."""
    axes = node.axes(3, node.rank()) if node.has_input(3) else range(node.rank())
    pads = node.sizes(1, "pads" if node.opset > 1 else "paddings")
    node.require(len(pads) == 2 * len(axes), f"pads needs {2 * len(axes)} entries", 0, 1)
    return dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))


def _pad_shape(node: NodeView) -> Shapes:
    margins = _margins(node)
    dims = tuple(
        joined([margins[axis][0], dim, margins[axis][1]]) if axis in margins else dim
        for axis, dim in enumerate(node.dims())
    )
    node.require(not any(at_most(dim, -1) for dim in dims), "pads cut off more than there is", 0, 1)
    return dims


def _refit_pad(node: Refit) -> Shapes:
    """More padding behind than before may have been computed from the size."""
    margins: dict[int, Any] = _margins(node)
    pads = list(node.sizes(1, "pads"))
    for at, (axis, (before, behind)) in enumerate(margins.items()):
        size = node.dims()[axis]
        old = old_size(size)
        # A trace keeps the subtraction of the size, and bakes in the total that it is taken from.
        is_traced = is_resized(behind) and not is_resized(total([before, size, behind]))
        if is_traced:
            before, behind = old_size(before), old_size(behind)
        if not is_resized(size) or not all(isinstance(it, int) for it in (before, behind, old)):
            continue
        reason = f"it pads an axis of {old} by {before} and {behind}"
        stride = node.stride_behind(axis)
        if is_traced:
            reason = f"it pads or cuts any size to {add(old, before + behind)}"
        if stride and 0 <= behind - before <= 1:
            is_suspect = stride > 1 and node.recall("SAME", is_shown=before < behind)
            rests = [_remainder(subtract(it, 1), stride) for it in (old, size)]
            both = maximum(add(subtract(*rests), before + behind), 0)
            is_other = is_traced or (is_suspect and new_size(both) != before + behind)
            if is_other and node.ask(reason, size, follow="it pads as SAME does"):
                pads[at] = floor_divide(both, 2)
                pads[at + len(margins)] = subtract(both, pads[at])
        elif is_traced:
            node.ask(reason, size)
        elif before < behind > 0 or (before > 2 and subtract(old, before) in (0, 1)):
            rest = subtract(add(old, behind), size)
            follow = f"it pads to {add(old, before + behind)} as before"
            can_follow = before < behind and not at_most(new_size(rest), -1)
            if node.ask(reason, size, follow=follow if can_follow else ""):
                node.needs_room(0, rest)
                pads[at + len(margins)] = rest
    node.set_sizes(1, pads, "pads")
    return None


def _remainder(dim: Dim, divisor: int) -> Dim:
    return subtract(dim, multiply(floor_divide(dim, divisor), divisor))


def _shuffle_shape(node: NodeView) -> Shapes:
    batch, depth, height, width = node.dims(0, 4, 4)
    block = node.attribute("blocksize")
    node.require(block > 0, "blocksize must be at least 1")

    def divided(dim: Dim, divisor: int) -> Dim:
        part = floor_divide(dim, divisor)
        node.require(
            not differ(multiply(part, divisor), dim), f"{divisor} does not divide {dim}", 0
        )
        if is_resized(dim):
            node.demand(dim, multiply(part, divisor), 0, strictness=Strictness.SIZE)
        return part

    if node.op_type == "DepthToSpace":
        return (batch, divided(depth, block**2), multiply(height, block), multiply(width, block))
    return (batch, multiply(depth, block**2), divided(height, block), divided(width, block))


@lanes
def _transpose(site: Site) -> Iterator[Lane]:
    order = _order(site)
    for axis, source in enumerate(order):
        yield Lane({0: source}, axis)
    yield Lane({0: -1}, -1, changes=(SetAttribute("perm", (0, *(n + 1 for n in order))),))


def _concat(site: Site, batch: Batch) -> Iterator[Option]:
    joined, slots = site.axis(1), range(len(site.inputs))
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
    for layout in data_layouts(site):
        if layout == PREPENDED:
            repeats = set_sizes(site, 1, [Size(1), *old_sizes(site, 1)])
            yield Option({0: layout}, (layout,), (repeats,))
        elif outer := multiply(layout.outer, site.sizes(1)[layout.axis]):
            yield Option({0: layout}, (Layout(layout.axis, outer),))


def _refit_reversed(node: Refit) -> Shapes:
    node.set_lengths(1, node.dims(0, 2)[1 if node.attribute("time_axis") else 0])
    node.shaped(1, (node.dims()[1 if node.attribute("batch_axis") else 0],))
    return None


def _reversed_shape(node: NodeView) -> Shapes:
    dims = node.dims(0, 2)
    node.demand_length(1, dims[1 if node.attribute("time_axis") else 0])
    return dims


@lanes
def _reverse_sequence(site: Site) -> Iterator[Lane]:
    axis = site.attribute("batch_axis", 1)
    yield Lane({0: axis, 1: 0}, axis)


@lanes
def _pad(site: Site) -> Iterator[Lane]:
    margins = _margins(site)
    untouched = (axis for axis in range(site.rank()) if margins.get(axis, (0, 0)) == (0, 0))
    return (Lane({0: axis}, axis) for axis in untouched)


def _concat_axis(node: NodeDraft) -> None:
    node.set(axis=node.attribute("axis", 1))


def _pads_to_inputs(node: NodeDraft) -> None:
    to_input(node, "pads", 1)
    if value := node.take("value"):
        node.set_input(2, node.constant("pad_value", value, node.elem()))


def _pads_to_attributes(node: NodeDraft) -> None:
    to_attribute(node, 1, "pads")
    to_float(node, 2, "value")
    del node.inputs[1:]


def _pad_axes(node: NodeDraft) -> None:
    if node.input(3):
        rank, axes, given = len(node.dims()), node.numbers(3), node.numbers(1)
        pads = [0] * 2 * rank
        for axis, begin, end in zip(axes, given, given[len(axes) :], strict=False):
            pads[counted_from_front(axis, rank) :: rank] = begin, end
        node.inputs[1] = node.constant("pads", pads)
        del node.inputs[3:]


def _pad_mode(node: NodeDraft) -> None:
    forbid(node, "mode", b"wrap")


_MOVER = OperatorEntry(moved_slots=[0])
_REPEATER = _MOVER._replace(size_slots=[1], repeats_slot=1, is_idle=lambda node: True)

ROWS = [
    *rows(
        "Transpose 1-25",
        _MOVER._replace(
            shape=_transpose_shape,
            value=lambda node, sizes: pick(node.fact(), whole_axes(node), _order(node)),
            compute=lambda node, arrays: arrays[0].transpose(_order(node)),
            is_idle=lambda node: list(_order(node)) == sorted(_order(node)),
            batch=_transpose,
        ),
    ),
    *rows(
        "Concat 1-13",
        OperatorEntry(
            _concat_shape,
            _joined,
            is_idle=lambda node: True,
            batch=_concat,
            moved_slots=ALL_SLOTS,
            upgrades={4: _concat_axis},
            downgrades={11: no_negative_axes},
        ),
    ),
    *rows(
        "Expand 8-13",
        _REPEATER._replace(
            shape=_expand_shape,
            value=lambda node, sizes: broadcast_entries(node.fact(), sizes),
            refit=_refit_expand,
            batch=_expand,
        ),
    ),
    *rows("Tile 1", OperatorEntry(size_slots=[1, 2])),
    *rows(
        "Tile 6-13",
        _REPEATER._replace(shape=_tile_shape, value=_tiled, refit=_refit_tile, batch=_tile),
    ),
    *rows(
        "Pad 1-25",
        OperatorEntry(
            _pad_shape,
            is_idle=lambda node: all(pair == (0, 0) for pair in _margins(node).values()),
            refit=_refit_pad,
            batch=_pad,
            size_slots=[1, 3],
            # onnx's inference reads the axes as INT64, whatever the schema says.
            takes_type=lambda node, elem: elem != INT32 or not node.has_input(3),
            moved_slots=[0, 2],
            moved_types={*FLOATS, UINT8, INT32, INT64},
            options={"mode": "constant reflect edge wrap"},
            upgrades={11: _pads_to_inputs},
            downgrades={11: _pads_to_attributes, 18: _pad_axes, 19: _pad_mode},
        ),
    ),
    *rows(
        "DepthToSpace 1-28, SpaceToDepth 1-28",
        _MOVER._replace(
            shape=_shuffle_shape,
            batch=leading(0),
            family="layer",
            moved_types={*FLOATS, UINT8},
            options={"mode": "DCR CRD"},
        ),
    ),
    *rows(
        "ReverseSequence 10-28",
        _MOVER._replace(shape=_reversed_shape, refit=_refit_reversed, batch=_reverse_sequence),
    ),
    *rows("CenterCropPad 18", OperatorEntry(size_slots=[1], takes_type=not_in_int32)),
]
