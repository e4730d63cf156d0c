"""Most operators carry the batch along certain axes unchanged. Their rules only list those."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from onnxtext.ops.batching.changes import BatchRule, Change, Option, Repeat, SetAttribute
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout, size_at
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.dims import Dim, same
from onnxtext.ops.types import sizes_differ


class Lane(NamedTuple):
    """Axes that an operator treats as one: position i of each depends on no other position.

    Negative axes are those that would stand before the first.
    """

    inputs: Mapping[int, int]
    """An axis by slot. Inputs that are left out must be the same for all samples."""
    outputs: int | tuple[int, ...]
    """The axis of all outputs, or of each."""
    broadcasting: Container[int] = ()
    """The slots in which a size of 1 stands for any size."""
    changes: tuple[Change, ...] = ()


def lanes(list_lanes: Callable[[Site], Iterable[Lane]]) -> BatchRule:
    """Makes a rule of a function that lists a node's lanes."""
    return lambda site, batch: along(site, batch, list_lanes(site))


def along(site: Site, batch: Batch, candidates: Iterable[Lane]) -> Iterator[Option]:
    batched = site.batched_slots
    possible = [(slot, layout) for slot in batched for layout in site.input(slot).layouts]
    for lane in candidates:
        outers = [outer for slot, (axis, outer) in possible if lane.inputs.get(slot) == axis]
        for outer in dict.fromkeys(outers if batched else [1]):
            if option := _option(site, batch, lane, outer, batched):
                yield option


def _option(site: Site, batch: Batch, lane: Lane, outer: Dim, batched: list[int]) -> Option | None:
    axes = (lane.outputs,) * len(site.outputs) if isinstance(lane.outputs, int) else lane.outputs
    outputs = tuple(Layout(axis, outer) for axis in axes[: len(site.outputs)])
    leading = outputs[site.outputs.index(site.result)]
    if len(outputs) < len(site.outputs) or not batch.fits(leading, site.result.dims):
        return None
    size = size_at(site.result.dims, leading.axis)
    inputs, changes = {}, list(lane.changes)
    for slot, axis in lane.inputs.items():
        if not site.has_input(slot):
            continue
        layout, dims = Layout(axis, outer), site.input(slot).dims
        dim, broadcasts = size_at(dims, axis), slot in lane.broadcasting
        if slot not in batched and broadcasts and dim == 1:
            if size == 1 and axis >= 0:
                changes.append(Repeat(slot, layout, dims, broadcasts=True))
        elif not _agree(dim, size, broadcasts):
            return None
        elif slot in batched:
            inputs[slot] = layout
        else:
            changes.append(Repeat(slot, layout, dims, broadcasts and size == batch.old))
    return Option(inputs, outputs, tuple(changes)) if len(inputs) == len(batched) else None


def _agree(dim: Dim, size: Dim, broadcasts: bool) -> bool:
    # Two unknown sizes are taken to be equal. If they are not, the model fails to run.
    return same(dim, size) or not (sizes_differ(dim, size) or (broadcasts and 1 in (dim, size)))


def aligned(site: Site, slots: Iterable[int], axis: int, rank: int) -> dict[int, int]:
    """The axis of each input that meets `axis` of a result when they are aligned at their ends."""
    return {slot: axis - rank + site.rank(slot) for slot in slots if site.has_input(slot)}


def axes_beside(site: Site, used: Container[int]) -> list[int]:
    """The first input's axes other than `used`, and last the one before them all."""
    return [axis for axis in range(site.rank()) if axis not in used] + [PREPENDED.axis]


def shifted(site: Site, lane_axis: int, default: int) -> tuple[Change, ...]:
    """Keeps the attribute "axis" on the same axis where the batch is prepended."""
    axis = site.attribute("axis", default)
    return (SetAttribute("axis", axis + 1),) if lane_axis < 0 <= axis else ()


def leading(*slots: int) -> BatchRule:
    """For an operator that has the batch on the first axis of these inputs, and of its outputs."""
    return lanes(lambda site: [Lane(dict.fromkeys(slots, 0), 0)])


def data_layouts(site: Site) -> list[Layout]:
    """The first input's layouts, provided that no other input holds samples."""
    return site.input(0).layouts if site.batched_slots == [0] else []


@lanes
def any_axis(site: Site) -> Iterator[Lane]:
    """For an operator that treats each element of its first input by itself."""
    return (Lane({0: axis}, axis) for axis in axes_beside(site, ()))


@lanes
def beside_axis(site: Site) -> Iterator[Lane]:
    """For an operator that works along the one axis in its attribute."""
    for axis in axes_beside(site, [site.axis(-1)]):
        yield Lane({0: axis}, axis, changes=shifted(site, axis, -1))
