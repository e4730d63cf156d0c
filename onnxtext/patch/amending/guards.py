"""Whether an entry of a model is still what a patch says it was."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from onnxtext.codec.schema import TENSOR
from onnxtext.codec.tensors import inline_raw
from onnxtext.codec.weights.equality import data_digest
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import digest_of
from onnxtext.patch.amending.entries import (
    LAYOUT,
    STORAGE,
    Entry,
    entries_of,
    fields_of,
    label,
    type_of,
)
from onnxtext.protos import TensorProto


def drift(
    skeleton: Skeleton,
    expected: Entry,
    found: Entry,
    names: Iterable[str] | None = None,
    ignores_shapes: bool = False,
) -> str | None:
    """The first of the fields that differs, if any. Without `names`, all fields count.

    A tensor's data counts by its values, however it is stored, and only if `expected` has any.
    """
    message, wanted, present = type_of(expected), fields_of(expected), fields_of(found)
    if names is None:
        names = (name for name in {**wanted, **present} if name != LAYOUT)
    for name in names:
        field = message.by_name.get(name)
        if wanted.get(name) == present.get(name) or (message is TENSOR and name in STORAGE):
            continue
        if ignores_shapes and (name == "shape" or message.name.endswith("Dimension")):
            continue
        if field is None or field.message is None:
            return name if field else "unknown fields or packing"
        ours, theirs = entries_of(expected, field), entries_of(found, field)
        if len(ours) != len(theirs):
            return name
        for one, other in zip(ours, theirs, strict=True):
            if inner := drift(skeleton, one, other, None, ignores_shapes):
                return f"{label(field, one)} > {inner}"
    if message is TENSOR and STORAGE & wanted.keys():
        data = _fingerprint(skeleton, expected)
        if data is not None and data != _fingerprint(skeleton, found):
            return "data"
    return None


def _fingerprint(skeleton: Skeleton, tensor: TensorProto) -> Hashable:
    if tensor.data_location == TensorProto.EXTERNAL:
        data = skeleton.data_of(tensor)
        return None if data is None else data_digest(data)
    try:
        return digest_of([inline_raw(tensor)])
    except ValueError:
        return tuple(records for name, records in fields_of(tensor).items() if name in STORAGE)
