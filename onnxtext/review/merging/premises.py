"""What one side's edit relied on, and the other side changed: constants, functions and shapes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property, partial

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.weights.equality import WeightPool
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.ops.dims import is_known
from onnxtext.ops.table import entry_of
from onnxtext.ops.types import Fact
from onnxtext.review.pairing import Digests, Pairing, reads_of
from onnxtext.review.randomness import is_random
from onnxtext.review.sameness import data_key, node_key
from onnxtext.review.twins import twin_parts


class Premises:
    """`own` pairs the base with the side that edited, and `others` with the other one."""

    def __init__(
        self, base: Model, own: Pairing, others: Pairing, pool: WeightPool, digests: Digests
    ) -> None:
        self._base, self._own, self._others, self._pool = base, own, others, pool
        self._digests = digests
        self._data = cache(partial(data_key, digests=digests))
        self._key = cache(partial(node_key, digests=digests))
        self._kept = set(own.nodes.values())

    def broken(self) -> Iterator[tuple[Node, str]]:
        """Nodes of the base, each with the reason for a conflict."""
        for node, theirs in self._others.nodes.items():
            ours = self._own.nodes.get(node)
            is_as_it_was = node in self._own.settled and not self._edited_functions
            if is_as_it_was or (ours is None and node not in self._needed):
                continue
            reason = self._lost_constant(node, ours, theirs) or self._lost_call(node, ours, theirs)
            if reason := reason or (
                self._parted_twins(node, ours) if ours else self._fused_away(node)
            ):
                yield node, reason
            elif _is_replaced(node, ours) and not self._fits(node, theirs):
                yield node, "one side replaced this node, and the other changed what goes into it"

    @cached_property
    def _needed(self) -> set[Node]:
        """The nodes of the base that lead to something which the side still has."""
        found: set[Node] = set()
        for scope in self._own.scopes:
            values = {it for it in map(scope.find, scope.output_names) if it in self._own.values}
            for node in reversed(dependency_order(scope)):
                is_read = any(Value(scope, name) in values for name in node.outputs)
                if is_read or node in self._own.nodes:
                    found.add(node)
                    values.update(filter(None, reads_of(node)))
        return found

    def _lost_constant(self, node: Node, ours: Node | None, theirs: Node) -> str:
        if ours and [*map(self._own.values.get, reads_of(node))] == reads_of(ours):  # type: ignore[arg-type]
            return ""
        for value, edited in zip(reads_of(node), reads_of(theirs), strict=False):
            before = self._data(value)
            is_edited = value and (before or value.is_input) and before != self._data(edited)
            if not (value and (is_edited or value in self._edited_results)):
                continue
            if not (ours and self._reaches(ours, self._own.values.get(value))):
                return (
                    f"one side changed {quoted(value.name)}, and the other copied or folded "
                    "it here, so that the change would be lost"
                )
        return ""

    @cached_property
    def _edited_results(self) -> set[Value | None]:
        """The values that follow from constants alone, by a way that the other side changed."""
        fixed: set[Value | None] = set()
        edited: set[Value | None] = set()
        for scope in self._base.scopes():
            fixed.update(Value(scope, name) for name in scope.initializers)
            for node in dependency_order(scope):
                if fixed.issuperset(reads := [*filter(None, reads_of(node))]):
                    results = [Value(scope, name) for name in node.outputs]
                    fixed.update(results)
                    is_edited = reads and (
                        not edited.isdisjoint(reads)
                        or self._is_changed(node, self._others)
                        or self._base.function_of(node) in self._edited_functions
                    )
                    edited.update(results if is_edited else ())
        return edited

    def _is_changed(self, node: Node, pairing: Pairing) -> bool:
        """Whether a side removed a node, or gave it another form, other inputs or other data."""
        after = pairing.nodes.get(node)
        if after is None or len(after.inputs) != len(node.inputs):
            return True
        return self._key(after) != self._key(node) or any(
            self._data(a) != self._data(b)
            or (a and not self._data(a) and pairing.values.get(a) != b)
            for a, b in zip(reads_of(node), reads_of(after), strict=False)
        )

    def _fused_away(self, node: Node) -> str:
        """A neighbour that changed when a node was removed may have taken over its work."""
        if node.op_type in ("Identity", "Dropout") and not is_random(node):
            return ""
        sources = [it for it in reads_of(node) if it and it.producer and it.producer.inputs]
        readers = [it for name in node.outputs for it in Value(node.scope, name).readers]
        for host in (*(it.producer for it in sources), *readers):
            ours, theirs = (
                it.nodes.get(host) if host else None for it in (self._own, self._others)
            )
            if not (host and ours and theirs) or not self._is_retuned(host, ours):
                continue
            is_tapped = any(self._is_tapped(it) for it in sources if it.producer is host)
            if is_tapped or self._key(theirs) not in (self._key(host), self._key(ours)):
                return (
                    f"one side removed this node and changed {host.label}, as a fusion does, "
                    f"and the other {'reads the result of' if is_tapped else 'changed'} that one"
                )
        return ""

    def _is_retuned(self, node: Node, ours: Node) -> bool:
        before, after = ([*filter(None, map(self._data, reads_of(it)))] for it in (node, ours))
        return self._key(node) != self._key(ours) or before != after

    def _is_tapped(self, value: Value) -> bool:
        """Whether the other side gave a value a new reader, or made it an output."""
        theirs = self._others.values.get(value)
        if theirs is None:
            return False
        known = set(map(self._others.nodes.get, value.readers))
        return theirs.is_output > value.is_output or not known.issuperset(theirs.readers)

    def _parted_twins(self, node: Node, ours: Node) -> str:
        """A side may let a node read another value because that is equal, as it no longer is."""
        for value, chosen in zip(reads_of(node), reads_of(ours), strict=False):
            if not (value and chosen) or self._own.values.get(value) == chosen:
                continue
            twin = self._origins.get(chosen)
            if twin is None or (later := self._others.values.get(twin)) is None:
                continue
            if self._data(twin):
                is_parted = self._data(twin) != self._data(later)
            else:
                is_parted = self._are_twins(value, twin) and not self._are_twins(
                    self._others.values.get(value), later
                )
            if is_parted:
                return (
                    f"one side changed {quoted(twin.name)}, and the other shared it with this "
                    "node, which would get the change too"
                )
        return ""

    @cached_property
    def _origins(self) -> dict[Value, Value]:
        return {new: old for old, new in self._own.values.items()}

    def _are_twins(self, first: Value | None, second: Value | None) -> bool:
        return twin_parts(first, second, self._digests) is not None

    def _reaches(self, node: Node, wanted: Value | None) -> bool:
        """Whether a node reads a value, be it through nodes that its side added."""
        pending, seen = [node], {node}
        for reader in pending:
            for value in filter(None, reads_of(reader)):
                if value == wanted:
                    return True
                if (
                    value.producer
                    and value.producer not in seen
                    and value.producer not in self._kept
                ):
                    seen.add(value.producer)
                    pending.append(value.producer)
        return False

    def _lost_call(self, node: Node, ours: Node | None, theirs: Node) -> str:
        body = self._base.function_of(node)
        if body is None or body not in self._edited_functions:
            return ""
        called = ours and ours.scope.model.function_of(ours)
        if called and called is self._own.scopes.get(body):
            return ""
        name = quoted(node.op_type)
        return f"one side changed the function {name}, and the other inlined or copied it here"

    @cached_property
    def _edited_functions(self) -> set[Scope]:
        """Those that the other side changed, and those that call them."""

        def wire(body: Scope) -> bytes:
            return self._pool.canonical(body.proto.SerializeToString())

        bodies = self._base.functions.values()
        partners = self._others.scopes
        edited = {
            body for body in bodies if body in partners and wire(body) != wire(partners[body])
        }
        callers: dict[Scope | None, list[Scope]] = {}
        for node in self._base.nodes() if edited else ():
            callers.setdefault(self._base.function_of(node), []).append(node.scope.root)
        pending = list(edited)
        for body in pending:
            pending += set(callers.get(body, ())) - edited
            edited.update(callers.get(body, ()))
        return edited

    def _fits(self, node: Node, theirs: Node) -> bool:
        """Whether all that was known of a node's inputs still holds on the other side."""
        before, after = (Analysis.of(it.scope.model) for it in (node, theirs))
        couples = [
            (before.fact_of(a), after.fact_of(b))
            for a, b in zip(reads_of(node), reads_of(theirs), strict=False)
            if a and b
        ]
        if all(_still_holds(old, new) for old, new in couples):
            return True
        # Sizes mean nothing to a node that works on each element, unless it broadcasts.
        is_pointwise = entry_of(node).family == "elementwise" and bool(theirs.outputs)
        is_resized = all(_still_holds(a, b, with_dims=False) for a, b in couples)
        return (
            is_pointwise
            and is_resized
            and after.fact_of(theirs.output()).dims == couples[0][1].dims
        )


def _is_replaced(node: Node, ours: Node | None) -> bool:
    if ours is None or ours.op_type == node.op_type:
        return ours is None
    # One function of each element in place of another is the same change for any sizes.
    is_pointwise = entry_of(node).family == entry_of(ours).family == "elementwise"
    return not (is_pointwise and len(node.inputs) == len(ours.inputs) == 1)


def _still_holds(old: Fact, new: Fact, *, with_dims: bool = True) -> bool:
    def follows(before: object, after: object) -> bool:
        if isinstance(before, int | float):
            return before == after
        return not is_known(before) or isinstance(after, int) or str(before) == str(after)

    for before, after in (
        (old.data, new.data),
        (old.dims, new.dims) if with_dims else (None, None),
    ):
        if before is not None and (
            after is None or len(before) != len(after) or not all(map(follows, before, after))
        ):
            return False
    return old.elem in (0, new.elem)
