"""Running two models with their inner values exposed, down into the branches in which they part."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtext.codec import datatypes
from onnxtext.codec.tensors import make_tensor
from onnxtext.diagnostics import Error
from onnxtext.graph.builder import define_constant
from onnxtext.graph.model import Model, Node
from onnxtext.review.diffing.constant_pairing import find_fixed, pair_by_data_flow
from onnxtext.running.closeness import MASK_SIZE, MINUS_INFINITY, Closeness
from onnxtext.running.divergence import Divergence, Tracer
from onnxtext.running.judge import Judge
from onnxtext.running.runtime import (
    CannotRun,
    Outputs,
    Runtime,
    element_type,
    running,
    travels_as_float,
)
from onnxtext.transforms.correspondence import Correspondence
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.inlining import inline_decided, taken_branch


@dataclass
class Tracing:
    judge: Judge
    runtime: Runtime
    old_feeds: list[Outputs]
    """After a change of batch, there is one for each sample."""
    new_feeds: Outputs
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        self._old_values: Outputs = {}
        self._new_values: Outputs = {}

    def divergence(self, differing: Sequence[str], strictness: float) -> Divergence:
        """`strictness` is the share of its tolerance that an inner value gets. Raises CannotRun."""
        interfaces = self.judge.interfaces
        old, new = interfaces.old, interfaces.new
        found = self._trace(old, new, differing, strictness)
        # A branch's values can't be exposed, so in copies of the models it takes its If's place.
        while first := found.first:
            old_node = old.main.producers.get(first.old_value)
            old_role, role = _role(old_node, self._old_values), _role(first.node, self._new_values)
            if not old_role and not role:
                break
            try:
                old, new = _opened(old, old_node, old_role), _opened(new, first.node, role)
                inner = self._trace(old, new, differing, strictness)
            except (CannotRun, Error):
                break
            if not inner.first:
                break
            inner.branches = found.branches + ([f"{role} of {first.node.label}"] if role else [])
            found = inner
        return found

    def _trace(
        self, old: Model, new: Model, differing: Iterable[str], strictness: float
    ) -> Divergence:
        outputs = self.judge.interfaces.outputs
        self._old_values, self._new_values = {}, {}
        self.progress("tracing the old model")
        with running(old, self.runtime, [*outputs.values(), *_inner_values(old)]) as runner:
            olds = [feeds | runner.run(feeds) for feeds in self.old_feeds]
        self.progress("tracing the new model")
        with running(new, self.runtime, _inner_values(new)) as runner:
            news = self.new_feeds | runner.run(self.new_feeds)
        self._old_values, self._new_values = olds[0], news

        def compare(old_name: str, name: str, data: Any) -> Closeness | None:
            if old_name not in olds[0]:
                return None
            if _kind(before := olds[0][old_name]) != _kind(data) and name not in outputs:
                return None
            if name not in outputs and _kind(data) == "f" and before.shape == data.shape:
                # In a mask, one huge negative number is as good as another.
                is_mask = np.maximum(before, data) <= -MASK_SIZE
                is_mask &= np.minimum(before, data) <= np.float32(MINUS_INFINITY)
                data = np.where(is_mask, before, data) if is_mask.any() else data
            tolerance = self.judge.tolerance([element_type(old, old_name), element_type(new, name)])
            tolerance = tolerance and tolerance * strictness
            return self.judge.compare(olds, old_name, data, tolerance)

        self.progress("comparing inner values")
        pairing = pair_by_data_flow(*find_fixed(old, new), self.judge.interfaces.renamed)
        tracer = Tracer(old, new, pairing, outputs, (olds[0], news), compare)
        found = tracer.divergence(differing)
        found.overflow = tracer.overflow()
        return found


def _inner_values(model: Model) -> list[str]:
    """The computed values of the main graph that numpy can hold."""
    nodes = (node for node in model.main.nodes if node.op_type != "Constant")
    names = (name for node in nodes for name in node.outputs if name and isinstance(name, str))
    types = ((name, element_type(model, name)) for name in names)
    return [name for name, t in types if t == datatypes.BFLOAT16 or not travels_as_float(t)]


def _kind(value: Any) -> str:
    return value.dtype.kind.replace("u", "i") if isinstance(value, np.ndarray) else ""


def _role(node: Node | None, values: Outputs) -> str:
    """The branch that a node took, if it is an If."""
    if node is None or node.op_type != "If" or node.domain:
        return ""
    if node.inputs[0] in values:
        return "then_branch" if values[node.inputs[0]].all() else "else_branch"
    return branch.role if (branch := taken_branch(node)) else ""


def _opened(model: Model, node: Node | None, role: str) -> Model:
    if not node or not role:
        return model
    copy = Model(model.skeleton.copy())
    twin = copy.main.producers[next(filter(None, node.outputs))]
    name = copy.fresh_name("condition")
    define_constant(copy.main, make_tensor(name, datatypes.BOOL, [], [role == "then_branch"]))
    twin.rewire(twin.inputs[0], name, [0])
    if not inline_decided(Edit(copy, Correspondence((), ())), [twin]):
        raise CannotRun(ValueError(f"{node.label} has a branch that does not fit it"))
    return Model(copy.skeleton)
