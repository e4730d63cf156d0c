"""Encoding an edited model text without encoding again the blocks that have stayed the same."""

from __future__ import annotations

from bisect import bisect_left
from pathlib import Path
from typing import Any

from onnxtext.codec.revision import Revision, read_tree_leniently
from onnxtext.codec.schema import MODEL, TENSOR, MessageInfo
from onnxtext.codec.weights.handles import HANDLE, Weight
from onnxtext.diagnostics import Diagnostic
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.tree import Field, Tree

_LARGEST_REMEMBERED_WHOLE = 2000
"""In characters. Of a larger block, the blocks in it are remembered one by one."""


class ModelReader:
    """Reads successive trees that share `Field` objects, as `reparse` gives them.

    A block that is remembered is encoded as an empty one, and its message is filled in afterwards.
    """

    def __init__(self, owner: Path) -> None:
        self._owner = owner
        self._wires: dict[Field, bytes] = {}
        self._weights: dict[str, Weight] = {}

    def read(self, tree: Tree) -> tuple[Revision, list[Diagnostic]]:
        """What `read_tree_leniently` gives."""
        hollow = tree._replace(root=self._hollow(tree.root, MODEL))
        revision, errors = read_tree_leniently(hollow, self._owner)
        assert revision.text
        if revision.text.tree is not hollow:
            # The text was parsed anew, with other braces.
            return revision, errors
        skeleton = revision.skeleton
        remarks = [*errors, *skeleton.warnings]
        faults = sorted(found.span.start for found in remarks if found.span)
        wires: dict[Field, bytes] = {}
        self._fill(tree.root, MODEL, skeleton.proto, faults, wires)
        wire = skeleton.proto.SerializeToString()
        known = self._weights | skeleton.weights
        handles = (handle.decode() for handle in HANDLE.findall(wire))
        skeleton.weights = {handle: known[handle] for handle in handles}
        # Past the limit, a block may have faults that were not reported.
        self._wires = wires if len(remarks) < MAX_ERRORS else {}
        self._weights = skeleton.weights
        return Revision(
            skeleton, revision.name, revision.text._replace(tree=tree, wire=wire)
        ), errors

    def _hollow(self, block: Field, message: MessageInfo) -> Field:
        fields = []
        for item in block.fields or ():
            if item in self._wires:
                item = _with_fields(item, [])
            elif (field := message.by_name.get(item.name)) and _is_large(item, field.message):
                assert field.message
                item = self._hollow(item, field.message)
            fields.append(item)
        copy = _with_fields(block, fields)
        copy.comments = block.comments
        return copy

    def _fill(
        self,
        block: Field,
        message: MessageInfo,
        proto: Any,
        faults: list[int],
        wires: dict[Field, bytes],
    ) -> None:
        for descriptor, value in proto.ListFields():
            field = message.by_number[descriptor.number]
            if field.message is None:
                continue
            entries = value[:] if field.repeated else [value]
            for item, entry in zip(block.all(field.name), entries, strict=False):
                if item in self._wires:
                    entry.MergeFromString(wires.setdefault(item, self._wires[item]))
                elif _is_large(item, field.message):
                    self._fill(item, field.message, entry, faults, wires)
                elif bisect_left(faults, item.name_start) == bisect_left(faults, item.end):
                    wires[item] = entry.SerializeToString()


def _is_large(item: Field, message: MessageInfo | None) -> bool:
    is_long = item.end - item.start > _LARGEST_REMEMBERED_WHOLE
    return is_long and item.fields is not None and message not in (None, TENSOR)


def _with_fields(block: Field, fields: list[Field]) -> Field:
    return Field(block.name, block.start, block.value_start, block.end, "", fields, block.brackets)
