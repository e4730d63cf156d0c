"""Operators that read or write at indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from onnxtext.codec.datatypes import BFLOAT16, FLOAT16
from onnxtext.ops.batching.changes import Offset, Option, Repeat, Size
from onnxtext.ops.batching.lanes import Lane, along, axes_beside, lanes, shifted
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, count_from_front, forbid, no_negative_axes
from onnxtext.ops.dims import (
    Dim,
    Dims,
    add,
    at_most,
    differ,
    factors_of,
    floor_divide,
    is_resized,
    new_size,
    old_size,
    pieces_of,
    product,
    same,
    subtract,
    symbols_in,
)
from onnxtext.ops.entries import Sizes, as_dim, pick, whole_axes
from onnxtext.ops.entry import OperatorEntry, Shapes, not_in_int32, rows
from onnxtext.ops.refitting import MOST_LEADING_TOKENS, Refit
from onnxtext.ops.types import Entry
from onnxtext.ops.view import NodeView, Strictness, replaced

_WIDEST_KERNEL = 7


def _check_indices(node: NodeView, sizes: Dims) -> None:
    """The second input's entries index axes of these sizes, in turn."""
    fact = node.fact(1)
    numbers = (fact.stored and fact.stored()) or fact.data or ()
    for column, size in enumerate(sizes):
        indices = [it for it in numbers[column :: len(sizes)] if isinstance(it, int)]
        if not indices:
            continue
        low, high = min(indices), max(indices)
        worst = high if high >= -low else low
        needed = max(high + 1, -low)
        reason = f"the index {worst} is out of range for a size of {size}"
        node.require(not at_most(size, needed - 1), reason, 0, 1)
        if is_resized(size) and 1 < high + 1 == old_size(size):
            # An index of the last position is as good as the size itself.
            node.demand(size, needed, 0, 1, strictness=Strictness.SIZE)


def _gather_shape(node: NodeView) -> Shapes:
    axis = node.axis()
    _check_indices(node, node.dims()[axis : axis + 1])
    return replaced(node.dims(), axis, *node.dims(1))


def _refit_gather(node: Refit) -> Shapes:
    axis, indices = node.axis(), node.fact(1).data
    size, lengths = node.dims()[axis], [dim for dim in node.dims(1) if dim != 1]
    is_whole = len(lengths) == 1 and same(old_size(lengths[0]), old_size(size))
    is_grid = any(len(factors_of(it)) > 1 for dim in lengths for it in pieces_of(dim))
    if node.is_data(1):
        node.look_up(size)
        return None
    if not node.is_table(axis) and (framed := _frames(node, size)):
        node.new_shapes[1] = framed
        return replaced(node.dims(), axis, *framed)
    if is_whole and (is_grid or not node.is_table(axis)):
        # One index for each row. The rows of a table for a grid lie as the old grid did.
        node.demand(lengths[0], size, 0, 1)
    elif node.is_table(axis):
        if indices and len(indices) == 1:
            node.set_sizes(1, [first := node.first_position(node.sizes(1)[0])])
            node.needs_room(add(first, 1), old_size(size))
        elif len(lengths) == 1 and (start := node.start_of_count(1)) is not None:
            node.ask(
                f"its positions begin at {start}",
                *node.input_axes(start if at_most(3, start) else 0),
            )
            if not node.input_axes(start) and at_most(MOST_LEADING_TOKENS + 1, start):
                node.ask(f"its positions begin at {start}", lengths[0], follow="they still do")
            node.needs_room(add(start, lengths[0]), old_size(size))
    elif is_resized(size) and not any(map(is_resized, (*lengths, *(indices or ())))):
        if indices is None:
            node.ask(f"it picks fixed places from an axis of {old_size(size)}", size)
        else:
            node.set_sizes(1, [node.place(at, it, size) for at, it in enumerate(node.sizes(1))])
    return replaced(node.dims(), axis, *node.dims(1))


