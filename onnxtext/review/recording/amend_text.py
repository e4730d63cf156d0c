"""Amendments as the text of an `amend` step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache

from onnxtext.codec import datatypes
from onnxtext.codec.schema import MODEL, NODE, FieldInfo, MessageInfo
from onnxtext.codec.tensors import tensors_in
from onnxtext.codec.text.readable_style import ReadablePrinter
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import THRESHOLD, Weight
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Error
from onnxtext.patch.amending.addresses import INDEX
from onnxtext.patch.amending.entries import STORAGE, Entry, fields_of, identity, type_of
from onnxtext.protos import TensorProto
from onnxtext.review.fixed_values import is_real
from onnxtext.review.recording.amendments import Amendment, Link, Placement, Setting
from onnxtext.syntax.literals import spell_string


class AmendWriter:
    """New tensors go to `destination`. Old ones are only named, by their digests."""

    def __init__(self, old: Skeleton, weights: dict[str, Weight], destination: Destination) -> None:
        self._old = Skeleton(old.proto, weights)
        self._guards = ReadablePrinter(weights, Destination(store=True))
        self.printer = ReadablePrinter(weights, destination)

    def lines(self, changes: Sequence[Amendment], proto3: bool | None) -> list[str]:
        body = [] if proto3 is None else [f"proto3: {str(proto3).lower()}"]
        keeps_weights = replaces_weights(changes)
        for change in changes:
            path = " ".join(map(reference, change.path))
            opening = f" at {{ {path} }}" if path else ""
            if isinstance(change, Setting):
                verb, inner = "set", self._setting(change)
            else:
                verb, inner = change.verb, self._placement(change, keeps_weights)
            body += [f"{verb} {{{opening}", *_indented(inner), "}"]
        return ["amend {", *_indented(body), "}"] if body else []

    def assertions(self, paths: Iterable[Sequence[Link]]) -> list[str]:
        """A step that changes nothing, but is refused unless each last entry is as it is now."""
        body = []
        for *outer, (field, entry, _) in paths:
            block = self._guards.block(field, self._guard(entry, True))
            lines = ["at {", *_indented([*map(reference, outer), *block]), "}", "old { } new { }"]
            body += ["set {", *_indented(lines), "}"]
        return ["\n".join(["amend {", *_indented(body), "}"])] if body else []

    def _setting(self, change: Setting) -> list[str]:
        message = type_of(change.old)
        old, new = (_only(entry, change.names) for entry in (change.old, change.new))
        return [
            *self._guards.block(_field_called("old", message), self._guard(old, True)),
            *self.printer.block(_field_called("new", message), new.SerializeToString()),
        ]

    def _placement(self, change: Placement, keeps_weights: bool) -> list[str]:
        lines = []
        for link in change.entries:
            if change.verb == "move":
                lines.append(reference(link))
                continue
            if change.verb == "add":
                first, *rest = self.printer.block(link.field, link.entry.SerializeToString())
            else:
                first, *rest = self._guards.block(
                    link.field, self._guard(link.entry, keeps_weights)
                )
            lines += [first.replace("{", "{" + _rank(link), 1), *rest]
        name = {"drop": "old", "add": "new", "move": "entries"}[change.verb]
        anchor = (
            [f"{change.anchor[0]} {{ {reference(change.anchor[1])} }}"] if change.anchor else []
        )
        return [*anchor, f"{name} {{", *_indented(lines), "}"]

    def _guard(self, entry: Entry, keeps_weights: bool) -> bytes:
        guard = type(entry).FromString(entry.SerializeToString())
        for tensor in tensors_in(guard):
            if not keeps_weights and is_weight(tensor):
                for name in STORAGE:
                    tensor.ClearField(name)
            elif self._old.weight_of(tensor) is not None:
                self._name_by_data(tensor)
        return bytes(guard.SerializeToString())

    def _name_by_data(self, tensor: TensorProto) -> None:
        """A data file of the old model need not be beside the patch."""
        try:
            data = self._old.data_of(tensor)
        except Error:
            data = None
        tensor.ClearField("external_data")
        if data is not None:
            tensor.external_data.add(key="location", value=self._old.add(data))


def reference(link: Link) -> str:
    """An entry by its identity. A node's operator comes along, since exporters reuse names."""
    field, entry, _ = link
    assert field.message
    fields = list(identity(field.message, entry) if field.repeated else ())
    if field.message is NODE:
        fields = fields if entry.name else [("output", name) for name in entry.output]
        fields = ([("op_type", entry.op_type)] if entry.op_type else []) + fields
    words = [
        f"values {{ name: {spell_string(value)} }}"
        if name == "values"
        else f"{name}: {spell_string(value)}"
        for name, value in fields
        if value or name == "output"
    ]
    return " ".join([f"{field.name} {{{_rank(link)}", *words, "}"])


def replaces_weights(changes: Sequence[Amendment]) -> bool:
    """Whether weights both go and come, so that the new ones may be made from the old."""
    return concerns_weights(changes, "drop") and concerns_weights(changes, "add")


def concerns_weights(changes: Sequence[Amendment], verb: str) -> bool:
    found = (c for c in changes if isinstance(c, Placement) and c.verb == verb)
    entries = [link.entry for change in found for link in change.entries]
    if verb == "add":
        settings = (c for c in changes if isinstance(c, Setting))
        entries += [c.new for c in settings if not STORAGE.isdisjoint(c.names)]
    return any(is_weight(tensor) for entry in entries for tensor in tensors_in(entry))


def is_weight(tensor: TensorProto) -> bool:
    """Whether training may change the data: it is large, or several real numbers."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return True
    is_learned = is_real(tensor.data_type) and datatypes.element_count(tensor.dims) > 1
    return is_learned or tensor.ByteSize() > THRESHOLD


def _only(entry: Entry, names: Iterable[str]) -> Entry:
    fields = fields_of(entry)
    return type(entry).FromString(b"".join(fields.get(name, b"") for name in names))


@cache
def _field_called(name: str, message: MessageInfo) -> FieldInfo:
    field = copy(MODEL.by_name["graph"])
    field.name, field.message = name, message
    return field


def _rank(link: Link) -> str:
    return "" if link.rank is None else f" {INDEX}: {link.rank}"


def _indented(lines: Iterable[str]) -> list[str]:
    return ["  " + line for line in lines]
