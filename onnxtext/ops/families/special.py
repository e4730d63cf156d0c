"""Signals, strings, images and training."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.lanes import Lane, lanes, leading
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, count_from_front
from onnxtext.ops.dims import (
    add,
    at_most,
    floor_divide,
    is_resized,
    multiply,
    new_size,
    old_size,
    subtract,
)
from onnxtext.ops.entry import OperatorEntry, Shapes, never, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.view import NodeView, counted_from_front, replaced


def _stft_shape(node: NodeView) -> Shapes:
    batch, length, *parts = node.dims(0, 2, 3)
    for dim in parts:
        node.demand(dim, old_size(dim), 0)
    frame = node.size(3) if node.has_input(3) else node.dims(2, 1, 1)[0]
    frames = add(floor_divide(subtract(length, frame), node.size(1)), 1)
    bins = add(floor_divide(frame, 2), 1) if node.attribute("onesided") else frame
    return (batch, None if at_most(length, subtract(frame, 1)) else frames, bins, 2)


def _refit_fourier(node: Refit) -> Shapes:
    """The last axis holds the parts of a complex number. A length pads or cuts the signal."""
    dims = node.dims(0, 2)
    node.demand(dims[-1], old_size(dims[-1]), 0)
    default = node.attribute("axis", -2)
    axis = counted_from_front((node.integers(2) or [default])[0], len(dims))
    is_halved, is_inverse = node.attribute("onesided"), node.attribute("inverse")
    whole = multiply(subtract(dims[axis], 1), 2) if is_halved and is_inverse else dims[axis]
    length = node.size(1) if node.has_input(1) else whole
    if not is_resized(length):
        follow = f"it becomes {new_size(whole)}" if length == old_size(whole) else ""
        if node.ask(f"its length is fixed at {length}", whole, follow=follow):
            node.set_sizes(1, [length := whole])
    if is_halved and not is_inverse:
        length = add(floor_divide(length, 2), 1)
    return (*replaced(dims, axis, length)[:-1], 1 if is_halved and is_inverse else 2)


@lanes
def _fourier(site: Site) -> Iterator[Lane]:
    used = (site.integers(2) or [site.attribute("axis", -2)])[0]
    others = (axis for axis in range(site.rank() - 1) if axis != used % site.rank())
    return (Lane({0: axis}, axis) for axis in others)


def _axis_to_input(node: NodeDraft) -> None:
    node.set_input(2, node.constant("axis", node.take("axis")))


def _axis_to_attribute(node: NodeDraft) -> None:
    node.set(axis=(node.numbers(2) or [-2])[0])
    del node.inputs[2:]
    count_from_front(node, "axis")


ROWS = [
    *rows(
        "DFT 17-20",
        OperatorEntry(
            refit=_refit_fourier,
            batch=_fourier,
            family="layer",
            size_slots=[1, 2],
            upgrades={20: _axis_to_input},
            downgrades={20: _axis_to_attribute},
        ),
    ),
    *rows(
        "STFT 17", OperatorEntry(_stft_shape, batch=leading(0), family="layer", size_slots=[1, 3])
    ),
    *rows("StringNormalizer 10", OperatorEntry(options={"case_change_action": "LOWER UPPER NONE"})),
    *rows("StringSplit 20", OperatorEntry(trusts_reference=never)),
    *rows("TfIdfVectorizer 9", OperatorEntry(options={"mode": "TF IDF TFIDF"})),
    *rows("ImageDecoder 20", OperatorEntry(options={"pixel_format": "RGB BGR Grayscale"})),
    *rows("Adagrad 1, Adam 1, Gradient 1, Momentum 1", OperatorEntry(), "ai.onnx.preview.training"),
]
