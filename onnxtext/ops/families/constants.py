"""Operators that make a tensor from attributes or from a few numbers."""

from __future__ import annotations

from math import isclose, prod
from typing import Any

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.constants import constant_of
from onnxtext.ops.conversion import NodeDraft, NotConvertible
from onnxtext.ops.dims import add, at_most, ceil_divide, maximum, multiply, subtract
from onnxtext.ops.entries import Sizes, as_dim, same_shape
from onnxtext.ops.entry import OperatorEntry, Shapes, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import Entry, tensor_fact
from onnxtext.ops.view import NodeView
from onnxtext.protos import ModelProto


def _constant_of_shape(node: NodeView) -> Shapes:
    sizes = node.sizes(0)
    node.require(not any(at_most(size, -1) for size in sizes), "a size is negative", 0)
    return sizes


def _refit_filled(node: Refit) -> Shapes:
    node.set_sizes(0, [node.open(at, size) for at, size in enumerate(node.sizes(0))])
    return None


def _refit_range(node: Refit) -> Shapes:
    shape: Any = _range(node)
    if not shape or not isinstance(shape[0], int):
        return None
    start, _, step = (as_dim(node.entries(slot)[0]) for slot in range(3))
    # A count that goes down, or up to 0, begins at a size.
    is_rising = at_most(0, start) and at_most(1, step)
    if not is_rising:
        return None
    first, count = node.first_position(start), node.open(0, shape[0])
    if (first, count) == (start, shape[0]):
        return None
    node.set_sizes(0, [first])
    node.set_sizes(1, [add(first, multiply(count, step))])
    return (count,)


def _filling(node: NodeView, sizes: Sizes) -> list[Entry] | None:
    tensor = node.attribute("value")
    data = (0,) if tensor is None else tensor_fact(tensor, Skeleton(ModelProto())).data
    return list(data) * prod(sizes) if data else None


def _range(node: NodeView) -> Shapes:
    if not all(len(node.entries(slot)) == 1 for slot in range(3)):
        return None
    start, limit, step = (as_dim(node.entries(slot)[0]) for slot in range(3))
    node.require(step != 0, "the step is 0", 2)
    if not isinstance(step, int):
        return (None,)
    distance = subtract(limit, start) if step > 0 else subtract(start, limit)
    return (maximum(ceil_divide(distance, abs(step)), 0),)


def _counting(node: NodeView, sizes: Sizes) -> list[Entry]:
    start, step = (as_dim(node.entries(slot)[0]) for slot in (0, 2))
    return [add(start, multiply(step, index)) for index in range(sizes[0])]


def _window(node: NodeView) -> Shapes:
    return (node.size(0),)


def _constant_tensor(node: NodeDraft) -> None:
    for name in [name for name in node.attributes if name.startswith("value_")]:
        node.take(name)
        node.set(value=constant_of(node.original.output()))


def _new_hamming(node: NodeDraft) -> None:
    node.set(**_OLD_HAMMING)


def _old_hamming(node: NodeDraft) -> None:
    if not all(isclose(node.take(name), old, rel_tol=1e-7) for name, old in _OLD_HAMMING.items()):
        raise NotConvertible("its alpha and beta would be 25/46 and 21/46")


_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}
_WINDOW = OperatorEntry(_window, size_slots=[0], type_attribute="output_datatype")

ROWS = [
    # The analysis reads a Constant's tensor itself, as that may lie in a file.
    *rows("Constant 1-25", OperatorEntry(downgrades={12: _constant_tensor})),
    *rows(
        "ConstantOfShape 9-25",
        OperatorEntry(
            _constant_of_shape,
            _filling,
            refit=_refit_filled,
            size_slots=[0],
            repeats_slot=0,
            type_attribute="value",
        ),
    ),
    *rows(
        "Range 11-27", OperatorEntry(_range, _counting, refit=_refit_range, size_slots=[0, 1, 2])
    ),
    *rows("EyeLike 9-22", OperatorEntry(same_shape, unread_slot=0, type_attribute="dtype")),
    *rows(
        "RandomNormal 1-22, RandomUniform 1-22, Multinomial 7-22",
        OperatorEntry(is_random=True, type_attribute="dtype"),
    ),
    *rows("BlackmanWindow 17, HannWindow 17", _WINDOW),
    *rows(
        "HammingWindow 17-29",
        _WINDOW._replace(upgrades={29: _new_hamming}, downgrades={29: _old_hamming}),
    ),
    *rows("MelWeightMatrix 17", OperatorEntry(size_slots=[0, 1], type_attribute="output_datatype")),
]
