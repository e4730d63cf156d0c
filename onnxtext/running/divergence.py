"""Where two models part: their inner values, compared along the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnxtext.codec.datatypes import LARGEST_FLOAT16
from onnxtext.graph.hints import selector_of
from onnxtext.graph.model import Model, Node, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.ops.table import entry_of
from onnxtext.review.pairing import Pairing
from onnxtext.running.closeness import MINUS_INFINITY, Closeness
from onnxtext.running.lookalikes import Lookalikes
from onnxtext.running.runtime import Outputs

Compare = Callable[[str, str, Any], Closeness | None]
"""Takes the names of an old and a new value, and the new data. None for different kinds."""


class NodeError(NamedTuple):
    """How far an output of one of the new model's nodes is from its counterpart."""

    node: Node
    value: str
    old_value: str
    closeness: Closeness


class Overflow(NamedTuple):
    node: Node
    """The first one in the new model whose FLOAT16 result is infinite."""
    value: str
    needed: float | None
    """The largest magnitude that the old model has there."""
    keep: list[str]
    """The selectors, in the old model's names, of the nodes that must stay wide."""

    @property
    def advice(self) -> str:
        return f"add to set_precision: {' '.join(self.keep)}" if self.keep else ""


@dataclass
class Divergence:
    errors: list[NodeError] = field(default_factory=list)
    """For each node of the main graph that has a counterpart, in an order of evaluation."""
    first: NodeError | None = None
    error_before: float = 0.0
    """The largest relative error among the nearest compared values that `first` comes from."""
    unpaired: list[Node] = field(default_factory=list)
    """The nodes between those and `first`. They have no counterpart, and may be at fault."""
    growth: list[NodeError] = field(default_factory=list)
    """The compared nodes on the way from `first` to the differing outputs."""
    largest_step: NodeError | None = None
    """The one of those that adds most to the error, which tells a fault from rounding."""
    branches: list[str] = field(default_factory=list)
    """The branches that `first` lies in, outermost first. Their nodes count as the main graph's."""
    overflow: Overflow | None = None


