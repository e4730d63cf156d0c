"""Dropping the sharding specs that an edit has made untrue. Devices would go by them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

from onnxtext.analysis.walk import Analysis
from onnxtext.check.rules.leftovers import STALE_NAME
from onnxtext.diagnostics import Diagnostic, quoted
from onnxtext.graph.model import Model, Node
from onnxtext.ops.dims import Dims, is_known


def drop_specs(node: Node, reason_against: Callable[[Any, Any], str]) -> list[Diagnostic]:
    """`reason_against` is given a spec and those before it. Returns a warning for each dropped."""
    warnings = []
    for configuration in node.proto.device_configurations:
        specs = configuration.sharding_spec
        reasons = [reason_against(spec, specs[:index]) for index, spec in enumerate(specs)]
        for index in reversed(range(len(specs))):
            if reasons[index]:
                name = specs[index].tensor_name
                message = f"the sharding spec of {quoted(name)} is dropped: {reasons[index]}"
                warnings.append(STALE_NAME(message, subject=name, where=node.path))
                del specs[index]
    return warnings[::-1]


class ShardedShapes:
    """Made before a step: the shapes for which each node's specs were written."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shapes: dict[tuple[Node, bytes], list[Dims | None]] = {}
        self._repeating: set[Node] = set()
        for node in self._nodes():
            for configuration in node.proto.device_configurations:
                specs = configuration.sharding_spec
                if len({spec.tensor_name for spec in specs}) < len(specs):
                    self._repeating.add(node)
                for spec in specs:
                    self._shapes.setdefault((node, _axes(spec)), []).append(_dims(node, spec))

    def drop_outdated(self) -> Iterator[Diagnostic]:
        """After the step. What was wrong before it stays as it is."""
        for node in self._nodes():
            yield from drop_specs(node, partial(self._reason_against, node))

    def _nodes(self) -> list[Node]:
        nodes = self._model.nodes() if self._model.proto.configuration else ()
        return [node for node in nodes if node.proto.device_configurations]

    def _reason_against(self, node: Node, spec: Any, earlier: Any) -> str:
        if node not in self._repeating and any(
            it.tensor_name == spec.tensor_name for it in earlier
        ):
            return "two values have become one, which keeps its first spec"
        before, dims = self._shapes.get((node, _axes(spec))), _dims(node, spec)
        if not (before and spec.sharded_dim) or dims is None or dims in before:
            return ""
        has_rank = any(old is None or len(old) == len(dims) for old in before)
        if has_rank and all(_fits(axis, dims) for axis in spec.sharded_dim):
            return ""
        return "it was written for another shape"


def _axes(spec: Any) -> bytes:
    """What tells a spec after its tensor has got another name."""
    return b"".join(axis.SerializeToString() for axis in spec.sharded_dim)


def _dims(node: Node, spec: Any) -> Dims | None:
    found = Analysis.of(node.scope.model).type_of(node.scope.find(spec.tensor_name))
    return found.dims if found else None


def _fits(sharded: Any, dims: Dims) -> bool:
    if not -len(dims) <= sharded.axis < len(dims):
        return False
    parts, size = sharded.simple_sharding, dims[sharded.axis]
    if not (parts and is_known(size) and all(part.HasField("dim_value") for part in parts)):
        return True
    return bool(size == prod(part.dim_value for part in parts))
