"""Which block of which text an entry of a model came from, so that it keeps its comments."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import Message

from onnxtext.codec.schema import ATTRIBUTE, NODE, message_info
from onnxtext.diagnostics import Source, Span
from onnxtext.syntax.tree import Field

_CONTAINERS = {"ModelProto", "GraphProto", "FunctionProto", "TrainingInfoProto"}


class Origin(NamedTuple):
    source: Source
    parent: Field
    block: Field


class Provenance:
    """Follows the nodes, tensors, declarations and other entries of graphs by their identity."""

    def __init__(self) -> None:
        # Holding the message keeps its id from being reused.
        self._origins: dict[int, tuple[Message, Origin]] = {}

    def of(self, entry: Message) -> Origin | None:
        known = self._origins.get(id(entry))
        return known[1] if known else None

    def track(self, entry: Message, origin: Origin) -> None:
        """Record the block that a message was read from, and likewise for the entries in it."""
        self._origins[id(entry)] = entry, origin
        for name, children in _children(entry):
            for child, block in zip(children, origin.block.all(name), strict=False):
                self.track(child, Origin(origin.source, origin.block, block))

    def inherit(self, copy: Message, original: Message, other: Provenance | None = None) -> None:
        """Let a copy stand for its original, which `other` knows if it is another model's."""
        known = other or self
        if not known._origins:
            return
        if origin := known.of(original):
            self._origins[id(copy)] = copy, origin
        originals = dict(_children(original))
        for name, children in _children(copy):
            for child, source in zip(children, originals.get(name, ()), strict=False):
                self.inherit(child, source, known)

    def span(self, entry: Message, *path: str | int) -> Span | None:
        """The place of an entry, or as far along a path of field names and indices as it goes."""
        origin = self.of(entry)
        if origin is None:
            return None
        field, candidates = origin.block, [origin.block]
        for step in path:
            if isinstance(step, str):
                candidates, step = field.all(step), 0
            if step >= len(candidates):
                break
            field = candidates[step]
        return field.span(origin.source)


def _children(entry: Any) -> Iterator[tuple[str, list[Message]]]:
    """The entries one level down that can move or hold a graph."""
    message = message_info(entry.DESCRIPTOR)
    if message is NODE:
        if any(item.HasField("g") or item.graphs for item in entry.attribute):
            yield "attribute", entry.attribute[:]
    elif message is ATTRIBUTE or message.name in _CONTAINERS:
        for descriptor, value in entry.ListFields():
            field = message.by_number[descriptor.number]
            if field.message:
                yield field.name, value[:] if field.repeated else [value]
