"""Every difference between two models, in terms of their graphs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from onnxtext.codec.revision import Revision
from onnxtext.codec.schema import message_info
from onnxtext.codec.weights.contexts import changed_contexts
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import abridged, as_text, counted, printable, quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.types import read_type
from onnxtext.protos import GraphProto, ModelProto, SparseTensorProto
from onnxtext.review import spelling
from onnxtext.review.diffing.constants import Constants
from onnxtext.review.diffing.counterparts import Counterparts
from onnxtext.review.diffing.fields import FieldComparer, pair_entries
from onnxtext.review.diffing.findings import Action, Change, Detail, Section
from onnxtext.review.diffing.replacements import Replacements
from onnxtext.review.diffing.report import Diff
from onnxtext.review.diffing.wording import Findings
from onnxtext.review.fixed_values import goes_by_name
from onnxtext.review.pairing import interface_names

_LISTS = ("node", "input", "output", "initializer", "sparse_initializer", "value_info")
_VERSIONS = ("ir_version", "opset_import")
_ANNOTATIONS = ("doc_string", "metadata_props")


def compare(old: Revision | None, new: Revision | None) -> Diff:
    """One side is None for a model that was added or removed."""
    nothing = Revision(Skeleton(ModelProto(graph=GraphProto())), "(none)")
    before, after = old or nothing, new or nothing
    comparison = _Comparison(Model(before.skeleton), Model(after.skeleton))
    changes = list(comparison.changes())
    replacements = comparison.replacements
    groups = [replacements.change(group) for group in replacements.all if old and new]
    findings = Findings(before.name, after.name, changes, groups, comparison.sides)
    if not (old and new):
        findings.remark = f"{'added' if new else 'removed'}; its nodes and weights are left out"
    return Diff(findings)


class _Comparison:
    def __init__(self, old: Model, new: Model) -> None:
        self.old, self.new = old, new
        self.sides = Counterparts(old, new)
        self.pairing = self.sides.pairing
        self.fields = FieldComparer(old.skeleton, new.skeleton)
        self.replacements = Replacements(self.sides)
        self.constants = Constants(self.sides, self.replacements, self.fields)

    def changes(self) -> Iterator[Change]:
        yield from self._model()
        for old, new in self.pairing.scopes.items():
            path = printable(new.path)
            yield from (change._replace(scope=path) for change in self._scope(old, new))
        yield from self._functions()
        yield from self._contexts()
        yield from self.constants.derivations

    def _details(self, old: Any, new: Any, skip: Collection[str] = ()) -> list[Detail]:
        wires = old.SerializeToString(), new.SerializeToString()
        return self.fields.compare(message_info(old.DESCRIPTOR), *wires, skip)

    def _model(self) -> Iterator[Change]:
        old, new = self.old.proto, self.new.proto
        skip = ["functions"] + (["graph"] if old.HasField("graph") == new.HasField("graph") else [])
        for detail in self._details(old, new, skip):
            section = Section.VERSIONS if detail.field.startswith(_VERSIONS) else Section.METADATA
            yield from _sorted_out(Change(section, "changed", "model"), [detail])
        before, after = (f"proto{2 + side.skeleton.proto3}" for side in (self.old, self.new))
        if before != after:
            packing = Detail("packing", before, after)
            yield Change(Section.BOOKKEEPING, "stored", "model", details=(packing,))

    def _functions(self) -> Iterator[Change]:
        olds, news = ([s for s in side.roots if s.is_function] for side in (self.old, self.new))
        couples, moved = pair_entries(olds, news, self.pairing.scopes.get, lambda scope: scope)
        for old, new in couples:
            if (scope := old or new) and not (old and new):
                size = counted(len(scope.nodes), "node")
                if new:
                    size += f" {spelling.fingerprint(self.new.skeleton, new.proto)}"
                yield Change(
                    Section.NODES, _action(old, new), "function", _name(scope.proto), "", size
                )
        yield from _reordered("function", (_name(scope.proto) for scope in moved))

    def _contexts(self) -> Iterator[Change]:
        """An EPContext node's weights and code lie in its file, so equal nodes prove nothing."""
        for location, (old, new) in changed_contexts(self.old.skeleton, self.new.skeleton).items():
            detail = Detail("contents", f"#{old[:8]}", f"#{new[:8]}")
            yield Change(Section.WEIGHTS, "changed", "compiled file", location, details=(detail,))

    def _scope(self, old: Scope, new: Scope) -> Iterator[Change]:
        if old is self.old.main:
            yield from self._interface(old, new, "input")
            yield from self._interface(old, new, "output")
        else:
            yield from self._signature(old, new)
        yield from self._nodes(old, new)
        if not old.is_function:
            yield from self._initializers(old, new, "initializer")
            yield from self._initializers(old, new, "sparse_initializer")
        yield from self.constants.moved(new)
        yield from self._value_info(old, new)
        yield from self._renamed_values(old)
        # All that a function has besides annotations bears on what it computes.
        kind, section = (
            ("function", Section.NODES) if old.is_function else ("graph", Section.METADATA)
        )
        details = self._details(old.proto, new.proto, _LISTS)
        yield from _sorted_out(Change(section, "changed", kind), details)

    def _counterpart(self, scope: Scope, name: str) -> Hashable:
        """What an old name means in the new model. An undefined one is only a name."""
        value = scope.find(name)
        return self.pairing.values.get(value) if value else name

    def _by_value(
        self, old: Scope, new: Scope, field: str
    ) -> tuple[list[tuple[Any, Any]], list[Any]]:
        """A list of both scopes, paired by the values that its entries name."""
        return pair_entries(
            getattr(old.proto, field)[:],
            getattr(new.proto, field)[:],
            lambda entry: self._counterpart(old, _named(entry).name),
            lambda entry: new.find(_named(entry).name) or _named(entry).name,
        )

    def _interface(self, old: Scope, new: Scope, field: str) -> Iterator[Change]:
        couples, moved = self._by_value(old, new, field)
        for before, after in couples:
            scope, entry = (old, before) if after is None else (new, after)
            is_default = field == "input" and entry.name in scope.initializers
            kind = "input with a default" if is_default else field
            change = Change(Section.INTERFACE, _action(before, after), kind, _name(entry))
            if before is None or after is None:
                summary = spelling.spell_type(read_type(entry.type))
                yield change._replace(summary=summary, gist=is_default or change.name)
                continue
            details = self._details(before, after, _renaming(before, after) if is_default else ())
            if field == "input" and is_default != (before.name in old.initializers):
                details.append(
                    Detail("default", new="set") if is_default else Detail("default", "set")
                )
            yield from _sorted_out(change._replace(gist=change.name), details)
        if moved:
            olds, news = ([*map(quoted, interface_names(side, field))] for side in (old, new))
            order = Detail("order", abridged(olds, spelling.FEW), abridged(news, spelling.FEW))
            yield Change(Section.INTERFACE, "changed", field + "s", details=(order,))

    def _signature(self, old: Scope, new: Scope) -> Iterator[Change]:
        """The inputs and outputs of a subgraph or function, which count by position."""
        for field in ("input", "output"):
            names = interface_names(old, field), interface_names(new, field)
            change = Change(Section.NODES, "changed", "function" if old.is_function else "graph")
            yield from _sorted_out(change, self._wiring(field, old, new, *names))
            entries = zip(getattr(old.proto, field), getattr(new.proto, field), strict=False)
            for before, after in () if old.is_function else entries:
                change = Change(Section.METADATA, "changed", field, _name(after))
                yield from _sorted_out(
                    change, self._details(before, after, _renaming(before, after))
                )

    def _nodes(self, old: Scope, new: Scope) -> Iterator[Change]:
        couples, moved = pair_entries(old.nodes, new.nodes, self.pairing.nodes.get, lambda n: n)
        for before, after in couples:
            if before and after and before in self.pairing.settled:
                if before.name != after.name:
                    yield _renamed("node", before.name, after.name)
            elif before and after:
                yield from self._node(before, after)
            elif node := before or after:
                change = _about(before, after)._replace(summary=spelling.spell_call(node))
                if (self.sides.old if before else self.sides.new).hides(node):
                    old_value, new_value = (it.output() if it else None for it in (before, after))
                    yield self.constants.placed(change, old_value, new_value)
                else:
                    yield change._replace(is_covered=True)
        yield from _reordered("node", (as_text(node.subject) for node in moved))

    def _node(self, old: Node, new: Node) -> Iterator[Change]:
        details = self._details(old.proto, new.proto, ("input", "output", *_renaming(old, new)))
        details += self._inputs(old, new)
        outputs = self._wiring("output", old.scope, new.scope, old.outputs, new.outputs)
        details += [it._replace(is_covered=self._passes_name(old, new, it)) for it in outputs]
        if old.name != new.name:
            yield _renamed("node", old.name, new.name)
        if not details:
            return
        change = _about(old, new)._replace(is_covered=new in self.replacements.nodes)
        if self.sides.new.hides(new) and new not in self.replacements.nodes:
            change = self.constants.placed(
                change, (old.outputs and old.output()) or None, new.output()
            )
        elif old.form[:2] == new.form[:2]:
            details = self._excused(old, new, details)
            change = change._replace(is_setting=True)
        is_weight = any(detail.distance and detail.old is None for detail in details)
        if is_weight and old.op_type == new.op_type == "Constant":
            tensor = next(item.t for item in new.proto.attribute if item.HasField("t"))
            summary = spelling.tensor_type(tensor)
            change = change._replace(
                section=Section.WEIGHTS, summary=summary, is_weight=True, is_setting=False
            )
        yield from _sorted_out(change, details)

    def _excused(self, old: Node, new: Node, details: list[Detail]) -> list[Detail]:
        """The details, of which those that are proven to change nothing become bookkeeping."""
        names = [item.name for node in (old, new) for item in node.proto.attribute]
        fields = {f"attribute {quoted(name)}": name for name in names}
        is_laid_out_alike = self.sides.keeps_layout(old, new)

        is_rewired = any(it.field.startswith("input") and it.action == "changed" for it in details)
        is_swapped = is_rewired and self.sides.swaps_operands(old, new)

        def is_excused(detail: Detail) -> bool:
            if is_swapped and detail.field.startswith("input"):
                return True
            if detail.field in fields:
                return is_laid_out_alike or self.sides.means_the_same(
                    old, new, fields[detail.field]
                )
            return (
                is_laid_out_alike and detail.field.startswith("input") and detail.field != "input 0"
            )

        return [it._replace(action="stored") if is_excused(it) else it for it in details]

    def _passes_name(self, old: Node, new: Node, detail: Detail) -> bool:
        """Whether an output's name went to a node that was inserted, or came from a removed one."""
        slot = int(detail.field.split()[1])
        if not all(slot < len(it.outputs) and it.outputs[slot] for it in (old, new)):
            return False
        heirs = self.pairing.values.get(old.output(slot)), self.sides.olds.get(new.output(slot))
        return any(heirs) and all(it.producer in self.replacements.nodes for it in heirs if it)

    def _inputs(self, old: Node, new: Node) -> Iterator[Detail]:
        sides = self.sides
        for slot, (before, after) in enumerate(zip_longest(old.inputs, new.inputs)):
            a, b = old.scope.find(before), new.scope.find(after)
            if sides.is_untouched(a, b) or (a is b and before == after):
                continue
            is_same = sides.is_one_constant(a, b) or sides.is_equal(a, b)
            if is_same and a and sides.pairing.values.get(a) == b:
                continue
            detail = Detail(f"input {slot}", _slot(old.scope, before), _slot(new.scope, after))
            if is_same or not (before or after):
                yield detail._replace(action="stored")
                continue
            if a and sides.is_small(a):
                detail = detail._replace(old=sides.old.spell(a))
            gist: Hashable = b or after
            if b and sides.is_small(b):
                detail, gist = detail._replace(new=sides.new.spell(b)), sides.new.key(b)
            elif b:
                was = sides.old_weight(b) if b in sides.new else sides.olds.get(b)
                detail = detail._replace(new=f"{sides.spell_new(b, was)} ({spelling.origin(b)})")
                gist = sides.route(old, was) if was else b
            former = detail.old if a and sides.is_small(a) else spelling.origin(a)
            is_covered = (old, slot) in self.replacements.slots
            yield detail._replace(gist=(former, gist), is_covered=is_covered)

    def _wiring(
        self, field: str, old: Scope, new: Scope, olds: Sequence[str], news: Sequence[str]
    ) -> Iterator[Detail]:
        for slot, (before, after) in enumerate(zip_longest(olds, news)):
            is_filled = before is not None and after is not None
            if not is_filled or self._counterpart(old, before) != (new.find(after) or after):
                spelled = _slot(new, after)
                if spelled and (value := new.find(after)) and (was := self.sides.olds.get(value)):
                    spelled += f", which was {quoted(was.name)}" if was.name != after else ""
                yield Detail(f"{field} {slot}", _slot(old, before), spelled)

    def _initializers(self, old: Scope, new: Scope, field: str) -> Iterator[Change]:
        couples, moved = self._by_value(old, new, field)
        kind = field.replace("_", " ")
        for before, after in couples:
            side, entry = (self.old, before) if after is None else (self.new, after)
            tensor = _named(entry)
            details = []
            if before is not None and after is not None:
                details = self._details(before, after, _renaming(_named(before), tensor))
                if not details:
                    continue
            change = Change(
                Section.WEIGHTS,
                _action(before, after),
                kind,
                _name(tensor),
                is_weight=goes_by_name(tensor),
            )
            if not details:
                change = change._replace(summary=spelling.spell_tensor(side.skeleton, tensor))
                if after is not None and spelling.tensor_values(side.skeleton, tensor) is None:
                    change = change._replace(digest=spelling.tensor_digest(side.skeleton, tensor))
            elif not any(detail.field == "type" for detail in details):
                change = change._replace(summary=spelling.tensor_type(tensor))
            values = (
                None if it is None else Value(scope, _named(it).name)
                for scope, it in ((old, before), (new, after))
            )
            change = self.constants.placed(change, *values)
            yield from _sorted_out(change, details) if details else [change]
        yield from _reordered(kind, (_name(_named(entry)) for entry in moved))

    def _value_info(self, old: Scope, new: Scope) -> Iterator[Change]:
        couples, moved = self._by_value(old, new, "value_info")
        for before, after in couples:
            entry = before if after is None else after
            change = Change(Section.METADATA, _action(before, after), "value_info", _name(entry))
            if before is None or after is None:
                yield change._replace(summary=spelling.spell_type(read_type(entry.type)))
            else:
                yield from _sorted_out(
                    change, self._details(before, after, _renaming(before, after))
                )
        yield from _reordered("declaration", map(_name, moved))

    def _renamed_values(self, scope: Scope) -> Iterator[Change]:
        for name in scope.names():
            new = self.pairing.values.get((scope, name))  # type: ignore[call-overload]
            if (
                new
                and new.name != name
                and not (_is_public(Value(scope, name)) and _is_public(new))
            ):
                yield _renamed("value", name, new.name)


