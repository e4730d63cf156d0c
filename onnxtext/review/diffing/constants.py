"""Where a change to a constant belongs: with the weights, with its readers, or in bookkeeping."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.codec.datatypes import FORMATS, type_name
from onnxtext.codec.schema import TENSOR
from onnxtext.diagnostics import abridged, as_text, printable, quoted
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.protos import TensorProto
from onnxtext.review.diffing.counterparts import PARAMETERS, Counterparts
from onnxtext.review.diffing.fields import FieldComparer
from onnxtext.review.diffing.findings import Change, Detail, Section
from onnxtext.review.diffing.replacements import Replacements
from onnxtext.review.fixed_values import Fixed, FixedValues, is_real
from onnxtext.review.pairing import reads_of
from onnxtext.review.spelling import operator, tensor_digest, tensor_type


class Constants:
    def __init__(self, sides: Counterparts, groups: Replacements, fields: FieldComparer) -> None:
        self.sides, self._fields = sides, fields
        self._readers: dict[Value, list[Node]] = {}
        """The nodes that read a constant in the slot where they read it before."""
        origins: dict[Value, list[Value]] = {}
        for old, new in sides.pairing.unsettled():
            for a, b in zip(reads_of(old), reads_of(new), strict=False):
                if a and b and b in sides.new and not sides.new.hides(new):
                    if sides.is_one_constant(a, b):
                        self._readers.setdefault(sides.new[b].source, []).append(new)
                    if (
                        old.form != new.form
                        or not sides.is_one_constant(a, b)
                        or self._is_recast(a, b)
                    ):
                        self._add_origins(origins, [a], [b])
        for group in groups.all:
            self._add_origins(origins, group.old_reads, group.new_reads)
        self.derivations = [it for new, olds in origins.items() for it in self._derived(new, olds)]
        self._sources = {origin for _, origin in sides.derived.values()}

    def _is_recast(self, old: Value, new: Value) -> bool:
        return tensor_type(self.sides.old[old].tensor) != tensor_type(self.sides.new[new].tensor)

    def _add_origins(
        self, origins: dict[Value, list[Value]], olds: list[Value], news: list[Value]
    ) -> None:
        candidates = _weights(self.sides.old, olds)
        for new in _weights(self.sides.new, news):
            origins.setdefault(new, []).extend(candidates)

    def _derived(self, new: Value, candidates: list[Value]) -> Iterator[Change]:
        sides = self.sides
        after, known = sides.new[new].tensor, sides.old_weight(new)
        if known in sides.old and known and sides.old.sample(known) == sides.new.sample(new):
            return
        if known and _is_conversion(sides.old.at(known), after):
            # The comparison of the pair tells that, and holds neither in memory.
            return
        size = sorted(dim for dim in after.dims if dim != 1)
        candidates = [
            old
            for old in dict.fromkeys(candidates)
            if sorted(dim for dim in sides.old[old].tensor.dims if dim != 1) == size
        ]
        if not candidates or new in sides.derived:
            return
        from onnxtext.review.diffing.derived_weights import explain

        if not (found := explain(sides, new, candidates)):
            return
        way, distance = found
        before = sides.old[way.old].tensor
        verbs = ["transposed"] if way.is_transposed else []
        if way.scale or before.data_type != after.data_type:
            verbs.append("quantised" if way.scale else "converted")
        if not verbs and before.dims == after.dims:
            return
        how = " and ".join(verbs) or "reshaped"
        parts = {how: new, **dict(zip(PARAMETERS, (way.scale, way.zero_point), strict=True))}
        for role, value in parts.items():
            if value:
                sides.derived.setdefault(value, (role, way.old))
        target = tensor_type(after)
        if way.old.name != new.name:
            target = f"{quoted(new.name)} {target}"
        digest = " ".join(sides.digest(value) for value in parts.values() if value)
        # Equal values follow from the old weight, and need no checksum.
        digest = digest if distance.different else ""
        types = type_name(before.data_type), type_name(after.data_type)
        yield Change(
            Section.WEIGHTS,
            "derived",
            "weight",
            as_text(way.old.name),
            printable(new.scope.path),
            details=(
                Detail(how, tensor_type(before), target, gist=types),
                Detail("values", distance=distance, digest=digest),
            ),
            members=tuple(new.readers[:1]),
            is_weight=True,
        )

    def placed(self, change: Change, old: Value | None, new: Value | None) -> Change:
        """The change of an initializer, or of a node that only gives fixed values."""
        sides = self.sides
        if change.action != "changed":
            old, new = (old, None) if new is None else (None, new)
        fixed = sides.new.at(new) if new else sides.old.at(old)
        if fixed is None:
            return change
        value = new or old
        assert value
        aside = change._replace(section=Section.BOOKKEEPING, is_weight=False)
        if not fixed.is_stored or fixed.source != value:
            return aside
        if new in sides.derived or (not new and old in self._sources):
            return change._replace(section=Section.WEIGHTS, is_covered=True, is_weight=False)
        if change.action == "changed" and not sides.is_one_constant(old, new):
            # Its readers show a small one, and a weight that took the place of one is new.
            return change if fixed.is_weight else aside
        if change.action == "changed" and not fixed.is_weight:
            return (
                self._at_readers(change, value)
                if value in self._readers or not value.is_used
                else aside
            )
        if not fixed.is_weight:
            return aside if value.is_used or value.producer else change
        if change.action == "changed":
            return change._replace(
                section=Section.WEIGHTS, is_weight=True, members=tuple(value.readers[:1])
            )
        if sides.old_weight(new) if new else value in sides.pairing.values or sides.lives_on(value):
            return aside
        digest = tensor_digest(sides.new.model.skeleton, fixed.tensor) if new else ""
        summary = change.summary if value.initializer is not None else tensor_type(fixed.tensor)
        return change._replace(
            section=Section.WEIGHTS,
            is_weight=True,
            digest=digest,
            summary=summary,
            gist=type_name(fixed.tensor.data_type),
            members=tuple(value.readers[:1]),
        )

    def _at_readers(self, change: Change, value: Value) -> Change:
        readers = self._readers.get(value, [])
        if not readers:
            return change
        names = abridged([f"{operator(it)} {quoted(it.subject)}" for it in readers], limit=2)
        return change._replace(
            note=f"read by {names}",
            gist=(change.summary, *sorted({str(it.op_type) for it in readers})),
            members=tuple(readers[:4]),
            is_setting=True,
        )

    def moved(self, scope: Scope) -> Iterator[Change]:
        """The changes in the data of constants that went between a node and an initializer."""
        sides = self.sides
        for name in (it for it in scope.names() if (scope, it) in sides.new):
            old = sides.olds.get(new := Value(scope, name))
            if not (old and sides.is_one_constant(old, new)) or bool(old.producer) == bool(
                new.producer
            ):
                continue
            if sides.is_equal(old, new):
                continue
            wires = (
                sides.old[old].tensor.SerializeToString(),
                sides.new[new].tensor.SerializeToString(),
            )
            details = [
                it
                for it in self._fields.compare(TENSOR, *wires)
                if it.action in ("changed", "unread")
            ]
            is_unread = any(detail.action == "unread" for detail in details)
            summary = tensor_type(sides.new[new].tensor)
            change = Change(Section.WEIGHTS, "changed", "constant", as_text(name), summary=summary)
            if is_unread:
                yield change._replace(action="unread", details=tuple(details), is_weight=True)
            elif details:
                yield self.placed(change._replace(details=tuple(details)), old, new)


def _is_conversion(old: Fixed | None, new: TensorProto) -> bool:
    if old is None or not old.is_weight or old.tensor.dims != new.dims:
        return False
    is_wide = is_real(new.data_type) and FORMATS[new.data_type].bits > 8
    return is_wide and old.tensor.data_type != new.data_type


def _weights(side: FixedValues, values: list[Value]) -> list[Value]:
    return [fixed.source for fixed in filter(None, map(side.get, values)) if fixed.is_weight]
