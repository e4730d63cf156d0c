from __future__ import annotations

from onnxtext.diagnostics import counted
from onnxtext.graph.model import Scope
from onnxtext.patch.language.definition import Step
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.sorting import Edges, count_moved, least_changed_order


class Sort(Step):
    """Puts the nodes of every graph and function in dependency order, moving as few as it can.

    What a subgraph reads from outside counts as an input of its node. In a graph of over 10,000
    nodes, either readers move down or writers move up, whichever are fewer.
    """

    example = "sort { }"
    changes_types = False

    def apply(self, edit: Edit) -> str:
        moved = sum(map(self._sort, edit.model.scopes()))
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


def _cycle(needs: Edges, placed: set[int]) -> list[int]:
    path: dict[int, int] = {}
    node = next(node for node in range(len(needs)) if node not in placed)
    while node not in path:
        path[node] = len(path)
        node = next(other for other in needs[node] if other not in placed)
    return list(path)[path[node] :]
