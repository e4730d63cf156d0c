"""What a value of the new model was in the old one, and whether its readers get the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from onnxtext.codec.weights.storage import digest_of
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model, Node, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.ops.dims import is_known, same
from onnxtext.protos import AttributeProto
from onnxtext.review.diffing.constant_pairing import analyse_both, find_fixed, pair_by_data_flow
from onnxtext.review.pairing import reads_of
from onnxtext.review.sameness import node_key

if TYPE_CHECKING:
    from onnxtext.analysis.walk import Analysis

PARAMETERS = ("scale", "zero point")
_LONGEST_ROUTE = 3


class Counterparts:
    def __init__(self, old: Model, new: Model) -> None:
        self.old, self.new = find_fixed(old, new)
        self.pairing = pair_by_data_flow(self.old, self.new)
        self.olds = {new: old for old, new in self.pairing.values.items()}
        self.derived: dict[Value, tuple[str, Value]] = {}
        """The new weights and scales that were made from an old weight, each with its role."""

    @cached_property
    def _analyses(self) -> tuple[Analysis, Analysis]:
        if self.old.analysis and self.new.analysis:
            return self.old.analysis, self.new.analysis
        return analyse_both(self.old.model, self.new.model)

    def is_small(self, value: Value) -> bool:
        fixed = self.old.get(value) or self.new.get(value)
        return fixed is not None and not fixed.is_weight

    def digest(self, value: Value) -> str:
        return digest_of([repr(self.new.key(value)).encode()])

    def is_one_constant(self, old: Value | None, new: Value | None) -> bool:
        """Whether both are one stored constant, which has an entry of its own if it changed."""
        before, after = self.old.at(old), self.new.at(new)
        if not (before and after and before.is_stored and after.is_stored):
            return False
        a, b = before.source, after.source
        is_named = not (a.producer or b.producer) and a.name == b.name
        return self.olds.get(b) == a and (is_named or (before.is_weight and after.is_weight))

    def is_equal(self, old: Value | None, new: Value | None) -> bool:
        if old is None or new is None or old not in self.old or new not in self.new:
            return False
        return self.old.key(old) == self.new.key(new)

    def is_untouched(self, old: Value | None, new: Value | None) -> bool:
        """Whether a value is made as before. It may still differ, through a change upstream."""
        is_paired = new is not None and old is not None and self.olds.get(new) == old
        return is_paired and (new not in self.new or new in self._untouched)

    @cached_property
    def _untouched(self) -> set[Value]:
        found: set[Value] = set()
        olds = {new: old for old, new in self.pairing.unsettled() if new.inputs}
        olds = {new: old for new, old in olds.items() if self.new.hides(new)}
        for scope in self.new.model.scopes() if olds else ():
            for node in dependency_order(scope):
                old = olds.get(node)
                if (
                    not old
                    or len(old.inputs) != len(node.inputs)
                    or node_key(old) != node_key(node)
                ):
                    continue
                if all(
                    a is b
                    or (b and self.olds.get(b) == a and (b in found or b not in self.new))
                    or self.is_equal(a, b)
                    for a, b in zip(reads_of(old), reads_of(node), strict=True)
                ):
                    found.update(Value(scope, name) for name in node.outputs)
        return found

    def keeps_layout(self, old: Node, new: Node) -> bool:
        """Whether both only give their data a new shape, which is proven to be the same."""
        is_alike = (old.form, old.inputs[1:]) == (new.form, new.inputs[1:])
        if not (old.outputs and new.outputs) or (is_alike and not self.old.analysis):
            return False
        from onnxtext.ops.table import entry_of

        if not all(entry_of(it).keeps_order and 0 in entry_of(it).moved_slots for it in (old, new)):
            return False
        before = self._analyses[0].fact_of(old.output())
        after = self._analyses[1].fact_of(new.output())
        if before.dims is None or after.dims is None or len(before.dims) != len(after.dims):
            return False
        is_same = all(map(is_known, after.dims)) and all(map(same, before.dims, after.dims))
        return is_same and old.op_type == new.op_type and before.elem == after.elem

    def means_the_same(self, old: Node, new: Node, name: str) -> bool:
        """Whether an attribute spells out its default, or counts an axis from the other end."""
        from onnxtext.ops.schemas import attribute_value, default_attribute, schema_of

        given = [node.attribute(name) for node in (old, new)]
        if old.form[:2] != new.form[:2] or any(it and it.ref_attr_name for it in given):
            return False
        if None in given:
            default = default_attribute(schema_of(old if given[0] is None else new), name)
            if default is None or any(it and it.type != default.type for it in given):
                return False
        elif name != "axis" or any(it and it.type != AttributeProto.INT for it in given):
            return False
        before, after = attribute_value(old, name), attribute_value(new, name)
        if before == after:
            return None in given
        source = new.input(0)
        if name != "axis" or new.domain or not (source and new.outputs):
            return False
        if not (isinstance(before, int) and isinstance(after, int)) or (before < 0) == (after < 0):
            return False
        analysis = self._analyses[1]
        dims, result = analysis.fact_of(source).dims, analysis.fact_of(new.output()).dims
        # An operator that adds an axis may count in its result.
        is_plain = dims and result is not None and len(result) <= len(dims)
        return bool(is_plain) and abs(before - after) == len(dims or ())

    def old_weight(self, value: Value, likely: Iterable[Value] = ()) -> Value | None:
        """The counterpart of a new weight, or else an old one with the same data."""
        source = self.new[value].source
        candidates = [self.old[it].source for it in likely]
        if (old := self.olds.get(source)) in candidates:
            return old
        sample = self.new.sample(value)
        for other in (*candidates, *(() if old else self._by_sample.get(sample, ()))):
            is_old = other.scope.model is self.old.model
            if is_old and self.old.sample(other) == sample and self.is_equal(other, value):
                return other
        return old

    def lives_on(self, value: Value) -> bool:
        """Whether the new model has a weight with the data of this old one."""
        others = self._by_sample.get(self.old.sample(value), ())
        return any(self.is_equal(value, other) for other in others)

    @cached_property
    def _by_sample(self) -> dict[Hashable, list[Value]]:
        found: dict[Hashable, list[Value]] = {}
        for side in (self.old, self.new):
            for value, fixed in side.items():
                if fixed.is_weight and fixed.source == value:
                    found.setdefault(side.sample(value), []).append(value)
        return found

    def swaps_operands(self, old: Node, new: Node) -> bool:
        """Whether a node reads the same two values in the other order, and may do so."""
        if len(old.inputs) != 2 or len(new.inputs) != 2:
            return False
        crossed = zip(reads_of(old), reversed(reads_of(new)), strict=False)
        if not all(
            self.is_untouched(a, b) or self.is_one_constant(a, b) or self.is_equal(a, b)
            for a, b in crossed
        ):
            return False
        from onnxtext.ops.table import entry_of

        return entry_of(old).commutes and entry_of(new).commutes

    def spell_new(
        self, value: Value | None, old: Value | None, spell: Callable[[str], str] = quoted
    ) -> str:
        """A small constant, or else the name that the old model has for a value, if any."""
        fixed = self.new.at(value)
        if value is None:
            return '""'
        if fixed and not fixed.is_weight:
            return self.new.spell(value)
        if fixed and fixed.source in self.derived:
            role, origin = self.derived[fixed.source]
            return f"{role} {'of ' if role in PARAMETERS else ''}{spell(origin.name)}"
        if fixed:
            value, old = fixed.source, self.old_weight(value)
        if old:
            return spell(old.name)
        is_ambiguous = self.old.model.is_taken(value.name)
        return ("new " if is_ambiguous else "") + spell(value.name)

    def route(self, start: Node, target: Value) -> Hashable:
        """The input slots that lead from an old node up to a value nearby, or else the value."""
        level: list[tuple[tuple[int, ...], Node]] = [((), start)]
        for _ in range(_LONGEST_ROUTE):
            above = []
            for route, node in level:
                for slot, name in enumerate(node.inputs[:8]):
                    value = node.scope.find(name)
                    fixed = self.old.at(value)
                    if target == (fixed.source if fixed else value):
                        return "route", *route, slot
                    if value and value.producer:
                        if target.producer is value.producer:
                            return (
                                "route",
                                *route,
                                slot,
                                "output",
                                value.producer.outputs.index(target.name),
                            )
                        above.append(((*route, slot), value.producer))
            level = above
        return target
