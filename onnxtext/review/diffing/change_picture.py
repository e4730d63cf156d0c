"""The picture of a diff: changed nodes and their neighbours, both models drawn as one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from onnxtext.graph.model import Node, Value
from onnxtext.review.diffing.findings import Change
from onnxtext.review.pairing import Pairing
from onnxtext.review.spelling import operator
from onnxtext.review.views.neighbourhood import is_constant
from onnxtext.review.views.picture import Arrow, Box, Output, Picture, node_box, value_box

# Well within Mermaid's limits of 500 arrows and 50,000 characters, and still legible.
_MOST_BOXES, _MOST_CHARACTERS = 50, 20_000
_NEIGHBOURS_A_SIDE = 4
_MOST_ABREAST = 3
_MARKS = {"added": "+ ", "removed": "- ", "changed": "~ "}


def draw_changes(groups: Sequence[Sequence[Change]], pairing: Pairing) -> tuple[Picture, int]:
    """The first change of as many groups as fit, and the number of those."""
    count = min(len(groups), _MOST_BOXES)
    while True:
        picture = _Drawing(groups, count, pairing).picture
        fits = len(picture.boxes) <= _MOST_BOXES and len(picture.to_mermaid()) <= _MOST_CHARACTERS
        if fits or count == 1:
            return picture, count
        count = count * 3 // 4


class _Drawing:
    """A box's key is its node or value in the new model, if it is in both."""

    def __init__(self, groups: Sequence[Sequence[Change]], count: int, pairing: Pairing) -> None:
        self.pairing = pairing
        self.picture = Picture()
        firsts = [group[0] for group in groups[:count]]
        for change, group in zip(firsts, groups, strict=False):
            self._add_change(change, len(group))
        self._changes = {
            change.nodes[1] or change.nodes[0]: change for group in groups for change in group
        }
        self._olds = {new: old for old, new in pairing.nodes.items()}
        for change in firsts:
            for node in filter(None, change.nodes):
                self._add_neighbours(node)
        for key in self.picture.boxes:
            self._add_arrows(key)
        # Unconnected parts stand side by side, and a page shrinks a wide picture.
        tops = self.picture.boxes.keys() - {target for _, target in self.picture.arrows}
        self.picture.is_sideways = len(tops) > _MOST_ABREAST

    def _add_change(self, change: Change, repeats: int) -> None:
        old, new = change.nodes
        node = new or old
        assert node
        box = node_box(node, change.action, _MARKS[change.action])
        title, name = box.lines
        if old and operator(old) != operator(node):
            title = f"{_MARKS[change.action]}{operator(old)} → {operator(node)}"
        self._add(
            node, box._replace(lines=(title, name, f"and {repeats - 1:,} alike" * (repeats > 1)))
        )

    def _add(self, key: Hashable, box: Box) -> None:
        scope = self.pairing.scopes.get(box.scope, box.scope)
        self.picture.boxes.setdefault(key, box._replace(scope=scope))

    def _add_neighbours(self, node: Node) -> None:
        sources = (value for value in _sources(node) if not is_constant(value))
        for value in islice(sources, _NEIGHBOURS_A_SIDE):
            if value.producer:
                self._add_context(value.producer)
            else:
                key = self.pairing.values.get(value, value)
                self._add(key, value_box(key, "input"))
        outputs = [Value(node.scope, name) for name in node.outputs[:_NEIGHBOURS_A_SIDE] if name]
        for reader in [r for value in outputs for r in value.readers][:_NEIGHBOURS_A_SIDE]:
            self._add_context(reader)
        for value in outputs:
            if value.is_output:
                key = self.pairing.values.get(value, value)
                self._add(Output(key), value_box(key, "output"))

    def _add_context(self, node: Node) -> None:
        key = self.pairing.nodes.get(node, node)
        if key in self._changes:
            self._add_change(self._changes[key], 1)
        else:
            self._add(key, node_box(key))

    def _add_arrows(self, target: Hashable) -> None:
        before, after = ({*map(self._source_key, side)} for side in self._reads(target))
        for source in self.picture.boxes:
            if source in before or source in after:
                style = (
                    "removed" if source not in after else "plain" if source in before else "added"
                )
                self.picture.arrows[source, target] = Arrow(style=style)

    def _reads(self, target: Hashable) -> tuple[list[Value], list[Value]]:
        """What a box reads in the old model and in the new one."""
        if isinstance(target, Node):
            change = self._changes.get(target)
            old, new = change.nodes if change else (self._olds.get(target), target)
            return [*_sources(old)], [*_sources(new)]
        if isinstance(target, Output):
            value = target.value
            olds = [old for old, new in self.pairing.values.items() if new == value]
            sides = ([value], []) if value.scope in self.pairing.scopes else (olds, [value])
            return [v for v in sides[0] if v.is_output], [v for v in sides[1] if v.is_output]
        return [], []

    def _source_key(self, value: Value) -> Hashable:
        if value.producer:
            return self.pairing.nodes.get(value.producer, value.producer)
        return self.pairing.values.get(value, value)


def _sources(node: Node | None) -> Iterator[Value]:
    return filter(None, map(node.scope.find, node.inputs)) if node else iter(())
