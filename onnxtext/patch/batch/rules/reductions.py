"""Operators that combine the elements along some axes, none of which may hold the batch."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.patch.batch.changes import Change, Rule, SetAttribute, Size, set_sizes
from onnxtext.patch.batch.rules.lanes import Lane, aligned, axes_beside, lanes, shifted
from onnxtext.patch.batch.sites import Site

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_AXES_AS_INPUT = {"ReduceSum": 13}


def _without(axis: int, reduced: list[int], site: Site) -> int:
    return axis if site.attribute("keepdims", 1) else axis - sum(each < axis for each in reduced)


@lanes
def _reduce(site: Site) -> Iterator[Lane]:
    rank = site.rank()
    reduced = site.axes(1, rank)
    if not reduced and not site.attribute("noop_with_empty_axes"):
        reduced = list(range(rank))
    for axis in axes_beside(site, reduced):
        changes: tuple[Change, ...] = ()
        if axis < 0 and reduced:
            behind_the_batch = tuple(each + 1 for each in reduced)
            if site.opset < _AXES_AS_INPUT.get(site.kind, 18):
                changes = (SetAttribute("axes", behind_the_batch),)
            else:
                changes = (set_sizes(site, 1, map(Size, behind_the_batch)),)
        if axis >= 0 or rank:
            yield Lane({0: axis}, _without(axis, reduced, site), changes=changes)


@lanes
def _arg_reduce(site: Site) -> Iterator[Lane]:
    reduced = [site.axis_attribute(0)]
    for axis in axes_beside(site, reduced):
        yield Lane({0: axis}, _without(axis, reduced, site), changes=shifted(site, axis, 0))


@lanes
def _along_axis(site: Site) -> Iterator[Lane]:
    for axis in axes_beside(site, [site.axis_attribute(-1)]):
        yield Lane({0: axis}, axis, changes=shifted(site, axis, -1))


@lanes
def _softmax(site: Site) -> Iterator[Lane]:
    # Before opset 13 it covered all axes from the given one on.
    default = 1 if site.opset < 13 else -1
    first = site.axis_attribute(default)
    for axis in axes_beside(site, range(first, site.rank() if site.opset < 13 else first + 1)):
        yield Lane({0: axis}, axis, changes=shifted(site, axis, default))


@lanes
def _layer_normalization(site: Site) -> Iterator[Lane]:
    rank = site.rank()
    for axis in axes_beside(site, range(site.axis_attribute(-1), rank)):
        yield Lane(aligned(site, range(3), axis, rank), axis, (1, 2), shifted(site, axis, -1))


@lanes
def _cumulative(site: Site) -> Iterator[Lane]:
    (number,) = site.entries(1)
    used = range(site.rank())[number]  # type: ignore[index]
    for axis in axes_beside(site, [used]):
        if axis >= 0 or number != used:
            yield Lane({0: axis}, axis)


@lanes
def _mean_variance(site: Site) -> Iterator[Lane]:
    reduced = site.axes(1, site.rank()) or [0, 2, 3]
    return (Lane({0: axis}, axis) for axis in range(site.rank()) if axis not in reduced)


RULES: dict[str, Rule] = {
    **{f"Reduce{name}": _reduce for name in _REDUCTIONS.split()},
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_reduce),
    **dict.fromkeys(("CumProd", "CumSum"), _cumulative),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_normalization),
    **dict.fromkeys(("LpNormalization", "TopK"), _along_axis),
    "MeanVarianceNormalization": _mean_variance,
}

ALWAYS_MIXING = frozenset(
    {"Compress", "DynamicQuantizeLinear", "NonMaxSuppression", "NonZero", "Unique"}
)
"""Operators whose result for one sample depends on the others, wherever the batch is."""
