"""The links that pass values into and out of If, Loop and Scan, and out of the model."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.patch.batch import sites
from onnxtext.patch.batch.changes import Option, Rule
from onnxtext.patch.batch.layout import Batch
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
    """Each sample must be one run along an axis, for a caller to find it."""
    tensor = site.input(0)
    alone = [layout for layout in tensor.layouts if batch.fills(layout, tensor.dims)]
    first = tensor.layouts[0]
    # Behind a leading 1, a caller would look for the samples on that axis.
    is_hidden = batch.old == 1 and set(tensor.dims[: max(first.axis, 0)]) == {1}
    folded = [first] if first.outer == 1 and not is_hidden else []
    return [Option({0: layout}, ()) for layout in alone or folded]


RULES: dict[str, Rule] = {
    **dict.fromkeys((sites.BRANCHES, sites.LOOP_ENTRY, sites.LOOP_EXIT), _alike),
    sites.OUTPUT: _output,
    sites.SCANNED: _scanned,
    sites.STACKED: _stacked,
}
