"""Adds the nodes and constants that compute something for one node, and reuses equal ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, NoReturn

from onnxtext.codec.datatypes import INT64
from onnxtext.codec.tensors import make_tensor
from onnxtext.graph.builder import add_constant, make_node
from onnxtext.graph.model import Node, Scope
from onnxtext.ops.batching.changes import Obstacle, Size
from onnxtext.ops.batching.layout import Batch
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.schemas import schema_at
from onnxtext.protos import TensorProto


class Gauge(NamedTuple):
    """An input of a model or function that shows the batch size at run time."""

    name: str
    axis: int
    factor: int
    """The axis's size for one sample."""


def numbers_for(sizes: Sequence[Size], batch: Batch) -> list[int] | None:
    """The entries at the new batch size, unless one is known only at run time."""
    numbers = []
    for number, power, _ in sizes:
        if number is None or (power and isinstance(batch.new, str)):
            return None
        numbers.append(number // batch.old * int(batch.new) if power else number)
    return numbers


@dataclass
class NewNodes:
    scope: Scope
    place: Node | None
    """New nodes go ahead of this one, or else to the end of the scope."""
    made: dict[tuple[Any, ...], str]
    """The names of all that any builder has added."""
    prefix: ClassVar[str]

    def refuse(self, reason: str, hint: str = "") -> NoReturn:
        raise NotImplementedError

    def tensor(self, tensor: TensorProto, name: str) -> str:
        key = (self.scope, tensor.SerializeToString())
        if key not in self.made:
            self.made[key] = add_constant(self.scope, name, tensor)
        return self.made[key]

    def literal(
        self, numbers: Sequence[int], dims: Sequence[int] | None = None, elem: int = INT64
    ) -> TensorProto:
        try:
            return make_tensor("", elem, [len(numbers)] if dims is None else dims, numbers)
        except ValueError:
            self.refuse("would need a size too large for its type")

    def integers(self, numbers: Sequence[int], dims: Sequence[int] | None = None) -> str:
        tensor = self.literal(numbers, dims)
        spelled = "_".join(map(str, numbers[:6])).replace("-", "m")
        return self.tensor(tensor, f"{self.prefix}_const_{spelled}".rstrip("_"))

    def node(self, op_type: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        key = (self.scope, op_type, inputs, *attributes.items())
        if key in self.made:
            return self.made[key]
        opset = self.scope.opset()
        if schema_at(op_type, "", opset) is None or (opset or 0) < 7:
            reason = f"needs an added {op_type} node, which opset {opset} can't express"
            self.refuse(reason, "raise the opset with set_opset")
        if not all(isinstance(each, str) for each in inputs):
            self.refuse("reads a name that is not UTF-8", "rename it")
        output = self.made[key] = self.scope.model.fresh_name(
            name or f"{self.prefix}_{op_type.lower()}"
        )
        self.scope.add_node(make_node(op_type, inputs, [output], **attributes), before=self.place)
        return output


@dataclass
class SizeNodes(NewNodes):
    batch: Batch
    site: Site
    gauge: Gauge | None
    prefix = "batch"

    def refuse(self, reason: str, hint: str = "") -> NoReturn:
        raise Obstacle(self.site, reason, hint) from None

    def batch_size(self) -> str:
        """The new size, as a list of one entry."""
        if isinstance(self.batch.new, int):
            return self.integers([self.batch.new])
        if self.gauge is None:
            raise Obstacle(self.site, "needs the batch size, which no input of its function shows")
        if self.scope.parent and self.scope.owner:
            # Inside a subgraph, the input's name may mean another value.
            owner = self.scope.owner
            return replace(self, scope=owner.scope, place=owner).batch_size()
        name, axis, factor = self.gauge
        shape = self.node("Shape", name)
        size = self.node("Gather", shape, self.integers([axis]), name="batch_size")
        return self._apply("Div", size, factor)

    def sizes(self, sizes: Sequence[Size], source: str = "") -> str:
        """A list of sizes. Those without a number are taken from the list `source`."""
        parts = []
        for is_fixed, run in groupby(sizes, lambda it: numbers_for([it], self.batch) is not None):
            if is_fixed:
                parts.append(self.integers(numbers_for(list(run), self.batch) or ()))
            else:
                parts += [self._size(size, source) for size in run]
        if len(parts) > 1:
            return self.node("Concat", *parts, name="batch_shape", axis=0)
        return parts[0] if parts else self.integers([])

    def _size(self, size: Size, source: str) -> str:
        if size.number is not None:
            return self._apply("Mul", self.batch_size(), size.number // self.batch.old)
        entry = self.node("Gather", source, self.integers([size.source or 0]))
        if size.power > 0:
            return self.node("Mul", self._apply("Div", entry, self.batch.old), self.batch_size())
        if size.power < 0:
            return self._apply("Mul", self.node("Div", entry, self.batch_size()), self.batch.old)
        return entry

    def _apply(self, op_type: str, value: str, number: int) -> str:
        return value if number == 1 else self.node(op_type, value, self.integers([number]))
