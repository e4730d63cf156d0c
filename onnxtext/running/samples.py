"""After a change of batch, each sample is compared with what the old model gives for it alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxtext.ops.types import spell_dims
from onnxtext.running.closeness import Closeness, closeness, combined, unlike
from onnxtext.running.interfaces import Slot


def alone(array: Any, slot: Slot, sample: int) -> Any:
    """One sample, repeated to fill the old model's batch."""
    if slot.batch_axis is None or not array.size:
        return array
    return array.take([sample] * slot.old_batch, slot.batch_axis)


def grown_axis(old: Any, new: Any) -> int | None:
    """The one axis in which two arrays' shapes differ."""
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray) or old.ndim != new.ndim:
        return None
    axes = [axis for axis in range(old.ndim) if old.shape[axis] != new.shape[axis]]
    return axes[0] if len(axes) == 1 else None


def by_sample(
    expected: list[Any], actual: Any, axis: int, old_batch: int, tolerance: float | None
) -> Closeness:
    count, first = len(expected), expected[0]
    if not isinstance(first, np.ndarray) or not -actual.ndim <= axis < actual.ndim:
        return closeness(first, actual, tolerance)
    axis %= actual.ndim
    if first.ndim == actual.ndim - 1:
        expected = [np.expand_dims(value, axis) for value in expected]
    rows = actual.shape[axis] // count
    for value in expected:
        if value.ndim != actual.ndim or value.shape[axis] * count != actual.shape[axis] * old_batch:
            shapes = f"was {spell_dims(value.shape)} and is {spell_dims(actual.shape)}"
            return unlike(f"the shape {shapes}, for a batch of {old_batch} and now {count}")

    def in_layout(row_step: bool) -> Closeness:
        def sample(array: Any, index: int, batch: int) -> Any:
            steps = np.arange(rows)
            return array.take(steps * batch + index if row_step else steps + index * rows, axis)

        olds = [sample(value, 0, old_batch) for value in expected]
        parts = [
            closeness(old, sample(actual, index, count), tolerance, olds[:8])
            for index, old in enumerate(olds)
        ]
        return combined(parts, "sample")

    # An axis that has the batch folded into it holds the samples in blocks, or interleaved.
    blocks = in_layout(False)
    interleaved = in_layout(True) if blocks.difference and rows > 1 else blocks
    return blocks if interleaved.difference else interleaved
