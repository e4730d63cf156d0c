"""The smallest splices that make a model's text say what the edited model says."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import Any

from onnxtext.codec import datatypes
from onnxtext.codec.schema import (
    ALL_DATA,
    DATA_LOCATION,
    DATA_TYPE,
    EXTERNAL_DATA,
    MODEL,
    TENSOR,
    FieldInfo,
    MessageInfo,
)
from onnxtext.codec.text.provenance import Origin, Provenance
from onnxtext.codec.text.readable_style import (
    ReadablePrinter,
    field_order,
    holds_type,
    is_generated,
    known_comments,
)
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.wire import Parts
from onnxtext.diagnostics import Source
from onnxtext.possessive import re
from onnxtext.syntax.alignment import longest_increasing
from onnxtext.syntax.splices import Editor, apply_splices
from onnxtext.syntax.tree import Field, Tree

_STORAGE = (*ALL_DATA, EXTERNAL_DATA, DATA_LOCATION)
_COMMENTED = (*ALL_DATA, DATA_LOCATION)
"""The fields behind which a comment tells how a tensor is stored."""
_NAME_IN_COMMENT = re.compile(r"""(?:[^"'#\n]|"[^"\n]*"|'[^'\n]*'){0,400}+\#[ \t]*(\w+)""")
_KEY_FIELDS = ("name", "key", "domain", "tensor_name")

Spell = Callable[[int], list[str]]
"""Gives the lines of the new value with this index."""


def reconcile(
    tree: Tree,
    old_wire: bytes,
    new: Skeleton,
    provenance: Provenance,
    printer: ReadablePrinter,
    known: Iterable[tuple[str, str]] | None = None,
) -> str:
    """The edited text. `old_wire` is the skeleton that the tree encodes to.

    With `known`, the list of known problems at the top becomes that one.
    """
    reconciler = _Reconciler(tree.source, provenance, printer)
    reconciler.update(tree.root, MODEL, old_wire, new.proto.SerializeToString(), new.proto)
    reconciler.set_header(tree.root, "#@ proto3", (["#@ proto3"] if new.proto3 else []))
    if known is not None:
        reconciler.set_header(tree.root, "#@ known ", known_comments(known))
    return apply_splices(tree.source.text, reconciler.editor.splices)


def _is_pinned(comment: str) -> bool:
    return comment.startswith(("#@", "# proto-"))


class _Reconciler:
    def __init__(self, source: Source, provenance: Provenance, printer: ReadablePrinter) -> None:
        self.provenance = provenance
        self.printer = printer
        self.editor = Editor(source.text, _is_pinned)
        self._editors = {source: self.editor}
        self._renamed_comments: set[int] = set()

    def update(self, block: Field, message: MessageInfo, old: bytes, new: bytes, live: Any) -> None:
        if old == new:
            return
        before, after = Parts(message, old), Parts(message, new)
        changed = [
            field
            for field in field_order(message)
            if before.values.get(field.number) != after.values.get(field.number)
        ]
        new_data = message is TENSOR and any(f.number in (*_STORAGE, DATA_TYPE) for f in changed)
        new_floats = any(field.name in ("f", "floats") for field in changed)
        new_layout = (before.unknown, before.directives) != (after.unknown, after.directives)
        comments = None
        if new_data or new_floats or new_layout:
            shown = self.printer.show(message, new)
            after, comments = shown.parts, shown.comments
            if message is TENSOR:
                # The text may show the old data in another field than the model holds it in.
                stored = [TENSOR.by_number[number] for number in _STORAGE]
                changed = [field for field in changed if field not in stored] + stored
        gone = [f for f in changed if f.number not in after.values and block.all(f.name)]
        for field in changed:
            if field.number not in after.values:
                continue
            values, entries = after.values[field.number], block.all(field.name)
            if not entries:
                self._add_field(block, message, field, after, live, gone)
            elif message is TENSOR and field.number in _STORAGE:
                self._update_storage(block, field, entries, values)
            elif field.message:
                self._update_messages(block, field, entries, before, after, live)
            else:
                olds = before.values.get(field.number, [])
                self._update_scalars(block, field, entries, olds, values)
                if holds_type(message, field, after):
                    self._update_type_name(entries[0], olds[0], values[0])
        for field in gone:
            self._remove(block, block.all(field.name), lambda _: True)
        if comments is not None:
            self._set_comments(block, message, comments)

    def set_header(self, root: Field, prefix: str, wanted: list[str]) -> None:
        present = [comment for comment in root.comments or () if comment.text.startswith(prefix)]
        texts, kept = {comment.text.rstrip() for comment in present}, set(wanted)
        missing = [line for line in wanted if line not in texts]
        for comment in present:
            if comment.text.rstrip() in kept:
                continue
            if missing:
                self.editor.replace(comment.start, comment.end, missing.pop(0))
            else:
                self.editor.remove_comment(comment)
        if missing and root.fields:
            self.editor.insert_before(root, root.fields[0], "\n".join(missing))
        elif missing:
            self.editor.append(root, "\n".join(missing))

    def _set_comments(self, block: Field, message: MessageInfo, wanted: list[str]) -> None:
        missing = Counter(wanted)
        stale = []
        # Unknown fields are written in the order of their comments, so these go by position.
        unknown = [text for text in reversed(wanted) if text.startswith("#@ unknown")]
        for comment in block.comments or ():
            is_unknown = comment.text.startswith("#@ unknown")
            of_header = message is MODEL and not is_unknown
            if is_unknown and unknown:
                missing[text := unknown.pop()] -= 1
                if comment.text.rstrip() != text:
                    self.editor.replace(comment.start, comment.end, text)
            elif missing[comment.text.rstrip()] > 0:
                missing[comment.text.rstrip()] -= 1
            elif is_generated(comment.text) and not of_header:
                stale.append(comment)
        added = [text for text in missing.elements() if not text.startswith("#@ unknown")]
        added += reversed(unknown)
        for comment in stale:
            alike = next((text for text in added if text[:5] == comment.text[:5]), None)
            if alike:
                added.remove(alike)
                self.editor.replace(comment.start, comment.end, alike)
            else:
                self.editor.remove_comment(comment)
        if added:
            self.editor.append(block, "\n".join(added))

    def _add_field(
        self,
        block: Field,
        message: MessageInfo,
        field: FieldInfo,
        parts: Parts,
        live: Any,
        gone: list[FieldInfo],
    ) -> None:
        values = parts.values[field.number]
        if field.message:
            items = _live_values(live, field, len(values))
            lines = [
                line
                for pair in zip(values, items, strict=True)
                for line in self._fresh(field, *pair)
            ]
        else:
            lines = self.printer.scalars(field, values)
            if holds_type(message, field, parts) and values[0] in datatypes.NAMES:
                lines[-1] += f"  # {datatypes.NAMES[values[0]]}"
        text = "\n".join(lines)
        for other in gone:
            akin = other.oneof == field.oneof if field.oneof else other.number in _COMMENTED
            old = block.all(other.name)
            succeeds = akin and (field.oneof or (message is TENSOR and field.number in _STORAGE))
            if succeeds and old[0].name_start == old[-1].name_start:
                gone.remove(other)
                self.editor.replace_field(old[0], text)
                return
        order = [known.name for known in field_order(message)]
        earlier = set(order[: order.index(field.name)]) - {other.name for other in gone}
        later = set(order) - earlier - {other.name for other in gone}
        fields = block.fields or []
        if anchor := next((item for item in reversed(fields) if item.name in earlier), None):
            self.editor.insert_after(anchor, text)
        elif anchor := next((item for item in fields if item.name in later), None):
            self.editor.insert_before(block, anchor, text)
        else:
            self.editor.append(block, text)

    def _update_storage(
        self, block: Field, field: FieldInfo, entries: list[Field], values: list[Any]
    ) -> None:
        if not field.message and len(entries) == len(values):
            for item, value in zip(entries, values, strict=True):
                if item.text != (token := self.printer.token(field, value)):
                    self.editor.replace(item.value_start, item.end, token)
            return
        if field.message:
            lines = [line for value in values for line in self.printer.block(field, value)]
        else:
            lines = self.printer.scalars(field, values)
        self.editor.replace_field(entries[0], "\n".join(lines))
        others = [item for item in entries if item.name_start != entries[0].name_start]
        self._remove(block, others, lambda _: True)

    def _update_scalars(
        self, block: Field, field: FieldInfo, entries: list[Field], old: list[Any], new: list[Any]
    ) -> None:
        if len(entries) == 1 < len(new) and not entries[0].brackets:
            self.editor.replace_field(entries[0], "\n".join(self.printer.scalars(field, new)))
            return
        matches = _match_in_place(old, new)
        for value, index in zip(new, matches, strict=True):
            if index is not None and old[index] != value:
                item, token = entries[index], self.printer.token(field, value)
                if item.text.startswith("'") and "'" not in token:
                    token = f"'{token[1:-1]}'"
                elif item.text in datatypes.NUMBERS and not field.enum_names:
                    token = datatypes.NAMES.get(value, token)
                self.editor.replace(item.value_start, item.end, token)
        self._arrange(block, entries, matches, lambda at: self.printer.scalars(field, [new[at]]))

    def _update_type_name(self, item: Field, old: int, new: int) -> None:
        comment = _NAME_IN_COMMENT.match(self.editor.text, item.end)
        if not comment or comment.end() in self._renamed_comments:
            return
        if comment[1] == datatypes.NAMES.get(old):
            self._renamed_comments.add(comment.end())
            self.editor.replace(*comment.span(1), datatypes.type_name(new))

    def _update_messages(
        self,
        block: Field,
        field: FieldInfo,
        entries: list[Field],
        before: Parts,
        after: Parts,
        live: Any,
    ) -> None:
        message = field.message
        assert message
        old, new = before.values[field.number], after.values[field.number]
        items = _live_values(live, field, len(new))
        matches = self._match_messages(message, entries, old, new, items) if field.repeated else [0]
        staying = set(longest_increasing([index for index in matches if index is not None]))
        moved: dict[int, str] = {}
        for position, index in enumerate(matches):
            if index is None:
                continue
            since, entry = len(self.editor.splices), entries[index]
            lines = (
                None if index in staying or entry.brackets else self.editor.own_lines(block, entry)
            )
            if index in staying or lines:
                self.update(entry, message, old[index], new[position], items[position])
            if lines:
                moved[position] = self.editor.take_splices_within(*lines, since)
        kept = [index if index in staying else None for index in matches]
        self._arrange(
            block, entries, kept, lambda at: self._fresh(field, new[at], items[at]), moved
        )

    def _match_messages(
        self,
        message: MessageInfo,
        entries: list[Field],
        old: list[bytes],
        new: list[bytes],
        items: list[Any],
    ) -> list[int | None]:
        """For each new value, the old one that it is: by identity, else contents, else name."""
        key = next((message.by_name[n].number for n in _KEY_FIELDS if n in message.by_name), None)
        origins = [self.provenance.of(item) for item in items]
        if key is None and not any(origins):
            return _match_in_place(old, new)
        matches: list[int | None] = [None] * len(new)
        free = dict.fromkeys(range(len(old)))

        def match(of_old: Callable[[int], Hashable], of_new: Callable[[int], Hashable]) -> None:
            candidates: dict[Hashable, list[int]] = {}
            for index in reversed(free if None in matches else {}):
                candidates.setdefault(of_old(index), []).append(index)
            for position in range(len(new) if candidates else 0):
                if matches[position] is None and (found := candidates.get(of_new(position))):
                    matches[position] = index = found.pop()
                    del free[index]

        blocks = [origin and origin.block for origin in origins]
        match(entries.__getitem__, blocks.__getitem__)
        match(old.__getitem__, new.__getitem__)
        if key is not None:
            match(
                lambda index: Parts(message, old[index]).last(key, b""),
                lambda position: Parts(message, new[position]).last(key) or None,
            )
        return matches

    def _arrange(
        self,
        block: Field,
        entries: list[Field],
        kept: list[int | None],
        spell: Spell,
        moved: dict[int, str] | None = None,
    ) -> None:
        """Insert the new values that have no entry, and remove the entries that are not kept."""
        editor, staying = self.editor, {index for index in kept if index is not None}
        anchor, before = (entries[min(staying)], True) if staying else (entries[-1], False)
        for position, index in enumerate(kept):
            if index is not None:
                anchor, before = entries[index], False
                continue
            in_list = bool(anchor.brackets and staying)
            verbatim = bool(moved and position in moved and not in_list)
            text = moved[position] if moved and verbatim else "\n".join(spell(position))
            if in_list:
                value = re.sub(rf"^{anchor.name}:? ", "", text, count=1, flags=re.MULTILINE)
                editor.insert_item(anchor, value, before=before)
            elif before:
                editor.insert_before(block, anchor, text, verbatim=verbatim)
            else:
                editor.insert_after(anchor, text, verbatim=verbatim)
        self._remove(block, entries, lambda index: index not in staying)

    def _remove(self, block: Field, entries: list[Field], doomed: Callable[[int], bool]) -> None:
        for _, grouped in groupby(enumerate(entries), key=lambda pair: pair[1].name_start):
            group = list(grouped)
            positions = {position for position, (index, _) in enumerate(group) if doomed(index)}
            if len(positions) == len(group):
                self.editor.remove_field(block, group[0][1])
            elif positions:
                self.editor.remove_items([item for _, item in group], positions)

    def _fresh(self, field: FieldInfo, wire: bytes, live: Any) -> list[str]:
        origin = None if live is None else self.provenance.of(live)
        return [*(self._comments_of(origin) if origin else ()), *self.printer.block(field, wire)]

    def _comments_of(self, origin: Origin) -> list[str]:
        """What people wrote above, in and behind a block that now stands elsewhere."""
        source, parent, block = origin
        if source not in self._editors:
            self._editors[source] = Editor(source.text, _is_pinned)
        editor = self._editors[source]
        inner = sorted(comment for item in block.walk() for comment in item.comments or ())
        texts = [comment.text for comment in (*editor.comments_above(parent, block.start), *inner)]
        return [
            text
            for text in (*texts, editor.comment_after(block.end))
            if text and not is_generated(text) and text[1:].strip() not in datatypes.NUMBERS
        ]


def _live_values(live: Any, field: FieldInfo, count: int) -> list[Any]:
    """The messages behind a field's values, where they are the model's own."""
    value = getattr(live, field.name, None)
    values = value[:] if value is not None and field.repeated else [value]
    return values if len(values) == count else [None] * count


def _match_in_place(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """Pair two lists from both ends: the common tail, and all before it by position."""
    shorter, tail = min(len(old), len(new)), 0
    head = next((index for index in range(shorter) if old[index] != new[index]), shorter)
    while tail < shorter - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    added = [None] * (len(new) - shorter)
    return [*range(shorter - tail), *added, *range(len(old) - tail, len(old))]
