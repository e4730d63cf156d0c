"""Normalizations, and Softmax and its kin."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.codec.datatypes import DOUBLE, FLOAT
from onnxtext.ops.batching.lanes import (
    Lane,
    aligned,
    axes_beside,
    beside_axis,
    lanes,
    leading,
    shifted,
)
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import (
    NodeDraft,
    NotConvertible,
    no_negative_axes,
    refusing,
    require_test_mode,
    scalar,
)
from onnxtext.ops.dims import Dims, differ, is_resized, product
from onnxtext.ops.entries import same_shape
from onnxtext.ops.entry import OperatorEntry, Scaling, Shapes, rows
from onnxtext.ops.view import NodeView


def _per_channel(node: NodeView) -> Shapes:
    dims, channels = node.dims(0, 1), node.dims()[1:2] or (1,)
    if node.attribute("spatial", 1):
        for slot in range(1, len(node.facts)):
            node.shaped(slot, channels)
    return [dims, *[node.fact(1).dims] * (node.operator.output_count - 1)]


def _grouped(node: NodeView) -> Shapes:
    channels, groups = node.dims(0, 2)[1], node.attribute("num_groups")
    fits = groups > 0 and not (isinstance(channels, int) and channels % groups)
    node.require(fits, f"{channels} channels do not make {groups} groups", 0)
    return _per_channel(node) if node.opset >= 21 else node.dims()


def _layer_shape(node: NodeView) -> Shapes:
    dims, axis = node.dims(), node.axis(-1)
    for slot in (1, 2):
        own = node.fact(slot).dims
        # onnxruntime takes any shape that has a number for each normalized element.
        if own is not None and (
            own == dims[axis:]
            or differ(product(own), product(dims[axis:]))
            or any(map(is_resized, dims))
        ):
            node.broadcast_to(slot, dims)
    statistics = (*dims[:axis], *[1] * (len(dims) - axis))
    return [dims, statistics, statistics]


def _along_an_axis(node: NodeView) -> Shapes:
    # Before opset 11, the axis could be the one behind the last.
    if node.opset >= 11 or node.attribute("axis") != node.rank():
        node.axis()
    return node.dims()


@lanes
def _batch_normalization(site: Site) -> Iterator[Lane]:
    """In training it averages over the batch."""
    if not any(site.outputs[1:]) and not site.attribute("training_mode"):
        yield Lane({0: 0}, 0)


@lanes
def _softmax(site: Site) -> Iterator[Lane]:
    # Before opset 13 it covered all axes from the given one on.
    default = 1 if site.opset < 13 else -1
    first = site.axis(default, added=site.attribute("axis") == site.rank())
    for axis in axes_beside(site, range(first, site.rank() if site.opset < 13 else first + 1)):
        yield Lane({0: axis}, axis, changes=shifted(site, axis, default))


@lanes
def _layer_normalization(site: Site) -> Iterator[Lane]:
    rank = site.rank()
    for axis in axes_beside(site, range(site.axis(-1), rank)):
        yield Lane(aligned(site, range(3), axis, rank), axis, (1, 2), shifted(site, axis, -1))


@lanes
def _mean_variance(site: Site) -> Iterator[Lane]:
    reduced = site.axes(1, site.rank()) if site.has_attribute("axes") else [0, 2, 3]
    reduced = reduced or [*range(site.rank())]
    return (Lane({0: axis}, axis) for axis in range(site.rank()) if axis not in reduced)


def _spatial_statistics(node: NodeDraft) -> None:
    if not node.take("spatial") and len(node.dims(1)) != 1:
        raise NotConvertible("it has statistics for each position (spatial: 0)")


def _training_outputs(node: NodeDraft) -> None:
    if any(node.outputs[1:]):
        raise NotConvertible("it is in training mode, whose outputs have changed")
    del node.outputs[1:]


def _acts_on_one_axis(axis: int, dims: Dims | None) -> bool:
    """Whether the axes from `axis` on, which the old Softmax takes as one, amount to that axis."""
    return axis == -1 or (dims is not None and all(dim == 1 for dim in dims[axis:][1:]))


def _scale_per_channel(node: NodeDraft) -> None:
    groups, channels = node.attribute("num_groups"), node.dims(0, 2)[1]
    if not isinstance(channels, int):
        node.lack("channel count", 0)
    if groups != channels:
        indices = [channel * groups // channels for channel in range(channels)]
        group_of = node.constant("group_of_channel", indices)
        node.inputs[1:] = [node.before("Gather", name, group_of) for name in node.inputs[1:]]


def _softmax_on_one_axis(node: NodeDraft) -> None:
    axis, source = node.attribute("axis"), node.inputs[0]
    dims = None if axis == -1 else node.fact().dims
    if _acts_on_one_axis(axis, dims):
        if not node.has_attribute("axis") and len(dims or ()) != 2:
            node.set(axis=axis)
        return
    shape = node.before("Shape", source)
    node.inputs[0] = node.before("Flatten", source, axis=axis)
    node.set(axis=1)
    # A 0 in the target copies a dim of the flat tensor, which is right only for its two axes.
    safe = 0 if axis == 0 else 2 if axis == 1 else 1
    is_filled = dims is not None and all(differ(dim, 0) for dim in dims[safe:])
    if is_filled or not node.additions.may_be_empty:
        node.after("Reshape", shape)
    elif node.target >= _ALLOW_ZERO_OPSET:
        node.after("Reshape", shape, allowzero=1)
    else:
        # Each node goes right behind this one, so the last comes first.
        node.after("Reshape", shape)
        node.after("Expand", node.before("Min", shape, node.constant("size", [1])))
        node.after("Reshape", node.constant("shape", [-1]))


def _softmax_on_the_rest(node: NodeDraft) -> None:
    axis = node.attribute("axis")
    if _acts_on_one_axis(axis, None if axis == -1 else node.dims()):
        if "axis" not in node.attributes and len(node.fact().dims or ()) != 2:
            node.set(axis=axis)
        return
    axis = node.axis()
    swap = list(range(len(node.dims())))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    node.inputs[0] = node.before("Transpose", node.inputs[0], perm=swap)
    node.set(axis=len(swap) - 1)
    node.after("Transpose", perm=swap)


def _spell_layer_normalization(node: NodeDraft) -> None:
    if node.is_used(1) or node.is_used(2):
        raise NotConvertible("its mean or inverse deviation is used")
    x, scale, bias = node.inputs[0], node.inputs[1], node.input(2)
    axis, elem, inner = node.attribute("axis"), node.elem(), node.attribute("stash_type")
    # onnxruntime never computes in less than the input's precision.
    inner = DOUBLE if elem == DOUBLE else inner
    axes = list(range(axis, 0 if axis < 0 else len(node.dims())))
    add = node.before
    if elem != inner:
        x = add("Cast", x, to=inner)
    centred = add("Sub", x, add("ReduceMean", x, axes=axes))
    variance = add("ReduceMean", add("Mul", centred, centred), axes=axes)
    epsilon = scalar(node, "epsilon", node.attribute("epsilon"), inner)
    normal = add("Div", centred, add("Sqrt", add("Add", variance, epsilon)))
    if elem != inner:
        normal = add("Cast", normal, to=elem)
    if bias:
        node.become("Add", add("Mul", normal, scale), bias)
    else:
        node.become("Mul", normal, scale)
    del node.outputs[1:]


_ALLOW_ZERO_OPSET = 14
_LAYER = OperatorEntry(same_shape, batch=leading(0), family="layer", scaling=Scaling.BOUNDED)
_LAYER_NORM = OperatorEntry(
    _layer_shape, batch=_layer_normalization, family="reduction", scaling=Scaling.BOUNDED
)
_ALONG_AN_AXIS = OperatorEntry(_along_an_axis, batch=beside_axis, family="reduction")
_SOFTMAX = _ALONG_AN_AXIS._replace(
    batch=_softmax,
    upgrades={13: _softmax_on_one_axis},
    downgrades={11: no_negative_axes, 13: _softmax_on_the_rest},
)

ROWS = [
    *rows(
        "BatchNormalization 1-15",
        _LAYER._replace(
            shape=_per_channel,
            batch=_batch_normalization,
            variance_slot=4,
            upgrades={7: require_test_mode, 9: _spatial_statistics, 14: _training_outputs},
        ),
    ),
    *rows("InstanceNormalization 1-22", _LAYER._replace(shape=_per_channel)),
    *rows(
        "GroupNormalization 18-21",
        _LAYER._replace(
            shape=_grouped,
            upgrades={21: _scale_per_channel},
            downgrades={
                21: refusing("it would have one scale for each group, not for each channel")
            },
        ),
    ),
    *rows("LRN 1-13", _LAYER._replace(scaling=Scaling.KEPT)),
    *rows(
        "LayerNormalization 17", _LAYER_NORM._replace(downgrades={17: _spell_layer_normalization})
    ),
    *rows("RMSNormalization 23", _LAYER_NORM),
    *rows(
        "MeanVarianceNormalization 9-29",
        OperatorEntry(
            same_shape,
            batch=_mean_variance,
            family="reduction",
            scaling=Scaling.BOUNDED,
            # Its definition adds an epsilon of this type.
            takes_type=lambda node, elem: elem == FLOAT,
        ),
    ),
    *rows("LpNormalization 1-22", _ALONG_AN_AXIS._replace(scaling=Scaling.BOUNDED)),
    *rows("LogCumSumExp 29", _ALONG_AN_AXIS),
    *rows("LogSoftmax 1-13", _SOFTMAX),
    *rows("Hardmax 1-13, Softmax 1-13", _SOFTMAX._replace(scaling=Scaling.BOUNDED, mask_slot=0)),
]
