"""An operator applied to facts: all that decides a node's outputs, and none of its names."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnxtext.graph.operators import read_attribute
from onnxtext.graph.types import UNKNOWN, Data, Fact
from onnxtext.protos import AttributeProto

Inputs = tuple[Fact | None, ...]
"""A fact for each input slot, and None for an empty one."""


class Operator(NamedTuple):
    op_type: str
    domain: str
    opset: int | None
    attributes: tuple[bytes, ...]
    """Serialized, and without those that hold graphs."""


class Outcome(NamedTuple):
    outputs: tuple[Fact, ...] = ()
    """By slot. Nothing is known about the slots past its end."""
    failure: str | None = None


class Application:
    """Convenient access to an operator's attributes and inputs, for the rules that read them."""

    __slots__ = ("attributes", "inputs", "op_type", "opset")

    def __init__(self, operator: Operator, inputs: Inputs) -> None:
        self.op_type = operator.op_type
        self.opset = operator.opset or 0
        self.inputs = inputs
        parsed = map(AttributeProto.FromString, operator.attributes)
        self.attributes: dict[str, Any] = {item.name: read_attribute(item) for item in parsed}

    def has_input(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def input(self, slot: int) -> Fact:
        return (self.inputs[slot] if slot < len(self.inputs) else None) or UNKNOWN

    def entries(self, slot: int, attribute: str = "") -> Data | None:
        """A list that is an input, or in older opsets an attribute. It may hold only None."""
        if attribute in self.attributes:
            return tuple(self.attributes[attribute])
        fact = self.input(slot)
        if fact.data is None and fact.dims and len(fact.dims) == 1:
            length = fact.dims[0]
            return (None,) * length if isinstance(length, int) and length <= MAX_RANK else None
        return fact.data

    def slices(self, rank: int) -> dict[int, tuple[Any, Any, Any]] | None:
        """The start, end and step of a Slice by axis, if its axes are known."""
        starts, ends = self.entries(1, "starts"), self.entries(2, "ends")
        if starts is None or ends is None:
            return None
        has_axes = self.has_input(3) or "axes" in self.attributes
        axes: Any = self.entries(3, "axes") if has_axes else range(len(starts))
        steps = self.entries(4) if self.has_input(4) else (1,) * len(starts)
        if axes is None or steps is None or not all(isinstance(axis, int) for axis in axes):
            return None
        bounds = zip(starts, ends, steps, strict=True)
        return dict(zip((range(rank)[axis] for axis in axes), bounds, strict=True))


MAX_RANK = 128

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises on attributes or inputs that break the schema. The checker reports those."""


def slice_indices(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Unlike Python, it clamps a backward start to the first one."""
    if step < 0 and start < -size and size:
        start = 0
    return range(size)[start:end:step]
