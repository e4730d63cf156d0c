from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from onnxtext.codec.schema import MODEL, TENSOR, FieldInfo
from onnxtext.codec.text.provenance import Origin
from onnxtext.codec.weights.equality import WeightPool
from onnxtext.diagnostics import Error, counted
from onnxtext.graph.model import Value
from onnxtext.patch.amending.addresses import (
    DRIFTED,
    Place,
    Reference,
    drifted,
    read_message,
    read_reference,
)
from onnxtext.patch.amending.entries import (
    LAYOUT,
    STORAGE,
    Entry,
    add_entry,
    arrange,
    assign,
    fields_of,
    split_fields,
    type_of,
)
from onnxtext.patch.amending.guards import drift
from onnxtext.patch.language.definition import Block, Step, block_of, many, optional, required
from onnxtext.patch.language.kinds import BOOLEAN
from onnxtext.patch.language.reader import Kind
from onnxtext.patch.language.shorthand import raw_block
from onnxtext.protos import GraphProto, NodeProto, TensorProto
from onnxtext.transforms.edit import Edit

_PATH = Kind("path block", raw_block)
_FIELDS = Kind("block of fields", raw_block)
_ENTRIES = Kind("block of entries", raw_block)


class _Change(Block):
    at = optional(_PATH, "The entries that lead to the place, outermost first. Default: the model.")

    def validate(self) -> None:
        self.path: list[Reference] = []
        self.message = MODEL
        for item in self.at.fields or () if self.at else ():
            self.path.append(reference := read_reference(self.reader, self.message, item))
            assert reference.field.message
            self.message = reference.field.message

    def references(self, name: str) -> list[Reference]:
        items = (item for block in self.block.all(name) for item in block.fields or ())
        return [read_reference(self.reader, self.message, item) for item in items]

    def plan(self, place: Place, plan: _Plan) -> None:
        raise NotImplementedError

    @property
    def is_about_shape(self) -> bool:
        return "tensor_type" in (reference.field.name for reference in self.path)

    def names_set(self, root: Place) -> list[str]:
        """The constants that it changes or adds, and the outputs of such nodes."""
        around = [root.follow(self.path[: depth + 1]).entry for depth in range(len(self.path))]
        nodes = [entry for entry in around if isinstance(entry, NodeProto | GraphProto)][-1:]
        added = [it.pattern for it in self.entries] if isinstance(self, _Add) else []
        entries = [*nodes, *around[-1:], *added]
        names = [name for entry in entries if isinstance(entry, NodeProto) for name in entry.output]
        return names + [entry.name for entry in entries if isinstance(entry, TensorProto)]


class _Set(_Change):
    old = required(_FIELDS, "The fields as they must be. One that only `new` has must be absent.")
    new = required(_FIELDS, "The fields as they will be. One that only `old` has is cleared.")

    def validate(self) -> None:
        super().validate()
        message = self.message
        self.before, self.after = (
            read_message(self.reader, message, b) for b in (self.old, self.new)
        )
        self.names = {*fields_of(self.before), *fields_of(self.after)}
        for name in sorted(self.names - STORAGE - {LAYOUT}):
            if message.by_name[name].message:
                self.reject(f"{name} is a block", hint="lead into it with at, or use add and drop")
        if message is TENSOR and self.names & STORAGE:
            self.names |= STORAGE

    def plan(self, place: Place, plan: _Plan) -> None:
        fields = self.message.by_name
        oneofs = {fields[name].oneof for name in self.names - {LAYOUT}} - {""}
        guarded = self.names | {name for name, field in fields.items() if field.oneof in oneofs}
        guarded = (
            set() if place.ignores_shapes and self.message.name.endswith("Dimension") else guarded
        )
        if name := drift(place.skeleton, self.before, place.entry, sorted(guarded)):
            drifted(f"{place} differs in its {name}", self.span("old"))
        plan.assignments.append((place, self))


class _Drop(_Change):
    old = required(_ENTRIES, "The entries, whole. A tensor without data stands for any data.")

    def validate(self) -> None:
        super().validate()
        self.entries = self.references("old")

    def plan(self, place: Place, plan: _Plan) -> None:
        for entry in self.entries:
            plan.take_out(self, place, entry.field, place.find(entry, whole=True))


class _Placement(_Change):
    after = optional(_ENTRIES, "The entry behind which they go. Default: the end of the list.")
    before = optional(_ENTRIES, "In place of `after`: the entry before which they go.")

    def read_entries(self, name: str) -> None:
        self.one_of("after", "before", at_least=0)
        self.entries = self.references(name)
        self.anchors = self.references("after") + self.references("before")
        fields = {reference.field for reference in (*self.entries, *self.anchors)}
        if (self.after or self.before) and (len(self.anchors) != 1 or len(fields) != 1):
            self.reject("after and before take one entry, of the list that the others go into")

    def gap(self, place: Place, field: FieldInfo) -> int:
        if not self.anchors:
            return len(place.entries(field))
        return place.find(self.anchors[0]) + (self.after is not None)


class _Add(_Placement):
    new = required(_ENTRIES, "The entries. One whose identity is taken needs an `index`.")

    def validate(self) -> None:
        super().validate()
        self.read_entries("new")

    def plan(self, place: Place, plan: _Plan) -> None:
        for entry, item in zip(self.entries, self.new.fields or (), strict=True):
            if place.ignores_shapes and entry.field.name == "shape" and place.entries(entry.field):
                plan.take_out(self, place, entry.field, 0)
            origin = Origin(self.reader.source, self.new, item)
            plan.lists[place, entry.field].gaps[self.gap(place, entry.field)].append(
                (entry, origin)
            )
            plan.additions.append((place, entry))