def _frames(node: Refit, size: Dim) -> Dims:
    """The new shape of indices that slide a window along a whole axis, as `unfold` writes them."""
    dims: Any = tuple(map(old_size, node.dims(1)))
    old = old_size(size)
    is_table = len(dims) == 2 and all(isinstance(it, int) and it > 1 for it in dims)
    places = node.stored_numbers(1) if is_table and is_resized(size) else []
    if not places or not isinstance(old, int):
        return ()
    steps = down, across = places[dims[1]], places[1]
    lattice = [row * down + column * across for row in range(dims[0]) for column in range(dims[1])]
    # Either axis may count the frames. They lie a hop apart, unless there is a dilation.
    axis = max((0, 1), key=lambda at: (steps[at] > 1 and dims[at] > _WIDEST_KERNEL, dims[at]))
    if places != lattice or min(steps) < 1 or not old - steps[axis] <= places[-1] < old:
        return ()
    span = (dims[1 - axis] - 1) * steps[1 - axis] + 1
    count = add(floor_divide(subtract(size, span), steps[axis]), 1)
    reason = f"it takes {dims[axis]} frames of {dims[1 - axis]} from an axis of {old}"
    if not node.ask(reason, size, follow=f"it takes {new_size(count)}"):
        return tuple(dims)
    node.needs_room(span, size)
    return replaced(dims, axis, count)


def _gathered(node: NodeView, sizes: Sizes) -> list[Entry]:
    indices, axis = whole_axes(node), node.axis()
    indices[axis] = [indices[axis][index] for index in node.integers(1)]
    return pick(node.fact(), indices)


def _elements_shape(node: NodeView) -> Shapes:
    axis, indices = node.axis(), node.dims(1, node.rank(), node.rank())
    _check_indices(node, node.dims()[axis : axis + 1])
    for other, (dim, size) in enumerate(zip(indices, node.dims(), strict=True)):
        if other != axis:
            node.require(not at_most(add(size, 1), dim), "the indices outgrow the data", 0, 1)
            node.demand(size, dim, 0, 1)
    node.shaped(2, indices, 1)
    return node.dims() if node.has_input(2) else indices


def _indexed_part(node: NodeView) -> Dims:
    """What the rows of an index tensor select."""
    shared = node.attribute("batch_dims", 0)
    *rows, width = node.dims(1, max(shared, 0) + 1)
    if not isinstance(width, int):
        node.lack("width", 1)
    node.require(shared >= 0 and shared + width <= node.rank(), "the indices are too wide", 0, 1)
    _check_indices(node, node.dims()[shared : shared + width])
    return (*rows, *node.dims()[shared + width :])


def _refit_elements(node: Refit) -> Shapes:
    axis = node.axis()
    return _refit_places(node, {axis: node.dims(1, node.rank())[axis]}, node.dims(1))


def _refit_nd(node: Refit) -> Shapes:
    *rows, width = node.dims(1, 1)
    first, width = node.attribute("batch_dims", 0), old_size(width)
    if not isinstance(width, int):
        node.lack("width", 1)
    node.demand(node.dims(1)[-1], width, 1)
    axes = range(first, min(first + width, node.rank()))
    # An assignment to slices has a list of indices for each axis.
    is_slices = node.has_input(2) and len(rows) == width
    _refit_places(node, {axis: rows[axis] if is_slices else None for axis in axes}, (*rows,))
    part = (*rows, *node.dims()[axes.stop :])
    node.shaped(2, part, 1)
    return node.dims() if node.has_input(2) else part


def _refit_places(node: Refit, lengths: dict[int, Dim], rows: Dims) -> Shapes:
    """Constant indices into a resized axis must grow with it, or be meant as they are."""
    for axis in lengths if node.is_data(1) else ():
        node.look_up(node.dims()[axis])
    if node.is_data(1) or any(map(is_resized, node.fact(1).data or ())):
        return None
    is_an_end = {*(node.fact(1).data or [None])} <= {-1, 0}
    for axis, length in lengths.items():
        size = node.dims()[axis]
        if node.has_input(2) and same(old_size(length), old_size(size)):
            node.demand(size, length, 0, 1)
        elif not is_an_end and symbols_in(size).isdisjoint(symbols_in(product(rows))):
            node.ask(f"it indexes fixed places on an axis of {old_size(size)}", size)
    return None


def _scatter_nd_shape(node: NodeView) -> Shapes:
    if all(node.fact(slot).dims for slot in (0, 1)) and isinstance(node.dims(1)[-1], int):
        node.shaped(2, _indexed_part(node), 1)
    return node.dims()


def _one_hot_shape(node: NodeView) -> Shapes:
    axis, dims, depth = node.axis(-1, added=1), node.dims(), node.entries(1)
    return (*dims[:axis], as_dim(depth[0]) if len(depth) == 1 else None, *dims[axis:])


def _refit_one_hot(node: Refit) -> Shapes:
    node.set_sizes(1, [node.open(0, depth) for depth in node.sizes(1)])
    return None


