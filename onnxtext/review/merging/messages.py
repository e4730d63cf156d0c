"""Making their changes in our messages, field by field and entry by entry."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache

from onnxtext.codec.schema import ATTRIBUTE, NODE, TENSOR, FieldInfo, MessageInfo
from onnxtext.codec.weights.equality import WeightPool
from onnxtext.codec.weights.handles import HANDLE
from onnxtext.codec.wire import Parts, delimited
from onnxtext.patch.amending.entries import (
    LAYOUT,
    STORAGE,
    Entry,
    Fields,
    add_entry,
    arrange,
    assign,
    entries_of,
    identity,
    label,
    split_fields,
    type_of,
)
from onnxtext.review.merging.order import merge_order
from onnxtext.review.merging.sides import Sides

Trail = tuple[str, ...]


@cache
def _units(message: MessageInfo) -> list[tuple[str, ...]]:
    """The fields, grouped where they only make sense together. The layout comes last."""

    def unit(field: FieldInfo) -> str:
        if message is TENSOR and field.name in (*STORAGE, "dims", "data_type", "segment"):
            return "data"
        if message is ATTRIBUTE and field.name not in ("name", "doc_string"):
            return "value"
        if message is NODE and field.name in ("op_type", "domain", "overload"):
            return "operator"
        return "data" if message.name == "SparseTensorProto" else field.oneof or field.name

    units: dict[str, tuple[str, ...]] = {}
    for field in message.by_name.values():
        units[unit(field)] = (*units.get(unit(field), ()), field.name)
    return [*units.values(), (LAYOUT,)]


def _in_words(message: MessageInfo, name: str) -> str:
    if name == LAYOUT:
        return "unknown fields or packing"
    if message is ATTRIBUTE and name not in ("name", "doc_string"):
        return "its value"
    return "its data" if message is TENSOR and name in STORAGE else name


class MessageMerger:
    """Ours are changed in place, so that they keep their comments.

    `origins` gives, by the id of a side's node, the id of the base's node that it is.
    """

    def __init__(self, pool: WeightPool, origins: dict[int, int], prefers_theirs: bool) -> None:
        self.conflicts: list[tuple[Trail, str]] = []
        self._pool = pool
        self._origins = origins
        self._prefers_theirs = prefers_theirs

    def merge(self, entries: Sides[Entry], trail: Trail = ()) -> None:
        wires = entries.map(self._wire)
        if wires.theirs in (wires.base, wires.ours):
            return
        message = type_of(entries.ours)
        fields = wires.map(lambda wire: split_fields(message, wire))
        for unit in _units(message):
            self._merge_unit(entries, fields, unit, trail)

    def _merge_unit(
        self, entries: Sides[Entry], fields: Sides[Fields], unit: tuple[str, ...], trail: Trail
    ) -> None:
        values = fields.map(lambda side: [side.get(name) for name in unit])
        if values.theirs in (values.base, values.ours):
            return None
        message = type_of(entries.ours)
        changed = [name for name, *three in zip(unit, *values, strict=True) if len(set(three)) > 1]
        field = message.by_name.get(changed[0]) if len(changed) == 1 else None
        if field and field.message and field.name not in STORAGE:
            lists = entries.map(lambda entry: entries_of(entry, field))
            if (
                field.repeated
                and message is not ATTRIBUTE
                and identity(field.message, field.message.new())
            ):
                return self._merge_list(entries.ours, field, lists, trail)
            if len(set(map(len, lists))) == 1:
                for index, three in enumerate(zip(*lists, strict=True)):
                    step = label(field, three[1], index if field.repeated else None)
                    self.merge(Sides(*three), (*trail, step))
                return None
        elif (
            field
            and message is NODE
            and field.repeated
            and self._merge_slots(entries, field, trail)
        ):
            return None
        if values.is_conflict:
            what = ", ".join(dict.fromkeys(_in_words(message, name) for name in changed))
            self.conflicts.append((trail, f"both sides changed {what}"))
        if values.merged(self._prefers_theirs) is values.theirs:
            assign(entries.ours, changed, split_fields(message, self._copy(entries.theirs)))
        return None

    def _merge_slots(self, nodes: Sides[Entry], field: FieldInfo, trail: Trail) -> bool:
        """A node's inputs or outputs merge one by one, as long as their number stays."""
        slots = nodes.map(
            lambda node: Parts(NODE, node.SerializeToString()).values.get(field.number, [])
        )
        if len(set(map(len, slots))) > 1:
            return False
        merged = []
        for index, three in enumerate(zip(*slots, strict=True)):
            if (names := Sides(*three)).is_conflict:
                self.conflicts.append((trail, f"both sides changed {field.name} {index}"))
            merged.append(delimited(field.tag, names.merged(self._prefers_theirs)))
        assign(nodes.ours, [field.name], {field.name: b"".join(merged)})
        return True

    def _merge_list(
        self, parent: Entry, field: FieldInfo, lists: Sides[list[Entry]], trail: Trail
    ) -> None:
        known = set(map(id, lists.base))
        base, ours, theirs = keyed = lists.map(lambda side: self._by_key(field, side, known))

        def content(key: Hashable) -> bytes:
            # Handles differ from run to run, so they must not decide an order.
            entries = (side[key] for side in (ours, theirs) if key in side)
            return min(HANDLE.sub(b"", entry.SerializeToString()) for entry in entries)

        keys: Sides[Sequence[Hashable]] = keyed.map(list)
        is_in_order = keys.base == keys.ours == keys.theirs
        order, disputed = (
            (keys.ours, []) if is_in_order else merge_order(keys, content, self._prefers_theirs)
        )
        for key in disputed:
            step = label(field, base[key])
            self.conflicts.append(((*trail, step), "both sides moved it, to different places"))
        wanted = []
        for key in order:
            old, own, other = base.get(key), ours.get(key), theirs.get(key)
            if old and own and other and old.SerializeToString() == other.SerializeToString():
                wanted.append(own)
                continue
            three = Sides(old, own, other)
            wires = three.map(lambda entry: None if entry is None else self._wire(entry))
            entry = three.ours
            if wires.theirs not in (wires.base, wires.ours):
                inner = (*trail, label(field, ours.get(key, theirs.get(key, three.base))))
                if None not in wires:
                    self.merge(three, inner)
                else:
                    entry = self._choose(parent, field, three, wires, inner)
            if entry is not None:
                wanted.append(entry)
        if not is_in_order:
            arrange(parent, field, wanted)

    def _choose(
        self,
        parent: Entry,
        field: FieldInfo,
        entries: Sides[Entry],
        wires: Sides[bytes | None],
        trail: Trail,
    ) -> Entry:
        """The whole entry of one side, or None, where one of the three models lacks it."""
        if wires.is_conflict:
            if wires.base is None:
                reason = "both sides added it, differently"
            elif wires.ours is None:
                reason = "we removed it, and they changed it"
            else:
                reason = "we changed it, and they removed it"
            self.conflicts.append((trail, reason))
        if wires.merged(self._prefers_theirs) == wires.ours:
            return entries.ours
        return (
            None if wires.theirs is None else add_entry(parent, field, self._copy(entries.theirs))
        )

    def _by_key(
        self, field: FieldInfo, entries: list[Entry], base_ids: set[int]
    ) -> dict[Hashable, Entry]:
        """The same entry has the same key in all three lists."""
        assert field.message
        keyed: dict[Hashable, Entry] = {}
        seen: Counter[Hashable] = Counter()
        for entry in entries:
            if field.message is NODE:
                origin = self._origins.get(id(entry), id(entry))
                if origin in base_ids:
                    keyed[origin] = entry
                    continue
            key: Hashable = identity(field.message, entry)
            if field.message is NODE:
                # New nodes that write the same value can't both stay, whatever they are called.
                key = next(filter(None, entry.output), key)
            seen[key] += 1
            keyed[key, seen[key]] = entry
        return keyed

    def _wire(self, entry: Entry) -> bytes:
        return self._pool.canonical(entry.SerializeToString())

    def _copy(self, entry: Entry) -> bytes:
        return self._pool.with_first_files(entry.SerializeToString())
