"""Signals, strings, images and training."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.ops.batching.lanes import Lane, lanes, leading
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, count_from_front
from onnxtext.ops.dims import add, at_most, floor_divide, subtract
from onnxtext.ops.entry import OperatorEntry, Shapes, never, rows
from onnxtext.ops.view import NodeView


def _stft_shape(node: NodeView) -> Shapes:
    batch, length, *_ = node.dims(0, 2, 3)
    frame = node.size(3) if node.has_input(3) else node.dims(2, 1, 1)[0]
    frames = add(floor_divide(subtract(length, frame), node.size(1)), 1)
    bins = add(floor_divide(frame, 2), 1) if node.attribute("onesided") else frame
    return (batch, None if at_most(length, subtract(frame, 1)) else frames, bins, 2)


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
