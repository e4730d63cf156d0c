"""If, Loop and Scan, whose bodies the analysis walks; and sequences and optionals."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching import sites
from onnxtext.ops.batching.changes import BatchRule, Option
from onnxtext.ops.batching.lanes import Lane, along, axes_beside, lanes
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible, refusing
from onnxtext.ops.entry import OperatorEntry, rows


def _alike(site: Site, batch: Batch) -> Iterator[Option]:
    dims, slots = site.input(0).dims, range(len(site.inputs))
    # A loop's constant initial value can take the batch anywhere, and best on an axis of its size.
    axes = sorted(axes_beside(site, ()), key=lambda axis: axis < 0 or dims[axis] != batch.old)
    return along(site, batch, (Lane(dict.fromkeys(slots, axis), axis) for axis in axes))


@lanes
def _scanned(site: Site) -> Iterator[Lane]:
    axes = list(range(site.rank()))
    del axes[site.link_axis]
    return (Lane({0: source}, axis) for axis, source in enumerate(axes))


@lanes
def _stacked(site: Site) -> Iterator[Lane]:
    axes = list(range(site.rank() + 1))
    del axes[site.link_axis]
    return (Lane({0: source}, axis) for source, axis in enumerate(axes))


def _output(site: Site, batch: Batch) -> list[Option]:
    """A caller finds the samples on an axis of their own, or one after the other on the first."""
    tensor = site.input(0)
    alone = [layout for layout in tensor.layouts if batch.fills(layout, tensor.dims)]
    folded = [layout for layout in tensor.layouts[:1] if layout in (Layout(0), PREPENDED)]
    return [Option({0: layout}, ()) for layout in alone or folded]


def _scan_axes(node: NodeDraft) -> None:
    if (
        min(
            node.attribute("scan_input_axes", []) + node.attribute("scan_output_axes", []),
            default=0,
        )
        < 0
    ):
        raise NotConvertible("it has negative axes", "count them from the front, with set_node")


LINK_RULES: dict[str, BatchRule] = {
    **dict.fromkeys((sites.BRANCHES, sites.LOOP_ENTRY, sites.LOOP_EXIT), _alike),
    sites.OUTPUT: _output,
    sites.SCANNED: _scanned,
    sites.STACKED: _stacked,
}
"""How a batch passes into and out of bodies, and out of the model."""

ROWS = [
    *rows("If 1-25, Loop 1-25, SequenceMap 17", OperatorEntry(size_slots=[0])),
    *rows(
        "Scan 8-25",
        OperatorEntry(
            upgrades={9: refusing("Scan has no batch axis any more")},
            downgrades={9: refusing("Scan would need a batch axis"), 11: _scan_axes},
        ),
    ),
    *rows(
        "ConcatFromSequence 11, SequenceAt 11, SequenceConstruct 11, SequenceEmpty 11,"
        "SequenceErase 11, SequenceInsert 11, SequenceLength 11, Optional 15-28,"
        "OptionalGetElement 15-28, OptionalHasElement 15-28",
        OperatorEntry(),
    ),
    *rows("SplitToSequence 11-24", OperatorEntry(size_slots=[1])),
]
