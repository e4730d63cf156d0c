"""What an edit changed, so that the runs can aim at it and tell whether they reached it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from onnxtext.analysis.frames import Reach
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import INT32, INT64, element_count
from onnxtext.graph.constants import constant_of, numbers_of
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.schemas import schema_of
from onnxtext.ops.table import entry_of
from onnxtext.review.pairing import Pairing
from onnxtext.review.sameness import data_key, operation_key
from onnxtext.transforms.liveness import results_of

_LEAST_LIMIT = 8
"""Smaller integers are mostly axes, and ordinary runs go beyond them anyway."""
_LARGEST_LIMIT = 1 << 13


def subgraphs_of(model: Model) -> list[Scope]:
    """Those that a run may or may not enter."""
    return [scope for scope in model.scopes() if scope.owner and scope.opset()]


def gates_of(model: Model) -> dict[str, list[Node]]:
    """The Where nodes of the main graph that the inputs' numbers steer, by their condition."""
    gates: dict[str, list[Node]] = {}
    for node in (fed := _fed_nodes(model)):
        condition = node.input(0) if node.op_type == "Where" and not node.domain else None
        if condition and (condition.is_input or condition.producer in fed):
            gates.setdefault(condition.name, []).append(node)
    return gates


def _fed_nodes(model: Model) -> dict[Node, None]:
    """Those that depend on the numbers in the inputs, and not only on shapes and constants."""
    main, nodes = model.main, dict[Node, None]()
    pending = [name for name in main.input_names if name not in main.initializers]
    for name in pending:
        for reader in Value(main, name).readers:
            node = reader.within(main)
            if node and node not in nodes and (node is not reader or _reads_numbers(node, name)):
                nodes[node] = None
                pending += filter(None, node.outputs)
    return nodes


def _reads_numbers(node: Node, name: str) -> bool:
    entry = entry_of(node)
    slots = {slot for slot, read in enumerate(node.inputs) if read == name}
    return entry.family != "measure" and slots != {entry.unread_slot}


class Changes:
    """It takes the nodes and values of either model."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self._nodes = pairing.nodes | {new: old for old, new in pairing.nodes.items()}
        self._values = pairing.values | {new: old for old, new in pairing.values.items()}
        self._scopes = pairing.scopes | {new: old for old, new in pairing.scopes.items()}

    def is_read_alike(self, value: Value) -> bool:
        """Whether some reader of a value is, but for its operands, a node of the other model."""
        return value.is_output or not all(map(self._has_other_form, value.readers))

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

    def unselected(
        self, model: Model, results: Iterable[str], closed: Collection[tuple[Node, int]]
    ) -> list[Node]:
        """The changed nodes that matter only through sides of Where that were never chosen."""
        ends = [Value(model.main, name) for name in results]
        reached, fed = _needed(ends, (), closed), _fed_nodes(model)
        hidden = (node for node in _needed(ends, ()) if node not in reached and node in fed)
        return list(filter(self._is_changed, hidden))

    def has_changed_nodes(self) -> bool:
        return any(self._is_changed(node) for scope in self._scopes for node in scope.nodes)

    def limits(self) -> list[int]:
        """Bounds and windows: the smaller of two exchanged integers, and those of lone nodes."""
        found: list[int] = []
        for old, new in self.pairing.nodes.items():
            pairs = [
                ([it.i], [new_item.i])
                for it in old.proto.attribute
                if (new_item := new.attribute(it.name))
            ]
            slots = range(min(len(old.inputs), len(new.inputs)))
            pairs += [(_integers(old.input(at)), _integers(new.input(at))) for at in slots]
            for first, second in (it for pair in pairs for it in zip(*pair, strict=False)):
                if first != second:
                    found += sorted(n for n in (first, second) if n > _LEAST_LIMIT)[:1]
        for node in (node for scope in self._scopes for node in scope.nodes):
            twin = self._nodes.get(node)
            if not (twin and twin.op_type == node.op_type) and not entry_of(node).keeps_order:
                numbers = (n for at in range(len(node.inputs)) for n in _integers(node.input(at)))
                found += [n for n in numbers if _LEAST_LIMIT < n < _LARGEST_LIMIT]
        return found

    def _is_changed(self, node: Node) -> bool:
        twin = self._nodes.get(node)
        if twin and node.op_type == twin.op_type == "Constant" and node.outputs and twin.outputs:
            return data_key(node.output()) != data_key(twin.output())
        if twin is None or self._has_other_form(node):
            return True
        slots = range(max(len(node.inputs), len(twin.inputs)))
        return not all(self.are_alike(node.input(at), twin.input(at)) for at in slots)

    def _has_other_form(self, node: Node) -> bool:
        twin = self._nodes.get(node)
        if twin is None or schema_of(twin) is not schema_of(node):
            return True
        # The nodes in subgraphs and functions have twins of their own.
        return operation_key(twin) != operation_key(node)

    def _gives_others(self, scope: Scope) -> bool:
        twin = self._scopes.get(scope)
        ours, theirs = (
            [each.find(name) for name in each.output_slots()] for each in (scope, twin or scope)
        )
        return len(ours) != len(theirs) or not all(map(self.are_alike, ours, theirs))

    def are_alike(self, value: Value | None, twin: Value | None) -> bool:
        if value is None or twin is None:
            return value is twin
        data = data_key(value)
        return data == data_key(twin) and (bool(data) or self._values.get(value) == twin)


def _integers(value: Value | None) -> list[int]:
    tensor = constant_of(value) if value else None
    is_small = tensor and tensor.data_type in (INT32, INT64) and element_count(tensor.dims) <= 8
    return (numbers_of(value) or []) if value and is_small else []


def _needed(
    results: list[Value], skipped: Collection[Scope], closed: Collection[tuple[Node, int]] = ()
) -> dict[Node, None]:
    """The nodes that compute the results, in functions too, apart from some subgraphs and slots."""
    nodes: dict[Node, None] = {}
    pending = list(results)
    for value in pending:
        if (node := value.producer) and node not in nodes:
            nodes[node] = None
            slots = (slot for slot in range(len(node.inputs)) if (node, slot) not in closed)
            pending += filter(None, map(node.input, slots))
            for body in (*node.subgraphs, node.scope.model.function_of(node)):
                pending += results_of(body) if body and body not in skipped else ()
    return nodes
