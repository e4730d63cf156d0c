"""The constants that hold other numbers in the new model, which the runs must not miss."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from onnxtext.codec import datatypes
from onnxtext.diagnostics import Error
from onnxtext.graph.builder import make_node
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Model, Value
from onnxtext.graph.named_tensors import stored_array
from onnxtext.protos import TensorProto
from onnxtext.running.closeness import MASK_SIZE
from onnxtext.running.coverage import Changes
from onnxtext.transforms.precision.survey import Uses
from onnxtext.transforms.rewiring import is_result

_MOST_INDICES = 8
_NEGLIGIBLE = 1e-6
_MOST_SIZES = 16
"""Integer constants up to this length are mostly shapes and axes, which have many spellings."""


class ChangedConstant(NamedTuple):
    old: Value
    new: Value
    dims: tuple[int, ...]
    share: float
    """That of the entries which differ."""
    indices: list[list[int]]
    """For each axis, the most changed slices. None are given if all have changed."""

    def undone(self) -> Model:
        """The new model, with the old numbers in this constant."""
        model = self.new.scope.model
        copy = model.skeleton.copy()
        scope = dict(zip(model.scopes(), Model(copy).scopes(), strict=True))[self.new.scope]
        value, stored = Value(scope, self.new.name), _stored(self.old)
        tensor = stored and self.old.scope.model.skeleton.inline(stored)
        assert tensor
        tensor.name = value.name
        copy.set_aside(tensor)
        if value.producer:
            value.producer.proto.CopyFrom(make_node("Constant", [], [value.name], value=tensor))
        elif value.initializer:
            value.initializer.CopyFrom(tensor)
        return Model(copy)


class ChangedConstants:
    """Two constants are read only when they are asked for, and one pair at a time."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._compared: dict[Value, ChangedConstant | None] = {}
        self._uses = cache(partial(Uses, old=datatypes.FLOAT, new=datatypes.FLOAT))

    def all(self) -> list[ChangedConstant]:
        """Those with the least change come first, as they are the easiest to miss."""
        found = (self._compare(old, new) for old, new, _ in self._pairs)
        return sorted(filter(None, found), key=lambda constant: constant.share)

    def rows(self, length: int) -> list[int]:
        """Changed indices of the axes that have this length."""
        found = (self._compare(old, new) for old, new, dims in self._pairs if length in dims)
        axes = (axis for it in found if it for axis in zip(it.dims, it.indices, strict=True))
        return [index for size, indices in axes if size == length for index in indices]

    @cached_property
    def _pairs(self) -> list[tuple[Value, Value, list[int]]]:
        return list(self._of_one_type())

    def _of_one_type(self) -> Iterator[tuple[Value, Value, list[int]]]:
        for old, new in self._changes.pairing.values.items():
            first, second = _stored(old), _stored(new)
            if (
                first
                and second
                and (first.data_type, first.dims) == (second.data_type, second.dims)
            ):
                is_small = datatypes.element_count(first.dims) <= _MOST_SIZES
                if not (is_small and first.data_type in (datatypes.INT32, datatypes.INT64)):
                    yield old, new, first.dims[:]

    def _compare(self, old: Value, new: Value) -> ChangedConstant | None:
        if new not in self._compared:
            is_changed = not self._changes.are_alike(new, old) and self._changes.is_read_alike(new)
            self._compared[new] = _difference(old, new, self._masks) if is_changed else None
        return self._compared[new]

    def _masks(self, value: Value) -> bool:
        """Whether all uses of a value are those of a mask, as set_precision judges them."""
        uses = self._uses(value.scope.model)
        reads = ((node, at) for node in value.readers for at in range(len(node.inputs)))
        found = (uses.masking(node, at) for node, at in reads if node.input(at) == value)
        return not is_result(value) and all(found)


def _stored(value: Value) -> TensorProto | None:
    """The dense numbers of a constant or a default."""
    stored = stored_constant(value) or value.initializer
    is_dense = isinstance(stored, TensorProto) and stored.data_type != datatypes.STRING
    return stored if is_dense else None  # type: ignore[return-value]


def _numbers(value: Value) -> Any:
    """None for damaged data, which is for onnxruntime to refuse."""
    try:
        return stored_array(value.scope.model, it, value.name) if (it := _stored(value)) else None
    except Error:
        return None


def _difference(old: Value, new: Value, masks: Callable[[Value], bool]) -> ChangedConstant | None:
    """None for a change that is only rounding, or between huge negative numbers in a mask."""
    before, after = _numbers(old), _numbers(new)
    if before is None or after is None:
        return None
    places = np.flatnonzero(before != after)
    wide = np.result_type(before, np.float32)
    first, second = (side.ravel()[places].astype(wide) for side in (before, after))
    with np.errstate(all="ignore"):
        is_slight = np.isclose(first, second, 1e-3, _NEGLIGIBLE, equal_nan=True)
        is_low = ~is_slight & (np.maximum(first.real, second.real) <= -MASK_SIZE)
    if is_low.any() and masks(old) and masks(new):
        is_slight |= is_low
    places = places if before.dtype.kind in "iu" else places[~is_slight]
    if not places.size:
        return None
    indices, stride = [], before.size
    for length in before.shape:
        stride //= length
        counts = np.bincount(places // stride % length, minlength=length)
        most = np.argsort(-counts, kind="stable")[:_MOST_INDICES]
        indices.append([] if counts.all() else [int(index) for index in most if counts[index]])
    return ChangedConstant(old, new, before.shape, places.size / before.size, indices)
