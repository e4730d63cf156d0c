from __future__ import annotations

from onnxtext.patch.definition import Step, required
from onnxtext.patch.edit import Edit
from onnxtext.patch.rewiring import bypass, bypass_obstacle
from onnxtext.patch.selectors import SELECTOR, count_field, summary_of


class Remove(Step):
    """Takes nodes out, and connects their first input to the readers of their first output.

    An output keeps its name. What only the removed nodes read goes with them. A node is refused
    if another of its outputs is in use, or if it alone parts an output from an input.
    """

    example = 'remove { match { op_type: "Dropout" } count: ALL }'

    match = required(SELECTOR, "The nodes to take out.")
    count = count_field()

    def apply(self, edit: Edit) -> str:
        nodes = self.match.select(edit.model, self.count)
        summary = summary_of(nodes)
        # In this order each reader of a chain of matches is rewired only once.
        for node in nodes:
            if not node.is_attached:
                continue
            if obstacle := bypass_obstacle(node):
                reason, hint = obstacle
                self.refuse(f"the node can't be removed: {reason}", nodes=[node], hint=hint)
            bypass(node)
        return summary
