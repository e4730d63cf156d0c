"""Leaving out of a recording how the data of tensors is laid out."""

from __future__ import annotations

from collections.abc import Hashable

from onnxtext.codec.revision import Revision
from onnxtext.codec.schema import TENSOR
from onnxtext.codec.tensors import tensors_in
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.model import Model
from onnxtext.patch.amending.entries import STORAGE, assign, split_fields
from onnxtext.protos import TensorProto
from onnxtext.review.pairing import pair
from onnxtext.review.sameness import tensor_key


def stored_as(new: Revision, old: Revision) -> Revision:
    """The new model, with each tensor that the old one has too stored as it is there.

    Any other tensor holds its data itself, so that the patch names no data file.
    """
    before, after = old.skeleton, new.skeleton.copy()
    after.weights.update(before.weights)
    after.proto3 = before.proto3
    for tensor, original in _couples(Model(before), Model(after)):
        if original is not None and _content(before, original) == _content(after, tensor):
            assign(tensor, STORAGE, split_fields(TENSOR, original.SerializeToString()))
        else:
            after.embed(tensor)
    return Revision(after, new.name)


def _couples(old: Model, new: Model) -> list[tuple[TensorProto, TensorProto | None]]:
    pairing = pair(old, new)
    # Holding the messages keeps their ids valid.
    tensors = list(tensors_in(new.proto))
    originals: dict[int, TensorProto] = {}
    for a, b in pairing.values.items():
        if a.initializer is not None and b.initializer is not None:
            originals[id(b.initializer)] = a.initializer
    for first, second in pairing.nodes.items():
        for item in second.proto.attribute:
            if item.HasField("t") and (former := first.attribute(item.name)):
                originals[id(item.t)] = former.t
    return [(tensor, originals.get(id(tensor))) for tensor in tensors]


def _content(skeleton: Skeleton, tensor: TensorProto) -> Hashable:
    # This raises for a missing file, whose data can't be told from a change.
    skeleton.data_of(tensor)
    return tensor_key(skeleton, tensor)
