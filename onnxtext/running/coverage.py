"""What an edit changed, so that the runs can aim at it and tell whether they reached it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np

from onnxtext.analysis.frames import Reach
from onnxtext.analysis.walk import Analysis
from onnxtext.codec import datatypes
from onnxtext.diagnostics import Error
from onnxtext.graph.constants import constant_of
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.schemas import schema_of
from onnxtext.review.pairing import Pairing
from onnxtext.transforms.liveness import results_of

_MOST_ROWS = 8


def subgraphs_of(model: Model) -> list[Scope]:
    """Those that a run may or may not enter."""
    return [scope for scope in model.scopes() if scope.owner and scope.opset()]


class Changes:
    """It takes the nodes and values of either model."""

    def __init__(self, pairing: Pairing) -> None:
        self._nodes = pairing.nodes | {new: old for old, new in pairing.nodes.items()}
        self._values = pairing.values | {new: old for old, new in pairing.values.items()}
        self._scopes = pairing.scopes | {new: old for old, new in pairing.scopes.items()}
        self._rows: dict[Value, list[int]] = {}

    def rows(self, table: Value) -> list[int]:
        """Some of the rows in which a constant differs, the most changed ones first."""
        if (twin := self._values.get(table)) and table not in self._rows:
            self._rows[table] = self._rows[twin] = []
            with suppress(Error, ValueError):
                self._rows[table] += _changed_rows(table, twin)
        return self._rows.get(table, [])

    def unreached(self, model: Model, results: Iterable[str], idle: set[Scope]) -> list[Node]:
        """The changed nodes that matter to the results only through subgraphs that never ran."""
        analysis = Analysis.of(model)
        dead = {s for s in idle if all(f.reach is Reach.NEVER for f in analysis.frames_of(s))}
        ends = [Value(model.main, name) for name in results]
        possible, reached = _needed(ends, dead), _needed(ends, idle)
        found = [node for node in possible if node not in reached and self._is_changed(node)]
        rewired = (s for s in idle - dead if s.owner in possible and self._gives_others(s))
        owners = [s.owner for s in rewired if s.owner and not any(n.scope is s for n in found)]
        return found + owners

    def _is_changed(self, node: Node) -> bool:
        twin = self._nodes.get(node)
        if twin is None or schema_of(twin) is not schema_of(node):
            return True
        if node.op_type == twin.op_type == "Constant" and node.outputs and twin.outputs:
            return _data_of(node.output()) != _data_of(twin.output())
        if twin.form[:3] != node.form[:3] or set(twin.form[3:]) != set(node.form[3:]):
            return True
        slots = range(max(len(node.inputs), len(twin.inputs)))
        return not all(self._are_alike(node.input(at), twin.input(at)) for at in slots)

    def _gives_others(self, scope: Scope) -> bool:
        twin = self._scopes.get(scope)
        ours, theirs = (
            [each.find(name) for name in each.output_slots()] for each in (scope, twin or scope)
        )
        return len(ours) != len(theirs) or not all(map(self._are_alike, ours, theirs))

    def _are_alike(self, value: Value | None, twin: Value | None) -> bool:
        if value is None or twin is None:
            return value is twin
        data = _data_of(value)
        return data == _data_of(twin) and (bool(data) or self._values.get(value) == twin)


def _needed(results: list[Value], skipped: Collection[Scope]) -> dict[Node, None]:
    """The nodes that compute the results, in functions too, apart from some subgraphs."""
    nodes: dict[Node, None] = {}
    pending = list(results)
    for value in pending:
        if (node := value.producer) and node not in nodes:
            nodes[node] = None
            pending += filter(None, map(node.scope.find, node.inputs))
            for body in (*node.subgraphs, node.scope.model.function_of(node)):
                pending += results_of(body) if body and body not in skipped else ()
    return nodes


def _data_of(value: Value) -> tuple[object, ...]:
    """What identifies the data of a constant or a default. Empty for any other value."""
    tensor = constant_of(value) or value.initializer
    if tensor is None:
        return ()
    data: object = tensor.SerializeToString()
    with suppress(Error, ValueError):
        data = value.scope.model.skeleton.digest(tensor)
    return tensor.data_type, tensor.dims[:], data


def _changed_rows(table: Value, twin: Value) -> list[int]:
    first, second = constant_of(table), constant_of(twin)
    if not first or not second or (first.dims, first.data_type) != (second.dims, second.data_type):
        return []
    size = datatypes.raw_size(first.data_type, datatypes.element_count(first.dims))
    if not size or not first.dims:
        return []
    counts, start = np.zeros(first.dims[0], np.int64), 0
    ours = table.scope.model.skeleton.raw_chunks(first)
    theirs, rest = twin.scope.model.skeleton.raw_chunks(second), b""
    for chunk in ours:
        while len(rest) < len(chunk) and (more := next(theirs, None)) is not None:
            rest += more
        other, rest = rest[: len(chunk)], rest[len(chunk) :]
        if chunk != other:
            places = np.flatnonzero(np.frombuffer(chunk, "B") != np.frombuffer(other, "B"))
            counts += np.bincount((start + places) * len(counts) // size, minlength=len(counts))
        start += len(chunk)
    return [int(row) for row in np.argsort(-counts, kind="stable")[:_MOST_ROWS] if counts[row]]
