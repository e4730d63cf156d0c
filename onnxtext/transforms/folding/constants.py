"""Finding which nodes give constants, and computing those."""

from __future__ import annotations

from collections.abc import Container

from onnxtext.analysis.walk import Analysis
from onnxtext.graph.constants import DROP_DEFAULTS, constant_of, has_default, stored_constant
from onnxtext.graph.model import Node, Value
from onnxtext.graph.topological_order import nested_order
from onnxtext.ops.table import entry_of
from onnxtext.protos import TensorProto
from onnxtext.transforms.folding.evaluation import (
    Constant,
    Evaluation,
    NotEvaluated,
    Results,
    expected_size,
    is_clear,
    is_constant,
    obstacle_in,
    size_of,
    tensor_from,
)
from onnxtext.transforms.liveness import inputs_of, outputs_of
from onnxtext.transforms.rewiring import is_result


class Constants:
    """One look at the model. It does not change it."""

    def __init__(
        self, analysis: Analysis, kept: Container[Node], max_growth: int, results: Results
    ) -> None:
        self.values: dict[Value, Constant] = {}
        self.computed: list[Node] = []
        """The nodes whose outputs are in `values`, in an order of evaluation."""
        self.left: dict[Node, str] = {}
        """The nodes that read nothing but constants and stay, each with the reason."""
        self.protected: set[Node] = set()
        """The kept nodes, and those whose going would take a kept one along."""
        self._max_growth, self._results = max_growth, results
        self._analysis = analysis
        self._candidates: dict[Node, bool] = {}
        """Each with whether the analysis has its outputs already."""
        self._demands: dict[Value, int | None] = {}
        for node in nested_order(analysis.model.main):
            if node in kept or self._needs_protected(node):
                self.protected.add(node)
            else:
                self._consider(node)

    def compute(self, wanted: Container[Node] | None) -> None:
        needed: set[Node | None] = set()
        for node, is_proven in reversed(self._candidates.items()):
            if wanted is None or node in wanted or node in needed:
                needed.add(node)
                needed.update(() if is_proven else (it.producer for it in inputs_of(node)))
        for node in filter(needed.__contains__, self._candidates):
            try:
                outputs = self._outputs(node)
            except NotEvaluated as reason:
                self.left[node] = str(reason)
                continue
            if outputs is not None:
                self.computed.append(node)
                for name, constant in zip(node.outputs, outputs, strict=True):
                    if name and constant is not None:
                        self.values[Value(node.scope, name)] = constant

    def _needs_protected(self, node: Node) -> bool:
        for value in inputs_of(node) if self.protected else ():
            if value.producer in self.protected:
                if entry_of(node).family == "measure":
                    return not is_result(value) and len(value.readers) == 1
                facts = map(self._analysis.fact_of, outputs_of(node))
                if any(fact.data is not None for fact in facts):
                    return True
                if node.is_op("If"):
                    return True
        return False

    def _consider(self, node: Node) -> None:
        outputs = outputs_of(node)
        if not outputs or any(value.producer is not node for value in outputs):
            return
        if stored_constant(outputs[0]) is not None:
            self._candidates[node] = False
        elif all(is_constant(self._analysis.fact_of(it)) for it in outputs) and is_clear(node):
            self._candidates[node] = True
        elif all(self._is_fixed(node.scope.find(name)) for name in node.needs()):
            if any(map(has_default, inputs_of(node))):
                self.left[node] = f"they read inputs, which callers may feed; {DROP_DEFAULTS}"
            elif reason := obstacle_in(node):
                self.left[node] = reason
            else:
                self._candidates[node] = False

    def _is_fixed(self, value: Value | None) -> bool:
        if value is None or not value.producer:
            return value is not None and (stored_constant(value) is not None or has_default(value))
        return value.producer in self._candidates

    def _outputs(self, node: Node) -> list[Constant | None] | None:
        """None if an input has turned out not to be constant."""
        if self._candidates[node]:
            facts = (self._analysis.fact_of(Value(node.scope, name)) for name in node.outputs)
            return [tensor_from(fact) if is_constant(fact) else None for fact in facts]
        if (stored := stored_constant(outputs_of(node)[0])) is not None:
            if not isinstance(stored, TensorProto):
                raise NotEvaluated("they hold sparse tensors")
            return [stored]
        inputs = {value: self._constant(value) for value in inputs_of(node)}
        if None in inputs.values():
            return None
        given = [inputs[value] if value else None for value in map(node.scope.find, node.inputs)]
        evaluation = Evaluation(node, given, self._results)
        self._limit(node, inputs, sum(expected_size(fact) or 0 for fact in evaluation.estimated))
        outputs = evaluation.outputs()
        self._limit(node, inputs, sum(size_of(it) for it in outputs if it is not None))
        return outputs

    def _constant(self, value: Value) -> Constant | None:
        if value.producer:
            return self.values.get(value)
        if (tensor := constant_of(value)) is None:
            raise NotEvaluated("they read large sparse tensors")
        return tensor

    def _limit(self, node: Node, inputs: dict[Value, Constant | None], size: int) -> None:
        if size <= self._max_growth:
            return
        freed = 0.0
        for value, constant in inputs.items():
            # The readers of a constant share its bytes, in proportion to what they make of it.
            if constant is not None and (demand := self._demand(value)) is not None:
                freed += size_of(constant) * size / max(demand, size)
        if size - freed > self._max_growth:
            raise NotEvaluated(
                f"each would add over {self._max_growth:,} bytes, which max_growth limits"
            )

    def _demand(self, value: Value) -> int | None:
        """The size of all that is computed from a constant; None if it stays in any case."""
        if value not in self._demands:
            readers = value.readers
            goes = not is_result(value) and all(node in self._candidates for node in readers)
            facts = (self._analysis.fact_of(it) for node in readers for it in outputs_of(node))
            self._demands[value] = sum(expected_size(it) or 0 for it in facts) if goes else None
        return self._demands[value]