class _Move(_Placement):
    entries_ = required(_ENTRIES, "The entries, in their new order.")

    def validate(self) -> None:
        super().validate()
        self.read_entries("entries")
        if not all(entry.field.repeated for entry in self.entries):
            self.reject("only the entries of a list can move", "entries")

    def plan(self, place: Place, plan: _Plan) -> None:
        for entry in self.entries:
            plan.take_out(self, place, entry.field, position := place.find(entry))
            plan.lists[place, entry.field].gaps[self.gap(place, entry.field)].append(position)


class _ListChange(NamedTuple):
    taken_out: set[int]
    gaps: defaultdict[int, list[int | tuple[Reference, Origin]]]
    """What goes before each old position: entries from other positions, and new ones."""


class _Plan:
    """All changes, looked up and checked before the first is made."""

    def __init__(self) -> None:
        self.assignments: list[tuple[Place, _Set]] = []
        self.additions: list[tuple[Place, Reference]] = []
        self.lists: defaultdict[tuple[Place, FieldInfo], _ListChange] = defaultdict(
            lambda: _ListChange(set(), defaultdict(list))
        )

    def take_out(self, change: _Change, place: Place, field: FieldInfo, position: int) -> None:
        taken_out = self.lists[place, field].taken_out
        if position in taken_out and not (place.ignores_shapes and field.name == "shape"):
            change.reject("an entry is dropped or moved twice")
        taken_out.add(position)

    def check_additions(self) -> None:
        for place, entry in self.additions:
            field = entry.field
            found = place.with_identity(field, entry.pattern) if entry.rank is None else ()
            if not self.lists[place, field].taken_out.issuperset(found):
                drifted(f"{place} already has {entry}", entry.span)
            rival = field.oneof and place.entry.WhichOneof(field.oneof)
            if rival and (place, type_of(place.entry).by_name[rival]) not in self.lists:
                drifted(f"{place} already has {rival}", entry.span)

    def carry_out(self, edit: Edit, pool: WeightPool) -> None:
        for (place, field), (taken_out, gaps) in self.lists.items():
            old, wanted = place.entries(field), list[Entry]()
            if not field.repeated:
                place.entry.ClearField(field.name)
            for position in range(len(old) + 1):
                for item in gaps.get(position, ()):
                    if isinstance(item, int):
                        wanted.append(old[item])
                        continue
                    wire = pool.with_first_files(item[0].pattern.SerializeToString())
                    wanted.append(add_entry(place.entry, field, wire))
                    edit.model.provenance.track(wanted[-1], item[1])
                if position < len(old) and position not in taken_out:
                    wanted.append(old[position])
            arrange(place.entry, field, wanted)
        for place, change in sorted(self.assignments, key=lambda pair: -len(pair[0].trail)):
            wire = pool.with_first_files(change.after.SerializeToString())
            assign(place.entry, change.names, split_fields(change.message, wire))


class Amend(Step):
    """Changes any fields and entries exactly as written. No types, order or imports follow.

    Recorded patches use it. All its changes name entries as they are before the step. Where the
    model is not what `old` says, the step is refused.
    """

    example = """amend {
  set { at { graph { } node { op_type: "Gemm" name: "head" } attribute { name: "transB" } }
    old { i: 1 }
    new { i: 0 }
  }
}"""
    changes_types = False
    is_literal = True

    set_ = many(block_of(_Set), "Changes fields that are not blocks.")
    drop = many(block_of(_Drop), "Takes entries out.")
    add = many(block_of(_Add), "Puts new entries in.")
    move = many(block_of(_Move), "Gives entries another place in their list.")
    proto3 = optional(BOOLEAN, "Whether all lists of numbers are written packed, as in proto3.")

    def validate(self) -> None:
        if not self.block.fields:
            self.reject("amend needs one of the fields " + ", ".join(self.options))

    def apply(self, edit: Edit) -> str:
        model, skeleton = edit.model, edit.model.skeleton
        edit.update_declarations()
        edit.sizes.close_if_fitting()
        pool = WeightPool(skeleton.weights, self.reader.weights)
        skeleton.weights.update(self.reader.weights)
        changes: list[_Change] = [*self.set_, *self.drop, *self.add, *self.move]
        changes.sort(key=lambda change: change.block.start)
        root, plan, names = Place(skeleton, model.proto), _Plan(), set[str]()
        # A patch of format 1 expects vaguer shapes than those that its steps declare.
        root.ignores_shapes = self.reader.version == 1 and edit.has_inferred
        for change in changes:
            try:
                change.plan(root.follow(change.path), plan)
            except Error as error:
                # A more exact shape stands in place of the expected one.
                if not (
                    root.ignores_shapes
                    and change.is_about_shape
                    and error.diagnostics[0].code == DRIFTED.name
                ):
                    raise
            else:
                names.update(change.names_set(root))
        plan.check_additions()
        plan.carry_out(edit, pool)
        if self.proto3 is not None:
            skeleton.proto3 = self.proto3
        # This also empties the journal, so that nothing is tidied.
        model.reindex()
        edit.sizes.note_set([Value(s, n) for s in model.scopes() for n in names if s.defines(n)])
        known = edit.correspondence
        known.inputs = {n: old for n, old in known.inputs.items() if n in model.main.input_names}
        known.outputs = {n: old for n, old in known.outputs.items() if n in model.main.output_names}
        verbs = Counter(change.block.name for change in changes)
        return ", ".join(counted(times, verb) for verb, times in verbs.items()) or "the packing"
