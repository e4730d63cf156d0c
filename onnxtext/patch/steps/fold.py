from __future__ import annotations

from collections import Counter

from onnxtext.diagnostics import abridged, counted, tallied
from onnxtext.graph.model import Node
from onnxtext.patch.language.definition import Step, defaulted, many
from onnxtext.patch.language.kinds import INTEGER
from onnxtext.patch.language.selectors import SELECTOR, Count
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.folding.fold import Folding

_MOST_BRANCHES_LISTED = 8


class Fold(Step):
    """Replaces what is proven constant by initializers, and each decided If by its branch.

    It also drops nodes that are proven to do nothing, such as a Reshape to the same shape. It works
    in subgraphs, and with whichever dims are known. Functions need `inline` first.

    Random numbers, inputs with defaults, the quantization of weights and results that are much
    larger than what they replace all stay. The report names each such node with its reason.
    """

    example = "fold { }"

    match = many(SELECTOR, "The nodes to fold, with all that only they need. Without it, all.")
    keep = many(SELECTOR, "Nodes that stay.")
    max_growth = defaulted(
        INTEGER, 1 << 20, "How many bytes a node's result may add to the model; 1 MiB by default."
    )

    def validate(self) -> None:
        if self.max_growth < 0:
            self.reject("max_growth can't be negative", "max_growth")

    def apply(self, edit: Edit) -> str:
        model = edit.model
        if model.proto.training_info:
            hint = "training may change any initializer, so take training_info out first"
            self.refuse("the model has training_info", hint=hint)
        wanted, kept = (
            [node for it in selectors for node in it.select(model, Count(1, None))]
            for selectors in (self.match, self.keep)
        )
        folding = Folding(edit, wanted or None, kept, self.max_growth)
        edit.sizes.restart_if_fitting()
        removed = folding.run()
        edit.details += folding.branches[:_MOST_BRANCHES_LISTED]
        if (more := len(folding.branches) - _MOST_BRANCHES_LISTED) > 0:
            edit.details.append(f"and {counted(more, 'more If')} decided")
        left: dict[str, list[Node]] = {}
        for node, reason in folding.left.items():
            left.setdefault(reason, []).append(node)
        for reason, nodes in left.items():
            edit.details.append(f"left {abridged([node.path for node in nodes])}: {reason}")
        calls = (node for scope in model.main.walk() for node in scope.nodes)
        if functions := Counter(node.op_type for node in calls if model.function_of(node)):
            edit.details.append(f"not entered without inline: {tallied(functions, 3)}")
        if not removed:
            return "nothing to fold"
        return f"{counted(removed.total(), 'node')} fewer: {tallied(removed)}"
