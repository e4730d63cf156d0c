from __future__ import annotations

from onnxtext.diagnostics import abridged, quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Node, Value
from onnxtext.patch.language.definition import Step, required
from onnxtext.patch.language.selectors import SELECTOR, count_field, summary_of
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.rewiring import bypass, bypass_obstacle


class Remove(Step):
    """Takes nodes out, and connects their first input to the readers of their first output.

    An output keeps its name. What only the removed nodes read goes with them. A node is refused
    if another of its outputs is in use, or if it alone parts an output from an input. To keep
    another input than the first, as in `Add(bias, x)`, `replace` the node by an Identity of it.
    """

    example = 'remove { match { op_type: "Dropout" } count: ALL }'

    match = required(SELECTOR, "The nodes to take out.")
    count = count_field()

    def apply(self, edit: Edit) -> str:
        nodes = self.match.select(edit.model, self.count)
        summary, losses = summary_of(nodes), []
        # In this order each reader of a chain of matches is rewired only once.
        for node in nodes:
            if not node.is_attached:
                continue
            if obstacle := bypass_obstacle(node):
                reason, hint = obstacle
                self.refuse(f"the node can't be removed: {reason}", nodes=[node], hint=hint)
            if lost := _lost_data(node):
                losses.append(f"{quoted(lost.name)} at {node.path}")
            bypass(edit, node)
        if losses:
            note = f"the first input was a constant, so this is cut off: {abridged(losses)}"
            edit.details.append(f"{note}; replace can keep another input")
        return summary


def _lost_data(node: Node) -> Value | None:
    """The input that a user probably meant to keep, as `x` in `Add(bias, x)`."""
    first, *others = map(node.input, range(len(node.inputs) or 1))
    if not first or stored_constant(first) is None:
        return None
    return next((value for value in others if value and stored_constant(value) is None), None)