def _gather(site: Site, batch: Batch) -> Iterator[Option]:
    indexed, depth = site.axis(0), site.rank(1)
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
    width = _width(site)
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
    width = _width(site)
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
    places += [PREPENDED] if batch.old == 1 else []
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
    rows = site.dims()[0], site.dims(1)[0]
    if (
        site.axis()
        and not (same(*rows) or differ(*rows))
        and site.input(0).layouts[:1] == [Layout(0)]
    ):
        # The samples follow each other in both, in runs that may or may not be equally long.
        return
    for axis in axes_beside(site, [site.axis(0)]):
        # The indices may be shorter than the data, so a model that runs does not make them equal.
        if axis < 0 or same(site.dims()[axis], site.dims(1)[axis]):
            yield Lane(dict.fromkeys(slots, axis), axis, changes=shifted(site, axis, 0))
    if site.kind == "GatherElements":
        yield Lane({1: site.axis(0)}, site.axis(0))


@lanes
def _one_hot(site: Site) -> Iterator[Lane]:
    added = range(site.rank() + 1)[site.attribute("axis", -1)]
    for axis in axes_beside(site, ()):
        yield Lane({0: axis}, axis + (axis >= added), changes=shifted(site, axis, -1))


def _width(site: Site) -> int:
    width = site.dims(1)[-1]
    return width if isinstance(width, int) else site.lack("width", 1)


def _to_scatter_elements(node: NodeDraft) -> None:
    node.op_type = "ScatterElements"


def _to_scatter(node: NodeDraft) -> None:
    node.op_type = "Scatter"
    count_from_front(node, "axis")


def _scatter_reduction(node: NodeDraft) -> None:
    forbid(node, "reduction", b"min", b"max")


def _one_hot_axis(node: NodeDraft) -> None:
    if node.attribute("axis") != -1:
        count_from_front(node, "axis", 1)


_GATHER = OperatorEntry(moved_slots=[0], index_slot=1, any_type_slot=1)
_WORDS = {"reduction": "none add mul max min"}


def _scatters_type(node: NodeView, elem: int) -> bool:
    """onnxruntime reduces no narrow floats."""
    return node.attribute("reduction", b"none") == b"none" or elem not in (FLOAT16, BFLOAT16)


_SCATTER = OperatorEntry(
    _elements_shape,
    takes_type=_scatters_type,
    refit=_refit_elements,
    batch=_by_element,
    index_slot=1,
    any_type_slot=1,
    options=_WORDS,
)

ROWS = [
    *rows(
        "Gather 1-13",
        _GATHER._replace(
            shape=_gather_shape,
            value=_gathered,
            refit=_refit_gather,
            compute=lambda node, arrays: arrays[0].take(arrays[1], node.axis()),
            batch=_gather,
        ),
    ),
    *rows(
        "GatherElements 11-13",
        _GATHER._replace(shape=_elements_shape, refit=_refit_elements, batch=_by_element),
    ),
    *rows(
        "GatherND 11-29",
        OperatorEntry(_indexed_part, refit=_refit_nd, batch=_gather_nd, moved_slots=[0]),
    ),
    *rows("Scatter 9-11", _SCATTER._replace(upgrades={11: _to_scatter_elements})),
    *rows(
        "ScatterElements 11-29",
        _SCATTER._replace(downgrades={11: _to_scatter, 18: _scatter_reduction}),
    ),
    *rows(
        "ScatterND 11-29",
        OperatorEntry(
            _scatter_nd_shape,
            refit=_refit_nd,
            batch=_scatter_nd,
            takes_type=_scatters_type,
            options=_WORDS,
            downgrades={18: _scatter_reduction},
        ),
    ),
    *rows("TensorScatter 24", OperatorEntry(options={"mode": "linear circular"})),
    *rows(
        "OneHot 9-28",
        OperatorEntry(
            _one_hot_shape,
            refit=_refit_one_hot,
            batch=_one_hot,
            takes_type=not_in_int32,
            size_slots=[1],
            downgrades={11: _one_hot_axis},
        ),
    ),
    *rows(
        "Compress 9-28",
        OperatorEntry(family="mixing", moved_slots=[0], downgrades={11: no_negative_axes}),
    ),
    *rows("NonZero 9-13", OperatorEntry(family="mixing", searched_axes={0: NodeView.dims})),
    *rows(
        "NonMaxSuppression 10-11",
        OperatorEntry(family="mixing", searched_axes={0: lambda node: node.dims()[1:2]}),
    ),
    *rows("Unique 11-28", OperatorEntry(family="mixing", takes_type=not_in_int32)),
]
