"""The links that pass values into and out of If, Loop and Scan, and out of the model."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.patch.batch import sites
from onnxtext.patch.batch.changes import Option, Rule
from onnxtext.patch.batch.layout import PREPENDED, Batch, Layout
from onnxtext.patch.batch.rules.lanes import Lane, along, axes_beside, lanes
from onnxtext.patch.batch.sites import Site


def _alike(site: Site, batch: Batch) -> Iterator[Option]:
    dims, slots = site.input(0).dims, range(len(site.inputs))
    # A loop's constant initial value can take the batch anywhere, and best on an axis of its size.
    axes = sorted(axes_beside(site, ()), key=lambda axis: axis < 0 or dims[axis] != batch.old)
    return along(site, batch, (Lane(dict.fromkeys(slots, axis), axis) for axis in axes))


@lanes
def _scanned(site: Site) -> Iterator[Lane]:
    axes = list(range(site.rank()))
    del axes[site.axis]
    return (Lane({0: source}, axis) for axis, source in enumerate(axes))


@lanes
def _stacked(site: Site) -> Iterator[Lane]:
    axes = list(range(site.rank() + 1))
    del axes[site.axis]
    return (Lane({0: source}, axis) for source, axis in enumerate(axes))


def _output(site: Site, batch: Batch) -> list[Option]:
    """A caller finds the samples on an axis of their own, or one after the other on the first."""
    tensor = site.input(0)
    alone = [layout for layout in tensor.layouts if batch.fills(layout, tensor.dims)]
    folded = [layout for layout in tensor.layouts[:1] if layout in (Layout(0), PREPENDED)]
    return [Option({0: layout}, ()) for layout in alone or folded]


RULES: dict[str, Rule] = {
    **dict.fromkeys((sites.BRANCHES, sites.LOOP_ENTRY, sites.LOOP_EXIT), _alike),
    sites.OUTPUT: _output,
    sites.SCANNED: _scanned,
    sites.STACKED: _stacked,
}
