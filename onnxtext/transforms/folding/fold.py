"""Deciding branches, dropping idle nodes and storing constants, until nothing more changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from onnxtext.analysis.walk import Analysis
from onnxtext.graph.builder import define_constant, home_of_constants
from onnxtext.graph.model import Node, Value
from onnxtext.graph.topological_order import nested_order
from onnxtext.ops.dims import same
from onnxtext.ops.schemas import allows, schema_at
from onnxtext.ops.table import entry_of
from onnxtext.ops.view import NodeView, Unknown
from onnxtext.protos import TensorProto
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.folding.constants import Constants
from onnxtext.transforms.folding.evaluation import Constant, Results
from onnxtext.transforms.folding.lookahead import Lookahead
from onnxtext.transforms.inlining import inline_decided
from onnxtext.transforms.liveness import outputs_of
from onnxtext.transforms.rewiring import bypass, bypass_obstacle, is_result, rename_namesakes
from onnxtext.transforms.stale_declarations import correct_contradictions

_USUAL_ROUNDS = 3
"""Up to here, a second analysis would cost more than it saves."""


class Folding:
    """Without `wanted`, every node may go but the `kept` ones."""

    def __init__(
        self, edit: Edit, wanted: Iterable[Node] | None, kept: Iterable[Node], max_growth: int
    ) -> None:
        self.branches: list[str] = []
        """A line for each If that was decided."""
        self.left: dict[Node, str] = {}
        self._edit, self._model = edit, edit.model
        self._wanted = None if wanted is None else set(wanted)
        self._kept = set(kept)
        self._max_growth = max_growth
        self._rounds = 0
        self._results = Results(edit.model.skeleton)

    def run(self) -> Counter[str]:
        """Counts the nodes that went, by operator."""
        before, start = self._census(), len(self._model.history)
        while self._decide_branches() or self._drop_idle() or self._store_constants():
            self._edit.settle()
        if len(self._model.history) > start:
            self._edit.update_declarations()
            correct_contradictions(self._model)
        self.left = {n: why for n, why in self.left.items() if n.is_attached and self._is_wanted(n)}
        return before - self._census()

    def _census(self) -> Counter[str]:
        return Counter(node.op_type for scope in self._model.main.walk() for node in scope.nodes)

    def _is_wanted(self, node: Node) -> bool:
        return (self._wanted is None or node in self._wanted) and node not in self._kept

    def _protected(self) -> set[Node]:
        if not self._kept:
            return set()
        return Constants(
            Analysis.of(self._model), self._kept, self._max_growth, self._results
        ).protected

    def _decide_branches(self) -> bool:
        nodes = (node for scope in self._model.main.walk() for node in scope.nodes)
        ifs = [node for node in nodes if node.subgraphs and self._is_wanted(node)]
        protected = self._protected() if ifs else ()
        groups = [self._kept, self._wanted or set()]
        reports = inline_decided(self._edit, (it for it in ifs if it not in protected), groups)
        self.branches += reports
        return bool(reports)

    def _drop_idle(self) -> bool:
        analysis, has_dropped = Analysis.of(self._model), False
        nodes = nested_order(self._model.main)
        protected = self._protected()
        idle = [n for n in nodes if self._is_wanted(n) and _is_idle(n, analysis)]
        for node in idle:
            if node not in protected and not bypass_obstacle(node):
                bypass(self._edit, node)
                has_dropped = True
        return has_dropped

    def _store_constants(self) -> bool:
        self._rounds += 1
        analysis = (
            Lookahead(self._model) if self._rounds > _USUAL_ROUNDS else Analysis.of(self._model)
        )
        found = Constants(analysis, self._kept, self._max_growth, self._results)
        found.compute(self._wanted)
        self.left = found.left
        going: dict[Node, list[Value]] = {}
        for node in reversed(found.computed):
            read = [
                value
                for value in outputs_of(node)
                if is_result(value) or any(reader not in going for reader in value.readers)
            ]
            is_taken_along = not read and any(value.is_used for value in outputs_of(node))
            if not (self._is_wanted(node) or is_taken_along):
                continue
            reasons = (_storing_obstacle(value, found.values[value]) for value in read)
            if reason := next(filter(None, reasons), ""):
                self.left[node] = reason
            elif not (read and node.op_type == "Constant" and _needs_nodes(read[0])):
                going[node] = read
        for node in going:
            node.scope.remove_node(node)
        stored = [value for values in reversed(going.values()) for value in values]
        for value in stored:
            self._store(value, found.values[value])
        # A subgraph may write a name that a later node writes too, but not an initializer's.
        initializers = set(stored)
        rename_namesakes(self._edit, lambda _, outer: outer in initializers)
        return bool(going)

    def _store(self, value: Value, constant: Constant) -> None:
        assert isinstance(constant, TensorProto)
        tensor = TensorProto()
        tensor.CopyFrom(constant)
        tensor.name = value.name
        define_constant(value.scope, tensor, as_node=_needs_nodes(value))


def _needs_nodes(value: Value) -> bool:
    """Whether a value's graph can have no initializers."""
    return home_of_constants(value.scope) is not value.scope


def _storing_obstacle(value: Value, constant: Constant) -> str:
    if not isinstance(constant, TensorProto):
        return "no initializer holds a sequence"
    schema = schema_at("Constant", "", value.scope.opset()) if _needs_nodes(value) else None
    if schema and not allows(schema, schema.outputs[0], constant.data_type):
        return "at this IR version and opset, a subgraph holds no such constant"
    return ""


def _is_idle(node: Node, analysis: Analysis) -> bool:
    entry = entry_of(node)
    if not (entry.is_idle or entry.keeps_order):
        return False
    outcome = analysis.frames_of(node.scope)[0].outcomes[node]
    if outcome.failure or not outcome.outputs or outcome.operator.has_odd_flag:
        return False
    view = NodeView(outcome.operator, outcome.inputs)
    given, result = view.fact(), outcome.outputs[0]
    if not (entry.moved_slots or (given.elem and given.elem == result.elem)):
        return False
    if entry.family != "elementwise":
        if given.dims is None or result.dims is None or len(given.dims) != len(result.dims):
            return False
        if not all(map(same, given.dims, result.dims)):
            return False
    try:
        return entry.is_idle is None or entry.is_idle(view)
    except Unknown:
        return False
