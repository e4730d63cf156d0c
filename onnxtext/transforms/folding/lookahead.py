"""The analysis, with small constants evaluated on the way.

Where each evaluated value reveals the shape that the next one needs, the plain analysis would take
one round of folding for each.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxtext.analysis.frames import Frame
from onnxtext.analysis.walk import Analysis
from onnxtext.graph.model import Node
from onnxtext.ops.inference import Outcome
from onnxtext.ops.types import Fact, tensor_fact
from onnxtext.protos import TensorProto
from onnxtext.transforms.folding.evaluation import (
    Evaluation,
    NotEvaluated,
    Results,
    expected_size,
    is_constant,
    obstacle_in,
    tensor_from,
)

_MOST_BYTES = 1 << 10


class Lookahead(Analysis):
    reviews_all = True

    def _outputs(self, frame: Frame, node: Node, outcome: Outcome) -> Sequence[Fact]:
        outputs, skeleton = super()._outputs(frame, node, outcome), self.model.skeleton
        is_fixed = all(fact is None or is_constant(fact) for fact in outcome.inputs)
        if frame.calls or not (is_fixed and outcome.inputs) or all(map(is_constant, outputs)):
            return outputs
        sizes = map(expected_size, outputs)
        if any(size is None or size > _MOST_BYTES for size in sizes) or obstacle_in(node):
            return outputs
        given = [fact and tensor_from(fact) for fact in outcome.inputs]
        try:
            results = Evaluation(node, given, Results(skeleton)).outputs()
        except NotEvaluated:
            return outputs
        pairs = zip(results, outputs, strict=True)
        return [
            tensor_fact(it, skeleton) if isinstance(it, TensorProto) else old for it, old in pairs
        ]