def _sorted_out(change: Change, details: Iterable[Detail]) -> Iterator[Change]:
    """The change with its details, of which the minor ones move to their own sections."""
    places: dict[tuple[Section, Action], list[Detail]] = {}
    for detail in details:
        section = change.section
        if detail.action == "unread":
            section = Section.WEIGHTS
        elif detail.action != "changed":
            section = Section.BOOKKEEPING
        elif detail.field.startswith(_ANNOTATIONS) and section is not Section.BOOKKEEPING:
            section = Section.METADATA
        places.setdefault((section, detail.action), []).append(detail)
    for (section, action), found in places.items():
        part = change._replace(section=section, action=action, details=tuple(found))
        yield part._replace(is_covered=False) if action == "unread" else part


def _about(old: Node | None, new: Node | None) -> Change:
    node = new or old
    assert node
    kind = f"{spelling.operator(old or node)} node" + ("" if node.name else " that writes")
    name = as_text(node.subject)
    return Change(Section.NODES, _action(old, new), kind, name, nodes=(old, new))


def _action(old: object, new: object) -> Action:
    return "added" if old is None else "removed" if new is None else "changed"


def _slot(scope: Scope, name: str | None) -> str | None:
    if not name:
        return None if name is None else '""'
    return f"{quoted(name)} ({spelling.origin(scope.find(name))})"


def _named(entry: Any) -> Any:
    return entry.values if isinstance(entry, SparseTensorProto) else entry


def _name(entry: Any) -> str:
    return as_text(entry.name)


def _renaming(old: Any, new: Any) -> tuple[str, ...]:
    """The fields to skip where another name is reported elsewhere. An empty one is not absent."""
    return ("name",) if old.name != new.name else ()


def _is_public(value: Value) -> bool:
    is_required = value.is_input and value.initializer is None
    return value.scope is value.scope.model.main and (is_required or value.is_output)


def _renamed(kind: str, old: str, new: str) -> Change:
    detail = Detail("name", quoted(old), quoted(new), action="renamed")
    return Change(Section.BOOKKEEPING, "renamed", kind, as_text(new), details=(detail,))


def _reordered(kind: str, names: Iterable[str]) -> Iterator[Change]:
    return (Change(Section.BOOKKEEPING, "reordered", kind, name) for name in names)