class Tracer:
    def __init__(
        self,
        old: Model,
        new: Model,
        pairing: Pairing,
        outputs: dict[str, str],
        values: tuple[Outputs, Outputs],
        compare: Compare,
    ) -> None:
        """`outputs` has the old name of each output of the new model."""
        self.old, self.new, self._compare = old, new, compare
        self._twins = {twin: node for node, twin in pairing.nodes.items()}
        self._order = dependency_order(new.main)
        self._outputs = outputs
        self._olds, self._news = values
        self._lookalikes = Lookalikes(self._olds)
        self._old_names = {
            twin.name: value.name
            for value, twin in pairing.values.items()
            if twin.scope is new.main
        }
        inputs = (name for name in new.main.input_names if name in self._old_names)
        self._agreeing = {name: self._old_names[name] for name in inputs}
        """The old name of each value that has been found to agree."""

    def divergence(self, differing: Iterable[str]) -> Divergence:
        errors = self._errors()
        worst: dict[Node, NodeError] = {}
        for error in sorted(errors.values(), key=lambda error: _badness(error.closeness)):
            worst[error.node] = error
        result = Divergence([worst[node] for node in self._order if node in worst])
        # A difference that heals comes from a wrong pair, as of a Conv that took in its norm.
        causes, _ = self._upstream(differing, errors, lambda it: not it.closeness.difference)
        wrong = (it for it in result.errors if it.node in causes and it.closeness.difference)
        result.first = first = next(wrong, None)
        if first:
            between, before = self._upstream(first.node.needs(), errors, lambda _: True)
            result.error_before = max((it.closeness.relative_error for it in before), default=0.0)
            computed = (node for node in self._order if node.op_type != "Constant")
            result.unpaired = [node for node in computed if node in between]
            behind = {first.node}
            for node in self._order:
                if not behind.isdisjoint(map(self.new.main.producers.get, node.needs())):
                    behind.add(node)
            behind &= causes
            result.growth = [error for error in result.errors if error.node in behind]
            result.largest_step = self._largest_step(result.growth)
        return result

    def _errors(self) -> dict[str, NodeError]:
        errors, surely_wrong = {}, set[str]()
        values = [
            (node, name) for node in self._order for name in node.outputs if name in self._news
        ]
        for node, name in values:
            if error := self._error(node, name, surely_wrong.isdisjoint(node.inputs)):
                errors[name] = error
                if not error.closeness.difference:
                    self._agreeing[name] = error.old_value
                elif self._is_sure(node, name):
                    surely_wrong.add(name)
        taken = set(self._agreeing.values())
        for node, name in values:
            for old_name in () if name in errors else self._siblings(node, name):
                found = old_name not in taken and self._compare(old_name, name, self._news[name])
                if found and (found.is_measured or not entry_of(node).moved_slots):
                    errors[name] = NodeError(node, name, old_name, found)
        return errors

    def _largest_step(self, growth: list[NodeError]) -> NodeError | None:
        measured = {error.node: error for error in growth if error.closeness.is_measured}
        sources = {node: [*map(self.new.main.producers.get, node.needs())] for node in self._order}
        # Only error that lasts counts: a mean near zero has a large one, which harms nothing.
        lasting: dict[Node | None, float] = {}
        for node in reversed(self._order):
            own = measured[node].closeness.relative_error if node in measured else np.inf
            lasting[node] = min(own, lasting.get(node, np.inf))
            for source in sources[node]:
                lasting[source] = max(lasting.get(source, 0.0), lasting[node])
        levels, steps = dict[Node | None, float](), dict[Node, float]()
        for node in self._order:
            levels[node] = before = max((levels.get(it, 0.0) for it in sources[node]), default=0.0)
            if node in measured:
                levels[node], steps[node] = max(before, lasting[node]), lasting[node] - before
        return measured[max(steps, key=steps.__getitem__)] if steps else None

    def overflow(self) -> Overflow | None:
        old, new = self._olds, self._news
        found, keep = None, dict[Node, None]()
        for node in self._order:
            for name in node.outputs:
                array = new.get(name)
                if not isinstance(array, np.ndarray) or array.dtype != np.float16:
                    continue
                twin = next((n for n in self._counterparts(node, name) if _is_wide(old.get(n))), "")
                needed = _needed(old[twin], array) if twin else 0.0
                if needed > LARGEST_FLOAT16:
                    value = Value(self.old.main, twin)
                    readers = (reader.within(value.scope) for reader in value.readers)
                    keep |= dict.fromkeys(filter(None, [value.producer, *readers]))
                    found = found or Overflow(node, name, needed, [])
                elif not twin and not found and np.isinf(array).any():
                    found = Overflow(node, name, None, [])
        selectors = [f"keep {selector_of(node)}" for node in keep]
        return found._replace(keep=selectors) if found and keep else found

    def _counterparts(self, node: Node, name: str) -> Iterator[str]:
        """The old values that a new one may be: by its writer, by its name, or by its readers."""
        if name in self._outputs:
            yield self._outputs[name]
            return
        twin, slot = self._twins.get(node), node.outputs.index(name)
        if twin and slot < len(twin.outputs):
            yield twin.outputs[slot]
        if name in self._old_names:
            yield self._old_names[name]
        for reader in Value(node.scope, name).readers:
            if (twin := self._twins.get(reader)) and twin.op_type == reader.op_type:
                pairs = zip(reader.inputs, twin.inputs, strict=False)
                yield from (old for new, old in pairs if new == name)

    def _is_sure(self, node: Node, name: str) -> bool:
        """Whether a value's counterpart is beyond doubt."""
        twin = self._twins.get(node)
        is_intact = twin and (twin.op_type, twin.outputs) == (node.op_type, node.outputs)
        return is_intact or name in self._outputs

    def _error(self, node: Node, name: str, may_search: bool) -> NodeError | None:
        array, options, is_sure = self._news[name], [], self._is_sure(node, name)
        for old_name in dict.fromkeys(self._counterparts(node, name)):
            found = self._compare(old_name, name, array)
            if found and (found.is_measured or is_sure):
                options.append(NodeError(node, name, old_name, found))
                if not found.difference:
                    return options[-1]
        # After a re-export, the graphs may show no counterpart, or a wrong one.
        for old_name in self._lookalikes.of(array) if may_search and not is_sure else ():
            shape = self._olds[old_name].shape
            # A node that does nothing, where its counterpart does, matches an earlier value.
            is_earlier = any(self._agreeing.get(read) == old_name for read in node.inputs)
            if not options or (shape == array.shape and not is_earlier):
                found = self._compare(old_name, name, array.reshape(shape))
                if found and not found.difference:
                    return NodeError(node, name, old_name, found)
        return min(options, key=lambda error: _badness(error.closeness), default=None)

    def _siblings(self, node: Node, name: str) -> Iterator[str]:
        """What nodes of the same operator make of the same data in the old model."""
        slot = node.outputs.index(name)
        reads = [read for read in node.inputs if read in self._news]
        if reads and all(read in self._agreeing for read in reads):
            for reader in Value(self.old.main, self._agreeing[reads[0]]).readers:
                if reader.op_type == node.op_type and reader.scope is self.old.main:
                    yield from reader.outputs[slot : slot + 1]

    def _upstream(
        self, names: Iterable[str], errors: dict[str, NodeError], ends: Callable[[NodeError], bool]
    ) -> tuple[set[Node], list[NodeError]]:
        """The nodes that these values come from, and the compared values that end the search."""
        nodes, border, pending = set[Node](), [], list(names)
        for name in pending:
            node = self.new.main.producers.get(name)
            if name in errors and ends(errors[name]):
                border.append(errors[name])
            elif node and node not in nodes:
                nodes.add(node)
                pending += node.needs()
        return nodes, border


def _badness(found: Closeness) -> tuple[bool, bool, float]:
    return bool(found.difference), not found.is_measured, found.relative_error


def _is_wide(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype in (np.float32, np.float64)


def _needed(old: Any, new: Any) -> float:
    """The largest old magnitude where the new value is not finite. A mask's does not count."""
    lost = old[~np.isfinite(new)] if old.shape == new.shape else old[:0]
    return float(np.abs(lost[np.isfinite(lost) & (lost > MINUS_INFINITY)]).max(initial=0))
