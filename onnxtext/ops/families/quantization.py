"""Operators that go to and from small integers."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from onnxtext.ops.batching.lanes import Lane, axes_beside, lanes, shifted
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible
from onnxtext.ops.dims import ceil_divide, differ
from onnxtext.ops.entry import OperatorEntry, Scaling, Shapes, rows
from onnxtext.ops.view import NodeView, replaced
from onnxtext.protos import TensorProto


def _scaled(node: NodeView) -> Shapes:
    scales = node.fact(1).dims or ()
    is_per_axis = len(scales) == 1 and differ(scales[0], 1) and not node.attribute("block_size")
    if is_per_axis and node.rank() > 1 and node.opset >= 13:
        for slot in (1, 2):
            node.shaped(slot, (node.dims()[node.axis(1)],))
    if (block := node.attribute("block_size", 0)) > 0 and len(scales) == node.rank():
        blocks = ceil_divide(node.dims()[node.axis(1)], block)
        for slot in (1, 2):
            pairs = zip(
                replaced(node.dims(), node.axis(1), blocks),
                node.fact(slot).dims or (),
                strict=False,
            )
            for size, dim in pairs:
                node.demand(size, dim, 0, slot)
    return node.dims()


@lanes
def _quantization(site: Site) -> Iterator[Lane]:
    if site.attribute("block_size"):
        for axis in range(site.rank()):
            if axis != site.axis(1):
                yield Lane(dict.fromkeys(range(3), axis), axis)
        return
    scales: Any = site.input(1).dims
    is_per_axis = not all(isinstance(dim, int) for dim in scales) or prod(scales) != 1
    for axis in axes_beside(site, [site.axis(1)] if is_per_axis else []):
        yield Lane({0: axis}, axis, changes=shifted(site, axis, 1) if is_per_axis else ())


def _one_scale(node: NodeDraft) -> None:
    if node.dims(1) not in ((), (1,)):
        raise NotConvertible("it has a scale for each channel")
    node.attributes.pop("axis", None)


def _holds_the_levels(node: NodeView, elem: int) -> bool:
    """A narrow float can't tell the levels of integers with over 8 bits apart."""
    elems = {node.fact().elem, node.fact(2).elem, node.attribute("output_dtype")}
    is_fine = not elems.isdisjoint([TensorProto.INT16, TensorProto.UINT16, TensorProto.INT32])
    return not is_fine or elem not in (TensorProto.FLOAT16, TensorProto.BFLOAT16)


ROWS = [
    *rows(
        "DequantizeLinear 10-28, QuantizeLinear 10-28",
        OperatorEntry(
            _scaled,
            batch=_quantization,
            family="elementwise",
            type_attribute="output_dtype",
            takes_type=_holds_the_levels,
            scaling=Scaling.QUANTIZATION,
            downgrades={13: _one_scale},
        ),
    ),
    *rows(
        "DynamicQuantizeLinear 11",
        OperatorEntry(
            lambda node: [node.dims(), (), ()], family="mixing", scaling=Scaling.QUANTIZATION
        ),
    ),
    *rows("DequantizePacked 29, Pack 29", OperatorEntry(scaling=Scaling.QUANTIZATION)),
    *rows("Unpack 29", OperatorEntry(size_slots=[1], scaling=Scaling.QUANTIZATION)),
]
