from __future__ import annotations

from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import counted
from onnxtext.graph.model import Scope, Value
from onnxtext.ops.types import contradicts, declared_type
from onnxtext.patch.language.definition import Step
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.rewiring import rename_namesakes
from onnxtext.transforms.sorting import Edges, count_moved, least_changed_order


class Sort(Step):
    """Puts the nodes of every graph and function in dependency order, moving as few as it can.

    What a subgraph reads from outside counts as an input of its node. In a graph of over 10,000
    nodes, either readers move down or writers move up, whichever are fewer. A subgraph's value is
    renamed if it would then be taken for an outer one of the same name.
    """

    example = "sort { }"
    changes_types = False

    def apply(self, edit: Edit) -> str:
        moved = sum(map(self._sort, edit.model.scopes()))
        if moved:
            rename_namesakes(edit, _is_confused)
        return f"moved {counted(moved, 'node')}" if moved else "the nodes are in order"

    def _sort(self, scope: Scope) -> int:
        nodes, producers = scope.nodes, scope.producers
        positions = {node: position for position, node in enumerate(nodes)}
        needs = [
            [positions[producers[name]] for name in node.needs() if name in producers]
            for node in nodes
        ]
        order = least_changed_order(needs)
        if len(order) < len(nodes):
            cycle = [nodes[position] for position in _cycle(needs, set(order))]
            hint = "give one of them another input, with set_node"
            self.refuse("no order exists, as these nodes form a cycle", nodes=cycle, hint=hint)
        if moved := count_moved(order):
            scope.set_order([nodes[position] for position in order])
        return moved


def _is_confused(inner: Value, outer: Value) -> bool:
    """A name may be used again behind a subgraph, but onnx applies its declaration within too."""
    holder = inner.scope.owner and inner.scope.owner.within(outer.scope)
    if not (holder and outer.producer):
        return False
    found = Analysis.of(inner.scope.model).type_of(inner)
    return outer.producer.rank < holder.rank or contradicts(
        declared_type(outer.declarations), found
    )


def _cycle(needs: Edges, placed: set[int]) -> list[int]:
    path: dict[int, int] = {}
    node = next(node for node in range(len(needs)) if node not in placed)
    while node not in path:
        path[node] = len(path)
        node = next(other for other in needs[node] if other not in placed)
    return list(path)[path[node] :]
