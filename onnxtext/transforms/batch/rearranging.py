"""The nodes that repeat a shared value, move the batch, or lead indices to their own sample."""

from __future__ import annotations

from math import prod
from typing import Any

from onnxtext.codec.datatypes import INT64
from onnxtext.graph.builder import derived_name
from onnxtext.graph.constants import numbers_of
from onnxtext.ops.batching.changes import Move, Obstacle, Offset, Repeat, Size
from onnxtext.ops.batching.layout import PREPENDED, Layout, size_at
from onnxtext.ops.batching.sites import Tensor
from onnxtext.ops.dims import Dims
from onnxtext.ops.families.reshape import target_for
from onnxtext.transforms.batch.size_nodes import SizeNodes, numbers_for

_MIDDLE = Layout(1)
_MOST_LISTED = 1 << 16
"""Up to how many indices are written out as a constant."""


def first_sample(builder: SizeNodes, name: str, repeat: Repeat) -> str:
    """The part of a computed value that belongs to the first sample of the old batch."""
    batch, layout = builder.batch, repeat.layout
    outer, inner = layout.outer, batch.inner(layout, repeat.dims)
    if not isinstance(outer, int) or not isinstance(inner, int) or outer * inner > _MOST_LISTED:
        raise _unknown_sizes(builder)
    indices = [run * batch.old * inner + at for run in range(outer) for at in range(inner)]
    wanted = derived_name(name, "sample")
    return builder.node("Gather", name, builder.integers(indices), name=wanted, axis=layout.axis)


def repeated(builder: SizeNodes, name: str, repeat: Repeat) -> str:
    """`name` holds one sample's part."""
    batch, (axis, outer), dims = builder.batch, repeat.layout, repeat.dims
    wanted = derived_name(name, "batched")
    times = [Size(batch.old, 1), *[Size(1)] * (len(dims) - axis - 1)]
    if axis < 0 or (size_at(dims, axis) == batch.old and (builder.scope.opset() or 0) >= 8):
        return builder.node("Expand", name, builder.sizes(times), name=wanted)
    if outer == 1:
        return builder.node("Tile", name, builder.sizes([Size(1)] * axis + times), name=wanted)
    before, after = _around(builder, repeat.layout, dims)
    rows = builder.node("Reshape", name, builder.integers([before, after]))
    tiled = builder.node("Tile", rows, builder.sizes([Size(1), times[0]]))
    return _reshaped(builder, tiled, dims, repeat.layout, wanted)


def moved(builder: SizeNodes, name: str, move: Move) -> str:
    wanted = derived_name(name, "moved")
    if (gap := PREPENDED.axis - move.target.axis) > 0:
        source = move.source._replace(axis=move.source.axis + gap * (move.source != PREPENDED))
        move = Move(move.slot, source, PREPENDED, (1,) * gap + move.dims)
    if move.target not in builder.batch.reshaped(move.source, move.dims, move.dims):
        # The way leads through the layout in which the samples follow each other.
        before, after = _around(builder, move.source, move.dims)
        if before > 1:
            name = _reshaped(builder, name, (before, 1, after), _MIDDLE)
            name = builder.node("Transpose", name, perm=(1, 0, 2))
        before, after = _around(builder, move.target, move.dims)
        if before > 1:
            name = _reshaped(builder, name, (1, before, after), Layout(0))
            name = builder.node("Transpose", name, perm=(1, 0, 2))
    return _reshaped(builder, name, move.dims, move.target, wanted)


def offset_indices(
    builder: SizeNodes, data: str, name: str, indices: Tensor, offset: Offset
) -> str:
    batch, extent, elem = builder.batch, offset.extent, indices.fact.elem
    wanted = derived_name(name, "batched")
    numbers = offset.first_sample or indices.fact.data or numbers_of(indices.value)
    if offset.first_sample:
        dims: Any = batch._replace(new=1).resized(offset.layout, indices.dims)
        name = builder.integers(offset.first_sample, dims)
    elif elem != INT64:
        name = builder.node("Cast", name, to=INT64)
    shape = "" if numbers_for(extent, batch) else builder.node("Shape", data)
    if not numbers or not all(isinstance(number, int) and number >= 0 for number in numbers):
        # An index from the end counts from the end of one sample.
        limits = builder.sizes(extent, shape)
        name = builder.node("Mod", name, limits)
    stride = [size if at == offset.column else Size(0) for at, size in enumerate(extent)]
    ones = [1] * (len(indices.dims) - offset.layout.axis - 1)
    steps = numbers_for(stride, batch)
    if steps and isinstance(batch.new, int) and batch.new <= _MOST_LISTED:
        starts = [sample * step for sample in range(batch.new) for step in steps]
        sizes = [batch.new, *ones[1:], len(steps)] if ones else [batch.new]
        return builder.node("Add", name, builder.integers(starts, sizes), name=wanted)
    size = builder.node("Reshape", builder.batch_size(), builder.integers([]))
    zero, one = (builder.integers([number], []) for number in (0, 1))
    samples = builder.node("Range", zero, size, one)
    column = builder.node("Reshape", samples, builder.integers([-1, *ones]))
    beginnings = builder.node("Mul", column, builder.sizes(stride, shape))
    return builder.node("Add", name, beginnings, name=wanted)


def _around(builder: SizeNodes, layout: Layout, dims: Dims) -> tuple[int, int]:
    """How many elements the factors before and behind the batch make."""
    before: Any = [*dims[: max(layout.axis, 0)], layout.outer]
    after: Any = [builder.batch.inner(layout, dims), *dims[layout.axis + 1 :]]
    if not all(isinstance(size, int) for size in (*before, *after)):
        raise _unknown_sizes(builder)
    return prod(before), prod(after)


def _reshaped(builder: SizeNodes, name: str, dims: Dims, layout: Layout, wanted: str = "") -> str:
    target = target_for(dims, layout, builder.batch)
    if target is None:
        raise _unknown_sizes(builder)
    return builder.node("Reshape", name, builder.sizes(target), name=wanted)


def _unknown_sizes(builder: SizeNodes) -> Obstacle:
    reason = "needs an input rearranged whose sizes are known only at run time"
    return Obstacle(builder.site, reason, "give the other dims sizes with set_dim")
