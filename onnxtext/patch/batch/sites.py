"""A model as one flat list of operations, with functions and subgraphs opened."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from onnxtext.graph.application import Application, Operator
from onnxtext.graph.members import Node, Value
from onnxtext.graph.scope import Scope
from onnxtext.graph.types import Data, Dims, Fact
from onnxtext.patch.batch.layout import Layout

Calls = tuple[Node, ...]
"""The calls that lead into a function's body, outermost first."""

# The kinds of site that stand for no operator, but pass values into and out of graphs.
OUTPUT = "<output>"
CONDITION = "<condition>"
BRANCHES = "<branches>"
LOOP_ENTRY = "<loop entry>"
LOOP_EXIT = "<loop exit>"
SCANNED = "<scanned>"
STACKED = "<stacked>"


class Port(NamedTuple):
    """A place where a name is read: a node's input slot, or a graph's output slot."""

    holder: Node | Scope
    slot: int


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in one call of its function. Each of its dims is a size or a symbol."""

    value: Value
    fact: Fact
    calls: Calls = ()
    producer: Site | None = None
    readers: list[Site] = field(default_factory=list)
    is_batched: bool = False
    """Whether it depends on the data of the samples."""
    layouts: list[Layout] = field(default_factory=list)
    """Those that are still possible. One is left in the end."""
    scaling: tuple[int, ...] = ()
    """For a tensor computed from shapes, 1 for each entry that grows with the batch, else 0."""

    @property
    def dims(self) -> Dims:
        """Raises LookupError if the rank is unknown."""
        dims = self.fact.dims
        if dims is None:
            raise LookupError(self.value.name)
        return dims


@dataclass(eq=False)
class Site:
    """A node in one call of its function, or one of the links around a graph."""

    kind: str
    """The operator, behind its domain if it has one."""
    node: Node | None
    """For a link, the node that owns the graph."""
    calls: Calls
    operator: Operator
    inputs: list[Tensor | None]
    outputs: list[Tensor | None] = field(default_factory=list)
    ports: list[Port | None] | None = None
    """Where a link reads its inputs."""
    axis: int = 0
    """The axis along which a link takes its value apart, or stacks it."""
    failure: str | None = None

    @cached_property
    def application(self) -> Application:
        return Application(self.operator, tuple(it.fact if it else None for it in self.inputs))

    @property
    def opset(self) -> int:
        return self.operator.opset or 0

    @property
    def batched_slots(self) -> list[int]:
        return [slot for slot, tensor in enumerate(self.inputs) if tensor and tensor.is_batched]

    @property
    def result(self) -> Tensor:
        """The first output that has a name."""
        return [tensor for tensor in self.outputs if tensor][0]  # noqa: RUF015

    def port(self, slot: int) -> Port | None:
        if self.ports is not None:
            return self.ports[slot]
        return Port(self.node, slot) if self.node else None

    def has_input(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def input(self, slot: int) -> Tensor:
        """Raises LookupError if the slot is empty."""
        tensor = self.inputs[slot]
        if tensor is None:
            raise LookupError(slot)
        return tensor

    def rank(self, slot: int = 0) -> int:
        return len(self.input(slot).dims)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.application.attributes.get(name, default)

    def axis_attribute(self, default: int, name: str = "axis") -> int:
        """An attribute that names an axis of the first input, counted from the front."""
        axis: int = self.attribute(name, default)
        return axis + self.rank() if axis < 0 else axis

    def entries(self, slot: int, attribute: str = "") -> Data:
        """A list that is an input, or in older opsets an attribute. Empty if it is left out."""
        entries = self.application.entries(slot, attribute)
        if entries is None and self.has_input(slot):
            raise LookupError(slot)
        return entries or ()

    def axes(self, slot: int, rank: int) -> list[int]:
        """The "axes" input or attribute, counted from the front."""
        entries: Any = self.entries(slot, "axes")
        return [range(rank)[axis] for axis in entries]
