"""Every difference between two models, in terms of their graphs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from onnxtext.codec.revision import Revision
from onnxtext.codec.schema import message_info
from onnxtext.diagnostics import counted, printable, quoted
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.types import read_type
from onnxtext.protos import SparseTensorProto
from onnxtext.review import spelling
from onnxtext.review.diffing.fields import FieldComparer, pair_entries
from onnxtext.review.diffing.findings import Action, Change, Detail, Section
from onnxtext.review.diffing.report import Diff
from onnxtext.review.pairing import interface_names, pair

_LISTS = ("node", "input", "output", "initializer", "sparse_initializer", "value_info")
_VERSIONS = ("ir_version", "opset_import")
_ANNOTATIONS = ("doc_string", "metadata_props")


def compare(old: Revision, new: Revision) -> Diff:
    comparison = _Comparison(Model(old.skeleton), Model(new.skeleton))
    return Diff(old.name, new.name, list(comparison.changes()), comparison.pairing)


class _Comparison:
    def __init__(self, old: Model, new: Model) -> None:
        self.old, self.new = old, new
        self.pairing = pair(old, new)
        self.fields = FieldComparer(old.skeleton, new.skeleton)

    def changes(self) -> Iterator[Change]:
        yield from self._model()
        for old, new in self.pairing.scopes.items():
            path = printable(new.path)
            yield from (change._replace(scope=path) for change in self._scope(old, new))
        yield from self._functions()

    def _details(self, old: Any, new: Any, skip: Collection[str] = ()) -> list[Detail]:
        wires = old.SerializeToString(), new.SerializeToString()
        return self.fields.compare(message_info(old.DESCRIPTOR), *wires, skip)

    def _model(self) -> Iterator[Change]:
        old, new = self.old.proto, self.new.proto
        skip = ["functions"] + ["graph"] * (old.HasField("graph") == new.HasField("graph"))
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
                yield Change(
                    Section.NODES, _action(old, new), "function", _name(scope.proto), "", size
                )
        yield from _reordered("function", (_name(scope.proto) for scope in moved))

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
            order = Detail("order", spelling.listed(olds), spelling.listed(news))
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
            if before and after:
                yield from self._node(before, after)
            elif node := before or after:
                sources = [spelling.origin(node.scope.find(name)) for name in node.inputs]
                gist = (*sources, None, *spelling.spell_attributes(node))
                yield _about(before, after)._replace(summary=spelling.spell_call(node), gist=gist)
        yield from _reordered("node", (spelling.as_text(node.subject) for node in moved))

    def _node(self, old: Node, new: Node) -> Iterator[Change]:
        details = [
            *self._details(old.proto, new.proto, ("input", "output", *_renaming(old, new))),
            *self._wiring("input", old.scope, new.scope, old.inputs, new.inputs),
            *self._wiring("output", old.scope, new.scope, old.outputs, new.outputs),
        ]
        if old.name != new.name:
            yield _renamed("node", old.name, new.name)
        if details:
            change = _about(old, new)
            is_weight = any(detail.distance and detail.old is None for detail in details)
            if is_weight and old.op_type == new.op_type == "Constant":
                tensor = next(item.t for item in new.proto.attribute if item.HasField("t"))
                change = change._replace(
                    section=Section.WEIGHTS, summary=spelling.tensor_type(tensor)
                )
            yield from _sorted_out(change, details)

    def _wiring(
        self, field: str, old: Scope, new: Scope, olds: Sequence[str], news: Sequence[str]
    ) -> Iterator[Detail]:
        for slot, (before, after) in enumerate(zip_longest(olds, news)):
            is_filled = before is not None and after is not None
            if is_filled and self._counterpart(old, before) == (new.find(after) or after):
                continue
            (old_text, old_gist), (new_text, new_gist) = _slot(old, before), _slot(new, after)
            yield Detail(f"{field} {slot}", old_text, new_text, gist=(old_gist, new_gist))

    def _initializers(self, old: Scope, new: Scope, field: str) -> Iterator[Change]:
        couples, moved = self._by_value(old, new, field)
        kind = field.replace("_", " ")
        for before, after in couples:
            side, entry = (self.old, before) if after is None else (self.new, after)
            tensor = _named(entry)
            change = Change(Section.WEIGHTS, _action(before, after), kind, _name(tensor))
            if before is None or after is None:
                yield change._replace(summary=spelling.spell_tensor(side.skeleton, tensor))
            elif details := self._details(before, after, _renaming(_named(before), tensor)):
                is_retyped = any(detail.field == "type" for detail in details)
                summary = "" if is_retyped else spelling.tensor_type(tensor)
                yield from _sorted_out(change._replace(summary=summary), details)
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
            old = Value(scope, name)
            new = self.pairing.values.get(old)
            if new and new.name != name and not (_is_public(old) and _is_public(new)):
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
        elif detail.field.startswith(_ANNOTATIONS):
            section = Section.METADATA
        places.setdefault((section, detail.action), []).append(detail)
    for (section, action), found in places.items():
        yield change._replace(section=section, action=action, details=tuple(found))


def _about(old: Node | None, new: Node | None) -> Change:
    node = new or old
    assert node
    kind = f"{spelling.operator(old or node)} node" + ("" if node.name else " that writes")
    name = spelling.as_text(node.subject)
    return Change(Section.NODES, _action(old, new), kind, name, nodes=(old, new))


def _action(old: object, new: object) -> Action:
    return "added" if old is None else "removed" if new is None else "changed"


def _slot(scope: Scope, name: str | None) -> tuple[str | None, str | None]:
    """A slot of a node as it is shown, and without its name."""
    if not name:
        return (None, None) if name is None else ('""', "")
    origin = spelling.origin(scope.find(name))
    return f"{quoted(name)} ({origin})", origin


def _named(entry: Any) -> Any:
    return entry.values if isinstance(entry, SparseTensorProto) else entry


def _name(entry: Any) -> str:
    return spelling.as_text(entry.name)


def _renaming(old: Any, new: Any) -> tuple[str, ...]:
    """The fields to skip where another name is reported elsewhere. An empty one is not absent."""
    return ("name",) if old.name != new.name else ()


def _is_public(value: Value) -> bool:
    is_required = value.is_input and value.initializer is None
    return value.scope is value.scope.model.main and (is_required or value.is_output)


def _renamed(kind: str, old: str, new: str) -> Change:
    detail = Detail("name", quoted(old), quoted(new), action="renamed")
    return Change(Section.BOOKKEEPING, "renamed", kind, spelling.as_text(new), details=(detail,))


def _reordered(kind: str, names: Iterable[str]) -> Iterator[Change]:
    return (Change(Section.BOOKKEEPING, "reordered", kind, name) for name in names)
