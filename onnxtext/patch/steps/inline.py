from __future__ import annotations

from onnxtext.diagnostics import counted, tallied
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.selectors import SELECTOR, Count
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.function_inlining import inline_calls


class Inline(Step):
    """Replaces calls of the model's functions by their bodies.

    The nodes and values of a body are named after their call, as in `"block1/hidden"`. A body at
    another opset is converted as by `set_opset`. With `match`, calls within a body stay calls
    unless they match too. A function goes with its last call.
    """

    example = 'inline { match { op_type: "Attention" } }'
    changes_types = False

    match = many(SELECTOR, "The calls to inline. Without it, all.")

    def apply(self, edit: Edit) -> str:
        model = edit.model
        nodes = [node for it in self.match for node in it.select(model, Count(1, None))]
        calls = [node for node in nodes or model.nodes() if model.function_of(node)]
        if nodes and not calls:
            self.refuse(
                "none of the selected nodes calls a function of the model", "match", nodes=nodes
            )
        counts = inline_calls(edit, calls)
        return f"{counted(counts.total(), 'call')}: {tallied(counts, 8)}" if counts else "no calls"
