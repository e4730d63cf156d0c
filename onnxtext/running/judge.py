"""Holding a value of the new model against the old model's, given what a patch meant to change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onnxtext.codec import datatypes
from onnxtext.running import samples
from onnxtext.running.closeness import Closeness, closeness, combined, tolerance_for
from onnxtext.running.interfaces import Interfaces
from onnxtext.running.runtime import Outputs, element_type


class Judge:
    def __init__(self, interfaces: Interfaces, tolerance: float | None) -> None:
        """`tolerance` is the user's."""
        self.interfaces, self._tolerance = interfaces, tolerance
        self._known = interfaces.correspondence

    def tolerance(self, types: Sequence[int]) -> float | None:
        if self._tolerance is not None:
            return self._tolerance
        own = tolerance_for(types)
        return own and tolerance_for([*types, *self._known.narrowed_to])

    def compare(
        self,
        results: list[Outputs],
        old_name: str,
        actual: Any,
        tolerance: float | None,
        others: Sequence[Any] = (),
    ) -> Closeness | None:
        """None for a value that depends on the batch, but has no axis for it."""
        expected = [outputs[old_name] for outputs in results]
        if self.interfaces.is_patched:
            expected = [_as_retyped(value, actual) for value in expected]
        if not self._known.input_batch_axes:
            return closeness(expected[0], actual, tolerance, others)
        axis = self._known.output_batch_axes.get(old_name)
        if old_name not in self.interfaces.old.main.output_names:
            axis = samples.grown_axis(expected[0], actual)
        if axis is not None and isinstance(actual, np.ndarray):
            return samples.by_sample(expected, actual, axis, self.interfaces.old_batch, tolerance)
        found = combined([closeness(value, actual, tolerance) for value in expected])
        return None if found.difference else found

    def hint(self, name: str, found: Closeness) -> str:
        """For a differing output whose error may come from arithmetic in a narrower type."""
        own = self.tolerance(self.interfaces.output_types(name))
        for narrow in (datatypes.BFLOAT16, datatypes.FLOAT16):
            wider = tolerance_for([narrow]) or 0
            is_near = own and found.is_measured and own < wider and 0 < found.relative_error < wider
            if is_near and any(narrow in types for types in self._inner_types):
                reason = f"a model computes in {datatypes.NAMES[narrow]}"
                return f"{reason}; --tolerance {wider} allows for its rounding"
        return ""

    @property
    def is_newly_half(self) -> bool:
        """Whether the new model computes in FLOAT16, and the old one does not."""
        old, new = self._inner_types
        return datatypes.FLOAT16 in new - old

    @cached_property
    def _inner_types(self) -> list[set[int]]:
        models = self.interfaces.old, self.interfaces.new
        return [{element_type(model, name) for name in model.main.producers} for model in models]


def _as_retyped(old: Any, new: Any) -> Any:
    """An output that a patch turned into integers or booleans is meant to lose its fractions."""
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        return old
    with np.errstate(invalid="ignore"):
        loses = new.dtype.kind == "b" or (old.dtype.kind == "f" and new.dtype.kind in "iu")
        return old.astype(new.dtype) if loses and old.dtype.kind in "iuf" else old
