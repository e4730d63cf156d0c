"""A model as one flat list of operations, with functions and subgraphs opened."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.batching.layout import Layout
from onnxtext.ops.dims import Dims
from onnxtext.ops.types import Fact
from onnxtext.ops.view import NodeView, Operator, Unknown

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
    """A value in one call of its function. None of its dims is None."""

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
        dims = self.fact.dims
        if dims is None:
            raise Unknown
        return dims


class Site(NodeView):
    """A node in one call of its function, or one of the links around a graph."""

    def __init__(
        self,
        kind: str,
        node: Node | None,
        calls: Calls,
        operator: Operator,
        inputs: list[Tensor | None],
    ) -> None:
        super().__init__(operator, tuple([tensor.fact if tensor else None for tensor in inputs]))
        self.kind = kind
        """The operator, behind its domain if it has one."""
        self.node = node
        """For a link, the node that owns the graph."""
        self.calls = calls
        self.inputs = inputs
        self.outputs: list[Tensor | None] = []
        self.ports: list[Port | None] | None = None
        """Where a link reads its inputs."""
        self.link_axis = 0
        """The axis along which a link takes its value apart, or stacks it."""
        self.failure: Exception | None = None

    @property
    def batched_slots(self) -> list[int]:
        return [slot for slot, tensor in enumerate(self.inputs) if tensor and tensor.is_batched]

    @property
    def result(self) -> Tensor:
        """The first output that has a name."""
        for tensor in self.outputs:
            if tensor:
                return tensor
        raise Unknown

    def port(self, slot: int) -> Port | None:
        if self.ports is not None:
            return self.ports[slot]
        return Port(self.node, slot) if self.node else None

    def input(self, slot: int) -> Tensor:
        tensor = self.inputs[slot] if slot < len(self.inputs) else None
        if tensor is None:
            raise Unknown
        return tensor
