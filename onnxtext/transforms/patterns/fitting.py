"""Comparing one node with one part of a pattern."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from math import isclose, isnan
from typing import Any

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Error, counted, quoted
from onnxtext.graph.model import Node
from onnxtext.ops.schemas import default_attribute, read_attribute, schema_of, spell_attribute
from onnxtext.ops.table import entry_of
from onnxtext.protos import AttributeProto, TensorProto
from onnxtext.transforms.patterns.pattern import (
    Demands,
    Match,
    Miss,
    Part,
    is_placeholder,
    unescaped,
)

_MOST_INPUTS_PERMUTED = 4
_RELATIVE_TOLERANCE = 1e-5


def are_alike(first: Any, second: Any) -> bool:
    """Whether two values are equal, floats to about five digits."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_alike, first, second))
    if isinstance(first, float) and isinstance(second, float):
        both_nan = isnan(first) and isnan(second)
        return both_nan or isclose(first, second, rel_tol=_RELATIVE_TOLERANCE)
    return bool(first == second)


class Fitter:
    def __init__(self) -> None:
        self._demands: dict[tuple[Part, str, str, int | None], Demands | Error] = {}

    def ways(self, match: Match, part: Part, node: Node) -> Iterator[Match | Miss]:
        """The match with one more node, or else why not, for each order of the node's inputs."""
        for field in ("op_type", "domain", "name"):
            if getattr(part, field) not in (None, found := getattr(node, field)):
                yield Miss(node, f"its {field} is {quoted(found)}", part=part)
                return
        demands = self._demands_on(part, node)
        if isinstance(demands, Error):
            yield Miss(node, demands.diagnostics[0].message, demands.diagnostics[0].hint, part)
            return
        inputs = list(node.inputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        if demands.input_count not in (None, len(inputs)):
            reason = f"it has {counted(len(inputs), 'input')}, not {demands.input_count}"
            yield Miss(node, reason, part=part)
            return
        for order in _orders(node, inputs):
            longer = match.extended(part, node)
            reason = (
                self._bind(longer, node, "output", enumerate(part.writes), node.outputs)
                or self._bind(longer, node, "input", demands.inputs.items(), order)
                or _bind_attributes(longer, node, demands.attributes)
            )
            yield Miss(node, reason, part=part) if reason else longer

    def _demands_on(self, part: Part, node: Node) -> Demands | Error:
        key = (part, node.op_type, node.domain, node.scope.opset(node.domain))
        if key not in self._demands:
            try:
                self._demands[key] = part.demands(schema_of(node))
            except Error as error:
                self._demands[key] = error
        return self._demands[key]

    def _bind(
        self,
        match: Match,
        node: Node,
        side: str,
        wanted: Iterable[tuple[int, str]],
        present: Sequence[str],
    ) -> str:
        """Let the pattern's names stand for the node's. Returns why they can't."""
        for slot, name in wanted:
            found = present[slot] if slot < len(present) else ""
            if name and not found:
                return f"it has no {side} for {quoted(name)}"
            is_new = name not in match.names
            meant = match.names.setdefault(name, found if is_placeholder(name) else unescaped(name))
            if meant != found and (name or side == "input"):
                binding = f", which is {quoted(meant)}" if is_placeholder(name) else ""
                return f"its {side} {quoted(found)} is not {quoted(name)}{binding}"
            if is_new and name in match.pattern.constants:
                value = node.scope.find(found)
                if difference := match.pattern.constants[name](value) if value else "is undefined":
                    return f"its {side} {quoted(found)}, for {quoted(name)}, {difference}"
        return ""


def _orders(node: Node, inputs: list[str]) -> Iterable[Sequence[str]]:
    # Before opset 7, `broadcast` applies to the second input alone.
    commutes = entry_of(node).commutes and not node.attribute("broadcast")
    if commutes and len(inputs) <= _MOST_INPUTS_PERMUTED:
        return dict.fromkeys(permutations(inputs))
    return [inputs]


def _bind_attributes(match: Match, node: Node, wanted: Iterable[AttributeProto]) -> str:
    skeleton = node.scope.model.skeleton
    for attribute in wanted:
        found = node.attribute(attribute.name) or default_attribute(schema_of(node), attribute.name)
        meant: AttributeProto | None = attribute
        if is_placeholder(attribute.ref_attr_name):
            meant = match.attributes.setdefault(attribute.ref_attr_name, found)
        if not are_alike(_contents(skeleton, found), _contents(skeleton, meant)):
            if found is not None and found.ref_attr_name:
                return f"its {attribute.name} is set by the function's caller"
            has, should = (
                spell_attribute(each and read_attribute(each)) for each in (found, meant)
            )
            return f"its {attribute.name} is {has}" + (f", not {should}" if has != should else "")
    return ""


def _contents(skeleton: Skeleton, attribute: AttributeProto | None) -> Any:
    if attribute is None:
        return None
    value = read_attribute(attribute)
    if isinstance(value, TensorProto):
        return [value.data_type, value.dims[:], skeleton.numbers(value) or value]
    return attribute.ref_attr_name or value
